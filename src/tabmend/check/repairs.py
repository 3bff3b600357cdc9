"""Candidate repairs of data-entry errors in compositions, each with its evidence in log odds."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tabmend.check.detections import DECIMAL_SHIFT_FACTORS, Cause
from tabmend.impute.formulations.compositions import Compositions
from tabmend.impute.formulations.model import CompositionModel
from tabmend.impute.formulations.neighbors import CompositionIndex
from tabmend.tables.layouts.totals import TOTAL_TOLERANCE

MIN_EVIDENCE = 5.0  # for a repair to be accepted; it is high because few cells are erroneous
_MIN_SUBSTITUTION_EVIDENCE = 2.0
_DISTANCE_WEIGHT = 2.5
_SUBSTITUTION_WEIGHT = 1.5
_PRECEDENT_WEIGHT = 1.5
_PREVALENCE_WEIGHT = 1.5
_LOG_ODDS_WEIGHT = 0.4  # the model's extreme probabilities are overconfident
# The constant term of the evidence for each type of repair.
_DECIMAL_SHIFT_INTERCEPT = 3
_SINGLE_AMOUNT_INTERCEPT = 3.5
_RESCALING_INTERCEPT = 2
_MOVE_INTERCEPT = 0.3
_OVERFULL_EVIDENCE = 2.0

_MAX_DISTANCE = 2  # the L1 distance between compositions with no ingredient in common
_DISTANCE_OFFSET = 0.002
_MIN_ROUNDING_ERROR = 2e-5
_MIN_PROBABILITY = 1e-5
_MIN_RANGE_SAMPLE_SIZE = 8
_OUT_OF_RANGE_FACTOR = 2.5
_IN_RANGE_FACTOR = 1.2

# For each pair of adjacent ingredients, the number of rows that suggest moving an amount from one to the other.
type SubstitutionCounts = Counter[frozenset[int]]


class CompositionBatch(NamedTuple):
    fractions: np.ndarray  # (rows, ingredients), with missing values imputed
    used_mask: np.ndarray  # of the fractions that are observed and positive
    covariates: np.ndarray
    training_rows: np.ndarray  # each row's own position in the `CompositionIndex`, or -1


class Repair(NamedTuple):
    row_index: int
    ingredient_indices: list[int]
    fractions: list[float]  # the corrected ones
    cause: Cause
    evidence: float


def compute_log_distances(index: CompositionIndex, fractions: np.ndarray, training_rows: np.ndarray) -> np.ndarray:
    """Return each complete row's mean log distance to its two nearest neighbors, other than its own training row."""
    queries = Compositions.from_matrix(sparse.csr_array(fractions))
    neighbors = index.find_neighbors(queries, training_rows, np.zeros_like(fractions), 1)
    distances = np.where(neighbors.row_indices[:, :2] >= 0, neighbors.pairs.distance[:, :2], _MAX_DISTANCE)
    return np.log(distances + _DISTANCE_OFFSET).mean(axis=1)


def propose_total_repairs(index: CompositionIndex, batch: CompositionBatch, has_total: bool) -> list[Repair]:
    """Return repairs of the rows that deviate from their total. Moving a row closer to its neighbors adds evidence."""
    rounding_error = max(index.rounding_error, _MIN_ROUNDING_ERROR)
    excesses = batch.fractions.sum(axis=1) - 1
    training_fractions = index.compositions.fractions.tocsc()
    repairs = [
        repair
        for row_index in np.flatnonzero(np.abs(excesses) > 3 * rounding_error).tolist()
        for repair in _iter_total_repairs(batch, row_index, excesses[row_index], rounding_error, has_total)
        if has_total or _restores_range(repair, batch, training_fractions)
    ]
    row_indices = np.array([repair.row_index for repair in repairs], dtype=int)
    repaired_fractions = batch.fractions[row_indices]
    for fractions, repair in zip(repaired_fractions, repairs, strict=True):
        fractions[repair.ingredient_indices] = repair.fractions
    distinct_rows, inverse = np.unique(row_indices, return_inverse=True)
    old_distances = compute_log_distances(index, batch.fractions[distinct_rows], batch.training_rows[distinct_rows])
    new_distances = compute_log_distances(index, repaired_fractions, batch.training_rows[row_indices])
    return [
        repair._replace(evidence=repair.evidence + float(_DISTANCE_WEIGHT * gain))
        for repair, gain in zip(repairs, old_distances[inverse] - new_distances, strict=True)
    ]


def _restores_range(repair: Repair, batch: CompositionBatch, training_fractions: sparse.csc_array) -> bool:
    """Return whether a decimal shift moves an amount from far outside its ingredient's range into that range."""
    (ingredient_index,) = repair.ingredient_indices
    (new_fraction,) = repair.fractions
    entries = slice(*training_fractions.indptr[ingredient_index : ingredient_index + 2])
    fractions = training_fractions.data[entries]
    other_row_mask = training_fractions.indices[entries] != batch.training_rows[repair.row_index]
    fractions = fractions[other_row_mask & (fractions > 0)]
    if len(fractions) < _MIN_RANGE_SAMPLE_SIZE:
        return False
    # The range is trimmed, since two or three rows may have the same error.
    low, high = np.quantile(fractions, [0.01, 0.99], method="nearest")
    old_fraction = batch.fractions[repair.row_index, ingredient_index]
    if low / _OUT_OF_RANGE_FACTOR <= old_fraction <= high * _OUT_OF_RANGE_FACTOR:
        return False
    return bool(low / _IN_RANGE_FACTOR <= new_fraction <= high * _IN_RANGE_FACTOR)


def _iter_total_repairs(
    batch: CompositionBatch, row_index: int, excess: float, rounding_error: float, has_total: bool
) -> Iterator[Repair]:
    """Yield the repairs of a row whose fractions sum to 1 + `excess`. Without a total, only decimal shifts."""

    def compute_closure_evidence(new_excess: float) -> float:
        """Deviations of all magnitudes occur, so one rarely shrinks a hundredfold by chance."""
        return float(np.log((abs(excess) + rounding_error) / (abs(new_excess) + rounding_error))) if has_total else 0.0

    fractions = batch.fractions[row_index]
    used_indices = np.flatnonzero(batch.used_mask[row_index])
    misses_total = has_total and abs(excess) > 2 * TOTAL_TOLERANCE
    max_new_deviation = abs(excess) if has_total else abs(excess) + 1
    # A row may fall short because an ingredient has no column, but it cannot exceed its total.
    max_valid_excess = 4 * TOTAL_TOLERANCE
    overfull_evidence = _OVERFULL_EVIDENCE if has_total and excess > max_valid_excess else 0.0
    for ingredient_index in used_indices.tolist():
        fraction = fractions[ingredient_index]
        for factor in DECIMAL_SHIFT_FACTORS[:4]:  # by one or two digits
            new_excess = excess + fraction * (1 / factor - 1)
            if new_excess < max(excess, max_valid_excess) and abs(new_excess) < max_new_deviation:
                evidence = compute_closure_evidence(new_excess)
                if new_excess < max_valid_excess:
                    evidence += overfull_evidence
                evidence = evidence - abs(np.log10(factor)) + _DECIMAL_SHIFT_INTERCEPT
                yield Repair(row_index, [ingredient_index], [fraction / factor], Cause.DECIMAL_SHIFT, evidence)
        if misses_total and fraction >= excess:
            evidence = overfull_evidence + _SINGLE_AMOUNT_INTERCEPT
            yield Repair(row_index, [ingredient_index], [fraction - excess], Cause.WRONG_TOTAL, evidence)
    if misses_total and len(used_indices) > 1:
        shift_evidence = compute_closure_evidence(np.abs((1 + excess) / DECIMAL_SHIFT_FACTORS - 1).min())
        evidence = overfull_evidence + _RESCALING_INTERCEPT + max(shift_evidence, 0)
        rescaled_fractions = fractions[used_indices] / (1 + excess)
        yield Repair(row_index, used_indices.tolist(), rescaled_fractions.tolist(), Cause.WRONG_TOTAL, evidence)


def propose_column_moves(
    model: CompositionModel, batch: CompositionBatch, adjacent_ingredients: np.ndarray
) -> tuple[list[Repair], np.ndarray]:
    """Return repairs that move an amount to an adjacent empty cell, and the predicted use probability of each amount.

    `adjacent_ingredients` has the shape (ingredients, 2), with -1 where there is no left or right neighbor.
    """
    row_indices, ingredient_indices = np.nonzero(batch.used_mask)
    neighbors = adjacent_ingredients[ingredient_indices]
    empty_neighbor_mask = (neighbors >= 0) & (batch.fractions[row_indices[:, None], neighbors] == 0)
    destinations = np.where(empty_neighbor_mask, neighbors, ingredient_indices[:, None])
    probabilities = _predict_use(model, batch, row_indices, np.column_stack([ingredient_indices, destinations]))
    use_probabilities = np.ones(batch.fractions.shape)
    use_probabilities[row_indices, ingredient_indices] = probabilities[:, 0]

    origin_probabilities, destination_probabilities = np.hsplit(probabilities, [1])
    log_odds_ratios = (
        np.log(destination_probabilities)
        - np.log(origin_probabilities)
        + np.log1p(-origin_probabilities)
        - np.log1p(-destination_probabilities)
    )
    candidates = np.flatnonzero(log_odds_ratios.max(axis=1) > 0)
    move_rows = row_indices[candidates]
    origins = ingredient_indices[candidates]
    destinations = destinations[candidates, log_odds_ratios[candidates].argmax(axis=1)]
    moved_amounts = batch.fractions[move_rows, origins]
    new_fractions = batch.fractions[move_rows]
    new_fractions[np.arange(len(candidates)), origins] = 0
    new_fractions[np.arange(len(candidates)), destinations] = moved_amounts

    index = model.index
    training_rows = batch.training_rows[move_rows]
    old_distances = compute_log_distances(index, batch.fractions[move_rows], training_rows)
    gains = old_distances - compute_log_distances(index, new_fractions, training_rows)
    # A widely used ingredient is rarely present by mistake.
    prevalence_penalty = _PREVALENCE_WEIGHT * np.sqrt(index.usage_counts[origins] / len(index.compositions))
    evidence = _LOG_ODDS_WEIGHT * log_odds_ratios[candidates].max(axis=1) + gains + _MOVE_INTERCEPT - prevalence_penalty
    evidence -= _PRECEDENT_WEIGHT * np.log1p(_count_precedents(index, batch.used_mask[move_rows], training_rows))
    moves = zip(move_rows.tolist(), origins.tolist(), destinations.tolist(), moved_amounts, evidence, strict=True)
    repairs = [
        Repair(row_index, [origin, destination], [0, amount], Cause.ADJACENT_COLUMN, move_evidence)
        for row_index, origin, destination, amount, move_evidence in moves
    ]
    return repairs, use_probabilities


def _predict_use(
    model: CompositionModel, batch: CompositionBatch, row_indices: np.ndarray, masked_ingredients: np.ndarray
) -> np.ndarray:
    """Mask `masked_ingredients[i]` in a copy of row `row_indices[i]`, and return their use probabilities."""
    query_indices = np.arange(len(row_indices))[:, None]
    fractions = batch.fractions[row_indices]
    fractions[query_indices, masked_ingredients] = np.nan
    training_rows = batch.training_rows[row_indices]
    holdout_units = np.where(training_rows >= 0, model.index.compositions.holdout_units[training_rows], -1)
    queries = Compositions.from_matrix(sparse.csr_array(fractions), batch.covariates[row_indices])
    queries = replace(queries, groups=training_rows, holdout_units=holdout_units)
    probabilities = model.predict(queries, training_rows).use_probability
    missing_indices = queries.get_missing_indices(query_indices, masked_ingredients)
    return probabilities[missing_indices].clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)


def _count_precedents(index: CompositionIndex, used_mask: np.ndarray, training_rows: np.ndarray) -> np.ndarray:
    """Count the other rows that use all of each row's ingredients. An error rarely produces a known combination."""
    shared_counts = (index.compositions.fractions > 0).astype(np.float32) @ used_mask.T.astype(np.float32)
    return (shared_counts == used_mask.sum(axis=1)).sum(axis=0) - (training_rows >= 0)


def count_substitutions(repairs: list[Repair]) -> SubstitutionCounts:
    return Counter(
        frozenset(repair.ingredient_indices)
        for repair in repairs
        if repair.cause is Cause.ADJACENT_COLUMN and repair.evidence > _MIN_SUBSTITUTION_EVIDENCE
    )


def discount_substitution(repair: Repair, counts: SubstitutionCounts, is_counted: bool) -> Repair:
    """Reduce the evidence for a move that other rows also suggest: its ingredients are probably interchangeable.

    `is_counted` is whether the repair's own row contributed to `counts`.
    """
    if repair.cause is not Cause.ADJACENT_COLUMN:
        return repair
    other_row_count = max(counts[frozenset(repair.ingredient_indices)] - is_counted, 0)
    return repair._replace(evidence=repair.evidence - _SUBSTITUTION_WEIGHT * float(np.log1p(other_row_count)))
