"""The interface of a similarity measure, with default searches by blocked brute force."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from tabmend.core.kernels import jit_inline, jit_kernel

BLOCK_SIZE = 2048  # Items compared at a time, which bounds a search's memory however many pairs it finds.
DECIMALS = 12  # Sums of floats are rounded, so that rounding error cannot lift a pair at the threshold above it.


class Pairs(NamedTuple):
    """Pairs of item indices and their similarities, as three arrays of equal length."""

    first: np.ndarray
    second: np.ndarray
    similarity: np.ndarray

    @classmethod
    def concatenate(cls, batches: list[Pairs]) -> Pairs:
        empty = cls(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))
        return cls(*map(np.concatenate, zip(empty, *batches, strict=True)))

    def select_pairs(self, mask: np.ndarray) -> Pairs:
        return Pairs(self.first[mask], self.second[mask], self.similarity[mask])


class Neighbors(NamedTuple):
    """Each query's nearest items by descending similarity, shape (queries, k). Unused slots hold the item -1."""

    items: np.ndarray
    similarity: np.ndarray

    @classmethod
    def create_empty(cls, query_count: int, k: int, min_similarity: float) -> Neighbors:
        return cls(np.full((query_count, k), -1, np.int32), np.full((query_count, k), float(min_similarity)))


class SimilaritySpace(ABC):
    """A sequence of items with a symmetric similarity in [0, 1]."""

    releases_gil = True  # If False, searches run in processes instead of threads.

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def select_items(self, items: np.ndarray) -> Self:
        """Return the subspace of the item indices `items`, in that order."""

    @abstractmethod
    def compute_similarities(self, other: Self) -> np.ndarray:
        """Return the dense similarity matrix, shape (len(self), len(other))."""

    @abstractmethod
    def build_features(self) -> Any:
        """Return a dense or sparse feature matrix with one row for each item, for models and for k-means."""

    def iter_blocks(self, start: int = 0) -> Iterator[tuple[int, Self]]:
        """Yield (index of the first item, subspace) for each block of items from `start` on."""
        for block_start in range(start, len(self), BLOCK_SIZE):
            yield block_start, self.get_block(block_start)

    def get_block(self, start: int) -> Self:
        return self.select_items(np.arange(start, min(start + BLOCK_SIZE, len(self))))

    def iter_pairs(self, start: int, threshold: float) -> Iterator[Pairs]:
        """Yield batches of pairs i < j above `threshold`. The calls for all block starts together yield every pair."""
        queries = self.get_block(start)
        for block_start, block in self.iter_blocks(start):
            similarity = queries.compute_similarities(block)
            i, j = np.nonzero(similarity > threshold)
            pairs = Pairs((start + i).astype(np.int32), (block_start + j).astype(np.int32), similarity[i, j])
            yield pairs.select_pairs(pairs.first < pairs.second)

    def iter_connecting_pairs(self, start: int, threshold: float) -> Iterator[Pairs]:
        """Yield pairs with the same connected components as `iter_pairs`. A costly measure may skip redundant ones."""
        return self.iter_pairs(start, threshold)

    def find_nearest(
        self, queries: Self, k: int, min_similarity: float, query_groups: np.ndarray, item_groups: np.ndarray
    ) -> Neighbors:
        """Return each query's k nearest items above `min_similarity`, excluding the items of the query's group."""
        neighbors = Neighbors.create_empty(len(queries), k, min_similarity)
        for block_start, block in self.iter_blocks():
            _insert_block(queries.compute_similarities(block), block_start, query_groups, item_groups, *neighbors)
        return neighbors


@jit_inline
def insert_neighbor(top_items: np.ndarray, top_scores: np.ndarray, query: int, item: int, similarity: float) -> None:
    """Insert `item` into the query's sorted top-k list, if `similarity` exceeds that of the last entry."""
    rank = top_scores.shape[1] - 1
    if similarity > top_scores[query, rank]:
        while rank > 0 and similarity > top_scores[query, rank - 1]:
            top_items[query, rank] = top_items[query, rank - 1]
            top_scores[query, rank] = top_scores[query, rank - 1]
            rank -= 1
        top_items[query, rank] = item
        top_scores[query, rank] = similarity


@jit_kernel
def _insert_block(
    similarity: np.ndarray,
    block_start: int,
    query_groups: np.ndarray,
    item_groups: np.ndarray,
    top_items: np.ndarray,
    top_scores: np.ndarray,
) -> None:
    for query in range(similarity.shape[0]):
        for j in range(similarity.shape[1]):
            if similarity[query, j] > top_scores[query, -1] and item_groups[block_start + j] != query_groups[query]:
                insert_neighbor(top_items, top_scores, query, block_start + j, similarity[query, j])
