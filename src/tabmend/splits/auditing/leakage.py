"""Similarity across parts: exact nearest neighbors, and sums over all pairs, which are sampled in large tables."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tabmend.core.seeds import create_rng
from tabmend.splits.dataset import Dataset, EntityAxis
from tabmend.splits.options import Execution
from tabmend.splits.parts import TEST, TRAIN, VAL, Parts
from tabmend.splits.search import NearestEntries, find_nearest_entries

MAX_EXACT_ROWS = 12_000  # In a larger table, sums over all pairs are estimated from a sample of this size.


@dataclass(frozen=True, eq=False, kw_only=True)
class PartComparison:
    """The similarity of one held-out part to the rows that it is held out from, on one axis."""

    axis: EntityAxis
    part_name: str
    reference_name: str
    nearest: NearestEntries
    mean_similarity: float  # Over all pairs, not only the nearest.


@dataclass(frozen=True, eq=False)
class Leakage:
    comparisons: list[PartComparison]  # Test against train comes first.
    cross_part_fraction: float  # DataSAIL's L: the fraction of the similarity matrix's sum that is across parts.

    def to_frame(self, threshold: float) -> pd.DataFrame:
        records = []
        for comparison in self.comparisons:
            similarity = comparison.nearest.similarity
            records.append(
                {
                    "by": comparison.axis.name,
                    "part": comparison.part_name,
                    "against": comparison.reference_name,
                    "rows": len(similarity),
                    "leaking": int((similarity > threshold).sum()),
                    "leakage": (similarity > threshold).mean(),
                    "mean_nearest": similarity.mean(),
                    "max_nearest": similarity.max(),
                    "mean_similarity": comparison.mean_similarity,
                }
            )
        return pd.DataFrame(records)


def list_held_out_parts(parts: Parts) -> list[tuple[int, list[int]]]:
    """Return (held-out part, the parts it is compared with) as indices, with test against train first."""
    indices = {name: index for index, name in enumerate(parts.names)}
    if parts.are_folds:
        return [(fold, [other for other in indices.values() if other != fold]) for fold in indices.values()]
    test_first = sorted(parts.names, key=lambda name: name != TEST)
    held_out_parts = [(indices[name], [indices[TRAIN]]) for name in test_first if name != TRAIN]
    if TEST in indices and VAL in indices:
        held_out_parts.append((indices[TEST], [indices[VAL]]))
    return held_out_parts


def measure_leakage(dataset: Dataset, row_parts: np.ndarray, parts: Parts, execution: Execution) -> Leakage:
    rows_by_part = [np.flatnonzero(row_parts == part) for part in range(len(parts))]
    sums_by_axis = [compute_similarity_sums(axis, rows_by_part, execution) for axis in dataset.axes]
    comparisons = []
    for axis, sums in zip(dataset.axes, sums_by_axis, strict=True):
        for part, reference_parts in list_held_out_parts(parts):
            rows = rows_by_part[part]
            reference_rows = np.flatnonzero(np.isin(row_parts, reference_parts))
            comparison = PartComparison(
                axis=axis,
                part_name=parts.names[part],
                reference_name="other folds" if parts.are_folds else parts.names[reference_parts[0]],
                nearest=find_nearest_entries(axis, rows, reference_rows, execution),
                mean_similarity=sums[part, reference_parts].sum() / len(rows) / len(reference_rows),
            )
            comparisons.append(comparison)
    return Leakage(comparisons, 1 - np.trace(sums_by_axis[0]) / sums_by_axis[0].sum())


def compute_similarity_sums(axis: EntityAxis, row_sets: list[np.ndarray], execution: Execution) -> np.ndarray:
    """Return the similarity summed over all pairs of rows of each two `row_sets`, including each row with itself."""
    sizes = np.array([len(rows) for rows in row_sets])
    if sizes.sum() > MAX_EXACT_ROWS:
        rng = create_rng(execution.seed, "pair sums")
        row_sets = [rng.permutation(rows)[: MAX_EXACT_ROWS // len(row_sets)] for rows in row_sets]
    sample_sizes = np.array([len(rows) for rows in row_sets])
    counts = np.column_stack([np.bincount(axis.entry_items[rows], minlength=len(axis.space)) for rows in row_sets])
    items = np.flatnonzero(counts.any(axis=1))
    space = axis.space.select_items(items)
    counts = counts[items].astype(float)
    sums = np.zeros((len(row_sets), len(row_sets)))
    for row_start, row_block in space.iter_blocks():
        row_counts = counts[row_start : row_start + len(row_block)]
        for column_start, column_block in space.iter_blocks(row_start):
            column_counts = counts[column_start : column_start + len(column_block)]
            block_sums = row_counts.T @ row_block.compute_similarities(column_block) @ column_counts
            sums += block_sums if row_start == column_start else block_sums + block_sums.T
    # Only pairs of two different rows are scaled up, because a sample overrepresents the diagonal.
    pair_counts = np.outer(sizes, sizes) - np.diag(sizes)
    sampled_pair_counts = np.outer(sample_sizes, sample_sizes) - np.diag(sample_sizes)
    return (sums - np.diag(sample_sizes)) * (pair_counts / np.maximum(sampled_pair_counts, 1)) + np.diag(sizes)


def compute_mean_similarity(axis: EntityAxis, rows: np.ndarray, execution: Execution) -> float:
    """Return the mean over all pairs of two different `rows`."""
    off_diagonal_sum = compute_similarity_sums(axis, [rows], execution)[0, 0] - len(rows)
    return float(off_diagonal_sum) / max(len(rows) * (len(rows) - 1), 1)
