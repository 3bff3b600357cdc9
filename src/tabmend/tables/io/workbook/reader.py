"""Reading the table on a sheet of a workbook."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from tabmend.core.errors import TabmendError
from tabmend.core.text import format_count, format_list
from tabmend.tables.io.detection.header import find_header, get_search_row_count
from tabmend.tables.io.detection.table_range import select_table
from tabmend.tables.io.grid import Grid, create_sources
from tabmend.tables.io.ranges import Range
from tabmend.tables.io.streams import read_all_bytes
from tabmend.tables.io.workbook.cells import create_cells, format_value, is_numeric_value, restore_percent_formats
from tabmend.tables.io.workbook.number_formats import is_shown_as_percent
from tabmend.tables.options import ReadOptions
from tabmend.tables.source import Origin, SourceTable

# These import lxml, openpyxl and xlrd, which other formats do not need.
lazy from tabmend.tables.io.workbook.dependents import TableFormulas, attach_formulas
lazy from tabmend.tables.io.workbook.loading import Sheet, load_sheet
lazy from tabmend.tables.io.workbook.package import WORKBOOK_PATH


@dataclass(frozen=True)
class Workbook:
    """An .xlsx file, and the position of its table."""

    content: bytes
    sheet_name: str
    column_indices: dict[str, int]  # the zero-based index of each of the table's columns
    header_line: int  # 0 if there is no header
    first_free_column: int  # zero-based
    merged_values: dict[Range, Any]
    is_transposed: bool


def read_xlsx(stream: IO[bytes], file_name: str, options: ReadOptions, batch_size: int | None) -> Iterator[SourceTable]:
    """Like `read_workbook`, with the origin that lets the writer patch the file."""
    for source, workbook in _read_table(read_all_bytes(stream, file_name), file_name, options):
        if options.bare or WORKBOOK_PATH.encode() not in workbook.content:
            yield replace(source, read_only={})
        else:
            yield replace(source, origin=Origin(workbook, source.columns, source.line_numbers))


def read_workbook(
    stream: IO[bytes], file_name: str, options: ReadOptions, batch_size: int | None
) -> Iterator[SourceTable]:
    """Yield the table as one batch. Its output is a new file without formulas, so no cell is read-only."""
    return (
        replace(source, read_only={})
        for source, _ in _read_table(read_all_bytes(stream, file_name), file_name, options)
    )


def _read_table(content: bytes, file_name: str, options: ReadOptions) -> Iterator[tuple[SourceTable, Workbook]]:
    sheet = load_sheet(content, file_name, options.sheet)
    values = sheet.values
    used_area = Range(0, 0, *values.shape)
    merges = filter(None, (merge.clip_to(used_area) for merge in sheet.detail.merges))
    merged_values = {merge: values[merge.top, merge.left] for merge in merges}
    nonblank_mask = values != ""
    for merge, value in merged_values.items():
        nonblank_mask[merge.rows, merge.columns] = value != ""
    area, range_warnings = select_table(
        nonblank_mask, lambda row: list(map(format_value, values[row])), options, file_name
    )
    first_rows = values[area.rows, area.columns][: get_search_row_count(options, area.top)]
    table_merges = [clipped_merge for merge in merged_values if (clipped_merge := merge.clip_to(area))]
    header = find_header(
        [list(map(format_value, row)) for row in first_rows], options, file_name, area.top, table_merges
    )
    body_area = area._replace(top=header.first_data_row)
    percent_mask = _create_percent_mask(sheet)
    body_merges = [merge for merge in merged_values if merge.top >= body_area.top]
    heading_lines = _expand_merges(values, percent_mask, body_merges, body_area)
    body_slices = (body_area.rows, body_area.columns)
    line_numbers = np.arange(len(values))[body_area.rows] + 1
    if sheet.stray_addresses and not len(line_numbers):
        raise TabmendError(
            f"{file_name}: there are no rows below the header, only stray cells far from it: "
            f"{format_list(sheet.stray_addresses)}. Move the records to the rows below the header."
        )
    grid = Grid(
        header=header,
        columns=list(map(create_cells, values[body_slices].T, percent_mask[body_slices].T, strict=True)),
        line_numbers=line_numbers,
        warnings=[*sheet.warnings, *range_warnings],
        heading_lines=heading_lines,
        column_offset=area.left,
        sheet_row_count=len(values),
    )
    column_indices = {name: area.left + index for index, name in grid.get_column_names(file_name, options).items()}
    # New columns are adjacent to their table, unless another table is to its right.
    right_mask = nonblank_mask[area.rows, area.right :]
    first_free_column = values.shape[1] if right_mask.any() or not right_mask.size else area.right
    for source in create_sources(iter([grid]), file_name, options):
        transposition = source.transposition
        original = transposition.original if transposition else source
        source = replace(
            source,
            columns={name: restore_percent_formats(cells) for name, cells in source.columns.items()},
            read_warnings=[*source.read_warnings, *_describe_hidden_cells(sheet, original, column_indices)],
        )
        field_indices = column_indices
        if transposition:
            field_indices = {
                name: int(original.line_numbers[row]) - 1 for name, row in transposition.row_index_by_column.items()
            }
        is_transposed = transposition is not None
        formulas = TableFormulas(sheet.detail.formulas, sheet.name, used_area, field_indices, is_transposed)
        workbook = Workbook(
            content=content,
            sheet_name=sheet.name,
            column_indices=column_indices,
            header_line=header.last_line,
            first_free_column=first_free_column,
            merged_values=merged_values,
            is_transposed=is_transposed,
        )
        yield attach_formulas(source, formulas), workbook


def _create_percent_mask(sheet: Sheet) -> np.ndarray:
    """Return which cells hold a number that is displayed multiplied by 100."""
    mask = np.zeros(sheet.values.shape, dtype=bool)
    row_count, column_count = mask.shape
    for (row, column), number_format in sheet.detail.percent_formats.items():
        if row < row_count and column < column_count and is_numeric_value(value := sheet.values[row, column]):
            mask[row, column] = is_shown_as_percent(number_format, value)
    return mask


def _expand_merges(values: np.ndarray, percent_mask: np.ndarray, merges: list[Range], body_area: Range) -> list[int]:
    """Copy each merged cell's value to all cells that it covers. Return the lines that are a section heading."""
    if not merges:
        return []
    cell_counts = (values[:, body_area.columns] != "").sum(axis=1)
    heading_lines = []
    for merge in merges:
        value = values[merge.top, merge.left]
        is_only_cell = cell_counts[merge.top] == 1 and merge.width > 1 and merge.intersects_range(body_area)
        if is_only_cell and isinstance(value, str) and value.strip():
            if merge.width > 2:  # a merge of two columns may be a long name
                heading_lines.append(merge.top + 1)
            continue
        # A row without a cell of its own is part of the record above it.
        rows = merge.top + np.flatnonzero(cell_counts[merge.rows])
        values[rows, merge.columns] = value
        percent_mask[rows, merge.columns] = percent_mask[merge.top, merge.left]
    return heading_lines


def _describe_hidden_cells(sheet: Sheet, source: SourceTable, column_indices: dict[str, int]) -> Iterator[str]:
    lines = np.intersect1d(np.array(sheet.detail.hidden_rows, dtype=int) + 1, source.line_numbers)
    names = [f'"{name}"' for name, index in column_indices.items() if index in sheet.detail.hidden_columns]
    if len(lines):
        yield f"Read {format_count(len(lines), 'hidden row')} like any other: line {format_list(lines)}."
    if names:
        yield f"Read {format_count(len(names), 'hidden column')} like any other: {format_list(names)}."
