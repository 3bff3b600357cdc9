"""An input table in its original representation, from a file, a data frame or a stream."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd
import pyarrow as pa

from tabmend.core.errors import CellError, TabmendError
from tabmend.core.files import PathLike
from tabmend.core.text import format_count, format_list
from tabmend.tables.cell_errors import InvalidCellsError
from tabmend.tables.cells import Cells
from tabmend.tables.distinct_texts import CellFormat, DistinctTexts
from tabmend.tables.kinds import ColumnKind, find_column, match_column_names, parse_declared_kinds
from tabmend.tables.options import TextFileFormat
from tabmend.tables.text_cells import TextCells
from tabmend.tables.typed_cells import ArrowCells, SeriesCells

type CellLines = Mapping[str, np.ndarray]  # a set of cells, as line numbers by column name


class Formulas(Protocol):
    def find_dependents(self, cells: CellLines) -> CellLines:
        """Return the cells that the file computes from `cells`."""


@dataclass(frozen=True, eq=False)
class Origin:
    """The object that a table was read from, which a writer of the same format patches with the changed cells."""

    content: Any  # the user's data frame, a Parquet file's schema, or a workbook
    columns: Mapping[str, Cells]
    line_numbers: np.ndarray


@dataclass(frozen=True, eq=False)
class Transposition:
    """The mapping back to an `original` table that has one record per column."""

    original: SourceTable
    label_column: str  # the original column that holds the variable names
    record_columns: list[str]  # the original columns that became rows
    column_numbers: np.ndarray  # of `record_columns` on the sheet, from 1
    row_index_by_column: Mapping[str, int]  # the original row of each transposed column
    first_free_line: int


@dataclass(frozen=True, eq=False)
class SourceTable:
    """Immutable columns of cells, with the location of each row in the input.

    Commands compute on `to_frame()` and store their results with `with_values` and `with_columns`, so all other cells
    keep their original representation.
    """

    columns: dict[str, Cells]
    line_numbers: np.ndarray  # from 1 for a file; the row indices for a table in memory
    file_name: str = ""  # empty for a table in memory
    text_format: TextFileFormat = field(default_factory=TextFileFormat)
    cell_format: CellFormat = field(default_factory=CellFormat)
    original_headers: Mapping[str, str] = field(default_factory=dict)  # those that differ from the column name
    declared_kinds: Mapping[str, ColumnKind] = field(default_factory=dict)  # by the user or by the file format
    assumptions: Sequence[str] = ()  # notes on what the reader inferred
    skipped_lines: Mapping[str, np.ndarray] = field(default_factory=dict)  # by a noun, such as "summary row"
    read_warnings: Sequence[str] = ()  # like `assumptions`, but `read_table` issues these as warnings
    origin: Origin | None = None
    row_file_names: np.ndarray | None = None  # each row's file, if there are several
    transposition: Transposition | None = None
    read_only: CellLines = field(default_factory=dict)  # the cells that no command may change in a patched `origin`
    formulas: Formulas | None = None

    def __len__(self) -> int:
        return len(self.line_numbers)

    @property
    def column_names(self) -> list[str]:
        return list(self.columns)

    @property
    def warnings(self) -> list[str]:
        """The notes on cells that were skipped, or parsed in a way that the user may not expect."""
        skipped_notes = [
            f"Left out {format_count(len(line_numbers), noun)}: line {format_list(line_numbers)}."
            for noun, line_numbers in self.skipped_lines.items()
        ]
        return [*self.read_warnings, *skipped_notes]

    @property
    def notes(self) -> list[str]:
        """All assumptions and warnings of the reader."""
        return [*self.assumptions, *self.warnings]

    def find_column(self, name: str, option: str) -> str:
        """Return the column that matches `name`, ignoring letter case. An error quotes `option`."""
        with self.locate_errors():
            return find_column(str(name), self.column_names, option)

    def find_columns(self, names: Sequence[str], option: str) -> list[str]:
        return list(dict.fromkeys(self.find_column(name, option) for name in names))

    def with_declared_kinds(self, types: Sequence[str] | Mapping[str, str]) -> SourceTable:
        with self.locate_errors():
            new_kinds = parse_declared_kinds(types, self.column_names)
        return replace(self, declared_kinds={**self.declared_kinds, **new_kinds})

    def to_frame(
        self, names: Sequence[str] | None = None, kinds: Mapping[str, ColumnKind] | None = None
    ) -> pd.DataFrame:
        """Return the values of the columns `names`, or of all, parsed as `kinds`. `declared_kinds` take precedence."""
        kind_by_name = {**(kinds or {}), **self.declared_kinds}
        if names is None:
            names = self.column_names
        values_by_name = {}
        errors = []
        with self.locate_errors():
            for name in names:
                try:
                    values_by_name[name] = self.columns[name].to_series(name, kind_by_name.get(name))
                except InvalidCellsError as error:
                    errors.append(error)
            if errors:
                raise InvalidCellsError.from_column_errors(errors)
        return pd.DataFrame(values_by_name, index=pd.RangeIndex(len(self)), copy=False)

    def get_stripped_texts(self, name: str) -> np.ndarray:
        """Return the column `name` as stripped text, with "" for missing values."""
        cells = self.columns[name]
        return np.where(cells.get_missing_mask(), "", cells.distinct.stripped[cells.distinct.codes])

    def get_read_only_mask(self, name: str) -> np.ndarray:
        """Return for each row whether the cell of column `name` is read-only."""
        return np.isin(self.line_numbers, self.read_only.get(name, []))

    def with_output(self, path: PathLike | None) -> SourceTable:
        """Return the table for a run that writes `path`. Only a patched workbook has read-only cells."""
        return self if str(path).lower().endswith(".xlsx") else replace(self, read_only={})

    def format_row_location(self, row_index: int) -> str:
        """Return the location of a row in the input, such as "line 7"."""
        line_number = self.line_numbers[row_index]
        if self.row_file_names is not None:
            return f"{self.row_file_names[row_index]}, line {line_number}"
        if transposition := self.transposition:
            record_index = np.searchsorted(transposition.column_numbers, line_number)
            return f'column "{transposition.record_columns[record_index]}"'
        return f"{'line' if self.file_name else 'row'} {line_number}"

    def format_cell_location(self, row_index: int, name: str) -> str:
        """Return the location of a cell in the input, such as 'line 7, column "dose"'."""
        if (transposition := self.transposition) and name in transposition.row_index_by_column:
            line_number = transposition.original.line_numbers[transposition.row_index_by_column[name]]
            return f"line {line_number}, {self.format_row_location(row_index)}"
        return f'{self.format_row_location(row_index)}, column "{name}"'

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Add the file name to errors raised inside the block, and the line number to those about a cell."""
        try:
            yield
        except CellError as error:
            if not self.file_name:
                raise
            prefix = f"{self.file_name}, " if self.row_file_names is None else ""
            if isinstance(error, InvalidCellsError):
                raise TabmendError(prefix + error.describe_cells(self.format_cell_location)) from None
            location = self.format_cell_location(error.row_index, error.column)
            raise TabmendError(f"{prefix}{location}: {error.reason}") from None
        except TabmendError as error:
            if self.row_file_names is None and not str(error).startswith(self.file_name):
                error.file_name = self.file_name
            raise

    def select_columns(self, names: Sequence[str]) -> SourceTable:
        return replace(self, columns={name: self.columns[name] for name in names})

    def select_rows(self, rows: np.ndarray | slice) -> SourceTable:
        """Return the table of `rows`: indices, a mask or a slice."""
        return replace(
            self,
            columns={name: cells.select_rows(rows) for name, cells in self.columns.items()},
            line_numbers=self.line_numbers[rows],
            row_file_names=None if self.row_file_names is None else self.row_file_names[rows],
        )

    def reject_existing_columns(self, names: Sequence[str]) -> None:
        """Raise an error if an output column in `names` would replace an input column."""
        with self.locate_errors():
            for name in names:
                if name in self.columns:
                    raise TabmendError(f'the table already has a column "{name}". Rename or remove that column.')

    def with_columns(self, frame: pd.DataFrame) -> SourceTable:
        """Return a copy with the columns of `frame` appended."""
        self.reject_existing_columns([str(name) for name in frame.columns])
        frame = frame.reset_index(drop=True)
        new_columns = {str(name): SeriesCells(values, self.cell_format) for name, values in frame.items()}
        return replace(self, columns={**self.columns, **new_columns})

    def with_values(self, changes: Mapping[str, pd.Series]) -> SourceTable:
        """Return a copy with some cells replaced. `changes` has each column's new values, indexed by row index."""
        changed_columns = {
            name: self.columns[name].with_values(values.index.to_numpy(), values) for name, values in changes.items()
        }
        return replace(self, columns=self.columns | changed_columns)

    def get_intact_origin(self) -> Origin | None:
        """Return `origin` if this table still has all of its rows and columns, and otherwise None."""
        origin = self.origin
        if origin is None or not origin.columns.keys() <= self.columns.keys():
            return None
        return origin if np.array_equal(origin.line_numbers, self.line_numbers) else None


def describe_invalid_results(name: str, line_numbers: np.ndarray) -> str:
    """Return the warning for the cells of column `name` whose formulas have a missing input."""
    results = format_count(len(line_numbers), "formula result")
    return f'Read {results} of "{name}" as missing, since an input is missing: line {format_list(line_numbers)}.'


def concatenate_batches(batches: Sequence[SourceTable]) -> SourceTable:
    """Concatenate the batches of one file. The metadata comes from the last, which lists all skipped lines."""
    if len(batches) == 1:
        return batches[0]
    names = batches[0].column_names
    columns = {name: _concatenate_cells([batch.columns[name] for batch in batches], name) for name in names}
    line_numbers = np.concatenate([batch.line_numbers for batch in batches])
    return replace(batches[-1], columns=columns, line_numbers=line_numbers)


def concatenate_files(sources: Sequence[SourceTable]) -> SourceTable:
    """Concatenate the rows of several files, with the columns that all of them have."""
    if len(sources) == 1:
        return sources[0]
    first = sources[0]
    matches_by_file = [match_column_names(first.column_names, source.column_names) for source in sources]
    columns = {}
    for name, *matches in zip(first.column_names, *matches_by_file, strict=True):
        if all(matches):
            segments = [source.columns[match] for source, match in zip(sources, matches, strict=True)]
            columns[name] = _concatenate_cells(segments, name)
    return SourceTable(
        columns,
        line_numbers=np.concatenate([source.line_numbers for source in sources]),
        file_name=first.file_name,
        declared_kinds=first.declared_kinds,
        assumptions=[note for source in sources for note in source.notes],
        row_file_names=np.repeat([source.file_name for source in sources], [len(source) for source in sources]),
    )


def _concatenate_cells(segments: Sequence[Any], name: str) -> Cells:
    real_markers = frozenset[str]().union(*(cells.cell_format.real_markers for cells in segments))
    if real_markers:  # a marker that is a level in one segment is a level in all
        segments = [
            replace(cells, cell_format=replace(cells.cell_format, real_markers=real_markers)) for cells in segments
        ]
    first = segments[0]
    if all(type(cells) is type(first) and cells.cell_format == first.cell_format for cells in segments):
        if isinstance(first, SeriesCells):
            return replace(first, series=pd.concat([cells.series for cells in segments], ignore_index=True))
        if isinstance(first, ArrowCells) and all(cells.array.type == first.array.type for cells in segments):
            chunks = [chunk for cells in segments for chunk in cells.array.chunks]
            return replace(first, array=pa.chunked_array(chunks, first.array.type))
        if isinstance(first, TextCells) and len({cells.workbook_values is None for cells in segments}) == 1:
            strings = pa.concat_arrays([cells.strings for cells in segments])
            if first.workbook_values is None:
                return replace(first, strings=strings)
            workbook_values = np.concatenate([cells.workbook_values for cells in segments])
            return replace(first, strings=strings, workbook_values=workbook_values)
    texts = np.concatenate([_convert_to_default_format(cells, name) for cells in segments])
    return TextCells.from_texts(texts, CellFormat(real_markers=real_markers))


def _convert_to_default_format(cells: Cells, name: str) -> np.ndarray:
    """Return the cells as text with decimal points, and "" for missing values."""
    is_numeric = cells.distinct.infer_kind(name) is ColumnKind.NUMBER
    distinct = DistinctTexts.from_values(cells.to_series(name, ColumnKind.NUMBER if is_numeric else ColumnKind.TEXT))
    return distinct.texts[distinct.codes]
