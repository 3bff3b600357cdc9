"""The result of a split, with its notes and warnings."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from tabmend.core.text import format_count
from tabmend.splits.auditing.assignment import normalize_part_name
from tabmend.splits.dataset import Dataset
from tabmend.splits.duplicates import describe_conflicts, find_label_conflicts
from tabmend.splits.inputs.preparation import PreparedDataset
from tabmend.splits.partition.separator import REMOVED
from tabmend.splits.parts import OUTPUT_COLUMNS, Parts, format_percentages
from tabmend.splits.proportions import build_label_table, build_size_table, describe_worst_label
from tabmend.tables.kinds import match_column_names
from tabmend.tables.source import SourceTable

# A larger deviation gives a warning.
_SIZE_WARNING_ERROR = 0.005
_LABEL_WARNING_ERROR = 0.015
_LABEL_WARNING_RELATIVE_ERROR = 0.2


@dataclass(frozen=True, eq=False, kw_only=True)
class SplitResult:
    columns: pd.DataFrame  # `split` and `cluster`, for every row of the table.
    sizes: pd.DataFrame
    labels: pd.DataFrame
    threshold: float
    mean_nearest: dict[str, float]  # By held-out part. Empty unless the split has a target similarity or is temporal.
    notes: list[str]
    warnings: list[str]
    is_extension: bool = False

    def get_part_mask(self, part_name: str) -> np.ndarray:
        """Return a mask of the rows in a part, under any spelling of its name."""
        spellings = [text for text in self.columns.split.unique() if normalize_part_name(text) == part_name]
        return self.columns.split.isin(spellings).to_numpy()

    def append_columns(self, table: SourceTable) -> SourceTable:
        """Return `table` with the output columns. An extension updates existing columns, and keeps the old parts."""
        split_column, cluster_column = find_output_columns(table)
        if not self.is_extension or split_column is None:
            return table.with_columns(self.columns)
        is_changed = self.columns.split != table.get_stripped_texts(split_column)
        updated = table.with_values({split_column: self.columns.split[is_changed]})
        clusters = self.columns[["cluster"]]
        if cluster_column is None:
            return updated.with_columns(clusters)
        cluster_table = table.select_columns([]).with_columns(clusters.set_axis([cluster_column], axis=1))
        return replace(table, columns=updated.columns | cluster_table.columns)


@dataclass(frozen=True, eq=False, kw_only=True)
class PartAssignment:
    """The output of a split method. `row_parts` and `row_clusters` are REMOVED for the rows of `dataset` in no part."""

    dataset: Dataset
    parts: Parts
    row_parts: np.ndarray
    row_clusters: np.ndarray
    threshold: float
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    mean_nearest: dict[str, float] = field(default_factory=dict)
    # None if the method reports its leakage itself.
    leakage_template: str | None = "This split leaks: it divides {clusters} between parts."


def find_output_columns(table: SourceTable) -> list[str | None]:
    """Return the names of the table's existing `split` and `cluster` columns, or None for an absent one."""
    return match_column_names(OUTPUT_COLUMNS, table.column_names)


def build_split_result(
    table: SourceTable, prepared: PreparedDataset, assignment: PartAssignment, part_texts: np.ndarray
) -> SplitResult:
    """Measure `assignment`. `part_texts` is the column `split` for every row of `table`."""
    parts = assignment.parts
    keep_mask = assignment.row_parts != REMOVED
    dataset = assignment.dataset if keep_mask.all() else assignment.dataset.select_rows(keep_mask)
    row_parts = assignment.row_parts[keep_mask]
    row_clusters = assignment.row_clusters[keep_mask]
    cluster_column = pd.array(np.full(len(table), None), "Int64")
    cluster_column[dataset.row_indices] = row_clusters
    notes = [*table.notes, *prepared.notes, *assignment.notes]
    conflict_warnings = describe_conflicts(find_label_conflicts(table, prepared.dataset))
    warnings = [*prepared.warnings, *conflict_warnings, *assignment.warnings]

    cluster_sizes = np.bincount(row_clusters)
    notes.append(
        f"Found {format_count(len(cluster_sizes), 'cluster')}; "
        f"the largest has {format_count(int(cluster_sizes.max()), 'row')}."
    )
    # The guarantee is verified on the result, whichever method produced it.
    parts_per_cluster = np.bincount(np.unique(row_clusters * len(parts) + row_parts) // len(parts))
    divided_count = int((parts_per_cluster > 1).sum())
    if divided_count and assignment.leakage_template:
        warnings.append(assignment.leakage_template.format(clusters=format_count(divided_count, "cluster")))
    if not divided_count and dataset.similarity_axes:
        notes.append(f"No two rows in different parts have a similarity above {assignment.threshold:g}.")

    size_table = build_size_table(dataset, row_parts, parts)
    label_table = build_label_table(dataset, row_parts, parts)
    return SplitResult(
        columns=pd.DataFrame({"split": part_texts, "cluster": cluster_column}),
        sizes=size_table,
        labels=label_table,
        threshold=assignment.threshold,
        mean_nearest=assignment.mean_nearest,
        notes=notes,
        warnings=warnings + _describe_imbalance(size_table, label_table),
    )


def _describe_imbalance(sizes: pd.DataFrame, labels: pd.DataFrame) -> list[str]:
    warnings = []
    if sizes.error.abs().max() > max(_SIZE_WARNING_ERROR, 0.99 / sizes.rows.sum()):  # Less than one row is no error.
        actual = format_percentages(sizes.share.to_numpy())
        warnings.append(f"The sizes are {actual}, not the requested {format_percentages(sizes.asked.to_numpy())}.")
    minority_prevalence = np.minimum(labels.overall, 1 - labels.overall)
    tolerance = np.minimum(_LABEL_WARNING_ERROR, _LABEL_WARNING_RELATIVE_ERROR * minority_prevalence)
    is_balanced = (labels.prevalence - labels.overall).abs() <= tolerance
    if not is_balanced.all():
        warnings.append(f"The labels are not fully balanced: {describe_worst_label(labels[~is_balanced])}.")
    return warnings
