"""The input of a study: a matrix of ingredient amounts."""

import hashlib
import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count
from tabmend.persistence.container import State
from tabmend.tables.frames import convert_to_source
from tabmend.tables.io.read import read_source
from tabmend.tables.layouts.block import BlockLayout
from tabmend.tables.layouts.detection import read_values
from tabmend.tables.layouts.options import LayoutOptions
from tabmend.tables.options import ReadOptions
from tabmend.tables.schema import is_row_counter

_MAX_MAGNITUDE = 1e30  # networks and stored predictions use float32


@dataclass(frozen=True, eq=False)
class Scaling:
    """Min-max scaling of each column. A constant column is scaled to 0, and unscaled to its constant."""

    low: np.ndarray
    span: np.ndarray

    @classmethod
    def fit(cls, amounts: np.ndarray) -> Scaling:
        minima = np.fmin.reduce(amounts)
        maxima = np.fmax.reduce(amounts)
        return cls(np.nan_to_num(minima), np.nan_to_num(maxima - minima))

    @classmethod
    def from_state(cls, state: State) -> Scaling:
        return cls(state["low"], state["span"])

    def to_state(self) -> State:
        """Return the arrays under the keys of study format 1."""
        return {"low": self.low, "span": self.span}

    def scale(self, amounts: np.ndarray, column_indices: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Scale whole rows, or single cells whose `column_indices` are given."""
        return (amounts - self.low[column_indices]) / np.where(self.span > 0, self.span, 1)[column_indices]

    def unscale(self, scaled_amounts: np.ndarray, column_indices: np.ndarray | slice = slice(None)) -> np.ndarray:
        return scaled_amounts * self.span[column_indices] + self.low[column_indices]


@dataclass(frozen=True, eq=False)
class StudyTable:
    """The ingredient amounts of a table, as `load_table` returns them.

    Parameters
    ----------
    amounts
        An array of shape (formulations, ingredients), with NaN for the table's missing values.
    columns
        The ingredient names.
    total
        The row total: one number, one for each row, or None.
    name
        The table's name in reports.
    notes
        The assumptions that were made in reading the table.
    """

    amounts: np.ndarray
    columns: list[str]
    total: float | np.ndarray | None = None
    name: str = "table"
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<StudyTable {self.name!r}: {len(self.amounts):,} formulations × {len(self.columns):,} ingredients>"

    @cached_property
    def scaling(self) -> Scaling:
        """The scaling of all cells. Under the held-out protocol, only scoring uses it."""
        return Scaling.fit(self.amounts)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the amounts and the totals that is independent of the file format."""
        digest = hashlib.sha256(json.dumps(self.amounts.shape).encode())
        for values in (self.amounts, np.asarray(self.total, float)):
            # float32 removes last-digit differences between formats. The signs of NaN and of zero are normalized.
            digest.update((np.nan_to_num(values, nan=np.inf) + 0.0).astype("<f4").tobytes())
        return digest.hexdigest()


def load_table(
    source: Any,
    ingredients: LayoutOptions | None = None,
    reading: ReadOptions | None = None,
    ignore: tuple[str, ...] = (),
    name: str | None = None,
) -> StudyTable:
    """Return the ingredient amounts of a table. A table in long form is pivoted to one column for each ingredient.

    Parameters
    ----------
    source
        A path, or a pandas, polars or NumPy table.
    ingredients, reading
        The layout of the ingredients, and the options for reading a file. By default both are detected.
    ignore
        Columns that are not ingredients.
    name
        The table's name in reports. By default, the file name.
    """
    if isinstance(source, StudyTable):
        return source
    source = read_source(source, reading) if isinstance(source, str | os.PathLike) else convert_to_source(source)
    values = read_values(source, ingredients or LayoutOptions(), ignore)
    with source.locate_errors():
        layout = values.layout or _select_numeric_columns(values.frame)
        layout.schema.encode(values.frame, max_magnitude=_MAX_MAGNITUDE)
        formulations = layout.extract_amounts(values.frame, for_imputation=False)
        amounts = formulations.matrix.toarray()
        columns = formulations.ingredients
        total = formulations.totals if isinstance(layout.total, str) or len(layout.block_layouts) > 1 else layout.total
        if min(amounts.shape) < 2:
            size = f"{format_count(len(amounts), 'formulation')} and {format_count(len(columns), 'ingredient')}"
            raise TabmendError(f"a study needs at least 2 formulations and 2 ingredients; got {size}.")
    notes = [*source.notes, f"Found {layout.format_description()}."]
    if values.layout is None:
        notes.append(
            "No columns sum to a total, so all numeric columns are used. "
            f"To select others, pass {format_parameter('columns', 'FIRST:LAST')}."
        )
    if values.blanks_unused:
        notes.append(
            'Blank ingredient cells mean "not used". '
            f"To read them as missing values, pass {format_parameter('blank', 'missing')}."
        )
    if missing_count := int(np.isnan(amounts).sum()):
        notes.append(f"Excluded the table's {format_count(missing_count, 'missing value')} from training and scoring.")
    return StudyTable(amounts, columns, total, name or Path(source.file_name or "table").name, tuple(notes))


def _select_numeric_columns(frame: pd.DataFrame) -> BlockLayout:
    """Return a block, without a total, of the non-empty numeric columns other than row numbers."""
    names = [
        name
        for name, values in frame.items()
        if values.dtype.kind in "fiu" and values.notna().any() and not is_row_counter(values.to_numpy())
    ]
    if len(names) < 2:
        raise TabmendError(
            f"no ingredient columns were found. Select them with {format_parameter('columns', 'FIRST:LAST')}."
        )
    return BlockLayout(names, None)
