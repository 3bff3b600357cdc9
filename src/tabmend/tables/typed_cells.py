"""Typed columns: from Parquet, SPSS, Stata, SAS, pandas, polars or NumPy."""

from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabmend.tables.cells import Cells
from tabmend.tables.distinct_texts import DEFAULT_CELL_FORMAT, CellFormat, DistinctTexts
from tabmend.tables.kinds import NUMERIC_KINDS, ColumnKind

_MAX_EXACT_INTEGER = 2**53
_OPAQUE_TYPE_CHECKS = (
    pa.types.is_nested,
    pa.types.is_binary,
    pa.types.is_large_binary,
    pa.types.is_binary_view,
    pa.types.is_fixed_size_binary,
    pa.types.is_time,
    pa.types.is_duration,
)


@dataclass(frozen=True, eq=False)
class SeriesCells(Cells):
    series: pd.Series
    cell_format: CellFormat = DEFAULT_CELL_FORMAT  # used when the values are formatted as text

    def __len__(self) -> int:
        return len(self.series)

    @cached_property
    def distinct(self) -> DistinctTexts:
        return DistinctTexts.from_values(self.series, self.cell_format)

    def to_series(self, name: str, kind: ColumnKind | None = None) -> pd.Series:
        if (kind in NUMERIC_KINDS or kind is ColumnKind.DATE) and self.series.dtype.kind not in "fiubM":
            return DistinctTexts.from_values(self.series, replace(self.cell_format, decimal=".")).to_series(name, kind)
        return self.series

    def get_missing_mask(self) -> np.ndarray:
        return self.series.isna().to_numpy()

    def get_blank_mask(self) -> np.ndarray:
        return self.get_missing_mask()

    def select_rows(self, rows: np.ndarray | slice) -> SeriesCells:
        return replace(self, series=self.series.iloc[rows].reset_index(drop=True))

    def with_values(self, row_indices: np.ndarray, new_values: pd.Series) -> SeriesCells:
        """Keep the dtype if it can represent `new_values`; otherwise widen it."""
        series = self.series
        if len(new_values) and new_values.isna().all():
            if series.dtype.kind in "iub":  # int64 and bool are not nullable
                series = series.convert_dtypes()
            return replace(self, series=series.mask(np.isin(np.arange(len(series)), row_indices)))
        new_values = self._convert_to_column_type(new_values)
        if isinstance(series.dtype, pd.CategoricalDtype):
            series = series.cat.add_categories(
                pd.Index(new_values.dropna().unique()).difference(series.dtype.categories)
            )
        elif series.dtype.kind in "iu" and new_values.dtype.kind == "f" and (new_values != new_values.round()).any():
            series = series.astype("Float64" if isinstance(series.dtype, pd.api.extensions.ExtensionDtype) else float)
        elif series.dtype.kind == "f" and new_values.dtype.kind not in "fiu":
            series = series.astype(object)
        cells = series.array.copy()
        cells[row_indices] = new_values.astype(series.dtype).array
        patched = pd.Series(cells, dtype=series.dtype)
        # An object column becomes numeric once its censored values, such as "<0.05", are replaced.
        may_be_censored = series.dtype == object and new_values.dtype.kind == "f"
        had_censored_values = may_be_censored and series.iloc[row_indices].notna().any()
        return replace(self, series=patched.infer_objects() if had_censored_values else patched)

    def _convert_to_column_type(self, new_values: pd.Series) -> pd.Series:
        if self.series.dtype.kind == "M" and self.series.dt.tz is not None:
            return new_values.dt.tz_localize("UTC").dt.tz_convert(self.series.dt.tz)
        inferred_type = pd.api.types.infer_dtype(self.series) if self.series.dtype.kind in "OU" else None
        if inferred_type == "string" and new_values.dtype.kind in "fiuM":
            return pd.Series(self.distinct.format_values(new_values, "."), dtype=object)
        if inferred_type == "date" and new_values.dtype.kind == "M":
            return new_values.dt.date
        return new_values.map(lambda number: Decimal(repr(number))) if inferred_type == "decimal" else new_values

    def to_text_fields(self) -> np.ndarray:
        if self.series.dtype.kind != "m":
            return self.to_texts()
        return np.array([_format_duration(value, self.cell_format.decimal) for value in self.series], dtype=object)

    def to_arrow(self, name: str, kind: ColumnKind | None) -> pa.Array | pa.ChunkedArray:
        is_mixed = self.series.dtype == object and pd.api.types.infer_dtype(self.series).startswith("mixed")
        return pa.array(self.to_texts(), mask=self.get_missing_mask()) if is_mixed else pa.array(self.series)

    def to_workbook_values(self, name: str, kind: ColumnKind | None) -> tuple[np.ndarray, np.ndarray]:
        # Convert float32 through its shortest repr: 0.1, not 0.10000000149.
        series = self.series.astype(str).astype(float) if self.series.dtype == np.float32 else self.series
        values = np.fromiter(series.tolist(), object, len(series))
        return np.where(self.get_missing_mask(), np.array(None), values), np.zeros(len(self), dtype=bool)


class DurationCells(SeriesCells):
    """Durations that models read as numbers of seconds, and that writers store as durations."""

    def _convert_to_timedeltas(self) -> SeriesCells:
        microseconds = (self.series.astype(float) * 1e6).round().to_numpy()
        return SeriesCells(pd.Series(microseconds.astype("timedelta64[us]")), self.cell_format)

    def to_text_fields(self) -> np.ndarray:
        return self._convert_to_timedeltas().to_text_fields()

    def to_arrow(self, name: str, kind: ColumnKind | None) -> pa.Array | pa.ChunkedArray:
        return self._convert_to_timedeltas().to_arrow(name, kind)

    def to_workbook_values(self, name: str, kind: ColumnKind | None) -> tuple[np.ndarray, np.ndarray]:
        return self._convert_to_timedeltas().to_workbook_values(name, kind)


@dataclass(frozen=True, eq=False)
class ArrowCells(Cells):
    """Keeps the Arrow array, whose type pandas could change. Computations use a pandas view of it."""

    array: pa.ChunkedArray
    cell_format: CellFormat = DEFAULT_CELL_FORMAT

    def __len__(self) -> int:
        return len(self.array)

    @property
    def is_opaque(self) -> bool:
        """Whether no model reads the type, as for lists, bytes or times of day."""
        data_type = self.array.type
        if pa.types.is_dictionary(data_type):
            data_type = data_type.value_type
        return isinstance(data_type, pa.BaseExtensionType) or any(check(data_type) for check in _OPAQUE_TYPE_CHECKS)

    @cached_property
    def _view(self) -> SeriesCells:
        array = self.array
        if pa.types.is_nested(array.type) or isinstance(array.type, pa.BaseExtensionType):
            series = pd.Series([None if item is None else str(item) for item in array.to_pylist()], dtype=object)
        elif pa.types.is_time(array.type):  # datetime.time has no nanoseconds
            texts = pc.replace_substring_regex(array.cast(pa.string()), r"\.0+$", "")
            series = pd.Series(texts.to_numpy(), dtype=object)
        elif _is_text(array.type):
            series = pd.Series(array.to_numpy(), dtype=object)
        elif pa.types.is_float16(array.type):  # pandas cannot index float16
            series = array.cast(pa.float32()).to_pandas()
        elif array.null_count and (pa.types.is_boolean(array.type) or _has_long_integers(array)):
            series = pd.Series(pd.array(array.to_pylist()))
        else:
            series = array.to_pandas(date_as_object=False)
        return SeriesCells(self.cell_format.mask_missing(series.rename(None)), self.cell_format)

    @property
    def distinct(self) -> DistinctTexts:
        return self._view.distinct

    def to_series(self, name: str, kind: ColumnKind | None = None) -> pd.Series:
        return self._view.to_series(name, kind)

    def get_missing_mask(self) -> np.ndarray:
        return self._view.get_missing_mask()

    def get_blank_mask(self) -> np.ndarray:
        return self.get_missing_mask()

    def select_rows(self, rows: np.ndarray | slice) -> ArrowCells:
        return replace(self, array=_take_rows(self.array, np.arange(len(self))[rows]))

    def with_values(self, row_indices: np.ndarray, new_values: pd.Series) -> ArrowCells:
        """Keep the type if it can represent `new_values`; otherwise widen it."""
        if new_values.isna().all():
            replacements = pa.nulls(len(new_values))
        else:
            replacements = pa.array(self._view._convert_to_column_type(new_values))
        array = self.array.combine_chunks()
        if not pa.types.is_dictionary(array.type):
            return replace(self, array=_replace_rows(array, row_indices, replacements))
        replacements = replacements.cast(array.type.value_type)
        levels = pc.unique(pa.concat_arrays([array.dictionary, replacements.drop_null()]))
        codes = _replace_rows(array.indices, row_indices, pc.index_in(replacements, levels)).combine_chunks()
        patched = pa.DictionaryArray.from_arrays(codes, levels, ordered=array.type.ordered)
        return replace(self, array=pa.chunked_array([patched]))

    def to_text_fields(self) -> np.ndarray:
        return self._view.to_text_fields()

    def to_arrow(self, name: str, kind: ColumnKind | None) -> pa.ChunkedArray:
        return self.array

    def to_workbook_values(self, name: str, kind: ColumnKind | None) -> tuple[np.ndarray, np.ndarray]:
        return self._view.to_workbook_values(name, kind)


def _format_duration(duration: pd.Timedelta, decimal: str) -> str:
    """Return [-]hh:mm:ss[.fraction], with hours above 23 in place of days."""
    if pd.isna(duration):
        return ""
    components = abs(duration).components
    sign = "-" if duration.days < 0 else ""
    hours = 24 * components.days + components.hours
    digits = f"{components.milliseconds:03}{components.microseconds:03}{components.nanoseconds:03}"
    fraction = f"{decimal}{digits}".rstrip(f"0{decimal}")
    return f"{sign}{hours:02}:{components.minutes:02}:{components.seconds:02}{fraction}"


def _is_text(data_type: pa.DataType) -> bool:
    return data_type in (pa.string(), pa.large_string(), pa.string_view())


def _has_long_integers(array: pa.ChunkedArray) -> bool:
    extremes = pc.min_max(array).as_py().values() if pa.types.is_integer(array.type) else ()
    return any(abs(extreme or 0) >= _MAX_EXACT_INTEGER for extreme in extremes)


def _take_rows(array: pa.ChunkedArray, indices: np.ndarray) -> pa.ChunkedArray:
    try:
        return array.take(indices)
    except pa.ArrowNotImplementedError:  # `take` has no kernel for string_view or binary_view, also when nested
        array = array.combine_chunks()
        runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
        slices = [array.slice(run[0], len(run)) for run in runs if len(run)]
        return pa.chunked_array([pa.concat_arrays(slices or [array[:0]])])


def _replace_rows(array: pa.Array, row_indices: np.ndarray, replacements: pa.Array) -> pa.ChunkedArray:
    if replacements.null_count == len(replacements):
        replacements = pa.nulls(len(replacements), array.type)
    elif pa.types.is_decimal(array.type):
        replacements = replacements.cast(pa.float64())  # the next cast rounds to the column's scale
    try:
        # Floats and times may be rounded to the column's precision. Integers must be exact.
        is_rounded = pa.types.is_floating(array.type) or pa.types.is_temporal(array.type)
        replacements = replacements.cast(array.type, safe=not is_rounded)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        array = array.cast(replacements.type, safe=False)
    indices = np.arange(len(array))
    indices[row_indices] = len(array) + np.arange(len(row_indices))
    return _take_rows(pa.chunked_array([pa.concat_arrays([array, replacements])]), indices)
