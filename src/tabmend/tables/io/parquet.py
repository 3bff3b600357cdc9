"""Read and write Parquet files. Columns keep their Arrow types."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
lazy from pyarrow import parquet

from tabmend.core.errors import TabmendError
from tabmend.tables.distinct_texts import CellFormat
from tabmend.tables.frames import get_opaque_kinds
from tabmend.tables.io.column_names import create_column_names
from tabmend.tables.io.interfaces import Highlights
from tabmend.tables.kinds import ColumnKind
from tabmend.tables.options import MAX_CELLS, TOO_MANY_CELLS_MESSAGE, ReadOptions
from tabmend.tables.source import Origin, SourceTable, concatenate_batches
from tabmend.tables.typed_cells import ArrowCells


def read_parquet(
    stream: IO[bytes], file_name: str, options: ReadOptions, batch_size: int | None
) -> Iterator[SourceTable]:
    try:
        reader = parquet.ParquetFile(stream)
        row_count = reader.metadata.num_rows
        if batch_size is None and row_count * reader.metadata.num_columns > MAX_CELLS:
            raise TabmendError(f"{file_name}: {TOO_MANY_CELLS_MESSAGE}")
        schema = reader.schema_arrow
        range_index = _find_range_index(schema)
        offset = 0
        batches = [reader.read()] if batch_size is None else reader.iter_batches(batch_size)
        for batch in batches:
            table = pa.table(batch)
            if range_index and len(range_index.labels) == row_count:
                labels = range_index.labels[offset : offset + len(table)]
                table = table.append_column(range_index.field_name, pa.array(labels, pa.int64()))
            yield _create_source(table, schema, offset, file_name, options)
            offset += len(table)
    except pa.ArrowException as error:
        raise TabmendError(f"{file_name}: this is not a valid Parquet file ({error}). Save it again.") from None


def _create_source(
    table: pa.Table, schema: pa.Schema, offset: int, file_name: str, options: ReadOptions
) -> SourceTable:
    names = create_column_names(dict(enumerate(table.column_names)), file_name, 1, options.number_repeats)
    cell_format = CellFormat(options.decimal or ".", options.dates, frozenset(options.missing))
    columns = {name: ArrowCells(table.column(index), cell_format) for index, name in names.items()}
    headers = {name: table.column_names[index] for index, name in names.items()}
    line_numbers = np.arange(len(table)) + offset + 1
    source = SourceTable(
        {**columns},
        line_numbers,
        file_name,
        cell_format=cell_format,
        original_headers=headers,
        origin=Origin(schema, columns, line_numbers),
    )
    # Index labels are not features, and could leak the row order to a model.
    kinds = get_opaque_kinds(columns) | dict.fromkeys(get_index_names(source), ColumnKind.ID)
    return replace(source, declared_kinds=kinds).with_declared_kinds(options.type)


class _RangeIndex(NamedTuple):
    """A pandas RangeIndex, which a Parquet file stores only in its metadata. It is read as a column."""

    name: Any
    field_name: str
    labels: range


def _find_range_index(schema: pa.Schema) -> _RangeIndex | None:
    """Return the RangeIndex in `schema`, unless it is the default: unnamed, from 0, with step 1."""
    match (schema.pandas_metadata or {}).get("index_columns"):
        case [{"kind": "range", "name": name, "start": start, "stop": stop, "step": step}]:
            if (name, start, step) != (None, 0, 1):
                field_name = "__index_level_0__" if name is None or str(name) in schema.names else str(name)
                return _RangeIndex(name, field_name, range(start, stop, step))
    return None


def get_index_names(source: SourceTable) -> dict[str, Any]:
    """Map each column that holds a level of a pandas index to the name of that level."""
    schema = source.origin and source.origin.content
    if not isinstance(schema, pa.Schema) or not (metadata := schema.pandas_metadata):
        return {}
    index_fields = metadata.get("index_columns", [])
    names = {field: field for field in index_fields if isinstance(field, str)}
    names |= {entry["field_name"]: entry["name"] for entry in metadata["columns"] if entry.get("field_name") in names}
    if range_index := _find_range_index(schema):
        names[range_index.field_name] = range_index.name
    return {
        name: names[header]
        for name in source.column_names
        if (header := source.original_headers.get(name, name)) in names
    }


def write_parquet(batches: Iterator[SourceTable], path: Path, file_name: str, highlights: Highlights) -> None:
    source = concatenate_batches(list(batches))
    arrays = [cells.to_arrow(column, source.declared_kinds.get(column)) for column, cells in source.columns.items()]
    headers = [source.original_headers.get(column) or column for column in source.column_names]
    table = pa.table(arrays, names=headers if len(set(headers)) == len(headers) else source.column_names)
    original = source.origin and source.origin.content
    if isinstance(original, pd.DataFrame):  # only the pandas metadata distinguishes Int64 from float64
        typed_names = [
            name for name, dtype in original.dtypes.items() if isinstance(name, str) and dtype != np.dtype(object)
        ]
        original = pa.Schema.from_pandas(original[typed_names], preserve_index=False)
    parquet.write_table(_restore_metadata(table, original) if isinstance(original, pa.Schema) else table, path)


def _restore_metadata(table: pa.Table, original: pa.Schema) -> pa.Table:
    """Copy the file metadata of `original`, and the field metadata of each column whose type is unchanged."""
    output_types = {field.name: field.type for field in table.schema}
    unchanged_fields = {field.name: field for field in original if output_types.get(field.name) == field.type}
    metadata = dict(original.metadata or {})
    if pandas_metadata := original.pandas_metadata:
        entries = [entry for entry in pandas_metadata["columns"] if entry.get("field_name") in unchanged_fields]
        if (range_index := _find_range_index(original)) and range_index.field_name in table.schema.names:
            if table[range_index.field_name].equals(pa.chunked_array([pa.array(range_index.labels, pa.int64())])):
                table = table.drop_columns(range_index.field_name)
            else:  # the labels of a subset of the rows stay a column
                pandas_metadata["index_columns"] = [range_index.field_name]
                dtype_metadata = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
                entries.append({"name": range_index.name, "field_name": range_index.field_name, **dtype_metadata})
        metadata[b"pandas"] = json.dumps(pandas_metadata | {"columns": entries}).encode()
    schema = pa.schema([unchanged_fields.get(field.name, field) for field in table.schema], metadata)
    return pa.table(table.columns, schema=schema)
