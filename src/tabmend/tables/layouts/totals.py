"""The total that the amounts of a formulation sum to."""

from collections.abc import Sequence

import numpy as np

from tabmend.core.errors import ParameterError
from tabmend.core.parameters import format_parameter
from tabmend.tables.kinds import find_column
from tabmend.tables.layouts.options import NONE_KEYWORD
from tabmend.tables.numbers import parse_number

TOTAL_TOLERANCE = 0.005  # relative; typed amounts are rounded
MAX_FRACTION_SUM = 1.02  # A larger sum is evidence against the total.
STANDARD_TOTALS = (100.0, 1.0)

Total = float | str | None  # a number, a column name, or no total


def is_at_total(fraction_sums: np.ndarray) -> np.ndarray:
    """Return the mask of rows whose sum, as a fraction of the total, is 1 within `TOTAL_TOLERANCE`."""
    return np.abs(fraction_sums - 1) <= TOTAL_TOLERANCE


def has_consistent_total(fraction_sums: np.ndarray, is_incomplete: np.ndarray) -> bool:
    """Return whether the row sums support the total. Incomplete rows may be below it, and few rows may exceed it."""
    at_total_mask = is_at_total(fraction_sums)
    is_complete = ~is_incomplete & ~np.isnan(fraction_sums)
    if is_complete.sum() >= 10 and at_total_mask[is_complete].mean() < 0.5:
        return False
    row_count = len(fraction_sums)
    excess_count = (fraction_sums > MAX_FRACTION_SUM).sum()
    return at_total_mask.sum() >= max(0.03 * row_count, 2 * excess_count, min(2, row_count))


def parse_total(total: float | str, column_names: Sequence[str]) -> Total:
    """Parse the option `total`. An exact column name takes precedence over a number and over "none"."""
    if isinstance(total, str):
        if total in column_names:
            return total
        if total.lower() == NONE_KEYWORD:
            return None
        if np.isnan(parse_number(total)):
            return find_column(total, column_names, format_parameter("total"))
        total = parse_number(total)
    if not 0 < total < np.inf:
        raise ParameterError("total", total, 'a positive number, a column, or "none"')
    return float(total)
