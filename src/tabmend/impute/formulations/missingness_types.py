"""Classification of missing cells by their missingness mechanism, with a mixture model fitted by EM.

The data are one tally for each pair of a group and an ingredient: the numbers of rows in which the ingredient is
observed, missing, or unused. Cells that are missing completely at random are as frequent for a rare ingredient as for a
common one; missing amounts follow each ingredient's use; and group-wide missingness leaves no observed amount. Each
pair has two latent variables, its reporting state and its usage rate. The mechanisms in the mixture are chosen by
forward selection on a penalized likelihood.
"""

from collections.abc import Collection
from enum import IntEnum
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from tabmend.impute.formulations.compositions import CLOSED_ROW_RESIDUAL, Compositions
from tabmend.impute.formulations.indexing import compute_dense_ranks


class MissingnessType(IntEnum):
    """The value is `implies_use + 2 * is_group_wide`. The lowercase names are keys in JSON output and model files."""

    CELLS = 0  # single cells, used or not
    ROW_AMOUNTS = 1  # amounts of ingredients that a row uses
    GROUP_COLUMNS = 2  # columns that a group does not report
    GROUP_AMOUNTS = 3  # all amounts of an ingredient that a group uses

    @property
    def implies_use(self) -> bool:
        return self in KNOWN_USED_TYPES

    @property
    def is_group_wide(self) -> bool:
        return self in GROUP_WIDE_TYPES


KNOWN_USED_TYPES = [MissingnessType.ROW_AMOUNTS, MissingnessType.GROUP_AMOUNTS]
GROUP_WIDE_TYPES = [MissingnessType.GROUP_COLUMNS, MissingnessType.GROUP_AMOUNTS]

# The outcomes of a cell. A missing cell is open or closed, as its row is.
_OBSERVED, _OPEN, _CLOSED, _UNUSED = range(4)
_MISSING = slice(_OPEN, _CLOSED + 1)
# The reporting states of a group and an ingredient.
_REPORTED, _AMOUNTS_OMITTED, _COLUMN_OMITTED = range(3)
# The usage rates: the fraction of a group's rows that use the ingredient.
_USAGE_RATES = np.array([0, 0.15, 0.5, 0.85, 1])
_POSITIVE_USAGE = slice(1, None)
# Subtracted from the log likelihood for each MissingnessType in the mixture. CELLS assumes the least, so it is favored.
_TYPE_PENALTIES = np.array([3.0, 8.0, 6.0, 7.0])
# The relative probability that a used ingredient is missing in a closed row, its amount being below the rounding error.
_BELOW_ROUNDING_PROBABILITY = 0.01
_EM_ITERATIONS = 12


class _Tallies(NamedTuple):
    """The distinct tallies."""

    counts: np.ndarray  # (outcomes, tallies)
    columns: np.ndarray
    frequencies: np.ndarray  # the number of pairs of a group and an ingredient that have each tally
    index_by_cell: np.ndarray  # the tally of each stored cell


class _Mixture(NamedTuple):
    types: list[MissingnessType]
    penalized_log_likelihood: float
    probabilities: np.ndarray  # (open or closed, MissingnessType, tallies): the posterior for a missing cell


def estimate_type_probabilities(
    compositions: Compositions, mask: np.ndarray, types: Collection[MissingnessType], residual_totals: np.ndarray
) -> np.ndarray:
    """Return (cells in `mask`, MissingnessType): the posterior over `types`. Other stored cells count as observed."""
    closed_mask = mask & (residual_totals <= CLOSED_ROW_RESIDUAL)[compositions.cell_rows]
    tallies = _count_outcomes(compositions, mask, closed_mask)
    mixture = _select_mixture(tallies, types, compositions.ingredient_count)
    probabilities = mixture.probabilities[closed_mask[mask].astype(int), :, tallies.index_by_cell[mask]]
    probabilities[:, mixture.types] += 1e-9
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    if len(mixture.types) == 1:
        return probabilities

    # A source has its own mechanism, so a cell more probably has the types that its group or row shows elsewhere.
    rows = compositions.cell_rows[mask]
    groups = compute_dense_ranks(compositions.groups)
    group_events = compositions.encode_cell_keys(groups)[mask]  # one per ingredient, however many rows it affects
    probabilities = _pool_within_units(probabilities, GROUP_WIDE_TYPES, group_events, groups[rows], groups.max() + 1)
    cell_events = np.arange(len(rows))
    return _pool_within_units(probabilities, [MissingnessType.ROW_AMOUNTS], cell_events, rows, len(compositions))


def _count_outcomes(compositions: Compositions, mask: np.ndarray, closed_mask: np.ndarray) -> _Tallies:
    ingredient_count = compositions.ingredient_count
    groups = compute_dense_ranks(compositions.groups)
    group_sizes, size_index_by_group = np.unique(np.bincount(groups), return_inverse=True)
    pairs, pair_by_cell = np.unique(compositions.encode_cell_keys(groups), return_inverse=True)
    outcome_masks = (~mask, mask & ~closed_mask, closed_mask)
    stored_counts = [np.bincount(pair_by_cell[outcome_mask], minlength=len(pairs)) for outcome_mask in outcome_masks]

    # A stratum is a group size and an ingredient. Most pairs have no stored cell, and are only counted per stratum.
    pair_groups, pair_columns = np.divmod(pairs, ingredient_count)
    pair_strata = size_index_by_group[pair_groups] * ingredient_count + pair_columns
    stratum_count = len(group_sizes) * ingredient_count
    pairs_per_stratum = np.bincount(size_index_by_group).repeat(ingredient_count)
    empty_pair_counts = pairs_per_stratum - np.bincount(pair_strata, minlength=stratum_count)
    strata = np.concatenate([pair_strata, np.arange(stratum_count)])
    counts = np.pad(stored_counts, ((0, 0), (0, stratum_count)))

    # The lexicographic rank of (stratum, counts), computed one component at a time to avoid overflow.
    tally_indices = compute_dense_ranks(strata)
    for component in counts:
        tally_indices = compute_dense_ranks(tally_indices * (component.max() + 1) + component)
    _, first_occurrences = np.unique(tally_indices, return_index=True)
    size_indices, columns = np.divmod(strata[first_occurrences], ingredient_count)
    counts = counts[:, first_occurrences]
    return _Tallies(
        counts=np.vstack([counts, group_sizes[size_indices] - counts.sum(axis=0)]).astype(float),
        columns=columns,
        frequencies=np.bincount(tally_indices, np.concatenate([np.ones(len(pairs)), empty_pair_counts])),
        index_by_cell=tally_indices[pair_by_cell],
    )


def _select_mixture(tallies: _Tallies, types: Collection[MissingnessType], ingredient_count: int) -> _Mixture:
    """Add one of `types` at a time, for as long as the penalized likelihood increases."""
    best = _Mixture([], -np.inf, np.zeros(0))
    while remaining_types := [candidate for candidate in types if candidate not in best.types]:
        mixtures = [_fit_mixture(tallies, [*best.types, candidate], ingredient_count) for candidate in remaining_types]
        extended = max(mixtures, key=lambda mixture: mixture.penalized_log_likelihood)
        if extended.penalized_log_likelihood <= best.penalized_log_likelihood:
            break
        best = extended
    return best


def _fit_mixture(tallies: _Tallies, types: list[MissingnessType], ingredient_count: int) -> _Mixture:
    """Run EM on the rate of each type, each ingredient's prevalence in groups, and the weights of the usage rates."""
    counts = tallies.counts
    columns = tallies.columns
    group_count = tallies.frequencies.sum() / ingredient_count
    # A column exists because some group uses it. One without observed amounts does not inform the rates.
    has_amounts = np.bincount(columns, counts[_OBSERVED], ingredient_count) > 0
    affected_group_counts = np.bincount(columns, tallies.frequencies * counts[_MISSING].any(axis=0), ingredient_count)
    default_prevalence = 0.9 / np.maximum(affected_group_counts, 1)
    frequencies = tallies.frequencies * has_amounts[columns] + 1e-9

    observed_count, open_count, closed_count, unused_count = counts @ frequencies
    missing_count = open_count + closed_count
    rate_among_cells = missing_count / (missing_count + observed_count + unused_count)
    rate_among_amounts = missing_count / (missing_count + observed_count)
    is_included = np.isin(list(MissingnessType), types)
    rates = is_included * np.tile([rate_among_cells, rate_among_amounts], 2) / len(types) * 0.99
    using_group_counts = np.bincount(columns, frequencies * (counts[_OBSERVED] > 0), ingredient_count)
    prevalence = (using_group_counts + 0.5) / (group_count + 1)
    usage_weights = np.array([0.15, 0.15, 0.15, 0.55])

    for _ in range(_EM_ITERATIONS):
        # The probability of each outcome, given the reporting state (first axis) and the usage rate (second axis).
        cell_rate, row_amount_rate, group_column_rate, group_amount_rate = rates
        missing_if_used = np.array([[1 - (1 - row_amount_rate) * (1 - cell_rate)], [1], [1]])
        missing_if_unused = np.array([[cell_rate], [cell_rate], [1]])
        used_missing = _USAGE_RATES * missing_if_used
        unused_missing = (1 - _USAGE_RATES) * missing_if_unused
        used_by_closure = np.array([used_missing, _BELOW_ROUNDING_PROBABILITY * used_missing])
        missing_by_closure = used_by_closure + unused_missing + 1e-12
        outcomes = np.stack([_USAGE_RATES - used_missing, *missing_by_closure, 1 - _USAGE_RATES - unused_missing], -1)

        # E-step: the posterior of shape (reporting states, usage rates, tallies).
        is_column_reported = 1 - group_column_rate
        state_priors = np.array(
            [is_column_reported * (1 - group_amount_rate), is_column_reported * group_amount_rate, group_column_rate]
        )
        prevalence = np.where(has_amounts, prevalence, default_prevalence)
        usage_priors = np.vstack([1 - prevalence, usage_weights[:, None] * prevalence])[:, columns]
        log_joint = np.log(outcomes + 1e-12) @ counts + np.log(usage_priors + 1e-12)
        log_joint += np.log(state_priors + 1e-300)[:, None, None]
        max_log_joint = log_joint.max(axis=(0, 1))
        posterior = np.exp(np.maximum(log_joint - max_log_joint, -60))
        scaled_likelihoods = posterior.sum(axis=(0, 1))
        posterior /= scaled_likelihoods

        used_if_missing = used_by_closure / missing_by_closure
        used_in_reported = used_if_missing[:, _REPORTED] @ posterior[_REPORTED]
        probabilities = np.zeros((2, len(MissingnessType), len(frequencies)))
        probabilities[:, MissingnessType.ROW_AMOUNTS] = (
            used_in_reported * row_amount_rate / (missing_if_used[_REPORTED] + 1e-12)
        )
        probabilities[:, MissingnessType.GROUP_AMOUNTS] = (
            used_if_missing[:, _AMOUNTS_OMITTED] @ posterior[_AMOUNTS_OMITTED]
        )
        probabilities[:, MissingnessType.GROUP_COLUMNS] = posterior[_COLUMN_OMITTED].sum(axis=0)
        probabilities[:, MissingnessType.CELLS] = np.maximum(1 - probabilities.sum(axis=1), 0)

        # M-step: each rate is the expected number of events divided by the expected number of opportunities.
        cell_counts = np.einsum("ckt,ct->k", probabilities, counts[_MISSING] * frequencies)
        pair_counts = posterior * frequencies
        missing_used_count = np.einsum(
            "cu,ut,ct->", used_if_missing[:, _REPORTED], pair_counts[_REPORTED], counts[_MISSING]
        )
        event_counts = [
            cell_counts[MissingnessType.CELLS],
            cell_counts[MissingnessType.ROW_AMOUNTS],
            pair_counts[_COLUMN_OMITTED].sum(),
            pair_counts[_AMOUNTS_OMITTED, _POSITIVE_USAGE].sum(),
        ]
        exposures = [
            observed_count + unused_count + cell_counts[MissingnessType.CELLS],
            observed_count + missing_used_count,
            frequencies.sum(),
            pair_counts[:_COLUMN_OMITTED, _POSITIVE_USAGE].sum(),
        ]
        rates = is_included * np.minimum(np.array(event_counts) / (np.array(exposures) + 1e-9), 0.99)
        using_pair_counts = pair_counts[:, _POSITIVE_USAGE]
        using_group_counts = np.bincount(columns, using_pair_counts.sum(axis=(0, 1)), ingredient_count)
        prevalence = (using_group_counts + 0.1) / (group_count + 0.2)
        usage_weights = using_pair_counts.sum(axis=(0, 2)) + 1
        usage_weights /= usage_weights.sum()

    log_likelihood = (np.log(scaled_likelihoods) + max_log_joint) @ frequencies
    return _Mixture(types, float(log_likelihood - _TYPE_PENALTIES[types].sum()), probabilities * is_included[:, None])


def _pool_within_units(
    probabilities: np.ndarray, types: list[MissingnessType], event_keys: np.ndarray, units: np.ndarray, unit_count: int
) -> np.ndarray:
    """Update `probabilities` by EM under a zero-inflated Poisson model of each unit's number of events of `types`.

    `event_keys` and `units` have one entry per cell. Cells with equal keys belong to one event.
    """
    _, first_cells, event_by_cell = np.unique(event_keys, return_index=True, return_inverse=True)
    event_probabilities = probabilities[first_cells]
    event_units = units[first_cells]
    states = np.array(list(product([0, 1], repeat=len(types))))  # whether a unit is susceptible to each type
    marginal_rates = event_probabilities[:, types].sum(axis=0) / unit_count + 1e-9
    susceptibility = np.full(len(types), 0.2)
    rates = marginal_rates / susceptibility
    rate_ratios = np.ones((len(states), len(MissingnessType)))
    for _ in range(_EM_ITERATIONS):
        rate_ratios[:, types] = states * rates / marginal_rates + 1e-6
        likelihoods = event_probabilities @ rate_ratios.T
        log_likelihoods = [np.bincount(event_units, np.log(column), unit_count) for column in likelihoods.T]
        log_priors = np.log(np.where(states, susceptibility, 1 - susceptibility)).sum(axis=1)
        posterior = softmax(np.column_stack(log_likelihoods) + log_priors - states @ rates, axis=1)
        corrections = (posterior[event_units] / likelihoods) @ rate_ratios
        susceptibility = ((posterior @ states).sum(axis=0) + 0.1) / (unit_count + 0.2)
        rates = (event_probabilities * corrections)[:, types].sum(axis=0) / (susceptibility * unit_count)
    corrected = probabilities * corrections[event_by_cell]
    return corrected / corrected.sum(axis=1, keepdims=True)
