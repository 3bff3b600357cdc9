"""Detection of rows that are statistics of other rows: totals, means and other aggregates.

SD is also stable disease, SE is Sweden and Average is a grade. So a label only makes a row a candidate. The row is a
summary if its numbers match the statistic, and the probability of a chance match, multiplied by the number of
candidates, is below a significance level.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tabmend.tables.io.detection.match_probability import Moments, compute_match_probability
from tabmend.tables.io.detection.summary_labels import Label, find_labels
from tabmend.tables.source import SourceTable, concatenate_batches

_SIGNIFICANCE = 1e-5
_FOOTER_SIGNIFICANCE = 1e-4  # for rows that end the table, which have only one position to match in
_EXPLICIT_FOOTER_SIGNIFICANCE = 5e-3  # if such a row also has an explicit label that no record has
_LABEL_COLUMN_COUNT = 3
_MAX_COLUMNS_TESTED = 50
_MAX_FOOTER_ROWS = 12
_MAX_UNLABELED_ROWS = 3
_UNLABELED_STATISTICS = ("total", "mean", "sd")
_MAX_EXCESS_MISMATCHES = 10  # a label with this many more mismatches than matches is a category
_CONTEXT_ROW_COUNT = 1000  # of the previous batch, in which a group may have started


@dataclass(frozen=True)
class Summaries:
    """Row indices in a batch."""

    statistics: dict[int, str]  # the proven rows, with the statistic of each
    unproven_rows: list[int]  # rows that look like summaries, but remain records


class SummaryDetector:
    """Finds the summary rows in the consecutive batches of one table."""

    def __init__(self) -> None:
        self._context: SourceTable | None = None
        self._earlier_moments: Moments | None = None

    def find_summaries(self, batch: SourceTable, is_last: bool) -> Summaries:
        """Return the summaries of `batch`. `is_last` is whether the table ends with it."""
        if self._context is not None and self._context.column_names != batch.column_names:
            self._context = None
            self._earlier_moments = None
        statistics: dict[int, str] = {}
        unproven_rows: list[int] = []
        for name in batch.column_names[:_LABEL_COLUMN_COUNT]:
            labels = find_labels(batch.columns[name])
            unlabeled_rows = _find_unlabeled_footer(batch) if is_last and name == batch.column_names[0] else []
            if not labels and not unlabeled_rows:
                continue
            statistics |= self._find_subtotals(batch, name)
            numbers = _extract_numbers(batch, name)
            rows = np.delete(np.arange(len(batch)), list(statistics)).tolist()
            if is_last:
                statistics |= _find_footer(numbers, labels, rows, self._earlier_moments, _FOOTER_SIGNIFICANCE)
                statistics |= _match_unlabeled_rows(numbers, unlabeled_rows, statistics, self._earlier_moments)
            if is_last and self._context is None:  # summaries above the records are a footer in reverse order
                rows = [row for row in reversed(rows) if row not in statistics]
                statistics |= _find_footer(numbers, labels, rows, None, _SIGNIFICANCE)
            unproven_rows += _find_unproven_rows(labels, statistics, len(batch) if is_last else None)
        if not is_last:
            records = np.delete(_extract_numbers(batch), list(statistics), axis=0)
            self._earlier_moments = Moments.from_matrix(records).merge_with(self._earlier_moments)
            self._context = batch.select_rows(slice(-_CONTEXT_ROW_COUNT, None))
        return Summaries(statistics, sorted(set(unproven_rows) - set(statistics)))

    def _find_subtotals(self, batch: SourceTable, label_column: str) -> dict[int, str]:
        source = batch if self._context is None else concatenate_batches([self._context, batch])
        offset = len(source) - len(batch)
        subtotals = _find_group_summaries(source, label_column)
        return {row - offset: statistic for row, statistic in subtotals.items() if row >= offset}


def _extract_numbers(source: SourceTable, label_column: str | None = None) -> np.ndarray:
    """Return the first columns as a matrix, with NaN for text, missing values and all of `label_column`."""
    names = source.column_names[:_MAX_COLUMNS_TESTED]
    matrix = np.column_stack([source.columns[name].to_numbers() for name in names]).astype(float)
    if label_column is not None:
        matrix[:, names.index(label_column)] = np.nan
    return matrix


def _match_label(row: np.ndarray, label: Label, records: np.ndarray, moments: Moments | None = None) -> float | None:
    # Total protein is albumin plus globulin, and yet a measurement.
    if label.statistic == "total" and not label.is_exact and len(records) < 3 and moments is None:
        return None
    return compute_match_probability(row, label.statistic, records, moments)


def _iterate_groups(rows: list[int]) -> Iterator[tuple[slice, list[int]]]:
    """Yield each run of consecutive `rows`, after the slice of the other rows between it and the previous run."""
    if not rows:
        return
    start = 0
    for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1):
        yield slice(start, run[0]), run.tolist()
        start = run[-1] + 1


def _find_group_summaries(source: SourceTable, label_column: str) -> dict[int, str]:
    """Return the rows that summarize the group directly above them. Rows with equal labels are tested jointly."""
    labels = find_labels(source.columns[label_column])
    texts = source.columns[label_column].to_texts()
    categories = {texts[row] for row in labels if row + 1 in labels and texts[row] == texts[row + 1]}
    groups = list(_iterate_groups([row for row in labels if texts[row] not in categories]))
    numbers = _extract_numbers(source, label_column)
    matches: dict[Label, dict[int, float]] = defaultdict(dict)
    mismatch_counts: dict[Label, int] = defaultdict(int)
    for group, run in groups:
        for row in run:
            label = labels[row]
            is_category = mismatch_counts[label] > len(matches[label]) + _MAX_EXCESS_MISMATCHES
            if not is_category and (probability := _match_label(numbers[row], label, numbers[group])):
                matches[label][row] = probability
            else:
                mismatch_counts[label] += 1
    log_probabilities = {
        label: math.log(math.comb(len(rows) + mismatch_counts[label], len(rows))) + sum(map(math.log, rows.values()))
        for label, rows in matches.items()
        if len(rows) > max(mismatch_counts[label], 0 if label.is_exact else 1)
    }
    statistics: dict[int, str] = {}
    for _, run in groups:
        rows = [row for row in run if labels[row] in log_probabilities and row in matches[labels[row]]]
        log_probability = sum(log_probabilities[label] for label in {labels[row] for row in rows})
        if log_probability <= math.log(_SIGNIFICANCE / len(labels)):
            statistics |= {row: labels[row].statistic for row in rows}
    return statistics


def _find_footer(
    numbers: np.ndarray, labels: dict[int, Label], rows: list[int], moments: Moments | None, significance: float
) -> dict[int, str]:
    """Return the last of `rows` that summarize all the others. They are tested jointly."""
    footer_length = 0
    while footer_length < min(_MAX_FOOTER_ROWS, len(rows) - 2) and rows[-footer_length - 1] in labels:
        footer_length += 1
    for start in range(len(rows) - footer_length, len(rows)):
        records = numbers[rows[:start]]
        probabilities = {row: _match_label(numbers[row], labels[row], records, moments) for row in rows[start:]}
        matches = {row: probability for row, probability in probabilities.items() if probability}
        if rows[start] not in matches or len({labels[row] for row in matches}) < len(matches):
            continue
        other_labels = [labels[row] for row in rows if row in labels and row not in matches]
        is_explicit = any(labels[row].is_explicit and labels[row] not in other_labels for row in matches)
        threshold = (
            _EXPLICIT_FOOTER_SIGNIFICANCE if is_explicit and significance == _FOOTER_SIGNIFICANCE else significance
        )
        if math.prod(matches.values()) * (len(other_labels) + 1) <= threshold:
            return {row: labels[row].statistic for row in matches}
    return {}


def _find_unlabeled_footer(source: SourceTable) -> list[int]:
    """Return the last rows, if only they have a blank first cell."""
    rows = np.flatnonzero(source.columns[source.column_names[0]].get_blank_mask()).tolist()
    return rows if 0 < len(rows) <= _MAX_UNLABELED_ROWS and rows[0] == len(source) - len(rows) else []


def _match_unlabeled_rows(
    numbers: np.ndarray, rows: list[int], known_summaries: dict[int, str], moments: Moments | None
) -> dict[int, str]:
    """Return those of `rows` that are a common statistic of all other rows, except `known_summaries`."""
    records = np.delete(numbers, [*rows, *known_summaries], axis=0)
    threshold = _SIGNIFICANCE / len(_UNLABELED_STATISTICS)
    return {
        row: statistic
        for row in rows
        for statistic in _UNLABELED_STATISTICS
        if (compute_match_probability(numbers[row], statistic, records, moments) or 1) <= threshold
    }


def _find_unproven_rows(labels: dict[int, Label], proven_rows: dict[int, str], row_count: int | None) -> list[int]:
    """Return the labeled rows next to or like proven summaries, and a footer whose label no record has."""
    proven_labels = {labels[row] for row in proven_rows if row in labels}
    rows = [row for row, label in labels.items() if label in proven_labels and label.is_explicit]
    for group, run in _iterate_groups(list(labels)):
        is_footer = run[-1] + 1 == row_count and group.stop > 0 and len(run) <= _MAX_FOOTER_ROWS
        if is_footer:
            record_labels = {label for row, label in labels.items() if row < run[0]}
            is_footer = any(labels[row].is_explicit and labels[row] not in record_labels for row in run)
        if is_footer or any(row in proven_rows for row in run):
            rows += run[-_MAX_FOOTER_ROWS:]
    return rows
