"""Marsaglia's xorshift64 generator, for inner loops in which a NumPy draw would cost more than the move it decides."""

import numpy as np

from tabmend.core.kernels import jit_inline

_TABLE_SIZE = 4096


def create_state(rng: np.random.Generator) -> tuple[np.ndarray, np.uint64]:
    """Return a lookup table of exponential variates, and an initial state."""
    return rng.exponential(size=_TABLE_SIZE), np.uint64(rng.integers(1, 2**63))


@jit_inline
def advance_state(state: np.uint64) -> np.uint64:
    state ^= state << np.uint64(13)
    state ^= state >> np.uint64(7)
    return state ^ state << np.uint64(17)


@jit_inline
def draw_index(state: np.uint64, count: int) -> np.int64:
    """Return a uniform integer in [0, count), from the high bits of `state`."""
    return np.int64((state >> np.uint64(32)) * np.uint64(count) >> np.uint64(32))


@jit_inline
def draw_exponential(state: np.uint64, table: np.ndarray) -> float:
    """Return an exponential variate, from the low bits of `state`.

    Accepting a move that costs less than this times the temperature is the Metropolis criterion.
    """
    return table[state & np.uint64(_TABLE_SIZE - 1)]
