"""Cross-validated training of the composition model.

Each fold trains networks without its holdout units, masks cells of those units, and predicts them with the networks and
with the baselines. The final model is the ensemble of the folds' networks, calibrated on all out-of-fold predictions.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tabmend.impute.baseline import BaselineImputer
from tabmend.impute.formulations.baselines import (
    RESIDUAL_BASELINES,
    compute_typical_fractions,
    predict_baseline_proportions,
)
from tabmend.impute.formulations.calibration import CompositionCalibration
from tabmend.impute.formulations.compositions import Compositions
from tabmend.impute.formulations.distributions import ProportionDistributions
from tabmend.impute.formulations.estimates import FractionEstimates
from tabmend.impute.formulations.masking import MaskedCompositions, MissingnessModel
from tabmend.impute.formulations.model import CompositionModel
from tabmend.impute.formulations.neighbors import CompositionIndex
from tabmend.impute.formulations.networks import CompositionNetworks
from tabmend.impute.formulations.validation import (
    IngredientValidation,
    MissingCellMoments,
    OutOfFoldPredictions,
    score_predictions,
)
from tabmend.impute.methods import ImputationMethod
from tabmend.impute.options import ComputeOptions
from tabmend.stats.cross_fit import cross_calibrate, cross_fit
from tabmend.stats.folds import create_fold_masks
from tabmend.stats.neighbors import NeighborExclusions
from tabmend.stats.score_interval import MIN_SCORED_CELLS

COLUMN_BASELINES = ("zero", "mean", "knn")
# Totals over all folds. The number of groups applies if cells are missing group-wide, and otherwise that of rows.
_TARGET_TEST_GROUPS = 150
_TARGET_TEST_ROWS = 100
_LARGE_TABLE_TEST_ROWS = 250
_MIN_MASKED_ROWS = 600
_MAX_MASKED_ROWS = 3000
_MAX_KNN_PAIRS = 6e7  # masked rows × training rows


class FoldResult(NamedTuple):
    """The predictions for one fold's masked rows. The last axis of each array is the missing cells."""

    masked: MaskedCompositions
    distributions: ProportionDistributions | None  # None for a baseline method
    baseline_proportions: np.ndarray  # of RESIDUAL_BASELINES
    baseline_fractions: dict[str, np.ndarray]  # of COLUMN_BASELINES and of a selected baseline method
    column_means: np.ndarray


@dataclass(eq=False)
class CompositionTrainer:
    index: CompositionIndex  # of all rows
    unbounded_mask: np.ndarray  # the stored cells that are missing, and are neither bounded nor a balance
    missingness: MissingnessModel
    totals: np.ndarray
    has_total: bool
    is_closed: bool  # whether every row reaches its total
    trainable_mask: np.ndarray  # the rows that the folds may train on
    scorable_mask: np.ndarray  # the rows whose cells may be masked for validation
    method: ImputationMethod
    compute_options: ComputeOptions
    rng: np.random.Generator

    @property
    def holds_out_groups(self) -> bool:
        return self.index.compositions.holdout_unit_count < len(self.index.compositions)

    def fit_without_validation(self) -> CompositionModel | BaselineImputer:
        networks = self._fit_networks(self.index, step_factor=1.0)
        if networks is None:
            return BaselineImputer.fit(self.method.name, self.index.compositions.fractions)
        return CompositionModel(self.index, [networks], self.has_total)

    def fit(self, score_new_groups: bool) -> tuple[CompositionModel | BaselineImputer, IngredientValidation | None]:
        """Return the model and its validation scores, which are None if the table is too small.

        With `score_new_groups`, the masked rows are also predicted without any held-out row as a neighbor.
        """
        compositions = self.index.compositions
        test_masks = self._create_test_masks()
        if not test_masks:
            return self.fit_without_validation(), None
        masked_row_count = max(min(_MAX_MASKED_ROWS, _MAX_KNN_PAIRS / len(compositions)), _MIN_MASKED_ROWS)
        base_estimators: list[CompositionNetworks] = []
        new_group_folds: list[FoldResult] = []

        def evaluate_fold(test_mask: np.ndarray) -> FoldResult:
            training = compositions.select_rows(np.flatnonzero(self.trainable_mask & ~test_mask))
            training_index = CompositionIndex(training, self.index.solves_by_subtraction)
            # The members of an ensemble need less training than a single model.
            networks = self._fit_networks(training_index, step_factor=len(test_masks) ** -0.5)
            if networks is not None:
                base_estimators.append(networks)
            masked = self.missingness.mask_for_validation(
                compositions, test_mask & self.scorable_mask, masked_row_count / len(test_masks), self.rng
            )
            fold = self._predict_fold(masked, masked.source_rows, self.index, training, networks)
            if score_new_groups:
                self_indices = np.full(len(masked.source_rows), -1)
                new_group_folds.append(self._predict_fold(masked, self_indices, training_index, training, networks))
            return fold

        folds = cross_fit(evaluate_fold, test_masks)
        model: CompositionModel | BaselineImputer
        if base_estimators:
            uncalibrated = CompositionModel(self.index, base_estimators, self.has_total)
            distributions = uncalibrated.predict(compositions, np.arange(len(compositions)))
            model = replace(uncalibrated, calibration=self._fit_calibration(folds))
        else:
            distributions = None
            model = self.fit_without_validation()

        mean, variance = self._compute_moments(compositions, distributions)
        target_cells = np.flatnonzero(self.unbounded_mask[compositions.missing_mask])
        target_moments = MissingCellMoments.from_compositions(
            compositions, target_cells, compositions.groups, mean, variance, self.totals
        )
        validation = score_predictions(self._collect_predictions(folds), target_moments, self.rng)
        if validation is None:
            return model, None
        if score_new_groups and (new := score_predictions(self._collect_predictions(new_group_folds), None, self.rng)):
            validation = replace(validation, new_group_scores=new.scores)
        return model, replace(validation, rounds=len(folds))

    def _create_test_masks(self) -> list[np.ndarray]:
        """Return a mask of the held-out rows for each fold; none if there are too few amounts to score."""
        compositions = self.index.compositions
        if compositions.used_counts[self.scorable_mask].sum() < MIN_SCORED_CELLS:
            return []
        rows_per_unit = len(compositions) / (compositions.holdout_units.max() + 1)
        unit_count = _TARGET_TEST_GROUPS if self.missingness.is_group_wide else _TARGET_TEST_ROWS / rows_per_unit
        # A large table can hold out more than the target without needing another fold.
        test_row_count = min(_LARGE_TABLE_TEST_ROWS + len(compositions) / 30, len(compositions) / 6)
        unit_count = max(unit_count, test_row_count / rows_per_unit)
        test_masks = create_fold_masks(compositions.holdout_units, int(np.ceil(unit_count)))
        has_amounts = self.trainable_mask & (compositions.used_counts > 0)
        return [test_mask for test_mask in test_masks if (has_amounts & ~test_mask).any()]

    def _fit_networks(self, index: CompositionIndex, step_factor: float) -> CompositionNetworks | None:
        """Return None for a baseline method."""
        if not self.method.is_network:
            return None
        return CompositionNetworks.fit(index, self.missingness, step_factor, self.rng, self.compute_options)

    def _predict_fold(
        self,
        masked: MaskedCompositions,
        self_indices: np.ndarray,
        index: CompositionIndex,
        training: Compositions,
        networks: CompositionNetworks | None,
    ) -> FoldResult:
        """Parameters are fitted to `training`. Neighbors come from `index`, except rows that hold the masked values."""
        queries = masked.compositions
        exclusions = NeighborExclusions(
            row_indices=self_indices,
            query_groups=np.where(queries.in_series, queries.groups, -1),
            reference_groups=index.compositions.groups,
        )
        baseline_names = list(COLUMN_BASELINES)
        if networks is None and self.method.name not in baseline_names:
            baseline_names.append(self.method.name)
        baseline_fractions = {}
        for name in baseline_names:
            baseline = BaselineImputer.fit(name, training.fractions)
            if baseline.training_rows is not None:
                baseline = replace(baseline, training_rows=index.compositions.fractions)
            baseline_fractions[name] = baseline.predict(queries.fractions, exclusions)
        typical = compute_typical_fractions(training)
        return FoldResult(
            masked=masked,
            distributions=None if networks is None else networks.predict(queries, self_indices, index),
            baseline_proportions=predict_baseline_proportions(queries, self_indices, index, typical, self.has_total),
            baseline_fractions=baseline_fractions,
            column_means=typical.mean[queries.missing_columns],
        )

    def _fit_calibration(self, folds: list[FoldResult], cell_mask: np.ndarray | bool = True) -> CompositionCalibration:
        """Fit to the missing cells of `folds` that were masked and are in `cell_mask`."""
        masked = MaskedCompositions.concatenate([fold.masked for fold in folds])
        parameters = np.hstack([fold.distributions for fold in folds if fold.distributions is not None])
        return CompositionCalibration.fit(
            compositions=masked.compositions,
            y_true=np.where(cell_mask, masked.y_true, np.nan),
            distributions=ProportionDistributions(*parameters),
            baseline_proportions=np.hstack([fold.baseline_proportions for fold in folds]),
            rounding_error=self.index.rounding_error,
        )

    def _build_estimates(self, compositions: Compositions, distributions: ProportionDistributions) -> FractionEstimates:
        closed_mask = np.full(len(compositions), self.is_closed)
        return FractionEstimates(compositions, distributions, self.index.rounding_error, closed_mask)

    def _compute_moments(
        self, compositions: Compositions, distributions: ProportionDistributions | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and variance of each missing fraction, by which masked and real events are matched.

        Without `distributions`, an equal split of the residual total still distinguishes large and uncertain events.
        """
        if distributions is not None:
            estimates = self._build_estimates(compositions, distributions)
            return estimates.point_estimates, estimates.compute_variance()
        missing_counts = compositions.missing_counts[compositions.missing_rows]
        mean = np.maximum(compositions.residual_totals[compositions.missing_rows], 0) / missing_counts
        return mean, mean**2 * (missing_counts - 1) / 2

    def _summarize_fold(self, fold: FoldResult) -> np.ndarray:
        """Return (4, missing cells): the point estimate, the variance, and the interval's lower and upper end.

        Each half of the holdout units is calibrated on the other half. The variance is not calibrated, so that it is
        comparable with that of the real missing cells.
        """
        compositions = fold.masked.compositions
        distributions = fold.distributions
        mean, variance = self._compute_moments(compositions, distributions)
        if distributions is None:
            return np.vstack([mean, variance, np.full((2, len(mean)), np.nan)])

        def predict_half(half_mask: np.ndarray) -> np.ndarray:
            calibration = self._fit_calibration([fold], ~half_mask)
            calibrated = calibration.apply(compositions, distributions, fold.baseline_proportions)
            estimates = self._build_estimates(compositions, calibrated)
            return np.array([estimates.point_estimates, variance, *estimates.compute_interval()])[:, half_mask]

        return cross_calibrate(compositions.holdout_units[compositions.missing_rows], predict_half)

    def _collect_predictions(self, folds: list[FoldResult]) -> OutOfFoldPredictions:
        masked = MaskedCompositions.concatenate([fold.masked for fold in folds])
        compositions = masked.compositions
        y_true = masked.y_true
        mean, variance, low, high = np.hstack([self._summarize_fold(fold) for fold in folds])
        is_covered = np.where(np.isnan(low), np.nan, (low <= y_true) & (y_true <= high + 1e-12))

        # For a baseline method, the loop replaces `mean` by its predictions, which remain the first entry.
        fractions_by_method = {self.method.name: mean}
        residual_totals = np.maximum(compositions.residual_totals, 0)[compositions.missing_rows]
        residual_baselines = np.hstack([fold.baseline_proportions for fold in folds]) * residual_totals
        fractions_by_method.update(zip(RESIDUAL_BASELINES, residual_baselines, strict=True))
        for name in folds[0].baseline_fractions:
            fractions_by_method[name] = np.concatenate([fold.baseline_fractions[name] for fold in folds])

        cells = np.flatnonzero(~np.isnan(y_true))
        rows = compositions.missing_rows[cells]
        totals = self.totals[masked.source_rows]
        return OutOfFoldPredictions(
            moments=MissingCellMoments.from_compositions(
                compositions, cells, compositions.series, mean, variance, totals
            ),
            y_true=y_true[cells] * totals[rows],
            predictions={name: fractions[cells] * totals[rows] for name, fractions in fractions_by_method.items()},
            column_means=np.concatenate([fold.column_means for fold in folds])[cells] * totals[rows],
            determined_mask=compositions.determined_mask[cells] & self.has_total,
            is_covered=is_covered[cells],
            holdout_units=compositions.holdout_units[rows],
            cell_ids=masked.source_rows[rows] * compositions.ingredient_count + compositions.missing_columns[cells],
        )
