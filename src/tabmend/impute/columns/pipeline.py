"""Applying a fitted ColumnImputer to a table: estimate the missing cells, drop the unsupported ones, and add shifts."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from tabmend.impute.column_requests import ColumnRequests
from tabmend.impute.columns.estimates import CellEstimates
from tabmend.impute.columns.imputer import ColumnImputer, ImputationTask
from tabmend.impute.columns.strategies import create_strategy
from tabmend.impute.completion import Caveat, CaveatReason, ImputedCells
from tabmend.tables.kinds import CATEGORICAL_KINDS

_SHIFT_DIGITS = 10  # kept below the shift's leading digit, so that 0.1 + 0.2 is written as 0.3


def iter_imputations(
    imputer: ColumnImputer,
    frame: pd.DataFrame,
    covariates: np.ndarray,
    rngs: Sequence[np.random.Generator | None],
    requests: ColumnRequests,
) -> Iterator[tuple[ImputedCells, list[Caveat]]]:
    """Yield a random draw of the missing cells for each generator of `rngs`, and the point estimates for None."""
    task = imputer.create_task(frame, covariates)
    strategy = create_strategy(imputer)
    for rng, predicted in zip(rngs, strategy.iter_estimates(task, rngs), strict=True):
        estimates = _add_deduced_values(imputer, task, predicted)
        is_unsupported, caveats = _check_support(imputer, task, estimates.values, requests)
        _apply_shifts(imputer, task, estimates, requests.shift)
        if rng is not None:
            estimates = CellEstimates.from_values(estimates.values)
        cells = ImputedCells(
            columns=task.columns,
            row_indices=task.missing.row_indices,
            column_indices=task.missing.column_indices,
            values=estimates.values,
            probability=estimates.probability,
            low=estimates.low,
            high=estimates.high,
            basis=strategy.compute_basis(task) if rng is None else None,
        )
        yield cells.select_cells(~is_unsupported), caveats


def _add_deduced_values(imputer: ColumnImputer, task: ImputationTask, predicted: CellEstimates) -> CellEstimates:
    """Return estimates of all missing cells. A deduced value is certain, and a category has no interval."""
    column_indices = task.missing.column_indices
    is_categorical = np.array([column.kind in CATEGORICAL_KINDS for column in task.columns])[column_indices]
    has_probability = is_categorical | imputer.transforms.is_binary[column_indices]
    deduced_bounds = np.where(is_categorical, np.nan, task.deduced_values)
    estimates = CellEstimates(
        values=task.deduced_values.copy(),
        probability=np.where(has_probability, 1.0, np.nan),
        low=deduced_bounds,
        high=deduced_bounds.copy(),
    )
    estimates.assign_cells(~task.is_deduced, predicted)
    return estimates


def _apply_shifts(
    imputer: ColumnImputer, task: ImputationTask, estimates: CellEstimates, shift_by_name: dict[str, float]
) -> None:
    """Shift `estimates` in place, within the user's bounds. Deduced and censored cells do not move."""
    column_indices = task.missing.column_indices
    shifts = np.array([shift_by_name.get(column.name, 0.0) for column in task.columns])[column_indices]
    is_shifted = (shifts != 0) & ~task.is_deduced & ~task.missing.is_censored
    shifts = shifts[is_shifted]
    rounding_scale = 10.0 ** (_SHIFT_DIGITS - np.floor(np.log10(np.abs(shifts))))
    low, high = imputer.bounds[:, column_indices[is_shifted]]

    def shift_values(values: np.ndarray) -> np.ndarray:
        return np.clip(np.round((values + shifts) * rounding_scale) / rounding_scale, low, high)

    estimates.assign_cells(is_shifted, estimates.select_cells(is_shifted).map_values(shift_values))


def _check_support(
    imputer: ColumnImputer, task: ImputationTask, values: np.ndarray, requests: ColumnRequests
) -> tuple[np.ndarray, list[Caveat]]:
    """Return a mask of the cells that the data do not support, and the caveats on those and on extrapolated cells.

    The columns in `requests.leave` are skipped: the caller drops and counts their cells.
    """
    missing = task.missing
    names = [column.name for column in task.columns]
    is_requested = np.array([name not in requests.leave for name in names])[missing.column_indices]
    is_forced = np.array([name in requests.fill for name in names])[missing.column_indices]
    needs_support = is_requested & ~is_forced & ~task.is_deduced & ~missing.is_censored
    is_unsupported = np.zeros(len(missing), dtype=bool)

    def mark_unsupported(column_index: int, cell_mask: np.ndarray) -> int:
        """Add the column's cells in `cell_mask` to `is_unsupported`, and return how many were new."""
        cell_mask = cell_mask & (missing.column_indices == column_index) & ~is_unsupported
        is_unsupported[cell_mask] = True
        return int(cell_mask.sum())

    caveats = []
    for column_index in imputer.support.scarce_indices:
        cell_count = mark_unsupported(column_index, needs_support)
        caveats.append(Caveat(CaveatReason.TOO_FEW_VALUES, names[column_index], cell_count))

    # A condition on a level uses the row's imputed level. A condition on blanks uses the cells before imputation.
    input_matrix = task.table.matrix
    transformed_values = imputer.transforms.transform(values, missing.column_indices)
    imputed_matrix = task.table.replace_cells(missing.row_indices, missing.column_indices, transformed_values).matrix
    for rule in imputer.support.structural_missingness:
        matrix = input_matrix if rule.level is None else imputed_matrix
        matches = rule.matches_condition(matrix[missing.row_indices, rule.condition_index])
        cell_count = mark_unsupported(rule.column_index, needs_support & matches)
        condition_column = task.columns[rule.condition_index]
        level = None
        if rule.level is not None:
            codes = imputer.transforms.inverse_transform(np.array([rule.level]), np.array([rule.condition_index]))
            (level,) = condition_column.decode(codes).tolist()
        reason = CaveatReason.STRUCTURALLY_MISSING
        caveats.append(Caveat(reason, names[rule.column_index], cell_count, condition_column.name, level))

    is_extrapolated = missing.is_extrapolated & is_requested & ~is_unsupported
    for support_range in imputer.support.ranges:
        cell_count = int(np.sum(is_extrapolated & (missing.column_indices == support_range.column_index)))
        condition_name = names[support_range.condition_indices[0]]
        caveats.append(Caveat(CaveatReason.EXTRAPOLATED, names[support_range.column_index], cell_count, condition_name))
    return is_unsupported, [caveat for caveat in caveats if caveat.cell_count]
