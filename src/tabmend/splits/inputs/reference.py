"""The reference table `like`: rows that the model will be applied to, and their similarity to the table to split."""

from dataclasses import replace

import numpy as np

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count, format_list
from tabmend.splits.dataset import INVALID_ITEM, EntityAxis
from tabmend.splits.inputs.detection import TEXT_KINDS, build_axes, build_text_axis
from tabmend.splits.inputs.preparation import PreparedDataset
from tabmend.splits.inputs.texts import detect_text_kind, sample_texts
from tabmend.splits.options import Execution
from tabmend.splits.search import find_nearest_items
from tabmend.tables.kinds import match_column_names
from tabmend.tables.source import SourceTable, concatenate_files
lazy from tabmend.splits.inputs.numeric import MEAN_IMPUTATION_CLAUSE


def compute_reference_similarities(
    table: SourceTable, prepared: PreparedDataset, axis: EntityAxis, like: SourceTable, execution: Execution
) -> tuple[np.ndarray, list[str]]:
    """Return the similarity of each valid row of `like` to its nearest item of `axis`, and any warnings."""
    if axis.kind == "pairs":
        raise _create_error(
            f"new rows cannot be compared by {format_parameter('pairs')}. Pass {format_parameter('nearest')} instead."
        )
    if not len(like):
        raise _create_error("the table has no rows. Pass the rows that the model will be applied to.")
    if axis.kind in TEXT_KINDS:
        with like.locate_errors():
            like_axis = build_text_axis(
                like, [_find_matching_column(axis, like)], axis.kind, prepared.config, execution
            )
        if getattr(like_axis.space, "are_nucleotides", None) != getattr(axis.space, "are_nucleotides", None):
            raise _create_error("one table holds proteins and the other nucleotides. Pass two tables of one kind.")
        table_space = axis.space
        like_items = like_axis.entry_items
    else:
        like_axis = _build_joint_axis(table, like, prepared, axis, execution)
        table_space = like_axis.select_rows(prepared.dataset.row_indices).space
        like_items = like_axis.entry_items[len(table) :]
    is_invalid = like_items == INVALID_ITEM
    if is_invalid.all():
        raise _create_error(f"none of its rows can be compared with {axis.description}. Check the table.")
    warnings = []
    if len(invalid_rows := np.flatnonzero(is_invalid)):
        locations = format_list(map(like.format_row_location, invalid_rows.tolist()))
        warnings.append(
            f"Skipped {format_count(len(invalid_rows), 'invalid row')} of {format_parameter('like')}: {locations}."
        )
    query_items, row_queries = np.unique(like_items[~is_invalid], return_inverse=True)
    neighbors = find_nearest_items(table_space, like_axis.space.select_items(query_items), 1, execution)
    return neighbors.similarity[row_queries, 0], warnings


def _create_error(message: str) -> TabmendError:
    return TabmendError(f"{format_parameter('like')}: {message}")


def _find_matching_column(axis: EntityAxis, like: SourceTable) -> str:
    """Return the column of `like` with the name of `axis`, or else its only column of the same kind."""
    if name := match_column_names([axis.name], like.column_names)[0]:
        return name
    is_only_column = len(like.column_names) == 1
    names = [
        name
        for name in like.column_names
        if detect_text_kind(name, sample_texts(like, name), is_only_column) == axis.kind
    ]
    if len(names) != 1:
        raise _create_error(f'the table needs one column of {axis.kind}. Name that column "{axis.name}".')
    return names[0]


def _build_joint_axis(
    table: SourceTable, like: SourceTable, prepared: PreparedDataset, axis: EntityAxis, execution: Execution
) -> EntityAxis:
    """Return the axis of the rows of `table` followed by those of `like`. Numbers need common columns and scaling."""
    joint_table = concatenate_files([table, like])
    common_columns = [name for name in prepared.candidate_columns if name in joint_table.column_names]
    absent_columns = [f'"{name}"' for name in prepared.candidate_columns if name not in common_columns]
    absent_columns_error = _create_error(
        f"the table lacks columns that were compared, among {format_list(absent_columns)}. "
        f"Add them, or pass {format_parameter('ignore')}."
    )
    config = replace(
        prepared.config, group=[name for name in prepared.config.group if name in joint_table.column_names]
    )
    try:
        (joint_axis,), _ = build_axes(joint_table, config, common_columns, None, execution, is_optional=False)
    except TabmendError:
        if absent_columns:
            raise absent_columns_error from None
        raise
    joint_measure = joint_axis.description.removesuffix(MEAN_IMPUTATION_CLAUSE)
    if absent_columns and joint_measure != axis.description.removesuffix(MEAN_IMPUTATION_CLAUSE):
        raise absent_columns_error
    if joint_axis.kind != axis.kind:
        raise _create_error(f"its rows are not of the same kind as {axis.description}. Check the table.")
    return joint_axis
