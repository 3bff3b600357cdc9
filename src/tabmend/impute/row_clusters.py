"""Clusters of similar rows, which replace the groups in a table that has no group column.

The method is single-linkage clustering with a size limit, on the IDF-weighted cosine similarity of binary features.
MinHash proposes the candidate pairs, so the cost is nearly linear in the number of rows.
"""

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import DisjointSet

from tabmend.core.seeds import create_rng

# Clusters that are too coarse make validation pessimistic, which is the safe direction.
_MIN_SIMILARITY = 0.6
_SHARED_MISSING_BONUS = 0.1
_CONFLICT_PENALTY = 0.6
_MINHASH_ORDER_COUNT = 8
_HASHES_PER_ORDER = 3
# Callers test on this many rows whether missingness follows the clusters, before they cluster all rows.
CLUSTERING_TEST_ROW_COUNT = 5000

type _RowPairs = tuple[np.ndarray, np.ndarray]


def cluster_rows(
    features: sparse.csr_array, missing: sparse.csr_array | None = None, observed: sparse.csr_array | None = None
) -> np.ndarray:
    """Return each row's cluster index. All three matrices are binary.

    Two rows are less similar if one has `missing` cells where the other has `observed` ones, since one source tends to
    omit the same columns in all its rows.
    """
    row_count = features.shape[0]
    idf = np.log((row_count + 1) / (features.sum(axis=0) + 0.5))
    weighted = sparse.csr_array(features * np.sqrt(idf))
    norms = np.sqrt(weighted.power(2).sum(axis=1)) + 1e-9
    pairs = _find_candidate_pairs(features, idf)
    first_rows, second_rows = pairs
    similarities = _compute_dot_products(weighted, weighted, pairs) / (norms[first_rows] * norms[second_rows])
    if missing is not None and observed is not None:
        conflicts = _compute_dot_products(missing, observed, pairs) + _compute_dot_products(observed, missing, pairs)
        shared_missing = _compute_dot_products(missing, missing, pairs)
        penalties = _CONFLICT_PENALTY * conflicts / np.maximum(conflicts + shared_missing, 1)
        similarities += _SHARED_MISSING_BONUS * (shared_missing > 0) - penalties

    # Unlimited single linkage would chain most rows into one cluster. So the most similar pairs merge first.
    max_cluster_size = int(np.clip(row_count / 15, 8, 100))
    clusters = DisjointSet(range(row_count))
    links = np.flatnonzero(similarities >= _MIN_SIMILARITY)
    links = links[np.argsort(-similarities[links].round(6), kind="stable")]
    for first_row, second_row in zip(first_rows[links].tolist(), second_rows[links].tolist(), strict=True):
        if clusters.subset_size(first_row) + clusters.subset_size(second_row) <= max_cluster_size:
            clusters.merge(first_row, second_row)
    _, cluster_indices = np.unique([clusters[row_index] for row_index in range(row_count)], return_inverse=True)
    return cluster_indices


def _compute_dot_products(left: sparse.csr_array, right: sparse.csr_array, pairs: _RowPairs) -> np.ndarray:
    left_rows, right_rows = pairs
    return left[left_rows].multiply(right[right_rows]).sum(axis=1)


def _find_candidate_pairs(features: sparse.csr_array, idf: np.ndarray) -> _RowPairs:
    """Return the distinct pairs of rows that are adjacent in the table, or when it is sorted by weighted MinHashes."""
    row_count, feature_count = features.shape
    rng = create_rng(0, "families")
    nonempty_rows = np.flatnonzero(np.diff(features.indptr))
    orders = [np.arange(row_count)]
    if len(nonempty_rows):
        for _ in range(_MINHASH_ORDER_COUNT):
            feature_hashes = rng.exponential(size=(_HASHES_PER_ORDER, feature_count)) / idf
            entry_hashes = feature_hashes[:, features.indices]
            row_hashes = np.minimum.reduceat(entry_hashes, features.indptr[nonempty_rows], axis=1)
            orders.append(nonempty_rows[np.lexsort(row_hashes)])
    first_rows, second_rows = np.sort(np.hstack([[order[:-1], order[1:]] for order in orders]), axis=0)
    return np.divmod(np.unique(first_rows * row_count + second_rows), row_count)
