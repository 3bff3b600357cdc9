"""Tests for correlated missingness, between the rows of a group and between columns. The masking plan imitates both."""

import numpy as np
import pandas as pd
from scipy import sparse

from tabmend.impute.row_clusters import CLUSTERING_TEST_ROW_COUNT, cluster_rows
from tabmend.stats.score_interval import MIN_SCORED_CELLS

_MIN_INTRACLASS_Z_SCORE = 3.5
_MIN_COMISSINGNESS_Z_SCORE = 4
_MAX_CLUSTERING_COLUMNS = 50


def compute_intraclass_correlations(missing_mask: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the within-group correlation of each column's missingness, or 0 where it is not significant."""
    group_sizes = np.bincount(groups)[groups]
    has_peers = group_sizes > 1
    missing_mask = missing_mask[has_peers]
    if not missing_mask.any():
        return np.zeros(missing_mask.shape[1])
    peer_counts = group_sizes[has_peers, None] - 1
    group_missing_counts = pd.DataFrame(missing_mask).groupby(groups[has_peers]).transform("sum").to_numpy()
    # For a missing cell, the fraction of its group's other rows that also lack the column.
    peer_rates = (group_missing_counts - 1) / peer_counts
    missing_counts = np.maximum(missing_mask.sum(axis=0), 1)
    rates = missing_mask.mean(axis=0)
    excess_rates = np.sum(peer_rates * missing_mask, axis=0) / missing_counts - rates
    standard_errors = np.sqrt(2 * rates * (1 - rates) * np.sum(missing_mask / peer_counts, axis=0)) / missing_counts
    is_significant = excess_rates > _MIN_INTRACLASS_Z_SCORE * standard_errors
    return np.where(is_significant, excess_rates / np.maximum(1 - rates, 1e-9), 0)


def infer_row_clusters(
    matrix: np.ndarray, missing_mask: np.ndarray, amounts: sparse.csr_array | None, min_correlation: float
) -> np.ndarray | None:
    """Cluster the rows by their ingredients and by the repeated values of complete columns.

    Return None unless some column's missingness has an intraclass correlation above `min_correlation` in the clusters.
    """
    feature_blocks = []
    if amounts is not None:
        feature_blocks.append(sparse.csr_array((np.ones(amounts.nnz), amounts.indices, amounts.indptr), amounts.shape))
    row_count = len(matrix)
    for values in matrix.T[~np.isnan(matrix).any(axis=0)][:_MAX_CLUSTERING_COLUMNS]:
        codes, unique_values = pd.factorize(values)
        if 1 < len(unique_values) <= row_count / 2:
            feature_blocks.append(sparse.csr_array((np.ones(row_count), (np.arange(row_count), codes))))
    if not feature_blocks or missing_mask.sum(axis=0).max() < MIN_SCORED_CELLS:
        return None
    features = sparse.hstack(feature_blocks, format="csr")
    clusters = cluster_rows(features[:CLUSTERING_TEST_ROW_COUNT])
    if compute_intraclass_correlations(missing_mask[:CLUSTERING_TEST_ROW_COUNT], clusters).max() <= min_correlation:
        return None
    return clusters if len(clusters) == row_count else cluster_rows(features)


def find_comissing_columns(
    missing_mask: np.ndarray, missing_counts: np.ndarray, donor_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the columns that are missing significantly more often in the donor rows, by a two-proportion z-test.

    The second result is, for each such column, the probability with which to copy a donor's missing cell to another
    row. That row has missing cells already, so only the donors' excess is copied. `missing_counts` is by column.
    """
    donor_count = len(donor_indices)
    other_count = len(missing_mask) - donor_count
    donor_missing_counts = missing_mask[donor_indices].sum(axis=0)
    donor_rates = donor_missing_counts / donor_count
    other_rates = (missing_counts - donor_missing_counts) / other_count
    pooled_rates = missing_counts / len(missing_mask)
    standard_errors = np.sqrt(pooled_rates * (1 - pooled_rates) * (1 / donor_count + 1 / other_count))
    excess_rates = donor_rates - other_rates
    column_indices = np.flatnonzero(excess_rates > _MIN_COMISSINGNESS_Z_SCORE * standard_errors + 1e-9)
    copy_rates = excess_rates[column_indices] / (1 - other_rates[column_indices]) / donor_rates[column_indices]
    return column_indices, copy_rates
