"""Stacking: convex weights for several estimators, from their out-of-fold predictions."""

import numpy as np
lazy from scipy.optimize import nnls

PRIOR_SAMPLE_COUNT = 16  # how many independent samples a prior is worth, unless a caller says otherwise


def solve_stacking_weights(residuals: np.ndarray, prior: np.ndarray, penalty: float) -> np.ndarray:
    """Minimize |residuals @ w|² + penalty² |w - prior|² over weights w that are non-negative and sum to 1.

    `residuals` has the shape (samples, estimators). With `prior * sum(w)` in place of `prior`, the objective is
    homogeneous in w. So a soft constraint on the sum changes only the norm of the solution, and dividing by the sum
    gives the exact optimum.
    """
    estimator_count = len(prior)
    prior_rows = penalty * (np.eye(estimator_count) - prior[:, None])
    matrix = np.vstack([residuals, prior_rows, np.full(estimator_count, penalty)])
    right_hand_side = np.append(np.zeros(len(matrix) - 1), penalty)
    weights, _ = nnls(matrix, right_hand_side, maxiter=1000)
    return weights / weights.sum()


def fit_stacking_weights(
    predictions: np.ndarray, y_true: np.ndarray, prior: np.ndarray, samples_per_unit: float = 1.0
) -> np.ndarray:
    """Return weights for `predictions` (samples, estimators), shrunk towards `prior` by `PRIOR_SAMPLE_COUNT`.

    `samples_per_unit` correlated samples count as one independent sample.
    """
    if not len(y_true):
        return prior
    prior_error = np.mean((predictions @ prior - y_true) ** 2)
    penalty = np.sqrt(PRIOR_SAMPLE_COUNT * samples_per_unit * prior_error) + 1e-6
    return solve_stacking_weights(predictions - y_true[:, None], prior, penalty)
