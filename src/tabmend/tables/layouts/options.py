"""The options that specify a table's layout."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Literal

from tabmend.core.errors import ParameterError
from tabmend.core.parameters import format_parameter
from tabmend.tables.kinds import find_column, match_column_names

BlankPolicy = Literal["auto", "unused", "missing"]
NONE_KEYWORD = "none"


@dataclass(kw_only=True, eq=False, repr=False)
class FormulationOptions:
    """The location of the ingredients. Whatever is not given is detected.

    Parameters
    ----------
    columns
        The first and last ingredient column, as FIRST:LAST; or none, for a table without formulations. Repeats, for
        several blocks or for one block in several ranges.
    total
        The sum of a formulation's amounts: a number, a column, or none.
    slots
        A column that names an ingredient and the column of its amount, as NAME:AMOUNT; or none. Repeats.
    formula
        The column of chemical formulas, or none.
    alias
        A table file in which each line lists synonyms of one ingredient.
    blank
        Whether a blank cell among the ingredients means unused or missing.
    """

    columns: Sequence[str] | None = None
    total: str | float = "auto"
    slots: Sequence[str] | None = None
    formula: str | None = None
    alias: str | None = None
    blank: BlankPolicy = "auto"

    def to_layout_options(self) -> LayoutOptions:
        """Omit `long`, which names a table of codes for a network, and `metadata_cols`, which targets would shift."""
        return LayoutOptions(**{field.name: getattr(self, field.name) for field in fields(FormulationOptions)})


@dataclass(kw_only=True, eq=False, repr=False)
class LayoutOptions(FormulationOptions):
    """All layout options, including those that the network estimators do not take.

    Parameters
    ----------
    metadata_cols
        The number of columns before the first ingredient.
    long
        The id, ingredient and amount columns of a table in long form.
    """

    metadata_cols: int | None = None
    long: tuple[str, str, str] | None = None


def is_none_keyword(value: Sequence[str] | None) -> bool:
    """Return whether an option's `value` is the word "none", alone or as the only item of a sequence."""
    if value is None:
        return False
    items = [value] if isinstance(value, str) else list(value)
    return len(items) == 1 and str(items[0]).lower() == NONE_KEYWORD


def parse_column_pair(text: str, column_names: list[str], parameter: str, syntax: str) -> tuple[str, str]:
    """Return the two columns of "LEFT:RIGHT". A name may contain a colon itself, as "PLGA 50:50" does."""
    pairs = [(text[: colon.start()], text[colon.end() :]) for colon in re.finditer(":", text)]
    if not pairs:
        raise ParameterError(parameter, text, f"two columns, as {syntax}")

    def count_matches(pair: tuple[str, str]) -> int:
        return sum(match_column_names([name], column_names)[0] is not None for name in pair)

    left, right = max(pairs, key=count_matches)
    option = format_parameter(parameter)
    return find_column(left, column_names, option), find_column(right, column_names, option)
