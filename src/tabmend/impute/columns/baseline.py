"""The baseline methods on ordinary columns: zero, mean, median or k-NN for numbers, and the mode for categories."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from tabmend.impute.baseline import BaselineImputer
from tabmend.impute.columns.encoded_table import EncodedTable
from tabmend.impute.methods import METHODS
from tabmend.persistence.binding import stored_as
from tabmend.preprocessing.scaling import Standardizer


@stored_as("column_baseline")
@dataclass(frozen=True)
class ColumnBaseline:
    numeric_imputer: BaselineImputer
    standardizer: Standardizer  # the identity, unless the method computes distances
    modes: np.ndarray  # the most frequent code of each categorical column

    @classmethod
    def fit(cls, method: str, table: EncodedTable) -> ColumnBaseline:
        if METHODS[method].uses_neighbors:
            standardizer = Standardizer.fit(table.numbers)
        else:
            standardizer = Standardizer(np.zeros(table.numeric_count), np.ones(table.numeric_count))
        modes = [np.bincount(codes[~np.isnan(codes)].astype(int)).argmax() for codes in table.codes.T]
        numeric_imputer = BaselineImputer.fit(method, sparse.csr_array(standardizer.transform(table.numbers)))
        return cls(numeric_imputer, standardizer, np.array(modes, dtype=float))

    def predict(self, table: EncodedTable, row_indices: np.ndarray, column_indices: np.ndarray) -> np.ndarray:
        z_scores = self.standardizer.transform(table.numbers)
        z_scores[np.isnan(z_scores)] = self.numeric_imputer.predict(sparse.csr_array(z_scores))
        matrix = np.hstack([self.standardizer.inverse_transform(z_scores), np.tile(self.modes, (len(z_scores), 1))])
        return matrix[row_indices, column_indices]

    def can_fit_chained_equations(self, row_count: int) -> bool:
        return False

    @property
    def holds_rows(self) -> bool:
        return self.numeric_imputer.training_rows is not None

    @property
    def training_losses(self) -> list[float]:
        return []
