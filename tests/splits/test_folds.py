import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.dummy import DummyClassifier
from sklearn.model_selection import GridSearchCV, cross_val_predict

from tabmend import SimilarityKFold, TabmendError


def collect_row_folds(splitter, X, y, groups):
    """Return each row's fold, and check that the folds partition the rows."""
    row_folds = np.full(np.shape(X)[0], -1)
    for fold, (train, test) in enumerate(splitter.split(X, y, groups)):
        assert sorted([*train, *test]) == list(range(len(row_folds)))
        assert (row_folds[test] == -1).all()
        row_folds[test] = fold
    return row_folds


@pytest.mark.parametrize("input_kind", ["smiles", "compare", "sparse bits"])
def test_folds_respect_threshold_groups_and_labels(molecules, similarity, compute_bits, find_cross_maximum, input_kind):
    smiles = molecules.smiles[:400]
    y = molecules.nitrogen[:400].to_numpy()
    inputs = {"smiles": smiles.tolist(), "compare": np.zeros((400, 1)), "sparse bits": csr_array(compute_bits(smiles))}
    splitter = SimilarityKFold(4, compare=smiles if input_kind == "compare" else None)
    row_folds = collect_row_folds(splitter, inputs[input_kind], y, groups=np.arange(400) // 2)
    assert find_cross_maximum(similarity[:400, :400], row_folds) <= 0.7
    assert (row_folds[::2] == row_folds[1::2]).all()
    assert abs(np.bincount(row_folds) - 100).max() <= 2
    assert abs(np.bincount(row_folds, y) / np.bincount(row_folds) - y.mean()).max() <= 0.015


def test_scikit_learn_accepts_it_as_cv(molecules):
    X = molecules[["length"]][:300]
    y = molecules.nitrogen[:300].map({0: "no", 1: "yes"})
    cv = SimilarityKFold(3, compare=molecules.smiles[:300])
    assert GridSearchCV(DummyClassifier(), {"strategy": ["prior"]}, cv=cv).fit(X, y).n_splits_ == 3
    majority_class = y.mode()[0]
    assert cross_val_predict(DummyClassifier(), X, y, cv=cv).tolist() == [majority_class] * 300


def test_invalid_input_raises(molecules):
    with pytest.raises(TabmendError, match="1,000 entries, but X has 10 rows"):
        next(SimilarityKFold(compare=molecules.smiles).split(np.zeros((10, 2))))
    with pytest.raises(TabmendError, match=r"row 20\. Remove such rows"):
        next(SimilarityKFold().split([*molecules.smiles[:20], "C1CC"]))
    with pytest.raises(TabmendError, match="n_splits must be from 2 to 100; got 1"):
        next(SimilarityKFold(1).split(molecules.smiles[:20]))
