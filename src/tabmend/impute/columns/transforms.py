"""Transforms of numeric columns: a logarithmic scale for skewed ones, and rounding to levels for ordinal ones."""

from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from tabmend.persistence.binding import stored_as
from tabmend.tables.kinds import NUMERIC_KINDS
from tabmend.tables.schema import Column

_MIN_OBSERVED_VALUES = 10
# A column is skewed if, among its nonzero magnitudes, the 95th percentile exceeds the median by the upper ratio, and
# the median exceeds the 5th percentile by the lower ratio. The square of the upper ratio suffices alone.
_MIN_UPPER_RATIO = 7
_MIN_LOWER_RATIO = 3
_MAX_ORDINAL_LEVELS = 7
_MIN_ROWS_PER_LEVEL = 5


@stored_as("column_transforms")
@dataclass(frozen=True)
class ColumnTransforms:
    """Maps values to the model's scale, on which a skewed column is asinh(value / scale) and any other is unchanged.

    That function is logarithmic for large values, but is also defined at and below 0.
    """

    asinh_scales: np.ndarray  # for each column; NaN unless it is skewed
    ordinal_levels: np.ndarray  # (columns, _MAX_ORDINAL_LEVELS): an ordinal column's sorted values, padded with NaN

    @classmethod
    def create_identity(cls, column_count: int) -> ColumnTransforms:
        return cls(np.full(column_count, np.nan), np.full((column_count, _MAX_ORDINAL_LEVELS), np.nan))

    @classmethod
    def fit(cls, matrix: np.ndarray, columns: list[Column], continuous_indices: Container[int]) -> ColumnTransforms:
        """The columns in `continuous_indices` are never taken to be ordinal."""
        transforms = cls.create_identity(len(columns))
        for column_index, (column, values) in enumerate(zip(columns, matrix.T, strict=True)):
            observed_values = values[~np.isnan(values)]
            if column.kind not in NUMERIC_KINDS or len(observed_values) < _MIN_OBSERVED_VALUES:
                continue
            if column_index not in continuous_indices and _is_ordinal(observed_values, column):
                levels = np.unique(observed_values)
                transforms.ordinal_levels[column_index, : len(levels)] = levels
            else:
                transforms.asinh_scales[column_index] = _choose_asinh_scale(observed_values)
        return transforms

    @property
    def is_skewed(self) -> np.ndarray:
        return ~np.isnan(self.asinh_scales)

    @property
    def is_binary(self) -> np.ndarray:
        return np.sum(~np.isnan(self.ordinal_levels), axis=1) == 2

    def transform(self, values: np.ndarray, column_indices: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The last axis of `values` runs over `column_indices`. If no column is skewed, `values` is not copied."""
        scales = self.asinh_scales[column_indices]
        return values if np.isnan(scales).all() else np.where(np.isnan(scales), values, np.arcsinh(values / scales))

    def inverse_transform(self, values: np.ndarray, column_indices: np.ndarray | slice = slice(None)) -> np.ndarray:
        scales = self.asinh_scales[column_indices]
        is_unchanged = np.isnan(scales)
        return np.where(is_unchanged, values, np.sinh(np.where(is_unchanged, 0, values)) * scales)

    def round_to_levels(self, values: np.ndarray, column_indices: np.ndarray) -> np.ndarray:
        """Return `values` with those of ordinal columns replaced by the nearest level."""
        is_rounded = ~np.isnan(self.ordinal_levels[column_indices, 0]) & ~np.isnan(values)
        levels = self.ordinal_levels[column_indices[is_rounded]]
        nearest_indices = np.nanargmin(np.abs(levels - values[is_rounded, None]), axis=1)
        values = values.copy()
        values[is_rounded] = levels[np.arange(len(levels)), nearest_indices]
        return values


def _is_ordinal(values: np.ndarray, column: Column) -> bool:
    """Return whether `values` has a few integer or evenly spaced levels. Settings such as 31.7, 39.6, 55.5 do not."""
    levels = np.unique(values)
    if not 2 <= len(levels) <= min(_MAX_ORDINAL_LEVELS, len(values) / _MIN_ROWS_PER_LEVEL):
        return False
    return bool(column.step) or np.allclose(np.diff(levels) / (levels[1] - levels[0]), 1)


def _choose_asinh_scale(values: np.ndarray) -> float:
    """Return the scale above which a skewed column becomes logarithmic, or NaN if `values` is not skewed."""
    magnitudes = np.sort(np.abs(values[values != 0]))
    if len(magnitudes) < _MIN_OBSERVED_VALUES:
        return np.nan
    tail_count = max(len(magnitudes) // 20, 1)  # at least 1, so that a single outlier cannot decide
    low = magnitudes[tail_count]
    median = magnitudes[len(magnitudes) // 2]
    high = magnitudes[-1 - tail_count]
    has_long_tails = high >= _MIN_UPPER_RATIO * median and median >= _MIN_LOWER_RATIO * low
    if not has_long_tails and high < _MIN_UPPER_RATIO**2 * median:
        return np.nan
    return float(magnitudes[0] / 4 if values.min() > 0 else low)
