"""Escape text that a spreadsheet would evaluate as a formula when it opens a delimited file."""

import math
import re

from tabmend.tables.measurements import parse_measurement
from tabmend.tables.numbers import DECIMAL_MARKS, parse_number

# After a sign, a formula needs an operand. So "-", "++", "+/-" and "-/- KO" are text to a spreadsheet.
_FORMULA = re.compile(r"[ \t\r\n]*(=.|[-+@][-+@\s]*[^-+@\s/*^&;)<>%])", re.DOTALL)
_NEGATIVE_DURATION_OR_INFINITY = re.compile(r"-(\d+:\d\d:\d\d([.,]\d+)?|inf)")
ESCAPED_FORMULA = r"(?s)^'([ \t\r\n]*[-+@=].)"  # valid for both `re` and Arrow


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text`. Signed numbers and measurements are unchanged.

    >>> [escape_formula(text) for text in ("=1+1", "-ve", "-1.5", "-20 °C", "+/-")]
    ["'=1+1", "'-ve", '-1.5', '-20 °C', '+/-']
    """
    return f"'{text}" if _FORMULA.match(text) and not _is_signed_value(text.strip()) else text


def unescape_formula(text: str) -> str:
    """Invert `escape_formula`."""
    return re.sub(ESCAPED_FORMULA, r"\1", text)


def _is_signed_value(text: str) -> bool:
    measurement = parse_measurement(text) if text[0] in "+-" else None
    amount = measurement.amount if measurement else text
    is_number = any(not math.isnan(parse_number(amount, decimal)) for decimal in DECIMAL_MARKS)
    return is_number or bool(_NEGATIVE_DURATION_OR_INFINITY.fullmatch(text))
