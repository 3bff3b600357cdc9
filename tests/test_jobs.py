"""Limits on the number of cores, and the background executor."""

import threading

import numpy as np
import pytest

import tabmend
from tabmend.core.jobs import limit_jobs, open_background_executor, resolve_job_count


def test_limit_jobs_sets_the_default_inside_its_block_only():
    default_count = resolve_job_count(None)
    with limit_jobs(7):
        assert (resolve_job_count(None), resolve_job_count(-1), resolve_job_count(3)) == (7, 7, 3)
    assert resolve_job_count(None) == default_count


@pytest.mark.parametrize(("n_jobs", "expects_threads"), [(1, False), (2, True)])
def test_loaded_model_starts_threads_only_with_several_jobs(tmp_path, monkeypatch, n_jobs, expects_threads):
    rng = np.random.default_rng(0)
    table = np.where(rng.random((600, 3)) < 0.2, np.nan, rng.normal(size=(600, 3)))
    tabmend.Imputer().fit(table[:50]).save(tmp_path / "model")
    model = tabmend.load(tmp_path / "model").set_params(n_jobs=n_jobs)
    started_threads = []
    start_thread = threading.Thread.start

    def record_start(thread):
        started_threads.append(thread)
        start_thread(thread)

    monkeypatch.setattr(threading.Thread, "start", record_start)
    model.transform(table)
    assert bool(started_threads) == expects_threads


def test_background_task_gets_the_remaining_cores():
    with limit_jobs(4), open_background_executor() as submit_task:
        assert submit_task(resolve_job_count, None).result() == 3
        assert resolve_job_count(None) == 4


@pytest.mark.parametrize(("n_jobs", "enabled"), [(1, True), (4, False)])
def test_background_task_blocks_without_an_idle_core(n_jobs, enabled):
    with limit_jobs(n_jobs), open_background_executor(enabled) as submit_task:
        future = submit_task(lambda: threading.Event().wait(0.05) or resolve_job_count(None))
        assert future.done()
        assert future.result() == n_jobs


def test_imputed_values_do_not_depend_on_n_jobs():
    rng = np.random.default_rng(0)
    table = np.where(rng.random((80, 3)) < 0.2, np.nan, rng.normal(size=(80, 1)) + rng.normal(0, 0.3, (80, 3)))
    np.testing.assert_array_equal(*(tabmend.Imputer(n_jobs=n_jobs).fit_transform(table) for n_jobs in (1, 2)))
