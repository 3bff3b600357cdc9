"""Confidence intervals from the cluster bootstrap."""

from collections.abc import Callable

import numpy as np

_RESAMPLE_COUNT = 400
_MIN_GROUP_COUNT = 3


def draw_bootstrap_weights(group_indices: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw groups with replacement, and return how often each row's group was drawn. Groups are numbered from 0."""
    group_count = int(group_indices.max()) + 1
    draws = rng.integers(group_count, size=group_count)
    return np.bincount(draws, minlength=group_count)[group_indices]


def compute_bootstrap_interval(compute_score: Callable[[np.ndarray], float], groups: np.ndarray) -> tuple[float, float]:
    """Return the 95% percentile interval of `compute_score(row_weights)` over resamples of whole groups.

    Both ends are NaN with fewer than three groups, or if the score is NaN in every resample.
    """
    distinct_groups, group_indices = np.unique(groups, return_inverse=True)
    if len(distinct_groups) < _MIN_GROUP_COUNT:
        return np.nan, np.nan
    rng = np.random.default_rng(0)
    scores = np.array([compute_score(draw_bootstrap_weights(group_indices, rng)) for _ in range(_RESAMPLE_COUNT)])
    if np.isnan(scores).all():
        return np.nan, np.nan
    low, high = np.nanquantile(scores, [0.025, 0.975])
    return float(low), float(high)
