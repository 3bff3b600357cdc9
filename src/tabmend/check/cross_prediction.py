"""Out-of-fold predictions of every ordinary cell, by a model that was fitted without the cell's row."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tabmend.impute.columns.calibration import QUANTILE_LEVELS
from tabmend.impute.columns.encoded_table import EncodedTable
from tabmend.impute.columns.masking import sample_cells_to_mask
from tabmend.impute.columns.model import ColumnModel
from tabmend.impute.options import ComputeOptions
from tabmend.preprocessing.scaling import Standardizer

_FOLD_COUNT = 2
_MIN_ROWS_TO_SPLIT = 20
_MASKING_PASS_COUNT = 3
_INTERVAL_INDICES = np.searchsorted(QUANTILE_LEVELS, [0.024, 0.974])  # of the levels 0.025 and 0.975
_NORMAL_INTERVAL_WIDTH = 3.92  # of a 95% interval, in standard deviations
_MIN_RELATIVE_STD = 1e-3  # of a prediction, relative to its column's standard deviation


class CellPredictions(NamedTuple):
    """Both arrays have the shape (rows, columns)."""

    values: np.ndarray  # a number's mean, or a category's most probable level
    uncertainties: np.ndarray  # a number's standard deviation, or that level's probability


@dataclass(frozen=True)
class CrossPredictor:
    """One model for each fold, fitted to the other fold. A model may memorize an erroneous cell that it has seen."""

    models: list[ColumnModel]
    standardizer: Standardizer

    @classmethod
    def fit(cls, table: EncodedTable, rng: np.random.Generator, compute: ComputeOptions) -> CrossPredictor:
        matrix = table.matrix
        standardizer = Standardizer(np.nanmean(matrix, axis=0), np.nanstd(matrix, axis=0))
        row_folds = _assign_folds(standardizer.transform(matrix))
        models = []
        for fold in range(_FOLD_COUNT):
            train_mask = (row_folds != fold) | (len(matrix) < _MIN_ROWS_TO_SPLIT)
            # Each model needs at least one observed value in every column.
            unobserved_mask = np.isnan(matrix[train_mask]).all(axis=0)
            train_mask[np.nanargmax(matrix, axis=0)[unobserved_mask]] = True
            train_table = table.select_rows(np.flatnonzero(train_mask))
            calibration_cells = sample_cells_to_mask(~np.isnan(train_table.matrix), rng)
            models.append(ColumnModel.fit_fast(train_table, calibration_cells, rng, compute))
        return cls(models, standardizer)

    def predict(self, table: EncodedTable) -> CellPredictions:
        """Predict every cell, observed or missing, with a third of its row masked."""
        # A network's last digits depend on a row's position in its batch, so the rows are put in a canonical order.
        row_order = np.lexsort(table.matrix.T)
        table = table.select_rows(row_order)
        shape = table.matrix.shape
        row_folds = _assign_folds(self.standardizer.transform(table.matrix))
        predictions = CellPredictions(np.zeros(shape), np.zeros(shape))
        cell_passes = np.broadcast_to(np.arange(shape[1]) % _MASKING_PASS_COUNT, shape)
        for pass_index in range(min(_MASKING_PASS_COUNT, shape[1])):
            row_indices, column_indices = np.nonzero(cell_passes == pass_index)
            masked_table = table.replace_cells(row_indices, column_indices)
            for fold, model in enumerate(self.models):
                fold_mask = row_folds[row_indices] == fold
                fold_rows = row_indices[fold_mask]
                fold_columns = column_indices[fold_mask]
                values, uncertainties = self._predict_cells(model, masked_table, fold_rows, fold_columns)
                predictions.values[row_order[fold_rows], fold_columns] = values
                predictions.uncertainties[row_order[fold_rows], fold_columns] = uncertainties
        return predictions

    def _predict_cells(
        self, model: ColumnModel, masked_table: EncodedTable, row_indices: np.ndarray, column_indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the values and uncertainties of masked cells, listed in row order, in their columns' own units."""
        values, uncertainties = np.array(model.predict(masked_table, row_indices, column_indices), dtype=float)
        numeric_mask = column_indices < masked_table.numbers.shape[1]
        numeric_columns = column_indices[numeric_mask]
        standardizer = model.scaler.standardizer
        values[numeric_mask] = standardizer.inverse_transform(values[numeric_mask], numeric_columns)
        interval_widths = np.diff(model.calibration.numeric_stacker.error_quantiles[:, _INTERVAL_INDICES]).ravel()
        calibration_factors = interval_widths[numeric_columns] / _NORMAL_INTERVAL_WIDTH
        scales = calibration_factors * np.nan_to_num(standardizer.scale[numeric_columns], posinf=0)
        min_stds = _MIN_RELATIVE_STD * self.standardizer.scale[numeric_columns]
        uncertainties[numeric_mask] = np.maximum(uncertainties[numeric_mask] * scales, min_stds)
        return values, uncertainties


def _assign_folds(z_scores: np.ndarray) -> np.ndarray:
    """Hash each row's values to a fold, so that a training row has the same fold whenever it is scored."""
    keys = np.nan_to_num(np.round(z_scores, 4) + 0.0, nan=9e9)  # + 0.0 removes -0.0
    return np.array([zlib.adler32(key.tobytes()) % 251 % _FOLD_COUNT for key in keys])
