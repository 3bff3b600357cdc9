"""The baseline methods: zero, mean, median and k-nearest-neighbor imputation."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from tabmend.impute.methods import METHODS
from tabmend.persistence.binding import stored_as
from tabmend.persistence.format1_neighbors import compute_format1_means
from tabmend.stats.neighbors import NeighborExclusions, compute_neighbor_means

NEIGHBOR_COUNT = 5


@stored_as("baseline_imputer")
@dataclass(frozen=True)
class BaselineImputer:
    """Imputes the NaN entries of a sparse matrix with the neighbors' mean, or else with the column's center."""

    centers: np.ndarray
    training_rows: sparse.csr_array | None = None  # None unless the method uses neighbors
    is_format_1: bool = False

    @classmethod
    def fit(cls, method: str, rows: sparse.csr_array) -> BaselineImputer:
        compute_center = METHODS[method].compute_center
        assert compute_center is not None
        row_count, column_count = rows.shape
        columns = rows.tocsc()
        centers = np.zeros(column_count)
        for column_index in range(column_count):
            stored_values = columns.data[columns.indptr[column_index] : columns.indptr[column_index + 1]]
            implicit_zeros = np.zeros(row_count - len(stored_values))
            observed_values = np.append(stored_values[~np.isnan(stored_values)], implicit_zeros)
            if len(observed_values):
                centers[column_index] = compute_center(observed_values)
        return cls(centers, rows if METHODS[method].uses_neighbors else None)

    def predict(self, rows: sparse.csr_array, exclusions: NeighborExclusions | None = None) -> np.ndarray:
        """Return a value for each NaN entry of `rows`, in row-major order."""
        is_missing = np.isnan(rows.data)
        column_indices = rows.indices[is_missing]
        centers = self.centers[column_indices]
        if self.training_rows is None or not is_missing.any():
            return centers
        if self.is_format_1:
            means = compute_format1_means(self.training_rows, rows)
        else:
            row_indices = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))[is_missing]
            cells = (row_indices, column_indices)
            means = compute_neighbor_means(self.training_rows, rows, cells, [NEIGHBOR_COUNT], exclusions=exclusions)
            means = means[0, 0]
        return np.where(np.isnan(means), centers, means)
