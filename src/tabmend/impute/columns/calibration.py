"""Stacking and calibration of the base estimators, fitted to their out-of-fold predictions.

A numeric column gets convex stacking weights, and empirical quantiles of its standardized errors for the prediction
intervals. A categorical column gets temperature scaling, and shrinkage towards its level frequencies.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from tabmend.impute.columns.encoded_table import WIDE_COLUMN_COUNT, group_cells_by_column
from tabmend.impute.columns.moments import MEAN, compute_mean_and_std
from tabmend.persistence.binding import stored_as
from tabmend.stats.stacking import PRIOR_SAMPLE_COUNT, fit_stacking_weights

QUANTILE_LEVELS = np.array([0.002, 0.01, *np.arange(1, 40) / 40, 0.99, 0.998])
_PRIOR_ERROR_QUANTILES = 1.1 * np.array([NormalDist().inv_cdf(level) for level in QUANTILE_LEVELS])
_FITTED_PARAMETER_COUNT = 7  # the weights of six base estimators, which sum to 1, and the two interval ends
_MAX_INTERVAL_INFLATION = 2.0
_NETWORK_WEIGHTS = (0.99, 0.9, 0.6, 0.3, 0.0)
_TEMPERATURES = (1.0, 0.8, 1.4, 2.0)


class BasePredictions(NamedTuple):
    """The base estimators' predictions for held-out cells. The first axis of each array runs over the cells."""

    column_indices: np.ndarray
    y_true: np.ndarray  # a z-score, or a category code
    moments: np.ndarray  # (cells, estimators, 2); zero for categorical cells
    log_probabilities: np.ndarray  # (cells, levels of all categorical columns)
    event_ids: np.ndarray  # equal for cells that were masked together, whose errors are correlated

    @classmethod
    def concatenate(cls, predictions: Sequence[BasePredictions]) -> BasePredictions:
        return cls(*map(np.concatenate, zip(*predictions, strict=True)))

    def select_cells(self, selection: np.ndarray) -> BasePredictions:
        return BasePredictions(*(array[selection] for array in self))


@stored_as("numeric_stacker")
@dataclass(frozen=True)
class NumericStacker:
    weights: np.ndarray  # (columns, estimators)
    error_quantiles: np.ndarray  # (columns, QUANTILE_LEVELS), in units of the predicted standard deviation

    @classmethod
    def fit(cls, predictions: BasePredictions, column_count: int) -> NumericStacker:
        """Fit all columns together, and then each column with that pooled fit as its prior."""
        column_indices = predictions.column_indices
        y_true = predictions.y_true
        moments = predictions.moments.transpose(1, 2, 0)
        means = moments[:, MEAN].T.astype(float)
        estimator_count = len(moments)
        # The last estimator is the column mean, whose prior weight is 0.
        prior_weights = np.append(np.full(estimator_count - 1, 1 / (estimator_count - 1)), 0)
        pooled_weights = fit_stacking_weights(means, y_true, prior_weights)
        if column_count > WIDE_COLUMN_COUNT:
            # Each column has too few cells for a fit of its own.
            cell_sets = [np.arange(len(y_true))]
        else:
            cell_sets = group_cells_by_column(column_indices, column_count)
        weights = np.array([fit_stacking_weights(means[cells], y_true[cells], pooled_weights) for cells in cell_sets])
        weights = np.resize(weights, (column_count, estimator_count))

        y_pred, stds = cls(weights, np.zeros(0)).combine_moments(moments, column_indices)
        errors = (y_true - y_pred) / stds
        pooled_quantiles = _estimate_error_quantiles(errors, _PRIOR_ERROR_QUANTILES)
        # The errors of one event are correlated only within a column.
        cluster_ids = predictions.event_ids * column_count + column_indices
        quantiles = [
            _estimate_error_quantiles(errors[cells], pooled_quantiles) * _compute_interval_inflation(cluster_ids[cells])
            for cells in cell_sets
        ]
        return cls(weights, np.resize(quantiles, (column_count, len(QUANTILE_LEVELS))))

    def combine_moments(self, moments: np.ndarray, column_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell's mean and standard deviation, for `moments` of the shape (estimators, 2, cells)."""
        return compute_mean_and_std(np.einsum("emc,ce->mc", moments, self.weights[column_indices]))


def _compute_interval_inflation(cluster_ids: np.ndarray) -> float:
    """Return the factor that widens an interval whose cells come from few clusters, which the weights have overfitted.

    The effective sample size is Kish's.
    """
    if not len(cluster_ids):
        return 1.0
    _, cluster_sizes = np.unique(cluster_ids, return_counts=True)
    effective_count = cluster_sizes.sum() ** 2 / np.sum(cluster_sizes**2)
    return min(1 + _FITTED_PARAMETER_COUNT * (1 / effective_count - 1 / len(cluster_ids)), _MAX_INTERVAL_INFLATION)


def _estimate_error_quantiles(errors: np.ndarray, prior_quantiles: np.ndarray) -> np.ndarray:
    """Return the quantiles of `errors` at QUANTILE_LEVELS, shrunk towards a multiple of `prior_quantiles`.

    A small sample says little about the tails, so it mostly determines the scale of the prior.
    """
    if not len(errors):
        return prior_quantiles
    empirical_weight = (len(errors) / (len(errors) + 4 * PRIOR_SAMPLE_COUNT)) ** 2
    prior_absolute_error = max(np.trapezoid(np.abs(prior_quantiles), QUANTILE_LEVELS), 1e-9)
    relative_error_sum = np.abs(errors).sum() / prior_absolute_error
    scale_factor = (relative_error_sum + PRIOR_SAMPLE_COUNT) / (len(errors) + PRIOR_SAMPLE_COUNT)
    empirical_quantiles = np.quantile(errors, QUANTILE_LEVELS, method="weibull")
    return empirical_weight * empirical_quantiles + (1 - empirical_weight) * scale_factor * prior_quantiles


@stored_as("category_calibrator")
@dataclass(frozen=True)
class CategoryCalibrator:
    """Mixes the network's temperature-scaled probabilities for one column with the frequencies of its levels."""

    frequencies: np.ndarray
    temperature: float = 1.0
    network_weight: float = 0.99

    @classmethod
    def fit(cls, log_probabilities: np.ndarray, y_true: np.ndarray, frequencies: np.ndarray) -> CategoryCalibrator:
        """Maximize the likelihood of the codes `y_true` by grid search."""

        def compute_log_likelihood(calibrator: CategoryCalibrator) -> float:
            return np.log(calibrator.predict_proba(log_probabilities)[np.arange(len(y_true)), y_true]).sum()

        grid = [cls(frequencies, temperature, weight) for weight in _NETWORK_WEIGHTS for temperature in _TEMPERATURES]
        return max(grid, key=compute_log_likelihood)

    def predict_proba(self, log_probabilities: np.ndarray) -> np.ndarray:
        unnormalized = np.exp(log_probabilities.astype(float) / self.temperature)
        network_term = self.network_weight * unnormalized / unnormalized.sum(axis=1, keepdims=True)
        return network_term + (1 - self.network_weight) * self.frequencies


@stored_as("column_calibration")
@dataclass(frozen=True)
class ColumnCalibration:
    numeric_stacker: NumericStacker
    category_calibrators: list[CategoryCalibrator]
