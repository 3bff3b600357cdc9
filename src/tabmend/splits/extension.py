"""Adding rows to an existing split, whose rows keep their parts.

Each part spreads to the new rows that are connected to it, by breadth-first search over pairs above the threshold. A
row that two parts reach is a *bridge*, and is removed. Clusters that no part reaches are partitioned as usual.
"""

from collections.abc import Sequence

import numpy as np

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_list
from tabmend.splits.auditing.assignment import read_parts
from tabmend.splits.cluster_assignment import assign_new_clusters
from tabmend.splits.clusters import MAX_SIZE_ERROR, Clustering
from tabmend.splits.dataset import Dataset
from tabmend.splits.options import Execution
from tabmend.splits.partition.separator import REMOVED
from tabmend.splits.parts import BRIDGE, DISCARDED, Parts
from tabmend.splits.search import find_nearest_entries
from tabmend.tables.kinds import normalize_text

UNASSIGNED = -2  # The part index of a new row.


def read_existing_parts(texts: np.ndarray, ratios: Sequence[float] | None) -> tuple[np.ndarray, Parts]:
    """Return each row's part, and the parts. Bridge and discarded rows are REMOVED; blank and invalid UNASSIGNED."""
    if not any(texts):
        parameter = format_parameter("extend")
        raise TabmendError(f"{parameter}: no row has a part yet. Remove the empty column, and omit {parameter}.")
    row_parts, parts = read_parts(texts, ratios)
    is_excluded = np.isin(texts, [text for text in set(texts) if normalize_text(text) in (BRIDGE, DISCARDED)])
    return np.where((row_parts == REMOVED) & ~is_excluded, UNASSIGNED, row_parts), parts


def infer_target_fractions(dataset: Dataset, row_parts: np.ndarray, parts: Parts) -> np.ndarray:
    """Return `parts.fractions` if the assigned rows are close to them, and otherwise those rows' own fractions."""
    is_assigned = row_parts >= 0
    sizes = np.bincount(row_parts[is_assigned], dataset.weights[is_assigned], len(parts))
    if empty_parts := [name for name, size in zip(parts.names, sizes, strict=True) if not size]:
        raise TabmendError(
            f"{format_parameter('extend')}: {format_list(empty_parts)} has no row that can be compared. Check its rows."
        )
    fractions = sizes / sizes.sum()
    return parts.fractions if abs(fractions - parts.fractions).max() <= MAX_SIZE_ERROR else fractions


def extend_split(
    dataset: Dataset, existing_parts: np.ndarray, parts: Parts, threshold: float, execution: Execution
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's part and cluster. Both are REMOVED for a bridge."""
    row_parts = _propagate_parts(dataset, existing_parts, len(parts), threshold, execution)
    keep_mask = row_parts != REMOVED
    kept_dataset = dataset.select_rows(keep_mask)
    row_clusters = np.full(len(dataset), REMOVED)
    row_clusters[keep_mask] = Clustering(kept_dataset, threshold, execution).label_rows()
    if (row_parts == UNASSIGNED).any():
        row_parts[keep_mask] = assign_new_clusters(
            kept_dataset, row_clusters[keep_mask], row_parts[keep_mask], parts, threshold, execution
        )
    return row_parts, row_clusters


def _propagate_parts(
    dataset: Dataset, existing_parts: np.ndarray, part_count: int, threshold: float, execution: Execution
) -> np.ndarray:
    """Assign new rows to the part that they are connected to, directly or through other new rows."""
    row_parts = existing_parts.copy()
    is_adjacent = np.zeros((len(dataset), part_count), bool)

    def mark_adjacent_rows(frontier: np.ndarray, part: int) -> None:
        if len(new_rows := np.flatnonzero(row_parts == UNASSIGNED)):
            for axis in dataset.axes:
                nearest = find_nearest_entries(axis, new_rows, frontier, execution)
                is_adjacent[new_rows, part] |= nearest.similarity > threshold

    for part in range(part_count):
        mark_adjacent_rows(np.flatnonzero(existing_parts == part), part)
    while True:
        row_parts[(row_parts == UNASSIGNED) & (is_adjacent.sum(axis=1) > 1)] = REMOVED
        frontier_sizes = is_adjacent[row_parts == UNASSIGNED].sum(axis=0)
        if not frontier_sizes.any():
            return row_parts
        # One part grows at a time, since the frontiers of two parts may be adjacent to each other.
        part = int(frontier_sizes.argmax())
        frontier = np.flatnonzero((row_parts == UNASSIGNED) & is_adjacent[:, part])
        row_parts[frontier] = part
        mark_adjacent_rows(frontier, part)
