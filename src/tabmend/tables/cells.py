"""The interface of one column of a `SourceTable`, whether it is stored as text or with a data type."""

from abc import ABC, abstractmethod

import numpy as np
import pandas as pd
import pyarrow as pa

from tabmend.tables.distinct_texts import DistinctTexts
from tabmend.tables.kinds import ColumnKind


class Cells(ABC):
    """An immutable column. Copies preserve the original representation of every cell that is not replaced.

    Methods that take the column's `name` use it to infer the kind, and in error messages.
    """

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def to_series(self, name: str, kind: ColumnKind | None = None) -> pd.Series:
        """Return the values, parsed as `kind`, or as the inferred kind if that is None."""

    @abstractmethod
    def get_blank_mask(self) -> np.ndarray:
        """Return for each row whether the cell is empty."""

    @abstractmethod
    def get_missing_mask(self) -> np.ndarray:
        """Return for each row whether the cell is empty or holds a missing-value marker."""

    @abstractmethod
    def select_rows(self, rows: np.ndarray | slice) -> Cells:
        """Return the cells of `rows`: indices, a mask or a slice."""

    @abstractmethod
    def with_values(self, row_indices: np.ndarray, new_values: pd.Series) -> Cells:
        """Return a copy with `new_values` at `row_indices`, in the data type or text format of the other cells."""

    @property
    @abstractmethod
    def distinct(self) -> DistinctTexts:
        """The cells as dictionary-encoded text."""

    @abstractmethod
    def to_arrow(self, name: str, kind: ColumnKind | None) -> pa.Array | pa.ChunkedArray:
        """Return the column with a single Arrow type."""

    @abstractmethod
    def to_workbook_values(self, name: str, kind: ColumnKind | None) -> tuple[np.ndarray, np.ndarray]:
        """Return each cell as a Python value or None, and the mask of the cells to format as percentages."""

    def to_text_fields(self) -> np.ndarray:
        """Return each cell as a field of a text file, with one decimal mark throughout."""
        return self.to_texts()

    def to_numbers(self) -> np.ndarray:
        """Return each cell's number, or NaN, whatever the kind of the column."""
        return self.distinct.numbers[self.distinct.codes]

    def to_texts(self) -> np.ndarray:
        """Return each cell's displayed text."""
        return self.distinct.texts[self.distinct.codes]
