"""The HTML report of `tabmend check`."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from tabmend.check.table_checker import OUTLIER_THRESHOLD, Inspection
from tabmend.core.files import PathLike
from tabmend.core.parameters import format_parameter
from tabmend.report.check_text import count_causes, describe_anomalies, describe_unlisted_cells
from tabmend.report.impute_text import describe_input
from tabmend.report.page import COLORS, Page, create_figure, format_plot_label

_MAX_LISTED_ROWS = 25
_MAX_LISTED_CELLS = 500
_MAX_PLOTTED_COLUMNS = 12


def write_check_report(inspection: Inspection, path: PathLike) -> None:
    source = inspection.source
    page = Page(f"Outliers and flagged cells: {Path(source.file_name).name}")
    page.add_text(" ".join([*describe_anomalies(inspection), *describe_unlisted_cells(inspection)]), important=True)
    page.add_text(" ".join(describe_input(inspection.values)))
    rows = pd.DataFrame({"line": source.line_numbers, "score": inspection.scores, "column": inspection.anomaly_columns})
    caption = "A score is roughly in standard deviations. An outlier deserves review, but may be correct."
    page.add_figure(_plot_scores(rows), caption)

    page.add_heading("Flagged cells")
    if cause_counts := count_causes(inspection):
        page.add_table(pd.DataFrame(cause_counts, columns=["cause", "cells"]))
    repair = format_parameter("repair")
    page.add_text(f"Most certain first, at most {_MAX_LISTED_CELLS}. {repair} writes a copy with the new values.")
    page.add_table(inspection.formatted_cells.drop(columns="row").head(_MAX_LISTED_CELLS))
    page.add_heading("Rows with the highest scores")
    page.add_table(rows.nlargest(_MAX_LISTED_ROWS, "score").round(2))
    page.write(path)


def _plot_scores(rows: pd.DataFrame) -> Figure:
    figure, (score_axes, column_axes) = create_figure(2, panel_size=(4.6, 3.6))
    outlier_mask = rows["score"] > OUTLIER_THRESHOLD
    colors = [COLORS[3] if is_outlier else COLORS[0] for is_outlier in outlier_mask]
    score_axes.scatter(rows["line"], rows["score"], s=8, linewidths=0, c=colors)
    score_axes.axhline(OUTLIER_THRESHOLD, color="0.6", linewidth=0.8)
    score_axes.set(xlabel="line", ylabel="anomaly score", title="Every row")
    counts = rows["column"][outlier_mask].value_counts().head(_MAX_PLOTTED_COLUMNS)[::-1]
    labels = [format_plot_label(name, 24) for name in counts.index]
    column_axes.barh(range(len(counts)), counts, tick_label=labels or None)
    column_axes.locator_params(axis="x", integer=True)
    column_axes.set(xlabel="outlier rows", title="Most anomalous column")
    return figure
