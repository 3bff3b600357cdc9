import numpy as np
import pytest
from scipy.spatial.distance import mahalanobis

from tabmend.check.outlier_scores import MahalanobisDistance, OutlierScorer
from tabmend.check.table_checker import OUTLIER_THRESHOLD


def test_mahalanobis_distance_without_ridge_matches_scipy():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 4)) @ rng.normal(size=(4, 4))
    precision = np.linalg.inv(np.cov(rows.T, bias=True))
    expected = [mahalanobis(row, rows.mean(axis=0), precision) ** 2 for row in rows]
    assert np.expm1(MahalanobisDistance.fit(rows, ridge=0).score_rows(rows)) == pytest.approx(expected)


def test_scorer_ranks_single_outlier_and_small_cluster_above_inliers():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(1000, 6))
    rows[0, 2] = 15
    rows[1:31] = rng.normal(3, 0.3, (30, 6))
    rows = (rows - rows.mean(axis=0)) / rows.std(axis=0)
    scorer = OutlierScorer(rows, np.zeros(1000), rng)
    scores = scorer.score_rows(rows, np.zeros(1000))
    assert scores[0] > OUTLIER_THRESHOLD
    assert scores[1:31].min() > np.quantile(scores[31:], 0.98)
    assert (scores[31:] > OUTLIER_THRESHOLD).mean() < 0.02
    assert scorer.score_rows(rows[:5], np.zeros(5)) == pytest.approx(scores[:5])
