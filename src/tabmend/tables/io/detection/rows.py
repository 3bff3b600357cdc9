"""Predicates on raw rows and cells, for use before the column types and the decimal mark are known."""

import re
from collections import Counter
from collections.abc import Sequence
from math import isnan

from tabmend.tables.bounds import parse_bounds
from tabmend.tables.kinds import normalize_text
from tabmend.tables.measurements import parse_measurement
from tabmend.tables.numbers import DASHES, is_missing_marker, parse_number

type Row = Sequence[str]

CONTEXT_ROW_COUNT = 12  # the adjacent rows that decide whether a column is numeric
COMMENT_PREFIX = re.compile(r" *(#|//)")
INGREDIENT_HEADER = re.compile(r"ingredient|component|excipient|composition|constituent|raw material|^oxides?\b", re.I)
_NUMBERED_LABEL = re.compile(r"(\D*?)[ _.#-]*\(?(\d+|(?<=[ _-])[a-z]|(?<=[ _-])[ivx]+)[a-z]?\b(.*)")


def count_nonblank_cells(row: Row) -> int:
    return sum(map(bool, map(str.strip, row)))


def get_row_width(row: Row) -> int:
    """Return the length of `row` without its trailing blank cells."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1].strip()), 0)


def get_cell(row: Row, column_index: int) -> str:
    """Return the stripped text of a cell, or "" beyond the end of `row`."""
    return row[column_index].strip() if column_index < len(row) else ""


def has_comment_prefix(row: Row) -> bool:
    return bool(row) and COMMENT_PREFIX.match(row[0]) is not None


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with either decimal mark."""
    return any(not isnan(parse_number(cell.strip(), decimal_mark)) for decimal_mark in ".,")


def is_quantity(cell: str) -> bool:
    """Return whether `cell` is a number, optionally with a unit or an uncertainty."""
    return is_number(cell) or parse_measurement(cell.strip()) is not None


def is_word(cell: str) -> bool:
    """Return whether `cell` would be invalid in a numeric column."""
    text = cell.strip()
    return not (is_missing_marker(text) or text in DASHES or text == "." or is_quantity(text) or parse_bounds(text))


def is_text_row(row: Row) -> bool:
    """Return whether `row` has a word and no number."""
    return not any(map(is_number, row)) and any(map(is_word, row))


def is_numeric_column(rows: Sequence[Row], column_index: int) -> bool:
    """Return whether a column of `rows` has more quantities than words."""
    cells = [get_cell(row, column_index) for row in rows]
    return sum(map(is_quantity, cells)) > sum(map(is_word, cells))


def has_word_in_numeric_column(row: Row, records: Sequence[Row]) -> bool:
    return any(is_word(cell) and is_numeric_column(records, index) for index, cell in enumerate(row))


def get_series_stem(label: str) -> str | None:
    """Return the common prefix of a numbered series of labels, or None if `label` is not numbered.

    >>> get_series_stem("F-10"), get_series_stem("Batch A"), get_series_stem("Control")
    ('f', 'batch', None)
    """
    match = _NUMBERED_LABEL.fullmatch(normalize_text(label))
    return match[1] if match else None


def find_most_common_stem(labels: Sequence[str]) -> tuple[str | None, int]:
    """Return the stem of the longest numbered series in `labels`, and the length of that series."""
    stem_counts = Counter(stem for stem in map(get_series_stem, labels) if stem is not None)
    return stem_counts.most_common(1)[0] if stem_counts else (None, 0)


def is_record_label(label: str, record_labels: Sequence[str]) -> bool:
    """Return whether `label` is one of `record_labels`, or belongs to their longest numbered series."""
    stem = get_series_stem(label)
    is_in_series = stem is not None and stem == find_most_common_stem(record_labels)[0]
    return bool(label) and (label in record_labels or is_in_series)
