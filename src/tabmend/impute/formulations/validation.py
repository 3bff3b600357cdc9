"""Estimation of the score on a table's real missing cells from out-of-fold predictions of masked cells.

Missingness events differ widely in size and difficulty, and a table has few of them. So each real event is matched with
the masked events of the most similar predicted size and variance, and the scores are weighted by these matches.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tabmend.impute.formulations.compositions import Compositions
from tabmend.impute.formulations.indexing import compute_dense_ranks
from tabmend.persistence.binding import stored_as
from tabmend.stats.metrics import compute_mean, compute_r2, compute_rmse
from tabmend.stats.score_interval import MIN_SCORED_CELLS, MIN_SCORED_UNITS, compute_score_interval

# R² is meaningless on fewer real cells with a positive estimate. The score is then unweighted, over all masked cells.
_MIN_TARGET_CELLS = 8
_MAX_TARGET_EVENTS = 600
_RANDOM_MATCH_COUNT = 30
# The final model is an ensemble that has seen every row, so its error may be lower than the folds' by this fraction.
_ENSEMBLE_ERROR_REDUCTION = 0.15


@stored_as("ingredient_score")
@dataclass(frozen=True)
class IngredientScore:
    """The scores of one imputation method. Those after the interval leave out what is easy to predict.

    Attributes
    ----------
    r2, r2_low, r2_high
        R² on all masked cells, and its 90% interval.
    r2_used, rmse_used
        R² and RMSE on the cells whose true amount is positive.
    use_precision, use_recall
        Precision and recall of the prediction that an ingredient is used.
    r2_unsolved
        R² on the cells that subtraction does not determine.
    r2_within_columns
        R² relative to each column's own mean.
    """

    r2: float
    r2_low: float
    r2_high: float
    r2_used: float
    rmse_used: float
    use_precision: float
    use_recall: float
    r2_unsolved: float = float("nan")
    r2_within_columns: float = float("nan")


@stored_as("ingredient_validation")
@dataclass(frozen=True)
class IngredientValidation:
    """The cross-validation of the ingredient model.

    Attributes
    ----------
    cells, used_cells, solved_cells
        The number of distinct masked cells, of those with a positive amount, and of those that subtraction determines.
    group
        The column whose groups were held out, or None if single rows were.
    scores
        The scores by method. The selected method is first, and the baselines follow.
    coverage
        The fraction of positive amounts within their 90% prediction intervals.
    y_true, y_pred
        The masked amounts of which either the true or the predicted value is positive.
    rounds
        The number of folds.
    new_group_scores
        The scores without any other row of the same group as a neighbor; empty unless a group column was requested.
    """

    cells: int
    used_cells: int
    group: str | None
    scores: dict[str, IngredientScore]
    coverage: float
    y_true: np.ndarray
    y_pred: np.ndarray
    solved_cells: int = 0
    rounds: int = 1
    new_group_scores: dict[str, IngredientScore] = field(default_factory=dict)

    def __repr__(self) -> str:
        r2_by_method = {method: round(score.r2, 3) for method, score in self.scores.items()}
        return f"<IngredientValidation: {self.cells} masked cells, coverage {self.coverage:.2f}, R² {r2_by_method}>"


class MissingCellMoments(NamedTuple):
    """Arrays with one entry per cell, in the table's units."""

    event_indices: np.ndarray  # the missingness event that the cell belongs to
    in_series: np.ndarray
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def from_compositions(
        cls,
        compositions: Compositions,
        cells: np.ndarray,
        row_labels: np.ndarray,
        mean: np.ndarray,
        variance: np.ndarray,
        totals: np.ndarray,
    ) -> MissingCellMoments:
        """Select the missing `cells`. An event is a single row, or the rows in series that have equal `row_labels`."""
        rows = compositions.missing_rows[cells]
        in_series = compositions.in_series[rows]
        return cls(
            event_indices=compute_dense_ranks(np.where(in_series, -1 - row_labels[rows], rows)),
            in_series=in_series,
            mean=mean[cells] * totals[rows],
            variance=variance[cells] * totals[rows] ** 2,
        )


class OutOfFoldPredictions(NamedTuple):
    """Arrays with one entry per masked cell, in the table's units."""

    moments: MissingCellMoments
    y_true: np.ndarray
    predictions: Mapping[str, np.ndarray]  # by method, the selected one first
    column_means: np.ndarray
    determined_mask: np.ndarray
    is_covered: np.ndarray  # by the prediction interval; NaN for a method without intervals
    holdout_units: np.ndarray
    cell_ids: np.ndarray  # equal for copies of the same table cell


class _Matches(NamedTuple):
    """Arrays of shape (real events, matches)."""

    event_indices: np.ndarray  # of masked events
    scale_factors: np.ndarray  # scale the masked event's sums of squares to the real event's size


def score_predictions(
    out_of_fold: OutOfFoldPredictions, target: MissingCellMoments | None, rng: np.random.Generator
) -> IngredientValidation | None:
    """Return the scores to expect on the real missing cells `target`, or None if too few cells were masked."""
    y_true = out_of_fold.y_true
    is_used = y_true > 0
    events = out_of_fold.moments.event_indices
    _, distinct_cells = np.unique(out_of_fold.cell_ids, return_index=True)
    used_cell_count = int(is_used[distinct_cells].sum())
    if used_cell_count < MIN_SCORED_CELLS or len(np.unique(out_of_fold.holdout_units[is_used])) < MIN_SCORED_UNITS:
        return None

    event_count = events.max() + 1
    if target is not None and np.sum(target.mean > 0) >= _MIN_TARGET_CELLS:
        grand_mean = target.mean.mean()
        matches = _match_events(target, out_of_fold.moments, grand_mean, rng)
        weights = np.bincount(matches.event_indices.ravel(), matches.scale_factors.ravel(), event_count)[events]
    else:
        grand_mean = y_true.mean()
        target_count = np.clip(len(np.unique(events[distinct_cells])), _MIN_TARGET_CELLS, _MAX_TARGET_EVENTS)
        shape = (target_count, _RANDOM_MATCH_COUNT)
        matches = _Matches(event_indices=rng.integers(event_count, size=shape), scale_factors=np.ones(shape))
        weights = np.ones(len(y_true))

    squared_deviations = (y_true - grand_mean) ** 2
    event_errors = [np.bincount(events, (y_pred - y_true) ** 2) for y_pred in out_of_fold.predictions.values()]
    _, first_cells = np.unique(events, return_index=True)
    r2_lows, r2_highs = compute_score_interval(
        np.array(event_errors),
        np.bincount(events, squared_deviations),
        out_of_fold.holdout_units[first_cells],
        matches.event_indices,
        matches.scale_factors,
        rng,
    ).T
    r2_highs[0] += _ENSEMBLE_ERROR_REDUCTION * (1 - r2_highs[0])
    scores = {
        method: _score_method(out_of_fold, y_pred, weights, squared_deviations, r2_low, r2_high)
        for (method, y_pred), r2_low, r2_high in zip(out_of_fold.predictions.items(), r2_lows, r2_highs, strict=True)
    }
    y_pred = next(iter(out_of_fold.predictions.values()))
    positive_cells = distinct_cells[is_used[distinct_cells] | (y_pred[distinct_cells] > 0)]
    return IngredientValidation(
        cells=len(distinct_cells),
        used_cells=used_cell_count,
        group=None,
        scores=scores,
        coverage=compute_mean(out_of_fold.is_covered[is_used], weights[is_used]),
        y_true=y_true[positive_cells],
        y_pred=y_pred[positive_cells],
        solved_cells=int(out_of_fold.determined_mask[distinct_cells].sum()),
    )


def _match_events(
    target: MissingCellMoments, masked: MissingCellMoments, grand_mean: float, rng: np.random.Generator
) -> _Matches:
    """Find the nearest masked events of each real event, by L1 distance with random tie-breaking."""
    target_sizes, target_features = _compute_event_features(target, grand_mean)
    masked_sizes, masked_features = _compute_event_features(masked, grand_mean)
    # Many events are subsampled with probabilities that grow with their size, and then weighted by the inverse.
    variates = rng.random(len(target_sizes))
    inclusion_probabilities = np.ones(len(target_sizes))
    if len(target_sizes) > _MAX_TARGET_EVENTS:
        relative_sizes = target_sizes / target_sizes.mean() + 0.2
        inclusion_probabilities = np.minimum(relative_sizes * _MAX_TARGET_EVENTS / 1.2 / len(target_sizes), 1)
    sampled = np.flatnonzero(variates < inclusion_probabilities)

    distances = np.zeros((len(sampled), len(masked_sizes)))
    for target_feature, masked_feature in zip(target_features, masked_features, strict=True):
        distances += np.abs(target_feature[sampled, None] - masked_feature)
    distances += 0.2 * rng.random(distances.shape)
    match_count = min(int(np.clip(len(masked_sizes) / 10, 20, 60)), len(masked_sizes))
    event_indices = np.argpartition(distances, match_count - 1, axis=1)[:, :match_count]
    weighted_sizes = target_sizes[sampled] / inclusion_probabilities[sampled]
    return _Matches(event_indices, weighted_sizes[:, None] / masked_sizes[event_indices])


def _compute_event_features(moments: MissingCellMoments, grand_mean: float) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return each event's size, its expected sum of squares about `grand_mean`, and the features to match it by."""
    events = moments.event_indices
    cell_counts = np.bincount(events)
    variances = np.bincount(events, moments.variance)
    squared_deviations = np.bincount(events, (moments.mean - grand_mean) ** 2)
    sizes = squared_deviations + variances + 1e-3 * grand_mean**2 * cell_counts + 1e-300
    in_series = np.bincount(events, moments.in_series) > 0
    log_sizes = np.log(sizes / np.sqrt(cell_counts))
    log_variance_ratios = np.log(variances / sizes + 0.003)
    return sizes, [5.0 * in_series, 0.5 * log_sizes, log_variance_ratios]


def _score_method(
    out_of_fold: OutOfFoldPredictions,
    y_pred: np.ndarray,
    weights: np.ndarray,
    squared_deviations: np.ndarray,
    r2_low: float,
    r2_high: float,
) -> IngredientScore:
    y_true = out_of_fold.y_true
    is_used = y_true > 0
    mean_squared_error = compute_mean((y_true - y_pred) ** 2, weights)

    def compute_skill(reference_squared_errors: np.ndarray) -> float:
        reference_error = compute_mean(reference_squared_errors, weights)
        return 1 - mean_squared_error / reference_error if reference_error > 0 else float("nan")

    r2 = compute_skill(squared_deviations)
    return IngredientScore(
        r2=r2,
        r2_low=float(min(r2_low, r2)),
        r2_high=float(max(r2_high, r2)),
        r2_used=compute_r2(y_true, y_pred, weights * is_used),
        rmse_used=compute_rmse(y_true, y_pred, weights * is_used),
        use_precision=compute_mean(is_used, weights * (y_pred > 0)),
        use_recall=compute_mean(y_pred > 0, weights * is_used),
        r2_unsolved=compute_r2(y_true, y_pred, weights * ~out_of_fold.determined_mask),
        r2_within_columns=compute_skill((y_true - out_of_fold.column_means) ** 2),
    )
