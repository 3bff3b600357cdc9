"""Categorical targets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.features.dataset import Dataset, get_column_names
from tabmend.tables.frames import convert_to_frame, has_column_names
from tabmend.tables.kinds import ColumnKind
from tabmend.tables.schema import Column, Schema

MAX_CLASSES = 1000
UNLABELED = -1
_ALWAYS_ALLOWED_CLASSES = 20  # more are allowed only if the levels are not fractional and they repeat
_MAX_INTEGER_LEVEL = 1e16


@dataclass(frozen=True, eq=False)
class ClassLabels:
    """`codes` is (rows, targets): the index of each row's class among its target's sorted levels, or UNLABELED."""

    targets: list[Column]
    codes: np.ndarray
    column_names: Sequence[str] = ()  # those of `y`; empty if it had none

    @classmethod
    def infer(cls, y: Any, option: str | None = None) -> ClassLabels:
        """Infer the classes of each column of `y`. Errors name `option`, which is the parameter `y` by default."""
        frame = as_target_frame(y)
        columns = Schema.infer(frame, dict.fromkeys(frame.columns, ColumnKind.CATEGORY)).columns
        option = option or format_parameter("y")
        targets = [_create_target(column, frame[column.name].count(), option) for column in columns]
        return replace(cls.from_targets(targets, frame), column_names=get_column_names(y))

    @classmethod
    def from_targets(cls, targets: Sequence[Column], frame: pd.DataFrame) -> ClassLabels:
        """Encode the columns of `frame`, which are in the order of `targets`. An unknown class becomes UNLABELED."""
        codes = [target.encode(values) for target, (_, values) in zip(targets, frame.items(), strict=True)]
        return cls(list(targets), _to_integer_codes(np.column_stack(codes)))

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def labeled_indices(self) -> np.ndarray:
        """The rows that have at least one label."""
        return np.flatnonzero((self.codes != UNLABELED).any(axis=1))

    def select_rows(self, row_indices: np.ndarray) -> ClassLabels:
        return replace(self, codes=self.codes[row_indices])

    def collapse_to_records(self, dataset: Dataset) -> ClassLabels:
        """Return one row for each record of `dataset`. A record without a valid molecule becomes unlabeled."""
        names = [target.name for target in self.targets]
        codes = dataset.collapse_to_records(np.where(self.codes == UNLABELED, np.nan, self.codes), names)
        codes[dataset.find_unusable_rows()[dataset.record_indices]] = np.nan
        return replace(self, codes=_to_integer_codes(codes))

    def count_classes(self) -> np.ndarray:
        """Return the (targets, classes) number of rows in each class, padded with zeros to the most classes."""
        max_class_count = max(len(target.levels) for target in self.targets)
        return np.array([np.bincount(codes[codes != UNLABELED], minlength=max_class_count) for codes in self.codes.T])

    def compute_strata(self) -> np.ndarray:
        """Return for each row the frequency rank of its rarest class, among all classes of all targets."""
        counts = self.count_classes()
        class_ranks = counts.argsort(axis=None, kind="stable").argsort().reshape(counts.shape)
        label_ranks = np.take_along_axis(class_ranks.T, self.codes, axis=0)
        return np.where(self.codes == UNLABELED, counts.size, label_ranks).min(axis=1)


def as_target_frame(y: Any) -> pd.DataFrame:
    """Convert `y` to a frame. Without names, one column is called y, and several are called y0, y1 and so on."""
    if y is None:  # scikit-learn's estimator checks require this wording
        raise TabmendError("The model requires y to be passed, but the target y is None.")
    if has_column_names(y):
        return convert_to_frame(y)
    array = np.asarray(y)
    if array.ndim == 1 and not np.iscomplexobj(array):
        series = y if isinstance(y, pd.Series) else pd.Series(y if isinstance(y, list) else array)
        (name,) = get_column_names(y) or ["y"]
        return convert_to_frame(series.infer_objects().to_frame(name))
    frame = convert_to_frame(array[:, None] if array.ndim == 1 else y)
    return frame.rename(columns=lambda name: name.replace("x", "y"))


def _to_integer_codes(codes: np.ndarray) -> np.ndarray:
    return np.nan_to_num(codes, nan=UNLABELED).astype(np.int16)


def _create_target(column: Column, label_count: int, option: str) -> Column:
    """Return `column` with sorted levels. Raise TabmendError if they cannot be classes."""
    location = f'{option} "{column.name}"'
    levels = column.levels
    if len(levels) < 2:
        problem = "only one class" if levels else "no labels"
        raise TabmendError(f"{location}: it has {problem}. Provide rows of at least two classes.")
    is_fractional = any(isinstance(level, float) and not level.is_integer() for level in levels)
    max_class_count = min(MAX_CLASSES, max(label_count / 2, _ALWAYS_ALLOWED_CLASSES))
    if len(levels) > (_ALWAYS_ALLOWED_CLASSES if is_fractional else max_class_count):
        raise TabmendError(f"{location}: its {len(levels):,} distinct values look continuous. Bin them into classes.")
    if not is_fractional:  # pandas converts integers to floats in a column with missing values
        levels = [
            int(level) if isinstance(level, float) and abs(level) < _MAX_INTEGER_LEVEL else level for level in levels
        ]
    return replace(column, levels=sorted(levels, key=lambda level: (isinstance(level, str), level)))
