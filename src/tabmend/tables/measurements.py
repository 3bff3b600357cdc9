"""Parsing numbers with a unit, an uncertainty or a footnote mark: `6.9 ± 0.1`, `12.5 mg`, `3×10⁻⁵`, `~40`, `7.2*`."""

import re
import unicodedata
from typing import NamedTuple

# Units are listed, since accepting any letters would parse the labels 3rd, 2B and 1a as measurements.
_UNIT_SYMBOL = (
    r"(?i:[kmμunp]?g|mcg|[dcmμun]l|[kcmμunp]m|[mμunp]?mol|meq|[kmgh]?pa|m?bar|psi|atm|mmhg|kgf|kp|kn|mn|cps?|cst|k?da"
    r"|k?cal|[km]j|kw|[mk]v|[km]?hz|rpm|bpm|pp[mb]|phr|iu|cfu|lbs?|oz|ft|[mμun]s|secs?|seconds?|mins?|minutes?|hrs?"
    r"|hours?|days?|wks?|weeks?|months?|yrs?|years?|(?:milli|micro|kilo)?grams?|[°º] ?[cf]?|deg ?[cf]?)"
    r"|(?i:wt|vol|mol|at)?\.? ?%(?: ?\(?(?:[wvm]/[wvm]|wt|RH)\)?)?|[wvm]/[wvm]|[hsdmlLMNKJVWUCÅ]"
)
_UNIT_POWER = r"(?:\^?[-−]?[123])?"
_UNIT = rf"(?:1/)?(?:{_UNIT_SYMBOL}){_UNIT_POWER}(?:[/·.* ](?:100 ?)?(?:{_UNIT_SYMBOL}){_UNIT_POWER}){{0,3}}\.?"
_NUMBER = r"[+\-−–]?[\d.,]*\d(?:[eE][+-]?\d+)?"
_AMOUNT = rf"(?:[<>≤≥]=? ?)?{_NUMBER}(?: ?(?:-|–|to) ?{_NUMBER})?"
_UNCERTAINTY = rf"(?: ?{_UNIT})? ?(?:±|\+ ?/? ?[-−]) ?{_NUMBER}%??"
_MEASUREMENT_PATTERN = re.compile(
    rf"(?:[~≈] ?|ca\.? |approx\.? )?(?:\((?=.*±.*\d\)))?(?P<amount>{_AMOUNT})"
    rf"(?:(?P<uncertainty>{_UNCERTAINTY}\)?)| \(±? ?{_NUMBER}\))?"
    # A single capital letter directly after a number is more often a label than a unit: 5K, 2L.
    rf"(?:(?: |(?![A-Z]$))(?P<unit>{_UNIT}))?"
    r"(?: ?\(n ?= ?\d+\))?(?: ?[*†‡]+)?(?(uncertainty)(?: ?[a-fA-F]{1,3})?)"
)
_UNIT_ONLY_PATTERN = re.compile(rf"(?:in )?(?:{_UNIT})|[(\[].{{1,20}}[)\]]")
_UNIT_BEFORE_UNCERTAINTY_PATTERN = re.compile(rf" ?({_UNIT}) ?[±+]")
_NUMERIC_PREFIX_PATTERN = re.compile(r"[~≈<>≤≥=(+\-−–., ]*\d|ca\b|approx")
_POWER_OF_TEN_PATTERN = re.compile(r"(?<=\d) ?(?:[×x*·] ?10\^\(?([-−–+]?\d+)\)?|[×x*·] ?10([-−–]\d+))")
_SUPERSCRIPT_EXPONENT_PATTERN = re.compile("(?<=10)(?=[⁰¹²³⁴-⁹])")
_MAX_TEXT_LENGTH = 50
_UNIT_BY_ALIAS = {
    "sec": "s",
    "second": "s",
    "minute": "min",
    "hr": "h",
    "hour": "h",
    "day": "d",
    "mcg": "ug",
    "gram": "g",
}


class Measurement(NamedTuple):
    amount: str  # the text of a number or of bounds
    unit: str  # empty if there is none


def parse_measurement(text: str) -> Measurement | None:
    """Return the amount and the unit in the stripped `text`, or None if it is not a measurement.

    >>> parse_measurement("6.9 +/- 0.1 kP"), parse_measurement("3rd")
    (Measurement(amount='6.9', unit='kP'), None)
    """
    if len(text) > _MAX_TEXT_LENGTH or not _NUMERIC_PREFIX_PATTERN.match(text):
        return None
    match = _MEASUREMENT_PATTERN.fullmatch(_POWER_OF_TEN_PATTERN.sub(_format_exponent, _normalize_symbols(text)))
    if match is None:
        return None
    leading_unit = _UNIT_BEFORE_UNCERTAINTY_PATTERN.match(match["uncertainty"] or "")
    return Measurement(match["amount"], leading_unit[1] if leading_unit else match["unit"] or "")


def is_unit(text: str) -> bool:
    """Return whether `text` is a unit and nothing else. Any short text in brackets counts as one."""
    return len(text) <= _MAX_TEXT_LENGTH and _UNIT_ONLY_PATTERN.fullmatch(_normalize_symbols(text)) is not None


def normalize_unit(unit: str) -> str:
    """Return a key that is equal for all spellings of one unit: mL and ml, µg and ug, day and days."""
    key = re.sub(r"[ .^()°]", "", unit.lower()).replace("μ", "u")
    if len(key) > 2:
        key = key.removesuffix("s")
    return _UNIT_BY_ALIAS.get(key, key)


def _format_exponent(match: re.Match[str]) -> str:
    return "e" + re.sub("[−–]", "-", match[1] or match[2])


def _normalize_symbols(text: str) -> str:
    if not text.isascii():  # NFKC alone would turn 10³ into 103
        text = unicodedata.normalize("NFKC", _SUPERSCRIPT_EXPONENT_PATTERN.sub("^", text).replace("º", "°"))
    return " ".join(text.split())
