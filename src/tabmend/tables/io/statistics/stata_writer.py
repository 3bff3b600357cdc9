"""Write Stata .dta files with pandas. pyreadstat's writer has no byte, int or float storage type."""

from collections.abc import Iterator
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import pandas as pd
from pandas.io.stata import StataWriterUTF8

from tabmend.core.errors import TabmendError
from tabmend.tables.io.interfaces import Highlights
from tabmend.tables.io.statistics.variables import Variable, encode_variables, get_dataset
from tabmend.tables.source import SourceTable, concatenate_batches

_INTEGER_RANGES = {"int8": (-127, 100), "int16": (-32_767, 32_740), "int32": (-2_147_483_647, 2_147_483_620)}
# The stored number of each extended missing value, .a to .z, by dtype.
_MISSING_CODES = {
    dtype: {letter: system_missing + step * position for position, letter in enumerate(ascii_lowercase, 1)}
    for dtype, system_missing, step in [
        *((dtype, maximum + 1, 1) for dtype, (_, maximum) in _INTEGER_RANGES.items()),
        ("float32", 2.0**127, 2.0**115),
        ("float64", 2.0**1023, 2.0**1011),
    ]
}


class _StataWriter(StataWriterUTF8):
    """Writes release 118; or 119 above 32,767 variables, which only Stata/MP opens."""

    def _check_column_names(self, data: pd.DataFrame) -> pd.DataFrame:
        """Skip pandas' renaming, which also changes valid names such as `case` and `class`."""
        return data


def write_stata(batches: Iterator[SourceTable], path: Path, file_name: str, highlights: Highlights) -> None:
    source = concatenate_batches(list(batches))
    dataset = get_dataset(source)
    variables = encode_variables(source, "dta")
    try:
        writer = _StataWriter(
            path,
            pd.DataFrame({name: _cast_to_storage_type(variable) for name, variable in variables.items()}),
            write_index=False,
            compression=None,
            data_label=dataset and dataset.metadata.file_label,
            variable_labels={name: variable.label or "" for name, variable in variables.items()},
            value_labels={name: labels for name, variable in variables.items() if (labels := _encode_labels(variable))},
        )
        # The constructor has no parameter for display formats, and rejects the codes of extended missing values.
        for index, (name, variable) in enumerate(variables.items()):
            writer.fmtlist[index] = variable.display_format or writer.fmtlist[index]
            if not variable.is_text and variable.values.dtype.kind == "O":
                dtype = writer.data[name].dtype
                codes = variable.values.map(_MISSING_CODES[dtype.name])
                writer.data[name] = codes.fillna(writer.data[name]).astype(dtype)
        writer.write_file()
    except ValueError as error:
        raise TabmendError(f"{file_name}: cannot be written ({error}). Write a .csv or a .parquet file.") from None


def _cast_to_storage_type(variable: Variable) -> pd.Series:
    """Return the values in `variable.storage_type`, or in the next wider type that holds all of them."""
    if variable.is_text:
        return variable.values
    numbers = pd.to_numeric(variable.values, errors="coerce").astype(float)
    if variable.storage_type == "float":
        return numbers.astype(np.float32)
    if variable.storage_type in _INTEGER_RANGES and (numbers.dropna() % 1 == 0).all():
        _, stored_maximum = _INTEGER_RANGES[variable.storage_type]
        for dtype, (minimum, maximum) in _INTEGER_RANGES.items():
            if maximum >= stored_maximum and numbers.dropna().between(minimum, maximum).all():
                return numbers.astype(dtype.capitalize())  # pandas' nullable integer type
    return numbers


def _encode_labels(variable: Variable) -> dict[float, str]:
    """Return the value labels by integer code. Stata labels neither strings nor fractions."""
    labels = {_MISSING_CODES["int32"].get(code, code): label for code, label in variable.value_labels.items()}
    if variable.is_text or not all(code % 1 == 0 and abs(code) < 2**31 for code in labels):
        return {}
    return {int(code): label for code, label in labels.items()}
