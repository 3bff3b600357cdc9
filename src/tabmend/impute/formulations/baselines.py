"""Baselines that use the total: they divide a row's residual total equally, by typical amounts, or as neighbors do."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tabmend.impute.formulations.compositions import ZERO_RESIDUAL, Compositions
from tabmend.impute.formulations.neighbor_kernels import NEAREST_USAGE_COUNT
from tabmend.impute.formulations.neighbors import CompositionIndex

RESIDUAL_BASELINES = ("equal shares", "typical amounts", "neighbours")  # these are keys of the JSON output
_MIN_CANDIDATE_COUNT = 24


class TypicalFractions(NamedTuple):
    """Arrays with one entry per ingredient."""

    mean: np.ndarray  # including the zeros
    median_if_used: np.ndarray


def compute_typical_fractions(compositions: Compositions) -> TypicalFractions:
    ingredient_count = compositions.ingredient_count
    columns = compositions.cell_columns[~compositions.missing_mask]
    fractions = compositions.fractions.data[~compositions.missing_mask]
    observed_counts = len(compositions) - np.bincount(compositions.missing_columns, minlength=ingredient_count)
    medians = pd.Series(fractions).groupby(columns).median().reindex(range(ingredient_count))
    return TypicalFractions(
        mean=np.bincount(columns, fractions, ingredient_count) / np.maximum(observed_counts, 1),
        median_if_used=medians.fillna(medians.median()).to_numpy(),
    )


def predict_baseline_proportions(
    compositions: Compositions,
    self_indices: np.ndarray,
    index: CompositionIndex,
    typical: TypicalFractions,
    has_total: bool,
) -> np.ndarray:
    """Return proportions of shape (RESIDUAL_BASELINES, missing cells). With `has_total`, those of a row sum to 1."""
    rows, columns = compositions.missing_cells
    is_known_used = compositions.is_missing_cell_used
    typical_fractions = np.where(is_known_used, typical.median_if_used[columns], typical.mean[columns])
    neighbor_means = _compute_neighbor_means(compositions, self_indices, index)
    neighbor_means = np.where(is_known_used & (neighbor_means == 0), typical_fractions, neighbor_means)
    if not has_total:
        fractions = np.array([np.full(len(rows), typical.mean.mean()), typical_fractions, neighbor_means])
        return np.minimum(fractions / np.maximum(compositions.residual_totals[rows], ZERO_RESIDUAL), 1)
    # Through the small terms, each baseline falls back on the previous one in a row where it predicts only zeros.
    baseline_weights = [
        np.ones(len(rows)),
        typical_fractions + 1e-12,
        neighbor_means + 1e-6 * typical_fractions + 1e-15,
    ]
    return np.array([weights / np.bincount(rows, weights)[rows] for weights in baseline_weights])


def _compute_neighbor_means(
    compositions: Compositions, self_indices: np.ndarray, index: CompositionIndex
) -> np.ndarray:
    """For each missing cell, average the nearest rows that observe its ingredient; if it is known-used, that use it."""
    means = np.zeros(len(compositions.missing_rows))
    max_known_used_count = compositions.count_per_row(compositions.known_used_mask).max(initial=0)
    candidate_count = int(max(_MIN_CANDIDATE_COUNT, max_known_used_count))
    for rows, batch, neighborhood in index.iter_neighborhoods(compositions, self_indices, candidate_count):
        columns = neighborhood.candidate_columns
        is_observed = ~np.isnan(neighborhood.fractions)
        is_donor = is_observed & (is_observed.cumsum(axis=1) <= NEAREST_USAGE_COUNT)
        donor_means = np.sum(neighborhood.fractions, axis=1, where=is_donor) / np.maximum(is_donor.sum(axis=1), 1)
        is_known_used = np.take_along_axis(batch.to_dense(batch.known_used_mask), columns, 1) & (columns >= 0)
        # Known-used cells are the first candidates, so the kernel stops after them.
        usage = index.summarize_usage(batch, self_indices[rows], np.where(is_known_used, columns, -1))
        batch_rows, candidates = np.nonzero(columns >= 0)
        cells = compositions.get_missing_indices(rows[batch_rows], columns[batch_rows, candidates])
        means[cells] = np.where(is_known_used, usage.nearest_mean_fractions, donor_means)[batch_rows, candidates]
    return means
