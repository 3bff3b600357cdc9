"""Conversion of the raw cells of a text file or a sheet to a `SourceTable` of records."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from operator import attrgetter

import numpy as np

from tabmend.core.errors import TabmendError
from tabmend.core.jobs import map_jobs
from tabmend.core.parameters import format_parameter
from tabmend.tables.distinct_texts import CellFormat
from tabmend.tables.io.column_names import create_column_names
from tabmend.tables.io.detection.decimal_mark import detect_decimal_mark, is_multiple_choice
from tabmend.tables.io.detection.header import Header
from tabmend.tables.io.detection.missing_words import resolve_missing_words
from tabmend.tables.io.detection.orientation import detect_transposed_layout
from tabmend.tables.io.detection.records import filter_records
from tabmend.tables.io.detection.rows import is_numeric_column
from tabmend.tables.io.transposition import transpose_to_records
from tabmend.tables.kinds import ColumnKind
from tabmend.tables.options import MAX_CELL_LENGTH, ReadOptions, TextFileFormat
from tabmend.tables.source import SourceTable, concatenate_batches
from tabmend.tables.text_cells import TextCells

_MIN_ROWS_FOR_THREADS = 20_000
_SAMPLE_ROW_COUNT = 100  # rows that decide whether a column is numeric


@dataclass(frozen=True)
class Grid:
    """One batch of the unparsed cells below a header."""

    header: Header
    columns: list[TextCells]
    line_numbers: np.ndarray
    text_format: TextFileFormat = field(default_factory=TextFileFormat)
    warnings: Sequence[str] = ()
    heading_lines: Sequence[int] = ()  # lines that are one cell, merged across columns
    column_offset: int = 0  # the index on the sheet of the first of `columns`
    sheet_row_count: int = 0

    @property
    def header_texts(self) -> list[str]:
        """The header text of each of `columns`."""
        texts = self.header.texts[: len(self.columns)]
        return texts + [""] * (len(self.columns) - len(texts))

    def get_column_names(self, file_name: str, options: ReadOptions) -> dict[int, str]:
        """Return the name of each column by index. A column with neither a header nor a value is omitted."""
        header_texts = {
            index: text
            for index, text in enumerate(self.header_texts)
            if text.strip() or not self.columns[index].get_blank_mask().all()
        }
        number_repeats = options.number_repeats or self.header.is_joined or self._are_duplicates_slots()
        return create_column_names(header_texts, file_name, self.header.last_line, number_repeats)

    def _are_duplicates_slots(self) -> bool:
        """Return whether each duplicate header is in a slot: a column of names, followed by a column of amounts."""
        names = [text.strip() for text in self.header_texts]
        name_counts = Counter(filter(None, names))
        duplicate_indices = [index for index, name in enumerate(names) if name_counts[name] > 1]
        if not duplicate_indices:
            return False
        rows = list(zip(*(cells.strings[:_SAMPLE_ROW_COUNT].to_pylist() for cells in self.columns), strict=True))
        slot_starts = [
            index
            for index in range(len(names) - 1)
            if (index in duplicate_indices or index + 1 in duplicate_indices)
            and is_numeric_column(rows, index + 1)
            and not is_numeric_column(rows, index)
        ]
        return all(index in slot_starts or index - 1 in slot_starts for index in duplicate_indices)


def create_sources(grids: Iterator[Grid], file_name: str, options: ReadOptions) -> Iterator[SourceTable]:
    """Yield the records of each of `grids`, the batches of one table. A transposed table is one batch."""
    first_grid = next(grids, None)
    if first_grid is None or not len(first_grid.line_numbers):
        return
    batches = _convert_grids(chain([first_grid], grids), file_name, options)
    first_batch = next(batches)
    if not first_batch.columns:  # the header and all rows are blank
        return
    if layout := detect_transposed_layout(first_batch, options.transposed):
        original = concatenate_batches([first_batch, *batches])
        names = first_grid.get_column_names(file_name, options)
        column_numbers = {name: first_grid.column_offset + index + 1 for index, name in names.items()}
        first_free_line = max(first_grid.sheet_row_count, original.line_numbers[-1]) + 1
        transposed = transpose_to_records(original, layout, column_numbers, first_free_line)
        records = iter([transposed.with_declared_kinds(options.type)])
    else:
        declared_batches = (batch.with_declared_kinds(options.type) for batch in chain([first_batch], batches))
        records = filter_records(declared_batches, first_grid.heading_lines, options.all_rows)
    yield from resolve_missing_words(records, options.real)


def _convert_grids(grids: Iterable[Grid], file_name: str, options: ReadOptions) -> Iterator[SourceTable]:
    batch = None
    for grid in grids:
        batch = _convert_grid(grid, file_name, options, previous_batch=batch)
        yield batch


def _convert_grid(grid: Grid, file_name: str, options: ReadOptions, previous_batch: SourceTable | None) -> SourceTable:
    """Name the columns and detect the decimal mark. If it is ambiguous, that of `previous_batch` is used."""
    names = grid.get_column_names(file_name, options)
    columns = {name: grid.columns[index] for index, name in names.items()}
    _reject_long_cells(columns, grid.line_numbers, file_name)
    decimal_mark = options.decimal or detect_decimal_mark(
        columns,
        grid.line_numbers,
        file_name,
        expects_points=grid.text_format.separator == ",",
        previous_mark=None if previous_batch is None else previous_batch.cell_format.decimal,
    )
    cell_format = CellFormat(decimal_mark, options.dates, frozenset(options.missing))
    columns = {name: replace(cells, cell_format=cell_format) for name, cells in columns.items()}
    if len(grid.line_numbers) > _MIN_ROWS_FOR_THREADS:  # fill the cache of parsed numbers in parallel
        list(map_jobs(attrgetter("bare_numbers"), columns.values(), use_threads=True))
    header_texts = grid.header_texts
    original_headers = {name: header_texts[index] for index, name in names.items() if name != header_texts[index]}
    choice_columns = [name for name, cells in columns.items() if is_multiple_choice(cells, decimal_mark == ".")]
    assumptions = [*grid.header.notes, *map(_describe_choice_column, choice_columns)]
    if previous_batch is not None:
        assumptions = list(dict.fromkeys([*previous_batch.assumptions, *assumptions]))
    return SourceTable(
        columns={**columns},
        line_numbers=grid.line_numbers,
        file_name=file_name,
        text_format=grid.text_format,
        cell_format=cell_format,
        original_headers={} if grid.header.is_joined else original_headers,
        declared_kinds=dict.fromkeys(choice_columns, ColumnKind.CATEGORY),
        assumptions=assumptions,
        skipped_lines={row_type: np.array(lines) for row_type, lines in grid.header.skipped_lines.items()},
        read_warnings=grid.warnings,
    )


def _describe_choice_column(name: str) -> str:
    return f'Read "{name}" as a category of multiple-choice answers (override with {format_parameter("decimal", ",")}).'


def _reject_long_cells(columns: Mapping[str, TextCells], line_numbers: np.ndarray, file_name: str) -> None:
    for name, cells in columns.items():
        if cells.strings.nbytes <= MAX_CELL_LENGTH:
            continue
        for row_index in np.flatnonzero(cells.get_byte_lengths() > MAX_CELL_LENGTH):
            if len(cells.strings[row_index].as_py()) > MAX_CELL_LENGTH:
                raise TabmendError(
                    f'{file_name}, line {line_numbers[row_index]}, column "{name}": the cell has more than '
                    f"{MAX_CELL_LENGTH:,} characters. Look for a quotation mark that is never closed."
                )
