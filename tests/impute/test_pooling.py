"""Rubin's rules."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tabmend import TabmendError, pool
from tabmend.core.errors import ParameterError


def test_pool_matches_hand_calculation():
    # The within variance is 0.5 and the imputation variance (1 + 1/3) × 1, which is 8/11 of the total of 11/6.
    pooled = pool([1, 2, 3], [0.4, 0.5, 0.6], df=10).iloc[0]
    large_sample_df = 2 / (8 / 11) ** 2
    observed_df = 10 * 11 / 13 * 3 / 11
    expected_df = large_sample_df * observed_df / (large_sample_df + observed_df)
    assert pooled[["estimate", "std_error", "df"]].tolist() == pytest.approx([2, (11 / 6) ** 0.5, expected_df])
    assert pooled["high"] == pytest.approx(2 + stats.t.ppf(0.975, expected_df) * (11 / 6) ** 0.5)
    assert pooled["variance_from_gaps"] == pytest.approx(8 / 11)


def test_pool_of_identical_estimates_gives_normal_interval_under_their_names():
    pooled = pool([pd.Series({"slope": 2.0, "intercept": 1.0})] * 3, [[0.25, 1.0]] * 3)
    assert pooled.loc["slope", "low"] == pytest.approx(2 - 1.959964 * 0.5)


def test_pool_matches_variances_by_name():
    estimates = [{"slope": 2.0, "intercept": 1.0}] * 3
    assert pool(estimates, [{"intercept": 1.0, "slope": 0.25}] * 3)["std_error"].tolist() == [0.5, 1.0]
    with pytest.raises(TabmendError, match="offset"):
        pool(estimates, [{"offset": 1.0, "slope": 0.25}] * 3)


@pytest.mark.parametrize(
    ("arguments", "parameter", "expected_text"),
    [
        ({"estimates": [1.0], "variances": [1.0]}, "estimates", "at least two"),
        ({"estimates": [1.0, np.nan]}, "estimates", "finite"),
        ({"variances": [1.0, 1.0, 1.0]}, "variances", "same shape"),
        ({"variances": [1.0, -1.0]}, "variances", "at least 0"),
        ({"df": 0}, "df", "positive"),
        ({"level": 95}, "level", "95"),
    ],
)
def test_pool_rejects_invalid_argument(arguments, parameter, expected_text):
    with pytest.raises(ParameterError, match=expected_text) as error:
        pool(**{"estimates": [1.0, 2.0], "variances": [1.0, 1.0]} | arguments)
    assert error.value.parameter == parameter
