"""The probability that an ordinary record equals a statistic of other records by chance."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

_MAX_DECIMALS = 9
_RESOLUTION_SAMPLE_SIZE = 100
_ROUNDING_TOLERANCE = 0.51  # in units of the last decimal digit
_FLOAT_TOLERANCE = 1e-9  # relative
_TOTAL_TOLERANCE = 0.005  # relative: the terms may have been rounded after they were added
# Lower bounds of the probability. Ties are common in sorted columns, and a row index equals the count of earlier rows.
_MIN_ORDER_STATISTIC_PROBABILITY = 0.2  # per column
_MIN_COUNT_PROBABILITY = 0.05  # per row
_MIN_PROBABILITY = 1e-300  # keeps the logarithm finite


@dataclass(frozen=True)
class Moments:
    """Column statistics that can be merged across batches. Each array has one element per column."""

    row_count: int
    count: np.ndarray
    total: np.ndarray
    squared_deviations: np.ndarray
    minimum: np.ndarray
    maximum: np.ndarray

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> Self:
        count = np.sum(~np.isnan(matrix), axis=0)
        with np.errstate(all="ignore"):
            total = np.nansum(matrix, axis=0)
            squared_deviations = np.nansum((matrix - total / np.maximum(count, 1)) ** 2, axis=0)
        minimum = np.fmin.reduce(matrix, initial=np.nan)
        maximum = np.fmax.reduce(matrix, initial=np.nan)
        return cls(len(matrix), count, total, squared_deviations, minimum, maximum)

    def merge_with(self, other: Moments | None) -> Moments:
        """Return the moments of both sets of rows."""
        if other is None:
            return self
        count = self.count + other.count
        with np.errstate(all="ignore"):
            between_group_deviations = (self.mean - other.mean) ** 2 * self.count * other.count / np.maximum(count, 1)
        return Moments(
            row_count=self.row_count + other.row_count,
            count=count,
            total=self.total + other.total,
            squared_deviations=self.squared_deviations + other.squared_deviations + between_group_deviations,
            minimum=np.fmin(self.minimum, other.minimum),
            maximum=np.fmax(self.maximum, other.maximum),
        )

    @property
    def mean(self) -> np.ndarray:
        return self.total / np.maximum(self.count, 1)

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.squared_deviations / np.maximum(self.count - 1, 1))


_STATISTICS: dict[str, Callable[[Moments], np.ndarray]] = {
    "total": lambda moments: moments.total,
    "mean": lambda moments: moments.mean,
    "sd": lambda moments: moments.std,
    "se": lambda moments: moments.std / np.sqrt(moments.count),
    "rsd": lambda moments: 100 * moments.std / moments.mean,
    "variance": lambda moments: moments.std**2,
    "count": lambda moments: moments.count,
    "min": lambda moments: moments.minimum,
    "max": lambda moments: moments.maximum,
    "range": lambda moments: moments.maximum - moments.minimum,
}


def compute_match_probability(
    row: np.ndarray, statistic: str, records: np.ndarray, earlier_moments: Moments | None = None
) -> float | None:
    """Return the probability that one more record matches `statistic` of `records` as well as `row` does.

    The result is None unless `row` matches in at least half of the columns that can be checked. A mismatch in a column
    with missing values is not checked, and is no evidence. `earlier_moments` describes the records of earlier batches.

    >>> records = np.array([[251.0, 6.9], [250.8, 7.0], [260.4, 7.3]])
    >>> round(compute_match_probability(np.array([254.1, 7.07]), "mean", records), 4)
    0.0001
    >>> compute_match_probability(np.array([255.0, 7.2]), "mean", records) is None
    True
    """
    moments = Moments.from_matrix(records).merge_with(earlier_moments)
    is_comparable = np.isfinite(row) & (moments.count > 1)
    if not is_comparable.any() or not len(records):
        return None
    with warnings.catch_warnings(action="ignore"):  # columns without numbers give NaN, which matches nothing
        expected = np.nanmedian(records, axis=0) if statistic == "median" else _STATISTICS[statistic](moments)
        error = np.abs(row - expected)
        row_resolution = _find_resolution(row[None])
        relative_tolerance = _TOTAL_TOLERANCE if statistic == "total" else _FLOAT_TOLERANCE
        tolerance = _ROUNDING_TOLERANCE * row_resolution + np.abs(expected) * relative_tolerance
        is_match = is_comparable & (error <= tolerance)
        is_mismatch = is_comparable & ~is_match & (moments.count == moments.row_count)
        match_count = int(is_match.sum())
        if match_count < max(is_mismatch.sum(), 1):
            return None
        record_resolution = _find_resolution(records[:_RESOLUTION_SAMPLE_SIZE])
        interval_width = np.maximum(np.minimum(row_resolution, record_resolution), 2 * error)
        scale = np.maximum(moments.std, record_resolution)
        if statistic == "total":  # a few similar terms must not make their sum an outlier
            scale = np.maximum(scale, np.abs(moments.mean) / 2)
        is_tied = (np.abs(records - expected) <= _ROUNDING_TOLERANCE * interval_width)[:, is_match]
        model_probabilities = (interval_width * _compute_density((expected - moments.mean) / scale) / scale)[is_match]
    observed_counts = (~np.isnan(records[:, is_match])).sum(axis=0).clip(1)
    probabilities = np.maximum(model_probabilities, is_tied.sum(axis=0) / observed_counts)
    # A record that matches in all these columns shows that they are not independent.
    tied_fraction = float(is_tied.all(axis=1).mean())
    if statistic in ("min", "max", "median"):
        probabilities = np.maximum(probabilities, _MIN_ORDER_STATISTIC_PROBABILITY)
        tied_fraction = float(tied_fraction > 0)
    probability = math.comb(int(is_comparable.sum()), match_count) * float(np.prod(probabilities.clip(max=1)))
    return min(
        max(probability, tied_fraction, _MIN_COUNT_PROBABILITY if statistic == "count" else _MIN_PROBABILITY), 1.0
    )


def _compute_density(z_scores: np.ndarray) -> np.ndarray:
    """Return the density of Student's t with 2 degrees of freedom, whose heavy tails allow for outliers."""
    return (2 + z_scores**2) ** -1.5


def _find_resolution(matrix: np.ndarray) -> np.ndarray:
    """Return for each column the value of its last decimal digit: 0.01 for [1.5, 2.25], and 1 for integers."""
    rounding_errors = (np.abs(matrix - matrix.round(decimals)) for decimals in range(_MAX_DECIMALS))
    return 10.0 ** -np.sum([(error > 1e-12 * np.abs(matrix)).any(axis=0) for error in rounding_errors], axis=0)
