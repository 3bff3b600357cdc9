"""The contents of a table's slots, and the detection of rows that continue the previous row's formulation."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from tabmend.tables.groups import is_publication_name
from tabmend.tables.kinds import normalize_text
from tabmend.tables.layouts.synonyms import normalize_ingredient_name
from tabmend.tables.numbers import format_number

# Except for its new ingredients, a continuation row is blank, or it repeats the previous row as merged cells do.
ContinuationStyle = Literal["none", "blank", "repeated"]
EMPTY_LABEL = ""
_EMPTY_MARKERS = {"", "0", "-", "--", "–", "—", "/", "none", "nil", "no", "n/a", "not used", "without", "absent"}
_INTEGRAL_FLOAT_PATTERN = re.compile(r"^(\d+)\.0+$")
_SIGNIFICANCE_LEVEL = 0.01
_MAX_COINCIDENCE_RATE = 0.2
_MIN_CHANGED_ROWS = 5


def normalize_slot_labels(names: pd.Series) -> np.ndarray:
    """Return the ingredient key, or `EMPTY_LABEL`, of each cell in a column of names or codes."""
    codes, distinct_names = pd.factorize(names)
    texts = [format_number(name) if isinstance(name, float) else str(name) for name in distinct_names.tolist()]
    texts = [_INTEGRAL_FLOAT_PATTERN.sub(r"\1", text) for text in texts]
    keys = [
        # "NO" is nitric oxide.
        EMPTY_LABEL if normalize_text(text) in _EMPTY_MARKERS and text != "NO" else normalize_ingredient_name(text)
        for text in texts
    ]
    return np.array([*keys, EMPTY_LABEL], dtype=object)[codes]  # A missing cell has the code -1.


@dataclass(frozen=True)
class SlotCells:
    labels: np.ndarray  # (rows, slots); an amount without a name is labeled with the role of its slot
    amounts: np.ndarray  # (rows, slots)

    @classmethod
    def from_columns(
        cls, names: pd.DataFrame, roles: list[str], amounts: np.ndarray, has_bounds: np.ndarray
    ) -> SlotCells:
        """Scope codes by role, since filler 1 is not binder 1. A name is the same ingredient in every slot."""
        labels = np.empty(amounts.shape, dtype=object)
        for slot_index, (role, (_, column)) in enumerate(zip(roles, names.items(), strict=True)):
            codes, keys = pd.factorize(normalize_slot_labels(column))
            scoped_keys = [f"{role} {key}" if len(key) == 1 or key.isdigit() else key for key in keys]
            labels[:, slot_index] = np.array(scoped_keys, dtype=object)[codes]
            has_amount = (np.nan_to_num(amounts[:, slot_index]) != 0) | has_bounds[:, slot_index]
            labels[(labels[:, slot_index] == EMPTY_LABEL) & has_amount, slot_index] = f"unnamed {role}"
        return cls(labels, amounts)

    @property
    def is_used(self) -> np.ndarray:
        return self.labels != EMPTY_LABEL

    @property
    def repeats_previous_label(self) -> np.ndarray:
        """The mask (rows, slots) of cells with the same label as that slot has in the previous row."""
        return self.labels == np.roll(self.labels, 1, axis=0)

    def find_continuation_rows(self, metadata: pd.DataFrame, style: ContinuationStyle) -> np.ndarray:
        """Return the mask of rows that add ingredients to the previous row's formulation, and nothing else.

        `metadata` holds the columns that describe a formulation as a whole.
        """
        if style == "none":
            return np.zeros(len(self.labels), dtype=bool)
        is_in_previous_row, changes_amount = self._compare_with_previous_row()
        adds_ingredient = (self.is_used & ~is_in_previous_row).any(axis=1)
        is_candidate = adds_ingredient & ~changes_amount & _find_uninformative_rows(metadata)
        if style == "repeated":
            return is_candidate
        used_counts = self.is_used.sum(axis=1)
        is_blank = metadata.isna().all(axis=1).to_numpy()
        # The ingredient count of the last preceding row that certainly starts a formulation.
        leading_counts = pd.Series(used_counts).mask(is_blank & (used_counts < used_counts.max())).ffill().shift()
        # A row whose measurements are all missing continues nothing, unless it also lacks a label or uses fewer slots.
        has_label_column = any(dtype.kind == "O" or self.labels.shape[1] == 1 for dtype in metadata.dtypes)
        is_subordinate = has_label_column | (used_counts < leading_counts.to_numpy())
        return is_candidate & is_blank & ~is_in_previous_row.any(axis=1) & is_subordinate

    def detect_continuation_style(self, metadata: pd.DataFrame) -> ContinuationStyle:
        """Return how the table marks continuation rows, given the columns of `find_continuation_rows`.

        Two formulations may have equal `metadata` by coincidence. Rows that change an amount are certainly separate
        formulations, so they give the rate of such coincidences for a binomial test.
        """
        _, changes_amount = self._compare_with_previous_row()
        changes_amount[0] = False
        blank_mask = self.find_continuation_rows(metadata, "blank")
        repeated_mask = self.find_continuation_rows(metadata, "repeated")
        coincidence_count = (_find_uninformative_rows(metadata) & changes_amount).sum()
        coincidence_rate = (coincidence_count + 0.1) / (changes_amount.sum() + 1)
        repeated_count = int((repeated_mask & ~blank_mask).sum())
        if repeated_count and not metadata.empty and coincidence_rate < _MAX_COINCIDENCE_RATE:
            has_id_column = any(
                _is_row_id(column[~repeated_mask]) for name, column in metadata.items() if not is_publication_name(name)
            )
            p_value = bdtrc(repeated_count - 1, int((~changes_amount & ~blank_mask).sum()), coincidence_rate)
            if has_id_column or (p_value < _SIGNIFICANCE_LEVEL and changes_amount.sum() >= _MIN_CHANGED_ROWS):
                return "repeated"
        if metadata.empty:
            is_consistent = self.is_used[~blank_mask, 0].all() and not self.is_used[blank_mask, 0].any()
        else:
            lacks_metadata = metadata.isna().all(axis=1).to_numpy() & self.is_used.any(axis=1)
            is_consistent = (lacks_metadata & ~blank_mask).sum() <= blank_mask.sum() / 4
        return "blank" if blank_mask.any() and is_consistent else "none"

    def _compare_with_previous_row(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mask of cells whose ingredient the previous row has, and of rows that change such an amount."""
        label_codes = pd.factorize(self.labels.ravel())[0].reshape(self.labels.shape)
        amounts = np.nan_to_num(self.amounts, nan=-1)
        # (rows, slots, slots of the previous row)
        is_same_label = (label_codes[:, :, None] == np.roll(label_codes, 1, axis=0)[:, None, :]) & self.is_used[
            :, :, None
        ]
        is_same_amount = amounts[:, :, None] == np.roll(amounts, 1, axis=0)[:, None, :]
        is_in_previous_row = is_same_label.any(axis=2)
        is_unchanged = (is_same_label & is_same_amount).any(axis=2)
        return is_in_previous_row, (is_in_previous_row & ~is_unchanged).any(axis=1)


def _find_uninformative_rows(metadata: pd.DataFrame) -> np.ndarray:
    """Return the mask of rows, after the first, in which every cell is blank or equal to the cell above."""
    mask = np.arange(len(metadata)) > 0
    for _, column in metadata.items():
        codes = pd.factorize(column)[0]
        mask &= (codes < 0) | (codes == np.roll(codes, 1))
    return mask


def _is_row_id(column: pd.Series) -> bool:
    """Return whether `column` holds unique texts or strictly increasing integers."""
    is_counter = column.dtype.kind in "iu" and column.is_monotonic_increasing
    return (column.dtype.kind == "O" or is_counter) and column.nunique() == len(column)
