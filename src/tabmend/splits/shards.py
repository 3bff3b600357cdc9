"""A parallel map with a progress bar."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tabmend.core.jobs import map_jobs
from tabmend.core.progress import track_progress
from tabmend.splits.options import Execution


def map_shards(
    label: str, function: Callable, shards: Sequence, execution: Execution, *shared_args: Any, use_threads: bool = True
) -> Iterator:
    """Yield `function(shard, *shared_args)` for each shard in order. `label` is the title of the progress bar."""
    with track_progress(label, len(shards)) as advance:
        results = map_jobs(
            function,
            shards,
            *shared_args,
            n_jobs=execution.n_jobs,
            use_threads=use_threads,
            scheduler=execution.scheduler,
        )
        for result in results:
            advance(1)
            yield result
