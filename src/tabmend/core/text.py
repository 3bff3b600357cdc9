"""Formatting counts, lists, scores and tables for messages and summaries."""

import math
from collections.abc import Iterable, Sequence

_MIN_PRINTED_SCORE = -1  # R² is unbounded below, and the magnitude of a lower value carries no information


def format_list(items: Iterable[object], max_count: int = 5) -> str:
    """Join the first `max_count` items with commas, and count the others.

    >>> format_list(range(8), max_count=3)
    '0, 1, 2 and 5 more'
    """
    texts = [str(item) for item in items]
    suffix = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + suffix


def format_count(count: int, noun: str) -> str:
    """Return `count` with `noun`, in the plural unless `count` is 1.

    >>> format_count(1, "row"), format_count(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_score(score: float, digits: int = 2) -> str:
    """Format an R² or a similar score.

    >>> format_score(0.876), format_score(-4e12), format_score(math.nan)
    ('0.88', 'below -1', 'n/a')
    """
    if math.isnan(score):
        return "n/a"
    return f"below {_MIN_PRINTED_SCORE}" if score < _MIN_PRINTED_SCORE else f"{score:z.{digits}f}"


def format_score_interval(low: float, high: float, digits: int = 2) -> str:
    if math.isnan(low) or high < _MIN_PRINTED_SCORE:
        return format_score(high)
    return f"{format_score(low, digits)} to {format_score(high, digits)}"


def format_table(rows: Iterable[Sequence[str]], indent: str = "") -> list[str]:
    """Return one line for each row, with the cells left-aligned in columns. The first row is usually the header.

    >>> format_table([["model", "R²"], ["mean", "0.00"]])
    ['model  R²', 'mean   0.00']
    """
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
