"""Scoring the residual of each ordinary cell relative to its column's other residuals. Row scores build on these."""

from dataclasses import dataclass

import numpy as np

from tabmend.check.cross_prediction import CellPredictions
from tabmend.impute.columns.encoded_table import EncodedTable

_CONTRADICTION_SCORE = 8.0  # of a predictable level where another level was predicted with near certainty
_CERTAIN_PROBABILITY = 0.98
_MIN_PREDICTABLE_RECALL = 0.9
# Quantiles of |z| for a standard normal z.
_NORMAL_QUANTILE_80 = 1.28
_NORMAL_QUANTILE_97 = 2.17


@dataclass(frozen=True)
class ResidualScorer:
    tail_scales: np.ndarray  # for each numeric column, the width of its residuals' tail relative to a normal one
    predictable_masks: list[np.ndarray]  # for each category, of the levels that are nearly always predicted correctly

    @classmethod
    def fit(cls, table: EncodedTable, predictions: CellPredictions) -> ResidualScorer:
        residuals = _compute_absolute_residuals(table, predictions)
        predicted_codes = predictions.values[:, table.numbers.shape[1] :]
        return cls(
            tail_scales=np.array(list(map(_estimate_tail_scale, residuals.T, table.numbers.T, strict=True))),
            predictable_masks=list(map(_find_predictable_levels, table.codes.T, predicted_codes.T, strict=True)),
        )

    def score_cells(self, table: EncodedTable, predictions: CellPredictions) -> np.ndarray:
        """Return (rows, columns) scores in standard deviations. A missing value scores 0."""
        numeric_count = len(self.tail_scales)
        scores = np.zeros(table.matrix.shape)
        numeric_scores = _compute_absolute_residuals(table, predictions) / self.tail_scales
        scores[:, :numeric_count] = np.where(np.isnan(table.numbers), 0, numeric_scores)
        categories = zip(table.codes.T, self.predictable_masks, strict=True)
        for column_index, (codes, predictable_mask) in enumerate(categories, start=numeric_count):
            for row_index in np.flatnonzero(~np.isnan(codes) & (codes != predictions.values[:, column_index])):
                probability = predictions.uncertainties[row_index, column_index]
                is_contradiction = probability > _CERTAIN_PROBABILITY and predictable_mask[int(codes[row_index])]
                scores[row_index, column_index] = _CONTRADICTION_SCORE if is_contradiction else 2 * probability
        return scores


def _compute_absolute_residuals(table: EncodedTable, predictions: CellPredictions) -> np.ndarray:
    """Return the residuals of the numeric columns, in predicted standard deviations."""
    numeric_count = table.numbers.shape[1]
    return np.abs(table.numbers - predictions.values[:, :numeric_count]) / predictions.uncertainties[:, :numeric_count]


def _find_predictable_levels(codes: np.ndarray, predicted_codes: np.ndarray) -> np.ndarray:
    observed_mask = ~np.isnan(codes)
    levels = codes[observed_mask].astype(int)
    correct_counts = np.bincount(levels, levels == predicted_codes[observed_mask])
    return correct_counts > _MIN_PREDICTABLE_RECALL * np.bincount(levels)


def _estimate_tail_scale(residuals: np.ndarray, values: np.ndarray) -> float:
    """Extrapolate the tail's width from the 0.8 and 0.97 quantiles, which erroneous cells hardly affect."""
    mask = ~np.isnan(values)
    distinct, counts = np.unique(values[mask], return_counts=True)
    # In a column that is mostly one value, all others have large residuals. They are compared with each other.
    is_sparse = counts.max() > mask.sum() / 2
    if is_sparse:
        mask &= values != distinct[counts.argmax()]
    quantile_80, quantile_97 = np.quantile(residuals[mask], [0.8, 0.97], method="lower")
    heaviness = np.clip(quantile_97 / (quantile_80 + 1e-9) / (_NORMAL_QUANTILE_97 / _NORMAL_QUANTILE_80), 1, 4)
    return float(max(quantile_97 / _NORMAL_QUANTILE_97 * heaviness * (2 if is_sparse else 1), 1))
