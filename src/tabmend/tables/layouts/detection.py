"""Detecting a table's layout, and reading its values accordingly. A new layout adds an entry to `DETECTORS`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_list
from tabmend.tables.kinds import NUMERIC_KINDS, ColumnKind, match_column_names
from tabmend.tables.layouts.base import Layout
from tabmend.tables.layouts.blanks import check_unassigned_blanks, replace_columns, zero_unused_amounts
from tabmend.tables.layouts.block_detection import detect_blocks
from tabmend.tables.layouts.computed_totals import drop_uninformative_totals, find_incomplete_totals
from tabmend.tables.layouts.formulas import detect_formulas
from tabmend.tables.layouts.long_form import detect_long_form
from tabmend.tables.layouts.options import BlankPolicy, LayoutOptions, is_none_keyword
from tabmend.tables.layouts.slot_detection import detect_slots
from tabmend.tables.layouts.synonyms import find_likely_synonyms
from tabmend.tables.source import SourceTable, describe_invalid_results

# A detector takes the table, the options, and the columns that cannot hold amounts.
type Detector = Callable[[pd.DataFrame, LayoutOptions, Collection[str]], Layout | None]

# Each detector with the options that select it. If none is selected, the first detector that finds a layout wins.
DETECTORS: dict[Detector, tuple[str, ...]] = {
    detect_long_form: ("long",),
    detect_slots: ("slots",),
    detect_blocks: ("columns", "metadata_cols"),
    detect_formulas: ("formula",),
}


@dataclass(frozen=True, eq=False)
class TableValues:
    """The values of a source table, interpreted according to its layout."""

    source: SourceTable
    frame: pd.DataFrame  # unused ingredients are 0 and missing values are NaN, however they were typed
    layout: Layout | None
    blanks_unused: bool = False
    computed_totals: dict[str, Layout] = field(default_factory=dict)  # by column, the block of `layout` that it sums
    warnings: Sequence[str] = ()  # about cells that hold a number and were read as missing

    @cached_property
    def notes(self) -> list[str]:
        """The warnings, followed by sentences that describe the layout."""
        notes = list(self.warnings)
        if self.layout is None:
            options = f"{format_parameter('columns', 'FIRST:LAST')} and {format_parameter('total')}"
            return [*notes, f"Found no ingredient block. If there is one, name it with {options}."]
        notes.append(f"Found {self.layout.format_description()}.")
        if self.blanks_unused:
            notes.append(
                "Blanks there mean unused and stay blank; only markers such as ? are missing values "
                f"(to impute blanks, pass {format_parameter('blank', 'missing')})."
            )
        notes += self.layout.format_notes(self.frame)
        notes += [
            f'"{name}" gives no total of its own where an amount is missing, so it is not used to impute amounts.'
            for name in self.computed_totals
            if name not in self.layout.total_columns
        ]
        if pairs := [f'"{first}" = "{second}"' for first, second in self.likely_synonyms]:
            notes.append(
                f"These may be one ingredient: {format_list(pairs, 8)}. They were kept separate. "
                f"To merge them, list each pair on a line of a file, and pass {format_parameter('alias', 'FILE')}."
            )
        return notes

    @cached_property
    def likely_synonyms(self) -> list[tuple[str, str]]:
        """Pairs of ingredients whose names are probably two spellings of one name."""
        if self.layout is None:
            return []
        amounts = self.layout.extract_amounts(self.frame, for_imputation=False)
        return find_likely_synonyms(amounts.ingredients, amounts.matrix)


def detect_layout(
    frame: pd.DataFrame, options: LayoutOptions | None = None, exclude: Collection[str] = ()
) -> Layout | None:
    """Return the layout of `frame`, or None if it has no ingredients. What `options` leave unset is detected."""
    options = options or LayoutOptions()
    if is_none_keyword(options.columns):
        return None
    given_options = {name for name, value in vars(options).items() if value is not None}
    given_options -= {name for name in ("slots", "formula") if is_none_keyword(getattr(options, name))}
    option_by_detector = {
        detector: min(selecting_options)
        for detector, names in DETECTORS.items()
        if (selecting_options := given_options.intersection(names))
    }
    if len(option_by_detector) > 1:
        conflicting_options = " and ".join(map(format_parameter, option_by_detector.values()))
        raise TabmendError(f"{conflicting_options} describe different layouts. Give only one of them.")
    for detector in option_by_detector or DETECTORS:
        if layout := detector(frame, options, exclude):
            return layout
    if options.alias is not None:
        raise _create_no_ingredients_error(format_parameter("alias"))
    return None


def read_values(source: SourceTable, options: LayoutOptions, ignore: Sequence[str] = ()) -> TableValues:
    """Detect the layout of `source`, and interpret its blank cells. Columns in `ignore` stay text."""
    ignored_kinds = dict.fromkeys(source.find_columns(ignore, format_parameter("ignore")), ColumnKind.TEXT)
    frame = source.to_frame(kinds=ignored_kinds)
    exclude = [*(name for name, kind in source.declared_kinds.items() if kind not in NUMERIC_KINDS), *ignored_kinds]
    # Ignored columns are emptied, so that they cannot be detected as ingredient names or formulas either.
    searched_frame = replace_columns(frame, dict.fromkeys(ignored_kinds, pd.Series(None, frame.index, dtype=object)))
    with source.locate_errors():
        layout = detect_layout(searched_frame, options, exclude)
        if options.blank == "auto" and options.columns is None:
            check_unassigned_blanks(source, frame, [*exclude, *(layout.column_names if layout else ())])
        values = apply_layout(source, frame, layout, options.blank, ignore=ignored_kinds)
        if layout is None or not values.computed_totals:
            return values
        return replace(values, layout=drop_uninformative_totals(values.frame, layout, list(values.computed_totals)))


def mask_invalid_results(source: SourceTable, options: LayoutOptions, ignore: Sequence[str]) -> SourceTable:
    """Return `source` without the formula results that `read_values` reads as missing."""
    values = read_values(source, options, ignore)
    masked_cells = {
        str(name): column[column.isna() & ~source.columns[str(name)].get_missing_mask()]
        for name, column in values.frame.items()
    }
    masked_source = source.with_values({name: cells for name, cells in masked_cells.items() if len(cells)})
    return replace(masked_source, read_warnings=[*source.read_warnings, *values.warnings])


def apply_layout(
    source: SourceTable,
    frame: pd.DataFrame,
    layout: Layout | None,
    blank: BlankPolicy,
    presume_unused: bool = False,
    ignore: Collection[str] = (),
) -> TableValues:
    """Read the amount columns of `frame` as numbers, with 0 for unused ingredients.

    `presume_unused` is true if blanks meant "unused" in the training table of a fitted model.
    """
    if layout is None:
        if blank == "unused":
            raise _create_no_ingredients_error(format_parameter("blank", blank))
        return _mask_dependents_of_blanks(TableValues(source, frame, layout=None))
    auxiliary_columns = match_column_names(layout.auxiliary_columns, source.column_names)
    absent_columns = [name for name in auxiliary_columns if name and name not in frame]
    dtypes = frame.dtypes
    text_columns = [name for name in layout.amount_columns if dtypes[name].kind not in "fiu"]
    frame = replace_columns(frame, dict(source.to_frame(absent_columns).items()))
    parsed_amounts = source.to_frame(text_columns, dict.fromkeys(text_columns, ColumnKind.NUMBER))
    frame = replace_columns(frame, dict(parsed_amounts.items()))
    frame, blanks_unused = zero_unused_amounts(source, frame, layout, blank, presume_unused)
    values = _mask_dependents_of_blanks(TableValues(source, frame, layout, blanks_unused))
    return _mask_incomplete_totals(values, layout, ignore)


def _create_no_ingredients_error(option: str) -> TabmendError:
    return TabmendError(f"{option} needs ingredients. Name them with {format_parameter('columns', 'FIRST:LAST')}.")


def _mask_dependents_of_blanks(values: TableValues) -> TableValues:
    """Read the result of a formula as missing if it depends on a blank cell that is a missing number."""
    source = values.source
    frame = values.frame
    if source.formulas is None:
        return values
    is_missing = frame.select_dtypes(["number", "datetime"]).isna()
    missing_lines = {str(name): source.line_numbers[mask] for name, mask in is_missing.items() if not mask.all()}
    for name, lines in source.formulas.find_dependents(missing_lines).items():
        if name in frame and (mask := np.isin(source.line_numbers, lines) & frame[name].notna().to_numpy()).any():
            values = _mask_cells(values, name, mask, describe_invalid_results(name, source.line_numbers[mask]))
    return values


def _mask_incomplete_totals(values: TableValues, layout: Layout, ignore: Collection[str]) -> TableValues:
    for name, (block, is_incomplete) in find_incomplete_totals(values.source, values.frame, layout, ignore).items():
        values = replace(values, computed_totals=values.computed_totals | {name: block})
        if (mask := is_incomplete & values.frame[name].notna().to_numpy()).any():
            warning = (
                f'"{name}" is the sum of the known amounts in every row that has a missing amount, so it was read as '
                f"missing there: line {format_list(values.source.line_numbers[mask])}. If those amounts are 0, type 0."
            )
            values = _mask_cells(values, name, mask, warning)
    return values


def _mask_cells(values: TableValues, name: str, mask: np.ndarray, warning: str) -> TableValues:
    frame = replace_columns(values.frame, {name: values.frame[name].mask(mask)})
    return replace(values, frame=frame, warnings=[*values.warnings, warning])
