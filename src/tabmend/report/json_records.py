"""Result objects as JSON records. The keys are documented output, so they are spelled out and never derived."""

from typing import Any

from tabmend.impute.columns.validation import ColumnScore
from tabmend.impute.completion import Caveat
from tabmend.impute.formulations.validation import IngredientScore, IngredientValidation
from tabmend.tables.layouts.base import Layout
from tabmend.tables.layouts.block import BlockLayout
from tabmend.tables.layouts.formulas import FormulaLayout
from tabmend.tables.layouts.long_form import LongFormLayout
from tabmend.tables.layouts.multi_block import MultiBlockLayout
from tabmend.tables.layouts.slots import SlotLayout

type Record = dict[str, Any]


def serialize_layout(layout: Layout | None) -> Record | None:
    match layout:
        case None:
            return None
        case BlockLayout():
            return {"columns": layout.columns, "total": layout.total}
        case MultiBlockLayout():
            return {"blocks": layout.blocks, "totals": layout.totals, "synonyms": layout.synonyms}
        case FormulaLayout():
            return {"formula": layout.formula_column, "total": layout.total}
        case LongFormLayout():
            return {
                "id": layout.id_column,
                "ingredient": layout.ingredient_column,
                "amount": layout.amount_column,
                "total": layout.total,
                "aliases": layout.aliases,
            }
        case SlotLayout():
            return {
                "name_columns": layout.name_columns,
                "slot_columns": layout.slot_amount_columns,
                "roles": layout.roles,
                "fixed": layout.fixed_ingredients,
                "total": layout.total,
                "continuation": layout.continuation_style,
                "alike": layout.formulation_columns,
                "aliases": layout.aliases,
                "details": layout.detail_columns,
            }
    raise TypeError(f"{type(layout).__name__} has no JSON record.")


def serialize_caveat(caveat: Caveat) -> Record:
    return {
        "reason": caveat.reason,
        "column": caveat.column,
        "cells": caveat.cell_count,
        "by": caveat.condition_column,
        "level": caveat.condition_level,
    }


def serialize_column_score(score: ColumnScore) -> Record:
    return {
        "column": score.column,
        "cells": score.cells,
        "score": score.score,
        "error": score.error,
        "baseline_error": score.baseline_error,
        "coverage": score.coverage,
        "low": score.low,
        "high": score.high,
        "could_be_chance": score.could_be_chance,
        "group_wide": score.group_wide,
        "on_logs": score.on_logs,
    }


def serialize_ingredient_score(score: IngredientScore) -> Record:
    return {
        "r2": score.r2,
        "r2_low": score.r2_low,
        "r2_high": score.r2_high,
        "r2_used": score.r2_used,
        "rmse_used": score.rmse_used,
        "use_precision": score.use_precision,
        "use_recall": score.use_recall,
        "r2_unsolved": score.r2_unsolved,
        "r2_within_columns": score.r2_within_columns,
    }


def serialize_ingredient_validation(validation: IngredientValidation) -> Record:
    return {
        "cells": validation.cells,
        "used_cells": validation.used_cells,
        "group": validation.group,
        "scores": {method: serialize_ingredient_score(score) for method, score in validation.scores.items()},
        "coverage": validation.coverage,
        "solved_cells": validation.solved_cells,
        "rounds": validation.rounds,
        "new_group_scores": {
            method: serialize_ingredient_score(score) for method, score in validation.new_group_scores.items()
        },
    }
