"""Data-parallel training with torch.distributed, on locally spawned processes or on those of torchrun."""

import atexit
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

lazy import torch
lazy from torch import Tensor, distributed

from tabmend.core.errors import TabmendError
from tabmend.core.jobs import map_jobs
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count

_LOOPBACK_INTERFACES = {"linux": "lo", "darwin": "lo0"}


@dataclass(frozen=True)
class ProcessGroup:
    """The `world_size` processes that train one network, and the `rank` of this process among them."""

    rank: int = 0
    world_size: int = 1

    def average_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Replace each floating-point tensor in place by its mean over the processes, with a single all-reduce."""
        if self.world_size == 1:
            return
        if float_tensors := [tensor for tensor in tensors if tensor.is_floating_point()]:
            buffer = torch.cat([tensor.flatten() for tensor in float_tensors]).div_(self.world_size)
            distributed.all_reduce(buffer)
            means = buffer.split([tensor.numel() for tensor in float_tensors])
            for tensor, mean in zip(float_tensors, means, strict=True):
                tensor.copy_(mean.view_as(tensor))

    def broadcast_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor in place by its value on rank 0."""
        if self.world_size > 1:
            for tensor in tensors:
                distributed.broadcast(tensor.detach(), 0)


SINGLE_PROCESS = ProcessGroup()


def get_torchrun_processes() -> ProcessGroup:
    """Return the process group that torchrun launched, or `SINGLE_PROCESS` outside torchrun."""
    if "LOCAL_RANK" not in os.environ:
        return SINGLE_PROCESS
    return ProcessGroup(rank=int(os.environ.get("RANK", 0)), world_size=int(os.environ.get("WORLD_SIZE", 1)))


def run_on_processes[Result](
    function: Callable[[ProcessGroup, torch.device], Result], world_size: int, device: torch.device
) -> Result:
    """Call `function` in each of `world_size` spawned processes, and return the result of rank 0.

    Under torchrun, nothing is spawned: each of its processes calls `function` and gets its own result.
    """
    processes = get_torchrun_processes()
    if processes.world_size > 1:
        device = _get_local_device(device, int(os.environ["LOCAL_RANK"]))
        if not distributed.is_initialized():
            _init_process_group(processes, device, store_path=None)
            atexit.register(distributed.destroy_process_group)
        return function(processes, device)
    if world_size == 1:
        return function(SINGLE_PROCESS, device)
    _get_local_device(device, world_size - 1)  # Fail before spawning if there are too few GPUs.
    with TemporaryDirectory(prefix="tabmend-") as directory:
        workers = [ProcessGroup(rank, world_size) for rank in range(world_size)]
        store_path = str(Path(directory, "store"))
        results = list(map_jobs(_run_local_worker, workers, function, device, store_path, n_jobs=world_size))
    return results[0]


def _get_local_device(device: torch.device, local_rank: int) -> torch.device:
    if device.type == "cpu":
        return device
    gpu_count = torch.cuda.device_count() if device.type == "cuda" else 1
    if local_rank >= gpu_count:
        raise TabmendError(
            f"{format_parameter('devices')}: each process needs a separate GPU, and this machine has "
            f"{format_count(gpu_count, 'GPU')}. Request fewer, or pass {format_parameter('device', 'cpu')}."
        )
    return torch.device(device.type, local_rank)


def _init_process_group(processes: ProcessGroup, device: torch.device, store_path: str | None) -> None:
    """Rendezvous through the file `store_path`, or through torchrun's environment variables if it is None."""
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = "nccl" if device.type == "cuda" else "gloo"
    store = None if store_path is None else distributed.FileStore(store_path, processes.world_size)
    distributed.init_process_group(backend, store=store, rank=processes.rank, world_size=processes.world_size)


def _run_local_worker(
    processes: ProcessGroup,
    function: Callable[[ProcessGroup, torch.device], Any],
    device: torch.device,
    store_path: str,
) -> Any:
    # All workers are on one machine, so they must not listen on a network interface.
    if interface := _LOOPBACK_INTERFACES.get(sys.platform):
        os.environ.update(GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface)
    device = _get_local_device(device, processes.rank)
    _init_process_group(processes, device, store_path)
    try:
        result = function(processes, device)
    finally:
        distributed.destroy_process_group()
    return result if processes.rank == 0 else None
