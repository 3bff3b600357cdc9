"""Allocating new columns to the right of a table, or new rows below it. Row and column indices are zero-based."""

import copy
import re
from itertools import count

from tabmend.core.errors import TabmendError
from tabmend.tables.io.ranges import CellIndex, Range, format_column_letters, parse_reference
from tabmend.tables.io.workbook.sheet_editor import SheetEditor
from tabmend.tables.io.workbook.values import MAX_COLUMN_COUNT, MAX_ROW_COUNT
from tabmend.tables.io.workbook.xml import (
    Element,
    append_counted,
    create_element,
    escape_text,
    get_flag,
    get_range,
    iterate_cells,
    remove_attributes,
)

_MIN_COLUMN_WIDTH = 5  # in characters
_NEW_COLUMN_WIDTH = 12


def add_columns(
    sheet: SheetEditor, data_area: Range, names: list[str], header_row: int | None, default_column: int
) -> int:
    """Add visible columns to the right of `data_area`, with `names` in `header_row`. Return the first index.

    They join the Excel table and the filter that contain `data_area`, so that sorting moves them with their rows.
    If there is neither, they start at the first free column from `default_column`.
    """
    tables = {path: table for path, table in _get_tables(sheet).items() if data_area.intersects_range(get_range(table))}
    filter_ranges = list(filter(data_area.intersects_range, map(get_range, sheet.root.iterfind("{*}autoFilter"))))
    if right := max((area.right for area in [*filter_ranges, *map(get_range, tables.values())]), default=0):
        # Of the columns beyond the table or filter, only adjacent ones with a header belong to it: not a stray note.
        while right < data_area.right and len(sheet.get_cell(data_area.top, right)):
            right += 1
        data_area = data_area._replace(right=min(right, data_area.right))
    tables = {path: table for path, table in tables.items() if get_range(table).right >= data_area.right}
    table_ranges = [get_range(table) for table in tables.values()]
    sortable_ranges = [*table_ranges, *filter_ranges]
    top = min(area.top for area in [data_area, *table_ranges])
    bottom = max(area.bottom for area in [data_area, *table_ranges])
    occupied_ranges = _find_occupied_ranges(sheet, Range(top, data_area.right, bottom), data_area)
    left = data_area.right if sortable_ranges else default_column
    block = _find_free_block(Range(top, left, bottom, left + len(names)), occupied_ranges)
    if block.right > MAX_COLUMN_COUNT:
        raise TabmendError(f'sheet "{sheet.name}" has no room for more columns. Write a .csv.')
    for area in sortable_ranges:
        if block.left > (right := max(area.right, data_area.right)):
            raise TabmendError(
                f'the table or filter {area} of sheet "{sheet.name}" cannot take {len(names)} more columns, because '
                f"other cells are in use. Insert {len(names) + 1} empty columns after column "
                f"{format_column_letters(right)}, or write a .csv."
            )
    _unmerge_block(sheet, block, data_area)
    for column in range(block.left, block.right):
        _unhide_column(sheet, column)
    headers = {}
    for path, table in tables.items():
        unique_names = _add_table_columns(sheet, path, names)
        if int(table.get("headerRowCount", 1)):  # Excel requires these cells to equal the names of the columns
            headers[get_range(table).top] = unique_names
    if not headers and header_row is not None:
        headers[header_row] = names
    for row, row_names in headers.items():
        style_id = sheet.get_cell(row, data_area.right - 1).get("s", "0")
        for column, name in enumerate(row_names, block.left):
            sheet.write_value(row, column, name).set("s", style_id)
    _extend_ranges(sheet, list(tables.values()), data_area, bottom=0, right=block.right)
    return block.left


def add_rows(sheet: SheetEditor, data_area: Range, row_count: int, default_row: int) -> int:
    """Add visible rows below `data_area`, and return the first one's index.

    They join an Excel table or the filter that contains `data_area`, if the next rows are free and there is no totals
    row. Otherwise they start at the first free row from `default_row`.
    """
    tables = [table for table in _get_tables(sheet).values() if data_area.intersects_range(get_range(table))]
    tables = [table for table in tables if table.get("totalsRowCount", "0") == "0"]
    sortable_ranges = [get_range(element) for element in [*tables, *sheet.root.iterfind("{*}autoFilter")]]
    if sortable_ranges := list(
        filter(data_area.intersects_range, sortable_ranges)
    ):  # data_area may include a footnote below them
        data_area = data_area._replace(bottom=min(data_area.bottom, max(area.bottom for area in sortable_ranges)))
    occupied_ranges = _find_occupied_ranges(
        sheet, data_area._replace(top=data_area.bottom, bottom=MAX_ROW_COUNT), data_area
    )
    block = data_area._replace(top=data_area.bottom, bottom=data_area.bottom + row_count)
    if sortable_ranges and not any(map(block.intersects_range, occupied_ranges)):
        _extend_ranges(sheet, tables, data_area, bottom=block.bottom, right=0)
    else:
        block = data_area._replace(top=default_row, bottom=default_row + row_count)
        block = _transpose_range(
            _find_free_block(_transpose_range(block), list(map(_transpose_range, occupied_ranges)))
        )
    if block.bottom > MAX_ROW_COUNT:
        raise TabmendError(f'sheet "{sheet.name}" has no room for more rows. Write a .csv.')
    _unmerge_block(sheet, block, data_area)
    for row in range(block.top, block.bottom):
        remove_attributes(sheet.get_row(row), "hidden", "outlineLevel", "ht", "customHeight")
    return block.top


def _get_tables(sheet: SheetEditor) -> dict[str, Element]:
    """Return the Excel tables of `sheet`, by the path of their part."""
    paths = sheet.package.get_related_paths(sheet.package.sheet_paths[sheet.name], "table")
    return {path: sheet.package.get_part(path) for path in paths.values()}


def _find_occupied_ranges(sheet: SheetEditor, search_area: Range, data_area: Range) -> list[Range]:
    """Return the non-empty cells in `search_area`, and the arrays, tables and non-empty merged ranges of `sheet`."""
    merges = {
        (merge.top, merge.left): merge for merge in sheet.get_merged_ranges() if not merge.intersects_range(data_area)
    }
    occupied_ranges = [*sheet.array_ranges, *map(get_range, _get_tables(sheet).values())]
    top, left, bottom, right = search_area
    for row, column, cell in iterate_cells(sheet.root):
        if len(cell) and ((row, column) in merges or (top <= row < bottom and left <= column < right)):
            occupied_ranges.append(merges.get((row, column), Range.from_cell(row, column)))
    return occupied_ranges


def _find_free_block(block: Range, occupied_ranges: list[Range]) -> Range:
    """Return `block`, moved to the right until it intersects none of `occupied_ranges`."""
    for area in sorted(occupied_ranges, key=lambda area: area.left):
        if block.intersects_range(area):
            block = block._replace(left=area.right, right=area.right + block.width)
    return block


def _transpose_range(area: Range) -> Range:
    return Range(area.left, area.top, area.right, area.bottom)


def _unmerge_block(sheet: SheetEditor, block: Range, data_area: Range) -> None:
    """Clip the merged ranges that reach from `data_area` into `block`, and unmerge the empty ones that intersect it."""
    replacements: dict[CellIndex, Range | None] = {}
    for merge in filter(block.intersects_range, sheet.get_merged_ranges()):
        if not merge.intersects_range(data_area):
            replacements[merge.top, merge.left] = None
        elif block.left >= data_area.right:
            replacements[merge.top, merge.left] = merge._replace(right=block.left)
        else:
            replacements[merge.top, merge.left] = merge._replace(bottom=block.top)
    sheet.replace_merged_ranges(replacements)


def _unhide_column(sheet: SheetEditor, column: int) -> None:
    """Give a hidden, collapsed or too narrow column a <col> element of its own, with a readable width."""
    span = sheet.find_column_span(column)
    defaults = sheet.root.find("{*}sheetFormatPr")
    width = _NEW_COLUMN_WIDTH if defaults is None else defaults.get("defaultColWidth", _NEW_COLUMN_WIDTH)
    if span is not None:
        width = 0 if get_flag(span, "hidden") else span.get("width", width)
    if float(width) >= _MIN_COLUMN_WIDTH:
        return
    if (spans := sheet.root.find("{*}cols")) is None:
        spans = create_element(sheet.root, "cols")
        sheet.root.find("{*}sheetData").addprevious(spans)
    if span is not None:
        spans.remove(span)
        for first, last in [(int(span.get("min")), column), (column + 2, int(span.get("max")))]:
            if first <= last:
                spans.append(copy.deepcopy(span))
                spans[-1].attrib.update({"min": str(first), "max": str(last)})
    number = str(column + 1)
    spans.append(create_element(spans, "col", min=number, max=number, width=str(_NEW_COLUMN_WIDTH), customWidth="1"))
    spans[:] = sorted(spans, key=lambda span: int(span.get("min")))


def _add_table_columns(sheet: SheetEditor, path: str, names: list[str]) -> list[str]:
    """Add columns to the table part at `path`, and return their names, made unique regardless of letter case."""
    columns = sheet.package.get_part(path).find("{*}tableColumns")
    query_paths = sheet.package.get_related_paths(path, "queryTable").values()
    unique_names = []
    for name in names:
        used_names = {column.get("name").casefold() for column in columns}
        candidates = (f"{name} ({number})" if number > 1 else name for number in count(1))
        unique_names.append(next(candidate for candidate in candidates if candidate.casefold() not in used_names))
        column_id = str(max(int(column.get("id")) for column in columns) + 1)
        escaped_name = escape_text(unique_names[-1]).replace("\n", "_x000a_")
        append_counted(columns, create_element(columns, "tableColumn", id=column_id, name=escaped_name))
        for query in map(sheet.package.get_part, query_paths):
            _add_unbound_query_field(query.find("{*}queryTableRefresh"), columns[-1])
    return unique_names


def _add_unbound_query_field(refresh: Element, column: Element) -> None:
    """Declare `column` in the query that fills its table, as a column that the query does not return."""
    fields = refresh.find("{*}queryTableFields")
    field_id = refresh.get("nextId", "1")
    field = create_element(fields, "queryTableField", id=field_id, dataBound="0", tableColumnId=column.get("id"))
    append_counted(fields, field)
    column.attrib.update({"uniqueName": column.get("id"), "queryTableFieldId": field_id})
    refresh.set("nextId", str(int(field_id) + 1))
    refresh.set("unboundColumnsRight", str(int(refresh.get("unboundColumnsRight", 0)) + 1))


def _extend_ranges(sheet: SheetEditor, tables: list[Element], data_area: Range, bottom: int, right: int) -> None:
    """Extend `tables`, and the filters and sort ranges that intersect `data_area`, to at least `bottom` and `right`."""

    def extend_range(area: Range) -> str:
        new_bottom = min(max(area.bottom, bottom), MAX_ROW_COUNT)
        return str(area._replace(bottom=new_bottom, right=min(max(area.right, right), MAX_COLUMN_COUNT)))

    for root in [sheet.root, *tables]:
        for element in root.iter("{*}table", "{*}autoFilter", "{*}sortState", "{*}sortCondition"):
            area = get_range(element)
            is_sort_key = element.tag.endswith("sortCondition")  # one column, which grows only in height
            if data_area.intersects_range(area) and not (is_sort_key and right):
                element.set("ref", extend_range(area))
    sheet_index = str(sheet.package.sheet_names.index(sheet.name))
    for name in sheet.package.workbook.iter("{*}definedName"):
        if name.get("name").endswith("_FilterDatabase") and name.get("localSheetId") == sheet_index:
            prefix, separator, reference = name.text.rpartition("!")
            if (filter_range := parse_reference(reference)) and data_area.intersects_range(filter_range):
                name.text = prefix + separator + re.sub(r"([A-Z]+|\d+)", r"$\1", extend_range(filter_range))
