"""The memory that reading a workbook needs follows its used cells."""

import json
import subprocess
import sys

import openpyxl
import pytest
import xlsxwriter
import xlwt
from odf import table

ROWS = [["mass", "hardness"], [250, 7], [251, 8], [249, 6]]
READ_WITH_MEMORY_LIMIT = """
import json, resource, sys, psutil
from tabmend import TabmendError
from tabmend.tables.io.read import read_source
read_source(sys.argv[1])  # loads the libraries
limit = psutil.Process().memory_info().vms + 400 * 2**20
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
results = {}
for path in sys.argv[1:]:
    try:
        source = read_source(path)
        results[path] = [source.to_frame().to_numpy().tolist(), source.warnings]
    except TabmendError as error:
        results[path] = [None, [str(error)]]
print(json.dumps(results))
"""


def write_xlsx(path, edit):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate(ROWS):
            sheet.write_row(index, 0, row)
        edit(workbook, sheet)


def add_sparse_sheet(workbook, _):
    sheet = workbook.add_worksheet()
    sheet.write("A1", 1)
    sheet.write("CA999999", 1)


def write_repeats(write_ods, path, row_count, column_count, last_cell, last_row_count=1):
    """Write ROWS, then `row_count` empty rows, and then `last_cell` after `column_count` empty cells."""
    empty_row = [table.TableCell(numbercolumnsrepeated=column_count)]
    last_row = [table.TableCell(numbercolumnsrepeated=column_count), table.TableCell(**last_cell)]
    repeat_counts = {len(ROWS): row_count, len(ROWS) + 1: last_row_count}
    row_attributes = {index: {"numberrowsrepeated": count} for index, count in repeat_counts.items()}
    write_ods(path, [*ROWS, empty_row, last_row], row_attributes)


@pytest.fixture(scope="module")
def read_results(tmp_path_factory, write_ods):
    if sys.platform != "linux":
        pytest.skip("RLIMIT_AS is enforced only on Linux")
    directory = tmp_path_factory.mktemp("workbooks")
    edits = {
        "clean": lambda workbook, sheet: None,
        "stray": lambda workbook, sheet: sheet.write("CQ1048576", 1),
        "two_strays": lambda workbook, sheet: [sheet.write("XFD900", "x"), sheet.write("A900000", "=1+1")],
        "other_sheet": add_sparse_sheet,
        "formatted": lambda workbook, sheet: sheet.write_blank(
            "XFD1048576", None, workbook.add_format({"num_format": "0%"})
        ),
        "diagonal": lambda workbook, sheet: [sheet.write(40 * index, 40 * index, 1) for index in range(1, 240)],
    }
    for name, edit in edits.items():
        write_xlsx(directory / f"{name}.xlsx", edit)
    workbook = openpyxl.load_workbook(directory / "clean.xlsx")
    workbook.active.merged_cells.ranges.add(openpyxl.worksheet.cell_range.CellRange("D6:XFD1048576"))
    workbook.save(directory / "merged.xlsx")
    number_cell = {"valuetype": "float", "value": 1}
    write_repeats(write_ods, directory / "empty_repeats.ods", 1_000_000, 16_000, {})
    write_repeats(write_ods, directory / "stray.ods", 999_995, 90, number_cell)
    write_repeats(write_ods, directory / "repeats.ods", 1, 1, number_cell | {"numbercolumnsrepeated": 90}, 10**6)
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("Data")
    sheet.write(0, 0, "mass")
    sheet.write(65535, 255, 1)
    workbook.save(directory / "stray.xls")
    names = sorted(path.name for path in directory.iterdir())
    command = [sys.executable, "-c", READ_WITH_MEMORY_LIMIT, *names]
    return json.loads(subprocess.run(command, cwd=directory, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("name", ["other_sheet.xlsx", "formatted.xlsx", "merged.xlsx", "empty_repeats.ods"])
def test_empty_area_is_ignored(read_results, name):
    assert read_results[name] == [ROWS[1:], []]


@pytest.mark.parametrize(
    ("name", "addresses"), [("stray.xlsx", "CQ1048576"), ("two_strays.xlsx", "XFD900"), ("stray.ods", "CM1000000")]
)
def test_table_is_read_and_stray_cells_are_named(read_results, name, addresses):
    rows, (warning,) = read_results[name]
    assert rows == ROWS[1:]
    assert addresses in warning


@pytest.mark.parametrize(
    ("name", "address"), [("diagonal.xlsx", "NCS9561"), ("stray.xls", "IV65536"), ("repeats.ods", "CM1000005")]
)
def test_sparse_sheet_is_rejected_with_its_last_cell(read_results, name, address):
    rows, (message,) = read_results[name]
    assert rows is None
    assert f"extends to {address}" in message
