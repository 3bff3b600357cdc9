"""Parsing a dictionary-encoded text column: its missing values, numbers, units, bounds, dates and kind."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property

import numpy as np
import pandas as pd

from tabmend.core.parameters import format_parameter
from tabmend.tables.bounds import Bounds, BoundsKind, parse_bounds
from tabmend.tables.cell_errors import MAX_LISTED_CELLS, InvalidCell, InvalidCellsError
from tabmend.tables.dates import ISO_DATE_FORMAT, detect_date_formats, format_dates, parse_dates
from tabmend.tables.kinds import NUMERIC_KINDS, ColumnKind, is_id_name, is_measured_index_name, is_subject_name
from tabmend.tables.measurements import Measurement, normalize_unit, parse_measurement
from tabmend.tables.numbers import (
    DASHES,
    contains_digit_label,
    format_number,
    format_numbers,
    is_missing_marker,
    parse_number,
    parse_numbers,
)

_WORD_PATTERN = re.compile(r"^[^#=].*[^\W\d]")  # has a letter, and is neither an Excel error nor a formula
_ALPHANUMERIC_CODE_PATTERN = re.compile(r"[A-Za-z]+[-_]?\d[\w.]*")
_ACCOUNTING_PATTERN = re.compile(r"\([\d.,]+\)|[\d.,]+-")  # negative in accounting, but (8.7) may be an estimate
_PLATE_WELL_PATTERN = re.compile(r"\d+E\d+")  # 1E2 is plate 1, row E, column 2; a spreadsheet writes 100 as 1E+02
_MIN_FRACTIONAL_COUNT = 8
_MAX_STRAY_WORD_COUNT = 5
_MAX_QUOTED_LENGTH = 60
_BOOLEAN_BY_TEXT = {"true": True, "false": False}


@dataclass(frozen=True)
class CellFormat:
    """The conventions by which one file represents values as text."""

    decimal: str = "."
    date_order: str | None = None  # "dmy" or "mdy"
    missing_markers: Collection[str] = ()  # in addition to the default ones
    real_markers: frozenset[str] = frozenset()  # markers such as NA that are levels of this column
    dash_is_zero: bool = False  # as among the amounts of a printed formulation

    @property
    def missing_numbers(self) -> list[float]:
        """The numeric `missing_markers`, so that -999 also matches -999.0."""
        numbers = (parse_number(text, self.decimal if self.decimal in text else ".") for text in self.missing_markers)
        return [number for number in numbers if not np.isnan(number)]

    def is_missing_text(self, text: str) -> bool:
        return is_missing_marker(text, self.missing_markers) and text not in self.real_markers

    def mask_missing(self, values: pd.Series) -> pd.Series:
        """Return typed `values` with the `missing_markers` replaced by missing values."""
        if not self.missing_markers or values.dtype.kind not in "fiuO":
            return values
        markers = [*self.missing_markers, *self.missing_numbers] if values.dtype.kind == "O" else self.missing_numbers
        marker_mask = values.isin(markers)
        return values.mask(marker_mask) if marker_mask.any() else values


DEFAULT_CELL_FORMAT = CellFormat()


@dataclass(frozen=True, eq=False)
class DistinctTexts:
    """A column whose row i holds `texts[codes[i]]`, so that each distinct text is parsed once.

    Every mask and array other than `codes` has one entry for each distinct text, and every dict is keyed by its code.
    """

    codes: np.ndarray
    texts: np.ndarray
    cell_format: CellFormat = DEFAULT_CELL_FORMAT
    typed_value_mask: np.ndarray | None = None  # the texts generated from a workbook's values, with decimal points

    @classmethod
    def from_values(cls, values: pd.Series, cell_format: CellFormat = DEFAULT_CELL_FORMAT) -> DistinctTexts:
        """Format `values` as text, with "" for missing values."""
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
        if isinstance(distinct, pd.DatetimeIndex):
            texts = format_dates(distinct, ISO_DATE_FORMAT)
        elif isinstance(distinct.dtype, np.dtype) and distinct.dtype.kind == "f":
            texts = format_numbers(distinct.to_numpy(), cell_format.decimal)
        else:
            texts = [_format_value(value, cell_format.decimal) for value in distinct.tolist()]
        return cls(codes, np.array(texts, dtype=object), cell_format)

    @cached_property
    def stripped(self) -> np.ndarray:
        """The texts without surrounding whitespace. Among amounts, a lone dash becomes "", or "0" by `dash_is_zero`."""
        texts = [text.strip() for text in self.texts]
        if not DASHES.isdisjoint(texts) and self._are_amounts(texts):
            replacements = dict.fromkeys(DASHES, "")
            if self.cell_format.dash_is_zero:
                replacements |= dict.fromkeys(DASHES.difference(self.cell_format.missing_markers), "0")
            texts = [replacements.get(text, text) for text in texts]
        return np.array(texts, dtype=object)

    def _are_amounts(self, texts: list[str]) -> bool:
        """Return whether all `texts` but dashes, dots and missing-value markers are numbers or bounds."""
        decimal = self.cell_format.decimal
        observed = [
            text for text in texts if text not in DASHES and text != "." and not self.cell_format.is_missing_text(text)
        ]
        unparsed = [observed[index] for index in np.flatnonzero(np.isnan(parse_numbers(observed, decimal)))]
        allows_bounds = len(observed) - len(unparsed) > 2  # among fewer numbers, - and + are grades
        return all(parse_measurement(text) or (allows_bounds and parse_bounds(text, decimal)) for text in unparsed)

    @cached_property
    def _marker_mask(self) -> np.ndarray:
        mask = np.array([self.cell_format.is_missing_text(text) for text in self.stripped], dtype=bool)
        dot_mask = self.stripped == "."  # the missing value of SAS, Stata and SPSS
        if dot_mask.any() and (self._are_amounts(self.stripped.tolist()) or self._has_mostly_digit_initials()):
            mask |= dot_mask
        return mask

    def _has_mostly_digit_initials(self) -> bool:
        return 2 * sum(text[:1].isdigit() for text in self.stripped) > len(self.stripped)

    @cached_property
    def missing_mask(self) -> np.ndarray:
        """Whether each text is blank or a missing-value marker."""
        if missing_numbers := self.cell_format.missing_numbers:
            return self._marker_mask | np.isin(self._bare_numbers, missing_numbers)
        return self._marker_mask

    @cached_property
    def _typed_mask(self) -> np.ndarray:
        return np.zeros(len(self.texts), dtype=bool) if self.typed_value_mask is None else self.typed_value_mask

    @cached_property
    def _bare_numbers(self) -> np.ndarray:
        numbers = np.full(len(self.texts), np.nan)
        typed_mask = self._typed_mask & ~self._marker_mask
        literal_mask = ~self._typed_mask & ~self._marker_mask
        numbers[typed_mask] = parse_numbers(self.stripped[typed_mask].tolist(), ".")
        numbers[literal_mask] = parse_numbers(self.stripped[literal_mask].tolist(), self.cell_format.decimal)
        return numbers

    @cached_property
    def _measurements(self) -> dict[int, Measurement]:
        """The texts that have a unit, an uncertainty or a footnote mark in addition to their amount."""
        measurements = {}
        for code in np.flatnonzero(np.isnan(self._bare_numbers) & ~self.missing_mask).tolist():
            measurement = parse_measurement(self.stripped[code])
            if measurement and measurement.amount != self.stripped[code]:
                measurements[code] = measurement
        return measurements

    @property
    def has_measurements(self) -> bool:
        return bool(self._measurements)

    @property
    def annotated_mask(self) -> np.ndarray:
        """Whether writing each text as its number would lose information."""
        mask = np.isin(np.arange(len(self.texts)), list(self._measurements))
        if self.cell_format.dash_is_zero:
            mask |= np.array([text.strip() in DASHES for text in self.texts], dtype=bool)
        return mask

    @cached_property
    def _amounts(self) -> np.ndarray:
        """The texts without their units and uncertainties."""
        amounts = self.stripped.copy()
        amounts[list(self._measurements)] = [measurement.amount for measurement in self._measurements.values()]
        return amounts

    @cached_property
    def numbers(self) -> np.ndarray:
        """The number of each text, or NaN."""
        numbers = np.where(self.missing_mask, np.nan, self._bare_numbers)
        codes = list(self._measurements)
        numbers[codes] = parse_numbers(self._amounts[codes].tolist(), self.cell_format.decimal)
        return numbers

    @cached_property
    def _units(self) -> dict[int, str]:
        units = {code: measurement.unit for code, measurement in self._measurements.items() if measurement.unit}
        if units and not any("%" in unit for unit in units.values()):
            number_codes = np.flatnonzero(~np.isnan(self._bare_numbers)).tolist()
            units |= {code: "%" for code in number_codes if self.stripped[code].endswith("%")}
        return units

    @cached_property
    def _bounds(self) -> dict[int, Bounds]:
        unparsed_codes = np.flatnonzero(np.isnan(self.numbers) & ~self.missing_mask).tolist()
        parsed = ((code, parse_bounds(self._amounts[code], self.cell_format.decimal)) for code in unparsed_codes)
        return {code: bounds for code, bounds in parsed if bounds is not None}

    @cached_property
    def _uncalculated_mask(self) -> np.ndarray:
        mask = self._typed_mask & np.isnan(self.numbers) & ~self.missing_mask
        mask[mask] = [text.startswith("=") for text in self.texts[mask]]
        return mask

    def _get_bounds_mask(self, *kinds: BoundsKind) -> np.ndarray:
        mask = np.zeros(len(self.texts), dtype=bool)
        mask[[code for code, bounds in self._bounds.items() if bounds.kind in kinds]] = True
        return mask

    def _get_censored_mask(self) -> np.ndarray:
        """Return the mask of bounds that are not category levels.

        Among few integers, `+` and `3-5` are grades. Repeated ranges that contain none of the numbers are bins.
        """
        numbers = self.numbers[~np.isnan(self.numbers)]
        if not len(numbers):
            return np.zeros(len(self.texts), dtype=bool)
        if len(numbers) < 3 and (numbers == np.trunc(numbers)).all():
            return self._get_bounds_mask(BoundsKind.LIMIT, BoundsKind.BALANCE)
        mask = self._get_bounds_mask(*BoundsKind)
        if ranges := [bounds for bounds in self._bounds.values() if bounds.kind is BoundsKind.RANGE]:
            range_mask = self._get_bounds_mask(BoundsKind.RANGE)
            are_repeated = range_mask[self.codes].sum() >= max(2 * len(ranges), 4)
            if are_repeated and not any(
                ((bounds.low <= numbers) & (numbers <= bounds.high)).any() for bounds in ranges
            ):
                mask &= ~range_mask
        return mask

    def _count_rows(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.texts))

    @cached_property
    def date_formats(self) -> list[str]:
        return detect_date_formats(self.stripped[~self.missing_mask].tolist(), self.cell_format.date_order)

    def infer_kind(self, name: str) -> ColumnKind:
        """Return NUMBER, DATE, BOOLEAN or TEXT. A few unparsable cells among numbers are errors, not text."""
        if self._uncalculated_mask.any():
            return ColumnKind.NUMBER
        number_mask = ~np.isnan(self.numbers)
        number_texts = self.stripped[number_mask].tolist()
        has_id_name = is_id_name(name) or is_subject_name(name)
        if contains_digit_label(number_texts) or (self._units and has_id_name and not is_measured_index_name(name)):
            return ColumnKind.TEXT
        if len(number_texts) > 1 and all(map(_PLATE_WELL_PATTERN.fullmatch, number_texts)):
            return ColumnKind.TEXT
        word_mask = ~number_mask & ~self.missing_mask & ~self._get_censored_mask()
        if not word_mask.any():
            return ColumnKind.NUMBER if number_texts or not self._bounds else ColumnKind.TEXT
        if not has_id_name and self._is_numeric_despite_words(number_mask, word_mask):
            return ColumnKind.NUMBER
        if all(text.lower() in _BOOLEAN_BY_TEXT for text in self.stripped[~self.missing_mask]):
            return ColumnKind.BOOLEAN
        return ColumnKind.DATE if self.date_formats else ColumnKind.TEXT

    def _is_numeric_despite_words(self, number_mask: np.ndarray, word_mask: np.ndarray) -> bool:
        words = self.stripped[word_mask]
        has_few_words = len(words) <= _MAX_STRAY_WORD_COUNT
        # A few numbers with three or more decimals, or many distinct fractional ones, indicate measurements.
        fractional = self.numbers[self.numbers > np.floor(self.numbers)]
        if has_few_words and np.sum(fractional != fractional.round(2)) >= 3:
            return True
        if len(fractional) and all(map(_ACCOUNTING_PATTERN.fullmatch, words)):
            return True
        if len(words) >= 3 and all(map(_ALPHANUMERIC_CODE_PATTERN.fullmatch, words)):
            return False
        # Among names, 0 means "none".
        if len(words) >= 2 and not self.numbers[number_mask].any() and all(map(_WORD_PATTERN.search, words)):
            return False
        row_counts = self._count_rows()
        number_row_count = row_counts[number_mask].sum()
        word_row_count = row_counts[word_mask].sum()
        if len(fractional) >= _MIN_FRACTIONAL_COUNT and (number_row_count > word_row_count or has_few_words):
            return True
        return number_row_count >= (word_row_count if word_row_count <= 2 else 4 * word_row_count)

    def to_series(self, name: str, kind: ColumnKind | None = None) -> pd.Series:
        """Return the column parsed as `kind`, or as its inferred kind. Censored values such as `<0.05` stay text."""
        is_inferred = kind is None
        kind = kind or self.infer_kind(name)
        if self.cell_format.real_markers and (kind in NUMERIC_KINDS or kind is ColumnKind.DATE):
            # Markers can be levels of a text column only.
            cell_format = replace(self.cell_format, real_markers=frozenset())
            return replace(self, cell_format=cell_format).to_series(name, kind)
        if kind in NUMERIC_KINDS:
            return self._to_number_series(name)
        if kind is ColumnKind.DATE:
            return self._to_date_series(name)
        if kind is ColumnKind.BOOLEAN and (is_inferred or self.infer_kind(name) is ColumnKind.BOOLEAN):
            booleans = pd.array([_BOOLEAN_BY_TEXT.get(text.lower()) for text in self.stripped], dtype="boolean")
            return pd.Series(booleans[self.codes], dtype="boolean" if self.missing_mask.any() else bool)
        return pd.Series(np.where(self.missing_mask, np.array(None), self.stripped)[self.codes], dtype=object)

    def _reject_invalid_texts(
        self, name: str, invalid_mask: np.ndarray, describe_text: Callable[[int], tuple[str, str]]
    ) -> None:
        """Raise an error with the first row of each invalid text. `describe_text(code)` gives (reason, remedy)."""
        if not invalid_mask.any():
            return
        row_indices = np.flatnonzero(invalid_mask[self.codes])
        _, first_occurrences = np.unique(self.codes[row_indices], return_index=True)
        listed_rows = np.sort(row_indices[first_occurrences])[:MAX_LISTED_CELLS].tolist()
        invalid_cells = [InvalidCell(row, name, *describe_text(self.codes[row])) for row in listed_rows]
        raise InvalidCellsError(invalid_cells, len(row_indices))

    def _describe_unparsable_text(self, name: str, code: int, expected: str) -> tuple[str, str]:
        text = self.stripped[code][:_MAX_QUOTED_LENGTH]
        if self._uncalculated_mask[code]:
            as_text = format_parameter("types", {name: "text"})
            remedy = f"Open the workbook in a spreadsheet and save it, or pass {as_text}."
            return f'"{text}" is a formula that was never calculated.', remedy
        as_missing = format_parameter("missing", [text])
        as_category = format_parameter("types", {name: "category"})
        remedy = f"Correct it, or pass {as_missing} if it is a missing value, or {as_category}."
        return f'"{text}" is not {expected}.', remedy

    def _find_most_common_unit(self) -> str:
        row_counts = self._count_rows()
        unit_counts = Counter[str]()
        for code, unit in self._units.items():
            unit_counts[unit] += row_counts[code]
        return max(unit_counts, key=unit_counts.__getitem__, default="")

    def _to_number_series(self, name: str) -> pd.Series:
        bounds_mask = self._get_bounds_mask(*BoundsKind)
        common_unit = self._find_most_common_unit()
        other_unit_codes = {
            code for code, unit in self._units.items() if normalize_unit(unit) != normalize_unit(common_unit)
        }

        def describe_text(code: int) -> tuple[str, str]:
            if code not in other_unit_codes:
                return self._describe_unparsable_text(name, code, "a number")
            remedy = f"Convert the column to one unit, or pass {format_parameter('types', {name: 'category'})}."
            return f'"{self.stripped[code]}" has another unit than the cells in {common_unit}.', remedy

        invalid_mask = ~np.isfinite(self.numbers) & ~self.missing_mask & ~bounds_mask
        invalid_mask[list(other_unit_codes)] = True
        self._reject_invalid_texts(name, invalid_mask, describe_text)
        numbers = self.numbers
        if bounds_mask.any():
            decimal = self.cell_format.decimal
            numbers = numbers.astype(object)
            numbers[bounds_mask] = [_convert_to_decimal_points(text, decimal) for text in self._amounts[bounds_mask]]
        elif _are_exact_integers(numbers) and not re.search("[.,eE]", "".join(self._amounts.tolist())):
            numbers = numbers.astype(np.int64)
        return pd.Series(numbers.take(self.codes), dtype=numbers.dtype, copy=False)

    def _to_date_series(self, name: str) -> pd.Series:
        if len(self.date_formats) > 1:
            row_index = int((~self.missing_mask)[self.codes].argmax())
            reason = f'"{self.stripped[self.codes[row_index]]}" may have the day or the month first.'
            remedy = f"Pass {format_parameter('dates', 'dmy')} or {format_parameter('dates', 'mdy')}."
            raise InvalidCellsError([InvalidCell(row_index, name, reason, remedy)])
        texts = np.where(self.missing_mask, "", self.stripped).tolist()
        dates = parse_dates(texts, self.date_formats[0] if self.date_formats else ISO_DATE_FORMAT)
        self._reject_invalid_texts(
            name,
            dates.isna() & ~self.missing_mask,
            lambda code: self._describe_unparsable_text(name, code, "a date in the column's format"),
        )
        return pd.Series(dates[self.codes])

    def format_values(self, values: pd.Series, decimal: str) -> np.ndarray:
        """Return new `values` as text, with this column's date format, letter case of booleans, or unit."""
        if values.dtype.kind == "M" and self.date_formats:
            return np.array(format_dates(pd.DatetimeIndex(values), self.date_formats[0]), dtype=object)
        distinct = DistinctTexts.from_values(values, CellFormat(decimal))
        texts = distinct.texts
        if values.dtype.kind == "b":
            text_by_lowercase = {text.lower(): text for text in self.stripped[~self.missing_mask]}
            texts = np.array([text_by_lowercase.get(text.lower(), text) for text in texts], dtype=object)
        elif values.dtype.kind in "fi":
            texts = np.where(texts == "", "", texts + self._find_unit_suffix())
        return texts[distinct.codes]

    @property
    def has_unit(self) -> bool:
        """Whether `format_values` appends a unit other than "%" to numbers."""
        return self._find_unit_suffix() not in ("", "%")

    def _find_unit_suffix(self) -> str:
        """Return the unit, with its leading space if any, provided that every nonzero number has one."""
        codes = np.flatnonzero(np.abs(self.numbers) > 0).tolist()
        if not codes:
            return ""
        unit = self._find_most_common_unit()
        if unit and all(code in self._units for code in codes):
            return unit if re.search(rf"\d{re.escape(unit)}", self.stripped[codes[0]]) else f" {unit}"
        return "%" if all(text.endswith("%") for text in self.stripped[codes]) else ""


def _format_value(value: object, decimal: str) -> str:
    if pd.isna(value) is True:  # a list gives an array
        return ""
    if isinstance(value, Decimal):
        return f"{value:f}".replace(".", decimal)
    return format_number(value, decimal) if isinstance(value, float) else str(value)


def _convert_to_decimal_points(text: str, decimal: str) -> str:
    """Censored values in a data frame use decimal points, whatever the `decimal` mark of their file."""
    return text if decimal == "." else re.sub(r"(?<=\d)\.(?=\d{3})", "", text).replace(decimal, ".")


def _are_exact_integers(numbers: np.ndarray) -> bool:
    return bool(np.all((np.abs(numbers) < 2**53) & (numbers == np.trunc(numbers))))
