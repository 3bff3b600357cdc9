"""The inputs that are derived from formulations in any layout: one amount for each ingredient."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tabmend.persistence.binding import stored_as
from tabmend.tables.bounds import find_bounds
from tabmend.tables.kinds import ColumnKind, match_column_names
from tabmend.tables.layouts.base import AmountMatrix, Layout
from tabmend.tables.layouts.detection import TableValues, apply_layout
from tabmend.tables.layouts.options import BlankPolicy
from tabmend.tables.layouts.totals import is_at_total
from tabmend.tables.source import SourceTable

_TRACE_DETECTION_LIMIT = 1e-3
_ROUNDING_TOLERANCE = 1e-3  # as a fraction of the total; a smaller residual is rounding error


@dataclass(frozen=True, eq=False)
class EncodedFormulations:
    """The formulations of a table, in terms of a model's ingredients."""

    amounts: np.ndarray  # (formulations, ingredients), with NaN for missing values
    formulation_indices: np.ndarray  # of each table row
    unseen_ingredients: dict[int, list[str]]  # by formulation index, the ingredients that the model has no input for


@stored_as("composition_inputs")
@dataclass(frozen=True)
class CompositionInputs:
    layout: Layout
    ingredients: list[str]
    blank: BlankPolicy  # "auto" if the training table had no blank cells to infer it from

    @classmethod
    def from_values(cls, values: TableValues, blank: BlankPolicy) -> CompositionInputs | None:
        """Return None if the table has no formulations."""
        if (layout := values.layout) is None:
            return None
        columns = values.source.columns
        if blank == "auto" and any(columns[name].get_blank_mask().any() for name in layout.ingredient_columns):
            blank = "unused" if values.blanks_unused else "missing"
        return cls(layout, layout.extract_amounts(values.frame, for_imputation=False).ingredients, blank)

    @property
    def has_ingredient_columns(self) -> bool:
        """Whether each ingredient is a column of the table. Otherwise its input is derived."""
        return self.ingredients == self.layout.amount_columns

    def add_unused_ingredients(self, source: SourceTable) -> SourceTable:
        """Add a column of zeros for each ingredient that `source` omits because none of its formulations uses it."""
        if not self.has_ingredient_columns or self.layout.total is None:
            return source
        matches = match_column_names(self.ingredients, source.column_names)
        absent_names = [name for name, match in zip(self.ingredients, matches, strict=True) if match is None]
        if not absent_names or len(absent_names) == len(matches):
            return source
        completed = source.with_columns(pd.DataFrame(0.0, index=range(len(source)), columns=absent_names))
        amounts = self._extract_amounts(completed)
        incomplete_mask = np.isnan(amounts.matrix.sum(axis=1))
        plausible_mask = is_at_total(amounts.observed_sums / amounts.totals) | incomplete_mask
        # If most rows miss their total, a column was deleted or renamed, and the caller must raise the error for it.
        return completed if plausible_mask.mean() > 0.5 else source

    def encode(self, source: SourceTable) -> EncodedFormulations:
        table_amounts = self._extract_amounts(source)
        matrix = _impute_determined_amounts(table_amounts)
        if self.has_ingredient_columns:
            return EncodedFormulations(matrix, table_amounts.formulation_indices, {})

        unmatched_indices = {name: index for index, name in enumerate(table_amounts.ingredients)}
        model_amounts = np.zeros((len(matrix), len(self.ingredients)), np.float32)
        for column_index, match in enumerate(match_column_names(self.ingredients, table_amounts.ingredients)):
            if match is not None:
                model_amounts[:, column_index] = matrix[:, unmatched_indices.pop(match)]
        unseen_ingredients: dict[int, list[str]] = {}
        for name, column_index in unmatched_indices.items():
            for row_index in np.flatnonzero(matrix[:, column_index]).tolist():
                unseen_ingredients.setdefault(row_index, []).append(name)
        return EncodedFormulations(model_amounts, table_amounts.formulation_indices, unseen_ingredients)

    def _extract_amounts(self, source: SourceTable) -> AmountMatrix:
        layout = self.layout.match_columns(source.column_names)
        # Columns outside the layout can show that a row continues the formulation above it.
        names = layout.column_names if layout.has_one_row_per_formulation else source.column_names
        numeric_names = {column.name for column in layout.schema.columns}
        frame = source.to_frame(names, {name: ColumnKind.TEXT for name in names if name not in numeric_names})
        frame = apply_layout(source, frame, layout, self.blank).frame
        text_names = [name for name in layout.amount_columns if frame[name].dtype.kind == "O"]
        frame = frame.assign(**{name: _replace_bounds(frame[name]) for name in text_names})
        return layout.extract_amounts(frame, for_imputation=False)


def _replace_bounds(values: pd.Series) -> pd.Series:
    """Replace each limit or range with a number inside it. A trace becomes nearly 0, and a balance becomes NaN."""
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan, copy=True)
    for row_index, bounds in find_bounds(values).items():
        numbers[row_index] = bounds.with_detection_limit(_TRACE_DETECTION_LIMIT).compute_placeholder()
    return pd.Series(numbers)


def _impute_determined_amounts(amounts: AmountMatrix) -> np.ndarray:
    """Return the dense amounts, with the missing values that the total determines.

    A row's only missing amount is its residual total. In a row that already reaches its total, all are 0.
    """
    matrix = amounts.matrix.astype(np.float32).toarray()
    missing_mask = np.isnan(matrix)
    residual_totals = np.maximum(amounts.totals - amounts.observed_sums, 0)
    has_one_missing = missing_mask.sum(axis=1) == 1
    is_determined = has_one_missing | (residual_totals <= _ROUNDING_TOLERANCE * amounts.totals)
    row_indices, column_indices = np.nonzero(missing_mask & is_determined[:, None])
    matrix[row_indices, column_indices] = np.where(has_one_missing, residual_totals, 0)[row_indices]
    return matrix
