"""Tanimoto similarity of binary fingerprints, |A ∩ B| / |A ∪ B|, searched with the kernels of `bitslice`."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
lazy from scipy.sparse import csr_array

from tabmend.splits.similarity import bitslice
from tabmend.splits.similarity.simd import LANE_COUNT, allocate_vectors
from tabmend.splits.similarity.space import BLOCK_SIZE, Neighbors, Pairs, SimilaritySpace

_TILES_PER_BATCH = 8


class TanimotoSpace(SimilaritySpace):
    """Fingerprints packed into 64-bit words, shape (n, words).

    Searches are exact in any row order, and fastest in order of popcount, where the popcount bound prunes whole tiles.
    """

    def __init__(self, packed: np.ndarray) -> None:
        self.packed = np.ascontiguousarray(packed)
        self.popcounts = np.bitwise_count(packed).sum(axis=1, dtype=np.int64)

    @classmethod
    def from_fingerprints(cls, packed: np.ndarray) -> tuple[Self, np.ndarray]:
        """Return the space of the distinct fingerprints, sorted by popcount, and the item index of each row."""
        row_bytes = packed.view(f"V{packed.shape[1] * packed.itemsize}")[:, 0]
        _, first_rows, inverse = np.unique(row_bytes, return_index=True, return_inverse=True)
        order = np.argsort(np.bitwise_count(packed).sum(axis=1)[first_rows], kind="stable")
        return cls(packed[first_rows[order]]), np.argsort(order)[inverse]

    def __len__(self) -> int:
        return len(self.packed)

    def __reduce__(self) -> tuple:
        # Tiles are faster to rebuild than to pickle, and would lose their alignment.
        return type(self), (self.packed,)

    def select_items(self, items: np.ndarray) -> Self:
        return type(self)(self.packed[items])

    def compute_similarities(self, other: Self) -> np.ndarray:
        return bitslice.compute_tanimoto_matrix(self.packed, self.popcounts, other.packed, other.popcounts)

    def iter_pairs(self, start: int, threshold: float) -> Iterator[Pairs]:
        query_range = (start, min(start + BLOCK_SIZE, len(self)))
        scratch = allocate_vectors(bitslice.SCRATCH_ROWS)
        capacity = BLOCK_SIZE * _TILES_PER_BATCH * LANE_COUNT
        buffers = (np.empty(capacity, np.int32), np.empty(capacity, np.int32), np.empty(capacity))
        tile_count = math.ceil(len(self) / LANE_COUNT)
        for first_tile in range(start // LANE_COUNT, tile_count, _TILES_PER_BATCH):
            tile_range = (first_tile, min(first_tile + _TILES_PER_BATCH, tile_count))
            pair_count = bitslice.find_pairs(
                tuple(self._bit_lists), query_range, tuple(self._tile_index), tile_range, threshold, scratch, buffers
            )
            if pair_count:
                yield Pairs(*(buffer[:pair_count].copy() for buffer in buffers))

    def find_nearest(
        self, queries: Self, k: int, min_similarity: float, query_groups: np.ndarray, item_groups: np.ndarray
    ) -> Neighbors:
        neighbors = Neighbors.create_empty(len(queries), k, min_similarity)
        # Tiles of similar popcount come first: close neighbors found early let the search prune the other tiles.
        tile_order = np.argsort(abs(self.popcounts[::LANE_COUNT] - queries.popcounts.mean()), kind="stable")
        bitslice.update_neighbors(
            query_bit_lists=tuple(queries._bit_lists),
            tile_index=tuple(self._tile_index),
            tile_order=tile_order,
            query_groups=query_groups,
            item_groups=item_groups,
            scratch=allocate_vectors(bitslice.SCRATCH_ROWS),
            neighbors=tuple(neighbors),
        )
        return neighbors

    def build_features(self) -> Any:
        positions = self._bit_lists.positions
        indices = positions[positions < self._bit_count].astype(np.int32)
        indptr = np.append(0, np.cumsum(self.popcounts)).astype(np.int32)
        return csr_array((np.ones(len(indices), np.float32), indices, indptr), shape=(len(self), self._bit_count))

    @property
    def _bit_count(self) -> int:
        return 64 * self.packed.shape[1]

    @cached_property
    def _bit_lists(self) -> bitslice.BitLists:
        padded_lengths = self.popcounts + -self.popcounts % bitslice.BITS_PER_ITERATION
        offsets = np.append(0, np.cumsum(padded_lengths))
        positions = np.full(offsets[-1], self._bit_count, np.uint16)
        bitslice.list_set_bits(self.packed, offsets, positions)
        return bitslice.BitLists(offsets, positions, self.popcounts)

    @cached_property
    def _tile_index(self) -> bitslice.TileIndex:
        tile_starts = np.arange(0, len(self), LANE_COUNT)
        rows_per_tile = self._bit_count + 1  # The last row stays zero, for the padding of the bit lists.
        tiles = allocate_vectors(len(tile_starts) * rows_per_tile)
        bitslice.fill_tiles(tuple(self._bit_lists), rows_per_tile, tiles)
        return bitslice.TileIndex(
            tiles=tiles,
            rows_per_tile=rows_per_tile,
            popcounts=self.popcounts,
            min_popcounts=np.minimum.reduceat(self.popcounts, tile_starts),
            max_popcounts=np.maximum.reduceat(self.popcounts, tile_starts),
        )
