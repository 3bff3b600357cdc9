"""All-pairs and k-nearest-neighbor searches, in shards that run on threads, processes or Dask.

The shards depend only on the input, so the result is the same wherever they run.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tabmend.core.errors import ParameterError
from tabmend.splits.dataset import EntityAxis
from tabmend.splits.options import Execution
from tabmend.splits.shards import map_shards
from tabmend.splits.similarity.space import BLOCK_SIZE, Neighbors, Pairs, SimilaritySpace
from tabmend.splits.union_find import merge_pairs

MAX_PAIRS = 50_000_000  # About 3 GB. Only discarding needs the list of all pairs.
THRESHOLD_LEVELS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99, 0.999)
_MAX_SPANNING_SHARDS = 64


class NearestEntries(NamedTuple):
    """For each query row: its highest similarity to a reference row, and the two entries of the axis that have it."""

    similarity: np.ndarray
    query_entries: np.ndarray
    reference_entries: np.ndarray


def find_all_pairs(space: SimilaritySpace, threshold: float, execution: Execution) -> Pairs:
    """Return every pair of items above `threshold`."""
    block_starts = range(0, len(space), BLOCK_SIZE)
    batches = map_shards("Listing pairs", _find_block_pairs, block_starts, execution, space, threshold)
    return _collect_pairs(batches, threshold)


def find_spanning_pairs(space: SimilaritySpace, threshold: float, execution: Execution) -> Pairs:
    """Return spanning forests of the pairs above `threshold`, and of those above each higher THRESHOLD_LEVELS.

    That is a few pairs per item, with the same components as all pairs. The higher levels give a threshold at which
    oversized clusters would fit, without another search.
    """
    block_starts = range(0, len(space), BLOCK_SIZE)
    shard_count = min(_MAX_SPANNING_SHARDS, len(block_starts))
    shards = [block_starts[shard::shard_count] for shard in range(shard_count)]
    thresholds = np.array([threshold, *list_thresholds_above(threshold)])
    batches = map_shards(
        "Finding similar pairs",
        _find_shard_forests,
        shards,
        execution,
        space,
        thresholds,
        use_threads=space.releases_gil,
    )
    return Pairs.concatenate(list(batches))


def list_thresholds_above(threshold: float) -> list[float]:
    return [level for level in THRESHOLD_LEVELS if level > threshold]


def find_nearest_items(space: SimilaritySpace, queries: SimilaritySpace, k: int, execution: Execution) -> Neighbors:
    """Return each query's k nearest items of `space`."""
    query_groups = np.ones(len(queries), np.int32)
    item_groups = np.zeros(len(space), np.int32)
    return _find_neighbors(space, queries, k, 0.0, query_groups, item_groups, execution)


def find_nearest_entries(
    axis: EntityAxis, query_rows: np.ndarray, reference_rows: np.ndarray, execution: Execution
) -> NearestEntries:
    queries = axis.select_rows(query_rows)
    references = axis.select_rows(reference_rows)
    neighbors = find_nearest_items(references.space, queries.space, 1, execution)
    nearest_items = neighbors.items[queries.entry_items, 0]
    similarity = neighbors.similarity[queries.entry_items, 0]
    best_columns = similarity.reshape(axis.column_count, -1).argmax(axis=0)
    best_entries = best_columns * len(query_rows) + np.arange(len(query_rows))
    return NearestEntries(
        similarity=similarity[best_entries],
        query_entries=axis.get_entries(query_rows)[best_entries],
        reference_entries=axis.get_entries(reference_rows)[references.first_entries[nearest_items[best_entries]]],
    )


def find_nearest_in_other_groups(
    space: SimilaritySpace, item_groups: np.ndarray, k: int, min_similarity: float, execution: Execution
) -> Neighbors:
    """Return each item's k nearest items above `min_similarity` that are outside its own group."""
    item_groups = item_groups.astype(np.int32)
    return _find_neighbors(space, space, k, min_similarity, item_groups, item_groups, execution)


def _find_neighbors(
    space: SimilaritySpace,
    queries: SimilaritySpace,
    k: int,
    min_similarity: float,
    query_groups: np.ndarray,
    item_groups: np.ndarray,
    execution: Execution,
) -> Neighbors:
    block_starts = range(0, len(queries), BLOCK_SIZE)
    shared_args = (space, queries, k, min_similarity, query_groups, item_groups)
    blocks = map_shards(
        "Finding neighbours",
        _find_block_neighbors,
        block_starts,
        execution,
        *shared_args,
        use_threads=space.releases_gil,
    )
    return Neighbors(*map(np.concatenate, zip(*blocks, strict=True)))


def _find_block_neighbors(
    start: int,
    space: SimilaritySpace,
    queries: SimilaritySpace,
    k: int,
    min_similarity: float,
    query_groups: np.ndarray,
    item_groups: np.ndarray,
) -> Neighbors:
    block_groups = query_groups[start : start + BLOCK_SIZE]
    return space.find_nearest(queries.get_block(start), k, min_similarity, block_groups, item_groups)


def _find_block_pairs(start: int, space: SimilaritySpace, threshold: float) -> Pairs:
    return _collect_pairs(space.iter_pairs(start, threshold), threshold)


def _collect_pairs(batches: Iterable[Pairs], threshold: float) -> Pairs:
    """Concatenate `batches`, and raise as soon as they exceed MAX_PAIRS."""
    collected = []
    pair_count = 0
    for batch in batches:
        collected.append(batch)
        pair_count += len(batch.first)
        if pair_count > MAX_PAIRS:
            raise ParameterError("threshold", threshold, f"high enough that at most {MAX_PAIRS:,} pairs exceed it")
    return Pairs.concatenate(collected)


def _find_shard_forests(block_starts: range, space: SimilaritySpace, thresholds: np.ndarray) -> Pairs:
    parents = np.tile(np.arange(len(space), dtype=np.int32), (len(thresholds), 1))
    batches = (batch for start in block_starts for batch in space.iter_connecting_pairs(start, float(thresholds[0])))
    return Pairs.concatenate([batch.select_pairs(merge_pairs(parents, thresholds, *batch)) for batch in batches])
