"""Deciding which of a row's outlying measurements are erroneous, and attributing a cause to each."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tabmend.check.cells.measurement_model import MAX_INLIER_RESIDUAL, MIN_REPAIR_ODDS, MeasurementModel
from tabmend.check.cells.swaps import format_swap_reason
from tabmend.check.detections import Cause, FlaggedCell
from tabmend.core.text import format_list
from tabmend.tables.schema import Column

_SWAP_PRIOR = 0.1  # the fraction of errors that are swaps
_MIN_PRIORITY_MARGIN = 4.0  # in squared standard deviations
_MAX_SHIFTS_PER_ROW = 2
_COLUMNS_PER_EXTRA_SHIFT = 100


class _Explanation(NamedTuple):
    changes: dict[int, float]  # expected values by column index
    cause: Cause
    reason: str
    strength: float
    priority: float  # of two columns that predict each other, the one further from its own center is erroneous


@dataclass(frozen=True)
class CauseFinder:
    """In its private methods, `row` is a matrix of one row."""

    models: dict[int, MeasurementModel]  # by column index
    columns: list[Column]
    table_positions: np.ndarray  # of the columns in the user's table

    def flag_row(self, row_index: int, values: np.ndarray, outlier_indices: list[int]) -> list[FlaggedCell]:
        """Return the erroneous cells among the columns `outlier_indices` of a row with these `values`."""
        cells = [
            FlaggedCell(
                row_index, self.columns[index], value, explanation.cause, explanation.strength, explanation.reason
            )
            for explanation in self._select_explanations(values[None].copy(), outlier_indices)
            for index, value in explanation.changes.items()
        ]
        shift_count = sum(cell.cause is Cause.DECIMAL_SHIFT for cell in cells)
        if shift_count <= _MAX_SHIFTS_PER_ROW + len(self.models) // _COLUMNS_PER_EXTRA_SHIFT:
            return cells
        # So many decimal shifts in one row more probably indicate an unusual sample, such as a blank.
        return [replace(cell, cause=Cause.UNKNOWN) if cell.cause is Cause.DECIMAL_SHIFT else cell for cell in cells]

    def _select_explanations(self, row: np.ndarray, outlier_indices: list[int]) -> list[_Explanation]:
        """An error makes the cells that it predicts outliers too, so mask the best candidate and reassess those."""
        pending = {index: explanation for index in outlier_indices if (explanation := self._explain_cell(row, index))}
        selected = []
        while pending:
            best = max(pending.values(), key=lambda candidate: (candidate.cause.is_repairable, candidate.priority))
            row[0, list(best.changes)] = np.nan
            for index in [index for index in pending if self._depends_on(index, best)]:
                alternative = pending.pop(index)
                if explanation := self._explain_cell(row, index):
                    pending[index] = explanation
                elif _is_ambiguous(best, alternative):
                    best = best._replace(cause=Cause.CONTRADICTION, reason=self._format_conflict_reason([index]))
            selected.append(best)
        return selected

    def _depends_on(self, index: int, explanation: _Explanation) -> bool:
        return not explanation.changes.keys().isdisjoint([index, *self.models[index].regression.predictor_indices])

    def _format_conflict_reason(self, indices: list[int]) -> str:
        return "does not fit " + format_list((self.columns[index].name for index in indices), 3)

    def _explain_cell(self, row: np.ndarray, index: int) -> _Explanation | None:
        model = self.models[index]
        residuals = model.regression.compute_residuals(row)
        p_value = model.compute_p_values(residuals)[0]
        if p_value >= model.screening_level:
            return None
        value = row[0, index]
        strength = 1 + max(np.log10(model.significance_level / (p_value + 1e-300)), 0) ** 0.5
        for adjacent_index in np.flatnonzero(np.abs(self.table_positions - self.table_positions[index]) == 1).tolist():
            if adjacent_index in self.models and self._are_swapped(row, index, adjacent_index):
                pair = sorted([index, adjacent_index], key=self.table_positions.__getitem__)
                reason = format_swap_reason(*(self.columns[pair_index].name for pair_index in pair))
                changes = {index: row[0, adjacent_index], adjacent_index: value}
                return _Explanation(changes, Cause.ADJACENT_COLUMN, reason, strength, priority=np.inf)

        prediction = model.regression.predict(row)
        z_score = model.scale.transform(row[:, index])[0]
        is_significant = p_value < model.significance_level
        if repair := model.find_conversion(value, prediction):
            repaired_value, conversion = repair
            # The column's name supports a unit. A power of ten fits too many values to justify a weaker test.
            if is_significant or conversion.cause is Cause.WRONG_UNIT:
                priority = z_score**2 - model.scale.transform(np.array(repaired_value)) ** 2
                return _Explanation({index: repaired_value}, conversion.cause, conversion.reason, strength, priority)
        if p_value >= model.significance_level or value in model.recurring_outliers:
            return None

        changes = {index: model.scale.inverse_transform(prediction.mean[0])}
        priority = z_score**2 + 4 * np.log(abs(residuals[0]))
        predictors = [predictor for predictor in model.regression.predictor_indices if not np.isnan(row[0, predictor])]
        if predictors and abs(z_score) < MAX_INLIER_RESIDUAL:
            reason = self._format_conflict_reason(predictors)
            return _Explanation(changes, Cause.CONTRADICTION, reason, strength, priority)
        reason = f"far {'above' if z_score > 0 else 'below'} the column's usual values"
        return _Explanation(changes, Cause.UNKNOWN, reason, strength, priority)

    def _are_swapped(self, row: np.ndarray, index: int, adjacent_index: int) -> bool:
        pair = [index, adjacent_index]
        models = {pair_index: self.models[pair_index] for pair_index in pair}
        if np.isnan(row[0, adjacent_index]):
            return False
        if any(model.scale.is_point_mass(row[0, pair]).any() for model in models.values()):
            return False
        swapped_row = row.copy()
        swapped_row[:, pair] = row[:, pair[::-1]]
        if any(model.scale.is_extreme(swapped_row[:, pair_index])[0] for pair_index, model in models.items()):
            return False
        if any(
            abs(model.regression.compute_residuals(swapped_row)[0]) > MAX_INLIER_RESIDUAL for model in models.values()
        ):
            return False
        # If the adjacent value is unremarkable in its own column, this cell alone may be erroneous.
        if abs(models[adjacent_index].regression.compute_residuals(_mask_column(row, index))[0]) < 2:
            return False
        prior = _SWAP_PRIOR * models[index].error_prior
        swapped_density = self._compute_joint_density(swapped_row, index, adjacent_index)
        return prior * swapped_density > MIN_REPAIR_ODDS * self._compute_joint_density(row, index, adjacent_index)

    def _compute_joint_density(self, row: np.ndarray, index: int, adjacent_index: int) -> float:
        """Return p(adjacent cell | rest of the row) * p(cell | adjacent cell, rest of the row)."""
        model = self.models[index]
        adjacent_model = self.models[adjacent_index]
        adjacent_prediction = adjacent_model.regression.predict(_mask_column(row, index))
        marginal = adjacent_model.compute_densities(row[:, adjacent_index], adjacent_prediction)
        conditional = model.compute_densities(row[:, index], model.regression.predict(row))
        return float((marginal * conditional)[0])


def _mask_column(matrix: np.ndarray, column_index: int) -> np.ndarray:
    masked = matrix.copy()
    masked[:, column_index] = np.nan
    return masked


def _is_ambiguous(best: _Explanation, alternative: _Explanation) -> bool:
    """Return whether repairing a different cell is about as plausible, so that the erroneous one is unidentifiable."""
    return (
        best.changes.keys().isdisjoint(alternative.changes)
        and best.cause.is_repairable
        and alternative.cause.is_repairable
        and best.priority < alternative.priority + _MIN_PRIORITY_MARGIN
    )
