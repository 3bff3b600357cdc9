"""Detection of the tables on a sheet, which empty rows or columns separate, and selection of the main one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_list
from tabmend.tables.io.detection.rows import (
    CONTEXT_ROW_COUNT,
    Row,
    get_cell,
    has_word_in_numeric_column,
    is_numeric_column,
    is_quantity,
    is_text_row,
    is_word,
)
from tabmend.tables.io.ranges import Range
from tabmend.tables.kinds import normalize_text
from tabmend.tables.options import ReadOptions

_MIN_MAIN_TABLE_RATIO = 2  # its cell count, relative to the next largest table
# Beyond an empty column, a dense block is a separate table if it has at most this fraction of its neighbor's rows.
_MAX_LABELED_HEIGHT_RATIO = 0.7
_MAX_UNLABELED_HEIGHT_RATIO = 0.34
_MIN_DENSITY = 0.75
_MAX_LISTED_TABLES = 8
_PREVIEW_NAME_COUNT = 3
_MAX_PREVIEW_LENGTH = 60


class TableSelection(NamedTuple):
    area: Range
    warnings: list[str]


class _Table(NamedTuple):
    area: Range
    cell_count: int  # of non-blank cells
    preview: str  # the first column names


def select_table(
    nonblank_mask: np.ndarray, get_row: Callable[[int], Row], options: ReadOptions, file_name: str
) -> TableSelection:
    """Return the range of the main table on a sheet. `get_row` returns the texts of a row of `nonblank_mask`."""
    if options.range:
        return TableSelection(Range.from_option(options.range), [])
    search = _TableSearch(nonblank_mask, get_row)
    tables = [table for columns in search.find_column_bands() for table in search.iterate_tables(columns)]
    if len(tables) < 2 or options.header_row == 0:
        return TableSelection(Range(), [])
    requested_line = options.header_row or options.first_row or 0
    candidates = [table for table in tables if table.area.top < requested_line <= table.area.bottom] or tables
    main_table, *smaller_tables = sorted(candidates, key=lambda table: -table.cell_count)
    if smaller_tables and main_table.cell_count < _MIN_MAIN_TABLE_RATIO * smaller_tables[0].cell_count:
        choices = (f"{format_parameter('range', str(table.area))} ({table.preview})" for table in candidates)
        raise TabmendError(
            f"{file_name}: it contains {len(tables)} tables. "
            f"Select one with {format_list(choices, _MAX_LISTED_TABLES)}."
        )
    skipped_tables = format_list(f"{table.area} ({table.preview})" for table in tables if table is not main_table)
    option = format_parameter("range")
    warning = f"Read the table in {main_table.area}, and left out {skipped_tables} (override with {option})."
    return TableSelection(main_table.area, [warning])


@dataclass(frozen=True)
class _TableSearch:
    nonblank_mask: np.ndarray
    get_row: Callable[[int], Row]

    def find_column_bands(self) -> list[slice]:
        """Return the columns of each group of stacked tables. An empty column may also be a spacer inside a table."""
        multi_cell_rows = self.nonblank_mask[self.nonblank_mask.sum(axis=1) > 1]
        bands: list[slice] = []
        for band in _find_runs(multi_cell_rows.any(axis=0)):
            if bands and not self._are_separate_tables(bands[-1], band):
                band = slice(bands.pop().start, band.stop)
            bands.append(band)
        return bands

    def iterate_tables(self, columns: slice) -> Iterator[_Table]:
        """Yield the tables in `columns`. A table starts below an empty row, with a header unlike the previous one."""
        table_rows = self._find_table_rows(columns)
        if not len(table_rows):
            return
        is_row_used = self.nonblank_mask[:, columns].any(axis=1)
        section_ids = np.cumsum(~is_row_used)  # each empty row starts a section
        starts = [0]
        for start in np.flatnonzero(np.diff(section_ids[table_rows])) + 1:
            if self._starts_new_table(table_rows[starts[-1] : start], table_rows[start:], columns):
                starts.append(int(start))
        for row_indices in np.split(table_rows, starts[1:]):
            later_rows = table_rows[table_rows > row_indices[-1]]
            next_section_id = section_ids[later_rows[0]] if len(later_rows) else np.inf
            top = int(np.flatnonzero(is_row_used & (section_ids == section_ids[row_indices[0]]))[0])
            bottom = int(np.flatnonzero(is_row_used & (section_ids < next_section_id))[-1]) + 1
            table_mask = self.nonblank_mask[top:bottom, columns]
            used_columns = np.flatnonzero(table_mask.any(axis=0)) + columns.start
            if len(used_columns) <= 2 and len(later_rows) and self.nonblank_mask[later_rows[0], columns].sum() > 2:
                continue  # key-value pairs such as "Operator | Lee" above a wider table are its title
            area = Range(top, int(used_columns[0]), bottom, int(used_columns[-1]) + 1)
            names = filter(None, self._get_cells(row_indices[0], columns))
            yield _Table(area, int(table_mask.sum()), format_list(names, _PREVIEW_NAME_COUNT)[:_MAX_PREVIEW_LENGTH])

    def _are_separate_tables(self, left_band: slice, right_band: slice) -> bool:
        short_band, long_band = sorted((left_band, right_band), key=lambda band: len(self._find_table_rows(band)))
        short_rows = self._find_table_rows(short_band)
        long_rows = self._find_table_rows(long_band)
        if not len(short_rows):
            return False
        short_header = self._get_cells(short_rows[0], short_band)
        long_header = self._get_cells(long_rows[0], long_band)
        is_short = short_rows[-1] - short_rows[0] < _MAX_LABELED_HEIGHT_RATIO * len(long_rows)
        has_aligned_header = self.nonblank_mask[long_rows[:2], short_band].any()
        if not has_aligned_header:
            return bool(is_short) or len(short_header) > 1
        if short_band.stop - short_band.start == 1:
            return False
        short_sample = self._get_sample(short_rows, short_band)
        repeats_first_name = normalize_text(short_header[0]) == normalize_text(long_header[0])
        if repeats_first_name and is_word(short_header[0]) and not is_numeric_column(short_sample, 0):
            # Each band has a label column. If the labels are equal, the bands describe the same records.
            return [row[0] for row in short_sample] != [row[0] for row in self._get_sample(long_rows, long_band)]
        density = self.nonblank_mask[short_rows[0] : short_rows[-1] + 1, short_band].mean()
        if len(short_rows) == 1 or density <= _MIN_DENSITY or not is_short:
            return False
        has_labels = not is_numeric_column(self._get_sample(short_rows[1:], short_band), 0)
        return has_labels or len(short_rows) - 1 <= _MAX_UNLABELED_HEIGHT_RATIO * (len(long_rows) - 1)

    def _starts_new_table(self, upper_rows: np.ndarray, lower_rows: np.ndarray, columns: slice) -> bool:
        """Return whether the first of `lower_rows` is a header, and not that of the table in `upper_rows`."""
        row = self._get_cells(lower_rows[0], columns)
        names = list(filter(None, row))
        if len(upper_rows) < 2 or len(lower_rows) < 2 or len(set(names)) < max(len(names), 2):
            return False
        if any(map(is_quantity, names)) and row[0] != get_cell(self.get_row(upper_rows[0]), columns.start):
            return False
        first_rows = self._get_sample(upper_rows, columns)
        if any(list(filter(None, upper_row[1:])) == list(filter(None, row[1:])) for upper_row in first_rows):
            return False  # a repeated header
        last_records = self._get_sample(upper_rows[:0:-1], columns)
        if not is_text_row(row):
            return is_text_row(first_rows[0]) and is_word(row[0]) and not all(map(is_text_row, last_records))
        return has_word_in_numeric_column(row, last_records) and all(map(is_word, names))

    def _find_table_rows(self, columns: slice) -> np.ndarray:
        """Return the indices of the used rows in `columns`, except titles and footnotes, which have one cell."""
        cell_counts = self.nonblank_mask[:, columns].sum(axis=1)
        return np.flatnonzero(cell_counts >= min(2, columns.stop - columns.start))

    def _get_cells(self, row_index: int, columns: slice) -> list[str]:
        return [cell.strip() for cell in self.get_row(row_index)[columns]]

    def _get_sample(self, row_indices: np.ndarray, columns: slice) -> list[list[str]]:
        return [self._get_cells(row_index, columns) for row_index in row_indices[:CONTEXT_ROW_COUNT]]


def _find_runs(mask: np.ndarray) -> list[slice]:
    """Return the maximal runs of true elements in `mask`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return [slice(start, stop) for start, stop in zip(edges[::2], edges[1::2], strict=True)]
