"""The pipeline of a split: prepare the table, dispatch to the requested method, and build the result."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tabmend.core.errors import ParameterError, TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count, format_list
from tabmend.splits.baselines.datasail_process import check_datasail
from tabmend.splits.baselines.methods import split_by_baseline
from tabmend.splits.clusters import Clustering
from tabmend.splits.dataset import Dataset
from tabmend.splits.extension import UNASSIGNED, extend_split, infer_target_fractions, read_existing_parts
from tabmend.splits.graph_method import ensure_clusters_fit, expand_to_all_rows, split_by_graph
from tabmend.splits.inputs.preparation import PreparedDataset, describe_invalid_rows, prepare_dataset
from tabmend.splits.inputs.reference import compute_reference_similarities
from tabmend.splits.options import Execution, SimilarityConfig
from tabmend.splits.partition.separator import REMOVED
from tabmend.splits.parts import BRIDGE, DISCARDED, INVALID, OUTPUT_COLUMNS, Parts
from tabmend.splits.request import SplitRequest
from tabmend.splits.result import PartAssignment, SplitResult, build_split_result, find_output_columns
from tabmend.splits.search import find_nearest_entries
from tabmend.splits.target_similarity import (
    SimilarityTarget,
    describe_nearest_similarity,
    get_compared_axis,
    list_feasible_thresholds,
    split_to_target,
)
from tabmend.splits.temporal import describe_time_overlap, describe_time_ranges, read_times, split_by_time
from tabmend.tables.source import SourceTable


def split_table(
    table: SourceTable,
    config: SimilarityConfig,
    stratify: Sequence[str],
    pairs: SourceTable | None,
    request: SplitRequest,
    execution: Execution,
) -> SplitResult:
    """Split `table`. This implements both `tabmend split` and `tabmend.split`."""
    if "datasail" in (request.method, request.subsample.anchor_method):
        check_datasail()
    with table.locate_errors():
        ignored_columns = list(config.ignore)
        if request.extend:
            ignored_columns += [name for name in find_output_columns(table) if name]
        elif "split" in table.column_names:
            raise TabmendError(
                'the table already has a column "split". '
                f"Rename or remove it, or pass {format_parameter('extend', True)}."
            )
        else:
            table.reject_existing_columns(OUTPUT_COLUMNS)
        if request.time is not None:
            ignored_columns.append(table.find_column(request.time, format_parameter("time")))
        config = replace(config, ignore=ignored_columns)
        prepared = prepare_dataset(table, config, stratify, pairs, execution, is_temporal=request.time is not None)
        return split_prepared(table, prepared, request, execution)


def split_prepared(
    table: SourceTable, prepared: PreparedDataset, request: SplitRequest, execution: Execution
) -> SplitResult:
    if request.extend:
        return replace(_extend_table(table, prepared, request, execution), is_extension=True)
    dataset = prepared.dataset
    parts = request.parts
    threshold = prepared.config.effective_threshold
    if len(dataset) < len(parts):
        raise TabmendError(f"{format_count(len(dataset), 'valid row')} cannot fill {len(parts)} parts. Add rows.")
    if request.time is not None:
        time_column = table.find_column(request.time, format_parameter("time"))
        assignment = _assign_by_time(table, time_column, dataset, parts, threshold, execution)
    elif request.nearest is not None or request.like is not None:
        assignment = _assign_by_target(table, prepared, request, execution)
    elif request.method == "graph":
        clustering = Clustering(dataset, threshold, execution)
        row_parts, row_clusters = split_by_graph(clustering, parts, execution, request.allow_discard)
        assignment = PartAssignment(
            dataset=dataset, parts=parts, row_parts=row_parts, row_clusters=row_clusters, threshold=threshold
        )
    else:
        assignment = PartAssignment(
            dataset=dataset,
            parts=parts,
            row_parts=split_by_baseline(request.method, dataset, parts, threshold, request.subsample, execution),
            row_clusters=Clustering(dataset, threshold, execution).label_rows(),
            threshold=threshold,
            leakage_template=f"This {request.method} split leaks: it divides {{clusters}} between parts.",
        )

    part_texts = np.full(len(table), INVALID, object)
    part_texts[assignment.dataset.row_indices] = np.array([*parts.names, DISCARDED], object)[assignment.row_parts]
    if (is_discarded := assignment.row_parts == REMOVED).any():
        locations = format_list(map(table.format_row_location, dataset.row_indices[is_discarded]))
        assignment.warnings.append(
            f"Discarded {is_discarded.sum():,} of {len(dataset):,} rows ({is_discarded.mean():.1%}): {locations}."
        )
    return build_split_result(table, prepared, assignment, part_texts)


def _assign_by_target(
    table: SourceTable, prepared: PreparedDataset, request: SplitRequest, execution: Execution
) -> PartAssignment:
    dataset = prepared.dataset
    parts = request.parts
    axis = get_compared_axis(dataset, "nearest" if request.like is None else "like")
    warnings: list[str] = []
    if request.like is None:
        target = SimilarityTarget.from_mean(request.nearest or 0)
    else:
        similarities, warnings = compute_reference_similarities(table, prepared, axis, request.like, execution)
        target = SimilarityTarget(similarities, mean_only=False)
    clustering = Clustering(dataset, prepared.config.effective_threshold, execution)
    thresholds = list_feasible_thresholds(clustering, parts, may_raise=prepared.config.threshold is None)
    if not thresholds:
        clustering = ensure_clusters_fit(clustering, parts, execution, request.allow_discard)
        thresholds = [clustering.threshold]
    split = split_to_target(clustering, parts, target, thresholds, execution)
    if split.threshold > clustering.threshold:
        warnings.append(
            f"To reach the target similarity, the threshold was raised from {clustering.threshold:g} to "
            f"{split.threshold:g}. Rows above the new threshold, duplicates and groups still stay together."
        )
    return PartAssignment(
        dataset=dataset,
        parts=parts,
        row_parts=expand_to_all_rows(split.row_parts, clustering.dataset, dataset),
        row_clusters=expand_to_all_rows(split.row_clusters, clustering.dataset, dataset),
        threshold=split.threshold,
        notes=[describe_nearest_similarity(split, target)],
        warnings=warnings,
        mean_nearest=split.mean_nearest,
    )


def _assign_by_time(
    table: SourceTable, time_column: str, dataset: Dataset, parts: Parts, threshold: float, execution: Execution
) -> PartAssignment:
    times = read_times(table, time_column)[dataset.row_indices]
    warnings = []
    if (missing_mask := np.isnan(times)).any():
        warnings.append(describe_invalid_rows(table, dataset.row_indices[missing_mask], f'no "{time_column}"'))
        dataset = dataset.select_rows(~missing_mask)
        times = times[~missing_mask]
    row_parts = split_by_time(dataset, times, parts)
    notes = [describe_time_ranges(table.get_stripped_texts(time_column)[dataset.row_indices], times, row_parts, parts)]
    mean_nearest: dict[str, float] = {}
    for axis in dataset.similarity_axes:
        for name, held_out_rows, training_rows in parts.iter_evaluations(row_parts):
            similarity = find_nearest_entries(axis, held_out_rows, training_rows, execution).similarity
            mean_nearest.setdefault(name, float(similarity.mean()))
            is_leaking = similarity > threshold
            messages = warnings if is_leaking.any() else notes
            messages.append(
                f"Leakage: {is_leaking.sum():,} of {len(similarity):,} rows in {name} ({is_leaking.mean():.1%}) have a "
                f'training row above {threshold:g}, by "{axis.name}". '
                f"The mean nearest similarity is {similarity.mean():.2f}."
            )
    return PartAssignment(
        dataset=dataset,
        parts=parts,
        row_parts=row_parts,
        row_clusters=Clustering(dataset, threshold, execution).label_rows(),
        threshold=threshold,
        notes=notes,
        warnings=warnings + describe_time_overlap(times, row_parts, parts),
        mean_nearest=mean_nearest,
        leakage_template=None,
    )


def _extend_table(
    table: SourceTable, prepared: PreparedDataset, request: SplitRequest, execution: Execution
) -> SplitResult:
    split_column, _ = find_output_columns(table)
    if split_column is None:
        raise TabmendError(
            f'{format_parameter("extend")} needs the column "split" of an earlier split, left empty in the new rows.'
        )
    texts = table.get_stripped_texts(split_column)
    table_parts, parts = read_existing_parts(texts, request.ratios)
    if request.folds not in (None, len(parts)):
        raise ParameterError("folds", request.folds, f"omitted, because the split already has {len(parts)} parts")
    dataset = prepared.dataset.select_rows(table_parts[prepared.dataset.row_indices] != REMOVED)
    existing_parts = table_parts[dataset.row_indices]
    inferred_fractions = infer_target_fractions(dataset, existing_parts, parts)
    if request.ratios is None:
        parts = Parts(parts.names, inferred_fractions)
    threshold = prepared.config.effective_threshold
    row_parts, row_clusters = extend_split(dataset, existing_parts, parts, threshold, execution)

    # New rows use the existing rows' spelling of each part.
    spellings = np.array([*(texts[table_parts == part][0] for part in range(len(parts))), BRIDGE], object)
    part_texts = np.where(table_parts == UNASSIGNED, INVALID, texts)
    is_new = existing_parts == UNASSIGNED
    part_texts[dataset.row_indices[is_new]] = spellings[row_parts[is_new]]
    existing_count = int(np.sum(table_parts >= 0))
    assigned_count = int(np.sum(is_new & (row_parts != REMOVED)))
    note = (
        f"Kept the parts of {format_count(existing_count, 'row')}, "
        f"and assigned {format_count(assigned_count, 'new row')}."
    )
    warnings = []
    if len(bridge_rows := dataset.row_indices[row_parts == REMOVED]):
        locations = format_list(map(table.format_row_location, bridge_rows))
        warnings.append(
            f'Marked {format_count(len(bridge_rows), "new row")} as "{BRIDGE}", for connecting two parts: {locations}.'
        )
    assignment = PartAssignment(
        dataset=dataset,
        parts=parts,
        row_parts=row_parts,
        row_clusters=row_clusters,
        threshold=threshold,
        notes=[note],
        warnings=warnings,
        leakage_template=(
            "The existing rows leak: they divide {clusters} between parts. "
            "Pass the options of the original split, or split the table again."
        ),
    )
    return build_split_result(table, prepared, assignment, part_texts)
