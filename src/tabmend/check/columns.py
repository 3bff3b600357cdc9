"""Checking the ordinary columns of a table, which are all but the ingredients."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tabmend.check.cells.checker import CellChecker
from tabmend.check.detections import Detections
from tabmend.check.rows import RowScorer, RowScores
from tabmend.core.seeds import create_rng
from tabmend.impute.columns.encoded_table import sort_columns_for_model
from tabmend.impute.options import ComputeOptions
from tabmend.tables.kinds import ColumnKind, match_column_names
from tabmend.tables.schema import Schema

_MIN_VALUE_RANGE = 1e-150  # the square of a much smaller range would underflow


@dataclass(frozen=True)
class ColumnChecker:
    row_scorer: RowScorer
    cell_checker: CellChecker
    group_column: str | None

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        schema: Schema,
        group_column: str | None,
        false_alarm_rate: float,
        compute: ComputeOptions,
    ) -> tuple[ColumnChecker, Detections] | None:
        """Return the checker and its detections on `frame`, or None if every column is constant."""
        matrix = schema.encode(frame)
        varying_indices = np.flatnonzero(np.nanmax(matrix, axis=0) - np.nanmin(matrix, axis=0) > _MIN_VALUE_RANGE)
        if not len(varying_indices):
            return None
        columns = schema.modeled_columns
        _, schema = sort_columns_for_model(matrix[:, varying_indices], [columns[index] for index in varying_indices])
        row_scorer, row_scores = RowScorer.fit(frame, schema, create_rng(compute.seed, "check"), compute)
        if group_column is not None:
            group_schema = Schema.infer(frame[[group_column]], {group_column: ColumnKind.CATEGORY})
            other_columns = [column for column in schema.columns if column.name != group_column]
            schema = Schema([*other_columns, *group_schema.columns])
        rng = create_rng(compute.seed, "check cells")
        checker = cls(row_scorer, CellChecker.fit(frame, schema, group_column, false_alarm_rate, rng), group_column)
        return checker, checker._collect_detections(frame, row_scores)

    def detect_anomalies(self, frame: pd.DataFrame) -> Detections:
        return self._collect_detections(frame, self.row_scorer.score_rows(frame))

    def _collect_detections(self, frame: pd.DataFrame, row_scores: RowScores) -> Detections:
        if self.group_column is not None and match_column_names([self.group_column], list(frame.columns)) == [None]:
            frame = frame.assign(**{self.group_column: None})  # the group column is optional in new rows
        return Detections(
            scores=row_scores.scores,
            anomaly_columns=row_scores.anomaly_columns,
            flagged_cells=self.cell_checker.flag_cells(frame),
            column_count=len(self.row_scorer.schema.columns),
        )
