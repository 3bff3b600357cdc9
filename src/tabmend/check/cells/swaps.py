"""Detecting swaps between adjacent columns of which one is always larger, such as systolic and diastolic pressure."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import spearmanr

_MIN_ROW_COUNT = 100
_MAX_REVERSED_FRACTION = 0.02
_MIN_CORRELATION = 0.4
_MIN_REPAIRABLE_FRACTION = 0.75  # of the reversed rows, which must be within the bounds once they are swapped back


@dataclass(frozen=True)
class OrderedPair:
    larger_index: int
    smaller_index: int
    lower_bounds: np.ndarray  # of the larger value, the smaller value and their difference
    upper_bounds: np.ndarray

    @classmethod
    def from_columns(cls, matrix: np.ndarray, left_index: int, right_index: int) -> OrderedPair | None:
        """Return None unless swaps explain the violations of the order, which they do not if two ranges overlap."""
        for larger_index, smaller_index in ((left_index, right_index), (right_index, left_index)):
            differences = matrix[:, larger_index] - matrix[:, smaller_index]
            ordered_mask = differences > 0
            ordered_count = ordered_mask.sum()
            if ordered_count < _MIN_ROW_COUNT or np.sum(differences <= 0) > _MAX_REVERSED_FRACTION * ordered_count:
                continue
            larger = matrix[ordered_mask, larger_index]
            smaller = matrix[ordered_mask, smaller_index]
            differences_when_ordered = differences[ordered_mask]
            samples = np.column_stack([larger, smaller, differences_when_ordered])
            # Uncorrelated columns may be substitutes, such as two ingredients, whose order is really reversed at times.
            if not samples[:, :2].std(axis=0).all() or spearmanr(larger, smaller).statistic < _MIN_CORRELATION:
                return None
            lower_bounds, upper_bounds = np.quantile(samples, [0.01, 0.99], axis=0)
            # Rows that are reversed by chance have a small difference.
            lower_bounds[-1] = max(lower_bounds[-1], np.median(differences_when_ordered) / 2)
            pair = cls(larger_index, smaller_index, lower_bounds, upper_bounds)
            if len(pair.find_swapped_rows(matrix)) >= _MIN_REPAIRABLE_FRACTION * np.sum(differences < 0):
                return pair
        return None

    def find_swapped_rows(self, matrix: np.ndarray) -> np.ndarray:
        """Return the indices of the rows that are reversed, and within the bounds once they are swapped back."""
        larger = matrix[:, self.smaller_index]
        smaller = matrix[:, self.larger_index]
        repaired = np.column_stack([larger, smaller, larger - smaller])
        return np.flatnonzero(((repaired >= self.lower_bounds) & (repaired <= self.upper_bounds)).all(axis=1))


def format_swap_reason(left_name: str, right_name: str) -> str:
    return f"{left_name} and {right_name} are swapped"
