"""The inputs of the fraction network: features of each candidate cell, and of each pair of a row and a neighbor.

A row's candidates are its missing cells that are most likely to be used. No feature identifies an ingredient. The
constants in the formulas only shift and scale each feature to roughly [-2, 2]. The pretrained weights and stored models
depend on the order of the features.
"""

from typing import NamedTuple

import numpy as np

from tabmend.impute.formulations.autoencoder import AutoencoderPredictions, CrossFittedAutoencoders
from tabmend.impute.formulations.compositions import Compositions
from tabmend.impute.formulations.indexing import count_equal_values
from tabmend.impute.formulations.neighbor_kernels import BANDWIDTHS, Neighborhood, UsageStatistics, UsageTerms
from tabmend.impute.formulations.neighbors import CompositionIndex, compress_to_unit_interval
from tabmend.impute.formulations.series_features import SERIES_FEATURE_COUNT

# The pair features are the distance features, one similarity per covariate, and the group features, in this order.
DISTANCE_FEATURE_COUNT = 15
GROUP_FEATURE_COUNT = 2
PAIR_FEATURE_COUNT = DISTANCE_FEATURE_COUNT + GROUP_FEATURE_COUNT
RELATIVE_DISTANCE_INDEX = 2  # of the pair feature `log_relative_distance`

_CELL_FEATURE_COUNTS = {
    "column": 9,
    "autoencoder": 6,
    "nearest_usage": 7,
    "row": 10,
    "usage": 9 * len(BANDWIDTHS) + 1,
    "series": SERIES_FEATURE_COUNT,
}
CELL_FEATURE_COUNT = sum(_CELL_FEATURE_COUNTS.values())
LOG_MAX_RATIO_INDEX = 0  # of the cell feature `log_max_ratio`

_MIN_LOG_PROBABILITY = -14


class NetworkInputs[Array](NamedTuple):
    """NumPy arrays or tensors. Proportions are relative to the residual total of the query row."""

    candidate_columns: Array  # (rows, candidates), padded with -1
    known_used_mask: Array  # (rows, candidates)
    series: Array  # (rows,): -1 for a row that is imputed alone
    residual_totals: Array  # (rows,)
    pair_features: Array  # (rows, neighbors, PAIR_FEATURE_COUNT + covariates)
    neighbor_proportions: Array  # (rows, neighbors, candidates): NaN where the neighbor's value is missing
    neighbor_residuals: Array  # (rows, neighbors): the neighbor's excess residual total, as a proportion
    prior_log_proportions: Array  # (rows, candidates): from kernel regression on the rows that use the ingredient
    cell_features: Array  # (rows, candidates, CELL_FEATURE_COUNT)


def concatenate_inputs(batches: list[NetworkInputs[np.ndarray]]) -> NetworkInputs[np.ndarray]:
    return NetworkInputs(*map(np.concatenate, zip(*batches, strict=True)))


def build_network_inputs(
    queries: Compositions,
    self_indices: np.ndarray,
    series_features: np.ndarray,
    autoencoders: CrossFittedAutoencoders,
    index: CompositionIndex,
    candidate_count: int,
) -> NetworkInputs[np.ndarray]:
    """Return the inputs for `queries`, which must be open rows. `series_features` has one row per missing cell."""
    predictions = autoencoders.predict(queries)
    probabilities = np.exp(predictions.log_probability) * queries.to_dense(queries.missing_mask)
    priorities = probabilities / (probabilities.sum(axis=1, keepdims=True) + 1e-30)
    neighborhood = index.find_neighbors(queries, self_indices, priorities, candidate_count)
    columns = neighborhood.candidate_columns
    is_candidate = columns >= 0
    missing_indices = queries.get_missing_indices(np.arange(len(queries))[:, None], columns) * is_candidate
    known_used_mask = queries.is_missing_cell_used[missing_indices] & is_candidate
    group_wide_mask = queries.group_wide_mask[queries.missing_mask][missing_indices] & is_candidate
    residuals = queries.residual_totals.astype(np.float32)[:, None]

    column_features = _stack_features(**index.compute_column_features(columns, self_indices, queries.residual_totals))
    usage = index.summarize_usage(queries, self_indices, columns)
    prior_log_proportions, usage_features = _compute_usage_features(usage, known_used_mask, residuals)
    cell_features = [
        # The column features leave out the query's row but not its group, so they would leak for a series.
        column_features * ~queries.in_series[:, None, None],
        _compute_autoencoder_features(predictions, columns, residuals),
        _compute_nearest_usage_features(queries, neighborhood, residuals),
        _compute_row_features(queries, known_used_mask, group_wide_mask, residuals),
        usage_features,
        series_features[missing_indices],
    ]
    pair_features = [
        _compute_distance_features(queries, neighborhood, residuals),
        _compute_covariate_similarities(queries, neighborhood, index),
        _compute_group_features(queries, neighborhood, index),
    ]
    return NetworkInputs(
        candidate_columns=columns,
        known_used_mask=known_used_mask,
        series=np.where(queries.in_series, queries.series, -1),
        residual_totals=residuals[:, 0],
        pair_features=np.concatenate(pair_features, -1, dtype=np.float32),
        neighbor_proportions=neighborhood.fractions / residuals[..., None],
        neighbor_residuals=neighborhood.pairs.excess_residual / residuals,
        prior_log_proportions=prior_log_proportions,
        cell_features=np.concatenate(cell_features, -1, dtype=np.float32),
    )


def _stack_features(**features: np.ndarray) -> np.ndarray:
    return np.stack(np.broadcast_arrays(*features.values()), -1, dtype=np.float32)


def _compute_log_deviation(values: np.ndarray, targets: np.ndarray | int) -> np.ndarray:
    """Return log |values - targets|, bounded below, which singles out an exact match."""
    return np.log(np.abs(values - targets) + 0.003)


def _compute_distance_features(queries: Compositions, neighborhood: Neighborhood, residuals: np.ndarray) -> np.ndarray:
    pairs = neighborhood.pairs
    used_counts = np.maximum(queries.used_counts[:, None], 1).astype(np.float32)
    ranks = np.arange(pairs.distance.shape[1], dtype=np.float32)
    return _stack_features(
        log_distance=np.log(pairs.distance + 1e-3) / 2 + 1.5,
        log_hellinger=np.log(pairs.hellinger + 1e-4) / 2 + 2,
        log_relative_distance=np.log((pairs.distance + 0.01) / (pairs.distance[:, :1] + 0.01)),
        log_unshared_count=np.log1p(np.maximum(pairs.unshared_count, 0)),
        has_same_ingredients=pairs.unshared_count == 0,
        log_unshared_rarity=np.log1p(np.maximum(pairs.unshared_rarity, 0)) - 1,
        equal_amount_rate=2 * pairs.equal_count / used_counts,
        donor_mismatch=_compute_log_deviation(pairs.donor_fraction / residuals, 1) / 2,
        residual_mismatch=_compute_log_deviation((pairs.donor_fraction + pairs.excess_residual) / residuals, 1) / 2,
        donor_proportion=np.minimum(pairs.donor_fraction / residuals, 2),
        donor_count=np.minimum(pairs.donor_count, 3),
        excess_proportion=np.minimum(pairs.excess_residual / residuals, 2),
        root_unmatched_fraction=np.sqrt(pairs.unmatched_fraction),
        has_unmatched_fraction=pairs.unmatched_fraction > 0,
        log_rank=np.log1p(ranks) - 2,
    )


def _compute_covariate_similarities(
    queries: Compositions, neighborhood: Neighborhood, index: CompositionIndex
) -> np.ndarray:
    """Return the mean of an equality indicator and a Laplacian kernel for each covariate; 0 if a value is missing."""
    differences = np.abs(index.compositions.covariates[neighborhood.row_indices] - queries.covariates[:, None])
    return np.nan_to_num(0.5 * (differences == 0) + 0.5 * np.exp(-8 * differences))


def _compute_group_features(queries: Compositions, neighborhood: Neighborhood, index: CompositionIndex) -> np.ndarray:
    return _stack_features(
        is_same_group=2 * (index.compositions.groups[neighborhood.row_indices] == queries.groups[:, None]),
        log_group_size=np.log(index.group_sizes[neighborhood.row_indices]) / 2,
    )


def _compute_autoencoder_features(
    predictions: AutoencoderPredictions, columns: np.ndarray, residuals: np.ndarray
) -> np.ndarray:
    candidates = AutoencoderPredictions(
        *(np.take_along_axis(array, np.maximum(columns, 0), 1) for array in predictions)
    )
    log_probability = np.maximum(candidates.log_probability, _MIN_LOG_PROBABILITY)
    log_probability[columns < 0] = _MIN_LOG_PROBABILITY
    log_proportion = np.clip(candidates.log_fraction - np.log(residuals), -6, 6)
    return _stack_features(
        log_probability=log_probability / 4 + 1,
        probability=np.exp(log_probability),
        renormalized_log_probability=(log_probability - np.logaddexp.reduce(log_probability, 1, keepdims=True)) / 4,
        log_proportion=log_proportion / 2,
        log_scale=candidates.log_scale,
        standardized_mismatch=np.log1p(np.abs(log_proportion) * np.exp(-candidates.log_scale)),
    )


def _compute_nearest_usage_features(
    queries: Compositions, neighborhood: Neighborhood, residuals: np.ndarray
) -> np.ndarray:
    """Return features of the nearest row that uses each candidate, followed by three of the query row's size."""
    distances = neighborhood.usage_distances
    fractions = neighborhood.usage_fractions
    return _stack_features(
        log_distance=np.log(distances + 1e-3) / 2 + 1,
        log_relative_distance=np.log((distances + 0.01) / (neighborhood.pairs.distance[:, :1] + 0.01)) / 2,
        log_proportion=np.where(fractions > 0, np.clip(np.log((fractions + 1e-9) / residuals), -6, 6), 0) / 2,
        residual_mismatch=_compute_log_deviation(fractions / residuals, 1) / 2,
        log_residual_total=np.log(residuals) / 2 + 1.5,
        root_residual_total=np.sqrt(residuals),
        log_used_count=np.log1p(queries.used_counts[:, None]) - 1.5,
    )


def _compute_row_features(
    queries: Compositions, known_used_mask: np.ndarray, group_wide_mask: np.ndarray, residuals: np.ndarray
) -> np.ndarray:
    """Return the missingness type, and features that detect rows of equal fractions, such as equimolar alloys."""
    rows = queries.cell_rows[~queries.missing_mask]
    fractions = queries.fractions.data[~queries.missing_mask]

    def compute_row_maxima(values: np.ndarray) -> np.ndarray:
        maxima = np.zeros(len(queries))
        np.maximum.at(maxima, rows, values)
        return maxima[:, None]

    tie_counts = count_equal_values(rows + compress_to_unit_interval(fractions.round(4)))
    max_tie_counts = compute_row_maxima(tie_counts)
    modal_fractions = compute_row_maxima(fractions * (tie_counts == max_tie_counts[rows, 0]))
    # If the missing fractions equal the row's modal fraction, this is their number.
    multiples = np.where(modal_fractions > 0, residuals / (modal_fractions + 1e-9), 0.5)
    known_used_counts = known_used_mask.sum(axis=1, keepdims=True)
    return _stack_features(
        is_known_used=known_used_mask,
        is_group_wide=group_wide_mask,
        log_known_used_count=np.log1p(known_used_counts),
        log_missing_count=np.log(queries.missing_counts[:, None]) / 2,
        is_only_missing_cell=queries.missing_counts[:, None] == 1,
        log_max_proportion=np.log(compute_row_maxima(fractions) / residuals + 0.02).clip(max=3) / 2,
        log_multiple=np.log(multiples).clip(-3, 3) / 2,
        integer_mismatch=_compute_log_deviation(multiples, np.round(multiples)) / 3 + 1,
        count_mismatch=_compute_log_deviation(multiples, known_used_counts).clip(max=2) / 3,
        log_max_tie_count=np.log1p(max_tie_counts),
    )


def _compute_usage_features(
    usage: UsageStatistics, known_used_mask: np.ndarray, residuals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the prior log proportions, and the kernel regression estimates at each bandwidth as features."""
    sums = UsageTerms(*np.moveaxis(usage.weighted_sums, -1, 0))
    means = UsageTerms(*(term_sums / np.maximum(sums.weight, 1e-9) for term_sums in sums))
    # An ingredient that no other row uses is assumed to be an average one of the query's missing ingredients.
    default_fractions = residuals / np.maximum(known_used_mask.sum(axis=1, keepdims=True), 2)
    fractions = np.where(sums.weight > 0, means.fraction, default_fractions[..., None])
    log_fractions = np.where(sums.weight > 0, means.log_fraction, np.log(fractions))
    log_proportions = np.clip(np.log(fractions / residuals[..., None]), -6, 3)
    is_known_used = known_used_mask[..., None]
    totals_if_used = np.sum(fractions * is_known_used, axis=1, keepdims=True) + fractions * ~is_known_used
    features = {
        "log_weight": np.log(sums.weight + 0.05) / 2,
        "log_mean_proportion": log_proportions / 2,
        "mean_log_proportion": np.clip(log_fractions - np.log(residuals)[..., None], -6, 3) / 2,
        "log_fraction_std": np.sqrt(np.maximum(means.squared_log_fraction - means.log_fraction**2, 0)),
        "normalized_proportion": 2 * fractions / totals_if_used - 1,
        "proportion_in_neighbor": 2 * means.proportion - 1,
        "log_residual_match": np.log(means.residual_match + 0.01) / 2 + 1,
        "dominance": means.is_row_maximum - means.is_tied,
        "variability": 3 * means.group_deviation + means.is_tied,
        "log_min_distance": np.log(usage.min_distances[..., None] + 0.01) / 2 + 1,
    }
    # The first bandwidth gives the global mean, which the prior leaves out.
    prior_log_proportions = log_proportions[..., 1:].mean(-1, dtype=np.float32)
    return prior_log_proportions, np.concatenate(list(features.values()), -1)
