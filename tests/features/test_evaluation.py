import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn import metrics

from tabmend import StackedClassifier
from tabmend.features.dataset import Dataset
from tabmend.features.labels import ClassLabels
from tabmend.preprocessing.sparse_encoder import SparseEncoder
from tabmend.stats.folds import split_by_group
from tabmend.supervised.classification_scores import score_class_targets
from tabmend.supervised.classifier_evaluation import ClassifierEvaluation, evaluate_classifier
from tabmend.supervised.regression.scores import RegressionScore
from tabmend.supervised.regression.target_scaler import TargetScaler


@pytest.mark.parametrize("seed", range(5))
def test_group_folds_are_disjoint_and_stratified(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(100, size=400)
    _, first_indices = np.unique(groups, return_index=True)
    strata = np.ones(400)
    strata[first_indices[:10]] = 0
    folds = split_by_group(groups, 0.2, rng, strata, split_count=5)
    assert sorted(np.concatenate([test_indices for _, test_indices in folds])) == list(range(400))
    for train_indices, test_indices in folds:
        assert set(groups[train_indices]).isdisjoint(groups[test_indices])
        assert (strata[test_indices] == 0).sum() == 2


@pytest.mark.parametrize("class_count", [2, 4])
def test_classification_scores_match_sklearn(class_count):
    rng = np.random.default_rng(0)
    y_true = rng.integers(class_count + 1, size=200) % class_count
    probabilities = rng.dirichlet(np.ones(class_count), 200)
    (score,) = score_class_targets(ClassLabels.infer(np.r_[y_true, np.nan]), [np.r_[probabilities, probabilities[:1]]])
    y_score = probabilities[:, 1] if class_count == 2 else probabilities
    expected = {
        "rows": 200,
        "accuracy": metrics.accuracy_score(y_true, probabilities.argmax(axis=1)),
        "auc": metrics.roc_auc_score(y_true, y_score, multi_class="ovr"),
        "average_precision": metrics.average_precision_score(y_true, y_score),
        "brier": metrics.brier_score_loss(y_true, y_score),
        "log_loss": metrics.log_loss(y_true, probabilities),
    }
    assert score.to_json() == pytest.approx(expected)


def test_fold_models_are_not_fitted_to_test_groups(patients, monkeypatch):
    dataset = Dataset.infer(patients[["age", "marker", "fever"]])
    labels = ClassLabels.infer(patients.sick.mask(patients.index % 4 == 0))
    groups = np.arange(400) // 4
    train_sets = []
    original_fit = StackedClassifier.fit

    def record_fit(self, X, *arguments):
        train_sets.append(X.matrix_indices)
        return original_fit(self, X, *arguments)

    monkeypatch.setattr(StackedClassifier, "fit", record_fit)
    evaluation = evaluate_classifier(StackedClassifier(epochs=2, pretrain_epochs=1, members=1), dataset, labels, groups)
    test_groups_by_fold = evaluation.scores["Network"][0].groups.reshape(5, 60)
    assert sorted(set(test_groups_by_fold.ravel())) == list(range(100))
    for train_indices, test_groups in zip(train_sets[:5], test_groups_by_fold, strict=True):
        assert len(train_indices) == 320
        assert set(groups[train_indices]).isdisjoint(test_groups)


def test_permutation_importance_ranks_interacting_columns_first():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 5)), columns=list("abcde"))
    model = StackedClassifier(epochs=40, pretrain_epochs=0, members=1, hidden=(32, 16), learning_rate=0.01)
    labels = ClassLabels.infer(table.b * table.d > 0)
    evaluation = evaluate_classifier(model, Dataset.infer(table), labels, np.arange(600), is_detailed=True)
    assert set(evaluation.importance.index[:2]) == {"b", "d"}
    assert evaluation.scores["Network"][0].auc > 0.95
    assert evaluation.scores["Logistic regression"][0].auc < 0.7


@pytest.mark.parametrize(
    ("best_model", "verdict", "best_baseline"),
    [
        ("Network", "The network wins", "logistic regression"),
        ("Random forest", "Random forest wins", "random forest"),
        ("Logistic regression", "Logistic regression wins", "logistic regression"),
    ],
)
def test_classification_summary_names_best_model_and_best_baseline(best_model, verdict, best_baseline):
    labels = ClassLabels.infer([0, 1, 0, 1])
    one_hot = np.eye(2)[[0, 1, 0, 1]]
    scores = {
        name: score_class_targets(labels, [one_hot if name == best_model else 1 - one_hot])
        for name in ("Network", "Logistic regression", "Random forest")
    }
    evaluation = ClassifierEvaluation(scores, pd.Series(), test_row_count=4, train_row_count=4, baseline_row_count=4)
    assert evaluation.format_verdict().startswith(verdict)
    (summary,) = evaluation.summarize_targets()
    assert [row[0] for row in summary.table] == ["model", "network", f"{best_baseline} (best baseline)"]


def test_regression_summary_names_best_baseline_and_truncates_extreme_r2():
    y_true = np.array([1.0, 2.0, 3.0, 4.0])
    score = RegressionScore(
        name="y",
        scaler=TargetScaler.fit(y_true),
        y_true=y_true,
        predictions={
            "model": y_true + 1e6,
            "mean": np.full(4, 2.5),
            "linear model": y_true + 0.5,
            "forest": y_true + 1,
        },
        similarity=np.ones(4),
        groups=np.arange(4),
        test_set_description="of the test set",
    )
    summary = score.summarize()
    assert summary.result == "R² below -1 (95% interval below -1) on 4 rows of the test set"
    assert summary.table[1:] == [
        ["ensemble", "below -1", "1e+06", "1e+06"],
        ["linear model (best baseline)", "0.80", "0.5", "0.5"],
    ]
    assert score.figures()["r2"] == pytest.approx(1 - 1e12 / 1.25)


def test_sampled_sparse_loss_is_unbiased():
    torch.manual_seed(0)
    batch = sparse.random_array((8, 6000), density=0.002, format="csr", dtype=np.float32, random_state=0)
    encoder = SparseEncoder.fit(batch)
    output_layer = torch.nn.Linear(4, 6000)
    hidden = torch.randn(8, 4)
    targets, _ = encoder.encode_targets(batch)
    exact_loss = (output_layer(hidden) - targets).square().sum(dim=1).mean().item()
    sampled_losses = [encoder.compute_loss("mse", output_layer, hidden, batch).item() for _ in range(50)]
    assert np.std(sampled_losses) > 0
    assert np.mean(sampled_losses) == pytest.approx(exact_loss, rel=0.01)
