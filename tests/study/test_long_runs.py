import json
import subprocess
import sys
import threading
import time
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch

from tabmend import TabmendError
from tabmend.core.errors import ParameterError
from tabmend.study import Procedure, load_results, run_study, tasks
from tabmend.study.training import train_stack

TIMEOUT_SECONDS = 240


def get_r2_by_run(results):
    return {run: r2 for part in results.parts for run, r2 in results.runs(part)[["run", "r2"]].to_numpy()}


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def list_dae_run_files(directory):
    return list(directory.glob("dae/runs/miss*"))


def list_dae_metric_names(results):
    return sorted(path.name for path in results.directory.glob("dae/metrics/*"))


def test_killed_command_resumes_with_identical_results(frame, small_grid, tmp_path):
    table_path = tmp_path / "table.csv"
    frame.to_csv(table_path, index=False)
    grid = replace(small_grid, seeds=range(4), epochs=[60])
    output_directory = tmp_path / "killed"
    options = "--missingness 0.1 --seeds 0 1 2 3 --learning-rates 0.01 0.001 --neuron-sizes 8 --epochs 60"
    command = [sys.executable, "-m", "tabmend", "study", "dae", table_path, "-o", output_directory]
    with subprocess.Popen([*command, "--device", "cpu", "--no-parallel", *options.split()]) as process:
        wait_until(lambda: len(list_dae_run_files(output_directory)) >= 2 or process.poll() is not None)
        process.kill()
    modification_times = {path: path.stat().st_mtime_ns for path in list_dae_run_files(output_directory)}
    finished_count = len(modification_times)
    assert 2 <= finished_count < 8
    assert len(load_results(output_directory).unfinished_runs) == 8 - finished_count

    (output_directory / "dae/models/.miss0.1_half_written.safetensors.0a1b2c3d.part").touch()

    resumed = run_study(table_path, output_directory, grid, parts=["dae"], device="cpu")
    assert len(list((output_directory / "dae/models").iterdir())) == 8
    assert resumed.fresh_runs == 8 - finished_count
    assert modification_times == {path: path.stat().st_mtime_ns for path in modification_times}
    uninterrupted = run_study(table_path, tmp_path / "uninterrupted", grid, parts=["dae"], device="cpu")
    assert get_r2_by_run(resumed) == get_r2_by_run(uninterrupted)


def test_damaged_run_is_recomputed(table, small_grid, tmp_path):
    expected = get_r2_by_run(run_study(table, tmp_path, small_grid, device="cpu"))
    for path in (list_dae_run_files(tmp_path)[0], next(tmp_path.glob("knn/runs/*"))):
        path.write_bytes(path.read_bytes()[:-3] + b"bad")
    results = run_study(table, tmp_path, small_grid, device="cpu")
    assert results.fresh_runs == 2
    assert get_r2_by_run(results) == expected


def test_different_table_or_procedure_is_refused(table, small_grid, tmp_path):
    run_study(table, tmp_path, small_grid, parts=["baselines"])
    amounts = table.amounts.copy()
    amounts[5, 5] += 0.01
    with pytest.raises(TabmendError, match="different data"):
        run_study(replace(table, amounts=amounts), tmp_path, small_grid)
    with pytest.raises(TabmendError, match="protocol='held-out'"):
        run_study(table, tmp_path, small_grid, Procedure("paper"))
    with pytest.raises(TabmendError, match=r"noise_std=0\.1"):
        run_study(table, tmp_path, small_grid, Procedure(noise_std=0.2))


def test_new_grid_reuses_shared_runs_and_excludes_the_others(table, small_grid, tmp_path):
    run_study(table, tmp_path / "reused", small_grid, parts=["dae"], device="cpu")
    grid = replace(small_grid, seeds=[2, 3], epochs=[6])
    reused_results = run_study(table, tmp_path / "reused", grid, parts=["dae"], device="cpu")
    new_results = run_study(table, tmp_path / "new", grid, parts=["dae"], device="cpu")
    assert (reused_results.fresh_runs, new_results.fresh_runs) == (2, 4)
    assert get_r2_by_run(reused_results) == get_r2_by_run(new_results)
    assert list_dae_metric_names(reused_results) == list_dae_metric_names(new_results)


def test_diverged_run_is_recorded_and_other_runs_finish(table, small_grid, tmp_path):
    run_study(table, tmp_path, replace(small_grid, learning_rates=[1e30, 1e-2], epochs=[6]), parts=["dae"])
    summary = json.loads((tmp_path / "dae/summary.json").read_text(), parse_constant=pytest.fail)
    diverged = summary["miss0.1_lr1e+30_n8_ep6"]
    stable = summary["miss0.1_lr0.01_n8_ep6"]
    assert (diverged["n_diverged"], diverged["r2_mean"], stable["n_diverged"]) == (2, None, 0)
    assert np.isfinite(stable["r2_mean"])
    assert "2 runs diverged" in (tmp_path / "comparisons/comparison_table.txt").read_text()


def test_stack_size_is_halved_until_it_fits_in_memory(table, small_grid, monkeypatch):
    context = tasks.TaskContext(table, Procedure(precision="float32"), "cpu")
    (task,) = tasks.plan_tasks(replace(small_grid, seeds=range(4)).runs("dae"), context, stack_networks=True)
    expected = {output.run: output.y_pred for output in tasks.collect_task_outputs(task, context)}
    attempted_sizes = []

    def train_with_memory_limit(jobs, *arguments):
        attempted_sizes.append(len(jobs))
        if len(jobs) > max_stack_size:
            raise torch.OutOfMemoryError
        return train_stack(jobs, *arguments)

    monkeypatch.setattr(tasks, "train_stack", train_with_memory_limit)
    monkeypatch.setitem(tasks.MAX_STACK_SIZES, "cpu", 32)
    max_stack_size = 3
    outputs = tasks.collect_task_outputs(task, context)
    assert attempted_sizes == [8, 4, 2, 2, 2, 2]
    assert {output.run for output in outputs} == set(expected)
    for output in outputs:
        np.testing.assert_allclose(output.y_pred, expected[output.run], rtol=1e-3, atol=1e-3)
    max_stack_size = 0
    with pytest.raises(ParameterError, match="cpu memory") as raised:
        tasks.collect_task_outputs(task, context)
    assert (raised.value.parameter, raised.value.value) == ("neuron_sizes", 8)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_cuda_out_of_memory_error_reduces_the_stack_size(table, small_grid):
    context = tasks.TaskContext(table, Procedure(), "cuda")
    grid = replace(small_grid, seeds=range(16), neuron_sizes=[2048])  # 4 GB in one stack
    (task,) = tasks.plan_tasks(grid.runs("dae"), context, stack_networks=True)
    _, total_bytes = torch.cuda.mem_get_info()
    torch.cuda.set_per_process_memory_fraction(1.5e9 / total_bytes)
    try:
        outputs_by_stack = list(tasks.execute_task(task, context))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert len(outputs_by_stack) > 2
    assert sum(np.isfinite(output.y_pred).all() for outputs in outputs_by_stack for output in outputs) == len(task)


def test_interrupt_cancels_the_running_networks(table, small_grid, tmp_path, monkeypatch):
    def train_or_interrupt(jobs, *arguments):
        if jobs[0].case.seed == 2:
            raise KeyboardInterrupt
        return train_stack(jobs, *arguments)

    monkeypatch.setattr(tasks, "train_stack", train_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        run_study(table, tmp_path, replace(small_grid, epochs=[50_000]), parts=["dae"], device="cpu", n_jobs=2)
    assert not list_dae_run_files(tmp_path)


def test_cluster_matches_local_results_after_a_worker_is_killed(table, small_grid, tmp_path, dask_cluster):
    grid = replace(small_grid, seeds=range(6), epochs=[40])
    output_directory = tmp_path / "cluster"
    worker_process = psutil.Process(dask_cluster.workers[0].pid)
    finished_counts = []

    def kill_worker_after_first_run():
        wait_until(lambda: list_dae_run_files(output_directory))
        worker_process.kill()
        finished_counts.append(len(list_dae_run_files(output_directory)))

    kill_thread = threading.Thread(target=kill_worker_after_first_run)
    kill_thread.start()
    cluster_results = run_study(table, output_directory, grid, device="cpu", scheduler=dask_cluster.scheduler_address)
    kill_thread.join()
    assert 0 < finished_counts[0] < 12
    assert get_r2_by_run(cluster_results) == get_r2_by_run(run_study(table, tmp_path / "local", grid, device="cpu"))
