"""Convert pandas, polars and NumPy tables to sources, and back to their own type."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from narwhals import from_native, get_native_namespace
from narwhals.dependencies import is_polars_dataframe

from tabmend.core.errors import TabmendError
from tabmend.tables.cells import Cells
from tabmend.tables.kinds import ColumnKind
from tabmend.tables.source import Origin, SourceTable
from tabmend.tables.typed_cells import ArrowCells, SeriesCells


def has_column_names(table: Any) -> bool:
    return isinstance(table, pd.DataFrame | SourceTable) or is_polars_dataframe(table)


def convert_to_source(table: Any) -> SourceTable:
    """Return `table` as a source with string column names and rows numbered from 0. Arrays get x0, x1, ..."""
    if isinstance(table, SourceTable):
        return table
    columns: dict[str, Cells]
    if is_polars_dataframe(table):
        columns = {column.name: ArrowCells(pa.chunked_array([column.to_arrow()])) for column in table.get_columns()}
    else:
        columns = {name: SeriesCells(values) for name, values in convert_to_frame(table).items()}
    row_indices = np.arange(max(map(len, columns.values()), default=0))
    origin = Origin(table, columns, row_indices)
    return SourceTable(columns, row_indices, declared_kinds=get_opaque_kinds(columns), origin=origin)


def get_opaque_kinds(columns: Mapping[str, Cells]) -> dict[str, ColumnKind]:
    """Return `ColumnKind.TEXT` for each column that no model reads, so that it passes through unchanged."""
    return {
        name: ColumnKind.TEXT for name, cells in columns.items() if isinstance(cells, ArrowCells) and cells.is_opaque
    }


def convert_to_frame(table: Any) -> pd.DataFrame:
    """Return the values of `table`, with the column names and row numbers of `convert_to_source`."""
    if isinstance(table, SourceTable) or is_polars_dataframe(table):
        return convert_to_source(table).to_frame()
    if isinstance(table, pd.DataFrame):
        frame = table.reset_index(drop=True).rename(columns=str)
    else:
        array = np.asarray(table)
        if array.ndim != 2:
            raise TabmendError(f"The table must have 2 dimensions; got {array.ndim}. Reshape your data.")
        if array.dtype.kind == "c":
            raise TabmendError("Complex data not supported. Give real and imaginary parts columns of their own.")
        if not array.shape[1]:
            raise TabmendError(f"Found 0 feature(s) (shape={array.shape}) while a minimum of 1 is required.")
        frame = pd.DataFrame(array, columns=[f"x{index}" for index in range(array.shape[1])]).infer_objects()
    if frame.columns.has_duplicates:
        raise TabmendError(f'Two columns are named "{frame.columns[frame.columns.duplicated()][0]}". Rename one.')
    return frame


def convert_to_original(source: SourceTable) -> Any:
    """Return the table that `source` was created from, with changed and added columns; for a file, `source`."""
    if source.file_name or (origin := source.get_intact_origin()) is None:
        return source
    table = origin.content
    changed = {name: cells for name, cells in source.columns.items() if cells is not origin.columns.get(name)}
    if is_polars_dataframe(table):
        return table.with_columns(_create_polars_series(table, name, cells, origin) for name, cells in changed.items())
    if not isinstance(table, pd.DataFrame):
        return pd.DataFrame({name: cells.to_series(name) for name, cells in source.columns.items()}).to_numpy()
    patched = table.copy(deep=not changed)
    indices = {name: index for index, name in enumerate(origin.columns)}
    for name, cells in changed.items():
        values = cells.to_series(name).set_axis(table.index)
        if name in indices:
            patched.isetitem(indices[name], values)
        else:
            patched[name] = values
    return patched


def _create_polars_series(table: Any, name: str, cells: Cells, origin: Origin) -> Any:
    array = cells.to_arrow(name, None)
    original = origin.columns.get(name)
    column = get_native_namespace(from_native(table)).Series(name, array)
    is_same_type = isinstance(original, ArrowCells) and original.array.type == array.type
    return column.cast(table.schema[name]) if is_same_type else column
