"""Censored values: cells such as `<0.05`, `3-5`, `n.d.`, `trace`, `+` or `q.s.` that give bounds on a number."""

import re
from enum import Enum, auto
from math import inf, isnan, nan
from typing import NamedTuple

import pandas as pd

from tabmend.tables.kinds import normalize_text
from tabmend.tables.numbers import parse_number

_MAX_TEXT_LENGTH = 40
_SQRT_2 = 2**0.5


class BoundsKind(Enum):
    LIMIT = auto()
    RANGE = auto()
    UNDETECTED = auto()  # below an unstated detection limit, and possibly zero
    TRACE = auto()
    PRESENT = auto()
    BALANCE = auto()  # the remainder of the total


class Bounds(NamedTuple):
    kind: BoundsKind
    low: float = 0.0
    high: float = inf
    total: float = nan  # the 100 of `ad 100`

    def with_detection_limit(self, lowest: float) -> Bounds:
        """Return the bounds with the column's `lowest` measured value in place of an unstated detection limit."""
        if self.kind in (BoundsKind.UNDETECTED, BoundsKind.TRACE) and not isnan(lowest):
            return self._replace(low=0.0 if lowest > 0 else -inf, high=lowest)
        return self

    def compute_placeholder(self) -> float:
        """Return a number within the bounds, or NaN. A limit is scaled by √2, as in the usual LOD/√2 substitution."""
        if self.kind is BoundsKind.RANGE:
            return (self.low + self.high) / 2
        if self.high < inf:
            return self.high / _SQRT_2 if self.high > 0 else min(self.high * _SQRT_2, self.high - 1)
        if self.kind is BoundsKind.LIMIT:
            return self.low * _SQRT_2 if self.low > 0 else max(self.low / _SQRT_2, self.low + 1)
        return nan


_DETECTION_LIMIT = r"l?l\.?o\.?[dq]\.?|[mi]?d\.?l\.?|ql|rl|(the )?(detection|quantification) limit|limit of \w+"
_KEYWORD_PATTERN_BY_KIND = {
    BoundsKind.UNDETECTED: re.compile(
        rf"([<≤]=?|below|under) ?({_DETECTION_LIMIT})|b\.?(l\.?o?\.?[dq]|[dq]\.?l)\.?|n[./]? ?[dq]\.?"
        r"|not detect(ed|able)|non-?detect(ed)?|undetect(ed|able)"
    ),
    BoundsKind.TRACE: re.compile(r"traces?( amounts?)?|tr\.?"),
    BoundsKind.PRESENT: re.compile(r"\+|present|used|[✓✔]"),
}
_REMAINDER = r"q\.? ?s\.?( ?p\.?)?|quantum satis|bal\.?|balance|rem\.?|remainder|rest"
_BALANCE_PATTERN = re.compile(
    rf"(?:{_REMAINDER})|(?:(?:{_REMAINDER})(?: ?(?:ad|to))?|ad\.?|to) ?(?P<total>\d[\d.,]*) ?(?:%|m?[gl])?"
)
_LIMIT_PATTERN = re.compile(
    r"(?:(?P<below>[<≤]=?|nmt|max\.?|less than|below)|[>≥]=?|nlt|min\.?|more than|above) ?(?P<limit>.+)"
)
_RANGE_PATTERN = re.compile(r"(?P<low>.+?) ?(?:-|–|—|~|\bto\b) ?(?P<high>.+)")


def parse_bounds(text: str, decimal: str = ".") -> Bounds | None:
    """Return the bounds that `text` states, in any letter case, or None. A plain number states none.

    >>> parse_bounds("3 to 5")[1:3], parse_bounds("<0,05", ",").high, parse_bounds("Q.S. ad 100").total
    ((3.0, 5.0), 0.05, 100.0)
    """
    if len(text) > _MAX_TEXT_LENGTH:
        return None
    text = normalize_text(text)
    for kind, pattern in _KEYWORD_PATTERN_BY_KIND.items():
        if pattern.fullmatch(text):
            return Bounds(kind)
    if match := _BALANCE_PATTERN.fullmatch(text):
        return Bounds(BoundsKind.BALANCE, total=parse_number(match["total"] or "", decimal))
    if (match := _LIMIT_PATTERN.fullmatch(text)) and not isnan(limit := parse_number(match["limit"], decimal)):
        return Bounds(BoundsKind.LIMIT, -inf, limit) if match["below"] else Bounds(BoundsKind.LIMIT, limit, inf)
    if match := _RANGE_PATTERN.fullmatch(text):
        low = parse_number(match["low"], decimal)
        high = parse_number(match["high"], decimal)
        return Bounds(BoundsKind.RANGE, low, high) if low < high else None
    return None


def find_bounds(values: pd.Series) -> dict[int, Bounds]:
    """Return the bounds of the censored values in a numeric column, by row index."""
    if values.dtype.kind != "O":
        return {}
    text_by_row = {row_index: value for row_index, value in enumerate(values) if isinstance(value, str)}
    bounds_by_text = {text: parse_bounds(text) for text in set(text_by_row.values())}
    return {row: bounds for row, text in text_by_row.items() if (bounds := bounds_by_text[text]) is not None}
