"""Multiple imputation by chained equations (MICE), with Bayesian regression and predictive mean matching.

Rubin's rules need draws that include the uncertainty of the model's parameters. The network has no posterior, but these
regressions do. They are fitted to the table that is being imputed, so a saved model needs no training rows.
"""

from dataclasses import dataclass

import numpy as np

from tabmend.core.seeds import create_rng
from tabmend.impute.columns.design_matrix import DesignBuilder
from tabmend.impute.columns.encoded_table import EncodedTable
from tabmend.impute.columns.group_effects import sum_by_group
from tabmend.impute.columns.mean_matching import adjust_donor_values, sample_donors, sample_truncated_normal
from tabmend.impute.columns.missing_cells import MissingCells
from tabmend.impute.columns.mixed_model import Design, sample_linear_predictor

MAX_CHAINED_COLUMNS = 128
_MIN_OBSERVED_VALUES = 5
# The initial values are already a draw from the column model, so few sweeps are needed.
_SWEEP_COUNT = 3
# Censored cells are targets of their own regression, which therefore converges more slowly.
_CENSORED_ITERATION_COUNT = 4
# No value beyond a detection limit is observed, so nonlinear terms there would only fit the earlier draws.
_MAX_CENSORED_FRACTION_FOR_SPLINES = 0.1
_MAX_TARGET_COUNT = 12


@dataclass(frozen=True)
class ChainedEquations:
    missing: MissingCells  # with ranges on the model's scale
    groups: np.ndarray | None
    group_constant_indices: list[int]

    def draw_values(self, initial_table: EncodedTable, rng: np.random.Generator) -> np.ndarray:
        """Return a value for each missing cell, starting from its value in `initial_table`."""
        matrix = initial_table.matrix
        builder = DesignBuilder(matrix, initial_table.numeric_count, initial_table.covariates, self.groups)
        missing_by_column = {
            column_index: self.missing.select_cells(self.missing.column_indices == column_index)
            for column_index in np.unique(self.missing.column_indices).tolist()
        }
        for _ in range(_SWEEP_COUNT):
            for column_index, missing in missing_by_column.items():
                values = matrix[:, column_index]
                for _ in range(_CENSORED_ITERATION_COUNT if missing.is_censored.any() else 1):
                    values[missing.row_indices] = self._draw_column(column_index, values, missing, builder, rng)
                builder.update_column(column_index, values)
        return matrix[self.missing.row_indices, self.missing.column_indices]

    def _draw_column(
        self,
        column_index: int,
        values: np.ndarray,
        missing: MissingCells,
        builder: DesignBuilder,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Regress the column's current `values` on the other columns, and return a new draw of its `missing` cells."""
        is_censored = missing.is_censored
        # A censored cell stays in the regression, with its latest draw.
        is_training_row = ~np.isnan(values)
        is_training_row[missing.row_indices[~is_censored]] = False
        train_indices = np.flatnonzero(is_training_row)
        if len(train_indices) < _MIN_OBSERVED_VALUES:
            return values[missing.row_indices]
        train_values = values[train_indices]
        is_numeric = column_index < builder.numeric_count
        if is_numeric:
            center = train_values.mean()
            scale = train_values.std() or 1.0
            targets = (train_values[:, None] - center) / scale
        else:
            targets = _encode_category_targets(train_values.astype(int))
        is_linear = is_censored.sum() > _MAX_CENSORED_FRACTION_FOR_SPLINES * len(train_indices)
        design = builder.build_design(column_index, targets, train_indices, is_linear)
        if missing.is_extrapolated.any():
            _clip_features(design.features, missing.row_indices[missing.is_extrapolated], train_indices)

        query_indices = missing.row_indices
        groups = self.groups
        if groups is not None and column_index in self.group_constant_indices:
            # Regress on one sample per group.
            design = _average_by_group(design, groups)
            query_indices = groups[query_indices]
            train_indices, first_positions = np.unique(groups[train_indices], return_index=True)
            train_values = train_values[first_positions]
            targets = targets[first_positions]
            groups = None
        predictions, noise_stds = sample_linear_predictor(design, targets, train_indices, groups, rng)
        unique_queries, query_positions = np.unique(query_indices, return_inverse=True)
        donors = sample_donors(predictions[train_indices], predictions[unique_queries], rng)[query_positions]
        if not is_numeric:
            return train_values[donors]

        means = center + scale * predictions[:, 0]
        mean_differences = means[query_indices] - means[train_indices[donors]]
        draws = adjust_donor_values(train_values, donors, mean_differences, missing.ranges)
        # No observed value lies beyond a detection limit, so a censored cell has no donor.
        draws[is_censored] = sample_truncated_normal(
            means[query_indices[is_censored]], scale * noise_stds[0], missing.ranges[:, is_censored], rng
        )
        return draws


def _encode_category_targets(codes: np.ndarray) -> np.ndarray:
    """Return the centered one-hot encoding of `codes` or, for many levels, a fixed random projection of it."""
    level_count = codes.max() + 1
    if level_count > _MAX_TARGET_COUNT:
        targets = create_rng(0, "levels").standard_normal((level_count, _MAX_TARGET_COUNT))[codes]
    else:
        target_count = 1 if level_count == 2 else level_count
        targets = np.eye(level_count)[codes, :target_count]
    return targets - targets.mean(axis=0)


def _clip_features(features: np.ndarray, row_indices: np.ndarray, train_indices: np.ndarray) -> None:
    """Clip the rows at `row_indices`, in place, to each feature's range in the training rows."""
    train_features = features[train_indices]
    features[row_indices] = np.clip(features[row_indices], train_features.min(axis=0), train_features.max(axis=0))


def _average_by_group(design: Design, groups: np.ndarray) -> Design:
    group_sizes = np.bincount(groups)
    sums = sum_by_group(design.features, groups, len(group_sizes))
    return design._replace(features=sums / np.maximum(group_sizes, 1)[:, None])
