"""The training loop."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from tabmend.core.errors import TabmendError, is_out_of_memory
from tabmend.core.parameters import format_parameter
from tabmend.core.progress import track_progress
from tabmend.nn.devices import supports_bfloat16
from tabmend.nn.distributed import SINGLE_PROCESS, ProcessGroup
from tabmend.nn.early_stopping import EarlyStopping

_WARMUP_FRACTION = 0.1
_MIN_MICRO_BATCH_SIZE = 2  # for batch normalization


@dataclass(frozen=True)
class TrainingSchedule:
    step_count: int
    learning_rate: float
    weight_decay: float = 0.0
    one_cycle: bool = True  # a linear warm-up, then cosine decay to 0; otherwise a constant learning rate
    mixed_precision: bool = False  # bfloat16 if the device supports it; faster only for wide layers

    def compute_learning_rate(self, step_index: int) -> float:
        if not self.one_cycle:
            return self.learning_rate
        completed_fraction = (step_index + 1) / (self.step_count + 1)
        warmup_factor = completed_fraction / _WARMUP_FRACTION
        angle = math.pi * max(completed_fraction - _WARMUP_FRACTION, 0) / (1 - _WARMUP_FRACTION)
        return self.learning_rate * min(warmup_factor, 0.5 + 0.5 * math.cos(angle))


class _AdamW:
    """Fused AdamW through the functional API. The optimizer classes import `torch._dynamo`, which takes over 1 s."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        self.parameters: list[Tensor] = [parameter for parameter in parameters if parameter.requires_grad]
        self.first_moments = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.second_moments = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.step_counts = [torch.zeros((), device=parameter.device) for parameter in self.parameters]

    def step(self, gradients: list[Tensor], learning_rate: float, weight_decay: float) -> None:
        with torch.no_grad():
            adamw(
                params=self.parameters,
                grads=gradients,
                exp_avgs=self.first_moments,
                exp_avg_sqs=self.second_moments,
                max_exp_avg_sqs=[],
                state_steps=self.step_counts,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.99,
                lr=learning_rate,
                weight_decay=weight_decay,
                eps=1e-8,
                maximize=False,
            )


class _GradientAccumulator:
    """Computes the loss and gradients of a batch. Each out-of-memory error doubles the number of micro-batches."""

    def __init__(self, compute_loss: Callable[[Any], Tensor], parameters: list[Tensor], mixed_precision: bool) -> None:
        self.compute_loss = compute_loss
        self.parameters = parameters
        self.device = parameters[0].device
        self.use_bfloat16 = mixed_precision and supports_bfloat16(self.device)
        self.micro_batch_count = 1

    def compute_gradients(self, batch: Any) -> list[Tensor]:
        """Return the loss, followed by the gradient of each parameter."""
        while True:
            try:
                return self._differentiate_loss(batch) if self.micro_batch_count == 1 else self._accumulate_batch(batch)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                self.micro_batch_count *= 2
                if _count_rows(batch) < _MIN_MICRO_BATCH_SIZE * self.micro_batch_count:
                    raise TabmendError(
                        "There is not enough free memory to train this network. "
                        f"Free some memory or, on a GPU, pass {format_parameter('device', 'cpu')}."
                    ) from None

    def _differentiate_loss(self, batch: Any) -> list[Tensor]:
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.use_bfloat16):
            loss = self.compute_loss(batch)
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        return [loss.detach().float(), *(gradient.contiguous() for gradient in gradients)]

    def _accumulate_batch(self, batch: Any) -> list[Tensor]:
        row_count = _count_rows(batch)
        totals = [torch.zeros((), device=self.device), *map(torch.zeros_like, self.parameters)]
        for start in range(min(self.micro_batch_count, row_count)):
            rows = slice(start, None, self.micro_batch_count)
            micro_batch = tuple(array[rows] for array in batch) if isinstance(batch, tuple) else batch[rows]
            for total, term in zip(totals, self._differentiate_loss(micro_batch), strict=True):
                total.add_(term, alpha=_count_rows(micro_batch) / row_count)
        return totals


def _count_rows(batch: Any) -> int:
    """Return the length of an array or of the first array in a tuple, and 0 for a batch that cannot be split."""
    shape = getattr(batch[0] if isinstance(batch, tuple) else batch, "shape", ())
    return shape[0] if shape else 0


def run_training_loop[Batch](
    network: nn.Module,
    batches: Iterable[Batch],
    compute_loss: Callable[[Batch], Tensor],
    schedule: TrainingSchedule,
    label: str,
    early_stopping: EarlyStopping | None = None,
    processes: ProcessGroup = SINGLE_PROCESS,
) -> list[float]:
    """Take one AdamW step per batch, leave `network` in evaluation mode, and return the loss of each step.

    `compute_loss` must return a mean over rows. A batch that is an array of rows, or a tuple of such arrays, is split
    into micro-batches if it does not fit in memory. `label` names the progress bar.

    With several `processes`, each supplies an equal shard of every batch, and all end with the same weights. The loss
    of `early_stopping` must be identical in all of them, or they would stop at different steps.
    """
    optimizer = _AdamW(network.parameters())
    accumulator = _GradientAccumulator(compute_loss, optimizer.parameters, schedule.mixed_precision)
    losses = []
    processes.broadcast_tensors(network.state_dict().values())
    network.train()
    with track_progress(label, schedule.step_count) as advance, torch.enable_grad():
        for step, batch in zip(range(1, schedule.step_count + 1), batches, strict=False):
            loss, *gradients = accumulator.compute_gradients(batch)
            processes.average_tensors([loss, *gradients])
            optimizer.step(gradients, schedule.compute_learning_rate(step - 1), schedule.weight_decay)
            del gradients  # Otherwise two sets of gradients are in memory during the next step.
            losses.append(loss)
            advance(1)
            if early_stopping is None:
                continue
            early_stopping.update_average(network, step)
            is_evaluation_step = step % early_stopping.evaluation_interval == 0 or step == schedule.step_count
            if is_evaluation_step and not early_stopping.evaluate_network(network, step):
                break
    if early_stopping is not None:
        early_stopping.restore_best_weights(network)
    processes.average_tensors(network.buffers())
    network.eval()
    return torch.stack(losses).tolist() if losses else []
