"""The fitted imputer of a whole table: its ingredients, its ordinary columns, or both."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress

import numpy as np
import pandas as pd

from tabmend.core.errors import ParameterError, TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.impute.column_requests import ColumnRequests
from tabmend.impute.columns.fitting import fit_column_imputer
from tabmend.impute.columns.group_detection import detect_group_column
from tabmend.impute.columns.imputer import ColumnImputer
from tabmend.impute.columns.masking import ColumnMaskingPlan
from tabmend.impute.columns.pipeline import iter_imputations
from tabmend.impute.columns.validation import ColumnScore
from tabmend.impute.completion import Basis, Caveat, CaveatReason, Completion, ImputedCells
from tabmend.impute.formulations.imputed import ImputedCompositions
from tabmend.impute.formulations.imputer import IngredientImputer
from tabmend.impute.formulations.validation import IngredientValidation
from tabmend.impute.methods import METHODS
from tabmend.impute.options import ImputeOptions
from tabmend.nn.devices import select_device
from tabmend.persistence.binding import stored_as
from tabmend.tables.bounds import find_bounds
from tabmend.tables.frames import convert_to_source
from tabmend.tables.groups import find_group_column
from tabmend.tables.kinds import NUMERIC_KINDS, ColumnKind, find_column, match_column_names, parse_declared_kinds
from tabmend.tables.layouts.base import Layout
from tabmend.tables.layouts.computed_totals import sum_amounts
from tabmend.tables.layouts.detection import TableValues, apply_layout
from tabmend.tables.layouts.options import BlankPolicy
from tabmend.tables.schema import Column, Schema
from tabmend.tables.source import SourceTable


@dataclass(frozen=True)
class SelfCheck:
    """Validation scores on observed cells that were masked in the patterns of the table's missing values.

    Attributes
    ----------
    ingredients
        The scores of the ingredient amounts, or None.
    columns
        A `ColumnScore` for each ordinary column.
    new_group_columns
        The same in rows of unseen groups. It is empty unless the `group` parameter names a column.
    """

    ingredients: IngredientValidation | None
    columns: list[ColumnScore]
    new_group_columns: list[ColumnScore] = field(default_factory=list)


def infer_ordinary_schema(
    frame: pd.DataFrame, layout: Layout | None, options: ImputeOptions, group: str | None = None
) -> Schema:
    """Return the schema of the columns outside `layout`. An empty column is passed through."""
    names = list(frame.columns)
    layout_names = set(layout.column_names if layout else ())
    ordinary_names = [name for name in names if name not in layout_names]
    ignored_kinds = {find_column(name, names, format_parameter("ignore")): ColumnKind.TEXT for name in options.ignore}
    declared_kinds = parse_declared_kinds(options.types or {}, names) | ignored_kinds
    kinds = {name: kind for name, kind in declared_kinds.items() if name not in layout_names}
    if group is not None and group in ordinary_names and group not in kinds:
        (group_column,) = Schema.infer(frame[[group]]).columns
        if group_column.kind in NUMERIC_KINDS:
            kinds[group] = ColumnKind.CATEGORY
    schema = Schema.infer(frame[ordinary_names], kinds)
    is_empty = np.isnan(schema.encode(frame)).all(axis=0)
    return schema.with_passthrough({column.name for column in compress(schema.modeled_columns, is_empty)})


@stored_as("table_model")
@dataclass(eq=False)
class TableModel:
    method: str
    column_names: list[str]
    layout: Layout | None
    schema: Schema  # of the ordinary columns
    group: str | None
    blanks_unused: bool
    ingredient_imputer: IngredientImputer | None = None
    column_imputer: ColumnImputer | None = None

    @classmethod
    def from_values(cls, values: TableValues, options: ImputeOptions) -> TableModel:
        """Return an unfitted model, with the table's layout, schema and group column."""
        source = values.source
        layout = values.layout
        ignored_names = source.find_columns(options.ignore, format_parameter("ignore"))
        group = find_group_column(source, options.group, [*(layout.column_names if layout else ()), *ignored_names])
        schema = infer_ordinary_schema(values.frame, layout, options, group)
        # A sum of the amounts would reveal the amounts that validation masks.
        schema = schema.with_passthrough(set(values.computed_totals))
        if group is None and options.group is None and layout is None and METHODS[options.method].models_groups:
            declared_numbers = {name for name, kind in source.declared_kinds.items() if kind in NUMERIC_KINDS}
            group = detect_group_column(values.frame, schema, declared_numbers)
            if group is not None:
                schema = infer_ordinary_schema(values.frame, layout, options, group)
        return cls(options.method, source.column_names, layout, schema, group, values.blanks_unused)

    def fit(self, frame: pd.DataFrame, options: ImputeOptions, for_other_tables: bool) -> None:
        """Fit the imputers. Complete ordinary columns beside ingredients get one only if `for_other_tables` is set."""
        select_device(options.device, 0)  # Reject an unavailable device before any work.
        if not self._imputed_schema.modeled_columns:
            if options.bounds:
                raise TabmendError(
                    f"{format_parameter('bounds')} applies to numeric columns outside the ingredients, "
                    "and the table has none."
                )
            if self.layout is not None:
                self.ingredient_imputer = IngredientImputer.fit(frame, self.layout, self.schema, options, self.group)
            return
        amounts = self.layout.extract_amounts(frame).matrix if self.layout else None
        plan = ColumnMaskingPlan.from_frame(frame, self.schema, options, self.group, amounts)
        if self.layout is None:
            self.column_imputer = fit_column_imputer(frame, plan, _build_covariates(frame, None), options)
            return
        # Ordinary cells are predictors of the imputed amounts, through which the scored cells would leak.
        masked_frame = plan.mask_scored_cells(frame)
        masked_imputer = IngredientImputer.fit(
            frame, self.layout, self.schema, options, self.group, covariate_frame=masked_frame
        )
        self.ingredient_imputer = masked_imputer.with_covariates(frame)
        if self.group in masked_frame:
            masked_frame[self.group] = frame[self.group]
        if for_other_tables or options.bounds or self._has_missing_ordinary_cells(frame):
            covariates = _build_covariates(masked_frame, masked_imputer.impute(masked_frame))
            self.column_imputer = fit_column_imputer(frame, plan, covariates, options)

    @property
    def is_fitted(self) -> bool:
        return self.ingredient_imputer is not None or self.column_imputer is not None

    @property
    def _imputed_schema(self) -> Schema:
        """The ordinary columns that are imputed: all but the group column, and none if a formulation spans rows."""
        if self.layout is not None and not self.layout.has_one_row_per_formulation:
            return Schema([])
        return self.schema.with_passthrough({self.group})

    @property
    def imputable_columns(self) -> list[Column]:
        return [*(self.layout.schema.columns if self.layout else ()), *self._imputed_schema.modeled_columns]

    def has_cells_to_impute(self, frame: pd.DataFrame) -> bool:
        """Return whether a non-empty column has missing values, or a numeric one has censored values like `<0.05`."""
        columns = self.imputable_columns
        missing_mask = frame[[column.name for column in columns]].isna()
        if (missing_mask.any() & ~missing_mask.all()).any():
            return True
        return any(find_bounds(frame[column.name]) for column in columns if column.kind is ColumnKind.NUMBER)

    def _has_missing_ordinary_cells(self, frame: pd.DataFrame) -> bool:
        return bool(np.isnan(self._imputed_schema.encode(frame)).any())

    @property
    def self_check(self) -> SelfCheck:
        ingredients = self.ingredient_imputer.validation if self.ingredient_imputer else None
        if self.column_imputer is None:
            return SelfCheck(ingredients, columns=[])
        positions = {name: position for position, name in enumerate(self.column_names)}
        return SelfCheck(
            ingredients,
            columns=sorted(self.column_imputer.scores, key=lambda score: positions[score.column]),
            new_group_columns=sorted(self.column_imputer.new_group_scores, key=lambda score: positions[score.column]),
        )

    @property
    def training_losses(self) -> dict[str, list[float]]:
        """The training loss at each step, for each network that was fitted in this process."""
        losses = dict(self.ingredient_imputer.training_losses) if self.ingredient_imputer else {}
        if self.column_imputer and self.column_imputer.training_losses:
            losses["autoencoder of ordinary columns"] = self.column_imputer.training_losses
        return losses

    @property
    def holds_rows(self) -> bool:
        return any(imputer and imputer.holds_rows for imputer in (self.ingredient_imputer, self.column_imputer))

    def read_values(self, source: SourceTable, blank: BlankPolicy, ignore: Sequence[str]) -> TableValues:
        """Read another table with the fitted layout and column types. Columns in `ignore` that are new are dropped."""
        names = source.column_names
        layout = self.layout and self.layout.match_columns(names)
        fitted_kinds = self.schema.reading_kinds
        matched_names = match_column_names(fitted_kinds, names)
        kinds = {name: kind for name, kind in zip(matched_names, fitted_kinds.values(), strict=True) if name}
        ignored_names = set(filter(None, match_column_names(ignore, names)))
        dropped_names = ignored_names - set(match_column_names(self.column_names, names))
        frame = source.to_frame([name for name in names if name not in dropped_names], kinds)
        return apply_layout(source, frame, layout, blank, self.blanks_unused, ignored_names)

    def resolve_requests(self, options: ImputeOptions, table_names: list[str]) -> ColumnRequests:
        """Validate the per-column `options` against the model, and match their columns to `table_names`."""
        ordinary_columns = self._imputed_schema.modeled_columns
        requests = ColumnRequests.from_options(options, table_names, ordinary_columns, self.imputable_columns)
        if self.column_imputer is not None and requests.shift:
            names = match_column_names([column.name for column in self.column_imputer.schema.columns], table_names)
            for name in compress(names, self.column_imputer.transforms.is_binary):
                if name in requests.shift:
                    raise ParameterError("shift", name, "given for a column with more than two distinct values")
        return requests

    def iter_completions(
        self, values: TableValues, rngs: Sequence[np.random.Generator | None], requests: ColumnRequests
    ) -> Iterator[Completion]:
        """Yield a random draw for each generator of `rngs`, and the point estimates for None."""
        frame = values.frame
        compositions = self.ingredient_imputer.impute(frame) if self.ingredient_imputer else None
        if compositions:
            compositions.reject_unseen_ingredients(self.column_names)
        column_imputations = None
        if self.column_imputer and self._has_missing_ordinary_cells(frame):
            covariates = _build_covariates(frame, compositions)
            column_imputations = iter_imputations(self.column_imputer, frame, covariates, rngs, requests)

        def get_leave_mask(name: str) -> np.ndarray:
            return np.full(len(frame), name in requests.leave)

        for rng in rngs:
            imputed = compositions.to_cells(rng) if compositions else []
            support_caveats: list[Caveat] = []
            if column_imputations is not None:
                column_cells, support_caveats = next(column_imputations)
                imputed.append(column_cells)
            imputed += _impute_computed_totals(values, imputed)
            imputed, leave_caveats = _drop_cells(imputed, get_leave_mask, CaveatReason.REQUESTED)
            imputed, formula_caveats = _drop_cells(imputed, values.source.get_read_only_mask, CaveatReason.READ_ONLY)
            yield Completion(values.source, imputed, compositions, leave_caveats + formula_caveats + support_caveats)


def _drop_cells(
    imputed: list[ImputedCells], get_row_mask: Callable[[str], np.ndarray], reason: CaveatReason
) -> tuple[list[ImputedCells], list[Caveat]]:
    """Drop the cells that `get_row_mask` selects for each column name. Return the others, and a caveat per column."""
    remaining = []
    dropped_counts = Counter[str]()
    for cells in imputed:
        is_dropped = np.zeros(len(cells.row_indices), dtype=bool)
        for column, cell_indices in cells.group_by_column():
            is_dropped[cell_indices] = get_row_mask(column.name)[cells.row_indices[cell_indices]]
        dropped_counts.update(cells.columns[index].name for index in cells.column_indices[is_dropped])
        remaining.append(cells.select_cells(~is_dropped) if is_dropped.any() else cells)
    return remaining, [Caveat(reason, name, count) for name, count in dropped_counts.items()]


def _impute_computed_totals(values: TableValues, imputed: list[ImputedCells]) -> list[ImputedCells]:
    """Return the missing cells of each computed total that the layout does not use: the sums of the imputed rows."""
    totals = []
    for name, summed_layout in values.computed_totals.items():
        if values.layout is None or name in values.layout.total_columns:
            continue
        imputed_frame = Completion(convert_to_source(values.frame), imputed).patched_source.to_frame()
        sums, is_incomplete = sum_amounts(imputed_frame, summed_layout)
        _, was_incomplete = sum_amounts(values.frame, summed_layout)
        row_indices = np.flatnonzero(was_incomplete & ~is_incomplete)
        if not summed_layout.has_one_row_per_formulation:
            row_indices = row_indices[~values.source.columns[name].get_blank_mask()[row_indices]]
        not_applicable = np.full(len(row_indices), np.nan)
        cells = ImputedCells(
            columns=[Column(name, ColumnKind.NUMBER)],
            row_indices=row_indices,
            column_indices=np.zeros_like(row_indices),
            values=sums[row_indices].round(9),
            probability=not_applicable,
            low=not_applicable,
            high=not_applicable,
            basis=Basis.from_labels(np.full(len(row_indices), "the sum of its row")),
        )
        totals.append(cells)
    return totals


def _build_covariates(frame: pd.DataFrame, compositions: ImputedCompositions | None) -> np.ndarray:
    return np.zeros((len(frame), 0), np.float32) if compositions is None else compositions.to_covariates()
