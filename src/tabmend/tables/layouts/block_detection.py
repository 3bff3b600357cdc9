"""Detecting the ingredient blocks of a table, within the constraints of the options."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from math import comb

import numpy as np
import pandas as pd

from tabmend.core.errors import ParameterError, TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.tables.groups import is_publication_name, is_site_name
from tabmend.tables.kinds import find_column, is_id_name, match_column_names
from tabmend.tables.layouts.block import BlockLayout
from tabmend.tables.layouts.block_search import BlockSearch, compute_fractions, estimate_totals, find_sparse_columns
from tabmend.tables.layouts.candidates import (
    MEASUREMENT_NAME_PATTERN,
    TOTAL_NAME_PATTERN,
    extract_amount_columns,
    find_bounded_rows,
    find_column_runs,
    list_balance_totals,
    subsample_rows,
)
from tabmend.tables.layouts.multi_block import MultiBlockLayout
from tabmend.tables.layouts.options import LayoutOptions, parse_column_pair
from tabmend.tables.layouts.significance import is_mixture, is_significant_block
from tabmend.tables.layouts.synonyms import normalize_ingredient_name, read_aliases
from tabmend.tables.layouts.totals import STANDARD_TOTALS, TOTAL_TOLERANCE, Total, parse_total

_MAX_TOTAL_COLUMNS = 5
_MAX_EXCESS_RATE = 0.2  # the fraction of rows of a block with a balance that may exceed the total


def detect_blocks(
    frame: pd.DataFrame, options: LayoutOptions, exclude: Collection[str] = ()
) -> BlockLayout | MultiBlockLayout | None:
    """Return the ingredient blocks of `frame`, if it has any. Columns in `exclude` are never ingredients."""
    column_names = list(frame.columns)
    sample = subsample_rows(frame)
    amounts = extract_amount_columns(sample)
    totals = list_candidate_totals(options, column_names, amounts)
    if options.columns is not None:
        ranges = _parse_column_ranges(options.columns, column_names)
        ranges = [[name for name in columns if name not in exclude] for columns in ranges]
        blocks = _resolve_declared_blocks(sample, amounts, ranges, totals, is_total_given=options.total != "auto")
    else:
        blocks = _search_blocks(sample, amounts, options, totals, exclude)
    if not blocks:
        return None
    aliases = read_aliases(options.alias)
    synonyms = [columns for block in blocks for columns in _group_synonyms(block.columns, aliases)]
    if len(blocks) == 1 and not synonyms:
        return blocks[0]
    return MultiBlockLayout([block.columns for block in blocks], [block.total for block in blocks], synonyms)


def list_candidate_totals(
    options: LayoutOptions, column_names: list[str], amount_columns: Collection[str]
) -> list[Total]:
    """Return the given total alone; or else `STANDARD_TOTALS`, followed by the columns that are named like a total."""
    if options.total == "auto":
        total_columns = [name for name in column_names if name in amount_columns and TOTAL_NAME_PATTERN.search(name)]
        return [*STANDARD_TOTALS, *total_columns[:_MAX_TOTAL_COLUMNS]]
    total = parse_total(options.total, column_names)
    if isinstance(total, str) and total not in amount_columns:
        raise ParameterError("total", total, "a number or a column of numbers")
    return [total]


def _search_blocks(
    sample: pd.DataFrame,
    amounts: dict[str, np.ndarray],
    options: LayoutOptions,
    totals: list[Total],
    exclude: Collection[str],
) -> list[BlockLayout]:
    column_names = list(sample.columns)
    first_index = options.metadata_cols
    if first_index is not None and not 0 <= first_index < len(column_names) - 1:
        expected = f"in [0, {len(column_names) - 2}] for a table of {len(column_names)} columns"
        raise ParameterError("metadata_cols", first_index, expected)
    is_total_given = options.total != "auto"
    is_block_declared = is_total_given or first_index is not None
    candidates = [name for name in column_names[first_index:] if name not in exclude]
    search = BlockSearch(
        amounts, candidates, starts_at_first_column=first_index is not None, is_block_declared=is_block_declared
    )
    # If a column holds `q.s.`, other columns with a constant sum are only part of the formulation.
    balance_counts = {name: len(list_balance_totals(sample[name])) for name in amounts}
    blocks = search.find_blocks(
        totals, include_estimated_totals=not is_total_given and not any(balance_counts.values())
    )
    blocks = [replace(block, columns=_drop_comment_columns(block.columns, sample, amounts)) for block in blocks]
    assigned_columns = {name for block in blocks for name in block.column_names}
    unassigned_amounts = {name: values for name, values in amounts.items() if name not in assigned_columns}
    if not blocks or any(balance_counts[name] > len(sample) / 4 for name in unassigned_amounts):
        balance_block = _find_balance_block(sample, unassigned_amounts, candidates, totals, is_declared=False)
        if balance_block is not None:
            blocks = sorted([*blocks, balance_block], key=lambda block: column_names.index(block.columns[0]))
    if blocks or not is_block_declared:
        return blocks

    # The options declare a block that no sum confirms, so the most plausible run of columns is used.
    total = totals[0] if is_total_given else None
    columns = None
    if first_index is not None:
        columns = next(iter(find_column_runs([name for name in candidates if name != total], amounts)), None)
    elif total is None:
        columns = max(find_column_runs(candidates, set(find_sparse_columns(amounts))), key=len, default=None)
    if columns is None:
        raise TabmendError(
            "No run of columns matches the given ingredient options. "
            f"Name the ingredients with {format_parameter('columns', 'FIRST:LAST')}."
        )
    return [BlockLayout(columns, total)]


def _resolve_declared_blocks(
    sample: pd.DataFrame,
    amounts: dict[str, np.ndarray],
    ranges: list[list[str]],
    totals: list[Total],
    is_total_given: bool,
) -> list[BlockLayout]:
    """Return one block per range if ranges sum to a total separately, and otherwise one block of all ranges."""

    def match_total(columns: list[str]) -> BlockLayout | None:
        numeric_columns = [name for name in columns if name in amounts]
        for total in totals:
            ingredients = [name for name in numeric_columns if name != total]
            if (
                total is not None
                and len(ingredients) > 1
                and is_mixture(compute_fractions(amounts, ingredients, total))
            ):
                return BlockLayout([name for name in columns if name != total], total)
        if not is_total_given:
            for total in estimate_totals(amounts, numeric_columns, numeric_columns):
                fractions = compute_fractions(amounts, numeric_columns, total)
                if is_significant_block(fractions, comb(len(totals), 2), is_total_estimated=True):
                    return BlockLayout(columns, total)
        return _find_balance_block(sample, amounts, columns, totals, is_declared=True)

    def create_unverified_block(columns: list[str]) -> BlockLayout:
        total = totals[0] if is_total_given else None
        return BlockLayout([name for name in columns if name != total], total)

    all_columns = [name for columns in ranges for name in columns]
    if duplicates := [name for name, count in pd.Series(all_columns).value_counts().items() if count > 1]:
        raise TabmendError(
            f'{format_parameter("columns")}: "{duplicates[0]}" is named twice. Give ranges that do not overlap.'
        )
    if len(all_columns) < 2:
        raise TabmendError(
            f"{format_parameter('columns')}: a block has at least two ingredients. Give them as FIRST:LAST."
        )
    separate_blocks = [match_total(columns) for columns in ranges] if len(ranges) > 1 else [None]
    if not all(separate_blocks) and (joint_block := match_total(all_columns)):
        return [joint_block]
    if not any(separate_blocks):
        return [create_unverified_block(all_columns)]
    pairs = zip(separate_blocks, ranges, strict=True)
    return [block or create_unverified_block(columns) for block, columns in pairs if columns]


def _parse_column_ranges(columns: str | Sequence[str | Sequence[str]], column_names: list[str]) -> list[list[str]]:
    """Return one list of names for each range or nested list in `columns`, and one for all single names together."""
    option = format_parameter("columns")
    items = [columns] if isinstance(columns, str) else columns
    ranges = []
    single_columns = []
    for item in items:
        text = str(item)
        if isinstance(item, list | tuple):
            ranges.append([find_column(str(name), column_names, option) for name in item])
        elif ":" not in text or match_column_names([text], column_names)[0]:
            single_columns.append(find_column(text, column_names, option))
        else:
            first, last = map(column_names.index, parse_column_pair(text, column_names, "columns", "FIRST:LAST"))
            if first > last:
                raise ParameterError("columns", text, "a range whose first column comes before its last")
            ranges.append(column_names[first : last + 1])
    return [*ranges, single_columns] if single_columns else ranges


def _find_balance_block(
    sample: pd.DataFrame, amounts: dict[str, np.ndarray], candidates: list[str], totals: list[Total], is_declared: bool
) -> BlockLayout | None:
    """Return the run of columns around a column of `q.s.`, if it stays within a total. No sum reveals such a block."""
    balance_totals = {
        name: cell_totals
        for name in candidates
        if name in amounts and (cell_totals := list_balance_totals(sample[name]))
    }
    if not balance_totals:
        return None
    balance_column = max(balance_totals, key=lambda name: len(balance_totals[name]))
    stated_totals = [total for total in balance_totals[balance_column] if total > 0]
    if len(totals) > 1:
        total_columns = totals[len(STANDARD_TOTALS) :]
        totals = [max(stated_totals)] if stated_totals else [*total_columns, *sorted(STANDARD_TOTALS)]
    eligible_columns = {
        name for name in amounts if is_declared or name in balance_totals or not _is_metadata_name(name)
    }
    for total in totals:
        if total is None or (isinstance(total, str) and total not in amounts):
            continue
        runs = find_column_runs([name for name in candidates if name != total], eligible_columns)
        if columns := next((run for run in runs if balance_column in run), None):
            fraction_sums = np.nansum(compute_fractions(amounts, columns, total), axis=1)
            if np.mean(fraction_sums > 1 + TOTAL_TOLERANCE) < _MAX_EXCESS_RATE:
                return BlockLayout(columns, total)
    return None


def _is_metadata_name(name: str) -> bool:
    return bool(
        is_publication_name(name) or is_site_name(name) or is_id_name(name) or MEASUREMENT_NAME_PATTERN.search(name)
    )


def _drop_comment_columns(columns: list[str], sample: pd.DataFrame, amounts: dict[str, np.ndarray]) -> list[str]:
    """Drop text-only columns at both ends of a block. An inner one is kept, as an ingredient with an invalid cell."""
    numeric_indices = np.flatnonzero([not np.isnan(amounts[name]).all() for name in columns])
    outer_columns = [*columns[: numeric_indices[0]], *columns[numeric_indices[-1] + 1 :]]
    comment_columns = [
        name
        for name in outer_columns
        if sample[name].notna().any() and not find_bounded_rows(sample[name], has_numbers=False)
    ]
    return [name for name in columns if name not in comment_columns]


def _group_synonyms(columns: list[str], aliases: dict[str, str]) -> list[list[str]]:
    columns_by_ingredient: dict[str, list[str]] = {}
    for name in columns:
        if (key := normalize_ingredient_name(name)) in aliases:
            columns_by_ingredient.setdefault(aliases[key], []).append(name)
    return [synonyms for synonyms in columns_by_ingredient.values() if len(synonyms) > 1]
