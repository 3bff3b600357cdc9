"""The summary of a split, as text and as JSON values."""

from typing import Any

from tabmend.splits.proportions import describe_worst_label
from tabmend.splits.result import SplitResult


def format_split_summary(result: SplitResult) -> list[str]:
    sizes = ", ".join(f"{row.part} {row.rows:,} ({row.share:.1%})" for row in result.sizes.itertuples())
    lines = [f"Rows: {sizes}.", *result.notes]
    if len(result.labels):
        lines.append(f"Largest label imbalance: {describe_worst_label(result.labels)}.")
    return [*lines, *(f"Warning: {warning}" for warning in result.warnings)]


def build_split_json(result: SplitResult) -> dict[str, Any]:
    return {
        "rows": result.columns.split.value_counts().to_dict(),
        "clusters": result.columns.cluster.nunique(),
        "threshold": result.threshold,
        "mean_nearest": result.mean_nearest,
        "sizes": result.sizes.to_dict("records"),
        "labels": result.labels.to_dict("records"),
        "notes": result.notes,
        "warnings": result.warnings,
    }
