"""The distribution of one column of measurements or dates, conditional on the rest of the row."""

from dataclasses import dataclass, field

import numpy as np

from tabmend.check.cells.conversions import Conversion
from tabmend.check.cells.regression import Prediction, RobustRegression
from tabmend.check.cells.scales import MAX_LOG_VALUE, RobustScale
from tabmend.check.cells.tails import ResidualDistribution, ResidualSample, compute_normal_density
from tabmend.check.detections import Cause

MAX_INLIER_RESIDUAL = 3.5  # in standard deviations
MIN_REPAIR_ODDS = 30.0  # against a cell being correct, for it to be repaired
_SCREENING_FACTOR = 30  # a cell is examined if its p-value is below this multiple of the significance level
# The fraction of errors that have no known cause, per unit of log factor from a thousandth to a thousandfold.
_UNKNOWN_CAUSE_DENSITY = 0.15 / 14
_EXTRA_DECIMALS_PROBABILITY = 0.02  # that a correct value has more decimals than the rest of its column
_MIN_RECURRENCE_COUNT = 3
_LINEAR_SCALE_WEIGHT = 5  # divided by the sample size, the probability that a logarithmic scale is really linear


def collect_residuals(
    regression: RobustRegression, matrix: np.ndarray, conversions: list[Conversion]
) -> ResidualSample:
    """Return each row's residual, and for an outlying one its density if the cell needs one of `conversions`."""
    scale = regression.scale
    residuals = regression.compute_residuals(matrix)
    densities = np.zeros(len(matrix))
    if (outlier_mask := np.abs(residuals) > MAX_INLIER_RESIDUAL).any():
        values = matrix[outlier_mask, regression.target_index]
        prediction = regression.predict(matrix[outlier_mask])
        for conversion in conversions:
            repaired = conversion.convert_values(values)
            jacobians = conversion.factor * scale.compute_derivative(repaired) / scale.compute_derivative(values)
            repaired_densities = compute_normal_density(regression.standardize_values(repaired, prediction))
            densities[outlier_mask] += conversion.prior * jacobians * repaired_densities
    return ResidualSample(residuals, densities, scale.is_logarithmic)


@dataclass(eq=False)
class MeasurementModel:
    regression: RobustRegression
    distribution: ResidualDistribution
    significance_level: float  # a value with a smaller p-value is flagged
    error_prior: float  # the prior probability that a cell is erroneous
    plausible_range: tuple[float, float]  # of the training values that are inliers or true extremes
    conversions: list[Conversion]
    recurring_outliers: np.ndarray = field(default_factory=lambda: np.zeros(0))  # they are considered intentional

    @property
    def scale(self) -> RobustScale:
        return self.regression.scale

    @property
    def screening_level(self) -> float:
        """A value with a smaller p-value is examined for a cause."""
        return _SCREENING_FACTOR * self.significance_level

    def compute_p_values(self, residuals: np.ndarray) -> np.ndarray:
        """Return the tail probability of each outlying residual, and 1 for inliers."""
        p_values = np.ones(len(residuals))
        if (outlier_mask := np.abs(residuals) > MAX_INLIER_RESIDUAL).any():
            p_values[outlier_mask] = self.distribution.compute_p_values(residuals[outlier_mask])
        return p_values

    def compute_densities(self, values: np.ndarray, prediction: Prediction) -> np.ndarray:
        """Return the density of correct values at `values`, in the column's own units."""
        residuals = self.regression.standardize_values(values, prediction)
        return self.distribution.compute_density(residuals) * self.scale.compute_derivative(values) / prediction.std

    def _compute_null_density(self, value: float, prediction: Prediction) -> float:
        """Mix in a linear scale: a logarithm makes any value near 0 extreme, and a short column cannot confirm it."""
        density = self.compute_densities(np.array([value]), prediction)[0]
        if self.scale.is_logarithmic:
            median = np.exp(min(self.scale.center + self.scale.std * prediction.mean[0], MAX_LOG_VALUE))
            std = median * self.scale.std * prediction.std[0]
            linear_probability = _LINEAR_SCALE_WEIGHT / len(self.regression.training_targets)
            density += linear_probability * compute_normal_density((value - median) / std) / std
        return float(density)

    def update_from_outliers(self, outlier_rows: np.ndarray, is_subgroup: bool) -> None:
        """Reweight the conversions by how many of this column's outliers, in `outlier_rows`, each explains.

        Outliers that form a subgroup, such as the doses of one drug, are not decimal shifts.
        """
        values = outlier_rows[:, self.regression.target_index]
        prediction = self.regression.predict(outlier_rows)
        distinct, counts = np.unique(values, return_counts=True)
        self.recurring_outliers = distinct[(counts >= _MIN_RECURRENCE_COUNT) & (counts > len(values) / 4)]
        conversions = []
        unexplained_mask = np.ones(len(values), dtype=bool)
        for conversion in self.conversions:
            residuals = self.regression.standardize_values(conversion.convert_values(values), prediction)
            unexplained_mask &= np.abs(residuals) >= MAX_INLIER_RESIDUAL
            explained = residuals[np.abs(residuals) < MAX_INLIER_RESIDUAL]
            # Residuals that all have one sign indicate a different common factor.
            is_biased = len(explained) > 1 and abs(explained.mean()) > 0.5 + 2 / np.sqrt(len(explained))
            if not is_biased and not (is_subgroup and conversion.cause is Cause.DECIMAL_SHIFT):
                conversions.append(conversion._replace(prior=conversion.prior * max(len(explained), 1)))
        self.conversions = conversions
        # Three or more unexplained outliers on one side indicate that the column has true extremes.
        unexplained = np.sort(values[unexplained_mask])
        if len(unexplained) > 2:
            low, high = self.plausible_range
            self.plausible_range = (min(low, unexplained[2]), max(high, unexplained[-3]))

    def find_conversion(self, value: float, prediction: Prediction) -> tuple[float, Conversion] | None:
        """Return the corrected value and its conversion, if that is far more likely than chance or any other cause."""
        if not self.conversions or not value:
            return None
        repaired = np.array([conversion.convert_values(value) for conversion in self.conversions])
        weights = np.array([conversion.prior * conversion.factor for conversion in self.conversions])
        shift_mask = np.array([conversion.cause is Cause.DECIMAL_SHIFT for conversion in self.conversions])
        likelihoods = weights * self.compute_densities(repaired, prediction)
        if self.scale.decimals is not None:
            extra_decimals_mask = ~np.isclose(repaired, repaired.round(self.scale.decimals), rtol=1e-9, atol=0)
            likelihoods[shift_mask & extra_decimals_mask] *= _EXTRA_DECIMALS_PROBABILITY
        best = int(likelihoods.argmax())

        # A value within the column's range may be a true exception, so its repair needs higher odds.
        low, high = self.plausible_range
        min_odds = MIN_REPAIR_ODDS**2 if low <= value <= high else MIN_REPAIR_ODDS
        is_error = self.error_prior * likelihoods[best] > min_odds * self._compute_null_density(value, prediction)
        other_likelihood = likelihoods.sum() - likelihoods[best] + _UNKNOWN_CAUSE_DENSITY / abs(value)
        is_unambiguous = likelihoods[best] > 2 * other_likelihood
        repaired_residual = self.regression.standardize_values(repaired, prediction)[best]
        is_inlier = abs(repaired_residual) < MAX_INLIER_RESIDUAL and not self.scale.is_extreme(repaired)[best]
        # Any value approaches 0 when it is divided enough, so a shift is not identifiable if 0 is plausible.
        excludes_zero = abs(self.regression.standardize_values(np.zeros(1), prediction)[0]) > 2
        if not (is_error and is_unambiguous and is_inlier and excludes_zero):
            return None
        if not shift_mask[best]:
            return self.scale.round_value(repaired[best]), self.conversions[best]
        if value in self.recurring_outliers:
            return None
        return float(f"{repaired[best]:.12g}"), self.conversions[best]
