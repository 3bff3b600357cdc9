"""Point estimates, prediction intervals and random draws from a ColumnModel's predictive distributions."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tabmend.impute.columns.calibration import ColumnCalibration
from tabmend.impute.columns.encoded_table import EncodedTable
from tabmend.impute.columns.estimates import CellEstimates
from tabmend.impute.columns.group_effects import GroupOffsets
from tabmend.impute.columns.missing_cells import MissingCells
from tabmend.impute.columns.model import ColumnModel
from tabmend.impute.columns.ranges import summarize_quantiles
from tabmend.impute.columns.support import SupportRange
from tabmend.impute.columns.transforms import ColumnTransforms
from tabmend.stats.score_interval import INTERVAL_QUANTILES

_CELL_BATCH_SIZE = 50_000
_MAX_DRAW_STEPS = 12
_MAX_BINARY_PROBABILITY = 0.99
_POINT_MASS_SPAN = 3  # a value that spans this many steps between a column's quantiles is a point mass
_BISECTION_STEPS = 12


@dataclass(frozen=True)
class CellPredictor:
    """Tables, ranges and results are all on the model's scale (see `ColumnTransforms`)."""

    model: ColumnModel
    group_wide_calibration: ColumnCalibration | None  # replaces the model's, for cells that a whole group lacks
    transforms: ColumnTransforms
    group_constant_indices: list[int]
    support_ranges: list[SupportRange]
    offsets: GroupOffsets

    def predict(
        self, table: EncodedTable, missing: MissingCells, rng: np.random.Generator | None = None
    ) -> CellEstimates:
        """Return an estimate for each cell. With `rng`, its value is drawn from the cell's marginal distribution."""
        estimates = CellEstimates.create_empty(len(missing))
        # Censored cells are predicted separately, so that their placeholders inform the other cells.
        for cell_mask in (~missing.is_extrapolated & ~missing.is_censored, missing.is_censored):
            if cell_mask.any():
                cells = missing.select_cells(cell_mask)
                masked_table = table.replace_cells(cells.row_indices, cells.column_indices)
                estimates.assign_cells(cell_mask, self._predict_by_missingness_type(masked_table, cells, rng))
        for support_range in self.support_ranges:
            cell_mask = missing.is_extrapolated & (missing.column_indices == support_range.column_index)
            if cell_mask.any():
                cells = missing.select_cells(cell_mask)
                clipped_table = support_range.clip_table(table)
                estimates.assign_cells(cell_mask, self._predict_by_missingness_type(clipped_table, cells, rng))
        self._unify_group_constants(estimates, missing, is_draw=rng is not None)
        return estimates

    def draw_values(self, table: EncodedTable, missing: MissingCells, rng: np.random.Generator) -> np.ndarray:
        """Draw each row's cells sequentially in random order, so that each is conditioned on the earlier draws."""
        row_indices = missing.row_indices
        positions_in_row = np.arange(len(missing)) - np.searchsorted(row_indices, row_indices)
        steps = np.empty(len(missing), dtype=int)
        steps[np.lexsort((rng.random(len(missing)), row_indices))] = positions_in_row
        # Group constants are drawn first and in one step, because all rows of a group must get the same value.
        steps = np.where(np.isin(missing.column_indices, self.group_constant_indices), -1, steps % _MAX_DRAW_STEPS)
        predictor = replace(self, model=self.model.sample_posterior(rng))
        values = np.empty(len(missing))
        for step in np.unique(steps):
            cell_indices = np.flatnonzero(steps == step)
            cells = missing.select_cells(cell_indices)
            values[cell_indices] = predictor.predict(table, cells, rng).values
            table = table.replace_cells(cells.row_indices, cells.column_indices, values[cell_indices])
        return values

    def _predict_by_missingness_type(
        self, table: EncodedTable, missing: MissingCells, rng: np.random.Generator | None
    ) -> CellEstimates:
        """Predict the single cells and the group-wide cells, each with their own calibration."""
        estimates = CellEstimates.create_empty(len(missing))
        group_wide_model = replace(self.model, calibration=self.group_wide_calibration or self.model.calibration)
        for cell_mask, model in ((~missing.is_group_wide, self.model), (missing.is_group_wide, group_wide_model)):
            if cell_mask.any():
                cells = missing.select_cells(cell_mask)
                estimates.assign_cells(cell_mask, self._predict_with_model(model, table, cells, rng))
        return estimates

    def _predict_with_model(
        self, model: ColumnModel, table: EncodedTable, missing: MissingCells, rng: np.random.Generator | None
    ) -> CellEstimates:
        predictions = model.predict(
            table, missing.row_indices, missing.column_indices, rng, self.offsets, missing.groups
        )
        is_numeric = missing.column_indices < table.numeric_count
        estimates = CellEstimates.from_values(predictions.values)
        estimates.probability[~is_numeric] = predictions.uncertainties[~is_numeric]
        for batch in np.array_split(np.flatnonzero(is_numeric), is_numeric.sum() // _CELL_BATCH_SIZE + 1):
            numeric_estimates = _estimate_numbers(
                model, missing.select_cells(batch), predictions.values[batch], predictions.uncertainties[batch], rng
            )
            estimates.assign_cells(batch, numeric_estimates)
        if rng is None:
            is_binary = self.transforms.is_binary[missing.column_indices] & ~missing.is_censored
            lower_levels, upper_levels = self.transforms.ordinal_levels[missing.column_indices[is_binary], :2].T
            estimates.assign_cells(is_binary, _estimate_binary(estimates.values[is_binary], lower_levels, upper_levels))
        return estimates

    def _unify_group_constants(self, estimates: CellEstimates, missing: MissingCells, is_draw: bool) -> None:
        """Copy one estimate to all rows of a group in each group-constant column.

        It is the most probable category, or the number nearest to the group's mean. Among draws it is the first.
        """
        is_constant = np.isin(missing.column_indices, self.group_constant_indices)
        cell_indices = np.flatnonzero(is_constant & ~missing.is_censored)
        if not len(cell_indices):
            return
        column_count = len(self.transforms.asinh_scales)
        keys = missing.groups[cell_indices] * column_count + missing.column_indices[cell_indices]
        if is_draw:
            priorities = pd.Series(np.zeros(len(cell_indices)))
        else:
            values = pd.Series(estimates.values[cell_indices])
            deviations = (values - values.groupby(keys).transform("mean")).abs()
            priorities = pd.Series(estimates.probability[cell_indices]).fillna(-deviations)
        selected_indices = cell_indices[priorities.groupby(keys).transform("idxmax").to_numpy(int)]
        estimates.assign_cells(cell_indices, estimates.select_cells(selected_indices))


def _estimate_numbers(
    model: ColumnModel, missing: MissingCells, z_means: np.ndarray, z_stds: np.ndarray, rng: np.random.Generator | None
) -> CellEstimates:
    """Return the estimates of numeric cells within their ranges, from predictions that are given as z-scores."""
    column_indices = missing.column_indices
    standardizer = model.scaler.standardizer
    means = standardizer.inverse_transform(z_means, column_indices)
    quantiles = model.compute_quantiles(z_means, z_stds, column_indices)
    estimates = summarize_quantiles(means, quantiles, missing.ranges, missing.is_censored, rng)
    if rng is not None:
        # A continuous distribution cannot reproduce point masses, so such columns are drawn from their own quantiles.
        marginals = model.scaler.quantiles[column_indices]
        has_point_mass = (marginals[:, _POINT_MASS_SPAN:] == marginals[:, :-_POINT_MASS_SPAN]).any(axis=1)
        is_discrete = has_point_mass & ~missing.is_censored
        z_draws = _sample_tilted_marginals(marginals[is_discrete], z_means[is_discrete], z_stds[is_discrete], rng)
        estimates.values[is_discrete] = standardizer.inverse_transform(z_draws, column_indices[is_discrete])
    return estimates.map_values(lambda values: np.clip(values, *missing.ranges))


def _estimate_binary(means: np.ndarray, lower_levels: np.ndarray, upper_levels: np.ndarray) -> CellEstimates:
    """Return `means` with the probability of the more probable level and the interval of a Bernoulli distribution."""
    upper_probability = np.clip(
        (means - lower_levels) / (upper_levels - lower_levels), 1 - _MAX_BINARY_PROBABILITY, _MAX_BINARY_PROBABILITY
    )
    low_quantile, high_quantile = INTERVAL_QUANTILES
    return CellEstimates(
        values=means,
        probability=np.maximum(upper_probability, 1 - upper_probability),
        low=np.where(upper_probability > 1 - low_quantile, upper_levels, lower_levels),
        high=np.where(upper_probability > 1 - high_quantile, upper_levels, lower_levels),
    )


def _sample_tilted_marginals(
    marginals: np.ndarray, means: np.ndarray, stds: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw one of each cell's `marginals` (cells, quantiles), which like `means` and `stds` are z-scores.

    A Gaussian kernel narrows the marginal distribution to `stds`, and exponential tilting moves its mean to `means`.
    The tilt is found by bisection.
    """
    log_kernel = -0.5 * np.maximum(stds[:, None] ** -2 - 1, 0) * (marginals - means[:, None]) ** 2
    max_tilt = 20 / np.minimum(stds, 1)
    min_tilt = -max_tilt
    for _ in range(_BISECTION_STEPS):
        tilt = (min_tilt + max_tilt) / 2
        log_weights = log_kernel + tilt[:, None] * marginals
        weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
        is_too_low = np.sum(weights * marginals, axis=1) < means * weights.sum(axis=1)
        min_tilt = np.where(is_too_low, tilt, min_tilt)
        max_tilt = np.where(is_too_low, max_tilt, tilt)
    drawn_indices = (weights / rng.standard_exponential(marginals.shape)).argmax(axis=1)
    return marginals[np.arange(len(marginals)), drawn_indices]
