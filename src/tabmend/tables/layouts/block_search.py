"""Searching numeric columns for sets that sum to a total. A set may be anywhere, with other columns inside it."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import comb

import numpy as np

from tabmend.tables.layouts.block import BlockLayout
from tabmend.tables.layouts.candidates import MEASUREMENT_NAME_PATTERN, find_column_runs, is_indicator
from tabmend.tables.layouts.significance import is_mixture, is_significant_block
from tabmend.tables.layouts.totals import STANDARD_TOTALS, TOTAL_TOLERANCE, Total

# A row scores +1 for each of these tolerances that its sum is within. The tighter ones exclude a process column whose
# values are smaller than the first. It scores -1 if its sum exceeds the total by more than `_MAX_EXCESS`.
_SCORE_TOLERANCES = TOTAL_TOLERANCE / np.array([1, 5, 25])
_MAX_EXCESS = 4 * TOTAL_TOLERANCE
_MAX_SCANNED_CELLS = 100_000
_START_BATCH_SIZE = 256
_MAX_REGRESSION_COLUMNS = 400
_REGRESSION_ITERATIONS = 12
_MAX_REFINEMENT_STEPS = 20
_MAX_CONSTANT_COLUMNS = 6
_MAX_REJECTED_CANDIDATES = 2
_MAX_ESTIMATED_TOTALS = 4


@dataclass
class BlockSearch:
    amounts: dict[str, np.ndarray]  # the numeric columns
    column_names: list[str]  # the columns that may be ingredients, in table order
    starts_at_first_column: bool = False
    is_block_declared: bool = False  # The user says that a block exists, so the first needs no significance test.

    def find_blocks(self, totals: list[Total], include_estimated_totals: bool) -> list[BlockLayout]:
        """Return, in table order, the blocks that sum to one of `totals` or to a total estimated from the data."""
        blocks: list[BlockLayout] = []
        for total in totals:
            self._append_blocks(blocks, total, len(totals), is_total_estimated=False)
        if include_estimated_totals:
            for total in estimate_totals(self.amounts, self.column_names, self._list_unassigned_columns(blocks)):
                self._append_blocks(blocks, total, len(totals), is_total_estimated=True)
        return sorted(blocks, key=lambda block: self.column_names.index(block.columns[0]))

    def _list_unassigned_columns(self, blocks: list[BlockLayout]) -> list[str]:
        assigned_columns = {name for block in blocks for name in block.column_names}
        return [name for name in self.column_names if name in self.amounts and name not in assigned_columns]

    def _append_blocks(
        self, blocks: list[BlockLayout], total: Total, total_count: int, is_total_estimated: bool
    ) -> None:
        """Append to `blocks` each further block that sums to `total`, which is one of `total_count` candidates."""
        if total is None or any(total in block.columns for block in blocks) or (self.starts_at_first_column and blocks):
            return
        names = [
            name
            for name in self._list_unassigned_columns(blocks)
            if name != total and not (is_total_estimated and is_indicator(self.amounts[name]))
        ]
        if len(names) < 2:
            return
        fractions = compute_fractions(self.amounts, names, total)
        # A column that reaches the total by itself, such as a column of sums, is not an ingredient.
        is_available = ((fractions >= 1 - TOTAL_TOLERANCE).mean(axis=0) < 0.5) & ((fractions < 0).mean(axis=0) < 0.25)
        position_by_name = {name: position for position, name in enumerate(self.column_names)}
        positions = np.array([position_by_name[name] for name in names])
        is_measurement = np.array([MEASUREMENT_NAME_PATTERN.search(name) is not None for name in names])
        span_count = total_count * comb(len(names), 2)
        rejected_count = 0
        while is_available.sum() > 1 and rejected_count <= _MAX_REJECTED_CANDIDATES:
            available = np.flatnonzero(is_available)
            selection = _select_columns(
                fractions[:, available], positions[available], is_measurement[available], self.starts_at_first_column
            )
            indices = available[selection]
            candidate = fractions[:, indices]
            if len(indices) < 2 or (not is_mixture(candidate) and score_sums(np.nansum(candidate, axis=1)) <= 0):
                return
            if self.is_block_declared and not blocks and not is_total_estimated:
                is_accepted = is_mixture(candidate)
            elif is_total_estimated and (np.ptp(np.nan_to_num(candidate), axis=0) > 0).sum() <= 2:
                is_accepted = False  # Two columns with a constant sum, such as age and birth year, are rarely a block.
            else:
                span_length = int(is_available[indices[0] : indices[-1] + 1].sum())
                candidate_count = min(span_count * comb(span_length, len(indices)), 10**300)  # within float range
                is_accepted = is_significant_block(candidate, candidate_count, is_total_estimated)
            if is_accepted:
                blocks.append(BlockLayout([names[index] for index in indices], total))
            else:
                rejected_count += 1  # Low-variance columns may outscore a real block, so the search continues.
            if self.starts_at_first_column:
                return
            is_available[indices] = False


def compute_fractions(amounts: dict[str, np.ndarray], column_names: list[str], total: float | str) -> np.ndarray:
    """Return the amounts of `column_names` divided by `total`, as (rows, columns)."""
    divisor = np.where(amounts[total] > 0, amounts[total], np.nan) if isinstance(total, str) else total
    return (np.array([amounts[name] for name in column_names]) / divisor).T


def find_sparse_columns(amounts: dict[str, np.ndarray]) -> list[str]:
    """Return the columns that are zero or missing in more than 5% of the rows."""
    return [name for name, values in amounts.items() if (values > 0).mean() < 0.95]


def estimate_totals(amounts: dict[str, np.ndarray], column_names: list[str], candidates: list[str]) -> list[float]:
    """Return non-standard totals, such as 250 mg: the modal row sums of several subsets of the columns `candidates`.

    The subsets are the runs of candidates, the sparse candidates and their runs, and those that regression selects.
    """
    candidates = [name for name in candidates if not (amounts[name] < 0).any() and not is_indicator(amounts[name])]
    if len(candidates) < 3:
        return []
    matrix = np.column_stack([amounts[name] for name in candidates])
    sparse_columns = find_sparse_columns({name: amounts[name] for name in candidates})
    weights = _fit_sum_weights(matrix / max(np.nansum(matrix, axis=1).mean(), 1e-300))
    contributions = weights * np.nan_to_num(matrix).mean(axis=0)
    relative_weights = weights / (weights[contributions.argmax()] or 1)
    subsets = [
        *find_column_runs(column_names, set(candidates)),
        *find_column_runs(column_names, set(sparse_columns)),
        sparse_columns,
        [name for name, weight in zip(candidates, relative_weights, strict=True) if weight > 0.5],
    ]
    modes = [
        _find_modal_sum(np.column_stack([amounts[name] for name in subset])) for subset in subsets if len(subset) > 2
    ]
    totals = [total for total in dict.fromkeys(modes) if total is not None and total not in STANDARD_TOTALS]
    return totals[:_MAX_ESTIMATED_TOTALS]


def _find_modal_sum(amounts: np.ndarray) -> float | None:
    """Return the most frequent row sum, with as few digits as possible, if at least a quarter of the rows have it."""
    sums = np.nansum(amounts, axis=1)
    sums = np.sort(sums[sums > 0])
    if not len(sums):
        return None
    window_ends = np.searchsorted(sums, sums * (1 + 2 * TOTAL_TOLERANCE), side="right")
    window_start = int((window_ends - np.arange(len(sums))).argmax())
    window = sums[window_start : window_ends[window_start]]
    if len(window) < max(3, 0.25 * len(sums)):
        return None
    median = float(np.median(window))
    roundings = (float(f"{median:.{digits}g}") for digits in range(1, 7))
    return next(total for total in roundings if abs(total / median - 1) <= _SCORE_TOLERANCES[-1])


def score_sums(fraction_sums: np.ndarray) -> np.ndarray:
    """Return the scores of `fraction_sums` (rows, ...), summed over the rows. `_SCORE_TOLERANCES` defines them."""
    deviations = np.abs(fraction_sums - 1)
    hit_counts = np.sum([(deviations <= tolerance).sum(axis=0) for tolerance in _SCORE_TOLERANCES], axis=0)
    return hit_counts - (fraction_sums > 1 + _MAX_EXCESS).sum(axis=0)


def _select_columns(
    fractions: np.ndarray, positions: np.ndarray, is_measurement: np.ndarray, starts_at_first_column: bool
) -> np.ndarray:
    """Return the indices of the columns with the best score. Skipping an inner column costs one row's full score.

    `positions` holds the index of each column in the table.
    """
    observed = np.maximum(np.nan_to_num(fractions), 0)
    best_indices = np.zeros(0, dtype=int)
    best_score = -np.inf
    if observed.sum(axis=1).max() < 1 - TOTAL_TOLERANCE:
        return best_indices
    exclusion_masks = _generate_exclusion_masks(fractions, is_measurement)
    for subset in dict.fromkeys(tuple(np.flatnonzero(~mask)) for mask in exclusion_masks):
        if len(subset) < 2:
            continue
        indices = np.array(subset)
        span = _find_best_span(observed[:, indices], positions[indices], starts_at_first_column)
        indices = _refine_selection(observed, indices[span])
        skipped_count = indices[-1] - indices[0] + 1 - len(indices)
        score = score_sums(observed[:, indices].sum(axis=1)) - len(_SCORE_TOLERANCES) * skipped_count
        if score > best_score:
            best_indices = indices
            best_score = score
    return best_indices


def _generate_exclusion_masks(fractions: np.ndarray, is_measurement: np.ndarray) -> Iterator[np.ndarray]:
    """Yield heuristic masks of the columns that may lie inside a block without belonging to it."""
    column_count = fractions.shape[1]
    usage_rates = (fractions > 0).mean(axis=0)
    yield np.zeros(column_count, dtype=bool)
    yield is_measurement
    yield usage_rates > 0.8
    is_constant = _find_constant_columns(fractions)
    is_irrelevant = (usage_rates > 0.1) & ~is_constant & (_fit_sum_weights(fractions) < 0.15)
    yield is_irrelevant
    # Regression cannot distinguish a constant process setting from a constant ingredient. Only the total can.
    yield is_irrelevant | is_constant
    for column_index in np.flatnonzero(is_constant)[:_MAX_CONSTANT_COLUMNS]:
        yield is_irrelevant | (np.arange(column_count) == column_index)


def _find_constant_columns(fractions: np.ndarray) -> np.ndarray:
    maxima = np.fmax.reduce(fractions)
    return (maxima == np.fmin.reduce(fractions)) & (maxima > 0) & (np.isnan(fractions).mean(axis=0) < 0.5)


def _fit_sum_weights(fractions: np.ndarray) -> np.ndarray:
    """Solve `fractions @ weights = 1` by least absolute deviations. Columns outside the block get weights near 0."""
    weights = np.ones(fractions.shape[1])
    is_variable = ~_find_constant_columns(fractions)
    rows = fractions[:: fractions.size // (2 * _MAX_SCANNED_CELLS) + 1, is_variable]
    if not 1 < rows.shape[1] <= min(_MAX_REGRESSION_COLUMNS, len(rows)):
        return weights
    missing_mask = np.isnan(rows)
    rows = np.clip(np.nan_to_num(rows), -1e3, 1e3)
    is_incomplete = missing_mask[:, missing_mask.mean(axis=0) < 0.5].any(axis=1)
    prior_weights = np.where(is_incomplete, 0.02, 1.0)
    residuals = np.ones(len(rows))
    with suppress(np.linalg.LinAlgError):
        for _ in range(_REGRESSION_ITERATIONS):
            # Iteratively reweighted least squares. A row below the total may lack an amount, so it weighs less.
            asymmetry = np.where(residuals < 0, 0.2, 1)
            row_weights = prior_weights * asymmetry / np.maximum(np.abs(residuals), _SCORE_TOLERANCES[1])
            weighted_columns = rows.T * row_weights
            gram_matrix = weighted_columns @ rows + 1e-5 * np.eye(rows.shape[1])
            weights[is_variable] = np.linalg.solve(gram_matrix, weighted_columns.sum(axis=1))
            residuals = rows @ weights[is_variable] - 1
    return weights


def _find_best_span(fractions: np.ndarray, positions: np.ndarray, starts_at_first_column: bool) -> slice:
    """Return the best run of columns. A subsample locates it; all rows set its ends, which may be rare ingredients."""
    if starts_at_first_column:
        return slice(0, _find_best_length(fractions, positions))
    row_step = len(fractions) // int(np.clip(_MAX_SCANNED_CELLS // fractions.shape[1], 40, 300)) + 1
    start = _estimate_span_start(fractions[::row_step])
    end = start + _find_best_length(fractions[:, start:], positions[start:])
    start = end - _find_best_length(fractions[:, :end][:, ::-1], positions[:end][::-1])
    return slice(start, start + _find_best_length(fractions[:, start:], positions[start:]))


def _estimate_span_start(fractions: np.ndarray) -> int:
    """Return the first column of the best run.

    Cumulative sums are monotonic, so binary search finds, for every row and start, the ends at which the score changes.
    """
    column_count = fractions.shape[1]
    cumulative_sums = np.pad(np.cumsum(fractions, axis=1), ((0, 0), (1, 0)))
    thresholds = np.concatenate([1 - _SCORE_TOLERANCES, 1 + _SCORE_TOLERANCES, [1 + _MAX_EXCESS]])
    score_changes = np.where(thresholds < 1, 1.0, -1.0)
    # (rows, thresholds, starts)
    ends = np.array([np.searchsorted(row, thresholds[:, None] + row[: column_count - 1]) for row in cumulative_sums])
    best_scores = []
    for batch_start in range(0, column_count - 1, _START_BATCH_SIZE):
        starts = np.arange(batch_start, min(batch_start + _START_BATCH_SIZE, column_count - 1))
        lengths = ends[:, :, starts] - starts
        length_count = int(lengths.max()) + 2
        bins = (starts - batch_start) * length_count + lengths
        bin_weights = np.broadcast_to(score_changes[:, None], bins.shape)
        increments = np.bincount(bins.ravel(), bin_weights.ravel(), len(starts) * length_count)
        scores = increments.reshape(-1, length_count).cumsum(axis=1)  # (starts, lengths)
        is_valid = (np.arange(length_count) >= 2) & (np.arange(length_count) <= column_count - starts[:, None])
        best_scores.append(np.where(is_valid, scores, -np.inf).max(axis=1))
    return int(np.concatenate(best_scores).argmax())


def _find_best_length(fractions: np.ndarray, positions: np.ndarray) -> int:
    """Return the length, at least 2, of the best prefix. A tie extends it over adjacent table columns."""
    scores = score_sums(np.cumsum(fractions, axis=1))[1:]
    first_best = int(scores.argmax())
    is_adjacent = np.abs(positions[1:] - positions[first_best + 1]) == np.arange(len(scores)) - first_best
    return 2 + int(np.flatnonzero((scores == scores[first_best]) & is_adjacent)[-1])


def _refine_selection(fractions: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Greedily drop columns that move most of their rows off the total, and add skipped ones that cost no score."""
    span = fractions[:, indices[0] : indices[-1] + 1]
    is_selected = np.isin(np.arange(indices[0], indices[-1] + 1), indices)
    min_removal_gains = np.maximum((span > 0).sum(axis=0) / 2, 3 * len(_SCORE_TOLERANCES))
    for _ in range(min(len(is_selected), _MAX_REFINEMENT_STEPS)):
        sums = span @ is_selected
        score = score_sums(sums)
        gains = score_sums(sums[:, None] + np.where(is_selected, -span, span)) - score
        additions = np.flatnonzero(~is_selected & (gains >= 0))
        removals = np.flatnonzero(is_selected & (gains >= min_removal_gains))
        if len(removals) and is_selected.sum() > 2 and score + gains[removals].max() > 0:
            is_selected[removals[gains[removals].argmax()]] = False
        elif len(additions) and score > 0:
            is_selected[additions[gains[additions].argmax()]] = True
        else:
            break
    return indices[0] + np.flatnonzero(is_selected)
