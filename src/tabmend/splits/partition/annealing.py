"""Simulated annealing of a graph partition by single-node moves, with adaptive penalties for the constraints.

The energy is the weighted cut plus a linear penalty on each violation. A penalty coefficient rises while its constraint
is violated and falls while it holds. The search can thus pass through infeasible states, which it needs to exchange two
large clusters, and no coefficient needs tuning.
"""

from typing import NamedTuple

import numpy as np

from tabmend.core.kernels import jit_inline, jit_kernel
from tabmend.splits.partition import xorshift
from tabmend.splits.partition.balance import SIZE_CONSTRAINT_COUNT, SIZE_PRIORITY, BalanceConstraints
from tabmend.splits.partition.graph import Graph

_COOLING_ROUNDS = 200  # The temperature and the coefficients are updated between rounds.
_REPAIR_ROUNDS = 40  # Further rounds at a low temperature, in which the coefficients only rise.
_MOVE_BUDGET = 400_000
_SWEEP_RANGE = (120, 400)  # Bounds on the moves per node, which override the budget.
_FINAL_TEMPERATURE = 0.01
_REPAIR_TEMPERATURE = _FINAL_TEMPERATURE / 4
_PENALTY_GROWTH = 1.25
_PENALTY_DECAY = 0.9
_MIN_COEFFICIENT = 1e-3
_MAX_COEFFICIENT = 1e3
_EPSILON = 1e-6


class Partition(NamedTuple):
    node_parts: np.ndarray
    violation: float  # The weighted sum of the constraint violations. It is 0 for a feasible partition.


def anneal_partition(
    graph: Graph,
    constraints: BalanceConstraints,
    cut_costs: np.ndarray,
    initial_parts: np.ndarray,
    coefficients: np.ndarray,
    temperature: float,
    rng: np.random.Generator,
    *,
    is_final: bool,
    fixed_count: int = 0,
) -> Partition:
    """Minimize the cut, in which an edge between the parts p and q counts `cut_costs[p, q]` times its weight.

    The initial `temperature` is relative to the mean weighted degree. The penalty `coefficients`, shape (parts,
    constraints), are updated in place. The last `fixed_count` nodes never move. With `is_final`, repair rounds follow
    and the result is the best state visited, by violation and then by cut. Otherwise it is the last state.
    """
    movable_count = graph.node_count - fixed_count
    offsets = graph.offsets[: movable_count + 1]
    mean_degree = 1.0
    if offsets[-1]:
        mean_degree = float(graph.weights[: offsets[-1]].sum(dtype=float) / np.count_nonzero(np.diff(offsets)))
    schedule = np.geomspace(temperature, _FINAL_TEMPERATURE, _COOLING_ROUNDS)
    if is_final:
        schedule = np.append(schedule, np.full(_REPAIR_ROUNDS, _REPAIR_TEMPERATURE))
    sweep_count = np.clip(_MOVE_BUDGET / graph.node_count, *_SWEEP_RANGE)
    node_parts = initial_parts.astype(np.int64)
    exponentials, state = xorshift.create_state(rng)
    best_parts, violation = _run_annealing(
        graph=tuple(graph),
        constraints=tuple(constraints),
        cut_costs=cut_costs,
        node_parts=node_parts,
        coefficients=coefficients,
        temperatures=mean_degree * schedule,
        moves_per_round=int(graph.node_count * sweep_count / _COOLING_ROUNDS) + 1,
        movable_count=movable_count,
        exponentials=exponentials,
        state=state,
    )
    return Partition(best_parts if is_final else node_parts, violation)


@jit_inline
def _compute_penalty(
    excess: np.ndarray, coefficients: np.ndarray, part: int, loads: np.ndarray, node: int, sign: int
) -> float:
    """Return the penalty of `part` with `node` added (`sign` 1), removed (-1) or neither (0)."""
    penalty = 0.0
    for constraint in range(loads.shape[1]):
        penalty += coefficients[part, constraint] * max(excess[part, constraint] + sign * loads[node, constraint], 0.0)
    return penalty


@jit_inline
def _update_coefficients(excess: np.ndarray, coefficients: np.ndarray, decay: float) -> float:
    """Raise the coefficients of violated constraints, multiply the others by `decay`, and return the violation."""
    violation = 0.0
    for part in range(excess.shape[0]):
        for constraint in range(excess.shape[1]):
            priority = SIZE_PRIORITY if constraint < SIZE_CONSTRAINT_COUNT else 1.0
            coefficient = coefficients[part, constraint]
            if excess[part, constraint] > _EPSILON:
                violation += priority * excess[part, constraint]
                coefficients[part, constraint] = min(coefficient * _PENALTY_GROWTH, _MAX_COEFFICIENT * priority)
            else:
                coefficients[part, constraint] = max(coefficient * decay, _MIN_COEFFICIENT)
    return violation


@jit_kernel
def _run_annealing(
    graph: tuple,
    constraints: tuple,
    cut_costs: np.ndarray,
    node_parts: np.ndarray,
    coefficients: np.ndarray,
    temperatures: np.ndarray,
    moves_per_round: int,
    movable_count: int,
    exponentials: np.ndarray,
    state: np.uint64,
) -> tuple[np.ndarray, float]:
    offsets, targets, weights = graph
    loads, limits = constraints
    part_count = len(limits)
    excess = -limits  # Each part's loads minus its limits.
    penalties = np.zeros(part_count)
    node_costs = np.zeros((len(node_parts), part_count))  # The cost of a node's edges if the node were in each part.
    cut = 0.0
    for node in range(len(node_parts)):
        for constraint in range(loads.shape[1]):
            excess[node_parts[node], constraint] += loads[node, constraint]
        for edge in range(offsets[node], offsets[node + 1]):
            for part in range(part_count):
                node_costs[node, part] += weights[edge] * cut_costs[part, node_parts[targets[edge]]]
        cut += node_costs[node, node_parts[node]] / 2

    best_parts = node_parts.copy()
    best_violation = np.inf
    best_cut = np.inf
    node = 0
    for round_index in range(len(temperatures) + 1):
        violation = _update_coefficients(excess, coefficients, _PENALTY_DECAY if round_index < _COOLING_ROUNDS else 1.0)
        if violation < best_violation - _EPSILON or (violation < best_violation + _EPSILON and cut < best_cut):
            best_parts = node_parts.copy()
            best_violation = violation
            best_cut = cut
        if round_index == len(temperatures):
            break
        for part in range(part_count):
            penalties[part] = _compute_penalty(excess, coefficients, part, loads, 0, 0)
        for _ in range(moves_per_round):
            node = node + 1 if node + 1 < movable_count else 0
            state = xorshift.advance_state(state)
            old_part = node_parts[node]
            new_part = xorshift.draw_index(state, part_count - 1)
            new_part += new_part >= old_part
            cut_change = node_costs[node, new_part] - node_costs[node, old_part]
            max_energy_increase = temperatures[round_index] * xorshift.draw_exponential(state, exponentials)
            max_penalty = max_energy_increase + penalties[old_part] + penalties[new_part] - cut_change
            if max_penalty < 0:  # This rejects most moves before any constraint is evaluated.
                continue
            old_part_penalty = _compute_penalty(excess, coefficients, old_part, loads, node, -1)
            new_part_penalty = _compute_penalty(excess, coefficients, new_part, loads, node, 1)
            if old_part_penalty + new_part_penalty > max_penalty:
                continue
            node_parts[node] = new_part
            penalties[old_part] = old_part_penalty
            penalties[new_part] = new_part_penalty
            cut += cut_change
            for constraint in range(loads.shape[1]):
                excess[old_part, constraint] -= loads[node, constraint]
                excess[new_part, constraint] += loads[node, constraint]
            for edge in range(offsets[node], offsets[node + 1]):
                for part in range(part_count):
                    cost_change = cut_costs[new_part, part] - cut_costs[old_part, part]
                    node_costs[targets[edge], part] += weights[edge] * cost_change
    return best_parts, best_violation
