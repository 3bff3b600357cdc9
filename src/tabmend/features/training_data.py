"""Loading the inputs of a file together with its targets, groups and split."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tabmend.core.parameters import format_parameter
from tabmend.features.input_selection import MIN_GROUP_COUNT
from tabmend.features.label_file import LabelFile
from tabmend.features.labels import ClassLabels
from tabmend.features.loading import LoadedTable, load_table
from tabmend.features.numeric_targets import NumericTargets, is_numeric_target
from tabmend.features.split_assignment import SplitAssignment
from tabmend.tables.groups import describe_group_column, encode_groups, find_group_column, is_grouping_disabled
from tabmend.tables.io.batches import BatchReader
from tabmend.tables.kinds import ColumnKind, match_column_names
from tabmend.tables.layouts.options import LayoutOptions


@dataclass(frozen=True)
class TrainingData:
    table: LoadedTable
    labels: ClassLabels | None
    numeric_targets: NumericTargets | None
    groups: np.ndarray
    group_column: str | None
    assignment: SplitAssignment | None
    notes: list[str]


def load_training_data(
    reader: BatchReader,
    targets: Sequence[str],
    option: str,
    group: str | None,
    ignore: Sequence[str],
    long: Sequence[str] | None,
    label_file: LabelFile | None = None,
    layout: LayoutOptions | None = None,
    is_supervised: bool = False,
) -> TrainingData:
    """Load a table with its `targets` and its `group` column, which are never inputs. Errors call the targets `option`.

    A `group` of None is detected. With `is_supervised`, targets may be numeric, and a split column is used.
    """
    header = reader.header_source
    target_header = header if label_file is None else label_file.source
    target_names = target_header.find_columns(targets, option)
    group_column = None
    is_group_in_label_file = False
    if group is not None and not is_grouping_disabled(group, header):
        is_group_in_label_file = label_file is not None and match_column_names([group], header.column_names) == [None]
        group_header = target_header if is_group_in_label_file else header
        group_column = group_header.find_column(group, format_parameter("group"))

    requested_names = [*target_names, group_column, label_file.key if label_file else None]
    if label_file is not None and reader.options.header_row == 0:
        # Without headers, columns are named by position, so a name in one file does not identify a column of the other.
        requested_names = [] if is_group_in_label_file else [group_column]
    matches = match_column_names(list(filter(None, requested_names)), header.column_names)
    table = load_table(reader, list(dict.fromkeys(filter(None, matches))), ignore, long, layout)
    notes = list(table.notes)

    target_source = table.metadata if label_file is None else label_file.source
    numeric_names = [name for name in target_names if is_supervised and is_numeric_target(target_source, name)]
    class_names = [name for name in target_names if name not in numeric_names]
    kinds = dict.fromkeys(numeric_names, ColumnKind.NUMBER)
    if label_file is None:
        frame = table.metadata.to_frame(target_names, kinds)
    else:
        joined_names = [*target_names, group_column] if group_column and is_group_in_label_file else target_names
        frame, join_note = label_file.join_columns(table.metadata, joined_names, kinds)
        notes.append(join_note)
    with target_header.locate_errors():
        labels = ClassLabels.infer(frame[class_names], option) if class_names else None
        numeric_targets = NumericTargets.infer(frame[numeric_names]) if numeric_names else None
    assignment = None
    if is_supervised and table.split_column:
        assignment = SplitAssignment.from_source(table.metadata, table.split_column)

    if group is None:
        group_column = table.group_column
    if group_column is None:
        groups = np.arange(len(table.dataset))
        if group is None and is_supervised:
            notes += _describe_unused_group(reader, [*target_names, *table.dataset.chemistry.source_column_names])
    else:
        if not is_group_in_label_file:
            frame = table.metadata.to_frame([group_column], {group_column: ColumnKind.TEXT})
        groups = encode_groups(frame[group_column])
        blank_mask = frame[group_column].isna().to_numpy()[table.dataset.record_indices]
        notes.append(describe_group_column(group_column, blank_mask))
    return TrainingData(
        table=table,
        labels=labels,
        numeric_targets=numeric_targets,
        groups=groups,
        group_column=group_column,
        assignment=assignment,
        notes=notes,
    )


def _describe_unused_group(reader: BatchReader, exclude: Sequence[str]) -> list[str]:
    """Return a warning if the table has a column of publications or sites with too few groups to hold some out."""
    name = find_group_column(reader.scan.sample, exclude=exclude)
    if name is None:
        return []
    return [
        f'"{name}" has too few groups for grouped cross-validation, so the score does not apply to a new group. '
        f"Provide more groups or, with at least {MIN_GROUP_COUNT}, pass {format_parameter('group', name)}."
    ]
