"""Separation of a table's records from its empty rows, remarks and summaries, which must not be imputed."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

import numpy as np

from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_list
from tabmend.tables.io.detection import remarks
from tabmend.tables.io.detection.summaries import SummaryDetector
from tabmend.tables.source import SourceTable, concatenate_batches
from tabmend.tables.text_cells import TextCells

_MIN_LAST_BATCH_ROWS = 20  # so that a footer is in one batch


def filter_records(
    batches: Iterable[SourceTable], heading_lines: Collection[int] = (), all_rows: bool = False
) -> Iterator[SourceTable]:
    """Yield the records of each batch. Its `skipped_lines` lists the other rows of all batches so far."""
    skipped_lines: dict[str, np.ndarray] = {}
    unproven_lines: list[int] = []
    detector = SummaryDetector()
    for batch, is_last in _merge_short_batches(batches):
        batch = replace(batch, skipped_lines={**batch.skipped_lines, **skipped_lines})
        if len(batch.columns) > 1:  # in a single column, an empty row is a missing value
            batch = _drop_rows(batch, remarks.find_blank_rows(batch, batch.column_names), "empty row")
        if not all_rows and len(batch):
            batch = _drop_remarks(batch, heading_lines, is_last)
        if not all_rows and len(batch):
            summaries = detector.find_summaries(batch, is_last)
            unproven_lines += batch.line_numbers[summaries.unproven_rows].tolist()
            batch = _drop_summaries(batch, summaries.statistics)
        skipped_lines = dict(batch.skipped_lines)
        if unproven_lines:
            warning = (
                f"Kept line {format_list(unproven_lines)} as a record: the label names a statistic, but the numbers "
                f"do not prove a summary. To exclude a row, delete it or pass {format_parameter('range')}."
            )
            batch = replace(batch, read_warnings=[*batch.read_warnings, warning])
        yield batch


def _merge_short_batches(batches: Iterable[SourceTable]) -> Iterator[tuple[SourceTable, bool]]:
    """Yield each batch, and whether it is the last. A short batch is appended to the previous one."""
    pending_batch: SourceTable | None = None
    for batch in batches:
        if (
            pending_batch is not None
            and len(batch) < _MIN_LAST_BATCH_ROWS
            and batch.column_names == pending_batch.column_names
        ):
            batch = concatenate_batches([pending_batch, batch])
        elif pending_batch is not None:
            yield pending_batch, False
        pending_batch = batch
    if pending_batch is not None:
        yield pending_batch, True


def _drop_rows(source: SourceTable, mask: np.ndarray, row_type: str) -> SourceTable:
    if not mask.any():
        return source
    line_numbers = np.sort(
        np.append(source.skipped_lines.get(row_type, source.line_numbers[:0]), source.line_numbers[mask])
    )
    return replace(source.select_rows(~mask), skipped_lines={**source.skipped_lines, row_type: line_numbers})


def _drop_remarks(source: SourceTable, heading_lines: Collection[int], is_last: bool) -> SourceTable:
    source = _drop_rows(source, remarks.find_detached_notes(source), "footnote")
    while is_last and len(source) > 1 and remarks.ends_with_footnote(source):
        source = _drop_rows(source, np.arange(len(source)) == len(source) - 1, "footnote")
    source = _drop_rows(source, np.isin(source.line_numbers, list(heading_lines)), "heading")
    first_column = source.columns[source.column_names[0]]
    if len(source.columns) > 1 and isinstance(first_column, TextCells) and first_column.bare_numbers is None:
        source = _drop_rows(source, remarks.find_comments(source, first_column), "comment")
        source = _drop_rows(source, remarks.find_repeated_headers(source), "repeated header")
        source = _drop_rows(source, remarks.find_headings(source), "heading")
    return source


def _drop_summaries(source: SourceTable, statistics: dict[int, str]) -> SourceTable:
    total_lines = source.line_numbers[[row for row, statistic in statistics.items() if statistic == "total"]]
    summary_lines = source.line_numbers[list(statistics)]
    source = _drop_rows(source, np.isin(source.line_numbers, total_lines), "total")
    return _drop_rows(source, np.isin(source.line_numbers, summary_lines), "summary row")
