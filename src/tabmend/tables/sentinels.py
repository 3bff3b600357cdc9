"""Detecting sentinels: numbers such as -999 that encode a missing value, and would bias every result."""

import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count, format_list
from tabmend.tables.cells import Cells
from tabmend.tables.kinds import NUMERIC_KINDS, ColumnKind, is_id_name, is_subject_name
from tabmend.tables.numbers import DECIMAL_MARKS, format_number, parse_number
from tabmend.tables.source import SourceTable
from tabmend.tables.text_cells import TextCells

ALL_REAL = "all"
_CONVENTIONAL_CODE_PATTERN = re.compile(r"-9|-?(9{2,}(\.9+)?|9+[78]|9{2,}6|8{2,}|7{2,})|-6{3,}|-32768")
# The distance from a sentinel to the column's other values, in multiples of their range.
_MIN_CODE_DISTANCE = 2
_MIN_NEGATIVE_ROUND_DISTANCE = 10
_MIN_POSITIVE_ROUND_DISTANCE = 1000
_MAX_CODES_PER_END = 3  # such as refused, unknown and not asked
_MAX_LISTED_VALUES = 6
_PROBE_ROW_COUNT = 200


class Sentinel(NamedTuple):
    column: str
    value: float
    row_indices: np.ndarray


def parse_real_values(real: Collection[str]) -> set[float]:
    """Return the numbers that the parameter `real` declares, parsed with either decimal mark."""
    return {parse_number(str(text).strip(), decimal) for text in real for decimal in DECIMAL_MARKS}


def find_sentinels(source: SourceTable, real: Collection[str] = ()) -> list[Sentinel]:
    """Return the values, other than `real`, that repeat in the table and lie far from the rest of their column."""
    if ALL_REAL in real:
        return []
    real_values = parse_real_values(real)
    candidates = []
    cell_counts = Counter[float]()
    for name, cells in source.columns.items():
        kind = source.declared_kinds.get(name, ColumnKind.NUMBER)
        if kind not in NUMERIC_KINDS or is_id_name(name) or is_subject_name(name):
            continue
        if (numbers := _read_numbers(cells, name)) is None:
            continue
        for value in _find_isolated_values(numbers):
            if value not in real_values:
                row_indices = np.flatnonzero(numbers == value)
                candidates.append(Sentinel(name, value, row_indices))
                cell_counts[value] += len(row_indices)
    return [candidate for candidate in candidates if cell_counts[candidate.value] > 1]


def reject_sentinels(source: SourceTable, real: Collection[str]) -> None:
    """Raise an error if `source` has sentinels. It names both remedies, and also lists any unparsable cells."""
    if not (sentinels := find_sentinels(source, real)):
        return
    texts = dict.fromkeys(format_number(sentinel.value, source.cell_format.decimal) for sentinel in sentinels)
    values = list(texts)[:_MAX_LISTED_VALUES]
    columns = format_list(dict.fromkeys(f'"{sentinel.column}"' for sentinel in sentinels))
    cell_count = sum(len(sentinel.row_indices) for sentinel in sentinels)
    location = source.format_cell_location(sentinels[0].row_indices[0], sentinels[0].column)
    message = (
        f"{source.file_name}, {location}: {' and '.join(values)} {'lies' if len(values) == 1 else 'lie'} "
        f"far from all other values, in {format_count(cell_count, 'cell')} of {columns}. "
        f"If that marks a missing value, pass {format_parameter('missing', values)}. "
        f"If it is real, pass {format_parameter('real', values)}."
    )
    try:
        source.to_frame()
    except TabmendError as error:
        message += f" Also {str(error).removeprefix(f'{source.file_name}, ')}"
    raise TabmendError(message)


def _read_numbers(cells: Cells, name: str) -> np.ndarray | None:
    """Return the values of a numeric column, or None for any other."""
    if not isinstance(cells, TextCells):
        values = cells.to_series(name)
        return values.to_numpy(float, na_value=np.nan) if values.dtype.kind in "fiu" else None
    if cells.bare_numbers is not None:
        return cells.bare_numbers
    head = cells.select_rows(slice(_PROBE_ROW_COUNT)).distinct
    starts_with_text = np.isnan(head.numbers).all() and not head.missing_mask.all()
    if starts_with_text or cells.infer_kind(name) is not ColumnKind.NUMBER:
        return None
    return cells.to_numbers()


def _is_conventional_code(value: float) -> bool:
    return _CONVENTIONAL_CODE_PATTERN.fullmatch(format_number(value)) is not None


def _is_round_number(value: float) -> bool:
    """Return whether `value` is an integer with one significant digit, and either negative or at least 1000."""
    return bool(value < 0 or value >= 1000) and len(f"{abs(value):.0f}".rstrip("0")) == 1 and value == round(value)


def _find_isolated_values(numbers: np.ndarray) -> list[float]:
    """Return the codes and round numbers at the ends of a column's range that lie far from its other values."""
    if not len(numbers):
        return []
    # Most columns fail this test, and are never sorted.
    extremes = (np.fmin.reduce(numbers), np.fmax.reduce(numbers))
    if not any(
        _is_conventional_code(extreme) or (_is_round_number(extreme) and np.sum(numbers == extreme) > 1)
        for extreme in extremes
    ):
        return []
    distinct = np.unique(numbers[~np.isnan(numbers)]).astype(float)
    low_codes = _count_leading_codes(distinct)
    high_codes = _count_leading_codes(distinct[::-1])
    for low_count, high_count in ((low_codes, high_codes), (low_codes, 0), (0, high_codes), (1, 0), (0, 1)):
        inliers = distinct[low_count : len(distinct) - high_count]
        candidates = [*distinct[:low_count], *distinct[::-1][:high_count]]
        if len(inliers) > 1 and candidates and all(_is_isolated(value, inliers, numbers) for value in candidates):
            return list(map(float, candidates))
    return []


def _count_leading_codes(distinct: np.ndarray) -> int:
    """Count the leading values that are negative codes, or codes of one order of magnitude such as 999, 998, 997."""
    is_code = [
        _is_conventional_code(value) and (value < 0 or value > distinct[0] / 11 > 0)
        for value in distinct[:_MAX_CODES_PER_END]
    ]
    return [*is_code, False].index(False)


def _is_isolated(value: float, inliers: np.ndarray, numbers: np.ndarray) -> bool:
    """`inliers` are the other distinct values of the column `numbers`, sorted."""
    distance = max(inliers[0] - value, value - inliers[-1]) / (inliers[-1] - inliers[0])
    if not _is_conventional_code(value):
        min_distance = _MIN_NEGATIVE_ROUND_DISTANCE if value < 0 else _MIN_POSITIVE_ROUND_DISTANCE
        return _is_round_number(value) and len(inliers) > 4 and distance > min_distance
    # A mostly unused ingredient may be 1% of some formulations and 99% of others.
    may_be_percentage = 0 < value < 100 and np.mean(numbers == 0) > 0.3
    has_answer_codes = len(inliers) == inliers[-1] + 1 and np.sum((numbers > 0) & (numbers < value)) >= 5
    if may_be_percentage and not has_answer_codes:
        return False
    is_only_negative = value < 0 <= inliers[0]
    return bool(is_only_negative or distance > _MIN_CODE_DISTANCE)
