"""Estimation of the total of each row for which the table does not state one."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from tabmend.impute.baseline import BaselineImputer
from tabmend.persistence.binding import stored_as
from tabmend.tables.layouts.base import sum_observed_amounts
from tabmend.tables.layouts.totals import Total

# A table without totals gets a nominal total of this multiple of its largest row sum. No row reaches it, and the model
# learns that part of every residual total belongs to no ingredient.
_CEILING_FACTOR = 1.5


@stored_as("total_estimator")
@dataclass(frozen=True)
class TotalEstimator:
    ceiling: float  # the nominal total
    knn_imputer: BaselineImputer | None = None  # imputes a column of totals

    @classmethod
    def fit(cls, amounts: sparse.csr_array, stated_totals: np.ndarray, total: Total) -> TotalEstimator:
        ceiling = _CEILING_FACTOR * float(sum_observed_amounts(amounts).max())
        if not isinstance(total, str):
            return cls(ceiling)
        return cls(ceiling, BaselineImputer.fit("knn", _append_totals(amounts, stated_totals)))

    def predict(self, amounts: sparse.csr_array, stated_totals: np.ndarray) -> np.ndarray:
        """Return `stated_totals` with an estimate in place of each NaN."""
        totals = stated_totals.copy()
        rows = np.flatnonzero(np.isnan(stated_totals))
        if not len(rows):
            return totals
        matrix = _append_totals(amounts[rows], stated_totals[rows])
        observed_sums = sum_observed_amounts(matrix)
        if self.knn_imputer is None:
            totals[rows] = np.maximum(self.ceiling, _CEILING_FACTOR * observed_sums)
        else:
            is_total = matrix.indices[np.isnan(matrix.data)] == amounts.shape[1]
            predictions = self.knn_imputer.predict(matrix)[is_total]
            is_incomplete = np.isnan(amounts[rows].sum(axis=1)) | (observed_sums == 0)
            totals[rows] = np.where(is_incomplete, np.maximum(predictions, observed_sums), observed_sums)
        return np.where(totals > 0, totals, self.ceiling)


def _append_totals(amounts: sparse.csr_array, totals: np.ndarray) -> sparse.csr_array:
    return sparse.hstack([amounts, sparse.csr_array(totals[:, None])], format="csr")
