"""The dialect of a delimited file: how its lines are split into cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, NamedTuple

from tabmend.core.errors import ParameterError
from tabmend.tables.io.detection.rows import COMMENT_PREFIX, Row, count_nonblank_cells, is_numeric_column, is_text_row
from tabmend.tables.measurements import is_unit
from tabmend.tables.options import MAX_LINE_LENGTH

_SEPARATORS = "\t;,|"  # in a tie the first wins, so a decimal comma loses to a semicolon
_SEPARATOR_ALIASES = {"\\t": "\t", "tab": "\t", "space": " "}
_SEPARATOR_DIRECTIVE = re.compile(r"sep=(.)\s*")  # Excel's optional first line


class MalformedTextError(Exception):
    """Text that cannot be parsed as a table. The reader adds the file name to `reason`, which includes the fix."""

    def __init__(self, reason: str, line_numbers: Sequence[int] = ()) -> None:
        super().__init__(reason)
        self.reason = reason
        self.line_numbers = line_numbers


class ParsedRow(NamedTuple):
    cells: list[str]
    line_number: int  # of its first line, one-based


def read_line(text: IO[str], min_length: int = 0) -> str:
    """Return the next `min_length` characters, and the rest of the line that they end in."""
    prefix = text.read(min_length)
    line_rest = text.readline(MAX_LINE_LENGTH + 1)
    if len(line_rest) > MAX_LINE_LENGTH:
        raise MalformedTextError(f"a line has more than {MAX_LINE_LENGTH:,} characters. Check that this is a table.")
    if "\0" in prefix or "\0" in line_rest:
        raise MalformedTextError("it contains NUL bytes, so it is not a text table. Save it as CSV or .xlsx.")
    return prefix + line_rest


def iterate_lines(text: IO[str]) -> Iterator[str]:
    return iter(partial(read_line, text), "")


@dataclass(frozen=True)
class Dialect:
    separator: str
    skips_spaces: bool = False  # whether spaces after the separator are part of it

    def create_reader(self, lines: Iterable[str]) -> Any:
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=self.skips_spaces)

    def iterate_rows(self, text: IO[str]) -> Iterator[ParsedRow]:
        """Yield the rows from the start of `text`. A `sep=` line is an empty row."""
        text.seek(0)
        if _SEPARATOR_DIRECTIVE.fullmatch(read_line(text)):
            yield ParsedRow([], 1)
            first_line = 2
        else:
            text.seek(0)
            first_line = 1
        reader = self.create_reader(iterate_lines(text))
        line_number = first_line
        for cells in reader:
            yield ParsedRow(cells, line_number)
            line_number = first_line + reader.line_num


def detect_dialect(first_lines: list[str], separator: str | None, file_name: str) -> Dialect:
    """Return the dialect of a file that starts with `first_lines`. The option `separator` overrides the detection."""
    if separator:
        separator = _SEPARATOR_ALIASES.get(separator, separator)
    elif first_lines and (directive := _SEPARATOR_DIRECTIVE.fullmatch(first_lines[0])):
        separator = directive[1]
    else:
        lines = [line for line in first_lines if not COMMENT_PREFIX.match(line)] or first_lines or [""]
        separator = _detect_separator(lines) or (" " if _is_space_delimited(lines, file_name) else ",")
    if len(separator) != 1:
        raise ParameterError("separator", separator, "one character")
    # A quotation mark after ", " opens a quoted cell only if the space is part of the separator.
    return Dialect(separator, skips_spaces=separator == " " or any(f'{separator} "' in line for line in first_lines))


class _SeparatorScore(NamedTuple):
    consistency: int  # the rows with several cells, plus those of them with the most common width
    split_row_count: int


def _detect_separator(lines: list[str]) -> str | None:
    """Return the separator that splits the most `lines` into the same number of cells."""
    scores = {separator: _score_separator(lines, separator) for separator in _SEPARATORS}
    separator = max(scores, key=scores.__getitem__)
    # A character that is absent from the first line and from most others is text in a single column.
    is_common = 2 * scores[separator].split_row_count >= sum(bool(line.strip()) for line in lines)
    return separator if separator in lines[0] or is_common else None


def _score_separator(lines: list[str], separator: str) -> _SeparatorScore:
    if not any(separator in line for line in lines):
        return _SeparatorScore(0, 0)
    try:
        width_counts = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if len(row) > 1)
    except csv.Error:  # a long line has become one cell, which exceeds the field size limit
        return _SeparatorScore(0, 0)
    return _SeparatorScore(width_counts.total() + max(width_counts.values(), default=0), width_counts.total())


def _is_space_delimited(lines: list[str], file_name: str) -> bool:
    """Return whether `lines` are a table as R and instruments write it, and not one column of `Batch 1` or `5 mg`."""
    rows = list(Dialect(" ", skips_spaces=True).create_reader(line.strip() for line in lines if line.strip()))
    records = rows[1:]
    if len(records) < 2 or len(set(map(len, records))) > 1:
        return False
    width = len(records[0])
    min_width = 3 if ".csv" in file_name.lower() else 2
    if width < min_width or not (len(rows[0]) == width or has_row_names(rows)):
        return False
    second_cell = records[0][1]
    is_single_measurement = width <= 3 and (second_cell in ("±", "+/-") or is_unit(second_cell))
    return not is_single_measurement and any(is_numeric_column(records, index) for index in range(width))


def has_row_names(rows: Sequence[Row]) -> bool:
    """Return whether the first column is row names as R writes them, which have no cell in the header."""
    records = [row for row in rows[1:] if row]
    if len(records) < 2:
        return False
    header = rows[0]
    if not 2 <= count_nonblank_cells(header) == len(header) or any(len(row) != len(header) + 1 for row in records):
        return False
    is_title = is_text_row(records[0]) and not is_text_row(records[-1])
    has_unique_names = len({row[0] for row in records}) == len(records)
    has_trailing_separators = not any(row[-1].strip() for row in records)
    return has_unique_names and not has_trailing_separators and not is_title and is_text_row(header)
