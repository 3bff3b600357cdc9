"""Calibration of the networks' distributions on masked cells of rows that they were not trained on.

The mean is stacked with the residual baselines by convex weights. The scale is multiplied by the smallest factor on a
grid at which the prediction intervals reach their coverage.
"""

from dataclasses import dataclass, field

import numpy as np

from tabmend.impute.formulations.baselines import RESIDUAL_BASELINES
from tabmend.impute.formulations.compositions import Compositions
from tabmend.impute.formulations.distributions import ProportionDistributions
from tabmend.persistence.binding import stored_as
from tabmend.stats.stacking import fit_stacking_weights

_SCALE_FACTORS = (1.0, 1.15, 1.3, 1.5, 1.8, 2.2, 2.7)
# Above the nominal 90%, since the few groups that are used for calibration seldom include the hardest.
_TARGET_COVERAGE = 0.91
# Stacking is skipped unless some baseline's squared error is below this multiple of the networks'.
_MAX_BASELINE_ERROR_RATIO = 2.0
# Below this relative squared error, subtraction determined all cells, which then say nothing about the baselines.
_MIN_RELATIVE_ERROR = 1e-5
_NETWORK_ONLY_WEIGHTS = np.eye(1 + len(RESIDUAL_BASELINES))[0]


@stored_as("composition_calibration")
@dataclass(frozen=True)
class CompositionCalibration:
    """Both arrays have two strata on their first axis: rows that are imputed alone, and rows in a series."""

    # The columns are the networks, and then RESIDUAL_BASELINES.
    stacking_weights: np.ndarray = field(default_factory=lambda: np.tile(_NETWORK_ONLY_WEIGHTS, (2, 1)))
    scale_factors: np.ndarray = field(default_factory=lambda: np.ones(2))

    @classmethod
    def fit(
        cls,
        compositions: Compositions,
        y_true: np.ndarray,
        distributions: ProportionDistributions,
        baseline_proportions: np.ndarray,
        rounding_error: float,
    ) -> CompositionCalibration:
        """Fit to the missing cells whose true fraction, in `y_true`, is not NaN."""
        calibration = cls()
        rows = compositions.missing_rows
        residual_totals = np.maximum(compositions.residual_totals[rows], 1e-9)
        proportions = np.vstack([distributions.mean, baseline_proportions])
        for stratum in range(2):
            cells = np.flatnonzero(~np.isnan(y_true) & (compositions.in_series[rows] == stratum))
            used_cells = cells[y_true[cells] > 0]
            if not len(used_cells):
                continue
            predictions = (proportions[:, cells] * residual_totals[cells]).T
            units = compositions.holdout_units[rows[cells]]
            calibration.stacking_weights[stratum] = _fit_weights(predictions, y_true[cells], units)
            calibration.scale_factors[stratum] = _select_scale_factor(
                distributions.select_cells(used_cells), y_true[used_cells], residual_totals[used_cells], rounding_error
            )
        return calibration

    @property
    def uses_baselines(self) -> bool:
        return bool(self.stacking_weights[:, 1:].any())

    def apply(
        self,
        compositions: Compositions,
        distributions: ProportionDistributions,
        baseline_proportions: np.ndarray | None,
    ) -> ProportionDistributions:
        """Return the calibrated `distributions`. `baseline_proportions` may be None unless `uses_baselines`."""
        strata = compositions.in_series[compositions.missing_rows].astype(int)
        distributions = distributions.multiply_scale(self.scale_factors[strata])
        if baseline_proportions is None:
            return distributions
        proportions = np.vstack([distributions.mean, baseline_proportions])
        return distributions._replace(mean=np.sum(proportions * self.stacking_weights[strata].T, axis=0))


def _fit_weights(predictions: np.ndarray, y_true: np.ndarray, holdout_units: np.ndarray) -> np.ndarray:
    network_error, *baseline_errors = np.sum((predictions - y_true[:, None]) ** 2, axis=0)
    has_competitive_baseline = np.min(baseline_errors) < _MAX_BASELINE_ERROR_RATIO * network_error
    if has_competitive_baseline and network_error > _MIN_RELATIVE_ERROR * np.sum(y_true**2):
        cells_per_unit = len(y_true) / len(np.unique(holdout_units))
        return fit_stacking_weights(predictions, y_true, _NETWORK_ONLY_WEIGHTS, cells_per_unit / 2)
    return _NETWORK_ONLY_WEIGHTS


def _select_scale_factor(
    distributions: ProportionDistributions, y_true: np.ndarray, residual_totals: np.ndarray, rounding_error: float
) -> float:
    """Return the smallest factor that reaches the target coverage, or nearly the coverage of the largest factor."""
    coverages = np.zeros(len(_SCALE_FACTORS))
    for position, scale_factor in enumerate(_SCALE_FACTORS):
        low_proportions, high_proportions = distributions.multiply_scale(scale_factor).compute_interval()
        low = low_proportions * residual_totals - rounding_error
        high = high_proportions * residual_totals + rounding_error + 1e-12
        coverages[position] = np.mean((low <= y_true) & (y_true <= high))
    required_coverage = min(_TARGET_COVERAGE, coverages[-1] - 0.01)
    return _SCALE_FACTORS[int(np.argmax(coverages >= required_coverage))]
