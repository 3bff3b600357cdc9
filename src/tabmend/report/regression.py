"""The section of a report on numeric targets."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tabmend.report.page import COLORS, Page, create_figure, format_plot_label
from tabmend.supervised.regression.scores import MODEL, RegressionScore

_METRIC_HEADINGS = {"r2": "R²", "rmse": "RMSE", "mae": "MAE"}
_MAX_POINT_COUNT = 5000
_MIN_BIN_SIZE = 20
_MAX_BIN_COUNT = 10


def add_regression_scores(page: Page, scores: Sequence[RegressionScore]) -> None:
    for score in scores:
        if not len(score.y_true):
            continue
        page.add_heading(score.name)
        rows = [
            {"Model": "ensemble" if name == MODEL else name, **score.compute_metrics(name)}
            for name in score.predictions
        ]
        page.add_table(pd.DataFrame(rows).rename(columns=_METRIC_HEADINGS))
        caption = (
            "On the right, the line joins the mean absolute errors of equally large bins of rows. Use a candidate's "
            "similarity to find its bin."
        )
        if score.scaler.is_logarithmic:
            caption += " Values and errors are base-10 logarithms."
        page.add_figure(plot_errors(score), caption)


def plot_errors(score: RegressionScore) -> Figure:
    """Plot predicted against true values, and the absolute error against the similarity to the nearest training row."""
    figure, (parity_panel, error_panel) = create_figure(2, panel_size=(4.4, 3.8))
    y_true, y_pred = score.get_scored_values()
    stride = len(y_true) // _MAX_POINT_COUNT + 1
    label = format_plot_label(f"log {score.name}" if score.scaler.is_logarithmic else score.name, 30)
    parity_panel.scatter(y_true[::stride], y_pred[::stride], s=9, alpha=0.4, linewidths=0)
    parity_panel.axline((y_true.mean(), y_true.mean()), slope=1, color="0.6", linestyle=":")
    parity_panel.set(xlabel=f"Measured {label}", ylabel=f"Predicted {label}")

    absolute_errors = np.abs(score.compute_errors())
    error_panel.scatter(score.similarity[::stride], absolute_errors[::stride], s=9, alpha=0.4, linewidths=0)
    bin_count = int(np.clip(len(y_true) // _MIN_BIN_SIZE, 1, _MAX_BIN_COUNT))
    bins = np.array_split(np.argsort(score.similarity), bin_count)
    mean_similarities = [score.similarity[row_indices].mean() for row_indices in bins]
    mean_errors = [absolute_errors[row_indices].mean() for row_indices in bins]
    error_panel.plot(mean_similarities, mean_errors, color=COLORS[3], marker="o")
    error_panel.set(xlabel="Similarity to the nearest training row", ylabel="Absolute error")
    return figure
