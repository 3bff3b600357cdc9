"""Comparing an embedding with PCA of the same dimension, by reconstruction error and by a linear probe."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_fscore_support
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tabmend.core.jobs import limit_algebra_threads
from tabmend.core.seeds import create_rng
from tabmend.embed.embedder import Embedder
from tabmend.embed.reconstruction import ReconstructionScore, compute_reconstruction_error
from tabmend.features.dataset import Dataset
from tabmend.features.labels import ClassLabels
from tabmend.stats.folds import SplitIndices, split_by_group

FOLD_COUNT = 5
_MIN_SAMPLE_ROWS = 1000
_MAX_SAMPLE_ROWS = 20_000
_MAX_SAMPLE_CELLS = 2**24


@dataclass(frozen=True)
class LinearProbeResult:
    """The cross-validated scores of a logistic regression from some features to a label."""

    accuracy: float
    class_scores: pd.DataFrame  # by class: precision, recall, F1 and rows


@dataclass(frozen=True)
class EmbeddingEvaluation:
    """The probes are None without labels, or if the training rows of some fold have only one class."""

    embeddings: np.ndarray  # of a sample of rows
    labels: ClassLabels | None  # of the same rows
    pca_dims: int
    pca_reconstruction: ReconstructionScore
    embedding_probe: LinearProbeResult | None
    pca_probe: LinearProbeResult | None


def evaluate_embedding(
    model: Embedder, dataset: Dataset, labels: ClassLabels | None, groups: np.ndarray
) -> EmbeddingEvaluation:
    """Evaluate `model` on the `dataset` that it was fitted to. PCA has the same inputs and the same held-out rows."""
    rng = create_rng(model.random_state, "assessment")
    table_encoder = model.table_encoder_
    pca = _fit_pca(model, dataset, rng)

    def project_rows(rows: Dataset) -> np.ndarray:
        batches = rows.iter_batches(table_encoder.input_width)
        return np.concatenate([pca.transform(table_encoder.encode_for_sklearn(batch)) for batch in batches])

    def reconstruct_rows(rows: Dataset) -> torch.Tensor:
        return torch.from_numpy(pca.inverse_transform(project_rows(rows)))

    candidate_indices = dataset.record_indices
    if labels is not None:
        candidate_indices = np.intersect1d(labels.labeled_indices, candidate_indices)
    sample_indices = np.sort(rng.permutation(candidate_indices)[:_MAX_SAMPLE_ROWS])
    sample = dataset.select_rows(sample_indices)
    embeddings = model.transform(sample)

    embedding_probe = None
    pca_probe = None
    if labels is not None:
        labels = labels.select_rows(sample_indices)
        fold_count = min(FOLD_COUNT, len(np.unique(groups[sample_indices])))
        folds = split_by_group(groups[sample_indices], 1 / fold_count, rng, labels.compute_strata(), fold_count)
        if all(len(np.unique(labels.codes[train_indices])) > 1 for train_indices, _ in folds):
            embedding_probe = _run_linear_probe(embeddings, labels, folds)
            pca_probe = _run_linear_probe(project_rows(sample), labels, folds)
    held_out = dataset.select_rows(model.held_out_)
    return EmbeddingEvaluation(
        embeddings=embeddings,
        labels=labels,
        pca_dims=pca.n_components,
        pca_reconstruction=compute_reconstruction_error(held_out, table_encoder, reconstruct_rows),
        embedding_probe=embedding_probe,
        pca_probe=pca_probe,
    )


def _fit_pca(model: Embedder, dataset: Dataset, rng: np.random.Generator) -> PCA | TruncatedSVD:
    table_encoder = model.table_encoder_
    sample_size = _MAX_SAMPLE_ROWS
    if not table_encoder.is_sparse:
        sample_size = min(sample_size, max(_MAX_SAMPLE_CELLS // table_encoder.input_width, _MIN_SAMPLE_ROWS))
    train_indices = np.setdiff1d(dataset.record_indices, model.held_out_)
    sample = dataset.select_rows(train_indices).sample_rows(sample_size, rng)
    matrix = table_encoder.encode_for_sklearn(sample.to_matrix())
    pca_class = TruncatedSVD if table_encoder.is_sparse else PCA  # centering would make a sparse matrix dense
    pca = pca_class(max(min(model.settings_.dims, *matrix.shape), 1), random_state=0)
    with np.errstate(invalid="ignore", divide="ignore"):  # for a constant matrix
        return pca.fit(matrix)


def _run_linear_probe(features: np.ndarray, labels: ClassLabels, folds: list[SplitIndices]) -> LinearProbeResult:
    y_true = labels.codes[:, 0]
    levels = labels.targets[0].levels
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), limit_algebra_threads(features.size):
        y_pred = cross_val_predict(pipeline, features, y_true, cv=folds)
    scores = precision_recall_fscore_support(y_true, y_pred, labels=range(len(levels)), average=None, zero_division=0)
    class_scores = pd.DataFrame(dict(zip(["precision", "recall", "F1", "rows"], scores, strict=True)), index=levels)
    return LinearProbeResult(float((y_pred == y_true).mean()), class_scores)
