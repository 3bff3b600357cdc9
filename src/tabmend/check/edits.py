"""Parsing an edited cell list, whose numbers and dates a spreadsheet may have reformatted."""

from dataclasses import dataclass
from typing import NoReturn

import numpy as np
import pandas as pd

from tabmend.core.errors import CellError, TabmendError
from tabmend.core.files import PathLike
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_list
from tabmend.tables.dates import detect_date_formats, parse_dates
from tabmend.tables.formula_escaping import unescape_formula
from tabmend.tables.io.read import NoRowsError, read_source
from tabmend.tables.kinds import NUMERIC_KINDS, ColumnKind, match_column_names, normalize_text
from tabmend.tables.measurements import normalize_unit, parse_measurement
from tabmend.tables.numbers import DECIMAL_MARKS, detect_decimal_marks, parse_number
from tabmend.tables.options import ReadOptions
from tabmend.tables.sentinels import ALL_REAL
from tabmend.tables.source import SourceTable
from tabmend.tables.text_cells import TextCells

NEW_VALUE_COLUMN = "new_value"
EMPTY_MARKER = "(empty)"  # the new value that makes a cell missing
_LIST_COLUMNS = ["row", "line", "column", "value", "expected", NEW_VALUE_COLUMN]
_RELATIVE_TOLERANCE = 1e-5  # a spreadsheet saves a number as displayed, which may be with six digits
_DATE_TOLERANCE = pd.Timedelta(minutes=1)  # a spreadsheet drops the seconds


@dataclass(frozen=True)
class Edits:
    changes: dict[str, pd.Series]  # as `SourceTable.with_values` takes them
    skipped_count: int  # of the entries without a new value

    def __len__(self) -> int:
        return sum(map(len, self.changes.values()))

    @property
    def changed_rows(self) -> dict[str, np.ndarray]:
        return {name: values.index.to_numpy() for name, values in self.changes.items()}


def read_edits(path: PathLike, table: SourceTable) -> Edits:
    """Return the changes to `table` that the cell list at `path` specifies."""
    try:
        # The list's columns mix numbers, dates and text, so each entry is parsed later, by the kind of its column.
        cell_list = read_source(path, ReadOptions(decimal=".", all_rows=True, real=[ALL_REAL]))
    except NoRowsError:
        return Edits({}, 0)
    return parse_edits(cell_list, table, first_row_number=1)


def parse_edits(cell_list: SourceTable, table: SourceTable, first_row_number: int) -> Edits:
    """Return the changes that `cell_list` specifies. Raise an error if any entry does not match `table`."""
    with cell_list.locate_errors():
        all_entries = _read_entries(cell_list)
        entries = all_entries[all_entries[NEW_VALUE_COLUMN] != ""]
        entries = entries.assign(
            row=_resolve_rows(entries, table, first_row_number), column=_resolve_columns(entries, table)
        )
        _validate_target_cells(entries, table)
        decimal_marks, _ = detect_decimal_marks(all_entries[["value", "expected", NEW_VALUE_COLUMN]].to_numpy().ravel())
        if not decimal_marks:
            decimal_marks = {table.cell_format.decimal if _is_text_file(cell_list) else "."}
        changes = {
            str(name): _ColumnEditParser(table, str(name), column_entries, decimal_marks).parse_new_values()
            for name, column_entries in entries.groupby("column")
        }
        return Edits(changes, skipped_count=len(all_entries) - len(entries))


def _is_text_file(source: SourceTable) -> bool:
    columns = source.columns.values()
    is_workbook = any(isinstance(cells, TextCells) and cells.workbook_values is not None for cells in columns)
    return bool(source.file_name) and not is_workbook


def _read_entries(cell_list: SourceTable) -> pd.DataFrame:
    """Return `_LIST_COLUMNS` as stripped text. Optional columns that are absent are empty."""
    matches = dict(zip(_LIST_COLUMNS, match_column_names(_LIST_COLUMNS, cell_list.column_names), strict=True))
    if not (matches["column"] and matches[NEW_VALUE_COLUMN] and (matches["row"] or matches["line"])):
        raise TabmendError(
            f"a cell list needs the columns row, column and {NEW_VALUE_COLUMN}. "
            f"Edit the list in {format_parameter('cells')}."
        )
    columns = {}
    for name, match in matches.items():
        texts = cell_list.columns[match].to_texts() if match else [""] * len(cell_list)
        columns[name] = [unescape_formula(text).strip() for text in texts]
    return pd.DataFrame(columns)


def _resolve_rows(entries: pd.DataFrame, table: SourceTable, first_row_number: int) -> list[int]:
    """Return each entry's row index in `table`, from its row number or else from its line number."""
    row_index_by_line = {line: row_index for row_index, line in enumerate(table.line_numbers.tolist())}
    row_indices = []
    for entry_index, row_text, line_text in zip(entries.index, entries["row"], entries["line"], strict=True):
        line = parse_number(line_text)
        row_index = parse_number(row_text) - first_row_number if row_text else row_index_by_line.get(line, -1)
        if not (0 <= row_index < len(table) and row_index % 1 == 0):
            key_column = "row" if row_text else "line"
            reason = f'the table has no {key_column} "{row_text or line_text}". Correct it, or delete the entry.'
            raise CellError(entry_index, key_column, reason)
        actual_line = table.line_numbers[int(row_index)]
        if line_text and actual_line != line:
            reason = f"row {row_text} is on line {actual_line}, not {line_text}. Pass the table that was checked."
            raise CellError(entry_index, "line", reason)
        row_indices.append(int(row_index))
    return row_indices


def _resolve_columns(entries: pd.DataFrame, table: SourceTable) -> list[str | None]:
    names = match_column_names(entries["column"], table.column_names)
    for entry_index, requested_name, name in zip(entries.index, entries["column"], names, strict=True):
        if name is None:
            reason = f'the table has no column "{requested_name}". Choose from: {format_list(table.column_names, 8)}.'
            raise CellError(entry_index, "column", reason)
    return names


def _validate_target_cells(entries: pd.DataFrame, table: SourceTable) -> None:
    if (duplicate_mask := entries.duplicated(["row", "column"])).any():
        raise CellError(int(duplicate_mask.idxmax()), "column", "this cell is listed twice. Delete one of the entries.")
    for entry_index, row_index, name in zip(entries.index, entries["row"], entries["column"], strict=True):
        if table.get_read_only_mask(name)[row_index]:
            location = table.format_cell_location(row_index, name)
            reason = f"{location} is computed by a formula, which is never overwritten."
            raise CellError(entry_index, NEW_VALUE_COLUMN, f"{reason} Correct its inputs, or write a .csv.")


@dataclass(frozen=True)
class _ColumnEditParser:
    """Parses the `entries` for the column `name` of `table`."""

    table: SourceTable
    name: str
    entries: pd.DataFrame
    decimal_marks: set[str]  # that the list may use

    def parse_new_values(self) -> pd.Series:
        """Return the new values, indexed by row index, after verifying the listed old values."""
        cells = self.table.columns[self.name]
        row_indices = self.entries["row"].to_numpy()
        kind = self.table.declared_kinds.get(self.name) or cells.distinct.infer_kind(self.name)
        texts = self.entries[NEW_VALUE_COLUMN]
        texts = texts.mask(texts.map(normalize_text) == EMPTY_MARKER, "")
        if kind is ColumnKind.DATE:
            return self._parse_dates(texts).set_axis(row_indices)
        actual_texts = cells.to_texts()[row_indices]
        for (entry_index, listed_text), actual_text in zip(self.entries["value"].items(), actual_texts, strict=True):
            if listed_text and not _is_same_value(listed_text, actual_text):
                self._raise_value_mismatch(entry_index)
        dtype_kind = cells.to_series(self.name).dtype.kind
        if kind in NUMERIC_KINDS or dtype_kind in "fiu":
            numbers = [self._parse_number(index, text) if text else np.nan for index, text in texts.items()]
            return pd.Series(numbers, row_indices)
        if dtype_kind == "b":
            return pd.Series([self._parse_boolean(index, text) for index, text in texts.items()], row_indices)
        return pd.Series([text or None for text in texts], row_indices, dtype=object)

    def _raise_value_mismatch(self, entry_index: int) -> NoReturn:
        row_index, listed_text = self.entries.loc[entry_index, ["row", "value"]]
        location = self.table.format_row_location(row_index)
        actual_text = self.table.columns[self.name].to_texts()[row_index]
        reason = f'{location} of the table holds "{actual_text}" in "{self.name}", not "{listed_text}".'
        remedy = "Pass the table that was checked, or clear this value if a spreadsheet changed it."
        raise CellError(entry_index, "value", f"{reason} {remedy}")

    def _parse_number(self, entry_index: int, text: str) -> float:
        amount, unit = parse_measurement(text) or (text, "")
        if unit not in ("", "%") and normalize_unit(unit) not in self._collect_units():
            reason = f'"{text}" is not in the unit of "{self.name}". Write the number without a unit.'
            raise CellError(entry_index, NEW_VALUE_COLUMN, reason)
        number_by_mark = {mark: number for mark in DECIMAL_MARKS if np.isfinite(number := parse_number(amount, mark))}
        if not number_by_mark:
            reason = f'"{text}" is not a number. Correct it, or write {EMPTY_MARKER} for a missing value.'
            raise CellError(entry_index, NEW_VALUE_COLUMN, reason)
        marks = self.decimal_marks.intersection(number_by_mark) or number_by_mark
        numbers = {number_by_mark[mark] for mark in marks}
        if len(numbers) > 1:
            reason = f'"{text}" is ambiguous, since the list uses both decimal marks. Use one throughout.'
            raise CellError(entry_index, NEW_VALUE_COLUMN, reason)
        return numbers.pop()

    def _collect_units(self) -> set[str]:
        measurements = map(parse_measurement, self.table.columns[self.name].distinct.stripped)
        return {normalize_unit(measurement.unit) for measurement in measurements if measurement}

    def _parse_boolean(self, entry_index: int, text: str) -> bool:
        if normalize_text(text) not in ("true", "false"):
            reason = f'"{text or EMPTY_MARKER}" is not valid in the boolean column "{self.name}". Write true or false.'
            raise CellError(entry_index, NEW_VALUE_COLUMN, reason)
        return normalize_text(text) == "true"

    def _parse_dates(self, texts: pd.Series) -> pd.Series:
        """Parse `texts` in each order of day and month under which the listed old values match the table."""
        listed_texts = self.entries["value"]
        column_dates = self.table.columns[self.name].to_series(self.name, ColumnKind.DATE).dt.tz_localize(None)
        actual_dates = column_dates.to_numpy()[self.entries["row"]]
        candidates = []
        for date_order in ("dmy", "mdy"):
            differences = (_parse_each_date(listed_texts, date_order) - actual_dates).abs()
            mismatch_mask = (listed_texts != "") & ~(differences < _DATE_TOLERANCE)
            if not mismatch_mask.any():
                candidates.append(_parse_each_date(texts, date_order))
        if not candidates:
            self._raise_value_mismatch(mismatch_mask.idxmax())
        invalid_mask = (texts != "") & (candidates[0] != candidates[-1])  # NaT differs from itself
        if invalid_mask.any():
            entry_index = int(invalid_mask.idxmax())
            reason = f'"{texts[entry_index]}" is not an unambiguous date. Write it with the year first: 2026-04-03.'
            raise CellError(entry_index, NEW_VALUE_COLUMN, reason)
        return candidates[0]


def _is_same_value(listed_text: str, actual_text: str) -> bool:
    listed_numbers = np.array([parse_number(listed_text.strip(), mark) for mark in DECIMAL_MARKS])
    actual_numbers = np.array([parse_number(actual_text.strip(), mark) for mark in DECIMAL_MARKS])
    is_close = np.isclose(listed_numbers[:, None], actual_numbers, rtol=_RELATIVE_TOLERANCE, atol=0).any()
    return bool(is_close) or normalize_text(listed_text) == normalize_text(actual_text)


def _parse_each_date(texts: pd.Series, date_order: str) -> pd.Series:
    """Parse each text in its own format, with NaT if it has none."""
    dates = []
    for text in texts:
        date_formats = detect_date_formats([text], date_order)
        dates.append(parse_dates([text], date_formats[0])[0] if date_formats else None)
    return pd.Series(dates, texts.index, dtype="M8[us]")
