"""Balanced vertex separators: a small set of nodes whose removal leaves no edge between two parts.

Edge cuts from multilevel partitioning give the initial solutions, and simulated annealing shrinks their separators.
"""

from operator import itemgetter

import numpy as np

from tabmend.core.kernels import jit_inline, jit_kernel
from tabmend.splits.partition import xorshift
from tabmend.splits.partition.annealing import Partition
from tabmend.splits.partition.balance import SIZE_TOLERANCE, BalanceConstraints
from tabmend.splits.partition.graph import Graph
from tabmend.splits.partition.multilevel import choose_restart_count, partition_graph

REMOVED = -1  # The part index of a node or row that is in no part.
_SCREENING_SWEEPS = 60  # Every initial solution gets these, and the best _FINALIST_COUNT then get a full run.
_FINALIST_COUNT = 4
_MOVE_BUDGET = 20_000_000
_SWEEP_RANGE = (100, 600)
_TEMPERATURE_RANGE = (0.3, 0.05)  # In units of the median node size.


def find_vertex_separator(
    graph: Graph, node_sizes: np.ndarray, free_size: float, fractions: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return each node's part, or REMOVED for the nodes of the separator.

    No part should exceed its fraction of the remaining size. `free_size` is the size of the rows outside the graph,
    which can fill any part.
    """
    median_size = np.median(node_sizes)
    node_sizes = node_sizes / median_size
    free_size = free_size / median_size
    max_fractions = fractions + SIZE_TOLERANCE / len(fractions)

    def anneal_separator(initial_parts: np.ndarray, sweep_count: int) -> tuple[float, np.ndarray]:
        node_parts = initial_parts.copy()
        temperatures = np.geomspace(*_TEMPERATURE_RANGE, sweep_count)
        random_state = xorshift.create_state(rng)
        loss = _run_annealing(
            tuple(graph), node_sizes, free_size, max_fractions, node_parts, temperatures, *random_state
        )
        return loss, node_parts

    # Removing a node cuts all of its edges, so an edge between two nodes of high degree is cheap to cut.
    sources, targets, _ = graph.list_edges()
    cost_per_edge = node_sizes / np.maximum(np.diff(graph.offsets), 1)
    edge_costs = np.maximum(cost_per_edge[sources], cost_per_edge[targets])
    cost_graph = Graph.from_edges(graph.node_count, sources, targets, edge_costs)
    capacities = fractions * (node_sizes.sum() + free_size) + node_sizes.min()
    initial_cuts = find_initial_cuts(cost_graph, node_sizes, capacities, fractions, rng)
    results = sorted((anneal_separator(cut, _SCREENING_SWEEPS) for cut in initial_cuts), key=itemgetter(0))
    sweep_count = int(np.clip(_MOVE_BUDGET / graph.node_count, *_SWEEP_RANGE))
    results += [anneal_separator(node_parts, sweep_count) for _, node_parts in results[:_FINALIST_COUNT]]
    _, best_parts = min(results, key=itemgetter(0))
    return best_parts


def find_initial_cuts(
    graph: Graph, node_sizes: np.ndarray, capacities: np.ndarray, fractions: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return the node parts of several partitions within `capacities`, sorted by violation and then by cut weight."""
    constraints = BalanceConstraints(
        loads=np.column_stack([node_sizes, -node_sizes]),
        limits=np.column_stack([capacities, np.zeros(len(capacities))]),
    )
    sources, targets, weights = graph.list_edges()

    def get_sort_key(partition: Partition) -> tuple[float, float]:
        is_cut = partition.node_parts[sources] != partition.node_parts[targets]
        return partition.violation, weights[is_cut].sum()

    cut_costs = 1 - np.eye(len(capacities))
    restart_count = choose_restart_count(graph)
    partitions = [partition_graph(graph, constraints, fractions, cut_costs, rng) for _ in range(restart_count)]
    return [partition.node_parts for partition in sorted(partitions, key=get_sort_key)]


@jit_inline
def compute_size_loss(part_sizes: np.ndarray, free_size: float, max_fractions: np.ndarray) -> float:
    """Return the removed size, `part_sizes[REMOVED]`, plus twice the size that oversized parts must still lose."""
    remaining_size = free_size
    loss = part_sizes[REMOVED]
    for part in range(len(max_fractions)):
        remaining_size += part_sizes[part]
    for part in range(len(max_fractions)):
        excess = max(part_sizes[part] - max_fractions[part] * remaining_size, 0.0)
        loss += 2 * excess / max(1 - max_fractions[part], 0.01)
    return loss


@jit_kernel
def _run_annealing(
    graph: tuple,
    node_sizes: np.ndarray,
    free_size: float,
    max_fractions: np.ndarray,
    node_parts: np.ndarray,
    temperatures: np.ndarray,
    exponentials: np.ndarray,
    state: np.uint64,
) -> float:
    """Update `node_parts` in place, and return its loss.

    A move either removes a node, or restores one to a random part and removes its neighbors in the other parts.
    """
    offsets, targets, _ = graph
    part_sizes = np.zeros(len(max_fractions) + 1)
    proposed_sizes = np.zeros(len(max_fractions) + 1)
    for node in range(len(node_parts)):
        for edge in range(offsets[node], offsets[node + 1]):
            if node_parts[targets[edge]] != node_parts[node] and node_parts[targets[edge]] != REMOVED:
                node_parts[node] = REMOVED
        part_sizes[node_parts[node]] += node_sizes[node]
    loss = compute_size_loss(part_sizes, free_size, max_fractions)
    for temperature in temperatures:
        for node in range(len(node_parts)):
            state = xorshift.advance_state(state)
            new_part = xorshift.draw_index(state, len(max_fractions)) if node_parts[node] == REMOVED else REMOVED
            edge_stop = offsets[node] if new_part == REMOVED else offsets[node + 1]
            for part in range(len(part_sizes)):
                proposed_sizes[part] = part_sizes[part]
            proposed_sizes[node_parts[node]] -= node_sizes[node]
            proposed_sizes[new_part] += node_sizes[node]
            for edge in range(offsets[node], edge_stop):
                neighbor = targets[edge]
                if node_parts[neighbor] != new_part:
                    proposed_sizes[node_parts[neighbor]] -= node_sizes[neighbor]
                    proposed_sizes[REMOVED] += node_sizes[neighbor]
            proposed_loss = compute_size_loss(proposed_sizes, free_size, max_fractions)
            if proposed_loss - loss < temperature * xorshift.draw_exponential(state, exponentials):
                node_parts[node] = new_part
                loss = proposed_loss
                for part in range(len(part_sizes)):
                    part_sizes[part] = proposed_sizes[part]
                for edge in range(offsets[node], edge_stop):
                    if node_parts[targets[edge]] != new_part:
                        node_parts[targets[edge]] = REMOVED
    return loss
