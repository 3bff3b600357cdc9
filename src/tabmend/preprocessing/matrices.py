"""The matrix types that table encoders accept. This module does not import PyTorch."""

import numpy as np
from scipy import sparse

type FeatureMatrix = np.ndarray | sparse.csr_array  # (rows, columns); in a dense one, NaN marks a missing value


def to_dense(matrix: FeatureMatrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
