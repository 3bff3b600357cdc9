"""Process-wide settings. Only the command changes them, never the library."""

import os


def shorten_spinning() -> None:
    """Reduce the spin count of PyTorch's idle OpenMP threads. Call this before PyTorch is imported.

    By default they spin for milliseconds, which on a busy machine takes the core from the thread that they wait for.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
