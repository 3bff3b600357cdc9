"""Precomputed similarities, stored as a sparse matrix."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from tabmend.core.kernels import jit_kernel
from tabmend.splits.similarity.space import Neighbors, Pairs, SimilaritySpace, insert_neighbor


class PrecomputedSpace(SimilaritySpace):
    """The rows and columns `items` of a symmetric sparse `matrix`. Searches are linear in the stored pairs."""

    def __init__(self, matrix: csr_array, items: np.ndarray) -> None:
        self.matrix = matrix
        self.items = items

    @classmethod
    def from_pairs(cls, item_count: int, pairs: Pairs) -> Self:
        """Build a matrix whose diagonal is 1. A repeated pair takes its maximum, and an unlisted pair is 0."""
        items = np.arange(item_count)
        rows = np.concatenate([pairs.first, pairs.second, items])
        columns = np.concatenate([pairs.second, pairs.first, items])
        values = np.concatenate([pairs.similarity, pairs.similarity, np.ones(item_count)])
        order = np.argsort(-values, kind="stable")
        maxima = order[np.unique((rows * item_count + columns)[order], return_index=True)[1]]
        coordinates = (rows[maxima].astype(np.int32), columns[maxima].astype(np.int32))
        return cls(csr_array((values[maxima], coordinates), shape=(item_count, item_count)), items)

    def __len__(self) -> int:
        return len(self.items)

    def select_items(self, items: np.ndarray) -> Self:
        return type(self)(self.matrix, self.items[items])

    def compute_similarities(self, other: Self) -> np.ndarray:
        return self.build_features()[:, other.items].toarray()

    def build_features(self) -> csr_array:
        return self.matrix[self.items]

    def iter_pairs(self, start: int, threshold: float) -> Iterator[Pairs]:
        pairs = self._list_stored_pairs(self.get_block(start))
        pairs = pairs._replace(first=pairs.first + start)
        yield pairs.select_pairs((pairs.first < pairs.second) & (pairs.similarity > threshold))

    def find_nearest(
        self, queries: Self, k: int, min_similarity: float, query_groups: np.ndarray, item_groups: np.ndarray
    ) -> Neighbors:
        pairs = self._list_stored_pairs(queries)
        neighbors = Neighbors.create_empty(len(queries), k, min_similarity)
        _insert_pairs(*pairs.select_pairs(query_groups[pairs.first] != item_groups[pairs.second]), *neighbors)
        return neighbors

    def _list_stored_pairs(self, queries: Self) -> Pairs:
        submatrix = queries.build_features()[:, self.items].tocoo()
        return Pairs(submatrix.row.astype(np.int32), submatrix.col.astype(np.int32), submatrix.data)


@jit_kernel
def _insert_pairs(
    queries: np.ndarray, items: np.ndarray, similarities: np.ndarray, top_items: np.ndarray, top_scores: np.ndarray
) -> None:
    for pair in range(len(queries)):
        insert_neighbor(top_items, top_scores, queries[pair], items[pair], similarities[pair])
