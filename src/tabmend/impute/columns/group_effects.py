"""Random intercepts for groups, applied to the base estimators' predictions.

A numeric prediction moves by the shrunken mean residual of its group's observed cells (the best linear unbiased
predictor). A level's probability is multiplied by the group's shrunken ratio of observed to expected counts.
The offsets are computed from the table that is being imputed, so a saved model holds only the variance ratios.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from tabmend.impute.columns.calibration import BasePredictions
from tabmend.impute.columns.encoded_table import EncodedTable
from tabmend.impute.columns.moments import MEAN, SECOND_MOMENT
from tabmend.persistence.binding import stored_as

if TYPE_CHECKING:
    from tabmend.impute.columns.model import ColumnModel

_MAX_ROWS_PER_GROUP = 30
_RATIO_SAMPLE_SIZE = 2000
_MIN_VARIANCE_RATIO = 0.03  # below it, a column gets no offsets
_MAX_VARIANCE_RATIO = 1e4
_CATEGORICAL_RATIO_GRID = (0.0, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)


def sum_by_group(values: np.ndarray, groups: np.ndarray, group_count: int) -> np.ndarray:
    """Return the sum of each group's rows of `values`, with the shape (group_count, ...)."""
    row_count = len(groups)
    membership = sparse.csr_array((np.ones(row_count), (groups, np.arange(row_count))), (group_count, row_count))
    return membership @ values


def estimate_variance_ratios(residuals: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each column's between-group variance over its within-group variance, by one-way ANOVA."""
    group_sizes = np.bincount(groups)
    group_count = np.count_nonzero(group_sizes)
    row_count = len(groups)
    if not 1 < group_count < row_count:
        return np.zeros(residuals.shape[1])
    group_means = sum_by_group(residuals, groups, len(group_sizes)) / np.maximum(group_sizes, 1)[:, None]
    within_mean_square = np.sum((residuals - group_means[groups]) ** 2, axis=0) / (row_count - group_count)
    between_mean_square = group_sizes @ (group_means - residuals.mean(axis=0)) ** 2 / (group_count - 1)
    effective_group_size = (row_count - group_sizes @ group_sizes / row_count) / (group_count - 1)
    between_variance = (between_mean_square - within_mean_square) / effective_group_size
    return np.clip(between_variance / np.maximum(within_mean_square, 1e-12), 0, _MAX_VARIANCE_RATIO)


def find_group_dependent_columns(table: EncodedTable, groups: np.ndarray) -> list[int]:
    """Return the indices of the columns that need offsets. A categorical one is tested by its most frequent level."""
    matrix = np.hstack([table.numbers, np.minimum(table.codes, 1)])
    return [
        index
        for index, is_observed in enumerate(~np.isnan(matrix).T)
        if estimate_variance_ratios(matrix[is_observed, index, None], groups[is_observed])[0] > _MIN_VARIANCE_RATIO
    ]


@stored_as("group_variance_ratios")
@dataclass(frozen=True)
class GroupVarianceRatios:
    column_index: int
    ratios: np.ndarray  # one for each base estimator; a categorical column has one only


class _NumericOffsets(NamedTuple):
    """Both arrays have the shape (groups, estimators)."""

    mean_shifts: np.ndarray
    variance_factors: np.ndarray


@dataclass(frozen=True)
class GroupOffsets:
    """The random intercepts of one table, by column index. The default instance changes no prediction."""

    numeric: dict[int, _NumericOffsets] = field(default_factory=dict)
    categorical: dict[int, np.ndarray] = field(default_factory=dict)  # (groups, levels): added to log probabilities
    variance_ratios: list[GroupVarianceRatios] = field(default_factory=list)

    @classmethod
    def fit(
        cls,
        model: ColumnModel,
        table: EncodedTable,
        groups: np.ndarray,
        requested_groups: dict[int, np.ndarray],
        variance_ratios: list[GroupVarianceRatios] | None = None,
    ) -> GroupOffsets:
        """Fit the offsets of `requested_groups`, by column index. Without `variance_ratios`, estimate those too."""
        offsets = cls()
        matrix = table.matrix
        group_count = groups.max() + 1
        ratios_by_column = {entry.column_index: entry.ratios for entry in variance_ratios or ()}
        for column_index, column_groups in requested_groups.items():
            is_observed = ~np.isnan(matrix[:, column_index])
            row_indices = _select_residual_rows(is_observed, groups, column_groups, variance_ratios is None)
            if not len(row_indices):
                continue
            column_indices = np.full(len(row_indices), column_index)
            queries = table.mask_each_cell(row_indices, column_indices)
            predictions = model.predict_base_estimators(
                queries, np.arange(len(row_indices)), column_indices, matrix[row_indices, column_index]
            )
            ratios = ratios_by_column.get(column_index)
            if column_index < table.numeric_count:
                offsets.numeric[column_index], ratios = _fit_numeric_offsets(
                    predictions, groups[row_indices], group_count, ratios
                )
            else:
                probabilities = np.exp(predictions.log_probabilities[:, model.get_level_slice(column_index)])
                offsets.categorical[column_index], ratios = _fit_categorical_offsets(
                    probabilities, predictions.y_true, groups[row_indices], group_count, ratios
                )
            if ratios.any():
                offsets.variance_ratios.append(GroupVarianceRatios(column_index, ratios))
        return offsets

    def adjust_moments(self, moments: np.ndarray, groups: np.ndarray, column_indices: np.ndarray) -> None:
        """Apply the numeric offsets, in place, to `moments` of the shape (estimators, 2, cells)."""
        for column_index, offsets in self.numeric.items():
            cell_indices = np.flatnonzero(column_indices == column_index)
            cell_groups = groups[cell_indices]
            means = moments[:, MEAN, cell_indices]
            variances = moments[:, SECOND_MOMENT, cell_indices] - means**2
            means = means + offsets.mean_shifts[cell_groups].T
            moments[:, MEAN, cell_indices] = means
            moments[:, SECOND_MOMENT, cell_indices] = means**2 + variances * offsets.variance_factors[cell_groups].T


def _select_residual_rows(
    is_observed: np.ndarray, groups: np.ndarray, requested_groups: np.ndarray, estimates_ratios: bool
) -> np.ndarray:
    """Return the observed rows of `requested_groups` and, if `estimates_ratios`, those of a sample of other groups.

    A large group is thinned to evenly spaced rows.
    """
    row_indices = np.flatnonzero(is_observed)
    row_groups = groups[row_indices]
    strides = -(-np.bincount(row_groups)[row_groups] // _MAX_ROWS_PER_GROUP)  # rounded up
    positions_in_group = pd.Series(row_indices).groupby(row_groups).cumcount().to_numpy()
    row_indices = row_indices[positions_in_group % strides == 0]
    is_selected = np.isin(groups[row_indices], requested_groups)
    if estimates_ratios:
        is_selected |= groups[row_indices] % (len(row_indices) // _RATIO_SAMPLE_SIZE + 1) == 0
    return row_indices[is_selected]


def _fit_numeric_offsets(
    predictions: BasePredictions, groups: np.ndarray, group_count: int, ratios: np.ndarray | None
) -> tuple[_NumericOffsets, np.ndarray]:
    """Return the offsets of one column, and its variance ratios, which are estimated if `ratios` is None."""
    residuals = predictions.y_true[:, None] - predictions.moments[..., MEAN]
    if ratios is None:
        ratios = estimate_variance_ratios(residuals, groups)
    # The fraction of the intercept's prior variance that remains after the group's rows are observed.
    remaining_fraction = 1 / (1 + np.bincount(groups, minlength=group_count)[:, None] * ratios)
    offsets = _NumericOffsets(
        mean_shifts=sum_by_group(residuals, groups, group_count) * ratios * remaining_fraction,
        variance_factors=(1 + ratios * remaining_fraction) / (1 + ratios),
    )
    return offsets, ratios


def _fit_categorical_offsets(
    probabilities: np.ndarray, codes: np.ndarray, groups: np.ndarray, group_count: int, ratios: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the offsets of one column, and its ratio. If that is None, maximize the leave-one-out likelihood."""
    indicators = (codes[:, None] == np.arange(probabilities.shape[1])).astype(float)
    observed_counts = sum_by_group(indicators, groups, group_count)
    expected_counts = sum_by_group(probabilities, groups, group_count)

    def compute_log_likelihood(ratio: float) -> float:
        observed_terms = 1 + ratio * (observed_counts[groups] - indicators)
        expected_terms = 1 + ratio * (expected_counts[groups] - probabilities)
        weights = probabilities * observed_terms / expected_terms
        return np.log(np.sum(weights * indicators, axis=1) / weights.sum(axis=1) + 1e-3).sum()

    if ratios is None:
        ratios = np.array([max(_CATEGORICAL_RATIO_GRID, key=compute_log_likelihood)])
    return np.log1p(ratios * observed_counts) - np.log1p(ratios * expected_counts), ratios
