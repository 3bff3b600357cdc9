import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import r2_score

from tabmend import TabmendError
from tabmend.study import Grid, Procedure, compare, hide_cells, load_network, load_results, predict, run_study
from tabmend.study.comparison import list_caveats

FORMAT1_DIRECTORY = Path(__file__).parent / "format1"


def test_exported_predictions_reproduce_the_exported_scores(table, small_grid, tmp_path):
    run_study(table, tmp_path, small_grid, device="cpu")
    expected_indices = np.argwhere(hide_cells(table, missingness=0.1, seed=1).hidden)
    for part, subdirectory in [("dae", "metrics"), ("knn", "predictions"), ("baselines", "predictions")]:
        for name, record in json.loads((tmp_path / part / "summary.json").read_text()).items():
            with np.load(tmp_path / part / subdirectory / f"{name}_predictions.npz") as cells:
                seed_masks = [cells["seed"] == seed for seed in (1, 2)]
                scores = [r2_score(cells["targets"][mask], cells["predictions"][mask]) for mask in seed_masks]
                cell_indices = np.column_stack([cells["row"], cells["column"]])[seed_masks[0]]
            assert record["r2_mean"] == pytest.approx(np.mean(scores), abs=1e-5)
            assert record["r2_std"] == pytest.approx(np.std(scores, ddof=1), abs=1e-5)
            np.testing.assert_array_equal(cell_indices, expected_indices)


def test_saved_network_reproduces_the_scored_predictions(table, small_grid, tmp_path, device):
    results = run_study(table, tmp_path, small_grid, parts=["dae"], device=device.type)
    for run in results.runs("dae")["run"]:
        saved = load_network(tmp_path / "dae" / "models" / f"{run.name}.safetensors")
        y_pred = predict(saved.network, hide_cells(table, run.missingness, run.seed))
        np.testing.assert_allclose(y_pred, results.predictions([run])["predicted"], rtol=1e-4, atol=1e-4)
        assert saved.columns == table.columns


@pytest.mark.parametrize("protocol", ["held-out", "paper"])
def test_setting_is_selected_on_other_seeds_only_under_the_held_out_protocol(table, tmp_path, protocol):
    grid = Grid(missingness=[0.05], seeds=range(4), k_neighbors=[2, 3, 4])
    results = run_study(table, tmp_path, grid, Procedure(protocol), parts=["knn"])
    r2 = results.runs("knn").pivot(index="configuration", columns="seed", values="r2")
    cross_validated_r2 = np.mean([r2.loc[r2.drop(columns=seed).mean(axis=1).idxmax(), seed] for seed in r2])
    (row,) = compare(results).itertuples()
    assert row.best_r2 == pytest.approx(r2.mean(axis=1).max())
    assert row.r2_mean == pytest.approx(cross_validated_r2 if protocol == "held-out" else row.best_r2)
    assert protocol == "paper" or cross_validated_r2 < row.best_r2


def test_methods_are_compared_on_shared_seeds(table, small_grid, tmp_path):
    run_study(table, tmp_path, small_grid, parts=["knn"])
    results = run_study(table, tmp_path, replace(small_grid, seeds=[2, 3]), parts=["baselines"])
    assert compare(results)["seeds"].tolist() == [[2]] * 3
    results = run_study(table, tmp_path, replace(small_grid, seeds=[3]), parts=["baselines"])
    assert compare(results).empty
    assert "no seed in common" in list_caveats(results, compare(results))[-1]


def test_format_1_study_loads_completely():
    results = load_results(FORMAT1_DIRECTORY)
    assert (results.parts, results.unfinished_runs) == (["dae", "knn", "baselines"], [])
    assert compare(results)["r2_mean"].tolist() == pytest.approx([-0.273873, 0.886743, 0.097514], abs=1e-6)
    for part in results.parts:
        for run, r2 in results.runs(part)[["run", "r2"]].to_numpy():
            cells = results.predictions([run])
            assert r2_score(cells["truth_scaled"], cells["predicted_scaled"]) == pytest.approx(r2, abs=1e-5)
    (model_path,) = FORMAT1_DIRECTORY.glob("dae/models/*")
    assert load_network(model_path).columns == results.table.columns


@pytest.mark.parametrize(
    ("contents", "expected"), [('{"format": 2}', "Upgrade tabmend"), ("[1", "damaged"), ("[]", "damaged")]
)
def test_newer_or_damaged_study_is_refused(tmp_path, contents, expected):
    shutil.copytree(FORMAT1_DIRECTORY, tmp_path, dirs_exist_ok=True)
    (tmp_path / "study.json").write_text(contents)
    with pytest.raises(TabmendError, match=expected):
        load_results(tmp_path)
