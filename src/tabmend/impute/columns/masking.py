"""The masking plan: which observed cells to hold out, so that they imitate the table's own missingness.

Single cells are masked at random. Where whole groups lack a column, whole groups are masked in it too. The plan is made
before any model is fitted.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from tabmend.core.seeds import create_rng
from tabmend.impute.columns.encoded_table import CellIndices, EncodedTable, sort_columns_for_model
from tabmend.impute.columns.group_constants import detect_group_constants, find_group_wide_missing
from tabmend.impute.columns.missingness_structure import (
    compute_intraclass_correlations,
    find_comissing_columns,
    infer_row_clusters,
)
from tabmend.impute.columns.support import find_unsupported_cells
from tabmend.impute.methods import METHODS
from tabmend.impute.options import ImputeOptions
from tabmend.stats.folds import create_fold_masks, shuffle_group_indices
from tabmend.stats.score_interval import MIN_SCORED_CELLS
from tabmend.tables.groups import NO_GROUP, encode_groups
from tabmend.tables.kinds import CATEGORICAL_KINDS
from tabmend.tables.schema import Schema

_MAX_MASKED_CELLS = 12_000
_MAX_GROUP_WIDE_CELLS = 1500  # scored in one column and fold
_TEST_GROUP_COUNT = 300
# A short column repeats its single-cell masking in further folds, until it has this many cells.
_TARGET_SINGLE_CELL_COUNT = 20
_MAX_SINGLE_CELL_FOLDS = 3
_NEW_GROUP_CELL_MULTIPLIER = 8
# The intraclass correlation above which a column's missingness is group-wide.
_MIN_GROUP_CORRELATION = 0.1
_MIN_CLUSTER_CORRELATION = 0.3  # Inferred clusters come from the same cells, so their correlation is biased upwards.
_MIN_ROWS_FOR_COMISSINGNESS = 5


class MaskingFold(NamedTuple):
    """The scored cells of one fold, in row order."""

    row_indices: np.ndarray
    column_indices: np.ndarray
    is_group_wide: np.ndarray
    held_out_mask: np.ndarray  # (rows, columns): all cells that training must not see, including the scored ones

    def sort_by_row(self) -> MaskingFold:
        order = np.argsort(self.row_indices, kind="stable")
        return MaskingFold(
            self.row_indices[order], self.column_indices[order], self.is_group_wide[order], self.held_out_mask
        )


@dataclass(frozen=True, eq=False)
class ColumnMaskingPlan:
    matrix: np.ndarray
    schema: Schema  # in the model's column order
    group: str | None
    groups: np.ndarray  # each row's group, or its inferred cluster
    group_wide_mask: np.ndarray  # (rows, columns): the missing cells that a whole group lacks
    group_constant_indices: list[int]
    folds: list[MaskingFold]
    new_group_fold: MaskingFold | None  # single cells of groups that are held out entirely
    rng: np.random.Generator  # the fit continues this stream

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        schema: Schema,
        options: ImputeOptions,
        group: str | None,
        amounts: sparse.csr_array | None,
    ) -> ColumnMaskingPlan:
        """Every modeled column of `schema` must have a value. `amounts` holds the rows' ingredients, if any."""
        rng = create_rng(options.compute_options.seed, "ordinary columns")
        matrix, schema = sort_columns_for_model(schema.encode(frame), schema.modeled_columns)
        groups = np.arange(len(matrix)) if group is None else encode_groups(frame[group])
        missing_mask = np.isnan(matrix) & ~find_unsupported_cells(matrix, schema.columns, groups, group)
        is_imputed = np.array([column.name != group for column in schema.columns])
        group_wide_mask = np.zeros_like(missing_mask)
        is_constant = np.zeros_like(is_imputed)
        if group is not None:
            if METHODS[options.method].models_groups:
                is_constant = detect_group_constants(matrix, groups) & is_imputed
            is_clustered = compute_intraclass_correlations(missing_mask, groups) > _MIN_GROUP_CORRELATION
            group_wide_mask = (
                find_group_wide_missing(np.isnan(matrix), groups) & missing_mask & (is_clustered | is_constant)
            )
        elif options.group != NO_GROUP:
            clusters = infer_row_clusters(matrix, missing_mask, amounts, _MIN_CLUSTER_CORRELATION)
            if clusters is not None:
                groups = clusters
                is_clustered = compute_intraclass_correlations(missing_mask, clusters) > _MIN_CLUSTER_CORRELATION
                group_wide_mask = missing_mask & is_clustered
        if group_wide_mask[:, is_imputed].any():
            # The model never sees the column in a group that lacks it, so the group's label would only mislead.
            matrix = matrix[:, is_imputed]
            group_wide_mask = group_wide_mask[:, is_imputed]
            is_constant = is_constant[is_imputed]
            schema = Schema([column for column in schema.columns if column.name != group])
        observed_mask = ~np.isnan(matrix)
        new_group_fold = _create_new_group_fold(observed_mask, groups, rng) if group and options.group else None
        return cls(
            matrix=matrix,
            schema=schema,
            group=group,
            groups=groups,
            group_wide_mask=group_wide_mask,
            group_constant_indices=np.flatnonzero(is_constant).tolist(),
            folds=_create_folds(observed_mask, group_wide_mask, groups, rng),
            new_group_fold=new_group_fold,
            rng=rng,
        )

    def mask_scored_cells(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return a copy of `frame` in which the scored cells of all folds are missing."""
        scored_mask = np.zeros(self.matrix.shape, dtype=bool)
        for fold in (*self.folds, self.new_group_fold):
            if fold is not None:
                scored_mask[fold.row_indices, fold.column_indices] = True
        frame = frame.copy()
        for column, is_scored in zip(self.schema.columns, scored_mask.T, strict=True):
            values = frame[column.name]
            if column.kind in CATEGORICAL_KINDS:
                values = values.astype(object)  # NaN would convert integers to floats, which rounds long codes
            frame[column.name] = values.mask(is_scored)
        return frame

    def build_queries(self, table: EncodedTable, fold: MaskingFold) -> tuple[EncodedTable, np.ndarray]:
        """Return the table from which to predict the fold's cells, and each cell's row index in it.

        Each cell gets its own copy of its row, without that cell and without cells that are usually missing together
        with it. In a wide table, the cells of a row share one copy.
        """
        if table.is_wide:
            return table.replace_cells(fold.row_indices, fold.column_indices), fold.row_indices
        query_indices = np.arange(len(fold.row_indices))
        queries = table.matrix[fold.row_indices]
        queries[query_indices, fold.column_indices] = np.nan
        missing_mask = np.isnan(self.matrix)
        missing_counts = missing_mask.sum(axis=0)
        is_testable = np.minimum(missing_counts, len(missing_mask) - missing_counts) >= _MIN_ROWS_FOR_COMISSINGNESS
        for column_index in np.flatnonzero(is_testable):
            donor_indices = np.flatnonzero(missing_mask[:, column_index])
            column_queries = np.flatnonzero(fold.column_indices == column_index)
            comissing_indices, copy_rates = find_comissing_columns(missing_mask, missing_counts, donor_indices)
            donor_patterns = missing_mask[
                np.ix_(self.rng.choice(donor_indices, len(column_queries)), comissing_indices)
            ]
            is_copied = self.rng.random((len(column_queries), 1)) < copy_rates
            query_positions, column_positions = np.nonzero(donor_patterns & is_copied)
            queries[column_queries[query_positions], comissing_indices[column_positions]] = np.nan
        return EncodedTable.from_matrix(queries, self.schema, table.covariates[fold.row_indices]), query_indices


def count_cells_to_mask(observed_count: int, column_count: int) -> int:
    """Return how many of a column's observed cells to mask: 10% of a short column and 4% of most, up to a limit."""
    cell_count = max(0.04 * observed_count, min(0.1 * observed_count, 30))
    return int(min(cell_count, np.clip(_MAX_MASKED_CELLS / column_count, 20, 300)))


def sample_cells_to_mask(observed_mask: np.ndarray, rng: np.random.Generator, multiplier: int = 1) -> CellIndices:
    """Sample `multiplier` times `count_cells_to_mask` observed cells of each column."""
    column_count = observed_mask.shape[1]
    rows_by_column = []
    for is_observed in observed_mask.T:
        cell_count = multiplier * count_cells_to_mask(is_observed.sum(), column_count)
        rows_by_column.append(rng.choice(np.flatnonzero(is_observed), cell_count, replace=False))
    return _concatenate_cells(rows_by_column)


def _concatenate_cells(rows_by_column: list[np.ndarray]) -> CellIndices:
    cell_counts = [len(row_indices) for row_indices in rows_by_column]
    return np.concatenate(rows_by_column), np.repeat(np.arange(len(rows_by_column)), cell_counts)


class _ColumnFolds(NamedTuple):
    """The rows that one column masks in each fold. The two lists may differ in length."""

    single_rows: list[np.ndarray]
    group_wide_rows: list[np.ndarray]


def _create_folds(
    observed_mask: np.ndarray, group_wide_mask: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> list[MaskingFold]:
    """Return folds that mask different cells."""
    column_count = observed_mask.shape[1]
    column_folds = [
        _split_column(is_observed, is_group_wide, groups, column_count, rng)
        for is_observed, is_group_wide in zip(observed_mask.T, group_wide_mask.T, strict=True)
    ]
    fold_count = max(max(len(folds.single_rows), len(folds.group_wide_rows)) for folds in column_folds)
    return [_assemble_fold(fold_index, column_folds, observed_mask) for fold_index in range(fold_count)]


def _split_column(
    is_observed: np.ndarray, is_group_wide: np.ndarray, groups: np.ndarray, column_count: int, rng: np.random.Generator
) -> _ColumnFolds:
    row_indices = rng.permutation(np.flatnonzero(is_observed))
    # Twice the usual count, because each half is scored with a calibration on the other half.
    fold_size = 2 * count_cells_to_mask(is_observed.sum(), column_count)
    has_single_missing = (~is_observed & ~is_group_wide).any()
    fold_count = 1
    if has_single_missing and _MAX_SINGLE_CELL_FOLDS * fold_size >= MIN_SCORED_CELLS:
        fold_count = min(-(-_TARGET_SINGLE_CELL_COUNT // fold_size), _MAX_SINGLE_CELL_FOLDS)
    single_rows = [row_indices[index * fold_size : (index + 1) * fold_size] for index in range(fold_count)]
    if not is_group_wide.any():
        return _ColumnFolds(single_rows, [])
    fold_masks = create_fold_masks(shuffle_group_indices(groups[row_indices], rng), _TEST_GROUP_COUNT)
    return _ColumnFolds(single_rows, [row_indices[fold_mask] for fold_mask in fold_masks])


def _assemble_fold(fold_index: int, column_folds: list[_ColumnFolds], observed_mask: np.ndarray) -> MaskingFold:
    no_rows = np.zeros(0, dtype=int)
    held_out_mask = np.zeros_like(observed_mask)
    rows_by_column = []
    group_wide_flags = []
    for column_index, folds in enumerate(column_folds):
        group_wide_rows = folds.group_wide_rows[fold_index] if fold_index < len(folds.group_wide_rows) else no_rows
        single_rows = folds.single_rows[fold_index] if fold_index < len(folds.single_rows) else no_rows
        single_rows = np.setdiff1d(single_rows, group_wide_rows)
        if len(single_rows) + len(group_wide_rows) >= observed_mask[:, column_index].sum():
            single_rows = no_rows  # Training needs some of the column's values.
        held_out_mask[group_wide_rows, column_index] = True
        held_out_mask[single_rows, column_index] = True
        scored_group_rows = group_wide_rows[:_MAX_GROUP_WIDE_CELLS]
        rows_by_column.append(np.append(scored_group_rows, single_rows))
        group_wide_flags.append(np.repeat([True, False], [len(scored_group_rows), len(single_rows)]))
    row_indices, column_indices = _concatenate_cells(rows_by_column)
    return MaskingFold(row_indices, column_indices, np.concatenate(group_wide_flags), held_out_mask).sort_by_row()


def _create_new_group_fold(observed_mask: np.ndarray, groups: np.ndarray, rng: np.random.Generator) -> MaskingFold:
    (is_held_out,) = create_fold_masks(shuffle_group_indices(groups, rng), _TEST_GROUP_COUNT, max_fold_count=1)
    # A column that only held-out groups have could not be learned, so those groups stay in training.
    is_untrained_column = ~observed_mask[~is_held_out].any(axis=0)
    is_required_row = observed_mask[:, is_untrained_column].any(axis=1)
    is_held_out = is_held_out & ~np.isin(groups, groups[is_required_row])
    held_out_mask = np.broadcast_to(is_held_out[:, None], observed_mask.shape)
    row_indices, column_indices = sample_cells_to_mask(observed_mask & held_out_mask, rng, _NEW_GROUP_CELL_MULTIPLIER)
    is_group_wide = np.zeros(len(row_indices), dtype=bool)
    return MaskingFold(row_indices, column_indices, is_group_wide, held_out_mask).sort_by_row()
