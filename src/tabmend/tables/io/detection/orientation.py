"""Detection of transposed tables, which have one formulation per column, as in publications."""

import re
from typing import Literal, NamedTuple

import numpy as np

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.tables.io.detection.rows import (
    INGREDIENT_HEADER,
    find_most_common_stem,
    get_series_stem,
    is_numeric_column,
)
from tabmend.tables.io.detection.summary_labels import parse_label
from tabmend.tables.kinds import normalize_text
from tabmend.tables.source import SourceTable
from tabmend.tables.text_cells import TextCells

_FORMULATION_WORDS = r"formul\w*|batch|recipe|rezeptur|mix(ture)?|blend|trial|prototype"
_FORMULATION_HEADER = re.compile(rf"\b({_FORMULATION_WORDS})")
_FORMULATION_STEM = re.compile(rf"(^|\s)f[a-z]?$|\b({_FORMULATION_WORDS}|run|lot|exp\w*)\b")
_MEASUREMENT_STEM = re.compile(r"pc|dim|day|week|month|hour|time|t|rep\w*|x|v|var|feature|d|q|year")
_TOTAL_LABEL = re.compile(r" *(total|(tablet|batch|net) (weight|mass))", re.IGNORECASE)
_POSSIBLE_INGREDIENT_HEADER = re.compile(r"material|substance|element|^column 1$", re.IGNORECASE)
_OXIDE_LABEL = re.compile(r"[A-Z][a-z]?[2₂]?O[2-5₂-₅]?(?![a-su-z])")

_MAX_ROW_COUNT = 2000
_SAMPLE_ROW_COUNT = 100
_LABEL_COLUMN_CANDIDATES = 4  # the labels may follow a serial number or a role
_FIRST_INGREDIENT_CANDIDATES = 6  # rows such as the dose or the method may precede the ingredients
_MIN_UNIQUE_LABEL_FRACTION = 0.7
_MIN_NUMBERED_LABEL_FRACTION = 0.8
_TOTAL_QUANTILE = 0.7  # above the median, because missing values only lower a sum
_TOTAL_TOLERANCE = 0.005  # relative
_MAX_TOTAL_VARIANCE_RATIO = 0.05  # the variance of the totals, relative to the summed variances of the amounts
_MIN_OXIDE_COUNT = 4
_OXIDE_TOTAL = 95  # percent
_OXIDE_TOTAL_TOLERANCE = 10
_MIN_OXIDE_MATCH_FRACTION = 0.6


class TransposedLayout(NamedTuple):
    label_column: str  # holds the names of the variables
    record_columns: list[str]


def detect_transposed_layout(table: SourceTable, transposed: Literal["yes", "no"] | None) -> TransposedLayout | None:
    """Return the layout of `table` if it is transposed. The option `transposed` overrides the detection."""
    is_forced = transposed == "yes"
    if not is_forced and (transposed is not None or len(table) > _MAX_ROW_COUNT):
        return None
    names = table.column_names
    text_columns = [name for name in names[:_LABEL_COLUMN_CANDIDATES] if not _is_numeric(table, name)]
    if not (text_columns or is_forced):
        return None
    label_column = max(
        text_columns or names[:1],
        key=lambda name: (bool(INGREDIENT_HEADER.search(name)), _has_unique_labels(table, name)),
    )
    candidates = [name for name in names[names.index(label_column) + 1 :] if not _is_statistic_name(name)]
    stem, series_length = find_most_common_stem(candidates)
    if not (is_forced or series_length > len(candidates) / 2 or _may_list_ingredients(table, label_column)):
        return None
    record_columns = [
        name for name in candidates if (series_length > 1 and get_series_stem(name) == stem) or _is_numeric(table, name)
    ]
    if not is_forced:
        layout = TransposedLayout(label_column, record_columns)
        return layout if _is_transposed(table, layout) else None
    if not candidates:
        raise TabmendError(
            f"{table.file_name}: {format_parameter('transposed', 'yes')} needs columns to the right of "
            f'"{label_column}". Omit the option.'
        )
    return TransposedLayout(label_column, record_columns or candidates)


def find_ingredient_rows(table: SourceTable, layout: TransposedLayout) -> range:
    """Return the rows above the last total, or else the rows that have a constant sum."""
    total_rows = _find_label_rows(table, layout.label_column, _TOTAL_LABEL)
    return range(total_rows[-1]) if total_rows else _find_constant_sum_rows(table, layout)


def _is_transposed(table: SourceTable, layout: TransposedLayout) -> bool:
    """Require two indicators, because a table of excipient properties or of genes by samples has one."""
    labels = _get_labels(table, layout.label_column)
    record_count = len(layout.record_columns)
    has_ingredient_header = bool(INGREDIENT_HEADER.search(layout.label_column))
    _, numbered_label_count = find_most_common_stem(labels)
    are_rows_samples = numbered_label_count > _MIN_NUMBERED_LABEL_FRACTION * len(labels) and not has_ingredient_header
    if record_count < 2 or are_rows_samples or not _has_unique_labels(table, layout.label_column):
        return False
    if _is_oxide_analysis(table, layout):
        return True
    stem, series_length = find_most_common_stem(layout.record_columns)
    is_series = stem is not None and series_length > max(record_count / 2, 1)
    is_formulation_series = is_series and bool(_FORMULATION_STEM.search(stem or ""))
    is_measurement_series = bool(_MEASUREMENT_STEM.fullmatch(stem or ""))
    has_constant_sum = (record_count > 2 or is_formulation_series) and bool(_find_constant_sum_rows(table, layout))
    if has_ingredient_header:
        is_other_series = is_series and series_length > 2 and not is_measurement_series
        return has_constant_sum or is_formulation_series or is_other_series
    has_total_row = any(map(_TOTAL_LABEL.match, labels))
    if is_formulation_series and numbered_label_count < len(labels) / 2:
        has_formulation_header = bool(_FORMULATION_HEADER.search(normalize_text(layout.label_column)))
        return has_constant_sum or has_total_row or has_formulation_header
    if is_series:
        return has_constant_sum and not is_measurement_series
    return has_constant_sum and (has_total_row or bool(_POSSIBLE_INGREDIENT_HEADER.search(layout.label_column)))


def _may_list_ingredients(table: SourceTable, name: str) -> bool:
    if INGREDIENT_HEADER.search(name) or _POSSIBLE_INGREDIENT_HEADER.search(name):
        return True
    return any(_TOTAL_LABEL.match(label) or _OXIDE_LABEL.match(label) for label in table.get_stripped_texts(name))


def _is_oxide_analysis(table: SourceTable, layout: TransposedLayout) -> bool:
    """Return whether the rows are the oxides of rocks or glasses, whose sums are near 100% but rarely equal to it."""
    oxide_rows = _find_label_rows(table, layout.label_column, _OXIDE_LABEL)
    if len(oxide_rows) < _MIN_OXIDE_COUNT:
        return False
    totals = _extract_amounts(table, layout)[oxide_rows].sum(axis=0)
    return bool(np.mean(np.abs(totals - _OXIDE_TOTAL) < _OXIDE_TOTAL_TOLERANCE) >= _MIN_OXIDE_MATCH_FRACTION)


def _find_constant_sum_rows(table: SourceTable, layout: TransposedLayout) -> range:
    """Return consecutive rows whose amounts vary, but sum to 1 or to one multiple of 5 in most records."""
    amounts = _extract_amounts(table, layout)
    record_count = amounts.shape[1]
    min_match_count = max(record_count / 2, min(record_count, 3))
    for start in range(min(_FIRST_INGREDIENT_CANDIDATES, len(amounts) - 1)):
        cumulative_sums = np.cumsum(amounts[start:], axis=0)
        typical_sums = np.quantile(cumulative_sums, _TOTAL_QUANTILE, axis=1, method="higher")
        totals = np.where(typical_sums < 3, 1, np.round(typical_sums / 5) * 5)[:, None]
        match_mask = np.abs(cumulative_sums - totals) <= _TOTAL_TOLERANCE * totals
        match_counts = match_mask.sum(axis=1)
        offsets = np.flatnonzero(match_counts >= min_match_count)
        for offset in offsets[np.lexsort((offsets, match_counts[offsets]))][::-1]:  # most matches first, then longest
            block = amounts[start : start + offset + 1, match_mask[offset]]
            is_mixture = (block >= 0).all() and ((block > 0).sum(axis=0) > 1).all()
            if is_mixture and block.sum(axis=0).var() < _MAX_TOTAL_VARIANCE_RATIO * block.var(axis=1).sum():
                return range(start, start + offset + 1)
    return range(0)


def _extract_amounts(table: SourceTable, layout: TransposedLayout) -> np.ndarray:
    """Return a matrix with one column per record, and 0 for text and missing values."""
    return np.nan_to_num(np.column_stack([table.columns[name].to_numbers() for name in layout.record_columns]))


def _get_labels(table: SourceTable, name: str) -> list[str]:
    return [label for label in table.get_stripped_texts(name) if label]


def _find_label_rows(table: SourceTable, name: str, pattern: re.Pattern[str]) -> list[int]:
    return [index for index, label in enumerate(table.get_stripped_texts(name)) if pattern.match(label)]


def _has_unique_labels(table: SourceTable, name: str) -> bool:
    labels = _get_labels(table, name)
    return len(set(labels)) > _MIN_UNIQUE_LABEL_FRACTION * len(labels)


def _is_numeric(table: SourceTable, name: str) -> bool:
    cells = table.columns[name]
    if isinstance(cells, TextCells) and cells.bare_numbers is not None:
        return True
    return is_numeric_column([[text] for text in cells.select_rows(slice(_SAMPLE_ROW_COUNT)).to_texts()], 0)


def _is_statistic_name(name: str) -> bool:
    label = parse_label(name)
    return label is not None and label.is_exact and len(name) > 1
