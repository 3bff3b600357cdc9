"""Only the % code of a number format multiplies by 100; a literal % does not."""

import openpyxl
import pytest
import xlwt

from tabmend.tables.io.read import read_source

VALUES = [8.5, -0.25, 0.5]
EXPECTED_BY_FORMAT = {
    "0.0%": [850, -25, 50],
    '0.0%" w/w"': [850, -25, 50],
    '0.0"x"%': [850, -25, 50],
    "0.0\\\\%": [850, -25, 50],
    "[Red]0%;[Blue]-0%": [850, -25, 50],
    '0.0" %"': VALUES,
    '0.0" (% w/w; dry)"': VALUES,
    "0.0\\ \\%": VALUES,
    "0.0_%": VALUES,
    "0.0*%": VALUES,
    "0.0 [$%-409]": VALUES,
    "0.0;-0.0;0%": VALUES,
    "0.0;-0.0;0;@%": VALUES,
    '[<1]0.0%;0.0" %"': [8.5, -25, 50],
}


@pytest.mark.parametrize("extension", [".xlsx", ".xls"])
def test_value_is_read_as_displayed(extension):
    xlsx_workbook = openpyxl.Workbook()
    xls_workbook = xlwt.Workbook()
    xls_sheet = xls_workbook.add_sheet("Data")
    for column, number_format in enumerate(EXPECTED_BY_FORMAT):
        for row, value in enumerate([f"assay {'abcdefghijklmn'[column]}", *VALUES]):
            xlsx_workbook.active.cell(row + 1, column + 1, value).number_format = number_format
            xls_sheet.write(row, column, value, xlwt.easyxf(num_format_str=number_format))
    path = f"t{extension}"
    workbook = xlsx_workbook if extension == ".xlsx" else xls_workbook
    workbook.save(path)
    columns = read_source(path).to_frame().to_numpy().T.tolist()
    assert dict(zip(EXPECTED_BY_FORMAT, columns, strict=True)) == EXPECTED_BY_FORMAT
