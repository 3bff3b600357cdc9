"""The robust, optionally logarithmic, scale on which a column's numbers are compared."""

from dataclasses import dataclass, replace

import numpy as np

from tabmend.check.robust_statistics import estimate_robust_std

MAX_LOG_VALUE = 300  # the square of a much larger exponential would overflow
_MAX_DECIMALS = 6
_MIN_SPLINE_SAMPLE_SIZE = 60


def estimate_resolution(sorted_values: np.ndarray) -> float:
    """Return the smallest difference between distinct values, or 1 if all are equal."""
    steps = np.diff(sorted_values)
    steps = steps[steps > 1e-9 * np.abs(sorted_values[1:]) + 1e-150]
    return float(steps.min()) if len(steps) else 1.0


@dataclass(frozen=True)
class RobustScale:
    """Maps numbers to robust z-scores, after a logarithm if that makes their distribution more symmetric."""

    point_masses: np.ndarray  # values so frequent that they are never flagged, such as the 0 of "none"
    resolution: float
    decimals: int | None  # the number of decimals to which nearly all values are rounded
    log_threshold: float | None  # below it the logarithm is extended linearly, to 0 and beyond; None for no logarithm
    center: float = 0.0
    std: float = 1.0
    knots: tuple[float, ...] = ()  # of the linear spline in `compute_features`, as z-scores
    min_inlier_score: float = -np.inf  # these two enclose the bulk of the column, with a wide margin
    max_inlier_score: float = np.inf

    @classmethod
    def fit(cls, sorted_values: np.ndarray, point_masses: np.ndarray, allows_log: bool) -> RobustScale:
        """`sorted_values` excludes the `point_masses`."""
        count = len(sorted_values)
        resolution = estimate_resolution(sorted_values)
        trim_count = count // 20 + 1
        low, median, high = sorted_values[[trim_count, count // 2, -1 - trim_count]]
        robust_min = sorted_values[count // 50 + 1]
        log_threshold = None
        if allows_log and robust_min > 0 and _prefers_log_scale(low, median, high, sorted_values[0]):
            # Far below the bulk there is no evidence for a logarithmic scale, which would magnify a low value.
            log_threshold = max(min(median * (low / median) ** 4, 0.8 * robust_min), robust_min / 20, resolution)
        scale = cls(point_masses, resolution, _detect_decimals(sorted_values), log_threshold)
        transformed = scale.transform(sorted_values)
        center = transformed[count // 2]
        std = max(estimate_robust_std(transformed - center), resolution * float(scale.compute_derivative(median)))
        z_scores = (transformed - center) / std
        knots = np.unique(z_scores[count * np.array([1, 3, 5]) // 6]) if count >= _MIN_SPLINE_SAMPLE_SIZE else ()
        margin = max(0.75 * (z_scores[-1 - trim_count] - z_scores[trim_count]), 1)
        return replace(
            scale,
            center=center,
            std=std,
            knots=tuple(knots),
            min_inlier_score=z_scores[trim_count] - margin,
            max_inlier_score=z_scores[-1 - trim_count] + margin,
        )

    @property
    def is_logarithmic(self) -> bool:
        return self.log_threshold is not None

    def transform(self, values: np.ndarray) -> np.ndarray:
        if self.log_threshold is not None:
            values = np.log(np.maximum(values, self.log_threshold)) + np.minimum(values / self.log_threshold - 1, 0)
        return np.clip((values - self.center) / self.std, -1e9, 1e9)

    def inverse_transform(self, z_score: float) -> float:
        """Return the value with this `z_score`, rounded like the column's values."""
        value = self.center + self.std * z_score
        if self.log_threshold is not None:
            transformed_threshold = np.log(self.log_threshold)
            if value > transformed_threshold:
                value = np.exp(min(value, MAX_LOG_VALUE))
            else:
                value = self.log_threshold * max(1 + value - transformed_threshold, 0)
        return self.round_value(value)

    def round_value(self, value: float) -> float:
        return float(f"{value:.6g}") if self.decimals is None else round(float(value), self.decimals)

    def compute_derivative(self, values: np.ndarray) -> np.ndarray:
        """Return the derivative of `transform` at `values`."""
        divisors = np.ones_like(values) if self.log_threshold is None else np.maximum(values, self.log_threshold)
        return 1 / (self.std * divisors)

    def is_point_mass(self, values: np.ndarray) -> np.ndarray:
        return (values[..., None] == self.point_masses).any(axis=-1)

    def is_extreme(self, values: np.ndarray) -> np.ndarray:
        """Return whether each value lies far outside the bulk of the column."""
        z_scores = self.transform(values)
        return ((z_scores < self.min_inlier_score) | (z_scores > self.max_inlier_score)) & ~self.is_point_mass(values)

    def compute_features(self, values: np.ndarray) -> np.ndarray:
        """Return the regression features: a linear spline basis of the z-score, and an indicator of each point mass."""
        indicators = values[:, None] == self.point_masses
        z_scores = np.where(indicators.any(axis=1), 0, self.transform(values))[:, None]
        return np.hstack([z_scores, np.maximum(z_scores - np.array(self.knots), 0), indicators])


def _prefers_log_scale(low: float, median: float, high: float, minimum: float) -> bool:
    """A logarithm suits right-skewed values, and is harmless far from 0. `low` and `high` are the 5% and 95% points."""
    if low > 0.75 * median:
        return bool(high - median > 0.5 * (median - low))
    skewness = (high + low - 2 * median) / (high - low)
    log_skewness = np.log(high * low / median**2) / np.log(high / low)
    crosses_zero = median - 3 * (median - low) < minimum < 0 and skewness < 0.4
    return bool(abs(log_skewness) < abs(skewness) + 0.05 and not crosses_zero)


def _detect_decimals(values: np.ndarray) -> int | None:
    """Return the fewest decimals that represent 90% of a sample of `values` exactly, or None."""
    shifted = values[:: len(values) // 500 + 1, None] * 10.0 ** np.arange(_MAX_DECIMALS + 1)
    integer_mask = (np.abs(shifted - np.round(shifted)) < 1e-6) & ((np.abs(shifted) > 0.5) | (shifted == 0))
    is_sufficient = integer_mask.mean(axis=0) >= 0.9
    return int(is_sufficient.argmax()) if is_sufficient.any() else None
