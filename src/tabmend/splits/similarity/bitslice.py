"""Bit-sliced Tanimoto search: kernels that intersect one fingerprint with 512 others at once.

Fingerprints are sparse, with about 45 of 2,048 bits set. A *tile* stores 512 of them transposed, one 512-bit vector for
each bit position, so a query reads only the vectors of its own set bits. Summing those with carry-save adders gives all
512 intersection sizes as *bit planes*: plane p holds binary digit p of every sum. That takes about a hundred vector
instructions and no popcount, whereas pairwise comparison takes several thousand.

The kernels receive `BitLists` and `TileIndex` as plain tuples.
"""

from typing import Any, NamedTuple

import numpy as np

from tabmend.core.kernels import jit_inline, jit_kernel
from tabmend.splits.similarity.simd import (
    LANE_COUNT,
    WORD_COUNT,
    broadcast_bit,
    count_set_bits,
    count_trailing_zeros,
    is_any_lane_set,
    load_vector,
    store_vector,
)
from tabmend.splits.similarity.space import insert_neighbor

BITS_PER_ITERATION = 8
_MAX_PLANES = 16
_REGISTER_PLANES = 6  # These suffice for most molecules. Higher planes are kept in the scratch array.
_CANDIDATE_ROW = _MAX_PLANES  # The row of the scratch array that marks the lanes which may pass the threshold.
SCRATCH_ROWS = _MAX_PLANES + 1
_ONE = np.uint64(1)


class BitLists(NamedTuple):
    """Fingerprint i has the set bits `positions[offsets[i]:offsets[i] + popcounts[i]]`.

    Each list is padded to a multiple of BITS_PER_ITERATION with a position that no fingerprint sets.
    """

    offsets: np.ndarray
    positions: np.ndarray
    popcounts: np.ndarray


class TileIndex(NamedTuple):
    tiles: np.ndarray  # (tile count × rows_per_tile, WORD_COUNT)
    rows_per_tile: int
    popcounts: np.ndarray  # of each fingerprint
    min_popcounts: np.ndarray  # of each tile
    max_popcounts: np.ndarray


@jit_kernel
def list_set_bits(packed: np.ndarray, offsets: np.ndarray, positions: np.ndarray) -> None:
    """Write the set bits of row i of `packed`, shape (n, words), to `positions`, from `offsets[i]` on."""
    for i in range(len(packed)):
        index = offsets[i]
        for word in range(packed.shape[1]):
            remaining_bits = packed[i, word]
            while remaining_bits:
                positions[index] = 64 * word + count_trailing_zeros(remaining_bits)
                remaining_bits &= remaining_bits - _ONE
                index += 1


@jit_kernel
def fill_tiles(bit_lists: tuple, rows_per_tile: int, tiles: np.ndarray) -> None:
    """Transpose the fingerprints of `bit_lists` into `tiles`."""
    offsets, positions, popcounts = bit_lists
    for i in range(len(popcounts)):
        for index in range(offsets[i], offsets[i] + popcounts[i]):
            row = i // LANE_COUNT * rows_per_tile + positions[index]
            tiles[row, i % LANE_COUNT // 64] |= _ONE << np.uint64(i % 64)


@jit_inline
def _add_two(a: Any, b: Any) -> tuple[Any, Any]:
    """Return (sum, carry) of a half adder in every lane."""
    return a ^ b, a & b


@jit_inline
def _add_three(a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    """Return (sum, carry) of a full adder in every lane."""
    return a ^ b ^ c, (a & (b | c)) | (b & c)


@jit_inline
def _accumulate_four(
    plane0: Any, plane1: Any, tiles: np.ndarray, first_row: int, positions: np.ndarray, index: int
) -> tuple[Any, Any, Any]:
    """Add the vectors of `positions[index:index + 4]` to the two lowest planes, and return (plane0, plane1, carry)."""
    # With unsigned indices, Numba omits its test for negative ones.
    a = load_vector(tiles, first_row + positions[np.uint64(index)])
    b = load_vector(tiles, first_row + positions[np.uint64(index + 1)])
    plane0, first_carry = _add_three(plane0, a, b)
    c = load_vector(tiles, first_row + positions[np.uint64(index + 2)])
    d = load_vector(tiles, first_row + positions[np.uint64(index + 3)])
    plane0, second_carry = _add_three(plane0, c, d)
    plane1, carry = _add_three(plane1, first_carry, second_carry)
    return plane0, plane1, carry


@jit_inline
def _scan_tile(
    tiles: np.ndarray, first_row: int, positions: np.ndarray, start: int, stop: int, required: int, scratch: np.ndarray
) -> int:
    """Intersect `positions[start:stop]` with the tile at `first_row`, and mark the lanes with `required` bits or more.

    Return the number of planes written to `scratch`, or 0 if no lane is marked.
    """
    plane0 = plane1 = plane2 = plane3 = plane4 = plane5 = broadcast_bit(0)
    plane_count = _REGISTER_PLANES
    while (stop - start) >> plane_count:
        store_vector(scratch, plane_count, plane0)
        plane_count += 1
    for index in range(start, stop, BITS_PER_ITERATION):
        plane0, plane1, first_carry = _accumulate_four(plane0, plane1, tiles, first_row, positions, index)
        plane0, plane1, second_carry = _accumulate_four(plane0, plane1, tiles, first_row, positions, index + 4)
        plane2, carry = _add_three(plane2, first_carry, second_carry)
        plane3, carry = _add_two(plane3, carry)
        plane4, carry = _add_two(plane4, carry)
        plane5, carry = _add_two(plane5, carry)
        for plane in range(_REGISTER_PLANES, plane_count):
            digit, carry = _add_two(load_vector(scratch, plane), carry)
            store_vector(scratch, plane, digit)

    # A sum is at least `required` exactly when adding 2**plane_count - required to it carries out of the top plane.
    carry = broadcast_bit(0)
    for plane, digit in enumerate((plane0, plane1, plane2, plane3, plane4, plane5)):
        store_vector(scratch, plane, digit)
        _, carry = _add_three(digit, broadcast_bit(-required >> plane & 1), carry)
    for plane in range(_REGISTER_PLANES, plane_count):
        _, carry = _add_three(load_vector(scratch, plane), broadcast_bit(-required >> plane & 1), carry)
    store_vector(scratch, _CANDIDATE_ROW, carry)
    return plane_count if is_any_lane_set(carry) else 0


@jit_inline
def _compute_required_bits(query_popcount: int, min_popcount: int, max_popcount: int, threshold: float) -> int:
    """Return the smallest intersection with which a query could exceed `threshold` in a tile, or 0 if none could."""
    # Rounding errs towards too many candidates, which the exact similarity then filters.
    required = int(threshold / (1 + threshold) * (query_popcount + min_popcount) - 1e-9) + 1
    return required if required <= min(query_popcount, max_popcount) else 0


@jit_inline
def _read_lane(scratch: np.ndarray, plane_count: int, word: int, bit: int) -> int:
    """Return the intersection size in one lane of the bit planes."""
    count = 0
    for plane in range(plane_count):
        count |= int(np.int64(scratch[plane, word]) >> bit & 1) << plane
    return count


@jit_kernel
def find_pairs(
    bit_lists: tuple,
    query_range: tuple[int, int],
    tile_index: tuple,
    tile_range: tuple[int, int],
    threshold: float,
    scratch: np.ndarray,
    pairs: tuple,
) -> int:
    """Write to `pairs` those i < j above `threshold`, with i in `query_range` and j in `tile_range`, and count them."""
    offsets, positions, _ = bit_lists
    tiles, rows_per_tile, popcounts, min_popcounts, max_popcounts = tile_index
    first_items, second_items, similarities = pairs
    pair_count = 0
    for tile in range(*tile_range):
        first_row = tile * rows_per_tile
        for i in range(query_range[0], min(query_range[1], (tile + 1) * LANE_COUNT)):
            required = _compute_required_bits(popcounts[i], min_popcounts[tile], max_popcounts[tile], threshold)
            plane_count = (
                _scan_tile(tiles, first_row, positions, offsets[i], offsets[i + 1], required, scratch)
                if required
                else 0
            )
            for word in range(WORD_COUNT if plane_count else 0):
                candidates = scratch[_CANDIDATE_ROW, word]
                while candidates:
                    bit = count_trailing_zeros(candidates)
                    candidates &= candidates - _ONE
                    j = tile * LANE_COUNT + word * 64 + bit
                    intersection = _read_lane(scratch, plane_count, word, bit)
                    similarity = intersection / (popcounts[i] + popcounts[j] - intersection)
                    if i < j and similarity > threshold:
                        first_items[pair_count] = i
                        second_items[pair_count] = j
                        similarities[pair_count] = similarity
                        pair_count += 1
    return pair_count


@jit_kernel
def update_neighbors(
    query_bit_lists: tuple,
    tile_index: tuple,
    tile_order: np.ndarray,
    query_groups: np.ndarray,
    item_groups: np.ndarray,
    scratch: np.ndarray,
    neighbors: tuple,
) -> None:
    """Search the tiles in `tile_order`, and update `neighbors`. A query's k-th similarity so far is its threshold."""
    offsets, positions, query_popcounts = query_bit_lists
    tiles, rows_per_tile, popcounts, min_popcounts, max_popcounts = tile_index
    top_items, top_scores = neighbors
    bounds = top_scores[:, -1].copy()
    for tile in tile_order:
        first_row = tile * rows_per_tile
        for i in range(len(query_popcounts)):
            required = _compute_required_bits(query_popcounts[i], min_popcounts[tile], max_popcounts[tile], bounds[i])
            plane_count = (
                _scan_tile(tiles, first_row, positions, offsets[i], offsets[i + 1], required, scratch)
                if required
                else 0
            )
            for word in range(WORD_COUNT if plane_count else 0):
                candidates = scratch[_CANDIDATE_ROW, word]
                while candidates:
                    bit = count_trailing_zeros(candidates)
                    candidates &= candidates - _ONE
                    j = tile * LANE_COUNT + word * 64 + bit
                    intersection = _read_lane(scratch, plane_count, word, bit)
                    if item_groups[j] != query_groups[i]:
                        similarity = intersection / (query_popcounts[i] + popcounts[j] - intersection)
                        insert_neighbor(top_items, top_scores, i, j, similarity)
                        bounds[i] = top_scores[i, -1]


@jit_kernel
def compute_tanimoto_matrix(
    a: np.ndarray, a_popcounts: np.ndarray, b: np.ndarray, b_popcounts: np.ndarray
) -> np.ndarray:
    """Return the similarity of every row of `a`, shape (n, words), to every row of `b`, by pairwise popcounts."""
    similarity = np.empty((len(a), len(b)))
    for i in range(len(a)):
        for j in range(len(b)):
            intersection = 0
            for word in range(a.shape[1]):
                intersection += count_set_bits(a[i, word] & b[j, word])
            similarity[i, j] = intersection / max(a_popcounts[i] + b_popcounts[j] - intersection, 1)
    return similarity
