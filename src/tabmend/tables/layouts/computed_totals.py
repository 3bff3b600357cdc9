"""Totals that a spreadsheet computed from the amounts. Such a sum skips a missing amount, so it cannot determine it."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tabmend.tables.bounds import BoundsKind, find_bounds
from tabmend.tables.layouts.base import Layout
from tabmend.tables.layouts.candidates import coerce_to_floats
from tabmend.tables.layouts.multi_block import MultiBlockLayout
from tabmend.tables.layouts.totals import is_at_total
from tabmend.tables.source import SourceTable

_RELATIVE_TOLERANCE = 1e-6
_SIGNIFICANCE_LEVEL = 0.05
_MIN_COMPLETE_ROWS = 3


def sum_amounts(frame: pd.DataFrame, block: Layout) -> tuple[np.ndarray, np.ndarray]:
    """Return for each table row the sum of its formulation's known amounts, and whether an amount is missing."""
    amounts = block.extract_amounts(frame, for_imputation=False)
    is_incomplete = np.isnan(amounts.matrix.sum(axis=1))
    return amounts.observed_sums[amounts.formulation_indices], is_incomplete[amounts.formulation_indices]


def find_incomplete_totals(
    source: SourceTable, frame: pd.DataFrame, layout: Layout, ignore: Collection[str]
) -> dict[str, tuple[Layout, np.ndarray]]:
    """Return, for each column that sums a block of `layout`, that block and the mask of rows with a missing amount.

    A column is listed only if no such row states an independent total. This needs no formula, so it covers exports.
    """
    incomplete_totals = {}
    for block in layout.block_layouts:
        if isinstance(block.total, str):
            candidates = [block.total]
        elif block.total is None and block.amount_columns:
            assigned_columns = {*layout.column_names, *ignore}
            candidates = [name for name in frame.columns if name not in assigned_columns]
        else:
            continue
        if not candidates:
            continue
        sums, is_incomplete = sum_amounts(frame, block)
        if not is_incomplete.any():
            continue
        for name in candidates:
            # A fitted model reads a total that it passes through as text.
            totals = np.where(frame[name].isna(), np.nan, source.columns[name].to_numbers())
            is_sum = np.isclose(totals, sums, rtol=_RELATIVE_TOLERANCE, atol=0)
            is_stated = ~np.isnan(totals)
            is_reference = is_stated & ~is_incomplete
            if name != block.total and (is_reference.sum() < _MIN_COMPLETE_ROWS or not is_sum[is_reference].all()):
                continue
            is_tested = is_stated & is_incomplete
            if not is_sum[is_tested].all():
                continue
            if is_tested.any():
                is_computed = _compute_zero_probability(frame, block, is_tested) < _SIGNIFICANCE_LEVEL
            else:
                is_computed = name != block.total or is_computed_from_amounts(source, block, name)
            if is_computed:
                incomplete_totals[name] = block, is_incomplete
    return incomplete_totals


def is_computed_from_amounts(source: SourceTable, layout: Layout, name: str) -> bool:
    """Return whether most cells of column `name` are formulas that depend on the amounts of `layout`."""
    amounts = dict.fromkeys(layout.amount_columns, source.line_numbers)
    return source.formulas is not None and len(source.formulas.find_dependents(amounts).get(name, ())) > len(source) / 2


def _compute_zero_probability(frame: pd.DataFrame, block: Layout, row_mask: np.ndarray) -> float:
    """Return the probability that all missing amounts in `row_mask` are 0, from each column's fraction of zeros."""
    probability = 1.0
    for name in block.amount_columns:
        values = coerce_to_floats(frame[name])
        is_missing = np.isnan(values) & row_mask
        for row_index, bounds in find_bounds(frame[name]).items():
            is_missing[row_index] &= bounds.kind is BoundsKind.BALANCE or bounds.low > 0
        if is_missing.any():
            zero_count = np.sum(values == 0) if name in block.ingredient_columns else 0
            probability *= ((zero_count + 0.5) / (np.sum(~np.isnan(values)) + 1)) ** is_missing.sum()
    return probability


def drop_uninformative_totals(frame: pd.DataFrame, layout: Layout, names: list[str]) -> Layout:
    """Return `layout` without those totals among `names` that vary by row. A constant total holds for every row."""
    totals = [
        None if block.total in names and not is_constant_total(coerce_to_floats(frame[block.total])) else block.total
        for block in layout.block_layouts
    ]
    changes: dict[str, Any] = {"totals": totals} if isinstance(layout, MultiBlockLayout) else {"total": totals[0]}
    return replace(layout, **changes)  # type: ignore[type-var]


def is_constant_total(totals: np.ndarray) -> bool:
    """Return whether the known `totals` are all equal, within the tolerance of typed amounts."""
    known_totals = totals[totals > 0]
    return len(known_totals) >= _MIN_COMPLETE_ROWS and bool(is_at_total(known_totals / np.median(known_totals)).all())
