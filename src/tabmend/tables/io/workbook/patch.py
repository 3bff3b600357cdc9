"""Writing the changed cells of a table into a copy of its workbook. Row and column indices are zero-based."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tabmend.tables.io.interfaces import Highlights
from tabmend.tables.io.ranges import CellIndex, Range
from tabmend.tables.io.workbook.extension import add_columns, add_rows
from tabmend.tables.io.workbook.formulas import CellAddress
from tabmend.tables.io.workbook.package import Package
from tabmend.tables.io.workbook.reader import Workbook
from tabmend.tables.io.workbook.recalculation import recalculate_dependents
from tabmend.tables.io.workbook.sheet_editor import SheetEditor
from tabmend.tables.io.workbook.values import get_format_code, to_cell_value
from tabmend.tables.source import Origin, SourceTable

_UNCHANGED = sentinel("_UNCHANGED")
_FORMAT_SAMPLE_SIZE = 100


class _Edit(NamedTuple):
    value: Any  # _UNCHANGED for a cell that is only highlighted
    is_highlighted: bool = False
    format_code: str = "General"
    format_source: CellIndex | None = None  # a cell whose number format overrides format_code


def patch_workbook(source: SourceTable, origin: Origin, highlights: Highlights) -> bytes:
    """Return the workbook of `origin` with the changes in `source`, and with the cells in `highlights` colored."""
    workbook: Workbook = origin.content
    package = Package(workbook.content)
    sheet = SheetEditor(package, workbook.sheet_name)
    with source.locate_errors():
        sheet_rows, sheet_columns = _allocate_cells(sheet, source, origin)
        edits: dict[CellIndex, _Edit] = {}
        for name, column in sheet_columns.items():
            highlighted_rows = highlights.get(name, np.zeros(0, dtype=int))
            edits.update(_iterate_edits(sheet, source, origin, name, sheet_rows, column, highlighted_rows))
        merged_values = {area: to_cell_value(value, sheet.min_date) for area, value in workbook.merged_values.items()}
        split_merges = [area for area, value in merged_values.items() if _resolve_merge(edits, area, value)]
        sheet.replace_merged_ranges(dict.fromkeys((area.top, area.left) for area in split_merges))
        for position in sorted(edits):  # row-major order, like the XML
            _apply_edit(sheet, position, edits[position])
    sheet.update_dimension(max(sheet_columns.values()) + 1)
    package.request_calculation_on_load()
    return recalculate_dependents(package.serialize(), (CellAddress(sheet.name, *cell) for cell in sheet.written_cells))


def _allocate_cells(sheet: SheetEditor, source: SourceTable, origin: Origin) -> tuple[np.ndarray, dict[str, int]]:
    """Add the new rows and columns of `source` to `sheet`, and return the sheet indices of all its rows and columns."""
    workbook: Workbook = origin.content
    rows = source.line_numbers - 1
    columns = {name: workbook.column_indices[name] for name in source.column_names if name in workbook.column_indices}
    new_names = [name for name in source.column_names if name not in columns]
    old_row_count = len(rows)
    if workbook.is_transposed:  # the new rows are at the end, and are empty in origin
        has_text = np.any([cells.to_texts() != "" for cells in origin.columns.values()], axis=0)
        old_row_count = len(np.trim_zeros(has_text, "b"))
    header_row = workbook.header_line - 1 if workbook.header_line else None
    top = int(rows[0]) if header_row is None else header_row
    bottom = int(rows[:old_row_count].max(initial=top)) + 1
    data_area = Range(top, min(workbook.column_indices.values()), bottom, max(workbook.column_indices.values()) + 1)
    if new_row_count := len(rows) - old_row_count:
        first_row = add_rows(sheet, data_area, new_row_count, default_row=int(rows[old_row_count]))
        rows[old_row_count:] = first_row + np.arange(new_row_count)
    if new_names:
        first_column = add_columns(sheet, data_area, new_names, header_row, default_column=workbook.first_free_column)
        columns |= {name: column for column, name in enumerate(new_names, first_column)}
    return rows, columns


def _iterate_edits(
    sheet: SheetEditor,
    source: SourceTable,
    origin: Origin,
    name: str,
    sheet_rows: np.ndarray,
    column: int,
    highlighted_rows: np.ndarray,
) -> Iterator[tuple[CellIndex, _Edit]]:
    """Yield the edits for the column `name` of `source`, whose cells are at `sheet_rows` and `column` on the sheet."""
    cells = source.columns[name]
    original_cells = origin.columns.get(name)
    if cells is original_cells:
        yield from (
            ((row, column), _Edit(_UNCHANGED, is_highlighted=True)) for row in sheet_rows[highlighted_rows].tolist()
        )
        return
    changed_mask = (
        np.full(len(source), True) if original_cells is None else cells.to_texts() != original_cells.to_texts()
    )
    highlight_mask = np.isin(np.arange(len(source)), highlighted_rows)
    values, percent_mask = cells.to_workbook_values(name, source.declared_kinds.get(name))
    format_sources: dict[str, CellIndex] = {}
    for index in np.flatnonzero(~changed_mask & ~cells.get_missing_mask())[:_FORMAT_SAMPLE_SIZE].tolist():
        if not isinstance(value := to_cell_value(values[index], sheet.min_date), str):
            format_sources.setdefault(get_format_code(value, percent_mask[index]), (int(sheet_rows[index]), column))
    indices = np.flatnonzero(changed_mask | highlight_mask)
    properties = (array[indices].tolist() for array in (sheet_rows, changed_mask, percent_mask, highlight_mask))
    for new_value, row, is_changed, is_percent, is_highlighted in zip(values[indices], *properties, strict=True):
        value = to_cell_value(new_value, sheet.min_date) if is_changed else _UNCHANGED
        format_code = get_format_code(value, is_percent)
        format_source = format_sources.get(format_code)
        if origin.content.is_transposed:  # other rows hold other quantities, so a number keeps its cell's format
            format_source = (row, column) if format_code == "General" else None
        if isinstance(value, str | None):
            format_source = None
        yield (row, column), _Edit(value, is_highlighted, format_code, format_source)


def _resolve_merge(edits: dict[CellIndex, _Edit], area: Range, merged_value: Any) -> bool:
    """Adapt `edits` to the merged range `area`, and return whether its cells differ now and must be unmerged."""
    positions = list(area.iterate_indices())
    new_values = {position: edits[position].value for position in positions if position in edits}
    new_values = {position: value for position, value in new_values.items() if value is not _UNCHANGED}
    if not new_values:
        return False
    if len(new_values) == len(positions) and len(set(new_values.values())) == 1:
        for position in positions[1:]:
            del edits[position]
        return False
    for position in positions[1:]:
        if merged_value != "" and position not in new_values:
            edits[position] = _Edit(merged_value, is_highlighted=position in edits, format_source=positions[0])
    return True


def _apply_edit(sheet: SheetEditor, position: CellIndex, edit: _Edit) -> None:
    styles = sheet.package.styles
    format_id = None
    if edit.value is _UNCHANGED:
        cell = sheet.get_cell(*position)
    else:
        cell = sheet.write_value(*position, edit.value)
        if edit.format_source:
            format_id = sheet.get_format_id(*edit.format_source)
        elif not isinstance(edit.value, str | None):
            format_id = styles.register_format(edit.format_code)
    if edit.is_highlighted or format_id is not None:
        cell.set("s", styles.derive_style(int(cell.get("s", 0)), format_id, edit.is_highlighted))
