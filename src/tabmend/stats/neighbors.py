"""k-nearest-neighbor imputation of a sparse matrix with NaN entries. The cost grows with the non-zero entries.

Two rows are compared on the columns that are observed in both, as in scikit-learn's KNNImputer.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tabmend.core.jobs import map_jobs
from tabmend.core.kernels import jit_inline, jit_kernel

METRICS = ("euclidean", "manhattan", "cosine")
_EUCLIDEAN, _MANHATTAN, _COSINE = range(len(METRICS))
_RELATIVE_ROUNDING_ERROR = 1e-13  # a difference of sums that is below this fraction of them counts as 0
_MAX_QUERIES_PER_BATCH = 2000
_MAX_NEIGHBORS_PER_BATCH = 2_000_000


class NeighborExclusions(NamedTuple):
    """The reference rows that a query may not use as neighbors: one row, and all rows of one group."""

    row_indices: np.ndarray  # (queries,); -1 excludes no row
    query_groups: np.ndarray  # (queries,); -1 excludes no group
    reference_groups: np.ndarray  # (reference rows,)


class _CompressedMatrix(NamedTuple):
    """The arrays of a CSR or CSC matrix, in a form that Numba accepts."""

    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray

    @classmethod
    def from_sparse(
        cls, matrix: sparse.csr_array | sparse.csc_array, entry_mask: np.ndarray | None = None
    ) -> _CompressedMatrix:
        if entry_mask is None:
            entry_mask = np.ones(matrix.nnz, dtype=bool)
        return cls(
            indptr=np.append(0, np.cumsum(entry_mask))[matrix.indptr].astype(np.uint64),
            indices=matrix.indices[entry_mask].astype(np.uint32),
            values=matrix.data[entry_mask].astype(float),
        )


class _InvertedIndex(NamedTuple):
    """The reference rows, indexed by column."""

    observed: _CompressedMatrix
    missing: _CompressedMatrix
    norms: np.ndarray  # of each row: the L1 norm for the Manhattan metric, otherwise the squared L2 norm
    missing_counts: np.ndarray  # of each row

    @classmethod
    def from_csc(cls, matrix: sparse.csc_array, metric_code: int) -> _InvertedIndex:
        row_count = matrix.shape[0]
        missing_mask = np.isnan(matrix.data)
        norm_terms = np.abs(np.nan_to_num(matrix.data)) ** (1 if metric_code == _MANHATTAN else 2)
        return cls(
            observed=_CompressedMatrix.from_sparse(matrix, ~missing_mask),
            missing=_CompressedMatrix.from_sparse(matrix, missing_mask),
            norms=np.bincount(matrix.indices, norm_terms, row_count).astype(float),
            missing_counts=np.bincount(matrix.indices, missing_mask, row_count).astype(float),
        )


def compute_neighbor_means(
    reference: sparse.csr_array,
    queries: sparse.csr_array,
    cells: tuple[np.ndarray, np.ndarray],
    neighbor_counts: Sequence[int],
    metric: str = "euclidean",
    exclusions: NeighborExclusions | None = None,
    donor_values: sparse.csr_array | None = None,
    n_jobs: int | None = None,
) -> np.ndarray:
    """Return the uniform and the distance-weighted neighbor mean of each cell, as (neighbor_counts, 2, cells).

    `cells` holds row and column indices into `queries`. For each k of the ascending `neighbor_counts`, a cell's donors
    are the k nearest rows of `reference` in which its column is observed. If `donor_values` is given, that matrix is
    averaged over the k nearest rows instead, skipping its NaN entries. A mean without a donor is NaN.
    """
    metric_code = METRICS.index(metric)
    reference_count = reference.shape[0]
    reference_csc = reference.tocsc()
    index = _InvertedIndex.from_csc(reference_csc, metric_code)
    donors = _CompressedMatrix.from_sparse(reference_csc if donor_values is None else donor_values.tocsc())
    query_matrix = _CompressedMatrix.from_sparse(queries)
    if exclusions is None:
        none_excluded = np.full(queries.shape[0], -1)
        exclusions = NeighborExclusions(none_excluded, none_excluded, np.zeros(reference_count, dtype=np.int64))
    row_indices, column_indices = cells
    means = np.empty((len(neighbor_counts), 2, len(row_indices)))

    def process_batch(cell_indices: np.ndarray, search_depth: int) -> np.ndarray:
        """Write the means of `cell_indices`, and return those of them that need a deeper search."""
        cell_indices = cell_indices[np.argsort(column_indices[cell_indices], kind="stable")]
        query_rows, query_positions = np.unique(row_indices[cell_indices], return_inverse=True)
        neighbors = np.zeros((len(query_rows), search_depth), np.int64)
        distances = np.full((len(query_rows), search_depth), np.inf)
        _search_neighbors(
            index, query_matrix, query_rows.astype(np.int64), exclusions, metric_code, neighbors, distances
        )
        means[..., cell_indices], is_complete = _average_donors(
            donors=donors,
            reference_count=reference_count,
            neighbors=neighbors,
            distances=np.sqrt(distances) if metric_code == _EUCLIDEAN else distances,
            query_positions=query_positions,
            column_indices=column_indices[cell_indices].astype(np.int64),
            neighbor_counts=np.array(neighbor_counts),
            counts_missing_donors=donor_values is not None,
        )
        return cell_indices[~is_complete & (search_depth < reference_count)]

    # Neighbors in which a cell's column is missing are skipped, so the search starts beyond k and deepens on demand.
    search_depth = int(1.5 * neighbor_counts[-1]) + 8
    pending_cells = np.arange(len(row_indices))
    while len(pending_cells):
        search_depth = min(search_depth, reference_count)
        pending_cells = pending_cells[np.argsort(row_indices[pending_cells], kind="stable")]
        batch_size = min(_MAX_QUERIES_PER_BATCH, _MAX_NEIGHBORS_PER_BATCH // search_depth + 1)
        batch_indices = np.unique(row_indices[pending_cells], return_inverse=True)[1] // batch_size
        batches = np.split(pending_cells, np.flatnonzero(np.diff(batch_indices)) + 1)
        incomplete_cells = map_jobs(process_batch, batches, search_depth, n_jobs=n_jobs, use_threads=True)
        pending_cells = np.concatenate(list(incomplete_cells))
        search_depth *= 4
    return means


@jit_inline
def _compute_norm_term(value: float, metric_code: int) -> float:
    return abs(value) if metric_code == _MANHATTAN else value**2


@jit_kernel
def _search_neighbors(
    index: _InvertedIndex,
    queries: _CompressedMatrix,
    query_rows: np.ndarray,
    exclusions: NeighborExclusions,
    metric_code: int,
    neighbors: np.ndarray,
    distances: np.ndarray,
) -> None:
    """Write `neighbors` and `distances`, both (query_rows, search depth). Euclidean distances are squared.

    The distance of two rows with no common non-zero column is the sum of their norms. So only the columns in which
    the query is non-zero or missing have to be visited, to correct that sum.
    """
    observed, missing, norms, missing_counts = index
    reference_count = len(norms)
    column_count = len(observed.indptr) - 1
    # For each reference row, over the columns that are observed both in it and in the query:
    reference_norms = np.empty(reference_count)
    query_norms = np.empty(reference_count)
    overlaps = np.empty(reference_count)
    common_counts = np.empty(reference_count)
    row_distances = overlaps  # Each distance overwrites the overlap that it was computed from.
    for position in range(len(query_rows)):
        query_row = query_rows[position]
        query_norm = 0.0
        observed_count = column_count
        for query_value in queries.values[queries.indptr[query_row] : queries.indptr[query_row + 1]]:
            observed_count -= np.isnan(query_value)
            query_norm += 0.0 if np.isnan(query_value) else _compute_norm_term(query_value, metric_code)
        for row in range(reference_count):
            reference_norms[row] = norms[row]
            query_norms[row] = query_norm
            overlaps[row] = 0.0
            common_counts[row] = observed_count - missing_counts[row]
        for query_entry in range(queries.indptr[query_row], queries.indptr[query_row + 1]):
            column = queries.indices[query_entry]
            query_value = queries.values[query_entry]
            if np.isnan(query_value):
                for entry in range(observed.indptr[column], observed.indptr[column + 1]):
                    reference_norms[observed.indices[entry]] -= _compute_norm_term(observed.values[entry], metric_code)
                for entry in range(missing.indptr[column], missing.indptr[column + 1]):
                    common_counts[missing.indices[entry]] += 1  # Missing in both rows, so it was subtracted twice.
            else:
                for entry in range(observed.indptr[column], observed.indptr[column + 1]):
                    value = observed.values[entry]
                    if metric_code == _MANHATTAN:
                        overlaps[observed.indices[entry]] += abs(query_value) + abs(value) - abs(query_value - value)
                    else:
                        overlaps[observed.indices[entry]] += 2 * query_value * value
                for entry in range(missing.indptr[column], missing.indptr[column + 1]):
                    query_norms[missing.indices[entry]] -= _compute_norm_term(query_value, metric_code)
        for row in range(reference_count):
            rounding_error = _RELATIVE_ROUNDING_ERROR * (norms[row] + query_norm)
            if metric_code == _COSINE:
                distance = 1 - overlaps[row] / (2 * np.sqrt(reference_norms[row] * query_norms[row]))
                distance = distance if distance > _RELATIVE_ROUNDING_ERROR else 0.0
                if min(reference_norms[row], query_norms[row]) <= rounding_error:
                    distance = 1.0
            else:
                distance = reference_norms[row] + query_norms[row] - overlaps[row]
                distance = distance * column_count / common_counts[row] if distance > rounding_error else 0.0
            is_eligible = (
                common_counts[row] > 0 and exclusions.reference_groups[row] != exclusions.query_groups[query_row]
            )
            row_distances[row] = distance if is_eligible else np.inf
        if exclusions.row_indices[query_row] >= 0:
            row_distances[exclusions.row_indices[query_row]] = np.inf
        _select_nearest(row_distances, query_row, neighbors[position], distances[position])


@jit_kernel
def _select_nearest(row_distances: np.ndarray, query_row: int, neighbors: np.ndarray, distances: np.ndarray) -> None:
    """Write the smallest `row_distances` to `distances`, and their indices to `neighbors`. Ties keep the lower index.

    This is an insertion sort, which is fast because few candidates enter the short output.
    """
    search_depth = len(distances)
    # Similar formulations are usually adjacent, so the rows around `query_row` give a tight upper bound.
    window_start = max(0, min(query_row - search_depth // 2, len(row_distances) - search_depth))
    upper_bound = 0.0
    for row in range(window_start, window_start + search_depth):
        upper_bound = max(upper_bound, row_distances[row])
    inserted_count = 0
    for row in range(len(row_distances)):
        distance = row_distances[row]
        if distance <= upper_bound and distance < distances[-1]:
            rank = min(inserted_count, search_depth - 1)
            inserted_count += 1
            while rank > 0 and distances[rank - 1] > distance:
                distances[rank] = distances[rank - 1]
                neighbors[rank] = neighbors[rank - 1]
                rank -= 1
            distances[rank] = distance
            neighbors[rank] = row


@jit_kernel
def _average_donors(
    donors: _CompressedMatrix,
    reference_count: int,
    neighbors: np.ndarray,
    distances: np.ndarray,
    query_positions: np.ndarray,
    column_indices: np.ndarray,
    neighbor_counts: np.ndarray,
    counts_missing_donors: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the means as (neighbor_counts, 2, cells), and the mask of cells for which the search was deep enough.

    The neighbors of a cell are `neighbors[query_positions[cell]]`. `column_indices` must be sorted.
    """
    cell_count = len(query_positions)
    search_depth = neighbors.shape[1]
    means = np.empty((len(neighbor_counts), 2, cell_count))
    is_complete = np.empty(cell_count, np.bool_)
    column_values = np.zeros(reference_count)
    for cell in range(cell_count):
        column = column_indices[cell]
        if cell == 0 or column != column_indices[cell - 1]:
            column_values[:] = 0
            for entry in range(donors.indptr[column], donors.indptr[column + 1]):
                column_values[donors.indices[entry]] = donors.values[entry]
        position = query_positions[cell]
        rank = neighbor_count = 0
        donor_count = value_sum = weight_sum = weighted_sum = 0.0
        for count_index in range(len(neighbor_counts)):
            required_count = neighbor_counts[count_index]
            while neighbor_count < required_count and rank < search_depth and distances[position, rank] < np.inf:
                value = column_values[neighbors[position, rank]]
                if not np.isnan(value):
                    weight = 1 / (distances[position, rank] + 1e-12)  # Donors at distance 0 get all the weight.
                    donor_count += 1
                    value_sum += value
                    weight_sum += weight
                    weighted_sum += weight * value
                neighbor_count += counts_missing_donors or not np.isnan(value)
                rank += 1
            means[count_index, 0, cell] = value_sum / donor_count
            means[count_index, 1, cell] = weighted_sum / weight_sum
        is_complete[cell] = neighbor_count == neighbor_counts[-1] or distances[position, -1] == np.inf
    return means, is_complete
