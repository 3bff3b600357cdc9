"""Checking the ingredient amounts of a table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tabmend.check.detections import Cause, Detections, FlaggedCell
from tabmend.check.outlier_scores import fit_score_standardizer
from tabmend.check.repairs import (
    MIN_EVIDENCE,
    CompositionBatch,
    Repair,
    SubstitutionCounts,
    compute_log_distances,
    count_substitutions,
    discount_substitution,
    propose_column_moves,
    propose_total_repairs,
)
from tabmend.impute.formulations.imputed import ImputedCompositions
from tabmend.impute.formulations.imputer import IngredientImputer
from tabmend.impute.formulations.model import CompositionModel
from tabmend.impute.options import ImputeOptions
from tabmend.preprocessing.scaling import Standardizer
from tabmend.tables.groups import NO_GROUP
from tabmend.tables.kinds import ColumnKind
from tabmend.tables.layouts.base import Layout
from tabmend.tables.layouts.multi_block import MultiBlockLayout
from tabmend.tables.schema import Column, Schema

_CELL_BATCH_SIZE = 200_000


@dataclass(eq=False)
class IngredientChecker:
    imputer: IngredientImputer
    # `fit` sets these two by its call of `detect_anomalies` on the training table.
    score_standardizer: Standardizer | None = None
    substitution_counts: SubstitutionCounts | None = None

    @classmethod
    def fit(
        cls, frame: pd.DataFrame, layout: Layout, ordinary_schema: Schema, options: ImputeOptions
    ) -> tuple[IngredientChecker, Detections]:
        """Return the checker and its detections on `frame`."""
        options = replace(options, group=NO_GROUP)
        checker = cls(IngredientImputer.fit(frame, layout, ordinary_schema, options, validate=False))
        return checker, checker.detect_anomalies(frame)

    def detect_anomalies(self, frame: pd.DataFrame) -> Detections:
        imputed = self.imputer.impute(frame)
        model = self.imputer.model
        assert isinstance(model, CompositionModel)
        training_rows = model.index.find_rows(imputed.compositions)
        distances, anomaly_ingredients, repairs = _score_compositions(model, imputed, training_rows)
        if self.substitution_counts is None:
            self.substitution_counts = count_substitutions(repairs)
        if self.score_standardizer is None:
            self.score_standardizer = fit_score_standardizer(distances)
        repairs = [
            discount_substitution(repair, self.substitution_counts, is_counted=training_rows[repair.row_index] >= 0)
            for repair in repairs
        ]
        flagged_cells = []
        if imputed.layout.amount_columns:  # a chemical formula has none, and is never rewritten
            flagged_cells = [cell for repair in _select_best_repairs(repairs) for cell in _flag_cells(imputed, repair)]
        # A table row is scored by its most distant ingredient block.
        block_rows = imputed.amounts.matrix_rows_by_block
        scored_rows = np.take_along_axis(block_rows, distances[block_rows].argmax(axis=0)[None], axis=0)[0]
        _, column_indices = imputed.amounts.locate_cells(scored_rows, anomaly_ingredients[scored_rows])
        return Detections(
            scores=self.score_standardizer.transform(distances[scored_rows]),
            anomaly_columns=np.array(imputed.amounts.amount_columns, dtype=object)[column_indices],
            flagged_cells=flagged_cells,
            column_count=imputed.compositions.ingredient_count,
        )


def _score_compositions(
    model: CompositionModel, imputed: ImputedCompositions, training_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[Repair]]:
    """Return each composition's log distance and least probable ingredient, and all candidate repairs."""
    compositions = imputed.compositions
    row_count = len(training_rows)
    completed_fractions = imputed.get_completed_fractions()
    adjacent_ingredients = _find_adjacent_ingredients(imputed)
    distances = np.zeros(row_count)
    anomaly_ingredients = np.zeros(row_count, dtype=int)
    repairs = []
    batch_count = row_count * compositions.ingredient_count // _CELL_BATCH_SIZE + 1
    for row_indices in np.array_split(np.arange(row_count), batch_count):
        batch = CompositionBatch(
            fractions=completed_fractions[row_indices].toarray(),
            used_mask=compositions.fractions[row_indices].toarray() > 0,
            covariates=compositions.covariates[row_indices],
            training_rows=training_rows[row_indices],
        )
        distances[row_indices] = compute_log_distances(model.index, batch.fractions, batch.training_rows)
        moves, use_probabilities = propose_column_moves(model, batch, adjacent_ingredients)
        # Ties go to the larger fraction.
        plausibilities = np.where(batch.used_mask, use_probabilities - 1e-3 * batch.fractions, np.inf)
        anomaly_ingredients[row_indices] = plausibilities.argmin(axis=1)
        batch_repairs = moves + propose_total_repairs(model.index, batch, has_total=imputed.layout.total is not None)
        repairs += [repair._replace(row_index=int(row_indices[repair.row_index])) for repair in batch_repairs]
    return distances, anomaly_ingredients, repairs


def _select_best_repairs(repairs: list[Repair]) -> list[Repair]:
    """Return each row's repair with the most evidence, if that is sufficient."""
    ascending = sorted(repairs, key=lambda repair: repair.evidence)
    return list({repair.row_index: repair for repair in ascending if repair.evidence > MIN_EVIDENCE}.values())


def _find_adjacent_ingredients(imputed: ImputedCompositions) -> np.ndarray:
    """Return (ingredients, 2): the ingredient of the same block in the column to the left and to the right, or -1."""
    layout = imputed.layout
    if not layout.has_cells_for_unused or (isinstance(layout, MultiBlockLayout) and layout.synonyms):
        return np.full((imputed.compositions.ingredient_count, 2), -1)
    positions = imputed.frame.columns.get_indexer(imputed.amounts.ingredients)
    adjacent_ingredients = np.full((len(positions), 2), -1)
    for block in layout.block_layouts:
        block_ingredients = np.flatnonzero(np.isin(imputed.amounts.ingredients, block.amount_columns))
        ingredient_by_position = np.full(imputed.frame.shape[1] + 1, -1)  # the extra entry pads both ends
        ingredient_by_position[positions[block_ingredients]] = block_ingredients
        adjacent_ingredients[block_ingredients] = ingredient_by_position[positions[block_ingredients, None] + [-1, 1]]
    return adjacent_ingredients


def _flag_cells(imputed: ImputedCompositions, repair: Repair) -> Iterator[FlaggedCell]:
    """Yield the table cells that `repair` changes, with their amounts in the table's units."""

    def create_cell(table_row: int, name: str, amount: float) -> FlaggedCell:
        column = Column(name, ColumnKind.NUMBER)
        return FlaggedCell(table_row, column, float(f"{amount:.9g}"), repair.cause, repair.evidence / MIN_EVIDENCE)

    row_index = repair.row_index
    amounts = imputed.amounts
    blocks = imputed.layout.block_layouts
    total_column = blocks[row_index * len(blocks) // len(imputed.totals)].total
    if repair.cause is Cause.WRONG_TOTAL and len(repair.ingredient_indices) > 1 and isinstance(total_column, str):
        # All amounts are off by the same factor, so the error is in the total's cell.
        yield create_cell(int(amounts.first_table_rows[row_index]), total_column, amounts.observed_sums[row_index])
        return
    for ingredient_index, fraction in zip(repair.ingredient_indices, repair.fractions, strict=True):
        table_row, name = amounts.locate_cell(row_index, ingredient_index)
        yield create_cell(table_row, name, fraction * imputed.totals[row_index])
