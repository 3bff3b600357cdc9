"""Selecting the columns of a table that could hold amounts."""

import re
from collections.abc import Collection
from itertools import groupby

import numpy as np
import pandas as pd

from tabmend.tables.bounds import BoundsKind, find_bounds

MAX_SAMPLE_ROWS = 3000
TOTAL_NAME_PATTERN = re.compile(r"total|weight|mass|\bsum\b|\bwt\b", re.IGNORECASE)
MEASUREMENT_NAME_PATTERN = re.compile(
    r"\bph\b|viscos|hardness|densit|temp|time|size|speed|strength|yield|year|total|weight|mass|_s$"
    r"|[(\[](?![^)\]]*(%|w/|v/|\bm?g\b|\bmol))",  # a unit in brackets, unless it is a unit of amounts
    re.IGNORECASE,
)
_MAX_TEXT_FRACTION = 0.2


def subsample_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Return at most `MAX_SAMPLE_ROWS` evenly spaced rows."""
    return frame.iloc[:: len(frame) // MAX_SAMPLE_ROWS + 1]


def extract_amount_columns(frame: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return the columns that could hold amounts, as floats with NaN for every cell that is not a finite number."""
    return {name: amounts for name, column in frame.items() if (amounts := _parse_amounts(column)) is not None}


def coerce_to_floats(column: pd.Series) -> np.ndarray:
    numbers = column if column.dtype.kind in "fiu" else pd.to_numeric(column, errors="coerce")
    return numbers.to_numpy(float, na_value=np.nan)


def _parse_amounts(column: pd.Series) -> np.ndarray | None:
    """Return None unless `column` is mostly numeric. A few text cells are accepted, and reported as errors later."""
    if column.dtype.kind in "bMm":
        return None
    numbers = coerce_to_floats(column)
    if column.dtype.kind not in "fiu":
        text_cells = column[np.isnan(numbers) & column.notna().to_numpy()]
        bounded_count = len(find_bounded_rows(text_cells, has_numbers=not np.isnan(numbers).all()))
        if len(text_cells) - bounded_count > _MAX_TEXT_FRACTION * len(column):
            return None
    return np.where(np.isfinite(numbers), numbers, np.nan)


def find_bounded_rows(column: pd.Series, has_numbers: bool) -> list[int]:
    """Return the rows that state bounds for an amount. In a column without numbers, ranges are category labels."""
    kinds = set(BoundsKind) if has_numbers else {BoundsKind.LIMIT, BoundsKind.BALANCE, BoundsKind.TRACE}
    return [row_index for row_index, bounds in find_bounds(column).items() if bounds.kind in kinds]


def list_balance_totals(column: pd.Series) -> list[float]:
    """Return the total that each balance cell states: 250 for `ad 250`, and NaN for `q.s.`."""
    return [bounds.total for bounds in find_bounds(column).values() if bounds.kind is BoundsKind.BALANCE]


def is_indicator(values: np.ndarray) -> bool:
    """Return whether `values` has positive values, and all of them are 1."""
    positive_values = values[values > 0]
    return len(positive_values) > 0 and bool((positive_values == 1).all())


def find_column_runs(column_names: list[str], eligible_columns: Collection[str]) -> list[list[str]]:
    """Return the maximal runs of two or more consecutive `column_names` that are in `eligible_columns`."""
    runs = [list(run) for is_eligible, run in groupby(column_names, eligible_columns.__contains__) if is_eligible]
    return [run for run in runs if len(run) > 1]
