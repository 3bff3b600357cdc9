"""Multilevel graph partitioning: coarsen by label propagation, then anneal at each level from coarsest to finest."""

import numpy as np

from tabmend.splits.partition.annealing import Partition, anneal_partition
from tabmend.splits.partition.balance import BalanceConstraints
from tabmend.splits.partition.graph import Graph

_COMMUNITY_GROWTH = 4  # The factor on the maximum community size from one level to the next.
_MIN_COMMUNITIES_PER_PART = 4
_MAX_COARSENING_RATIO = 0.9  # A level that keeps more of the nodes is skipped.
_INITIAL_TEMPERATURE = 0.25
_REFINEMENT_TEMPERATURE = 0.1  # Low enough to preserve the partition of the coarser level.
_INITIAL_COEFFICIENT = 0.1
_MAX_NODES_FOR_RESTARTS = 500_000
_RESTART_NODE_BUDGET = 40_000
_RESTART_RANGE = (2, 144)


def choose_restart_count(graph: Graph) -> int:
    """Return the number of independent runs. Small graphs get more: they are cheap, and their results vary most."""
    if graph.node_count > _MAX_NODES_FOR_RESTARTS:
        return 1
    return int(np.clip(_RESTART_NODE_BUDGET // graph.node_count, *_RESTART_RANGE))


def partition_graph(
    graph: Graph,
    constraints: BalanceConstraints,
    fractions: np.ndarray,
    cut_costs: np.ndarray,
    rng: np.random.Generator,
) -> Partition:
    """Return the result of one run from a random initial partition."""
    finer_levels: list[tuple[Graph, BalanceConstraints, np.ndarray]] = []
    max_size = constraints.node_sizes.mean()
    final_max_size = constraints.node_sizes.sum() * fractions.min() / _MIN_COMMUNITIES_PER_PART
    while max_size < final_max_size:
        max_size = min(max_size * _COMMUNITY_GROWTH, final_max_size)
        coarse_nodes = graph.find_communities(constraints.node_sizes, max_size, rng)
        if coarse_nodes.max() < _MAX_COARSENING_RATIO * graph.node_count:
            finer_levels.append((graph, constraints, coarse_nodes))
            graph = graph.contract_nodes(coarse_nodes)
            constraints = constraints.contract_nodes(coarse_nodes)

    node_parts = rng.choice(len(fractions), graph.node_count, p=fractions)
    coefficients = np.full(constraints.limits.shape, _INITIAL_COEFFICIENT)
    temperature = _INITIAL_TEMPERATURE
    while True:
        partition = anneal_partition(
            graph, constraints, cut_costs, node_parts, coefficients, temperature, rng, is_final=not finer_levels
        )
        if not finer_levels:
            return partition
        graph, constraints, coarse_nodes = finer_levels.pop()
        node_parts = partition.node_parts[coarse_nodes]
        temperature = _REFINEMENT_TEMPERATURE


def refine_partition(
    graph: Graph,
    constraints: BalanceConstraints,
    initial_parts: np.ndarray,
    cut_costs: np.ndarray,
    rng: np.random.Generator,
    fixed_count: int = 0,
) -> Partition:
    """Improve `initial_parts` without increasing its violation. The last `fixed_count` nodes never move."""
    return anneal_partition(
        graph,
        constraints,
        cut_costs,
        initial_parts,
        coefficients=np.ones(constraints.limits.shape),
        temperature=_REFINEMENT_TEMPERATURE,
        rng=rng,
        is_final=True,
        fixed_count=fixed_count,
    )
