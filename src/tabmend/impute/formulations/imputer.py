"""The imputer of an ingredient block: it converts a table to compositions, fits a model, and applies it."""

from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import sparse

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.seeds import create_rng
from tabmend.impute.baseline import BaselineImputer
from tabmend.impute.column_order import compute_canonical_order
from tabmend.impute.formulations.baselines import RESIDUAL_BASELINES
from tabmend.impute.formulations.basis import NearestCompositions
from tabmend.impute.formulations.compositions import CLOSED_ROW_RESIDUAL, Compositions
from tabmend.impute.formulations.constraints import CellConstraints
from tabmend.impute.formulations.covariates import CovariateEncoder
from tabmend.impute.formulations.estimates import BaselineEstimates, Estimates, FractionEstimates
from tabmend.impute.formulations.grouping import Grouping, infer_missingness_types
from tabmend.impute.formulations.imputed import ImputedCompositions
from tabmend.impute.formulations.masking import MissingnessModel
from tabmend.impute.formulations.missingness_types import MissingnessType
from tabmend.impute.formulations.model import CompositionModel
from tabmend.impute.formulations.neighbors import CompositionIndex
from tabmend.impute.formulations.totals import TotalEstimator
from tabmend.impute.formulations.training import CompositionTrainer
from tabmend.impute.formulations.validation import IngredientValidation
from tabmend.impute.methods import METHODS
from tabmend.impute.options import ImputeOptions
from tabmend.persistence.binding import stored_as
from tabmend.stats.folds import shuffle_group_indices
from tabmend.tables.groups import NO_GROUP, encode_groups, list_group_names
from tabmend.tables.kinds import ColumnKind, match_column_names, parse_declared_kinds
from tabmend.tables.layouts.base import AmountMatrix, Layout
from tabmend.tables.layouts.block import BlockLayout
from tabmend.tables.layouts.multi_block import MultiBlockLayout
from tabmend.tables.schema import Schema

# With fewer groups, single rows are held out, unless the user named the group column or cells are missing group-wide.
_MIN_HOLDOUT_GROUPS = 20
# The closure rates from which subtraction is trusted for a row's only missing cell, and from which all rows are closed.
SUBTRACTION_CLOSURE_RATE = 0.6
_FULL_CLOSURE_RATE = 0.99
_MIN_VALUES_FOR_COUNTS = 20


@dataclass(frozen=True, eq=False)
class _ParsedTable:
    """A table's compositions, before the types of its missing cells are inferred."""

    amounts: AmountMatrix
    compositions: Compositions
    totals: np.ndarray  # stated or estimated, one per row
    constraints: CellConstraints
    unbounded_mask: np.ndarray  # the stored cells that are missing, and are neither bounded nor a balance


@stored_as("ingredient_imputer")
@dataclass(eq=False)
class IngredientImputer:
    layout: Layout  # the columns of a BlockLayout are in the order of `ingredients`
    ingredients: list[str]  # in canonical order, so that the table's column order has no effect
    all_missing_mask: np.ndarray  # the ingredients without any observed value, which are not imputed
    min_amounts: np.ndarray  # each ingredient's smallest observed amount, or NaN
    are_counts: bool  # whether imputed amounts must be integers
    covariate_encoder: CovariateEncoder
    total_estimator: TotalEstimator
    grouping: Grouping
    is_closed: bool = False  # whether every row reaches its total
    model: CompositionModel | BaselineImputer | None = None
    validation: IngredientValidation | None = None
    missingness_counts: dict[str, int] = field(default_factory=dict)  # by the lowercase name of the MissingnessType

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        layout: Layout,
        covariate_schema: Schema,
        options: ImputeOptions,
        group: str | None = None,
        covariate_frame: pd.DataFrame | None = None,
        validate: bool = True,
    ) -> IngredientImputer:
        """Fit to the ingredients that `layout` locates in `frame`.

        `covariate_schema` describes the other columns, whose values are read from `covariate_frame` if it is given.
        `group` names the group column. With `validate`, the model is cross-validated and calibrated.
        """
        covariate_frame = frame if covariate_frame is None else covariate_frame
        amounts = layout.extract_block_amounts(frame)
        amounts = amounts.reorder_ingredients(compute_canonical_order(amounts.matrix))
        if np.isnan(amounts.matrix.data).all():
            raise TabmendError(
                "The ingredient columns contain no observed amounts to train on. "
                f"Check {format_parameter('columns')} and {format_parameter('blank')}."
            )
        imputer = cls(
            layout=replace(layout, columns=amounts.ingredients) if isinstance(layout, BlockLayout) else layout,
            ingredients=amounts.ingredients,
            all_missing_mask=_find_all_missing_ingredients(amounts, len(frame)) & layout.has_cells_for_unused,
            min_amounts=_compute_min_amounts(amounts.matrix),
            are_counts=_are_counts(amounts, layout, parse_declared_kinds(options.types or {}, list(frame.columns))),
            covariate_encoder=CovariateEncoder.fit(
                covariate_frame.iloc[amounts.first_table_rows], covariate_schema.with_passthrough({group})
            ),
            total_estimator=TotalEstimator.fit(amounts.matrix, amounts.totals, layout.total),
            grouping=Grouping(
                column=group,
                names=list_group_names(frame[group]) if group else [],
                infers_families=not group and options.group != NO_GROUP,
                infers_use=True,
            ),
        )
        if validate and not layout.amount_columns:
            # These compositions are only covariates of other columns: they have no cells to impute or to score.
            imputer.model = BaselineImputer(np.zeros(len(amounts.ingredients)))
            return imputer
        trainer = imputer._prepare_training(imputer._parse_table(frame, covariate_frame, amounts), options)
        if not validate:
            imputer.model = trainer.fit_without_validation()
            return imputer
        imputer.model, validation = trainer.fit(score_new_groups=bool(group and options.group))
        imputer.validation = validation and replace(validation, group=group if trainer.holds_out_groups else None)
        return imputer

    def _parse_table(self, frame: pd.DataFrame, covariate_frame: pd.DataFrame, amounts: AmountMatrix) -> _ParsedTable:
        fractions = self._drop_all_missing_ingredients(amounts)
        totals = self.total_estimator.predict(fractions, amounts.totals)
        fractions.data /= np.repeat(totals, np.diff(fractions.indptr))
        if len(covariate_frame) != len(totals):
            covariate_frame = covariate_frame.iloc[amounts.first_table_rows]
        compositions = Compositions.from_matrix(fractions, self.covariate_encoder.transform(covariate_frame))
        if self.grouping.column:
            (name,) = match_column_names([self.grouping.column], list(frame.columns))
            if name:
                groups = encode_groups(frame[name].iloc[amounts.first_table_rows], self.grouping.names)
            else:
                groups = len(self.grouping.names) + compositions.groups
            compositions = compositions.with_groups(groups)

        constraints = CellConstraints.from_amounts(amounts, compositions, totals, self.min_amounts)
        unbounded_mask = compositions.missing_mask.copy()
        unbounded_mask[compositions.missing_mask] = ~constraints.bounded_mask & ~constraints.balance_mask
        known_used_mask = compositions.known_used_mask.copy()
        known_used_mask[compositions.missing_mask] = constraints.known_used_mask
        may_imply_use = self.grouping.infers_use and not self.layout.has_cells_for_unused
        if may_imply_use and _listing_implies_use(amounts, compositions, unbounded_mask):
            known_used_mask |= unbounded_mask
        compositions = replace(compositions, known_used_mask=known_used_mask)
        return _ParsedTable(amounts, compositions, totals, constraints, unbounded_mask)

    def _drop_all_missing_ingredients(self, amounts: AmountMatrix) -> sparse.csr_array:
        """Return a copy of the matrix without the missing cells in `all_missing_mask`, except those with bounds."""
        matrix = amounts.matrix.copy()
        drop_mask = self.all_missing_mask[matrix.indices] & np.isnan(matrix.data)
        if amounts.bounds:
            cells = Compositions.from_matrix(matrix)
            rows, columns = np.array(list(amounts.bounds)).T
            drop_mask[np.flatnonzero(cells.missing_mask)[cells.get_missing_indices(rows, columns)]] = False
        matrix.data[drop_mask] = 0
        matrix.eliminate_zeros()
        return matrix

    def _prepare_training(self, table: _ParsedTable, options: ImputeOptions) -> CompositionTrainer:
        """Model the table's missingness, set `missingness_counts` and `is_closed`, and return the trainer."""
        rng = create_rng(options.compute_options.seed, "ingredients")
        compositions = infer_missingness_types(table.compositions, table.unbounded_mask, self.grouping.infers_families)
        missingness = MissingnessModel.fit(compositions, table.unbounded_mask, self.layout.has_cells_for_unused)
        type_counts = np.bincount(compositions.missingness_types[table.unbounded_mask])
        self.missingness_counts = {
            MissingnessType(value).name.lower(): count for value, count in enumerate(type_counts.tolist()) if count
        }

        is_group_requested = bool(self.grouping.column and options.group)
        by_group = compositions.group_count >= _MIN_HOLDOUT_GROUPS or missingness.is_group_wide or is_group_requested
        units = compositions.groups if by_group else np.arange(len(compositions))
        compositions = replace(compositions, holdout_units=shuffle_group_indices(units, rng))

        has_total = self.layout.total is not None
        if has_total:
            closure_rate = compositions.compute_closure_rate()
            # An estimated total makes the fractions of its row inexact.
            scorable_mask = ~np.isnan(table.amounts.totals)
            trainable_mask = scorable_mask | (compositions.missing_counts == 0) | (scorable_mask.mean() < 0.5)
        else:
            closure_rate = 0.0
            # The row with the largest sum determines the nominal total, which would reveal its masked amounts.
            scorable_mask = table.amounts.observed_sums < table.amounts.observed_sums.max()
            trainable_mask = np.ones(len(compositions), dtype=bool)
        self.is_closed = closure_rate >= _FULL_CLOSURE_RATE
        has_many_balances = table.constraints.balance_mask.sum() >= SUBTRACTION_CLOSURE_RATE * len(compositions)
        solves_by_subtraction = bool(closure_rate >= SUBTRACTION_CLOSURE_RATE or has_many_balances)
        return CompositionTrainer(
            index=CompositionIndex(compositions, solves_by_subtraction),
            unbounded_mask=table.unbounded_mask,
            missingness=missingness,
            totals=table.totals,
            has_total=has_total,
            is_closed=self.is_closed,
            trainable_mask=trainable_mask,
            scorable_mask=scorable_mask,
            method=METHODS[options.method],
            compute_options=options.compute_options,
            rng=rng,
        )

    def with_covariates(self, frame: pd.DataFrame) -> IngredientImputer:
        """Return a copy whose training rows have their covariates from `frame`, which has one row per formulation."""
        if not isinstance(self.model, CompositionModel):
            return self
        covariates = np.tile(self.covariate_encoder.transform(frame), (len(self.layout.block_layouts), 1))
        index = copy(self.model.index)  # its derived arrays do not depend on the covariates
        index.compositions = replace(index.compositions, covariates=covariates)
        return replace(self, model=replace(self.model, index=index))

    def impute(self, frame: pd.DataFrame) -> ImputedCompositions:
        assert self.model is not None
        layout = self.layout.match_columns(list(frame.columns))
        amounts = layout.extract_block_amounts(frame, self.ingredients)
        if isinstance(layout, MultiBlockLayout):
            amounts = amounts.reorder_ingredients(pd.Index(self.layout.amount_columns).get_indexer(self.ingredients))
        table = self._parse_table(frame, frame, amounts)
        estimates: Estimates
        if isinstance(self.model, CompositionModel):
            estimates, nearest = self._predict_distributions(self.model, table)
        else:
            fractions = self.model.predict(table.compositions.fractions)
            estimates = BaselineEstimates(table.compositions, fractions, table.constraints)
            nearest = None
        return ImputedCompositions(
            frame=frame,
            layout=layout,
            amounts=amounts,
            compositions=estimates.compositions,
            totals=table.totals,
            constraints=table.constraints,
            estimates=estimates,
            nearest=nearest,
            are_counts=self.are_counts,
        )

    def _predict_distributions(
        self, model: CompositionModel, table: _ParsedTable
    ) -> tuple[FractionEstimates, NearestCompositions]:
        index = model.index
        compositions, self_indices = self.grouping.annotate_rows(table.compositions, table.unbounded_mask, index)
        has_balance = np.bincount(compositions.missing_rows, table.constraints.balance_mask, len(compositions)) > 0
        estimates = FractionEstimates(
            compositions=compositions,
            distributions=model.predict(compositions, self_indices),
            rounding_error=index.rounding_error,
            closed_mask=self.is_closed | has_balance,
            constraints=table.constraints if table.constraints.bounded_mask.any() else None,
        )
        table_row_indices = table.amounts.first_table_rows if index.has_same_rows(compositions) else None
        return estimates, NearestCompositions(index, compositions, self_indices, table_row_indices)

    @property
    def holds_rows(self) -> bool:
        """Whether the model contains its training rows."""
        has_only_centers = isinstance(self.model, BaselineImputer) and self.model.training_rows is None
        return not has_only_centers or self.total_estimator.knn_imputer is not None

    @property
    def training_losses(self) -> dict[str, list[float]]:
        """The loss at each step, for each network of the first base estimator that was fitted in this process."""
        base_estimators = self.model.base_estimators if isinstance(self.model, CompositionModel) else []
        return base_estimators[0].loss_curves if base_estimators else {}

    @property
    def baseline_weights(self) -> dict[str, float]:
        """The largest stacking weight of each baseline in the imputed amounts."""
        if not isinstance(self.model, CompositionModel):
            return {}
        weights = self.model.calibration.stacking_weights[:, 1:].max(axis=0)  # Column 0 is the network.
        return dict(zip(RESIDUAL_BASELINES, weights.tolist(), strict=False))

    def drop_row_data(self) -> IngredientImputer:
        """Return a copy without group names and validation cells, unless the model needs its training rows anyway."""
        if self.holds_rows:
            return self
        validation = self.validation and replace(self.validation, y_true=np.zeros(0), y_pred=np.zeros(0))
        return replace(self, grouping=replace(self.grouping, names=[]), validation=validation)


def _find_all_missing_ingredients(amounts: AmountMatrix, row_count: int) -> np.ndarray:
    missing_columns = amounts.matrix.indices[np.isnan(amounts.matrix.data)]
    all_missing_mask = np.bincount(missing_columns, minlength=len(amounts.ingredients)) == row_count
    all_missing_mask[[column for _, column in amounts.bounds]] = False
    return all_missing_mask


def _compute_min_amounts(matrix: sparse.csr_array) -> np.ndarray:
    return pd.Series(matrix.data).groupby(matrix.indices).min().reindex(range(matrix.shape[1])).to_numpy()


def _are_counts(amounts: AmountMatrix, layout: Layout, declared_kinds: dict[str, ColumnKind]) -> bool:
    """Detect integers that sum to a column, such as patients by outcome. Integer percentages are only rounded."""
    values = np.concatenate([amounts.matrix.data, amounts.totals])
    values = values[~np.isnan(values)]
    kinds = {declared_kinds.get(name) for name in layout.amount_columns}
    are_integers = len(values) >= _MIN_VALUES_FOR_COUNTS and bool((values == np.round(values)).all())
    has_total_column = isinstance(layout.total, str)
    return are_integers and ColumnKind.NUMBER not in kinds and (has_total_column or ColumnKind.INTEGER in kinds)


def _listing_implies_use(amounts: AmountMatrix, compositions: Compositions, unbounded_mask: np.ndarray) -> bool:
    """In long form, a listed ingredient is used, unless the table lists zeros or has missing cells in closed rows."""
    if amounts.cell_positions is None or not unbounded_mask.any():
        return False
    listed_count = amounts.cell_positions.nnz
    zero_count = listed_count - amounts.matrix.nnz
    is_in_closed_row = compositions.residual_totals[compositions.cell_rows[unbounded_mask]] <= CLOSED_ROW_RESIDUAL
    return bool(zero_count < 0.02 * listed_count and is_in_closed_row.mean() < 0.1)
