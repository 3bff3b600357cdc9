"""The values of .xlsx, .xlsm, .xls and .ods files."""

import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlsxwriter
import xlwt
from odf import number, style, table, text

from tabmend import TabmendError, read_table
from tabmend.tables.io.read import read_source


def write_xls(error_code=None):
    """Write t.xls. `error_code` replaces the second value of the column "literal"."""
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("batches")
    styles = [xlwt.easyxf(num_format_str=code) for code in ("General", "0.0%", '0.0"%"', "DD/MM/YYYY")]
    sheet.write(0, 0, "Batch record")
    records = [[f"00{day}", day / 8, day + 0.5, datetime.date(2026, 1, day)] for day in (1, 2, 3)]
    for row_index, row in enumerate([["id", "fraction", "literal", "made"], *records], 2):
        for column_index, value in enumerate(row):
            if error_code is not None and (row_index, column_index) == (4, 2):
                sheet.row(row_index).set_cell_error(column_index, error_code)
            else:
                sheet.write(row_index, column_index, value, styles[column_index])
    workbook.save("t.xls")
    return Path("t.xls")


def test_xls_file_is_read_as_displayed():
    assert read_table(write_xls()).to_dict("list") == {
        "id": ["001", "002", "003"],
        "fraction": [12.5, 25, 37.5],
        "literal": [1.5, 2.5, 3.5],
        "made": list(pd.date_range("2026-01-01", periods=3)),
    }


def test_only_the_na_error_in_an_xls_file_is_a_missing_value():
    with pytest.raises(TabmendError, match='line 5, column "literal": "#DIV/0!"'):
        read_table(write_xls("#DIV/0!"))
    assert read_table(write_xls("#N/A!")).literal.isna().tolist() == [False, True, False]


@pytest.mark.filterwarnings(r"ignore:.* line \d")
def test_mutated_xls_file_returns_a_table_or_raises_tabmend_error():
    rng = np.random.default_rng(0)
    original_content = write_xls().read_bytes()
    result_types = set()
    for _ in range(300):
        content = np.frombuffer(original_content, np.uint8).copy()
        content[rng.integers(2200, size=2)] = rng.integers(256, size=2)
        Path("t.xls").write_bytes(content)
        try:
            result_types.add(type(read_table("t.xls")))
        except TabmendError as error:
            result_types.add(type(error))
    assert result_types == {pd.DataFrame, TabmendError}


def test_ods_percentages_are_read_from_repeated_cells(write_ods):
    cells = [
        table.TableCell(valuetype="float", value=0.5, numbercolumnsrepeated=2),
        table.TableCell(valuetype="percentage", value=0.125, numbercolumnsrepeated=2),
    ]
    path = write_ods("t.ods", [list("abcd"), cells], row_attributes={1: {"numberrowsrepeated": 2}})
    assert read_table(path).to_numpy().tolist() == [[0.5, 0.5, 12.5, 12.5]] * 2


def test_literal_percent_sign_in_an_ods_format_does_not_multiply(write_ods):
    number_style = number.NumberStyle(name="literal")
    number_style.addElement(number.Number(decimalplaces=1))
    number_style.addElement(number.Text(text=" %"))
    cell_style = style.Style(name="assay", family="table-cell", datastylename="literal")
    rows = [["literal", "percentage"]]
    for value in (8.5, 0.25):
        literal_cell = table.TableCell(valuetype="float", value=value, stylename="assay")
        literal_cell.addElement(text.P(text=f"{value} %"))
        rows.append([literal_cell, table.TableCell(valuetype="percentage", value=value)])
    path = write_ods("t.ods", rows, styles=[number_style, cell_style])
    assert read_table(path).to_dict("list") == {"literal": [8.5, 0.25], "percentage": [850, 25]}


def test_xlsm_file_is_read_and_its_formula_cells_are_imputed_in_a_new_workbook(tabmend):
    Path("vbaProject.bin").write_bytes(b"macros")
    with xlsxwriter.Workbook("t.xlsm") as workbook:
        workbook.add_vba_project("vbaProject.bin")
        sheet = workbook.add_worksheet()
        sheet.write_row("A1", ["mass", "fraction", "double"])
        sheet.write_column("A2", [4, "?", 8])
        sheet.write_column("B2", [0.125, 0.25, 0.5], workbook.add_format({"num_format": "0.0%"}))
        for row, result in enumerate([8, 0, 16], 2):
            sheet.write_formula(f"C{row}", f"=2*SUM(A{row})", None, result)
    frame = read_source("t.xlsm").to_frame()
    np.testing.assert_array_equal(frame, [[4, 12.5, 8], [np.nan, 25, np.nan], [8, 50, 16]])
    assert tabmend("impute", "t.xlsm", "-o", "out.xlsx", "--method", "mean").status == 0
    assert list(openpyxl.load_workbook("out.xlsx").active.values)[1:] == [(4, 0.125, 8), (6, 0.25, 12), (8, 0.5, 16)]
    assert "cannot be written" in tabmend("impute", "t.xlsm", "-o", "out.xlsm").error


def test_several_sheets_with_data_require_the_sheet_option(write_rows):
    workbook = openpyxl.load_workbook(write_rows([["a", "b"], [1, 2]], "xlsx"))
    sheet = workbook.create_sheet("second")
    sheet.append(["c", "d"])
    sheet.append([3, 4])
    workbook.save("t.xlsx")
    with pytest.raises(TabmendError, match="Pass sheet with one of: 'Sheet', 'second'"):
        read_table("t.xlsx")
    assert read_table("t.xlsx", sheet="SECOND").to_dict("list") == {"c": [3], "d": [4]}


def test_two_header_rows_are_joined_and_times_are_kept(write_rows):
    timestamp = datetime.datetime(2026, 1, 2, 12, 30)
    rows = [
        ["Drug", None, "Filler", None, None],
        ["Name", "%", "Name", "%", "When"],
        ["a", 1, "b", 2, timestamp],
        ["c", 3, "d", 4, timestamp.date()],
    ]
    frame = read_table(write_rows(rows, "xlsx"))
    assert frame.columns.tolist()[:4] == ["Drug Name", "Drug %", "Filler Name", "Filler %"]
    assert frame.iloc[:, 4].tolist() == [pd.Timestamp(timestamp), pd.Timestamp(timestamp.date())]


def test_booleans_and_integers_in_one_column_stay_distinct(write_rows):
    source = read_source(write_rows([[value] for value in ("mixed", 1, True, 0, False, "1")], "xlsx"))
    assert source.columns["mixed"].to_texts().tolist() == ["1", "True", "0", "False", "1"]


def test_stored_numbers_are_independent_of_the_decimal_mark_and_of_lost_percent_formats():
    with xlsxwriter.Workbook("t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        percent_format = workbook.add_format({"num_format": "0%"})
        sheet.write_row("A1", ["mixed", "unformatted fraction", "unformatted percentage"])
        sheet.write_column("A2", [1.125, "7,4", "8,25"])
        for letter, unformatted_value in {"B": 0.5, "C": 40}.items():
            sheet.write_column(f"{letter}2", [0.5, 0.25], percent_format)
            sheet.write(f"{letter}4", unformatted_value)
    assert read_table("t.xlsx").T.to_numpy().tolist() == [[1.125, 7.4, 8.25], [50, 25, 50], [50, 25, 40]]


def test_uncalculated_formula_is_an_error_and_not_a_missing_value(write_rows):
    with pytest.raises(TabmendError, match='line 4, column "b": "=A4'):
        read_table(write_rows([["a", "b"], [1, 2], [2, 4], [3, "=A4*2"]], "xlsx"))


def test_placeholder_results_of_xlsxwriter_are_not_read_as_zeros():
    with xlsxwriter.Workbook("t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row("A1", ["a", "decrement", "double"])
        for row in (2, 3):
            sheet.write(f"A{row}", row - 1)
            sheet.write_formula(f"B{row}", f"=A{row}-1", None, row - 2)
            sheet.write_formula(f"C{row}", f"=2*A{row}")
    with pytest.raises(TabmendError, match=r'line 2, column "double": "=2\*A2" is a formula'):
        read_table("t.xlsx")
    assert read_table("t.xlsx", type=["double=text"]).decrement.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("sheet_name", "number_repeats", "row_count"),
    [("final testing data", True, 20), ("remaining data", True, 97), ("all data", False, 117)],
)
def test_sheets_of_a_published_workbook_are_read(real_data, sheet_name, number_repeats, row_count):
    path = real_data / "formulations/as_saved/matrix_tablets.xlsx"
    assert read_table(path, sheet=sheet_name, number_repeats=number_repeats).shape == (row_count, 22)
