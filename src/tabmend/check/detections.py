"""The results that the checkers of ingredients and of ordinary columns have in common."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from tabmend.tables.schema import Column

DECIMAL_SHIFT_FACTORS = np.array([10, 0.1, 100, 0.01, 1000, 0.001])  # erroneous value / correct value
POSSIBLE_SENTINEL_REASON = "may stand for a gap"
POSSIBLE_SENTINEL_STRENGTH = 2.0
CERTAIN_STRENGTH = 5.0  # of a cell that chance cannot explain


class Cause(StrEnum):
    DECIMAL_SHIFT = "slipped decimal point"
    ADJACENT_COLUMN = "amount in the neighbouring column"
    WRONG_TOTAL = "wrong total"
    WRONG_UNIT = "another unit"
    SENTINEL = "code for a gap"
    INVALID_CODE = "impossible code"
    CONTRADICTION = "contradicts its row"
    UNKNOWN = ""

    @property
    def is_repairable(self) -> bool:
        """Whether the cause determines the correct value. Only such cells are repaired automatically."""
        return self not in (Cause.INVALID_CODE, Cause.CONTRADICTION, Cause.UNKNOWN)


@dataclass(frozen=True)
class FlaggedCell:
    row_index: int
    column: Column
    expected: float  # encoded as by `Column.encode`; NaN if it is unknown or missing
    cause: Cause
    strength: float  # of the evidence, at least 1
    reason: str = ""


@dataclass(frozen=True)
class Detections:
    scores: np.ndarray  # each row's outlier score, in standard deviations of the training rows
    anomaly_columns: np.ndarray  # the name of each row's most anomalous column
    flagged_cells: list[FlaggedCell]
    column_count: int  # of the columns that were scored
