"""Repeated passes over a table file that may be larger than memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from tabmend.core.files import PathLike
from tabmend.core.progress import track_progress
from tabmend.core.seeds import create_rng
from tabmend.tables.delimited_cells import DelimitedCells
from tabmend.tables.io.formats import get_format
from tabmend.tables.io.read import read_first_rows, read_source, stream_source
from tabmend.tables.options import ReadOptions
from tabmend.tables.source import SourceTable, concatenate_batches

_MIN_BATCH_ROWS = 100
_MAX_BATCH_ROWS = 10_000
_MAX_BATCH_CELLS = 4_000_000
_HEAD_ROW_COUNT = 200


@dataclass(frozen=True)
class TableScan:
    """The result of one pass over a file: its row count, its first rows, and a uniform sample of all rows."""

    row_count: int
    head: SourceTable
    sample: SourceTable


class BatchReader:
    """An iterable of a file's batches that supports any number of passes. A small table is cached after `scan`.

    `notes` and `warnings` are those of `SourceTable`, and cover the whole file after the first complete pass.
    """

    def __init__(self, path: PathLike, options: ReadOptions | None = None) -> None:
        self.path = path
        self.options = options or ReadOptions()
        self.notes: list[str] = []
        self.warnings: list[str] = []
        # Standard input cannot be read twice.
        can_stream = str(path) != "-" and get_format(Path(path).name).supports_streaming
        self._cached_table = None if can_stream else read_source(path, options)

    @cached_property
    def header_source(self) -> SourceTable:
        """A table with the file's column names. Its values may be parsed with the wrong decimal mark."""
        return read_first_rows(self.path, self.options) if self._cached_table is None else self._cached_table

    @property
    def batch_size(self) -> int:
        return min(_MAX_BATCH_ROWS, max(_MAX_BATCH_CELLS // len(self.header_source.column_names), _MIN_BATCH_ROWS))

    def __iter__(self) -> Iterator[SourceTable]:
        if self._cached_table is not None:
            yield self.read_all()
            return
        column_names = None
        for batch in stream_source(self.path, self.batch_size, self.options):
            # An unnamed column is present only in the batches in which it has a value.
            column_names = column_names or batch.column_names
            blank_cells = DelimitedCells.from_texts([""] * len(batch), batch.cell_format)
            self._record_notes(batch)
            yield replace(batch, columns={name: batch.columns.get(name, blank_cells) for name in column_names})

    def transform_workbook(self, transform: Callable[[SourceTable], SourceTable]) -> None:
        """Replace the table by `transform` of it, if it has formulas. Call this before `scan`."""
        if self._cached_table is not None and self._cached_table.formulas is not None:
            self._cached_table = transform(self._cached_table)

    def read_all(self) -> SourceTable:
        """Return the whole table, and cache it."""
        if self._cached_table is None:
            self._cached_table = read_source(self.path, self.options)
        self._record_notes(self._cached_table)
        return self._cached_table

    @cached_property
    def scan(self) -> TableScan:
        """One pass with Bernoulli sampling. The sampling rate is halved whenever the sample exceeds two batches."""
        rng = create_rng(0, "survey")
        sampling_rate = 1.0
        row_count = 0
        head = None
        sampled_batches = []
        with track_progress("Reading", None):
            for batch in self:
                head = head or batch.select_rows(np.arange(min(len(batch), _HEAD_ROW_COUNT)))
                row_count += len(batch)
                if sampling_rate < 1:
                    batch = batch.select_rows(rng.random(len(batch)) < sampling_rate)
                sampled_batches.append(batch)
                if self._cached_table is None and sum(map(len, sampled_batches)) > 2 * self.batch_size:
                    sampling_rate /= 2
                    sample = concatenate_batches(sampled_batches)
                    sampled_batches = [sample.select_rows(rng.random(len(sample)) < 0.5)]
        sample = concatenate_batches(sampled_batches)
        if sampling_rate == 1:
            self._cached_table = sample
        return TableScan(row_count, head or sample, sample)

    def _record_notes(self, source: SourceTable) -> None:
        self.notes = source.notes
        self.warnings = source.warnings
