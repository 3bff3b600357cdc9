"""New columns and rows in a patched workbook."""

import zipfile

import openpyxl
import pandas as pd
import pytest
import xlsxwriter
from lxml import etree

from tabmend import TabmendError, read_table
from tabmend.tables.io.read import read_source
from tabmend.tables.io.write import write_source
from tabmend.tables.options import ReadOptions

HEADER = ["lot", "mass", "dose"]
ROWS = [[f"L{index}", 250.5 + 3 * index, 8.25 - index % 3] for index in range(6)]
NEW_COLUMNS = pd.DataFrame({"split": ["train", "test"] * 3, "score": [0.5, 1.5, 2.5, 3.5, 4.5, 5.5]})
EXPECTED_COLUMNS = [[name, *values] for name, values in NEW_COLUMNS.items()]
TRANSPOSED_ROWS = [
    ["Ingredient", "F1", "F2", "F3", "F4"],
    ["lactose", 60, 55, 40, 35],
    ["starch", 30, 25, 45, 35],
    ["talc", 10, 20, 15, 30],
]


def write_input(configure_sheet, rows=(HEADER, *ROWS)):
    with xlsxwriter.Workbook("in.xlsx") as workbook:
        sheet = workbook.add_worksheet("my data")
        for index, row in enumerate(rows):
            sheet.write_row(index, 0, row)
        configure_sheet(sheet)


def add_table(sheet, reference, header=HEADER, **options):
    sheet.add_table(reference, {"name": "Lots", "columns": [{"header": name} for name in header], **options})


def append_columns(frame=NEW_COLUMNS, **options):
    """Write out.xlsx as in.xlsx with the columns of `frame`, and return its sheet."""
    write_source(read_source("in.xlsx", ReadOptions(**options)).with_columns(frame), "out.xlsx")
    return openpyxl.load_workbook("out.xlsx").active


def get_columns(sheet, letters):
    return [[cell.value for cell in sheet[letter][:7]] for letter in letters]


def read_part(path):
    with zipfile.ZipFile("out.xlsx") as archive:
        return etree.fromstring(archive.read(path))


@pytest.mark.parametrize(("has_totals_row", "last_row"), [(False, 7), (True, 8)])
def test_new_columns_join_excel_table(replace_in_workbook, has_totals_row, last_row):
    write_input(lambda sheet: add_table(sheet, f"A1:C{last_row}", total_row=has_totals_row))
    sort_state = '<sortState ref="A2:C7"><sortCondition ref="B2:B7"/></sortState>'
    replace_in_workbook("in.xlsx", "<tableColumns", f"{sort_state}<tableColumns")
    sheet = append_columns()
    table = sheet.tables["Lots"]
    assert (table.ref, table.autoFilter.ref, table.sortState.ref) == (f"A1:E{last_row}", "A1:E7", "A2:E7")
    assert table.sortState.sortCondition[0].ref == "B2:B7"
    assert [(column.id, column.name) for column in table.tableColumns] == list(enumerate([*HEADER, *NEW_COLUMNS], 1))
    assert read_part("xl/tables/table1.xml").find("{*}tableColumns").get("count") == "5"
    assert get_columns(sheet, "DE") == EXPECTED_COLUMNS


def test_table_column_names_are_unique_in_any_letter_case():
    write_input(lambda sheet: add_table(sheet, "A1:C7", header=["lot", "mass", "Score"]))
    sheet = append_columns()
    assert sheet["E1"].value == sheet.tables["Lots"].tableColumns[4].name == "score (2)"


def test_new_columns_of_query_table_are_declared_unbound(replace_in_workbook):
    write_input(lambda sheet: add_table(sheet, "A1:C7"))
    relationship = '<Relationship Id="rId1" Type="x/queryTable" Target="../queryTables/queryTable1.xml"/>'
    fields = "".join(f'<queryTableField id="{number}" tableColumnId="{number}"/>' for number in (1, 2, 3))
    refresh = (
        f'<queryTableRefresh nextId="7"><queryTableFields count="3">{fields}</queryTableFields></queryTableRefresh>'
    )
    added_parts = {
        "xl/tables/_rels/table1.xml.rels": f"<Relationships>{relationship}</Relationships>",
        "xl/queryTables/queryTable1.xml": f"<queryTable>{refresh}</queryTable>",
    }
    replace_in_workbook("in.xlsx", "<table ", '<table tableType="queryTable" ', added_parts)
    columns = append_columns().tables["Lots"].tableColumns
    assert [column.queryTableFieldId for column in columns[3:]] == [7, 8]
    (refresh,) = read_part("xl/queryTables/queryTable1.xml")
    assert dict(refresh.attrib) == {"nextId": "9", "unboundColumnsRight": "2"}
    assert dict(refresh[0][4].attrib) == {"id": "8", "dataBound": "0", "tableColumnId": "5"}


@pytest.mark.parametrize(("reference", "expected"), [("A1:C7", "A1:E7"), ("A1:B7", "A1:E7"), ("A1:H99", "A1:H99")])
def test_new_columns_join_autofilter(reference, expected):
    write_input(lambda sheet: sheet.autofilter(reference))
    sheet = append_columns()
    assert sheet.auto_filter.ref == expected
    assert get_columns(sheet, "DE") == EXPECTED_COLUMNS
    (defined_name,) = read_part("xl/workbook.xml").iter("{*}definedName")
    assert defined_name.text == f"'my data'!$A$1:${expected[3]}${expected[4:]}"


def test_new_columns_join_table_despite_distant_note():
    write_input(lambda sheet: (add_table(sheet, "A1:C7"), sheet.write("H2", "checked")))
    sheet = append_columns()
    assert (sheet.tables["Lots"].ref, sheet["H2"].value) == ("A1:E7", "checked")
    assert get_columns(sheet, "DE") == EXPECTED_COLUMNS


def test_table_without_room_for_new_columns_raises():
    write_input(lambda sheet: (add_table(sheet, "A1:C7"), sheet.write("E2", "checked")))
    with pytest.raises(TabmendError, match=r"in\.xlsx: .*A1:C7.*Insert 3 empty columns after column C"):
        append_columns()


def test_unrelated_table_and_filter_are_unchanged():
    write_input(lambda sheet: (add_table(sheet, "A20:B21", header=["key", "value"]), sheet.autofilter("A30:B31")))
    sheet = append_columns(range="A1:C7")
    assert (sheet.tables["Lots"].ref, sheet.auto_filter.ref) == ("A20:B21", "A30:B31")
    assert get_columns(sheet, "DE") == EXPECTED_COLUMNS


def test_merged_ranges_do_not_cover_new_columns():
    def configure_sheet(sheet):
        sheet.merge_range("D1:F3", "")
        sheet.merge_range("C5:F5", ROWS[3][2])
        sheet.merge_range("G1:H2", "")

    write_input(configure_sheet)
    sheet = append_columns()
    assert [str(area) for area in sheet.merged_cells.ranges] == ["G1:H2"]
    assert get_columns(sheet, "DE") == EXPECTED_COLUMNS
    assert read_table("out.xlsx").score.tolist() == NEW_COLUMNS.score.tolist()


def test_new_columns_skip_merged_note():
    write_input(lambda sheet: sheet.merge_range("E2:G4", "checked"))
    sheet = append_columns(range="A1:C7")
    assert ([str(area) for area in sheet.merged_cells.ranges], sheet["E2"].value) == (["E2:G4"], "checked")
    assert get_columns(sheet, "HI") == EXPECTED_COLUMNS


def test_new_columns_skip_array_range_with_empty_results(replace_in_workbook):
    write_input(lambda sheet: sheet.write("E2", 1))
    array_cell = '<c r="E2" t="str"><f t="array" ref="E2:F3">""</f><v></v></c>'
    replace_in_workbook("in.xlsx", '<c r="E2"><v>1</v></c>', array_cell)
    assert get_columns(append_columns(range="A1:C7"), "GH") == EXPECTED_COLUMNS


@pytest.mark.parametrize(("width", "options"), [(20, {"hidden": True}), (0, {}), (9, {"hidden": True, "level": 1})])
def test_new_columns_are_visible(width, options):
    write_input(lambda sheet: sheet.set_column("D:XFD", width, None, options))
    assert get_columns(append_columns(), "DE") == EXPECTED_COLUMNS
    spans = read_part("xl/worksheets/sheet1.xml").find("{*}cols")
    assert [(span.get("min"), span.get("max"), span.get("hidden")) for span in spans] == [
        ("4", "4", None),
        ("5", "5", None),
        ("6", "16384", "1" if options else None),
    ]
    assert [span.get("width") for span in spans[:2]] == ["12", "12"]


@pytest.mark.parametrize("has_table", [False, True])
def test_new_rows_of_transposed_table_are_visible_and_join_its_range(has_table):
    def configure_sheet(sheet):
        if has_table:
            add_table(sheet, "A1:E4", header=TRANSPOSED_ROWS[0])
        else:
            sheet.autofilter("A1:E4")
        sheet.merge_range("A5:C6", "")
        sheet.set_row(4, None, None, {"hidden": True})
        sheet.write("A9", "Amounts in percent")

    write_input(configure_sheet, TRANSPOSED_ROWS)
    sheet = append_columns(NEW_COLUMNS[:4])
    assert (sheet.tables["Lots"] if has_table else sheet.auto_filter).ref == "A1:E6"
    assert [list(row) for row in sheet.values][4:6] == [column[:5] for column in EXPECTED_COLUMNS]
    assert not sheet.merged_cells.ranges
    assert not sheet.row_dimensions[5].hidden
