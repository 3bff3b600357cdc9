"""The stacking ensemble for ordinary columns. It holds no training rows.

The base estimators of a numeric column are, in this order: the autoencoder; a regression on the composition, if the
rows have one; the Gaussian mixtures of each config or, for many columns, two factor models; and the column mean. Each
predicts a mean and a second moment. Categorical columns use the autoencoder only.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tabmend.core.progress import track_progress
from tabmend.impute.columns.autoencoder import ColumnAutoencoder, NetworkInputs
from tabmend.impute.columns.calibration import BasePredictions, CategoryCalibrator, ColumnCalibration, NumericStacker
from tabmend.impute.columns.chained_equations import MAX_CHAINED_COLUMNS
from tabmend.impute.columns.composition_regression import CompositionRegression, fit_composition_regressions
from tabmend.impute.columns.encoded_table import WIDE_COLUMN_COUNT, CellIndices, EncodedTable
from tabmend.impute.columns.factor_analysis import FactorModel, fit_factor_models
from tabmend.impute.columns.group_effects import GroupOffsets
from tabmend.impute.columns.mixtures import (
    MAX_MIXTURE_COLUMNS,
    GaussianMixture,
    fit_mixtures,
    predict_moments_by_config,
    refine_mixtures,
)
from tabmend.impute.columns.moments import compute_mean_and_std
from tabmend.impute.columns.network_training import (
    build_network,
    choose_architecture,
    open_concurrent_executor,
    train_network,
)
from tabmend.impute.options import ComputeOptions
from tabmend.persistence.binding import NOT_STORED, stored_as
from tabmend.persistence.weights import Weights, load_weights
from tabmend.preprocessing.scaling import QuantileScaler

MAX_LEVELS = 256  # A column's rarer levels are read as missing, and never imputed.
_LEVEL_PSEUDOCOUNT = 0.01
_CELL_BATCH_SIZE = 200_000
_MIN_WEIGHT_FOR_FINE_TUNING = 0.05  # the network's mean stacking weight


class PointPredictions(NamedTuple):
    """One entry for each cell."""

    values: np.ndarray  # the mean as a z-score, or a category code
    uncertainties: np.ndarray  # the standard deviation in z-scores, or the probability of that code


class _PredictionBatch(NamedTuple):
    cell_indices: np.ndarray
    moments: np.ndarray  # (estimators, 2, the numeric ones of those cells)
    log_probabilities: np.ndarray  # (cells, levels of all categorical columns)


@stored_as("column_model")
@dataclass(eq=False)
class ColumnModel:
    scaler: QuantileScaler
    level_counts: list[int]
    architecture: dict[str, int]
    network: ColumnAutoencoder
    mixtures: list[GaussianMixture]
    effective_row_count: float  # the number of complete rows that the observed cells are equivalent to
    calibration: ColumnCalibration
    factor_models: list[FactorModel] = field(default_factory=list)
    regressions: list[CompositionRegression] = field(default_factory=list)
    training_losses: list[float] = field(default_factory=list, metadata=NOT_STORED)
    sampled_gaussian: GaussianMixture | None = field(default=None, metadata=NOT_STORED)  # see `sample_posterior`

    @classmethod
    def fit_uncalibrated(
        cls,
        training_table: EncodedTable,
        full_table: EncodedTable,
        rng: np.random.Generator,
        compute_options: ComputeOptions,
        is_fast: bool = False,
    ) -> ColumnModel:
        """Fit to `training_table`, a subset of `full_table` that sets the sizes. `is_fast` takes a third as long."""
        row_count, numeric_count = full_table.numbers.shape
        level_counts = [int(min(np.nanmax(codes) + 1, MAX_LEVELS)) for codes in full_table.codes.T]
        scaler = QuantileScaler.fit(training_table.numbers)
        factor_models = []
        if numeric_count > MAX_MIXTURE_COLUMNS:
            factor_models = fit_factor_models(scaler.transform(training_table.numbers), rng)
        covariate_count = full_table.covariates.shape[1]
        if numeric_count > WIDE_COLUMN_COUNT:
            # The network reads the factors in place of the numeric columns, and predicts only the categorical ones.
            architecture = choose_architecture(row_count, 1, covariate_count + factor_models[-1].rank)
        else:
            architecture = choose_architecture(row_count, numeric_count, covariate_count)
        calibrators = [
            CategoryCalibrator(_compute_level_frequencies(codes, level_count))
            for codes, level_count in zip(training_table.codes.T, level_counts, strict=True)
        ]
        model = cls(
            scaler=scaler,
            level_counts=level_counts,
            architecture=architecture,
            network=build_network(architecture, level_counts, seed=int(rng.integers(2**62))),
            mixtures=[],
            effective_row_count=row_count * np.mean(~np.isnan(full_table.matrix)) ** 2,
            calibration=ColumnCalibration(NumericStacker(np.zeros(0), np.zeros(0)), calibrators),
            factor_models=factor_models,
        )
        inputs = model._encode_inputs(training_table)
        model.network.fit_bin_moments(inputs)
        mixture_scores = inputs.z_scores[:, :0] if factor_models else inputs.z_scores
        with open_concurrent_executor(model.network, len(inputs.z_scores)) as submit:
            mixtures = submit(fit_mixtures, mixture_scores, *rng.spawn(1), is_fast)
            model._train_network(inputs, rng, compute_options, step_fraction=0.5 if is_fast else 1.0)
            with track_progress("Fitting mixtures", None):
                model.mixtures = mixtures.result()
        return model

    @classmethod
    def fit_fast(
        cls,
        table: EncodedTable,
        calibration_cells: CellIndices,
        rng: np.random.Generator,
        compute_options: ComputeOptions,
    ) -> ColumnModel:
        """Train a smaller ensemble without `calibration_cells`, and calibrate it on them."""
        row_indices, column_indices = calibration_cells
        order = np.argsort(row_indices, kind="stable")
        row_indices = row_indices[order]
        column_indices = column_indices[order]
        training_table = table.replace_cells(row_indices, column_indices)
        model = cls.fit_uncalibrated(training_table, table, rng, compute_options, is_fast=True)
        y_true = table.matrix[row_indices, column_indices]
        if table.is_wide:
            predictions = model.predict_base_estimators(training_table, row_indices, column_indices, y_true)
        else:
            queries = table.mask_each_cell(row_indices, column_indices)
            predictions = model.predict_base_estimators(queries, np.arange(len(y_true)), column_indices, y_true)
        model.calibration = model.fit_calibration(predictions)
        return model

    @classmethod
    def from_stored_fields(cls, network: Weights, **fields: Any) -> ColumnModel:
        """Build the autoencoder, and load its stored weights."""
        autoencoder = build_network(fields["architecture"], fields["level_counts"], seed=0)
        load_weights(autoencoder, network)
        return cls(network=autoencoder, **fields)

    def fit_regressions(
        self,
        training_table: EncodedTable,
        full_table: EncodedTable,
        groups: np.ndarray | None,
        rng: np.random.Generator,
    ) -> None:
        """Add the regressions on the composition, if the rows have one. `groups` belongs to `training_table`."""
        if self.network_predicts_numbers and training_table.covariates.shape[1]:
            inputs = self._encode_inputs(training_table)
            missing_counts = np.isnan(full_table.numbers).sum(axis=0)
            self.regressions = fit_composition_regressions(inputs, missing_counts, self.level_counts, groups, rng)

    def fit_calibration(self, predictions: BasePredictions) -> ColumnCalibration:
        calibrators = []
        for column_index, calibrator in enumerate(self.calibration.category_calibrators, self._numeric_count):
            is_modeled_level = predictions.y_true < len(calibrator.frequencies)
            cells = predictions.select_cells((predictions.column_indices == column_index) & is_modeled_level)
            log_probabilities = cells.log_probabilities[:, self.get_level_slice(column_index)]
            calibrators.append(
                CategoryCalibrator.fit(log_probabilities, cells.y_true.astype(int), calibrator.frequencies)
            )
        numeric_cells = predictions.select_cells(predictions.column_indices < self._numeric_count)
        return ColumnCalibration(NumericStacker.fit(numeric_cells, self._numeric_count), calibrators)

    def fine_tune(
        self,
        table: EncodedTable,
        groups: np.ndarray | None,
        group_wide_calibration: ColumnCalibration | None,
        rng: np.random.Generator,
        compute_options: ComputeOptions,
    ) -> None:
        """Continue training on `table`, which includes the cells that were held out."""
        self.factor_models = [model.run_em(self.scaler.transform(table.numbers), 3) for model in self.factor_models]
        inputs = self._encode_inputs(table)
        self.regressions = [regression.fit(inputs, groups) for regression in self.regressions]
        if not self._uses_network(group_wide_calibration):
            self.mixtures = refine_mixtures(self.mixtures, inputs.z_scores, rng)
            return
        with open_concurrent_executor(self.network, len(inputs.z_scores)) as submit:
            mixtures = submit(refine_mixtures, self.mixtures, inputs.z_scores, *rng.spawn(1))
            self._train_network(inputs, rng, compute_options, step_fraction=0.3, learning_rate_factor=0.4)
            self.mixtures = mixtures.result()

    def _uses_network(self, group_wide_calibration: ColumnCalibration | None) -> bool:
        """Return whether the network contributes enough to the predictions to be worth fine-tuning."""
        if self.level_counts or self.regressions or not self.mixtures:
            return True
        return any(
            calibration.numeric_stacker.weights[:, 0].mean() > _MIN_WEIGHT_FOR_FINE_TUNING
            for calibration in (self.calibration, group_wide_calibration)
            if calibration is not None
        )

    def _train_network(
        self,
        inputs: NetworkInputs,
        rng: np.random.Generator,
        compute_options: ComputeOptions,
        step_fraction: float,
        learning_rate_factor: float = 1.0,
    ) -> None:
        if self.network_predicts_numbers or self.level_counts:
            self.training_losses += train_network(
                self.network, inputs, rng, compute_options, step_fraction, learning_rate_factor
            )

    @property
    def _numeric_count(self) -> int:
        return len(self.scaler.standardizer.center)

    @property
    def network_predicts_numbers(self) -> bool:
        return self.architecture["numeric"] == self._numeric_count

    @property
    def holds_rows(self) -> bool:
        return False

    def can_fit_chained_equations(self, row_count: int) -> bool:
        """Return whether to refine draws on a table of `row_count` rows. On a small one, this model is better."""
        column_count = self._numeric_count + len(self.level_counts)
        return 2 * row_count >= self.effective_row_count and column_count <= MAX_CHAINED_COLUMNS

    def get_level_slice(self, column_index: int) -> slice:
        """Return the positions of a categorical column's levels among the levels of all columns."""
        category_index = column_index - self._numeric_count
        start = sum(self.level_counts[:category_index])
        return slice(start, start + self.level_counts[category_index])

    def predict_base_estimators(
        self,
        queries: EncodedTable,
        row_indices: np.ndarray,
        column_indices: np.ndarray,
        y_true: np.ndarray,
        offsets: GroupOffsets | None = None,
        groups: np.ndarray | None = None,
    ) -> BasePredictions:
        """Predict cells that are masked in `queries`, listed in row order. The offsets apply as in `predict`."""
        batches = list(self._iter_batches(queries, row_indices, column_indices, offsets, groups))
        is_numeric = column_indices < self._numeric_count
        numeric_moments = np.concatenate([batch.moments for batch in batches], -1)
        moments = np.zeros((len(y_true), *numeric_moments.shape[:2]))
        moments[is_numeric] = numeric_moments.transpose(2, 0, 1)
        y_true = y_true.copy()
        y_true[is_numeric] = self.scaler.transform(y_true[is_numeric], column_indices[is_numeric])
        log_probabilities = np.concatenate([batch.log_probabilities for batch in batches])
        return BasePredictions(column_indices, y_true, moments, log_probabilities, event_ids=np.arange(len(y_true)))

    def predict(
        self,
        table: EncodedTable,
        row_indices: np.ndarray,
        column_indices: np.ndarray,
        rng: np.random.Generator | None = None,
        offsets: GroupOffsets | None = None,
        groups: np.ndarray | None = None,
    ) -> PointPredictions:
        """Predict missing cells of `table`, listed in row order.

        With `rng`, a category is drawn from its distribution; otherwise it is the most probable one. `offsets` adjusts
        each cell by its entry in `groups`.
        """
        values = np.zeros(len(row_indices))
        uncertainties = np.zeros(len(row_indices))
        if not len(row_indices):
            return PointPredictions(values, uncertainties)
        for batch in self._iter_batches(table, row_indices, column_indices, offsets, groups):
            batch_columns = column_indices[batch.cell_indices]
            is_numeric = batch_columns < self._numeric_count
            cell_indices = batch.cell_indices[is_numeric]
            values[cell_indices], uncertainties[cell_indices] = self._predict_numbers(
                table, row_indices[cell_indices], batch_columns[is_numeric], batch.moments
            )
            for column_index in np.unique(batch_columns[~is_numeric]):
                in_column = batch_columns == column_index
                cell_indices = batch.cell_indices[in_column]
                values[cell_indices], uncertainties[cell_indices] = self._predict_category(
                    column_index, batch.log_probabilities[in_column, self.get_level_slice(column_index)], rng
                )
        return PointPredictions(values, uncertainties)

    def sample_posterior(self, rng: np.random.Generator) -> ColumnModel:
        """Return an approximate draw of the model from its posterior, which Rubin's rules require for each imputation.

        Only the single Gaussian has a known posterior. Predictions move and widen as its own do when it is redrawn.
        """
        if not self.mixtures:
            return self
        return replace(self, sampled_gaussian=self.mixtures[0].sample_posterior(self.effective_row_count, rng))

    def compute_quantiles(self, means: np.ndarray, stds: np.ndarray, column_indices: np.ndarray) -> np.ndarray:
        """Return the unstandardized quantiles (cells, QUANTILE_LEVELS) of predictions that are given as z-scores."""
        z_scores = means[:, None] + stds[:, None] * self.calibration.numeric_stacker.error_quantiles[column_indices]
        return self.scaler.standardizer.inverse_transform(z_scores, column_indices[:, None])

    def _predict_numbers(
        self, table: EncodedTable, row_indices: np.ndarray, column_indices: np.ndarray, moments: np.ndarray
    ) -> PointPredictions:
        means, stds = self.calibration.numeric_stacker.combine_moments(moments, column_indices)
        if self.sampled_gaussian is None:
            return PointPredictions(means, stds)
        z_scores = self.scaler.transform(table.numbers[row_indices])
        cells = np.s_[:, np.arange(len(row_indices)), column_indices]
        fitted_means, fitted_stds = compute_mean_and_std(self.mixtures[0].predict_moments(z_scores)[cells])
        sampled_means, sampled_stds = compute_mean_and_std(self.sampled_gaussian.predict_moments(z_scores)[cells])
        standardized_shifts = (sampled_means - fitted_means) / fitted_stds
        return PointPredictions(means + standardized_shifts * stds, stds * (sampled_stds / fitted_stds))

    def _predict_category(
        self, column_index: int, log_probabilities: np.ndarray, rng: np.random.Generator | None
    ) -> PointPredictions:
        calibrator = self.calibration.category_calibrators[column_index - self._numeric_count]
        probabilities = calibrator.predict_proba(log_probabilities)
        # Dividing by exponential variates makes the argmax a draw from the probabilities (the Gumbel-max trick).
        scores = probabilities if rng is None else probabilities / rng.exponential(size=probabilities.shape)
        codes = scores.argmax(axis=1)
        return PointPredictions(codes, probabilities[np.arange(len(codes)), codes])

    def _encode_inputs(self, table: EncodedTable) -> NetworkInputs:
        z_scores = self.scaler.transform(table.numbers)
        codes = np.where(table.codes < np.array(self.level_counts), table.codes, np.nan).astype(np.float32)
        covariates = table.covariates.astype(np.float32)
        if self.network_predicts_numbers:
            return NetworkInputs(z_scores, self.scaler.compute_ranks(z_scores), codes, covariates)
        factors = self.factor_models[-1].compute_posterior(z_scores).means
        placeholder = np.zeros((len(z_scores), 1), np.float32)  # A layer cannot be empty.
        return NetworkInputs(placeholder, placeholder, codes, np.hstack([covariates, factors]))

    def _iter_batches(
        self,
        table: EncodedTable,
        row_indices: np.ndarray,
        column_indices: np.ndarray,
        offsets: GroupOffsets | None,
        groups: np.ndarray | None,
    ) -> Iterator[_PredictionBatch]:
        """Yield the base estimators' predictions for consecutive rows, in at least one batch."""
        cells_per_row = self._numeric_count + len(self.level_counts) + sum(self.level_counts) // 20
        batch_size = _CELL_BATCH_SIZE // cells_per_row + 1
        unique_rows, row_positions = np.unique(row_indices, return_inverse=True)
        for start in range(0, max(len(unique_rows), 1), batch_size):
            cell_indices = np.arange(*np.searchsorted(row_positions, [start, start + batch_size]))
            batch_table = table.select_rows(unique_rows[start : start + batch_size])
            batch_rows = row_positions[cell_indices] - start
            batch_columns = column_indices[cell_indices]
            is_numeric = batch_columns < self._numeric_count
            inputs = self._encode_inputs(batch_table)
            network_moments, log_probabilities = self.network.predict(inputs)
            log_probabilities = log_probabilities[batch_rows]
            moments = self._collect_moments(
                batch_table, inputs, network_moments, batch_rows[is_numeric], batch_columns[is_numeric]
            )
            if offsets is not None and groups is not None:
                batch_groups = groups[cell_indices]
                offsets.adjust_moments(moments, batch_groups[is_numeric], batch_columns[is_numeric])
                for column_index, log_factors in offsets.categorical.items():
                    in_column = batch_columns == column_index
                    level_slice = self.get_level_slice(column_index)
                    log_probabilities[in_column, level_slice] += log_factors[batch_groups[in_column]]
            yield _PredictionBatch(cell_indices, moments, log_probabilities)

    def _collect_moments(
        self,
        table: EncodedTable,
        inputs: NetworkInputs,
        network_moments: np.ndarray,
        row_indices: np.ndarray,
        column_indices: np.ndarray,
    ) -> np.ndarray:
        """Return all base estimators' moments of the given numeric cells, with the shape (estimators, 2, cells)."""
        unique_rows, row_positions = np.unique(row_indices, return_inverse=True)
        moments = []
        if self.network_predicts_numbers:
            z_scores = inputs.z_scores[unique_rows]
            moments.append(network_moments[:, row_indices, column_indices])
        else:
            z_scores = self.scaler.transform(table.numbers[unique_rows])
        if self.regressions:
            # A column without a regression repeats the network's prediction in its position.
            regression_moments = network_moments[:, row_indices, column_indices]
            for regression in self.regressions:
                in_column = column_indices == regression.column_index
                regression_moments[:, in_column] = regression.predict_moments(
                    inputs.select_rows(row_indices[in_column])
                )
            moments.append(regression_moments)
        joint_moments = predict_moments_by_config(self.mixtures, z_scores)
        joint_moments += [model.predict_moments(z_scores) for model in self.factor_models]
        moments += [row_moments[:, row_positions, column_indices] for row_moments in joint_moments]
        column_mean_moments = np.array([np.zeros(len(row_indices)), np.ones(len(row_indices))])
        return np.array([*moments, column_mean_moments])


def _compute_level_frequencies(codes: np.ndarray, level_count: int) -> np.ndarray:
    counts = np.bincount(codes[codes < level_count].astype(int), minlength=level_count) + _LEVEL_PSEUDOCOUNT
    return counts / counts.sum()
