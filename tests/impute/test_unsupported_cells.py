"""Missing values that are left, extrapolated or shifted, and the outputs for analysts. All tables are simulated."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tabmend import Imputer, TabmendError, load
from tabmend.impute.columns.support import ColumnSupport
from tabmend.impute.missingness import count_missingness_patterns, find_missingness_predictors
from tabmend.tables.schema import Schema

ROW_COUNT = 160


def create_survey():
    """`cigarettes` is structurally missing, `stage` is observed only from the age of 8, and `carbon` has 4 values."""
    rng = np.random.default_rng(0)
    age = rng.uniform(0, 20, ROW_COUNT).round(1)
    smoker = rng.choice(["yes", "no"], ROW_COUNT)
    reports_cigarettes = (smoker == "yes") & (rng.random(ROW_COUNT) < 0.85)
    return pd.DataFrame(
        {
            "age": age,
            "smoker": pd.Series(smoker).mask(np.arange(ROW_COUNT) % 16 == 0),
            "cigarettes": np.where(reports_cigarettes, rng.integers(1, 30, ROW_COUNT), np.nan),
            "stage": pd.Series(np.where(age < 12, "early", "late")).mask(age < 8),
            "weight": pd.Series(5 + 3 * age + rng.normal(size=ROW_COUNT)).round(1).mask(rng.random(ROW_COUNT) < 0.2),
            "carbon": pd.Series([1.5, 2.5, 9.0, 4.0]),
        }
    )


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("survey") / "model.tabmend"
    Imputer().fit(create_survey()).save(path)
    return path


@pytest.fixture
def run_impute(tabmend, model_path):
    create_survey().to_csv("in.csv", index=False)
    return lambda *options: tabmend("impute", "in.csv", "-o", "out.csv", "--model", model_path, *options)


def test_unsupported_cells_stay_missing_unless_fill_is_given(run_impute):
    summary = run_impute("--draws", 2).out
    assert 'never observed where "smoker" is "no". To impute them anyway: --fill cigarettes' in summary
    assert 'Did not impute 156 missing values of "carbon": the column has too few values' in summary
    for table in map(pd.read_csv, ["out.csv", "out.draw1.csv", "out.draw2.csv"]):
        assert table.cigarettes.notna().equals(table.smoker == "yes")
        assert table.carbon.count() == 4
    assert "Did not impute" not in run_impute("--fill", "cigarettes", "--fill", "CARBON").out
    assert pd.read_csv("out.csv").notna().all().all()


def test_transform_warns_of_unsupported_cells(model_path):
    with pytest.warns(UserWarning, match=r"pass fill=\['carbon'\]"):
        load(model_path).set_params(leave="cigarettes").transform(create_survey())


def test_extrapolated_cells_follow_nearest_observed_rows_and_are_reported(run_impute):
    assert 'missing values of "stage": "age" is outside the range' in run_impute("--draws", 2).out
    is_young = create_survey().age < 6
    cells = pd.read_csv("out.cells.csv").query("column == 'stage'").set_index("row")
    assert (pd.read_csv("out.csv").stage[is_young] == "early").all()
    assert (pd.read_csv("out.draw1.csv").stage[is_young] == "early").mean() > 0.9
    assert (cells.basis[np.flatnonzero(is_young) + 1] == "outside the rows that have the column").all()


def test_random_missingness_is_not_detected_as_structural():
    for rng in map(np.random.default_rng, range(20)):
        table = pd.DataFrame(rng.integers(0, [2, 3, 5, 50, 900], (100, 5))).add_prefix("c")
        table = table.mask(rng.random(table.shape) < 0.5)
        schema = Schema.infer(table)
        assert ColumnSupport.fit(schema.encode(table), schema.columns, np.arange(100), None, ()) == ColumnSupport()


def test_shift_changes_only_imputed_values_and_draws(run_impute):
    run_impute("--draws", 2)
    unshifted_tables = {name: pd.read_csv(name) for name in ("out.csv", "out.draw2.csv")}
    assert 'draws of "weight" by -2.5' in run_impute("--draws", 2, "--shift", "weight=-2.5").out
    for name, unshifted in unshifted_tables.items():
        expected = unshifted.assign(weight=unshifted.weight - 2.5 * create_survey().weight.isna())
        pd.testing.assert_frame_equal(pd.read_csv(name), expected)


@pytest.mark.parametrize(
    ("options", "message_pattern"),
    [
        ({"shift": {"stage": 1}}, r'^shift .*numeric column.*"stage"'),
        ({"shift": {"weight": "much"}}, r'^shift must be a finite number .*"weight".*"much"'),
        ({"shift": {"cigarettes": 0.5}}, r"^shift must be an integer .*types=\{'cigarettes': 'number'\}"),
        ({"leave": ["wieght"]}, r"leave.*weight"),
        ({"leave": ["age"], "fill": ["age"]}, r'"age" is in both fill and leave'),
        ({"ignore": ["age"], "fill": ["age"]}, r'^fill: column "age" .*never imputed'),
    ],
)
def test_invalid_column_request_is_rejected(options, message_pattern):
    with pytest.raises(TabmendError, match=message_pattern):
        Imputer(**options).fit(create_survey())


def test_leave_keeps_missing_values_and_reports_their_count(run_impute):
    summary = json.loads(run_impute("--leave", "weight", "--json").out)
    weights = create_survey().weight
    assert pd.read_csv("out.csv").weight.equals(weights)
    caveat = summary["caveats"][0]
    assert (caveat["reason"], caveat["column"], caveat["cells"]) == ("asked", "weight", weights.isna().sum())


def test_left_column_is_still_a_predictor():
    table = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6, 20, 21, 22, 23, 24, 25, None, 3]}, dtype=float)
    table["y"] = (2 * table.x).fillna(1).mask(table.index == 13)
    imputed = Imputer("knn", leave="x").fit_transform(table)
    assert imputed.y[13] == 6
    assert imputed.x.isna().sum() == 1


def test_summary_reports_missing_values_in_text_column(tabmend):
    notes = ["", "", *(f"remark {number}" for number in range(2, 12))]
    pd.DataFrame({"x": np.arange(12) + 0.5, "note": notes}).to_csv("in.csv", index=False)
    summary = tabmend("impute", "in.csv", "-o", "out.csv").out
    assert "no missing values" not in summary
    assert '"note" (2)' in summary


def test_stacked_file_contains_input_and_each_draw(run_impute, model_path):
    run_impute("--draws", 3)
    run_impute("--draws", 2)
    stacked = pd.read_csv("out.stacked.csv")
    assert stacked[".id"].tolist() == 3 * list(range(1, ROW_COUNT + 1))
    for draw_number, name in enumerate(["in.csv", "out.draw1.csv", "out.draw2.csv"]):
        table = stacked[stacked[".imp"] == draw_number].iloc[:, 2:].reset_index(drop=True)
        pd.testing.assert_frame_equal(table, pd.read_csv(name))
    pd.testing.assert_frame_equal(load(model_path).stacked_draws(create_survey(), 2), stacked, check_dtype=False)

    Path("out.stacked.csv").write_text("my,own\n1,2\n")
    assert "out.stacked.csv" in run_impute("--draws", 2).error
    assert Path("out.stacked.csv").read_text() == "my,own\n1,2\n"


def test_report_describes_missingness(run_impute):
    assert run_impute("--report", "report.html", "--draws", 2).error == ""
    page = Path("report.html").read_text(encoding="utf-8")
    for expected_text in (
        "97.5%",
        "most frequent patterns",
        "age is above",
        "observed and drawn",
        "2 completed tables",
    ):
        assert expected_text in page


def test_missingness_patterns_and_predictors_match_pandas_counts():
    table = create_survey()[["age", "smoker", "cigarettes", "weight"]]
    missing_mask = table.isna()
    assert count_missingness_patterns(missing_mask).rows.tolist() == missing_mask.value_counts().tolist()
    predictors = find_missingness_predictors(table, Schema.infer(table), missing_mask, np.arange(ROW_COUNT))
    ((column, condition, rate_if_true, rate_if_false),) = predictors.to_numpy()
    expected_rates = missing_mask.cigarettes.groupby(table.smoker).mean()
    assert column == "cigarettes"
    assert rate_if_true == expected_rates[condition.removeprefix("smoker is ")]
    assert {rate_if_true, rate_if_false} == set(expected_rates)


def test_column_with_few_values_does_not_affect_network(model_path):
    table = create_survey().assign(smoker=None, cigarettes=np.nan).head(4)
    imputer = load(model_path).set_params(fill=list(table))

    def predict_smoker_probabilities(rows):
        return imputer.complete(rows).cells.query("column == 'smoker'").chance.tolist()

    probabilities = predict_smoker_probabilities(table)
    assert len(probabilities) == 4
    assert predict_smoker_probabilities(table.assign(carbon=table.carbon[::-1].to_numpy())) == probabilities
