"""Statistics that a few erroneous cells cannot distort."""

import numpy as np
from scipy.special import ndtri

_NORMAL_ABSOLUTE_QUANTILE = 1.2816  # the 0.8 quantile of |z| for a standard normal z


def estimate_robust_std(residuals: np.ndarray) -> float:
    """Return the 0.8 quantile of abs(residuals), scaled to the standard deviation of a normal distribution."""
    index = int(0.8 * (len(residuals) - 1))
    return float(np.partition(np.abs(residuals), index)[index] / _NORMAL_ABSOLUTE_QUANTILE)


def compute_normal_scores(matrix: np.ndarray, sorted_columns: np.ndarray, pseudocount: float = 0.0) -> np.ndarray:
    """Return the normal quantile of each cell's mid-rank in a reference sample of its column. NaN stays NaN.

    `sorted_columns` is `np.sort(reference.T)`. A positive `pseudocount` keeps the scores finite outside its range.
    """
    doubled_ranks = [
        reference.searchsorted(values) + reference.searchsorted(values, "right")
        for reference, values in zip(sorted_columns, matrix.T, strict=True)
    ]
    counts = np.maximum((~np.isnan(sorted_columns)).sum(axis=1), 1)
    probabilities = (np.column_stack(doubled_ranks) + pseudocount) / 2 / (counts + pseudocount)
    probabilities[np.isnan(matrix)] = np.nan
    return ndtri(probabilities)
