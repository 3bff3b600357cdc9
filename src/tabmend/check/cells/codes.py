"""Detecting discrete columns, which have a few frequent levels, and the invalid codes among their values."""

from difflib import get_close_matches
from typing import NamedTuple

import numpy as np

from tabmend.core.text import format_list
from tabmend.tables.kinds import CATEGORICAL_KINDS, ColumnKind, normalize_text
from tabmend.tables.schema import Column

NONRESPONSE_CODE = 9
_MAX_LEVEL_COUNT = 12
_MIN_CELLS_PER_LEVEL = 4
_MIN_SPARSE_MODE_FRACTION = 0.9
_MAX_INVALID_FRACTION = 0.03  # of a column's cells
_MIN_RARITY = 15  # a code is invalid if a valid level in its position would be this many times more frequent
_MIN_SAMPLE_SIZE = 20
_MAX_TYPO_FREQUENCY = 10  # a more frequent label is intentional
_MAX_TYPO_CANDIDATES = 100
_MIN_TYPO_SIMILARITY = 0.85


class LevelDomain(NamedTuple):
    """The valid levels of a discrete column, and its invalid codes with the strength of the evidence, from 1."""

    levels: np.ndarray
    strength_by_invalid_code: dict[float, float]
    is_closed: bool  # whether every level is so frequent that an unseen value is invalid too

    def is_invalid(self, values: np.ndarray) -> np.ndarray:
        if self.is_closed:
            return ~np.isin(values, self.levels) & ~np.isnan(values)
        return np.isin(values, list(self.strength_by_invalid_code))

    def accept_code(self, code: float) -> LevelDomain:
        """Return a copy in which the invalid `code` is a valid level."""
        strengths = {other: strength for other, strength in self.strength_by_invalid_code.items() if other != code}
        return LevelDomain(np.union1d(self.levels, [code]), strengths, self.is_closed)

    def format_reason(self, column: Column) -> str:
        labels = (f"{level:g}" if isinstance(level, float) else level for level in column.decode(self.levels).tolist())
        return "the column holds " + format_list(labels, 6)


def find_frequent_levels(column: Column, values: np.ndarray) -> np.ndarray | None:
    """Return the fewest distinct values that cover nearly all `values`, or None if the column is continuous."""
    if column.kind is ColumnKind.DATE:
        return None
    distinct, counts = np.unique(values, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    min_coverage = len(values) - max(_MAX_INVALID_FRACTION * len(values), 1)
    level_count = int(np.searchsorted(np.cumsum(counts[order]), min_coverage)) + 1
    if column.kind not in CATEGORICAL_KINDS:
        # A column that is nearly all one value, and has many distinct others, is a sparse measurement.
        is_sparse = counts.max() > _MIN_SPARSE_MODE_FRACTION * len(values)
        max_distinct_count = _MAX_LEVEL_COUNT / 2 if is_sparse else 2 * _MAX_LEVEL_COUNT
        if (
            level_count > min(_MAX_LEVEL_COUNT, len(values) / _MIN_CELLS_PER_LEVEL)
            or len(distinct) > max_distinct_count
        ):
            return None
    return np.sort(distinct[order[:level_count]])


def fit_level_domain(column: Column, values: np.ndarray, frequent_levels: np.ndarray) -> LevelDomain:
    distinct, counts = np.unique(values, return_counts=True)
    if len(values) < _MIN_SAMPLE_SIZE:
        return LevelDomain(distinct, {}, is_closed=False)
    frequent_mask = np.isin(distinct, frequent_levels)
    if column.kind in CATEGORICAL_KINDS:
        strengths = _compute_nominal_rarities(counts) / _MIN_RARITY
        strengths[counts > _MAX_TYPO_FREQUENCY] = 0
        for index in np.flatnonzero(~frequent_mask & (counts <= _MAX_TYPO_FREQUENCY))[:_MAX_TYPO_CANDIDATES]:
            dominant_levels = distinct[counts >= _MIN_RARITY * counts[index]]
            if not np.isnan(correct_misspelling(column, distinct[index], dominant_levels)):
                strengths[index] = max(strengths[index], 2)
    else:
        strengths = _compute_ordinal_rarities(distinct, counts, frequent_mask) / _MIN_RARITY
    invalid_mask = (strengths >= 1) & ~frequent_mask
    return LevelDomain(
        levels=distinct[~invalid_mask],
        strength_by_invalid_code=dict(zip(distinct[invalid_mask].tolist(), strengths[invalid_mask], strict=True)),
        is_closed=counts[~invalid_mask].min() >= 2 * _MIN_RARITY,
    )


def correct_misspelling(column: Column, code: float, levels: np.ndarray) -> float:
    """Return the one of `levels` whose label is nearly that of `code`, or NaN."""
    label = normalize_text(str(column.levels[int(code)]))
    if len(label) <= 3 or not label.replace(" ", "").isalpha():  # labels with digits, like grades, differ on purpose
        return np.nan
    level_by_label = {normalize_text(str(column.levels[int(level)])): level for level in levels}
    candidates = [candidate for candidate in level_by_label if candidate[:1] == label[:1]]
    matches = get_close_matches(label, candidates, n=1, cutoff=_MIN_TYPO_SIMILARITY)
    return level_by_label[matches[0]] if matches else np.nan


def has_nonresponse_code(values: np.ndarray) -> bool:
    """Return whether a 9 is separated from a run of small codes, as questionnaires encode a missing answer."""
    distinct, counts = np.unique(values, return_counts=True)
    codes = distinct[:-1]
    is_small_run = len(codes) > 1 and codes[0] in (0, 1) and codes[-1] <= 5 and (np.diff(codes) == 1).all()
    if not is_small_run or distinct[-1] != NONRESPONSE_CODE:
        return False
    # Event counts may reach 9 too, but their frequencies decay before it.
    return bool(counts[-2:].min() >= 3 and counts[-2] > counts[-1] / 5)


def _compute_nominal_rarities(counts: np.ndarray) -> np.ndarray:
    """Return the size of the largest drop in the sorted `counts` for the levels after it, and 0 for the others.

    Gradually decaying counts include rare valid levels, so a drop is discounted by the preceding one and by its rank.
    """
    if len(counts) < 2:
        return np.zeros(1)
    descending = np.sort(counts)[::-1]
    remaining_counts = np.cumsum(descending[::-1])[::-1][1:]
    decay_ratios = descending[:-1] / np.r_[np.inf, descending[:-2]]
    drops = descending[:-1] / remaining_counts * decay_ratios**0.5
    drops /= np.maximum(np.arange(1, len(descending)) / 3, 1)
    return np.where(counts < descending[drops.argmax()], drops.max(), 0.0)


def _compute_ordinal_rarities(distinct: np.ndarray, counts: np.ndarray, frequent_mask: np.ndarray) -> np.ndarray:
    """Return each value's expected over observed count, extrapolating the decay at the ends of the frequent levels."""
    rarities = np.zeros(len(distinct))
    if frequent_mask.sum() < 2:
        # One value fills the column, and an adjacent one is its rare alternative. Only other codes are invalid.
        frequent_mask = frequent_mask | (np.abs(distinct - distinct[frequent_mask][0]) == 1)
        if frequent_mask.sum() < 2:
            return rarities
    levels = distinct[frequent_mask]
    level_counts = counts[frequent_mask]
    if (levels % 1 == 0).all():
        fractional_mask = (distinct > levels[0]) & (distinct < levels[-1]) & (distinct % 1 != 0)
        rarities[fractional_mask] = level_counts.min() / max(counts[fractional_mask].sum(), 1)
    for direction in (1, -1):
        outward_levels = levels[::direction]
        inner_count, end_count = level_counts[::direction][-2:]
        inner_level, end_level = outward_levels[-2:]
        outer_indices = np.flatnonzero(direction * (distinct - end_level) > 0)[::direction]
        if not len(outer_indices):
            continue
        # Event counts decay about twice as fast as a geometric sequence.
        expected_count = end_count * min(end_count / inner_count, 1) / 2
        # Whatever the counts, a value is invalid after an empty interval that is wider than all levels before it.
        outer_values = np.r_[end_level, distinct[outer_indices]]
        spans = np.maximum(np.abs(outer_values[:-1] - outward_levels[0]), 2 * abs(end_level - inner_level))
        relative_intervals = np.maximum.accumulate(np.abs(np.diff(outer_values)) / spans)
        count_ratio = expected_count / counts[outer_indices].sum()
        rarities[outer_indices] = np.maximum(count_ratio, _MIN_RARITY * relative_intervals / 2)
    return rarities
