"""Scoring rows by their ordinary columns."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from tabmend.check.cross_prediction import CrossPredictor
from tabmend.check.outlier_scores import OutlierScorer
from tabmend.check.residual_scores import ResidualScorer
from tabmend.impute.columns.encoded_table import EncodedTable
from tabmend.impute.options import ComputeOptions
from tabmend.preprocessing.scaling import Standardizer
from tabmend.tables.kinds import CATEGORICAL_KINDS
from tabmend.tables.schema import Schema

# A row's reconstruction error is a mean over its cells, which a sample of a wide table's columns estimates well.
_MAX_PREDICTED_COLUMNS = 500
_MAX_Z_SCORE = 1e3


class RowScores(NamedTuple):
    scores: np.ndarray
    anomaly_columns: np.ndarray  # the name of each row's most anomalous column; None if all its values are missing


@dataclass(eq=False)
class RowScorer:
    schema: Schema  # in the column order of the model
    standardizer: Standardizer
    level_frequencies: dict[int, np.ndarray]  # of each category, by column index
    predicted_indices: np.ndarray  # of the columns that `predictor` reads
    predictor: CrossPredictor = field(init=False)
    residual_scorer: ResidualScorer = field(init=False)
    outlier_scorer: OutlierScorer = field(init=False)

    @classmethod
    def fit(
        cls, frame: pd.DataFrame, schema: Schema, rng: np.random.Generator, compute: ComputeOptions
    ) -> tuple[RowScorer, RowScores]:
        """Return the scorer and its scores of `frame`."""
        matrix = schema.encode(frame)
        level_frequencies = {
            index: _estimate_level_frequencies(matrix[:, index])
            for index, column in enumerate(schema.columns)
            if column.kind in CATEGORICAL_KINDS
        }
        column_count = len(schema.columns)
        predicted_count = min(column_count, _MAX_PREDICTED_COLUMNS)
        predicted_indices = np.linspace(0, column_count - 1, predicted_count).round().astype(int)
        standardizer = Standardizer(np.nanmean(matrix, axis=0), np.nanstd(matrix, axis=0))
        scorer = cls(schema, standardizer, level_frequencies, predicted_indices)
        table = scorer._select_predicted_columns(matrix)
        scorer.predictor = CrossPredictor.fit(table, rng, compute)
        predictions = scorer.predictor.predict(table)
        scorer.residual_scorer = ResidualScorer.fit(table, predictions)
        z_scores = scorer._compute_z_scores(frame, matrix, predictions.values)
        residual_scores = scorer.residual_scorer.score_cells(table, predictions)
        scorer.outlier_scorer = OutlierScorer(z_scores, _compute_reconstruction_errors(table, residual_scores), rng)
        return scorer, scorer._combine_scores(frame, matrix, z_scores, residual_scores)

    def score_rows(self, frame: pd.DataFrame) -> RowScores:
        matrix = self.schema.encode(frame)
        table = self._select_predicted_columns(matrix)
        predictions = self.predictor.predict(table)
        z_scores = self._compute_z_scores(frame, matrix, predictions.values)
        return self._combine_scores(frame, matrix, z_scores, self.residual_scorer.score_cells(table, predictions))

    def _select_predicted_columns(self, matrix: np.ndarray) -> EncodedTable:
        schema = Schema([self.schema.columns[index] for index in self.predicted_indices])
        return EncodedTable.from_matrix(matrix[:, self.predicted_indices], schema)

    def _compute_z_scores(self, frame: pd.DataFrame, matrix: np.ndarray, predicted_values: np.ndarray) -> np.ndarray:
        """Return the z-score of each number, and for each level that of a normal value with the same relative density.

        Missing values are imputed by their predictions, or else by the column's mean or most frequent level.
        """
        imputed_values = np.tile(self.standardizer.center, (len(matrix), 1))
        imputed_values[:, list(self.level_frequencies)] = 0
        imputed_values[:, self.predicted_indices] = predicted_values
        completed = np.where(np.isnan(matrix), imputed_values, matrix)
        z_scores = self.standardizer.transform(completed).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
        names = self.schema.match_modeled_names(list(frame.columns))
        for index, frequencies in self.level_frequencies.items():
            unseen_mask = np.isnan(matrix[:, index]) & frame[names[index]].notna().to_numpy()
            probabilities = np.where(unseen_mask, frequencies.min() / 3, frequencies[completed[:, index].astype(int)])
            z_scores[:, index] = np.sqrt(2 * np.log(frequencies.max() / probabilities))
        return z_scores

    def _combine_scores(
        self, frame: pd.DataFrame, matrix: np.ndarray, z_scores: np.ndarray, residual_scores: np.ndarray
    ) -> RowScores:
        cell_scores = 1.5 * np.abs(z_scores)  # without a prediction, the z-score also serves as the residual score
        cell_scores[:, self.predicted_indices] = residual_scores + np.abs(z_scores[:, self.predicted_indices]) / 2
        cell_scores[np.isnan(matrix)] = -1
        names = np.array(self.schema.match_modeled_names(list(frame.columns)), dtype=object)
        anomaly_columns = names[cell_scores.argmax(axis=1)]
        anomaly_columns[cell_scores.max(axis=1) < 0] = None
        reconstruction_errors = _compute_reconstruction_errors(self._select_predicted_columns(matrix), residual_scores)
        return RowScores(self.outlier_scorer.score_rows(z_scores, reconstruction_errors), anomaly_columns)


def _estimate_level_frequencies(codes: np.ndarray) -> np.ndarray:
    counts = np.bincount(codes[~np.isnan(codes)].astype(int))
    return (counts + 0.5) / (counts.sum() + 1)


def _compute_reconstruction_errors(table: EncodedTable, residual_scores: np.ndarray) -> np.ndarray:
    """Return the smoothed log mean of each row's squared residual scores."""
    observed_counts = (~np.isnan(table.matrix)).sum(axis=1)
    return np.log(((residual_scores**2).sum(axis=1) + 0.1) / (observed_counts + 1))
