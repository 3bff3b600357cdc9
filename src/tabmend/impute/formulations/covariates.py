"""Encoding of the columns outside the ingredient block, which indicate which rows are similar."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tabmend.impute.column_order import compute_canonical_order
from tabmend.persistence.binding import stored_as
from tabmend.preprocessing.scaling import QuantileScaler
from tabmend.tables.kinds import CATEGORICAL_KINDS
from tabmend.tables.schema import Schema

_MAX_COVARIATES = 16
_FIRST_CATEGORY_CODE = 2  # above every quantile rank


@stored_as("covariate_encoder")
@dataclass(frozen=True)
class CovariateEncoder:
    schema: Schema
    scaler: QuantileScaler

    @classmethod
    def fit(cls, frame: pd.DataFrame, schema: Schema) -> CovariateEncoder:
        """Select non-constant columns of `schema`: categories first, then those with the fewest missing values."""
        matrix = schema.encode(frame)
        columns = schema.modeled_columns
        varying_indices = np.flatnonzero([pd.Series(values).nunique() > 1 for values in matrix.T])
        selected_indices = sorted(
            varying_indices[compute_canonical_order(matrix[:, varying_indices])],
            key=lambda index: (columns[index].kind not in CATEGORICAL_KINDS, np.isnan(matrix[:, index]).sum()),
        )[:_MAX_COVARIATES]
        selected_schema = Schema([columns[index] for index in selected_indices])
        return cls(selected_schema, QuantileScaler.fit(matrix[:, selected_indices]))

    def transform(self, frame: pd.DataFrame) -> np.ndarray:
        """Return (rows, covariates): a quantile rank in [0, 1] for a number, 2, 3, ... for a category, or NaN."""
        matrix = self.schema.encode(frame)
        is_categorical = [column.kind in CATEGORICAL_KINDS for column in self.schema.columns]
        ranks = self.scaler.compute_ranks(self.scaler.transform(matrix))
        return np.where(is_categorical, matrix + _FIRST_CATEGORY_CODE, ranks).astype(np.float32)
