"""Detection of missing values that the observed data do not support imputing.

A column may have too few values. It may be structurally missing: never observed at some level of another column. Or
rows may lie far outside the range of those that have it, so that imputation extrapolates. The last two are detected by
a hypergeometric test with a Bonferroni correction.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import gammaln

from tabmend.impute.columns.encoded_table import EncodedTable
from tabmend.impute.columns.group_constants import find_group_wide_missing
from tabmend.impute.columns.missing_cells import MissingCells
from tabmend.persistence.binding import stored_as
from tabmend.tables.kinds import CATEGORICAL_KINDS
from tabmend.tables.schema import Column

# Validation needs about this many values. A shorter column is still imputed unless most of it is missing.
_MIN_OBSERVED_VALUES = 30
_MAX_MISSING_PER_OBSERVED = 2
_MAX_CATEGORICAL_LEVELS = 20
_MAX_NUMERIC_LEVELS = 6
_FAMILY_WISE_ERROR_RATE = 0.01  # in a table whose values are missing completely at random
_MAX_CONDITION_COLUMNS = 200
_RANGE_MARGIN = 0.1  # A row is outside a range if it exceeds it by this fraction of its width.
_BLANK_LEVEL = -np.inf


@stored_as("structural_missingness")
@dataclass(frozen=True)
class StructuralMissingness:
    """The column at `column_index` is never observed where the column at `condition_index` equals `level`."""

    column_index: int
    condition_index: int
    level: float | None  # None for the blanks of a categorical column that has a single level
    other_level: float | None  # if the condition column has exactly two

    def matches_condition(self, values: np.ndarray) -> np.ndarray:
        return np.isnan(values) if self.level is None else values == self.level


@stored_as("support_range")
@dataclass(frozen=True)
class SupportRange:
    """The bounding box of the rows that have the column at `column_index`. `low` and `high` cover all columns."""

    column_index: int
    condition_indices: list[int]  # the columns in which many rows lie outside, by decreasing count of those
    low: np.ndarray
    high: np.ndarray

    def is_outside(self, matrix: np.ndarray) -> np.ndarray:
        values = matrix[:, self.condition_indices]
        low, high = _add_margin(self.low[self.condition_indices], self.high[self.condition_indices])
        return ((values < low) | (values > high)).any(axis=1)

    def clip_table(self, table: EncodedTable) -> EncodedTable:
        """Return `table` with each row moved to the nearest point of the box."""
        numeric_count = table.numeric_count
        return table._replace(numbers=np.clip(table.numbers, self.low[:numeric_count], self.high[:numeric_count]))


@stored_as("column_support")
@dataclass(frozen=True)
class ColumnSupport:
    scarce_indices: list[int] = field(default_factory=list)  # the columns with too few values
    structural_missingness: list[StructuralMissingness] = field(default_factory=list)
    ranges: list[SupportRange] = field(default_factory=list)

    @classmethod
    def fit(
        cls,
        matrix: np.ndarray,
        columns: list[Column],
        groups: np.ndarray,
        group_column: str | None,
        bounded_indices: Container[int],
    ) -> ColumnSupport:
        """The columns in `bounded_indices` have user bounds, within which they may extrapolate."""
        test = _MissingnessTest(matrix, columns, groups, group_column)
        rules = list(_find_structural_missingness(matrix, columns, test))
        ranges = [
            support_range
            for support_range in _find_support_ranges(matrix, columns, test, rules)
            if support_range.column_index not in bounded_indices
        ]
        return cls(np.flatnonzero(_find_scarce_columns(matrix)).tolist(), rules, ranges)

    def find_extrapolated_cells(self, matrix: np.ndarray, missing: MissingCells) -> np.ndarray:
        """Return a mask of the uncensored cells of `missing` whose rows lie outside their column's support range."""
        is_extrapolated = np.zeros(len(missing), dtype=bool)
        for support_range in self.ranges:
            cell_mask = (missing.column_indices == support_range.column_index) & ~missing.is_censored
            is_extrapolated[cell_mask] = support_range.is_outside(matrix[missing.row_indices[cell_mask]])
        return is_extrapolated

    def infer_implied_levels(self, matrix: np.ndarray, missing: MissingCells) -> np.ndarray:
        """Return the level that each cell's row implies, or NaN: a row with cigarettes per day is a smoker."""
        levels = np.full(len(missing), np.nan)
        for rule in self.structural_missingness:
            if rule.other_level is not None:
                has_dependent_value = ~np.isnan(matrix[missing.row_indices, rule.column_index])
                levels[(missing.column_indices == rule.condition_index) & has_dependent_value] = rule.other_level
        return levels


def find_unsupported_cells(
    matrix: np.ndarray, columns: list[Column], groups: np.ndarray, group_column: str | None
) -> np.ndarray:
    """Return a mask of the missing cells that will not be imputed, and that masking therefore need not imitate."""
    unsupported_mask = np.isnan(matrix) & _find_scarce_columns(matrix)
    test = _MissingnessTest(matrix, columns, groups, group_column)
    for rule in _find_structural_missingness(matrix, columns, test):
        unsupported_mask[:, rule.column_index] |= rule.matches_condition(matrix[:, rule.condition_index])
    return unsupported_mask


def _find_scarce_columns(matrix: np.ndarray) -> np.ndarray:
    observed_counts = np.sum(~np.isnan(matrix), axis=0)
    missing_counts = len(matrix) - observed_counts
    return (observed_counts < _MIN_OBSERVED_VALUES) & (missing_counts > _MAX_MISSING_PER_OBSERVED * observed_counts)


def _add_margin(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    margin = _RANGE_MARGIN * (high - low)
    return low - margin, high + margin


class _MissingnessTest:
    """Tests whether a set of rows that all lack a column is too large for random missingness.

    It counts independent units: a group that lacks the column entirely is one unit, and so is every other row. The last
    axis of each array runs over `incomplete_indices`, the columns that have missing values.
    """

    def __init__(self, matrix: np.ndarray, columns: list[Column], groups: np.ndarray, group_column: str | None) -> None:
        missing_mask = np.isnan(matrix)
        indices_by_missing_count = np.argsort(missing_mask.sum(axis=0), kind="stable").tolist()
        candidate_indices = [index for index in indices_by_missing_count if columns[index].name != group_column]
        self.condition_indices = candidate_indices[:_MAX_CONDITION_COLUMNS]
        self.incomplete_indices = np.flatnonzero(missing_mask.any(axis=0))
        self.missing_mask = missing_mask[:, self.incomplete_indices]
        group_sizes = np.bincount(groups)[groups, None]
        group_wide_mask = find_group_wide_missing(self.missing_mask, groups)
        self.row_weights = np.where(group_wide_mask, 1 / group_sizes, 1).astype(np.float32)
        self.total_units = self.row_weights.sum(axis=0)
        self.missing_units = (self.row_weights * self.missing_mask).sum(axis=0)

    def is_significant(self, unit_counts: np.ndarray, tests_per_pair: int = 1) -> np.ndarray:
        """Test the hypergeometric probability that `unit_counts` random units all lack the column."""
        log_p_values = _compute_log_falling_factorial(self.missing_units, unit_counts)
        log_p_values -= _compute_log_falling_factorial(self.total_units, unit_counts)
        test_count = tests_per_pair * len(self.condition_indices) * len(self.incomplete_indices)
        return log_p_values < np.log(_FAMILY_WISE_ERROR_RATE / max(test_count, 1))


def _compute_log_falling_factorial(n: np.ndarray, k: np.ndarray) -> np.ndarray:
    return gammaln(n + 1) - gammaln(np.maximum(n - k, 0) + 1)


def _find_structural_missingness(
    matrix: np.ndarray, columns: list[Column], test: _MissingnessTest
) -> Iterator[StructuralMissingness]:
    is_observed = (~test.missing_mask).astype(np.float32)
    for condition_index in test.condition_indices:
        values = matrix[:, condition_index]
        is_categorical = columns[condition_index].kind in CATEGORICAL_KINDS
        if is_categorical and len(columns[condition_index].levels) == 1:
            values = np.where(np.isnan(values), _BLANK_LEVEL, values)
        levels = np.sort(pd.unique(values[~np.isnan(values)]))
        if not 2 <= len(levels) <= (_MAX_CATEGORICAL_LEVELS if is_categorical else _MAX_NUMERIC_LEVELS):
            continue
        has_blank_level = levels[0] == _BLANK_LEVEL
        level_indicators = (values == levels[:, None]).astype(np.float32)
        observed_counts = level_indicators @ is_observed  # (levels, incomplete columns)
        # A column must be observed at some level. Otherwise the two columns were just never recorded together.
        is_tested = observed_counts.any(axis=0) & (test.incomplete_indices != condition_index)
        is_significant = test.is_significant(level_indicators @ test.row_weights, len(levels))
        is_structural = (observed_counts == 0) & is_tested & is_significant
        for level_index, position in np.argwhere(is_structural):
            yield StructuralMissingness(
                column_index=int(test.incomplete_indices[position]),
                condition_index=condition_index,
                level=None if levels[level_index] == _BLANK_LEVEL else float(levels[level_index]),
                other_level=float(levels[1 - level_index]) if len(levels) == 2 and not has_blank_level else None,
            )
        if is_categorical and has_blank_level and is_structural[0].any():
            # The blanks mark a type of row, so they are not missing values either.
            yield StructuralMissingness(condition_index, condition_index, level=None, other_level=None)


def _find_support_ranges(
    matrix: np.ndarray, columns: list[Column], test: _MissingnessTest, rules: list[StructuralMissingness]
) -> Iterator[SupportRange]:
    is_numeric = np.array([column.kind not in CATEGORICAL_KINDS for column in columns])
    explained_pairs = {(rule.column_index, rule.condition_index) for rule in rules}
    outside_units_by_column: dict[int, dict[int, float]] = {}
    for condition_index in test.condition_indices:
        if not is_numeric[condition_index]:
            continue
        for column_index, unit_count in _count_units_outside(matrix[:, condition_index], test):
            if (column_index, condition_index) not in explained_pairs:
                outside_units_by_column.setdefault(column_index, {})[condition_index] = unit_count
    for column_index, outside_units in outside_units_by_column.items():
        observed_rows = matrix[~np.isnan(matrix[:, column_index])]
        low = np.fmin.reduce(observed_rows, axis=0)
        high = np.fmax.reduce(observed_rows, axis=0)
        has_range = is_numeric & ~np.isnan(low)
        yield SupportRange(
            column_index,
            condition_indices=sorted(outside_units, key=lambda index: -outside_units[index]),
            low=np.where(has_range, low, -np.inf),
            high=np.where(has_range, high, np.inf),
        )


def _count_units_outside(condition_values: np.ndarray, test: _MissingnessTest) -> Iterator[tuple[int, float]]:
    """Yield each column for which significantly many units lie outside the `condition_values` of its observed rows.

    Each item is the column's index and the number of those units.
    """
    order = np.argsort(condition_values)[: np.sum(~np.isnan(condition_values))]
    values = condition_values[order]
    is_observed = ~test.missing_mask[order]
    low, high = _add_margin(values[is_observed.argmax(axis=0)], values[::-1][is_observed[::-1].argmax(axis=0)])
    starts = np.searchsorted(values, low)
    stops = np.searchsorted(values, high, side="right")
    # A row is at most one unit, so testing the row counts first rules out most columns cheaply.
    row_counts = starts + len(values) - stops
    is_candidate = test.is_significant(np.minimum(row_counts, test.missing_units)) & is_observed.any(axis=0)
    for position in np.flatnonzero(is_candidate):
        weights = test.row_weights[:, position]
        unit_count = weights[order[: starts[position]]].sum() + weights[order[stops[position] :]].sum()
        if test.is_significant(np.array(unit_count))[position]:
            yield int(test.incomplete_indices[position]), float(unit_count)
