"""The neighbor search of baseline imputers from model format 1.

Its floating-point rounding breaks ties between equidistant rows, so no other search reproduces their results.
"""

import numpy as np
from scipy import sparse

_NEIGHBOR_COUNT = 5
_INITIAL_CANDIDATE_COUNT = 40
_PAIR_BATCH_SIZE = 1_000_000


def compute_format1_means(training_rows: sparse.csr_array, rows: sparse.csr_array) -> np.ndarray:
    """Return the mean of the nearest donors for each missing cell of `rows`, in row-major order; NaN without donors."""
    _, missing_indicators = _separate_missing_cells(rows)
    incomplete_indices = np.flatnonzero(missing_indicators.sum(axis=1))
    training_values, training_indicators = _separate_missing_cells(training_rows)
    terms = sparse.hstack([training_values.power(2), training_values, training_indicators], format="csr")
    batch_count = len(incomplete_indices) * training_rows.shape[0] // _PAIR_BATCH_SIZE + 1
    means = []
    for batch in np.array_split(incomplete_indices, batch_count):
        queries = rows[batch].toarray()
        distances = _compute_distances(queries, terms, training_indicators)
        row_indices, column_indices = np.nonzero(np.isnan(queries))
        means.append(_average_donors(training_rows, distances, row_indices, column_indices, _INITIAL_CANDIDATE_COUNT))
    return np.concatenate(means)


def _compute_distances(queries: np.ndarray, terms: sparse.csr_array, indicators: sparse.csr_array) -> np.ndarray:
    """Return the (queries, training rows) mean squared difference over the cells that both observe.

    `terms` concatenates the training rows' squares, values and missing `indicators`, so one product gives the sums.
    """
    is_observed = ~np.isnan(queries)
    values = np.nan_to_num(queries)
    sums = terms @ np.hstack([is_observed, -2 * values, -(values**2)]).T + (values**2).sum(axis=1)
    shared_counts = is_observed.sum(axis=1) - indicators @ is_observed.T.astype(np.float32)
    return np.divide(sums, shared_counts, out=np.full_like(sums, np.inf), where=shared_counts > 0).T


def _average_donors(
    training_rows: sparse.csr_array,
    distances: np.ndarray,
    row_indices: np.ndarray,
    column_indices: np.ndarray,
    candidate_count: int,
) -> np.ndarray:
    """Return the mean of each cell's column over the nearest training rows that observe it; NaN if none does."""
    if not len(row_indices):
        return np.zeros(0)
    candidate_count = min(candidate_count, training_rows.shape[0])
    query_indices, query_of_cell = np.unique(row_indices, return_inverse=True)
    candidates = np.argpartition(distances[query_indices], candidate_count - 1, axis=1)[:, :candidate_count]
    order = np.argsort(distances[query_indices[:, None], candidates], axis=1)
    donors = np.take_along_axis(candidates, order, 1)[query_of_cell]
    donor_values = training_rows[donors.ravel(), np.repeat(column_indices, candidate_count)].reshape(donors.shape)
    is_usable = ~np.isnan(donor_values) & np.isfinite(distances[row_indices[:, None], donors])
    is_selected = is_usable & (is_usable.cumsum(axis=1) <= _NEIGHBOR_COUNT)
    donor_counts = is_selected.sum(axis=1)
    means = np.sum(donor_values, axis=1, where=is_selected) / np.where(donor_counts > 0, donor_counts, np.nan)
    # The first candidates suffice for nearly every cell. The others are searched again with more.
    needs_more = (donor_counts < _NEIGHBOR_COUNT) & (candidate_count < training_rows.shape[0])
    means[needs_more] = _average_donors(
        training_rows, distances, row_indices[needs_more], column_indices[needs_more], 8 * candidate_count
    )
    return means


def _separate_missing_cells(rows: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return `rows` with 0 for NaN, and a matrix that is 1 where `rows` is NaN."""
    values = rows.copy()
    values.data = np.nan_to_num(rows.data)
    values.eliminate_zeros()
    indicators = rows.astype(np.float32)
    indicators.data = np.isnan(rows.data).astype(np.float32)
    indicators.eliminate_zeros()
    return values, indicators
