"""The validation scores of an imputation as text, for the printed summary and the report."""

from collections.abc import Mapping

import numpy as np

from tabmend.core.text import format_count, format_list, format_score, format_score_interval, format_table
from tabmend.impute.columns.validation import ColumnScore
from tabmend.impute.formulations.validation import IngredientScore, IngredientValidation
from tabmend.impute.imputation import Imputation

LOADED_MODEL_NOTE = "The validation scores were measured when the model was fitted, on its training table."
_MIN_R2_ADVANTAGE = 0.001
_MAX_TABLE_ROWS = 20
_MAX_LISTED_COLUMNS = 40
_INDENT = "  "


def select_methods(scores: Mapping[str, IngredientScore]) -> tuple[str, str]:
    """Return the names of the method in use, which is the first in `scores`, and of the baseline with the best R²."""
    method, *baselines = scores
    return method, max(baselines, key=lambda name: np.nan_to_num(scores[name].r2, nan=-np.inf))


def describe_ingredient_masking(imputation: Imputation, validation: IngredientValidation) -> str:
    imputer = imputation.model.ingredient_imputer
    pattern = "like the missing ones" if imputer and imputer.missingness_counts else "at random"
    cell_count = format_count(validation.cells, "known ingredient cell")
    return f"Validation on {cell_count} ({validation.used_cells:,} non-zero), masked {pattern}"


def describe_baseline_use(imputation: Imputation, validation: IngredientValidation) -> list[str]:
    """Return a sentence if a baseline outperformed the method, and one if baselines contribute to the imputation."""
    method, baseline = select_methods(validation.scores)
    sentences = []
    if validation.scores[baseline].r2 > validation.scores[method].r2 + _MIN_R2_ADVANTAGE:
        sentences.append(f'The baseline "{baseline}" outperformed {method} on these cells.')
    if weights := imputation.baseline_weights:
        listed_weights = format_list(f'{weight:.0%} "{name}"' for name, weight in weights.items())
        sentences.append(f"The imputed values blend in baselines that reduced the error: up to {listed_weights}.")
    return sentences


def _format_ingredient_table(scores: Mapping[str, IngredientScore]) -> list[str]:
    method, baseline = select_methods(scores)
    rows = [["method", "R²", "90% interval", "R², non-zero cells", "RMSE, non-zero cells"]]
    for label, score in ((method, scores[method]), (f"{baseline} (best baseline)", scores[baseline])):
        rows.append(
            [
                label,
                format_score(score.r2, 3),
                format_score_interval(score.r2_low, score.r2_high, 3),
                format_score(score.r2_used, 3),
                "n/a" if np.isnan(score.rmse_used) else f"{score.rmse_used:.3g}",
            ]
        )
    return format_table(rows, _INDENT)


def _format_ingredient_validation(imputation: Imputation, validation: IngredientValidation) -> list[str]:
    lines = [f"{describe_ingredient_masking(imputation, validation)}:", *_format_ingredient_table(validation.scores)]
    method_score = next(iter(validation.scores.values()))
    if not np.isnan(method_score.r2_within_columns):
        lines.append(
            f"R² is {format_score(method_score.r2_unsolved, 3)} without the cells that subtraction solves, "
            f"and {format_score(method_score.r2_within_columns, 3)} relative to the column means."
        )
    lines += describe_baseline_use(imputation, validation)
    if validation.new_group_scores:
        lines += [f'For rows of a new "{validation.group}":', *_format_ingredient_table(validation.new_group_scores)]
    return lines


def _format_column_table(scores: list[ColumnScore]) -> list[str]:
    rows = [["column", "score", "90% interval", ""]]
    for score in scores[:_MAX_TABLE_ROWS]:
        notes = {"log scale": score.on_logs, "masked by group": score.group_wide}
        rows.append(
            [
                score.column,
                format_score(score.score),
                format_score_interval(score.low, score.high),
                ", ".join(note for note, applies in notes.items() if applies),
            ]
        )
    lines = format_table(rows, _INDENT)
    if omitted_count := len(scores[_MAX_TABLE_ROWS:]):
        lines.append(f"{_INDENT}The report and the JSON summary list {format_count(omitted_count, 'more column')}.")
    return lines


def _format_column_validation(imputation: Imputation) -> list[str]:
    self_check = imputation.model.self_check
    scores = [score for score in self_check.columns if not np.isnan(score.score)]
    lines = []
    if scores:
        cell_count = format_count(sum(score.cells for score in scores), "masked cell")
        lines.append(f"Validation on {cell_count} (1 is exact; 0 is as good as the mean or the most frequent level):")
        lines += _format_column_table(scores)
    if names := [score.column for score in scores if not score.beats_mean]:
        lines.append(f"Not significantly better than the mean: {format_list(names, _MAX_LISTED_COLUMNS)}.")
    if names := [score.column for score in self_check.columns if np.isnan(score.error)]:
        lines.append(f"Too few cells or groups to mask, and so unscored: {format_list(names, _MAX_LISTED_COLUMNS)}.")
    if new_group_scores := [score for score in self_check.new_group_columns if not np.isnan(score.score)]:
        lines += [f'For rows of a new "{imputation.model.group}":', *_format_column_table(new_group_scores)]
    return lines


def format_validation(imputation: Imputation) -> list[str]:
    """Return the validation part of the printed summary. Of the baselines, it shows only the best."""
    model = imputation.model
    column_lines = _format_column_validation(imputation)
    imputes_amounts = model.ingredient_imputer is not None and bool(model.ingredient_imputer.layout.amount_columns)
    lines = [LOADED_MODEL_NOTE] if imputation.is_loaded else []
    if model.self_check.ingredients:
        lines += _format_ingredient_validation(imputation, model.self_check.ingredients)
    elif model.is_fitted and (imputes_amounts or not column_lines):
        lines.append("Too few cells or groups could be masked for validation, so the imputed values are unscored.")
    return lines + column_lines
