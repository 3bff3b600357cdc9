"""Design matrices for the chained equations.

A column is regressed on linear terms of all other columns, on linear splines and pairwise interactions of those that
correlate with it most, and on the group means of the linear terms.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from tabmend.impute.columns.group_effects import sum_by_group
from tabmend.impute.columns.mixed_model import Design
from tabmend.preprocessing.scaling import standardize_columns

_KNOT_QUANTILES = np.array([0.1, 0.3, 0.5, 0.7, 0.9, 0.97])
_MAX_LEVELS = 40
_MAX_COVARIATES = 150
_MAX_SPLINE_COLUMNS = 8
_MAX_INTERACTING_COLUMNS = 5
# Most analyses of the draws fit linear terms, so those are shrunk little: their prior variances sum to at least this.
_MIN_TOTAL_LINEAR_VARIANCE = 0.1
_MIN_PRIOR_VARIANCE = 1e-6


class _ColumnTerms(NamedTuple):
    """The features of one column, each array with the shape (rows, terms)."""

    linear: np.ndarray
    splines: np.ndarray


class DesignBuilder:
    """Caches the terms of each column of a completed table, while its missing values are redrawn."""

    def __init__(
        self, matrix: np.ndarray, numeric_count: int, covariates: np.ndarray, groups: np.ndarray | None
    ) -> None:
        self.numeric_count = numeric_count
        self._groups = groups
        covariate_indices = np.argsort(-covariates.var(axis=0), kind="stable")[:_MAX_COVARIATES]
        self._covariates = covariates[:, covariate_indices].astype(float)
        self._terms = [self._compute_terms(column_index, values) for column_index, values in enumerate(matrix.T)]

    def update_column(self, column_index: int, values: np.ndarray) -> None:
        self._terms[column_index] = self._compute_terms(column_index, values)

    def _compute_terms(self, column_index: int, values: np.ndarray) -> _ColumnTerms:
        is_numeric = column_index < self.numeric_count
        return _compute_numeric_terms(values) if is_numeric else _compute_categorical_terms(values)

    def build_design(
        self, column_index: int, targets: np.ndarray, train_indices: np.ndarray, is_linear: bool
    ) -> Design:
        """Return the design of all rows for one column, whose centered `targets` belong to `train_indices`."""
        predictors = [terms for index, terms in enumerate(self._terms) if index != column_index]
        linear_terms = np.hstack([self._covariates[:, :0], *(terms.linear for terms in predictors)])
        blocks = [linear_terms, self._covariates]
        if not is_linear:
            padded_targets = np.zeros((len(linear_terms), targets.shape[1]))
            padded_targets[train_indices] = targets
            blocks += _build_nonlinear_blocks(predictors, padded_targets)
        if self._groups is not None:
            group_sizes = np.bincount(self._groups)
            group_sums = sum_by_group(linear_terms, self._groups, len(group_sizes))
            blocks.append(group_sums[self._groups] / group_sizes[self._groups, None])
        min_prior_variances = np.full(len(blocks), _MIN_PRIOR_VARIANCE)
        min_prior_variances[0] = _MIN_TOTAL_LINEAR_VARIANCE / max(linear_terms.shape[1], 1)
        return Design.from_blocks(blocks, min_prior_variances)


def _build_nonlinear_blocks(predictors: list[_ColumnTerms], targets: np.ndarray) -> list[np.ndarray]:
    """Return the interactions and the splines of the `predictors` that have the largest covariance with `targets`."""
    covariances = [max(np.abs(block.T @ targets).max(initial=0) for block in terms) for terms in predictors]
    ranked_predictors = [predictors[index] for index in np.argsort(covariances)[::-1]]
    factors = [terms.linear[:, 0].clip(-3, 3) for terms in ranked_predictors if terms.linear.shape[1] == 1]
    products = [left * right for left, right in combinations(factors[:_MAX_INTERACTING_COLUMNS], 2)]
    interactions = np.array(products).reshape(-1, len(targets)).T
    return [interactions, *(terms.splines for terms in ranked_predictors[:_MAX_SPLINE_COLUMNS])]


def _compute_categorical_terms(codes: np.ndarray) -> _ColumnTerms:
    """Return centered indicators of the levels. A level that the model has not seen is NaN, and has no indicator."""
    level_count = int(min(np.nanmax(codes, initial=0) + 1, _MAX_LEVELS))
    if level_count <= 2:
        linear = standardize_columns((codes[:, None] == 0).astype(float))
    else:
        indicators = (codes[:, None] == np.arange(level_count)).astype(float)
        linear = 2 * (indicators - indicators.mean(axis=0))
    return _ColumnTerms(linear, splines=linear[:, :0])


def _compute_numeric_terms(values: np.ndarray) -> _ColumnTerms:
    """Return the z-scores, and a ramp between each two neighboring knots."""
    z_scores = standardize_columns(values[:, None])
    sorted_scores = np.sort(z_scores[:, 0])
    minimum = sorted_scores[0]
    maximum = sorted_scores[-1]
    knots = np.unique(sorted_scores[(_KNOT_QUANTILES * len(values)).astype(int)])
    knots = knots[(knots > minimum) & (knots < maximum)]
    if not len(knots):
        return _ColumnTerms(z_scores, splines=z_scores[:, :0])
    splines = np.clip(z_scores, np.append(minimum, knots), np.append(knots, maximum))
    if sorted_scores[len(values) // 10] == minimum:
        # A point mass at the minimum, such as 0 cigarettes, gets a step function.
        splines = np.hstack([splines, z_scores > minimum])
    return _ColumnTerms(z_scores, standardize_columns(splines))
