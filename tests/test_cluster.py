import operator
import os
import sys
import threading
import time

import dask
import pytest
from distributed import Client

from tabmend.core.errors import TabmendError
from tabmend.core.jobs import map_jobs
from tabmend.core.text import format_count


def set_worker_timeout(timeout):
    """Call this after the cluster has started, or its in-process scheduler enforces the timeout too."""
    return dask.config.set({"distributed.scheduler.no-workers-timeout": timeout})


@pytest.mark.parametrize("ordered", [True, False])
def test_scheduler_without_workers_times_out(start_dask_cluster, ordered):
    address = start_dask_cluster(0).scheduler_address
    with set_worker_timeout("1s"), pytest.raises(TabmendError, match=f'"{address}" had no workers for 1 seconds'):
        list(map_jobs(abs, [-1, -2], scheduler=address, ordered=ordered))


def test_worker_that_joins_within_the_timeout_is_used(start_dask_cluster):
    cluster = start_dask_cluster(0)
    threading.Timer(1, cluster.scale, [1]).start()
    assert list(map_jobs(operator.mul, [1, 2, 3], 10, scheduler=cluster.scheduler_address)) == [10, 20, 30]


def test_timeout_starts_only_when_the_last_worker_exits(start_dask_cluster):
    cluster = start_dask_cluster(1)
    with set_worker_timeout("1s"):
        results = map_jobs(lambda seconds: time.sleep(seconds) or seconds, [2, 3], scheduler=cluster.scheduler_address)
        assert next(results) == 2
        cluster.scale(0)
        cluster.sync(cluster._correct_state)
        with pytest.raises(TabmendError, match="had no workers for 1 seconds"):
            next(results)


def test_task_that_kills_its_workers_raises_one_error(start_dask_cluster):
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}):
        address = start_dask_cluster(1).scheduler_address
    with pytest.raises(TabmendError, match=f'workers at "{address}" repeatedly died'):
        list(map_jobs(os._exit, [1], scheduler=address))


@pytest.mark.parametrize("ordered", [True, False])
def test_scheduler_shutdown_raises_one_error(start_dask_cluster, ordered):
    cluster = start_dask_cluster(0)
    address = cluster.scheduler_address

    def close_after_submission():
        while not cluster.scheduler.tasks:
            time.sleep(0.05)
        cluster.close()

    closer = threading.Thread(target=close_after_submission, daemon=True)
    closer.start()
    with pytest.raises(TabmendError, match=f'scheduler at "{address}" was lost'):
        list(map_jobs(abs, [-1], scheduler=address, ordered=ordered))
    closer.join()


def test_worker_without_tabmend_raises_one_error_and_keeps_running(start_dask_cluster):
    cluster = start_dask_cluster(1)
    with Client(cluster, set_as_default=False) as client:
        process_ids = client.run(os.getpid)
        client.run(lambda: sys.modules.update({"tabmend": None}))
        with pytest.raises(TabmendError, match=r"cannot import tabmend .* Install the same version"):
            list(map_jobs(format_count, [1], "row", scheduler=cluster.scheduler_address))
        assert client.run(os.getpid) == process_ids


def test_task_exception_propagates_unchanged(start_dask_cluster, tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        list(map_jobs(os.stat, [tmp_path / "absent"], scheduler=start_dask_cluster(1).scheduler_address))
