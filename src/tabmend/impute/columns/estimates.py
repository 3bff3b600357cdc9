"""Point estimates of cells, with their uncertainty."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class CellEstimates:
    """One entry for each cell. A quantity that does not apply to a cell, or that its method lacks, is NaN."""

    values: np.ndarray  # the point estimate, or a random draw
    probability: np.ndarray  # that the value of a categorical or binary column is correct
    low: np.ndarray  # the 90% prediction interval
    high: np.ndarray

    @classmethod
    def create_empty(cls, cell_count: int) -> CellEstimates:
        return cls(*np.full((4, cell_count), np.nan))

    @classmethod
    def from_values(cls, values: np.ndarray) -> CellEstimates:
        """Return a copy of `values` without probabilities or intervals."""
        estimates = cls.create_empty(len(values))
        estimates.values[:] = values
        return estimates

    def select_cells(self, selection: np.ndarray) -> CellEstimates:
        return CellEstimates(
            self.values[selection], self.probability[selection], self.low[selection], self.high[selection]
        )

    def assign_cells(self, selection: np.ndarray, estimates: CellEstimates) -> None:
        """Overwrite the cells in `selection`, a mask or indices, with `estimates`."""
        self.values[selection] = estimates.values
        self.probability[selection] = estimates.probability
        self.low[selection] = estimates.low
        self.high[selection] = estimates.high

    def map_values(self, function: Callable[[np.ndarray], np.ndarray]) -> CellEstimates:
        """Return the estimates with the monotonic `function` applied to the values and to both interval ends."""
        return CellEstimates(function(self.values), self.probability, function(self.low), function(self.high))
