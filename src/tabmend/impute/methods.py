"""The imputation methods. To add a baseline, add an entry with a function that computes a column's center."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class ImputationMethod:
    name: str
    # Maps a column's observed values to the imputed value. None for the networks, which predict distributions.
    compute_center: Callable[[np.ndarray], float] | None = None
    uses_neighbors: bool = False  # The center is then only the fallback for a cell without neighbors.
    models_groups: bool = False  # whether it uses group constants, and detects a group column from its values

    @property
    def is_network(self) -> bool:
        return self.compute_center is None


METHODS = {
    method.name: method
    for method in (
        ImputationMethod("dae", models_groups=True),
        ImputationMethod("zero", lambda values: 0.0),
        ImputationMethod("mean", np.mean),
        ImputationMethod("median", np.median),
        ImputationMethod("knn", np.mean, uses_neighbors=True),
    )
}
