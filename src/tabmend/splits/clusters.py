"""Single-linkage clustering: the connected components of rows that are similar or share a group."""

import numpy as np
import pandas as pd

from tabmend.splits.dataset import Dataset
from tabmend.splits.options import Execution
from tabmend.splits.partition.packing import compute_size_error, pack_nodes
from tabmend.splits.search import find_spanning_pairs
from tabmend.splits.union_find import label_components, link_equal_keys

MAX_SIZE_ERROR = 0.02  # A smaller deviation from the requested fractions gives a warning, and a larger one an error.


class Clustering:
    """The spanning pairs of each axis of `dataset`, which give its clusters at `threshold` and at higher ones.

    A higher threshold that is passed to a method must be one of `list_thresholds_above(threshold)`.
    """

    def __init__(self, dataset: Dataset, threshold: float, execution: Execution) -> None:
        self.dataset = dataset
        self.threshold = threshold
        self.pairs_by_axis = [find_spanning_pairs(axis.space, threshold, execution) for axis in dataset.axes]

    def label_rows(self, threshold: float | None = None, axis_index: int | None = None) -> np.ndarray:
        """Return each row's cluster index, by all axes or by the one at `axis_index`."""
        edges = [
            link_equal_keys(axis.entry_rows, self.label_entries(index, threshold))
            for index, axis in enumerate(self.dataset.axes)
            if axis_index in (None, index)
        ]
        return label_components(len(self.dataset), edges)

    def label_entries(self, axis_index: int, threshold: float | None = None) -> np.ndarray:
        """Return the component index of each entry of one axis, by the similarity of its items alone."""
        axis = self.dataset.axes[axis_index]
        pairs = self.pairs_by_axis[axis_index]
        pairs = pairs.select_pairs(pairs.similarity > (threshold or self.threshold))
        item_components = label_components(len(axis.space), [(pairs.first, pairs.second)])
        return pd.factorize(item_components[axis.entry_items])[0]


def cluster_by_groups(dataset: Dataset, *row_keys: np.ndarray) -> np.ndarray:
    """Return the cluster index of each row, where rows are connected by a shared group or by equal `row_keys`."""
    edges = [link_equal_keys(np.arange(len(dataset)), keys) for keys in row_keys]
    edges += [link_equal_keys(axis.entry_rows, axis.entry_items) for axis in dataset.axes if axis.is_group]
    return label_components(len(dataset), edges)


def can_fit_clusters(row_clusters: np.ndarray, weights: np.ndarray, fractions: np.ndarray) -> bool:
    """Return whether whole clusters can fill the parts to within MAX_SIZE_ERROR, or within one row in a small table."""
    sizes = np.bincount(row_clusters, weights)
    size_error = compute_size_error(pack_nodes(sizes, fractions), sizes, fractions)
    return size_error <= max(MAX_SIZE_ERROR, 1 / max(len(row_clusters), 2))
