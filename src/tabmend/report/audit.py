"""The HTML report of an audit."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tabmend.core.files import PathLike
from tabmend.report.audit_text import (
    build_bin_table,
    build_leakage_table,
    build_score_table,
    format_findings,
    format_headers,
)
from tabmend.report.page import COLORS, Page, create_figure, format_plot_label
from tabmend.splits.auditing.result import Audit

_MAX_HISTOGRAMS = 6
_HISTOGRAM_BINS = 40
_MAX_CONFLICTS = 200
_MAX_CELL_LENGTH = 80
_BAR_WIDTH = 0.4


def write_audit_report(audit: Audit, source_name: str, path: PathLike) -> None:
    page = Page(f"Audit of {source_name}")
    page.add_text(*format_findings(audit), *audit.warnings, important=True)
    page.add_text(*audit.notes)

    page.add_heading("Leakage")
    page.add_table(build_leakage_table(audit))
    page.add_figure(
        _plot_nearest_histograms(audit), "Each held-out row's nearest similarity. Rows right of the dashed line leak."
    )
    if len(audit.worst_pairs):
        page.add_heading("The most similar pairs across parts")
        page.add_table(format_headers(audit.worst_pairs.map(_truncate_text)))

    if len(audit.conflicts):
        page.add_heading("Duplicates whose labels disagree")
        page.add_table(audit.conflicts.head(_MAX_CONFLICTS))

    page.add_heading("Sizes and labels")
    page.add_table(audit.sizes)
    if len(audit.labels):
        page.add_text(
            "With q the prevalence overall and r in a part, DRE is |r − q| / q, and KL the divergence of r from q."
        )
        page.add_table(format_headers(audit.labels))

    if audit.scores is not None and audit.label_scores is not None:
        page.add_heading("Model scores")
        page.add_text(
            "A random split tests on rows that are similar to the training rows, including near-duplicates. "
            "Its difference from this split shows how much of a score depends on that similarity. "
            "The value after ± is the standard deviation over three seeds."
        )
        page.add_table(build_score_table(audit.scores))
        page.add_figure(_plot_model_scores(audit.scores), "Mean and standard deviation over labels and folds.")
        page.add_table(audit.label_scores)
    if audit.by_similarity is not None and len(audit.by_similarity):
        page.add_heading("Scores by similarity")
        page.add_figure(
            _plot_scores_by_similarity(audit.by_similarity),
            "Held-out rows, binned by nearest similarity. Error bars show the standard deviation over seeds.",
        )
        page.add_table(build_bin_table(audit.by_similarity))

    if audit.comparison is not None:
        page.add_heading("Methods")
        page.add_table(format_headers(audit.comparison))
        page.add_figure(
            _plot_leakage_against_time(audit.comparison), "Lower is better. Times exclude reading and fingerprinting."
        )
    page.write(path)


def _truncate_text(value: object) -> object:
    return f"{value[:_MAX_CELL_LENGTH]}…" if isinstance(value, str) and len(value) > _MAX_CELL_LENGTH else value


def _plot_nearest_histograms(audit: Audit) -> Figure:
    leakage = audit.leakage.head(_MAX_HISTOGRAMS)
    figure, panels = create_figure(len(leakage), max_columns=3, panel_size=(3.4, 2.8))
    for panel, row, similarity in zip(panels, leakage.itertuples(), audit.nearest, strict=False):
        panel.hist(similarity, _HISTOGRAM_BINS, range=(0, 1))
        if audit.like_nearest is not None:
            weights = np.full(len(audit.like_nearest), row.rows / len(audit.like_nearest))
            label = "reference rows, rescaled"
            panel.hist(audit.like_nearest, _HISTOGRAM_BINS, range=(0, 1), weights=weights, histtype="step", label=label)
            panel.legend(frameon=False)
        panel.axvline(audit.threshold, color=COLORS[3], linestyle="--")
        xlabel = f"nearest in {format_plot_label(row.against)}, by {format_plot_label(row.by, max_length=16)}"
        panel.set(xlabel=xlabel, ylabel="rows", xlim=(0, 1))
        panel.set_title(f"{format_plot_label(row.part)}: {row.leaking:,} of {row.rows:,} leak")
    return figure


def _plot_model_scores(scores: pd.DataFrame) -> Figure:
    figure, panels = create_figure(scores.model.nunique())
    offsets = (-_BAR_WIDTH / 2, _BAR_WIDTH / 2)
    for panel, (model, model_scores) in zip(panels, scores.groupby("model", sort=False), strict=True):
        for offset, (split, bars) in zip(offsets, model_scores.groupby("split", sort=False), strict=True):
            panel.bar(np.arange(len(bars)) + offset, bars["mean"], _BAR_WIDTH, yerr=bars["std"], label=f"{split} split")
            panel.set_xticks(range(len(bars)), bars.metric, rotation=30, ha="right")
        panel.set_title(str(model))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure


def _plot_scores_by_similarity(by_similarity: pd.DataFrame) -> Figure:
    groups = by_similarity.groupby(["metric", "model"])
    figure, panels = create_figure(len(groups), max_columns=2)
    for panel, ((metric, model), model_scores) in zip(panels, groups, strict=True):
        for color, split in zip(COLORS, ("this", "random"), strict=False):
            bins = model_scores[model_scores.split == split]
            panel.errorbar(bins.nearest, bins.score, bins.seed_std, marker="o", color=color, label=f"{split} split")
        panel.set(title=model, xlabel="similarity to the nearest training row", ylabel=metric, xlim=(0, 1.02))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure


def _plot_leakage_against_time(comparison: pd.DataFrame) -> Figure:
    figure, (leakage_panel, similarity_panel) = create_figure(2, panel_size=(5.2, 4))
    for index, row in enumerate(comparison.dropna(subset="seconds").itertuples()):
        marker = "o" if index < len(COLORS) else "s"  # The colors repeat.
        leakage_panel.scatter(row.seconds, 100 * row.leakage, marker=marker, label=row.method, clip_on=False)
        similarity_panel.scatter(row.seconds, row.mean_nearest, marker=marker, clip_on=False)
    leakage_panel.set(xscale="log", xlabel="seconds", ylabel="held-out rows that leak, %", ylim=(0, None))
    similarity_panel.set(xscale="log", xlabel="seconds", ylabel="mean nearest similarity", ylim=(0, None))
    figure.legend(*leakage_panel.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure
