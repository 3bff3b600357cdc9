"""The `basis` of each imputed amount: the simplest evidence that agrees with it.

It is determined after the imputation, from a list of rules in order of priority, and does not affect the values.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tabmend.impute.completion import Basis
from tabmend.impute.formulations.compositions import Compositions
from tabmend.impute.formulations.constraints import CellConstraints
from tabmend.impute.formulations.neighbors import CompositionIndex

BY_SUBTRACTION = "by subtraction"
# Rows at a larger distance share little more than common excipients.
_MAX_CITED_DISTANCE = 0.15
_MATCH_COUNT = 8
_MAX_CITED_ROWS = 3


class Matches(NamedTuple):
    """Arrays of shape (queries, matches), nearest first."""

    row_indices: np.ndarray  # rows of the index, or -1
    distances: np.ndarray


@dataclass(frozen=True, eq=False)
class NearestCompositions:
    """The training rows nearest to each open row of `queries`, which are searched for on first use."""

    index: CompositionIndex
    queries: Compositions
    self_indices: np.ndarray
    table_row_indices: np.ndarray | None  # of the rows of `index`, if it was built from the table being imputed

    @cached_property
    def matches(self) -> Matches:
        shape = (len(self.queries), _MATCH_COUNT)
        matches = Matches(row_indices=np.full(shape, -1), distances=np.ones(shape))
        for rows, _, neighborhood in self.index.iter_neighborhoods(self.queries, self.self_indices, candidate_count=1):
            matches.row_indices[rows] = neighborhood.row_indices[:, :_MATCH_COUNT]
            matches.distances[rows] = neighborhood.pairs.distance[:, :_MATCH_COUNT]
        return matches


def determine_basis(
    compositions: Compositions,
    imputed_fractions: np.ndarray,
    constraints: CellConstraints,
    nearest: NearestCompositions,
    has_total: np.ndarray,
) -> Basis:
    """Return the basis of each missing cell. `has_total` says for each whether its row's total is known."""
    rows = compositions.missing_rows
    residual_totals = np.maximum(compositions.residual_totals[rows], 0)
    equals_residual = np.abs(imputed_fractions - residual_totals) <= 0.02 * residual_totals + 3e-4
    by_subtraction = has_total & compositions.determined_mask & equals_residual
    cited_rows = _find_agreeing_rows(compositions, imputed_fractions, nearest, ~by_subtraction)
    has_cited_rows = cited_rows[:, 0] >= 0
    neighbor_label = "like training rows" if nearest.table_row_indices is None else "like rows"
    mask_by_label = {
        BY_SUBTRACTION: by_subtraction,
        "the balance of its row": constraints.balance_mask,
        "within its bounds": constraints.bounded_mask,
        "with the other rows of its group": _find_coupled_rows(compositions)[rows] & (imputed_fractions > 0),
        neighbor_label: has_cited_rows,
        "typical of the ingredient": imputed_fractions > 0,
    }
    labels = np.select(list(mask_by_label.values()), list(mask_by_label), "seldom used in such rows")
    return Basis(labels.astype(object), np.where((labels == neighbor_label)[:, None], cited_rows, -1))


def _find_agreeing_rows(
    compositions: Compositions, imputed_fractions: np.ndarray, nearest: NearestCompositions, mask: np.ndarray
) -> np.ndarray:
    """For each missing cell in `mask`, return near rows that agree on the use of its ingredient, padded with -1."""
    rows, columns = compositions.missing_cells
    match_rows = nearest.matches.row_indices[rows]
    is_near = (match_rows >= 0) & (nearest.matches.distances[rows] < _MAX_CITED_DISTANCE)
    cells = np.flatnonzero((match_rows[:, 0] >= 0) & mask)
    match_fractions = np.full(match_rows.shape, np.nan)
    if len(cells):
        training_fractions = nearest.index.compositions.fractions
        values = training_fractions[match_rows[cells].ravel(), np.repeat(columns[cells], _MATCH_COUNT)]
        match_fractions[cells] = values.reshape(-1, _MATCH_COUNT)
    agrees = is_near & np.where(imputed_fractions[:, None] > 0, match_fractions > 0, match_fractions == 0)
    if nearest.table_row_indices is not None:
        match_rows = nearest.table_row_indices[match_rows]
    agreeing_first = np.argsort(~agrees, axis=1, kind="stable")[:, :_MAX_CITED_ROWS]
    return np.take_along_axis(np.where(agrees, match_rows, -1), agreeing_first, axis=1)


def _find_coupled_rows(compositions: Compositions) -> np.ndarray:
    """Mark the rows of each series with several missingness patterns, whose residual totals are distinct equations."""
    rows, columns = compositions.missing_cells
    pattern_hashes = np.bincount(rows, np.sin(columns + 1.0), len(compositions)).round(9)
    is_equation = compositions.in_series & (compositions.missing_counts > 0) & (compositions.used_counts > 0)
    distinct_pairs = np.unique(np.column_stack([compositions.series, pattern_hashes])[is_equation], axis=0)
    series_count = compositions.series.max(initial=0) + 1
    pattern_counts = np.bincount(distinct_pairs[:, 0].astype(int), minlength=series_count)
    return is_equation & (pattern_counts[compositions.series] > 1)
