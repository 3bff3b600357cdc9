"""Inferring the kind of each column, and encoding a table as a numeric matrix."""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from tabmend.core.errors import CellError, TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_list
from tabmend.persistence.binding import stored_as
from tabmend.tables.bounds import find_bounds
from tabmend.tables.citations import contains_citations, is_citation_name
from tabmend.tables.distinct_texts import DistinctTexts
from tabmend.tables.kinds import (
    CATEGORICAL_KINDS,
    NUMERIC_KINDS,
    PASSTHROUGH_KINDS,
    ColumnKind,
    find_column,
    get_last_word,
    is_case_significant,
    is_id_name,
    is_measured_index_name,
    is_subject_name,
    match_column_names,
    normalize_text,
    parse_declared_kinds,
)
from tabmend.tables.numbers import format_number

_CODE_NAME_PATTERN = re.compile(r"code$|^diag|^icd", re.IGNORECASE)
_BOOLEAN_LEVEL_PAIRS = [{"true", "false"}, {"yes", "no"}, {"y", "n"}]
_SECONDS_PER_DAY = 86_400
_MAX_MAGNITUDE = 1e150  # the square of a much larger number would overflow
_MIN_ROW_COUNTER_LENGTH = 20
_MAX_ID_NAMED_LEVELS = 50  # a column named like an id, with more distinct values, is never a category


@stored_as("column")
@dataclass(frozen=True)
class Column:
    """The name, kind and numeric encoding of one column."""

    name: str
    kind: ColumnKind
    levels: list[Any] = field(default_factory=list)  # of a category or boolean, the most frequent first
    step: float = 0.0  # the resolution: 1 for integers; a day, a second or a millisecond for dates
    min_nonzero: float | None = None  # the smallest observed number other than 0

    def encode(self, values: pd.Series) -> np.ndarray:
        """Return numbers as floats, dates as Unix seconds, and levels as indices.

        Missing values, censored values and unseen levels are NaN.
        """
        if self.kind in CATEGORICAL_KINDS:
            return self._encode_levels(values)
        if values.dtype.kind not in "fiubM":
            values = DistinctTexts.from_values(values).to_series(self.name, self.kind)
        if values.dtype.kind == "M":
            epoch = pd.Timestamp(0, tz=values.dt.tz).as_unit("s")  # nanoseconds would overflow in the year 2262
            return (values - epoch).dt.total_seconds().to_numpy(float, na_value=np.nan)
        if values.dtype == object:
            values = pd.to_numeric(values, errors="coerce")
        numbers = values.to_numpy(float, na_value=np.nan)
        if (infinite_mask := np.isinf(numbers)).any():
            reason = "inf is not a number. Correct it, or replace it with a missing value."
            raise CellError(int(infinite_mask.argmax()), self.name, reason)
        return numbers

    def _encode_levels(self, values: pd.Series) -> np.ndarray:
        index_by_label = {_format_label(level): index for index, level in enumerate(self.levels)}
        # An exact match takes precedence over a normalized one.
        index_by_label = {normalize_text(label): index for label, index in index_by_label.items()} | index_by_label
        codes, distinct = pd.factorize(values)
        labels = [_format_label(value) for value in distinct.tolist()]
        indices = [index_by_label.get(label, index_by_label.get(normalize_text(label), np.nan)) for label in labels]
        return np.array([*indices, np.nan])[codes]

    def decode(self, numbers: np.ndarray) -> pd.Series:
        """Invert `encode`, rounding to a multiple of `step`."""
        if self.kind in CATEGORICAL_KINDS:
            levels = pd.Series([*self.levels, None], dtype=object)
            return levels.take(np.nan_to_num(numbers, nan=-1).astype(int)).reset_index(drop=True).infer_objects()
        rounded = np.round(numbers / self.step) * self.step + 0.0 if self.step else numbers  # + 0.0 removes -0.0
        if self.kind is not ColumnKind.DATE:
            return pd.Series(rounded)
        if self.step < 1:
            return pd.Series(np.round(rounded * 1000).astype("M8[ms]").astype("M8[us]"))
        return pd.Series(rounded.astype("M8[s]").astype("M8[us]"))


@stored_as("schema")
@dataclass(frozen=True)
class Schema:
    """The columns of a table. Id and free-text columns are listed, but are not encoded in the matrix."""

    columns: list[Column]

    @classmethod
    def infer(
        cls, frame: pd.DataFrame, types: Sequence[str] | Mapping[str, str] = (), ignore: Sequence[str] = ()
    ) -> Schema:
        """Infer the kind of each column that `types` does not declare. The columns in `ignore` are text."""
        names = list(frame.columns)
        declared_kinds = parse_declared_kinds(types, names)
        for name in ignore:
            declared_kinds[find_column(name, names, format_parameter("ignore"))] = ColumnKind.TEXT
        return cls([_infer_column(name, frame[name], declared_kinds.get(name)) for name in names])

    @property
    def modeled_columns(self) -> list[Column]:
        """The columns of the matrix."""
        return [column for column in self.columns if column.kind not in PASSTHROUGH_KINDS]

    def with_passthrough(self, names: Container[str | None]) -> Schema:
        """Return a copy that excludes the columns in `names` from the matrix."""
        return Schema(
            [Column(column.name, ColumnKind.TEXT) if column.name in names else column for column in self.columns]
        )

    @property
    def reading_kinds(self) -> dict[str, ColumnKind]:
        """The `kinds` for `SourceTable.to_frame` that parse new rows, however few, like the training table."""
        return {
            column.name: column.kind if column.kind in (*NUMERIC_KINDS, ColumnKind.DATE) else ColumnKind.TEXT
            for column in self.columns
            if column.kind not in CATEGORICAL_KINDS or all(isinstance(level, str) for level in column.levels)
        }

    def match_modeled_names(self, names: Sequence[str]) -> list[str]:
        """Return the match in `names` of each modeled column. All must have one."""
        required_names = [column.name for column in self.modeled_columns]
        matches = match_column_names(required_names, names)
        if absent := [f'"{name}"' for name, match in zip(required_names, matches, strict=True) if match is None]:
            raise TabmendError(
                f"The model needs columns that the table lacks: {format_list(absent)}. Add them, even if empty."
            )
        return [match for match in matches if match is not None]

    def encode(self, frame: pd.DataFrame, max_magnitude: float = _MAX_MAGNITUDE) -> np.ndarray:
        """Return the modeled columns, matched by name, as a (rows, columns) float64 matrix with NaN for missing."""
        names = self.match_modeled_names(list(frame.columns))
        columns = self.modeled_columns
        matrix = np.empty((len(frame), len(columns)), order="F")
        # Columns with a numeric NumPy dtype are copied in one call: for one row, pandas' cost per column dominates.
        numeric_names = {
            name for name, dtype in frame.dtypes.items() if isinstance(dtype, np.dtype) and dtype.kind in "fiu"
        }
        copy_mask = np.array(
            [
                column.kind in NUMERIC_KINDS and name in numeric_names
                for column, name in zip(columns, names, strict=True)
            ],
            dtype=bool,
        )
        matrix[:, copy_mask] = frame[[names[index] for index in np.flatnonzero(copy_mask)]].to_numpy(float)
        for index in np.flatnonzero(~copy_mask | np.isinf(matrix).any(axis=0, where=copy_mask)):
            matrix[:, index] = columns[index].encode(frame[names[index]])
        if (overflow_mask := (matrix > max_magnitude) | (matrix < -max_magnitude)).any():
            row_index, column_index = np.argwhere(overflow_mask)[0]
            reason = f"{matrix[row_index, column_index]:g} is too large: the limit is {max_magnitude:g}."
            remedy = "Correct it, or replace it with a missing value."
            raise CellError(int(row_index), names[column_index], f"{reason} {remedy}")
        return matrix

    def encode_with_placeholders(self, frame: pd.DataFrame) -> np.ndarray:
        """Like `encode`, but each censored value becomes a number within its bounds."""
        matrix = self.encode(frame, max_magnitude=np.inf)
        object_names = {name for name, dtype in frame.dtypes.items() if dtype.kind == "O"}
        names = self.match_modeled_names(list(frame.columns))
        for index, (column, name) in enumerate(zip(self.modeled_columns, names, strict=True)):
            if column.min_nonzero is not None and name in object_names:
                for row_index, bounds in find_bounds(frame[name]).items():
                    matrix[row_index, index] = bounds.with_detection_limit(column.min_nonzero).compute_placeholder()
        return matrix

    def decode(self, matrix: np.ndarray) -> pd.DataFrame:
        columns = self.modeled_columns
        return pd.DataFrame({column.name: column.decode(matrix[:, index]) for index, column in enumerate(columns)})

    def describe_contents(self) -> str:
        """Return a sentence on the training data that a model discloses even if it stores no rows."""
        sentence = "It holds no whole rows, but it does hold exact values of each column, such as its minimum"
        names = [f'"{column.name}"' for column in self.columns if column.kind is ColumnKind.CATEGORY]
        return f"{sentence}, and every level of {format_list(names, 20)}." if names else f"{sentence}."


def is_row_counter(numbers: np.ndarray) -> bool:
    """Return whether `numbers` increase by 1 from each row to the next."""
    return bool((np.diff(numbers) == 1).all())


def _format_label(value: Any) -> str:
    return format_number(value) if isinstance(value, float) else str(value).strip()


def _infer_column(name: str, values: pd.Series, declared_kind: ColumnKind | None) -> Column:
    kind = declared_kind or _infer_kind(name, values)
    if kind in CATEGORICAL_KINDS:
        return Column(name, kind, _list_levels(values))
    if kind is ColumnKind.DATE:
        seconds = Column(name, kind).encode(values)
        step = next((step for step in (_SECONDS_PER_DAY, 1) if not np.nansum(seconds % step)), 0.001)
        return Column(name, kind, step=step)
    if kind not in NUMERIC_KINDS:
        return Column(name, kind)
    numbers = Column(name, kind).encode(values)
    nonzero = numbers[np.abs(numbers) > 0]
    min_nonzero = float(nonzero.min()) if len(nonzero) else 0.0
    return Column(name, kind, step=1 if kind is ColumnKind.INTEGER else 0, min_nonzero=min_nonzero)


def _infer_kind(name: str, values: pd.Series) -> ColumnKind:
    if values.dtype.kind == "b":
        return ColumnKind.BOOLEAN
    if values.dtype.kind == "M":
        return ColumnKind.DATE
    if values.dtype.kind in "mc":
        return ColumnKind.TEXT
    if isinstance(values.dtype, pd.CategoricalDtype):
        is_bibliographic = is_citation_name(name) or contains_citations(name, list(map(str, values.dtype.categories)))
        return ColumnKind.TEXT if is_bibliographic else ColumnKind.CATEGORY
    if values.dtype.kind in "fiu":
        return _infer_numeric_kind(name, values)
    observed = values.dropna()
    distinct = DistinctTexts.from_values(observed)
    parsed_kind = distinct.infer_kind(name)
    has_only_strings = len(observed) > 0 and pd.api.types.infer_dtype(observed) == "string"
    if parsed_kind is ColumnKind.NUMBER and not (has_only_strings and is_id_name(name)):
        numeric_kind = _infer_numeric_kind(name, values)
        return ColumnKind.NUMBER if find_bounds(observed) else numeric_kind
    if parsed_kind is ColumnKind.DATE and len(distinct.date_formats) == 1:
        return ColumnKind.DATE
    return _infer_text_kind(name, distinct.texts.tolist(), len(observed))


def _infer_text_kind(name: str, distinct_texts: list[str], observed_count: int) -> ColumnKind:
    levels = {normalize_text(text) for text in distinct_texts}
    if any(levels <= pair for pair in _BOOLEAN_LEVEL_PAIRS):
        return ColumnKind.BOOLEAN
    if _is_identifier(name, len(levels), observed_count):
        return ColumnKind.ID
    if is_citation_name(name) or contains_citations(name, distinct_texts):
        return ColumnKind.TEXT
    if _CODE_NAME_PATTERN.search(name) and len(levels) < observed_count:
        return ColumnKind.CATEGORY
    is_mostly_unique = len(levels) > max(observed_count / 2, 20)
    is_all_unique = len(levels) == observed_count > 5
    return ColumnKind.TEXT if is_mostly_unique or is_all_unique else ColumnKind.CATEGORY


def _infer_numeric_kind(name: str, values: pd.Series) -> ColumnKind:
    numbers = Column(name, ColumnKind.NUMBER).encode(values)
    observed = numbers[~np.isnan(numbers)]
    if not len(observed) or (observed != np.round(observed)).any():
        return ColumnKind.NUMBER
    if is_citation_name(name) and observed.min() > 1000:  # years and PubMed ids, but not counts or days of illness
        return ColumnKind.ID
    distinct_count = len(np.unique(observed))
    is_measured_index = is_measured_index_name(name) and distinct_count < len(numbers)
    if _is_identifier(name, distinct_count, len(observed)) and not is_measured_index:
        return ColumnKind.ID
    if len(numbers) >= _MIN_ROW_COUNTER_LENGTH and is_row_counter(numbers):
        return ColumnKind.ID
    return ColumnKind.CATEGORY if get_last_word(name) in ("id", "code") else ColumnKind.INTEGER


def _is_identifier(name: str, distinct_count: int, observed_count: int) -> bool:
    """Return whether a column identifies rows or subjects. `admission_type_id`, with eight values, does not."""
    last_word = get_last_word(name)
    if is_subject_name(name) or (distinct_count > _MAX_ID_NAMED_LEVELS and last_word in ("id", "nbr")):
        return True
    if last_word == "code" and distinct_count != observed_count:
        return False
    return is_id_name(name) and distinct_count > observed_count / 2


def _list_levels(values: pd.Series) -> list[Any]:
    """Return the levels by descending frequency. Variants in case or spacing merge into the most frequent one."""
    counts = values.value_counts(sort=False)
    distinct = [value if isinstance(value, str | int | float) else str(value) for value in counts.index.tolist()]
    ranked = sorted(zip(distinct, counts.tolist(), strict=True), key=lambda pair: (-pair[1], _format_label(pair[0])))
    variants_by_key: dict[str, list[tuple[Any, int]]] = {}
    for value, count in ranked:
        if count:
            variants_by_key.setdefault(normalize_text(_format_label(value)), []).append((value, count))
    entries = []  # (sort key, level)
    for key, variants in variants_by_key.items():
        # Letter case is also significant if nothing else distinguishes the column's values.
        if len(variants_by_key) == 1 or is_case_significant([_format_label(value) for value, _ in variants]):
            entries += [((-count, key), value) for value, count in variants]
        else:
            most_frequent, _ = variants[0]
            entries.append(((-sum(count for _, count in variants), key), most_frequent))
    return [level for _, level in sorted(entries, key=lambda entry: entry[0])]
