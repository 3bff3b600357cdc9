"""Regression metrics. Each is NaN where it is undefined, which scikit-learn's versions report as 0 or an error."""

import numpy as np


def compute_mean(values: np.ndarray | list[float], weights: np.ndarray | None = None) -> float:
    """Return the weighted mean of `values`, or NaN if the weights sum to 0."""
    if weights is None:
        return float(np.mean(values, dtype=float)) if len(values) else np.nan
    total_weight = weights.sum()
    return float(weights @ values / total_weight) if total_weight > 0 else np.nan


def compute_r2(y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return the coefficient of determination, or NaN if `y_true` is constant.

    >>> compute_r2(np.array([0.0, 2.0]), np.array([0.0, 1.0]))
    0.5
    """
    variance = compute_mean(np.square(y_true - compute_mean(y_true, weights), dtype=float), weights)
    mean_squared_error = compute_mean(np.square(y_true - y_pred, dtype=float), weights)
    return 1 - mean_squared_error / variance if variance > 0 else np.nan


def compute_rmse(y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray | None = None) -> float:
    """Return the root mean squared error."""
    return float(np.sqrt(compute_mean(np.square(y_true - y_pred, dtype=float), weights)))


def compute_mae(y_true: np.ndarray, y_pred: np.ndarray) -> float:
    """Return the mean absolute error."""
    return compute_mean(np.abs(y_true - y_pred))
