"""The transformation of a numeric target to the z-scores that the base estimators are fitted to."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import skew

from tabmend.persistence.binding import stored_as

# A target is log-transformed only if it reaches all of these.
_MIN_SKEWNESS = 1.5
_MIN_DYNAMIC_RANGE = 20  # the ratio of the 97.5th to the 2.5th percentile of its positive values
_MIN_POSITIVE_FRACTION = 0.7
_MIN_POSITIVE_COUNT = 10

_MAX_Z_SCORE = 30
_EXTRAPOLATION_SCALE = 0.3  # in z-scores; within about this distance from the training range, damping is negligible


@stored_as("target_scaler")
@dataclass(frozen=True)
class TargetScaler:
    """Standardizes the target, or `log(target + log_shift)` if `log_shift` is not None."""

    log_shift: float | None
    center: float
    std: float
    is_nonnegative: bool
    min_z_score: float = -np.inf  # of the training values
    max_z_score: float = np.inf

    @classmethod
    def fit(cls, values: np.ndarray) -> TargetScaler:
        log_shift = _select_log_shift(values)
        transformed = values if log_shift is None else np.log(values + log_shift)
        return cls(
            log_shift=log_shift,
            center=float(transformed.mean()),
            std=float(transformed.std()) or 1.0,
            is_nonnegative=bool(values.min() >= 0),
        )

    @property
    def is_logarithmic(self) -> bool:
        return self.log_shift is not None

    def to_scoring_scale(self, values: np.ndarray) -> np.ndarray:
        """Return the values on which errors are measured: unchanged, or as base-10 logarithms."""
        return values if self.log_shift is None else np.log10(np.maximum(values + self.log_shift, 1e-300))

    def transform(self, values: np.ndarray) -> np.ndarray:
        return (self.to_scoring_scale(values) * (np.log(10) if self.is_logarithmic else 1) - self.center) / self.std

    def damp_extrapolation(self, z_scores: np.ndarray) -> np.ndarray:
        """Compress `z_scores` beyond the training range with arcsinh. Unlike clipping, this creates no ties."""
        clipped = z_scores.clip(self.min_z_score, self.max_z_score)
        return clipped + _EXTRAPOLATION_SCALE * np.arcsinh((z_scores - clipped) / _EXTRAPOLATION_SCALE)

    def inverse_transform(self, z_scores: np.ndarray) -> np.ndarray:
        values = self.center + self.std * z_scores.astype(float).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
        if self.log_shift is not None:
            values = np.exp(values) - self.log_shift
        return values.clip(0) if self.is_nonnegative else values


def _select_log_shift(values: np.ndarray) -> float | None:
    """Return the shift of a log transform, which is positive if `values` has zeros, or None for no transform.

    A target that spans orders of magnitude has multiplicative errors. The transform must at least halve its skewness.
    """
    positive_values = values[values > 0]
    if values.min() < 0 or len(positive_values) < max(_MIN_POSITIVE_FRACTION * len(values), _MIN_POSITIVE_COUNT):
        return None
    low, high = np.quantile(positive_values, [0.025, 0.975])
    skewness = skew(values)
    if high < _MIN_DYNAMIC_RANGE * low or skewness < _MIN_SKEWNESS:
        return None
    shift = 0.0 if len(positive_values) == len(values) else float(low)
    return shift if abs(skew(np.log(values + shift))) < skewness / 2 else None
