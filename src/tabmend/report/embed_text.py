"""The summary of `embed`, as text and as JSON values."""

from dataclasses import asdict
from typing import Any

from tabmend.core.text import format_count, format_table
from tabmend.embed.embedder import Embedder
from tabmend.features.training_data import TrainingData
lazy from tabmend.embed.evaluation import EmbeddingEvaluation


def format_embedding_notes(model: Embedder, training_data: TrainingData) -> list[str]:
    return [*training_data.notes, model.settings_.format_summary()]


def summarize_embedding(
    model: Embedder, training_data: TrainingData, evaluation: EmbeddingEvaluation | None
) -> tuple[list[str], dict[str, Any]]:
    """Return the lines to print, and the JSON values. Without an `evaluation`, there is no comparison with PCA."""
    row_count = len(training_data.table.dataset)
    reconstruction = model.reconstruction_
    record = {"rows": row_count, "settings": asdict(model.settings_), "held_out_error": reconstruction.error}
    notes = format_embedding_notes(model, training_data)
    errors = [reconstruction.error]
    accuracies = []
    if evaluation is not None:
        record["pca_held_out_error"] = evaluation.pca_reconstruction.error
        errors.append(evaluation.pca_reconstruction.error)
        if evaluation.embedding_probe and evaluation.pca_probe:
            record["label_accuracy"] = evaluation.embedding_probe.accuracy
            record["pca_label_accuracy"] = evaluation.pca_probe.accuracy
            accuracies = [evaluation.embedding_probe.accuracy, evaluation.pca_probe.accuracy]
        elif training_data.labels is not None:
            notes.insert(0, "The label is not scored: too few rows or groups have a second class for cross-validation.")

    score_columns = []
    if reconstruction.total_squares.any():
        heading = f"variance lost ({format_count(reconstruction.row_count, 'held-out row')})"
        score_columns.append([heading, *(f"{error:.1%}" for error in errors)])
    if accuracies:
        score_columns.append(["label accuracy (cross-validation)", *(f"{accuracy:.1%}" for accuracy in accuracies)])
    lines = [f"Embedded {format_count(row_count, 'row')} in {format_count(model.settings_.dims, 'dimension')}."]
    if score_columns:
        method_column = ["method", "autoencoder"] if evaluation is None else ["method", "autoencoder", "PCA (baseline)"]
        lines += format_table(zip(method_column, *score_columns, strict=True), indent="  ")
    return lines + notes, record
