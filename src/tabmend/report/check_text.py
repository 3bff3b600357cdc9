"""The text summary and the JSON summary of an inspection."""

from collections import Counter
from typing import Any

import numpy as np

from tabmend.check.table_checker import OUTLIER_THRESHOLD, Inspection
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count, format_list, format_table
from tabmend.report.impute_text import describe_input
from tabmend.report.json_records import serialize_layout


def format_check_summary(inspection: Inspection) -> list[str]:
    lines = describe_anomalies(inspection)
    if cause_counts := count_causes(inspection):
        rows = [(cause, f"{count:,}") for cause, count in cause_counts]
        lines += format_table([("cause", "cells"), *rows], indent="  ")
    return [*lines, *describe_unlisted_cells(inspection), *describe_input(inspection.values)]


def describe_anomalies(inspection: Inspection) -> list[str]:
    outlier_count = int((inspection.scores > OUTLIER_THRESHOLD).sum())
    outlier_lines = inspection.source.line_numbers[np.argsort(-inspection.scores, kind="stable")[:outlier_count]]
    outliers = f"{format_count(outlier_count, 'outlier row')} (score above {OUTLIER_THRESHOLD})"
    if outlier_count:
        outliers += f", highest score first: line {format_list(outlier_lines, 10)}"
    return [f"{outliers}.", f"{format_count(len(inspection.cells), 'flagged cell')}."]


def count_causes(inspection: Inspection) -> list[tuple[str, int]]:
    """Return the number of flagged cells with each cause, the most frequent first."""
    return Counter(cause or "no known cause" for cause in inspection.cells["cause"]).most_common()


def describe_unlisted_cells(inspection: Inspection) -> list[str]:
    if not inspection.unlisted_counts:
        return []
    columns = format_list(f"{name} ({count})" for name, count in inspection.unlisted_counts.most_common())
    remedy = f"To list them, raise {format_parameter('false_alarms')}."
    return [f"Not listed, since they exceed the false-alarm rate: rare values in {columns}. {remedy}"]


def serialize_inspection(inspection: Inspection) -> dict[str, Any]:
    return {
        "rows": len(inspection.source),
        "ingredients": serialize_layout(inspection.values.layout),
        "notes": inspection.source.notes,
        "odd_lines": inspection.source.line_numbers[inspection.scores > OUTLIER_THRESHOLD],
        "suspect_cells": inspection.formatted_cells.to_dict("records"),
        "unlisted_cells": dict(inspection.unlisted_counts),
    }
