"""The properties of a sheet that Calamine, which reads the values, does not report. Indices are zero-based."""

import io
import re
import zipfile
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import xlrd

from tabmend.tables.io.ranges import CellIndex, Range, parse_reference
from tabmend.tables.io.workbook import ods
from tabmend.tables.io.workbook.formulas import (
    CellAddress,
    CellFormula,
    WorkbookFormulas,
    has_formulas,
    list_cells,
    read_formulas,
)
from tabmend.tables.io.workbook.number_formats import has_percent_code
from tabmend.tables.io.workbook.package import WORKBOOK_PATH, Package
from tabmend.tables.io.workbook.xml import Element, get_flag, iterate_cells, iterate_rows, parse_xml

_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"


@dataclass
class SheetDetail:
    percent_formats: dict[CellIndex, str] = field(default_factory=dict)  # the number formats that have a % code
    uncalculated: dict[CellIndex, str] = field(default_factory=dict)  # the formulas that have no cached result
    invalidated: list[CellIndex] = field(default_factory=list)  # the formulas whose stale result tabmend removed
    hidden_rows: list[int] = field(default_factory=list)
    hidden_columns: list[int] = field(default_factory=list)
    merges: list[Range] = field(default_factory=list)
    formulas: WorkbookFormulas = field(default_factory=WorkbookFormulas)


def read_detail(content: bytes, sheet_name: str, row_count: int, column_count: int) -> SheetDetail:
    """Read the detail of a sheet whose values span `row_count` rows and `column_count` columns."""
    used_area = Range(0, 0, row_count, column_count)
    if workbook := open_xls(content):
        return _read_xls_detail(workbook, sheet_name, used_area)
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if ods.CONTENT_PART in archive.namelist():
            return _read_ods_detail(archive.read(ods.CONTENT_PART), sheet_name, used_area)
        if WORKBOOK_PATH in archive.namelist():
            return _read_xlsx_detail(content, sheet_name, column_count)
    return SheetDetail()


def open_xls(content: bytes) -> Any:
    """Return an xlrd workbook that loads sheets on demand, or None if `content` is not an .xls file."""
    if not content.startswith(_XLS_SIGNATURE):
        return None
    return xlrd.open_workbook(
        file_contents=content, formatting_info=True, ragged_rows=True, on_demand=True, logfile=io.StringIO()
    )


def _read_xlsx_detail(content: bytes, sheet_name: str, column_count: int) -> SheetDetail:
    package = Package(content)
    xml = package.read_sheet_xml(sheet_name)
    merge_references = map(bytes.decode, re.findall(rb'mergeCell ref="(\w+:\w+)"', xml))
    detail = SheetDetail(merges=list(filter(None, map(parse_reference, merge_references))))
    percent_styles = {
        str(index): code for index, code in enumerate(package.get_number_formats()) if has_percent_code(code)
    }
    # Parsing the sheet takes as long as reading its values, so a text search decides whether it is needed.
    if not (percent_styles or has_formulas(xml) or re.search(rb'hidden="[1t]', xml)):
        return detail
    root = package.get_sheet(sheet_name)
    for span in root.iterfind("{*}cols/{*}col"):
        if get_flag(span, "hidden"):
            detail.hidden_columns += range(int(span.get("min")) - 1, min(int(span.get("max")), column_count))
    detail.hidden_rows = [row for row, element in iterate_rows(root) if get_flag(element, "hidden")]
    if percent_styles:
        for row, column, cell in iterate_cells(root):
            if code := percent_styles.get(cell.get("s", "0")):
                detail.percent_formats[row, column] = code
    if has_formulas(xml):
        detail.formulas = read_formulas(content)
        detail.invalidated = [
            (row, column)
            for row, column, cell in iterate_cells(root)
            if cell.get("t") == "str" and cell.find("{*}v") is None
        ]
        for index in _find_uncalculated(root, package.awaits_calculation):
            detail.uncalculated[index] = detail.formulas.formulas[CellAddress(sheet_name, *index)].text
    return detail


def _find_uncalculated(sheet_root: Element, awaits_calculation: bool) -> list[CellIndex]:
    """Return the formula cells that have no cached result."""
    uncalculated = []
    zeros_by_column = defaultdict(list)
    calculated_columns = set()
    for row, column, cell in iterate_cells(sheet_root):
        if cell.find("{*}f") is None:
            continue
        result = cell.findtext("{*}v")
        if not result and cell.get("t", "n") == "n":
            uncalculated.append((row, column))
        elif result == "0" and awaits_calculation:
            zeros_by_column[column].append((row, column))
        else:
            calculated_columns.add(column)
    # XlsxWriter stores 0 as a placeholder. In a column that has other results, 0 is a result.
    for column in zeros_by_column.keys() - calculated_columns:
        uncalculated += zeros_by_column[column]
    return uncalculated


def _read_xls_detail(workbook: Any, sheet_name: str, used_area: Range) -> SheetDetail:
    codes = [workbook.format_map[style.format_key].format_str or "" for style in workbook.xf_list]
    percent_styles = {index: code for index, code in enumerate(codes) if has_percent_code(code)}
    sheet = workbook.sheet_by_name(sheet_name)
    return SheetDetail(
        percent_formats={
            (row, column): code
            for row in range(min(used_area.bottom, sheet.nrows))
            for column in range(min(used_area.right, sheet.row_len(row)))
            if (code := percent_styles.get(sheet.cell_xf_index(row, column)))
        },
        hidden_rows=[row for row, properties in sheet.rowinfo_map.items() if properties.hidden],
        hidden_columns=[column for column, properties in sheet.colinfo_map.items() if properties.hidden],
        merges=[Range(top, left, bottom, right) for top, bottom, left, right in sheet.merged_cells],
    )


def _read_ods_detail(xml: bytes, sheet_name: str, used_area: Range) -> SheetDetail:
    if not re.search(rb'"percentage"|-spanned=|:visibility=|:formula=', xml):
        return SheetDetail()
    sheets = ods.get_sheets(parse_xml(xml))
    sheet = sheets[sheet_name]
    detail = SheetDetail(
        hidden_rows=_find_hidden_ods_indices(sheet, "row", used_area.bottom),
        hidden_columns=_find_hidden_ods_indices(sheet, "column", used_area.right),
        formulas=WorkbookFormulas(list(sheets)),
    )
    for block, cell in ods.iterate_cell_blocks(sheet):
        if not (area := block.clip_to(used_area)):
            continue
        row_span = int(cell.get(f"{ods.TABLE}number-rows-spanned", 1))
        column_span = int(cell.get(f"{ods.TABLE}number-columns-spanned", 1))
        if cell.get(f"{ods.OFFICE}value-type") == "percentage":
            detail.percent_formats.update(dict.fromkeys(area.iterate_indices(), "0%"))
        if row_span * column_span > 1:
            detail.merges += [
                Range(row, column, row + row_span, column + column_span) for row, column in area.iterate_indices()
            ]
        if formula := cell.get(f"{ods.TABLE}formula"):
            cell_formula = CellFormula(ods.convert_formula(formula))
            detail.formulas.formulas.update(dict.fromkeys(list_cells(sheet_name, area), cell_formula))
    return detail


def _find_hidden_ods_indices(sheet: Element, axis: str, count: int) -> list[int]:
    """Return the hidden indices below `count` along `axis`, "row" or "column"."""
    return [
        index
        for indices, element in ods.iterate_repeats(sheet.iter(f"{ods.TABLE}table-{axis}"), f"{axis}s")
        if element.get(f"{ods.TABLE}visibility", "visible") != "visible"
        for index in range(indices.start, min(indices.stop, count))
    ]
