"""The printed summary of a study, and its JSON record."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tabmend.core.text import format_count
from tabmend.study.comparison import compare, format_comparison, format_frame, format_percentage, list_caveats
from tabmend.study.results import Results


def describe_best_methods(comparison: pd.DataFrame) -> list[str]:
    """Return a sentence on the method with the highest mean R² at each missingness rate. It is absent without one."""
    if comparison.empty:
        return []
    best_rows = _select_best_rows(comparison.dropna(subset="r2_mean"))
    winners = [
        f"{row.method} at {format_percentage(row.missingness)}% missingness ({row.r2_mean:.3f})"
        for row in best_rows.itertuples()
    ]
    return [f"Highest R²: {', '.join(winners)}."] if winners else []


def _select_best_rows(comparison: pd.DataFrame) -> pd.DataFrame:
    return comparison.sort_values("r2_mean", ascending=False, kind="stable").drop_duplicates("missingness").sort_index()


def _drop_weaker_baselines(comparison: pd.DataFrame) -> pd.DataFrame:
    """Keep the best baseline at each rate. If there are only baselines, they are the subject, and all are kept."""
    if comparison.empty:
        return comparison
    baseline_mask = ~comparison["method"].isin(["DAE", "KNN"])
    if baseline_mask.all():
        return comparison
    return pd.concat([comparison[~baseline_mask], _select_best_rows(comparison[baseline_mask])]).sort_index()


def summarize_study(results: Results, notes: Sequence[str], report_path: Path) -> tuple[list[str], dict[str, Any]]:
    """Return the lines of the summary, and the JSON record. `notes` are the assumptions made in reading the table."""
    table = results.table
    comparison = compare(results)
    caveats = list_caveats(results, comparison)
    run_count = sum(len(results.runs(part)) for part in results.parts)
    printed_rows = _drop_weaker_baselines(comparison)
    score_table = format_comparison(printed_rows).drop(columns=["Best R² in grid", "Setting"], errors="ignore")
    scope = ", with the best baseline only" if len(printed_rows) < len(comparison) else ""
    lines = [
        *describe_best_methods(comparison),
        f"Scores: {results.procedure.label}, as mean ± standard deviation over seeds{scope}.",
        "",
        *format_frame(score_table),
        "",
        f"Study of {table.name}: {table.row_count:,} formulations × {len(table.columns):,} ingredients; "
        f"{format_count(run_count, 'run')}, {results.fresh_runs:,} of them new.",
        *notes,
        *caveats,
        f"Wrote the results to {results.directory}. All methods and settings are in {report_path}.",
    ]
    record = {
        "folder": results.directory,
        "report": report_path,
        "protocol": results.procedure.protocol,
        "runs": run_count,
        "new_runs": results.fresh_runs,
        "comparison": comparison.to_dict("records"),
        "notes": [*notes, *caveats],
    }
    return lines, record
