"""Each command gives the result of its Python API, and all commands detect the same groups."""

import numpy as np
import pandas as pd
import pytest

import tabmend as library
from tabmend.impute.simulate import printed_formulations

UNGROUPED_ROWS_NOTE = "is its own group: 2 rows"


@pytest.fixture
def visits(tabmend):
    """Three visits of each of 40 patients, in in.csv. The ids have two spellings, and two rows have none."""
    rng = np.random.default_rng(0)
    patient_indices = np.arange(120) // 3
    table = pd.DataFrame(rng.normal(size=(120, 4)).round(3)).add_prefix("x").mask(rng.random((120, 4)) < 0.05)
    ids = [f"p {patient}" if row_index % 2 else f"P  {patient}" for row_index, patient in enumerate(patient_indices)]
    table.assign(patient_id=[None, None, *ids[2:]], y=patient_indices % 2).to_csv("in.csv", index=False)
    return library.read_table("in.csv")


def test_impute_matches_imputer(tabmend):
    table = printed_formulations(60)
    table.loc[::5, ["PVA", "Talc"]] = np.nan
    table.to_csv("in.csv", index=False)
    tabmend("impute", "in.csv", "-o", "out.csv", "--seed", "3")
    expected = library.Imputer(random_state=3).fit_transform(library.read_table("in.csv"))
    pd.testing.assert_frame_equal(library.read_table("out.csv"), expected, check_dtype=False, check_exact=True)


def test_check_matches_anomaly_detector(tabmend, visits):
    tabmend("check", "in.csv", "-o", "out.csv")
    expected = library.AnomalyDetector().fit(visits).inspect(visits).scores
    np.testing.assert_allclose(pd.read_csv("out.csv")["anomaly_score"], expected, atol=1e-5)


def test_embed_matches_embedder(tabmend, visits):
    tabmend("embed", "in.csv", "-o", "out.csv", "--dims", "2", "--epochs", "3")
    expected = library.Embedder(dims=2, epochs=3).fit_transform(visits)
    np.testing.assert_allclose(pd.read_csv("out.csv")[["z1", "z2"]], expected, atol=1e-5)


def test_train_and_predict_match_stacked_classifier(tabmend, visits):
    summary = tabmend("train", "in.csv", "--target", "y", "-o", "m", "--epochs", "3", "--members", "2").out
    tabmend("predict", "m", "in.csv", "-o", "out.csv")
    model = library.StackedClassifier(epochs=3, members=2).fit(visits, visits["y"])
    np.testing.assert_allclose(pd.read_csv("out.csv")["y_p_1"], model.predict_proba(visits)[:, 1], atol=1e-6)
    assert UNGROUPED_ROWS_NOTE in summary


def test_split_matches_api_and_keeps_detected_groups_together(tabmend, visits):
    summary = tabmend("split", "in.csv", "-o", "out.csv").out
    parts = pd.read_csv("out.csv")["split"]
    assert parts.tolist() == library.split(visits)["split"].tolist()
    assert (parts[2:].groupby(np.arange(2, 120) // 3).nunique() == 1).all()
    assert UNGROUPED_ROWS_NOTE in summary


def test_audit_matches_api_and_finds_leakage_through_detected_groups(tabmend, visits):
    visits = visits.assign(split=np.resize(["train", "train", "test"], 120))
    visits.to_csv("parts.csv", index=False)
    assert "39 of 40 rows in test" in tabmend("audit", "parts.csv").out
    assert library.audit(visits).max_leakage == 39 / 40
    assert "patient_id" not in tabmend("audit", "parts.csv", "--group", "none").out.split("Rows with")[0]


def test_split_compares_long_form_by_formulation_and_not_by_id(tabmend):
    table = printed_formulations(60).drop(columns=["study", "Printing temperature"]).melt("id").query("value > 0")
    table.to_csv("in.csv", index=False)
    assert "Compared the formulations" in tabmend("split", "in.csv", "-o", "out.csv", "--allow-discard").out


def test_study_matches_run_study(tabmend):
    table = printed_formulations(60)
    table.to_csv("in.csv", index=False)
    tabmend("study", "knn", "in.csv", "-o", "command", "--missingness", "0.1", "--seeds", "1", "--k-neighbors", "3")
    grid = library.study.Grid(missingness=[0.1], seeds=[1], k_neighbors=[3])
    api_runs = library.study.run_study(table, "api", grid, parts=["knn"]).runs("knn")
    command_runs = library.study.load_results("command").runs("knn")
    pd.testing.assert_frame_equal(command_runs[["r2", "rmse"]], api_runs[["r2", "rmse"]])


def test_alias_file_reveals_duplicate_formulations_with_synonymous_ingredients(tabmend):
    table = printed_formulations(40).drop(columns=["id", "study", "Printing temperature"])
    duplicates = table.add_prefix("Pure ")
    combined = pd.concat([table.assign(split="train"), duplicates.assign(split="test")]).fillna(0)
    combined[[*table, *duplicates, "split"]].to_csv("in.csv", index=False)
    pd.DataFrame({"name": table.columns, "also": duplicates.columns}).to_csv("alias.csv", index=False)
    assert "No leakage" in tabmend("audit", "in.csv").out
    assert "40 of 40 rows" in tabmend("audit", "in.csv", "--alias", "alias.csv").out
