"""Point estimates, prediction intervals and random draws of missing fractions, within the totals and bounds."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from tabmend.impute.formulations.compositions import Compositions
from tabmend.impute.formulations.constraints import CellConstraints
from tabmend.impute.formulations.distributions import ProportionDistributions
from tabmend.tables.layouts.totals import TOTAL_TOLERANCE

# Below this, an ingredient is imputed as 0. It is less than 0.5 because omitting a used ingredient is the worse error.
_MIN_USE_PROBABILITY = 0.2
# If the imputed proportions of a row sum to more than this, they are rescaled to sum to 1.
_MIN_SUM_TO_CLOSE = 0.97
# A known-used ingredient gets at least this fraction, even if rounding has left its row no residual total.
_MIN_USED_FRACTION = 1e-5
# A distribution with no more probability than this between a cell's bounds is replaced by a uniform one.
_MIN_TRUNCATED_PROBABILITY = 0.05
_MIDPOINT_QUANTILES = (np.arange(20)[:, None] + 0.5) / 20
_BISECTION_STEPS = 60
_MAX_LOG_FACTOR = 20.0


class Estimates(Protocol):
    """The result of an imputation method. Each array has one entry per missing cell, with NaN for what it lacks."""

    @property
    def compositions(self) -> Compositions: ...

    @property
    def point_estimates(self) -> np.ndarray: ...

    @property
    def use_probability(self) -> np.ndarray: ...

    def compute_interval(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the 90% prediction interval of each fraction, given that its ingredient is used."""

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Return one random draw of the fractions."""


@dataclass(frozen=True, eq=False)
class BaselineEstimates:
    """Predictions of a baseline method, which has no distribution. It ignores the total, but not the constraints."""

    compositions: Compositions
    predictions: np.ndarray
    constraints: CellConstraints

    @cached_property
    def point_estimates(self) -> np.ndarray:
        rows = self.compositions.missing_rows
        is_balance = self.constraints.balance_mask
        fractions = np.where(is_balance, 0, self.constraints.clip(self.predictions))
        imputed_sums = np.bincount(rows, fractions, len(self.compositions))
        remainders = np.maximum(self.compositions.residual_totals - imputed_sums, 0)[rows]
        return np.where(is_balance, remainders / np.maximum(np.bincount(rows, is_balance)[rows], 1), fractions)

    @property
    def use_probability(self) -> np.ndarray:
        return np.full(len(self.predictions), np.nan)

    def compute_interval(self) -> tuple[np.ndarray, np.ndarray]:
        return np.full(len(self.predictions), np.nan), np.full(len(self.predictions), np.nan)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return self.point_estimates


@dataclass(frozen=True, eq=False)
class FractionEstimates:
    """Estimates from the distribution of each cell's proportion, which is truncated to the cell's bounds."""

    compositions: Compositions
    distributions: ProportionDistributions
    rounding_error: float  # the typical absolute residual total of the table's closed rows
    closed_mask: np.ndarray  # for each row, whether it is known to reach its total
    constraints: CellConstraints | None = None  # None if no cell has bounds

    @property
    def use_probability(self) -> np.ndarray:
        return self.distributions.use_probability

    @cached_property
    def _residual_totals(self) -> np.ndarray:
        return np.maximum(self.compositions.residual_totals, 0)[self.compositions.missing_rows]

    @cached_property
    def _must_close(self) -> np.ndarray:
        """A residual total within the tolerance may be a rounding error, and then belongs to no cell."""
        has_known_used = self._sum_per_row(self.compositions.is_missing_cell_used) > 0
        is_closed = self.closed_mask[self.compositions.missing_rows]
        return is_closed & ((self._residual_totals > TOTAL_TOLERANCE) | has_known_used)

    def _sum_per_row(self, values: np.ndarray) -> np.ndarray:
        """Return for each missing cell the sum of `values` over its row."""
        rows = self.compositions.missing_rows
        return np.bincount(rows, values)[rows]

    @cached_property
    def point_estimates(self) -> np.ndarray:
        """The expected fraction, or exactly 0 for an ingredient that is probably unused."""
        proportions = self.distributions.mean * (self.use_probability >= _MIN_USE_PROBABILITY)
        needs_ingredient = self._must_close & (self._sum_per_row(proportions) == 0)
        proportions = np.where(needs_ingredient, self.distributions.mean + 1e-12, proportions)
        should_close = self._must_close | (self._sum_per_row(proportions) > _MIN_SUM_TO_CLOSE)
        return self._convert_to_fractions(proportions, should_close, _MIDPOINT_QUANTILES)

    def compute_variance(self) -> np.ndarray:
        return self.distributions.compute_variance() * self._residual_totals**2

    def compute_interval(self) -> tuple[np.ndarray, np.ndarray]:
        low_proportions, high_proportions = self.distributions.compute_interval()
        low = low_proportions * self._residual_totals
        high = high_proportions * self._residual_totals
        if self.constraints is not None:
            min_fractions, max_fractions = self._compute_feasible_range(self.constraints)
            # A stated upper bound overrides the model, unless subtraction gives a value within the bounds.
            is_determined = self.compositions.determined_mask & (low < max_fractions) & (high > min_fractions)
            uses_bounds = np.isfinite(self.constraints.high) & ~is_determined
            low = np.clip(np.where(uses_bounds, min_fractions, low), min_fractions, max_fractions)
            high = np.clip(np.where(uses_bounds, max_fractions, high), min_fractions, max_fractions)
        low = np.where(self.point_estimates > 0, np.minimum(low, self.point_estimates), low)
        low = np.maximum(low - self.rounding_error, 0)
        # A known-used ingredient of a row that appears closed is within the rounding error of the other amounts.
        is_below_rounding = self.compositions.is_missing_cell_used & (self._residual_totals < TOTAL_TOLERANCE)
        margins = np.where(is_below_rounding, TOTAL_TOLERANCE, self.rounding_error)
        high = np.maximum(high, self.point_estimates) + margins
        if self.constraints is None:
            return low, high
        return self.constraints.clip(low), self.constraints.clip(high)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        """Draw fractions. The probability that a row reaches its total is the sum of its expected proportions."""
        rows = self.compositions.missing_rows
        means = self.distributions.mean
        should_close = self._must_close | (rng.random(len(self.compositions))[rows] < self._sum_per_row(means))
        is_used = rng.random(len(rows)) < self.use_probability
        # A row that closes needs an ingredient. The largest of these keys is a draw in proportion to the means.
        keys = (means + 1e-12) / rng.exponential(size=len(rows))
        max_keys = np.zeros(len(self.compositions))
        np.maximum.at(max_keys, rows, keys)
        is_used |= should_close & (self._sum_per_row(is_used) == 0) & (keys == max_keys[rows])
        quantiles = rng.random((1, len(rows)))
        proportions = is_used * self.distributions.compute_quantiles(quantiles[0])
        return self._convert_to_fractions(proportions, should_close | (self._sum_per_row(proportions) > 1), quantiles)

    def _convert_to_fractions(
        self, proportions: np.ndarray, should_close: np.ndarray, quantiles: np.ndarray
    ) -> np.ndarray:
        """Normalize `proportions` where `should_close`, multiply by the residual totals, and apply the bounds."""
        sums = self._sum_per_row(proportions)
        fractions = self._residual_totals * proportions / np.where(should_close & (sums > 0), sums, 1)
        min_used_fractions: np.ndarray | float = _MIN_USED_FRACTION
        if self.constraints is not None:
            fractions = self._apply_bounds(fractions, self.constraints, quantiles)
            min_used_fractions = np.minimum(_MIN_USED_FRACTION, self.constraints.high / 2)
        return np.where(self.compositions.is_missing_cell_used, np.maximum(fractions, min_used_fractions), fractions)

    def _compute_feasible_range(self, constraints: CellConstraints) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds, with the upper ones reduced to what the lower bounds of the row's other cells leave."""
        available = self._residual_totals - self._sum_per_row(constraints.low) + constraints.low
        return constraints.low, constraints.clip(available)

    def _apply_bounds(self, fractions: np.ndarray, constraints: CellConstraints, quantiles: np.ndarray) -> np.ndarray:
        """Set each bounded cell to the mean of `quantiles` of its truncated distribution, and preserve the row sums."""
        min_fractions, max_fractions = self._compute_feasible_range(constraints)
        is_bounded = constraints.bounded_mask
        residual_totals = np.maximum(self._residual_totals, 1e-12)
        lower_cdf = self.distributions.compute_cdf(min_fractions / residual_totals)
        probability_within = self.distributions.compute_cdf(max_fractions / residual_totals) - lower_cdf
        truncated = self.distributions.compute_quantiles(lower_cdf + quantiles * probability_within) * residual_totals
        uniform = min_fractions + quantiles * (max_fractions - min_fractions)
        bounded_fractions = np.where(probability_within > _MIN_TRUNCATED_PROBABILITY, truncated, uniform).mean(axis=0)
        bounded_fractions *= (fractions > 0) | self.compositions.is_missing_cell_used

        target_sums = self._sum_per_row(fractions)
        unbounded_sums = self._sum_per_row(fractions * ~is_bounded)
        available = np.maximum(target_sums - self._sum_per_row(bounded_fractions * is_bounded), 0.01 * unbounded_sums)
        proposed = np.where(is_bounded, bounded_fractions, fractions * available / np.maximum(unbounded_sums, 1e-300))

        def rescale_and_clip(log_factors: np.ndarray) -> np.ndarray:
            return np.clip(proposed * np.exp(log_factors), min_fractions, max_fractions)

        # Bisection finds for each row the factor at which the clipped fractions have the target sum.
        lower = np.full(len(fractions), -_MAX_LOG_FACTOR)
        upper = np.full(len(fractions), _MAX_LOG_FACTOR)
        for _ in range(_BISECTION_STEPS):
            middle = (lower + upper) / 2
            exceeds_target = self._sum_per_row(rescale_and_clip(middle)) > target_sums
            lower = np.where(exceeds_target, lower, middle)
            upper = np.where(exceeds_target, middle, upper)
        return np.where(self._sum_per_row(is_bounded) > 0, rescale_and_clip(lower), fractions)
