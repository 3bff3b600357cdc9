"""The public functions that read and write table files."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import pandas as pd

from tabmend.core.files import PathLike
from tabmend.core.parameters import format_parameter
from tabmend.tables.frames import convert_to_source
from tabmend.tables.io.parquet import get_index_names
from tabmend.tables.io.read import read_source
from tabmend.tables.io.write import write_source
from tabmend.tables.kinds import parse_column_assignments
from tabmend.tables.layouts.detection import read_values
from tabmend.tables.layouts.options import LayoutOptions
from tabmend.tables.options import ReadOptions


def read_table(path: PathLike, *, types: Mapping[str, str] | Sequence[str] = (), **options: Any) -> pd.DataFrame:
    """Read a table file as the commands do. Missing values are NaN or None, and blanks that mean "unused" are 0.

    A warning reports hidden rows, and cells that are skipped, such as totals or another table on the sheet.

    Parameters
    ----------
    path
        The file. Its extension selects the format.
    types
        The kind of some columns: number, integer, boolean, category, date, id or text.
    **options
        How to read the file, as on the command line: sheet, header_row, first_row, range, all_rows, transposed,
        separator, decimal, dates, encoding, missing, real and number_repeats.
        The layout of the ingredients, as for `Imputer`: blank, columns, metadata_cols, total, long, slots, formula and
        alias. By default, whether a blank amount means "unused" or "missing" is inferred from the table.
    """
    layout_options = {field.name: options.pop(field.name) for field in fields(LayoutOptions) if field.name in options}
    kind_by_column = parse_column_assignments(types, format_parameter("types"))
    kind_assignments = [f"{name}={kind}" for name, kind in kind_by_column.items()]
    read_options = ReadOptions(**options)
    source = read_source(path, replace(read_options, type=[*read_options.type, *kind_assignments]))
    for message in source.warnings:
        warnings.warn(f"{source.file_name}: {message}", stacklevel=2)
    frame = source.to_frame()
    # Layout detection changes only blank cells and text among numbers, so a complete numeric table skips it.
    if layout_options or any(dtype.kind not in "fiu" for dtype in frame.dtypes) or frame.isna().any(axis=None):
        values = read_values(source, LayoutOptions(**layout_options))
        frame = values.frame
        for message in values.warnings:
            warnings.warn(f"{source.file_name}: {message}", stacklevel=2)
    if index_names := get_index_names(source):
        return frame.set_index(list(index_names)).rename_axis(list(index_names.values()))
    return frame


def write_table(table: Any, path: PathLike) -> None:
    """Write a table, without its index.

    Parameters
    ----------
    table
        A pandas, polars or NumPy table.
    path
        The output file. Its extension selects the format. An existing file is replaced atomically.
    """
    write_source(convert_to_source(table), path)
