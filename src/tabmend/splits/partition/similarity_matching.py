"""Stochastic hill climbing on a partition, towards a target distribution of nearest-training-row similarity.

Each part has a histogram of its items' nearest similarities, which a move updates incrementally through a k-nearest-
neighbor graph and its reverse. A random swap or single move is kept if it lowers the distance to the target and does
not increase the constraint violation.
"""

from typing import NamedTuple

import numpy as np

from tabmend.core.kernels import jit_inline, jit_kernel
from tabmend.splits.partition import xorshift
from tabmend.splits.partition.balance import SIZE_CONSTRAINT_COUNT, SIZE_PRIORITY, BalanceConstraints

MAX_LEVEL = 200  # Similarities in [0, 1] are quantized to the levels 0 to MAX_LEVEL.
_MOVE_BUDGET = 300_000
_SWEEP_RANGE = (20, 500)  # Bounds on the moves per node, which override the budget.
# The search stops early when the square root of the loss falls by less than _MIN_IMPROVEMENT between two checks.
_SWEEPS_PER_CHECK = 5
_MIN_MOVES_PER_CHECK = 20_000
_MIN_IMPROVEMENT = 0.001
_SINGLE_MOVE_INTERVAL = 4  # The other moves are swaps, since the size constraints have little slack.
_EPSILON = 1e-9


class NeighborGraph(NamedTuple):
    """Items with their k nearest neighbors in other nodes, by descending similarity."""

    item_nodes: np.ndarray
    item_weights: np.ndarray
    neighbor_nodes: np.ndarray  # (items, k), with -1 in unused slots
    neighbor_levels: np.ndarray  # (items, k)
    fallback_levels: np.ndarray  # The assumed nearest level of an item that has none of its k neighbors in training.


def quantize_similarity(similarity: np.ndarray) -> np.ndarray:
    return np.rint(similarity * MAX_LEVEL).astype(np.int16)


class SimilarityMatcher:
    """`training_mask[p, q]` is True if part q trains the model that is evaluated on part p."""

    def __init__(self, graph: NeighborGraph, constraints: BalanceConstraints, training_mask: np.ndarray) -> None:
        self._constraints = constraints
        node_count = len(constraints.loads)
        members = _index_by_node(graph.item_nodes, node_count)
        reverse_offsets, slots = _index_by_node(graph.neighbor_nodes.ravel(), node_count)
        reverse_items = (slots // graph.neighbor_levels.shape[1]).astype(np.int32)
        reverse_neighbors = (reverse_offsets, reverse_items, graph.neighbor_levels.ravel()[slots])
        self._topology = (tuple(graph), members, reverse_neighbors, training_mask)

    def optimize_partition(
        self,
        initial_parts: np.ndarray,
        target_cdf: np.ndarray,
        mean_only: bool,
        tolerance: float,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return each node's part, once every held-out part is within `tolerance` of the target, or the search stalls.

        `target_cdf` is the target fraction of rows at or below each level. With `mean_only`, only its mean counts.
        """
        node_parts = initial_parts.astype(np.int64)
        max_moves = int(len(node_parts) * np.clip(_MOVE_BUDGET / len(node_parts), *_SWEEP_RANGE))
        _, state = xorshift.create_state(rng)
        target = (target_cdf, mean_only)
        _run_hill_climbing(self._topology, tuple(self._constraints), node_parts, target, tolerance, max_moves, state)
        return node_parts


def _index_by_node(nodes: np.ndarray, node_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return (offsets, indices), such that u occurs in `nodes` at `indices[offsets[u]:offsets[u + 1]]`."""
    indices = np.flatnonzero(nodes >= 0)
    offsets = np.append(0, np.cumsum(np.bincount(nodes[indices], minlength=node_count)))
    return offsets, indices[np.argsort(nodes[indices], kind="stable")]


@jit_inline
def _find_nearest_level(
    item: int,
    part: int,
    neighbor_nodes: np.ndarray,
    neighbor_levels: np.ndarray,
    node_parts: np.ndarray,
    training_mask: np.ndarray,
) -> np.int64:
    """Return the level of the nearest training neighbor of `item` in `part`, or -1 if the graph lists none."""
    level = np.int64(-1)
    for rank in range(neighbor_nodes.shape[1]):
        if neighbor_nodes[item, rank] < 0:
            break
        if training_mask[part, node_parts[neighbor_nodes[item, rank]]]:
            level = np.int64(neighbor_levels[item, rank])
            break
    return level


@jit_kernel
def _move_node(
    node: int, new_part: int, topology: tuple, node_parts: np.ndarray, levels: np.ndarray, histograms: np.ndarray
) -> None:
    """Move `node` to `new_part`, and update the items' nearest `levels` and the parts' `histograms` of them."""
    graph, members, reverse_neighbors, training_mask = topology
    item_nodes, item_weights, neighbor_nodes, neighbor_levels, fallback_levels = graph
    member_offsets, member_items = members
    reverse_offsets, reverse_items, reverse_levels = reverse_neighbors
    old_part = node_parts[node]
    node_parts[node] = new_part
    for item in member_items[member_offsets[node] : member_offsets[node + 1]]:
        histograms[old_part, levels[item]] -= item_weights[item]
        level = _find_nearest_level(item, new_part, neighbor_nodes, neighbor_levels, node_parts, training_mask)
        levels[item] = fallback_levels[item] if level < 0 else level
        histograms[new_part, levels[item]] += item_weights[item]
    for edge in range(reverse_offsets[node], reverse_offsets[node + 1]):
        item = reverse_items[edge]
        part = node_parts[item_nodes[item]]
        if training_mask[part, old_part] != training_mask[part, new_part] and reverse_levels[edge] >= levels[item]:
            histograms[part, levels[item]] -= item_weights[item]
            level = _find_nearest_level(item, part, neighbor_nodes, neighbor_levels, node_parts, training_mask)
            levels[item] = fallback_levels[item] if level < 0 else level
            histograms[part, levels[item]] += item_weights[item]


@jit_kernel
def _compute_loss(histograms: np.ndarray, held_out_parts: np.ndarray, target: tuple) -> tuple[float, float]:
    """Return a smooth loss summed over the parts, and the largest distance of any part from the target.

    For a target mean, these are the squared and the absolute difference in means. For a target distribution, they are
    the Cramér distance and the Kolmogorov-Smirnov distance.
    """
    target_cdf, mean_only = target
    loss = 0.0
    max_distance = 0.0
    for part in held_out_parts:
        scale = 1 / max(histograms[part].sum(), _EPSILON)
        cumulative_weight = 0.0
        mean_difference = 0.0
        cramer_distance = 0.0
        ks_distance = 0.0
        for level in range(MAX_LEVEL):
            cumulative_weight += histograms[part, level]
            difference = cumulative_weight * scale - target_cdf[level]
            mean_difference += difference / MAX_LEVEL
            cramer_distance += difference * difference / MAX_LEVEL
            ks_distance = max(ks_distance, abs(difference))
        loss += mean_difference * mean_difference if mean_only else cramer_distance
        max_distance = max(max_distance, abs(mean_difference) if mean_only else ks_distance)
    return loss, max_distance


@jit_inline
def _compute_violation_change(
    excess: np.ndarray, loads: np.ndarray, node: int, swap_node: int, old_part: int, new_part: int
) -> float:
    """Return the change in violation if `node` moves to `new_part`, and `swap_node`, unless it is -1, to `old_part`."""
    total_change = 0.0
    for constraint in range(loads.shape[1]):
        moved_load = loads[node, constraint] - (loads[swap_node, constraint] if swap_node >= 0 else 0.0)
        old_part_excess = excess[old_part, constraint]
        new_part_excess = excess[new_part, constraint]
        change = max(old_part_excess - moved_load, 0.0) + max(new_part_excess + moved_load, 0.0)
        change -= max(old_part_excess, 0.0) + max(new_part_excess, 0.0)
        total_change += change * (SIZE_PRIORITY if constraint < SIZE_CONSTRAINT_COUNT else 1.0)
    return total_change


@jit_kernel
def _run_hill_climbing(
    topology: tuple,
    constraints: tuple,
    node_parts: np.ndarray,
    target: tuple,
    tolerance: float,
    max_moves: int,
    state: np.uint64,
) -> None:
    graph, _, _, training_mask = topology
    item_nodes, item_weights, neighbor_nodes, neighbor_levels, fallback_levels = graph
    loads, limits = constraints
    node_count = len(node_parts)
    held_out_parts = np.flatnonzero(training_mask.sum(axis=1))
    excess = -limits  # Each part's loads minus its limits.
    for node in range(node_count):
        for constraint in range(loads.shape[1]):
            excess[node_parts[node], constraint] += loads[node, constraint]
    levels = np.empty(len(item_nodes), np.int64)
    histograms = np.zeros((len(limits), MAX_LEVEL + 1))
    for item in range(len(item_nodes)):
        part = node_parts[item_nodes[item]]
        level = _find_nearest_level(item, part, neighbor_nodes, neighbor_levels, node_parts, training_mask)
        levels[item] = fallback_levels[item] if level < 0 else level
        histograms[part, levels[item]] += item_weights[item]

    loss, distance = _compute_loss(histograms, held_out_parts, target)
    check_interval = max(_SWEEPS_PER_CHECK * node_count, _MIN_MOVES_PER_CHECK)
    loss_at_last_check = np.inf
    for move in range(max_moves):
        if distance <= tolerance:
            break
        if move % check_interval == 0:
            if np.sqrt(loss_at_last_check) - np.sqrt(loss) < _MIN_IMPROVEMENT:
                break
            loss_at_last_check = loss
        state = xorshift.advance_state(state)
        node = int(xorshift.draw_index(state, node_count))
        state = xorshift.advance_state(state)
        other_node = int(xorshift.draw_index(state, node_count))
        old_part = node_parts[node]
        new_part = node_parts[other_node]
        swap_node = other_node if move % _SINGLE_MOVE_INTERVAL else -1
        if old_part == new_part:
            continue
        if _compute_violation_change(excess, loads, node, swap_node, old_part, new_part) > _EPSILON:
            continue
        _move_node(node, new_part, topology, node_parts, levels, histograms)
        if swap_node >= 0:
            _move_node(swap_node, old_part, topology, node_parts, levels, histograms)
        new_loss, new_distance = _compute_loss(histograms, held_out_parts, target)
        if new_loss < loss:
            loss = new_loss
            distance = new_distance
            for constraint in range(loads.shape[1]):
                moved_load = loads[node, constraint] - (loads[swap_node, constraint] if swap_node >= 0 else 0.0)
                excess[old_part, constraint] -= moved_load
                excess[new_part, constraint] += moved_load
        else:
            _move_node(node, old_part, topology, node_parts, levels, histograms)
            if swap_node >= 0:
                _move_node(swap_node, new_part, topology, node_parts, levels, histograms)
