"""The shared statistics, against scikit-learn, SciPy and brute force."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import rankdata
from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error
from sklearn.preprocessing import StandardScaler

from tabmend.preprocessing.scaling import Standardizer, compute_quantile_ranks
from tabmend.stats.bootstrap import compute_bootstrap_interval
from tabmend.stats.cross_fit import cross_calibrate
from tabmend.stats.metrics import compute_mae, compute_r2, compute_rmse
from tabmend.stats.stacking import solve_stacking_weights


def test_weighted_metrics_equal_those_of_scikit_learn():
    y_true, y_pred, weights = np.random.default_rng(0).random((3, 50))
    assert compute_r2(y_true, y_pred, weights) == pytest.approx(r2_score(y_true, y_pred, sample_weight=weights))
    expected_rmse = root_mean_squared_error(y_true, y_pred, sample_weight=weights)
    assert compute_rmse(y_true, y_pred, weights) == pytest.approx(expected_rmse)
    assert compute_mae(y_true, y_pred) == pytest.approx(mean_absolute_error(y_true, y_pred))


def test_r2_is_nan_for_a_constant_or_empty_target():
    assert np.isnan(compute_r2(np.ones(4), np.zeros(4)))
    assert np.isnan(compute_r2(np.zeros(0), np.zeros(0)))


@pytest.mark.parametrize("seed", range(5))
def test_stacking_weights_equal_the_constrained_optimum(seed):
    rng = np.random.default_rng(seed)
    residuals = rng.normal(size=(30, 1)) + rng.normal(size=(30, 4)) * [0.2, 0.5, 1, 3]
    prior = np.array([0.5, 0.25, 0.25, 0])
    penalty = 1.5

    def compute_objective(weights):
        return np.sum((residuals @ weights) ** 2) + penalty**2 * np.sum((weights - prior) ** 2)

    sums_to_one = {"type": "eq", "fun": lambda weights: weights.sum() - 1}
    expected = minimize(compute_objective, prior, bounds=[(0, 1)] * 4, constraints=sums_to_one, tol=1e-12).x
    np.testing.assert_allclose(solve_stacking_weights(residuals, prior, penalty), expected, atol=1e-5)


def test_cross_calibration_never_predicts_a_unit_from_its_own_samples():
    units = np.random.default_rng(0).integers(9, size=60)

    def count_leaked_samples(half):
        return np.array([np.isin(units[half], units[~half]), units[half]])

    is_leaked, predicted_units = cross_calibrate(units, count_leaked_samples)
    assert not is_leaked.any()
    np.testing.assert_array_equal(predicted_units, units)


def test_bootstrap_interval_follows_the_number_of_groups_not_of_rows():
    group_means = np.random.default_rng(0).normal(size=100)
    groups = np.repeat(np.arange(100), 25)
    low, high = compute_bootstrap_interval(lambda weights: np.average(group_means[groups], weights=weights), groups)
    assert high - low == pytest.approx(2 * 1.96 * group_means.std() / 10, rel=0.15)


def test_standardizer_equals_that_of_scikit_learn_and_inverts():
    values = np.random.default_rng(0).normal(5, 3, (20, 3))
    values[:, 1] = 0.1
    values[3, 0] = np.nan
    standardizer = Standardizer.fit(values)
    np.testing.assert_allclose(standardizer.transform(values), StandardScaler().fit_transform(values), atol=1e-12)
    np.testing.assert_allclose(standardizer.inverse_transform(standardizer.transform(values)), values)


def test_quantile_ranks_equal_mean_ranks_with_ties():
    values = np.random.default_rng(0).integers(6, size=(33, 2)).astype(float)
    ranks = compute_quantile_ranks(values, np.sort(values, axis=0).T)
    np.testing.assert_allclose(ranks, (rankdata(values, axis=0) - 1) / 32)
