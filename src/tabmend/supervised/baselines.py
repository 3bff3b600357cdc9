"""The baseline classifiers that the network is compared with."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from tabmend.core.jobs import limit_algebra_threads, resolve_job_count
from tabmend.preprocessing.matrices import FeatureMatrix
from tabmend.stats.folds import split_by_group

# Takes X, y, groups, rng and n_jobs, and returns a fitted scikit-learn classifier.
type BaselineFitter = Callable[[FeatureMatrix, np.ndarray, np.ndarray, np.random.Generator, int | None], Any]

_ALPHAS = (1 / 0.003, 100, 1 / 0.03, 10, 1 / 0.3, 1, 1 / 3, 0.1, 0.01)  # L2 penalties, in descending order
_VALIDATION_FRACTION = 0.2


def fit_logistic_regression(
    X: FeatureMatrix, y: np.ndarray, groups: np.ndarray, rng: np.random.Generator, n_jobs: int | None
) -> LogisticRegression:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), limit_algebra_threads(X.size, n_jobs):
        return LogisticRegression(alpha=_select_alpha(X, y, groups, rng), max_iter=500).fit(X, y)


def fit_random_forest(
    X: FeatureMatrix, y: np.ndarray, groups: np.ndarray, rng: np.random.Generator, n_jobs: int | None
) -> RandomForestClassifier:
    seed = int(rng.integers(2**31))
    # Leaves of a few rows give probabilities with less variance than pure leaves do.
    return RandomForestClassifier(min_samples_leaf=3, n_jobs=resolve_job_count(n_jobs), random_state=seed).fit(X, y)


def _select_alpha(X: FeatureMatrix, y: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> float:
    """Return the penalty at which the log loss on inner validation folds stops decreasing, or 1 without such folds."""
    best_alpha = 1.0
    if not np.ptp(groups):
        return best_alpha
    splits = split_by_group(groups, _VALIDATION_FRACTION, rng, y, split_count=3 if len(y) < 1000 else 1)
    folds = [
        (train_indices, validation_indices)
        for train_indices, validation_indices in splits
        if len(validation_indices) and set(y[train_indices]) == set(y)
    ]
    if not folds:
        return best_alpha

    models = [LogisticRegression(max_iter=200, warm_start=True) for _ in folds]
    best_loss = np.inf
    for alpha in _ALPHAS:
        loss = 0.0
        for model, (train_indices, validation_indices) in zip(models, folds, strict=True):
            model.set_params(alpha=alpha).fit(X[train_indices], y[train_indices])
            loss += log_loss(y[validation_indices], model.predict_proba(X[validation_indices]), labels=model.classes_)
        if loss >= best_loss:
            break
        best_alpha = alpha
        best_loss = loss
    return best_alpha


BASELINES: dict[str, BaselineFitter] = {
    "Logistic regression": fit_logistic_regression,
    "Random forest": fit_random_forest,
}
