"""Converting the values of a sheet to text cells."""

import datetime
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from python_calamine import CellError

from tabmend.tables.cells import Cells
from tabmend.tables.numbers import format_number
from tabmend.tables.text_cells import TextCells


def format_value(value: Any) -> str:
    if isinstance(value, float):
        return format_number(value)
    if isinstance(value, datetime.date):
        return str(value).removesuffix(" 00:00:00")
    return value.value if isinstance(value, CellError) else str(value)


def create_cells(column: np.ndarray, is_percent: np.ndarray) -> TextCells:
    """Return the values of `column` with their displayed text. `is_percent` marks numbers shown multiplied by 100."""
    values = column.copy()
    value_types = set(map(type, values))
    if CellError in value_types:
        values[:] = [value.value if isinstance(value, CellError) else value for value in values]
    # Each distinct value is formatted once, unless there are booleans, which equal 0 and 1.
    if bool in value_types:
        codes = np.arange(len(values))
        distinct_values = values
    else:
        codes, distinct_values = pd.factorize(values)
    texts = np.array([format_value(value) for value in distinct_values], dtype=object)[codes]
    texts[is_percent] = _format_percentages(values[is_percent])
    return replace(TextCells.from_texts(texts), workbook_values=values)


def is_numeric_value(value: Any) -> bool:
    return type(value) in (int, float)


def _format_percentages(fractions: np.ndarray) -> list[str]:
    return [f"{fraction * 100:.15g}%" for fraction in fractions]


def restore_percent_formats(cells: Cells) -> Cells:
    """In a column with 50%, read an unformatted 0.4 as 40%. An unformatted 40 already means 40%."""
    if not isinstance(cells, TextCells) or cells.workbook_values is None or b"%" not in cells.to_bytes():
        return cells
    is_numeric = np.array([is_numeric_value(value) and value != 0 for value in cells.workbook_values], dtype=bool)
    is_percent = pc.ends_with(cells.strings, "%").to_numpy(zero_copy_only=False)
    percent_numbers = np.abs(cells.workbook_values[is_numeric & is_percent].astype(float))
    unformatted_numbers = np.abs(cells.workbook_values[is_numeric & ~is_percent].astype(float))
    if not (len(percent_numbers) and len(unformatted_numbers)):
        return cells
    repeats_percentages = np.isin(unformatted_numbers, percent_numbers).mean() >= 0.5
    # 10 is the geometric mean of the two possible factors, 1 and 100.
    if not repeats_percentages and np.median(unformatted_numbers) >= 10 * np.median(percent_numbers):
        return cells
    row_indices = [row for row, value in enumerate(cells.workbook_values) if is_numeric_value(value)]
    texts = cells.to_texts()
    texts[row_indices] = _format_percentages(cells.workbook_values[row_indices])
    return replace(cells, strings=TextCells.from_texts(texts).strings)
