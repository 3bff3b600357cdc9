"""Ordinary columns as numeric arrays."""

from typing import NamedTuple

import numpy as np

from tabmend.impute.column_order import compute_canonical_order
from tabmend.tables.kinds import CATEGORICAL_KINDS
from tabmend.tables.schema import Column, Schema

type CellIndices = tuple[np.ndarray, np.ndarray]  # row indices and column indices

# Above this many columns, no step may take time or memory that is quadratic in the number of columns.
WIDE_COLUMN_COUNT = 500


class EncodedTable(NamedTuple):
    """Missing values are NaN. Column indices run through `numbers` and then through `codes`."""

    numbers: np.ndarray  # (rows, numeric columns)
    codes: np.ndarray  # (rows, categorical columns)
    covariates: np.ndarray  # complete columns, which are predictors only

    @classmethod
    def from_matrix(cls, matrix: np.ndarray, schema: Schema, covariates: np.ndarray | None = None) -> EncodedTable:
        """Split `matrix`, whose columns are those of `schema`, with the numeric ones first."""
        numeric_count = sum(column.kind not in CATEGORICAL_KINDS for column in schema.columns)
        if covariates is None:
            covariates = matrix[:, :0]
        return cls(matrix[:, :numeric_count], matrix[:, numeric_count:], covariates)

    @property
    def matrix(self) -> np.ndarray:
        """A new array of all cells, without the covariates."""
        return np.hstack([self.numbers, self.codes])

    @property
    def numeric_count(self) -> int:
        return self.numbers.shape[1]

    @property
    def is_wide(self) -> bool:
        return self.numeric_count + self.codes.shape[1] > WIDE_COLUMN_COUNT

    def select_rows(self, row_indices: np.ndarray) -> EncodedTable:
        return EncodedTable(self.numbers[row_indices], self.codes[row_indices], self.covariates[row_indices])

    def replace_cells(
        self, row_indices: np.ndarray, column_indices: np.ndarray, values: np.ndarray | float = np.nan
    ) -> EncodedTable:
        """Return a copy with `values` in the given cells. By default, the cells are masked."""
        matrix = self.matrix
        matrix[row_indices, column_indices] = values
        return EncodedTable(matrix[:, : self.numeric_count], matrix[:, self.numeric_count :], self.covariates)

    def mask_each_cell(self, row_indices: np.ndarray, column_indices: np.ndarray) -> EncodedTable:
        """Return a table with a copy of each given cell's row, in which only that cell is masked."""
        return self.select_rows(row_indices).replace_cells(np.arange(len(row_indices)), column_indices)


def group_cells_by_column(column_indices: np.ndarray, column_count: int) -> list[np.ndarray]:
    """Return, for each column, the positions at which it occurs in `column_indices`."""
    order = np.argsort(column_indices, kind="stable")
    return np.split(order, np.searchsorted(column_indices[order], np.arange(1, column_count)))[:column_count]


def sort_columns_for_model(matrix: np.ndarray, columns: list[Column]) -> tuple[np.ndarray, Schema]:
    """Put the numeric columns before the categorical ones, each in an order that is independent of the input's."""
    order = sorted(compute_canonical_order(matrix), key=lambda index: columns[index].kind in CATEGORICAL_KINDS)
    return matrix[:, order], Schema([columns[index] for index in order])
