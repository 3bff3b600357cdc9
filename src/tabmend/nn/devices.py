"""Selecting the device, precision, seed and thread count of PyTorch."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch

from tabmend.core.errors import ParameterError
from tabmend.core.jobs import limit_jobs

CPU = torch.device("cpu")
_MIN_OPERATIONS_FOR_GPU = 2e12  # A CPU needs about as long for these as a GPU needs to initialize.
_MIN_STEP_OPERATIONS_FOR_THREADS = 4e8  # A smaller step gains nothing from a second thread.
_STEP_OPERATIONS_PER_THREAD = 1e8


def select_device(name: str = "auto", operation_count: float = float("inf")) -> torch.device:
    """Return the device `name`. "auto" prefers CUDA, then MPS, unless `operation_count` is too small for a GPU."""
    if name == "cpu" or (name == "auto" and operation_count < _MIN_OPERATIONS_FOR_GPU):
        return CPU
    is_available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if name == "auto":
        return torch.device(next(filter(is_available.get, is_available), "cpu"))
    if not is_available.get(name):
        raise ParameterError("device", name, '"auto", "cpu" or a GPU type that PyTorch detects on this machine')
    return torch.device(name)


def supports_bfloat16(device: torch.device) -> bool:
    """Return whether `device` multiplies bfloat16 natively. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # PyTorch has no public function for this. A release without the private one falls back to float32.
    return device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


@contextmanager
def seed_torch(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the generators of the CPU and of `device` inside the block, and restore their state afterwards."""
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        # torch.manual_seed would also reseed the other GPUs, whose state is not restored.
        torch.default_generator.manual_seed(seed % 2**63)
        if device.type != "cpu":
            state = torch.Generator(device).manual_seed(seed % 2**63).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield


@contextmanager
def limit_torch_threads(n_jobs: int | None) -> Iterator[None]:
    """Limit PyTorch to `n_jobs` threads inside the block. None or a value below 1 sets no limit."""
    previous_count = torch.get_num_threads()
    if n_jobs is None or n_jobs < 1 or n_jobs == previous_count:
        yield
        return
    torch.set_num_threads(int(n_jobs))
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


@contextmanager
def limit_cores(n_jobs: int | None) -> Iterator[None]:
    """Limit PyTorch, BLAS and tabmend's pools to `n_jobs` cores inside the block."""
    with limit_torch_threads(n_jobs), limit_jobs(n_jobs):
        yield


def choose_thread_count(step_operations: float) -> int:
    """Return how many threads a step can keep busy. Idle threads spin, which slows training on a loaded machine."""
    if step_operations < _MIN_STEP_OPERATIONS_FOR_THREADS:
        return 1
    return min(torch.get_num_threads(), int(step_operations / _STEP_OPERATIONS_PER_THREAD))


def limit_threads_for_step(step_operations: float) -> AbstractContextManager[None]:
    return limit_torch_threads(choose_thread_count(step_operations))
