"""A task is a group of runs that share computation. It depends only on the table, so it can run on any machine."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import torch

from tabmend.core.errors import ParameterError, is_out_of_memory
from tabmend.nn.devices import limit_torch_threads, select_device
from tabmend.persistence.container import State
from tabmend.study.baselines import baseline_impute
from tabmend.study.grid import BaselineSetting, DaeSetting, KnnSetting, Run
from tabmend.study.knn import compile_kernels, impute_knn_grid
from tabmend.study.memory import MAX_STACK_SIZES, estimate_max_network_count
from tabmend.study.network import build_network, serialize_network
from tabmend.study.protocol import Case, Procedure, hide_cells
from tabmend.study.table import StudyTable
from tabmend.study.training import TrainingJob, select_compute_dtype, train_stack

type Task = Sequence[Run]
type ProgressCallback = Callable[[float], None]

# One thread at a time trains on a GPU, or runs an Imputer, which seeds PyTorch's global generator.
_TORCH_LOCK = threading.Lock()


@dataclass(frozen=True)
class TaskContext:
    """The inputs that all tasks share."""

    table: StudyTable
    procedure: Procedure
    device: str = "auto"
    n_jobs: int | None = None

    def create_case(self, missingness: float, seed: int) -> Case:
        return hide_cells(self.table, missingness, seed, self.procedure)

    def estimate_cost(self, run: Run) -> float:
        """Return the work of `run` in arbitrary units, for scheduling and for the progress bar."""
        if isinstance(run.setting, DaeSetting):
            width = run.setting.neuron_size
            return run.setting.epochs * (width + 100) * (width + 2 * len(self.table.columns))
        return 1000 if run.setting.name in ("imputer", "missforest") else 1


@dataclass(frozen=True)
class RunOutput:
    run: Run
    y_pred: np.ndarray  # for the masked cells, in the table's units
    seconds: float
    device: str = "cpu"
    losses: np.ndarray | None = None
    model_state: State | None = None


class _NetworkKey(NamedTuple):
    """Runs with one key differ only in their epochs, so they are checkpoints of one network."""

    learning_rate: float
    neuron_size: int
    missingness: float
    seed: int

    @classmethod
    def from_run(cls, run: Run) -> _NetworkKey:
        setting = cast(DaeSetting, run.setting)
        return cls(setting.learning_rate, setting.neuron_size, run.missingness, run.seed)


def plan_tasks(runs: Sequence[Run], context: TaskContext, stack_networks: bool) -> list[Task]:
    """Group `runs` into tasks, the longest first, so that no core starts a long task when the others are finishing."""

    def get_task_key(run: Run) -> Hashable:
        if isinstance(run.setting, DaeSetting):
            return run.setting.neuron_size if stack_networks else _NetworkKey.from_run(run)
        if isinstance(run.setting, KnnSetting):
            return run.missingness, run.seed, run.setting.metric
        return run

    return sorted(_group_runs(runs, get_task_key), key=lambda task: -max(map(context.estimate_cost, task)))


def execute_task(
    task: Task, context: TaskContext, on_progress: ProgressCallback = lambda cost: None
) -> Iterator[list[RunOutput]]:
    """Yield the outputs of `task` as they finish. `on_progress` receives each cost done, and may raise to cancel."""
    if task[0].part == "dae":
        yield from _train_networks(task, context, on_progress)
    else:
        yield _run_knn(task, context) if task[0].part == "knn" else [_run_baseline(task[0], context)]
        on_progress(sum(map(context.estimate_cost, task)))


def collect_task_outputs(task: Task, context: TaskContext) -> list[RunOutput]:
    return [output for outputs in execute_task(task, context) for output in outputs]


def _group_runs(runs: Sequence[Run], get_key: Callable[[Run], Hashable]) -> list[Task]:
    runs_by_key = defaultdict(list)
    for run in runs:
        runs_by_key[get_key(run)].append(run)
    return list(runs_by_key.values())


def _train_networks(task: Task, context: TaskContext, on_progress: ProgressCallback) -> Iterator[list[RunOutput]]:
    """Train the networks of `task` in stacks, and halve the stack size whenever memory runs out."""
    device = select_device(context.device)
    neuron_size = cast(DaeSetting, task[0].setting).neuron_size
    pending_networks = _group_runs(sorted(task, key=_NetworkKey.from_run), _NetworkKey.from_run)
    stack_size = MAX_STACK_SIZES[device.type]
    while pending_networks:
        # One thread for each network is the fastest use of many cores, and makes results independent of their number.
        with limit_torch_threads(1) if device.type == "cpu" else _TORCH_LOCK:
            max_network_count = estimate_max_network_count(context.table.amounts.shape, neuron_size, device)
            stack_size = min(stack_size, len(pending_networks), max_network_count)
            try:
                outputs = _train_one_stack(pending_networks[:stack_size], context, device, on_progress)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if stack_size == 1:
                    expected = f"small enough for one network on this table to fit in {device.type} memory"
                    raise ParameterError("neuron_sizes", neuron_size, expected) from None
                stack_size //= 2
                continue
        pending_networks = pending_networks[stack_size:]
        yield outputs


def _train_one_stack(
    runs_by_network: Sequence[Task], context: TaskContext, device: torch.device, on_progress: ProgressCallback
) -> list[RunOutput]:
    columns = context.table.columns
    keys = [_NetworkKey.from_run(runs[0]) for runs in runs_by_network]
    cases = {mask_key: context.create_case(*mask_key) for mask_key in {(key.missingness, key.seed) for key in keys}}
    initial_networks = {
        seed: build_network(len(columns), keys[0].neuron_size, seed) for seed in {key.seed for key in keys}
    }
    jobs = [
        TrainingJob(initial_networks[key.seed], cases[key.missingness, key.seed], key.learning_rate) for key in keys
    ]
    run_by_checkpoint = {
        (job_index, cast(DaeSetting, run.setting).epochs): run
        for job_index, runs in enumerate(runs_by_network)
        for run in runs
    }
    checkpoint_epochs = sorted({epoch for _, epoch in run_by_checkpoint})
    epoch_cost = sum(map(context.estimate_cost, run_by_checkpoint.values())) / checkpoint_epochs[-1]
    dtype_name = str(select_compute_dtype(context.procedure, device)).removeprefix("torch.")
    outputs = []
    for checkpoint in train_stack(jobs, checkpoint_epochs, device, lambda: on_progress(epoch_cost)):
        if run := run_by_checkpoint.get((checkpoint.job_index, len(checkpoint.losses))):
            output = RunOutput(
                run=run,
                y_pred=checkpoint.y_pred,
                seconds=checkpoint.seconds,
                device=f"{device.type}, {dtype_name}",
                losses=checkpoint.losses,
                model_state=serialize_network(checkpoint.weights, columns, jobs[checkpoint.job_index].case.scaling),
            )
            outputs.append(output)
    return outputs


def _run_knn(task: Task, context: TaskContext) -> list[RunOutput]:
    compile_kernels()
    settings = [cast(KnnSetting, run.setting) for run in task]
    case = context.create_case(task[0].missingness, task[0].seed)
    start_time = time.perf_counter()
    predictions = impute_knn_grid(case, [setting.n_neighbors for setting in settings], settings[0].metric)
    seconds = time.perf_counter() - start_time
    return [
        RunOutput(run, predictions[setting.n_neighbors, setting.weights], seconds)
        for run, setting in zip(task, settings, strict=True)
    ]


def _run_baseline(run: Run, context: TaskContext) -> RunOutput:
    case = context.create_case(run.missingness, run.seed)
    method = cast(BaselineSetting, run.setting).baseline
    uses_torch = method == "imputer"
    with _TORCH_LOCK if uses_torch else nullcontext():
        start_time = time.perf_counter()
        y_pred = baseline_impute(case, method, context.device, context.n_jobs)
        return RunOutput(run, y_pred, time.perf_counter() - start_time, context.device if uses_torch else "cpu")
