"""One option has one name throughout the library."""

import inspect
import pickle
import re
from operator import attrgetter

import numpy as np
import pandas as pd
import pytest

import tabmend
from tabmend.cli.flags import format_flag
from tabmend.core.errors import ParameterError
from tabmend.core.parameters import use_parameter_syntax

ESTIMATORS = [
    tabmend.Imputer,
    tabmend.AnomalyDetector,
    tabmend.Embedder,
    tabmend.StackedClassifier,
    tabmend.StackedRegressor,
]
SHARED_PARAMETERS = {"columns", "total", "slots", "formula", "alias", "blank", "long", "types"}


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_every_estimator_has_the_shared_parameters(estimator):
    assert SHARED_PARAMETERS | {"ignore", "random_state", "device", "n_jobs"} <= set(estimator().get_params())


@pytest.mark.parametrize("name", [*tabmend.__all__, *(f"study.{name}" for name in tabmend.study.__all__)])
def test_every_parameter_is_documented(name):
    public_object = attrgetter(name)(tabmend)
    parameters = [] if public_object is tabmend.TabmendError else inspect.signature(public_object).parameters
    assert set(parameters) <= set(re.findall(r"\w+", inspect.getdoc(public_object)))


def test_read_table_accepts_the_shared_parameters(tmp_path):
    (tmp_path / "t.csv").write_text("stage,a,b,mass\n1,60,,5.5\n2,,30,\n3,10,20,7.5\n")
    table = tabmend.read_table(tmp_path / "t.csv", types={"stage": "text"}, columns="a:b", total="none", blank="unused")
    expected = pd.DataFrame({"stage": list("123"), "a": [60, 0, 10], "b": [0, 30, 20], "mass": [5.5, np.nan, 7.5]})
    pd.testing.assert_frame_equal(table, expected, check_dtype=False)


def test_embedder_group_parameter_selects_or_disables_the_group_column():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(120, 3))).add_prefix("x").assign(cage=np.arange(120) // 6 * 1.5)
    model = tabmend.Embedder(2, group="Cage", epochs=1).fit(table)
    assert (table["cage"][model.held_out_].value_counts() == 6).all()
    np.testing.assert_array_equal(model.transform(table), model.transform(table.assign(cage=0.0)))

    patients = table.assign(patient_id=np.arange(120) // 6).drop(columns="cage")
    held_out_rows = tabmend.Embedder(2, group="none", epochs=1).fit(patients).held_out_
    assert (patients["patient_id"][held_out_rows].value_counts() < 6).any()


def test_parameter_error_names_the_parameter_in_the_active_syntax():
    error = ParameterError("n_jobs", "many", "an integer")
    assert (error.parameter, error.value, error.expected) == ("n_jobs", "many", "an integer")
    assert str(pickle.loads(pickle.dumps(error))) == 'n_jobs must be an integer; got "many".'
    with use_parameter_syntax(format_flag):
        assert str(error) == '--jobs must be an integer; got "many".'
