"""Several blocks in one row, such as a core and a coating; and blocks in which several columns are one ingredient."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy import sparse

from tabmend.persistence.binding import stored_as
from tabmend.tables.layouts.base import AmountMatrix, Layout
from tabmend.tables.layouts.block import BlockLayout
from tabmend.tables.layouts.totals import Total


@stored_as("multi_block_layout")
@dataclass(frozen=True)
class MultiBlockLayout(Layout):
    blocks: list[list[str]]  # the columns of each block
    totals: list[Total]
    synonyms: list[list[str]]  # sets of columns in one block that are the same ingredient
    has_cells_for_unused: ClassVar = True

    @property
    def total(self) -> Total:  # type: ignore[override]
        """A total column if any block has one, and None only if no block has a total."""
        return next((total for total in [*self.total_columns, *self.totals] if total is not None), None)

    @property
    def block_layouts(self) -> list[Layout]:
        return [BlockLayout(columns, total) for columns, total in zip(self.blocks, self.totals, strict=True)]

    @property
    def amount_columns(self) -> list[str]:
        return [name for columns in self.blocks for name in columns]

    def format_description(self) -> str:
        description = "; ".join(block.format_description() for block in self.block_layouts)
        return description if len(self.blocks) == 1 else f"{len(self.blocks)} blocks: {description}"

    def rename_columns(self, new_names: dict[str, str]) -> MultiBlockLayout:
        return MultiBlockLayout(
            blocks=[[new_names[name] for name in columns] for columns in self.blocks],
            totals=[block.rename_total(new_names) for block in self.block_layouts],
            synonyms=[[new_names[name] for name in columns] for columns in self.synonyms],
        )

    def read_raw_amounts(self, frame: pd.DataFrame, for_imputation: bool) -> AmountMatrix:
        return self._join_blocks([block.read_raw_amounts(frame, for_imputation) for block in self.block_layouts])

    def arrange_amounts(
        self, frame: pd.DataFrame, raw_amounts: AmountMatrix, known_ingredients: list[str] | None, for_imputation: bool
    ) -> AmountMatrix:
        """Sort each row's synonym cells: amounts, then missing values, then zeros. The first column gets the first."""
        ingredients = self.amount_columns
        ingredient_indices = np.tile(np.arange(len(ingredients)), (len(frame), 1))
        for synonyms in self.synonyms:
            column_indices = np.array([ingredients.index(name) for name in synonyms])
            values = raw_amounts.matrix[:, column_indices].toarray()
            order = np.argsort(np.select([values > 0, np.isnan(values)], [0, 1], 2), axis=1, kind="stable")
            ingredient_indices[:, column_indices] = column_indices[np.argsort(order, axis=1)]
        return raw_amounts.pivot_cells(raw_amounts.formulation_indices, ingredient_indices, ingredients)

    def extract_block_amounts(self, frame: pd.DataFrame, known_ingredients: list[str] | None = None) -> AmountMatrix:
        blocks = [block.read_raw_amounts(frame, for_imputation=True) for block in self.block_layouts]
        joined = self.arrange_amounts(frame, self._join_blocks(blocks), known_ingredients, for_imputation=True)
        assert joined.cell_positions is not None
        # For each ingredient, the first row of its block in the result.
        row_offsets = len(frame) * np.repeat(np.arange(len(blocks)), [len(columns) for columns in self.blocks])

        def to_block_diagonal(matrix: sparse.csr_array) -> sparse.csr_array:
            entries = matrix.tocoo()
            coordinates = row_offsets[entries.col] + entries.row, entries.col
            return sparse.csr_array((entries.data, coordinates), (len(blocks) * len(frame), len(row_offsets)))

        return replace(
            joined,
            matrix=to_block_diagonal(joined.matrix),
            cell_positions=to_block_diagonal(joined.cell_positions),
            totals=np.concatenate([np.where(_find_empty_rows(block), np.nan, block.totals) for block in blocks]),
            bounds={
                (int(row_offsets[column] + row), column): bounds for (row, column), bounds in joined.bounds.items()
            },
            block_count=len(blocks),
        )

    def _join_blocks(self, blocks: list[AmountMatrix]) -> AmountMatrix:
        """Concatenate the columns of `blocks`. A row's total is the sum of the totals of the blocks that it uses."""
        column_offsets = np.cumsum([0, *map(len, self.blocks[:-1])])
        totals = np.sum([np.where(_find_empty_rows(block), 0, block.totals) for block in blocks], axis=0)
        return AmountMatrix(
            matrix=sparse.hstack([block.matrix for block in blocks], format="csr"),
            ingredients=self.amount_columns,
            totals=np.where(totals > 0, totals, np.nan),
            bounds={
                (row, int(offset + column)): bounds
                for block, offset in zip(blocks, column_offsets, strict=True)
                for (row, column), bounds in block.bounds.items()
            },
            formulation_indices=blocks[0].formulation_indices,
            amount_columns=self.amount_columns,
        )


def _find_empty_rows(block: AmountMatrix) -> np.ndarray:
    """Return the mask of rows that omit `block`, as an uncoated tablet does. Its total does not apply to them."""
    return np.diff(block.matrix.indptr) == 0
