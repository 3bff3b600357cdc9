import numpy as np
import pytest
from scipy import stats

from tabmend.check.robust_statistics import compute_normal_scores, estimate_robust_std


def test_robust_std_matches_normal_std_despite_gross_errors():
    residuals = np.random.default_rng(0).normal(0, 3, 10_000)
    residuals[:50] = 1e9
    assert estimate_robust_std(residuals) == pytest.approx(3, rel=0.03)


def test_normal_scores_match_scipy_mid_ranks_with_ties_and_missing_values():
    rng = np.random.default_rng(0)
    matrix = rng.integers(20, size=(100, 3)).astype(float)
    matrix[rng.random(matrix.shape) < 0.2] = np.nan
    ranks = stats.rankdata(matrix, axis=0, nan_policy="omit")
    expected = stats.norm.ppf((ranks - 0.5) / np.isfinite(matrix).sum(axis=0))
    np.testing.assert_array_equal(compute_normal_scores(matrix, np.sort(matrix.T)), expected)


def test_normal_scores_with_pseudocount_are_finite_outside_reference_range():
    scores = compute_normal_scores(np.array([[-9.0], [9.0]]), np.array([[1.0, 2.0]]), pseudocount=0.5)
    assert scores.ravel() == pytest.approx(stats.norm.ppf([0.1, 0.9]))
