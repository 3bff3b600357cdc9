"""The base class of the estimators that detect a table's ingredients."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from tabmend.core.errors import TabmendError
from tabmend.core.seeds import resolve_seed
from tabmend.impute.options import ImputeOptions, TableOptions
from tabmend.tables.frames import convert_to_source, has_column_names
from tabmend.tables.kinds import to_name_tuple
from tabmend.tables.layouts.base import Layout
from tabmend.tables.layouts.detection import TableValues, read_values
from tabmend.tables.layouts.options import BlankPolicy
from tabmend.tables.source import SourceTable


class TableEstimator(BaseEstimator, TableOptions):
    """Accepts a pandas, polars or NumPy table, or a SourceTable that a command has read."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _read_to_fit(self, X: Any) -> tuple[TableValues, ImputeOptions]:
        """Return the table with its detected layout, and the estimator's parameters in normalized form."""
        source = self._convert_input(X).with_declared_kinds(self.types or {})
        parameters: dict[str, Any] = {
            field.name: getattr(self, field.name, field.default) for field in fields(ImputeOptions)
        }
        normalized: dict[str, Any] = {
            "types": source.declared_kinds,
            "ignore": to_name_tuple(self.ignore),
            "random_state": resolve_seed(self.random_state),
        }
        options = replace(ImputeOptions(**parameters | normalized), blank=self._resolve_blank_policy(source))
        values = read_values(source, options, options.ignore)
        self.layout_: Layout | None = values.layout
        return values, options

    def _resolve_blank_policy(self, source: SourceTable) -> BlankPolicy:
        """Return the `blank` option. In a table that is not from a file, "auto" means that NaN is a missing value."""
        return "missing" if self.blank == "auto" and not source.file_name else self.blank

    def _convert_input(self, X: Any, fitted_names: list[str] | None = None) -> SourceTable:
        """Convert `X`. A frame may have columns of any type; an array must pass scikit-learn's validation."""
        if not has_column_names(X):
            array = validate_data(
                self, X, reset=fitted_names is None, dtype=[np.float64, np.float32], ensure_all_finite="allow-nan"
            )
            source = convert_to_source(array if fitted_names is None else pd.DataFrame(array, columns=fitted_names))
            return replace(source, origin=source.origin and replace(source.origin, content=array))
        source = convert_to_source(X)
        if not len(source) or not source.column_names:
            shape = (len(source), len(source.column_names))
            raise TabmendError(f"The table is empty, with the shape {shape}. It needs at least one row and one column.")
        if fitted_names is None:
            validate_data(self, pd.DataFrame(columns=source.column_names) if X is source else X, skip_check_array=True)
        return source
