"""Random intercepts, group constants and the detection of group columns. All tables are simulated."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

from tabmend import Imputer
from tabmend.impute.columns.group_constants import detect_group_constants
from tabmend.impute.columns.group_detection import detect_group_column
from tabmend.tables.schema import Schema

DRINKS = ["tea", "coffee", "water"]


class Visits(NamedTuple):
    complete: pd.DataFrame
    incomplete: pd.DataFrame
    imputer: Imputer
    imputed: pd.DataFrame
    draws: list[pd.DataFrame]


@pytest.fixture(scope="module")
def visits():
    rng = np.random.default_rng(0)
    patient_indices = np.arange(360) // 6
    preferred_drinks = rng.choice(DRINKS, 60)[patient_indices]
    complete = pd.DataFrame(
        {
            "patient_id": [f"P{index}" for index in patient_indices],
            "sex": rng.choice(["f", "m"], 60)[patient_indices],
            "height": rng.normal(170, 9, 60).round(1)[patient_indices],
            "marker": rng.normal(0, 2, 60)[patient_indices] + rng.normal(size=360),
            "drink": np.where(rng.random(360) < 0.85, preferred_drinks, rng.choice(DRINKS, 360)),
        }
    )
    incomplete = complete.mask((rng.random(complete.shape) < 0.3) & (complete.columns != "patient_id"))
    incomplete.loc[:11, ["sex", "height"]] = None
    imputer = Imputer().fit(incomplete)
    return Visits(complete, incomplete, imputer, imputer.transform(incomplete), imputer.draws(incomplete, 5))


def compute_within_patient_variance(table):
    return table.groupby("patient_id").marker.var().mean()


def test_group_constant_has_one_value_per_group_in_estimates_and_draws(visits):
    for table in [visits.imputed, *visits.draws]:
        assert (table.groupby("patient_id")[["sex", "height"]].nunique(dropna=False) == 1).all().all()
        for name in ("sex", "height"):
            is_observed_in_group = visits.incomplete.groupby("patient_id")[name].transform("count") > 0
            assert (table[name] == visits.complete[name])[is_observed_in_group].all()
    assert len({draw.height[0] for draw in visits.draws}) > 2


def test_random_intercepts_predict_as_well_as_group_means(visits):
    is_missing = visits.incomplete.marker.isna()
    y_true = visits.complete.marker[is_missing]
    group_means = visits.incomplete.groupby("patient_id").marker.transform("mean").fillna(0)
    assert r2_score(y_true, visits.imputed.marker[is_missing]) > r2_score(y_true, group_means[is_missing]) - 0.04
    assert (visits.imputed.drink == visits.complete.drink)[visits.incomplete.drink.isna()].mean() > 0.75


def test_draws_preserve_within_group_variance(visits):
    mean_variance = np.mean([compute_within_patient_variance(draw) for draw in visits.draws])
    assert mean_variance == pytest.approx(compute_within_patient_variance(visits.complete), rel=0.2)


def test_saved_model_contains_no_patient_ids(visits, tmp_path):
    model_path = tmp_path / "model.tabmend"
    visits.imputer.save(model_path)
    assert b'"P17' not in model_path.read_bytes()
    assert not visits.imputer.holds_rows_


def test_rare_event_is_not_detected_as_group_constant():
    groups = np.arange(40) // 2
    rare_event = np.zeros(40)
    rare_event[:2] = 1
    matrix = np.column_stack([rare_event, groups % 2, np.arange(40)])
    assert detect_group_constants(matrix, groups).tolist() == [False, True, False]


def test_group_column_is_detected_from_values_but_age_is_not():
    rng = np.random.default_rng(0)
    school = rng.integers(1, 41, 400)
    age = rng.integers(20, 80, 400)
    table = pd.DataFrame({"age": age, "retired": age > 64, "pressure": age + rng.normal(size=400), "sch": school})
    assert detect_group_column(table, Schema.infer(table), ()) is None
    table["budget"] = rng.normal(size=41)[school]
    assert detect_group_column(table, Schema.infer(table), ()) == "sch"
    assert detect_group_column(table, Schema.infer(table), excluded_names=["sch"]) is None


def test_value_entered_once_per_record_is_copied_to_its_visits(tabmend):
    records = [f"{n},,{30 + 3 * n},\n{n},visit,,{120 + n}\n{n},visit,,{125 - n}\n" for n in range(1, 11)]
    Path("in.csv").write_text("record_id,form,age,pulse\n" + "".join(records))
    assert 'never observed where "form" is blank' in tabmend("impute", "in.csv", "-o", "out.csv").out
    imputed = pd.read_csv("out.csv")
    assert (imputed.age == 30 + 3 * imputed.record_id).all()
    assert imputed.drop(columns="age").equals(pd.read_csv("in.csv").drop(columns="age"))
