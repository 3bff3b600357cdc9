"""The signatures of a file format's reader and writer."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO

import numpy as np

from tabmend.tables.options import ReadOptions
from tabmend.tables.source import SourceTable

# The row indices of the cells to color in a workbook, by column name.
type Highlights = Mapping[str, np.ndarray]
# (stream, file name for messages, options, maximum rows per batch or None for one batch) -> batches
type Reader = Callable[[IO[bytes], str, ReadOptions, int | None], Iterator[SourceTable]]
# (batches, temporary path to write, final file name, highlights) -> None
type Writer = Callable[[Iterator[SourceTable], Path, str, Highlights], None]
