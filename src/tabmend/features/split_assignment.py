"""The column that assigns each row to the training, validation or test set, or to a fold."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tabmend.core.errors import CellError, TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count
from tabmend.splits.parts import MAX_FOLDS, SPLIT_COLUMN_PATTERN, TEST, TRAIN, VAL
from tabmend.stats.folds import SplitIndices
from tabmend.tables.frames import convert_to_source
from tabmend.tables.kinds import normalize_text
from tabmend.tables.source import SourceTable
lazy from tabmend.splits.auditing.assignment import read_parts

_UNASSIGNED_VALUES = {"", "invalid", "discarded"}


def find_split_columns(source: SourceTable, exclude: Collection[str] = ()) -> tuple[str | None, str | None]:
    """Return the names of the split column and the cluster column that `tabmend split` writes. Neither is an input.

    A column with another name than `split`, such as `set`, must contain the value train. A column with a declared kind
    is never a split column.
    """
    names = [name for name in source.column_names if name not in exclude]
    candidates = [
        name
        for name in names
        if SPLIT_COLUMN_PATTERN.fullmatch(normalize_text(name)) and name not in source.declared_kinds
    ]
    for candidate in sorted(candidates, key=lambda name: (normalize_text(name) != "split", name)):
        values = {normalize_text(text) for text in source.columns[candidate].distinct.texts}
        if len(values) <= MAX_FOLDS and (normalize_text(candidate) == "split" or values & {TRAIN, "training"}):
            return candidate, next((name for name in names if normalize_text(name) == "cluster"), None)
    return None, None


@dataclass(frozen=True, eq=False)
class SplitAssignment:
    """`partitions` has, for each row, train, val, test, the name of a fold, or "" if the row is unassigned."""

    column_name: str
    partitions: np.ndarray

    @classmethod
    def from_source(cls, source: SourceTable, column_name: str) -> SplitAssignment | None:
        """Return None if the column has a single partition, as in a file that holds only the training rows."""
        texts = source.get_stripped_texts(column_name)
        if len({normalize_text(text) for text in set(texts)} - _UNASSIGNED_VALUES) < 2:
            return None
        codes, parts = read_parts(texts, None)
        partitions = np.where(codes < 0, "", np.array(parts.names)[codes.clip(0)])
        standard_mask = np.isin(partitions, [TRAIN, VAL, TEST])
        invalid_mask = ~standard_mask & (partitions != "")
        with source.locate_errors():
            if standard_mask.any() and invalid_mask.any():
                row_index = int(invalid_mask.argmax())
                reason = f'"{texts[row_index]}" is not a partition. Write train, val or test, or leave the cell empty.'
                raise CellError(row_index, column_name, reason)
            if standard_mask.any() and TRAIN not in parts.names:
                raise TabmendError(
                    f'column "{column_name}" assigns no row to train. Correct it, or pass '
                    f"{format_parameter('ignore', [column_name])}."
                )
        return cls(column_name, partitions)

    @classmethod
    def from_values(cls, values: Any) -> SplitAssignment | None:
        return cls.from_source(convert_to_source(pd.DataFrame({"split": np.asarray(values).ravel()})), "split")

    @property
    def is_cross_validation(self) -> bool:
        return not len(self.train_indices)

    @property
    def train_indices(self) -> np.ndarray:
        return np.flatnonzero(self.partitions == TRAIN)

    @property
    def scored_partition(self) -> str:
        return TEST if (self.partitions == TEST).any() else VAL

    @property
    def scored_set_name(self) -> str:
        return "test set" if self.scored_partition == TEST else "validation set"

    @property
    def validation_indices(self) -> np.ndarray:
        """Empty if val is the scored partition, because scored rows must not take part in model selection."""
        return np.flatnonzero((self.partitions == VAL) & (self.scored_partition == TEST))

    @property
    def test_indices(self) -> np.ndarray:
        return np.flatnonzero(self.partitions == self.scored_partition)

    @property
    def folds(self) -> list[SplitIndices]:
        assigned_mask = self.partitions != ""
        test_masks = (self.partitions == name for name in np.unique(self.partitions[assigned_mask]))
        return [(np.flatnonzero(assigned_mask & ~test_mask), np.flatnonzero(test_mask)) for test_mask in test_masks]

    def select_rows(self, row_indices: np.ndarray) -> SplitAssignment:
        return replace(self, partitions=self.partitions[row_indices])

    def format_summary(self, refit: bool, groups: np.ndarray) -> list[str]:
        if self.is_cross_validation:
            train_indices, test_indices = self.folds[0]
            lines = [
                f'Cross-validated on the {len(self.folds)} folds in "{self.column_name}". '
                "The saved model was trained on all rows."
            ]
        else:
            train_indices = self.train_indices
            test_indices = self.test_indices
            refit_note = (
                "The saved model was then refitted on all rows, so the scored rows can no longer test it."
                if refit
                else f"The saved model was not trained on the scored rows. To refit it on all rows, pass "
                f"{format_parameter('refit', True)}."
            )
            lines = [self._format_partition_sizes(), refit_note]
        if leaked_count := int(np.isin(groups[test_indices], groups[train_indices]).sum()):
            lines.append(
                f"The score is optimistic: {leaked_count:,} of the scored rows share a group with training rows."
            )
        return lines

    def _format_partition_sizes(self) -> str:
        sizes = [f"trained on {format_count(len(self.train_indices), 'row')} in train"]
        if len(self.validation_indices):
            sizes.append(f"validated on {len(self.validation_indices):,} in val")
        sizes.append(f"scored on {len(self.test_indices):,} in {self.scored_partition}")
        if unassigned_count := np.count_nonzero(self.partitions == ""):
            sizes.append(f"{unassigned_count:,} unassigned")
        return f'Used the split in "{self.column_name}": {", ".join(sizes)}.'
