"""Constraints that a table states in its missing cells: bounds (`<0.05`), use (`+`) and balances (`q.s.`)."""

from dataclasses import dataclass

import numpy as np

from tabmend.core.errors import CellError
from tabmend.core.parameters import format_parameter
from tabmend.impute.formulations.compositions import Compositions
from tabmend.tables.bounds import BoundsKind
from tabmend.tables.layouts.base import AmountMatrix
from tabmend.tables.layouts.totals import TOTAL_TOLERANCE

_MAX_TRACE_FRACTION = 0.01
# A trace that is its row's only missing cell may take the residual total, up to this fraction.
_MAX_DETERMINED_TRACE_FRACTION = 0.05
# A limit such as `<0.05` is a strict inequality, so it is tightened by this factor.
_STRICT_LIMIT_FACTOR = 0.999


@dataclass(frozen=True, eq=False)
class CellConstraints:
    """Arrays with one entry per missing cell. The bounds are fractions, and are 0 and inf unless stated."""

    low: np.ndarray
    high: np.ndarray
    known_used_mask: np.ndarray
    balance_mask: np.ndarray  # the cells that bring their row to its total

    @classmethod
    def from_amounts(
        cls, amounts: AmountMatrix, compositions: Compositions, totals: np.ndarray, min_amounts: np.ndarray
    ) -> CellConstraints:
        """Convert `amounts.bounds`. `min_amounts`, the smallest observed amounts or NaN, serve as detection limits."""
        cell_count = len(compositions.missing_rows)
        constraints = cls(
            low=np.zeros(cell_count),
            high=np.full(cell_count, np.inf),
            known_used_mask=np.zeros(cell_count, dtype=bool),
            balance_mask=np.zeros(cell_count, dtype=bool),
        )
        rows, columns = np.array(list(amounts.bounds), dtype=int).reshape(-1, 2).T
        cells = compositions.get_missing_indices(rows, columns)
        for cell, row, column, stated_bounds in zip(cells, rows, columns, amounts.bounds.values(), strict=True):
            bounds = stated_bounds.with_detection_limit(min_amounts[column])
            low = max(bounds.low, 0) / totals[row]
            high = bounds.high / totals[row]
            if bounds.kind is BoundsKind.LIMIT:
                low /= _STRICT_LIMIT_FACTOR
                high *= _STRICT_LIMIT_FACTOR
            elif bounds.kind is BoundsKind.UNDETECTED and high == np.inf:
                high = _MAX_TRACE_FRACTION
            elif bounds.kind is BoundsKind.TRACE:
                high = min(high, _MAX_TRACE_FRACTION)
                residual_total = compositions.residual_totals[row]
                if compositions.missing_counts[row] == 1 and residual_total <= _MAX_DETERMINED_TRACE_FRACTION:
                    high = max(high, residual_total)
            constraints.low[cell] = low
            constraints.high[cell] = max(high, low)
            constraints.known_used_mask[cell] = bounds.kind is not BoundsKind.UNDETECTED and high > 0
            constraints.balance_mask[cell] = bounds.kind is BoundsKind.BALANCE
        constraints._reject_infeasible_rows(amounts, compositions, totals)
        return constraints

    @property
    def bounded_mask(self) -> np.ndarray:
        return (self.low > 0) | np.isfinite(self.high)

    def clip(self, fractions: np.ndarray) -> np.ndarray:
        return np.clip(fractions, self.low, self.high)

    def _reject_infeasible_rows(self, amounts: AmountMatrix, compositions: Compositions, totals: np.ndarray) -> None:
        rows, columns = compositions.missing_cells
        min_sums = 1 - compositions.residual_totals + np.bincount(rows, self.low, len(compositions))
        exceeds_total = ~np.isnan(amounts.totals) & (min_sums > 1 + TOTAL_TOLERANCE)
        is_infeasible = ((self.low > 0) | self.balance_mask) & exceeds_total[rows]
        if not is_infeasible.any():
            return
        cell = is_infeasible.argmax()
        row = rows[cell]
        table_row, column_name = amounts.locate_cell(row, columns[cell])
        reason = (
            f"the row's amounts and lower bounds sum to {min_sums[row] * totals[row]:.4g}, above its total of "
            f"{totals[row]:g}. Correct one of them, or change {format_parameter('total')}."
        )
        raise CellError(table_row, column_name, reason)
