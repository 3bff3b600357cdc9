import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import matthews_corrcoef, roc_auc_score

import tabmend
from tabmend import TabmendError
from tabmend.splits.auditing import leakage
from tabmend.splits.auditing.evaluation import compute_classification_scores


@pytest.fixture(scope="module")
def row_parts(molecules):
    return np.random.default_rng(0).choice(["train", "val", "test"], len(molecules), p=[0.65, 0.2, 0.15])


def test_leakage_metrics_match_brute_force(molecules, similarity, row_parts):
    audit = tabmend.audit(molecules, row_parts)
    assert audit.leakage[["part", "against"]].values.tolist() == [["test", "train"], ["val", "train"], ["test", "val"]]
    for row in audit.leakage.itertuples():
        block = similarity[row_parts == row.part][:, row_parts == row.against]
        nearest = block.max(axis=1)
        expected = ((nearest > 0.7).mean(), nearest.mean(), nearest.max(), block.mean())
        assert (row.leakage, row.mean_nearest, row.max_nearest, row.mean_similarity) == pytest.approx(expected)
    cross_similarities = similarity[row_parts[:, None] != row_parts]
    assert pytest.approx(cross_similarities.sum() / similarity.sum()) == audit.L
    target_fractions = {"train": 0.7, "val": 0.2, "test": 0.1}
    size_errors = [abs((row_parts == part).mean() - fraction) for part, fraction in target_fractions.items()]
    assert audit.size_error == pytest.approx(max(size_errors))

    assert audit.worst_pairs.similarity[0] == cross_similarities.max()
    for pair in audit.worst_pairs.itertuples():
        row = int(pair.place.removeprefix("row "))
        other_row = int(pair.other_place.removeprefix("row "))
        assert pair.similarity == similarity[row, other_row]
        assert pair.part == row_parts[row]
        assert pair.other_value == molecules.smiles[other_row]


def test_label_metrics_match_hand_calculation(molecules):
    table = pd.DataFrame({"smiles": molecules.smiles[:9], "y": [1, 0, 0, 0, None, 1, 1, 1, 0]})
    audit = tabmend.audit(table, ["Training"] * 5 + ["TEST "] * 4)
    assert audit.labels.prevalence.tolist() == [0.25, 0.75]
    assert audit.labels.dre.tolist() == [0.5, 0.5]
    assert audit.labels.kl.tolist() == pytest.approx([0.5 * np.log(2) + 0.5 * np.log(2 / 3)] * 2)
    assert np.isnan(audit.size_error)
    assert tabmend.audit(table, ["train"] * 5 + ["test"] * 4, ratios=(5, 4)).size_error == pytest.approx(0)


def test_audit_has_short_repr_and_json_values():
    audit = tabmend.audit(["CCO", "CCO", "ClBr"], ["train", "test", "test"])
    assert repr(audit) == "Audit(rows={'train': 1, 'test': 2}, threshold=0.7, max_leakage=0.5, L=0.4)"
    values = json.loads(json.dumps(audit.to_dict()))
    assert set(values) == {
        *("max_leakage", "size_error", "threshold", "L", "notes", "warnings"),
        *("leakage", "sizes", "labels", "worst_pairs", "conflicts"),
    }
    assert values["leakage"][0]["leaking"] == 1


def test_sampled_estimates_are_close_and_noted(molecules, row_parts, monkeypatch):
    exact = tabmend.audit(molecules, row_parts)
    monkeypatch.setattr(leakage, "MAX_EXACT_ROWS", 600)
    monkeypatch.setattr("tabmend.splits.auditing.pipeline.MAX_EXACT_ROWS", 600)
    estimate = tabmend.audit(molecules, row_parts)
    assert 0 < abs(estimate.L - exact.L) < 0.02
    assert estimate.leakage.mean_nearest.equals(exact.leakage.mean_nearest)
    assert "estimated from up to 600 rows" in estimate.notes[-1]


def test_each_fold_is_compared_with_all_others(molecules, similarity):
    folds = np.arange(len(molecules)) % 3
    audit = tabmend.audit(molecules.assign(cv_fold=folds))
    expected = [(similarity[folds == fold][:, folds != fold].max(axis=1) > 0.7).mean() for fold in range(3)]
    assert audit.leakage.leakage.tolist() == pytest.approx(expected)


def test_shared_group_leaks_and_unassigned_row_is_skipped():
    table = pd.DataFrame({"patient": list("aabcdd"), "set": ["train", "test", "test", "train", "discarded", "test"]})
    audit = tabmend.audit(table, group="patient")
    assert audit.leakage.leaking[0] == 1
    assert audit.leakage.rows[0] == 3


def test_evaluation_scores_test_rows_and_random_split(molecules, compute_bits, row_parts):
    rng = np.random.default_rng(0)
    table = molecules.assign(noise=np.where(rng.random(1000) < 0.2, np.nan, rng.integers(2, size=1000)))[:500]
    audit = tabmend.audit(table, row_parts[:500], labels=["nitrogen", "noise"], evaluate=True)
    scores = audit.label_scores.set_index(["split", "model", "label"])

    bits = compute_bits(table.smiles)
    is_train = row_parts[:500] == "train"
    is_test = row_parts[:500] == "test"
    model = LogisticRegression(max_iter=1000).fit(bits[is_train], table.nitrogen[is_train])
    y_true = table.nitrogen[is_test]
    actual = scores.loc["this", "logistic regression", "nitrogen"]
    assert actual["MCC"] == pytest.approx(matthews_corrcoef(y_true, model.predict(bits[is_test])))
    assert actual["ROC-AUC"] == pytest.approx(roc_auc_score(y_true, model.decision_function(bits[is_test])), 0.01)
    assert scores.xs("noise", level="label")["ROC-AUC"].max() < 0.7  # A forest trained on these rows would score 1.
    mean_f1 = audit.scores.set_index(["split", "model", "metric"]).loc[("random", "random forest", "F1"), "mean"]
    assert mean_f1 == pytest.approx(scores.F1["random"]["random forest"].mean())


def test_classification_scores_match_hand_calculation():
    y_true = np.array([1, 1, 0, 0, 0])
    probabilities = np.array([0.9, 0.4, 0.6, 0.1, 0.2])
    scores = compute_classification_scores(y_true, np.column_stack([1 - probabilities, probabilities]))
    assert scores == pytest.approx(
        {"accuracy": 0.6, "F1": 0.5, "MCC": 1 / 6, "precision": 0.5, "recall": 0.5, "ROC-AUC": 5 / 6, "PR-AUC": 5 / 6}
    )


def test_comparison_ranks_graph_method_first(molecules):
    methods = tabmend.audit(molecules[:400], compare=True).comparison.set_index("method")
    assert methods.leakage["graph"] == 0 < methods.leakage["random"]
    assert methods.mean_nearest["graph"] < methods.mean_nearest["scaffold"] < methods.mean_nearest["random"]
    assert methods.preservation.count() == 4
    assert methods.preservation["subsample, maxmin anchors"] > methods.preservation["subsample, random anchors"]


@pytest.mark.parametrize(
    ("split", "options", "message"),
    [
        (None, {}, "no column holds a split. Name it with split, or pass compare=True"),
        (["train"] * 30, {}, "2 to 100 parts; got 1"),
        (["train", "test"], {}, "2 entries for 30 rows"),
        (["train", "test"] * 15, {"ratios": (7, 2, 1)}, "ratios must be .* each of train, test"),
        (["train", "test"] * 15, {"evaluate": True, "ignore": "nitrogen"}, "needs a label to predict.* labels"),
        (["train", "test"] * 15, {"labels": "nitrogn"}, "labels.*nitrogen"),
    ],
)
def test_invalid_request_raises_with_remedy(molecules, split, options, message):
    with pytest.raises(TabmendError, match=message):
        tabmend.audit(molecules[:30], split, **options)


def test_scores_by_similarity_match_ridge_and_vary_over_seeds(molecules, compute_bits, similarity, row_parts):
    table = molecules[:400].drop(columns="nitrogen")
    is_train = row_parts[:400] == "train"
    is_test = ~is_train
    audit = tabmend.audit(table, np.where(is_train, "train", "test"), labels="length", evaluate=True)
    bits = compute_bits(table.smiles)
    y_true = table.length[is_test]
    squared_errors = (Ridge().fit(bits[is_train], table.length[is_train]).predict(bits[is_test]) - y_true) ** 2
    nearest = similarity[:400, :400][is_test][:, is_train].max(axis=1)
    bins = audit.by_similarity.query("split == 'this' and model == 'ridge regression'")
    assert len(bins) >= 4
    for row in bins.itertuples():
        mask = (nearest > row.above) & (nearest <= row.up_to)
        assert row.rows == mask.sum()
        assert row.score == pytest.approx(1 - squared_errors[mask].mean() / y_true.var(ddof=0), abs=0.01)
    seed_stds = audit.scores.set_index(["split", "model"]).seed_std
    assert seed_stds["this", "ridge regression"] == pytest.approx(0)
    assert seed_stds.drop(("this", "ridge regression")).min() > 0
