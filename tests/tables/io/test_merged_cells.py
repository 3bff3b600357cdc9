"""Merged ranges in the header and the records of a workbook."""

import openpyxl
import pandas as pd
import pytest
import xlwt
from odf import table

from tabmend import read_table
from tabmend.tables.io.read import read_source
from tabmend.tables.io.write import write_source

HEADER = ["lot", "mass", "force", "loss"]
RECORDS = [
    ["L1", 201.5, 6.1, 0.52],
    ["L2", 198.0, None, 0.47],
    ["L3", 204.5, 7.3, 0.61],
    ["L4", 196.0, 5.8, 0.39],
    ["L5", 207.5, 6.6, 0.44],
    ["L6", 192.5, 7.0, 0.58],
]
EXPECTED = pd.DataFrame(RECORDS, columns=HEADER).astype({"lot": object})
SUBHEADER = [None, *HEADER[1:]]
HEADER_CASES = {
    "merged down and across": ([["lot", "Tests"], SUBHEADER], ["A1:A2", "B1:D1"], "Tests "),
    "merged across": ([["lot", "Tests"], SUBHEADER], ["B1:D1"], "Tests "),
    "not merged": ([["lot", "Tests"], SUBHEADER], [], "Tests "),
    "only a group header": ([[None, "Tests"], HEADER], ["B1:D1"], "Tests "),
    "three rows": ([["lot", "Core"], [None, "Tests"], SUBHEADER], ["A1:A3", "B1:D1", "B2:D2"], "Core Tests "),
    "title": ([["Batch record"], HEADER], ["A1:D1"], ""),
    "key-value row": ([["Product:", None, "Aspirin"], HEADER], ["A1:B1", "C1:D1"], ""),
}
MERGED_ROWS = [
    ["drug", "dose", "mass"],
    ["A", 10, 1.5],
    [None, None, 2.5],
    ["B", None, 3.5],
    [None, None, 4.5],
    ["C", 30, 5.5],
]
MERGES = ["A2:A3", "B2:B3", "A4:A5", "B4:B5"]


@pytest.mark.parametrize("case", HEADER_CASES)
def test_header_rows_are_joined_according_to_their_merges(write_rows, case):
    header_rows, merges, prefix = HEADER_CASES[case]
    expected = EXPECTED.rename(columns={name: prefix + name for name in HEADER[1:]})
    source = read_source(write_rows([*header_rows, *RECORDS], "xlsx", merges))
    pd.testing.assert_frame_equal(source.to_frame(), expected)


def test_group_header_ends_with_its_merge_and_may_have_numeric_subheaders(write_rows):
    rows = [["lot", "Release (%)", None, None], [None, 1, 8, "loss"], *RECORDS]
    source = read_source(write_rows(rows, "xlsx", ["A1:A2", "B1:C1"]))
    assert source.column_names == ["lot", "Release (%) 1", "Release (%) 8", "loss"]


def test_merged_value_applies_to_all_its_cells_and_stays_merged(tabmend, write_rows):
    tabmend("impute", write_rows(MERGED_ROWS, "xlsx", MERGES), "-o", "out.xlsx", "--method", "median")
    assert read_table("out.xlsx").to_dict("list") == {
        "drug": list("AABBC"),
        "dose": [10, 10, 10, 10, 30],
        "mass": [1.5, 2.5, 3.5, 4.5, 5.5],
    }
    assert set(map(str, openpyxl.load_workbook("out.xlsx").active.merged_cells.ranges)) == set(MERGES)


def test_range_is_unmerged_only_if_its_cells_get_different_values(write_rows):
    source = read_source(write_rows(MERGED_ROWS, "xlsx", MERGES))
    write_source(source.with_values({"dose": pd.Series({0: 11, 2: 20, 3: 21})}), "out.xlsx")
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert [cell.value for cell in sheet["B"]] == ["dose", 11, 10, 20, 21, 30]
    assert set(map(str, sheet.merged_cells.ranges)) == {"A2:A3", "A4:A5"}


def test_horizontal_merge_is_a_heading_and_vertically_merged_rows_are_one_record(write_rows):
    rows = [HEADER, *RECORDS[:2], ["L7 and later"], *RECORDS[2:], []]
    source = read_source(write_rows(rows, "xlsx", ["A4:D4", "A8:A9", "B8:B9"]))
    pd.testing.assert_frame_equal(source.to_frame(), EXPECTED)


def test_merges_and_hidden_rows_are_read_in_every_workbook_format(write_rows, write_ods):
    rows = [["drug", "mass"], ["A", 1.5], [None, 2.5]]
    xlsx_workbook = openpyxl.load_workbook(write_rows(rows, "xlsx", ["A2:A3"]))
    xlsx_workbook.active.row_dimensions[3].hidden = True
    xlsx_workbook.save("t.xlsx")
    xls_workbook = xlwt.Workbook()
    sheet = xls_workbook.add_sheet("Data")
    sheet.write(0, 0, "drug")
    sheet.write_merge(1, 2, 0, 0, "A")
    for index, (_, mass) in enumerate(rows):
        sheet.write(index, 1, mass)
    sheet.row(2).hidden = True
    xls_workbook.save("t.xls")
    merged_cell = table.TableCell(valuetype="string", stringvalue="A", numberrowsspanned=2)
    ods_rows = [rows[0], [merged_cell, 1.5], [table.CoveredTableCell(), 2.5]]
    write_ods("t.ods", ods_rows, row_attributes={2: {"visibility": "collapse"}})
    for extension in ("xlsx", "xls", "ods"):
        with pytest.warns(UserWarning, match="1 hidden row like any other: line 3"):
            assert read_table(f"t.{extension}").drug.tolist() == ["A", "A"]
