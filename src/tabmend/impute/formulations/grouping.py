"""Annotation of compositions with their groups, and of their missing cells with a missingness type.

If no column names the groups, clusters of rows with similar ingredients replace them, provided that the missing cells
are associated with such clusters.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from tabmend.impute.formulations.compositions import Compositions
from tabmend.impute.formulations.missingness_types import (
    GROUP_WIDE_TYPES,
    KNOWN_USED_TYPES,
    MissingnessType,
    estimate_type_probabilities,
)
from tabmend.impute.formulations.neighbors import CompositionIndex
from tabmend.impute.row_clusters import CLUSTERING_TEST_ROW_COUNT, cluster_rows
from tabmend.persistence.binding import stored_as

# Above 0.5: marking an unused ingredient as used forces an error, whereas the reverse lets the network decide.
_MIN_KNOWN_USED_PROBABILITY = 0.8
_MIN_COMPLETE_REFERENCE_ROWS = 30


@stored_as("composition_groups")
@dataclass(frozen=True)
class Grouping:
    """How the rows of the training table were grouped."""

    column: str | None
    names: list[str]  # the values of `column`, by group index
    infers_families: bool  # whether clusters of similar rows may serve as groups
    infers_use: bool  # whether a missing cell can be known-used without the table stating it

    def annotate_rows(
        self, compositions: Compositions, unbounded_mask: np.ndarray, index: CompositionIndex
    ) -> tuple[Compositions, np.ndarray]:
        """Return `compositions` with groups, holdout units and missingness types, and each row's self index.

        Training rows get their annotations from `index`. Those of new rows are inferred.
        """
        training = index.compositions
        self_indices = index.find_rows(compositions, by_group=self.column is not None)
        is_new = self_indices < 0
        group_offset = 0 if self.column else len(training)
        groups = np.where(is_new, compositions.groups + group_offset, training.groups[self_indices])
        known_used_mask = compositions.known_used_mask.copy()
        group_wide_mask = compositions.group_wide_mask.copy()

        seen_cells = compositions.get_cell_indices(np.flatnonzero(~is_new))
        training_cells = training.get_cell_indices(self_indices[~is_new])
        known_used_mask[seen_cells] |= training.known_used_mask[training_cells] & unbounded_mask[seen_cells]
        group_wide_mask[seen_cells] = training.group_wide_mask[training_cells]

        new_cells = compositions.get_cell_indices(np.flatnonzero(is_new))
        if self.infers_use and unbounded_mask[new_cells].any():
            new_rows = replace(compositions, groups=groups).select_rows(np.flatnonzero(is_new))
            annotated = self._infer_types_of_new_rows(new_rows, unbounded_mask[new_cells], training)
            known_used_mask[new_cells] = annotated.known_used_mask
            group_wide_mask[new_cells] = annotated.group_wide_mask
            if self.infers_families:
                groups[is_new] = len(training) + annotated.groups

        holdout_units = np.where(is_new, -1, training.holdout_units[self_indices])
        if self.column and training.holdout_unit_count < len(training):
            # A new row of a training group is predicted by the autoencoder that held out this group.
            unit_by_group = np.full(max(groups.max(initial=0), training.groups.max()) + 1, -1)
            unit_by_group[training.groups] = training.holdout_units
            holdout_units = unit_by_group[groups]
        annotated = replace(
            compositions, known_used_mask=known_used_mask, group_wide_mask=group_wide_mask, holdout_units=holdout_units
        )
        return annotated.with_groups(groups), self_indices

    def _infer_types_of_new_rows(
        self, new_rows: Compositions, unbounded_mask: np.ndarray, training: Compositions
    ) -> Compositions:
        # Complete training rows are the better reference, since the new rows may have another type of missingness.
        reference = training.select_rows(np.flatnonzero(training.missing_counts == 0))
        if len(reference) < _MIN_COMPLETE_REFERENCE_ROWS:
            reference = training
        combined = Compositions.concatenate([new_rows, reference])
        combined_mask = np.append(unbounded_mask, reference.missing_mask)
        annotated = infer_missingness_types(combined, combined_mask, self.infers_families)
        return annotated.select_rows(np.arange(len(new_rows)))


def infer_missingness_types(compositions: Compositions, mask: np.ndarray, infer_groups: bool) -> Compositions:
    """Return `compositions` with the missing cells in `mask` marked as known-used or group-wide.

    Cells that are already known-used remain so. With `infer_groups`, clusters of rows may replace the groups.
    """
    if not mask.any():
        return compositions
    if infer_groups and _is_missingness_clustered(compositions, mask):
        clusters = cluster_rows(
            build_indicator_matrix(compositions, np.ones_like(mask)),
            build_indicator_matrix(compositions, mask),
            build_indicator_matrix(compositions, ~mask),
        )
        clustered = _assign_types(compositions.with_groups(clusters), mask)
        if clustered.group_wide_mask.any():
            return clustered
    return _assign_types(compositions, mask)


def _assign_types(compositions: Compositions, mask: np.ndarray) -> Compositions:
    has_groups = compositions.group_count < len(compositions)
    types = [candidate for candidate in MissingnessType if has_groups or not candidate.is_group_wide]
    probabilities = estimate_type_probabilities(compositions, mask, types, compositions.residual_totals)
    known_used_mask = compositions.known_used_mask.copy()
    known_used_mask[mask] |= probabilities[:, KNOWN_USED_TYPES].sum(axis=1) > _MIN_KNOWN_USED_PROBABILITY
    group_wide_mask = compositions.group_wide_mask.copy()
    group_wide_mask[mask] = probabilities[:, GROUP_WIDE_TYPES].sum(axis=1) > 0.5
    return replace(compositions, known_used_mask=known_used_mask, group_wide_mask=group_wide_mask)


def build_indicator_matrix(compositions: Compositions, mask: np.ndarray) -> sparse.csr_array:
    """Return a (rows, ingredients) matrix with 1 in the stored cells in `mask`."""
    coordinates = (compositions.cell_rows[mask], compositions.cell_columns[mask])
    return sparse.csr_array((np.ones(mask.sum(), np.float32), coordinates), compositions.fractions.shape)


def _is_missingness_clustered(compositions: Compositions, mask: np.ndarray) -> bool:
    """Cluster the rows by half of the columns, and test the other half for group-wide missingness.

    Clusters that were computed from the tested columns would share missing cells by construction.
    """
    sample = compositions.select_rows(np.arange(min(len(compositions), CLUSTERING_TEST_ROW_COUNT)))
    mask = mask[: sample.fractions.nnz]
    for parity in range(2):
        is_tested = sample.cell_columns % 2 == parity
        if (mask & is_tested).sum() < 2:
            continue
        clusters = cluster_rows(build_indicator_matrix(sample, ~is_tested))
        tested_columns = build_indicator_matrix(sample, is_tested)[:, parity::2]
        tested = replace(Compositions.from_matrix(tested_columns), groups=clusters)
        probabilities = estimate_type_probabilities(tested, mask[is_tested], MissingnessType, sample.residual_totals)
        if probabilities[:, GROUP_WIDE_TYPES].any():
            return True
    return False
