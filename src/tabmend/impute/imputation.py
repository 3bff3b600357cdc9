"""The result of an imputation, with the statistics that summaries and reports show."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from tabmend.impute.completion import Completion
from tabmend.impute.formulations.basis import BY_SUBTRACTION
from tabmend.impute.table_model import TableModel
from tabmend.tables.frames import convert_to_source
from tabmend.tables.kinds import ColumnKind, match_column_names
from tabmend.tables.layouts.detection import TableValues
from tabmend.tables.layouts.totals import TOTAL_TOLERANCE
from tabmend.tables.source import SourceTable

_MIN_REPORTED_BASELINE_WEIGHT = 0.05


class LinesOffTotal(NamedTuple):
    """The line numbers of the formulations whose amounts, after imputation, do not sum to their total."""

    above: np.ndarray
    below: np.ndarray


@dataclass(frozen=True, eq=False)
class Imputation:
    values: TableValues
    model: TableModel  # not fitted, if there was nothing to impute
    completion: Completion
    is_loaded: bool = False  # whether the model was fitted to another table
    shifts: dict[str, float] = field(default_factory=dict)

    @property
    def source(self) -> SourceTable:
        return self.values.source

    @cached_property
    def missing_mask(self) -> pd.DataFrame:
        """The cells of the imputable columns that were missing in the input."""
        table_names = self.source.column_names
        imputable_names = set(match_column_names([column.name for column in self.model.imputable_columns], table_names))
        return self.values.frame[[name for name in table_names if name in imputable_names]].isna()

    @property
    def row_cluster_count(self) -> int:
        """The number of inferred row clusters that replace a group column, or 0 if none were used."""
        imputed = self.completion.compositions
        if self.model.group is not None or imputed is None or self.is_loaded:
            return 0
        cluster_count = len(np.unique(imputed.compositions.groups))
        return cluster_count if cluster_count < len(imputed.compositions) else 0

    @cached_property
    def solved_cell_count(self) -> int:
        """The number of amounts that follow exactly from their row's total."""
        return int((self.cells["basis"] == BY_SUBTRACTION).sum())

    @property
    def baseline_weights(self) -> dict[str, float]:
        """The largest stacking weight of each baseline in the imputed amounts, unless it is negligible."""
        weights = self.model.ingredient_imputer.baseline_weights if self.model.ingredient_imputer else {}
        return {name: weight for name, weight in weights.items() if weight >= _MIN_REPORTED_BASELINE_WEIGHT}

    @cached_property
    def empty_columns(self) -> list[str]:
        """The columns that have no values, before or after imputation."""
        return [
            name
            for name, cells in self.source.columns.items()
            if cells.get_missing_mask().all() and name not in self.completion.changes
        ]

    @cached_property
    def unimputed_counts(self) -> dict[str, int]:
        """The number of missing values in each column that is never imputed, such as ids, text and the group."""
        frame = self.values.frame
        excluded_names = set(self.missing_mask.columns)
        if self.values.layout:
            excluded_names |= {*self.values.layout.column_names, *self.values.computed_totals}
        missing_counts = frame[[name for name in frame.columns if name not in excluded_names]].isna().sum()
        return {str(name): int(count) for name, count in missing_counts.items() if count}

    @property
    def group_constant_columns(self) -> list[str]:
        """The imputed columns that have one value per group."""
        imputer = self.model.column_imputer
        if imputer is None:
            return []
        names = [imputer.schema.columns[index].name for index in imputer.group_constant_indices]
        return [name for name in match_column_names(names, self.source.column_names) if name in self.completion.changes]

    @cached_property
    def lines_off_total(self) -> LinesOffTotal:
        if self.values.layout is None:
            return LinesOffTotal(np.zeros(0, dtype=int), np.zeros(0, dtype=int))
        imputed_frame = convert_to_source(self.values.frame).with_values(self.completion.changes).to_frame()
        amounts = self.values.layout.extract_block_amounts(imputed_frame)
        relative_excess = amounts.observed_sums / amounts.totals - 1
        line_numbers = self.source.line_numbers[amounts.first_table_rows]
        return LinesOffTotal(
            above=np.unique(line_numbers[relative_excess > TOTAL_TOLERANCE]),
            below=np.unique(line_numbers[relative_excess < -TOTAL_TOLERANCE]),
        )

    @cached_property
    def cells(self) -> pd.DataFrame:
        """The imputed cells, each with its row number (from 1), its line in the file, and its row's key columns."""
        cells = self.completion.list_cells(1)
        row_indices = cells["row"].to_numpy() - 1
        layout = self.values.layout
        if layout and not layout.has_one_row_per_formulation:
            key_names = layout.key_columns
        else:
            key_names = [column.name for column in self.model.schema.columns if column.kind is ColumnKind.ID][:1]
        reserved_names = {*cells.columns, "line"}
        keys = {
            name: self.source.columns[name].to_texts()[row_indices]
            for name in key_names
            if name in self.source.columns and name not in reserved_names
        }
        locations = pd.DataFrame({"row": row_indices + 1, "line": self.source.line_numbers[row_indices], **keys})
        return locations.join(cells.drop(columns="row"))
