"""A matrix that is too large for memory."""

import os
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tabmend.core.errors import TabmendError


class DiskMatrix:
    """Float32 rows in a temporary file, which is deleted with this object. Copies in other processes only read it."""

    def __init__(self, batches: Iterable[np.ndarray], column_count: int) -> None:
        descriptor, file_name = tempfile.mkstemp(prefix="tabmend-", suffix=".rows")
        self.path = Path(file_name)
        weakref.finalize(self, self.path.unlink, missing_ok=True)
        try:
            with os.fdopen(descriptor, "wb") as file:
                byte_count = sum(file.write(np.ascontiguousarray(batch, np.float32).data) for batch in batches)
        except OSError as error:
            raise TabmendError(
                f"{self.path.parent}: cannot write a temporary copy of the table ({error.strerror}). "
                "Free some disk space, or set TMPDIR to another directory."
            ) from None
        self._bytes_per_row = np.float32().itemsize * column_count
        self.shape = (byte_count // self._bytes_per_row, column_count)

    def __getitem__(self, row_indices: np.ndarray) -> np.ndarray:
        # With a memory map, the pages would accumulate in the resident memory of this process, up to the whole file.
        batch = np.empty((len(row_indices), self.shape[1]), np.float32)
        with self.path.open("rb", buffering=0) as file:
            for offset, row in zip((row_indices * self._bytes_per_row).tolist(), batch, strict=True):
                file.seek(offset)
                file.readinto(row.data)
        return batch
