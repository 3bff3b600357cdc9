"""Cross-validated fitting of a ColumnImputer.

Each fold of the masking plan trains a model without its masked cells, and predicts them. Those predictions give the
reported scores and the network's calibration. The final model then uses all observed cells.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tabmend.impute.columns.baseline import ColumnBaseline
from tabmend.impute.columns.calibration import BasePredictions
from tabmend.impute.columns.encoded_table import EncodedTable, group_cells_by_column
from tabmend.impute.columns.estimates import CellEstimates
from tabmend.impute.columns.group_constants import propagate_group_values
from tabmend.impute.columns.group_effects import GroupOffsets, find_group_dependent_columns
from tabmend.impute.columns.imputer import ColumnImputer
from tabmend.impute.columns.masking import ColumnMaskingPlan, MaskingFold
from tabmend.impute.columns.missing_cells import MissingCells
from tabmend.impute.columns.model import ColumnModel
from tabmend.impute.columns.ranges import compute_column_ranges, compute_observed_ranges, create_infinite_ranges
from tabmend.impute.columns.strategies import BaselineStrategy, NetworkStrategy
from tabmend.impute.columns.support import ColumnSupport
from tabmend.impute.columns.transforms import ColumnTransforms
from tabmend.impute.columns.validation import ColumnScore, MissingCounts, ValidationCells, score_column
from tabmend.impute.methods import METHODS
from tabmend.impute.options import ImputeOptions
from tabmend.stats.cross_fit import cross_calibrate, cross_fit
from tabmend.tables.kinds import CATEGORICAL_KINDS

# Takes masks of a fold's cells to calibrate on and to predict, and returns estimates in the columns' own units.
type _FoldPredictor = Callable[[np.ndarray, np.ndarray], CellEstimates]


def fit_column_imputer(
    frame: pd.DataFrame, plan: ColumnMaskingPlan, covariates: np.ndarray, options: ImputeOptions
) -> ColumnImputer:
    """Fit and score `options.method`. `covariates` encodes each row's composition, and may have no columns."""
    fitter_class = _NetworkFitter if METHODS[options.method].is_network else _BaselineFitter
    return fitter_class(frame, plan, covariates, options).fit()


@dataclass(frozen=True)
class _FoldData:
    fold: MaskingFold
    masked_table: EncodedTable  # all rows, without the held-out cells
    train_indices: np.ndarray  # the rows that are not held out entirely
    training_table: EncodedTable  # those rows of `masked_table`
    queries: EncodedTable
    missing: MissingCells  # the scored cells, with their rows in `queries`
    y_true: np.ndarray
    needs_prediction: np.ndarray  # False for a group constant that another row of its group still has


class _Fitter(ABC):
    """The cross-validation that all methods share. A subclass fits the models."""

    def __init__(
        self, frame: pd.DataFrame, plan: ColumnMaskingPlan, covariates: np.ndarray, options: ImputeOptions
    ) -> None:
        self.plan = plan
        self.options = options
        columns = plan.schema.columns
        user_bounds = compute_column_ranges(columns, create_infinite_ranges(len(columns)), options.bounds)
        self.imputer = ColumnImputer(
            plan.schema,
            ranges=compute_column_ranges(columns, compute_observed_ranges(plan.matrix), options.bounds),
            transforms=ColumnTransforms.create_identity(len(columns)),
            group=plan.group,
            group_wide_indices=np.flatnonzero(plan.group_wide_mask.any(axis=0)).tolist(),
            user_bounds=user_bounds,
        )
        self.table = EncodedTable.from_matrix(self._fit_preprocessing(frame), plan.schema, covariates)

    @abstractmethod
    def _fit_preprocessing(self, frame: pd.DataFrame) -> np.ndarray:
        """Fit the parts of the imputer that precede its model, and return the matrix that the model is trained on."""

    @abstractmethod
    def _fit_fold_model(self, data: _FoldData) -> _FoldPredictor: ...

    @abstractmethod
    def _fit_final_model(self) -> None:
        """Set the imputer's model. The scores are complete, so it may use every observed cell."""

    def fit(self) -> ColumnImputer:
        if self.plan.new_group_fold is not None:
            new_group_cells = self._evaluate_fold(self.plan.new_group_fold)
            self.imputer.new_group_scores = self._score_columns(
                new_group_cells, group_wide_mask=np.zeros_like(self.plan.group_wide_mask)
            )
        validation_cells = ValidationCells.concatenate(cross_fit(self._evaluate_fold, self.plan.folds))
        self.imputer.scores = self._score_columns(validation_cells, self.plan.group_wide_mask)
        self._fit_final_model()
        return self.imputer

    def _propagate_group_constants(self, table: EncodedTable) -> EncodedTable:
        matrix = propagate_group_values(table.matrix, self.plan.groups, self.imputer.group_constant_indices)
        return EncodedTable.from_matrix(matrix, self.plan.schema, table.covariates)

    def _prepare_fold(self, fold: MaskingFold) -> _FoldData:
        masked_table = self._propagate_group_constants(self.table.replace_cells(*np.nonzero(fold.held_out_mask)))
        train_indices = np.flatnonzero(~fold.held_out_mask.all(axis=1))
        training_table = masked_table.select_rows(train_indices)
        queries, query_indices = self.plan.build_queries(self._propagate_group_constants(self.table), fold)
        ranges = self.imputer.transforms.inverse_transform(compute_observed_ranges(training_table.matrix))
        missing = MissingCells.from_indices(fold.row_indices, fold.column_indices, ranges, self.plan.groups)
        return _FoldData(
            fold,
            masked_table,
            train_indices,
            training_table,
            queries,
            missing=replace(missing, row_indices=query_indices, is_group_wide=fold.is_group_wide),
            y_true=self.table.matrix[fold.row_indices, fold.column_indices],
            needs_prediction=np.isnan(masked_table.matrix[fold.row_indices, fold.column_indices]),
        )

    def _evaluate_fold(self, fold: MaskingFold) -> ValidationCells:
        """Fit a model without the fold's cells, and predict each half of them with a calibration on the other half."""
        data = self._prepare_fold(fold)
        predict_cells = self._fit_fold_model(data)
        # A group constant is copied from another row of its group, as it would be for a real missing value.
        copied_values = data.masked_table.matrix[fold.row_indices, fold.column_indices]

        def predict_half(in_half: np.ndarray) -> np.ndarray:
            """Return the estimates and the interval ends on the model's scale, with the shape (3, cells in half)."""
            cell_mask = in_half & data.needs_prediction
            estimates = predict_cells(~in_half & data.needs_prediction, cell_mask)
            results = np.tile(copied_values, (3, 1))
            results[:, cell_mask] = self.imputer.transforms.transform(
                np.array([estimates.values, estimates.low, estimates.high]), fold.column_indices[cell_mask]
            )
            return results[:, in_half]

        # The cells of a masked group stay together. Single cells alternate between the halves within each column.
        ranks_by_column = np.argsort(np.argsort(fold.column_indices, kind="stable"))
        units = np.where(fold.is_group_wide, -1 - data.missing.groups, ranks_by_column)
        y_pred, low, high = cross_calibrate(units, predict_half)
        return ValidationCells(
            column_indices=fold.column_indices,
            groups=data.missing.groups,
            is_group_wide=fold.is_group_wide,
            y_true=data.y_true,
            y_pred=y_pred,
            y_baseline=self._compute_means_or_modes(data.training_table.matrix)[fold.column_indices],
            low=low,
            high=high,
        )

    @property
    def _is_discrete(self) -> np.ndarray:
        is_categorical = [column.kind in CATEGORICAL_KINDS for column in self.plan.schema.columns]
        return self.imputer.transforms.is_binary | is_categorical

    def _compute_means_or_modes(self, matrix: np.ndarray) -> np.ndarray:
        centers = np.nanmean(matrix, axis=0)
        for column_index in np.flatnonzero(self._is_discrete):
            values = matrix[:, column_index]
            levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
            centers[column_index] = levels[counts.argmax()]
        return centers

    def _score_columns(self, cells: ValidationCells, group_wide_mask: np.ndarray) -> list[ColumnScore]:
        """Score each column. Its missing values in `group_wide_mask` count as group-wide, and the others as single."""
        columns = self.plan.schema.columns
        is_discrete = self._is_discrete
        is_skewed = self.imputer.transforms.is_skewed
        interval_rng = None if self.table.is_wide else self.plan.rng
        scores = []
        for column_index, cell_indices in enumerate(group_cells_by_column(cells.column_indices, len(columns))):
            name = columns[column_index].name
            if name == self.plan.group:
                continue
            is_group_wide = group_wide_mask[:, column_index]
            missing_counts = MissingCounts(
                single_cells=int(np.isnan(self.plan.matrix[:, column_index]).sum() - is_group_wide.sum()),
                group_wide_cells=int(is_group_wide.sum()),
                groups=len(np.unique(self.plan.groups[is_group_wide])),
            )
            column_cells = cells.select_cells(cell_indices)
            score = score_column(name, is_discrete[column_index], column_cells, missing_counts, interval_rng)
            scores.append(replace(score, on_logs=bool(is_skewed[column_index])))
        return scores


class _BaselineFitter(_Fitter):
    def _fit_preprocessing(self, frame: pd.DataFrame) -> np.ndarray:
        return self.plan.matrix

    def _fit_fold_model(self, data: _FoldData) -> _FoldPredictor:
        strategy = BaselineStrategy(self.imputer, ColumnBaseline.fit(self.options.method, data.training_table))
        return lambda _, cell_mask: strategy.predict(data.queries, data.missing.select_cells(cell_mask))

    def _fit_final_model(self) -> None:
        self.imputer.model = ColumnBaseline.fit(self.options.method, self.table)


class _NetworkFitter(_Fitter):
    _model: ColumnModel  # of the latest fold

    def __init__(
        self, frame: pd.DataFrame, plan: ColumnMaskingPlan, covariates: np.ndarray, options: ImputeOptions
    ) -> None:
        super().__init__(frame, plan, covariates, options)
        self._out_of_fold_predictions: list[BasePredictions] = []

    def _fit_preprocessing(self, frame: pd.DataFrame) -> np.ndarray:
        imputer = self.imputer
        matrix = self.plan.matrix
        columns = self.plan.schema.columns
        missing = imputer.find_missing_cells(frame, matrix)
        censored = missing.select_cells(missing.is_censored)
        bounded_indices = set(np.flatnonzero(np.isfinite(imputer.bounds).any(axis=0)).tolist())
        continuous_indices = bounded_indices | set(censored.column_indices.tolist())
        imputer.transforms = ColumnTransforms.fit(matrix, columns, continuous_indices)
        transformed = imputer.transforms.transform(matrix)
        imputer.means_and_stds = np.array([np.nanmean(transformed, axis=0), np.nanstd(transformed, axis=0)])

        # If a column has values beyond a detection limit, its missing values may lie there too.
        column_lows, column_highs = imputer.ranges
        censored_lows, censored_highs = censored.ranges
        lower_bounds, upper_bounds = imputer.bounds[:, censored.column_indices]
        np.minimum.at(column_lows, censored.column_indices, np.maximum(censored_lows, lower_bounds))
        np.maximum.at(column_highs, censored.column_indices, np.minimum(censored_highs, upper_bounds))

        training_matrix = imputer.encode_with_placeholders(matrix, missing)
        imputer.group_constant_indices = self.plan.group_constant_indices
        groups = imputer.encode_groups(frame)
        propagated = propagate_group_values(training_matrix, groups, imputer.group_constant_indices)
        imputer.support = ColumnSupport.fit(propagated, columns, groups, imputer.group, bounded_indices)
        return training_matrix

    def _fit_fold_model(self, data: _FoldData) -> _FoldPredictor:
        rng = self.plan.rng
        missing = data.missing
        self._model = ColumnModel.fit_uncalibrated(data.training_table, self.table, rng, self.options.compute_options)
        self._model.fit_regressions(data.training_table, self.table, self._select_groups(data.train_indices), rng)
        offsets = self._fit_group_offsets(data)
        predictions = self._model.predict_base_estimators(
            data.queries, missing.row_indices, missing.column_indices, data.y_true, offsets, missing.groups
        )
        # A negative id marks a masked group, and any other the row of a single cell.
        event_ids = np.where(missing.is_group_wide, -1 - missing.groups, data.fold.row_indices)
        predictions = predictions._replace(event_ids=event_ids)
        if data.fold is not self.plan.new_group_fold:
            self._out_of_fold_predictions.append(predictions.select_cells(data.needs_prediction))
        strategy = NetworkStrategy(self.imputer, self._model)

        def predict_cells(calibration_mask: np.ndarray, cell_mask: np.ndarray) -> CellEstimates:
            self._calibrate_model(predictions.select_cells(calibration_mask))
            return strategy.predict(data.queries, missing.select_cells(cell_mask), offsets)

        return predict_cells

    def _fit_final_model(self) -> None:
        """Calibrate the last fold's model on all folds, and fine-tune it on all cells."""
        self._calibrate_model(BasePredictions.concatenate(self._out_of_fold_predictions))
        self._model.fine_tune(
            self._propagate_group_constants(self.table),
            self._select_groups(slice(None)),
            self.imputer.group_wide_calibration,
            self.plan.rng,
            self.options.compute_options,
        )
        self.imputer.model = self._model

    def _select_groups(self, row_indices: np.ndarray | slice) -> np.ndarray | None:
        """Return the groups of these rows, or None if every row of the table is its own group."""
        groups = self.plan.groups
        return groups[row_indices] if groups.max() + 1 < len(groups) else None

    def _fit_group_offsets(self, data: _FoldData) -> GroupOffsets:
        """Fit the offsets for the fold's cells, and store their variance ratios in the imputer."""
        if self.plan.group is None or self.table.is_wide:
            return GroupOffsets()
        requested_groups = {
            column_index: data.missing.groups[data.missing.column_indices == column_index]
            for column_index in find_group_dependent_columns(data.masked_table, self.plan.groups)
            if column_index not in self.imputer.group_constant_indices
            and self.plan.schema.columns[column_index].name != self.plan.group
        }
        offsets = GroupOffsets.fit(self._model, data.masked_table, self.plan.groups, requested_groups)
        self.imputer.group_variance_ratios = offsets.variance_ratios
        return offsets

    def _calibrate_model(self, predictions: BasePredictions) -> None:
        """Calibrate single cells and group-wide cells separately: the latter have larger errors."""
        is_group_wide = predictions.event_ids < 0
        self._model.calibration = self._model.fit_calibration(predictions.select_cells(~is_group_wide))
        self.imputer.group_wide_calibration = (
            self._model.fit_calibration(predictions.select_cells(is_group_wide)) if is_group_wide.any() else None
        )
