"""Group constants: columns that have one value per group, such as a patient's sex."""

import numpy as np
import pandas as pd

from tabmend.impute.columns.group_effects import sum_by_group

_SIGNIFICANCE_LEVEL = 0.02
# Relative to the disagreements that independent values would give. A typing error does not make a column vary.
_MAX_DISAGREEMENT_RATIO = 0.01
_MIN_EXPECTED_PAIRS = 2
_MIN_GROUP_COVERAGE = 0.6


def find_group_wide_missing(missing_mask: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return a mask of the cells whose column is missing in every row of their group."""
    observed_counts = sum_by_group(~missing_mask, groups, groups.max(initial=-1) + 1)
    return (observed_counts == 0)[groups]


def detect_group_constants(matrix: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return a mask of the columns whose values agree significantly within groups, or occur once per group."""
    group_sizes = np.bincount(groups)
    if group_sizes.max() <= 1:
        return np.zeros(matrix.shape[1], dtype=bool)
    order = np.argsort(groups, kind="stable")
    return np.array([_is_group_constant(values, groups[order], group_sizes) for values in matrix[order].T], dtype=bool)


def _is_group_constant(column_values: np.ndarray, sorted_groups: np.ndarray, group_sizes: np.ndarray) -> bool:
    is_observed = ~np.isnan(column_values)
    values = column_values[is_observed]
    groups = sorted_groups[is_observed]
    _, value_counts = np.unique(values, return_counts=True)
    match_probability = np.sum((value_counts / len(values)) ** 2)  # of two independent values
    is_pair = groups[1:] == groups[:-1]
    pair_count = is_pair.sum()
    if pair_count:
        disagreement_count = np.sum(is_pair & (values[1:] != values[:-1]))
        max_disagreements = _MAX_DISAGREEMENT_RATIO * pair_count * (1 - match_probability)
        return match_probability**pair_count < _SIGNIFICANCE_LEVEL and disagreement_count <= max_disagreements
    # No group has two values. That is evidence only if random missingness would have left some pairs.
    expected_pairs = np.sum(group_sizes * (group_sizes - 1) / 2) * (len(values) / len(column_values)) ** 2
    has_coverage = len(values) >= _MIN_GROUP_COVERAGE * len(group_sizes)
    return bool(match_probability < 1 and expected_pairs >= _MIN_EXPECTED_PAIRS and has_coverage)


def propagate_group_values(matrix: np.ndarray, groups: np.ndarray, column_indices: list[int]) -> np.ndarray:
    """Return `matrix` with the given columns forward-filled, and then backward-filled, within each group."""
    if not column_indices:
        return matrix
    matrix = matrix.copy()
    matrix[:, column_indices] = pd.DataFrame(matrix[:, column_indices]).groupby(groups).ffill().groupby(groups).bfill()
    return matrix
