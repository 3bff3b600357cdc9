import warnings

import numpy as np
import pandas as pd
import polars as pl
import psutil
import pytest
from scipy.sparse.csgraph import connected_components
lazy from distributed import Client

import tabmend
from tabmend import TabmendError
from tabmend.splits import shards

FRACTIONS = pd.Series({"train": 0.7, "val": 0.2, "test": 0.1})


def compute_size_error(result):
    return (result.split.value_counts(normalize=True) - FRACTIONS).abs().max()


def compute_nearest_in_train(similarity, result, part):
    return similarity[result.split == part][:, result.split == "train"].max(axis=1)


@pytest.mark.parametrize("seed", [0, 1])
def test_split_respects_threshold_sizes_and_labels(molecules, similarity, find_cross_maximum, seed):
    result = tabmend.split(molecules, stratify="nitrogen", random_state=seed)
    assert result.iloc[:, :-2].equals(molecules)
    assert find_cross_maximum(similarity, result.split) <= 0.7
    assert np.array_equal(result.cluster, connected_components(similarity > 0.7)[1])
    assert compute_size_error(result) <= 0.005
    assert (result.groupby("split").nitrogen.mean() - molecules.nitrogen.mean()).abs().max() <= 0.015
    nearest = compute_nearest_in_train(similarity, result, "test")
    assert nearest.mean() < 0.28  # A random split gives about 0.5.
    assert (nearest > 0.4).mean() < 0.03


def test_result_depends_on_seed_and_not_on_job_count(molecules):
    row_parts = tabmend.split(molecules[:400], random_state=5, n_jobs=1).split
    assert row_parts.equals(tabmend.split(molecules[:400], random_state=5, n_jobs=2).split)
    assert (row_parts != tabmend.split(molecules[:400], random_state=6, n_jobs=1).split).mean() > 0.05


@pytest.mark.filterwarnings("ignore:Labels disagree")  # The colors are random, and two compounds occur twice.
def test_numeric_categorical_and_incomplete_labels_are_balanced(molecules):
    rng = np.random.default_rng(0)
    table = molecules.assign(
        color=rng.choice(["red", "RED ", "blue", "green", None], len(molecules)),
        rare=np.where(rng.random(len(molecules)) < 0.3, np.nan, molecules.smiles.str.contains("S")),
    )
    result = tabmend.split(table, stratify=["length", "color", "rare"])
    indicators = pd.get_dummies(table.color.str.lower().str.strip(), dtype=float).where(table.color.notna())
    indicators = indicators.assign(rare=table.rare, long=table.length > table.length.quantile(0.75))
    assert (indicators.groupby(result.split).mean() - indicators.mean()).abs().max(axis=None) <= 0.015


def test_part_sizes_are_weighted(molecules):
    table = molecules.assign(assays=np.where(molecules.length > 30, 20, 1))
    result = tabmend.split(table, weight_column="assays")
    assert (result.groupby("split").assays.sum() / table.assays.sum() - FRACTIONS).abs().max() <= 0.005
    with pytest.raises(TabmendError, match='row 2, column "assays": a weight'):
        tabmend.split(table.assign(assays=table.assays.mask(table.index == 2)), weight_column="assays")


def test_folds_respect_groups_and_threshold(molecules, similarity, find_cross_maximum):
    table = molecules.assign(paper=[f"{'pP'[row % 2]}{row // 4}" if row % 3 else None for row in molecules.index])
    result = tabmend.split(table, group="paper", folds=4)
    assert result.groupby(table.paper.str.lower()).split.nunique().max() == 1
    assert find_cross_maximum(similarity, result.split) <= 0.7
    assert sorted(set(result.split)) == ["fold1", "fold2", "fold3", "fold4"]
    assert (result.split.value_counts() - 250).abs().max() <= 5


def test_invalid_rows_are_marked_without_rdkit_log_output(molecules, capfd):
    smiles = [*molecules.smiles[:100], "C1CC", None, "", "CCé", "C" * 10_001]
    with pytest.warns(UserWarning, match="5 invalid rows.*row 100, row 101"):
        result = tabmend.split(smiles)
    assert (result.split == "invalid").tolist() == [False] * 100 + [True] * 5
    assert result.cluster[100:].isna().all()
    assert capfd.readouterr() == ("", "")


def test_infeasible_label_balance_warns_and_keeps_sizes(molecules):
    table = molecules[:200].assign(singleton=[1] + [0] * 199)
    with pytest.warns(UserWarning, match='not fully balanced: "singleton = 1"'):
        assert compute_size_error(tabmend.split(table, stratify="singleton")) <= 0.005


def test_output_keeps_type_and_index_of_input(molecules):
    table = molecules[:100]
    expected = tabmend.split(table)
    polars_result = tabmend.split(pl.DataFrame(table.to_dict("list")))
    assert polars_result["split"].to_list() == expected.split.tolist()
    assert polars_result["cluster"].to_list() == expected.cluster.tolist()
    assert polars_result["cluster"].dtype.is_integer()
    series_result = tabmend.split(table.smiles.set_axis(["same"] * 100))
    assert series_result.split.tolist() == expected.split.tolist()
    assert set(series_result.index) == {"same"}
    assert "split" not in table


@pytest.mark.parametrize("seed", range(30))
def test_random_table_respects_threshold_or_raises(seed, find_cross_maximum):
    rng = np.random.default_rng(seed)
    row_count = int(rng.choice([3, 5, 12, 40, 120]))
    threshold = rng.uniform(0.3, 1)
    vectors = rng.normal(size=(row_count, rng.integers(2, 12)))[rng.integers(row_count, size=row_count)]
    table = pd.DataFrame(vectors).assign(y=rng.integers(3, size=row_count), weight=rng.lognormal(size=row_count))
    table["batch"] = rng.integers(3 * row_count, size=row_count)
    options = {"folds": 3} if seed % 3 == 0 else {"ratios": rng.uniform(1, 5, 2 + seed % 2)}
    options |= {"threshold": threshold, "allow_discard": seed % 2 == 1, "similarity": "cosine", "stratify": "y"}
    if seed % 5 == 0:
        options["group"] = "batch"
    if seed % 4 == 0:
        options["weight_column"] = "weight"
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            result = tabmend.split(table, ignore=["weight", "batch"], n_jobs=1, **options)
    except TabmendError as error:
        if "cannot be met" not in str(error):
            raise
        return
    kept = result[result.split != "discarded"]
    unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    assert find_cross_maximum(unit_vectors @ unit_vectors.T, result.split) <= threshold
    assert kept.split.nunique() == len(options.get("ratios", range(3)))
    assert options["allow_discard"] or len(kept) == row_count
    assert "group" not in options or kept.groupby("batch").split.nunique().max() == 1


def test_dask_workers_give_same_split(nci_smiles, dask_cluster):
    smiles = nci_smiles[:2090]  # More than one batch of molecules.
    result = tabmend.split(smiles, scheduler=dask_cluster.scheduler_address)
    assert result.equals(tabmend.split(smiles))
    with Client(dask_cluster) as client:
        modules_by_worker = client.run(lambda: set(__import__("sys").modules))
    assert {"tabmend.chemistry.compound_keys", "tabmend.splits.search"} <= set.union(*modules_by_worker.values())


def test_killed_dask_worker_does_not_change_split(nci_smiles, dask_cluster, monkeypatch):
    smiles = nci_smiles[:600]
    expected = tabmend.split(smiles)
    worker = psutil.Process(dask_cluster.workers[0].pid)
    pending_counts_at_kill = []
    map_jobs = shards.map_jobs

    def map_jobs_and_kill_worker(function, items, *shared_args, **options):
        for completed_count, result in enumerate(map_jobs(function, items, *shared_args, **options), 1):
            if options["scheduler"] and not pending_counts_at_kill:
                worker.kill()
                pending_counts_at_kill.append(len(items) - completed_count)
            yield result

    monkeypatch.setattr(shards, "map_jobs", map_jobs_and_kill_worker)
    monkeypatch.setattr("tabmend.splits.inputs.molecules.BATCH_SIZE", 20)
    assert tabmend.split(smiles, scheduler=dask_cluster.scheduler_address).equals(expected)
    assert pending_counts_at_kill == [29]
    assert not worker.is_running()


@pytest.mark.filterwarnings("ignore:11 invalid rows", "ignore:Labels disagree")
@pytest.mark.parametrize(("name", "label"), [("bace", "Class"), ("bbbp", "p_np")])
def test_moleculenet_split_has_low_nearest_similarity(
    real_data, compute_bits, compute_tanimoto, find_cross_maximum, name, label
):
    table = pd.read_csv(real_data / "molecules" / f"{name}.csv")
    result = tabmend.split(table, stratify=label)
    similarity = compute_tanimoto(compute_bits(table.smiles))
    test_nearest = compute_nearest_in_train(similarity, result, "test")
    assert find_cross_maximum(similarity, result.split) <= 0.7
    assert (test_nearest > 0.4).mean() <= 0.08
    assert (compute_nearest_in_train(similarity, result, "val") > 0.4).mean() <= 0.3
    assert test_nearest.mean() <= 0.31
