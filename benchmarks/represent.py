"""Accuracy and speed of `Embedder` and `StackedClassifier`. Run as: python benchmarks/represent.py [PART ...]"""

import itertools
import time
from collections.abc import Callable
from functools import cache
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch
from common import DATA_DIRECTORY, print_table, run_benchmarks
from represent_plain import FINETUNING_SAMPLES, PRETRAINING_SAMPLES, train_plain_autoencoder
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score

from tabmend import Embedder, StackedClassifier, read_table
from tabmend.features.dataset import Dataset
from tabmend.nn.early_stopping import EarlyStopping

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TARGET_ACCURACY = 0.983
ORIGINAL_SETTINGS = {
    "hidden": (400, 200, 80),
    "activation": "sigmoid",
    "noise_level": 0.2,
    "loss": "cross-entropy",
    "pretrain_learning_rate": 1e-4,
    "learning_rate": 1e-4,
    "pretrain_epochs": PRETRAINING_SAMPLES / 60_000,
    "epochs": FINETUNING_SAMPLES / 60_000,
    "batch_size": 100,
    # Our additions, disabled.
    "batch_norm": False,
    "dropout": 0.0,
    "finetune_noise": 0.0,
    "weight_decay": 0.0,
    "schedule": "constant",
    "validation_fraction": 0.0,
}


@cache
def load_mnist() -> list[np.ndarray]:
    with np.load(DATA_DIRECTORY / "mnist.npz") as arrays:
        return [arrays[name] for name in ("x_train", "y_train", "x_test", "y_test")]


def time_call(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Return the result of `function`, and its duration in seconds."""
    start = time.perf_counter()
    result = function(*arguments)
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return result, time.perf_counter() - start


def warm_up() -> None:
    """Initialize the GPU and import the libraries before any measurement."""
    X, y, _, _ = load_mnist()
    StackedClassifier(epochs=1, pretrain_epochs=1, members=1, device=DEVICE).fit(X[:500], y[:500])
    Embedder(epochs=1, mixed_precision=True, device=DEVICE).fit(X[:500])
    torch.optim.Adam([torch.zeros(1)])


def benchmark_race() -> None:
    """MNIST: our defaults against a plain loop with the original settings. Test accuracy does not affect training."""
    X, y, X_test, y_test = load_mnist()
    model = StackedClassifier(device=DEVICE)
    evaluate_network = EarlyStopping.evaluate_network
    checkpoints = []
    scoring_seconds = 0.0

    def record_accuracy(early_stopping: EarlyStopping, network: torch.nn.Module, step_count: int) -> bool:
        nonlocal scoring_seconds
        now = time.perf_counter()
        if hasattr(network, "head"):  # fine-tuning has begun
            with torch.no_grad():
                logits = network.eval()(model.table_encoder_.encode(X_test.astype(np.float32)).to(DEVICE))
            accuracy = (logits[:, 0].argmax(dim=1).cpu().numpy() == y_test).mean()
            checkpoints.append((now - scoring_seconds - start, accuracy))
        scoring_seconds += time.perf_counter() - now
        return evaluate_network(early_stopping, network, step_count)

    warm_up()
    with mock.patch.object(EarlyStopping, "evaluate_network", record_accuracy):
        start = time.perf_counter()
        _, fit_seconds = time_call(model.fit, X, y)
    accurate_checkpoints = ((seconds, accuracy) for seconds, accuracy in checkpoints if accuracy >= TARGET_ACCURACY)
    predict, plain_seconds = time_call(train_plain_autoencoder, X, y, DEVICE)
    runs = {
        "plain loop of the recipe, to its end": (plain_seconds, (predict(X_test) == y_test).mean()),
        f"defaults, until {TARGET_ACCURACY:.1%}": next(accurate_checkpoints, (np.nan, np.nan)),
        "defaults, to their end": (fit_seconds - scoring_seconds, model.score(X_test, y_test)),
    }
    rows = [
        {f"on {DEVICE}": name, "test accuracy %": 100 * accuracy, "s": seconds, "speedup": plain_seconds / seconds}
        for name, (seconds, accuracy) in runs.items()
    ]
    print_table(rows)


def benchmark_recipe() -> None:
    """MNIST: StackedClassifier with the original settings."""
    X, y, X_test, y_test = load_mnist()
    model, seconds = time_call(StackedClassifier(**ORIGINAL_SETTINGS).fit, X, y)
    print_table([{"test accuracy %": 100 * model.score(X_test, y_test), "s": seconds}])


def benchmark_few_labels() -> None:
    """MNIST test accuracy in %, with 1,000 labeled and 59,000 unlabeled digits; three draws of the labels."""
    X, y, X_test, y_test = load_mnist()
    rows = []
    for name, options in {"defaults": {}, "original recipe, 300 epochs": ORIGINAL_SETTINGS | {"epochs": 300}}.items():
        row: dict[str, object] = {"settings": name}
        for heading, overrides in {"pre-trained": {}, "not pre-trained": {"pretrain_epochs": 0}}.items():
            model = StackedClassifier(**options | overrides).pretrain(X)
            scores = []
            for seed in range(3):
                labeled_indices = np.random.default_rng(seed).permutation(len(X))[:1000]
                scores.append(100 * model.finetune(X[labeled_indices], y[labeled_indices]).score(X_test, y_test))
            row[heading] = f"{np.mean(scores):.1f} ({min(scores):.1f}–{max(scores):.1f})"
        rows.append(row)
    print_table(rows)


def predict_with_tuned_boosting(
    table: pd.DataFrame, y: pd.Series, train_mask: pd.Series, validation_mask: pd.Series
) -> np.ndarray:
    """Return each row's probability, from the one of six settings with the best validation score."""
    validation_scores = []
    probabilities = []
    for level_count, leaf_count in itertools.product((15, 60, 250), (12, 31)):
        X = table.copy()
        for name in [name for name in table if table[name].dtype.kind == "O" or name.endswith("_id")]:
            frequent_levels = table[name][train_mask].value_counts().index[:level_count]  # the others become missing
            X[name] = pd.Categorical(table[name].where(table[name].isin(frequent_levels)), frequent_levels)
        model = HistGradientBoostingClassifier(
            learning_rate=0.04,
            max_iter=1000,
            max_leaf_nodes=leaf_count,
            min_samples_leaf=100,
            max_features=0.3,
            n_iter_no_change=25,
            random_state=0,
        )
        model.fit(X[train_mask], y[train_mask], X_val=X[validation_mask], y_val=y[validation_mask])
        validation_scores.append(model.validation_score_[-1])
        probabilities.append(model.predict_proba(X)[:, 1])
    return probabilities[np.argmax(validation_scores)]


def benchmark_readmission() -> None:
    """diabetes130, readmission within 30 days. Every fifth patient is tested; both models stop early on others."""
    table = read_table(DATA_DIRECTORY / "clinical/diabetes130.csv.gz").drop(columns="encounter_id")
    patient_ids = table.pop("patient_nbr")
    y = table.pop("readmitted") == "<30"
    test_mask = patient_ids % 5 == 0
    network, network_seconds = time_call(
        StackedClassifier().fit, table[~test_mask], y[~test_mask], patient_ids[~test_mask]
    )
    validation_mask = ~test_mask & (patient_ids // 5 % 10 == 0)
    train_mask = ~test_mask & ~validation_mask
    boosting_probabilities, boosting_seconds = time_call(
        predict_with_tuned_boosting, table, y, train_mask, validation_mask
    )
    runs = {
        "StackedClassifier, defaults": (network.predict_proba(table[test_mask])[:, 1], network_seconds),
        "histogram boosting, best of six": (boosting_probabilities[test_mask], boosting_seconds),
    }
    metrics = {"AUC": roc_auc_score, "average precision": average_precision_score, "Brier": brier_score_loss}
    rows = []
    for name, (probabilities, seconds) in runs.items():
        scores = {heading: metric(y[test_mask], probabilities) for heading, metric in metrics.items()}
        rows.append({"model": name, **scores, "s": seconds})
    print_table(rows)


def benchmark_precision() -> None:
    """Seconds for three epochs of an Embedder on MNIST, in float32 and in bfloat16."""
    warm_up()
    configurations = [((512, 256, 128), 256)]
    if DEVICE == "cuda":
        configurations += [((2048, 1024), 1024), ((4096, 2048), 4096)]
    X, _, _, _ = load_mnist()
    dataset = Dataset.infer(X)
    rows = []
    for hidden, batch_size in configurations:
        row: dict[str, object] = {f"on {DEVICE}": f"{'-'.join(map(str, hidden))}, batches of {batch_size}"}
        for heading, mixed_precision in {"float32": False, "bfloat16": True, "default": None}.items():
            model = Embedder(10, hidden=hidden, batch_size=batch_size, epochs=3, validation_fraction=0, device=DEVICE)
            _, row[heading] = time_call(model.set_params(mixed_precision=mixed_precision).fit, dataset)
        rows.append(row)
    print_table(rows)


if __name__ == "__main__":
    run_benchmarks(benchmark_race, benchmark_recipe, benchmark_few_labels, benchmark_readmission, benchmark_precision)
