"""Ridge regression, and Tobit estimates for censored targets."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.stats import truncnorm
from sklearn.linear_model import Ridge

from tabmend.persistence.binding import stored_as
from tabmend.predictors.base import FeatureBlocks, Predictor, TrainingBudget, TrainingSet
from tabmend.stats.folds import split_by_group

_PENALTIES = np.logspace(-3, 4, 15)
_DEFAULT_PENALTY = 1.0
_FRACTION_SCALE = 10  # Fractions are small numbers, which the common penalty would otherwise suppress.
_FINGERPRINT_SCALE = 0.3  # A bit is less informative than a descriptor, and bits are far more numerous.
_MAX_FEATURES_FOR_FOUR_FOLDS = 500
_TOBIT_ITERATIONS = 10
_MIN_TOBIT_STD = 0.05


@stored_as("ridge_regression")
@dataclass(frozen=True, eq=False)
class RidgeRegression(Predictor):
    """Ridge regression whose penalty minimises the squared error on held-out groups."""

    coefficients: np.ndarray
    intercept: float
    penalty: float

    @classmethod
    def fit(cls, training_set: TrainingSet, budget: TrainingBudget, rng: np.random.Generator) -> Self:
        matrix = _build_design_matrix(training_set.features).astype(float)
        penalty = _select_penalty(matrix, training_set.y, training_set.groups, rng)
        ridge = Ridge(penalty).fit(matrix, training_set.y)
        return cls(ridge.coef_, float(ridge.intercept_), penalty)

    def predict(self, features: FeatureBlocks) -> np.ndarray:
        return _build_design_matrix(features) @ self.coefficients + self.intercept


def estimate_censored_values(
    features: FeatureBlocks, low: np.ndarray, high: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a value in [low, high] for each row: its conditional mean under a Tobit regression, fitted by EM."""
    is_censored = low < high
    y = np.clip(0, low, high)
    if not is_censored.any():
        return y
    matrix = _build_design_matrix(features).astype(float)
    ridge = Ridge(_select_penalty(matrix, y, groups, rng))
    low = low[is_censored]
    high = high[is_censored]
    for _ in range(_TOBIT_ITERATIONS):
        predicted = ridge.fit(matrix, y).predict(matrix)
        std = max(float(np.std((y - predicted)[~is_censored])), _MIN_TOBIT_STD)
        means = predicted[is_censored]
        z_low = np.clip((low - means) / std, -50, 50)
        z_high = np.clip((high - means) / std, -50, 50)
        z_means = truncnorm.stats(z_low, np.maximum(z_high, z_low + 1e-3), moments="m")
        y[is_censored] = np.clip(means + std * z_means, low, high)
    return y


def _build_design_matrix(features: FeatureBlocks) -> np.ndarray:
    return np.hstack(
        [
            features.numeric,
            features.indicators,
            _FRACTION_SCALE * features.fractions,
            features.element_properties,
            _FINGERPRINT_SCALE * features.fingerprints,
        ]
    )


def _select_penalty(matrix: np.ndarray, y: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> float:
    if not np.ptp(groups):
        return _DEFAULT_PENALTY
    squared_errors = np.zeros(len(_PENALTIES))
    fold_count = 4 if matrix.shape[1] < _MAX_FEATURES_FOR_FOUR_FOLDS else 1
    for train_indices, test_indices in split_by_group(groups, 0.25, rng, split_count=fold_count):
        # One copy of the target for each penalty, so that they share one Gram matrix.
        repeated_y = np.tile(y[train_indices, None], len(_PENALTIES))
        ridge = Ridge(_PENALTIES).fit(matrix[train_indices], repeated_y)
        squared_errors += np.square(ridge.predict(matrix[test_indices]) - y[test_indices, None]).sum(axis=0)
    return float(_PENALTIES[squared_errors.argmin()]) if squared_errors.any() else _DEFAULT_PENALTY
