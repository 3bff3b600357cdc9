"""Read SPSS, Stata and SAS files with pyreadstat. Labels replace codes, and missing codes become missing values."""

import io
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from tabmend.core.errors import TabmendError
from tabmend.core.extras import import_optional
from tabmend.core.parameters import format_parameter
from tabmend.tables.distinct_texts import CellFormat
from tabmend.tables.io.statistics.times import TimeEncoding, find_time_encoding
from tabmend.tables.io.streams import read_all_bytes
from tabmend.tables.options import ReadOptions
from tabmend.tables.source import Origin, SourceTable
from tabmend.tables.typed_cells import DurationCells, SeriesCells


@dataclass(frozen=True, eq=False)
class Dataset:
    """A file's stored values and metadata. Codes, dates and durations are not decoded."""

    file_format: str  # the suffix of pyreadstat's reader function
    stored: pd.DataFrame
    metadata: Any

    def is_text(self, name: str) -> bool:
        return self.metadata.readstat_variable_types[name] == "string"

    def get_missing_mask(self, name: str) -> pd.Series:
        values = self.stored[name]
        missing_mask = values.isna() | values.isin(["", *self.metadata.missing_user_values.get(name, ())])
        for bounds in self.metadata.missing_ranges.get(name, ()):
            missing_mask |= values.between(bounds["lo"], bounds["hi"])
        return missing_mask

    def get_valid_values(self, name: str) -> pd.Series:
        """Return the stored values, with NaN for missing codes."""
        values = self.stored[name].mask(self.get_missing_mask(name))
        return values.astype(object) if self.is_text(name) else pd.to_numeric(values)

    def get_categories(self, name: str) -> dict[Any, str]:
        """Return the label of each valid code, sorted by code; empty if any valid value has no label."""
        values = self.stored[name]
        missing_mask = self.get_missing_mask(name)
        missing_codes = set(values[missing_mask].dropna()) | set(self.metadata.missing_user_values.get(name, ()))
        missing_ranges = self.metadata.missing_ranges.get(name, ())
        labels = {
            code: label
            for code, label in self.metadata.variable_value_labels.get(name, {}).items()
            if isinstance(code, str) == self.is_text(name)
            and code not in missing_codes
            and not any(bounds["lo"] <= code <= bounds["hi"] for bounds in missing_ranges)
        }
        if not set(values[~missing_mask]) <= labels.keys():
            return {}
        are_distinct = len(set(labels.values())) == len(labels)
        return {code: labels[code] if are_distinct else f"{labels[code]} ({code})" for code in sorted(labels)}

    def get_time_encoding(self, name: str) -> TimeEncoding | None:
        if self.is_text(name):
            return None
        display_format = self.metadata.original_variable_types[name] or ""
        return find_time_encoding(self.file_format, display_format, self.get_valid_values(name))

    def decode_column(self, name: str, cell_format: CellFormat) -> SeriesCells:
        values = cell_format.mask_missing(self.get_valid_values(name))
        if categories := self.get_categories(name):
            dtype = pd.CategoricalDtype(
                [label for label in categories.values() if label not in cell_format.missing_markers]
            )
            values = cell_format.mask_missing(values.map(categories).astype(object)).astype(dtype)
        elif encoding := self.get_time_encoding(name):
            cells_class = DurationCells if encoding.epoch is None else SeriesCells
            return cells_class(encoding.decode_numbers(values), cell_format)
        elif self.is_text(name):
            values = values.where(values.notna(), None)
        elif self.metadata.readstat_variable_types[name] == "float":
            values = values.astype(np.float32)
        return SeriesCells(values, cell_format)


def import_pyreadstat(file_name: str) -> Any:
    return import_optional("pyreadstat", "statistics", file_name)


def read_statistics(
    file_format: str, stream: IO[bytes], file_name: str, options: ReadOptions, batch_size: int | None
) -> Iterator[SourceTable]:
    pyreadstat = import_pyreadstat(file_name)
    content = read_all_bytes(stream, file_name)
    # pyreadstat's own conversion wraps durations at 24 hours, and converts missing codes to dates.
    arguments: dict[str, Any] = {"disable_datetime_conversion": True}
    if file_format != "por" and options.encoding:
        arguments["encoding"] = options.encoding
    if file_format not in ("por", "xport"):
        arguments["user_missing"] = True
    try:
        with warnings.catch_warnings(action="ignore"):
            stored, metadata = getattr(pyreadstat, f"read_{file_format}")(io.BytesIO(content), **arguments)
            if file_format in ("sas7bdat", "xport"):
                _add_catalog_labels(pyreadstat, Path(file_name), metadata)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as error:
        raise TabmendError(
            f"{file_name}: this is not a valid data set ({error}). "
            f"Save it again, or specify its encoding with {format_parameter('encoding')}."
        ) from None
    dataset = Dataset(file_format, stored, metadata)
    cell_format = CellFormat(".", options.dates, frozenset(options.missing))
    columns = {name: dataset.decode_column(name, cell_format) for name in stored.columns}
    line_numbers = np.arange(len(stored)) + 1
    source = SourceTable(
        {**columns}, line_numbers, file_name, cell_format=cell_format, origin=Origin(dataset, columns, line_numbers)
    )
    yield source.with_declared_kinds(options.type)


def _add_catalog_labels(pyreadstat: Any, path: Path, metadata: Any) -> None:
    """Set the value labels in `metadata` from the SAS catalog in the directory of `path`, if there is one."""
    for catalog_path in (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat")):
        if catalog_path.is_file():
            _, catalog = pyreadstat.read_sas7bcat(str(catalog_path))
            labels_by_format = {_strip_width(sas_format): labels for sas_format, labels in catalog.value_labels.items()}
            metadata.variable_value_labels = {
                name: labels
                for name, sas_format in metadata.original_variable_types.items()
                if (labels := labels_by_format.get(_strip_width(sas_format or "")))
            }
            return


def _strip_width(sas_format: str) -> str:
    """Return `$SEX` for both `$SEX8.` and `$SEX.`."""
    return sas_format.rstrip("0123456789.")
