"""The test scores of a random forest and a linear model, on the audited split and on random splits of equal sizes."""

import warnings
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tabmend.core.errors import TabmendError
from tabmend.core.jobs import limit_algebra_threads, resolve_job_count
from tabmend.core.parameters import format_parameter
from tabmend.core.progress import track_progress
from tabmend.core.seeds import create_rng
from tabmend.splits.auditing.leakage import list_held_out_parts
from tabmend.splits.dataset import Dataset, Label
from tabmend.splits.options import Execution
from tabmend.splits.parts import Parts
from tabmend.splits.search import find_nearest_entries

_MODEL_KEYS = ["split", "model"]
_CASE_KEYS = ["label", "part"]
_SEED_COUNT = 3
_BIN_EDGES = np.array([0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1])  # Of similarity to the nearest training row.
_MIN_BIN_ROWS = 10


def evaluate_models(
    dataset: Dataset, row_parts: np.ndarray, parts: Parts, execution: Execution
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the scores on the test part or on each fold, and the scores by bin of nearest similarity.

    The first table has one row for each split, model, label, held-out part and seed. A seed determines the forest and
    the random split. A label is skipped where it is constant in the training or the held-out rows.
    """
    if not dataset.labels:
        raise TabmendError(
            f"{format_parameter('evaluate')} needs a label to predict. Name a column with {format_parameter('labels')}."
        )
    features = _build_features(dataset)
    shuffle_rng = create_rng(execution.seed, "evaluation")
    forest_states = create_rng(execution.seed, "forest").integers(2**31, size=_SEED_COUNT)
    splits = [("this", row_parts, list(range(_SEED_COUNT)))]
    splits += [("random", shuffle_rng.permutation(row_parts), [seed]) for seed in range(_SEED_COUNT)]
    held_out_parts = list_held_out_parts(parts)[: None if parts.are_folds else 1]
    score_records = []
    bin_records = []
    with track_progress("Training models", len(splits) * len(held_out_parts) * len(dataset.labels)) as advance:
        for (split_name, split_parts, seeds), (part, training_parts) in product(splits, held_out_parts):
            train_rows = np.flatnonzero(np.isin(split_parts, training_parts))
            test_rows = np.flatnonzero(split_parts == part)
            nearest = np.zeros(len(dataset))
            nearest[test_rows] = find_nearest_entries(dataset.axes[0], test_rows, train_rows, execution).similarity
            for label in dataset.labels:
                train = train_rows[~np.isnan(label.values[train_rows])]
                test = test_rows[~np.isnan(label.values[test_rows])]
                y_true = label.values[test]
                if len(np.unique(label.values[train])) > 1 and len(np.unique(y_true)) > 1:
                    predictions = _iter_predictions(features, label, train, test, forest_states, seeds, execution)
                    for model_name, seed, y_pred in predictions:
                        keys = {
                            "split": split_name,
                            "model": model_name,
                            "label": label.name,
                            "part": parts.names[part],
                            "seed": seed,
                        }
                        score_records.append(keys | _compute_scores(y_true, y_pred))
                        bin_records += [keys | record for record in _iter_bin_scores(y_true, y_pred, nearest[test])]
                advance(1)
    scores = pd.DataFrame(score_records, columns=None if score_records else [*_MODEL_KEYS, *_CASE_KEYS, "seed"])
    # Means are comparable only over the cases that both splits could score.
    scores = scores[scores.groupby(_CASE_KEYS).split.transform("nunique") == 2]
    if scores.empty:
        raise TabmendError(
            f"{format_parameter('evaluate')}: no label has two values in both the training and the held-out part. "
            f"Name another column with {format_parameter('labels')}."
        )
    return scores.reset_index(drop=True), _aggregate_bin_scores(bin_records)


def average_over_seeds(scores: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each split, model, label and held-out part."""
    return scores.drop(columns="seed").groupby(_MODEL_KEYS + _CASE_KEYS, sort=False).mean().reset_index()


def aggregate_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each split, model and metric: `mean`, `std` over labels and folds, and `seed_std`."""
    long_scores = scores.melt([*_MODEL_KEYS, *_CASE_KEYS, "seed"], var_name="metric").dropna()
    keys = [*_MODEL_KEYS, "metric"]
    case_means = long_scores.groupby(keys + _CASE_KEYS, sort=False).value.mean()
    seed_means = long_scores.groupby([*keys, "seed"], sort=False).value.mean()
    summary = case_means.groupby(keys, sort=False).agg(["mean", "std", "count"])
    return summary.assign(seed_std=seed_means.groupby(keys, sort=False).std()).reset_index()


def compute_classification_scores(y_true: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """Return the metrics for the second of two classes, or their macro average over the classes in `y_true`."""
    y_pred = probabilities.argmax(axis=1)
    classes = _list_scored_classes(y_true, probabilities)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        y_true, y_pred, labels=classes, average="macro", zero_division=0
    )
    average_precisions = [
        metrics.average_precision_score(y_true == index, probabilities[:, index]) for index in classes
    ]
    return {
        "accuracy": metrics.accuracy_score(y_true, y_pred),
        "F1": f1,
        "MCC": metrics.matthews_corrcoef(y_true, y_pred),
        "precision": precision,
        "recall": recall,
        "ROC-AUC": _compute_roc_auc(y_true, probabilities),
        "PR-AUC": np.mean(average_precisions),
    }


def _iter_bin_scores(y_true: np.ndarray, y_pred: np.ndarray, nearest: np.ndarray) -> Iterator[dict[str, Any]]:
    row_bins = np.searchsorted(_BIN_EDGES[1:-1], nearest)
    for bin_index in np.flatnonzero(np.bincount(row_bins) >= _MIN_BIN_ROWS):
        mask = row_bins == bin_index
        record = {
            "above": _BIN_EDGES[bin_index],
            "up_to": _BIN_EDGES[bin_index + 1],
            "rows": mask.sum(),
            "nearest": nearest[mask].mean(),
        }
        if y_pred.ndim == 1:  # R² uses the variance of the whole part, so that bins differ only by their errors.
            yield record | {"metric": "R²", "score": 1 - np.mean((y_true - y_pred)[mask] ** 2) / y_true.var()}
        elif len(np.unique(y_true[mask])) > 1:
            yield record | {"metric": "ROC-AUC", "score": _compute_roc_auc(y_true[mask].astype(int), y_pred[mask])}


def _aggregate_bin_scores(records: list[dict[str, Any]]) -> pd.DataFrame:
    keys = [*_MODEL_KEYS, "metric", "above", "up_to"]
    scores = pd.DataFrame(records, columns=[*keys, "seed", "rows", "nearest", "score"])
    seed_means = scores.groupby([*keys, "seed"]).mean().groupby(keys)
    return seed_means.mean().assign(seed_std=seed_means.score.std()).reset_index()


def _build_features(dataset: Dataset) -> Any:
    axes = dataset.similarity_axes
    if not axes:
        raise TabmendError(
            f"{format_parameter('evaluate')} needs feature columns. "
            f"Pass {format_parameter('similarity', 'standardized')}, or {format_parameter('on')}."
        )
    if axes[0].numbers is not None:  # Unscaled, so that the scaler is fitted on the training rows alone.
        return axes[0].numbers
    blocks = [
        axis.space.build_features()[column_items]
        for axis in axes
        for column_items in axis.entry_items.reshape(axis.column_count, -1)
    ]
    return sparse.hstack(blocks, format="csr")


def _iter_predictions(
    features: Any,
    label: Label,
    train: np.ndarray,
    test: np.ndarray,
    forest_states: np.ndarray,
    seeds: Sequence[int],
    execution: Execution,
) -> Iterator[tuple[str, int, np.ndarray]]:
    """Yield (model name, seed, predictions for the rows `test`). For classes, the predictions are probabilities."""

    def fit_and_predict(model: Any) -> np.ndarray:
        if not sparse.issparse(features):
            model = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(), model)
        with (
            warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
            limit_algebra_threads(features.size, execution.n_jobs),
        ):
            model.fit(features[train], label.values[train])
        if not label.classes:
            return model.predict(features[test])
        probabilities = np.zeros((len(test), len(label.classes)))
        probabilities[:, model.classes_.astype(int)] = model.predict_proba(features[test])
        return probabilities

    forest_class = RandomForestClassifier if label.classes else RandomForestRegressor
    n_jobs = resolve_job_count(execution.n_jobs)
    for seed in seeds:
        forest = forest_class(max_features="sqrt", random_state=forest_states[seed], n_jobs=n_jobs)
        yield "random forest", seed, fit_and_predict(forest)
    # The linear model is deterministic, so one fit serves all seeds.
    linear_predictions = fit_and_predict(LogisticRegression(max_iter=1000) if label.classes else Ridge())
    for seed in seeds:
        yield "logistic regression" if label.classes else "ridge regression", seed, linear_predictions


def _compute_scores(y_true: np.ndarray, y_pred: np.ndarray) -> dict[str, float]:
    if y_pred.ndim == 1:
        return {"R²": metrics.r2_score(y_true, y_pred)}
    return compute_classification_scores(y_true.astype(int), y_pred)


def _list_scored_classes(y_true: np.ndarray, probabilities: np.ndarray) -> list[int]:
    return [1] if probabilities.shape[1] == 2 else np.unique(y_true).tolist()


def _compute_roc_auc(y_true: np.ndarray, probabilities: np.ndarray) -> float:
    classes = _list_scored_classes(y_true, probabilities)
    return float(np.mean([metrics.roc_auc_score(y_true == index, probabilities[:, index]) for index in classes]))
