"""The affine conversions that undo a data-entry error: decimal shifts, and conversions between units."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tabmend.check.detections import DECIMAL_SHIFT_FACTORS, Cause
from tabmend.tables.kinds import normalize_text


class Conversion(NamedTuple):
    factor: float
    offset: float
    cause: Cause
    reason: str
    prior: float  # approximately, the fraction of errors that it explains
    is_clinical: bool = False

    def convert_values[T: (float, np.ndarray)](self, values: T) -> T:
        """Return the correct values for the erroneous `values`."""
        return values * self.factor + self.offset


class _UnitPair(NamedTuple):
    """Two units of one quantity. Some known factor would fit any outlier, so the column's name must match."""

    name_pattern: str
    first_unit: str
    second_unit: str
    factor: float  # from the first unit to the second
    first_median_range: tuple[float, float] = (-np.inf, np.inf)  # that is plausible for a column in the first unit
    second_median_range: tuple[float, float] = (-np.inf, np.inf)
    offset: float = 0.0


_EMPTY_RANGE = (0, 0)
_CLINICAL_UNITS = [
    _UnitPair(r"gluc|gluk|\b(glu|glc|fbs|fpg|fbg)\b|blood sugar", "mmol/L", "mg/dL", 18.016, (2, 25), (40, 450)),
    _UnitPair(r"chol|\b(hdl|ldl)", "mmol/L", "mg/dL", 38.67, (0.5, 12), (20, 460)),
    _UnitPair(r"\btrig|\btg\b", "mmol/L", "mg/dL", 88.57, (0.3, 10), (30, 900)),
    _UnitPair(r"\b[ck]rea(t|tinine?)?\b|\bscr\b", "mg/dL", "µmol/L", 88.42, (0.2, 12), (18, 1100)),
    _UnitPair(r"\bt?bili", "mg/dL", "µmol/L", 17.1, (0.1, 15), (4, 260)),
    _UnitPair(r"\bur(ic|ate)\b", "mg/dL", "µmol/L", 59.48, (2, 12), (120, 720)),
    _UnitPair(r"albumin|\balb\b", "g/dL", "g/L", 10, (2, 6), (20, 60)),
    _UnitPair(r"ha?emoglobin|\b(hb|hgb)\b", "g/dL", "g/L", 10, (7, 20), (70, 200)),
    _UnitPair(r"\bcalcium\b", "mmol/L", "mg/dL", 4.008, (1, 3), (4, 12)),
    _UnitPair(r"weight|\b(wt|wgt|kg|lbs?)\b", "kg", "pounds", 2.20462, (2, 120), (100, 270)),
    _UnitPair(r"height|stature|\b(ht|hgt)\b", "inches", "cm", 2.54, (45, 75), (45, 195)),
    _UnitPair(r"waist|\bhip\b", "inches", "cm", 2.54, (20, 50), (50, 130)),
    _UnitPair(r"\b(sys|dia|[sd])? ?bp\b|systol|diastol|blood pressure", "kPa", "mmHg", 7.50062, (5, 25), (40, 190)),
    _UnitPair(r"\bage\b", "years", "months", 12, (18, 100), _EMPTY_RANGE),
]
_GENERAL_UNITS = [
    _UnitPair(r"\btemp|celsius|fahrenheit|°[cf]", "°C", "°F", 1.8, offset=32),
    _UnitPair(r"\btemp|celsius|kelvin|°c", "°C", "K", 1, offset=273.15),
    _UnitPair(r"\bcm\b", "inches", "cm", 2.54, first_median_range=_EMPTY_RANGE),
    _UnitPair(r"diameter|thickness|\bmm\b", "inches", "mm", 25.4, first_median_range=(0, 1)),
    _UnitPair(r"\bkg\b", "kg", "pounds", 2.20462, second_median_range=_EMPTY_RANGE),
    _UnitPair(r"\b(psi|bar)\b", "bar", "psi", 14.5038),
    _UnitPair(r"calorie|\b(kcal|kj)\b", "kcal", "kJ", 4.184),
    _UnitPair(r"hardness|crushing|\bkp\b", "kp", "N", 9.80665, (1, 30), (20, 400)),
    _UnitPair(r"\b(minutes?|seconds?|sec)\b|\(min\)|disintegration", "minutes", "seconds", 60),
]
_CLINICAL_NAME_PATTERN = re.compile(
    "|".join([r"\b(sex|gender|(fe)?male|bmi|patient|subject)\b", *(pair.name_pattern for pair in _CLINICAL_UNITS)])
)
_NONCLINICAL_NAME_PATTERN = re.compile(r"\b(mg|g|mm|days?|weeks?)\b(?! ?(/|d?l\b|hg\b))|molecular|tablet")
_UNIT_PRIOR = 0.15
_ONE_DIGIT_SHIFT_PRIOR = 0.15
_LARGER_SHIFT_PRIOR = 0.04
_DECIMAL_SHIFTS = [
    Conversion(
        factor=1 / factor,
        offset=0,
        cause=Cause.DECIMAL_SHIFT,
        reason=f"{max(factor, 1 / factor):g} times too {'large' if factor > 1 else 'small'}",
        prior=_ONE_DIGIT_SHIFT_PRIOR if factor in (10, 0.1) else _LARGER_SHIFT_PRIOR,
    )
    for factor in DECIMAL_SHIFT_FACTORS
]
# Two clusters that differ by a smaller factor may be two populations, such as infants and adults.
_MIN_CLUSTER_FACTOR = 7
_MIN_CLUSTER_SIZE = 3


class UnitCluster(NamedTuple):
    """The values from `low` to `high`, up to half of a column, are in another unit: one site may report in mmol/L."""

    conversion: Conversion
    low: float
    high: float


def is_clinical_table(names: Iterable[str]) -> bool:
    """Return whether two or more column `names` are clinical. One is not enough: a tablet also has a weight."""
    return sum(_CLINICAL_NAME_PATTERN.search(_split_words(name)) is not None for name in names) > 1


def list_conversions(name: str, median: float, is_clinical: bool) -> list[Conversion]:
    """Return the conversions that an erroneous cell may need in a column with this `name` and `median`."""
    words = _split_words(name)
    unit_pairs = list(_GENERAL_UNITS)
    if is_clinical and not _NONCLINICAL_NAME_PATTERN.search(words):
        unit_pairs += _CLINICAL_UNITS
    conversion_by_reason = {
        conversion.reason: conversion
        for pair in unit_pairs
        if re.search(pair.name_pattern, words)
        for conversion in _list_unit_conversions(pair, median)
    }
    unit_conversions = list(conversion_by_reason.values())
    # A kilopond is nearly ten newtons, and two such similar conversions would make each other ambiguous.
    shifts = [
        shift
        for shift in _DECIMAL_SHIFTS
        if not any(abs(conversion.factor / shift.factor - 1) < 0.05 for conversion in unit_conversions)
    ]
    return [*unit_conversions, *shifts]


def find_unit_cluster(values: np.ndarray, conversions: list[Conversion]) -> UnitCluster | None:
    """Return the smaller of two separate clusters of `values`, if a unit conversion maps it onto the larger."""
    # Two types of tablet may differ sixtyfold in disintegration time, but no two patient groups do in cholesterol.
    candidates = [
        conversion
        for conversion in conversions
        if conversion.is_clinical and max(conversion.factor, 1 / conversion.factor) > _MIN_CLUSTER_FACTOR
    ]
    log_values = np.log(np.sort(values[values > 0]))
    if not candidates or len(log_values) < 4 * _MIN_CLUSTER_SIZE:
        return None
    steps = np.diff(log_values)[_MIN_CLUSTER_SIZE - 1 : 1 - _MIN_CLUSTER_SIZE]
    minority, majority = sorted(np.split(log_values, [steps.argmax() + _MIN_CLUSTER_SIZE]), key=len)
    std = np.subtract(*np.quantile(majority, [0.84, 0.16])) / 2
    if steps.max() < 2 * std or len(np.unique(minority)) < _MIN_CLUSTER_SIZE:
        return None
    tolerance = std * (0.5 + 3 / np.sqrt(len(minority)))
    for conversion in candidates:
        log_factor = np.log(conversion.factor)
        if abs(np.median(minority) + log_factor - np.median(majority)) < tolerance:
            # Only values that map into the majority's range are converted. More extreme ones have another cause.
            low, high = majority[[0, -1]] - log_factor + [-2 * std, 2 * std]
            if conversion.factor > 1:
                high = min(high, minority[-1])
            else:
                low = max(low, minority[0])
            return UnitCluster(conversion, np.exp(low - 1e-9), np.exp(high + 1e-9))
    return None


def _split_words(name: str) -> str:
    """Return a normalized column name with spaces between the words of camelCase, snake_case and dotted names."""
    return normalize_text(re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|[_.]", " ", name))


def _list_unit_conversions(pair: _UnitPair, median: float) -> list[Conversion]:
    """Return the conversions to each unit of `pair` in which the column's `median` is plausible."""

    def create_conversion(factor: float, offset: float, from_unit: str, to_unit: str) -> Conversion:
        reason = f"{from_unit} among {to_unit}"
        return Conversion(factor, offset, Cause.WRONG_UNIT, reason, _UNIT_PRIOR, is_clinical=pair in _CLINICAL_UNITS)

    conversions = []
    low, high = pair.second_median_range
    if low < median < high:
        conversions.append(create_conversion(pair.factor, pair.offset, pair.first_unit, pair.second_unit))
    low, high = pair.first_median_range
    if low < median < high:
        inverse_offset = -pair.offset / pair.factor
        conversions.append(create_conversion(1 / pair.factor, inverse_offset, pair.second_unit, pair.first_unit))
    return conversions
