"""The fitted model of compositions: the networks of each fold, the training rows and a calibration."""

from dataclasses import dataclass, field

import numpy as np

from tabmend.impute.formulations.baselines import compute_typical_fractions, predict_baseline_proportions
from tabmend.impute.formulations.calibration import CompositionCalibration
from tabmend.impute.formulations.compositions import Compositions
from tabmend.impute.formulations.distributions import ProportionDistributions
from tabmend.impute.formulations.neighbors import CompositionIndex
from tabmend.impute.formulations.networks import CompositionNetworks
from tabmend.persistence.binding import stored_as


@stored_as("composition_model")
@dataclass(eq=False)
class CompositionModel:
    index: CompositionIndex
    base_estimators: list[CompositionNetworks]
    has_total: bool
    calibration: CompositionCalibration = field(default_factory=CompositionCalibration)

    def predict(self, compositions: Compositions, self_indices: np.ndarray) -> ProportionDistributions:
        """Return the calibrated ensemble distribution of each missing cell."""
        distributions = ProportionDistributions.from_ensemble(
            [networks.predict(compositions, self_indices, self.index) for networks in self.base_estimators]
        )
        baseline_proportions = None
        if self.calibration.uses_baselines:
            typical = compute_typical_fractions(self.index.compositions)
            baseline_proportions = predict_baseline_proportions(
                compositions, self_indices, self.index, typical, self.has_total
            )
        return self.calibration.apply(compositions, distributions, baseline_proportions)
