"""An undirected weighted graph in CSR form, and its coarsening by size-constrained label propagation."""

from typing import NamedTuple

import numpy as np

from tabmend.core.kernels import jit_kernel

_PROPAGATION_SWEEPS = 2


class Graph(NamedTuple):
    """The neighbors of node u are `targets[offsets[u]:offsets[u + 1]]`. Each edge is stored in both directions."""

    offsets: np.ndarray
    targets: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_edges(cls, node_count: int, sources: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Graph:
        """Build a graph in which parallel edges are summed and self-loops are dropped."""
        sources = sources.astype(np.int32, copy=False)
        targets = targets.astype(np.int32, copy=False)
        return cls(*_build_csr(node_count, sources, targets, weights.astype(np.float32, copy=False)))

    @property
    def node_count(self) -> int:
        return len(self.offsets) - 1

    def list_edges(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return (sources, targets, weights), with each edge once."""
        sources = np.repeat(np.arange(self.node_count, dtype=np.int32), np.diff(self.offsets))
        is_forward = sources < self.targets
        return sources[is_forward], self.targets[is_forward], self.weights[is_forward]

    def contract_nodes(self, coarse_nodes: np.ndarray) -> Graph:
        """Return the quotient graph, in which node u is merged into node `coarse_nodes[u]`."""
        sources, targets, weights = self.list_edges()
        return Graph.from_edges(int(coarse_nodes.max()) + 1, coarse_nodes[sources], coarse_nodes[targets], weights)

    def find_communities(self, node_sizes: np.ndarray, max_size: float, rng: np.random.Generator) -> np.ndarray:
        """Return each node's community index. No community grows beyond `max_size`."""
        labels = _propagate_labels(tuple(self), node_sizes, max_size, rng.permutation(self.node_count))
        return np.unique(labels, return_inverse=True)[1].astype(np.int32)


@jit_kernel
def _build_csr(node_count: int, first_nodes: np.ndarray, second_nodes: np.ndarray, edge_weights: np.ndarray) -> tuple:
    offsets = np.zeros(node_count + 1, np.int64)
    for edge in range(len(first_nodes)):
        if first_nodes[edge] != second_nodes[edge]:
            offsets[first_nodes[edge] + 1] += 1
            offsets[second_nodes[edge] + 1] += 1
    for u in range(node_count):
        offsets[u + 1] += offsets[u]
    targets = np.empty(offsets[-1], np.int32)
    weights = np.empty(offsets[-1], np.float32)
    stops = offsets.copy()
    for edge in range(len(first_nodes)):
        for u, v in ((first_nodes[edge], second_nodes[edge]), (second_nodes[edge], first_nodes[edge])):
            if u != v:
                targets[stops[u]] = v
                weights[stops[u]] = edge_weights[edge]
                stops[u] += 1

    # Sum parallel edges in place. `last_indices[v]` is the index of the edge (u, v) if it is at least `offsets[u]`.
    last_indices = np.full(node_count, -1)
    edge_count = 0
    for u in range(node_count):
        old_start = offsets[u]
        offsets[u] = edge_count
        for edge in range(old_start, stops[u]):
            v = targets[edge]
            if last_indices[v] >= offsets[u]:
                weights[last_indices[v]] += weights[edge]
            else:
                targets[edge_count] = v
                weights[edge_count] = weights[edge]
                last_indices[v] = edge_count
                edge_count += 1
    offsets[node_count] = edge_count
    return offsets, targets[:edge_count].copy(), weights[:edge_count].copy()


@jit_kernel
def _propagate_labels(graph: tuple, node_sizes: np.ndarray, max_size: float, order: np.ndarray) -> np.ndarray:
    """Move each node in `order` to the community to which its edges weigh most, among those with capacity for it."""
    offsets, targets, weights = graph
    labels = np.arange(len(node_sizes))
    community_sizes = node_sizes.copy()
    affinities = np.zeros(len(node_sizes))
    for _ in range(_PROPAGATION_SWEEPS):
        for u in order:
            for edge in range(offsets[u], offsets[u + 1]):
                affinities[labels[targets[edge]]] += weights[edge]
            best_label = labels[u]
            best_affinity = affinities[best_label]
            for edge in range(offsets[u], offsets[u + 1]):
                label = labels[targets[edge]]
                if affinities[label] > best_affinity and community_sizes[label] + node_sizes[u] <= max_size:
                    best_label = label
                    best_affinity = affinities[label]
                affinities[label] = 0
            community_sizes[labels[u]] -= node_sizes[u]
            community_sizes[best_label] += node_sizes[u]
            labels[u] = best_label
    return labels
