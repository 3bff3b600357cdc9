"""Vectorized index arithmetic for ragged arrays."""

import numpy as np


def compute_dense_ranks(values: np.ndarray) -> np.ndarray:
    """Return the index of each value among the sorted distinct values.

    >>> compute_dense_ranks(np.array([7, 3, 7, 9])).tolist()
    [1, 0, 1, 2]
    """
    return np.unique(values, return_inverse=True)[1]


def count_equal_values(values: np.ndarray) -> np.ndarray:
    """Return the number of occurrences of each entry's value.

    >>> count_equal_values(np.array([7, 3, 7, 9])).tolist()
    [2, 1, 2, 1]
    """
    ranks = compute_dense_ranks(values)
    return np.bincount(ranks)[ranks]


def enumerate_runs(sorted_keys: np.ndarray) -> np.ndarray:
    """Return the position of each entry within its run of equal keys.

    >>> enumerate_runs(np.array([2, 2, 2, 5, 5])).tolist()
    [0, 1, 2, 0, 1]
    """
    return np.arange(len(sorted_keys)) - np.searchsorted(sorted_keys, sorted_keys)


def concatenate_ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the concatenation of range(start, start + length) for each pair.

    >>> concatenate_ranges(np.array([5, 1]), np.array([3, 2])).tolist()
    [5, 6, 7, 1, 2]
    """
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
