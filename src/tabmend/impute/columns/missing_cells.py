"""The cells to impute: missing values, and censored values such as `<0.05`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tabmend.core.errors import CellError
from tabmend.core.parameters import format_parameter
from tabmend.impute.columns.ranges import compute_censored_range
from tabmend.tables.bounds import Bounds, BoundsKind, find_bounds
from tabmend.tables.kinds import CATEGORICAL_KINDS
from tabmend.tables.schema import Schema


@dataclass(frozen=True)
class MissingCells:
    """One entry for each cell, in row order."""

    row_indices: np.ndarray
    column_indices: np.ndarray
    ranges: np.ndarray  # (2, cells): the lowest and the highest value that may be imputed
    is_censored: np.ndarray  # whether the true value is known to lie in that range
    groups: np.ndarray
    is_group_wide: np.ndarray  # whether the cell's whole group lacks the column
    is_extrapolated: np.ndarray  # whether the row lies outside the column's `SupportRange`

    @classmethod
    def from_indices(
        cls, row_indices: np.ndarray, column_indices: np.ndarray, column_ranges: np.ndarray, row_groups: np.ndarray
    ) -> MissingCells:
        cell_count = len(row_indices)
        return cls(
            row_indices,
            column_indices,
            ranges=column_ranges[:, column_indices],
            is_censored=np.zeros(cell_count, dtype=bool),
            groups=row_groups[row_indices],
            is_group_wide=np.zeros(cell_count, dtype=bool),
            is_extrapolated=np.zeros(cell_count, dtype=bool),
        )

    def select_cells(self, selection: np.ndarray) -> MissingCells:
        return MissingCells(**{name: array[..., selection] for name, array in vars(self).items()})

    def __len__(self) -> int:
        return len(self.row_indices)


def locate_missing_cells(
    frame: pd.DataFrame,
    schema: Schema,
    matrix: np.ndarray,
    column_ranges: np.ndarray,
    groups: np.ndarray,
    group_column: str | None,
) -> MissingCells:
    """Return the missing and censored cells of `frame` outside `group_column`. `matrix` is `schema.encode(frame)`."""
    names = schema.match_modeled_names(list(frame.columns))
    missing_mask = np.isnan(matrix)
    object_names = {name for name, dtype in frame.dtypes.items() if dtype.kind == "O"}
    bounds_by_cell: dict[tuple[int, int], Bounds] = {}
    for column_index in np.flatnonzero(missing_mask.any(axis=0)).tolist():
        column = schema.columns[column_index]
        name = names[column_index]
        if column.kind in CATEGORICAL_KINDS:
            # An unseen level is encoded as NaN, but it is not missing.
            missing_mask[:, column_index] = frame[name].isna() & (column.name != group_column)
        elif name in object_names:
            for row_index, bounds in find_bounds(frame[name]).items():
                bounds_by_cell[row_index, column_index] = bounds

    row_indices, column_indices = np.nonzero(missing_mask)
    missing = MissingCells.from_indices(row_indices, column_indices, column_ranges, groups)
    flat_indices = row_indices * len(names) + column_indices
    for (row_index, column_index), bounds in bounds_by_cell.items():
        if bounds.kind is BoundsKind.BALANCE:
            name = names[column_index]
            problem = (
                f'"{frame[name].iloc[row_index]}" is the remainder of a total, but this column is not an ingredient. '
                f"Specify the ingredients with {format_parameter('columns')} and {format_parameter('total')}."
            )
            raise CellError(row_index, name, problem)
        cell_index = np.searchsorted(flat_indices, row_index * len(names) + column_index)
        column_range = missing.ranges[:, cell_index]
        missing.ranges[:, cell_index] = compute_censored_range(bounds, column_range, schema.columns[column_index])
        missing.is_censored[cell_index] = True
    return missing
