"""The training loop of a network stack, with new corruption in each epoch and checkpoints at given epochs."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from tabmend.nn.devices import select_device, supports_bfloat16
from tabmend.study.network import create_torch_generator
from tabmend.study.protocol import Case, Procedure
from tabmend.study.stack import NetworkStack, pad_to_alignment


@dataclass(frozen=True)
class TrainingJob:
    network: nn.Module  # holds the initial weights, and is never modified
    case: Case
    learning_rate: float


@dataclass(frozen=True)
class Checkpoint:
    job_index: int
    weights: dict[str, Tensor]
    y_pred: np.ndarray  # for the masked cells, in the table's units
    losses: np.ndarray  # one for each epoch so far
    seconds: float  # the stack's elapsed time, divided by its number of networks


def select_compute_dtype(procedure: Procedure, device: torch.device) -> torch.dtype:
    return torch.bfloat16 if procedure.precision == "auto" and supports_bfloat16(device) else torch.float32


class CorruptionSampler:
    """Draws each epoch's masks and noise. Each seed has its own generator, so the draws do not depend on the stack."""

    def __init__(self, cases: Sequence[Case], device: torch.device, dtype: torch.dtype) -> None:
        unique_cases = list(dict.fromkeys(cases))
        seeds = sorted({case.seed for case in cases})

        def stack_cases(get_matrix: Callable[[Case], np.ndarray]) -> Tensor:
            matrices = np.stack([get_matrix(case) for case in unique_cases], axis=1)
            return pad_to_alignment(torch.from_numpy(matrices).to(device))

        self.dtype = dtype
        self.generators = [create_torch_generator(seed, "study epochs", device) for seed in seeds]
        self.expand_to_networks = _create_selector([unique_cases.index(case) for case in cases], device)
        self.expand_to_cases = _create_selector([seeds.index(case.seed) for case in unique_cases], device)
        self.base_inputs = stack_cases(Case.get_base_input)
        self.zero_filled = stack_cases(Case.get_zero_filled)
        self.masking_probabilities = stack_cases(Case.get_masking_probabilities)
        self.noise_std = stack_cases(lambda case: np.full_like(case.targets[:1], case.procedure.noise_std))
        self.targets = self.expand_to_networks(stack_cases(lambda case: np.nan_to_num(case.targets)))
        self.evaluation_inputs = self.expand_to_networks(stack_cases(Case.get_evaluation_input))
        self.normal_draws = torch.empty(len(seeds), *self.base_inputs[:, 0].shape, device=device)
        self.uniform_draws = torch.empty_like(self.normal_draws)

    def resample(self) -> None:
        """Draw new random numbers in place, since a CUDA graph reads fixed addresses."""
        for rng, normal_draw, uniform_draw in zip(self.generators, self.normal_draws, self.uniform_draws, strict=True):
            normal_draw.normal_(generator=rng)
            uniform_draw.uniform_(generator=rng)

    def build_batch(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the inputs, the targets and the loss weights of the last draw, as (rows, networks, columns)."""
        normal_draws = self.expand_to_cases(self.normal_draws.transpose(0, 1))
        uniform_draws = self.expand_to_cases(self.uniform_draws.transpose(0, 1))
        mask = (uniform_draws < self.masking_probabilities).float()
        # Under the paper's protocol this subtracts zeros, because its one mask is already applied.
        masked_inputs = torch.addcmul(self.base_inputs, self.zero_filled, mask, value=-1)
        inputs = masked_inputs.addcmul_(normal_draws, self.noise_std).clamp_(0, 1)
        loss_weights = mask.div_(mask.sum(0).sum(1, keepdim=True).clamp_(min=1))
        return self.expand_to_networks(inputs.to(self.dtype)), self.targets, self.expand_to_networks(loss_weights)


def _create_selector(indices: list[int], device: torch.device) -> Callable[[Tensor], Tensor]:
    """Return a function that selects `indices` along axis 1, without a copy if they are the identity."""
    if indices == list(range(len(indices))):
        return lambda tensor: tensor
    index_tensor = torch.tensor(indices, device=device)
    return lambda tensor: tensor.index_select(1, index_tensor)


def _replay_as_cuda_graph(run_step: Callable[[], Tensor]) -> Iterator[Tensor]:
    """Yield the losses of one eager warm-up step, then capture the step as a CUDA graph and replay it indefinitely."""
    side_stream = torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    side_stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side_stream):
        losses = run_step()
    torch.cuda.current_stream().wait_stream(side_stream)
    yield losses
    with torch.cuda.graph(graph, stream=side_stream, capture_error_mode="thread_local"):
        losses = run_step()
    while True:
        graph.replay()
        yield losses


def train_stack(
    jobs: Sequence[TrainingJob],
    checkpoint_epochs: Sequence[int],
    device: torch.device,
    on_epoch: Callable[[], None] = lambda: None,
) -> Iterator[Checkpoint]:
    """Train networks of one width together, and yield a checkpoint of each after each of `checkpoint_epochs`."""
    start_time = time.perf_counter()
    epoch_count = max(checkpoint_epochs)
    dtype = select_compute_dtype(jobs[0].case.procedure, device)
    stack = NetworkStack([job.network for job in jobs], [job.learning_rate for job in jobs], device, dtype)
    sampler = CorruptionSampler([job.case for job in jobs], device, dtype)

    def run_step() -> Tensor:
        return stack.step(*sampler.build_batch())

    steps = _replay_as_cuda_graph(run_step) if device.type == "cuda" else (run_step() for _ in range(epoch_count))
    # Reading the losses synchronizes with the GPU, so they stay on the device between checkpoints.
    loss_history = torch.empty(len(jobs), epoch_count, device=device)
    for epoch in range(1, epoch_count + 1):
        sampler.resample()
        loss_history[:, epoch - 1] = next(steps)
        on_epoch()
        if epoch in checkpoint_epochs:
            reconstructions = stack.predict(sampler.evaluation_inputs).cpu().numpy()
            losses = loss_history[:, :epoch].cpu().numpy()
            seconds = (time.perf_counter() - start_time) / len(jobs)
            for job_index, (job, weights) in enumerate(zip(jobs, stack.copy_state_dicts(), strict=True)):
                y_pred = job.case.unscale_predictions(reconstructions[:, job_index][job.case.hidden])
                yield Checkpoint(job_index, weights, y_pred, losses[job_index], seconds)


def train_network(
    network: nn.Module, case: Case, learning_rate: float = 1e-3, epochs: int = 1000, device: str = "auto"
) -> np.ndarray:
    """Train `network` in place, as a study would, and return the loss of each epoch.

    Parameters
    ----------
    network, case
        The results of `build_network` and `hide_cells`.
    learning_rate, epochs
        The step size and the number of steps of full-batch Adam.
    device
        "auto", "cpu", "cuda" or "mps".
    """
    (checkpoint,) = train_stack([TrainingJob(network, case, learning_rate)], [epochs], select_device(device))
    network.load_state_dict(checkpoint.weights)
    network.eval()
    return checkpoint.losses
