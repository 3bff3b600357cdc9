"""Evaluating a classifier on held-out rows, in comparison with baselines."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from sklearn.base import clone

from tabmend.core.progress import track_progress
from tabmend.core.seeds import create_rng
from tabmend.core.text import format_count, format_list
from tabmend.features.dataset import Dataset
from tabmend.features.input_selection import MIN_GROUP_COUNT
from tabmend.features.labels import UNLABELED, ClassLabels
from tabmend.features.split_assignment import SplitAssignment
from tabmend.stats.cross_fit import cross_fit
from tabmend.stats.folds import SplitIndices, keep_known_groups, split_by_group
from tabmend.supervised.baselines import BASELINES
from tabmend.supervised.classification_scores import (
    NETWORK,
    ClassificationScore,
    compute_mean_auc,
    score_class_targets,
)
from tabmend.supervised.classifier import StackedClassifier
from tabmend.supervised.importance import compute_permutation_importance
from tabmend.supervised.score_summary import ScoreSummary, format_cross_validation

_FOLD_COUNT = 5
_SUFFICIENT_TEST_ROWS = 1000  # no further fold is run once this many rows are scored
_MAX_TEST_ROWS = 20_000
_MAX_BASELINE_CELLS = 100_000_000  # the baselines need their training rows in memory
_MAX_TRAIN_ROWS = 10_000  # of a fold, unless the evaluation is detailed; it should not take longer than the training


@dataclass(frozen=True)
class ClassifierEvaluation:
    scores: dict[str, list[ClassificationScore]]  # by model name, NETWORK first; one score for each target
    importance: pd.Series
    test_row_count: int
    train_row_count: int
    baseline_row_count: int
    test_set_description: str = ""  # completes "on 300 rows"
    notes: list[str] = field(default_factory=list)
    within_group_scores: list[ClassificationScore] = field(default_factory=list)  # for new rows of known groups

    def summarize_targets(self) -> list[ScoreSummary]:
        summaries = []
        for index, score in enumerate(self.scores[NETWORK]):
            summary = score.summarize(self.test_set_description, {name: self.scores[name][index] for name in BASELINES})
            details = []
            if self.within_group_scores and self.within_group_scores[index].positive_classes:
                details.append(f"AUC on new rows of known groups: {self.within_group_scores[index].auc:.3f}.")
            summaries.append(replace(summary, details=details, beats_baseline=self.has_significant_auc(index)))
        return summaries

    def has_significant_auc(self, target_index: int) -> bool:
        """Return False if the AUC interval of every model reaches down to 0.5. A NaN interval does not."""
        lower_bounds = (scores[target_index].auc_interval[0] for scores in self.scores.values())
        return not all(lower_bound <= 0.5 for lower_bound in lower_bounds)

    def to_json(self) -> dict[str, object]:
        return {
            "scores": {
                model_name: {score.target.name: score.to_json() for score in scores}
                for model_name, scores in self.scores.items()
            },
            "verdict": self.format_verdict(),
            "importance": self.importance.to_dict(),
            "auc_intervals": {score.target.name: score.auc_interval for score in self.scores[NETWORK]},
            "auc_within_groups": {score.target.name: score.auc for score in self.within_group_scores},
        }

    def format_verdict(self) -> str:
        """Return a sentence that compares the network with the best baseline, by the mean AUC over all targets."""
        mean_aucs = {model_name: compute_mean_auc(scores) for model_name, scores in self.scores.items()}
        if math.isnan(mean_aucs[NETWORK]):
            return "The models cannot be ranked, because the test rows have only one class. Provide more labeled rows."
        baseline = max(BASELINES, key=mean_aucs.__getitem__)
        metric = "mean AUC" if len(self.scores[NETWORK]) > 1 else "AUC"
        network_auc = f"{mean_aucs[NETWORK]:.4f}"
        baseline_auc = f"{mean_aucs[baseline]:.4f}"
        if network_auc == baseline_auc:
            return f"{baseline} ties with the network, at {metric} {network_auc}, and is the simpler model."
        if mean_aucs[baseline] > mean_aucs[NETWORK]:
            return f"{baseline} wins: {metric} {baseline_auc}, against the network's {network_auc}."
        verdict = f"The network wins: {metric} {network_auc}, against {baseline_auc} for {baseline.lower()}."
        outperformed_targets = [
            score.target.name
            for index, score in enumerate(self.scores[NETWORK])
            if any(self.scores[name][index].auc > score.auc for name in BASELINES)
        ]
        if outperformed_targets:
            verdict += f" A baseline wins on {format_list(outperformed_targets)}."
        return verdict


class HoldoutFold:
    """The training rows and the labeled test rows of one split, with a `model` that was fitted to the former only."""

    def __init__(
        self, model: StackedClassifier, dataset: Dataset, labels: ClassLabels, groups: np.ndarray, split: SplitIndices
    ) -> None:
        self.model = model
        self.dataset = dataset
        self.labels = labels
        self.groups = groups
        self.rng = create_rng(model.random_state, "baselines")
        train_indices, test_indices = split
        self.train_indices = np.intersect1d(train_indices, labels.labeled_indices)
        self.test_indices = np.intersect1d(test_indices, labels.labeled_indices)
        table_encoder = model.table_encoder_
        max_count = None if table_encoder.is_sparse else _MAX_BASELINE_CELLS // table_encoder.input_width
        self.baseline_indices = np.sort(self.rng.permutation(self.train_indices)[:max_count])

    def predict_with_network(self) -> list[np.ndarray]:
        return self.model.predict_target_probabilities(self.dataset.select_rows(self.test_indices))

    def predict_with_baseline(self, name: str) -> list[np.ndarray]:
        """Fit BASELINES[name] to each target, on the network's inputs, and return its test probabilities."""
        X_train = self.model.table_encoder_.encode_for_sklearn(self.dataset[self.baseline_indices])
        X_test = self.model.table_encoder_.encode_for_sklearn(self.dataset[self.test_indices])
        train_groups = self.groups[self.baseline_indices]
        target_probabilities = []
        with track_progress(name, len(self.labels.targets)) as advance:
            for target, codes in zip(self.labels.targets, self.labels.codes[self.baseline_indices].T, strict=True):
                labeled = np.flatnonzero(codes != UNLABELED)
                classes = np.unique(codes[labeled])
                probabilities = np.zeros((len(self.test_indices), len(target.levels)))
                probabilities[:, classes] = 1
                if len(classes) > 1:
                    baseline = BASELINES[name](
                        X_train[labeled], codes[labeled], train_groups[labeled], self.rng, self.model.n_jobs
                    )
                    probabilities[:, classes] = baseline.predict_proba(X_test)
                target_probabilities.append(probabilities)
                advance(1)
        return target_probabilities

    def compute_importance(self) -> pd.Series:
        test_rows = self.dataset.select_rows(self.test_indices)
        test_labels = self.labels.select_rows(self.test_indices)
        return compute_permutation_importance(self.model, test_rows, test_labels, self.rng)


def evaluate_classifier(
    model: StackedClassifier,
    dataset: Dataset,
    labels: ClassLabels,
    groups: np.ndarray,
    assignment: SplitAssignment | None = None,
    is_detailed: bool = False,
) -> ClassifierEvaluation | None:
    """Score `model`'s configuration on held-out rows, which reach neither scaling, pre-training nor fine-tuning.

    Return None if there are too few labeled groups. `is_detailed` adds the importance, and lifts _MAX_TRAIN_ROWS.
    """
    record_indices = dataset.record_indices
    labels = labels.collapse_to_records(dataset)
    dataset = dataset.select_rows(record_indices)
    groups = groups[record_indices]
    assignment = assignment and assignment.select_rows(record_indices)
    rng = create_rng(model.random_state, "test split")
    max_train_rows = len(dataset) if is_detailed else _MAX_TRAIN_ROWS

    def fit_fold(split: SplitIndices) -> HoldoutFold:
        train_indices, _ = split
        # One network for each fold limits the cost, and makes the score conservative.
        fold_model = clone(model).set_params(members=model.members or 1)
        fold_model.fit(dataset.select_rows(train_indices), labels.select_rows(train_indices), groups[train_indices])
        return HoldoutFold(fold_model, dataset, labels, groups, split)

    notes = []
    if assignment is not None and not assignment.is_cross_validation:
        available_indices = assignment.train_indices
        scored_model = model
        if model.refit:
            scored_model = clone(model).set_params(refit=False).fit(dataset, labels, groups, assignment)
        folds = [HoldoutFold(scored_model, dataset, labels, groups, (available_indices, assignment.test_indices))]
        test_set_description = f"of the {assignment.scored_set_name}"
    else:
        available_indices = np.arange(len(dataset))
        group_count = len(np.unique(groups[labels.labeled_indices]))
        if assignment is None and group_count < MIN_GROUP_COUNT:
            return None
        splits = _create_folds(labels, groups, available_indices, rng) if assignment is None else assignment.folds
        folds = cross_fit(lambda split: fit_fold(_limit_train_rows(split, max_train_rows, labels, rng)), splits)
        test_set_description = format_cross_validation(
            group_count < len(labels.labeled_indices), assignment is not None
        )
        notes.append(
            f"Classes were scored on {format_count(len(folds), 'held-out fold')}, by networks that were trained on "
            f"{format_count(len(folds[0].train_indices), 'labeled row')}."
        )
    test_indices = np.concatenate([fold.test_indices for fold in folds])
    if not len(test_indices):
        return None

    def score_folds(fold_probabilities: list[list[np.ndarray]]) -> list[ClassificationScore]:
        probabilities = [np.concatenate(arrays) for arrays in zip(*fold_probabilities, strict=True)]
        return score_class_targets(labels.select_rows(test_indices), probabilities, groups[test_indices])

    scores = {NETWORK: score_folds([fold.predict_with_network() for fold in folds])}
    for name in BASELINES:
        scores[name] = score_folds([fold.predict_with_baseline(name) for fold in folds])
    importance = folds[0].compute_importance() if is_detailed else pd.Series(dtype=float)

    # One more fold ignores the groups, and scores those of its test rows whose group is also among its training rows.
    row_split = _create_folds(labels, np.arange(len(dataset)), available_indices, rng)[0]
    train_indices, held_out_indices = _limit_train_rows(row_split, max_train_rows, labels, rng)
    train_groups = groups[np.intersect1d(train_indices, labels.labeled_indices)]
    known_group_indices = keep_known_groups(held_out_indices, groups, train_groups)
    within_group_scores = []
    if len(known_group_indices):
        fold = fit_fold((train_indices, known_group_indices))
        within_group_scores = score_class_targets(labels.select_rows(fold.test_indices), fold.predict_with_network())
    return ClassifierEvaluation(
        scores=scores,
        importance=importance,
        test_row_count=len(test_indices),
        train_row_count=len(folds[0].train_indices),
        baseline_row_count=len(folds[0].baseline_indices),
        test_set_description=test_set_description,
        notes=notes,
        within_group_scores=within_group_scores,
    )


def _create_folds(
    labels: ClassLabels, groups: np.ndarray, row_indices: np.ndarray, rng: np.random.Generator
) -> list[SplitIndices]:
    """Return as many stratified group folds as a stable score needs. Unlabeled rows are held out with their group."""
    labeled_indices = np.intersect1d(row_indices, labels.labeled_indices)
    test_fraction = min(1 / _FOLD_COUNT, _MAX_TEST_ROWS / len(labeled_indices))
    fold_count = math.ceil(_FOLD_COUNT * _SUFFICIENT_TEST_ROWS / len(labeled_indices))
    strata = labels.select_rows(labeled_indices).compute_strata()
    splits = split_by_group(groups[labeled_indices], test_fraction, rng, strata, _FOLD_COUNT)[:fold_count]
    test_sets = [labeled_indices[test_positions] for _, test_positions in splits]
    return [(row_indices[~np.isin(groups[row_indices], groups[indices])], indices) for indices in test_sets]


def _limit_train_rows(
    split: SplitIndices, max_count: int, labels: ClassLabels, rng: np.random.Generator
) -> SplitIndices:
    """Return `split` with at most `max_count` random training rows. Unlabeled rows are dropped first."""
    train_indices, test_indices = split
    shuffled = rng.permutation(train_indices)
    labeled_first = shuffled[np.argsort(~np.isin(shuffled, labels.labeled_indices), kind="stable")]
    return np.sort(labeled_first[:max_count]), test_indices
