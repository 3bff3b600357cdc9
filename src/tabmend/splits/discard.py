"""Heuristics for which rows to discard when the clusters are too large for the parts. The minimum is NP-hard.

A vertex separator breaks up the large clusters of each axis. Hypergraph partitioning then resolves rows that connect
the clusters of different axes. Last, random downsampling shrinks the parts that are still too large.
"""

import numpy as np

from tabmend.core.seeds import create_rng
from tabmend.splits.cluster_assignment import assign_clusters, build_constraints
from tabmend.splits.clusters import Clustering, can_fit_clusters
from tabmend.splits.options import Execution
from tabmend.splits.partition.balance import SIZE_TOLERANCE
from tabmend.splits.partition.graph import Graph
from tabmend.splits.partition.multi_axis import anneal_cluster_parts
from tabmend.splits.partition.packing import compute_size_error, cover_parts, pack_nodes
from tabmend.splits.partition.separator import REMOVED, find_initial_cuts, find_vertex_separator
from tabmend.splits.parts import Parts
from tabmend.splits.search import find_all_pairs

_MIN_LARGE_CLUSTER_FRACTION = 0.005  # A smaller cluster fits in any part, and is never cut.
_CAPACITY_SLACK = 0.015  # For the initial cuts across axes, since discarding changes the part sizes anyway.
_INITIAL_CUT_COUNT = 4


def discard_rows(original: Clustering, parts: Parts, execution: Execution) -> Clustering:
    """Return the clustering of the rows that are kept."""

    def restrict_clustering(clustering: Clustering, keep_mask: np.ndarray) -> Clustering:
        if keep_mask.all() or not keep_mask.any():
            return clustering
        return Clustering(clustering.dataset.select_rows(keep_mask), clustering.threshold, execution)

    def can_fit(clustering: Clustering, axis_index: int | None = None) -> bool:
        row_clusters = clustering.label_rows(axis_index=axis_index)
        return can_fit_clusters(row_clusters, clustering.dataset.weights, parts.fractions)

    reduced = original
    for axis_index, axis in enumerate(original.dataset.axes):
        has_edges = len(reduced.pairs_by_axis[axis_index].first) > 0
        if has_edges and axis.column_count == 1 and not can_fit(reduced, axis_index):
            reduced = restrict_clustering(reduced, _separate_large_clusters(reduced, axis_index, parts, execution))
    if sum(axis.column_count for axis in original.dataset.axes) > 1 and not can_fit(reduced):
        reduced = restrict_clustering(reduced, _separate_axes(reduced, parts, execution))
    # A cluster without a small separator, such as many copies of one row, loses less to downsampling than to a cut.
    reduced_mask = _downsample_parts(reduced, parts, execution)
    original_mask = _downsample_parts(original, parts, execution)
    if original.dataset.weights[original_mask].sum() > reduced.dataset.weights[reduced_mask].sum():
        return restrict_clustering(original, original_mask)
    return restrict_clustering(reduced, reduced_mask)


def _separate_large_clusters(clustering: Clustering, axis_index: int, parts: Parts, execution: Execution) -> np.ndarray:
    """Return a mask of the rows to keep: all but a vertex separator of the large clusters of one axis."""
    weights = clustering.dataset.weights
    row_clusters = clustering.label_rows(axis_index=axis_index)
    cluster_sizes = np.bincount(row_clusters, weights)
    is_large = cluster_sizes[row_clusters] >= min(_MIN_LARGE_CLUSTER_FRACTION * weights.sum(), cluster_sizes.max())
    axis = clustering.dataset.axes[axis_index].select_rows(is_large)
    pairs = find_all_pairs(axis.space, clustering.threshold, execution)
    item_parts = find_vertex_separator(
        graph=Graph.from_edges(len(axis.space), pairs.first, pairs.second, np.ones(len(pairs.first))),
        node_sizes=np.bincount(axis.entry_items, weights[is_large]),
        free_size=weights[~is_large].sum(),
        fractions=parts.fractions,
        rng=create_rng(execution.seed, "chains"),
    )
    keep_mask = ~is_large
    keep_mask[is_large] = item_parts[axis.entry_items] != REMOVED
    return keep_mask


def _separate_axes(clustering: Clustering, parts: Parts, execution: Execution) -> np.ndarray:
    """Assign the clusters of each axis to parts, and return a mask of the rows whose clusters are all in one part."""
    dataset = clustering.dataset
    rng = create_rng(execution.seed, "sides")
    components_by_axis = [clustering.label_entries(axis_index) for axis_index in range(len(dataset.axes))]
    offsets = np.cumsum([0, *(components.max() + 1 for components in components_by_axis)])
    node_count = int(offsets[-1])
    nodes_by_axis = [components + offset for components, offset in zip(components_by_axis, offsets[:-1], strict=True)]
    row_nodes = np.ascontiguousarray(np.concatenate(nodes_by_axis).reshape(-1, len(dataset)).T)
    column_count = row_nodes.shape[1]

    # In a dense table, where every drug has every target, a part with the fraction f of each axis keeps f² of the rows.
    root_fractions = parts.fractions ** (1 / column_count)
    axis_parts = Parts(parts.names, root_fractions / root_fractions.sum())
    dense_solution = np.empty(node_count, np.int64)
    for axis, components, nodes in zip(dataset.axes, components_by_axis, nodes_by_axis, strict=True):
        entries = dataset.expand_entries(axis)
        dense_solution[nodes] = assign_clusters(entries, components, axis_parts, clustering.threshold, execution)

    # In a sparse table, the rows are the edges of a graph that has a small cut.
    weights = np.repeat(dataset.weights / dataset.weights.mean(), column_count)
    graph = Graph.from_edges(node_count, np.repeat(row_nodes[:, 0], column_count), row_nodes.ravel(), weights)
    node_sizes = np.bincount(row_nodes.ravel(), weights)
    capacities = (parts.fractions + _CAPACITY_SLACK) * weights.sum()
    sparse_solutions = find_initial_cuts(graph, node_sizes, capacities, parts.fractions, rng)[:_INITIAL_CUT_COUNT]

    constraints = build_constraints(dataset, np.arange(len(dataset)), parts)
    results = [
        anneal_cluster_parts(row_nodes, constraints, parts.fractions, initial_parts, rng)
        for initial_parts in (dense_solution, *sparse_solutions)
    ]
    row_parts, _ = min(results, key=lambda result: result[1])
    return row_parts != REMOVED


def _downsample_parts(clustering: Clustering, parts: Parts, execution: Execution) -> np.ndarray:
    """Return a mask of the rows to keep when oversized parts lose random rows, from their largest clusters first."""
    weights = clustering.dataset.weights
    row_clusters = clustering.label_rows()
    cluster_sizes = np.bincount(row_clusters, weights)
    keep_mask = np.ones(len(weights), bool)
    size_error = compute_size_error(pack_nodes(cluster_sizes, parts.fractions), cluster_sizes, parts.fractions)
    if size_error <= max(SIZE_TOLERANCE, 0.5 / len(weights)):
        return keep_mask
    row_parts = cover_parts(cluster_sizes, parts.fractions)[row_clusters]
    capacities = parts.fractions * (np.bincount(row_parts, weights, len(parts)) / parts.fractions).min()
    tie_breakers = create_rng(execution.seed, "thinning").random(len(weights))
    order = np.lexsort([tie_breakers, cluster_sizes[row_clusters]])
    for part, capacity in enumerate(capacities):
        rows = order[row_parts[order] == part]
        keep_mask[rows] = np.cumsum(weights[rows]) - weights[rows] / 2 <= capacity
    return keep_mask
