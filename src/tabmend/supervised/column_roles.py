"""The role of each column of a dataset's matrix."""

from dataclasses import dataclass

import numpy as np

from tabmend.features.dataset import Dataset
from tabmend.persistence.binding import stored_as
from tabmend.tables.kinds import CATEGORICAL_KINDS


@stored_as("column_roles")
@dataclass(frozen=True, eq=False)
class ColumnRoles:
    numeric_indices: np.ndarray  # of the numeric columns that have none of the other roles
    categorical_indices: np.ndarray
    ingredient_indices: np.ndarray
    descriptor_indices: np.ndarray
    fingerprint_indices: np.ndarray
    total: float | None  # that every formulation has
    total_index: int | None  # of the column with each formulation's own total

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> ColumnRoles:
        chemistry = dataset.chemistry
        table_columns = dataset.schema.modeled_columns
        ingredient_indices = chemistry.get_ingredient_indices(dataset.schema)
        categorical_indices = np.flatnonzero([column.kind in CATEGORICAL_KINDS for column in table_columns])
        descriptor_indices = np.arange(0)
        fingerprint_indices = np.arange(0)
        for descriptors, fingerprint in chemistry.get_molecule_indices(dataset.schema):
            descriptor_indices = np.r_[descriptor_indices, descriptors]
            fingerprint_indices = np.r_[fingerprint_indices, fingerprint]
        # Several blocks have no common total, because a row can lack a whole block.
        block_layouts = [] if chemistry.composition is None else chemistry.composition.layout.block_layouts
        total = block_layouts[0].total if len(block_layouts) == 1 else None
        return cls(
            numeric_indices=np.setdiff1d(np.arange(len(table_columns)), np.r_[categorical_indices, ingredient_indices]),
            categorical_indices=categorical_indices,
            ingredient_indices=ingredient_indices,
            descriptor_indices=descriptor_indices,
            fingerprint_indices=fingerprint_indices,
            total=None if isinstance(total, str) else total,
            total_index=next((index for index, column in enumerate(table_columns) if column.name == total), None),
        )

    @property
    def continuous_indices(self) -> np.ndarray:
        """The numeric columns, followed by the ingredients."""
        return np.r_[self.numeric_indices, self.ingredient_indices]

    def get_totals(self, rows: np.ndarray) -> np.ndarray:
        """Return the expected sum of each row's amounts, or NaN where it is unknown."""
        if self.total_index is not None:
            return np.where(rows[:, self.total_index] > 0, rows[:, self.total_index], np.nan)
        return np.full(len(rows), self.total or np.nan)

    def compute_fractions(self, rows: np.ndarray) -> np.ndarray:
        """Return the (rows, ingredients) amounts, normalized to sum to 1."""
        amounts = np.nan_to_num(rows[:, self.ingredient_indices]).clip(0)
        return amounts / amounts.sum(axis=1, keepdims=True).clip(1e-30)
