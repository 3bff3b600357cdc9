"""The report of `embed`."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from tabmend.embed.embedder import Embedder
from tabmend.embed.evaluation import FOLD_COUNT, EmbeddingEvaluation
from tabmend.report.learning_curves import plot_learning_curves
from tabmend.report.page import COLORS, Page, format_plot_label

_MAX_POINT_COUNT = 5000
_MAX_LEGEND_ENTRIES = 20
_MAX_LISTED_COLUMNS = 15


def build_embed_page(table_name: str, model: Embedder, evaluation: EmbeddingEvaluation, notes: list[str]) -> Page:
    page = Page(f"Embedding of {table_name}")
    page.add_text(f"The embedding has dimension {model.settings_.dims}.", *notes)
    page.add_heading("The embedding")
    page.add_figure(plot_embeddings(evaluation), "The embedding on its own first two and three principal components.")
    _add_probe_scores(page, evaluation)
    if model.reconstruction_.row_count:
        _add_reconstruction_scores(page, model, evaluation)
    page.add_heading("Training")
    caption = "The reconstruction loss. It is not used for early stopping."
    page.add_figure(plot_learning_curves(model.curves_, "held-out"), caption)
    return page


def plot_embeddings(evaluation: EmbeddingEvaluation) -> Figure:
    row_indices = np.random.default_rng(0).permutation(len(evaluation.embeddings))[:_MAX_POINT_COUNT]
    centered = evaluation.embeddings[row_indices] - evaluation.embeddings.mean(axis=0)
    points = centered @ np.linalg.svd(centered, full_matrices=False).Vh[:3].T
    points = np.pad(points, [(0, 0), (0, 3 - points.shape[1])])
    labels = evaluation.labels
    class_indices = np.zeros(len(row_indices), int) if labels is None else labels.codes[row_indices, 0]
    levels = [] if labels is None else labels.targets[0].levels
    class_colors = _select_colors(max(len(levels), 1))

    figure = Figure(figsize=(10.4, 4.4), layout="constrained")
    panel_2d = figure.add_subplot(1, 2, 1)
    panel_3d = figure.add_subplot(1, 2, 2, projection="3d")
    style: dict[str, Any] = {
        "c": [class_colors[index] for index in class_indices],
        "s": 6 if len(row_indices) > 1000 else 16,
        "alpha": 0.7,
        "linewidths": 0,
    }
    panel_2d.scatter(*points[:, :2].T, **style)
    panel_2d.spines[["top", "right"]].set_visible(False)
    panel_2d.set(xlabel="PC 1", ylabel="PC 2")
    panel_3d.scatter(*points.T, **style)
    panel_3d.set(xlabel="PC 1", ylabel="PC 2", zlabel="PC 3")
    panel_3d.set_box_aspect(None, zoom=0.88)  # otherwise the label of the z axis is cut off
    if labels is not None and len(levels) <= _MAX_LEGEND_ENTRIES:
        handles = [panel_2d.scatter([], [], color=color) for color in class_colors]
        names = [f" {format_plot_label(level, 20)}" for level in levels]
        title = format_plot_label(labels.targets[0].name, 20)
        figure.legend(handles, names, title=title, loc="outside left center", frameon=False, fontsize="small")
    return figure


def _select_colors(class_count: int) -> list[Any]:
    if class_count < len(COLORS):
        return list(COLORS[:class_count])
    colormap = colormaps["tab10" if class_count <= 10 else "tab20"]
    return [colormap(index % colormap.N) for index in range(class_count)]


def _add_probe_scores(page: Page, evaluation: EmbeddingEvaluation) -> None:
    embedding_probe = evaluation.embedding_probe
    pca_probe = evaluation.pca_probe
    if evaluation.labels is None or embedding_probe is None or pca_probe is None:
        return
    result = (
        f"Logistic regression has an accuracy of {embedding_probe.accuracy:.1%} on the embedding, and of "
        f"{pca_probe.accuracy:.1%} on {evaluation.pca_dims} principal components."
    )
    if pca_probe.accuracy != embedding_probe.accuracy:
        result += " PCA wins." if pca_probe.accuracy > embedding_probe.accuracy else " The embedding wins."
    page.add_heading(f"Predicting {evaluation.labels.targets[0].name} from the embedding")
    page.add_text(result, important=True)
    page.add_text(
        f"Cross-validation with up to {FOLD_COUNT} folds, on {len(evaluation.embeddings):,} rows. The embedding and "
        "the components were fitted once, to the same table without its label."
    )
    class_scores = embedding_probe.class_scores
    table = {"Class": [str(level) for level in class_scores.index], "Rows": class_scores["rows"].tolist()}
    for method, probe in {"Embedding": embedding_probe, "PCA": pca_probe}.items():
        for metric in ("precision", "recall", "F1"):
            table[f"{method}: {metric}"] = probe.class_scores[metric].round(3).tolist()
    page.add_table(pd.DataFrame(table))


def _add_reconstruction_scores(page: Page, model: Embedder, evaluation: EmbeddingEvaluation) -> None:
    embedding_score = model.reconstruction_
    pca_score = evaluation.pca_reconstruction
    result = (
        f"The embedding loses {embedding_score.error:.1%} of the variance, and {evaluation.pca_dims} principal "
        f"components lose {pca_score.error:.1%}."
    )
    if pca_score.error < embedding_score.error:
        result += " PCA wins."
    page.add_heading("Reconstruction of held-out rows")
    page.add_text(result, important=True)
    page.add_text(
        "This is the squared error divided by the variance, on scaled numeric columns and one-hot categories, for "
        f"{embedding_score.row_count:,} rows that were held out of scaling and training. The columns with the largest "
        "error:"
    )
    ranked_indices = np.argsort(-embedding_score.residual_squares)
    column_indices = ranked_indices[embedding_score.total_squares[ranked_indices] > 1e-9][:_MAX_LISTED_COLUMNS]
    columns = [*model.schema_.modeled_columns, *model.chemistry_.derived_columns]
    table: dict[str, Any] = {"Column": [columns[index].name for index in column_indices]}
    for method, score in {"Embedding": embedding_score, "PCA": pca_score}.items():
        table[method] = (score.residual_squares[column_indices] / score.total_squares[column_indices]).round(3)
    page.add_table(pd.DataFrame(table))
