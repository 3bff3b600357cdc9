"""A permutation test for blocks: is the sum of some columns at a total more often than if they were independent?"""

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from tabmend.core.seeds import create_rng
from tabmend.tables.layouts.totals import MAX_FRACTION_SUM, TOTAL_TOLERANCE, has_consistent_total, is_at_total

_SIGNIFICANCE_LEVEL = 0.05  # family-wise, over all candidate blocks of one table
# One main ingredient plus traces stays near the total under any permutation, so tighter tolerances are tested too.
_TOLERANCES = TOTAL_TOLERANCE / np.array([1, 5, 25, 5000])
_MIN_RATE_RATIO = 1.5  # the observed rate of rows at the total, over the rate for independent columns
_NULL_SAMPLE_COUNT = 4000
# For sums that are near a total but not at it:
_MAX_RELATIVE_INTERQUARTILE_RANGE = 0.06
_MIN_APPROXIMATE_ROWS = 8


def is_mixture(fractions: np.ndarray) -> bool:
    """Return whether `fractions` (rows, columns) sum to 1 as ingredients do. This is no significance test."""
    fractions = fractions[(fractions > 0).any(axis=1)]
    sums = np.nansum(fractions, axis=1)
    if not len(fractions) or not has_consistent_total(sums, np.isnan(fractions).any(axis=1)):
        return False
    rows_at_total = np.nan_to_num(fractions[is_at_total(sums)])
    # One-hot columns, a single column of 100s, and costs with a negative profit also have a constant sum.
    mixed_rate = ((rows_at_total > 0).sum(axis=1) > 1).mean()
    negative_rate = (rows_at_total < -TOTAL_TOLERANCE).any(axis=1).mean()
    if mixed_rate <= 0.3 or negative_rate > 0.05:
        return False
    # The two columns a / (a + b) and b / a sum to nearly 1, but often exceed it.
    return bool(fractions.shape[1] > 2 or (sums > MAX_FRACTION_SUM).sum() <= max(0.1 * len(rows_at_total), 2))


def is_significant_block(fractions: np.ndarray, candidate_count: float, is_total_estimated: bool = False) -> bool:
    """Return whether `fractions` are a mixture that is significant after Bonferroni correction for `candidate_count`.

    Resampling each column independently keeps its distribution and gives the null probability that a row is at the
    total. The p-value is the binomial probability of at least the observed number of such rows.
    """
    if not is_mixture(fractions):
        return False
    # Duplicates, such as one formulation at several time points, are not independent evidence.
    rows = pd.DataFrame(fractions[(fractions > 0).any(axis=1)]).drop_duplicates().to_numpy()
    # NaN is either an unused ingredient, and so 0, or a missing value. In that case only complete rows are tested.
    interpretations = [(np.nan_to_num(rows), np.nan_to_num(rows))]
    if np.isnan(rows).any():
        interpretations.append((rows[~np.isnan(rows).any(axis=1)], rows))
    # The probability that a constant sum also coincides with a total that was fixed in advance.
    total_probability = 1.0 if is_total_estimated else 2 * TOTAL_TOLERANCE
    return any(
        total_probability * _compute_p_value(tested_rows, null_rows) * candidate_count <= _SIGNIFICANCE_LEVEL
        for tested_rows, null_rows in interpretations
    )


def _compute_p_value(tested_rows: np.ndarray, null_rows: np.ndarray) -> float:
    """Return the smallest p-value over `_TOLERANCES`, or infinity if the effect is too small at all of them.

    The null distribution draws each column independently from `null_rows`.
    """
    deviations = np.abs(tested_rows.sum(axis=1) - 1)
    hit_counts = (deviations[:, None] <= _TOLERANCES).sum(axis=0)
    if hit_counts[0] < 2:
        return np.inf
    null_rates = _estimate_null_rates(null_rows)
    # The rows at the total could be one cluster of similar rows. Real ingredients compensate each other within it too.
    cluster_null_rates = _estimate_null_rates(tested_rows[deviations <= TOTAL_TOLERANCE])
    is_compensated = _MIN_RATE_RATIO * cluster_null_rates <= hit_counts / hit_counts[0]
    exceeds_null = hit_counts >= _MIN_RATE_RATIO * null_rates * len(tested_rows)
    # The first row at the total only fixes the value of the sum, so it is not counted.
    p_values = bdtrc(np.maximum(hit_counts - 2, 0), len(tested_rows) - 1, null_rates)
    return float(p_values.min(where=(hit_counts >= 2) & exceeds_null & is_compensated, initial=np.inf))


def estimate_approximate_total(amounts: np.ndarray) -> float | None:
    """Return the median row sum if it varies far less than for independent columns, as in chemical analyses."""
    rows = np.nan_to_num(amounts[(amounts > 0).any(axis=1)])
    if len(rows) < _MIN_APPROXIMATE_ROWS or ((rows > 0).sum(axis=1) > 1).mean() < 0.5 or len(np.unique(rows)) < 5:
        return None
    lower_quartile, median, upper_quartile = np.quantile(rows.sum(axis=1), [0.25, 0.5, 0.75])
    null_range = np.ptp(np.quantile(_draw_null_sums(rows), [0.25, 0.75]))
    max_range = min(_MAX_RELATIVE_INTERQUARTILE_RANGE * median, null_range / 4)
    return float(median) if upper_quartile - lower_quartile < max_range else None


def _estimate_null_rates(rows: np.ndarray) -> np.ndarray:
    """Return, for each of `_TOLERANCES`, the probability that independent draws from the columns sum to 1."""
    deviations = np.abs(_draw_null_sums(rows) - 1)
    return ((deviations[:, None] <= _TOLERANCES).sum(axis=0) + 1) / (len(deviations) + 1)


def _draw_null_sums(rows: np.ndarray) -> np.ndarray:
    rng = create_rng(0, "block test")
    return np.sum([rng.choice(column[~np.isnan(column)], _NULL_SAMPLE_COUNT) for column in rows.T], axis=0)
