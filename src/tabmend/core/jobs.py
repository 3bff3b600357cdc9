"""Parallel execution on threads, on spawned processes, or on a Dask cluster."""

from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar, copy_context
from typing import Any

import joblib
from threadpoolctl import threadpool_limits

from tabmend.core.cluster import map_on_cluster

_MIN_CELLS_FOR_THREADS = 5_000_000
_job_limit: ContextVar[int | None] = ContextVar("job_limit", default=None)


def resolve_job_count(n_jobs: int | None) -> int:
    """Return `n_jobs` if it is positive; otherwise the limit of `limit_jobs`, or the number of usable cores."""
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    return _job_limit.get() or joblib.cpu_count()


@contextmanager
def limit_jobs(n_jobs: int | None) -> Iterator[None]:
    """Limit this module's pools and BLAS to `n_jobs` cores inside the block. None or a value below 1 sets no limit."""
    if n_jobs is None or n_jobs < 1 or n_jobs == _job_limit.get():
        yield
        return
    token = _job_limit.set(int(n_jobs))
    try:
        with threadpool_limits(int(n_jobs), "blas"):
            yield
    finally:
        _job_limit.reset(token)


def limit_algebra_threads(cell_count: int, n_jobs: int | None = None) -> AbstractContextManager[object]:
    """Limit native thread pools for repeated calls on a matrix of `cell_count` cells.

    A small matrix gets one thread, because synchronization would make each call many times slower.
    """
    return threadpool_limits(1 if cell_count < _MIN_CELLS_FOR_THREADS else resolve_job_count(n_jobs))


def map_jobs[Result, Item](
    function: Callable[..., Result],
    items: Iterable[Item],
    *shared: Any,
    n_jobs: int | None = None,
    use_threads: bool = False,
    scheduler: str | None = None,
    ordered: bool = True,
) -> Iterator[Result]:
    """Yield `function(item, *shared)` for each item, computed by `n_jobs` workers.

    Set `use_threads` for a function that releases the GIL. With a `scheduler` address, the tasks run on that Dask
    cluster, and `shared` is sent once. If `ordered` is false, results may be yielded in order of completion.
    """
    if scheduler is not None:
        yield from map_on_cluster(function, items, shared, scheduler, ordered)
    elif (isinstance(items, Sized) and len(items) < 2) or (worker_count := resolve_job_count(n_jobs)) == 1:
        yield from (function(item, *shared) for item in items)
    elif use_threads:
        pool = ThreadPoolExecutor(worker_count)
        try:
            context = copy_context()
            yield from pool.map(lambda item: context.copy().run(function, item, *shared), items)
        finally:
            pool.shutdown(cancel_futures=True)
    else:
        parallel = joblib.Parallel(worker_count, return_as="generator" if ordered else "generator_unordered")
        yield from parallel(joblib.delayed(function)(item, *shared) for item in items)


@contextmanager
def open_background_executor(enabled: bool = True) -> Iterator[Callable[..., Future[Any]]]:
    """Yield `submit(function, *arguments)`, which runs a task on all cores but the one of the calling thread.

    With a single core, or if `enabled` is false, `submit` blocks until the task has finished.
    """
    idle_core_count = resolve_job_count(None) - 1 if enabled else 0
    pool = ThreadPoolExecutor(max(idle_core_count, 1))

    def submit_task(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        context = copy_context()
        if idle_core_count:
            context.run(_job_limit.set, idle_core_count)
        future = pool.submit(context.run, function, *arguments)
        if not idle_core_count:
            future.result()
        return future

    try:
        yield submit_task
    finally:
        pool.shutdown(cancel_futures=True)
