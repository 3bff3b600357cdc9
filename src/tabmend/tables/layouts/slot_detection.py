"""Detecting the slot layout: which column pairs are slots, which other columns belong to them, and their total."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from tabmend.core.errors import ParameterError
from tabmend.tables.kinds import to_name_tuple
from tabmend.tables.layouts.block_detection import list_candidate_totals
from tabmend.tables.layouts.block_search import BlockSearch, compute_fractions
from tabmend.tables.layouts.candidates import (
    MAX_SAMPLE_ROWS,
    coerce_to_floats,
    extract_amount_columns,
    list_balance_totals,
)
from tabmend.tables.layouts.options import LayoutOptions, is_none_keyword, parse_column_pair
from tabmend.tables.layouts.significance import is_significant_block
from tabmend.tables.layouts.slot_cells import EMPTY_LABEL, normalize_slot_labels
from tabmend.tables.layouts.slot_pairs import ParsedHeader, SlotPair, find_slot_pairs
from tabmend.tables.layouts.slots import SlotLayout
from tabmend.tables.layouts.synonyms import normalize_ingredient_name, read_aliases
from tabmend.tables.layouts.totals import STANDARD_TOTALS, TOTAL_TOLERANCE, Total, has_consistent_total, is_at_total

_NON_INGREDIENT_PATTERN = re.compile(
    r"total|\bsum\b|(tablet|unit|batch|film|capsule) (weight|mass)|releas|dissol|yield|assay|friab|effici|loss|moist"
    r"|porosity|uptake|swell|solubility|recover|purity|elongat|uniform",
    re.IGNORECASE,
)
_UNITLESS_AMOUNT_WORDS = {"dose", "amount"}
_MAX_SINGLE_SLOT_CANDIDATES = 3


def detect_slots(frame: pd.DataFrame, options: LayoutOptions, exclude: Collection[str] = ()) -> SlotLayout | None:
    """Return the slots of `options.slots`; or else two or more confident pairs, or any pairs that sum to a total."""
    if is_none_keyword(options.slots):
        return None
    sample = frame.iloc[:MAX_SAMPLE_ROWS]  # Continuation rows require consecutive rows.
    amounts = {
        name: values
        for name, values in extract_amount_columns(sample).items()
        if name not in exclude and not _is_sparse_name_column(sample[name], values)
    }
    if options.slots is not None:
        texts = to_name_tuple(options.slots)
        columns = [parse_column_pair(text, list(frame.columns), "slots", "NAME:AMOUNT") for text in texts]
        if not columns or len({name for pair in columns for name in pair}) < 2 * len(columns):
            raise ParameterError("slots", list(texts), "NAME:AMOUNT pairs that name each column once")
        return _build_layout(frame, [SlotPair(*pair) for pair in columns], amounts, options)
    pairs = find_slot_pairs(sample, amounts)
    confident_pairs = [pair for pair in pairs if pair.is_confident]
    if len(pairs) > max(len(confident_pairs), 1) and _sum_to_standard_total(sample, pairs):
        return _build_layout(frame, pairs, amounts, options)
    if len(confident_pairs) >= 2 and any(_has_several_names(sample[pair.name_column]) for pair in confident_pairs):
        return _build_layout(frame, confident_pairs, amounts, options)
    # A single pair is left to block detection, unless it has continuation rows or may be empty.
    for pair in pairs[:_MAX_SINGLE_SLOT_CANDIDATES]:
        if _sum_to_standard_total(sample, [pair]):
            return _build_layout(frame, [pair], amounts, options)
        if pair.is_confident and pair.has_empty_slots:
            layout = _build_layout(frame, [pair], amounts, replace(options, total="auto"))
            if layout.total is not None and layout.fixed_ingredients:
                return layout
    return None


def _is_sparse_name_column(column: pd.Series, values: np.ndarray) -> bool:
    """Return whether `column` holds names, but so few that it passed for an amount column with invalid cells."""
    if column.dtype.kind != "O" or (values > 0).any():
        return False
    return bool((normalize_slot_labels(column) != EMPTY_LABEL).any()) and not list_balance_totals(column)


def _has_several_names(column: pd.Series) -> bool:
    """Reject a yes/no column next to a dose, as in a list of medications."""
    return len(set(normalize_slot_labels(column)) - {EMPTY_LABEL, "yes", "true"}) > 1


def _sum_to_standard_total(sample: pd.DataFrame, pairs: list[SlotPair]) -> bool:
    layout = _build_minimal_layout(sample, pairs)
    if len(pairs) == 1:
        return not layout.has_one_row_per_formulation and _compute_total_rate(sample, layout) > 0.5
    _, slot_sums = _sum_slots_by_formulation(sample, layout)
    return any(
        is_significant_block(compute_fractions(slot_sums, layout.slot_amount_columns, total), len(STANDARD_TOTALS))
        for total in STANDARD_TOTALS
    )


def _build_minimal_layout(frame: pd.DataFrame, pairs: list[SlotPair]) -> SlotLayout:
    """Return the slots with their continuation style, but without a total, fixed ingredients or detail columns."""
    layout = SlotLayout(
        name_columns=[pair.name_column for pair in pairs],
        slot_amount_columns=[pair.amount_column for pair in pairs],
        roles=[" ".join(ParsedHeader.from_name(pair.name_column).subject) or "ingredient" for pair in pairs],
        fixed_ingredients={},
        total=None,
        continuation_style="none",
        formulation_columns=[],
        aliases={},
        detail_columns=[],
    )
    metadata_columns = [
        name
        for name in frame.columns
        if name not in layout.column_names and frame[name].notna().any() and not _is_slot_property(frame, name, pairs)
    ]
    style = layout.read_slot_cells(frame).detect_continuation_style(frame[metadata_columns])
    if style == "none":
        return layout
    continued_layout = replace(layout, continuation_style=style, formulation_columns=metadata_columns)
    # Rows that reach the total by themselves are separate formulations.
    are_rows_complete = _compute_total_rate(frame, layout) > max(_compute_total_rate(frame, continued_layout), 0.5)
    return layout if are_rows_complete else continued_layout


def _is_slot_property(frame: pd.DataFrame, name: str, pairs: list[SlotPair]) -> bool:
    """Return whether column `name`, such as Polymer viscosity, is named after a slot and depends on its ingredient."""
    subject = ParsedHeader.from_name(name).subject
    for pair in pairs:
        prefix = ParsedHeader.from_name(pair.name_column).subject
        is_named_after_slot = bool(prefix) and subject[: len(prefix)] == prefix
        if is_named_after_slot and frame.groupby(pair.name_column, observed=True)[name].nunique().mean() < 1.5:
            return True
    return False


def _sum_slots_by_formulation(frame: pd.DataFrame, layout: SlotLayout) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return each formulation's first row, and by amount column, each slot's sum over the rows of the formulation."""
    formulation_indices, labels = layout.assign_cells(frame)
    slot_sums = {}
    for slot_index, name in enumerate(layout.slot_amount_columns):
        values = np.where(labels[:, slot_index] == EMPTY_LABEL, 0, coerce_to_floats(frame[name]))
        slot_sums[name] = np.bincount(formulation_indices, values)
    return np.unique(formulation_indices, return_index=True)[1], slot_sums


def _compute_total_rate(frame: pd.DataFrame, layout: SlotLayout) -> float:
    """Return the fraction of formulations whose slots sum to a standard total."""
    _, slot_sums = _sum_slots_by_formulation(frame, layout)
    sums = np.nansum(list(slot_sums.values()), axis=0)
    return max(float(is_at_total(sums / total).mean()) for total in STANDARD_TOTALS)


def _build_layout(
    frame: pd.DataFrame, pairs: list[SlotPair], amounts: dict[str, np.ndarray], options: LayoutOptions
) -> SlotLayout:
    layout = _build_minimal_layout(frame, pairs)
    sample = frame.iloc[:MAX_SAMPLE_ROWS]
    totals = list_candidate_totals(options, list(frame.columns), amounts)
    totals = [total for total in totals if total not in layout.column_names]
    is_total_given = options.total != "auto"
    if len(pairs) >= 4 and not is_total_given:
        totals.append(200.0)  # The slots of a core and those of a coating may each sum to 100.
    sum_match = _infer_from_sums(sample, layout, amounts, totals, is_total_given)
    fixed_columns, total = sum_match or _infer_from_headers(sample, layout, amounts, totals, is_total_given)
    return replace(
        layout,
        fixed_ingredients={name: normalize_ingredient_name(name) for name in fixed_columns},
        total=total,
        formulation_columns=[name for name in layout.formulation_columns if name not in fixed_columns],
        aliases=read_aliases(options.alias),
        detail_columns=[name for name in _find_detail_columns(frame, layout) if name not in [*fixed_columns, total]],
    )


def _find_detail_columns(frame: pd.DataFrame, layout: SlotLayout) -> list[str]:
    """Return the columns inside a slot, or named after it, that are blank wherever it is empty and rarely elsewhere."""
    column_names = list(frame.columns)
    used_masks = layout.read_slot_cells(frame).is_used.T
    detail_columns = []
    for is_used, name_column, amount_column in zip(
        used_masks, layout.name_columns, layout.slot_amount_columns, strict=True
    ):
        if is_used.all() or not is_used.any():
            continue
        first, last = sorted([column_names.index(name_column), column_names.index(amount_column)])
        subject = set(ParsedHeader.from_name(name_column).subject)
        for position, name in enumerate(column_names):
            is_related = first < position < last or (subject and subject <= set(ParsedHeader.from_name(name).subject))
            if is_related and name not in layout.column_names:
                is_blank = frame[name].isna().to_numpy()
                if is_blank[~is_used].all() and is_blank[is_used].mean() < 0.5:
                    detail_columns.append(name)
    return list(dict.fromkeys(detail_columns))


def _infer_from_sums(
    sample: pd.DataFrame, layout: SlotLayout, amounts: dict[str, np.ndarray], totals: list[Total], is_total_given: bool
) -> tuple[list[str], Total] | None:
    """Return the fixed ingredient columns with which the slots sum to a total, and that total, using block search."""
    first_rows, slot_sums = _sum_slots_by_formulation(sample, layout)
    amounts = {name: values[first_rows] for name, values in amounts.items() if name not in layout.name_columns}
    amounts |= slot_sums

    def sums_to_total(fixed_columns: list[str], total: float | str) -> bool:
        fractions = compute_fractions(amounts, [*layout.slot_amount_columns, *fixed_columns], total)
        return has_consistent_total(np.nansum(fractions, axis=1), np.isnan(fractions).any(axis=1))

    slot_totals = [total for total in totals if total is not None and sums_to_total([], total)]
    for total in slot_totals:
        # The slots are exactly at the total, which leaves no room for even a minor fixed ingredient.
        fractions = compute_fractions(amounts, layout.slot_amount_columns, total)
        if np.nanmedian(fractions.sum(axis=1)) > 1 - TOTAL_TOLERANCE / 25:
            return [], total
    search = BlockSearch(amounts, [name for name in sample.columns if name in amounts])
    for block in search.find_blocks(totals, include_estimated_totals=not is_total_given):
        fixed_columns = [name for name in block.columns if name not in slot_sums]
        if block.total is not None and sums_to_total(fixed_columns, block.total):
            return fixed_columns, block.total
    return ([], slot_totals[0]) if slot_totals else None


def _infer_from_headers(
    sample: pd.DataFrame, layout: SlotLayout, amounts: dict[str, np.ndarray], totals: list[Total], is_total_given: bool
) -> tuple[list[str], Total]:
    """Return the other columns that have a balance or the slots' unit, and the total that is given or implied."""
    other_columns = [name for name in amounts if name not in layout.column_names]
    balance_totals = {
        name: cell_totals
        for name in [*layout.slot_amount_columns, *other_columns]
        if (cell_totals := list_balance_totals(sample[name]))
    }
    slot_units = {ParsedHeader.from_name(name).amount_words for name in layout.slot_amount_columns}
    total: Total = totals[0] if is_total_given and totals else None
    if balance_totals and not is_total_given:
        stated_totals = [stated for cell_totals in balance_totals.values() for stated in cell_totals if stated > 0]
        weight_columns = [
            name
            for name in totals
            if isinstance(name, str) and ParsedHeader.from_name(name).amount_words - {"weight"} in slot_units
        ]
        total = max(stated_totals) if stated_totals else next(iter(weight_columns), 100.0)

    def has_slot_unit(name: str) -> bool:
        words = ParsedHeader.from_name(name).amount_words
        # Measurements are given in percent too, so that unit counts only if there is a balance.
        if not words or (words == {"%"} and not balance_totals) or _NON_INGREDIENT_PATTERN.search(name):
            return False
        return words - _UNITLESS_AMOUNT_WORDS in {unit - _UNITLESS_AMOUNT_WORDS for unit in slot_units if unit}

    fixed_columns = [
        name for name in other_columns if name != total and (name in balance_totals or has_slot_unit(name))
    ]
    return fixed_columns, total
