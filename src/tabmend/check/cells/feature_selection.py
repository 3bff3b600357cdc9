"""Selecting a few predictor columns for each measurement, by forward selection on normal scores."""

import numpy as np

from tabmend.check.cells.regression import ColumnEncoder, LevelEncoder
from tabmend.check.cells.scales import RobustScale
from tabmend.check.robust_statistics import compute_normal_scores

_CANDIDATE_COUNT = 24
_MAX_PREDICTOR_COUNT = 5
_MIN_ROWS_PER_PREDICTOR = 8
_PAIR_BATCH_SIZE = 4_000_000


def select_predictors(
    matrix: np.ndarray, scale_by_target: dict[int, RobustScale], encoder_by_column: dict[int, ColumnEncoder]
) -> dict[int, list[int]]:
    """Return for each target column its predictors among `encoder_by_column`, the best first."""
    target_indices = list(scale_by_target)
    targets = np.column_stack(
        [
            np.where(scale.is_point_mass(matrix[:, index]), np.nan, matrix[:, index])
            for index, scale in scale_by_target.items()
        ]
    )
    observed_mask = ~np.isnan(targets)
    targets = _normalize_columns(_rank_transform(targets))
    features, feature_columns = _build_candidate_features(matrix, encoder_by_column)
    feature_count = len(feature_columns)
    # The best of many unrelated features reaches a squared t statistic of about twice the log of their number.
    min_statistic = 2 * np.log(feature_count + 1) + 5
    predictors_by_target = {}
    batch_count = len(target_indices) * feature_count // _PAIR_BATCH_SIZE + 1
    for batch in np.array_split(np.arange(len(target_indices)), batch_count):
        for target, correlations in zip(batch, np.abs(targets[:, batch].T @ features), strict=True):
            correlations[feature_columns == target_indices[target]] = -1
            candidates = np.argpartition(-correlations, min(_CANDIDATE_COUNT, feature_count - 1))[:_CANDIDATE_COUNT]
            candidates = candidates[correlations[candidates] > 0]
            row_mask = observed_mask[:, target]
            selected = _select_forward(targets[row_mask, target], features[:, candidates][row_mask], min_statistic)
            predictor_indices = feature_columns[candidates[selected]].tolist()
            predictors_by_target[target_indices[target]] = list(dict.fromkeys(predictor_indices))
    return predictors_by_target


def _build_candidate_features(
    matrix: np.ndarray, encoder_by_column: dict[int, ColumnEncoder]
) -> tuple[np.ndarray, np.ndarray]:
    """Return normalized features, and each one's column: ranks of every column, and indicators of discrete levels."""
    feature_columns = list(encoder_by_column)
    blocks = [_rank_transform(matrix[:, feature_columns])]
    for column_index, encoder in encoder_by_column.items():
        if isinstance(encoder, LevelEncoder) and len(encoder.levels) > 2:
            blocks.append(encoder.compute_features(matrix[:, column_index]))
            feature_columns += [column_index] * len(encoder.levels)
    return _normalize_columns(np.hstack(blocks)), np.array(feature_columns)


def _rank_transform(matrix: np.ndarray) -> np.ndarray:
    """With ranks, a single erroneous cell can neither create nor destroy a correlation."""
    return np.asfortranarray(compute_normal_scores(matrix, np.sort(matrix.T)))


def _normalize_columns(matrix: np.ndarray) -> np.ndarray:
    """Center each column and scale it to unit norm, with 0 for missing values."""
    means = np.nansum(matrix, axis=0) / np.maximum((~np.isnan(matrix)).sum(axis=0), 1)
    deviations = np.nan_to_num(matrix - means)
    return (deviations / (np.linalg.norm(deviations, axis=0) + 1e-9)).astype(np.float32, order="F")


def _select_forward(target: np.ndarray, features: np.ndarray, min_statistic: float) -> list[int]:
    """Add the best feature while its likelihood-ratio statistic reaches `min_statistic`, and project it out."""
    selected = list[int]()
    features = features - features.mean(axis=0)
    while len(selected) < min(_MAX_PREDICTOR_COUNT, len(target) // _MIN_ROWS_PER_PREDICTOR, features.shape[1]):
        squared_norms = (features**2).sum(axis=0) + 1e-5
        partial_r2 = (target @ features) ** 2 / squared_norms / (target @ target + 1e-9)
        best = int(partial_r2.argmax())
        degrees_of_freedom = len(target) - len(selected) - 2
        if -degrees_of_freedom * np.log(max(1 - partial_r2[best], 1e-9)) < min_statistic:
            break
        selected.append(best)
        direction = features[:, best] / np.sqrt(squared_norms[best])
        target = target - direction * (direction @ target)
        features = features - np.outer(direction, direction @ features)
    return selected
