"""Predicting the rows of a file batch by batch, and scoring the predictions if the true values are present."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from tabmend.core.text import format_count
from tabmend.features.input_selection import find_holdout_group_column
from tabmend.features.label_file import LabelFile
from tabmend.features.labels import UNLABELED, ClassLabels
from tabmend.features.loading import describe_invalid_smiles, drop_input_columns, iter_model_batches
from tabmend.features.numeric_targets import NumericTargets
from tabmend.features.split_assignment import SplitAssignment, find_split_columns
from tabmend.supervised.classification_scores import ClassificationScore, compute_mean_auc, score_class_targets
from tabmend.supervised.classifier import get_probability_names
from tabmend.supervised.estimator import OUTSIDE_COLUMN, SIMILARITY_COLUMN
from tabmend.supervised.mixed import SupervisedModel, get_estimators
from tabmend.supervised.regression.scores import MODEL, RegressionScore
from tabmend.supervised.regression.stacking import IntervalPrediction
from tabmend.supervised.regressor import get_prediction_names
from tabmend.supervised.score_summary import ScoreSummary
from tabmend.tables.groups import encode_groups
from tabmend.tables.io.batches import BatchReader
from tabmend.tables.kinds import ColumnKind, match_column_names
from tabmend.tables.source import SourceTable, concatenate_batches

_DUPLICATE_SIMILARITY = 0.9999
_SIGNIFICANT_DIGITS = 7  # the models compute in float32
_SIMILARITY_DECIMALS = 3
_MAX_SMILES_WARNINGS = 3
_REGRESSION_OUTPUT_WIDTH = 5  # an allowance in sizing batches: a prediction, its bounds, the similarity and the flags
_TEST_SET_DESCRIPTION = "of this table"


@dataclass
class PredictionScores:
    """The scores of the targets whose true values are present."""

    classification: list[ClassificationScore] = field(default_factory=list)
    regression: list[RegressionScore] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def summarize_targets(self) -> list[ScoreSummary]:
        summaries = [score.summarize(_TEST_SET_DESCRIPTION) for score in self.classification]
        return summaries + [score.summarize() for score in self.regression]

    def format_scores(self) -> list[str]:
        lines = [line for summary in self.summarize_targets() for line in summary.format_lines()]
        if sum(bool(score.positive_classes) for score in self.classification) > 1:
            lines.append(f"Mean AUC: {compute_mean_auc(self.classification):.3f}.")
        return lines


def get_target_names(model: SupervisedModel) -> list[str]:
    classifier, regressor = get_estimators(model)
    class_names = [target.name for target in classifier.targets_] if classifier else []
    return class_names + (regressor.targets_ if regressor else [])


class BatchPredictor:
    """Iteration yields the output table in batches. After it, `notes` and `compute_scores` describe the result."""

    def __init__(self, model: SupervisedModel, reader: BatchReader, label_file: LabelFile | None) -> None:
        self.model = model
        self.reader = reader
        self.label_file = label_file
        self.row_count = 0
        self.flagged_count = 0

        classifier, self._regressor = get_estimators(model)
        estimator = self._regressor or classifier
        assert estimator is not None
        self._estimator = estimator  # both estimators of a mixed model have the same inputs
        self._class_targets = classifier.targets_ if classifier else []
        self._numeric_names = self._regressor.targets_ if self._regressor else []
        target_names = get_target_names(model)
        target_source = reader.header_source if label_file is None else label_file.source
        matches = match_column_names(target_names, target_source.column_names)
        self._column_by_target = {
            name: match for name, match in zip(target_names, matches, strict=True) if match is not None
        }
        self._metadata_batches: list[SourceTable] = []
        self._prediction_batches: list[pd.DataFrame] = []
        self._smiles_warnings: list[str] = []

    @property
    def has_true_values(self) -> bool:
        return bool(self._column_by_target)

    @property
    def preserves_rows(self) -> bool:
        """False for a long table of codes, whose output has one row for each id."""
        return self._estimator.long is None

    @property
    def notes(self) -> list[str]:
        notes = self._smiles_warnings[:_MAX_SMILES_WARNINGS]
        if self.flagged_count:
            notes.append(
                f"Outside the applicability domain: {self.flagged_count:,} of {format_count(self.row_count, 'row')}. "
                f'The column "{OUTSIDE_COLUMN}" gives the reasons.'
            )
        return notes

    def __iter__(self) -> Iterator[SourceTable]:
        schema = self._estimator.schema_
        chemistry = self._estimator.chemistry_
        long = self._estimator.long
        output_width = sum(len(target.levels) + 1 for target in self._class_targets) + _REGRESSION_OUTPUT_WIDTH
        scoring_names = self._find_scoring_columns()
        input_names = {column.name for column in schema.modeled_columns} | set(chemistry.source_column_names)
        dropped_names = input_names.difference(scoring_names)  # the key of a label file can be an input
        for source, dataset in iter_model_batches(self.reader, schema, chemistry, long, output_width, scoring_names):
            predictions = self.model.predict_table(dataset)
            self._smiles_warnings += describe_invalid_smiles(source, dataset)
            self.row_count += len(predictions)
            if OUTSIDE_COLUMN in predictions:
                self.flagged_count += int((predictions[OUTSIDE_COLUMN] != "").sum())
            if self.has_true_values:
                metadata_names = [name for name in source.column_names if name not in dropped_names]
                self._metadata_batches.append(source.select_columns(metadata_names))
                # A formulation with several rows is scored once.
                record_mask = pd.Series(np.isin(np.arange(len(dataset)), dataset.record_indices))
                self._prediction_batches.append(predictions.where(record_mask, axis=0))
            # With numeric targets the inputs stay in the output, so that users can inspect the candidates they rank.
            output = source if self._regressor else drop_input_columns(source, schema, long)
            yield output.with_columns(self._round_predictions(predictions))

    def compute_scores(self) -> PredictionScores:
        scores = PredictionScores()
        if not self.has_true_values:
            return scores
        metadata = concatenate_batches(self._metadata_batches)
        predictions = pd.concat(self._prediction_batches, ignore_index=True)
        column_names = list(self._column_by_target.values())
        kinds = {
            column_name: ColumnKind.NUMBER
            for target_name, column_name in self._column_by_target.items()
            if target_name in self._numeric_names
        }
        if self.label_file is None:
            true_values = metadata.to_frame(column_names, kinds)
        else:
            true_values, join_note = self.label_file.join_columns(metadata, column_names, kinds)
            scores.notes.append(join_note)

        scored_mask = predictions[f"{get_target_names(self.model)[0]}_predicted"].notna().to_numpy(copy=True)
        split_column, _ = find_split_columns(metadata, column_names)
        assignment = None if split_column is None else SplitAssignment.from_source(metadata, split_column)
        if assignment is not None and not assignment.is_cross_validation:
            scored_mask &= assignment.partitions == assignment.scored_partition
            scores.notes.append(f'Scored only the rows that "{split_column}" assigns to {assignment.scored_partition}.')
        true_values = true_values[scored_mask]
        predictions = predictions[scored_mask]
        if SIMILARITY_COLUMN in predictions:
            duplicate_count = int((predictions[SIMILARITY_COLUMN] > _DUPLICATE_SIMILARITY).sum())
            if duplicate_count:
                scores.notes.append(
                    f"The score is optimistic: {duplicate_count:,} of the {len(predictions):,} scored rows have the "
                    "inputs of a training row."
                )

        group_column = find_holdout_group_column(metadata, column_names)
        groups = np.arange(len(metadata))
        if group_column is not None:
            groups = encode_groups(metadata.get_stripped_texts(group_column))
        self._add_classification_scores(scores, true_values, predictions)
        scores.regression += self._score_numeric_targets(true_values, predictions, groups[scored_mask])
        return scores

    def _find_scoring_columns(self) -> list[str]:
        """Return the columns of the table that scoring reads: the true values, or the key of the label file."""
        if self.label_file is None:
            return list(self._column_by_target.values())
        keys = [self.label_file.key] if self.label_file.key else []
        return list(filter(None, match_column_names(keys, self.reader.header_source.column_names)))

    def _add_classification_scores(
        self, scores: PredictionScores, true_values: pd.DataFrame, predictions: pd.DataFrame
    ) -> None:
        targets = [target for target in self._class_targets if target.name in self._column_by_target]
        if not targets:
            return
        frame = true_values[[self._column_by_target[target.name] for target in targets]]
        labels = ClassLabels.from_targets(targets, frame)
        if unseen_count := (frame.notna().to_numpy() & (labels.codes == UNLABELED)).sum():
            unseen_labels = format_count(unseen_count, "label")
            scores.notes.append(f"The scores exclude {unseen_labels} of classes that were not in the training data.")
        probabilities = [predictions[get_probability_names(target)].to_numpy(float) for target in targets]
        scores.classification += score_class_targets(labels, probabilities)

    def _score_numeric_targets(
        self, true_values: pd.DataFrame, predictions: pd.DataFrame, groups: np.ndarray
    ) -> Iterator[RegressionScore]:
        if self._regressor is None:
            return
        for name, ensemble in zip(self._numeric_names, self._regressor.blends_, strict=True):
            if name not in self._column_by_target:
                continue
            values = NumericTargets.from_frame(true_values[[self._column_by_target[name]]]).exact_values[:, 0]
            exact_mask = ~np.isnan(values)
            y_true = values[exact_mask]
            prediction = IntervalPrediction(*predictions[get_prediction_names(name)].to_numpy(float)[exact_mask].T)
            yield RegressionScore(
                name=name,
                scaler=ensemble.scaler,
                y_true=y_true,
                predictions={MODEL: prediction.predicted},
                similarity=predictions[SIMILARITY_COLUMN].to_numpy(float)[exact_mask],
                groups=groups[exact_mask],
                test_set_description=_TEST_SET_DESCRIPTION,
                coverage=prediction.compute_coverage(y_true),
            )

    def _round_predictions(self, predictions: pd.DataFrame) -> pd.DataFrame:
        rounded_columns = {
            name: [float(f"{value:.{_SIGNIFICANT_DIGITS}g}") for value in predictions[name]]
            for target_name in self._numeric_names
            for name in get_prediction_names(target_name)
        }
        return predictions.assign(**rounded_columns).round({SIMILARITY_COLUMN: _SIMILARITY_DECIMALS})


def restore_empty_rows(batches: Iterator[SourceTable], output: Path) -> Iterator[SourceTable]:
    """Insert an empty row for each line that the reader skipped between records, so that the two files stay aligned."""
    previous_line = 0
    for source in batches:
        last_line = source.line_numbers.max()
        skipped_lines = np.concatenate([source.line_numbers[:0], *source.skipped_lines.values()])
        skipped_lines = skipped_lines[(previous_line < skipped_lines) & (skipped_lines < last_line)]
        previous_line = last_line
        is_patched_workbook = source.get_intact_origin() is not None and output.suffix.lower() in (".xlsx", ".xlsm")
        if is_patched_workbook or not len(skipped_lines):
            yield source
            continue
        line_numbers = np.r_[source.line_numbers, skipped_lines]
        order = np.argsort(line_numbers, kind="stable")
        # Each inserted row starts as a copy of the last row, and is then cleared.
        expanded = replace(source.select_rows(order.clip(0, len(source) - 1)), line_numbers=line_numbers[order])
        inserted_indices = np.flatnonzero(order >= len(source))
        empty_cells = pd.Series([None] * len(inserted_indices), index=inserted_indices)
        yield expanded.with_values(dict.fromkeys(source.column_names, empty_cells))
