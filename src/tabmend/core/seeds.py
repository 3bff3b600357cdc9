"""Reproducible random number generators."""

import operator
import zlib
from typing import Any

import numpy as np


def resolve_seed(random_state: Any) -> int | None:
    """Convert a scikit-learn `random_state` to a seed. It may be None, any integer, or a generator to draw from."""
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4))
    return None if random_state is None else operator.index(random_state)


def create_rng(random_state: Any, purpose: str) -> np.random.Generator:
    """Return an independent stream for each `purpose`, so that none repeats a mask that the user drew from the seed."""
    seed = resolve_seed(random_state)
    return np.random.default_rng(None if seed is None else [seed % 2**64, zlib.crc32(purpose.encode())])
