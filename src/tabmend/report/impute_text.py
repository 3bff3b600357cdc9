"""The printed summary of an imputation, and its JSON record."""

from collections import Counter
from collections.abc import Iterable

from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count, format_list
from tabmend.impute.completion import UNSUPPORTED_REASONS, Caveat
from tabmend.impute.imputation import Imputation
from tabmend.report.impute_scores import format_validation
from tabmend.report.json_records import (
    Record,
    serialize_caveat,
    serialize_column_score,
    serialize_ingredient_validation,
    serialize_layout,
)
from tabmend.tables.groups import describe_group_column
from tabmend.tables.kinds import NUMERIC_KINDS, PASSTHROUGH_KINDS
from tabmend.tables.layouts.block import find_sparse_run
from tabmend.tables.layouts.detection import TableValues

_MAX_CAVEAT_COUNT = 20
_MAX_LISTED_COUNT = 10
# Each completes "N ingredient cells are missing".
_PHRASE_BY_MISSINGNESS_TYPE = {
    "cells": "individually, whether or not the ingredient is used",
    "row_amounts": "because the row names the ingredient without an amount",
    "group_columns": "because the {group} does not report that column",
    "group_amounts": "because the {group} names the ingredient without an amount",
}


def _format_names(names: Iterable[str]) -> str:
    return format_list(f'"{name}"' for name in names)


def _count_imputed_cells(imputation: Imputation) -> int:
    return sum(map(len, imputation.completion.changes.values()))


def describe_input(values: TableValues) -> list[str]:
    """Return the size of the table, and the notes on its format and its ingredient layout."""
    source = values.source
    size = f"Read {format_count(len(source), 'row')} and {format_count(len(source.column_names), 'column')}."
    return [size, *source.notes, *values.notes]


def describe_missingness_types(imputation: Imputation) -> list[str]:
    """Return a sentence for each type of missingness among the ingredients, the most frequent first."""
    imputer = imputation.model.ingredient_imputer
    if imputer is None:
        return []
    group = "whole group" if imputation.model.group is None else f'whole "{imputation.model.group}"'
    return [
        f"{format_count(count, 'ingredient cell')} {'is' if count == 1 else 'are'} missing "
        f"{_PHRASE_BY_MISSINGNESS_TYPE[missingness_type].format(group=group)}."
        for missingness_type, count in Counter(imputer.missingness_counts).most_common()
    ]


def _suggest_ingredient_block(imputation: Imputation) -> list[str]:
    """Return a hint if a table without a layout has consecutive columns that are mostly zero."""
    if imputation.values.layout is not None:
        return []
    numeric_names = [column.name for column in imputation.model.schema.modeled_columns if column.kind in NUMERIC_KINDS]
    names = find_sparse_run(imputation.values.frame, numeric_names)
    if not names:
        return []
    options = f"{format_parameter('columns', f'{names[0]}:{names[-1]}')} {format_parameter('total', 'none')}"
    return [
        f'"{names[0]}" to "{names[-1]}" look like ingredient amounts without a total. '
        f"If they are, this gives better imputations: {options}"
    ]


def describe_detections(imputation: Imputation) -> list[str]:
    """Return what was detected or assumed: the layout, the groups, the column kinds and the missingness types."""
    model = imputation.model
    source = imputation.source
    lines = [*describe_input(imputation.values), *_suggest_ingredient_block(imputation)]
    if model.group in source.columns:
        lines.append(describe_group_column(model.group, source.columns[model.group].get_missing_mask()))
    elif imputation.row_cluster_count:
        lines.append(
            "No column identifies the sources, but the missingness follows "
            f"{imputation.row_cluster_count:,} clusters of similar rows, which serve as groups."
        )
    if not imputation.is_loaded:
        lines += describe_missingness_types(imputation)
    kind_counts = Counter(column.kind.value for column in model.schema.modeled_columns if column.name != model.group)
    if kind_counts:
        lines.append(f"Ordinary columns: {', '.join(f'{count} {kind}' for kind, count in kind_counts.items())}.")
    described_names = {*imputation.empty_columns, *imputation.values.computed_totals}
    passthrough_names = [
        column.name
        for column in model.schema.columns
        if column.kind in PASSTHROUGH_KINDS and column.name not in described_names
    ]
    if passthrough_names:
        lines.append(f"Passed through as ids or text: {_format_names(passthrough_names)}.")
    if imputation.empty_columns:
        lines.append(f"Empty columns, not imputed: {_format_names(imputation.empty_columns)}.")
    return lines


def _format_caveat(caveat: Caveat) -> str:
    if caveat.reason in UNSUPPORTED_REASONS:
        return f"{caveat} To impute them anyway: {format_parameter('fill', [caveat.column])}"
    return str(caveat)


def _describe_imputed_count(imputation: Imputation) -> str:
    imputed_count = _count_imputed_cells(imputation)
    if not imputed_count:
        if imputation.completion.caveats or imputation.unimputed_counts:
            return "Nothing was imputed, so the table is unchanged."
        return "There are no missing values, so the table is unchanged."
    headline = f"Imputed {format_count(imputed_count, 'missing value')}"
    if imputation.solved_cell_count:
        return f"{headline}, {imputation.solved_cell_count:,} of them by subtraction from the total."
    return f"{headline}."


def describe_outcome(imputation: Imputation) -> list[str]:
    """Return what was imputed, what remains missing, and which rows do not sum to their total."""
    caveats = imputation.completion.caveats
    lines = [_describe_imputed_count(imputation), *map(_format_caveat, caveats[:_MAX_CAVEAT_COUNT])]
    if omitted_count := len(caveats[_MAX_CAVEAT_COUNT:]):
        lines.append(f"The JSON summary lists {format_count(omitted_count, 'more such note')}.")
    if imputation.group_constant_columns:
        names = _format_names(imputation.group_constant_columns)
        lines.append(f'Constant within each "{imputation.model.group}", and imputed accordingly: {names}.')
    unimputed_columns = [
        f'"{name}" ({count:,})'
        for name, count in imputation.unimputed_counts.items()
        if name not in imputation.empty_columns
    ]
    if unimputed_columns:
        lines.append(
            f"Missing values remain in pass-through columns: {format_list(unimputed_columns, _MAX_LISTED_COUNT)}. "
            f"{format_parameter('types')} sets a column's kind."
        )
    if imputation.shifts:
        shifts = format_list(f'"{name}" by {delta:+g}' for name, delta in imputation.shifts.items())
        lines.append(f"Shifted the imputed values and draws of {shifts}. The validation scores are without the shift.")
    for line_numbers, deviation in zip(imputation.lines_off_total, ("above", "below"), strict=True):
        if len(line_numbers):
            lines.append(
                f"{format_count(len(line_numbers), 'row')} {deviation} the total, not rescaled: "
                f"line {format_list(line_numbers, _MAX_LISTED_COUNT)}."
            )
    return lines


def summarize_imputation(imputation: Imputation) -> list[str]:
    """Return three paragraphs: the outcome, the validation scores, and what was detected."""
    lines = [*describe_outcome(imputation), ""]
    if validation_lines := format_validation(imputation):
        lines += [*validation_lines, ""]
    return lines + describe_detections(imputation)


def serialize_imputation(imputation: Imputation) -> Record:
    model = imputation.model
    self_check = model.self_check
    lines_above_total, lines_below_total = imputation.lines_off_total
    return {
        "rows": len(imputation.source),
        "ingredients": serialize_layout(imputation.values.layout),
        "notes": imputation.source.notes,
        "group": model.group,
        "families": imputation.row_cluster_count,
        "losses": model.ingredient_imputer.missingness_counts if model.ingredient_imputer else {},
        "solved_by_subtraction": imputation.solved_cell_count,
        "rival_weights": imputation.baseline_weights,
        "blanks_unused": imputation.values.blanks_unused,
        "kinds": {column.name: column.kind.value for column in model.schema.columns},
        "empty_columns": imputation.empty_columns,
        "caveats": [serialize_caveat(caveat) for caveat in imputation.completion.caveats],
        "gaps_passed_over": imputation.unimputed_counts,
        "constant_in_groups": imputation.group_constant_columns,
        "shifts": imputation.shifts,
        "filled": _count_imputed_cells(imputation),
        "lines_above_total": lines_above_total,
        "lines_short_of_total": lines_below_total,
        "self_check": {
            "ingredients": self_check.ingredients and serialize_ingredient_validation(self_check.ingredients),
            "columns": [
                serialize_column_score(score) | {"beats_mean": score.beats_mean} for score in self_check.columns
            ],
            "new_group_columns": [serialize_column_score(score) for score in self_check.new_group_columns],
        },
    }
