"""The decorators that compile every Numba kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba


def jit_kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile `function` with `numba.njit`, and cache the machine code on disk if possible."""
    # nogil lets a thread pool run kernels concurrently. Numba's `parallel=True` disturbs other libraries' thread pools.
    compile_function = partial(numba.njit, function, nogil=True, error_model="numpy", **options)
    try:
        # The cache key includes the CPU features, so different machines can share a home directory.
        return compile_function(cache=True)
    except RuntimeError:  # No cache directory is writable, so each process compiles the kernel again.
        return compile_function()


# For sums that may be reordered, which allows vector instructions.
jit_vector_kernel = partial(jit_kernel, fastmath={"reassoc", "contract", "nsz", "arcp"})
# For small functions in a hot loop, where a call would update the reference count of every array argument.
jit_inline = numba.njit(inline="always", error_model="numpy")
