"""A column that is stored as text: from a delimited file, or from a workbook, whose cells each have their own type."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabmend.core.errors import CellError
from tabmend.tables.cells import Cells
from tabmend.tables.distinct_texts import DEFAULT_CELL_FORMAT, CellFormat, DistinctTexts
from tabmend.tables.kinds import NUMERIC_KINDS, ColumnKind
from tabmend.tables.numbers import MISSING_MARKERS

_COMMON_MISSING_MARKERS = [*MISSING_MARKERS, *map(str.upper, MISSING_MARKERS), "NaN"]
_MAX_FLOAT_DIGITS = 15
_MAX_SHORT_MAGNITUDE = 1e14  # integers below it have fewer than _MAX_FLOAT_DIGITS digits


class UncalculatedFormula(str):
    """The formula of a workbook cell that has no stored result."""


@dataclass(frozen=True, eq=False)
class TextCells(Cells):
    """The text stays in Arrow's memory. Only a column with more than bare numbers is converted to Python strings."""

    strings: pa.StringArray
    cell_format: CellFormat = DEFAULT_CELL_FORMAT
    workbook_values: np.ndarray | None = None  # the typed value of each cell, if it was read from a workbook

    @classmethod
    def from_texts(cls, texts: Sequence[str] | np.ndarray, cell_format: CellFormat = DEFAULT_CELL_FORMAT) -> TextCells:
        return cls(pa.array(texts, pa.string()), cell_format)

    def __len__(self) -> int:
        return len(self.strings)

    @cached_property
    def distinct(self) -> DistinctTexts:
        encoded = self.strings.dictionary_encode()
        codes = encoded.indices.to_numpy()
        texts = encoded.dictionary.to_numpy(zero_copy_only=False)
        if self.workbook_values is None:
            return DistinctTexts(codes, texts, self.cell_format)
        typed_value_mask = np.bincount(codes, ~self._workbook_text_mask, len(texts)) > 0
        return DistinctTexts(codes, texts, self.cell_format, typed_value_mask)

    @cached_property
    def _workbook_text_mask(self) -> np.ndarray:
        assert self.workbook_values is not None
        return np.array([type(value) is str for value in self.workbook_values], dtype=bool)

    def get_literal_strings(self) -> pa.StringArray:
        """Return the cells that the file stores as text, and that therefore show its number and date formats."""
        return self.strings if self.workbook_values is None else self.strings.filter(self._workbook_text_mask)

    def to_texts(self) -> np.ndarray:
        return self.strings.to_numpy(zero_copy_only=False)

    @property
    def _offsets(self) -> np.ndarray:
        """Cell i occupies the bytes from `_offsets[i]` to `_offsets[i + 1]` of Arrow's data buffer."""
        _, offset_buffer, _ = self.strings.buffers()
        return np.frombuffer(offset_buffer, np.int32, count=len(self) + 1, offset=4 * self.strings.offset)

    def get_byte_lengths(self) -> np.ndarray:
        return np.diff(self._offsets)

    def to_bytes(self) -> bytes:
        """Return all cells concatenated without separators, for fast substring searches."""
        start, end = self._offsets[[0, -1]]
        _, _, data_buffer = self.strings.buffers()
        return data_buffer[start:end].to_pybytes() if end > start else b""

    @cached_property
    def bare_numbers(self) -> np.ndarray | None:
        """The numbers if every cell is a numeric literal or missing, and otherwise None. This is the fast path."""
        if self.cell_format.real_markers:
            return None
        content = self.to_bytes()
        lengths = self.get_byte_lengths()
        characters = np.frombuffer(content, np.uint8)
        starts = self._offsets[:-1][lengths > 1] - self._offsets[0]
        initials = characters.take(starts)
        # A number with a leading zero may be a label.
        after_zero = characters.take(starts[initials == ord("0")] + 1)
        if ((after_zero >= ord("0")) & (after_zero != ord("e")) & (after_zero != ord("E"))).any():
            return None
        missing_mask = lengths == 0
        extra_markers = self.cell_format.missing_markers
        may_have_markers = b"?" in content or initials.max(initial=0) > ord("9") or (initials == ord("#")).any()
        if extra_markers or may_have_markers:
            markers = pa.array([*_COMMON_MISSING_MARKERS, *extra_markers])
            missing_mask = pc.is_in(self.strings, markers).to_numpy(zero_copy_only=False)
        numbers = self._cast_to_numbers(content, missing_mask)
        if numbers is None or not _are_exact_floats(numbers, lengths[~missing_mask]):
            return None
        if extra_markers and (marker_mask := np.isin(numbers, self.cell_format.missing_numbers)).any():
            missing_mask[np.flatnonzero(~missing_mask)[marker_mask]] = True
            numbers = numbers[~marker_mask]
        if not missing_mask.any():
            return numbers.copy()  # Arrow's memory is read-only
        values = np.full(len(self), np.nan)
        values[~missing_mask] = numbers
        return values

    def _cast_to_numbers(self, content: bytes, missing_mask: np.ndarray) -> np.ndarray | None:
        """Return the numbers of the cells outside `missing_mask`, or None. `content` is `to_bytes()`."""
        decimal = self.cell_format.decimal
        has_points = b"." in content
        may_have_plate_wells = not has_points and b"E" in content  # such as 1E2; `DistinctTexts.infer_kind` decides
        if (has_points and decimal != ".") or may_have_plate_wells:
            return None
        strings = self.strings if decimal == "." else pc.replace_substring(self.strings, decimal, ".")
        has_missing = missing_mask.any()
        if has_missing:
            strings = strings.filter(~missing_mask)
        is_float = has_points or has_missing or any(symbol in content for symbol in (b",", b"e", b"+", b"x", b"X"))
        try:
            return strings.cast(pa.float64() if is_float else pa.int64()).to_numpy()
        except pa.ArrowInvalid:
            return None

    def infer_kind(self, name: str) -> ColumnKind:
        return ColumnKind.NUMBER if self.bare_numbers is not None else self.distinct.infer_kind(name)

    def to_series(self, name: str, kind: ColumnKind | None = None) -> pd.Series:
        if (kind is None or kind in NUMERIC_KINDS) and self.bare_numbers is not None:
            return pd.Series(self.bare_numbers, copy=False)
        return self.distinct.to_series(name, kind)

    def to_numbers(self) -> np.ndarray:
        return super().to_numbers() if self.bare_numbers is None else self.bare_numbers

    def get_blank_mask(self) -> np.ndarray:
        if self.bare_numbers is not None:
            return self.get_byte_lengths() == 0
        return (self.distinct.stripped == "")[self.distinct.codes]

    def get_missing_mask(self) -> np.ndarray:
        if self.bare_numbers is not None:
            return np.isnan(self.bare_numbers)
        return self.distinct.missing_mask[self.distinct.codes]

    def select_rows(self, rows: np.ndarray | slice) -> TextCells:
        strings = self.strings[rows] if isinstance(rows, slice) else self.strings.take(np.arange(len(self))[rows])
        workbook_values = None if self.workbook_values is None else self.workbook_values[rows]
        return replace(self, strings=strings, workbook_values=workbook_values)

    def with_values(self, row_indices: np.ndarray, new_values: pd.Series) -> TextCells:
        # Bare numbers have no unit or date format to reproduce, so their distinct texts are not needed.
        template = self if self.bare_numbers is None else TextCells.from_texts([""], self.cell_format)
        is_stored_as_text = self.workbook_values is None or template.distinct.has_unit
        texts = template.distinct.format_values(new_values, self.cell_format.decimal if is_stored_as_text else ".")
        indices = np.arange(len(self))
        indices[row_indices] = len(self) + np.arange(len(row_indices))
        strings = pa.concat_arrays([self.strings, pa.array(texts, pa.string())]).take(indices)
        if self.workbook_values is None:
            return replace(self, strings=strings)
        workbook_values = self.workbook_values.copy()
        if is_stored_as_text:
            workbook_values[row_indices] = texts
        else:
            workbook_values[row_indices] = list(map(_to_workbook_value, new_values.tolist(), texts, strict=True))
        return replace(self, strings=strings, workbook_values=workbook_values)

    def to_text_fields(self) -> np.ndarray:
        if self.workbook_values is None or self.cell_format.decimal == ".":
            return self.to_texts()
        localized = pc.replace_substring(self.strings, ".", self.cell_format.decimal).to_numpy(zero_copy_only=False)
        return np.where([isinstance(value, float) for value in self.workbook_values], localized, self.to_texts())

    def to_arrow(self, name: str, kind: ColumnKind | None) -> pa.Array:
        """Return a typed array, or strings if that would lose information: text among numbers, units, time zones."""
        try:
            values = self.to_series(name, kind)
        except CellError:
            values = None
        if values is None or self._requires_strings(values):
            return pc.if_else(self.get_byte_lengths() > 0, self.strings, None)
        return pa.array(values)

    def _requires_strings(self, values: pd.Series) -> bool:
        if values.dtype == object or (self.bare_numbers is None and self.distinct.has_measurements):
            return True
        if self.workbook_values is not None and self._workbook_text_mask.all() and self.get_byte_lengths().any():
            return True
        return values.dtype.kind == "M" and self._has_time_zones()

    def _has_time_zones(self) -> bool:
        return bool(pc.any(pc.match_substring_regex(self.strings, r":\d\d(\.\d+)? ?(Z|[+-]\d\d)")).as_py())

    def to_workbook_values(self, name: str, kind: ColumnKind | None) -> tuple[np.ndarray, np.ndarray]:
        percent_mask = pc.ends_with(pc.utf8_rtrim_whitespace(self.strings), "%").to_numpy(zero_copy_only=False)
        nonempty_mask = self.get_byte_lengths() > 0
        if self.workbook_values is not None:
            values = np.where(nonempty_mask, self.workbook_values, np.array(None))
            return values, percent_mask & ~self._workbook_text_mask
        values = np.where(nonempty_mask, self.to_texts(), np.array(None))
        kind = kind or self.infer_kind(name)
        if kind in NUMERIC_KINDS:
            numbers = self.to_numbers()
            number_mask = np.isfinite(numbers)
            if self.bare_numbers is None:
                number_mask &= ~self.distinct.annotated_mask[self.distinct.codes]
            values[number_mask] = np.where(percent_mask, numbers / 100, numbers)[number_mask].tolist()
            return values, percent_mask & number_mask
        if kind in (ColumnKind.BOOLEAN, ColumnKind.DATE):
            array = self.to_arrow(name, kind)
            if pa.types.is_primitive(array.type):
                values[array.is_valid().to_numpy(zero_copy_only=False)] = array.drop_null().to_pylist()
        return values, np.zeros(len(self), dtype=bool)


def _are_exact_floats(numbers: np.ndarray, text_lengths: np.ndarray) -> bool:
    """Return whether all `numbers` are finite, and none is a long identifier that a float would round."""
    if max(numbers.max(initial=0), -float(numbers.min(initial=0))) < _MAX_SHORT_MAGNITUDE:
        return True
    long_numbers = numbers[text_lengths > _MAX_FLOAT_DIGITS]
    return bool(np.isfinite(numbers).all() and not (np.abs(long_numbers) >= _MAX_SHORT_MAGNITUDE).any())


def _to_workbook_value(value: Any, text: str) -> Any:
    """Return what a workbook stores for a `value` that is displayed as `text`."""
    return value / 100 if text.endswith("%") and not isinstance(value, str) else value
