"""`AnomalyDetector` and `tabmend check`, on simulated tables."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from tabmend import AnomalyDetector
from tabmend.check.detections import Cause
from tabmend.check.repairs import MIN_EVIDENCE, Repair, count_substitutions, discount_substitution
from tabmend.core.errors import ParameterError
from tabmend.impute.simulate import INGREDIENTS, printed_formulations


@parametrize_with_checks([AnomalyDetector()])
def test_detector_follows_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("parameter", "value"),
    [("contamination", 0), ("contamination", 0.6), ("contamination", "low"), ("false_alarms", 0), ("false_alarms", 1)],
)
def test_detector_rejects_invalid_parameter(parameter, value):
    with pytest.raises(ParameterError) as error:
        AnomalyDetector(**{parameter: value}).fit(np.eye(3))
    assert (error.value.parameter, error.value.value) == (parameter, value)


def simulate_patients(row_count=500):
    rng = np.random.default_rng(0)
    height = rng.normal(170, 9, row_count)
    sex = rng.choice(["F", "M"], row_count)
    diastolic = rng.normal(80, 6, row_count)
    columns = {
        "height": height,
        "weight": 0.9 * height - 80 + rng.normal(0, 3, row_count),
        "systolic": diastolic + rng.normal(45, 4, row_count),
        "diastolic": diastolic,
        "sex": sex,
        "testosterone": np.where(sex == "M", 20, 2) + rng.normal(0, 0.5, row_count),
    }
    return pd.DataFrame(columns).round(1)


def test_inspection_lists_and_repairs_errors_in_ordinary_columns():
    clean = simulate_patients()
    table = clean.copy()
    table.loc[3, "weight"] *= 10
    table.loc[7, ["systolic", "diastolic"]] = clean.loc[7, ["diastolic", "systolic"]].to_numpy()
    table.loc[11, "height"] = 420
    table.loc[20:60, "diastolic"] = np.nan
    inspection = AnomalyDetector().fit(table).inspect(table)
    assert {(cell.row, cell.column): cell.cause for cell in inspection.cells.itertuples()} == {
        (3, "weight"): "slipped decimal point",
        (7, "systolic"): "amount in the neighbouring column",
        (7, "diastolic"): "amount in the neighbouring column",
        (11, "height"): "",
    }
    assert set(np.argsort(-inspection.scores)[:3]) == {3, 7, 11}
    assert inspection.anomaly_columns[[3, 11]].tolist() == ["weight", "height"]
    assert np.isfinite(inspection.scores).all()
    pd.testing.assert_frame_equal(inspection.repaired.loc[:10], clean.loc[:10])
    assert inspection.cells.set_index("row").expected[11] == pytest.approx(clean.height[11], abs=10)
    assert inspection.repaired.height[11] == 420
    assert repr(inspection) == f"<Inspection of 500 rows: {(inspection.scores > 2.5).sum()} outliers, 4 flagged cells>"


def test_few_ingredients_do_not_outweigh_many_measurements():
    rng = np.random.default_rng(0)
    outlier_mask = np.arange(400) < 20
    table = pd.DataFrame(rng.normal(size=(400, 20)) + 1.0 * outlier_mask[:, None]).add_prefix("measure ")
    table[["sand", "silt", "clay"]] = 100 * rng.dirichlet([4, 4, 4], 400)
    detector = AnomalyDetector().fit(table)
    assert detector.layout_.columns == ["sand", "silt", "clay"]
    baseline_auc = roc_auc_score(outlier_mask, -IsolationForest(random_state=0).fit(table).score_samples(table))
    assert roc_auc_score(outlier_mask, -detector.score_samples(table)) > baseline_auc


def test_outlier_cluster_and_uncorrelated_rows_score_high():
    rng = np.random.default_rng(0)
    inliers = rng.normal(size=(400, 1)) + 0.2 * rng.normal(size=(400, 5))
    table = np.vstack([inliers, rng.normal(4, 0.1, (10, 5)), rng.normal(size=(10, 5))])
    scores = -AnomalyDetector().fit(table).score_samples(table)
    assert roc_auc_score(np.arange(420) >= 400, scores) > 0.95


def test_command_lists_and_repairs_erroneous_amounts_and_changes_no_other_cell(tabmend):
    clean = printed_formulations(400).drop(columns="Printing temperature")
    table = clean.copy()
    main_ingredients = clean[INGREDIENTS].idxmax(axis=1)
    table.loc[10, main_ingredients[10]] /= 10
    adjacent_ingredient = INGREDIENTS[INGREDIENTS.index(main_ingredients[50]) + 1]
    table.loc[50, adjacent_ingredient] = clean.loc[50, main_ingredients[50]]
    table.loc[50, main_ingredients[50]] = 0
    table.loc[90, main_ingredients[90]] += 23
    table.loc[130, INGREDIENTS] /= 100
    table.loc[170, main_ingredients[170]] = np.nan
    table.to_csv("in.csv", index=False)
    result = tabmend("check", "in.csv", "-o", "out.csv", "--repair", "fixed.csv", "--report", "r.html", "--json")

    input_texts = pd.read_csv("in.csv", dtype=str)
    output_texts = pd.read_csv("out.csv", dtype=str)
    assert output_texts.drop(columns=["anomaly_score", "anomaly_column"]).equals(input_texts)
    assert output_texts.anomaly_column[[10, 90]].tolist() == main_ingredients[[10, 90]].tolist()
    cells = pd.read_csv("fixed.changes.csv")
    assert dict(zip(cells.row - 1, cells.cause, strict=True)) == {
        10: "slipped decimal point",
        50: "amount in the neighbouring column",
        90: "wrong total",
        130: "wrong total",
    }
    assert len(json.loads(result.out)["suspect_cells"]) == len(cells)
    assert (pd.read_csv("fixed.csv", dtype=str).fillna("") != input_texts.fillna("")).sum().sum() == len(cells)
    pd.testing.assert_frame_equal(pd.read_csv("fixed.csv").drop(170), clean.drop(170), check_dtype=False)
    assert "slipped decimal point" in Path("r.html").read_text(encoding="utf-8")


def test_frequent_ingredient_substitution_is_not_flagged():
    """In each of 25 series, one row uses the other disintegrant. Only row 7 has an amount in the wrong column."""
    rng = np.random.default_rng(0)
    series = np.arange(500) // 20
    amounts = np.zeros((500, 30))
    amounts[np.arange(500), series] = rng.uniform(20, 30, 500).round(1)
    amounts[:, 26] = rng.uniform(2, 8, 25).round(1)[series]
    amounts[::20, [26, 27]] = amounts[::20, [27, 26]]
    amounts[:, 29] = 100 - amounts.sum(axis=1)
    amounts[7, [28, 29]] = amounts[7, [29, 28]]
    cells = AnomalyDetector().fit_inspect(pd.DataFrame(amounts).add_prefix("ingredient ")).cells
    assert set(cells.row) == {7}


def test_move_evidence_decreases_when_other_rows_suggest_same_move():
    def create_move(row_index, ingredient_indices):
        return Repair(row_index, ingredient_indices, [0, 0.05], Cause.ADJACENT_COLUMN, MIN_EVIDENCE + 1)

    repeated_moves = [create_move(row_index, [4, 5] if row_index % 2 else [5, 4]) for row_index in range(1, 9)]
    moves = [create_move(0, [1, 2]), *repeated_moves]
    discounted = [discount_substitution(move, count_substitutions(moves), is_counted=True) for move in moves]
    assert [move.row_index for move in discounted if move.evidence > MIN_EVIDENCE] == [0]


def test_erroneous_total_cell_is_flagged_instead_of_amounts():
    table = printed_formulations(200)[INGREDIENTS].mul(2.5).assign(**{"Weight (mg)": 250.0})
    table.loc[5, "Weight (mg)"] = 25
    cells = AnomalyDetector().fit(table).inspect(table).cells
    assert cells.iloc[0, :5].tolist() == [5, "Weight (mg)", 25, 250, "wrong total"]


def test_negative_amounts_are_flagged_without_error():
    table = printed_formulations(60)[INGREDIENTS]
    table.loc[[3, 9], "PVA"] = [-999, -4]
    cells = AnomalyDetector().fit_inspect(table).cells.query("value < 0")
    expected = [[3, "PVA", "impossible code"], [9, "PVA", "impossible code"]]
    assert cells[["row", "column", "cause"]].to_numpy().tolist() == expected


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [("a,anomaly_score\n1,2\n3,4\n", 'already has a column "anomaly_score"'), ("a,b\n1,2\n1,2\n", "No column")],
)
def test_command_rejects_uncheckable_table_and_writes_nothing(tabmend, content, expected_message):
    Path("in.csv").write_text(content)
    assert expected_message in tabmend("check", "in.csv", "-o", "out.csv").error
    assert not Path("out.csv").exists()
