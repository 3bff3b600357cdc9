"""Write SPSS .sav files with pyreadstat."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from tabmend.core.errors import TabmendError
from tabmend.tables.io.interfaces import Highlights
from tabmend.tables.io.statistics.reader import import_pyreadstat
from tabmend.tables.io.statistics.variables import encode_variables, get_dataset
from tabmend.tables.source import SourceTable, concatenate_batches


def write_spss(batches: Iterator[SourceTable], path: Path, file_name: str, highlights: Highlights) -> None:
    pyreadstat = import_pyreadstat(file_name)
    source = concatenate_batches(list(batches))
    variables = encode_variables(source, "sav")
    arguments: dict[str, Any] = {
        "column_labels": [variable.label for variable in variables.values()],
        "variable_value_labels": {name: variable.value_labels for name, variable in variables.items()},
        # The format of a string variable is its width, which an imputed value may exceed.
        "variable_format": {
            name: variable.display_format for name, variable in variables.items() if not variable.is_text
        },
    }
    if dataset := get_dataset(source):
        metadata = dataset.metadata
        arguments |= {"file_label": metadata.file_label or "", "note": metadata.notes}
        if dataset.file_format == "sav":
            arguments |= {
                "missing_ranges": metadata.missing_ranges,
                "variable_measure": metadata.variable_measure,
                "variable_display_width": metadata.variable_display_width,
            }
    frame = pd.DataFrame({name: variable.values for name, variable in variables.items()})
    frame = frame.astype({name: float for name, variable in variables.items() if not variable.is_text})
    try:
        with warnings.catch_warnings(action="ignore"):
            pyreadstat.write_sav(frame, str(path), **arguments)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise TabmendError(f"{file_name}: cannot be written ({error}). Write a .csv or a .parquet file.") from None
