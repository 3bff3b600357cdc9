"""Features of a missing cell from the other rows of its series, whose residual totals bound a shared amount."""

import numpy as np

from tabmend.impute.formulations.compositions import Compositions
from tabmend.impute.formulations.indexing import compute_dense_ranks, count_equal_values

SERIES_FEATURE_COUNT = 16


def compute_series_features(compositions: Compositions) -> np.ndarray:
    """Return (missing cells, SERIES_FEATURE_COUNT), with zeros for the rows that are imputed alone."""
    features = np.zeros((len(compositions.missing_rows), SERIES_FEATURE_COUNT), np.float32)
    if compositions.in_series.any():
        features_by_name = _compute_named_features(compositions.select_rows(np.flatnonzero(compositions.in_series)))
        features[compositions.in_series[compositions.missing_rows]] = np.column_stack(list(features_by_name.values()))
    return features


def _compute_named_features(compositions: Compositions) -> dict[str, np.ndarray]:
    """A cell's peers are the stored cells of its ingredient in its series, including itself."""
    rows = compositions.missing_rows
    missing_mask = compositions.missing_mask
    series = compute_dense_ranks(compositions.series)
    peer_sets = compute_dense_ranks(compositions.encode_cell_keys(series))
    missing_peer_sets = peer_sets[missing_mask]
    row_residuals = np.maximum(compositions.residual_totals, 1e-4)
    residuals = row_residuals[rows]

    def sum_over_peers(cell_values: np.ndarray) -> np.ndarray:
        return np.bincount(peer_sets, cell_values)[missing_peer_sets]

    def sum_over_series(row_values: np.ndarray) -> np.ndarray:
        return np.bincount(series, row_values)[series[rows]]

    def compute_log_proportion(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return the log of the mean `sums / counts` relative to the cell's residual total; 0 if it is undefined."""
        log_proportions = np.log(np.maximum(sums, 1e-4) / np.maximum(counts, 1) / residuals)
        return np.where(counts > 0, np.clip(log_proportions, -5, 3), 0) / 2

    lengths = count_equal_values(series)[rows]
    missing_counts = sum_over_peers(missing_mask)
    cell_residuals = row_residuals[compositions.cell_rows] * missing_mask
    residual_sums = sum_over_peers(cell_residuals)
    squared_variation = sum_over_peers(cell_residuals**2) * missing_counts / residual_sums**2 - 1
    min_residuals = np.full(peer_sets.max() + 1, np.inf)
    np.minimum.at(min_residuals, missing_peer_sets, residuals)
    equal_residual_counts = count_equal_values(series + row_residuals.clip(max=0.99).round(4))[rows]
    mean_missing_counts = sum_over_series(compositions.missing_counts) / lengths

    observed_counts = sum_over_peers(~missing_mask)
    observed_sums = sum_over_peers(np.nan_to_num(compositions.fractions.data))
    # Peers that subtraction determines.
    determined_mask = missing_mask & (compositions.missing_counts == 1)[compositions.cell_rows]
    determined_counts = sum_over_peers(determined_mask)
    determined_sums = sum_over_peers(cell_residuals * determined_mask)
    # Rows of the series in which the ingredient is not missing.
    other_counts = lengths - missing_counts
    other_residual_sums = sum_over_series(row_residuals) - residual_sums
    return {
        "is_in_series": np.ones(len(rows)),
        "log_length": np.log(lengths) / 2,
        "missing_rate": missing_counts / lengths,
        "log_mean_residual_ratio": np.log(residual_sums / missing_counts / residuals).clip(-3, 3),
        "log_min_residual_ratio": np.log(min_residuals[missing_peer_sets] / residuals).clip(-5) / 2,
        "log_coefficient_of_variation": np.log(np.sqrt(np.maximum(squared_variation, 0)) + 0.01) / 2 + 1,
        "equal_residual_rate": equal_residual_counts / lengths,
        "log_relative_missing_count": np.log(compositions.missing_counts[rows] / mean_missing_counts),
        "log_mean_residual": np.log(residual_sums / missing_counts) / 2 + 1,
        "is_missing_in_all_rows": missing_counts == lengths,
        "has_observed_peers": observed_counts > 0,
        "log_observed_proportion": compute_log_proportion(observed_sums, observed_counts),
        "has_determined_peers": determined_counts > 0,
        "log_determined_proportion": compute_log_proportion(determined_sums, determined_counts),
        "has_other_rows": other_counts > 0,
        "log_other_residual_ratio": compute_log_proportion(other_residual_sums, other_counts),
    }
