"""The range that an imputed value may lie in: its column's, or the one that a censored cell states.

An array of ranges has the shape (2, n): the lower ends, and then the upper ends.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from tabmend.core.errors import ParameterError
from tabmend.core.parameters import format_parameter
from tabmend.impute.columns.calibration import QUANTILE_LEVELS
from tabmend.impute.columns.estimates import CellEstimates
from tabmend.stats.score_interval import INTERVAL_QUANTILES
from tabmend.tables.bounds import Bounds, BoundsKind
from tabmend.tables.kinds import NUMERIC_KINDS, find_column
from tabmend.tables.numbers import parse_number
from tabmend.tables.schema import Column

# If a censored cell's range has less predicted probability than this, the model is taken to be wrong about the cell.
_MIN_RANGE_PROBABILITY = 0.01


def create_infinite_ranges(column_count: int) -> np.ndarray:
    return np.outer([-np.inf, np.inf], np.ones(column_count))


def compute_observed_ranges(matrix: np.ndarray) -> np.ndarray:
    return np.array([np.nanmin(matrix, axis=0), np.nanmax(matrix, axis=0)])


def compute_column_ranges(
    columns: list[Column], default_ranges: np.ndarray, bounds: Mapping[str, str | Sequence[float | None]] | None
) -> np.ndarray:
    """Return `default_ranges` with the ends that `bounds` gives, as "LOW:HIGH" or as a pair. An end may be omitted."""
    ranges = default_ranges.copy()
    names = [column.name for column in columns]
    numeric_names = [column.name for column in columns if column.kind in NUMERIC_KINDS]
    for requested_name, value in (bounds or {}).items():
        column_index = names.index(find_column(requested_name, numeric_names, format_parameter("bounds")))
        ends = [_parse_range_end(end) for end in (value.split(":") if isinstance(value, str) else value)]
        error = ParameterError("bounds", value, f'two numbers LOW:HIGH with LOW <= HIGH for column "{requested_name}"')
        if len(ends) != 2:
            raise error
        low, high = ranges[:, column_index]
        low = low if ends[0] is None else ends[0]
        high = high if ends[1] is None else ends[1]
        if not low <= high:
            raise error
        ranges[:, column_index] = (np.ceil(low), np.floor(high)) if columns[column_index].step else (low, high)
    return ranges


def _parse_range_end(end: str | float | None) -> float | None:
    """Return None for an omitted end, and NaN for text that is not a number."""
    if not isinstance(end, str):
        return end
    text = end.strip()
    if not text:
        return None
    return float(text) if text.lstrip("+-") == "inf" else parse_number(text)


def compute_censored_range(bounds: Bounds, column_range: np.ndarray, column: Column) -> tuple[float, float]:
    """Return the finite range of a cell that states `bounds`. For `<x` and `>x`, it excludes x itself."""
    column_low, column_high = column_range
    detection_limit = column_low if column.min_nonzero is None else column.min_nonzero
    bounds = bounds.with_detection_limit(detection_limit)
    if bounds.kind is BoundsKind.RANGE:
        return bounds.low, bounds.high
    if bounds.kind is BoundsKind.PRESENT:
        return min(detection_limit, column_high), column_high
    width = max(column_high - column_low, abs(column_low)) or 1.0
    if np.isfinite(bounds.high):
        # A value below a positive limit, in a column without negative values, is not negative.
        is_non_negative = column_low >= 0 and bounds.high > 0
        low = min(0.0 if is_non_negative else bounds.high - width, column_low)
        high = max(bounds.high - max(column.step, 1e-3 * (bounds.high - low)), low)
        if bounds.kind is BoundsKind.TRACE and low == 0:
            low = 0.01 * high
        return low, high
    high = max(column_high, bounds.low + width)
    low = min(bounds.low + max(column.step, 1e-4 * (high - bounds.low)), high)
    return low, high


def summarize_quantiles(
    means: np.ndarray,
    quantiles: np.ndarray,
    ranges: np.ndarray,
    is_censored: np.ndarray,
    rng: np.random.Generator | None,
) -> CellEstimates:
    """Return each cell's mean, or with `rng` a draw, and its interval, from `quantiles` (cells, QUANTILE_LEVELS).

    The distribution of a censored cell is first truncated to its range.
    """
    quantiles = quantiles.copy()
    means = means.copy()
    level_span = QUANTILE_LEVELS[-1] - QUANTILE_LEVELS[0]
    for index in np.flatnonzero(is_censored):
        quantiles[index] = _truncate_quantiles(quantiles[index], means[index], ranges[:, index])
        means[index] = np.trapezoid(quantiles[index], QUANTILE_LEVELS) / level_span
    low_level, high_level = INTERVAL_QUANTILES
    return CellEstimates(
        values=means if rng is None else _interpolate_quantiles(quantiles, rng.random(len(means))),
        probability=np.full(len(means), np.nan),
        low=np.minimum(_interpolate_quantiles(quantiles, low_level), means),
        high=np.maximum(_interpolate_quantiles(quantiles, high_level), means),
    )


def _truncate_quantiles(quantiles: np.ndarray, mean: float, cell_range: np.ndarray) -> np.ndarray:
    cdf_low, cdf_high = np.interp(cell_range, quantiles, QUANTILE_LEVELS)
    if cdf_high - cdf_low > _MIN_RANGE_PROBABILITY:
        return np.interp(cdf_low + QUANTILE_LEVELS * (cdf_high - cdf_low), QUANTILE_LEVELS, quantiles)
    # Use a uniform distribution, as wide as the predicted one, at the end of the range that is nearer to the mean.
    low, high = cell_range
    width = min(high - low, quantiles[-1] - quantiles[0])
    return (high - width if mean > high else low) + QUANTILE_LEVELS * width


def _interpolate_quantiles(quantiles: np.ndarray, levels: np.ndarray | float) -> np.ndarray:
    """Return each cell's quantile at `levels`, which holds one level for each cell or one for all."""
    positions = np.interp(levels, QUANTILE_LEVELS, np.arange(len(QUANTILE_LEVELS)))
    lower_indices = np.minimum(positions.astype(int), len(QUANTILE_LEVELS) - 2)
    cell_indices = np.arange(len(quantiles))
    lower = quantiles[cell_indices, lower_indices]
    upper = quantiles[cell_indices, lower_indices + 1]
    return lower + (positions - lower_indices) * (upper - lower)
