"""The scores of predicted class probabilities."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from tabmend.core.text import format_count
from tabmend.features.labels import UNLABELED, ClassLabels
from tabmend.stats.bootstrap import compute_bootstrap_interval
from tabmend.stats.metrics import compute_mean
from tabmend.supervised.score_summary import ScoreSummary, format_confidence_interval
from tabmend.tables.schema import Column

NETWORK = "Network"
_MAX_BOOTSTRAP_CLASSES = 50  # with more, the interval would take longer than the training


@dataclass(frozen=True, eq=False)
class ClassificationScore:
    """The true class indices and the predicted probabilities of one target, for the rows in which it is labeled."""

    target: Column
    y_true: np.ndarray
    probabilities: np.ndarray
    groups: np.ndarray

    @cached_property
    def positive_classes(self) -> list[int]:
        """The classes to score one-vs-rest: the rarer of two, or else all that occur. Empty if only one occurs."""
        counts = np.bincount(self.y_true, minlength=len(self.target.levels))
        if np.count_nonzero(counts) < 2:
            return []
        return [int(counts[1] <= counts[0])] if len(counts) == 2 else np.flatnonzero(counts).tolist()

    def pool_classes(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the one-vs-rest labels and probabilities of all positive classes, for a micro-averaged curve."""
        classes = self.positive_classes
        return (self.y_true[:, None] == classes).ravel(), self.probabilities[:, classes].ravel()

    @cached_property
    def auc(self) -> float:
        return self._compute_macro_average(roc_auc_score)

    @cached_property
    def average_precision(self) -> float:
        return self._compute_macro_average(average_precision_score)

    @cached_property
    def auc_interval(self) -> tuple[float, float]:
        """The 95% bootstrap interval of `auc`, or NaN."""
        if not 0 < len(self.positive_classes) <= _MAX_BOOTSTRAP_CLASSES:
            return math.nan, math.nan
        ranks_by_class = {
            class_index: np.unique(self.probabilities[:, class_index], return_inverse=True)[1]
            for class_index in self.positive_classes
        }

        def compute_weighted_auc(weights: np.ndarray) -> float:
            aucs = []
            for class_index, ranks in ranks_by_class.items():
                positives = np.bincount(ranks, weights * (self.y_true == class_index))
                negatives = np.bincount(ranks, weights * (self.y_true != class_index))
                if pair_count := positives.sum() * negatives.sum():
                    aucs.append(positives @ (negatives.cumsum() - negatives / 2) / pair_count)
            return compute_mean(aucs)

        return compute_bootstrap_interval(compute_weighted_auc, self.groups)

    @property
    def accuracy(self) -> float:
        return compute_mean(self.probabilities.argmax(axis=1) == self.y_true)

    @property
    def log_loss(self) -> float:
        return compute_mean(-np.log(self.probabilities[np.arange(len(self.y_true)), self.y_true].clip(1e-15)))

    def to_json(self) -> dict[str, float]:
        class_count = self.probabilities.shape[1]
        residuals = self.probabilities - (self.y_true[:, None] == np.arange(class_count))
        return {
            "rows": len(self.y_true),
            "accuracy": self.accuracy,
            "auc": self.auc,
            "average_precision": self.average_precision,
            "brier": compute_mean(np.square(residuals).sum(axis=1)) / (2 if class_count == 2 else 1),
            "log_loss": self.log_loss,
        }

    def summarize(
        self, test_set_description: str, baselines: Mapping[str, ClassificationScore] | None = None
    ) -> ScoreSummary:
        """Return the summary of this score. With `baselines`, it has the AUC's interval and the best of them."""
        name = self.target.name
        if not len(self.y_true):
            return ScoreSummary(name, f"not scored, because there are no labeled rows {test_set_description}")
        rows = f"on {format_count(len(self.y_true), 'row')} {test_set_description}"
        if not self.positive_classes:
            return ScoreSummary(name, f"accuracy {self.accuracy:.1%} {rows}; no AUC, because only one class occurs")

        table = [["model", "AUC", "average precision", "accuracy"], self._format_row(NETWORK.lower())]
        interval = ""
        if baselines:
            best_name = max(baselines, key=lambda baseline_name: baselines[baseline_name].auc)
            table.append(baselines[best_name]._format_row(f"{best_name.lower()} (best baseline)"))
            interval = format_confidence_interval(self.auc_interval, 3)
        return ScoreSummary(name, f"AUC {self.auc:.3f}{interval} {rows}", table)

    def _format_row(self, model_name: str) -> list[str]:
        return [model_name, f"{self.auc:.3f}", f"{self.average_precision:.3f}", f"{self.accuracy:.1%}"]

    def _compute_macro_average(self, metric: Callable[[np.ndarray, np.ndarray], float]) -> float:
        classes = self.positive_classes
        return compute_mean([metric(self.y_true == index, self.probabilities[:, index]) for index in classes])


def score_class_targets(
    labels: ClassLabels, probabilities: Sequence[np.ndarray], groups: np.ndarray | None = None
) -> list[ClassificationScore]:
    """Return the score of each target, given its (rows, classes) `probabilities`."""
    if groups is None:
        groups = np.arange(len(labels))
    scores = []
    for target, codes, target_probabilities in zip(labels.targets, labels.codes.T, probabilities, strict=True):
        mask = codes != UNLABELED
        scores.append(ClassificationScore(target, codes[mask], target_probabilities[mask], groups[mask]))
    return scores


def compute_mean_auc(scores: Sequence[ClassificationScore]) -> float:
    return compute_mean([score.auc for score in scores if score.positive_classes])
