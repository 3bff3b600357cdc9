"""Predicting a measurement from its selected predictor columns, by a heteroscedastic Huber regression."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tabmend.check.cells.scales import MAX_LOG_VALUE, RobustScale
from tabmend.check.robust_statistics import estimate_robust_std

_HUBER_THRESHOLD = 1.5  # in robust standard deviations
_MAX_ITERATIONS = 8
_CONVERGENCE_TOLERANCE = 0.1  # for the change of any residual, relative to the Huber threshold
_RIDGE = 0.01
_MIN_ROWS_PER_FEATURE = 4
_MIN_RESIDUAL_STD = 0.03  # as a z-score: a spline with few knots approximates an exact curve no better
_STD_RIDGE = 10.0
_STD_FACTOR_RANGE = (0.6, 6.0)


@dataclass(frozen=True)
class LevelEncoder:
    """The one-hot encoding of a discrete predictor's frequent levels."""

    levels: np.ndarray

    def compute_features(self, codes: np.ndarray) -> np.ndarray:
        return (codes[:, None] == self.levels).astype(float)

    def is_extreme(self, codes: np.ndarray) -> np.ndarray:
        return np.zeros(len(codes), dtype=bool)


type ColumnEncoder = RobustScale | LevelEncoder


class Prediction(NamedTuple):
    """As z-scores of the target's `RobustScale`."""

    mean: np.ndarray
    std: np.ndarray


class _LinearModel(NamedTuple):
    input_indices: list[int]  # among the regression's predictors
    coefficients: np.ndarray
    std_coefficients: np.ndarray  # of a row's relative deviation from `std`
    std: float
    inverse_gram: np.ndarray  # for a row's leverage


@dataclass(frozen=True)
class RobustRegression:
    """One linear model for each missingness pattern of the predictors, fitted when it is first needed."""

    target_index: int  # this and `predictor_indices` are columns of the matrix
    scale: RobustScale
    predictor_indices: list[int]
    encoders: list[ColumnEncoder]
    training_targets: np.ndarray  # as z-scores
    training_inputs: np.ndarray  # (rows, predictors), with NaN for extreme values, which have a high leverage
    _model_by_pattern: dict[int, _LinearModel] = field(default_factory=dict)

    @classmethod
    def fit(
        cls, matrix: np.ndarray, target_index: int, scale: RobustScale, encoder_by_predictor: dict[int, ColumnEncoder]
    ) -> RobustRegression:
        targets = matrix[:, target_index]
        train_mask = ~np.isnan(targets) & ~scale.is_point_mass(targets)
        predictor_indices = list(encoder_by_predictor)
        encoders = list(encoder_by_predictor.values())
        inputs = matrix[:, predictor_indices][train_mask]
        for values, encoder in zip(inputs.T, encoders, strict=True):
            values[encoder.is_extreme(values)] = np.nan
        return cls(target_index, scale, predictor_indices, encoders, scale.transform(targets[train_mask]), inputs)

    def predict(self, matrix: np.ndarray) -> Prediction:
        inputs = matrix[:, self.predictor_indices]
        mean = np.zeros(len(matrix))
        std = np.zeros(len(matrix))
        patterns = ~np.isnan(inputs) @ (1 << np.arange(inputs.shape[1]))  # bit i is set if predictor i is observed
        for pattern in set(patterns.tolist()):
            if pattern not in self._model_by_pattern:
                input_indices = [index for index in range(inputs.shape[1]) if pattern >> index & 1]
                self._model_by_pattern[pattern] = self._fit_linear_model(input_indices)
            model = self._model_by_pattern[pattern]
            row_mask = patterns == pattern
            features = self._compute_features(inputs[row_mask], model.input_indices)
            leverages = ((features @ model.inverse_gram) * features).sum(axis=1)
            std_factors = np.clip(1 + features @ model.std_coefficients, *_STD_FACTOR_RANGE)
            mean[row_mask] = features @ model.coefficients
            std[row_mask] = model.std * std_factors * (1 + leverages)
        # Few rows constrain the relation at the ends of a column's range, so the uncertainty grows there.
        std += 0.2 * np.maximum(np.abs(mean) - 2.5, 0)
        # No value is predicted more precisely than it was rounded.
        scale = self.scale
        values = np.exp(np.minimum(scale.center + scale.std * mean, MAX_LOG_VALUE)) if scale.is_logarithmic else mean
        return Prediction(mean, np.maximum(std, 0.5 * scale.resolution * scale.compute_derivative(values)))

    def compute_residuals(self, matrix: np.ndarray) -> np.ndarray:
        """Return each row's standardized residual, with NaN for missing values and point masses."""
        values = matrix[:, self.target_index]
        residuals = self.standardize_values(values, self.predict(matrix))
        return np.where(self.scale.is_point_mass(values), np.nan, residuals)

    def standardize_values(self, values: np.ndarray, prediction: Prediction) -> np.ndarray:
        """Return the standardized residuals that target `values` would have."""
        return (self.scale.transform(values) - prediction.mean) / prediction.std

    def _compute_features(self, inputs: np.ndarray, input_indices: list[int]) -> np.ndarray:
        blocks = [self.encoders[index].compute_features(inputs[:, index]) for index in input_indices]
        return np.hstack([np.ones((len(inputs), 1)), *blocks])

    def _fit_linear_model(self, input_indices: list[int]) -> _LinearModel:
        if not input_indices:
            inverse_gram = np.array([[1 / len(self.training_targets)]])
            return _LinearModel([], np.zeros(1), np.zeros(1), std=1.0, inverse_gram=inverse_gram)
        complete_mask = ~np.isnan(self.training_inputs[:, input_indices]).any(axis=1)
        features = self._compute_features(self.training_inputs[complete_mask], input_indices)
        row_count, feature_count = features.shape
        if row_count < _MIN_ROWS_PER_FEATURE * feature_count:
            return self._fit_linear_model(input_indices[:-1])
        penalty = _RIDGE * np.eye(feature_count)
        coefficients, residuals = _fit_huber(features, self.training_targets[complete_mask], penalty)
        std = max(estimate_robust_std(residuals) * row_count / (row_count - feature_count), _MIN_RESIDUAL_STD)
        gram = features.T @ features
        magnitudes = np.minimum(np.abs(residuals) / std, 4)
        relative_magnitudes = magnitudes / max(magnitudes.mean(), 0.5) - 1
        std_coefficients = np.linalg.solve(gram + _STD_RIDGE * np.eye(feature_count), features.T @ relative_magnitudes)
        return _LinearModel(input_indices, coefficients, std_coefficients, std, np.linalg.inv(gram + 100 * penalty))


def _fit_huber(features: np.ndarray, targets: np.ndarray, penalty: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients and the residuals, by iteratively reweighted least squares."""
    residuals = targets
    for _ in range(_MAX_ITERATIONS):
        threshold = _HUBER_THRESHOLD * max(estimate_robust_std(residuals), _MIN_RESIDUAL_STD)
        # The influence redescends beyond four thresholds, or else one gross error could bias a short table's fit.
        ratios = np.maximum(np.abs(residuals) / threshold, 1)
        weighted_features = features.T / (ratios * np.maximum(ratios / 4, 1))
        coefficients = np.linalg.solve(weighted_features @ features + penalty, weighted_features @ targets)
        previous_residuals = residuals
        residuals = targets - features @ coefficients
        if np.abs(residuals - previous_residuals).max() < _CONVERGENCE_TOLERANCE * threshold:
            break
    return coefficients, residuals
