"""Predictive distributions as their first two raw moments, E[x] and E[x²].

The moments of a mixture are the weighted means of its members' moments. So both share one axis of an array, which a
single product with the weights combines.
"""

import numpy as np

# Indices on the moment axis.
MEAN = 0
SECOND_MOMENT = 1

_MIN_VARIANCE = 1e-6


def compute_mean_and_std(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation for `moments` of the shape (2, ...)."""
    means = moments[MEAN]
    return means, np.sqrt(np.maximum(moments[SECOND_MOMENT] - means**2, _MIN_VARIANCE))
