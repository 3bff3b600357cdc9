"""Whether a spreadsheet's number format displays a value multiplied by 100."""

import math
import operator
import re
from functools import cache
from typing import NamedTuple

_BUILT_IN_PERCENT_IDS = ("9", "10")
# A quoted string, a bracketed color, locale or condition, and the character after \, _ or * are not format codes.
_TOKEN = re.compile(r'"[^"]*"?|\[[^\]]*\]|[\\_*].|.', re.DOTALL)
_CONDITION = re.compile(r"\[(<=|>=|<>|<|>|=) *(-?\d*\.?\d+)\]")
_OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "<>": operator.ne,
}


class _Section(NamedTuple):
    """The part of a number format that applies if `value <comparison> threshold` holds."""

    comparison: str
    threshold: float
    is_percent: bool


def has_percent_code(number_format: str) -> bool:
    """Return whether any section of `number_format`, a format code or a built-in id, multiplies by 100."""
    return any(section.is_percent for section in _parse_sections(number_format))


def is_shown_as_percent(number_format: str, value: float) -> bool:
    """Return whether the section of `number_format` that applies to `value` multiplies by 100."""
    for section in _parse_sections(number_format):
        if _OPERATORS[section.comparison](value, section.threshold):
            return section.is_percent
    return False


@cache
def _parse_sections(number_format: str) -> list[_Section]:
    """Return the numeric sections of `number_format`. The first whose condition holds applies."""
    section_tokens: list[list[str]] = [[]]
    for token in _TOKEN.findall("%" if number_format in _BUILT_IN_PERCENT_IDS else number_format):
        if token == ";":
            section_tokens.append([])
        else:
            section_tokens[-1].append(token)
    section_tokens = [tokens for tokens in section_tokens[:3] if "@" not in tokens]
    # By default the sections are for positive, negative and zero values, and the last also for all other values.
    default_conditions = [(">" if len(section_tokens) == 3 else ">=", 0.0), ("<", 0.0)][: len(section_tokens) - 1]
    default_conditions.append(("<", math.inf))
    sections = []
    for tokens, (comparison, threshold) in zip(section_tokens, default_conditions, strict=False):
        if condition := next(filter(None, map(_CONDITION.fullmatch, tokens)), None):
            comparison = condition[1]
            threshold = float(condition[2])
        sections.append(_Section(comparison, threshold, is_percent="%" in tokens))
    return sections
