"""Sample weights for rows that come in groups."""

import numpy as np


def compute_row_weights(groups: np.ndarray) -> np.ndarray:
    """Return 1 / sqrt(group size) for each row, since the rows of one group are correlated.

    >>> compute_row_weights(np.array([7, 7, 7, 7, 3])).tolist()
    [0.5, 0.5, 0.5, 0.5, 1.0]
    """
    _, group_indices, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return 1 / np.sqrt(group_sizes[group_indices])
