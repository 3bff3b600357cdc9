"""The HTML report of a study, and its figures as files with the names that the paper's original code uses."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from tabmend.core.files import PathLike
from tabmend.core.transaction import open_transaction
from tabmend.report import study_figures
from tabmend.report.page import Page, render_png
from tabmend.report.study_text import describe_best_methods
from tabmend.study.comparison import (
    compare,
    format_comparison,
    format_percentage,
    format_score_columns,
    get_method_name,
    list_caveats,
)
from tabmend.study.export import SCALE_NOTE, remove_stale_exports
from tabmend.study.grid import Part
from tabmend.study.results import Results
from tabmend.study.store import write_file


class _FigureSpec(NamedTuple):
    """A figure that is plotted once for each missingness rate."""

    file_prefix: str
    plot: Callable[[Results, pd.DataFrame], Figure]
    caption: str


_HEADING_BY_PART = {"dae": "Denoising autoencoders", "knn": "Nearest neighbours", "baselines": "Baselines"}
_FIGURES_BY_PART = {
    "dae": [
        _FigureSpec("r2_bars", study_figures.plot_dae_scores, "R² of each setting. Bars are clipped at −0.5."),
        _FigureSpec(
            "loss_curves", study_figures.plot_loss_curves, "Training loss of the longest runs, averaged over seeds."
        ),
        _FigureSpec(
            "pred_vs_truth",
            study_figures.plot_dae_predictions,
            "The masked cells of all seeds. Exact predictions lie on the line.",
        ),
    ],
    "knn": [
        _FigureSpec("k_comparison", study_figures.plot_knn_neighbor_counts, "R² against the number of neighbours."),
        _FigureSpec("weights_comparison", study_figures.plot_knn_weights, "Uniform against inverse-distance weights."),
    ],
}
_METHOD_FIGURE_PATH = "comparisons/method_comparison.png"
_TIME_FIGURE_PATH = "comparisons/performance_vs_time.png"
_TIME_CAPTION = (
    "A network's time is its training time up to that epoch: on one core, or its fraction of a GPU stack. "
    "KNN's time is the neighbour search, which all k share. A triangle on the axis marks a score below it."
)


@open_transaction()
def write_report(results: Results, path: PathLike | None = None) -> Path:
    """Write every figure to the study's directory, write the HTML report, and return the path of the report.

    Parameters
    ----------
    results
        The result of `run_study` or `load_results`.
    path
        The path of the report. By default, report.html in the study's directory.
    """
    table = results.table
    label = results.procedure.label
    comparison = compare(results)
    page = Page(f"Imputation study of {table.name}: {label}")
    figure_paths = []

    def export_figure(figure: Figure, relative_path: str, caption: str) -> None:
        png = render_png(figure)
        write_file(results.directory / relative_path, png)
        figure_paths.append(results.directory / relative_path)
        page.add_figure(png, caption)

    protocol_caveat, *other_caveats = list_caveats(results, comparison)
    page.add_text(" ".join([*describe_best_methods(comparison), protocol_caveat]), important=True)
    page.add_text(
        f"{table.row_count:,} formulations and {len(table.columns):,} ingredients. "
        f"Input noise: σ = {results.procedure.noise_std:g}. {SCALE_NOTE}",
        *other_caveats,
    )
    if len(comparison):
        page.add_heading(f"Methods compared: {label}")
        page.add_table(format_comparison(comparison))
        method_figure = study_figures.plot_method_scores(results, comparison, "Methods compared")
        export_figure(method_figure, _METHOD_FIGURE_PATH, "All methods impute the same masked cells.")
        export_figure(study_figures.plot_score_against_time(results, comparison), _TIME_FIGURE_PATH, _TIME_CAPTION)
    for part in results.parts:
        summary = results.summary(part)
        page.add_heading(f"{_HEADING_BY_PART[part]}: {label}")
        for figure, file_stem, caption in _plot_part(results, part, summary):
            export_figure(figure, f"{part}/plots/{file_stem}.png", caption)
        page.add_text(f"All configurations, ranked by R² at each missingness rate. Scores: {label}.")
        page.add_table(_format_configurations(summary))
    patterns = [
        f"{part}/plots/{spec.file_prefix}_*pct.png" for part, specs in _FIGURES_BY_PART.items() for spec in specs
    ]
    remove_stale_exports(results.directory, [*patterns, _METHOD_FIGURE_PATH, _TIME_FIGURE_PATH], figure_paths)
    report_path = Path(path or results.directory / "report.html")
    page.write(report_path)
    return report_path


def _plot_part(results: Results, part: Part, summary: pd.DataFrame) -> Iterator[tuple[Figure, str, str]]:
    """Yield each figure of `part`, with its file stem and its caption."""
    if part == "baselines":
        scores = summary.assign(method=[get_method_name(runs[0]) for runs in summary["runs"]])
        figure = study_figures.plot_method_scores(results, scores, "Baselines")
        yield figure, "baseline_comparison", "The methods without a hyperparameter grid."
        return
    for rate, rate_summary in summary.groupby("missingness"):
        for spec in _FIGURES_BY_PART[part]:
            yield spec.plot(results, rate_summary), f"{spec.file_prefix}_{format_percentage(rate)}pct", spec.caption


def _format_configurations(summary: pd.DataFrame) -> pd.DataFrame:
    ranked = summary.sort_values(["missingness", "r2_mean"], ascending=[True, False])
    return pd.DataFrame(
        {
            "Hidden": [f"{format_percentage(rate)}%" for rate in ranked["missingness"]],
            "Setting": [runs[0].setting.format_values() or get_method_name(runs[0]) for runs in ranked["runs"]],
            **format_score_columns(ranked),
        }
    )
