"""The number of networks that can be trained at once."""

import psutil
import torch

# A CPU is fastest with one network in its cache. On CUDA, a larger stack would lose more work when the process is
# killed. MPS is untested, so it uses only the unbatched matrix products of a single network.
MAX_STACK_SIZES = {"cpu": 1, "cuda": 32, "mps": 1}
_FLOAT32_BYTES = 4
_USABLE_MEMORY_FRACTION = 0.7


def estimate_max_network_count(table_shape: tuple[int, ...], neuron_size: int, device: torch.device) -> int:
    """Return a conservative estimate, at least 1, of how many networks fit in the memory that is free now."""
    row_count, column_count = table_shape
    weight_count = neuron_size * (neuron_size + 2 * column_count)
    network_bytes = _FLOAT32_BYTES * (8 * row_count * neuron_size + 20 * row_count * column_count + 10 * weight_count)
    if device.type == "cuda":
        free_bytes = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    else:
        free_bytes = psutil.virtual_memory().available  # Apple's GPU uses the main memory too
    return max(1, int(_USABLE_MEMORY_FRACTION * free_bytes / network_bytes))
