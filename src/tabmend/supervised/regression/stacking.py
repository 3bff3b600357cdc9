"""Fitting the stacking weights and the conformal prediction intervals to out-of-fold errors."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from tabmend.persistence.binding import stored_as
from tabmend.stats.stacking import solve_stacking_weights
from tabmend.stats.weights import compute_row_weights
from tabmend.supervised.regression.base_estimators import BASE_ESTIMATOR_NAMES
from tabmend.supervised.regression.target_scaler import TargetScaler

COVERAGE = 0.9
# In the order of BASE_ESTIMATOR_NAMES. Without data, the four nonlinear estimators have equal weights.
_PRIOR_WEIGHTS = np.array([0.25, 0.25, 0.25, 0.25, 0, 0])
_NONLINEAR_MASK = _PRIOR_WEIGHTS > 0
_PRIOR_STD = 0.2
_MAX_EFFECTIVE_ROWS_PER_GROUP = 3
_MIN_TRANSITION_WIDTH = 0.05
_CONSTANT_FRACTION = 0.3  # of the error scale, so that estimators that agree by chance do not shrink an interval to 0
_TAIL_QUANTILE = 0.95


class IntervalPrediction(NamedTuple):
    """The prediction for each row, and the bounds of its prediction interval."""

    predicted: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def compute_coverage(self, y_true: np.ndarray) -> float | None:
        """Return the fraction of `y_true` that is inside the intervals, or None if there are no rows."""
        return float(np.mean((self.low <= y_true) & (y_true <= self.high))) if len(y_true) else None


@dataclass(frozen=True, eq=False)
class OutOfFoldPredictions:
    """The predictions of the base estimators for one target, on rows that they were not trained on."""

    base_predictions: np.ndarray  # (rows, base estimators)
    y_true: np.ndarray
    similarity: np.ndarray
    groups: np.ndarray

    def __len__(self) -> int:
        return len(self.y_true)

    def __getitem__(self, row_mask: np.ndarray) -> OutOfFoldPredictions:
        return OutOfFoldPredictions(**{name: array[row_mask] for name, array in vars(self).items()})

    @classmethod
    def concatenate(cls, folds: list[OutOfFoldPredictions]) -> OutOfFoldPredictions:
        return cls(**{name: np.concatenate([getattr(fold, name) for fold in folds]) for name in vars(folds[0])})


@stored_as("stacking_ensemble")
@dataclass(frozen=True, eq=False, repr=False)
class StackingEnsemble:
    """A weighted mean of the base estimators for one target, with normalized conformal prediction intervals.

    A row's error scale is a linear function of the estimators' standard deviation and of 1 - similarity. Its interval
    extends `lower_multiplier` scales below the prediction, and `upper_multiplier` scales above it.
    """

    scaler: TargetScaler
    weights: np.ndarray
    error_scale_coefficients: np.ndarray
    lower_multiplier: float
    upper_multiplier: float
    out_of_distribution: StackingEnsemble | None = None  # for molecules that are dissimilar to all training molecules
    # Three ascending similarities. Between the first two, the prediction passes from `out_of_distribution` to this
    # ensemble, and between the last two the interval does. Too wide an interval costs less than a shrunken prediction.
    transition_similarities: np.ndarray | None = None

    @classmethod
    def fit(cls, predictions: OutOfFoldPredictions, scaler: TargetScaler) -> StackingEnsemble:
        if not len(predictions):
            return cls(scaler, _PRIOR_WEIGHTS, np.array([1.0, 0, 0]), lower_multiplier=np.inf, upper_multiplier=np.inf)
        base_z_scores = scaler.transform(predictions.base_predictions)
        y_true = scaler.transform(predictions.y_true)
        group_count = len(np.unique(predictions.groups))
        effective_count = min(len(y_true), _MAX_EFFECTIVE_ROWS_PER_GROUP * group_count)
        weights = _fit_weights(base_z_scores, y_true, compute_row_weights(predictions.groups), effective_count)

        residuals = y_true - base_z_scores @ weights
        scale_features = _compute_scale_features(base_z_scores, predictions.similarity)
        least_squares_coefficients, _ = nnls(scale_features, np.abs(residuals))
        coefficients = (1 - _CONSTANT_FRACTION) * least_squares_coefficients
        coefficients[0] += _CONSTANT_FRACTION * np.abs(residuals).mean() + 1e-9
        normalized_residuals = residuals / (scale_features @ coefficients)

        # Residuals can be skewed, but a small sample estimates each tail poorly. So the tails set only the asymmetry.
        lower_tail = 1 + np.quantile(-normalized_residuals, _TAIL_QUANTILE).clip(0)
        upper_tail = 1 + np.quantile(normalized_residuals, _TAIL_QUANTILE).clip(0)
        nonconformity = np.maximum(-normalized_residuals / lower_tail, normalized_residuals / upper_tail)
        # The finite-sample correction, for a sample size that is the geometric mean of the group and row counts.
        level = min(COVERAGE * (1 + 1 / np.sqrt(group_count * len(y_true))), 1)
        scale_factor = np.quantile(nonconformity, level, method="higher")
        return cls(
            scaler=scaler,
            weights=weights,
            error_scale_coefficients=coefficients,
            lower_multiplier=float(scale_factor * lower_tail),
            upper_multiplier=float(scale_factor * upper_tail),
        )

    def with_out_of_distribution(
        self, similar: OutOfFoldPredictions, dissimilar: OutOfFoldPredictions
    ) -> StackingEnsemble:
        """Add a second ensemble that is fitted to `dissimilar`. This ensemble was fitted to `similar`."""
        median, middle = np.quantile(dissimilar.similarity, [0.5, 0.9])
        start = min(median, middle - _MIN_TRANSITION_WIDTH)
        end = max(np.quantile(similar.similarity, 0.25), middle + _MIN_TRANSITION_WIDTH)
        return replace(
            self,
            out_of_distribution=StackingEnsemble.fit(dissimilar, self.scaler),
            transition_similarities=np.array([start, middle, end]),
        )

    def predict(self, base_predictions: np.ndarray, similarity: np.ndarray) -> IntervalPrediction:
        """Combine the (rows, base estimators) `base_predictions`."""
        base_z_scores = self.scaler.transform(base_predictions)
        center = base_z_scores @ self.weights
        offsets = self._compute_interval_offsets(base_z_scores, similarity)
        if (distant := self.out_of_distribution) is not None and self.transition_similarities is not None:
            start, middle, end = self.transition_similarities
            center_weight = np.interp(similarity, [start, middle], [1, 0])
            interval_weight = np.interp(similarity, [middle, end], [1, 0])
            center += center_weight * (base_z_scores @ distant.weights - center)
            offsets += interval_weight * (distant._compute_interval_offsets(base_z_scores, similarity) - offsets)
        return IntervalPrediction(*self.scaler.inverse_transform(np.vstack([center, center + offsets])))

    def shares(self) -> dict[str, float]:
        """Return the weight of each base estimator, by name."""
        return dict(zip(BASE_ESTIMATOR_NAMES, self.weights.tolist(), strict=True))

    def __repr__(self) -> str:
        return f"StackingEnsemble({', '.join(f'{name} {weight:.0%}' for name, weight in self.shares().items())})"

    def _compute_interval_offsets(self, base_z_scores: np.ndarray, similarity: np.ndarray) -> np.ndarray:
        """Return the (2, rows) signed distances from each prediction to its lower and its upper bound."""
        error_scales = _compute_scale_features(base_z_scores, similarity) @ self.error_scale_coefficients
        return np.outer([-self.lower_multiplier, self.upper_multiplier], error_scales)


def _fit_weights(
    base_z_scores: np.ndarray, y_true: np.ndarray, row_weights: np.ndarray, effective_count: int
) -> np.ndarray:
    """Return the maximum a posteriori weights on the simplex, as if there were `effective_count` independent rows."""
    errors = (base_z_scores - y_true[:, None]) * np.sqrt(row_weights / row_weights.mean())[:, None]
    min_rmse = max(float(np.sqrt(np.square(errors).mean(axis=0).min())), 1e-6)
    standardized_errors = errors * np.sqrt(effective_count / len(y_true)) / min_rmse
    return solve_stacking_weights(standardized_errors, _PRIOR_WEIGHTS, 1 / _PRIOR_STD)


def _compute_scale_features(base_z_scores: np.ndarray, similarity: np.ndarray) -> np.ndarray:
    disagreement = base_z_scores[:, _NONLINEAR_MASK].std(axis=1)
    return np.column_stack([np.ones(len(base_z_scores)), disagreement, 1 - similarity])
