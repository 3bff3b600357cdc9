"""Numba kernels for nearest-neighbor search and kernel regression on sparse compositions.

The distance is the squared Hellinger distance over the cells that both rows observe, plus penalties for ingredients
that only one row uses and for different residual totals. Fractions are stored as square roots, which turns the
Hellinger distance into a dot product. The search is approximate: an inverted index proposes the rows that have a
similar amount of one of the query's ingredients.
"""

from typing import NamedTuple

import numpy as np

from tabmend.core.kernels import jit_inline, jit_vector_kernel

BANDWIDTHS = (1e3, 1.0, 0.3, 0.08)
NEAREST_USAGE_COUNT = 10
MISSING_ROOT = -1
# Properties of each observed amount; see UsageTerms. `weight` discounts the rows of large groups.
USAGE_DTYPE = np.dtype(
    [(name, np.float32) for name in ("weight", "log_fraction", "is_row_maximum", "is_tied", "group_deviation")]
)
# These limits per query keep the run time linear in the number of rows.
_MAX_COMPARISONS = 3000
_MAX_USAGES_PER_INGREDIENT = 400  # more are sampled evenly by amount
_NO_USAGE_DISTANCE = 4.0
_UNSET_DISTANCE = 1e9
# The channels of an encoded query, which let `_compare_rows` run without branches.
_ROOT, _IS_MISSING, _UNSHARED_STEP, _RARITY_STEP = range(_CHANNEL_COUNT := 4)


class CompressedMatrix(NamedTuple):
    """A CSR or CSC matrix of square roots of fractions."""

    offsets: np.ndarray
    indices: np.ndarray
    roots: np.ndarray


class IndexArrays(NamedTuple):
    """The training rows."""

    observed: CompressedMatrix  # by row
    missing: CompressedMatrix  # by row, without values; omits closed rows, whose missing cells are zeros
    usages: CompressedMatrix  # `observed` by column, sorted by value: the inverted index
    usage_properties: np.ndarray  # a USAGE_DTYPE record for each entry of `usages`
    residual_totals: np.ndarray
    rarity: np.ndarray  # the inverse document frequency of each ingredient
    groups: np.ndarray


class QueryArrays(NamedTuple):
    roots: np.ndarray  # (queries, ingredients), with MISSING_ROOT for a missing value
    known_used_mask: np.ndarray  # (queries, ingredients)
    # A query is never compared with this row, nor with a row of this group. Negative values exclude nothing.
    self_indices: np.ndarray
    excluded_groups: np.ndarray


class PairStatistics[Value](NamedTuple):
    """The comparison of a query with a training row."""

    distance: Value
    hellinger: Value
    unshared_count: Value  # of the ingredients that only one of the rows uses
    unshared_rarity: Value  # the sum of their rarities
    equal_count: Value  # of the amounts that are equal in both rows
    donor_fraction: Value  # the sum of the training row's fractions in the query's missing cells
    donor_count: Value  # the number of those fractions
    excess_residual: Value  # the training row's residual total that `unmatched_fraction` does not explain
    unmatched_fraction: Value  # the sum of the query's fractions in the training row's missing cells


class UsageTerms[Value](NamedTuple):
    """The quantities that kernel regression averages over the training rows that use an ingredient."""

    weight: Value  # 1, so that its weighted sum is the total weight
    fraction: Value
    log_fraction: Value
    squared_log_fraction: Value
    proportion: Value  # of the training row's `donor_fraction + excess_residual`
    residual_match: Value  # 1 if the fraction equals the query's residual total, decreasing to 0
    is_row_maximum: Value
    is_tied: Value  # with another amount of its row
    group_deviation: Value  # the absolute difference between its log fraction and the mean in its group


_USAGE_TERM_COUNT = len(UsageTerms._fields)


class Neighborhood(NamedTuple):
    """The neighbors of each query, nearest first, and its candidates: the missing cells most likely to be used."""

    row_indices: np.ndarray  # (queries, neighbors), padded with -1
    pair_statistics: np.ndarray  # (queries, neighbors, fields of PairStatistics)
    candidate_columns: np.ndarray  # (queries, candidates), padded with -1
    fractions: np.ndarray  # (queries, neighbors, candidates), NaN where the neighbor's value is missing
    # (queries, candidates): the nearest training row that uses the ingredient
    usage_distances: np.ndarray
    usage_fractions: np.ndarray

    @property
    def pairs(self) -> PairStatistics[np.ndarray]:
        """Named views of `pair_statistics`, each of shape (queries, neighbors)."""
        return PairStatistics(*np.moveaxis(self.pair_statistics, -1, 0))


class UsageStatistics(NamedTuple):
    """For each candidate, statistics of the training rows that use its ingredient."""

    weighted_sums: np.ndarray  # (queries, candidates, BANDWIDTHS, fields of UsageTerms)
    min_distances: np.ndarray  # (queries, candidates)
    nearest_mean_fractions: np.ndarray  # (queries, candidates): the mean over the NEAREST_USAGE_COUNT nearest rows


class _QuerySums(NamedTuple):
    observed_fraction: float
    used_count: float
    used_rarity: float
    root_residual: float


@jit_inline
def _encode_query(roots: np.ndarray, known_used: np.ndarray, rarity: np.ndarray, encoded: np.ndarray) -> _QuerySums:
    """Write one query's channels into `encoded` (ingredients, channels), and return its sums over the ingredients."""
    observed_fraction = used_count = used_rarity = 0.0
    for column in range(len(roots)):
        is_missing = roots[column] < 0
        is_used = roots[column] > 0 or known_used[column]
        encoded[column, _ROOT] = max(roots[column], 0.0)
        encoded[column, _IS_MISSING] = is_missing
        # The change in the number of unshared ingredients if a training row uses this one.
        encoded[column, _UNSHARED_STEP] = -1.0 if is_used else 1.0 - is_missing
        encoded[column, _RARITY_STEP] = encoded[column, _UNSHARED_STEP] * rarity[column]
        observed_fraction += encoded[column, _ROOT] ** 2
        used_count += is_used
        used_rarity += is_used * rarity[column]
    return _QuerySums(observed_fraction, used_count, used_rarity, np.sqrt(max(1 - observed_fraction, 0.0)))


@jit_inline
def _compare_rows(
    encoded: np.ndarray,
    query_sums: _QuerySums,
    observed: CompressedMatrix,
    missing: CompressedMatrix,
    residual_totals: np.ndarray,
    row: int,
) -> PairStatistics[float]:
    """Start from the comparison of the query with an empty row, and update it for each stored cell of `row`."""
    hellinger = query_sums.observed_fraction
    unshared_count = query_sums.used_count
    unshared_rarity = query_sums.used_rarity
    equal_count = donor_fraction = donor_count = unmatched_fraction = 0.0
    for entry in range(observed.offsets[row], observed.offsets[row + 1]):
        column = observed.indices[entry]
        root = observed.roots[entry]
        hellinger += root * (root - 2 * encoded[column, _ROOT])
        donor_fraction += root * root * encoded[column, _IS_MISSING]
        donor_count += encoded[column, _IS_MISSING]
        unshared_count += encoded[column, _UNSHARED_STEP]
        unshared_rarity += encoded[column, _RARITY_STEP]
        equal_count += abs(root - encoded[column, _ROOT]) < 1e-4
    for entry in range(missing.offsets[row], missing.offsets[row + 1]):
        column = missing.indices[entry]
        unmatched_fraction += encoded[column, _ROOT] ** 2
        unshared_count += min(encoded[column, _UNSHARED_STEP], 0.0)
        unshared_rarity += min(encoded[column, _RARITY_STEP], 0.0)
    # The training row's residual total can account for what the query has in that row's missing cells.
    explained = min(unmatched_fraction, residual_totals[row])
    hellinger = max(hellinger - donor_fraction + explained - 2 * np.sqrt(unmatched_fraction * explained), 0.0)
    excess_residual = residual_totals[row] - explained
    distance = (
        hellinger
        + 0.005 * max(unshared_rarity, 0.0)
        + 0.25 * (np.sqrt(donor_fraction + excess_residual) - query_sums.root_residual) ** 2
    )
    return PairStatistics(
        distance,
        hellinger,
        unshared_count,
        unshared_rarity,
        equal_count,
        donor_fraction,
        donor_count,
        excess_residual,
        unmatched_fraction,
    )


@jit_inline
def _find_window(usages: CompressedMatrix, column: int, root: float, size: int) -> tuple[np.int64, np.int64]:
    """Return the start and stop of at most `size` entries of `column` around the value `root`."""
    column_start = np.int64(usages.offsets[column])
    column_stop = np.int64(usages.offsets[column + 1])
    low = column_start
    high = column_stop
    while low < high:
        middle = (low + high) // 2
        if usages.roots[middle] < root:
            low = middle + 1
        else:
            high = middle
    start = max(column_start, min(low - size // 2, column_stop - size))
    return start, min(start + size, column_stop)


@jit_inline
def _is_used_outside_group(usages: CompressedMatrix, column: int, groups: np.ndarray, group: int) -> bool:
    entry = usages.offsets[column]
    while entry < usages.offsets[column + 1] and groups[usages.indices[entry]] == group:
        entry += 1
    return entry < usages.offsets[column + 1]


@jit_inline
def _insert_sorted(distances: np.ndarray, values: np.ndarray, distance: float, value: float) -> None:
    """Insert a pair into the parallel arrays, which are sorted by distance, and drop their last pair."""
    rank = len(distances) - 1
    while rank > 0 and distance < distances[rank - 1]:
        distances[rank] = distances[rank - 1]
        values[rank] = values[rank - 1]
        rank -= 1
    distances[rank] = distance
    values[rank] = value


@jit_inline
def _pop_best_column(priorities: np.ndarray) -> int:
    best_column = 0
    for column in range(len(priorities)):
        if priorities[column] > priorities[best_column]:
            best_column = column
    priorities[best_column] = -1.0
    return best_column


@jit_inline
def _copy_candidate_fractions(
    observed: CompressedMatrix, missing: CompressedMatrix, row: int, candidate_by_column: np.ndarray, output: np.ndarray
) -> None:
    for candidate in range(len(output)):
        output[candidate] = 0
    for entry in range(observed.offsets[row], observed.offsets[row + 1]):
        candidate = candidate_by_column[observed.indices[entry]]
        if candidate >= 0:
            output[candidate] = observed.roots[entry] ** 2
    for entry in range(missing.offsets[row], missing.offsets[row + 1]):
        candidate = candidate_by_column[missing.indices[entry]]
        if candidate >= 0:
            output[candidate] = np.nan


@jit_vector_kernel
def find_nearest_rows(index: IndexArrays, queries: QueryArrays, priors: np.ndarray, output: Neighborhood) -> None:
    """Write each query's neighbors and candidates into `output`, which must hold its padding values.

    The candidates are the missing cells of highest priority: known-used cells first, then by the sum of `priors`
    (queries, ingredients) and the proximity of the nearest row that uses the ingredient.
    """
    observed, missing, usages, _, residual_totals, rarity, groups = index
    ingredient_count = len(rarity)
    encoded = np.empty((ingredient_count, _CHANNEL_COUNT))
    distances = np.empty(output.row_indices.shape[1])
    usage_distances = np.empty(ingredient_count)
    usage_roots = np.empty(ingredient_count)
    priorities = np.empty(ingredient_count)
    candidate_by_column = np.empty(ingredient_count, np.int64)
    last_query_by_row = np.empty(len(groups), np.int64)  # avoids comparing a pair twice
    for row in range(len(groups)):
        last_query_by_row[row] = -1

    for query in range(len(queries.roots)):
        roots = queries.roots[query]
        known_used = queries.known_used_mask[query]
        excluded_group = queries.excluded_groups[query]
        neighbor_rows = output.row_indices[query]
        query_sums = _encode_query(roots, known_used, rarity, encoded)
        used_count = query_sums.used_count
        missing_count = 0
        for column in range(ingredient_count):
            usage_distances[column] = _NO_USAGE_DISTANCE
            usage_roots[column] = 0.0
            candidate_by_column[column] = -1
            priorities[column] = -1.0
            if roots[column] < 0:
                missing_count += 1
                priorities[column] = priors[query, column] + 10 * known_used[column]
                # Some group uses every ingredient. If no other group does, it is probably this one.
                if excluded_group >= 0 and not _is_used_outside_group(usages, column, groups, excluded_group):
                    priorities[column] += 0.5
        for rank in range(len(distances)):
            distances[rank] = _UNSET_DISTANCE
        if queries.self_indices[query] >= 0:
            last_query_by_row[queries.self_indices[query]] = query

        # Compare with rows that share an ingredient. If the query has none, take large amounts in its missing columns.
        for column in range(ingredient_count):
            if roots[column] == 0 or (roots[column] < 0 and used_count > 0 and not known_used[column]):
                continue
            window_size = int(_MAX_COMPARISONS / (used_count if used_count else missing_count)) + 1
            root = query_sums.root_residual / np.sqrt(missing_count) if known_used[column] else abs(roots[column])
            start, stop = _find_window(usages, column, root, window_size)
            for usage in range(start, stop):
                row = usages.indices[usage]
                if last_query_by_row[row] == query or groups[row] == excluded_group:
                    continue
                last_query_by_row[row] = query
                pair = _compare_rows(encoded, query_sums, observed, missing, residual_totals, row)
                if pair.donor_fraction > 0:
                    for entry in range(observed.offsets[row], observed.offsets[row + 1]):
                        if pair.distance < usage_distances[observed.indices[entry]]:
                            usage_distances[observed.indices[entry]] = pair.distance
                            usage_roots[observed.indices[entry]] = observed.roots[entry]
                if pair.distance < distances[-1]:
                    _insert_sorted(distances, neighbor_rows, pair.distance, row)

        for column in range(ingredient_count):
            if priorities[column] >= 0 and usage_roots[column] > 0:
                priorities[column] += ((distances[0] + 0.02) / (usage_distances[column] + 0.02)) ** 2
        candidate_count = min(missing_count, output.candidate_columns.shape[1])
        for candidate in range(candidate_count):
            column = _pop_best_column(priorities)
            candidate_by_column[column] = candidate
            output.candidate_columns[query, candidate] = column
            output.usage_distances[query, candidate] = usage_distances[column]
            output.usage_fractions[query, candidate] = usage_roots[column] ** 2

        for rank in range(len(neighbor_rows)):
            row = neighbor_rows[rank]
            if row < 0:
                break
            pair = _compare_rows(encoded, query_sums, observed, missing, residual_totals, row)
            for field_index in range(len(pair)):
                output.pair_statistics[query, rank, field_index] = pair[field_index]
            fractions = output.fractions[query, rank, :candidate_count]
            _copy_candidate_fractions(observed, missing, row, candidate_by_column, fractions)


@jit_vector_kernel
def accumulate_usage_statistics(
    index: IndexArrays, queries: QueryArrays, candidate_columns: np.ndarray, output: UsageStatistics
) -> None:
    """Add the sums of a Nadaraya-Watson regression over the rows that use each candidate to the zeros in `output`.

    The kernel is (1 + d / bandwidth) ** -6, where d is a row's distance minus that of the nearest such row. It is close
    to an exponential kernel, and much faster. A query's candidates end at the first -1.
    """
    observed, missing, usages, usage_properties, residual_totals, rarity, groups = index
    weighted_sums = output.weighted_sums
    encoded = np.empty((len(rarity), _CHANNEL_COUNT))
    sampled_usages = np.empty(_MAX_USAGES_PER_INGREDIENT, np.int64)
    term_values = np.empty(_USAGE_TERM_COUNT)
    nearest_distances = np.empty(NEAREST_USAGE_COUNT)
    nearest_fractions = np.empty(NEAREST_USAGE_COUNT)
    # A cache of each training row's comparison with the current query.
    row_distances = np.empty(len(groups))
    row_donor_totals = np.empty(len(groups))
    last_query_by_row = np.empty(len(groups), np.int64)
    for row in range(len(groups)):
        last_query_by_row[row] = -1

    for query in range(len(queries.roots)):
        self_index = queries.self_indices[query]
        excluded_group = queries.excluded_groups[query]
        query_sums = _encode_query(queries.roots[query], queries.known_used_mask[query], rarity, encoded)
        residual_total = query_sums.root_residual**2 + 1e-6
        for candidate in range(candidate_columns.shape[1]):
            column = candidate_columns[query, candidate]
            if column < 0:
                break
            start = np.int64(usages.offsets[column])
            stop = np.int64(usages.offsets[column + 1])
            sample_size = 0
            for rank in range(NEAREST_USAGE_COUNT):
                nearest_distances[rank] = _UNSET_DISTANCE
            for usage in range(start, stop, (stop - start) // _MAX_USAGES_PER_INGREDIENT + 1):
                row = usages.indices[usage]
                if row == self_index or groups[row] == excluded_group:
                    continue
                if last_query_by_row[row] != query:
                    pair = _compare_rows(encoded, query_sums, observed, missing, residual_totals, row)
                    last_query_by_row[row] = query
                    row_donor_totals[row] = pair.donor_fraction + pair.excess_residual
                    row_distances[row] = pair.distance + 0.02 * max(pair.unshared_count, 0.0)
                sampled_usages[sample_size] = usage
                sample_size += 1
                if row_distances[row] < nearest_distances[-1]:
                    _insert_sorted(nearest_distances, nearest_fractions, row_distances[row], usages.roots[usage] ** 2)
            output.min_distances[query, candidate] = min(nearest_distances[0], _NO_USAGE_DISTANCE)
            nearest_count = min(sample_size, NEAREST_USAGE_COUNT)
            for rank in range(nearest_count):
                output.nearest_mean_fractions[query, candidate] += nearest_fractions[rank] / nearest_count

            for sample in range(sample_size):
                usage = sampled_usages[sample]
                row = usages.indices[usage]
                fraction = usages.roots[usage] ** 2
                properties = usage_properties[usage]
                terms = UsageTerms(
                    weight=np.float64(1),
                    fraction=np.float64(fraction),
                    log_fraction=np.float64(properties["log_fraction"]),
                    squared_log_fraction=np.float64(properties["log_fraction"] ** 2),
                    proportion=fraction / max(row_donor_totals[row], fraction),
                    residual_match=min(fraction / residual_total, residual_total / fraction) ** 4,
                    is_row_maximum=np.float64(properties["is_row_maximum"]),
                    is_tied=np.float64(properties["is_tied"]),
                    group_deviation=np.float64(properties["group_deviation"]),
                )
                # Copying to an array stops the compiler from moving the terms' divisions into the loop below.
                for field_index in range(_USAGE_TERM_COUNT):
                    term_values[field_index] = terms[field_index]
                for kernel in range(len(BANDWIDTHS)):
                    similarity = 1 / (1 + (row_distances[row] - nearest_distances[0]) / BANDWIDTHS[kernel])
                    weight = properties["weight"] * similarity**6
                    for field_index in range(_USAGE_TERM_COUNT):
                        weighted_sums[query, candidate, kernel, field_index] += weight * term_values[field_index]
