"""Deciding whether a blank cell among the ingredients is an unused ingredient or a missing value."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pandas as pd

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.tables.layouts.base import Layout
from tabmend.tables.layouts.candidates import coerce_to_floats, extract_amount_columns, find_column_runs, subsample_rows
from tabmend.tables.layouts.computed_totals import is_computed_from_amounts
from tabmend.tables.layouts.options import BlankPolicy
from tabmend.tables.layouts.significance import estimate_approximate_total
from tabmend.tables.layouts.totals import is_at_total
from tabmend.tables.source import SourceTable

_MAX_ZEROS_PER_BLANK = 0.2
# A block with more blanks than this is sparse: by the first limit if its sums give no evidence, by the second always.
_SPARSE_BLANK_FRACTION = 0.3
_VERY_SPARSE_BLANK_FRACTION = 0.6
_MIN_UNASSIGNED_BLANK_FRACTION = 0.4
_MAX_ADJACENT_DENSE_COLUMNS = 3  # on each side of mostly blank columns; they may be ingredients that every row uses


def zero_unused_amounts(
    source: SourceTable, frame: pd.DataFrame, layout: Layout, blank: BlankPolicy, presume_unused: bool
) -> tuple[pd.DataFrame, bool]:
    """Return `frame` with 0 for each unused ingredient, and whether any blank cell was read as unused.

    `presume_unused` is true if blanks meant "unused" in the training table of a fitted model.
    """
    unused_masks = layout.find_unused_cells(frame)
    frame = replace_columns(
        frame, {name: frame[name].mask(mask & frame[name].isna(), 0) for name, mask in unused_masks.items()}
    )
    if blank == "missing":
        return frame, False
    blocks_with_blanks = [
        (block, blank_mask)
        for block in layout.block_layouts
        if block.ingredient_columns and (blank_mask := _find_blanks(source, frame, block.ingredient_columns)).any()
    ]
    # A table that leaves unused ingredients blank in one block does so in all.
    presume_unused = presume_unused or any(
        _are_blanks_unused(source, frame, block, blank_mask, presume_unused=False)
        for block, blank_mask in blocks_with_blanks
    )
    zeroed_columns = {
        name: frame[name].mask(blank_mask[:, column_index], 0)
        for block, blank_mask in blocks_with_blanks
        if blank == "unused" or _are_blanks_unused(source, frame, block, blank_mask, presume_unused)
        for column_index, name in enumerate(block.ingredient_columns)
    }
    return replace_columns(frame, zeroed_columns), bool(zeroed_columns)


def _find_blanks(source: SourceTable, frame: pd.DataFrame, column_names: list[str]) -> np.ndarray:
    masks = [source.columns[name].get_blank_mask() & frame[name].isna().to_numpy() for name in column_names]
    return np.column_stack(masks)


def _are_blanks_unused(
    source: SourceTable, frame: pd.DataFrame, block: Layout, blank_mask: np.ndarray, presume_unused: bool
) -> bool:
    """Return whether `block` has few explicit zeros, and is sparse or has rows that reach the total despite blanks."""
    amounts = np.column_stack([coerce_to_floats(frame[name]) for name in block.ingredient_columns])
    if presume_unused and not (amounts == 0).any():
        return True
    # An entirely blank column puts a blank in every complete row, which is no evidence about the other columns.
    is_populated = ~blank_mask.all(axis=0)
    if blank_mask[:, is_populated].any():
        amounts = amounts[:, is_populated]
        blank_mask = blank_mask[:, is_populated]
    if (amounts == 0).sum() > _MAX_ZEROS_PER_BLANK * blank_mask.sum():
        return False
    is_sparse = bool(blank_mask.mean() > _SPARSE_BLANK_FRACTION)
    if block.total is None:
        return is_sparse
    totals = coerce_to_floats(frame[block.total]) if isinstance(block.total, str) else np.full(len(frame), block.total)
    if isinstance(block.total, str) and is_computed_from_amounts(source, block, block.total):
        # Every row equals its computed sum. Only a sum that the rows have in common is evidence.
        if is_sparse:
            return True
        known_totals = totals[totals > 0]
        totals = np.full(len(frame), np.median(known_totals) if len(known_totals) else np.nan)
    has_only_blanks = blank_mask.any(axis=1) & ~(np.isnan(amounts) & ~blank_mask).any(axis=1)
    sums = np.nansum([coerce_to_floats(frame[name]) for name in block.amount_columns], axis=0)
    at_total_mask = is_at_total(sums / np.where(totals > 0, totals, np.nan))[has_only_blanks]
    if len(at_total_mask) < 5:
        return is_sparse or bool(len(at_total_mask) >= 2 and at_total_mask.all())
    return bool(blank_mask.mean() > _VERY_SPARSE_BLANK_FRACTION or at_total_mask.mean() > 0.25)


def check_unassigned_blanks(source: SourceTable, frame: pd.DataFrame, assigned_columns: Collection[str]) -> None:
    """Raise TabmendError if mostly blank columns outside `assigned_columns` have a nearly constant sum.

    They are probably ingredients. As ordinary columns, every unused ingredient would be imputed with an amount.
    """
    column_names = list(frame.columns)
    assigned_columns = set(assigned_columns)
    sample = subsample_rows(frame)
    sparse_columns = [
        name
        for name, missing_fraction in sample.isna().mean().items()
        if missing_fraction > _MIN_UNASSIGNED_BLANK_FRACTION
        and name not in assigned_columns
        and _MIN_UNASSIGNED_BLANK_FRACTION < source.columns[name].get_blank_mask().mean() < 1
    ]
    if len(sparse_columns) < 3:
        return
    amounts = {
        name: values
        for name, values in extract_amount_columns(sample).items()
        if name not in assigned_columns and not (values < 0).any()
    }
    sparse_columns = [name for name in sparse_columns if name in amounts]
    for columns in _generate_candidate_blocks(sparse_columns, column_names, amounts):
        matrix = np.column_stack([amounts[name] for name in columns])
        is_sparse = np.isnan(matrix).mean() > _MIN_UNASSIGNED_BLANK_FRACTION
        if is_sparse and (total := estimate_approximate_total(matrix)) is not None:
            ranges = format_parameter("columns", _list_column_ranges(columns, column_names))
            raise TabmendError(
                f'the columns from "{columns[0]}" to "{columns[-1]}" are mostly blank and add up to about {total:.3g}, '
                "but their sum varies too much to be sure that they are ingredients. "
                f"If blanks there mean unused, pass {ranges} {format_parameter('blank', 'unused')}. "
                f"If they are missing values, pass {format_parameter('blank', 'missing')}."
            )


def _generate_candidate_blocks(
    sparse_columns: list[str], column_names: list[str], amount_columns: Collection[str]
) -> Iterator[list[str]]:
    """Yield all `sparse_columns`, each run of them, and each span of them with a few adjacent dense columns."""
    if len(sparse_columns) > 2:
        yield sparse_columns
    yield from (run for run in find_column_runs(column_names, set(sparse_columns)) if len(run) > 2)
    for run in find_column_runs(column_names, amount_columns):
        indices = np.flatnonzero(np.isin(run, sparse_columns))
        if len(indices) > 2:
            for first in range(indices[0], -1, -1)[: _MAX_ADJACENT_DENSE_COLUMNS + 1]:
                for last in range(indices[-1], len(run))[: _MAX_ADJACENT_DENSE_COLUMNS + 1]:
                    yield run[first : last + 1]


def _list_column_ranges(selected_columns: list[str], column_names: list[str]) -> list[str]:
    """Return the values of the option `columns` that select `selected_columns`."""
    runs = find_column_runs(column_names, set(selected_columns))
    isolated_columns = [name for name in selected_columns if not any(name in run for run in runs)]
    return [*(f"{run[0]}:{run[-1]}" for run in runs), *isolated_columns]


def replace_columns(frame: pd.DataFrame, columns: Mapping[str, pd.Series]) -> pd.DataFrame:
    """Return `frame` with `columns` replaced or appended, without copying any data."""
    return pd.DataFrame(dict(frame.items()) | dict(columns), copy=False) if columns else frame
