"""The two ways to estimate missing cells, by a baseline or by the network, behind one interface."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from tabmend.impute.columns.baseline import ColumnBaseline
from tabmend.impute.columns.cell_predictor import CellPredictor
from tabmend.impute.columns.chained_equations import ChainedEquations
from tabmend.impute.columns.encoded_table import EncodedTable
from tabmend.impute.columns.estimates import CellEstimates
from tabmend.impute.columns.group_constants import find_group_wide_missing
from tabmend.impute.columns.group_effects import GroupOffsets
from tabmend.impute.columns.imputer import ColumnImputer, ImputationTask
from tabmend.impute.columns.missing_cells import MissingCells
from tabmend.impute.columns.model import ColumnModel
from tabmend.impute.completion import Basis
from tabmend.tables.kinds import CATEGORICAL_KINDS
from tabmend.tables.schema import Schema

# Relative to the column's standard deviation or, in a skewed column, to the value itself.
_SIGNIFICANT_DIGITS = 6
_LOWER_BOUND_TOLERANCE = 2e-5


class ImputationStrategy(Protocol):
    def iter_estimates(
        self, task: ImputationTask, rngs: Sequence[np.random.Generator | None]
    ) -> Iterator[CellEstimates]:
        """Yield estimates of `task.cells_to_predict` in the columns' own units.

        Each generator of `rngs` gives a random draw, and None gives the point estimates.
        """

    def compute_basis(self, task: ImputationTask) -> Basis | None:
        """Return the evidence for the point estimate of each cell of `task.missing`, if the method reports any."""


def create_strategy(imputer: ColumnImputer) -> ImputationStrategy:
    match imputer.model:
        case ColumnModel():
            return NetworkStrategy(imputer, imputer.model)
        case ColumnBaseline():
            return BaselineStrategy(imputer, imputer.model)
    raise ValueError("imputer.model is None: the imputer is not fitted.")


@dataclass(frozen=True)
class BaselineStrategy:
    """Gives point estimates only. `options.require_draw_support` rejects a request for draws."""

    imputer: ColumnImputer
    model: ColumnBaseline

    def predict(self, table: EncodedTable, missing: MissingCells) -> CellEstimates:
        values = self.model.predict(table, missing.row_indices, missing.column_indices)
        low, high = np.where(missing.is_censored, missing.ranges, self.imputer.bounds[:, missing.column_indices])
        values = _round_to_steps(np.clip(values, low, high), self.imputer.schema, missing.column_indices)
        return CellEstimates.from_values(values)

    def iter_estimates(
        self, task: ImputationTask, rngs: Sequence[np.random.Generator | None]
    ) -> Iterator[CellEstimates]:
        for _ in rngs:
            yield self.predict(task.table, task.cells_to_predict)

    def compute_basis(self, task: ImputationTask) -> None:
        return None


@dataclass(frozen=True)
class NetworkStrategy:
    imputer: ColumnImputer
    model: ColumnModel

    def predict(self, table: EncodedTable, missing: MissingCells, offsets: GroupOffsets) -> CellEstimates:
        estimates = self._create_predictor(offsets).predict(table, self._transform_ranges(missing))
        return estimates.map_values(lambda values: self._convert_to_column_values(values, missing))

    def iter_estimates(
        self, task: ImputationTask, rngs: Sequence[np.random.Generator | None]
    ) -> Iterator[CellEstimates]:
        missing = task.cells_to_predict
        uses_chain = self.model.can_fit_chained_equations(len(task.groups))
        # The chained equations fit their own random intercepts.
        needs_offsets = None in rngs or not uses_chain
        offsets = self._fit_group_offsets(task, missing) if needs_offsets else GroupOffsets()
        for rng in rngs:
            if rng is None:
                yield self.predict(task.table, missing, offsets)
                continue
            transformed = self._transform_ranges(missing)
            values = self._create_predictor(offsets).draw_values(task.table, transformed, rng)
            if uses_chain:
                values = self._run_chained_equations(task, transformed, values, rng)
            yield CellEstimates.from_values(self._convert_to_column_values(values, missing))

    def compute_basis(self, task: ImputationTask) -> Basis:
        imputer = self.imputer
        missing = task.missing
        column_indices = missing.column_indices
        unpredictable_names = {
            score.column for score in imputer.scores if not score.beats_mean and not np.isnan(score.score)
        }
        is_unpredictable = np.array([column.name in unpredictable_names for column in imputer.schema.columns])
        is_constant = np.isin(column_indices, imputer.group_constant_indices)
        has_offset = np.isin(column_indices, [entry.column_index for entry in imputer.group_variance_ratios])
        group_wide_mask = find_group_wide_missing(np.isnan(task.table.matrix), task.groups)
        is_observed_in_group = ~group_wide_mask[missing.row_indices, column_indices]
        # A cell gets the first label that applies.
        masks_by_label = {
            "as in the rest of its group": task.is_deduced & is_constant,
            "implied by the row's other columns": task.is_deduced,
            "within its bounds": missing.is_censored,
            "outside the rows that have the column": missing.is_extrapolated,
            "typical of the column": is_unpredictable[column_indices],
            "from its group and the row's other columns": has_offset & is_observed_in_group,
            "from the row's other columns": np.ones(len(missing), dtype=bool),
        }
        labels = np.array(list(masks_by_label), dtype=object)
        return Basis.from_labels(labels[np.argmax(list(masks_by_label.values()), axis=0)])

    def _create_predictor(self, offsets: GroupOffsets) -> CellPredictor:
        return CellPredictor(
            model=self.model,
            group_wide_calibration=self.imputer.group_wide_calibration,
            transforms=self.imputer.transforms,
            group_constant_indices=self.imputer.group_constant_indices,
            support_ranges=self.imputer.support.ranges,
            offsets=offsets,
        )

    def _fit_group_offsets(self, task: ImputationTask, missing: MissingCells) -> GroupOffsets:
        variance_ratios = self.imputer.group_variance_ratios
        requested_groups = {
            entry.column_index: missing.groups[missing.column_indices == entry.column_index]
            for entry in variance_ratios
        }
        return GroupOffsets.fit(self.model, task.table, task.groups, requested_groups, variance_ratios)

    def _run_chained_equations(
        self, task: ImputationTask, missing: MissingCells, initial_values: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        imputer = self.imputer
        initial_table = task.table.replace_cells(missing.row_indices, missing.column_indices, initial_values)
        # The groups get random intercepts, so the group column must not be a predictor too.
        categorical_columns = [column for column in imputer.schema.columns if column.kind in CATEGORICAL_KINDS]
        initial_table.codes[:, [column.name == imputer.group for column in categorical_columns]] = np.nan
        equations = ChainedEquations(missing, task.groups if imputer.group else None, imputer.group_constant_indices)
        return equations.draw_values(initial_table, rng)

    def _transform_ranges(self, missing: MissingCells) -> MissingCells:
        return replace(missing, ranges=self.imputer.transforms.transform(missing.ranges, missing.column_indices))

    def _convert_to_column_values(self, values: np.ndarray, missing: MissingCells) -> np.ndarray:
        """Convert `values` from the model's scale, and round and clip them to values that their columns can hold."""
        transforms = self.imputer.transforms
        column_indices = missing.column_indices
        values = transforms.inverse_transform(values, column_indices)
        numeric_stds = np.nan_to_num(self.model.scaler.standardizer.scale, posinf=1.0)
        column_stds = np.append(numeric_stds, np.ones(len(self.model.level_counts)))
        magnitudes = np.where(
            transforms.is_skewed[column_indices],
            np.fmax(np.abs(values), transforms.asinh_scales[column_indices]),
            column_stds[column_indices],
        )
        rounding_scale = 10.0 ** (_SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(magnitudes)))
        low, high = missing.ranges
        # The model's float32 rounding must not turn a drawn 0 into 0.00001.
        is_at_lower_bound = values - low < _LOWER_BOUND_TOLERANCE * magnitudes
        values = np.where(is_at_lower_bound, low, np.round(values * rounding_scale) / rounding_scale)
        values = np.where(missing.is_censored, values, transforms.round_to_levels(values, column_indices))
        return _round_to_steps(np.clip(values, low, high), self.imputer.schema, column_indices)


def _round_to_steps(values: np.ndarray, schema: Schema, column_indices: np.ndarray) -> np.ndarray:
    """Round each value to a multiple of its column's step. A step of 0 marks a continuous column."""
    steps = np.array([column.step for column in schema.columns])[column_indices]
    return np.where(steps > 0, np.round(values / np.where(steps > 0, steps, 1)) * steps, values)
