"""Hypergraph partitioning by simulated annealing, for rows that belong to one cluster on each of several axes.

The clusters are the nodes, and each row is a hyperedge. A row is kept only if all of its clusters are in one part, so
the loss is the size of the cut hyperedges plus penalties for unbalanced sizes and labels.
"""

import numpy as np

from tabmend.core.kernels import jit_inline, jit_kernel
from tabmend.splits.partition import xorshift
from tabmend.splits.partition.balance import SIZE_CONSTRAINT_COUNT, SIZE_TOLERANCE, BalanceConstraints
from tabmend.splits.partition.separator import REMOVED, compute_size_loss

_ROW_UPDATE_BUDGET = 10_000_000
_SWEEP_RANGE = (30, 300)
_TEMPERATURE_RANGE = (0.3, 0.03)  # In rows.
_LABEL_PENALTY = 5.0  # The discarded rows that one row of a label constraint's violation is worth.


def anneal_cluster_parts(
    row_nodes: np.ndarray,
    constraints: BalanceConstraints,
    fractions: np.ndarray,
    initial_parts: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, float]:
    """Return each row's part or REMOVED, and the loss.

    `row_nodes`, shape (rows, columns), holds each row's clusters. `constraints` has the loads of each row, and
    `initial_parts` the part of each cluster.
    """
    row_count = len(row_nodes)
    # A row is incident to a cluster once, even if two of its columns are in it, as for a protein paired with itself.
    incidences = np.unique(row_nodes * row_count + np.arange(row_count)[:, None])
    incident_nodes, incident_rows = np.divmod(incidences, row_count)
    # Negative limits count rows of the whole table, so they do not apply after discarding. Prevalence limits do.
    label_constraints = range(SIZE_CONSTRAINT_COUNT, constraints.limits.shape[1])
    prevalence_constraints = [index for index in label_constraints if constraints.limits[:, index].min() >= 0]
    sweep_count = int(np.clip(_ROW_UPDATE_BUDGET / row_nodes.size, *_SWEEP_RANGE))
    exponentials, state = xorshift.create_state(rng)
    return _run_annealing(
        row_nodes=row_nodes,
        offsets=np.append(0, np.cumsum(np.bincount(incident_nodes))),
        incident_rows=incident_rows,
        loads=np.ascontiguousarray(constraints.loads[:, [0, *prevalence_constraints]]),
        max_fractions=fractions + SIZE_TOLERANCE / len(fractions),
        node_parts=initial_parts.astype(np.int64),
        temperatures=np.geomspace(*_TEMPERATURE_RANGE, sweep_count),
        exponentials=exponentials,
        state=state,
    )


@jit_inline
def _get_row_part(row: int, row_nodes: np.ndarray, node_parts: np.ndarray) -> int:
    part = node_parts[row_nodes[row, 0]]
    for column in range(1, row_nodes.shape[1]):
        part = part if node_parts[row_nodes[row, column]] == part else REMOVED
    return part


@jit_kernel
def _run_annealing(
    row_nodes: np.ndarray,
    offsets: np.ndarray,
    incident_rows: np.ndarray,
    loads: np.ndarray,
    max_fractions: np.ndarray,
    node_parts: np.ndarray,
    temperatures: np.ndarray,
    exponentials: np.ndarray,
    state: np.uint64,
) -> tuple[np.ndarray, float]:
    part_count = len(max_fractions)
    row_parts = np.empty(len(row_nodes), np.int64)
    totals = np.zeros((loads.shape[1], part_count + 1))  # The last column is for REMOVED.
    loss = np.inf
    for row in range(len(row_nodes)):
        row_parts[row] = _get_row_part(row, row_nodes, node_parts)
        for constraint in range(len(totals)):
            totals[constraint, row_parts[row]] += loads[row, constraint]
    for temperature in temperatures:
        for node in range(len(node_parts)):
            state = xorshift.advance_state(state)
            old_part = node_parts[node]
            proposed_totals = totals.copy()
            if loss < np.inf:  # The first iteration moves nothing, and so computes the initial loss.
                node_parts[node] = (old_part + 1 + xorshift.draw_index(state, part_count - 1)) % part_count
            for incidence in range(offsets[node], offsets[node + 1]):
                row = incident_rows[incidence]
                for constraint in range(len(totals)):
                    proposed_totals[constraint, row_parts[row]] -= loads[row, constraint]
                    proposed_totals[constraint, _get_row_part(row, row_nodes, node_parts)] += loads[row, constraint]
            proposed_loss = compute_size_loss(proposed_totals[0], 0.0, max_fractions)
            for constraint in range(1, len(totals)):
                for part in range(part_count):
                    proposed_loss += _LABEL_PENALTY * max(proposed_totals[constraint, part], 0.0)
            if proposed_loss - loss < temperature * xorshift.draw_exponential(state, exponentials):
                totals = proposed_totals
                loss = proposed_loss
                for incidence in range(offsets[node], offsets[node + 1]):
                    row = incident_rows[incidence]
                    row_parts[row] = _get_row_part(row, row_nodes, node_parts)
            else:
                node_parts[node] = old_part
    return row_parts, loss
