"""The figures of a study. Each title names the protocol. A `summary` has a row for each configuration at one rate."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from tabmend.report.page import COLORS, create_figure
from tabmend.study.comparison import format_percentage, select_best_runs
from tabmend.study.results import Results

_MIN_PLOTTED_R2 = -0.5  # R² is unbounded below, and one bad setting would flatten all other bars
_MAX_PANEL_COLUMNS = 3
_MAX_LEGEND_COLUMNS = 5
_BAR_GROUP_WIDTH = 0.84
_MAX_HORIZONTAL_LABELS_PER_100_PIXELS = 2.2
_METHOD_MARKERS = "osD^P*X"


def _create_titled_figure(results: Results, title: str, panel_count: int) -> tuple[Figure, list[Axes]]:
    panel_width = max(3.9, 7.5 / min(panel_count, _MAX_PANEL_COLUMNS))
    figure, panels = create_figure(panel_count, _MAX_PANEL_COLUMNS, panel_size=(panel_width, 3.9))
    figure.suptitle(f"{title}\nScores: {results.procedure.label}", fontsize=11)
    return figure, panels


def _create_facets(
    results: Results, summary: pd.DataFrame, title: str, facet_column: str, title_template: str
) -> tuple[Figure, dict[Axes, pd.DataFrame]]:
    """Return a figure with a panel for each value of `facet_column`, and the rows of each panel."""
    groups = list(summary.groupby(facet_column, sort=False))
    percentage = format_percentage(summary["missingness"].iloc[0])
    figure, panels = _create_titled_figure(results, f"{title}, {percentage}% masked", len(groups))
    rows_by_panel = {}
    for panel, (value, rows) in zip(panels, groups, strict=True):
        panel.set_title(title_template.format(value), fontsize=10)
        rows_by_panel[panel] = rows
    return figure, rows_by_panel


def _get_color(index: int) -> str:
    return COLORS[index % len(COLORS)]


def _add_legend(figure: Figure, labels: Sequence[str], handles: Sequence[Line2D] = ()) -> None:
    """Add a legend below the panels, in rows of equal length. Without `handles`, it shows color patches."""
    patches = [Patch(color=_get_color(index)) for index in range(len(labels))]
    row_count = math.ceil(len(labels) / _MAX_LEGEND_COLUMNS)
    column_count = math.ceil(len(labels) / row_count)
    figure.legend(handles or patches, labels, loc="outside lower center", ncols=column_count, frameon=False)


def _set_r2_axis(panel: Axes, scores: pd.DataFrame) -> float:
    """Extend the y axis to the lowest error bar of `scores`, at most to _MIN_PLOTTED_R2, and return its minimum."""
    lowest_r2 = np.nan_to_num((scores["r2_mean"] - scores["r2_std"].fillna(0)).min())
    y_min = max(lowest_r2 - 0.05, _MIN_PLOTTED_R2) if lowest_r2 < 0 else 0
    panel.set(ylim=(y_min, 1.08), ylabel="R²")
    panel.axhline(0, color="black", linewidth=0.6)
    return y_min


def _format_r2_label(r2: float) -> str:
    """Use a third decimal only near 1, where two would hide the unexplained variance."""
    if np.isnan(r2):
        return ""
    decimals = 3 if r2 > 0.98 else 2 if r2 > -10 else 0
    return f"{r2:.{decimals}f}".replace("-", "−")


def _plot_r2_bars(panel: Axes, rows: pd.DataFrame, x_column: str, hue_column: str, all_rows: pd.DataFrame) -> None:
    """Plot the mean and the std of R² in `rows`, with labels since bars may be clipped. `all_rows` sets the axes."""
    x_values = list(all_rows[x_column].unique())
    hue_values = list(all_rows[hue_column].unique())
    y_min = _set_r2_axis(panel, all_rows)
    bar_width = _BAR_GROUP_WIDTH / len(hue_values)
    panel_pixels = panel.figure.bbox.width / len(panel.figure.axes)
    is_crowded = len(x_values) * len(hue_values) > _MAX_HORIZONTAL_LABELS_PER_100_PIXELS * panel_pixels / 100
    for row in rows.to_dict("records"):
        hue_index = hue_values.index(row[hue_column])
        mean = row["r2_mean"]
        std = np.nan_to_num(row["r2_std"])
        x = x_values.index(row[x_column]) + (hue_index - (len(hue_values) - 1) / 2) * bar_width
        if np.isfinite(mean):
            panel.bar(x, mean, bar_width, yerr=std, color=_get_color(hue_index), error_kw={"linewidth": 0.9})
        label = "diverged" if row["n_diverged"] else _format_r2_label(mean)
        label_y = np.clip(np.nan_to_num(mean + std), 0, 1) + 0.015
        rotation = 90 if is_crowded else 0
        panel.text(x, label_y, label, ha="center", va="bottom", fontsize=7.5, rotation=rotation, in_layout=False)
    panel.set_xticks(range(len(x_values)), [str(value) for value in x_values])
    y_ticks = [tick for tick in np.arange(-2, 5) / 4 if tick >= y_min]
    panel.set(xlim=(-0.55, len(x_values) - 0.45), ylim=(y_min, 1.24), yticks=y_ticks)


def plot_loss_curves(results: Results, summary: pd.DataFrame) -> Figure:
    """Plot the training loss of the longest runs, averaged over seeds."""
    figure, facets = _create_facets(results, summary, "DAE training loss", "learning_rate", "Learning rate {:g}")
    neuron_sizes = list(summary["neuron_size"].unique())
    first_panel = figure.axes[0]
    for panel, rows in facets.items():
        for row in rows.sort_values("epochs").groupby("neuron_size").tail(1).itertuples():
            losses = np.mean([results.read_losses(run) for run in row.runs], axis=0)
            losses = np.where(np.isfinite(losses) & (losses > 0), losses, np.nan)
            color = _get_color(neuron_sizes.index(row.neuron_size))
            panel.plot(np.arange(len(losses)) + 1, losses, color=color, linewidth=0.9, alpha=0.85)
        panel.set(xlabel="Epoch", ylabel="MSE on masked cells")
        panel.sharey(first_panel)
    if any(np.isfinite(line.get_ydata()).any() for panel in facets for line in panel.lines):
        first_panel.set_yscale("log")
    _add_legend(figure, [f"{size} neurons" for size in neuron_sizes])
    return figure


def plot_dae_scores(results: Results, summary: pd.DataFrame) -> Figure:
    figure, facets = _create_facets(results, summary, "DAE", "learning_rate", "Learning rate {:g}")
    for panel, rows in facets.items():
        _plot_r2_bars(panel, rows, "epochs", "neuron_size", summary)
        panel.set_xlabel("Epochs")
    _add_legend(figure, [f"{size} neurons" for size in summary["neuron_size"].unique()])
    return figure


def plot_dae_predictions(results: Results, summary: pd.DataFrame) -> Figure:
    """Plot predicted against true values of all seeds, for the network setting with the highest R²."""
    runs = results.runs("dae")
    rate = summary["missingness"].iloc[0]
    best_runs = list(select_best_runs(runs[runs["missingness"] == rate])["run"])
    cells = results.predictions(best_runs)
    title = f"Best DAE ({best_runs[0].setting.format_values()}), {format_percentage(rate)}% masked"
    figure, panels = _create_titled_figure(results, title, 2)
    for panel, suffix, unit in zip(panels, ("_scaled", ""), ("scaled to [0, 1]", "table's units"), strict=True):
        y_true = cells[f"truth{suffix}"]
        panel.plot(y_true, cells[f"predicted{suffix}"], ".", markersize=4, alpha=0.35, markeredgewidth=0)
        panel.axline((y_true.min(), y_true.min()), slope=1, color="black", linewidth=0.7)
        panel.set(xlabel=f"True ({unit})", ylabel=f"Predicted ({unit})")
    return figure


def plot_knn_neighbor_counts(results: Results, summary: pd.DataFrame) -> Figure:
    """Plot R² against the number of neighbors, with a line for each metric."""
    figure, facets = _create_facets(results, summary, "KNN", "weights", "Weights: {}")
    metrics = list(summary["metric"].unique())
    neighbor_counts = summary["n_neighbors"].unique()
    for panel, rows in facets.items():
        for metric, scores in rows.groupby("metric"):
            color = _get_color(metrics.index(metric))
            panel.errorbar(scores["n_neighbors"], scores["r2_mean"], scores["r2_std"].fillna(0), fmt="o-", color=color)
        panel.set(xscale="log", xlabel="Neighbours (k)", ylabel="R²")
        panel.set_xticks(neighbor_counts, map(str, neighbor_counts))
        panel.minorticks_off()
    first_panel, *other_panels = facets
    for panel in other_panels:
        panel.sharey(first_panel)
    first_panel.autoscale(axis="y")
    _add_legend(figure, metrics)
    return figure


def plot_knn_weights(results: Results, summary: pd.DataFrame) -> Figure:
    figure, facets = _create_facets(results, summary, "KNN", "metric", "Metric: {}")
    for panel, rows in facets.items():
        _plot_r2_bars(panel, rows, "n_neighbors", "weights", summary)
        panel.set_xlabel("Neighbours (k)")
    _add_legend(figure, list(summary["weights"].unique()))
    return figure


def plot_method_scores(results: Results, scores: pd.DataFrame, title: str) -> Figure:
    """Plot R² of each method at each missingness rate."""
    figure, (panel,) = _create_titled_figure(results, title, 1)
    scores = scores.assign(percentage=[f"{format_percentage(rate)}%" for rate in scores["missingness"]])
    _plot_r2_bars(panel, scores, "percentage", "method", scores)
    panel.set_xlabel("Masked cells")
    _add_legend(figure, list(scores["method"].unique()))
    return figure


def plot_score_against_time(results: Results, comparison: pd.DataFrame) -> Figure:
    """Plot R² against the time of one run. A triangle on the x axis marks a score below it."""
    rate_groups = list(comparison.groupby("missingness"))
    methods = list(comparison["method"].unique())
    figure, panels = _create_titled_figure(results, "Accuracy against time", len(rate_groups))
    seconds = comparison["seconds_mean"].clip(lower=1e-5)
    for panel, (rate, rows) in zip(panels, rate_groups, strict=True):
        y_min = _set_r2_axis(panel, comparison)
        for row in rows.itertuples():
            method_index = methods.index(row.method)
            is_clipped = row.r2_mean < y_min
            marker = "v" if is_clipped else _METHOD_MARKERS[method_index]
            y = y_min if is_clipped else row.r2_mean
            panel.plot(seconds[row.Index], y, marker, color=_get_color(method_index), markersize=9, clip_on=False)
        panel.set(xscale="log", xlim=(seconds.min() / 3, seconds.max() * 3), xlabel="Seconds per run")
        panel.set_title(f"{format_percentage(rate)}% masked", fontsize=10)
    handles = [
        Line2D([], [], linestyle="", marker=_METHOD_MARKERS[index], color=_get_color(index))
        for index in range(len(methods))
    ]
    _add_legend(figure, methods, handles)
    return figure
