"""Predictive mean matching: a missing cell takes the value of a donor, an observed row with a similar prediction.

The draws therefore follow the column's own distribution.
"""

import numpy as np
from scipy import special
lazy from scipy.spatial import KDTree

_TIE_BREAKING_STD = 1e-7
_MIN_CANDIDATE_COUNT = 5
_MAX_CANDIDATE_COUNT = 25
# A value that is more frequent than this, such as 0 cigarettes, is a point mass, and is drawn exactly.
_POINT_MASS_FRACTION = 0.02
_MIN_CONTINUOUS_VALUES = 20  # distinct ones


def sample_donors(train_predictions: np.ndarray, query_predictions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return, for each query, the index of one of its nearest training rows. Predictions are (rows, targets).

    The training rows get Bayesian bootstrap weights, for the uncertainty about the values at a given prediction.
    """
    train_count, target_count = train_predictions.shape
    candidate_count = int(min(np.clip(train_count**0.5 / 2, _MIN_CANDIDATE_COUNT, _MAX_CANDIDATE_COUNT), train_count))
    train_points = train_predictions + _TIE_BREAKING_STD * rng.standard_normal(train_predictions.shape)
    query_points = query_predictions + _TIE_BREAKING_STD * rng.standard_normal(query_predictions.shape)
    search_tolerance = 0.5 if target_count > 2 else 0.0
    _, neighbors = KDTree(train_points).query(query_points, candidate_count, eps=search_tolerance)
    candidates = np.reshape(neighbors, (len(query_points), candidate_count))
    weights = rng.standard_exponential(len(train_points))[candidates]
    drawn_positions = (weights / rng.standard_exponential(candidates.shape)).argmax(axis=1)
    return candidates[np.arange(len(candidates)), drawn_positions]


def adjust_donor_values(
    train_values: np.ndarray, donors: np.ndarray, mean_differences: np.ndarray, ranges: np.ndarray
) -> np.ndarray:
    """Return the donors' values plus `mean_differences`, each query's prediction minus its donor's.

    This is a local residual draw. A value is only clipped to `ranges` if its column is discrete, if it is a point mass,
    or if the sum would leave the range.
    """
    low, high = ranges
    donor_values = train_values[donors]
    _, codes, counts = np.unique(train_values, return_inverse=True, return_counts=True)
    is_point_mass = counts[codes[donors]] > max(_POINT_MASS_FRACTION * len(train_values), 2)
    is_discrete = len(counts) < min(_MIN_CONTINUOUS_VALUES, 0.8 * len(train_values))
    adjusted_values = donor_values + mean_differences
    keeps_donor_value = is_point_mass | is_discrete | (adjusted_values < low) | (adjusted_values > high)
    return np.where(keeps_donor_value, np.clip(donor_values, low, high), adjusted_values)


def sample_truncated_normal(means: np.ndarray, std: float, ranges: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw from normal distributions that are truncated to `ranges` (2, cells), by inverting the log CDF."""
    low, high = ranges
    signs = np.where(low > means, -1, 1)  # Reflect a range into the lower tail, where the CDF is precise.
    log_cdf_low, log_cdf_high = special.log_ndtr(np.sort(signs * (ranges - means) / std, axis=0))
    uniforms = rng.random(len(means))
    log_cdf = log_cdf_high + np.log(uniforms + (1 - uniforms) * np.exp(log_cdf_low - log_cdf_high))
    return np.clip(means + signs * std * special.ndtri_exp(log_cdf), low, high)
