"""Parsing and formatting numbers with either decimal mark, and recognizing missing-value markers."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from math import nan

import numpy as np

MISSING_MARKERS = {"", "?", "na", "n/a", "n.a.", "nan", "nat", "null", "#n/a", "<na>"}
DASHES = {"-", "–", "—", "−", "--", "---"}
DECIMAL_MARKS = (".", ",")


def _compile_number_pattern(decimal: str, thousands_separator: str) -> re.Pattern[str]:
    grouped_digits = rf"[1-9]\d{{0,2}}(?:[{thousands_separator} '’]\d{{3}})+"
    return re.compile(rf"[+-]?(?:(?:{grouped_digits}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)? ?%?")


_NUMBER_PATTERN_BY_DECIMAL = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}
_NON_NUMERIC_PATTERN_BY_DECIMAL = {decimal: re.compile(rf"[^-+\deE{decimal}]") for decimal in DECIMAL_MARKS}
_DIGIT_LABEL_PATTERN = re.compile(r"\n(?:0\d+(?:\.\d+)?|\d{16,})\n")


def is_missing_marker(text: str, extra_markers: Collection[str] = ()) -> bool:
    # "Na", in exactly this letter case, is sodium.
    return text in extra_markers or (text.lower() in MISSING_MARKERS and text != "Na")


def contains_digit_label(texts: Sequence[str]) -> bool:
    """Return whether any text would lose digits as a float: 007, 038.9, or an integer of 16 or more digits."""
    return _DIGIT_LABEL_PATTERN.search("\n".join(["", *texts, ""])) is not None


def parse_number(text: str, decimal: str = ".") -> float:
    """Return the number in the stripped `text`, or NaN.

    >>> parse_number("1.250,5", ","), parse_number("12.5%"), parse_number("12..5")
    (1250.5, 12.5, nan)
    """
    text = _normalize_symbols(text)
    if not _NUMBER_PATTERN_BY_DECIMAL[decimal].fullmatch(text):
        return nan
    return float(_NON_NUMERIC_PATTERN_BY_DECIMAL[decimal].sub("", text).replace(",", "."))


def parse_numbers(texts: Sequence[str], decimal: str = ".") -> np.ndarray:
    """Apply `parse_number` to each of `texts`."""
    numbers = _parse_bare_numbers(np.array(texts, dtype=object), decimal)
    return np.array([parse_number(text, decimal) for text in texts], dtype=float) if numbers is None else numbers


def detect_decimal_marks(texts: Iterable[str]) -> tuple[set[str], str | None]:
    """Return the decimal marks that some text requires, and the first text, such as 1.250, that parses with both."""
    required_marks = set()
    ambiguous_text = None
    for text in texts:
        if "," in text or "." in text:
            number_text = _normalize_symbols(text).lstrip("<>≤≥= ")
            marks = [mark for mark in DECIMAL_MARKS if _NUMBER_PATTERN_BY_DECIMAL[mark].fullmatch(number_text)]
            if len(marks) == 1:
                required_marks.add(marks[0])
            elif marks and ambiguous_text is None:
                ambiguous_text = text
    return required_marks, ambiguous_text


def format_number(value: float, decimal: str = ".") -> str:
    """Return the shortest text that parses as `value`."""
    return repr(float(value)).removesuffix(".0").replace(".", decimal)


def format_numbers(values: np.ndarray, decimal: str = ".") -> list[str]:
    """Apply `format_number` to each value, with "" for NaN. A float32 gives 0.1, not 0.10000000149."""
    texts = map(repr, values.tolist()) if values.dtype == float else map(str, values)
    lines = "\n".join([*texts, ""])
    return lines.replace(".0\n", "\n").replace("nan", "").replace(".", decimal).split("\n")[:-1]


def _normalize_symbols(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFKC", text).replace("−", "-").replace("–", "-")


def _parse_bare_numbers(texts: np.ndarray, decimal: str) -> np.ndarray | None:
    """The vectorized path: return the numbers if every text is empty or a float literal, and otherwise None."""
    if "".join(texts.tolist()).encode().translate(None, b"0123456789+-eE" + decimal.encode()):
        return None
    if decimal != ".":
        texts = np.array([text.replace(decimal, ".") for text in texts.tolist()], dtype=object)
    try:
        return np.where(texts == "", "nan", texts).astype(float)
    except ValueError:
        return None
