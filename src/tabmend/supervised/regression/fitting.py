"""Fitting the stacking ensemble of each target, and scoring it on held-out rows."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count
from tabmend.features.split_assignment import SplitAssignment
from tabmend.preprocessing.matrices import to_dense
from tabmend.stats.cross_fit import cross_fit
from tabmend.stats.folds import SplitIndices, keep_known_groups, split_by_group
from tabmend.supervised.applicability_domain import compute_similarity_threshold
from tabmend.supervised.column_roles import ColumnRoles
from tabmend.supervised.regression.base_estimators import (
    BASE_ESTIMATOR_NAMES,
    FOLD_BUDGET,
    FOREST,
    FULL_BUDGET,
    LINEAR,
    MEAN,
    BaseFit,
    RegressionProblem,
    fit_base_estimators,
)
from tabmend.supervised.regression.dissimilar_folds import create_dissimilar_folds
from tabmend.supervised.regression.fold_result import FoldResult, pool_predictions
from tabmend.supervised.regression.scores import MODEL, RegressionScore
from tabmend.supervised.regression.stacking import StackingEnsemble
from tabmend.supervised.regression.target_scaler import TargetScaler
from tabmend.supervised.score_summary import format_cross_validation

FOLD_COUNT = 5
_BASELINE_NAMES = (MEAN, LINEAR, FOREST)
_SUFFICIENT_TEST_ROWS = 3000  # further folds would hardly narrow the score's confidence interval
_SUFFICIENT_GROUP_COUNT = 300  # with fewer groups, all folds are run, however many rows they have
_MIN_VALIDATION_ROWS = 20  # a 90% interval cannot be calibrated on fewer
_MIN_DISTINCT_ROWS = 20


@dataclass(frozen=True, eq=False)
class RegressionFit:
    base_fit: BaseFit
    ensembles: list[StackingEnsemble]
    similarity_threshold: float
    scores: list[RegressionScore]


def fit_regression(
    problem: RegressionProblem, assignment: SplitAssignment | None, refit: bool, rng: np.random.Generator
) -> RegressionFit:
    """Fit and score on the partitions of `assignment` if it has a training set, and otherwise by cross-validation."""
    all_indices = np.arange(len(problem.groups))
    is_grouped = len(np.unique(problem.groups)) < len(all_indices)
    if not is_grouped:
        problem = replace(problem, groups=_group_duplicates(problem))
    if assignment is not None and not assignment.is_cross_validation:
        return _fit_with_test_set(problem, assignment, refit, rng)

    splits = _create_folds(problem, all_indices, rng) if assignment is None else assignment.folds
    folds = _evaluate_folds(problem, splits, rng)
    base_fit = fit_base_estimators(problem, all_indices, FULL_BUDGET, rng)
    scalers = base_fit.estimators.scalers
    scores = _score_folds(problem, folds, scalers, format_cross_validation(is_grouped, assignment is not None))
    scores = _add_within_group_scores(scores, problem, all_indices, rng)
    dissimilar_folds = _evaluate_dissimilar_folds(problem, all_indices, folds, rng)
    if dissimilar_folds:
        scores = [
            replace(score, out_of_distribution=dissimilar_score)
            for score, dissimilar_score in zip(scores, _score_folds(problem, dissimilar_folds, scalers), strict=True)
        ]
    ensembles, similarity_threshold = _fit_ensembles(folds, dissimilar_folds, scalers)
    return RegressionFit(base_fit, ensembles, similarity_threshold, scores)


def _fit_with_test_set(
    problem: RegressionProblem, assignment: SplitAssignment, refit: bool, rng: np.random.Generator
) -> RegressionFit:
    train_indices = assignment.train_indices
    validation_indices = assignment.validation_indices
    base_fit = fit_base_estimators(problem, train_indices, FULL_BUDGET, rng, validation_indices)
    estimators = base_fit.estimators
    folds = [FoldResult.from_holdout(estimators, problem, validation_indices)] if len(validation_indices) else []
    if not folds or min(map(len, folds[0].predictions)) < _MIN_VALIDATION_ROWS:
        folds += _evaluate_folds(problem, _create_folds(problem, train_indices, rng), rng)
    dissimilar_folds = _evaluate_dissimilar_folds(problem, train_indices, folds, rng)
    ensembles, similarity_threshold = _fit_ensembles(folds, dissimilar_folds, estimators.scalers)

    test_fold = FoldResult.from_holdout(estimators, problem, assignment.test_indices)
    fold_scores = _score_folds(problem, [test_fold], estimators.scalers, f"of the {assignment.scored_set_name}")
    scores = []
    for score, ensemble, test_predictions in zip(fold_scores, ensembles, test_fold.predictions, strict=True):
        # The final ensemble did not use the test rows, so it is scored in place of the cross-calibrated one.
        prediction = ensemble.predict(test_predictions.base_predictions, test_predictions.similarity)
        predictions = score.predictions | {MODEL: prediction.predicted}
        scores.append(replace(score, predictions=predictions, coverage=prediction.compute_coverage(score.y_true)))
    scores = _add_within_group_scores(scores, problem, train_indices, rng)
    if refit:
        base_fit = fit_base_estimators(problem, np.arange(len(problem.groups)), FULL_BUDGET, rng)
    return RegressionFit(base_fit, ensembles, similarity_threshold, scores)


def _group_duplicates(problem: RegressionProblem) -> np.ndarray:
    """Return groups of the rows with the same formulation and molecules, or else with the same inputs."""
    roles = ColumnRoles.from_dataset(problem.dataset)
    chemistry_indices = np.r_[roles.ingredient_indices, roles.descriptor_indices]
    key_columns = chemistry_indices if len(chemistry_indices) else slice(None)
    keys = [row.tobytes() for batch in problem.dataset.iter_batches() for row in to_dense(batch)[:, key_columns]]
    codes, distinct_keys = pd.factorize(np.array(keys, dtype=object))
    return codes if len(distinct_keys) >= _MIN_DISTINCT_ROWS else problem.groups


def _create_folds(problem: RegressionProblem, row_indices: np.ndarray, rng: np.random.Generator) -> list[SplitIndices]:
    """Return group folds of `row_indices`, stratified so that each has values of the sparsest target."""
    exact_mask = ~np.isnan(problem.targets.exact_values[row_indices])
    groups = problem.groups[row_indices]
    for name, target_mask in zip(problem.targets.names, exact_mask.T, strict=True):
        _check_group_count(name, groups[target_mask])
    fold_count = FOLD_COUNT
    if len(np.unique(groups)) >= _SUFFICIENT_GROUP_COUNT:
        fold_count = math.ceil(FOLD_COUNT * _SUFFICIENT_TEST_ROWS / exact_mask.sum(axis=0).min())
    splits = split_by_group(groups, 1 / FOLD_COUNT, rng, _compute_strata(exact_mask), FOLD_COUNT)
    return [(row_indices[train], row_indices[test]) for train, test in splits[:fold_count]]


def _check_group_count(target_name: str, groups: np.ndarray) -> None:
    group_count = len(np.unique(groups))
    if group_count >= FOLD_COUNT:
        return
    unit = "sample"
    remedy = "Provide more."
    if group_count < len(groups):
        unit = "group"
        remedy = f"Provide more, pass a finer {format_parameter('group')}, or pass {format_parameter('group', 'none')}."
    raise TabmendError(
        f'{format_parameter("y")} "{target_name}": it is measured in {format_count(group_count, unit)}, and '
        f"cross-validation needs {FOLD_COUNT}. {remedy}"
    )


def _compute_strata(exact_mask: np.ndarray) -> np.ndarray:
    """Return for each row the number of exact values that its sparsest target has."""
    return np.where(exact_mask, exact_mask.sum(axis=0), len(exact_mask) + 1).min(axis=1)


def _evaluate_folds(
    problem: RegressionProblem, splits: list[SplitIndices], rng: np.random.Generator
) -> list[FoldResult]:
    def evaluate_fold(split: SplitIndices) -> FoldResult:
        train_indices, test_indices = split
        base_fit = fit_base_estimators(problem, train_indices, FOLD_BUDGET, rng)
        return FoldResult.from_holdout(base_fit.estimators, problem, test_indices)

    return cross_fit(evaluate_fold, splits)


def _evaluate_dissimilar_folds(
    problem: RegressionProblem, row_indices: np.ndarray, folds: list[FoldResult], rng: np.random.Generator
) -> list[FoldResult]:
    largest_sample = max((pool_predictions(folds, index) for index in range(len(problem.targets.names))), key=len)
    return _evaluate_folds(problem, create_dissimilar_folds(problem, row_indices, largest_sample.similarity, rng), rng)


def _fit_ensembles(
    folds: list[FoldResult], dissimilar_folds: list[FoldResult], scalers: list[TargetScaler]
) -> tuple[list[StackingEnsemble], float]:
    """Return the ensemble of each target, and the similarity threshold of the applicability domain."""
    ensembles = []
    similarities = []
    for index, scaler in enumerate(scalers):
        predictions = pool_predictions(folds, index)
        ensemble = StackingEnsemble.fit(predictions, scaler)
        if dissimilar_folds:
            ensemble = ensemble.with_out_of_distribution(predictions, pool_predictions(dissimilar_folds, index))
        ensembles.append(ensemble)
        similarities.append(predictions.similarity)
    return ensembles, compute_similarity_threshold(np.concatenate(similarities))


def _score_folds(
    problem: RegressionProblem, folds: list[FoldResult], scalers: list[TargetScaler], test_set_description: str = ""
) -> list[RegressionScore]:
    """Return the score of each target, on the pooled test rows of `folds`."""
    scores = []
    for index, (target_name, scaler) in enumerate(zip(problem.targets.names, scalers, strict=True)):
        pooled = pool_predictions(folds, index)
        predictions = {MODEL: np.concatenate([fold.predict_stacked(index) for fold in folds])}
        predictions |= {name: pooled.base_predictions[:, BASE_ESTIMATOR_NAMES.index(name)] for name in _BASELINE_NAMES}
        score = RegressionScore(
            name=target_name,
            scaler=scaler,
            y_true=pooled.y_true,
            predictions=predictions,
            similarity=pooled.similarity,
            groups=pooled.groups,
            test_set_description=test_set_description,
        )
        scores.append(score)
    return scores


def _add_within_group_scores(
    scores: list[RegressionScore], problem: RegressionProblem, row_indices: np.ndarray, rng: np.random.Generator
) -> list[RegressionScore]:
    """Run one more fold that ignores the groups, and score its test rows whose group is among its training rows."""
    strata = _compute_strata(~np.isnan(problem.targets.exact_values[row_indices]))
    ((train, test),) = split_by_group(row_indices, 1 / FOLD_COUNT, rng, strata)
    train_indices = row_indices[train]
    test_indices = keep_known_groups(row_indices[test], problem.groups, problem.groups[train_indices])
    if not len(test_indices):
        return scores
    folds = _evaluate_folds(problem, [(train_indices, test_indices)], rng)
    r2_values = [score.compute_r2() for score in _score_folds(problem, folds, [score.scaler for score in scores])]
    return [
        replace(score, within_group_r2=None if np.isnan(r2) else r2)
        for score, r2 in zip(scores, r2_values, strict=True)
    ]
