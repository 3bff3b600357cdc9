"""The Imputer, a scikit-learn transformer."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tabmend.core.parameters import format_parameter
from tabmend.core.seeds import create_rng, resolve_seed
from tabmend.core.text import format_list
from tabmend.impute.columns.group_detection import is_group_name
from tabmend.impute.completion import UNSUPPORTED_REASONS, Completion
from tabmend.impute.estimator import TableEstimator
from tabmend.impute.imputation import Imputation
from tabmend.impute.mice_export import iter_stacked_frames
from tabmend.impute.options import ImputeOptions, require_draw_support, validate_method
from tabmend.impute.table_model import SelfCheck, TableModel
from tabmend.nn.devices import limit_cores
from tabmend.persistence.binding import stored_as
from tabmend.persistence.model_file import Storable
from tabmend.tables.frames import has_column_names
from tabmend.tables.kinds import ColumnKind, is_subject_name, match_column_names, to_name_tuple
from tabmend.tables.layouts.detection import TableValues

_WARNING_STACK_LEVEL = 5


@stored_as("imputer")
@dataclass(frozen=True)
class ImputerState:
    """What a model file stores of a fitted Imputer."""

    parameters: dict[str, Any]
    has_feature_names: bool
    model: TableModel


@dataclass(eq=False, repr=False)
class Imputer(OneToOneFeatureMixin, TransformerMixin, TableEstimator, ImputeOptions, Storable):
    """Impute the missing values of a pandas, polars or NumPy table, and return a table of the same type.

    Parameters
    ----------
    method
        "dae" for the denoising autoencoder, or a baseline: "zero", "mean", "median" or "knn".
    columns, metadata_cols, total, long
        The location of the ingredients: "FIRST:LAST", a list of names, or a list of either for several blocks; the
        number of columns before them; the sum of a row (a number, a column or "none"); and the id, ingredient and
        amount columns of a table in long form. Those that are not given are detected.
    slots, formula, alias
        "NAME:AMOUNT" for each pair of columns that names an ingredient and gives its amount; the column of chemical
        formulas; and the path of a file in which each line lists the synonyms of one ingredient.
    blank
        Whether a blank ingredient cell means "unused" or "missing". In a frame, "auto" means missing.
    types
        The type of some columns, by name: number, integer, boolean, category, date, id or text.
    bounds
        (low, high) for the imputed values of some numeric columns, by name. It replaces the observed range.
    ignore
        Columns to pass through unchanged, and never to use as predictors.
    group
        The column that identifies each row's source or patient, or "none". By default it is detected. Giving it also
        computes scores for rows of unseen groups.
    leave
        Columns to use as predictors, but not to impute.
    fill
        Columns to impute even where the data do not support it: a column with too few values, or one that is never
        observed at some level of another column. By default those values stay missing, with a warning.
    shift
        A constant to add to the imputed values and draws of some numeric columns, by name, for a sensitivity analysis.
    random_state, device, n_jobs
        The seed; "auto", "cpu", "cuda" or "mps"; and the number of cores to use, all by default.

    Attributes
    ----------
    layout_
        The detected layout of the ingredients, such as a block or the long form, or None.
    group_
        The name of the group column, or None.
    self_check_
        The expected scores on the missing values, from observed cells that were masked in the same patterns.
    holds_rows_
        Whether the model, and any file that it is saved to, contains the training rows.

    Examples
    --------
    >>> table = pd.DataFrame({"mass": [1.5, None, 2.5], "color": ["red", "red", None]})
    >>> Imputer("mean").fit_transform(table)
       mass color
    0   1.5   red
    1   2.0   red
    2   2.5   red
    """

    state_type = ImputerState

    def fit(self, X: Any, y: object = None) -> Self:
        """Fit to the table `X`. `y` is ignored."""
        self._fit(X, for_other_tables=True)
        return self

    def _fit(self, X: Any, for_other_tables: bool) -> TableValues:
        validate_method(self.method)
        values, options = self._read_to_fit(X)
        with values.source.locate_errors(), limit_cores(self.n_jobs):
            model = self._model = TableModel.from_values(values, options)
            model.resolve_requests(self, values.source.column_names)  # Report a misspelled name before the slow fit.
            scores_new_groups = bool(model.group and self.group)
            if for_other_tables or scores_new_groups or model.has_cells_to_impute(values.frame):
                model.fit(values.frame, options, for_other_tables)
        self.group_ = model.group
        return values

    def impute(self, X: Any, *, fit: bool, for_other_tables: bool = True) -> Imputation:
        """Return the imputed table with the statistics that the command prints, after fitting to `X` if `fit` is set.

        Without `for_other_tables`, the fit skips the models that the missing values of `X` do not need.
        """
        values = self._fit(X, for_other_tables) if fit else self._read_to_impute(X)
        (completion,) = self._iter_completions(values, [None])
        if not values.source.file_name:
            _warn_of_unsupported_cells(completion)
        requests = self._model.resolve_requests(self, values.source.column_names)
        return Imputation(values, self._model, completion, is_loaded=not fit, shifts=requests.shift)

    def transform(self, X: Any) -> Any:
        """Return `X` with its missing values imputed. Columns are matched by name, and returned in the fitted order."""
        table = self.complete(X).table
        if not has_column_names(X):
            return table
        labels_by_name = {str(label): label for label in table.columns}
        names = list(labels_by_name)
        fitted_order = match_column_names(self._model.column_names, names)
        if fitted_order == names or len(fitted_order) != len(names) or None in fitted_order:
            return table
        return table[[labels_by_name[name] for name in fitted_order if name is not None]]

    def complete(self, X: Any) -> Completion:
        """Return the imputed `table` with its `cells`: each value's probability, 90% prediction interval and basis."""
        return self.impute(X, fit=False).completion

    def draws(self, X: Any, count: int = 20) -> list[Any]:
        """Return `count` multiple imputations of `X`. Analyze each, and combine the results with `tabmend.pool`."""
        return [draw.table for draw in self.iter_draws(X, count)]

    def stacked_draws(self, X: Any, count: int = 20) -> pd.DataFrame:
        """Return `X` and `count` draws in one pandas frame, numbered by `.imp` and `.id` for R's `mice::as.mids`."""
        frames = iter_stacked_frames(self._read_to_impute(X).frame, self.iter_draws(X, count))
        return pd.concat(frames, ignore_index=True)

    def iter_draws(self, X: Any, count: int) -> Iterator[Completion]:
        """Yield the same imputations as `draws`, one at a time and with their `cells`."""
        require_draw_support(self.method)
        return self._iter_completions(self._read_to_impute(X), create_rng(self.random_state, "draws").spawn(count))

    def _read_to_impute(self, X: Any) -> TableValues:
        check_is_fitted(self)
        source = self._convert_input(X, self._model.column_names)
        with source.locate_errors():
            values = self._model.read_values(source, self._resolve_blank_policy(source), to_name_tuple(self.ignore))
        if not source.file_name:
            # The command lists the columns that it passes through. A Python caller would not notice them.
            self._warn_of_incomplete_ids(values.frame)
            self._warn_of_incomplete_group(values.frame)
        return values

    def _warn_of_incomplete_ids(self, frame: pd.DataFrame) -> None:
        """Warn of numeric columns with missing values that were inferred to be ids, and might be measurements."""
        inferred_ids = [
            column.name
            for column in self._model.schema.columns
            if column.kind is ColumnKind.ID and column.name not in (self.types or {})
        ]
        names = [
            name
            for name in match_column_names(inferred_ids, list(frame.columns))
            if name and not is_subject_name(name) and frame[name].dtype.kind in "fiu" and frame[name].isna().any()
        ]
        if names:
            warnings.warn(
                f"Detected as ids, and therefore not imputed: {format_list(f'"{name}"' for name in names)}. "
                f"For a measurement, pass {format_parameter('types', {names[0]: 'number'})}; "
                f"for an id, {format_parameter('types', {names[0]: 'id'})}.",
                stacklevel=_WARNING_STACK_LEVEL,
            )

    def _warn_of_incomplete_group(self, frame: pd.DataFrame) -> None:
        group = self._model.group
        is_detected_from_values = self.group is None and group in frame and not is_group_name(str(group))
        if is_detected_from_values and frame[group].isna().any():
            warnings.warn(
                f'Detected as the group column, and therefore not imputed: "{group}". '
                f"To impute it, pass {format_parameter('group', 'none')}.",
                stacklevel=_WARNING_STACK_LEVEL,
            )

    def _iter_completions(
        self, values: TableValues, rngs: Sequence[np.random.Generator | None]
    ) -> Iterator[Completion]:
        with values.source.locate_errors():
            requests = self._model.resolve_requests(self, values.source.column_names)
        completions = self._model.iter_completions(values, rngs, requests)
        for _ in rngs:
            # The contexts must not stay active in the caller's code between two items.
            with values.source.locate_errors(), limit_cores(self.n_jobs):
                completion = next(completions)
            yield completion

    @property
    def self_check_(self) -> SelfCheck:
        check_is_fitted(self)
        return self._model.self_check

    @property
    def holds_rows_(self) -> bool:
        check_is_fitted(self)
        return self._model.holds_rows

    def describe_contents(self) -> str:
        """Return a sentence on what a saved model discloses about its training table."""
        if self.holds_rows_:
            return "It holds the table's rows, so it is as confidential as the table."
        return self._model.schema.describe_contents()

    def to_state(self) -> ImputerState:
        check_is_fitted(self)
        ingredient_imputer = self._model.ingredient_imputer
        return ImputerState(
            parameters=self.get_params() | {"random_state": resolve_seed(self.random_state)},
            has_feature_names=hasattr(self, "feature_names_in_"),
            model=replace(self._model, ingredient_imputer=ingredient_imputer and ingredient_imputer.drop_row_data()),
        )

    @classmethod
    def from_state(cls, state: ImputerState) -> Self:
        imputer = cls(**state.parameters)
        imputer._model = state.model
        imputer.layout_ = state.model.layout
        imputer.group_ = state.model.group
        imputer.n_features_in_ = len(state.model.column_names)
        if state.has_feature_names:
            imputer.feature_names_in_ = np.array(state.model.column_names, dtype=object)
        return imputer

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _warn_of_unsupported_cells(completion: Completion) -> None:
    """Warn a Python caller, who would not notice that missing values remain. The command prints the caveats."""
    for caveat in completion.caveats:
        if caveat.reason in UNSUPPORTED_REASONS:
            advice = f"To impute them anyway, pass {format_parameter('fill', [caveat.column])}."
            warnings.warn(f"{caveat} {advice}", stacklevel=_WARNING_STACK_LEVEL)
