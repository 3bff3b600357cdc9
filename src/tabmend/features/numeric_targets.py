"""Numeric targets, which may be censored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count
from tabmend.features.dataset import Dataset, get_column_names
from tabmend.features.labels import as_target_frame
from tabmend.tables.bounds import find_bounds, parse_bounds
from tabmend.tables.kinds import NUMERIC_KINDS, ColumnKind, get_last_word
from tabmend.tables.schema import Column
from tabmend.tables.source import SourceTable

_MAX_INTEGER_CLASSES = 10
_CLASS_NAME_SUFFIXES = {"class", "label", "category", "code", "type", "id", "cluster", "group"}


def is_numeric_target(source: SourceTable, name: str) -> bool:
    """Return whether the column `name` holds measurements rather than classes. A declared kind takes precedence."""
    if name in source.declared_kinds:
        return source.declared_kinds[name] in NUMERIC_KINDS
    texts = source.columns[name].distinct
    counts = np.bincount(texts.codes, minlength=len(texts.texts))
    numeric_mask = ~np.isnan(texts.numbers)
    non_numbers = texts.stripped[~numeric_mask & ~texts.missing_mask]
    numbers = np.unique(texts.numbers[numeric_mask & (counts > 0)])
    has_fractions = bool((numbers != numbers.round()).any())
    if len(non_numbers):
        are_all_bounds = all(parse_bounds(text, texts.cell_format.decimal) for text in non_numbers)
        is_mostly_numeric = len(numbers) > _MAX_INTEGER_CLASSES and len(numbers) > 2 * len(non_numbers)
        return is_mostly_numeric or (are_all_bounds and len(numbers) > 2 and has_fractions)
    if len(numbers) <= 2 or has_fractions:
        return len(numbers) not in (0, 2)
    # Integers are classes if they are few, and each occurs at least twice on average.
    has_many_values = len(numbers) > min(_MAX_INTEGER_CLASSES, counts[numeric_mask].sum() / 2)
    return has_many_values and get_last_word(name) not in _CLASS_NAME_SUFFIXES


@dataclass(frozen=True, eq=False)
class NumericTargets:
    """`low` and `high` are (rows, targets) bounds. They are equal for an exact value, and NaN for a missing one."""

    names: list[str]
    low: np.ndarray
    high: np.ndarray
    column_names: Sequence[str] = ()  # those of `y`; empty if it had none

    @classmethod
    def infer(cls, y: Any) -> NumericTargets:
        """Read the targets for training. Raise TabmendError if one has fewer than two distinct exact values."""
        targets = replace(cls.from_frame(as_target_frame(y)), column_names=get_column_names(y))
        for name, column in zip(targets.names, targets.exact_values.T, strict=True):
            values = column[~np.isnan(column)]
            if len(np.unique(values)) >= 2:
                continue
            problem = "it has no exact values"
            if len(values):
                problem = f"every value is {values[0]:g} in {format_count(len(values), 'sample')}"
            raise TabmendError(
                f'{format_parameter("y")} "{name}": {problem}, so there is nothing to learn. Provide rows with '
                "different values."
            )
        return targets

    @classmethod
    def from_frame(cls, frame: pd.DataFrame) -> NumericTargets:
        low = np.column_stack([Column(name, ColumnKind.NUMBER).encode(values) for name, values in frame.items()])
        high = low.copy()
        for column_index, (_, values) in enumerate(frame.items()):
            positive_values = low[low[:, column_index] > 0, column_index]
            detection_limit = positive_values.min() if len(positive_values) else np.nan
            for row_index, stated_bounds in find_bounds(values).items():
                bounds = stated_bounds.with_detection_limit(detection_limit)
                if not np.isnan(bounds.compute_placeholder()):
                    low[row_index, column_index] = bounds.low
                    high[row_index, column_index] = bounds.high
        return cls([str(name) for name in frame.columns], low, high)

    def __len__(self) -> int:
        return len(self.low)

    @property
    def exact_values(self) -> np.ndarray:
        """The values, with NaN for those that are missing or censored."""
        return np.where(self.low == self.high, self.low, np.nan)

    @property
    def observed_mask(self) -> np.ndarray:
        """True for exact and for censored values."""
        return ~np.isnan(self.low)

    def select_rows(self, row_indices: np.ndarray) -> NumericTargets:
        return replace(self, low=self.low[row_indices], high=self.high[row_indices])

    def collapse_to_records(self, dataset: Dataset) -> NumericTargets:
        """Return one row for each record of `dataset`. The targets of a record without a valid molecule are missing."""
        unusable_mask = dataset.find_unusable_rows()[dataset.record_indices, None]
        low = np.where(unusable_mask, np.nan, dataset.collapse_to_records(self.low, self.names))
        high = np.where(unusable_mask, np.nan, dataset.collapse_to_records(self.high, self.names))
        return replace(self, low=low, high=high)
