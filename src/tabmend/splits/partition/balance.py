"""Part sizes and label prevalence, expressed as linear inequality constraints on each part."""

from typing import NamedTuple

import numpy as np

SIZE_TOLERANCE = 0.004  # As a fraction of the whole table.
SIZE_CONSTRAINT_COUNT = 2  # The first two constraints are the upper and the lower bound on the size.
SIZE_PRIORITY = 100.0  # The weight of a violated size constraint, relative to that of a label constraint.
_RELATIVE_SIZE_TOLERANCE = 0.1
_LABEL_TOLERANCE = 0.012  # In prevalence. The lesser of this and the relative tolerance applies.
_RELATIVE_LABEL_TOLERANCE = 0.15
_MIN_LABELED_FRACTION = (
    0.7  # Of a part's expected number of labeled rows. Otherwise a part with none would be feasible.
)
_MIN_SLACK = 0.5  # In rows, which are indivisible.


class BalanceConstraints(NamedTuple):
    """Part p is feasible if the `loads` of its nodes sum to at most `limits[p]`.

    `loads` has shape (nodes, constraints), and `limits` (parts, constraints). The unit is a row of average weight.
    """

    loads: np.ndarray
    limits: np.ndarray

    @classmethod
    def from_rows(
        cls, row_nodes: np.ndarray, weights: np.ndarray, indicators: list[np.ndarray], fractions: np.ndarray
    ) -> BalanceConstraints:
        """Build the constraints from each row's node, its weight, and its value of each indicator: 0, 1 or NaN."""
        weights = weights / weights.mean()
        target_sizes = fractions * len(weights)
        slack = np.minimum(SIZE_TOLERANCE * len(weights), _RELATIVE_SIZE_TOLERANCE * target_sizes)
        slack = np.maximum(slack, _MIN_SLACK)
        node_sizes = np.bincount(row_nodes, weights)
        loads = [node_sizes, -node_sizes]
        limits = [target_sizes + slack, -np.maximum(target_sizes - slack, node_sizes.min())]
        for indicator in indicators:
            labeled_weights = weights * ~np.isnan(indicator)
            positives = np.bincount(row_nodes, labeled_weights * (indicator == 1))
            labeled = np.bincount(row_nodes, labeled_weights)
            if not 0 < positives.sum() < labeled.sum():
                continue
            prevalence = positives.sum() / labeled.sum()
            tolerance = min(_LABEL_TOLERANCE, _RELATIVE_LABEL_TOLERANCE * min(prevalence, 1 - prevalence))
            # |positives / labeled - prevalence| <= tolerance, multiplied by `labeled` to make it linear.
            loads += [positives - (prevalence + tolerance) * labeled, (prevalence - tolerance) * labeled - positives]
            limit = np.maximum(_MIN_SLACK - tolerance * fractions * labeled.sum(), 0)
            limits += [limit, limit]
            if np.isnan(indicator).any():
                loads.append(-labeled)
                limits.append(-np.floor(_MIN_LABELED_FRACTION * fractions * labeled.sum()))
        return cls(np.column_stack(loads), np.column_stack(limits))

    @property
    def node_sizes(self) -> np.ndarray:
        return np.ascontiguousarray(self.loads[:, 0])

    def contract_nodes(self, coarse_nodes: np.ndarray) -> BalanceConstraints:
        """Return the same constraints after node u is merged into node `coarse_nodes[u]`."""
        coarse_loads = np.column_stack([np.bincount(coarse_nodes, load) for load in self.loads.T])
        return BalanceConstraints(coarse_loads, self.limits)
