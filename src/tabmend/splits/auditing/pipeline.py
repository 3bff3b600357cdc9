"""The pipeline of an audit: read the split, measure its leakage and balance, and run the optional analyses."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count, format_list
from tabmend.splits.auditing.assignment import find_split_column, read_parts
from tabmend.splits.auditing.comparison import compare_methods, summarize_split
from tabmend.splits.auditing.leakage import MAX_EXACT_ROWS, Leakage, measure_leakage
from tabmend.splits.auditing.result import Audit
from tabmend.splits.clusters import Clustering
from tabmend.splits.dataset import Dataset, EntityAxis
from tabmend.splits.duplicates import describe_conflicts, find_label_conflicts
from tabmend.splits.graph_method import split_by_graph
from tabmend.splits.inputs.detection import TEXT_KINDS
from tabmend.splits.inputs.labels import read_binary_labels
from tabmend.splits.inputs.preparation import PreparedDataset, prepare_dataset
from tabmend.splits.inputs.reference import compute_reference_similarities
from tabmend.splits.options import Execution, SimilarityConfig
from tabmend.splits.partition.packing import compute_part_fractions
from tabmend.splits.partition.separator import REMOVED
from tabmend.splits.parts import OUTPUT_COLUMNS, TRAIN, Parts
from tabmend.splits.proportions import build_label_table, build_size_table
from tabmend.splits.target_similarity import KS_TOLERANCE, MEAN_TOLERANCE, compute_ks_distance, get_compared_axis
from tabmend.tables.source import SourceTable
lazy from tabmend.splits.auditing.evaluation import aggregate_scores, average_over_seeds, evaluate_models

_WORST_PAIR_COUNT = 20


def audit_table(
    table: SourceTable,
    split: str | np.ndarray | None,
    config: SimilarityConfig,
    execution: Execution,
    *,
    labels: Sequence[str] = (),
    pairs: SourceTable | None = None,
    like: SourceTable | None = None,
    ratios: Sequence[float] | None = None,
    with_models: bool = False,
    with_methods: bool = False,
) -> Audit:
    """Audit `split`, which is a column name, the text of each row's part, or None to detect the column."""
    if split is None:
        split = find_split_column(table)
    if split is None and not with_methods:
        raise TabmendError(
            f"no column holds a split. Name it with {format_parameter('split')}, "
            f"or pass {format_parameter('compare', True)}."
        )
    ignored_columns = [*config.ignore, *(name for name in OUTPUT_COLUMNS if name in table.column_names)]
    if isinstance(split, str):
        split_column = table.find_column(split, format_parameter("split"))
        ignored_columns.append(split_column)
        split = table.get_stripped_texts(split_column)
    existing_split = None if split is None else read_parts(split, ratios)
    prepared = _prepare_with_labels(table, replace(config, ignore=ignored_columns), labels, pairs, execution)
    dataset = prepared.dataset
    threshold = config.effective_threshold
    notes = [*table.notes, *prepared.notes]

    if existing_split is None:
        parts = Parts.from_options(ratios)
        row_parts, _ = split_by_graph(Clustering(dataset, threshold, execution), parts, execution)
        notes.append("The table holds no split, so the default split was audited.")
    else:
        table_parts, parts = existing_split
        row_parts = table_parts[dataset.row_indices]
        for part, name in enumerate(parts.names):
            if part not in row_parts:
                raise TabmendError(f'the part "{name}" has no row that can be compared. Check its rows.')
        if (is_unassigned := row_parts == REMOVED).any():
            notes.append(f"Skipped {format_count(is_unassigned.sum(), 'row')} in no part.")
            dataset = dataset.select_rows(~is_unassigned)
            row_parts = row_parts[~is_unassigned]
    if len(dataset) > MAX_EXACT_ROWS:
        notes.append(f"L and mean similarities are estimated from up to {MAX_EXACT_ROWS:,} rows. The rest is exact.")

    conflicts = find_label_conflicts(table, dataset)
    warnings = prepared.warnings + describe_conflicts(conflicts)
    leakage = measure_leakage(dataset, row_parts, parts, execution)
    audit = Audit(
        threshold=threshold,
        leakage=leakage.to_frame(threshold),
        L=leakage.cross_part_fraction,
        sizes=build_size_table(dataset, row_parts, parts),
        labels=build_label_table(dataset, row_parts, parts),
        worst_pairs=_find_worst_pairs(table, dataset, row_parts, parts, leakage),
        conflicts=conflicts,
        nearest=[comparison.nearest.similarity for comparison in leakage.comparisons],
        notes=notes,
        warnings=warnings,
    )
    if like is not None:
        axis = get_compared_axis(prepared.dataset, "like")
        like_nearest, like_warnings = compute_reference_similarities(table, prepared, axis, like, execution)
        audit.warnings.extend(like_warnings)
        audit = replace(audit, like=_compare_with_reference(leakage, parts, like_nearest), like_nearest=like_nearest)
    if with_models:
        scores, by_similarity = evaluate_models(dataset, row_parts, parts, execution)
        if unscored := [label.name for label in dataset.labels if label.name not in set(scores.label)]:
            audit.warnings.append(f"Not scored, because a part has only one of their values: {format_list(unscored)}.")
        audit = replace(
            audit, scores=aggregate_scores(scores), label_scores=average_over_seeds(scores), by_similarity=by_similarity
        )
    if with_methods:
        fractions = parts.fractions
        if not np.isfinite(fractions).all():
            fractions = compute_part_fractions(row_parts, dataset.weights, len(parts))
        comparison, method_warnings = compare_methods(dataset, Parts(parts.names, fractions), threshold, execution)
        audit.warnings.extend(method_warnings)
        records = comparison.to_dict("records")
        if existing_split is not None:
            records.append({"method": "this split", **summarize_split(dataset, row_parts, parts, leakage, threshold)})
        audit = replace(audit, comparison=pd.DataFrame(records))
    return audit


def _prepare_with_labels(
    table: SourceTable,
    config: SimilarityConfig,
    label_columns: Sequence[str],
    pairs: SourceTable | None,
    execution: Execution,
) -> PreparedDataset:
    """Beside molecules and sequences no other column is a feature, so binary columns are the default labels."""
    label_columns = table.find_columns(label_columns, format_parameter("labels"))
    prepared = prepare_dataset(table, config, label_columns, pairs, execution)
    dataset = prepared.dataset
    if label_columns or dataset.axes[0].kind not in TEXT_KINDS:
        return prepared
    ignored_columns = table.find_columns(config.ignore, format_parameter("ignore"))
    labels = read_binary_labels(table, [name for name in table.column_names if name not in ignored_columns])
    if not labels:
        return prepared
    dataset = replace(dataset, labels=[label.select_rows(dataset.row_indices) for label in labels])
    note = f"Used the columns of 0 and 1 as labels: {format_list(label.name for label in labels)}."
    return replace(prepared, dataset=dataset, notes=[*prepared.notes, note])


def _compare_with_reference(leakage: Leakage, parts: Parts, like_nearest: np.ndarray) -> pd.DataFrame:
    """Return whether each part that is held out from training is easier or harder than the rows of `like`."""
    like_mean = like_nearest.mean()
    records = []
    for comparison in leakage.comparisons:
        if comparison.axis.is_group or not (parts.are_folds or comparison.reference_name == TRAIN):
            continue
        mean = comparison.nearest.similarity.mean()
        ks_distance = compute_ks_distance(comparison.nearest.similarity, like_nearest)
        if ks_distance <= KS_TOLERANCE or abs(mean - like_mean) <= MEAN_TOLERANCE:
            verdict = "as hard"
        else:
            verdict = "easier" if mean > like_mean else "harder"
        records.append((comparison.part_name, mean, like_mean, ks_distance, verdict))
    return pd.DataFrame(records, columns=["part", "mean_nearest", "like_mean_nearest", "ks", "verdict"])


def _find_worst_pairs(
    table: SourceTable, dataset: Dataset, row_parts: np.ndarray, parts: Parts, leakage: Leakage
) -> pd.DataFrame:
    def describe_entry(axis: EntityAxis, entry: int) -> tuple[str, str, str]:
        row = axis.entry_rows[entry]
        location = table.format_row_location(dataset.row_indices[row])
        return parts.names[row_parts[row]], location, "" if axis.texts is None else axis.texts[entry]

    records: dict[frozenset[int], tuple] = {}  # Keyed by the two entries, since two folds both find the same pair.
    for comparison in leakage.comparisons:
        axis = comparison.axis
        similarity, query_entries, reference_entries = comparison.nearest
        # One row for each item, since duplicates would fill the whole list.
        distinct_indices = np.unique(axis.entry_items[query_entries], return_index=True)[1]
        for index in distinct_indices[np.argsort(-similarity[distinct_indices], kind="stable")[:_WORST_PAIR_COUNT]]:
            if similarity[index] > 0:
                query = query_entries[index]
                reference = reference_entries[index]
                record = (similarity[index], *describe_entry(axis, query), *describe_entry(axis, reference))
                records.setdefault(frozenset((query, reference)), record)
    columns = ["similarity", "part", "place", "value", "other_part", "other_place", "other_value"]
    return pd.DataFrame(sorted(records.values(), key=lambda record: -record[0])[:_WORST_PAIR_COUNT], columns=columns)
