"""The interface of a layout: it maps a table to a sparse matrix of amounts, and that matrix back to table cells."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse

from tabmend.core.errors import CellError, TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_list
from tabmend.tables.bounds import Bounds, BoundsKind, find_bounds
from tabmend.tables.kinds import ColumnKind
from tabmend.tables.layouts.totals import Total
from tabmend.tables.schema import Column, Schema


@dataclass(frozen=True)
class AmountMatrix:
    """The amounts of a table's formulations, with the mapping to the table's cells."""

    matrix: sparse.csr_array  # (formulations, ingredients); NaN is a missing value
    ingredients: list[str]
    totals: np.ndarray  # of each matrix row; NaN if unknown
    bounds: dict[tuple[int, int], Bounds]  # the stated bounds of missing values, by matrix row and column
    formulation_indices: np.ndarray  # for each table row, its matrix row
    amount_columns: list[str]
    # For each matrix cell, 1 + its row-major index in the table's `amount_columns`. None if the two are identical.
    cell_positions: sparse.csr_array | None = None
    block_count: int = 1  # The rows hold the first block of all formulations, then the second block, and so on.
    unseen_ingredients: list[str] = field(default_factory=list)  # omitted, because the fitted model lacks them

    @property
    def first_table_rows(self) -> np.ndarray:
        """For each matrix row, the first table row of its formulation."""
        return np.tile(np.unique(self.formulation_indices, return_index=True)[1], self.block_count)

    @property
    def matrix_rows_by_block(self) -> np.ndarray:
        """The matrix row of each table row, as (blocks, table rows)."""
        formulation_count = self.matrix.shape[0] // self.block_count
        return self.formulation_indices + formulation_count * np.arange(self.block_count)[:, None]

    @property
    def observed_sums(self) -> np.ndarray:
        return sum_observed_amounts(self.matrix)

    def locate_cells(self, row_indices: np.ndarray, ingredient_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the table rows, and the indices into `amount_columns`, of the given matrix cells."""
        if self.cell_positions is None or not len(row_indices):
            return row_indices, ingredient_indices
        return np.divmod(self.cell_positions[row_indices, ingredient_indices] - 1, len(self.amount_columns))

    def locate_cell(self, row_index: int, ingredient_index: int) -> tuple[int, str]:
        """Return the table row and the column name of one matrix cell."""
        (table_row,), (column_index,) = self.locate_cells(np.array([row_index]), np.array([ingredient_index]))
        return int(table_row), self.amount_columns[column_index]

    def reorder_ingredients(self, order: np.ndarray) -> AmountMatrix:
        """Return a copy whose column i is the ingredient `order[i]`."""
        ingredients = [self.ingredients[index] for index in order]
        new_indices = np.argsort(order)
        reordered = replace(
            self,
            matrix=self.matrix[:, order].sorted_indices(),
            ingredients=ingredients,
            bounds={(row, int(new_indices[column])): bounds for (row, column), bounds in self.bounds.items()},
        )
        if self.cell_positions is None:
            return replace(reordered, amount_columns=ingredients)
        return replace(reordered, cell_positions=self.cell_positions[:, order])

    def pivot_cells(
        self, formulation_indices: np.ndarray, ingredient_indices: np.ndarray, ingredients: list[str]
    ) -> AmountMatrix:
        """Pivot the result of `Layout.read_raw_amounts` to one row per formulation and one column per ingredient.

        `ingredient_indices` (table rows, amount columns) indexes `ingredients`; -1 drops the cell.
        """
        table_rows, table_columns = np.nonzero(ingredient_indices >= 0)
        coordinates = formulation_indices[table_rows], ingredient_indices[table_rows, table_columns]
        shape = formulation_indices.max() + 1, len(ingredients)
        matrix = sparse.csr_array((self.matrix.toarray()[table_rows, table_columns], coordinates), shape)
        matrix.eliminate_zeros()
        positions = table_rows * len(self.amount_columns) + table_columns + 1
        return AmountMatrix(
            matrix=matrix,
            ingredients=ingredients,
            totals=pd.Series(self.totals).groupby(formulation_indices).first().to_numpy(),
            bounds={
                (int(formulation_indices[row]), int(ingredient_indices[row, column])): bounds
                for (row, column), bounds in self.bounds.items()
                if ingredient_indices[row, column] >= 0
            },
            formulation_indices=formulation_indices,
            amount_columns=self.amount_columns,
            cell_positions=sparse.csr_array((positions, coordinates), shape),
        )


class Layout(ABC):
    """How a table stores its formulations. Each subclass is a frozen dataclass that is decorated with `stored_as`."""

    total: Total
    has_cells_for_unused: ClassVar[bool]  # whether the table has a cell for an ingredient that a formulation omits

    @property
    def has_one_row_per_formulation(self) -> bool:
        """If true, the table's other columns describe the formulation of their row."""
        return True

    @property
    @abstractmethod
    def amount_columns(self) -> list[str]: ...

    @property
    def ingredient_columns(self) -> list[str]:
        """The amount columns that belong to one ingredient each, in which a blank may mean "unused"."""
        return self.amount_columns if self.has_cells_for_unused else []

    @property
    def key_columns(self) -> list[str]:
        """The columns that identify the formulation or ingredient of an amount."""
        return []

    @property
    def auxiliary_columns(self) -> list[str]:
        """Optional columns outside the layout that affect how it is read."""
        return []

    @property
    def total_columns(self) -> list[str]:
        return list(dict.fromkeys(block.total for block in self.block_layouts if isinstance(block.total, str)))

    @property
    def column_names(self) -> list[str]:
        """All columns that belong to the layout."""
        return [*self.amount_columns, *self.total_columns, *self.key_columns]

    @property
    def schema(self) -> Schema:
        """The amount columns, followed by the total columns."""
        return Schema([Column(name, ColumnKind.NUMBER) for name in [*self.amount_columns, *self.total_columns]])

    @property
    def block_layouts(self) -> list[Layout]:
        """One layout for each block of a formulation."""
        return [self]

    @abstractmethod
    def format_description(self) -> str:
        """Return a noun phrase that completes the sentence "Found ..."."""

    @abstractmethod
    def rename_columns(self, new_names: dict[str, str]) -> Self:
        """Return a copy with other column names. `new_names` has a key for each of `column_names`."""

    @abstractmethod
    def arrange_amounts(
        self, frame: pd.DataFrame, raw_amounts: AmountMatrix, known_ingredients: list[str] | None, for_imputation: bool
    ) -> AmountMatrix:
        """Convert the result of `read_raw_amounts` to that of `extract_amounts`, which documents the parameters."""

    def find_unused_cells(self, frame: pd.DataFrame) -> dict[str, np.ndarray]:
        """Return, by amount column, the mask of rows in which the layout itself implies that there is no amount."""
        return {}

    def find_repeated_cells(self, frame: pd.DataFrame) -> np.ndarray | None:
        """Return the mask (rows, amount columns) of cells that only repeat the cell above, if the layout has any."""
        return None

    def format_notes(self, frame: pd.DataFrame) -> list[str]:
        """Return sentences that tell the user how the layout interprets `frame`."""
        return []

    def extract_amounts(
        self, frame: pd.DataFrame, known_ingredients: list[str] | None = None, for_imputation: bool = True
    ) -> AmountMatrix:
        """Return one matrix row per formulation. `known_ingredients` fixes the columns to those of a fitted model.

        If `for_imputation` is true, input that cannot be imputed correctly raises TabmendError. That includes an
        ingredient outside `known_ingredients`, which otherwise is omitted and listed in `unseen_ingredients`.
        """
        raw_amounts = self.read_raw_amounts(frame, for_imputation)
        return self.arrange_amounts(frame, raw_amounts, known_ingredients, for_imputation)

    def extract_block_amounts(self, frame: pd.DataFrame, known_ingredients: list[str] | None = None) -> AmountMatrix:
        """Return the amounts for imputation, with one row per formulation and block, since each block has a total."""
        return self.extract_amounts(frame, known_ingredients)

    def read_raw_amounts(self, frame: pd.DataFrame, for_imputation: bool) -> AmountMatrix:
        """Return a matrix with one row per table row and one column per amount column."""
        matrix = self.schema.encode(frame)
        if isinstance(self.total, str):
            totals = np.where(matrix[:, -1] > 0, matrix[:, -1], np.nan)
            matrix = matrix[:, :-1]
        else:
            totals = np.full(len(frame), self.total or np.nan)
        bounds = {}
        if for_imputation:
            _check_non_negative(matrix, self.amount_columns)
            bounds = self._read_bounds(frame, totals)
        return AmountMatrix(
            matrix=sparse.csr_array(matrix),
            ingredients=self.amount_columns,
            totals=totals,
            bounds=bounds,
            formulation_indices=np.arange(len(frame)),
            amount_columns=self.amount_columns,
        )

    def match_columns(self, column_names: list[str]) -> Self:
        """Return the layout with the spelling of another table's `column_names`, which must include all its columns."""
        schema = Schema([Column(name, ColumnKind.NUMBER) for name in self.column_names])
        return self.rename_columns(dict(zip(self.column_names, schema.match_modeled_names(column_names), strict=True)))

    def format_total(self) -> str:
        if self.total is None:
            return "with no total"
        return f'adding up to "{self.total}"' if isinstance(self.total, str) else f"adding up to {self.total:g}"

    def rename_total(self, new_names: dict[str, str]) -> Total:
        return new_names[self.total] if isinstance(self.total, str) else self.total

    def _read_bounds(self, frame: pd.DataFrame, totals: np.ndarray) -> dict[tuple[int, int], Bounds]:
        """Return bounds by table row and amount column index. A balance such as `ad 250` updates `totals` in place."""
        text_columns = {name for name, dtype in frame.dtypes.items() if dtype.kind == "O"}
        bounds_by_cell = {}
        for column_index, name in enumerate(self.amount_columns):
            if name not in text_columns:
                continue
            for row_index, bounds in find_bounds(frame[name]).items():
                bounds_by_cell[row_index, column_index] = bounds
                if bounds.kind is not BoundsKind.BALANCE:
                    continue
                # If the total is known, such as 1 or a column, `ad 100` means 100% of it.
                if bounds.total > 0 and (bounds.total != 100 or np.isnan(totals[row_index])):
                    totals[row_index] = bounds.total
                if self.total is None and np.isnan(totals[row_index]):
                    reason = f'"{frame[name].iloc[row_index]}" is the rest of a total, and no total is known.'
                    raise CellError(row_index, name, f"{reason} Pass {format_parameter('total')}.")
        return bounds_by_cell


def index_ingredients(
    keys: list[str], known_ingredients: list[str] | None, reject_unseen: bool
) -> tuple[np.ndarray, list[str], list[str]]:
    """Return (indices, ingredients, unseen keys). The index of a key outside `known_ingredients` is -1.

    Without `known_ingredients`, the ingredients are the distinct `keys` in order of appearance.
    """
    ingredients = list(dict.fromkeys(keys)) if known_ingredients is None else known_ingredients
    indices = pd.Index(ingredients, dtype=object).get_indexer(pd.Index(keys, dtype=object))
    unseen_keys = list(dict.fromkeys(keys[position] for position in np.flatnonzero(indices < 0)))
    if unseen_keys and reject_unseen:
        quoted_keys = format_list(f'"{key}"' for key in unseen_keys)
        raise TabmendError(
            f"The fitted model has no ingredient {quoted_keys}. Fit a new model on a table with all ingredients."
        )
    return indices, ingredients, unseen_keys


def sum_observed_amounts(matrix: sparse.csr_array) -> np.ndarray:
    """Return the sum of each row, skipping NaN."""
    return sparse.csr_array((np.nan_to_num(matrix.data), matrix.indices, matrix.indptr), matrix.shape).sum(axis=1)


def _check_non_negative(matrix: np.ndarray, column_names: list[str]) -> None:
    if (matrix < 0).any():
        row_index, column_index = np.argwhere(matrix < 0)[0]
        text = f"{matrix[row_index, column_index]:g}"
        raise CellError(
            int(row_index),
            column_names[column_index],
            f"{text} is negative, and an amount cannot be. "
            f"Correct it, or pass {format_parameter('missing', [text])} if it marks a missing value.",
        )
