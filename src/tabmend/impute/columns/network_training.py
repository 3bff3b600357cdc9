"""The size of the column autoencoder and its training schedule, both chosen from the size of the table."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch

from tabmend.core.jobs import open_background_executor
from tabmend.impute.columns.autoencoder import ColumnAutoencoder, NetworkInputs
from tabmend.impute.options import ComputeOptions
from tabmend.nn.devices import choose_thread_count, limit_threads_for_step, seed_torch, select_device
from tabmend.nn.training import TrainingSchedule

_OPERATIONS_PER_PARAMETER = 6  # for one row's forward and backward pass


def choose_architecture(row_count: int, numeric_count: int, covariate_count: int) -> dict[str, int]:
    """Return the arguments of `build_network`. Model files store the keys.

    Within the steps that a larger table can afford, a second block or finer bins cost more and impute no better.
    """
    input_sizes = {"numeric": numeric_count, "side": covariate_count}
    if row_count < 200:
        return input_sizes | {"hidden": 64, "blocks": 2, "most_bins": 32}
    return input_sizes | {"hidden": 128 if row_count < 800 else 160, "blocks": 1, "most_bins": 24}


def build_network(architecture: dict[str, int], level_counts: list[int], seed: int) -> ColumnAutoencoder:
    with seed_torch(seed, torch.device("cpu")):
        return ColumnAutoencoder(
            numeric_count=architecture["numeric"],
            level_counts=level_counts,
            covariate_count=architecture["side"],
            hidden_size=architecture["hidden"],
            block_count=architecture["blocks"],
            max_bin_count=architecture["most_bins"],
        )


def train_network(
    network: ColumnAutoencoder,
    inputs: NetworkInputs,
    rng: np.random.Generator,
    compute_options: ComputeOptions,
    step_fraction: float,
    learning_rate_factor: float,
) -> list[float]:
    """Train `network` with the default schedule scaled by the last two arguments, and return each step's loss."""
    row_count = len(inputs.z_scores)
    default_step_count = np.clip(row_count, 100, max(700, min(7 * row_count**0.5, 4000)))
    step_count = int(step_fraction * default_step_count) + 1
    # With few rows per column, the network memorizes them unless its weights decay strongly.
    effective_column_count = inputs.z_scores.shape[1] + inputs.codes.shape[1] + inputs.covariates.shape[1] / 8
    weight_decay = float(np.clip(20 * effective_column_count / row_count, 0.05, 2))
    # A short schedule needs larger steps.
    learning_rate = learning_rate_factor * (1e-2 if row_count < 500 else 7e-3)
    schedule = TrainingSchedule(step_count, learning_rate, weight_decay, mixed_precision=True)
    step_operations = _count_step_operations(network, row_count)
    device = select_device(compute_options.device, step_count * step_operations)
    with seed_torch(int(rng.integers(2**62)), device), limit_threads_for_step(step_operations):
        losses = network.to(device).fit(inputs, schedule, _choose_batch_size(row_count), "Training the autoencoder")
    network.cpu()
    return losses


def open_concurrent_executor(
    network: ColumnAutoencoder, row_count: int
) -> AbstractContextManager[Callable[..., Future[Any]]]:
    """Return an executor that runs in the background only if `network` trains on one thread.

    With several training threads, all would wait for the one that shares its core with the background job.
    """
    return open_background_executor(choose_thread_count(_count_step_operations(network, row_count)) == 1)


def _count_step_operations(network: ColumnAutoencoder, row_count: int) -> int:
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    return _OPERATIONS_PER_PARAMETER * _choose_batch_size(row_count) * parameter_count


def _choose_batch_size(row_count: int) -> int:
    return min(256 if row_count < 20_000 else 512, 4 * row_count)
