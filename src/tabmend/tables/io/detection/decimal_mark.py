"""Detection of a file's decimal mark, and of columns in which a comma separates multiple-choice answers."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.tables.measurements import parse_measurement
from tabmend.tables.numbers import detect_decimal_marks, is_missing_marker
from tabmend.tables.text_cells import TextCells

# A column is first tested on a few cells, and then on its distinct cells.
_DECIMAL_PROBE_SIZE = 100
_DECIMAL_SAMPLE_SIZE = 2000
_CHOICE_PROBE_SIZE = 20
_CHOICE_SAMPLE_SIZE = 20_000
_CHOICE_LIST = re.compile(r"[1-9]\d?(?:, ?[1-9]\d?)*")
_COMMON_FRACTION_DIGITS = {5, 25, 75}  # as in 1,5 and 2,25


def detect_decimal_mark(
    columns: Mapping[str, TextCells],
    line_numbers: np.ndarray,
    file_name: str,
    expects_points: bool,
    previous_mark: str | None,
) -> str:
    """Return the decimal mark that most `columns` prove. In a tie, return `previous_mark` of the previous batch.

    Without one, an ambiguous cell such as `1,250` is an error. With `expects_points`, as for a comma-separated file,
    `1.250` is not ambiguous.
    """
    if expects_points and not any(b"," in cells.to_bytes() for cells in columns.values()):
        return "."
    votes = {".": 0, ",": 0}
    ambiguous_text_by_column = {}
    for name, cells in columns.items():
        if expects_points and is_multiple_choice(cells):
            continue
        proven_marks, ambiguous_text = _detect_column_marks(cells)
        for mark in proven_marks:
            votes[mark] += 1
        if ambiguous_text and not (expects_points and "." in ambiguous_text):
            ambiguous_text_by_column[name] = ambiguous_text
    if votes["."] != votes[","]:
        return max(votes, key=votes.__getitem__)
    if previous_mark is not None or not ambiguous_text_by_column:
        return previous_mark or "."
    name, text = next(iter(ambiguous_text_by_column.items()))
    row_index = pc.index(pc.match_substring(columns[name].strings, text), True).as_py()
    raise TabmendError(
        f'{file_name}, line {line_numbers[row_index]}, column "{name}": "{text}" may have a decimal mark or a '
        f"thousands separator. Pass {format_parameter('decimal', '.')} or {format_parameter('decimal', ',')}."
    )


def _detect_column_marks(cells: TextCells) -> tuple[set[str], str | None]:
    """Return the decimal marks that `cells` prove, and an ambiguous number if they have one."""
    content = cells.to_bytes()
    if b"." not in content and b"," not in content:
        return set(), None
    strings = cells.get_literal_strings()
    proven_marks, ambiguous_text = detect_decimal_marks(map(_strip_unit, strings[:_DECIMAL_PROBE_SIZE].to_pylist()))
    if proven_marks:
        return proven_marks, ambiguous_text
    return detect_decimal_marks(map(_strip_unit, pc.unique(strings)[:_DECIMAL_SAMPLE_SIZE].to_pylist()))


def _strip_unit(text: str) -> str:
    """Return `text` without its unit or uncertainty."""
    measurement = parse_measurement(text.strip())
    return measurement.amount if measurement else text.strip()


def is_multiple_choice(cells: TextCells, accepts_pairs: bool = True) -> bool:
    """Return whether cells such as `1,2` list the numbers of selected answers.

    A list of three answers is proof. With `accepts_pairs`, so are several ascending pairs of small numbers.
    """
    if b"," not in cells.to_bytes() or _parse_choice_lists(cells.strings[:_CHOICE_PROBE_SIZE]) is None:
        return False
    answers = _parse_choice_lists(pc.unique(cells.strings[:_CHOICE_SAMPLE_SIZE]))
    if answers is None:
        return False
    if any(len(answer) > 2 for answer in answers):
        return True
    pairs = [answer for answer in answers if len(answer) == 2]
    if not accepts_pairs or len(pairs) < 2 or any(first >= second for first, second in pairs):
        return False
    second_choices = {second for _, second in pairs}
    return not second_choices <= _COMMON_FRACTION_DIGITS and max(second_choices) <= 2 * len(answers)


def _parse_choice_lists(strings: pa.Array) -> list[list[int]] | None:
    """Return the integers in each string that is not missing, or None if any string is not a list of choices."""
    texts = [text for text in map(str.strip, strings.to_pylist()) if not is_missing_marker(text)]
    if not all(map(_CHOICE_LIST.fullmatch, texts)):
        return None
    return [list(map(int, text.split(","))) for text in texts]
