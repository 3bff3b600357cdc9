"""Apply a function of `tabmend.chemistry` to many molecules, in batches."""

from collections.abc import Callable

import numpy as np

from tabmend.splits.options import Execution
from tabmend.splits.shards import map_shards

BATCH_SIZE = 2000
MIN_PARALLEL_MOLECULES = 12_000  # Fewer molecules take less time than starting the worker processes.


def map_molecules(function: Callable[[list[str]], np.ndarray], texts: list[str], execution: Execution) -> np.ndarray:
    """Concatenate the results of `function` on batches of `texts`. RDKit holds the GIL, so this uses processes."""
    batches = [texts[start : start + BATCH_SIZE] for start in range(0, len(texts), BATCH_SIZE)]
    if len(texts) < MIN_PARALLEL_MOLECULES:
        execution = Execution(n_jobs=1, scheduler=execution.scheduler)
    return np.concatenate(list(map_shards("Reading molecules", function, batches, execution, use_threads=False)))
