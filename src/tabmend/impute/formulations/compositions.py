"""Formulations as a sparse matrix of fractions, with the annotations of its rows and missing cells."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from tabmend.impute.formulations.indexing import concatenate_ranges
from tabmend.persistence.binding import stored_as
from tabmend.tables.layouts.base import sum_observed_amounts
from tabmend.tables.layouts.totals import TOTAL_TOLERANCE

# A residual total up to this value is floating-point error.
ZERO_RESIDUAL = 1e-6
# A row with a residual total up to this value is closed: its missing cells are unused ingredients.
CLOSED_ROW_RESIDUAL = 3e-4
# Limits the size of the linear system that couples the rows of a series.
MAX_SERIES_LENGTH = 16
_MIN_ROWS_FOR_CLOSURE_RATE = 3


@stored_as("compositions")
@dataclass(frozen=True, eq=False)
class Compositions:
    """Rows of fractions, with NaN for a missing value. A cell that `fractions` does not store is an unused ingredient.

    A mask has one entry per stored cell unless stated otherwise. An array with one entry per missing cell follows the
    order of `missing_cells`.
    """

    fractions: sparse.csr_array
    # One entry per row:
    covariates: np.ndarray  # see CovariateEncoder.transform
    groups: np.ndarray  # a source such as an article, or a cluster of similar rows
    series: np.ndarray
    holdout_units: np.ndarray  # -1 for a row that no network was trained on
    # One entry per stored cell:
    known_used_mask: np.ndarray
    group_wide_mask: np.ndarray

    @classmethod
    def from_matrix(cls, fractions: sparse.csr_array, covariates: np.ndarray | None = None) -> Compositions:
        """Return compositions in which each row is its own group and no missing cell is annotated."""
        row_indices = np.arange(fractions.shape[0])
        empty_mask = np.zeros(fractions.nnz, dtype=bool)
        return cls(
            fractions=fractions,
            covariates=np.zeros((len(row_indices), 0), np.float32) if covariates is None else covariates,
            groups=row_indices,
            series=row_indices,
            holdout_units=row_indices,
            known_used_mask=empty_mask,
            group_wide_mask=empty_mask,
        )

    @classmethod
    def concatenate(cls, blocks: Sequence[Compositions]) -> Compositions:
        return cls(
            fractions=sparse.vstack([block.fractions for block in blocks], format="csr"),
            covariates=np.concatenate([block.covariates for block in blocks]),
            groups=np.concatenate([block.groups for block in blocks]),
            series=np.concatenate([block.series for block in blocks]),
            holdout_units=np.concatenate([block.holdout_units for block in blocks]),
            known_used_mask=np.concatenate([block.known_used_mask for block in blocks]),
            group_wide_mask=np.concatenate([block.group_wide_mask for block in blocks]),
        )

    def __len__(self) -> int:
        return self.fractions.shape[0]

    @property
    def ingredient_count(self) -> int:
        return self.fractions.shape[1]

    @property
    def group_count(self) -> int:
        return len(np.unique(self.groups))

    @property
    def holdout_unit_count(self) -> int:
        return len(np.unique(self.holdout_units))

    @cached_property
    def cell_rows(self) -> np.ndarray:
        """The row index of each stored cell."""
        return np.repeat(np.arange(len(self)), np.diff(self.fractions.indptr))

    @property
    def cell_columns(self) -> np.ndarray:
        """The column index of each stored cell."""
        return self.fractions.indices

    @cached_property
    def missing_mask(self) -> np.ndarray:
        return np.isnan(self.fractions.data)

    @cached_property
    def missing_rows(self) -> np.ndarray:
        return self.cell_rows[self.missing_mask]

    @cached_property
    def missing_columns(self) -> np.ndarray:
        return self.cell_columns[self.missing_mask]

    @property
    def missing_cells(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and column indices of the missing cells, in row-major order."""
        return self.missing_rows, self.missing_columns

    @cached_property
    def is_missing_cell_used(self) -> np.ndarray:
        """For each missing cell, whether it is known-used."""
        return self.known_used_mask[self.missing_mask]

    @cached_property
    def residual_totals(self) -> np.ndarray:
        return 1 - sum_observed_amounts(self.fractions)

    @cached_property
    def used_counts(self) -> np.ndarray:
        """The number of observed, positive amounts in each row."""
        return self.count_per_row(~self.missing_mask)

    @cached_property
    def missing_counts(self) -> np.ndarray:
        return self.count_per_row(self.missing_mask)

    @cached_property
    def open_rows(self) -> np.ndarray:
        """The indices of the rows that have missing cells and a residual total to distribute over them."""
        return np.flatnonzero((self.missing_counts > 0) & (self.residual_totals > ZERO_RESIDUAL))

    @cached_property
    def in_series(self) -> np.ndarray:
        """For each row, whether its series has group-wide missing cells, and so is imputed from other groups."""
        return np.isin(self.series, self.series[self.cell_rows[self.group_wide_mask]])

    @cached_property
    def determined_mask(self) -> np.ndarray:
        """For each missing cell, whether subtraction determines it: it is its row's only one, or its row is closed."""
        rows = self.missing_rows
        return (self.missing_counts[rows] == 1) | (self.residual_totals[rows] <= CLOSED_ROW_RESIDUAL)

    @cached_property
    def missingness_types(self) -> np.ndarray:
        """For each stored cell, the value of its `MissingnessType`; meaningless for an observed cell."""
        return self.known_used_mask + 2 * self.group_wide_mask

    def count_per_row(self, mask: np.ndarray) -> np.ndarray:
        return np.bincount(self.cell_rows[mask], minlength=len(self))

    def compute_closure_rate(self) -> float:
        """Return the rate at which rows without missing values reach their total; 0 if there are too few such rows."""
        residual_totals = self.residual_totals[(self.missing_counts == 0) & (self.used_counts > 0)]
        if len(residual_totals) < _MIN_ROWS_FOR_CLOSURE_RATE:
            return 0.0
        return float(np.mean(np.abs(residual_totals) <= TOTAL_TOLERANCE))

    def get_missing_indices(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the position in `missing_cells` of each given missing cell."""
        flat_indices = self.missing_rows * self.ingredient_count + self.missing_columns
        return np.searchsorted(flat_indices, rows * self.ingredient_count + columns)

    def get_cell_indices(self, rows: np.ndarray) -> np.ndarray:
        """Return the indices of the stored cells of `rows`, in the order of `rows`."""
        starts = self.fractions.indptr[rows]
        return concatenate_ranges(starts, self.fractions.indptr[rows + 1] - starts)

    def encode_cell_keys(self, row_labels: np.ndarray) -> np.ndarray:
        """Return `label * ingredient_count + column` for each stored cell, given an integer label for each row."""
        return row_labels[self.cell_rows] * self.ingredient_count + self.cell_columns

    def select_rows(self, rows: np.ndarray) -> Compositions:
        cells = self.get_cell_indices(rows)
        row_offsets = np.concatenate([[0], np.cumsum(np.diff(self.fractions.indptr)[rows])])
        shape = (len(rows), self.ingredient_count)
        return Compositions(
            fractions=sparse.csr_array((self.fractions.data[cells], self.cell_columns[cells], row_offsets), shape),
            covariates=self.covariates[rows],
            groups=self.groups[rows],
            series=self.series[rows],
            holdout_units=self.holdout_units[rows],
            known_used_mask=self.known_used_mask[cells],
            group_wide_mask=self.group_wide_mask[cells],
        )

    def to_dense(self, cell_values: np.ndarray) -> np.ndarray:
        """Scatter one value per stored cell into a (rows, ingredients) array of zeros."""
        dense = np.zeros(self.fractions.shape, cell_values.dtype)
        dense[self.cell_rows, self.cell_columns] = cell_values
        return dense

    def with_fractions(self, mask: np.ndarray, values: np.ndarray) -> Compositions:
        """Return a copy in which the cells in `mask` are observed, with the positive fractions `values`."""
        fractions = self.fractions.copy()
        fractions.data[mask] = values
        return replace(
            self,
            fractions=fractions,
            known_used_mask=self.known_used_mask & ~mask,
            group_wide_mask=self.group_wide_mask & ~mask,
        )

    def with_groups(self, groups: np.ndarray) -> Compositions:
        """Return a copy with `groups`, each of which is split into series of equal length, in row order."""
        rows_by_group = pd.Series(groups).groupby(groups)
        group_sizes = rows_by_group.transform("size").to_numpy()
        series_counts = -(-group_sizes // MAX_SERIES_LENGTH)
        series_in_group = rows_by_group.cumcount().to_numpy() * series_counts // group_sizes
        series, _ = pd.factorize(groups * len(self) + series_in_group)
        return replace(self, groups=groups, series=series)
