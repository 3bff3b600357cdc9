"""Labels that name a statistic, such as Mean or Subtotal A. A label only selects the statistic to test."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from tabmend.tables.cells import Cells
from tabmend.tables.kinds import normalize_text
from tabmend.tables.text_cells import TextCells

_MAX_LABEL_WORDS = 5
# For each statistic: the pattern of its explicit labels, and that of the labels that often mean something else.
_PATTERNS = {
    "total": (r"(?:grand |sub[ -]?)?totals?|summe|gesamt|zwischensumme|合计|总计", "sum|σ"),
    "mean": (r"(?:grand )?means?|averages?|avg|mittelwert|moyenne|promedio|平均值?", "ave?|media|mw|overall"),
    "median": ("median", "med|mdn"),
    "sd": (r"(?:standard|std?) ?dev(?:iation)?|standardabweichung", "s ?d|std|s"),
    "se": (r"(?:standard|std) ?err(?:or)?", "s ?e(?: ?m)?"),
    "rsd": (r"r ?s ?d|relative standard deviation|coefficient of variation", "c ?v"),
    "variance": ("variance", "var"),
    "count": ("number of (?:samples|values|observations)", "n|count"),
    "min": ("minimum", "min|lowest"),
    "max": ("maximum", "max|highest"),
    "range": ("interquartile range", "range|iqr|(?:95 ?)?ci"),
}
_EXPLICIT_PATTERN = "|".join(explicit for explicit, _ in _PATTERNS.values())
_AMBIGUOUS_PATTERN = "|".join(ambiguous for _, ambiguous in _PATTERNS.values())
_PREFILTER = (
    rf"{_EXPLICIT_PATTERN}|(?:standard|std?)\. ?(?:dev|err)"
    rf"|^[ %]*(?:{_AMBIGUOUS_PATTERN}|s\.[de]|c\.v|r\.s\.d)(?:[ .:%(=]|$)"
)


class Label(NamedTuple):
    statistic: str
    is_explicit: bool  # true for Mean; false for SD, which is also stable disease
    is_exact: bool  # true for Mean; false for Mean of series A


def parse_label(text: str) -> Label | None:
    """Return the statistic that `text` names, or None.

    >>> parse_label("Mean ± SD (n = 6):"), parse_label("Subtotal A").is_exact, parse_label("Totally dry")
    (Label(statistic='mean', is_explicit=True, is_exact=True), False, None)
    """
    words = " ".join(re.sub(r"\(.*?\)|\[.*?]|(±|\+/-).*|[.:%=*]|\bvalues?$", " ", normalize_text(text)).split())
    for statistic, (explicit, ambiguous) in _PATTERNS.items():
        if re.fullmatch(f"{explicit}|{ambiguous}", words):
            return Label(statistic, is_explicit=bool(re.fullmatch(explicit, words)), is_exact=True)
    if len(words.split()) <= _MAX_LABEL_WORDS:
        for statistic, (explicit, ambiguous) in _PATTERNS.items():
            if re.search(rf"\b(?:{explicit})\b", words) or re.match(f"(?:{ambiguous}) ", words):
                return Label(statistic, is_explicit=False, is_exact=False)
    return None


def find_labels(cells: Cells) -> dict[int, Label]:
    """Return the label of each cell that names a statistic, by row index."""
    if not isinstance(cells, TextCells) or cells.bare_numbers is not None:
        return {}
    row_indices = np.flatnonzero(pc.match_substring_regex(cells.strings, _PREFILTER, ignore_case=True))
    texts = cells.strings.take(row_indices).to_pylist()
    label_by_text = {text: parse_label(text) for text in set(texts)}
    return {row: label for row, text in zip(row_indices.tolist(), texts, strict=True) if (label := label_by_text[text])}
