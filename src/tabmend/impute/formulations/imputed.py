"""The imputed compositions of one table, converted back to that table's cells and units."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.impute.completion import Basis, ImputedCells
from tabmend.impute.formulations.basis import NearestCompositions, determine_basis
from tabmend.impute.formulations.compositions import Compositions
from tabmend.impute.formulations.constraints import CellConstraints
from tabmend.impute.formulations.estimates import Estimates
from tabmend.impute.formulations.indexing import enumerate_runs
from tabmend.tables.kinds import ColumnKind, is_id_name, match_column_names
from tabmend.tables.layouts.base import AmountMatrix, Layout
from tabmend.tables.layouts.computed_totals import is_constant_total
from tabmend.tables.layouts.totals import TOTAL_TOLERANCE
from tabmend.tables.schema import Column

# Significant digits of the total. With these, an imputed amount exactly closes a row that has six decimals.
_SIGNIFICANT_DIGITS = 9


@dataclass(frozen=True, eq=False)
class ImputedCompositions:
    frame: pd.DataFrame
    layout: Layout
    amounts: AmountMatrix
    compositions: Compositions
    totals: np.ndarray  # stated or estimated, one per row
    constraints: CellConstraints
    estimates: Estimates
    nearest: NearestCompositions | None  # None for a baseline method, which gives no basis
    are_counts: bool  # whether imputed amounts must be integers

    @property
    def imputed_fractions(self) -> np.ndarray:
        return self.estimates.point_estimates

    @cached_property
    def intervals(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper end of the prediction interval for each missing fraction."""
        low, high = self.estimates.compute_interval()
        # The model treats an estimated total as exact, so the interval is widened to the ingredient's observed amounts.
        rows, columns = self.compositions.missing_cells
        for column in np.unique(columns[self._has_uncertain_total]):
            amounts = self.amounts.matrix[:, [column]].data
            observed = amounts[amounts > 0]
            if len(observed):
                cells = self._has_uncertain_total & (columns == column) & ~self.constraints.bounded_mask
                low_amount, high_amount = np.quantile(observed, [0.05, 0.95])
                low[cells] = np.minimum(low[cells], low_amount / self.totals[rows[cells]])
                high[cells] = np.maximum(high[cells], high_amount / self.totals[rows[cells]])
        return low, high

    @cached_property
    def _has_uncertain_total(self) -> np.ndarray:
        """For each missing cell, whether its row's total is missing from a column of totals that vary."""
        is_uncertain = np.isnan(self.amounts.totals) & isinstance(self.layout.total, str)
        if is_uncertain.any():
            totals_by_block = self.amounts.totals.reshape(self.amounts.block_count, -1)
            block_varies = [not is_constant_total(totals) for totals in totals_by_block]
            is_uncertain &= np.repeat(block_varies, totals_by_block.shape[1])
        return is_uncertain[self.compositions.missing_rows]

    def get_completed_fractions(self) -> sparse.csr_array:
        fractions = self.compositions.fractions.copy()
        fractions.data[self.compositions.missing_mask] = self.imputed_fractions
        return fractions

    def to_covariates(self) -> np.ndarray:
        """Return (table rows, ingredients): the completed fractions, scaled for the model of ordinary columns."""
        fractions = self.get_completed_fractions().astype(np.float32).toarray()
        return 3 * np.sqrt(fractions[self.amounts.matrix_rows_by_block].sum(axis=0))

    def reject_unseen_ingredients(self, fitted_names: list[str]) -> None:
        """Raise TabmendError if a column outside `fitted_names` could be an ingredient.

        Its amounts would be taken for residual totals, and be imputed into other cells.
        """
        if not self.layout.has_cells_for_unused:
            return
        names = list(self.frame.columns)
        matched_names = set(match_column_names(fitted_names, names))
        residual_amounts = (self.compositions.residual_totals + TOTAL_TOLERANCE) * self.totals
        max_amounts = residual_amounts[self.amounts.matrix_rows_by_block].max(axis=0)
        for name in names:
            if name in matched_names or self.frame[name].dtype.kind not in "fiu":
                continue
            values = self.frame[name].to_numpy(float, na_value=0)
            if values.any() and ((values >= 0) & (values <= max_amounts)).all() and not is_id_name(name):
                raise TabmendError(
                    f'Column "{name}" is not in the fitted model, and its values could be ingredient amounts. '
                    "If it is an ingredient, fit the model again on a table that has it. "
                    f"Otherwise remove it, or pass {format_parameter('ignore', [name])}."
                )

    def to_cells(self, rng: np.random.Generator | None = None) -> list[ImputedCells]:
        """Return the point estimates or, with `rng`, one random draw: first the amounts, then any missing totals."""
        rows, columns = self.compositions.missing_cells
        fractions = self.imputed_fractions if rng is None else self.estimates.sample(rng)
        basis = None
        if rng is None and self.nearest is not None:
            has_total = (self.layout.total is not None) & ~self._has_uncertain_total
            basis = determine_basis(self.compositions, fractions, self.constraints, self.nearest, has_total)
        values = self._convert_to_amounts(fractions)
        low, high = map(self._convert_to_amounts, self.intervals)
        if self.are_counts:
            values = self._round_to_counts(values)
            low = np.minimum(np.round(low), np.where(values > 0, values, np.inf))
            high = np.maximum(np.round(high), values)

        table_rows, table_columns = self.amounts.locate_cells(rows, columns)
        cells = ImputedCells(
            columns=self.layout.schema.columns,
            row_indices=table_rows,
            column_indices=table_columns,
            values=values,
            probability=self.estimates.use_probability,
            low=low,
            high=high,
            basis=basis,
        )
        imputed_sums = np.bincount(rows, values, len(self.totals))
        return [self._add_repeated_cells(cells), *self._impute_totals(imputed_sums)]

    def _convert_to_amounts(self, fractions: np.ndarray) -> np.ndarray:
        """Multiply by the totals, and round down so that no row exceeds its total."""
        totals = self.totals[self.compositions.missing_rows]
        scales = 10.0 ** (_SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(totals)))
        return np.floor(fractions * totals * scales + 1e-4) / scales

    def _add_repeated_cells(self, cells: ImputedCells) -> ImputedCells:
        """Give each table cell that repeats a missing cell of the row above the same imputed value."""
        is_repeated = self.layout.find_repeated_cells(self.frame)
        if is_repeated is None:
            return cells
        source_rows = np.maximum.accumulate(np.where(is_repeated, 0, np.arange(len(is_repeated))[:, None]))
        cell_indices = np.full(is_repeated.shape, -1)
        cell_indices[cells.row_indices, cells.column_indices] = np.arange(len(cells.row_indices))
        cell_indices = np.take_along_axis(cell_indices, source_rows, axis=0)
        rows, columns = np.nonzero(cell_indices >= 0)
        return replace(cells.select_cells(cell_indices[rows, columns]), row_indices=rows, column_indices=columns)

    def _impute_totals(self, imputed_sums: np.ndarray) -> Iterator[ImputedCells]:
        """Yield the missing cells of each column of totals: the observed amounts of the row plus `imputed_sums`."""
        if not self.layout.has_one_row_per_formulation:
            return
        row_sums = (1 - self.compositions.residual_totals) * self.totals + imputed_sums
        blocks = zip(self.layout.block_layouts, self.amounts.matrix_rows_by_block, strict=True)
        matrix_rows_by_total = {block.total: matrix_rows for block, matrix_rows in blocks}
        for name in self.layout.total_columns:
            table_rows = np.flatnonzero(self.frame[name].isna().to_numpy())
            undefined = np.full(len(table_rows), np.nan)
            yield ImputedCells(
                columns=[Column(name, ColumnKind.NUMBER)],
                row_indices=table_rows,
                column_indices=np.zeros_like(table_rows),
                values=np.round(row_sums[matrix_rows_by_total[name][table_rows]], _SIGNIFICANT_DIGITS),
                probability=undefined,
                low=undefined,
                high=undefined,
                basis=Basis.from_labels(np.full(len(table_rows), "the sum of its row")),
            )

    def _round_to_counts(self, values: np.ndarray) -> np.ndarray:
        """Round by the largest remainder method, which preserves each row's sum.

        A row is left unrounded if it has bounds, or if a known-used ingredient would get 0.
        """
        rows = self.compositions.missing_rows
        min_counts = self.compositions.is_missing_cell_used
        counts = np.maximum(np.floor(values + 1e-6), min_counts)
        deficits = (np.round(np.bincount(rows, values)) - np.bincount(rows, counts))[rows]
        ranks = enumerate_runs(rows)
        by_largest_remainder = np.lexsort((counts - values, rows))
        counts[by_largest_remainder] += ranks < deficits
        by_largest_count = np.lexsort((-counts, rows))
        counts[by_largest_count] -= ranks < -deficits
        is_infeasible = (counts < min_counts) | self.constraints.bounded_mask
        return np.where(np.bincount(rows, is_infeasible)[rows] > 0, values, counts)
