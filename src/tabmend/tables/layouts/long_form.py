"""The long-form layout: one table row for each ingredient of each formulation."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import ClassVar

import numpy as np
import pandas as pd

from tabmend.core.errors import CellError
from tabmend.core.parameters import format_parameter
from tabmend.persistence.binding import stored_as
from tabmend.tables.groups import encode_groups
from tabmend.tables.kinds import find_column
from tabmend.tables.layouts.base import AmountMatrix, Layout, index_ingredients
from tabmend.tables.layouts.candidates import coerce_to_floats
from tabmend.tables.layouts.options import LayoutOptions
from tabmend.tables.layouts.synonyms import normalize_ingredient_name, read_aliases
from tabmend.tables.layouts.totals import STANDARD_TOTALS, Total, has_consistent_total, parse_total

_MAX_COLUMNS_FOR_DETECTION = 25
_MIN_ROWS_PER_FORMULATION = 1.5  # on average
_MIN_UNIQUE_PAIR_FRACTION = 0.9  # of the rows; a formulation lists each ingredient once


@stored_as("long_layout")
@dataclass(frozen=True)
class LongFormLayout(Layout):
    id_column: str
    ingredient_column: str
    amount_column: str
    total: Total
    aliases: dict[str, str] = field(default_factory=dict)
    has_cells_for_unused: ClassVar = False

    @property
    def has_one_row_per_formulation(self) -> bool:
        return False

    @property
    def amount_columns(self) -> list[str]:
        return [self.amount_column]

    @property
    def key_columns(self) -> list[str]:
        return [self.id_column, self.ingredient_column]

    def format_description(self) -> str:
        columns = f'amounts in "{self.amount_column}" for each "{self.id_column}" and "{self.ingredient_column}"'
        return f"long form, with {columns}, {self.format_total()}"

    def rename_columns(self, new_names: dict[str, str]) -> LongFormLayout:
        return replace(
            self,
            id_column=new_names[self.id_column],
            ingredient_column=new_names[self.ingredient_column],
            amount_column=new_names[self.amount_column],
            total=self.rename_total(new_names),
        )

    def arrange_amounts(
        self, frame: pd.DataFrame, raw_amounts: AmountMatrix, known_ingredients: list[str] | None, for_imputation: bool
    ) -> AmountMatrix:
        """Order ingredients by appearance. They are named by their key for imputation, else by their first spelling."""
        spelling_codes, spellings = pd.factorize(frame[self.ingredient_column], use_na_sentinel=False)
        spelling_keys = np.array([self._resolve_key(str(spelling)) for spelling in spellings], dtype=object)
        key_code_by_spelling, keys = pd.factorize(spelling_keys)
        key_codes = key_code_by_spelling[spelling_codes]
        formulation_indices = encode_groups(frame[self.id_column])
        if for_imputation:
            self._check_key_columns(frame, formulation_indices * len(keys) + key_codes)
        known_keys = known_ingredients and [self._resolve_key(name) for name in known_ingredients]
        indices, ingredients, unseen_keys = index_ingredients(keys.tolist(), known_keys, reject_unseen=for_imputation)
        if known_ingredients:
            ingredients = known_ingredients
        elif not for_imputation:
            first_spellings = spellings[np.unique(key_code_by_spelling, return_index=True)[1]]
            ingredients = [str(spelling) for spelling in first_spellings]
        amounts = raw_amounts.pivot_cells(formulation_indices, indices[key_codes][:, None], ingredients)
        return replace(amounts, unseen_ingredients=unseen_keys)

    def _resolve_key(self, name: str) -> str:
        key = normalize_ingredient_name(name)
        return self.aliases.get(key, key)

    def _check_key_columns(self, frame: pd.DataFrame, pair_codes: np.ndarray) -> None:
        """Raise CellError for an empty key, or for a duplicate in `pair_codes`, which encode (id, ingredient)."""
        for name in self.key_columns:
            if (missing_mask := frame[name].isna().to_numpy()).any():
                raise CellError(int(missing_mask.argmax()), name, "in long form this cell cannot be empty. Fill it in.")
        if (duplicate_mask := pd.Series(pair_codes).duplicated().to_numpy()).any():
            row_index = int(duplicate_mask.argmax())
            ingredient = frame[self.ingredient_column].iloc[row_index]
            reason = f'"{ingredient}" occurs twice in one formulation. Merge the two rows.'
            raise CellError(row_index, self.ingredient_column, reason)


def detect_long_form(
    frame: pd.DataFrame, options: LayoutOptions, exclude: Collection[str] = ()
) -> LongFormLayout | None:
    """Return the layout that `options.long` names, or else the first in which each id's amounts sum to a total."""
    column_names = list(frame.columns)
    is_total_given = options.total != "auto"
    totals: Sequence[Total] = [parse_total(options.total, column_names)] if is_total_given else STANDARD_TOTALS
    if options.long is not None:
        option = format_parameter("long")
        id_column, ingredient_column, amount_column = (find_column(name, column_names, option) for name in options.long)
        id_codes = pd.factorize(frame[id_column], use_na_sentinel=False)[0]
        matches = (total for total in totals if is_total_given or _sums_to_total(frame, id_codes, amount_column, total))
        total = next(matches, None)
        return LongFormLayout(id_column, ingredient_column, amount_column, total, read_aliases(options.alias))
    text_columns = [name for name, dtype in frame.dtypes.items() if dtype.kind == "O"]
    if not text_columns or len(column_names) > _MAX_COLUMNS_FOR_DETECTION:
        return None
    numeric_columns = [name for name, dtype in frame.dtypes.items() if dtype.kind in "fiu"]
    codes = {name: pd.factorize(frame[name], use_na_sentinel=False)[0] for name in column_names}
    level_counts = {name: int(codes[name].max(initial=-1)) + 1 for name in column_names}
    key_columns = [name for name in column_names if 2 <= level_counts[name] <= len(frame) / _MIN_ROWS_PER_FORMULATION]
    min_pair_count = _MIN_UNIQUE_PAIR_FRACTION * len(frame)
    for id_column in key_columns:
        ingredient_columns = [
            name
            for name in text_columns
            if name in key_columns
            and name != id_column
            and level_counts[id_column] * level_counts[name] > min_pair_count
        ]
        if not ingredient_columns:
            continue
        for amount_column, total in product(numeric_columns, totals):
            if amount_column == id_column or not _sums_to_total(frame, codes[id_column], amount_column, total):
                continue
            for ingredient_column in ingredient_columns:
                if len(pd.unique(codes[id_column] * len(frame) + codes[ingredient_column])) > min_pair_count:
                    aliases = read_aliases(options.alias)
                    return LongFormLayout(id_column, ingredient_column, amount_column, total, aliases)
    return None


def _sums_to_total(frame: pd.DataFrame, id_codes: np.ndarray, amount_column: str, total: Total) -> bool:
    if total is None or total == amount_column:
        return False
    totals = coerce_to_floats(frame[total]) if isinstance(total, str) else np.array([total])
    fractions = coerce_to_floats(frame[amount_column]) / np.where(totals > 0, totals, np.nan)
    if not ((fractions > 0) & (fractions < 1)).any():
        return False
    is_incomplete = np.bincount(id_codes, np.isnan(fractions)) > 0
    return has_consistent_total(np.bincount(id_codes, np.nan_to_num(fractions)), is_incomplete)
