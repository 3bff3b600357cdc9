from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import MinMaxScaler

from tabmend.study import Procedure, StudyTable, baseline_impute, evaluate, hide_cells, run_study


def compute_predictions_by_run(table, output_directory, grid, protocol):
    results = run_study(table, output_directory, grid, Procedure(protocol), device="cpu")
    return {run: results.predictions([run])["predicted"] for part in results.parts for run in results.runs(part)["run"]}


@pytest.mark.parametrize(
    ("protocol", "baselines", "expected_changed_parts"),
    [
        ("held-out", ["zero", "mean", "median", "imputer"], set()),
        ("paper", ["zero", "mean", "median"], {"dae", "knn"}),
    ],
)
def test_scored_values_affect_predictions_only_under_the_paper_protocol(
    table, small_grid, tmp_path, protocol, baselines, expected_changed_parts
):
    grid = replace(small_grid, seeds=[1], metrics=["euclidean", "manhattan", "cosine"], baselines=baselines)
    mask = hide_cells(table, missingness=0.1, seed=1).hidden
    # These values are outside each column's range, so a scaler that was fitted to them would change too.
    outliers = np.random.default_rng(0).uniform(100, 200, mask.shape)
    perturbed_table = replace(table, amounts=np.where(mask, outliers, table.amounts))
    before = compute_predictions_by_run(table, tmp_path / "before", grid, protocol)
    after = compute_predictions_by_run(perturbed_table, tmp_path / "after", grid, protocol)
    assert len(before) == 4 + 12 + len(baselines)
    assert {run.part for run in before if not before[run].equals(after[run])} == expected_changed_parts


@pytest.mark.parametrize("protocol", ["held-out", "paper"])
def test_mask_is_the_documented_draw_and_excludes_missing_values(table, protocol):
    amounts = table.amounts.copy()
    amounts[::2, 3] = np.nan
    case = hide_cells(replace(table, amounts=amounts), missingness=0.3, seed=7, procedure=Procedure(protocol))
    expected = (np.random.default_rng(7).random(amounts.shape) < 0.3) & ~np.isnan(amounts)
    np.testing.assert_array_equal(case.hidden, expected)
    assert not case.get_masking_probabilities()[::2, 3].any()


def test_scores_match_scikit_learn_on_scaled_columns(table):
    case = hide_cells(table, missingness=0.1, seed=0)
    scaler = MinMaxScaler().fit(table.amounts)
    imputed = table.amounts + np.random.default_rng(0).normal(size=table.amounts.shape)
    y_true = scaler.transform(table.amounts)[case.hidden]
    y_pred = scaler.transform(imputed)[case.hidden]
    assert evaluate(table, case, imputed[case.hidden]) == pytest.approx(
        {
            "r2": metrics.r2_score(y_true, y_pred),
            "rmse": metrics.root_mean_squared_error(y_true, y_pred),
            "mae": metrics.mean_absolute_error(y_true, y_pred),
            "r2_unscaled": metrics.r2_score(table.amounts[case.hidden], imputed[case.hidden]),
        }
    )


@pytest.mark.parametrize(("method", "strategy"), [("zero", "constant"), ("mean", "mean"), ("median", "median")])
def test_simple_baselines_match_scikit_learn(method, strategy):
    amounts = np.random.default_rng(0).uniform(1, 9, (30, 4))
    case = hide_cells(StudyTable(amounts, list("abcd")), missingness=0.2, seed=0)
    expected = SimpleImputer(strategy=strategy, keep_empty_features=True).fit_transform(case.gappy)
    np.testing.assert_allclose(baseline_impute(case, method), expected[case.hidden])


def test_missforest_predicts_a_column_from_its_complement():
    first_column = np.random.default_rng(0).uniform(0, 100, 60)
    table = StudyTable(np.column_stack([first_column, 100 - first_column]), ["a", "b"])
    case = hide_cells(table, missingness=0.08, seed=1)
    assert evaluate(table, case, baseline_impute(case, "missforest", n_jobs=1))["r2"] > 0.9
