"""Training a network on minibatches of a dataset."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from tabmend.core.errors import TabmendError
from tabmend.features.dataset import Dataset, compute_batch_size
from tabmend.features.settings import NetworkSettings
from tabmend.nn.corruption import Noise
from tabmend.nn.devices import limit_threads_for_step
from tabmend.nn.distributed import ProcessGroup
from tabmend.nn.early_stopping import EarlyStopping
from tabmend.nn.training import TrainingSchedule, run_training_loop
from tabmend.persistence.binding import stored_as
from tabmend.preprocessing.table_encoder import TableEncoder
from tabmend.stats.folds import SplitIndices

type BatchLoss = Callable[[np.ndarray], Tensor]  # maps row indices to the mean loss of those rows

TRAINING_OPERATIONS_PER_WEIGHT = 6  # for one row: two in the forward pass, and four in the backward pass
_EVALUATION_COUNT = 30
_MAX_STALLED_EVALUATIONS = 10
_AVERAGED_EVALUATIONS = 2.5
# The multiplications per step above which bfloat16 saves more than its conversions cost. On a GPU, the time of a small
# step is Python's overhead.
_MIXED_PRECISION_THRESHOLDS = {"cpu": 2e7, "cuda": 1e10}


@stored_as("learning_curve")
@dataclass(frozen=True)
class LearningCurve:
    """The loss at each of `epochs`, on the training batches with noise and on the validation rows without it."""

    label: str
    epochs: list[float]
    training_losses: list[float]
    validation_losses: list[float]


@dataclass(frozen=True)
class Trainer:
    """The state of a training job in one process. All processes draw the same batches, and each takes one shard."""

    dataset: Dataset
    table_encoder: TableEncoder
    settings: NetworkSettings
    rng: np.random.Generator
    processes: ProcessGroup

    def create_noise(self, network: nn.Module, level: float) -> Noise:
        """Return noise of `level`, or no noise if `network` is in evaluation mode."""
        return Noise(self.settings.noise, level if network.training else 0.0)

    def train_network(
        self,
        network: nn.Module,
        compute_loss: BatchLoss,
        split: SplitIndices,
        *,
        epochs: float,
        learning_rate: float,
        label: str,
        stop_early: bool = False,
    ) -> LearningCurve:
        """Train `network` in place. `split` has the indices of the training rows and of the validation rows."""
        train_indices, validation_indices = split
        world_size = self.processes.world_size
        batch_size = max(min(self.settings.batch_size, len(train_indices)) // world_size, 2) * world_size
        step_count = math.ceil(epochs * len(train_indices) / batch_size)
        multiplication_count = batch_size * count_weights(network)
        device = self.table_encoder.device
        mixed_precision = self.settings.mixed_precision
        if mixed_precision is None:
            mixed_precision = multiplication_count > _MIXED_PRECISION_THRESHOLDS.get(device.type, math.inf)
        schedule = TrainingSchedule(
            step_count=step_count,
            learning_rate=learning_rate,
            weight_decay=self.settings.weight_decay,
            one_cycle=self.settings.schedule == "one-cycle",
            mixed_precision=mixed_precision,
        )
        early_stopping = EarlyStopping(
            lambda: self._compute_mean_loss(compute_loss, validation_indices),
            evaluation_interval=math.ceil(step_count / _EVALUATION_COUNT),
        )
        if stop_early and len(validation_indices):
            early_stopping.max_stalled_evaluations = _MAX_STALLED_EVALUATIONS
            early_stopping.averaging_steps = _AVERAGED_EVALUATIONS * early_stopping.evaluation_interval

        network.to(device)
        batches = self._iter_batches(train_indices, batch_size)
        with limit_threads_for_step(TRAINING_OPERATIONS_PER_WEIGHT * multiplication_count):
            losses = run_training_loop(network, batches, compute_loss, schedule, label, early_stopping, self.processes)
        if not all(weights.isfinite().all() for weights in network.parameters()):
            raise TabmendError(f"{label} diverged. Choose a learning rate below {learning_rate:g}.")
        evaluated_steps = list(early_stopping.losses)
        return LearningCurve(
            label=label,
            epochs=[step * batch_size / len(train_indices) for step in evaluated_steps],
            training_losses=[float(np.mean(losses[start:stop])) for start, stop in pairwise([0, *evaluated_steps])],
            validation_losses=list(early_stopping.losses.values()),
        )

    def _select_shard(self, row_indices: np.ndarray) -> np.ndarray:
        return row_indices[self.processes.rank :: self.processes.world_size]

    def _iter_batches(self, row_indices: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
        batch_count = max(len(row_indices) // batch_size, 1)
        while True:
            for batch in np.resize(self.rng.permutation(row_indices), (batch_count, batch_size)):
                yield self._select_shard(batch)

    def _compute_mean_loss(self, compute_loss: BatchLoss, row_indices: np.ndarray) -> float:
        shard = self._select_shard(row_indices)
        batch_size = compute_batch_size(self.table_encoder.input_width)
        total = torch.zeros((), device=self.table_encoder.device)
        for start in range(0, len(shard), batch_size):
            batch = shard[start : start + batch_size]
            total += compute_loss(batch) * len(batch)
        self.processes.average_tensors([total])
        return total.item() * self.processes.world_size / len(row_indices) if len(row_indices) else math.nan


def count_weights(network: nn.Module) -> int:
    return sum(weights.numel() for weights in network.parameters())
