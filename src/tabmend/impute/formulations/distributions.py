"""The predictive distribution of a missing cell's proportion: a zero-and-one-inflated logit-logistic distribution.

The proportion is 0 with probability 1 - use_probability. Given that the ingredient is used, the proportion is 1 with
probability full_probability, and otherwise its logit has a logistic distribution with a location and a scale.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# A larger proportion counts as 1: the ingredient accounts for the entire residual total.
FULL_PROPORTION = 0.9995
# Slightly beyond 5% and 95%, since the network is more confident on its training rows than is justified on others.
_LOW_QUANTILE = 0.04
_HIGH_QUANTILE = 0.96
_VARIANCE_QUANTILES = (np.arange(10)[:, None] + 0.5) / 10


class ProportionDistributions(NamedTuple):
    """Arrays with one entry per missing cell."""

    mean: np.ndarray  # predicted separately, and not derived from the other parameters
    use_probability: np.ndarray
    full_probability: np.ndarray
    location: np.ndarray
    scale: np.ndarray

    @classmethod
    def from_prior(cls, is_known_used: np.ndarray) -> ProportionDistributions:
        """Return the distributions of cells without evidence: unused unless known-used, and then nearly uniform."""
        cell_count = len(is_known_used)
        return cls(
            mean=np.zeros(cell_count),
            use_probability=is_known_used.astype(float),
            full_probability=np.full(cell_count, 0.1),
            location=np.zeros(cell_count),
            scale=np.ones(cell_count),
        )

    @classmethod
    def from_ensemble(cls, members: Sequence[ProportionDistributions]) -> ProportionDistributions:
        """Average the parameters, and add the variance between the members' locations to the logistic variance."""
        stacked = cls(*np.stack(members, axis=1))
        average = cls(*(parameter.mean(axis=0) for parameter in stacked))
        # The variance of a logistic distribution is scale² × π²/3.
        squared_scale_between = stacked.location.var(axis=0) * 3 / np.pi**2
        return average._replace(scale=np.sqrt(average.scale**2 + squared_scale_between))

    def select_cells(self, cell_indices: np.ndarray) -> ProportionDistributions:
        return ProportionDistributions(*(parameter[cell_indices] for parameter in self))

    def multiply_scale(self, factor: np.ndarray | float) -> ProportionDistributions:
        return self._replace(scale=self.scale * factor)

    def compute_quantiles(self, probabilities: np.ndarray | float) -> np.ndarray:
        """Return quantiles of the proportion, given that the ingredient is used."""
        logistic_probabilities = np.clip(probabilities / (1 - self.full_probability + 1e-12), 1e-9, 1)
        with np.errstate(divide="ignore", over="ignore"):
            return 1 / (1 + np.exp(-self.location) * (1 / logistic_probabilities - 1) ** self.scale)

    def compute_cdf(self, proportions: np.ndarray) -> np.ndarray:
        """Return the inverse of `compute_quantiles`."""
        clipped = np.clip(proportions, 1e-12, 1 - 1e-12)
        logits = np.log(clipped / (1 - clipped))
        with np.errstate(over="ignore"):
            probabilities = (1 - self.full_probability) / (1 + np.exp((self.location - logits) / self.scale))
        return np.where(proportions >= 1, 1, probabilities)

    def compute_interval(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the 90% prediction interval of the proportion, given that the ingredient is used."""
        low = np.minimum(self.compute_quantiles(_LOW_QUANTILE), FULL_PROPORTION)
        return low, self.compute_quantiles(_HIGH_QUANTILE)

    def compute_variance(self) -> np.ndarray:
        """Return the unconditional variance of the proportion, by the midpoint rule over its quantiles."""
        quantiles = self.compute_quantiles(_VARIANCE_QUANTILES)
        first_moment = self.use_probability * quantiles.mean(axis=0)
        second_moment = self.use_probability * (quantiles**2).mean(axis=0)
        return np.maximum(second_moment - first_moment**2, 0)
