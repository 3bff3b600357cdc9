"""The methods paragraph of an imputation, for a paper's supplement."""

from importlib.metadata import version

import numpy as np

from tabmend.core.text import format_count, format_list, format_score, format_score_interval
from tabmend.impute.columns.model import ColumnModel
from tabmend.impute.completion import UNSUPPORTED_REASONS
from tabmend.impute.formulations.validation import IngredientValidation
from tabmend.impute.imputation import Imputation
from tabmend.impute.methods import METHODS
from tabmend.report.impute_scores import select_methods
from tabmend.report.impute_text import describe_missingness_types

_MAX_LISTED_SCORES = 10


def format_methods_paragraph(imputation: Imputation, seed: int, draw_count: int = 0) -> str:
    software = f"tabmend {version('tabmend')}"
    if not len(imputation.cells):
        return f"The table was read with {software}, and nothing was imputed."
    model = imputation.model
    provenance = "a model that had been fitted to another table" if imputation.is_loaded else f"random seed {seed}"
    sentences = [
        f"We imputed {format_count(len(imputation.cells), 'missing value')} in a table of "
        f"{format_count(len(imputation.source), 'row')} with {software}, using {provenance}."
    ]
    if METHODS[model.method].is_network:
        sentences += _describe_groups(imputation)
        sentences += _describe_ingredient_model(imputation)
        sentences += _describe_column_model(imputation, draw_count)
    else:
        sentences.append(f'The method was "{model.method}", which gives no prediction intervals.')
    if model.self_check.ingredients:
        sentences += _describe_ingredient_validation(model.self_check.ingredients)
    imputed_names = set(imputation.cells["column"])
    column_scores = [
        f"{score.column} {format_score(score.score)}"
        for score in model.self_check.columns
        if not np.isnan(score.score) and score.column in imputed_names
    ]
    if column_scores:
        sentences.append(
            "On known values that were masked like the missing ones, the relative reduction in error against the "
            f"column's mean or most frequent level was: {format_list(column_scores, _MAX_LISTED_SCORES)}."
        )
    if caveats := [caveat for caveat in imputation.completion.caveats if caveat.reason in UNSUPPORTED_REASONS]:
        sentences.append(
            f"We left {format_count(sum(caveat.cell_count for caveat in caveats), 'value')} missing, where "
            f"{format_list(dict.fromkeys(caveat.column for caveat in caveats))} had been observed too rarely or never."
        )
    if imputation.shifts:
        shifts = format_list(f"{name} by {delta:+g}" for name, delta in imputation.shifts.items())
        sentences.append(f"As a sensitivity analysis, imputed values were then shifted: {shifts}.")
    else:
        sentences.append("The method assumes that values are missing at random (MAR), given the observed data.")
    return " ".join(sentences)


def _describe_groups(imputation: Imputation) -> list[str]:
    if imputation.model.group is not None:
        return [f'Rows with the same "{imputation.model.group}" were treated as coming from one source.']
    if imputation.row_cluster_count:
        return [f"Sources were not recorded, so {imputation.row_cluster_count:,} clusters of similar rows were used."]
    return []


def _describe_ingredient_model(imputation: Imputation) -> list[str]:
    if imputation.values.layout is None:
        return []
    sentences = []
    if missingness_types := describe_missingness_types(imputation):
        sentences += ["A mixture model classified the missingness.", *missingness_types]
    sentences.append(
        "The difference between each formulation's total and its known amounts was allocated to its missing "
        "ingredients by a neural network that combines a denoising autoencoder, similar formulations, and the mass "
        "balances of the other rows of the same source. It was trained on known amounts that were masked like the "
        "missing ones."
    )
    if weights := imputation.baseline_weights:
        sentences.append(f"Its predictions were blended with baselines ({format_list(weights)}) by least squares.")
    if imputation.solved_cell_count:
        solved_count = format_count(imputation.solved_cell_count, "value")
        sentences.append(f"{solved_count} followed from the total by subtraction.")
    return sentences


def _describe_column_model(imputation: Imputation, draw_count: int) -> list[str]:
    if not any(column.name in imputation.completion.changes for column in imputation.model.schema.modeled_columns):
        return []
    imputer = imputation.model.column_imputer
    assert imputer is not None
    assert isinstance(imputer.model, ColumnModel)
    estimators = "factor models" if imputer.model.factor_models else "Gaussian mixtures"
    if imputer.model.regressions:
        estimators += ", and a Bayesian regression on the composition"
    if imputer.model.network_predicts_numbers or imputer.model.level_counts:
        estimators = f"a denoising autoencoder and {estimators}"
    sentences = [
        f"Columns other than ingredients were imputed by an ensemble of {estimators}, "
        "with weights and 90% prediction intervals calibrated on held-out cells."
    ]
    if draw_count:
        sampler = _describe_sampler(imputer.can_fit_chained_equations(len(imputation.source)), imputation.model.group)
        sentences.append(f"For multiple imputation, {format_count(draw_count, 'completed table')} came from {sampler}.")
    return sentences


def _describe_sampler(uses_chained_equations: bool, group: str | None) -> str:
    if not uses_chained_equations:
        return "that model's predictive distributions, sampled sequentially within each row"
    intercepts = f', a random intercept for each "{group}"' if group else ""
    return (
        "chained equations, initialised from that model's predictive distributions: Bayesian linear regressions with "
        f"splines and interactions{intercepts} and predictive mean matching"
    )


def _describe_ingredient_validation(validation: IngredientValidation) -> list[str]:
    method, baseline = select_methods(validation.scores)
    score = validation.scores[method]
    sentences = [
        f"For validation, {format_count(validation.cells, 'known ingredient cell')} in rows that were withheld from "
        f"training were masked in the same way. From these, the expected R² on the missing cells is "
        f"{format_score(score.r2)} (90% interval {format_score_interval(score.r2_low, score.r2_high)}, by resampling), "
        f"against {format_score(validation.scores[baseline].r2)} for the best baseline ({baseline})."
    ]
    if not np.isnan(validation.coverage):
        sentences.append(f"The 90% prediction intervals covered {validation.coverage:.0%} of the masked amounts.")
    return sentences
