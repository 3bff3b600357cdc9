"""Encode a table's columns as the variables of an SPSS or Stata file."""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tabmend.core.errors import CellError
from tabmend.core.text import format_list
from tabmend.tables.io.statistics.reader import Dataset
from tabmend.tables.io.statistics.times import find_time_encoding
from tabmend.tables.source import SourceTable

_MAX_NAME_LENGTH = 32  # Stata's limit; SPSS allows 64
_MAX_LABEL_LENGTH = {"sav": 120, "dta": 80}
_MAX_EXACT_INTEGER = 2**53
_SPSS_RESERVED_NAMES = {"all", "and", "by", "eq", "ge", "gt", "le", "lt", "ne", "not", "or", "to", "with"}
_STATA_RESERVED_NAMES = {"byte", "double", "float", "if", "in", "int", "long", "using", "strl"}
_RESERVED_NAMES = _SPSS_RESERVED_NAMES | _STATA_RESERVED_NAMES
_DATE_FORMATS = {"sav": "DATE11", "dta": "%td"}
_DATETIME_FORMATS = {"sav": "DATETIME20", "dta": "%tc"}
_DURATION_FORMATS = {"sav": "TIME12.2", "dta": "%12.0g"}  # in seconds; Stata's time formats wrap at 24 hours


@dataclass(frozen=True, eq=False)
class Variable:
    """A column as the output file stores it."""

    values: pd.Series  # strings, or numbers with Stata's extended missing values as letters
    is_text: bool = False
    display_format: str | None = None
    value_labels: dict[Any, str] = field(default_factory=dict)
    label: str | None = None
    storage_type: str = "double"  # pyreadstat's name for it


def get_dataset(source: SourceTable) -> Dataset | None:
    return source.origin.content if source.origin and isinstance(source.origin.content, Dataset) else None


def encode_variables(source: SourceTable, file_format: str) -> dict[str, Variable]:
    """Return the variables by name. Columns that were read from `file_format` keep their names and metadata."""
    dataset = get_dataset(source)
    stored_columns = [column for column in source.column_names if dataset and column in dataset.stored]
    is_same_format = dataset is not None and dataset.file_format == file_format
    names = _create_variable_names(source.column_names, valid_names=stored_columns if is_same_format else [])
    variables = {}
    for column in source.column_names:
        label = column if names[column] != column else ""
        if dataset and column in stored_columns:
            label = dataset.metadata.column_names_to_labels.get(column) or label
            with source.locate_errors():
                if is_same_format:
                    variable = _patch_stored_column(source, column, dataset)
                else:
                    variable = _convert_stored_column(source, column, dataset, file_format)
        else:
            variable = _encode_new_column(source, column, file_format)
        is_stored_spss_label = file_format == "sav" and is_same_format and column in stored_columns
        if not is_stored_spss_label:
            label = label[: _MAX_LABEL_LENGTH[file_format]]
        values = variable.values.astype(object).fillna("") if variable.is_text else variable.values
        variables[names[column]] = replace(variable, values=values, label=label or None)
    return variables


def _replace_labels_with_codes(values: pd.Series, categories: dict[Any, str], name: str) -> pd.Series:
    """Return the code of each label in the column `name`. Raise CellError for a label that has none."""
    if not categories:
        return values
    codes = values.astype(object).map({label: code for code, label in categories.items()})
    if len(row_indices := np.flatnonzero(codes.isna() & values.notna())):
        row_index = int(row_indices[0])
        labels = format_list(f'"{label}"' for label in categories.values())
        reason = f'"{values.iloc[row_index]}" has no code. Use one of {labels}, or write a .csv or a .parquet file.'
        raise CellError(row_index, name, reason)
    return codes


def _patch_stored_column(source: SourceTable, name: str, dataset: Dataset) -> Variable:
    """Encode only the changed cells. All others keep their stored value, missing codes included."""
    assert source.origin is not None
    row_indices = source.line_numbers - 1
    values = source.columns[name].to_series(name)
    original_values = source.origin.columns[name].select_rows(row_indices).to_series(name)
    is_unchanged = (values.astype(object) == original_values.astype(object)) | (values.isna() & original_values.isna())
    if categories := dataset.get_categories(name):
        values = _replace_labels_with_codes(values, categories, name)
    elif encoding := dataset.get_time_encoding(name):
        values = encoding.encode_values(values.dt.round("D") if encoding.is_date else values)
    stored_values = dataset.stored[name].iloc[row_indices].reset_index(drop=True)
    return Variable(
        stored_values.astype(object).where(is_unchanged, values.astype(object)).infer_objects(),
        dataset.is_text(name),
        dataset.metadata.original_variable_types[name],
        dataset.metadata.variable_value_labels.get(name, {}),
        storage_type=dataset.metadata.readstat_variable_types[name],
    )


def _convert_stored_column(source: SourceTable, name: str, dataset: Dataset, file_format: str) -> Variable:
    """Keep the codes and value labels of a column from another format. Missing codes become system missing."""
    values = source.columns[name].to_series(name)
    categories = dataset.get_categories(name)
    if not categories and (encoding := dataset.get_time_encoding(name)):
        if encoding.epoch is None:
            return Variable(values, display_format=_DURATION_FORMATS[file_format])
        return _encode_datetimes(values, file_format, encoding.is_date)
    is_text = dataset.is_text(name)
    labels = dataset.metadata.variable_value_labels.get(name, {})
    labels = {code: label for code, label in labels.items() if isinstance(code, str) == is_text}
    return Variable(_replace_labels_with_codes(values, categories, name), is_text, value_labels=labels)


def _encode_new_column(source: SourceTable, name: str, file_format: str) -> Variable:
    """Encode numbers, booleans, naive datetimes and durations as numbers, and all other types as text."""
    cells = source.columns[name]
    array = cells.to_arrow(name, source.declared_kinds.get(name))
    if pa.types.is_primitive(array.type) and not pa.types.is_time(array.type):
        values = array.to_pandas(date_as_object=False)
        if pa.types.is_boolean(array.type):
            return Variable(values.astype(float), storage_type="int8")
        if pa.types.is_floating(array.type) or (
            pa.types.is_integer(array.type) and not (values.astype(float).abs() >= _MAX_EXACT_INTEGER).any()
        ):
            return Variable(values.astype(float))
        if pa.types.is_duration(array.type):
            return Variable(values / np.timedelta64(1, "s"), display_format=_DURATION_FORMATS[file_format])
        if values.dtype.kind == "M" and values.dt.tz is None:
            return _encode_datetimes(values, file_format, pa.types.is_date(array.type))
    return Variable(pd.Series(cells.to_texts(), dtype=object), is_text=True)


def _encode_datetimes(values: pd.Series, file_format: str, is_date: bool) -> Variable:
    display_format = (_DATE_FORMATS if is_date else _DATETIME_FORMATS)[file_format]
    encoding = find_time_encoding(file_format, display_format, pd.Series(dtype=float))
    assert encoding is not None
    return Variable(encoding.encode_values(values), display_format=display_format)


def _create_variable_names(columns: list[str], valid_names: list[str]) -> dict[str, str]:
    """Map each column to a unique name that SPSS and Stata accept. `valid_names` map to themselves."""
    names = {name: name for name in valid_names}
    used_names = {name.lower() for name in valid_names}
    for column in columns:
        if column in names:
            continue
        stem = re.sub(r"[^A-Za-z0-9_]+", "_", column).strip("_")
        stem = stem if stem[:1].isalpha() and stem.lower() not in _RESERVED_NAMES else f"v{stem}"
        name = stem[:_MAX_NAME_LENGTH]
        suffix = 1
        while name.lower() in used_names:
            suffix += 1
            name = f"{stem[: _MAX_NAME_LENGTH - 1 - len(str(suffix))]}_{suffix}"
        names[column] = name
        used_names.add(name.lower())
    return names
