"""The Imputer as a scikit-learn estimator."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from tabmend import Imputer
from tabmend.core.errors import ParameterError

SMALL_TABLE = pd.DataFrame({"x": [1.5, None, 2.5, 4.25]})


@parametrize_with_checks([Imputer(), Imputer("knn")])
def test_imputer_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_pipeline_matches_columns_by_name():
    rng = np.random.default_rng(0)
    x = rng.normal(size=80)
    table = pd.DataFrame({"a": x, "b": np.where(rng.random(80) < 0.2, np.nan, 2 * x)})
    pipeline = make_pipeline(Imputer(), LinearRegression()).set_output(transform="pandas").fit(table, x)
    assert pipeline.score(table[["b", "a"]], x) > 0.99
    assert pipeline[0].get_feature_names_out().tolist() == ["a", "b"]


def test_random_state_determines_result_without_changing_global_state():
    rng = np.random.default_rng(0)
    table = np.where(rng.random((40, 3)) < 0.2, np.nan, rng.normal(size=(40, 3)))
    initial_state = torch.get_rng_state()
    imputed = Imputer(random_state=1).fit_transform(table)
    assert (Imputer(random_state=1).fit_transform(table) == imputed).all()
    assert (Imputer(random_state=2).fit_transform(table) != imputed).any()
    assert torch.equal(initial_state, torch.get_rng_state())


def test_unknown_method_is_rejected():
    with pytest.raises(ParameterError, match="median") as error:
        Imputer("mode").fit(SMALL_TABLE)
    assert (error.value.parameter, error.value.value) == ("method", "mode")


def test_baseline_rejects_draws():
    with pytest.raises(ParameterError, match="dae") as error:
        Imputer("mean").fit(SMALL_TABLE).draws(SMALL_TABLE)
    assert (error.value.parameter, error.value.value) == ("method", "mean")


def test_completion_repr_counts_values_and_rows():
    assert repr(Imputer("mean").fit(SMALL_TABLE).complete(SMALL_TABLE)) == "<Completion: 1 imputed value in 4 rows>"
