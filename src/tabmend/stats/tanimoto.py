"""Tanimoto similarity of dense bit vectors. `splits.similarity` has the packed kernels for large searches."""

import numpy as np


def compute_tanimoto(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the similarity of each row of `first` to each row of `second`; 0 for two empty rows.

    >>> compute_tanimoto(np.array([[1.0, 1.0, 0.0]]), np.array([[1.0, 0.0, 0.0]])).tolist()
    [[0.5]]
    """
    intersection = first @ second.T
    union = first.sum(axis=1)[:, None] + second.sum(axis=1) - intersection
    return intersection / union.clip(1)
