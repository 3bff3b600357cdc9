"""The slot layout: pairs of columns, such as Filler and Filler %, that hold an ingredient's name and its amount."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count, format_list
from tabmend.persistence.binding import stored_as
from tabmend.tables.bounds import Bounds, BoundsKind, find_bounds
from tabmend.tables.kinds import match_column_names
from tabmend.tables.layouts.base import AmountMatrix, Layout, index_ingredients
from tabmend.tables.layouts.candidates import coerce_to_floats
from tabmend.tables.layouts.options import NONE_KEYWORD
from tabmend.tables.layouts.slot_cells import EMPTY_LABEL, ContinuationStyle, SlotCells, normalize_slot_labels
from tabmend.tables.layouts.totals import Total


@stored_as("slot_layout")
@dataclass(frozen=True)
class SlotLayout(Layout):
    name_columns: list[str]
    slot_amount_columns: list[str]  # one for each of `name_columns`
    roles: list[str]  # of each slot; slots with the same role share their ingredient codes
    fixed_ingredients: dict[str, str]  # the ingredient key of each amount column without a name column, such as Water %
    total: Total
    continuation_style: ContinuationStyle
    formulation_columns: list[str]  # the columns in which a continuation row is blank or repeats the previous row
    aliases: dict[str, str]
    detail_columns: list[str]  # such as Filler grade; they are blank where their slot is empty, and must stay blank
    has_cells_for_unused: ClassVar = False

    @property
    def has_one_row_per_formulation(self) -> bool:
        return self.continuation_style == "none"

    @property
    def amount_columns(self) -> list[str]:
        return [*self.slot_amount_columns, *self.fixed_ingredients]

    @property
    def ingredient_columns(self) -> list[str]:
        return list(self.fixed_ingredients)

    @property
    def key_columns(self) -> list[str]:
        return [*self.name_columns, *self.detail_columns]

    @property
    def auxiliary_columns(self) -> list[str]:
        return self.formulation_columns

    def format_description(self) -> str:
        pairs = zip(self.name_columns, self.slot_amount_columns, strict=True)
        quoted_pairs = format_list((f'"{name}" with "{amount}"' for name, amount in pairs), 8)
        description = f"{format_count(len(self.roles), 'slot')} ({quoted_pairs})"
        if self.fixed_ingredients:
            description += " and amounts in " + format_list(f'"{name}"' for name in self.fixed_ingredients)
        return f"{description}, {self.format_total()}"

    def rename_columns(self, new_names: dict[str, str]) -> SlotLayout:
        return replace(
            self,
            name_columns=[new_names[name] for name in self.name_columns],
            slot_amount_columns=[new_names[name] for name in self.slot_amount_columns],
            fixed_ingredients={new_names[name]: key for name, key in self.fixed_ingredients.items()},
            detail_columns=[new_names[name] for name in self.detail_columns],
            total=self.rename_total(new_names),
        )

    def read_slot_cells(self, frame: pd.DataFrame) -> SlotCells:
        amounts = np.column_stack([coerce_to_floats(frame[name]) for name in self.slot_amount_columns])
        has_bounds = np.zeros(amounts.shape, dtype=bool)
        for slot_index, name in enumerate(self.slot_amount_columns):
            has_bounds[list(find_bounds(frame[name])), slot_index] = True
        return SlotCells.from_columns(frame[self.name_columns], self.roles, amounts, has_bounds)

    def find_continuation_rows(self, frame: pd.DataFrame, cells: SlotCells) -> np.ndarray:
        metadata = frame[[name for name in match_column_names(self.formulation_columns, list(frame.columns)) if name]]
        return cells.find_continuation_rows(metadata, self.continuation_style)

    def assign_cells(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's formulation index, and each cell's ingredient label as (rows, amount columns).

        A cell that adds no ingredient has `EMPTY_LABEL`.
        """
        cells = self.read_slot_cells(frame)
        is_continuation = self.find_continuation_rows(frame, cells)
        slot_labels = np.where(is_continuation[:, None] & cells.repeats_previous_label, EMPTY_LABEL, cells.labels)
        fixed_keys = np.array(list(self.fixed_ingredients.values()), dtype=object)
        fixed_labels = np.where(is_continuation[:, None], EMPTY_LABEL, fixed_keys)
        return np.cumsum(~is_continuation) - 1, np.hstack([slot_labels, fixed_labels])

    def find_unused_cells(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        cells = self.read_slot_cells(frame)
        slot_masks = dict(zip(self.slot_amount_columns, ~cells.is_used.T, strict=True))
        return slot_masks | dict.fromkeys(self.fixed_ingredients, self.find_continuation_rows(frame, cells))

    def find_repeated_cells(self, frame: pd.DataFrame) -> np.ndarray | None:
        if self.continuation_style != "repeated":
            return None
        cells = self.read_slot_cells(frame)
        is_repeated = self.find_continuation_rows(frame, cells)[:, None] & cells.is_used & cells.repeats_previous_label
        return np.pad(is_repeated, ((0, 0), (0, len(self.fixed_ingredients))))

    def arrange_amounts(
        self, frame: pd.DataFrame, raw_amounts: AmountMatrix, known_ingredients: list[str] | None, for_imputation: bool
    ) -> AmountMatrix:
        formulation_indices, labels = self.assign_cells(frame)
        row_indices, column_indices = np.nonzero(labels != EMPTY_LABEL)
        keys = pd.Series(
            [self.aliases.get(label, label) for label in labels[row_indices, column_indices]], dtype=object
        )
        # An ingredient may occur twice, such as inside and outside the granules. The second becomes "key (2)".
        occurrences = keys.groupby([formulation_indices[row_indices], keys]).cumcount() + 1
        keys = keys.where(occurrences == 1, keys + " (" + occurrences.astype(str).astype(object) + ")")
        indices, ingredients, unseen_keys = index_ingredients(
            keys.tolist(), known_ingredients, reject_unseen=for_imputation
        )
        ingredient_indices = np.full(labels.shape, -1)
        ingredient_indices[row_indices, column_indices] = indices
        if for_imputation:
            # A name without an amount states that its ingredient is present.
            missing_cells = np.argwhere(np.isnan(raw_amounts.matrix.toarray()[:, : len(self.roles)]))
            presence_bounds = {(int(row), int(slot)): Bounds(BoundsKind.PRESENT) for row, slot in missing_cells}
            raw_amounts = replace(raw_amounts, bounds=presence_bounds | raw_amounts.bounds)
        amounts = raw_amounts.pivot_cells(formulation_indices, ingredient_indices, ingredients)
        return replace(amounts, unseen_ingredients=unseen_keys)

    def format_notes(self, frame: pd.DataFrame) -> list[str]:
        cells = self.read_slot_cells(frame)
        notes = [
            "A slot with no name and no amount is unused, and stays empty "
            f"(if these are not slots, pass {format_parameter('slots', NONE_KEYWORD)})."
        ]
        is_continuation = self.find_continuation_rows(frame, cells)
        if continuation_count := int(is_continuation.sum()):
            notes.append(f"Read {format_count(continuation_count, 'row')} as continuing the formulation above.")
        measurements = (
            frame[~is_continuation].drop(columns=self.amount_columns + self.key_columns).select_dtypes("number")
        )
        incomplete_columns = [f'"{name}"' for name in measurements.columns[measurements.isna().any()]]
        if incomplete_columns and not self.has_one_row_per_formulation:
            notes.append(
                "In a table with continuation rows only amounts are imputed, "
                f"so missing values remain in {format_list(incomplete_columns)}."
            )
        is_unnamed = np.column_stack([normalize_slot_labels(frame[name]) == EMPTY_LABEL for name in self.name_columns])
        if unnamed_count := int((cells.is_used & is_unnamed).sum()):
            notes.append(
                "Ingredient names are never imputed. "
                f"Counted in the formulation without a name: {format_count(unnamed_count, 'amount')}."
            )
        return notes
