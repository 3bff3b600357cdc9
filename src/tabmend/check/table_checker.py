"""Checking a whole table, and combining the detections for its ingredients and its ordinary columns."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tabmend.check.blocking_cells import mask_negative_amounts, merge_blocking_cells
from tabmend.check.columns import ColumnChecker
from tabmend.check.detections import Detections, FlaggedCell
from tabmend.check.edits import EMPTY_MARKER, NEW_VALUE_COLUMN, parse_edits
from tabmend.check.ingredients import IngredientChecker
from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count
from tabmend.impute.completion import Completion, ImputedCells
from tabmend.impute.options import ImputeOptions
from tabmend.impute.table_model import infer_ordinary_schema
from tabmend.tables.frames import convert_to_original, convert_to_source
from tabmend.tables.groups import find_group_column
from tabmend.tables.layouts.base import Layout
from tabmend.tables.layouts.detection import TableValues, apply_layout
from tabmend.tables.layouts.options import BlankPolicy
from tabmend.tables.source import SourceTable

OUTLIER_THRESHOLD = 2.5  # a row with a flagged cell always scores above it
SCORE_COLUMNS = ("anomaly_score", "anomaly_column")
# The few columns next to many ingredients are mostly metadata, where a rare author or an early year is no anomaly.
# Likewise, a few ingredients must not outweigh many measurements. So the checker with fewer columns is penalized.
_MAX_SCORE_PENALTY = 1.5


@dataclass(frozen=True, eq=False, repr=False)
class Inspection:
    """The result of `AnomalyDetector.inspect`: row `scores`, flagged `cells`, and the `repaired` table."""

    scores: np.ndarray  # higher is more anomalous
    anomaly_columns: np.ndarray  # the name of each row's most anomalous column
    repair: Completion
    values: TableValues
    _flagged_cells: list[FlaggedCell]  # by descending strength
    unlisted_counts: Counter[str] = field(default_factory=Counter)  # as in `CellChecker`

    @classmethod
    def from_detections(cls, detections: list[Detections], values: TableValues, real: Collection[str]) -> Inspection:
        """Combine the results of the checkers. A row gets its highest score."""
        checker_scores = np.array([result.scores for result in detections])
        column_counts = np.array([[result.column_count] for result in detections])
        checker_scores -= _MAX_SCORE_PENALTY * (1 - column_counts / column_counts.max())
        scores = checker_scores.max(axis=0)
        checker_columns = np.array([result.anomaly_columns for result in detections])
        anomaly_columns = checker_columns[checker_scores.argmax(axis=0), np.arange(len(scores))]
        cells = merge_blocking_cells([cell for result in detections for cell in result.flagged_cells], values, real)
        cells.sort(key=lambda cell: (-cell.strength, cell.row_index))
        for cell in reversed(cells):
            scores[cell.row_index] = max(scores[cell.row_index], OUTLIER_THRESHOLD + np.log1p(cell.strength))
            anomaly_columns[cell.row_index] = cell.column.name
        repair = _insert_expected_values(values.source, [cell for cell in cells if _is_repairable(cell, values.source)])
        return cls(scores, anomaly_columns, repair, values, cells)

    def __repr__(self) -> str:
        rows = format_count(len(self.scores), "row")
        outliers = format_count(int((self.scores > OUTLIER_THRESHOLD).sum()), "outlier")
        return f"<Inspection of {rows}: {outliers}, {format_count(len(self._flagged_cells), 'flagged cell')}>"

    @property
    def source(self) -> SourceTable:
        return self.values.source

    @cached_property
    def _expected_table(self) -> Completion:
        """The table with every known expected value inserted, and therefore in its column's type and format."""
        known_cells = [cell for cell in self._flagged_cells if not np.isnan(cell.expected)]
        return _insert_expected_values(self.source, known_cells)

    @cached_property
    def cells(self) -> pd.DataFrame:
        """The flagged cells, most certain first: row (from 0), column, value, expected, cause, reason and new_value.

        `new_value` is the value in `repaired`: "(empty)" for a missing value, and None if the cell is unchanged.
        """
        expected_values = self._expected_table.changes
        records = []
        for cell in self._flagged_cells:
            name = cell.column.name
            value = self.values.frame[name].iloc[cell.row_index]
            expected = np.nan if np.isnan(cell.expected) else expected_values[name][cell.row_index]
            records.append((cell.row_index, name, value, expected, cell.cause.value, cell.reason))
        table = pd.DataFrame(records, columns=["row", "column", "value", "expected", "cause", "reason"])
        return self._append_new_values(table.astype({"row": int}), unchanged_marker=None)

    @cached_property
    def formatted_cells(self) -> pd.DataFrame:
        """`cells` for a file: values in the input's text format, rows from 1, and line numbers."""
        row_indices = self.cells["row"].to_numpy()
        names = self.cells["column"]

        def get_cell_texts(source: SourceTable) -> list[str]:
            texts_by_column = {name: source.columns[name].to_texts() for name in set(names)}
            return [texts_by_column[name][row_index] for name, row_index in zip(names, row_indices, strict=True)]

        expected_texts = np.array(get_cell_texts(self._expected_table.patched_source), dtype=object)
        expected_texts[self.cells["expected"].isna().to_numpy()] = ""
        table = self.cells.assign(row=row_indices + 1, value=get_cell_texts(self.source), expected=expected_texts)
        table.insert(1, "line", self.source.line_numbers[row_indices])
        return self._append_new_values(table, unchanged_marker="")

    def _append_new_values(self, table: pd.DataFrame, unchanged_marker: str | None) -> pd.DataFrame:
        new_values = []
        for cell, expected in zip(self._flagged_cells, table["expected"], strict=True):
            if _is_repairable(cell, self.source):
                new_values.append(EMPTY_MARKER if np.isnan(cell.expected) else expected)
            else:
                new_values.append(unchanged_marker)
        return table.assign(**{NEW_VALUE_COLUMN: pd.Series(new_values, dtype=object)})

    @property
    def flagged_rows(self) -> dict[str, np.ndarray]:
        """The row indices of each column's flagged cells."""
        return {str(name): row_indices.to_numpy() for name, row_indices in self.cells.groupby("column")["row"]}

    @property
    def scored_source(self) -> SourceTable:
        """The unchanged table with `SCORE_COLUMNS` appended."""
        columns = dict(zip(SCORE_COLUMNS, (self.scores.round(5), self.anomaly_columns), strict=True))
        return self.source.with_columns(pd.DataFrame(columns))

    @property
    def repaired(self) -> Any:
        """A copy of the table in which each cell is repaired whose cause determines the correct value."""
        return self.repair.table

    def apply(self, cells: pd.DataFrame) -> Any:
        """Return a copy of the table with exactly the changes of an edited cell list.

        Parameters
        ----------
        cells
            A table like `cells`. Each entry with a `new_value` sets the cell at its `row` and `column`; "(empty)" sets
            a missing value.
        """
        edits = parse_edits(convert_to_source(cells), self.source, first_row_number=0)
        return convert_to_original(self.source.with_values(edits.changes))


def _is_repairable(cell: FlaggedCell, source: SourceTable) -> bool:
    return cell.cause.is_repairable and not source.get_read_only_mask(cell.column.name)[cell.row_index]


def _insert_expected_values(source: SourceTable, cells: list[FlaggedCell]) -> Completion:
    column_by_name = {cell.column.name: cell.column for cell in cells}
    index_by_name = {name: index for index, name in enumerate(column_by_name)}
    unknown = np.full(len(cells), np.nan)
    replacements = ImputedCells(
        columns=list(column_by_name.values()),
        row_indices=np.array([cell.row_index for cell in cells], dtype=int),
        column_indices=np.array([index_by_name[cell.column.name] for cell in cells], dtype=int),
        values=np.array([cell.expected for cell in cells]),
        probability=unknown,
        low=unknown,
        high=unknown,
    )
    return Completion(source, [replacements])


@dataclass(frozen=True)
class TableChecker:
    column_names: list[str]
    layout: Layout | None
    checkers: list[IngredientChecker | ColumnChecker]
    real: Collection[str]

    @classmethod
    def fit(
        cls, values: TableValues, options: ImputeOptions, false_alarm_rate: float, real: Collection[str]
    ) -> tuple[TableChecker, Inspection]:
        """Return the checker and its inspection of the training table."""
        frame = mask_negative_amounts(values)
        layout = values.layout
        schema = infer_ordinary_schema(frame, layout, options)
        fitted: list[tuple[IngredientChecker | ColumnChecker, Detections]] = []
        if layout is not None:
            fitted.append(IngredientChecker.fit(frame, layout, schema, options))
        unlisted_counts = Counter[str]()
        if layout is None or layout.has_one_row_per_formulation:
            ignored_names = values.source.find_columns(options.ignore, format_parameter("ignore"))
            layout_names = layout.column_names if layout else []
            group_column = find_group_column(values.source, exclude=[*ignored_names, *layout_names])
            if column_fit := ColumnChecker.fit(frame, schema, group_column, false_alarm_rate, options.compute_options):
                fitted.append(column_fit)
                column_checker, _ = column_fit
                unlisted_counts = column_checker.cell_checker.unlisted_counts
        if not fitted:
            raise TabmendError(
                f"No column of numbers, dates or categories varies in the table's {format_count(len(frame), 'sample')}."
                f" Check {format_parameter('types')}, or add rows."
            )
        table_checker = cls(list(frame.columns), layout, [checker for checker, _ in fitted], real)
        inspection = Inspection.from_detections([detections for _, detections in fitted], values, real)
        return table_checker, replace(inspection, unlisted_counts=unlisted_counts)

    def inspect_table(self, source: SourceTable, blank: BlankPolicy) -> Inspection:
        frame = source.to_frame()
        layout = self.layout and self.layout.match_columns(source.column_names)
        values = apply_layout(source, frame, layout, blank)
        masked_frame = mask_negative_amounts(values)
        detections = [checker.detect_anomalies(masked_frame) for checker in self.checkers]
        return Inspection.from_detections(detections, values, self.real)
