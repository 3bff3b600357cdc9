"""Building the `Dataset` of a table from the user's options, without the rows that cannot be compared."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count, format_list
from tabmend.splits.dataset import INVALID_ITEM, Dataset
from tabmend.splits.inputs.detection import build_axes
from tabmend.splits.inputs.labels import read_label, read_weights
from tabmend.splits.inputs.shared_ids import pool_columns
from tabmend.splits.inputs.texts import build_group_axis, detect_text_kind, format_column_names, sample_texts
from tabmend.splits.options import Execution, SimilarityConfig
from tabmend.tables.groups import describe_group_column, find_group_column, find_subject_column, is_grouping_disabled
from tabmend.tables.source import SourceTable

_INVALID_REASONS = {
    "molecules": "no SMILES that can be parsed",
    "sequences": "no sequence",
    "formulations": "no ingredient",
}
_MAX_LISTED_ROWS = 20


@dataclass(frozen=True, kw_only=True)
class PreparedDataset:
    dataset: Dataset
    notes: list[str]  # What was detected or assumed.
    warnings: list[str]  # The invalid rows, which `dataset` omits.
    config: SimilarityConfig  # With the group columns resolved.
    candidate_columns: list[str]  # The columns that were available for comparison.


def prepare_dataset(
    table: SourceTable,
    config: SimilarityConfig,
    label_columns: Sequence[str],
    pairs: SourceTable | None,
    execution: Execution,
    *,
    groups_suffice: bool = True,
    is_temporal: bool = False,
) -> PreparedDataset:
    """Detect the axes of `table`, and read its labels and weights.

    With `groups_suffice`, a table of ordinary measurements that has groups is clustered by its groups alone. With
    `is_temporal`, a table needs no axis at all.
    """
    if not len(table):
        raise TabmendError("the table has no rows.")
    label_columns = table.find_columns(label_columns, format_parameter("stratify"))
    if pairs is None and (id_columns := _find_paired_id_columns(table, config)):
        config = replace(config, on=(), group=[*config.group, *id_columns])
    group_columns = _resolve_group_columns(table, config, label_columns)
    group_pools = pool_columns(table, group_columns)
    config = replace(config, group=group_columns)
    weight_column = None
    if config.weight_column:
        weight_column = table.find_column(config.weight_column, format_parameter("weight_column"))
    weights = read_weights(table, weight_column)
    labels = [read_label(table, name) for name in label_columns]

    # A column of SMILES is still compared if it is also a group column.
    ignored_columns = table.find_columns(config.ignore, format_parameter("ignore"))
    excluded_columns = {*label_columns, weight_column, *ignored_columns}.difference(group_columns)
    candidate_columns = [name for name in table.column_names if name not in excluded_columns]
    is_optional = is_temporal or (groups_suffice and bool(group_columns))
    axes, axis_notes = build_axes(table, config, candidate_columns, pairs, execution, is_optional=is_optional)
    if not axes and not group_columns and not is_temporal:
        raise TabmendError(
            f"{format_parameter('similarity', 'none')} leaves nothing to keep together. "
            f"Omit it, or pass {format_parameter('group')}."
        )
    notes = [f"Compared {axis.description}." for axis in axes]
    notes += [describe_group_column(name, table.columns[name].get_missing_mask()) for name in group_columns]
    notes += axis_notes
    for pool in group_pools:
        if len(pool) > 1:
            notes.append(f"{format_column_names(pool)} share their ids, so an id is one group in either column.")
    if not group_columns and (unused_group := find_group_column(table, exclude=label_columns, for_holdout=True)):
        notes.append(
            f'Rows with the same "{unused_group}" may be in different parts. '
            f"To prevent that, pass {format_parameter('group', unused_group)}."
        )

    group_axes = [build_group_axis(table, pool) for pool in group_pools]
    dataset = Dataset(np.arange(len(table)), axes + group_axes, weights, labels)
    is_valid = np.ones(len(table), bool)
    warnings = []
    for axis in axes:
        if len(invalid_rows := np.unique(axis.entry_rows[axis.entry_items == INVALID_ITEM])):
            reason = _INVALID_REASONS.get(axis.kind, "nothing to compare")
            is_valid[invalid_rows] = False
            if not is_valid.any():
                raise TabmendError(
                    f'there is {reason} in "{axis.name}". '
                    f"Check the column, or name another with {format_parameter('on')}."
                )
            warnings.append(describe_invalid_rows(table, invalid_rows, reason))
    return PreparedDataset(
        dataset=dataset if is_valid.all() else dataset.select_rows(is_valid),
        notes=notes,
        warnings=warnings,
        config=config,
        candidate_columns=candidate_columns,
    )


def describe_invalid_rows(table: SourceTable, row_indices: np.ndarray, reason: str) -> str:
    locations = format_list(map(table.format_row_location, row_indices.tolist()), _MAX_LISTED_ROWS)
    return f"{format_count(len(row_indices), 'invalid row')}, with {reason}: {locations}."


def _find_paired_id_columns(table: SourceTable, config: SimilarityConfig) -> list[str]:
    """Return the columns of `config.on` if they are text columns that share ids. Ids are compared as groups."""
    names = table.find_columns(config.on, format_parameter("on"))
    if len(names) < 2 or config.similarity != "auto":
        return []
    for name in names:
        sample = sample_texts(table, name)
        if not sample or detect_text_kind(name, sample, True):
            return []
    return names if len(pool_columns(table, names)) == 1 else []


def _resolve_group_columns(table: SourceTable, config: SimilarityConfig, label_columns: Sequence[str]) -> list[str]:
    """By default only a subject id is a group. Articles or targets would chain most molecules into one cluster."""
    if config.group:
        names = [name for name in config.group if not is_grouping_disabled(name, table)]
        return table.find_columns(names, format_parameter("group"))
    subject_column = find_subject_column(table, exclude=label_columns)
    return [] if subject_column is None else [subject_column]
