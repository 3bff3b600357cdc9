"""Outlier scores of whole rows: for extreme values, and for ordinary values that are inconsistent with each other."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.ensemble import IsolationForest

from tabmend.check.robust_statistics import compute_normal_scores
from tabmend.preprocessing.scaling import Standardizer

_MAX_TRAINING_ROWS = 20_000
_LANDMARK_COUNT = 1600
_NEIGHBOR_COUNT = 10
_ROW_BATCH_SIZE = 2000
_INLIER_FRACTION = 0.8
_DECORRELATING_RIDGE = 30  # large enough that a Mahalanobis distance ignores correlations
_INCONSISTENCY_FEATURE_COUNT = 2
# Within the ordinary range, the inconsistency score is mostly noise, so it counts only above this margin.
_INCONSISTENCY_MARGIN = 0.5


def fit_score_standardizer(scores: np.ndarray) -> Standardizer:
    """Return the map that gives each column of outlier `scores` a median of 0 and a standard deviation of 1."""
    return Standardizer(np.median(scores, axis=0), np.maximum(scores.std(axis=0), 1e-6))


@dataclass(frozen=True)
class MahalanobisDistance:
    """The distance under the shrunk covariance `(covariance + ridge * identity) / (1 + ridge)`."""

    center: np.ndarray
    axes: np.ndarray  # the principal axes, as (columns, min(rows, columns))
    precisions: np.ndarray  # along each axis
    null_space_precision: float  # in the directions that the training rows do not span

    @classmethod
    def fit(cls, rows: np.ndarray, ridge: float) -> MahalanobisDistance:
        center = rows.mean(axis=0)
        deviations = rows - center
        if rows.shape[1] <= len(rows):
            variances, axes = np.linalg.eigh(deviations.T @ deviations / len(rows))
            null_space_precision = 0.0
        else:
            axes, singular_values, _ = np.linalg.svd(deviations.T, full_matrices=False)
            variances = singular_values**2 / len(rows)
            null_space_precision = (1 + ridge) / ridge
        return cls(center, axes, (1 + ridge) / (variances + ridge), null_space_precision)

    def score_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return log(1 + squared distance) for each row."""
        deviations = rows - self.center
        axis_terms = (deviations @ self.axes) ** 2 @ (self.precisions - self.null_space_precision)
        return np.log1p(axis_terms + self.null_space_precision * (deviations**2).sum(axis=1))


class OutlierScorer:
    """Scores complete, standardized `rows`, given the log mean squared residual of each as `reconstruction_errors`."""

    def __init__(self, rows: np.ndarray, reconstruction_errors: np.ndarray, rng: np.random.Generator) -> None:
        sample_indices = rng.permutation(len(rows))[:_MAX_TRAINING_ROWS]
        rows = rows[sample_indices]
        self._sorted_columns = np.sort(rows.T)
        # Clustered outliers mask each other, so the other models are fitted to the inliers of a first forest.
        initial_scores = _compute_isolation_scores(rows, rows, rng)
        inliers = rows[initial_scores <= np.quantile(initial_scores, _INLIER_FRACTION, method="higher")]
        forest_scores = np.column_stack([initial_scores, _compute_isolation_scores(inliers, rows, rng)])
        isolation_scores = fit_score_standardizer(forest_scores).transform(forest_scores).sum(axis=1)
        self._landmarks = rows[:_LANDMARK_COUNT]
        self._landmark_scores = isolation_scores[:_LANDMARK_COUNT]

        self._inlier_standardizer = Standardizer(inliers.mean(axis=0), np.sqrt(inliers.var(axis=0) + 0.1))
        ridge = 0.03 + rows.shape[1] / len(rows)
        self._value_distance = MahalanobisDistance.fit(self._inlier_standardizer.transform(inliers), ridge)
        inlier_normal_scores = self._compute_normal_scores(inliers)
        self._rank_distance = MahalanobisDistance.fit(inlier_normal_scores, ridge)
        self._uncorrelated_rank_distance = MahalanobisDistance.fit(inlier_normal_scores, ridge + _DECORRELATING_RIDGE)

        features = self._compute_features(rows, reconstruction_errors[sample_indices])
        self._feature_standardizer = fit_score_standardizer(features)
        _, extremeness = self._average_features(features)
        self._extremeness_standardizer = fit_score_standardizer(extremeness)

    def score_rows(self, rows: np.ndarray, reconstruction_errors: np.ndarray) -> np.ndarray:
        inconsistency, extremeness = self._average_features(self._compute_features(rows, reconstruction_errors))
        return np.maximum(self._extremeness_standardizer.transform(extremeness), inconsistency - _INCONSISTENCY_MARGIN)

    def _average_features(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's mean standardized inconsistency feature, and its mean standardized extremeness feature."""
        z_scores = self._feature_standardizer.transform(features)
        inconsistency_scores, extremeness_scores = np.hsplit(z_scores, [_INCONSISTENCY_FEATURE_COUNT])
        return inconsistency_scores.mean(axis=1), extremeness_scores.mean(axis=1)

    def _compute_features(self, rows: np.ndarray, reconstruction_errors: np.ndarray) -> np.ndarray:
        z_scores = self._inlier_standardizer.transform(rows)
        normal_scores = self._compute_normal_scores(rows)
        batches = np.array_split(rows, len(rows) // _ROW_BATCH_SIZE + 1)
        inconsistency_features = [reconstruction_errors, self._value_distance.score_rows(z_scores)]
        extremeness_features = [
            self._rank_distance.score_rows(normal_scores),
            self._uncorrelated_rank_distance.score_rows(normal_scores),
            np.log(np.abs(z_scores).max(axis=1) + 0.1),
            np.vstack([self._compute_neighbor_features(batch) for batch in batches]),
        ]
        return np.column_stack([*inconsistency_features, *extremeness_features])

    def _compute_normal_scores(self, rows: np.ndarray) -> np.ndarray:
        """Ranks give a heavy-tailed column no more weight than any other."""
        return compute_normal_scores(rows, self._sorted_columns, pseudocount=0.5)

    def _compute_neighbor_features(self, rows: np.ndarray) -> np.ndarray:
        """Return (rows, 2): the nearest landmarks' log distance, and their isolation score, as outliers may cluster."""
        distances = cdist(rows, self._landmarks, "cityblock")
        neighbor_count = min(_NEIGHBOR_COUNT, len(self._landmarks) - 1)
        # The nearest landmark is skipped, since it may be the row itself.
        neighbor_indices = np.argpartition(distances, (0, neighbor_count), axis=1)[:, 1 : neighbor_count + 1]
        log_distances = np.log(np.take_along_axis(distances, neighbor_indices, 1).mean(axis=1) + 0.05)
        return np.column_stack([log_distances, self._landmark_scores[neighbor_indices].mean(axis=1)])


def _compute_isolation_scores(training_rows: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    forest = IsolationForest(n_estimators=200, random_state=int(rng.integers(2**31))).fit(training_rows)
    return -forest.score_samples(rows)
