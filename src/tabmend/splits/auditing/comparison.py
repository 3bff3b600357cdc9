"""Running every split method on one dataset, and comparing their leakage, balance and run time."""

import time
from collections.abc import Iterator

import numpy as np
import pandas as pd

from tabmend.core.errors import TabmendError
from tabmend.splits.auditing.leakage import Leakage, compute_mean_similarity, measure_leakage
from tabmend.splits.baselines.anchors import choose_anchors
from tabmend.splits.baselines.datasail_process import is_datasail_configured
from tabmend.splits.baselines.methods import split_by_baseline
from tabmend.splits.baselines.subsample import split_by_subsample
from tabmend.splits.clusters import Clustering
from tabmend.splits.dataset import Dataset
from tabmend.splits.graph_method import split_by_graph
from tabmend.splits.options import Execution, Method, SubsampleConfig
from tabmend.splits.parts import Parts
from tabmend.splits.proportions import build_label_table, build_size_table

# With more rows, these samplers would dominate the run time.
_MAX_KMEANS_ROWS = 20_000
_MAX_MAXMIN_ROWS = 100_000


def compare_methods(
    dataset: Dataset, parts: Parts, threshold: float, execution: Execution
) -> tuple[pd.DataFrame, list[str]]:
    """Return one row for each method, and a warning for each that failed. Times exclude reading and fingerprinting."""
    records = []
    warnings = []
    overall_similarity = compute_mean_similarity(dataset.axes[0], np.arange(len(dataset)), execution)
    for name, method, config in _iter_applicable_methods(dataset):
        start_time = time.perf_counter()
        try:
            if method == "graph":
                row_parts, _ = split_by_graph(Clustering(dataset, threshold, execution), parts, execution)
            elif method == "subsample":
                anchors = choose_anchors(dataset, config, execution)
                row_parts = split_by_subsample(dataset, anchors, parts, threshold, config, execution)
            else:
                row_parts = split_by_baseline(method, dataset, parts, threshold, config, execution)
            if len(np.unique(row_parts)) < len(parts):
                raise TabmendError("it left a part empty.")
        except TabmendError as error:
            warnings.append(f'The method "{name}" gave no split: {error}')
            continue
        record = {"method": name, "seconds": time.perf_counter() - start_time}
        leakage = measure_leakage(dataset, row_parts, parts, execution)
        record |= summarize_split(dataset, row_parts, parts, leakage, threshold)
        if method == "subsample" and config.vote == "balanced":
            anchor_similarity = compute_mean_similarity(dataset.axes[0], anchors, execution)
            record["preservation"] = abs(overall_similarity - anchor_similarity)
        records.append(record)
    return pd.DataFrame(records), warnings


def summarize_split(
    dataset: Dataset, row_parts: np.ndarray, parts: Parts, leakage: Leakage, threshold: float
) -> dict[str, float]:
    """Return a split's main metrics. Similarities are those of the test part, or of all folds, on the first axis."""
    held_out = leakage.to_frame(threshold).head(len(parts) if parts.are_folds else 1)
    metrics = {
        name: np.average(held_out[name], weights=held_out.rows)
        for name in ("leakage", "mean_nearest", "mean_similarity")
    }
    metrics["L"] = leakage.cross_part_fraction
    metrics["size_error"] = build_size_table(dataset, row_parts, parts).error.abs().max()
    if len(label_table := build_label_table(dataset, row_parts, parts)):
        metrics |= {"dre": label_table.dre.mean(), "kl": label_table.kl.mean()}
    return metrics


def _iter_applicable_methods(dataset: Dataset) -> Iterator[tuple[str, Method, SubsampleConfig]]:
    """Yield (display name, method, configuration)."""
    default_config = SubsampleConfig()
    yield "graph", "graph", default_config
    yield "random", "random", default_config
    if any(axis.kind == "molecules" for axis in dataset.axes):
        yield "scaffold", "scaffold", default_config
    if not dataset.has_one_column:
        return
    if is_datasail_configured():
        yield "datasail", "datasail", default_config
    yield "subsample", "subsample", default_config
    yield "subsample, random anchors", "subsample", SubsampleConfig(sampler="random")
    if len(dataset) <= _MAX_MAXMIN_ROWS:
        yield "subsample, maxmin anchors", "subsample", SubsampleConfig(sampler="maxmin")
    if len(dataset) <= _MAX_KMEANS_ROWS:
        yield "subsample, kmeans anchors", "subsample", SubsampleConfig(sampler="kmeans")
    yield "subsample, majority vote", "subsample", SubsampleConfig(vote="majority")
    yield "subsample, weighted vote", "subsample", SubsampleConfig(vote="weighted")
    yield "subsample, closest vote", "subsample", SubsampleConfig(vote="closest")
