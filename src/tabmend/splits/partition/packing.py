"""Multiway number partitioning: assigning nodes to parts by size alone, with the worst-fit decreasing heuristic."""

import numpy as np

from tabmend.core.kernels import jit_kernel
from tabmend.splits.partition.balance import SIZE_TOLERANCE

_MAX_NODES_FOR_RETRIES = 1000  # With more nodes, the small ones fill the capacity that the large ones leave.
_RETRY_COUNT = 200
_ORDER_NOISE_SIGMA = 0.5
_BISECTION_STEPS = 30


def pack_nodes(sizes: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Return each node's part, with part sizes close to `fractions`. Retries perturb the order, with a fixed seed."""
    rng = np.random.default_rng(0)
    capacities = fractions * sizes.sum()
    best_parts = _assign_worst_fit(sizes, np.argsort(-sizes, kind="stable"), capacities)
    if len(sizes) > _MAX_NODES_FOR_RETRIES:
        return best_parts
    for _ in range(_RETRY_COUNT):
        best_error = compute_size_error(best_parts, sizes, fractions)
        if best_error <= SIZE_TOLERANCE:
            break
        order = np.argsort(-sizes * rng.lognormal(0, _ORDER_NOISE_SIGMA, len(sizes)))
        node_parts = _assign_worst_fit(sizes, order, capacities)
        if compute_size_error(node_parts, sizes, fractions) < best_error:
            best_parts = node_parts
    return best_parts


def cover_parts(sizes: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Return each node's part, such that min(part size / fraction) is high. This is bin covering, by bisection."""
    order = np.argsort(-sizes, kind="stable")
    low = 0.0
    high = sizes.sum()
    for _ in range(_BISECTION_STEPS):
        total = (low + high) / 2
        demands = fractions * total
        part_sizes = np.bincount(_assign_worst_fit(sizes, order, demands), sizes, len(fractions))
        if (part_sizes >= demands).all():
            low = total
        else:
            high = total
    return _assign_worst_fit(sizes, order, fractions * low)


def compute_part_fractions(node_parts: np.ndarray, sizes: np.ndarray, part_count: int) -> np.ndarray:
    return np.bincount(node_parts, sizes, part_count) / sizes.sum()


def compute_size_error(node_parts: np.ndarray, sizes: np.ndarray, fractions: np.ndarray) -> float:
    """Return the maximum absolute deviation of the parts' fractions from `fractions`, or 1 if a part is empty."""
    actual_fractions = compute_part_fractions(node_parts, sizes, len(fractions))
    return float(abs(actual_fractions - fractions).max()) if actual_fractions.all() else 1.0


@jit_kernel
def _assign_worst_fit(sizes: np.ndarray, order: np.ndarray, capacities: np.ndarray) -> np.ndarray:
    """Assign each node in `order` to the part with the most remaining capacity."""
    remaining = capacities.copy()
    node_parts = np.empty(len(sizes), np.int64)
    is_used = np.zeros(len(capacities), np.bool_)
    empty_count = len(capacities)
    for position, node in enumerate(order):
        # The last nodes are reserved for parts that would otherwise stay empty.
        is_reserved = len(order) - position <= empty_count
        best_part = -1
        for part in range(len(capacities)):
            if not (is_used[part] and is_reserved) and (best_part < 0 or remaining[part] > remaining[best_part]):
                best_part = part
        empty_count -= not is_used[best_part]
        node_parts[node] = best_part
        is_used[best_part] = True
        remaining[best_part] -= sizes[node]
    return node_parts
