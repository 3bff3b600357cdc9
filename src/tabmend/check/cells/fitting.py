"""Fitting a `MeasurementModel` to each continuous column of a table."""

from collections.abc import Container

import numpy as np

from tabmend.check.cells.conversions import Conversion
from tabmend.check.cells.feature_selection import select_predictors
from tabmend.check.cells.measurement_model import MAX_INLIER_RESIDUAL, MeasurementModel, collect_residuals
from tabmend.check.cells.regression import ColumnEncoder, LevelEncoder, RobustRegression
from tabmend.check.cells.scales import RobustScale
from tabmend.check.cells.tails import fit_residual_distributions
from tabmend.tables.kinds import CATEGORICAL_KINDS, NUMERIC_KINDS
from tabmend.tables.schema import Column

_MAX_TRAINING_ROWS = 10_000
_MIN_SAMPLE_SIZE = 8
_MAX_ENCODED_LEVELS = 20
_MIN_LEVEL_FREQUENCY = 4
_MAX_SUBGROUP_COLUMNS = 200
# The fraction of the false-alarm rate that is allocated to measurements. The rest is for codes and rules, and for
# tails that are heavier than their fit.
_MEASUREMENT_RATE_FRACTION = 1 / 3
# In a long table that would still be hundreds of cells, so the rate applies to at most this many rows per column.
_MAX_RATE_ROWS_PER_COLUMN = 30
# A tail is extrapolated without a margin down to this expected number of false alarms per column.
_MIN_EXPECTED_ALARMS = 0.01
_MAX_CELL_ERROR_PRIOR = 1e-3
_MAX_ROW_ERROR_PRIOR = 0.02
_MIN_GROSS_RESIDUAL = 6.0  # in standard deviations


def find_point_masses(values: np.ndarray) -> np.ndarray:
    """Return the value that fills most of a column, and 0 or an extreme of the range if it is frequent."""
    distinct, counts = np.unique(values, return_counts=True)
    min_fractions = np.full(len(distinct), 0.6)
    min_fractions[[0, -1]] = 0.05
    # If values lie on both sides of 0, it is an ordinary value.
    min_fractions[distinct == 0] = 0.25 if np.mean(values < 0) > 0.05 else 0.01
    return distinct[(counts >= 3) & (counts >= min_fractions * len(values))]


def fit_measurement_models(
    matrix: np.ndarray,
    columns: list[Column],
    discrete_indices: Container[int],
    conversions_by_column: dict[int, list[Conversion]],
    false_alarm_rate: float,
    rng: np.random.Generator,
) -> dict[int, MeasurementModel]:
    """Return a model for each column that is not discrete and has enough values, by column index."""
    row_count = len(matrix)
    if row_count > _MAX_TRAINING_ROWS:
        matrix = np.asfortranarray(matrix[rng.permutation(row_count)[:_MAX_TRAINING_ROWS]])
    regressions = _fit_regressions(matrix, columns, discrete_indices)
    if not regressions:
        return {}
    significance_level = _compute_significance_level(false_alarm_rate, row_count, len(regressions))
    error_prior = min(_MAX_CELL_ERROR_PRIOR, _MAX_ROW_ERROR_PRIOR / len(regressions))
    samples = {
        index: collect_residuals(regression, matrix, conversions_by_column.get(index, []))
        for index, regression in regressions.items()
    }
    residuals_by_column = {index: sample.residuals for index, sample in samples.items()}
    _remove_propagated_errors(matrix, regressions, residuals_by_column)
    distributions = fit_residual_distributions([sample.drop_missing() for sample in samples.values()])
    subgroup_indices = [index for index in range(len(columns)) if index in discrete_indices][:_MAX_SUBGROUP_COLUMNS]
    subgroup_codes = matrix[:, subgroup_indices]
    models = {}
    for (index, residuals), distribution in zip(residuals_by_column.items(), distributions, strict=True):
        inliers = matrix[np.abs(residuals) < MAX_INLIER_RESIDUAL, index]
        model = MeasurementModel(
            regressions[index],
            distribution,
            significance_level=significance_level,
            error_prior=error_prior,
            plausible_range=(inliers.min(initial=np.inf), inliers.max(initial=-np.inf)),
            conversions=conversions_by_column.get(index, []),
        )
        outlier_mask = model.compute_p_values(residuals) < model.screening_level
        if outlier_mask.sum() > 1:
            model.update_from_outliers(matrix[outlier_mask], _is_subgroup(outlier_mask, subgroup_codes))
        models[index] = model
    return models


def _compute_significance_level(false_alarm_rate: float, row_count: int, column_count: int) -> float:
    """Return the Bonferroni-corrected level for one cell, reduced further where it extrapolates the tail."""
    level = _MEASUREMENT_RATE_FRACTION * false_alarm_rate * min(1 / column_count, _MAX_RATE_ROWS_PER_COLUMN / row_count)
    return level * min(np.sqrt(level * row_count / _MIN_EXPECTED_ALARMS), 1)


def _fit_regressions(
    matrix: np.ndarray, columns: list[Column], discrete_indices: Container[int]
) -> dict[int, RobustRegression]:
    encoders = {}
    for index, column in enumerate(columns):
        if (encoder := _fit_encoder(column, matrix[:, index], is_discrete=index in discrete_indices)) is not None:
            encoders[index] = encoder
    scales = {index: encoder for index, encoder in encoders.items() if isinstance(encoder, RobustScale)}
    if not scales:
        return {}
    return {
        target: RobustRegression.fit(matrix, target, scales[target], {index: encoders[index] for index in predictors})
        for target, predictors in select_predictors(matrix, scales, encoders).items()
    }


def _fit_encoder(column: Column, values: np.ndarray, is_discrete: bool) -> ColumnEncoder | None:
    values = np.sort(values[~np.isnan(values)])
    if len(values) < _MIN_SAMPLE_SIZE:
        return None
    if column.kind in CATEGORICAL_KINDS:
        levels = np.flatnonzero(np.bincount(values.astype(int)) >= _MIN_LEVEL_FREQUENCY)[:_MAX_ENCODED_LEVELS]
        return LevelEncoder(levels) if len(levels) else None
    if is_discrete:
        distinct, counts = np.unique(values, return_counts=True)
        return LevelEncoder(distinct[counts >= _MIN_LEVEL_FREQUENCY])
    point_masses = find_point_masses(values)
    values = values[~np.isin(values, point_masses)]
    if len(values) < _MIN_SAMPLE_SIZE:
        return None
    return RobustScale.fit(values, point_masses, allows_log=column.kind in NUMERIC_KINDS)


def _remove_propagated_errors(
    matrix: np.ndarray, regressions: dict[int, RobustRegression], residuals_by_column: dict[int, np.ndarray]
) -> None:
    """Recompute, in place, each outlying residual without the predictors that are more extreme than its cell.

    Otherwise one erroneous cell would inflate the tail of every column that it predicts.
    """
    severities = np.zeros(matrix.shape, np.float32)
    for index, residuals in residuals_by_column.items():
        gross_mask = np.abs(residuals) > _MIN_GROSS_RESIDUAL
        z_scores = regressions[index].scale.transform(matrix[gross_mask, index])
        severities[gross_mask, index] = np.abs(residuals[gross_mask]) * (1 + np.abs(z_scores))
    for index, regression in regressions.items():
        row_indices = np.flatnonzero(np.abs(residuals_by_column[index]) > MAX_INLIER_RESIDUAL)
        more_severe_mask = severities[row_indices] > severities[row_indices, index, None]
        if more_severe_mask[:, regression.predictor_indices].any():
            masked_rows = np.where(more_severe_mask, np.nan, matrix[row_indices])
            residuals_by_column[index][row_indices] = regression.compute_residuals(masked_rows)


def _is_subgroup(outlier_mask: np.ndarray, discrete_matrix: np.ndarray) -> bool:
    """Return whether most outliers share a level of some column, and most rows with that level are outliers."""
    for codes in discrete_matrix.T:
        levels, counts = np.unique(codes[outlier_mask & ~np.isnan(codes)], return_counts=True)
        shared_count = counts.max(initial=0)
        if shared_count >= 2 and 2 * shared_count > max(outlier_mask.sum(), np.sum(codes == levels[counts.argmax()])):
            return True
    return False
