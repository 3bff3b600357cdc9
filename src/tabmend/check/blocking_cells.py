"""Flagging the cells that make other commands fail: sentinels such as -999, and negative amounts."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from tabmend.check.detections import (
    CERTAIN_STRENGTH,
    POSSIBLE_SENTINEL_REASON,
    POSSIBLE_SENTINEL_STRENGTH,
    Cause,
    FlaggedCell,
)
from tabmend.tables.kinds import ColumnKind
from tabmend.tables.layouts.candidates import coerce_to_floats
from tabmend.tables.layouts.detection import TableValues
from tabmend.tables.schema import Column
from tabmend.tables.sentinels import ALL_REAL, find_sentinels, parse_real_values


def mask_negative_amounts(values: TableValues) -> pd.DataFrame:
    """Return the frame with negative amounts as missing values, since no composition model accepts them."""
    frame = values.frame
    return frame.assign(**{name: frame[name].drop(rows) for name, rows in _find_negative_amounts(values).items()})


def merge_blocking_cells(cells: list[FlaggedCell], values: TableValues, real: Collection[str]) -> list[FlaggedCell]:
    """Return `cells` with every cell that would make another command fail, and without the values in `real`."""
    if ALL_REAL in real:
        cells = [cell for cell in cells if cell.cause is not Cause.SENTINEL]
    cell_by_location = {(cell.row_index, cell.column.name): cell for cell in cells}

    def flag_cell(row_index: int, name: str, strength: float, reason: str) -> None:
        column = Column(name, ColumnKind.NUMBER)
        cell_by_location[row_index, name] = FlaggedCell(row_index, column, np.nan, Cause.INVALID_CODE, strength, reason)

    for sentinel in find_sentinels(values.source, real):
        if values.frame[sentinel.column].dtype.kind not in "fiu":  # an ignored column is read as text
            continue
        for row_index in sentinel.row_indices.tolist():
            existing = cell_by_location.get((row_index, sentinel.column))
            if existing is None or not existing.cause.is_repairable:
                flag_cell(row_index, sentinel.column, POSSIBLE_SENTINEL_STRENGTH, POSSIBLE_SENTINEL_REASON)
    for name, row_indices in _find_negative_amounts(values).items():
        for row_index in row_indices.tolist():
            flag_cell(row_index, name, CERTAIN_STRENGTH, "a negative amount")
    real_values = parse_real_values(real)
    return [
        cell
        for (row_index, name), cell in cell_by_location.items()
        if not real_values or values.frame[name].iloc[row_index] not in real_values
    ]


def _find_negative_amounts(values: TableValues) -> dict[str, np.ndarray]:
    """Return the row indices of the negative amounts, for each column that has any."""
    names = values.layout.amount_columns if values.layout else []
    rows_by_column = {name: np.flatnonzero(coerce_to_floats(values.frame[name]) < 0) for name in names}
    return {name: row_indices for name, row_indices in rows_by_column.items() if len(row_indices)}
