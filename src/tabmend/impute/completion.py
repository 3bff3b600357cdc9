"""Imputed cells, and the completed table that results from writing them into the input."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from tabmend.core.text import format_count
from tabmend.tables.frames import convert_to_original
from tabmend.tables.kinds import NUMERIC_KINDS
from tabmend.tables.schema import Column
from tabmend.tables.source import SourceTable

if TYPE_CHECKING:
    from tabmend.impute.formulations.imputed import ImputedCompositions

_CELL_LIST_COLUMNS = ["row", "column", "value", "chance", "low", "high", "basis"]


class Basis(NamedTuple):
    """The evidence for each imputed cell: a label, which the numbers of supporting rows may follow."""

    labels: np.ndarray
    row_indices: np.ndarray  # (cells, k): the supporting rows, padded with -1

    @classmethod
    def from_labels(cls, labels: np.ndarray) -> Basis:
        return cls(labels.astype(object), np.zeros((len(labels), 0), dtype=int))

    def format_labels(self, first_row: int) -> np.ndarray:
        """Return texts such as "like rows 4, 9", with the rows numbered from `first_row`."""
        texts = self.labels.copy()
        for cell_index in np.flatnonzero((self.row_indices >= 0).any(axis=1)):
            row_numbers = sorted(index + first_row for index in self.row_indices[cell_index].tolist() if index >= 0)
            label = texts[cell_index].removesuffix("s") if len(row_numbers) == 1 else texts[cell_index]
            texts[cell_index] = f"{label} {', '.join(map(str, row_numbers))}"
        return texts


class CaveatReason(StrEnum):
    REQUESTED = "asked"
    READ_ONLY = "formula"
    TOO_FEW_VALUES = "too few values"
    STRUCTURALLY_MISSING = "never seen"
    EXTRAPOLATED = "outside"  # the only reason whose cells are imputed


UNSUPPORTED_REASONS = (CaveatReason.TOO_FEW_VALUES, CaveatReason.STRUCTURALLY_MISSING)


@dataclass(frozen=True)
class Caveat:
    """Missing values of one column that were not imputed, or that were imputed by extrapolation."""

    reason: CaveatReason
    column: str
    cell_count: int
    condition_column: str | None = None  # the column that distinguishes the affected rows
    condition_level: object = None  # its value in those rows; None for a blank

    def __str__(self) -> str:
        cells = f'{format_count(self.cell_count, "missing value")} of "{self.column}"'
        match self.reason:
            case CaveatReason.EXTRAPOLATED:
                return (
                    f'Extrapolated {cells}: "{self.condition_column}" is outside the range in which the column was '
                    "observed. The imputed values follow the nearest observed rows, and the scores do not cover them."
                )
            case CaveatReason.REQUESTED:
                return f"Did not impute {cells}, as requested."
            case CaveatReason.READ_ONLY:
                explanation = "the workbook computes those cells, and their formulas are kept"
            case CaveatReason.TOO_FEW_VALUES:
                explanation = "the column has too few values to validate an imputation"
            case _ if self.condition_column == self.column:
                explanation = "the column has a single level, and its blanks mark another type of row"
            case _:
                explanation = f'it is never observed where "{self.condition_column}" is {self._format_level()}'
        return f"Did not impute {cells}: {explanation}."

    def _format_level(self) -> str:
        level = self.condition_level
        if level is None:
            return "blank"
        return f"{level:g}" if isinstance(level, float) else f'"{level}"'


@dataclass(frozen=True)
class ImputedCells:
    """One entry for each imputed cell, encoded by `Column.encode`. A quantity that the method lacks is NaN."""

    columns: list[Column]
    row_indices: np.ndarray
    column_indices: np.ndarray  # into `columns`
    values: np.ndarray
    probability: np.ndarray  # that an ingredient is used, or that a category is correct
    low: np.ndarray
    high: np.ndarray
    basis: Basis | None = None

    def select_cells(self, selection: np.ndarray) -> ImputedCells:
        return ImputedCells(
            columns=self.columns,
            row_indices=self.row_indices[selection],
            column_indices=self.column_indices[selection],
            values=self.values[selection],
            probability=self.probability[selection],
            low=self.low[selection],
            high=self.high[selection],
            basis=self.basis and Basis(self.basis.labels[selection], self.basis.row_indices[selection]),
        )

    def group_by_column(self) -> Iterator[tuple[Column, np.ndarray]]:
        """Yield each column that has imputed cells, with the indices of those cells."""
        order = np.argsort(self.column_indices, kind="stable")
        column_indices, starts = np.unique(self.column_indices[order], return_index=True)
        for column_index, cell_indices in zip(column_indices, np.split(order, starts[1:]), strict=False):
            yield self.columns[column_index], cell_indices


@dataclass(frozen=True, eq=False)
class Completion:
    """The result of `Imputer.complete`: the imputed `table`, and in `cells` a list of the imputed values."""

    _source: SourceTable
    _imputed: list[ImputedCells]
    compositions: ImputedCompositions | None = None  # the imputed ingredients, with their supporting rows
    caveats: list[Caveat] = field(default_factory=list)

    def __repr__(self) -> str:
        value_count = sum(len(imputed.values) for imputed in self._imputed)
        return f"<Completion: {format_count(value_count, 'imputed value')} in {format_count(len(self._source), 'row')}>"

    @cached_property
    def changes(self) -> dict[str, pd.Series]:
        """The imputed values of each column, indexed by row position."""
        return {
            column.name: column.decode(imputed.values[cell_indices]).set_axis(imputed.row_indices[cell_indices])
            for imputed in self._imputed
            for column, cell_indices in imputed.group_by_column()
        }

    @property
    def changed_rows(self) -> dict[str, np.ndarray]:
        return {name: values.index.to_numpy() for name, values in self.changes.items()}

    @cached_property
    def patched_source(self) -> SourceTable:
        return self._source.with_values(self.changes)

    @cached_property
    def table(self) -> Any:
        """The imputed table, of the same type as the input."""
        return convert_to_original(self.patched_source)

    @cached_property
    def cells(self) -> pd.DataFrame:
        """One row for each imputed cell, in row-major order: row (position), column, value, chance, low, high, basis.

        For an ingredient, `chance` is the probability that it is used, and `low` to `high` is a 90% prediction interval
        for its amount if it is. For a categorical or binary column, `chance` is the probability that the value is
        correct. Other numbers and dates have only the interval.
        """
        return self.list_cells(0)

    def list_cells(self, first_row: int) -> pd.DataFrame:
        """Return `cells` with the rows numbered from `first_row`."""
        records = [record for imputed in self._imputed for record in _iter_column_records(imputed, first_row)]
        if not records:
            return pd.DataFrame(columns=_CELL_LIST_COLUMNS).astype({"row": int})
        cells = pd.DataFrame({key: np.concatenate([record[key] for record in records]) for key in _CELL_LIST_COLUMNS})
        column_positions = pd.Index(self._source.column_names).get_indexer(cells["column"])
        return cells.iloc[np.lexsort((column_positions, cells["row"]))].reset_index(drop=True)


def _iter_column_records(imputed: ImputedCells, first_row: int) -> Iterator[dict[str, np.ndarray]]:
    """Yield the arrays of the cell list for one column at a time."""
    labels = np.full(len(imputed.values), None) if imputed.basis is None else imputed.basis.format_labels(first_row)
    for column, cell_indices in imputed.group_by_column():
        yield {
            "row": imputed.row_indices[cell_indices] + first_row,
            "column": np.full(len(cell_indices), column.name, object),
            "value": _decode_values(column, imputed.values[cell_indices]),
            "chance": imputed.probability[cell_indices].round(4),
            "low": _decode_values(column, imputed.low[cell_indices]),
            "high": _decode_values(column, imputed.high[cell_indices]),
            "basis": labels[cell_indices],
        }


def _decode_values(column: Column, values: np.ndarray) -> np.ndarray:
    if column.kind in NUMERIC_KINDS or np.isnan(values).all():
        return values
    return column.decode(values).to_numpy(object)
