"""Assigning whole clusters to parts, so that similarity below the threshold also crosses parts as little as possible.

Each item's k nearest neighbors in other clusters give the edges of a graph of clusters. Multilevel partitioning
minimizes its cut from several random starts, and the result with the lowest nearest-neighbor leakage is kept.
"""

from dataclasses import dataclass

import numpy as np

from tabmend.core.kernels import jit_kernel
from tabmend.core.seeds import create_rng
from tabmend.splits.dataset import Dataset, EntityAxis
from tabmend.splits.options import Execution
from tabmend.splits.partition.annealing import Partition
from tabmend.splits.partition.balance import BalanceConstraints
from tabmend.splits.partition.graph import Graph
from tabmend.splits.partition.multilevel import choose_restart_count, partition_graph, refine_partition
from tabmend.splits.partition.packing import pack_nodes
from tabmend.splits.parts import Parts
from tabmend.splits.search import find_nearest_in_other_groups
from tabmend.splits.shards import map_shards
from tabmend.splits.similarity.space import Neighbors

MIN_EDGE_FRACTION = 0.4  # Of the threshold. Weaker similarity is ignored: at 0.28, molecules are unrelated.
_NEIGHBOR_COUNT_SCALE = 8000  # k is this divided by the square root of the item count, within the range below.
_NEIGHBOR_COUNT_RANGE = (32, 128)
_MAX_TOTAL_NEIGHBORS = 24_000_000  # A memory limit, which lowers k further, down to _MIN_NEIGHBOR_COUNT.
_MIN_NEIGHBOR_COUNT = 4


@dataclass(frozen=True, eq=False)
class _NeighborEdges:
    """The edges from the items of one axis to their neighbors' nodes. The last two arrays have shape (items, k)."""

    item_nodes: np.ndarray
    item_weights: np.ndarray
    neighbor_nodes: np.ndarray  # Arbitrary in unused slots, whose strength is 0.
    strengths: np.ndarray  # Quadratic in the similarity, from 0 at the weakest edge to 1 at the threshold.

    @classmethod
    def from_neighbors(
        cls, axis: EntityAxis, neighbors: Neighbors, row_nodes: np.ndarray, weights: np.ndarray, threshold: float
    ) -> _NeighborEdges:
        item_nodes = row_nodes[axis.first_rows].astype(np.int32)
        min_similarity = MIN_EDGE_FRACTION * threshold
        scaled_similarity = np.maximum(neighbors.similarity - min_similarity, 0) / (threshold - min_similarity)
        return cls(
            item_nodes=item_nodes,
            item_weights=np.bincount(axis.entry_items, weights[axis.entry_rows]),
            neighbor_nodes=item_nodes[neighbors.items],
            strengths=np.square(scaled_similarity, dtype=np.float32),
        )

    def list_weighted_edges(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return (sources, targets, weights). An item leaks through one neighbor, so its edges sum to the strongest."""
        items, ranks = np.nonzero(self.strengths)
        scales = self.item_weights * self.strengths[:, 0] / np.maximum(self.strengths.sum(axis=1), 1e-30)
        return self.item_nodes[items], self.neighbor_nodes[items, ranks], self.strengths[items, ranks] * scales[items]

    def compute_leakage(self, node_parts: np.ndarray, leakage_weights: np.ndarray) -> float:
        """Return the weighted sum over the items of their costliest edge into another part."""
        return _sum_max_leakage(
            self.item_nodes, self.item_weights, self.neighbor_nodes, self.strengths, node_parts, leakage_weights
        )


def build_constraints(dataset: Dataset, row_nodes: np.ndarray, parts: Parts) -> BalanceConstraints:
    indicators = list(dataset.compute_indicators().values())
    return BalanceConstraints.from_rows(row_nodes, dataset.weights, indicators, parts.fractions)


def find_external_neighbors(
    axis: EntityAxis, row_clusters: np.ndarray, min_similarity: float, execution: Execution
) -> Neighbors:
    """Return each item's nearest items in other clusters."""
    item_count = len(axis.space)
    k = int(np.clip(_NEIGHBOR_COUNT_SCALE / np.sqrt(item_count), *_NEIGHBOR_COUNT_RANGE))
    k = max(min(k, _MAX_TOTAL_NEIGHBORS // item_count), _MIN_NEIGHBOR_COUNT)
    return find_nearest_in_other_groups(axis.space, row_clusters[axis.first_rows], k, min_similarity, execution)


def assign_clusters(
    dataset: Dataset,
    row_clusters: np.ndarray,
    parts: Parts,
    threshold: float,
    execution: Execution,
    neighbors_by_axis: list[Neighbors] | None = None,
) -> np.ndarray:
    """Return each row's part. `neighbors_by_axis` reuses `find_external_neighbors` of each similarity axis."""
    edges_by_axis = _find_edges(dataset, row_clusters, threshold, execution, neighbors_by_axis)
    graph = _build_graph(edges_by_axis, int(row_clusters.max()) + 1, len(dataset))
    constraints = build_constraints(dataset, row_clusters, parts)
    cut_costs = parts.leakage_weights + parts.leakage_weights.T
    rng = create_rng(execution.seed, "placement")

    def run_restart(restart_rng: np.random.Generator) -> Partition:
        return partition_graph(graph, constraints, parts.fractions, cut_costs, restart_rng)

    def get_sort_key(partition: Partition) -> tuple[int, float, float]:
        # The cut is a surrogate that is cheap to update. Restarts are ranked by the nearest neighbors themselves.
        leakage = sum(edges.compute_leakage(partition.node_parts, parts.leakage_weights) for edges in edges_by_axis)
        empty_part_count = int(np.sum(np.bincount(partition.node_parts, minlength=len(parts)) == 0))
        return empty_part_count, round(partition.violation, 3), leakage

    restart_rngs = rng.spawn(choose_restart_count(graph))
    partitions = map_shards("Assigning clusters", run_restart, restart_rngs, Execution(n_jobs=execution.n_jobs))
    best = min(partitions, key=get_sort_key)
    if best.violation:  # A few large clusters may fit in only one way, which packing finds more reliably.
        packed_parts = pack_nodes(constraints.node_sizes, parts.fractions)
        refined = refine_partition(graph, constraints, packed_parts, cut_costs, rng)
        best = min(best, refined, Partition(packed_parts, np.inf), key=get_sort_key)
    return best.node_parts[row_clusters]


def assign_new_clusters(
    dataset: Dataset,
    row_clusters: np.ndarray,
    fixed_parts: np.ndarray,
    parts: Parts,
    threshold: float,
    execution: Execution,
) -> np.ndarray:
    """Return each row's part. A row keeps its `fixed_parts` unless that is negative. No cluster mixes the two kinds."""
    is_free = fixed_parts < 0
    free_clusters = np.unique(row_clusters[is_free])
    # The fixed rows of each part are contracted to one node, and these nodes come last.
    row_nodes = np.where(is_free, np.searchsorted(free_clusters, row_clusters), len(free_clusters) + fixed_parts)
    edges_by_axis = _find_edges(dataset, row_nodes, threshold, execution)
    rng = create_rng(execution.seed, "placement")
    partition = refine_partition(
        graph=_build_graph(edges_by_axis, len(free_clusters) + len(parts), len(dataset)),
        constraints=build_constraints(dataset, row_nodes, parts),
        initial_parts=np.append(rng.choice(len(parts), len(free_clusters), p=parts.fractions), np.arange(len(parts))),
        cut_costs=parts.leakage_weights + parts.leakage_weights.T,
        rng=rng,
        fixed_count=len(parts),
    )
    return partition.node_parts[row_nodes]


def _find_edges(
    dataset: Dataset,
    row_nodes: np.ndarray,
    threshold: float,
    execution: Execution,
    neighbors_by_axis: list[Neighbors] | None = None,
) -> list[_NeighborEdges]:
    edges_by_axis = []
    for axis_index, axis in enumerate(dataset.similarity_axes):
        if neighbors_by_axis:
            neighbors = neighbors_by_axis[axis_index]
        else:
            neighbors = find_external_neighbors(axis, row_nodes, MIN_EDGE_FRACTION * threshold, execution)
        edges_by_axis.append(_NeighborEdges.from_neighbors(axis, neighbors, row_nodes, dataset.weights, threshold))
    return edges_by_axis


def _build_graph(edges_by_axis: list[_NeighborEdges], node_count: int, row_count: int) -> Graph:
    no_edges = (np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))
    edge_lists = (edges.list_weighted_edges() for edges in edges_by_axis)
    sources, targets, weights = map(np.concatenate, zip(no_edges, *edge_lists, strict=True))
    # The annealer's initial penalty coefficients assume a mean edge weight of 1 per row.
    return Graph.from_edges(node_count, sources, targets, weights * (row_count / (weights.sum() or 1)))


@jit_kernel
def _sum_max_leakage(
    item_nodes: np.ndarray,
    item_weights: np.ndarray,
    neighbor_nodes: np.ndarray,
    strengths: np.ndarray,
    node_parts: np.ndarray,
    leakage_weights: np.ndarray,
) -> float:
    total = 0.0
    for item in range(len(item_nodes)):
        part = node_parts[item_nodes[item]]
        max_leakage = 0.0
        for rank in range(neighbor_nodes.shape[1]):
            neighbor_part = node_parts[neighbor_nodes[item, rank]]
            max_leakage = max(max_leakage, strengths[item, rank] * leakage_weights[part, neighbor_part])
        total += item_weights[item] * max_leakage
    return total
