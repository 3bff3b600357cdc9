"""The default method: cluster the rows, then partition the graph of the clusters. No cluster is ever divided."""

import numpy as np

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count
from tabmend.splits.cluster_assignment import assign_clusters
from tabmend.splits.clusters import Clustering, can_fit_clusters, cluster_by_groups
from tabmend.splits.dataset import Dataset
from tabmend.splits.discard import discard_rows
from tabmend.splits.options import Execution
from tabmend.splits.partition.packing import compute_part_fractions, cover_parts
from tabmend.splits.partition.separator import REMOVED
from tabmend.splits.parts import Parts, format_percentages, format_ratios_parameter
from tabmend.splits.search import list_thresholds_above


def split_by_graph(
    clustering: Clustering, parts: Parts, execution: Execution, allow_discard: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's part and cluster. Both are REMOVED for a discarded row."""
    kept = ensure_clusters_fit(clustering, parts, execution, allow_discard)
    row_clusters = kept.label_rows()
    row_parts = assign_clusters(kept.dataset, row_clusters, parts, clustering.threshold, execution)
    return (
        expand_to_all_rows(row_parts, kept.dataset, clustering.dataset),
        expand_to_all_rows(row_clusters, kept.dataset, clustering.dataset),
    )


def ensure_clusters_fit(clustering: Clustering, parts: Parts, execution: Execution, allow_discard: bool) -> Clustering:
    """Return `clustering` if its clusters fit in the parts, else that of the rows left after discarding, or raise."""
    if can_fit_clusters(clustering.label_rows(), clustering.dataset.weights, parts.fractions):
        return clustering
    if allow_discard:
        kept = discard_rows(clustering, parts, execution)
        if can_fit_clusters(kept.label_rows(), kept.dataset.weights, parts.fractions):
            return kept
    problem = _describe_oversized_cluster(clustering, parts)
    if remedies := _list_remedies(clustering, parts, allow_discard):
        raise TabmendError(f"{problem} Pass {', or '.join(remedies)}.")
    raise TabmendError(f"{problem} Discarding rows does not help: the table needs more dissimilar rows.")


def expand_to_all_rows(values: np.ndarray, subset: Dataset, dataset: Dataset) -> np.ndarray:
    """Return the `values` of the rows of `subset` at their positions in `dataset`, and REMOVED elsewhere."""
    expanded = np.full(len(dataset), REMOVED)
    expanded[np.searchsorted(dataset.row_indices, subset.row_indices)] = values
    return expanded


def _describe_oversized_cluster(clustering: Clustering, parts: Parts) -> str:
    axes = clustering.dataset.axes
    row_clusters = clustering.label_rows()
    sizes = np.bincount(row_clusters, clustering.dataset.weights)
    criteria = [f'"{axis.name}"' if axis.is_group else f"similarity above {clustering.threshold:g}" for axis in axes]
    largest_row_count = (row_clusters == sizes.argmax()).sum()
    sentences = [
        f"part sizes of {format_percentages(parts.fractions)} cannot be met.",
        f"By {' and '.join(dict.fromkeys(criteria))}, the rows form {format_count(len(sizes), 'cluster')}, and the "
        f"largest has {largest_row_count:,} of {len(row_clusters):,} rows ({sizes.max() / sizes.sum():.1%}).",
        *(f"Compared {axis.description}." for axis in axes if axis.texts is None),
    ]
    return " ".join(sentences)


def _list_remedies(clustering: Clustering, parts: Parts, allow_discard: bool) -> list[str]:
    """Return the parameter changes with which the clusters would fit."""
    dataset = clustering.dataset
    row_clusters = clustering.label_rows()
    sizes = np.bincount(row_clusters, dataset.weights)
    remedies = []
    for threshold in list_thresholds_above(clustering.threshold):
        if can_fit_clusters(clustering.label_rows(threshold), dataset.weights, parts.fractions):
            remedies.append(f"{format_parameter('threshold', threshold)}, at which the clusters fit")
            break
    has_groups_and_similarity = 0 < len(dataset.similarity_axes) < len(dataset.axes)
    if has_groups_and_similarity and can_fit_clusters(cluster_by_groups(dataset), dataset.weights, parts.fractions):
        remedies.append(f"{format_parameter('similarity', 'none')} to keep only the groups together")
    if parts.are_folds:
        for fold_count in range(len(parts) - 1, 1, -1):
            if can_fit_clusters(row_clusters, dataset.weights, np.full(fold_count, 1 / fold_count)):
                remedies.append(format_parameter("folds", fold_count))
                break
    elif len(sizes) >= len(parts):
        feasible_fractions = compute_part_fractions(cover_parts(sizes, parts.fractions), sizes, len(parts))
        remedies.append(format_ratios_parameter(feasible_fractions))
    if not allow_discard:
        remedies.append(f"{format_parameter('allow_discard', True)} to discard the rows that connect large clusters")
    return remedies
