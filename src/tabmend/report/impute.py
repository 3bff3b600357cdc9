"""The page of `tabmend impute --report`."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tabmend.core.files import PathLike
from tabmend.impute.columns.validation import ColumnScore
from tabmend.impute.completion import Completion
from tabmend.impute.formulations.validation import IngredientScore, IngredientValidation
from tabmend.impute.imputation import Imputation
from tabmend.report.impute_formulations import add_formulation_tables
from tabmend.report.impute_methods import format_methods_paragraph
from tabmend.report.impute_missingness import add_missingness_sections
from tabmend.report.impute_text import describe_detections, describe_outcome, ingredient_heading, ingredient_remarks
from tabmend.report.json_records import serialize_column_score, serialize_ingredient_score
from tabmend.report.page import COLORS, Page, create_figure, format_plot_label

_LEAST_CERTAIN = 25
_SCORE_HEADS = {
    "method": "method",
    "r2": "R²",
    "r2_low": "90% from",
    "r2_high": "to",
    "r2_unsolved": "R², not solved by subtraction",
    "r2_within_columns": "R² against column means",
    "r2_used": "R², used only",
    "rmse_used": "RMSE, used only",
    "use_precision": "use precision",
    "use_recall": "use recall",
}
_COLUMN_HEADS = {
    "column": "column",
    "cells": "hidden cells",
    "score": "score",
    "low": "90% from",
    "high": "to",
    "error": "error",
    "baseline_error": "error of the mean",
    "coverage": "fills' intervals held",
    "scale": "scale",
    "beats": "beats the mean",
}


def write_report(
    result: Imputation, path: PathLike, command: str, seed: int, draws: Sequence[Completion] = (), drawn: int = 0
) -> None:
    """`draws` are shown beside the observed values. `drawn` counts those that the user was given."""
    page, check = Page(f"Filled gaps: {Path(result.source.file_name).name}"), result.model.self_check
    page.add_text(" ".join(describe_outcome(result)), important=True)
    page.add_text(" ".join(describe_detections(result)))
    if result.missing_mask.size:
        add_missingness_sections(page, result, draws)
    if result.is_loaded:
        page.add_text("The scores below were taken when the model was fitted, on its own table.")
    if check.ingredients:
        _ingredient_section(page, result, check.ingredients)
    if check.columns:
        _column_section(page, check.columns)
    if len(uncertain := _least_certain(result)):
        page.add_heading("The least certain fills")
        page.add_text(
            "Look these up first. For an ingredient, chance is the chance that it is used, and low to high holds its "
            "amount nine times in ten if it is. For a category, chance is the chance that the fill is right."
        )
        page.add_table(uncertain)
        add_formulation_tables(page, result, uncertain)
    if result.model.training_losses:
        page.add_heading("Training")
        page.add_figure(_loss_curves(result.model.training_losses), "The loss at each step, and its running mean.")
    page.add_heading("Methods")
    page.add_text(format_methods_paragraph(result, seed, drawn))
    page.add_text(f"Made by tabmend {version('tabmend')} with seed {seed}: {command}")
    page.write(path)


def _score_table(page: Page, scores: dict[str, IngredientScore]) -> pd.DataFrame:
    table = pd.DataFrame(
        [{"method": method, **serialize_ingredient_score(score)} for method, score in scores.items()]
    ).round(3)
    page.add_table(table[[*_SCORE_HEADS]].rename(columns=_SCORE_HEADS))
    return table


def _ingredient_section(page: Page, result: Imputation, check: IngredientValidation) -> None:
    page.add_heading("How well the ingredients are filled")
    page.add_text(
        f"{ingredient_heading(result, check)}. No network trained on these cells. The interval is for the score on the "
        "real gaps. Equal shares, typical amounts and neighbours are scaled to each row's total; zero, mean and knn "
        "ignore it."
    )
    table = _score_table(page, check.scores)
    page.add_text(*ingredient_remarks(result, check))
    if check.new_group_scores:
        page.add_text(f'For rows of a new "{check.group}", with no other row of it to go by:')
        _score_table(page, check.new_group_scores)
    if not np.isnan(check.coverage):
        page.add_text(f"The 90% intervals held {check.coverage:.0%} of the hidden used ingredients.")

    figure, (scatter, bars) = create_figure(2, panel_size=(4.6, 3.8))
    scatter.axline((0, 0), slope=1, color="0.7", linewidth=1)
    scatter.scatter(check.y_true, check.y_pred, s=16, alpha=0.55, linewidths=0)
    scatter.set(xlabel="true amount", ylabel="filled amount", title="Filled against true")
    places = np.arange(len(table))
    for shift, (column, label) in zip((-0.2, 0.2), (("r2", "all cells"), ("r2_used", "used ingredients")), strict=True):
        drawn = bars.bar(places + shift, table[column].clip(lower=-0.25).fillna(0), 0.4, label=label)
        bars.bar_label(drawn, [f"{value:.2f}" for value in table[column]], fontsize=7, rotation=90, padding=2)
    bars.axhline(0, color="0.3", linewidth=0.8)
    bars.set(
        xticks=places,
        xticklabels=table["method"].str.replace(" ", "\n"),
        ylabel="R²",
        ylim=(-0.5, 1.38),
        title="Beside other methods",
    )
    bars.tick_params(axis="x", labelsize=7)
    bars.legend(frameon=False, ncols=2, loc="upper right")
    page.add_figure(figure, "Hidden cells. Left: those that are used, or were judged so. Right: bars stop at -0.25.")


def _column_section(page: Page, scores: list[ColumnScore]) -> None:
    page.add_heading("How well the ordinary columns are filled")
    page.add_text(
        "Each column is scored on cells hidden as its own were lost. 1 is exact, and 0 is as good as the column's "
        "mean, or its commonest level. The error is the RMSE, or the share of wrong levels. A column that "
        "spans orders of magnitude is scored on its natural logarithms."
    )
    shown = [score for score in scores if not np.isnan(score.score)][:60]
    if shown:
        figure, (panel,) = create_figure(panel_size=(7, 1 + 0.22 * len(shown)))
        colours = [COLORS[0] if score.beats_mean else COLORS[3] for score in shown]
        panel.barh(range(len(shown)), [max(score.score, -0.25) for score in shown], color=colours)
        panel.set_yticks(range(len(shown)), [format_plot_label(score.column) for score in shown], fontsize=8)
        panel.set(xlim=(-0.26, 1), ylim=(len(shown) - 0.5, -0.5), xlabel="score")
        panel.axvline(0, color="0.3", linewidth=0.8)
        page.add_figure(figure, "Columns in red are filled no better than by their mean.")
    table = pd.DataFrame(
        [serialize_column_score(score) | {"beats": "yes" if score.beats_mean else "no"} for score in scores]
    )
    table["scale"] = np.where(table["on_logs"], "log", "plain")
    page.add_table(
        table.round(dict.fromkeys(["score", "low", "high", "coverage"], 2))[[*_COLUMN_HEADS]].rename(
            columns=_COLUMN_HEADS
        )
    )


def _least_certain(result: Imputation) -> pd.DataFrame:
    """Ranked by the expected error, relative to the column's range; for an ingredient, to the largest amount."""
    cells, frame = result.cells, result.values.frame
    low, high = (pd.to_numeric(cells[end], errors="coerce") for end in ("low", "high"))
    ordinary = cells["column"].isin([column.name for column in result.model.schema.modeled_columns])
    spans = cells["column"].map({name: _span(frame[name]) for name in cells["column"].unique()}).astype(float)
    spans = spans.where(ordinary, spans[~ordinary].max())
    chance = cells["chance"].astype(float)
    of_amount = chance.fillna(1) * (high - low) / 3 + (np.sqrt(chance * (1 - chance)) * (low + high) / 2).fillna(0)
    expected_error = (of_amount / spans.where(spans > 0)).fillna((1 - chance[ordinary]) / 3)
    return cells.loc[expected_error[expected_error > 0].nlargest(_LEAST_CERTAIN).index]


def _span(values: pd.Series) -> float:
    """The range of a column of numbers; NaN for any other."""
    numbers = pd.to_numeric(values, errors="coerce").astype(float)
    return np.nan if values.dtype.kind in "bM" else numbers.max() - numbers.min()


def _loss_curves(losses: dict[str, list[float]]) -> Figure:
    figure, panels = create_figure(len(losses), panel_size=(min(9.2 / len(losses), 5.2), 3))
    for panel, (name, curve) in zip(panels, losses.items(), strict=True):
        panel.plot(curve, color=COLORS[5], alpha=0.4, linewidth=0.7)
        panel.plot(pd.Series(curve).rolling(25, min_periods=1, center=True).mean(), color=COLORS[0])
        panel.set(title=name, xlabel="step", ylabel="loss")
    return figure
