"""Validation scores of ordinary columns, from masked cells that are weighted to match the real missing values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tabmend.persistence.binding import stored_as
from tabmend.stats.score_interval import MIN_SCORED_CELLS, MIN_SCORED_UNITS, compute_score_interval

_MIN_USEFUL_SCORE = 0.01
# Single cells can stand in for all missing values if there are at most this many group-wide ones per single one.
_MAX_GROUP_WIDE_RATIO = 0.2
# The number of real missingness events that the score's interval simulates.
_MIN_SIMULATED_EVENTS = 8
_MAX_SIMULATED_EVENTS = 200
_CANDIDATES_PER_EVENT = 12


@stored_as("column_score")
@dataclass(frozen=True)
class ColumnScore:
    """How well a column's masked cells were imputed, relative to a baseline: the mean, or the most frequent level.

    Attributes
    ----------
    column
        The column's name.
    cells
        The number of scored cells.
    score
        1 - MSE / baseline MSE; for a categorical or binary column, 1 - error rate / baseline error rate. It is NaN if
        too few cells could be masked.
    error, baseline_error
        The RMSE, or the error rate.
    coverage
        The fraction of the true values that lie in their 90% prediction intervals.
    low, high
        A 90% interval for the score on the real missing values.
    could_be_chance
        Whether the gain over the baseline is less than two standard errors.
    group_wide
        The fraction of the column's missing values that a whole group lacks.
    on_logs
        Whether the column spans orders of magnitude, and is therefore scored on its natural logarithms.
    """

    column: str
    cells: int
    score: float
    error: float
    baseline_error: float
    coverage: float
    low: float = float("nan")
    high: float = float("nan")
    could_be_chance: bool = False
    group_wide: float = 0.0
    on_logs: bool = False

    @property
    def beats_mean(self) -> bool:
        return self.score > _MIN_USEFUL_SCORE and not self.could_be_chance

    def __repr__(self) -> str:
        return (
            f"ColumnScore(column={self.column!r}, score={self.score:.3f}, low={self.low:.3f}, high={self.high:.3f}, "
            f"error={self.error:.4g}, baseline_error={self.baseline_error:.4g}, cells={self.cells})"
        )


class ValidationCells(NamedTuple):
    """One entry for each masked cell. Values are on the model's scale."""

    column_indices: np.ndarray
    groups: np.ndarray
    is_group_wide: np.ndarray
    y_true: np.ndarray
    y_pred: np.ndarray
    y_baseline: np.ndarray  # the mean or the most frequent level of the training cells
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def concatenate(cls, folds: Sequence[ValidationCells]) -> ValidationCells:
        return cls(*map(np.concatenate, zip(*folds, strict=True)))

    def select_cells(self, selection: np.ndarray) -> ValidationCells:
        return ValidationCells(*(array[selection] for array in self))


class MissingCounts(NamedTuple):
    """The real missing values of one column."""

    single_cells: int
    group_wide_cells: int
    groups: int  # that have the group-wide cells


def score_column(
    name: str, is_discrete: bool, cells: ValidationCells, counts: MissingCounts, rng: np.random.Generator | None
) -> ColumnScore:
    """Score one column's `cells`. Without `rng` the score has no interval, which takes most of the time."""
    if len(np.unique(cells.groups[cells.is_group_wide])) < MIN_SCORED_UNITS:
        # Single cells are much easier to impute, so they give no score for a column with many group-wide ones.
        is_representative = counts.group_wide_cells <= _MAX_GROUP_WIDE_RATIO * counts.single_cells
        cells = cells.select_cells(~cells.is_group_wide & is_representative)
        counts = counts._replace(group_wide_cells=0, groups=0)
    if not counts.single_cells and not counts.group_wide_cells:
        counts = counts._replace(single_cells=1)  # A complete column is scored for a future missing value.
    real_counts = np.array([counts.single_cells, counts.group_wide_cells])
    masked_counts = np.bincount(cells.is_group_wide, minlength=2)
    weights = (real_counts / np.maximum(masked_counts, 1))[cells.is_group_wide.astype(int)]
    cell_count = int(np.sum(weights > 0))
    result = ColumnScore(name, cell_count, score=np.nan, error=np.nan, baseline_error=np.nan, coverage=np.nan)
    if cell_count < MIN_SCORED_CELLS:
        return result

    losses = _compute_losses(cells.y_true, cells.y_pred, is_discrete)
    baseline_losses = _compute_losses(cells.y_true, cells.y_baseline, is_discrete)
    mean_loss = np.average(losses, weights=weights)
    mean_baseline_loss = np.average(baseline_losses, weights=weights)
    exponent = 1 if is_discrete else 0.5
    result = replace(result, error=float(mean_loss**exponent), baseline_error=float(mean_baseline_loss**exponent))
    if not np.isnan(cells.low).all():
        is_covered = (cells.low <= cells.y_true) & (cells.y_true <= cells.high)
        result = replace(result, coverage=float(np.average(is_covered, weights=weights)))
    if not result.baseline_error > 1e-12 * np.abs(cells.y_true).max():
        return result  # The score of a constant column is undefined.

    _, group_indices = np.unique(cells.groups, return_inverse=True)
    group_gains = np.bincount(group_indices, weights * (baseline_losses - losses))
    result = replace(
        result,
        score=float(1 - mean_loss / mean_baseline_loss),
        could_be_chance=bool(group_gains.sum() < 2 * group_gains.std() * len(group_gains) ** 0.5),
        group_wide=float(counts.group_wide_cells / real_counts.sum()),
    )
    if rng is None:
        return result
    low, high = _estimate_score_interval(cells, losses, baseline_losses, counts, rng)
    return replace(result, low=min(low, result.score), high=max(high, result.score))


def _compute_losses(y_true: np.ndarray, y_pred: np.ndarray, is_discrete: bool) -> np.ndarray:
    return (y_pred != y_true).astype(float) if is_discrete else (y_pred - y_true) ** 2


def _estimate_score_interval(
    cells: ValidationCells,
    losses: np.ndarray,
    baseline_losses: np.ndarray,
    counts: MissingCounts,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the two ends of the score's interval. A masked group is one missingness event, and so is a single cell."""
    event_ids = np.where(cells.is_group_wide, -1 - cells.groups, np.arange(len(losses)))
    _, first_cells, event_indices = np.unique(event_ids, return_index=True, return_inverse=True)
    candidates, scales = _sample_candidate_events(cells.is_group_wide[first_cells], counts, rng)
    event_losses = np.bincount(event_indices, losses)
    event_baseline_losses = np.bincount(event_indices, baseline_losses)
    (interval,) = compute_score_interval(
        event_losses[None], event_baseline_losses, cells.groups[first_cells], candidates, scales, rng
    )
    return interval


def _sample_candidate_events(
    is_group_wide: np.ndarray, counts: MissingCounts, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each simulated real event, masked events of its type and the number of real events they represent."""
    has_few_events = counts.single_cells + counts.groups < _MIN_SIMULATED_EVENTS
    min_single_count = _MIN_SIMULATED_EVENTS if has_few_events else 1
    candidates = []
    scales = []
    for event_mask, real_count, min_count in (
        (~is_group_wide, counts.single_cells, min_single_count),
        (is_group_wide, counts.groups, 1),
    ):
        if real_count and event_mask.any():
            simulated_count = int(np.clip(real_count, min_count, _MAX_SIMULATED_EVENTS))
            shape = (simulated_count, _CANDIDATES_PER_EVENT)
            candidates.append(rng.choice(np.flatnonzero(event_mask), shape))
            scales.append(np.full(shape, real_count / simulated_count))
    return np.vstack(candidates), np.vstack(scales)
