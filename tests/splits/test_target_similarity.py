"""Splits with a target nearest similarity, checked by brute force."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp
from sklearn.metrics.pairwise import cosine_similarity

import tabmend
from tabmend import SimilarityKFold, TabmendError

pytestmark = pytest.mark.filterwarnings("ignore:To reach the target similarity")
FRACTIONS = pd.Series({"train": 0.7, "val": 0.2, "test": 0.1})


def compute_nearest_in_train(similarity, row_parts, part):
    return similarity[row_parts == part][:, row_parts == "train"].max(axis=1)


@pytest.mark.parametrize("target", [0.35, 0.5, 0.62])
def test_held_out_parts_reach_target_mean(molecules, similarity, find_cross_maximum, target):
    result = tabmend.split(molecules, nearest=target, stratify="nitrogen")
    for part in ("val", "test"):
        assert compute_nearest_in_train(similarity, result.split, part).mean() == pytest.approx(target, abs=0.02)
    assert (result.split.value_counts(normalize=True) - FRACTIONS).abs().max() <= 0.005
    assert (result.groupby("split").nitrogen.mean() - molecules.nitrogen.mean()).abs().max() <= 0.015
    assert result.groupby("cluster").split.nunique().max() == 1
    assert target > 0.5 or find_cross_maximum(similarity, result.split) <= 0.7


def test_raised_threshold_is_reported_and_respected(molecules, similarity, find_cross_maximum):
    with pytest.warns(UserWarning, match="raised from 0.7 to") as caught:
        result = tabmend.split(molecules, nearest=0.7, ratios=(90, 10))
    reported_threshold = float(re.search(r"to ([\d.]+)\.", str(caught[0].message))[1])
    assert 0.7 < find_cross_maximum(similarity, result.split) <= reported_threshold
    with pytest.raises(TabmendError, match=r"omit threshold=0\.7"):
        tabmend.split(molecules, nearest=0.7, ratios=(90, 10), threshold=0.7)


def test_unreachable_target_reports_feasible_range(run_command, molecules, similarity):
    molecules[:400].to_csv("in.csv", index=False)
    outcome = run_command("split", "in.csv", "-o", "out.csv", "--out-dir", "parts", "--nearest", 0.98)
    assert outcome.status == 1
    assert sorted(path.name for path in Path().iterdir()) == ["in.csv"]
    for bound in map(float, re.search(r"from ([\d.]+) to ([\d.]+)\.", outcome.error).groups()):
        assert run_command("split", "in.csv", "-o", "out.csv", "--nearest", bound).status == 0
        nearest = compute_nearest_in_train(similarity[:400, :400], pd.read_csv("out.csv").split, "test")
        assert nearest.mean() == pytest.approx(bound, abs=0.02)


def test_folds_reach_target_mean_and_keep_groups_whole(molecules, similarity):
    groups = np.arange(1000) // 2
    for train, test in SimilarityKFold(3, nearest=0.42).split(molecules.smiles.tolist(), groups=groups):
        assert similarity[test][:, train].max(axis=1).mean() == pytest.approx(0.42, abs=0.02)
        assert not set(groups[train]) & set(groups[test])


def test_like_matches_distribution_of_reference_rows(run_command, molecules, similarity):
    is_reference = np.arange(1000) % 5 == 0
    table = molecules[~is_reference]
    reference_smiles = molecules.smiles[is_reference].tolist()
    table.to_csv("in.csv", index=False)
    Path("like.smi").write_text("\n".join([*reference_smiles, "C1CC"]))
    summary = json.loads(run_command("split", "in.csv", "-o", "out.csv", "--like", "like.smi", "--json").out)
    assert "Skipped 1 invalid row of --like: line 201." in summary["warnings"]
    row_parts = pd.read_csv("out.csv").split
    expected = similarity[is_reference][:, ~is_reference].max(axis=1)
    for part in ("val", "test"):
        actual = compute_nearest_in_train(similarity[~is_reference][:, ~is_reference], row_parts, part)
        assert ks_2samp(actual, expected, method="asymp").statistic <= 0.1
        assert summary["mean_nearest"][part] == pytest.approx(actual.mean())
    assert tabmend.split(table, like=reference_smiles).split.tolist() == row_parts.tolist()
    assert "test is about as hard as the rows of --like" in run_command("audit", "out.csv", "--like", "like.smi").out


def test_audit_reports_easier_or_harder_than_reference(molecules, similarity):
    table = molecules[:600]
    reference = molecules[600:]
    reference_nearest = similarity[600:, :600].max(axis=1)
    interleaved_parts = np.resize(["train"] * 4 + ["test"], 600)
    test_nearest = compute_nearest_in_train(similarity[:600, :600], interleaved_parts, "test")
    (row,) = tabmend.audit(table, interleaved_parts, like=reference).like.itertuples()
    assert row.verdict == "easier"
    assert row.like_mean_nearest == pytest.approx(reference_nearest.mean())
    assert row.ks == pytest.approx(ks_2samp(test_nearest, reference_nearest, method="asymp").statistic)
    assert set(tabmend.audit(tabmend.split(table), like=reference).like.verdict) == {"harder"}


def test_like_accepts_numbers_and_names_absent_column():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(60, 12))[rng.integers(60, size=500)] + 0.6 * rng.normal(size=(500, 12))
    table = pd.DataFrame(vectors).add_prefix("z")
    similarity = cosine_similarity(vectors)
    row_parts = tabmend.split(table[:400], like=table[400:], ratios=(80, 20)).split
    actual = compute_nearest_in_train(similarity[:400, :400], row_parts, "test")
    assert ks_2samp(actual, similarity[400:, :400].max(axis=1), method="asymp").statistic <= 0.1
    with pytest.raises(TabmendError, match='lacks columns that were compared, among "z3"'):
        tabmend.split(table[:400], like=table[400:].drop(columns="z3"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"nearest": 55}, r"nearest must be a similarity in \[0, 1\]"),
        ({"nearest": 0.5, "like": ["CCO"]}, "nearest and like are mutually exclusive"),
        ({"nearest": 0.5, "method": "random"}, "nearest and method='random'"),
        ({"nearest": 0.5, "similarity": "none", "group": "length"}, "exactly one way"),
        ({"like": pd.DataFrame({"a": [1.5], "b": [2.5]})}, "one column of molecules"),
        ({"like": pd.DataFrame({"smiles": ["C1CC"]})}, "none of its rows"),
    ],
)
def test_invalid_request_raises_with_remedy(molecules, options, message):
    with pytest.raises(TabmendError, match=message):
        tabmend.split(molecules[:60], **options)


def test_reference_of_duplicates_cannot_be_matched(molecules):
    with pytest.raises(TabmendError, match=r"like cannot be matched.*1\.00.*can range from"):
        tabmend.split(molecules[:100], like=molecules[:20])
