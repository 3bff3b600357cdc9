"""Executing the unfinished runs of a study, locally or on a Dask cluster."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from itertools import product
from typing import Any

from tabmend.core.errors import ParameterError
from tabmend.core.files import PathLike
from tabmend.core.jobs import map_jobs, resolve_job_count
from tabmend.core.progress import track_progress
from tabmend.nn.devices import limit_torch_threads, select_device
from tabmend.study.export import export_results
from tabmend.study.grid import PARTS, Grid, Part
from tabmend.study.memory import estimate_max_network_count
from tabmend.study.protocol import GroundTruth, Procedure, draw_mask
from tabmend.study.results import Results
from tabmend.study.store import Store
from tabmend.study.table import load_table
from tabmend.study.tasks import (
    ProgressCallback,
    RunOutput,
    Task,
    TaskContext,
    collect_task_outputs,
    execute_task,
    plan_tasks,
)

_PROGRESS_LABELS = {"dae": "Training networks", "knn": "Searching neighbours", "baselines": "Running baselines"}

type _SaveCallback = Callable[[list[RunOutput]], None]


def run_study(
    table: Any,
    folder: PathLike = "results",
    grid: Grid | None = None,
    procedure: Procedure | None = None,
    *,
    parts: Sequence[Part] = PARTS,
    device: str = "auto",
    n_jobs: int | None = None,
    scheduler: str | None = None,
) -> Results:
    """Run a grid on a table, and write all results except the figures. Finished runs are not repeated.

    Parameters
    ----------
    table
        A path, a data frame, an array, or the result of `load_table`.
    folder
        The output directory.
    grid, procedure
        By default, the full grid and the held-out protocol.
    parts
        Any of "dae", "knn" and "baselines".
    device, n_jobs
        "auto", "cpu", "cuda" or "mps"; and the number of cores, all by default.
    scheduler
        The address of a Dask scheduler, whose workers then execute the runs.
    """
    results = run_unfinished(
        table, folder, grid, procedure, parts=parts, device=device, n_jobs=n_jobs, scheduler=scheduler
    )
    export_results(results, parts)
    return results


def run_unfinished(
    table: Any,
    directory: PathLike,
    grid: Grid | None,
    procedure: Procedure | None,
    *,
    parts: Sequence[Part],
    device: str,
    n_jobs: int | None,
    scheduler: str | None,
) -> Results:
    """Do what `run_study` does, without the export. Each run is stored as soon as it finishes."""
    grid = grid or Grid()
    context = TaskContext(load_table(table), procedure or Procedure(), device, n_jobs)
    if unknown_parts := set(parts) - set(PARTS):
        raise ParameterError("parts", unknown_parts.pop(), f"among {', '.join(PARTS)}")
    # The devices of a cluster are unknown here, so it receives stacks only if `device` names a GPU.
    uses_gpu = (device if scheduler else select_device(device).type) in ("cuda", "mps")
    ground_truths = {
        (missingness, seed): GroundTruth.from_table(context.table, draw_mask(context.table, missingness, seed))
        for missingness, seed in product(grid.missingness, grid.seeds)
    }
    store = Store.open_or_create(directory, context.table, context.procedure)
    for (missingness, seed), ground_truth in ground_truths.items():
        store.write_ground_truth(missingness, seed, ground_truth)

    def save_output(output: RunOutput) -> None:
        store.write_run(output, ground_truths[output.run.missingness, output.run.seed])

    def save_outputs(outputs: list[RunOutput]) -> None:
        list(map_jobs(save_output, outputs, n_jobs=n_jobs, use_threads=True))

    new_run_count = 0
    for part in parts:
        store.start_part(part, grid)
        runs = [run for run in grid.runs(part) if store.read_run(run) is None]
        tasks = plan_tasks(runs, context, stack_networks=uses_gpu)
        with track_progress(_PROGRESS_LABELS[part], sum(map(context.estimate_cost, runs))) as on_progress:
            if scheduler is not None and tasks:
                for outputs in map_jobs(collect_task_outputs, tasks, context, scheduler=scheduler, ordered=False):
                    save_outputs(outputs)
                    on_progress(sum(context.estimate_cost(output.run) for output in outputs))
            elif part == "baselines":  # each baseline uses all cores
                for task in tasks:
                    _execute_and_save(task, context, save_outputs, on_progress)
            else:
                thread_count = _choose_thread_count(part, grid, context, uses_gpu)
                _execute_on_threads(tasks, context, save_outputs, on_progress, thread_count)
        new_run_count += len(runs)
    return Results(store, new_run_count)


def _choose_thread_count(part: Part, grid: Grid, context: TaskContext, uses_gpu: bool) -> int:
    core_count = resolve_job_count(context.n_jobs)
    if part == "dae" and uses_gpu:
        return min(2, core_count)  # one thread trains while the other saves
    neuron_size = max(grid.neuron_sizes) if part == "dae" else 1
    return min(core_count, estimate_max_network_count(context.table.amounts.shape, neuron_size, select_device("cpu")))


def _execute_and_save(
    task: Task, context: TaskContext, save_outputs: _SaveCallback, on_progress: ProgressCallback
) -> None:
    for outputs in execute_task(task, context, on_progress):
        save_outputs(outputs)


def _execute_on_threads(
    tasks: Sequence[Task],
    context: TaskContext,
    save_outputs: _SaveCallback,
    on_progress: ProgressCallback,
    thread_count: int,
) -> None:
    """Unlike `map_jobs`, this cancels the running tasks at their next epoch, on Ctrl-C or an error."""
    cancel_event = threading.Event()

    def report_or_cancel(cost: float) -> None:
        if cancel_event.is_set():
            raise CancelledError
        on_progress(cost)

    with limit_torch_threads(1):
        pool = ThreadPoolExecutor(thread_count)
        try:
            futures = [pool.submit(_execute_and_save, task, context, save_outputs, report_or_cancel) for task in tasks]
            for future in as_completed(futures):
                future.result()
        finally:
            cancel_event.set()
            pool.shutdown(cancel_futures=True)
