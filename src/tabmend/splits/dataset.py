"""The input of the split methods: comparable rows, with their weights and labels."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tabmend.splits.similarity.space import SimilaritySpace

INVALID_ITEM = -1  # The item of an entry that cannot be compared. Its row is removed before any search.
_QUARTILES = (0.25, 0.5, 0.75)
_MAX_CLASSES = 50


@dataclass(frozen=True, eq=False, kw_only=True)
class EntityAxis:
    """One way of comparing rows. Entry e is the item `entry_items[e]` of `space`, so duplicates add no search cost.

    A drug-target table has two axes. A group column is an axis too, on which an item is similar only to itself.

    Columns that hold the same entities, such as the two proteins of an interaction, form one axis. Its per-entry arrays
    are those of the `column_count` columns, concatenated. With one column, an entry is a row.
    """

    name: str
    kind: str
    description: str
    space: SimilaritySpace
    entry_items: np.ndarray
    texts: np.ndarray | None = None  # The text of each entry, if an entry is one cell.
    numbers: np.ndarray | None = None  # Each row's values before scaling and imputation.
    entity_ids: np.ndarray | None = None  # Equal for copies of one compound or sequence. An item may cover several.
    column_count: int = 1

    @property
    def is_group(self) -> bool:
        return self.kind == "group"

    @cached_property
    def entry_rows(self) -> np.ndarray:
        return np.tile(np.arange(len(self.entry_items) // self.column_count), self.column_count)

    @cached_property
    def first_entries(self) -> np.ndarray:
        """The first entry of each item."""
        return np.unique(self.entry_items, return_index=True)[1]

    @property
    def first_rows(self) -> np.ndarray:
        """The row of the first entry of each item."""
        return self.entry_rows[self.first_entries]

    def get_entries(self, rows: np.ndarray) -> np.ndarray:
        return np.arange(len(self.entry_items)).reshape(self.column_count, -1)[:, rows].ravel()

    def select_rows(self, rows: np.ndarray) -> EntityAxis:
        entries = self.get_entries(rows)
        items, entry_items = np.unique(self.entry_items[entries], return_inverse=True)
        return replace(
            self,
            space=self.space if len(items) == len(self.space) else self.space.select_items(items),
            entry_items=entry_items,
            texts=None if self.texts is None else self.texts[entries],
            numbers=None if self.numbers is None else self.numbers[entries],
            entity_ids=None if self.entity_ids is None else self.entity_ids[entries],
        )


@dataclass(frozen=True, eq=False)
class Label:
    """A column to stratify by. `values` are indices into `classes`, or numbers if that is empty. NaN is unlabeled."""

    name: str
    values: np.ndarray
    classes: list[str]

    def select_rows(self, rows: np.ndarray) -> Label:
        return replace(self, values=self.values[rows])

    def compute_indicators(self) -> dict[str, np.ndarray]:
        """Return the binary variables to balance, by name: one for each class, or one for exceeding each quartile."""
        missing_mask = np.isnan(self.values)
        observed = self.values[~missing_mask]
        if not len(observed):
            return {}
        if self.classes:
            most_frequent = np.argsort(-np.bincount(observed.astype(int)), kind="stable")[:_MAX_CLASSES]
            class_indices = [1] if len(self.classes) == 2 else sorted(most_frequent)
            masks = {f"{self.name} = {self.classes[index]}": self.values == index for index in class_indices}
        else:
            quartiles = np.unique(np.quantile(observed, _QUARTILES, method="lower"))
            masks = {f"{self.name} > {quartile:.6g}": self.values > quartile for quartile in quartiles}
        return {name: np.where(missing_mask, np.nan, mask) for name, mask in masks.items()}


@dataclass(frozen=True, eq=False)
class Dataset:
    """The rows to split. `row_indices` are their positions in the source table."""

    row_indices: np.ndarray
    axes: list[EntityAxis]
    weights: np.ndarray
    labels: list[Label] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.row_indices)

    @property
    def similarity_axes(self) -> list[EntityAxis]:
        """The axes other than groups."""
        return [axis for axis in self.axes if not axis.is_group]

    @property
    def has_one_column(self) -> bool:
        """Whether each row is exactly one item, and there are no groups."""
        return len(self.axes) == 1 and self.axes[0].column_count == 1 and not self.axes[0].is_group

    def select_rows(self, rows: np.ndarray) -> Dataset:
        return self._build_subset(rows, [axis.select_rows(rows) for axis in self.axes])

    def expand_entries(self, axis: EntityAxis) -> Dataset:
        """Return a dataset of `axis` alone, with one row for each of its entries."""
        return self._build_subset(axis.entry_rows, [replace(axis, column_count=1)])

    def compute_indicators(self) -> dict[str, np.ndarray]:
        return {name: indicator for label in self.labels for name, indicator in label.compute_indicators().items()}

    def _build_subset(self, rows: np.ndarray, axes: list[EntityAxis]) -> Dataset:
        labels = [label.select_rows(rows) for label in self.labels]
        return Dataset(self.row_indices[rows], axes, self.weights[rows], labels)
