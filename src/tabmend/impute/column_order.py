"""A canonical column order, which makes results independent of the order and the names of a table's columns."""

import numpy as np
from scipy import sparse

_MISSING_PLACEHOLDER = 0.37  # arbitrary, but distinct from 0


def compute_canonical_order(matrix: np.ndarray | sparse.csr_array) -> np.ndarray:
    """Return the column indices, sorted by each column's projection on a fixed pseudo-random vector.

    A dense matrix is standardized first, so that the order is independent of the units too.
    """
    if isinstance(matrix, np.ndarray):
        means = np.nanmean(matrix, axis=0)
        stds = np.nanstd(matrix, axis=0)
        scales = np.where(stds > 1e-12 * np.abs(means), stds, np.inf)
        values = np.nan_to_num((matrix - means) / scales, nan=_MISSING_PLACEHOLDER)
    else:
        values = matrix.copy()
        values.data = np.nan_to_num(values.data, nan=_MISSING_PLACEHOLDER)
    direction = np.sin(np.arange(1.0, matrix.shape[0] + 1) ** 1.5)
    return np.argsort(np.round(values.T @ direction, 8), kind="stable")
