"""Training a model for each kind of target in a file, and summarizing the result."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count, format_list
from tabmend.features.input_selection import MIN_GROUP_COUNT
from tabmend.features.labels import ClassLabels
from tabmend.features.numeric_targets import NumericTargets
from tabmend.features.training_data import TrainingData
from tabmend.supervised.classifier import StackedClassifier
from tabmend.supervised.classifier_evaluation import ClassifierEvaluation, evaluate_classifier
from tabmend.supervised.mixed import MixedModel, SupervisedModel, get_estimators
from tabmend.supervised.regression.scores import RegressionScore
from tabmend.supervised.regressor import StackedRegressor
from tabmend.supervised.score_summary import ScoreSummary


@dataclass(frozen=True)
class TrainingResult:
    training_data: TrainingData
    model: SupervisedModel
    evaluation: ClassifierEvaluation | None
    refit: bool

    @classmethod
    def from_training_data(
        cls, training_data: TrainingData, parameters: dict[str, Any], is_detailed: bool
    ) -> TrainingResult:
        """Fit and evaluate a model. `parameters` are those of StackedClassifier; the regressor takes those it has."""
        dataset = training_data.table.dataset
        labels = training_data.labels
        groups = training_data.groups
        assignment = training_data.assignment
        classifier = None
        regressor = None
        evaluation = None
        with training_data.table.metadata.locate_errors():
            if training_data.numeric_targets is not None:
                regressor_parameters = {name: value for name, value in parameters.items() if name != "label_smoothing"}
                regressor = StackedRegressor(**regressor_parameters)
                regressor.fit(dataset, training_data.numeric_targets, groups, assignment)
            if labels is not None:
                classifier = StackedClassifier(**parameters).fit(dataset, labels, groups, assignment)
                evaluation = evaluate_classifier(classifier, dataset, labels, groups, assignment, is_detailed)
        model = MixedModel(classifier, regressor) if classifier and regressor else classifier or regressor
        assert model is not None
        return cls(training_data, model, evaluation, parameters["refit"])

    @property
    def regression_scores(self) -> list[RegressionScore]:
        _, regressor = get_estimators(self.model)
        return [] if regressor is None else regressor.scores_

    def summarize_targets(self) -> list[ScoreSummary]:
        """Return the summary of each scored target. Those for which no model beats the mean come first."""
        summaries = [score.summarize() for score in self.regression_scores]
        if self.evaluation is not None:
            summaries += self.evaluation.summarize_targets()
        return sorted(summaries, key=lambda summary: summary.beats_baseline)

    def format_verdict(self) -> list[str]:
        """Return the comparison of the classifier with its baselines, or nothing if there is no classifier."""
        if self.training_data.labels is None:
            return []
        if self.evaluation is not None:
            return [self.evaluation.format_verdict()]
        return [
            f"The classes are not scored, because cross-validation needs {MIN_GROUP_COUNT} labeled groups. Provide "
            f"more, or pass a finer {format_parameter('group')}."
        ]

    def format_scores(self) -> list[str]:
        return [line for summary in self.summarize_targets() for line in summary.format_lines()] + self.format_verdict()

    def format_notes(self) -> list[str]:
        training_data = self.training_data
        dataset = training_data.table.dataset
        classifier, regressor = get_estimators(self.model)
        lines = list(training_data.notes)
        if training_data.assignment is not None:
            assignment = training_data.assignment.select_rows(dataset.record_indices)
            lines += assignment.format_summary(self.refit, training_data.groups[dataset.record_indices])
        if regressor is not None and training_data.numeric_targets is not None:
            lines += _describe_numeric_targets(training_data.numeric_targets.collapse_to_records(dataset))
            lines += regressor.describe_ensembles()
        if classifier is not None and training_data.labels is not None:
            lines.append(_describe_class_targets(training_data.labels.collapse_to_records(dataset)))
            lines.append(classifier.settings_.format_summary())
        if self.evaluation is not None:
            lines += self.evaluation.notes
        return lines

    def to_json(self) -> dict[str, Any]:
        training_data = self.training_data
        classifier, regressor = get_estimators(self.model)
        labeled_mask = np.zeros(len(training_data.groups), bool)
        record: dict[str, Any] = {"rows": len(labeled_mask), "group": training_data.group_column, "kinds": {}}
        if regressor is not None and training_data.numeric_targets is not None:
            labeled_mask |= training_data.numeric_targets.observed_mask.any(axis=1)
            record["settings"] = asdict(regressor.settings_)
            record["kinds"] |= dict.fromkeys(regressor.targets_, "number")
            record["numbers"] = {
                score.name: score.figures() | {"weights": ensemble.shares()}
                for score, ensemble in zip(regressor.scores_, regressor.blends_, strict=True)
            }
        if classifier is not None and training_data.labels is not None:
            labeled_mask[training_data.labels.labeled_indices] = True
            record["settings"] = asdict(classifier.settings_)
            record["kinds"] |= {target.name: "category" for target in classifier.targets_}
        record["labelled"] = int(labeled_mask.sum())
        return record | (self.evaluation.to_json() if self.evaluation else {})


def _describe_numeric_targets(targets: NumericTargets) -> Iterator[str]:
    observed_counts = targets.observed_mask.sum(axis=0).tolist()
    censored_counts = (targets.observed_mask & np.isnan(targets.exact_values)).sum(axis=0).tolist()
    for name, observed_count, censored_count in zip(targets.names, observed_counts, censored_counts, strict=True):
        override = format_parameter("types", {name: "category"})
        note = f'Numeric target "{name}": {format_count(observed_count, "value")} (override with {override}).'
        if censored_count:
            note += f" {censored_count:,} are limits or ranges, which are used for training but not scored."
        yield note


def _describe_class_targets(labels: ClassLabels) -> str:
    noun = "target" if len(labels.targets) == 1 else "targets"
    names = format_list(f'"{target.name}" ({len(target.levels)} classes)' for target in labels.targets)
    rows = format_count(len(labels.labeled_indices), "labeled row")
    return f"Categorical {noun} {names}: {rows} (override with {format_parameter('types', {'COL': 'number'})})."
