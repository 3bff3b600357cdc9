"""Conversion to the values that a workbook stores without loss."""

import datetime
import math
from decimal import Decimal
from typing import Any

import numpy as np

MAX_ROW_COUNT = 1_048_576
MAX_COLUMN_COUNT = 16_384
HIGHLIGHT_COLOR = "FFE699"
# The 1900 date system includes a 29 February 1900 that other programs lack.
MIN_DATE_1900 = datetime.date(1900, 3, 1)
# In the 1904 date system, a serial number below 1 is read as a time of day.
MIN_DATE_1904 = datetime.date(1904, 1, 2)
_MAX_EXACT_INTEGER = 2**53


def to_cell_value(value: Any, min_date: datetime.date = MIN_DATE_1900) -> Any:
    """Return `value` as a float, boolean, date, time or duration, or as text if a workbook would alter it."""
    if type(value) is float and math.isfinite(value):  # fast path
        return value
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | bool | datetime.time | datetime.timedelta):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, int | Decimal):
        is_exact = abs(float(value)) < _MAX_EXACT_INTEGER and Decimal(repr(float(value))) == value
        return float(value) if is_exact else str(value)
    if isinstance(value, datetime.datetime):
        has_submilliseconds = value.microsecond % 1000 or getattr(value, "nanosecond", 0)
        if value.tzinfo is not None or has_submilliseconds:
            return str(value)
        if value.time() != datetime.time():
            return value if value.date() >= min_date else str(value)
        value = value.date()
    return value if isinstance(value, datetime.date) and value >= min_date else str(value)


def get_format_code(value: Any, is_percent: bool) -> str:
    """Return the number format for a result of `to_cell_value`."""
    if isinstance(value, float):
        return "0.0#%" if is_percent else "General"
    if isinstance(value, datetime.datetime | datetime.time):
        date_code = "yyyy-mm-dd " if isinstance(value, datetime.datetime) else ""
        return f"{date_code}h:mm:ss{'.000' if value.microsecond else ''}"
    if isinstance(value, datetime.date | datetime.timedelta):
        return "yyyy-mm-dd" if isinstance(value, datetime.date) else "[h]:mm:ss"
    return "General"
