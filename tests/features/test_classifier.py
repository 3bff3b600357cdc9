import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score

import tabmend
from tabmend import StackedClassifier, TabmendError
from tabmend.stats.calibration import ProbabilityCalibrator

TARGETS = ["sick", "rare"]
SMALL_NETWORK = {"hidden": (16, 8), "epochs": 15, "pretrain_epochs": 2, "members": 1, "learning_rate": 0.01}


@pytest.fixture(scope="module")
def classifier(simulate_patients):
    patients = simulate_patients(1000)
    return StackedClassifier(epochs=12, pretrain_epochs=2).fit(patients, patients[TARGETS])


def test_classifier_ranks_and_calibrates_several_targets(classifier, simulate_patients):
    test_table = simulate_patients(4000, seed=1)
    sick_probabilities, rare_probabilities = classifier.predict_proba(test_table.drop(columns=TARGETS))
    assert [classes.tolist() for classes in classifier.classes_] == [["no", "yes"], [0, 1]]
    assert roc_auc_score(test_table.sick, sick_probabilities[:, 1]) > 0.92
    assert roc_auc_score(test_table.rare, rare_probabilities[:, 1]) > 0.85
    assert rare_probabilities[:, 1].mean() == pytest.approx(simulate_patients(1000).rare.mean(), abs=0.01)
    outcomes = pd.DataFrame({"predicted": sick_probabilities[:, 1], "observed": test_table.sick == "yes"})
    bins = outcomes.groupby(pd.qcut(outcomes.predicted, 5)).mean()
    assert (bins.predicted - bins.observed).abs().max() < 0.07
    accuracy = (classifier.predict(test_table) == test_table[TARGETS].to_numpy()).mean()
    assert classifier.score(test_table, test_table[TARGETS]) == pytest.approx(accuracy)


def test_inputs_exclude_ids_and_targets(classifier):
    input_names = [column.name for column in classifier.schema_.modeled_columns]
    assert input_names == ["age", "pressure", "marker", "fever", "ward"]


def test_loaded_classifier_gives_identical_outputs(classifier, patients, tmp_path):
    classifier.save(tmp_path / "m.tabmend")
    loaded = tabmend.load(tmp_path / "m.tabmend")
    np.testing.assert_array_equal(loaded.predict_proba(patients), classifier.predict_proba(patients))
    np.testing.assert_array_equal(loaded.transform(patients), classifier.transform(patients))


def test_pretrain_then_finetune_equals_fit(patients, tmp_path):
    X = patients.drop(columns=TARGETS)
    pretrained = StackedClassifier(**SMALL_NETWORK).pretrain(X)
    pretrained_features = pretrained.transform(X)
    assert pretrained_features.shape == (400, 8)
    assert all(curve.training_losses[-1] < curve.training_losses[0] for curve in pretrained.curves_)
    with pytest.raises(NotFittedError):
        pretrained.predict(X)
    pretrained.save(tmp_path / "m.tabmend")
    finetuned = tabmend.load(tmp_path / "m.tabmend").finetune(X, patients.sick)
    fitted = StackedClassifier(**SMALL_NETWORK).fit(X, patients.sick)
    np.testing.assert_array_equal(finetuned.predict_proba(X), fitted.predict_proba(X))
    assert not np.allclose(finetuned.transform(X), pretrained_features)


def test_finetune_rejects_target_that_was_a_pretraining_input(patients):
    with pytest.raises(TabmendError, match='"sick" was an input'):
        StackedClassifier(**SMALL_NETWORK).pretrain(patients).finetune(patients, patients.sick)


def test_unlabeled_rows_are_used_for_pretraining_and_form_no_class(patients):
    X = patients.drop(columns=TARGETS)
    model = StackedClassifier(**SMALL_NETWORK).fit(X, patients.rare.where(patients.index < 200))
    assert model.classes_.tolist() == [0, 1]
    pretrained = StackedClassifier(**SMALL_NETWORK).pretrain(X)
    assert model.curves_[0].training_losses == pretrained.curves_[0].training_losses


def test_random_labels_trigger_early_stopping_and_predict_the_base_rate():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1300, 20))
    y = rng.random(1300) < 0.1
    model = StackedClassifier(epochs=90, members=1, pretrain_epochs=0).fit(X[:300], y[:300])
    assert model.curves_[-1].epochs[-1] < 60
    assert np.abs(model.predict_proba(X[300:])[:, 1] - y[:300].mean()).mean() < 0.03


def test_classifier_learns_from_missingness():
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(400, 3)).astype(float)
    y = rng.random(400) < 0.4
    X[y, 0] = np.nan
    assert StackedClassifier(**SMALL_NETWORK).fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.95


def test_sparse_input_is_never_densified(monkeypatch):
    y = np.arange(300) % 3
    X = sparse.random_array((300, 5000), density=0.001, random_state=0).tolil()
    X[np.arange(300), y] = 1
    monkeypatch.setattr(sparse.csr_array, "toarray", None)
    assert cross_val_score(StackedClassifier(**SMALL_NETWORK | {"epochs": 40}), X.tocsr(), y, cv=2).min() > 0.9


def test_calibrator_recovers_known_temperature_and_offset():
    rng = np.random.default_rng(0)
    logits = np.column_stack([np.zeros(20_000), rng.normal(size=20_000)])
    expected = expit(2.5 * logits[:, 1] - 1)
    y_true = (rng.random(20_000) < expected).astype(int)
    calibrator = ProbabilityCalibrator.fit(logits, y_true, np.log([0.5, 0.5]))
    np.testing.assert_allclose(calibrator.compute_probabilities(logits)[:, 1], expected, atol=0.02)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.zeros(400), "only one class"),
        (np.linspace(0, 1, 400), "continuous"),
        ([0, 1], "y has 2 values for 400 rows"),
    ],
)
def test_fit_rejects_invalid_labels(patients, y, message):
    with pytest.raises(TabmendError, match=message):
        StackedClassifier().fit(patients, y)
