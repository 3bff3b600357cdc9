"""The permutation importance of a classifier's input columns."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from tabmend.core.progress import track_progress
from tabmend.features.dataset import Dataset
from tabmend.features.labels import ClassLabels
from tabmend.preprocessing.matrices import FeatureMatrix
from tabmend.supervised.classification_scores import score_class_targets
from tabmend.supervised.classifier import StackedClassifier

MAX_PERMUTED_COLUMNS = 150
_SAMPLE_SIZE = 2000


def compute_permutation_importance(
    model: StackedClassifier, dataset: Dataset, labels: ClassLabels, rng: np.random.Generator
) -> pd.Series:
    """Return the increase in the log loss on `dataset` when each column is permuted, in descending order."""
    # The rows of a small dataset are repeated, so that each is permuted several times.
    row_indices = np.resize(rng.permutation(len(dataset)), _SAMPLE_SIZE)
    matrix = dataset[row_indices]
    sample = replace(dataset, matrix=matrix, row_indices=None)
    labels = labels.select_rows(row_indices)

    def compute_log_loss(rows: Dataset) -> float:
        scores = score_class_targets(labels, model.predict_target_probabilities(rows))
        return float(np.mean([score.log_loss for score in scores if len(score.y_true)]))

    reference_loss = compute_log_loss(sample)
    columns = dataset.columns
    column_indices = _select_candidate_columns(model, sample)
    importances = {}
    with track_progress("Permuting columns", len(column_indices)) as advance:
        for index in column_indices:
            permuted = replace(sample, matrix=_permute_column(matrix, index, rng))
            importances[columns[index].name] = compute_log_loss(permuted) - reference_loss
            advance(1)
    return pd.Series(importances).sort_values(ascending=False, kind="stable")


def _select_candidate_columns(model: StackedClassifier, dataset: Dataset) -> np.ndarray:
    """Return the MAX_PERMUTED_COLUMNS columns whose inputs have the largest covariance with the predictions."""
    probabilities = np.hstack(model.predict_target_probabilities(dataset))
    inputs = model.table_encoder_.encode_for_sklearn(dataset.to_matrix())
    input_covariances = np.abs(inputs.T @ (probabilities - probabilities.mean(axis=0))).sum(axis=1)
    column_covariances = np.bincount(model.table_encoder_.column_indices, input_covariances, dataset.column_count)
    return np.argsort(-column_covariances)[:MAX_PERMUTED_COLUMNS]


def _permute_column(matrix: FeatureMatrix, column_index: int, rng: np.random.Generator) -> FeatureMatrix:
    if sparse.issparse(matrix):
        column = matrix[:, [column_index]][rng.permutation(matrix.shape[0])]
        return sparse.hstack([matrix[:, :column_index], column, matrix[:, column_index + 1 :]], format="csr")
    permuted = matrix.copy()
    permuted[:, column_index] = rng.permutation(permuted[:, column_index])
    return permuted
