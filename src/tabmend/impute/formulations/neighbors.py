"""The index of training compositions: nearest neighbors, kernel regression, and leave-one-out column statistics."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from tabmend.impute.formulations.compositions import CLOSED_ROW_RESIDUAL, Compositions
from tabmend.impute.formulations.indexing import compute_dense_ranks, count_equal_values
from tabmend.impute.formulations.neighbor_kernels import (
    BANDWIDTHS,
    MISSING_ROOT,
    USAGE_DTYPE,
    CompressedMatrix,
    IndexArrays,
    Neighborhood,
    PairStatistics,
    QueryArrays,
    UsageStatistics,
    UsageTerms,
    accumulate_usage_statistics,
    find_nearest_rows,
)
from tabmend.persistence.binding import stored_as
from tabmend.tables.layouts.totals import TOTAL_TOLERANCE

NEIGHBOR_COUNT = 24
_QUERY_BATCH_SIZE = 1024
_NO_EXCLUDED_GROUP = -2
# The rows of a group repeat each other, so a large group has little more total weight than a small one.
_GROUP_WEIGHT_EXPONENT = -0.7
_PSEUDOCOUNT = 0.1


@stored_as("composition_index")
@dataclass(eq=False)
class CompositionIndex:
    """The training compositions, indexed by ingredient and fraction.

    With `solves_by_subtraction`, a row's only missing cell is set to its residual total, so that it informs other rows.
    """

    compositions: Compositions
    solves_by_subtraction: bool = False

    def __post_init__(self) -> None:
        solved = _solve_by_subtraction(self.compositions) if self.solves_by_subtraction else self.compositions
        ingredient_count = solved.ingredient_count
        rows = solved.cell_rows[~solved.missing_mask]
        columns = solved.cell_columns[~solved.missing_mask]
        fractions = solved.fractions.data[~solved.missing_mask]
        usage_order = np.lexsort((fractions, columns))
        open_mask = solved.missing_mask & (solved.residual_totals > CLOSED_ROW_RESIDUAL)[solved.cell_rows]

        self.usage_counts = np.bincount(columns, minlength=ingredient_count)
        self.group_sizes = np.bincount(solved.groups)[solved.groups]
        self.rounding_error = _estimate_rounding_error(self.compositions.residual_totals)
        self._arrays = IndexArrays(
            observed=_compress_entries(rows, len(solved), columns, fractions),
            missing=_compress_entries(
                solved.cell_rows[open_mask], len(solved), solved.cell_columns[open_mask], np.zeros(0)
            ),
            usages=_compress_entries(columns, ingredient_count, rows[usage_order], fractions[usage_order]),
            usage_properties=_compute_usage_properties(solved, self.group_sizes)[usage_order],
            residual_totals=np.maximum(solved.residual_totals, 0),
            rarity=np.log((len(solved) + 1) / (self.usage_counts + 0.5)),
            groups=solved.groups.astype(np.int64),
        )
        self._solved_fractions = solved.fractions
        self._sorted_fractions = np.append(fractions[usage_order], 0)
        # With the column as the integer part of the key, one binary search serves all columns.
        self._sorted_keys = columns[usage_order] + compress_to_unit_interval(fractions[usage_order])
        self._log_sums = np.bincount(columns, np.log(fractions), ingredient_count)
        self._squared_log_sums = np.bincount(columns, np.log(fractions) ** 2, ingredient_count)
        self._row_hashes = _hash_rows(self.compositions.fractions)

    def find_rows(self, compositions: Compositions, by_group: bool = False) -> np.ndarray:
        """Return the self index of each row: a training row with equal cells and, if `by_group`, group; or -1."""
        training_keys = self._row_hashes + by_group * self.compositions.groups.astype(np.uint64)
        query_keys = _hash_rows(compositions.fractions) + by_group * compositions.groups.astype(np.uint64)
        row_by_key = {key: row for row, key in enumerate(training_keys.tolist())}
        return np.array([row_by_key.get(key, -1) for key in query_keys.tolist()], dtype=np.int64)

    def has_same_rows(self, compositions: Compositions) -> bool:
        """Return whether `compositions` are the training rows, in the same order."""
        return np.array_equal(self._row_hashes, _hash_rows(compositions.fractions))

    def find_neighbors(
        self, queries: Compositions, self_indices: np.ndarray, priors: np.ndarray, candidate_count: int
    ) -> Neighborhood:
        """Return each query's neighbors. `priors` (queries, ingredients) contribute to the choice of candidates."""
        neighbor_shape = (len(queries), NEIGHBOR_COUNT)
        candidate_shape = (len(queries), candidate_count)
        neighborhood = Neighborhood(
            row_indices=np.full(neighbor_shape, -1, np.int64),
            pair_statistics=np.zeros((*neighbor_shape, len(PairStatistics._fields)), np.float32),
            candidate_columns=np.full(candidate_shape, -1, np.int64),
            fractions=np.full((*neighbor_shape, candidate_count), np.nan, np.float32),
            usage_distances=np.zeros(candidate_shape, np.float32),
            usage_fractions=np.zeros(candidate_shape, np.float32),
        )
        query_arrays = _build_query_arrays(queries, self_indices)
        find_nearest_rows(self._arrays, query_arrays, priors.astype(np.float32), neighborhood)
        return neighborhood

    def iter_neighborhoods(
        self, queries: Compositions, self_indices: np.ndarray, candidate_count: int
    ) -> Iterator[tuple[np.ndarray, Compositions, Neighborhood]]:
        """Yield batches of the open rows of `queries`: their indices, their compositions and their neighbors."""
        for start in range(0, len(queries.open_rows), _QUERY_BATCH_SIZE):
            rows = queries.open_rows[start : start + _QUERY_BATCH_SIZE]
            batch = queries.select_rows(rows)
            priors = np.zeros(batch.fractions.shape)
            yield rows, batch, self.find_neighbors(batch, self_indices[rows], priors, candidate_count)

    def summarize_usage(
        self, queries: Compositions, self_indices: np.ndarray, candidate_columns: np.ndarray
    ) -> UsageStatistics:
        shape = candidate_columns.shape
        statistics = UsageStatistics(
            weighted_sums=np.zeros((*shape, len(BANDWIDTHS), len(UsageTerms._fields)), np.float32),
            min_distances=np.zeros(shape, np.float32),
            nearest_mean_fractions=np.zeros(shape, np.float32),
        )
        query_arrays = _build_query_arrays(queries, self_indices)
        accumulate_usage_statistics(self._arrays, query_arrays, candidate_columns, statistics)
        return statistics

    def compute_column_features(
        self, candidate_columns: np.ndarray, self_indices: np.ndarray, residual_totals: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return features (queries, candidates) that compare each ingredient's fractions with the residual total.

        The row `self_indices` is left out of each statistic, and the moments are shrunk towards the residual total.
        """
        columns = np.maximum(candidate_columns, 0)
        residuals = residual_totals[:, None]
        self_rows = self._solved_fractions[self_indices].toarray()
        self_fractions = np.take_along_axis(self_rows, columns, 1) * (self_indices >= 0)[:, None]
        is_used_by_self = self_fractions > 0
        counts = self.usage_counts[columns] - is_used_by_self

        def count_between(low: np.ndarray, high: np.ndarray) -> np.ndarray:
            start = np.searchsorted(self._sorted_keys, columns + compress_to_unit_interval(low))
            stop = np.searchsorted(self._sorted_keys, columns + compress_to_unit_interval(high))
            includes_self = is_used_by_self & (self_fractions >= low) & (self_fractions < high)
            return np.maximum(stop - start - includes_self, 0)

        def compute_log_match_count(tolerance: float) -> np.ndarray:
            return np.log(count_between(residuals / (1 + tolerance), residuals * (1 + tolerance)) + _PSEUDOCOUNT) / 2

        self_logs = np.log(np.where(is_used_by_self, self_fractions, 1))
        log_sums = self._log_sums[columns] - self_logs + _PSEUDOCOUNT * np.log(residuals)
        squared_log_sums = self._squared_log_sums[columns] - self_logs**2 + _PSEUDOCOUNT * np.log(residuals) ** 2 + 0.5
        log_means = log_sums / (counts + _PSEUDOCOUNT)
        log_stds = np.sqrt(np.maximum(squared_log_sums / (counts + _PSEUDOCOUNT) - log_means**2, 0.01))
        log_proportions = np.clip(log_means - np.log(residuals), -6, 6)
        last_entries = np.cumsum(self.usage_counts)[columns] - 1
        self_is_maximum = self_fractions == self._sorted_fractions[last_entries]
        max_fractions = np.where(counts > 0, self._sorted_fractions[last_entries - self_is_maximum], residuals)
        return {
            "log_max_ratio": np.clip(np.log(max_fractions / residuals), -6, 1),
            "log_usage_count": np.log(counts + _PSEUDOCOUNT) / 2,
            "log_exact_match_count": compute_log_match_count(0.001),
            "log_close_match_count": compute_log_match_count(0.03),
            "log_loose_match_count": compute_log_match_count(0.25),
            "residual_quantile": (count_between(0 * residuals, residuals * 1.01) + 0.5) / (counts + 1),
            "mean_log_proportion": log_proportions / 2,
            "log_fraction_std": log_stds,
            "standardized_mismatch": np.log1p((log_proportions / log_stds) ** 2),
        }


def compress_to_unit_interval(fractions: np.ndarray) -> np.ndarray:
    """Map [0, inf) monotonically to [0, 1), so that adding an integer label gives a key for the pair."""
    return fractions / (1 + fractions)


def _solve_by_subtraction(compositions: Compositions) -> Compositions:
    is_solvable = (compositions.missing_counts == 1) & (compositions.residual_totals > TOTAL_TOLERANCE)
    mask = compositions.missing_mask & is_solvable[compositions.cell_rows]
    return compositions.with_fractions(mask, compositions.residual_totals[is_solvable])


def _estimate_rounding_error(residual_totals: np.ndarray) -> float:
    """Return the 0.95 quantile of the absolute residual totals of closed rows."""
    errors = np.abs(residual_totals[np.abs(residual_totals) <= CLOSED_ROW_RESIDUAL])
    return float(np.quantile(errors, 0.95)) if len(errors) else 0.0


def _build_query_arrays(queries: Compositions, self_indices: np.ndarray) -> QueryArrays:
    roots = np.nan_to_num(np.sqrt(queries.fractions.data.astype(np.float32)), nan=MISSING_ROOT)
    return QueryArrays(
        roots=queries.to_dense(roots),
        known_used_mask=queries.to_dense(queries.known_used_mask),
        self_indices=self_indices.astype(np.int64),
        # The group of a series lacks the same ingredients; for a masked series, it holds the masked values.
        excluded_groups=np.where(queries.in_series, queries.groups, _NO_EXCLUDED_GROUP).astype(np.int64),
    )


def _compute_usage_properties(compositions: Compositions, group_sizes: np.ndarray) -> np.ndarray:
    """Return a USAGE_DTYPE record for each observed amount, in row-major order."""
    observed_mask = ~compositions.missing_mask
    rows = compositions.cell_rows[observed_mask]
    fractions = compositions.fractions.data[observed_mask]
    log_fractions = np.log(fractions)
    row_maxima = np.zeros(len(compositions))
    np.maximum.at(row_maxima, rows, fractions)
    group_columns = compute_dense_ranks(compositions.encode_cell_keys(compositions.groups)[observed_mask])
    group_means = np.bincount(group_columns, log_fractions) / np.bincount(group_columns)

    properties = np.empty(len(fractions), USAGE_DTYPE)
    properties["weight"] = group_sizes[rows] ** _GROUP_WEIGHT_EXPONENT
    properties["log_fraction"] = log_fractions
    properties["is_row_maximum"] = fractions == row_maxima[rows]
    properties["is_tied"] = count_equal_values(rows + compress_to_unit_interval(fractions.round(4))) > 1
    properties["group_deviation"] = np.abs(log_fractions - group_means[group_columns])
    return properties


def _hash_rows(fractions: sparse.csr_array) -> np.ndarray:
    """Return a 64-bit hash of each row: the sum of a multiply-xorshift hash of each stored cell."""
    hashes = np.nan_to_num(fractions.data, nan=-1.0).view(np.uint64) + fractions.indices.astype(np.uint64)
    for _ in range(2):
        hashes = (hashes ^ (hashes >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    prefix_sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(hashes)])
    return prefix_sums[fractions.indptr[1:]] - prefix_sums[fractions.indptr[:-1]]


def _compress_entries(
    major_indices: np.ndarray, major_count: int, minor_indices: np.ndarray, fractions: np.ndarray
) -> CompressedMatrix:
    """`minor_indices` and `fractions` must be sorted by their major index; `major_indices` are only counted."""
    offsets = np.concatenate([[0], np.cumsum(np.bincount(major_indices, minlength=major_count))])
    return CompressedMatrix(
        offsets=offsets.astype(np.uint32),
        indices=minor_indices.astype(np.uint32),
        roots=np.sqrt(fractions).astype(np.float32),
    )
