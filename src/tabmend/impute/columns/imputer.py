"""The fitted state of the imputer of ordinary columns, and the encoding of a table for it."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from tabmend.impute.columns.baseline import ColumnBaseline
from tabmend.impute.columns.calibration import ColumnCalibration
from tabmend.impute.columns.encoded_table import EncodedTable
from tabmend.impute.columns.group_constants import find_group_wide_missing, propagate_group_values
from tabmend.impute.columns.group_effects import GroupVarianceRatios
from tabmend.impute.columns.missing_cells import MissingCells, locate_missing_cells
from tabmend.impute.columns.model import ColumnModel
from tabmend.impute.columns.ranges import create_infinite_ranges
from tabmend.impute.columns.support import ColumnSupport
from tabmend.impute.columns.transforms import ColumnTransforms
from tabmend.impute.columns.validation import ColumnScore
from tabmend.persistence.binding import stored_as
from tabmend.tables.groups import encode_groups
from tabmend.tables.kinds import match_column_names
from tabmend.tables.schema import Column, Schema


@dataclass(frozen=True)
class ImputationTask:
    """One table to impute. A missing value is "deduced" if a group constant or structural missingness determines it."""

    table: EncodedTable  # on the model's scale, with the deduced values and the placeholders of censored cells
    columns: list[Column]  # the imputer's columns, under this table's names
    groups: np.ndarray
    missing: MissingCells
    deduced_values: np.ndarray  # for each missing cell; NaN where the model must predict it

    @property
    def is_deduced(self) -> np.ndarray:
        return ~np.isnan(self.deduced_values)

    @property
    def cells_to_predict(self) -> MissingCells:
        return self.missing.select_cells(~self.is_deduced)


@stored_as("column_imputer")
@dataclass(eq=False)
class ColumnImputer:
    """`fitting.fit_column_imputer` creates it, and `pipeline.iter_imputations` applies it."""

    schema: Schema  # in the model's column order
    ranges: np.ndarray  # (2, columns): the lowest and the highest value that the network may impute
    transforms: ColumnTransforms
    group: str | None = None  # never imputed: a row without a value there is its own group
    model: ColumnModel | ColumnBaseline | None = None  # None only during fitting
    group_wide_calibration: ColumnCalibration | None = None  # replaces the model's, for cells that a whole group lacks
    group_wide_indices: list[int] = field(default_factory=list)  # the columns that had such cells in training
    group_constant_indices: list[int] = field(default_factory=list)
    group_variance_ratios: list[GroupVarianceRatios] = field(default_factory=list)
    support: ColumnSupport = field(default_factory=ColumnSupport)
    scores: list[ColumnScore] = field(default_factory=list)
    new_group_scores: list[ColumnScore] = field(default_factory=list)
    user_bounds: np.ndarray | None = None  # see `bounds`
    means_and_stds: np.ndarray | None = None  # (2, columns), on the model's scale; for placeholders

    @property
    def bounds(self) -> np.ndarray:
        """The `bounds` option, with the shape (2, columns) and infinite where it is not given.

        Unlike `ranges`, it also limits shifted values and baselines, whose zero may lie outside the observed range.
        """
        return create_infinite_ranges(len(self.schema.columns)) if self.user_bounds is None else self.user_bounds

    @property
    def holds_rows(self) -> bool:
        return self.model is not None and self.model.holds_rows

    @property
    def training_losses(self) -> list[float]:
        return [] if self.model is None else self.model.training_losses

    def can_fit_chained_equations(self, row_count: int) -> bool:
        return self.model is not None and self.model.can_fit_chained_equations(row_count)

    def encode_groups(self, frame: pd.DataFrame) -> np.ndarray:
        """Return each row's group index. Without the group column, every row is its own group."""
        name = self.group and match_column_names([self.group], list(frame.columns))[0]
        return encode_groups(frame[name]) if name else np.arange(len(frame))

    def find_missing_cells(self, frame: pd.DataFrame, matrix: np.ndarray) -> MissingCells:
        """Return the cells to impute in `frame`, whose encoding by the schema is `matrix`."""
        groups = self.encode_groups(frame)
        missing = locate_missing_cells(frame, self.schema, matrix, self.ranges, groups, self.group)
        if not self.group_wide_indices:
            return missing
        is_group_wide = find_group_wide_missing(np.isnan(matrix), groups)[missing.row_indices, missing.column_indices]
        return replace(missing, is_group_wide=is_group_wide & np.isin(missing.column_indices, self.group_wide_indices))

    def encode_with_placeholders(self, matrix: np.ndarray, missing: MissingCells) -> np.ndarray:
        """Return `matrix` on the model's scale, with a value inside its range for each censored cell such as `<0.05`.

        Without these placeholders, the model would be biased towards the uncensored values.
        """
        transformed = self.transforms.transform(matrix)
        censored = missing.select_cells(missing.is_censored)
        if self.means_and_stds is None or not len(censored):
            return transformed
        means, stds = self.means_and_stds[:, censored.column_indices]
        low, high = self.transforms.transform(censored.ranges, censored.column_indices)
        margin = np.minimum(stds, high - low) / 2
        transformed = transformed.copy()
        transformed[censored.row_indices, censored.column_indices] = np.clip(means, low + margin, high - margin)
        return transformed

    def create_task(self, frame: pd.DataFrame, covariates: np.ndarray) -> ImputationTask:
        encoded = self.schema.encode(frame)
        groups = self.encode_groups(frame)
        missing = self.find_missing_cells(frame, encoded)
        propagated = propagate_group_values(encoded, groups, self.group_constant_indices)
        deduced_values = np.where(missing.is_censored, np.nan, propagated[missing.row_indices, missing.column_indices])
        matrix = self.encode_with_placeholders(propagated, missing)

        implied_levels = self.support.infer_implied_levels(matrix, missing)
        is_implied = ~np.isnan(implied_levels) & np.isnan(deduced_values) & ~missing.is_censored
        deduced_values[is_implied] = implied_levels[is_implied]
        matrix[missing.row_indices[is_implied], missing.column_indices[is_implied]] = implied_levels[is_implied]

        is_extrapolated = self.support.find_extrapolated_cells(matrix, missing) & np.isnan(deduced_values)
        names = self.schema.match_modeled_names(list(frame.columns))
        return ImputationTask(
            table=EncodedTable.from_matrix(matrix, self.schema, covariates),
            columns=[replace(column, name=name) for column, name in zip(self.schema.columns, names, strict=True)],
            groups=groups,
            missing=replace(missing, is_extrapolated=is_extrapolated),
            deduced_values=deduced_values,
        )
