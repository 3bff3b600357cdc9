"""Writing an .xlsx file: a patched copy of the input workbook if there is one, otherwise a new workbook."""

import datetime
import io
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

# Other formats need neither these nor lxml and openpyxl, which are slow to import.
lazy import xlsxwriter

from tabmend.core.errors import TabmendError
from tabmend.tables.io.interfaces import Highlights
from tabmend.tables.io.workbook.reader import Workbook
from tabmend.tables.io.workbook.values import (
    HIGHLIGHT_COLOR,
    MAX_COLUMN_COUNT,
    MAX_ROW_COUNT,
    get_format_code,
    to_cell_value,
)
from tabmend.tables.source import SourceTable, concatenate_batches
lazy from tabmend.tables.io.workbook.patch import patch_workbook

_MAX_CELL_LENGTH = 32_767
_MIN_COLUMN_WIDTH = 9  # in a narrower column, a date is displayed as ####
_MAX_COLUMN_WIDTH = 26


class _RoundTripFloat(float):
    """A float that is formatted with all its digits. XlsxWriter writes 16, and some values need 17."""

    def __format__(self, spec: str) -> str:
        return repr(float(self)).removesuffix(".0")


def write_xlsx(batches: Iterator[SourceTable], path: Path, file_name: str, highlights: Highlights) -> None:
    source = concatenate_batches(list(batches))
    origin = source.get_intact_origin()
    if origin is not None and isinstance(origin.content, Workbook) and source.transposition is None:
        path.write_bytes(patch_workbook(source, origin, highlights))
    else:
        path.write_bytes(_create_workbook(source, file_name, highlights))


def _create_workbook(source: SourceTable, file_name: str, highlights: Highlights) -> bytes:
    """Return a workbook with one sheet. Text is never stored as a formula."""
    max_lengths = [max(map(len, [name, *cells.distinct.texts])) for name, cells in source.columns.items()]
    if len(source) >= MAX_ROW_COUNT or len(max_lengths) > MAX_COLUMN_COUNT or max(max_lengths) > _MAX_CELL_LENGTH:
        raise TabmendError(
            f"{file_name}: Excel allows {MAX_ROW_COUNT:,} rows, {MAX_COLUMN_COUNT:,} columns and "
            f"{_MAX_CELL_LENGTH:,} characters in a cell. Write a .csv."
        )
    buffer = io.BytesIO()
    workbook = xlsxwriter.Workbook(buffer, {"in_memory": True, "use_zip64": True})
    sheet = workbook.add_worksheet("table")
    sheet.freeze_panes(1, 0)

    @cache
    def get_style(format_code: str, is_highlighted: bool) -> Any:
        fill = {"bg_color": f"#{HIGHLIGHT_COLOR}"} if is_highlighted else {}
        return workbook.add_format({"num_format": format_code} | fill)

    for column, (name, cells) in enumerate(source.columns.items()):
        width = min(max(max_lengths[column] + 2, _MIN_COLUMN_WIDTH), _MAX_COLUMN_WIDTH)
        sheet.set_column(column, column, width)
        _write_cell(sheet, 0, column, source.original_headers.get(name, name), None)
        values, percent_mask = cells.to_workbook_values(name, source.declared_kinds.get(name))
        highlight_mask = np.isin(np.arange(len(source)), highlights.get(name, ()))
        entries = zip(map(to_cell_value, values), percent_mask.tolist(), highlight_mask.tolist(), strict=True)
        for row, (value, is_percent, is_highlighted) in enumerate(entries, 1):
            _write_cell(sheet, row, column, value, get_style(get_format_code(value, is_percent), is_highlighted))
    workbook.close()
    return buffer.getvalue()


def _write_cell(sheet: Any, row: int, column: int, value: Any, style: Any) -> None:
    if isinstance(value, float):
        sheet.write_number(row, column, _RoundTripFloat(value), style)
    elif isinstance(value, bool):
        sheet.write_boolean(row, column, value, style)
    elif isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        sheet.write_datetime(row, column, value, style)
    elif value and value.startswith("<r>") and value.endswith("</r>"):
        # XlsxWriter treats such text as rich text markup, unless it is passed in fragments.
        sheet.write_rich_string(row, column, value[0], value[1], value[2:], *filter(None, [style]))
    elif value:
        sheet.write_string(row, column, value, style)
