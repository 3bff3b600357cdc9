"""Reading the label columns and the weight column."""

import numpy as np

from tabmend.core.errors import CellError, TabmendError
from tabmend.splits.dataset import Label
from tabmend.splits.inputs.texts import sample_texts
from tabmend.tables.bounds import find_bounds
from tabmend.tables.kinds import CATEGORICAL_KINDS, NUMERIC_KINDS, ColumnKind
from tabmend.tables.numbers import format_number, parse_number
from tabmend.tables.schema import Column, Schema
from tabmend.tables.source import SourceTable

_MAX_NUMERIC_CLASSES = 10
_MAX_BINARY_TEXT_LENGTH = 4  # As in "1.00". A sample with a longer text spares reading the whole column.


def read_label(table: SourceTable, name: str) -> Label:
    """Read text and a few distinct numbers as classes, in sorted order. Other numbers and dates are continuous."""
    frame = table.to_frame([name])
    series = frame[name]
    declared_kind = table.declared_kinds.get(name)
    (column,) = Schema.infer(frame, {name: declared_kind} if declared_kind else ()).columns
    if series.isna().all():
        raise TabmendError(f'the label column "{name}" is empty. Name another column.')
    if column.kind in (*NUMERIC_KINDS, ColumnKind.DATE) or (not declared_kind and series.dtype.kind in "fiu"):
        kind = ColumnKind.DATE if column.kind is ColumnKind.DATE else ColumnKind.NUMBER
        values = Column(name, kind).encode(series).copy()
        detection_limit = np.nan if column.min_nonzero is None else column.min_nonzero
        for row, bounds in find_bounds(series).items():  # A censored value such as ">10000" is high, not unlabeled.
            values[row] = bounds.with_detection_limit(detection_limit).compute_placeholder()
        distinct_values = np.unique(values[~np.isnan(values)])
        if len(distinct_values) > _MAX_NUMERIC_CLASSES:
            return Label(name, values, [])
        class_indices = np.where(np.isnan(values), np.nan, np.searchsorted(distinct_values, values))
        return Label(name, class_indices, [format_number(value) for value in distinct_values])
    if column.kind not in CATEGORICAL_KINDS:
        (column,) = Schema.infer(frame, {name: ColumnKind.CATEGORY}).columns
    column = Column(name, column.kind, sorted(column.levels, key=lambda level: str(level).casefold()))
    return Label(name, column.encode(series), [str(level) for level in column.levels])


def read_binary_labels(table: SourceTable, names: list[str]) -> list[Label]:
    """Read those of the columns `names` whose observed values are exactly 0 and 1."""
    return [read_label(table, name) for name in names if _is_binary_column(table, name)]


def read_weights(table: SourceTable, name: str | None) -> np.ndarray:
    """Return each row's weight, scaled to a maximum of 1."""
    if name is None:
        return np.ones(len(table))
    weights = read_numbers(table, name)
    is_positive = weights > 0
    if not is_positive.all():
        raise CellError(int(is_positive.argmin()), name, "a weight must be a number above 0. Correct the cell.")
    return weights / weights.max()


def read_numbers(table: SourceTable, name: str) -> np.ndarray:
    return Column(name, ColumnKind.NUMBER).encode(table.to_frame([name], {name: ColumnKind.NUMBER})[name])


def _is_binary_column(table: SourceTable, name: str) -> bool:
    if any(len(text) > _MAX_BINARY_TEXT_LENGTH for text in sample_texts(table, name)):
        return False
    return {parse_number(text.replace(",", ".")) for text in set(table.get_stripped_texts(name)) if text} == {0, 1}
