"""Conversion between a transposed table, which has one record per column, and a table with one record per row."""

from collections.abc import Mapping
from dataclasses import replace
from typing import cast

import numpy as np
import pyarrow as pa

from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_list
from tabmend.tables.cells import Cells
from tabmend.tables.delimited_cells import format_cells
from tabmend.tables.formula_escaping import escape_formula
from tabmend.tables.io.column_names import create_column_names
from tabmend.tables.io.detection.orientation import TransposedLayout, find_ingredient_rows
from tabmend.tables.io.detection.rows import is_text_row
from tabmend.tables.io.interfaces import Highlights
from tabmend.tables.kinds import ColumnKind
from tabmend.tables.source import Origin, SourceTable, Transposition
from tabmend.tables.text_cells import TextCells

_ID_COLUMN = "Formulation"


def transpose_to_records(
    original: SourceTable, layout: TransposedLayout, column_numbers: Mapping[str, int], first_free_line: int
) -> SourceTable:
    """Return `original` with one record per row. The line number of a record is its entry in `column_numbers`."""
    record_cells = [cast(TextCells, original.columns[name]) for name in layout.record_columns]
    texts = np.column_stack([cells.strings.to_numpy(zero_copy_only=False) for cells in record_cells])
    value_arrays = [cells.workbook_values for cells in record_cells if cells.workbook_values is not None]
    workbook_values = np.column_stack(value_arrays) if value_arrays else None
    row_index_by_column = _name_variable_rows(original, layout, texts)
    ingredient_rows = find_ingredient_rows(original, layout)
    ingredient_format = replace(original.cell_format, dash_is_zero=True)
    columns: dict[str, Cells] = {_ID_COLUMN: TextCells.from_texts(layout.record_columns, original.cell_format)}
    for name, row_index in row_index_by_column.items():
        columns[name] = replace(
            record_cells[0],
            strings=pa.array(texts[row_index], pa.string()),
            cell_format=ingredient_format if row_index in ingredient_rows else original.cell_format,
            workbook_values=None if workbook_values is None else workbook_values[row_index],
        )
    transposition = Transposition(
        original=original,
        label_column=layout.label_column,
        record_columns=layout.record_columns,
        column_numbers=np.array([column_numbers[name] for name in layout.record_columns]),
        row_index_by_column=row_index_by_column,
        first_free_line=first_free_line,
    )
    return replace(
        original,
        columns=columns,
        line_numbers=transposition.column_numbers,
        original_headers={},
        declared_kinds={_ID_COLUMN: ColumnKind.ID},
        read_warnings=[*original.read_warnings, _describe_transposition(original, layout)],
        transposition=transposition,
    )


def _name_variable_rows(original: SourceTable, layout: TransposedLayout, texts: np.ndarray) -> dict[str, int]:
    """Return the index of each row that is a variable, by its unique name. `texts` has one column per record."""
    labels = original.columns[layout.label_column].to_texts()
    record_headers = [original.original_headers.get(name, name).strip() for name in layout.record_columns]
    label_by_index = {-1: _ID_COLUMN}  # reserves the name
    for row_index, row in enumerate(texts):
        label = labels[row_index].strip()
        cells = [text.strip() for text in row]
        # Headings and footnotes have no values, and unit rows have no label.
        if any(cells) and cells != record_headers and (label or not is_text_row(row)):
            label_by_index[row_index] = label or f"line {original.line_numbers[row_index]}"
    names = create_column_names(label_by_index, original.file_name, 0, number_repeats=True)
    return {name: row_index for row_index, name in names.items() if row_index >= 0}


def _describe_transposition(original: SourceTable, layout: TransposedLayout) -> str:
    note = (
        f'Read each column from "{layout.record_columns[0]}" to "{layout.record_columns[-1]}" as one formulation '
        f"(override with {format_parameter('transposed', 'no')}). Line numbers refer to the columns of the sheet."
    )
    used_names = {layout.label_column, *layout.record_columns}
    if other_names := [f'"{name}"' for name in original.column_names if name not in used_names]:
        note += f" These columns are not formulations, and pass through: {format_list(other_names)}."
    return note


def restore_orientation(
    source: SourceTable, highlights: Highlights, for_workbook: bool
) -> tuple[SourceTable, Highlights]:
    """Invert `transpose_to_records` for `source` and `highlights`. New columns become the last rows.

    A table that was not transposed, or that lacks some of its rows or columns, is returned unchanged.
    """
    transposition = source.transposition
    if (
        transposition is None
        or not np.array_equal(transposition.column_numbers, source.line_numbers)
        or not transposition.row_index_by_column.keys() <= source.columns.keys()
    ):
        return source, highlights
    original = transposition.original
    row_indices = dict(transposition.row_index_by_column)
    new_names = [name for name in source.column_names if name not in row_indices and name != _ID_COLUMN]
    row_indices |= {name: row_index for row_index, name in enumerate(new_names, len(original))}

    def format_column(cells: Cells) -> np.ndarray:
        return cells.to_texts() if for_workbook else format_cells(cells)

    texts = np.full((len(original) + len(new_names), len(original.columns)), "", dtype=object)
    values = texts.copy()
    for column_index, (name, cells) in enumerate(original.columns.items()):
        texts[: len(original), column_index] = format_column(cells)
        values[: len(original), column_index], _ = cells.to_workbook_values(name, None)
    unchanged_columns = _create_columns(original, texts, None)
    record_indices = np.flatnonzero(np.isin(original.column_names, transposition.record_columns))
    for name, row_index in row_indices.items():
        cells = source.columns[name]
        texts[row_index, record_indices] = format_column(cells)
        values[row_index, record_indices], _ = cells.to_workbook_values(name, source.declared_kinds.get(name))
    label_index = original.column_names.index(transposition.label_column)
    texts[len(original) :, label_index] = new_names if for_workbook else list(map(escape_formula, new_names))
    values[len(original) :, label_index] = new_names
    line_numbers = np.append(original.line_numbers, transposition.first_free_line + np.arange(len(new_names)))
    restored = replace(
        original,
        columns=_create_columns(original, texts, values if for_workbook else None),
        line_numbers=line_numbers,
        origin=source.origin and Origin(source.origin.content, unchanged_columns, line_numbers),
    )
    highlighted_names = [name for name in highlights if name in row_indices]
    restored_highlights = {
        column: np.array([row_indices[name] for name in highlighted_names if index in highlights[name]], dtype=int)
        for index, column in enumerate(transposition.record_columns)
    }
    return restored, restored_highlights


def _create_columns(original: SourceTable, texts: np.ndarray, values: np.ndarray | None) -> dict[str, Cells]:
    """Return the columns of the matrices `texts` and `values`, with the names and the cell class of `original`."""
    cells_class = cast(type[TextCells], type(original.columns[original.column_names[0]]))
    return {
        name: cells_class(
            pa.array(texts[:, index], pa.string()), original.cell_format, None if values is None else values[:, index]
        )
        for index, name in enumerate(original.column_names)
    }
