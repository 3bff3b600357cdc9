"""Run tasks on a Dask cluster, and report cluster failures as `TabmendError`."""

import asyncio
import logging
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

lazy import cloudpickle
lazy import dask
lazy from distributed import Client, KilledWorker, as_completed
lazy from distributed.comm import CommClosedError

from tabmend.core.errors import TabmendError
from tabmend.core.extras import import_optional
from tabmend.core.parameters import format_parameter

CONNECTION_TIMEOUT = 10  # seconds
DEFAULT_WORKER_TIMEOUT = 60  # seconds
_POLL_INTERVAL = 0.5  # seconds
_NO_WORKERS = "no-workers"


def map_on_cluster[Result](
    function: Callable[..., Result], items: Iterable[Any], shared: tuple[Any, ...], address: str, ordered: bool
) -> Iterator[Result]:
    """Yield `function(item, *shared)` for each item, computed by the workers of the scheduler at `address`."""
    import_optional("distributed", "cluster", format_parameter("scheduler"))
    with _connect_client(address) as client:
        futures = _submit_tasks(client, function, items, shared)
        watchdog = asyncio.run_coroutine_threadsafe(_cancel_without_workers(client, futures), client.loop.asyncio_loop)
        try:
            for future in futures if ordered else as_completed(futures, loop=client.loop):
                yield future.result()
                future.release()
        except Exception as error:
            if message := _describe_failure(error, client, address):
                raise TabmendError(message) from error
            raise
        finally:
            watchdog.cancel()


@contextmanager
def _connect_client(address: str) -> Iterator[Any]:
    def is_relevant(record: logging.LogRecord) -> bool:
        """Reject the traceback that Dask logs when closing a client cancels its own attempt to reconnect."""
        return not (record.exc_info and record.exc_info[0] is asyncio.CancelledError)

    try:
        client = Client(address, timeout=CONNECTION_TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise TabmendError(
            f'No Dask scheduler answers at "{address}". Check the address of {format_parameter("scheduler")}.'
        ) from error
    logger = logging.getLogger("distributed.client")
    logger.addFilter(is_relevant)
    try:
        with client:
            yield client
    finally:
        logger.removeFilter(is_relevant)


def _submit_tasks(client: Any, function: Callable, items: Iterable[Any], shared: tuple[Any, ...]) -> list[Any]:
    """Return one future for each item.

    Arguments are sent as bytes. Dask therefore cannot parse them as a task graph, the scheduler need not import
    tabmend, and a failed import is an exception of the task that does not terminate the worker.
    """

    def run_task(payload: bytes, shared_arguments: tuple[Any, ...]) -> Any:  # Nested, so it is pickled by value.
        task_function, item = pickle.loads(payload)
        return task_function(item, *shared_arguments)

    # A task, unlike scattered data, is recomputed when the worker that holds its result dies.
    shared_future = client.submit(pickle.loads, cloudpickle.dumps(shared), pure=False)
    return [client.submit(run_task, cloudpickle.dumps((function, item)), shared_future, pure=False) for item in items]


async def _cancel_without_workers(client: Any, futures: list[Any]) -> None:
    """Cancel `futures` once the scheduler has had no worker for the whole worker timeout."""
    timeout = _get_worker_timeout()
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        await asyncio.sleep(_POLL_INTERVAL)
        if await client.nthreads():
            deadline = time.monotonic() + timeout
    await client.cancel(futures, reason=_NO_WORKERS)


def _get_worker_timeout() -> float:
    """Return the timeout in seconds. Dask's own setting overrides the default."""
    timeout = dask.config.get("distributed.scheduler.no-workers-timeout") or DEFAULT_WORKER_TIMEOUT
    return dask.utils.parse_timedelta(timeout)


def _describe_failure(error: Exception, client: Any, address: str) -> str | None:
    """Return the message for a cluster failure, or None if `error` is an ordinary exception of the task."""
    parameter = format_parameter("scheduler")
    if isinstance(error, KilledWorker):
        return (
            f'The Dask workers at "{address}" repeatedly died on one task, most likely from lack of memory. '
            f"Check their logs and raise their memory limit, or omit {parameter}."
        )
    if isinstance(error, ImportError):
        return (
            f'A Dask worker at "{address}" cannot import tabmend or a dependency ({error}). '
            "Install the same version of tabmend on every worker."
        )
    if isinstance(error, CancelledError) and getattr(error, "reason", None) == _NO_WORKERS:
        return (
            f'The Dask scheduler at "{address}" had no workers for {_get_worker_timeout():g} seconds. '
            f"Start one with `dask worker {address}`, or omit {parameter}."
        )
    if isinstance(error, CancelledError | CommClosedError) or client.status != "running":
        return f'The connection to the Dask scheduler at "{address}" was lost. Restart the scheduler and run again.'
    return None
