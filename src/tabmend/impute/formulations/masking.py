"""A model of a table's missingness, and masking of observed cells according to it, for training and validation.

A missingness event is the set of cells that one unit lacks through one MissingnessType; the unit is a series for the
group-wide types, and otherwise a row. A unit's exposure is the number of ingredients that the type could affect in it.
Masking resamples the sizes of the table's events, and draws their ingredients by each one's relative rate.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tabmend.impute.formulations.compositions import ZERO_RESIDUAL, Compositions
from tabmend.impute.formulations.indexing import compute_dense_ranks, concatenate_ranges, enumerate_runs
from tabmend.impute.formulations.missingness_types import KNOWN_USED_TYPES, MissingnessType


class EventSizes(NamedTuple):
    """Numbers of ingredients, with one entry per missingness event."""

    missing_counts: np.ndarray
    exposures: np.ndarray


# Training includes the types that the table lacks, since a saved model may be applied to them.
_EXTRA_TYPE_WEIGHT = 0.04
_EXTRA_TYPE_WEIGHT_IF_COMPLETE = 0.3
_DEFAULT_AMOUNT_SIZES = EventSizes(missing_counts=np.array([1, 2, 3, 6]), exposures=np.full(4, 6))
_DEFAULT_EVENT_SIZES = {
    MissingnessType.CELLS: EventSizes(missing_counts=np.array([1]), exposures=np.array([20])),
    MissingnessType.ROW_AMOUNTS: _DEFAULT_AMOUNT_SIZES,
    MissingnessType.GROUP_COLUMNS: EventSizes(missing_counts=np.array([1]), exposures=np.array([4])),
    MissingnessType.GROUP_AMOUNTS: _DEFAULT_AMOUNT_SIZES,
}
_DEFAULT_AUTOENCODER_RATE = 0.12
# Only rows that a type does not already affect are masked with it, if they are at least this fraction of the table.
_MIN_UNAFFECTED_FRACTION = 0.25
# For CELLS: a lower rate seldom masks a used ingredient of a training row, and a higher one leaves too little input.
_MIN_TRAINING_RATE = 0.08
_MAX_TRAINING_RATE = 0.2
# In a row that already has missing cells, a masked cell is as hard as those only if few others are masked with it.
_MAX_ADDITIONAL_VALIDATION_RATE = 0.02


@dataclass(frozen=True, eq=False)
class MaskedCompositions:
    """Copies of rows with additional missing cells. Each series is one masked event, and its rows are contiguous."""

    compositions: Compositions
    source_rows: np.ndarray  # the row that each is a copy of
    true_fractions: np.ndarray  # for each stored cell: its fraction if it was masked, else NaN

    @classmethod
    def concatenate(cls, blocks: list[MaskedCompositions]) -> MaskedCompositions:
        renumbered = []
        series_offset = 0
        for block in blocks:
            series = compute_dense_ranks(block.compositions.series) + series_offset
            renumbered.append(replace(block.compositions, series=series))
            series_offset += len(block.compositions)
        return cls(
            compositions=Compositions.concatenate(renumbered),
            source_rows=np.concatenate([block.source_rows for block in blocks]),
            true_fractions=np.concatenate([block.true_fractions for block in blocks]),
        )

    @property
    def y_true(self) -> np.ndarray:
        """For each missing cell: its fraction if it was masked, else NaN."""
        return self.true_fractions[self.compositions.missing_mask]

    def select_rows(self, rows: np.ndarray) -> MaskedCompositions:
        true_fractions = self.true_fractions[self.compositions.get_cell_indices(rows)]
        return MaskedCompositions(self.compositions.select_rows(rows), self.source_rows[rows], true_fractions)


@dataclass(frozen=True, eq=False)
class MissingnessModel:
    event_sizes: dict[MissingnessType, EventSizes]  # only the types that occur
    affected_row_counts: np.ndarray  # by type: the number of rows that it leaves with a residual total
    # By `MissingnessType.implies_use`: each ingredient's missing rate, relative to the table's.
    relative_rates: dict[bool, np.ndarray]
    has_cells_for_unused: bool  # False in long form, where an unused ingredient has no cell that could be missing

    @classmethod
    def fit(cls, compositions: Compositions, mask: np.ndarray, has_cells_for_unused: bool = True) -> MissingnessModel:
        """Fit to the missing cells in `mask`, which must be annotated with their types."""
        ingredient_count = compositions.ingredient_count
        event_sizes = {}
        affected_row_counts = np.zeros(len(MissingnessType))
        counts_by_use = {False: np.zeros(ingredient_count), True: np.zeros(ingredient_count)}
        for missingness_type in MissingnessType:
            type_mask = mask & (compositions.missingness_types == missingness_type)
            if not type_mask.any():
                continue
            units = _get_units(compositions, missingness_type.is_group_wide)
            pair_units, pair_columns = _find_distinct_pairs(compositions, units, type_mask)
            affected_units, missing_counts = np.unique(pair_units, return_counts=True)
            if not missingness_type.is_group_wide:
                # A bounded cell prevents subtraction in its row, as a further missing cell would.
                bounded_counts = compositions.count_per_row(compositions.missing_mask & ~mask)
                missing_counts += np.maximum(bounded_counts[affected_units] - round(bounded_counts.mean()), 0)
            exposures = _compute_exposures(compositions, units, missingness_type)
            event_sizes[missingness_type] = EventSizes(missing_counts, exposures[affected_units])
            is_affected = (compositions.count_per_row(type_mask) > 0) & (compositions.residual_totals > ZERO_RESIDUAL)
            affected_row_counts[missingness_type] = is_affected.sum() + 0.1
            counts_by_use[missingness_type.implies_use] += np.bincount(pair_columns, minlength=ingredient_count)

        units = _get_units(compositions, MissingnessType.GROUP_AMOUNTS in event_sizes)
        _, used_columns = _find_distinct_pairs(compositions, units, _get_used_mask(compositions))
        usage_counts = np.bincount(used_columns, minlength=ingredient_count)
        relative_rates = {
            False: _estimate_relative_rates(counts_by_use[False], np.ones(ingredient_count)),
            True: _estimate_relative_rates(counts_by_use[True], usage_counts + 1e-9),
        }
        return cls(event_sizes, affected_row_counts, relative_rates, has_cells_for_unused)

    @cached_property
    def type_probabilities(self) -> np.ndarray:
        """The relative frequency of each type. A table without missing values is assumed to lack single cells."""
        if not self.event_sizes:
            default_type = MissingnessType.CELLS if self.has_cells_for_unused else MissingnessType.ROW_AMOUNTS
            return np.eye(len(MissingnessType))[default_type]
        return self.affected_row_counts / self.affected_row_counts.sum()

    @property
    def is_group_wide(self) -> bool:
        return any(missingness_type.is_group_wide for missingness_type in self.event_sizes)

    @property
    def has_known_used_cells(self) -> bool:
        return any(missingness_type.implies_use for missingness_type in self.event_sizes)

    def sample_masking_rates(self, row_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return for each row the rate at which to mask its amounts, and whether they then are known-used."""
        row_types = rng.choice(len(MissingnessType), row_count, p=self.type_probabilities)
        rates = np.full(row_count, _DEFAULT_AUTOENCODER_RATE)
        for missingness_type, sizes in self.event_sizes.items():
            if missingness_type is not MissingnessType.CELLS:
                has_type = row_types == missingness_type
                events = rng.integers(len(sizes.exposures), size=has_type.sum())
                rates[has_type] = sizes.missing_counts[events] / sizes.exposures[events]
        return rates, np.isin(row_types, KNOWN_USED_TYPES)

    def mask_for_training(
        self, compositions: Compositions, row_count: int, rng: np.random.Generator
    ) -> MaskedCompositions:
        """Return about `row_count` copies of rows in which masking leaves a residual total."""
        holds_out_groups = compositions.holdout_unit_count < len(compositions)
        is_possible = [
            (holds_out_groups or not candidate.is_group_wide) and (self.has_cells_for_unused or candidate.implies_use)
            for candidate in MissingnessType
        ]
        extra_weight = _EXTRA_TYPE_WEIGHT if self.event_sizes else _EXTRA_TYPE_WEIGHT_IF_COMPLETE
        weights = self.type_probabilities + np.multiply(is_possible, extra_weight)
        row_mask = np.ones(len(compositions), dtype=bool)
        return self._mask_all_types(compositions, row_mask, row_count * weights / weights.sum(), rng, is_training=True)

    def mask_for_validation(
        self, compositions: Compositions, test_mask: np.ndarray, row_count: float, rng: np.random.Generator
    ) -> MaskedCompositions:
        """Return about `row_count` copies of the rows in `test_mask`. Rare types are oversampled, to be scorable."""
        weights = np.sqrt(self.type_probabilities)
        row_counts = row_count * weights / weights.sum()
        return self._mask_all_types(compositions, test_mask, row_counts, rng, is_training=False)

    def _mask_all_types(
        self,
        compositions: Compositions,
        row_mask: np.ndarray,
        row_counts: np.ndarray,
        rng: np.random.Generator,
        is_training: bool,
    ) -> MaskedCompositions:
        blocks = [
            self._mask_type(missingness_type, compositions, row_mask, row_count, rng, is_training)
            for missingness_type, row_count in zip(MissingnessType, row_counts, strict=True)
            if row_count
        ]
        return MaskedCompositions.concatenate(blocks)

    def _mask_type(
        self,
        missingness_type: MissingnessType,
        compositions: Compositions,
        row_mask: np.ndarray,
        row_count: float,
        rng: np.random.Generator,
        is_training: bool,
    ) -> MaskedCompositions:
        row_mask = row_mask & (compositions.used_counts > 0)
        is_unaffected = ~compositions.in_series
        if not missingness_type.is_group_wide:
            type_mask = compositions.missing_mask & (compositions.missingness_types == missingness_type)
            is_unaffected &= compositions.count_per_row(type_mask) == 0
        uses_affected_rows = is_unaffected.mean() < _MIN_UNAFFECTED_FRACTION
        rows = np.flatnonzero(row_mask if uses_affected_rows else row_mask & is_unaffected)
        sizes = self.event_sizes.get(missingness_type, _DEFAULT_EVENT_SIZES[missingness_type])
        uses_training_rates = is_training and missingness_type is MissingnessType.CELLS
        if uses_training_rates and len(rows):
            # Compensate for the copies in which only zeros are masked, which are dropped below.
            rate = np.clip(sizes.missing_counts.sum() / sizes.exposures.sum(), _MIN_TRAINING_RATE, _MAX_TRAINING_RATE)
            row_count /= np.mean(1 - (1 - rate) ** compositions.used_counts[rows])

        units = _get_units(compositions, missingness_type.is_group_wide)
        source_rows, series = _sample_units(rows, units, row_count, rng)
        copies = replace(compositions.select_rows(source_rows), series=series)
        exposures = _compute_exposures(copies, series, missingness_type)
        expected_counts = _sample_event_sizes(sizes, exposures, rng)
        if uses_training_rates:
            max_counts = _MAX_TRAINING_RATE * exposures if uses_affected_rows else None
            expected_counts = np.clip(expected_counts, _MIN_TRAINING_RATE * exposures, max_counts)
        elif uses_affected_rows and not is_training:
            expected_counts = np.minimum(expected_counts, _MAX_ADDITIONAL_VALIDATION_RATE * exposures)
        # Stochastic rounding preserves the expected count.
        masked_counts = np.maximum(np.floor(expected_counts + rng.random(len(expected_counts))), 1).astype(int)

        sample_cells = _sample_amounts if missingness_type.implies_use else _sample_columns
        relative_rates = self.relative_rates[missingness_type.implies_use]
        masked_rows, masked_columns = sample_cells(copies, masked_counts, relative_rates, rng)
        masked = _mask_cells(copies, source_rows, masked_rows, masked_columns, missingness_type)
        if missingness_type.is_group_wide or not is_training:
            return masked
        return masked.select_rows(np.flatnonzero(masked.compositions.residual_totals > ZERO_RESIDUAL))


def _get_units(compositions: Compositions, is_group_wide: bool) -> np.ndarray:
    return compositions.series if is_group_wide else np.arange(len(compositions))


def _get_used_mask(compositions: Compositions) -> np.ndarray:
    return ~compositions.missing_mask | compositions.known_used_mask


def _find_distinct_pairs(
    compositions: Compositions, units: np.ndarray, mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted, distinct pairs of a unit and a column among the stored cells in `mask`, as two arrays."""
    return np.divmod(np.unique(compositions.encode_cell_keys(units)[mask]), compositions.ingredient_count)


def _compute_exposures(compositions: Compositions, units: np.ndarray, missingness_type: MissingnessType) -> np.ndarray:
    unit_count = units.max(initial=-1) + 1
    if not missingness_type.implies_use:
        return np.full(unit_count, compositions.ingredient_count)
    pair_units, _ = _find_distinct_pairs(compositions, units, _get_used_mask(compositions))
    return np.bincount(pair_units, minlength=unit_count)


def _estimate_relative_rates(counts: np.ndarray, exposures: np.ndarray) -> np.ndarray:
    """Return posterior means under a gamma-Poisson model, whose prior variance is the counts' overdispersion."""
    expected_counts = exposures * (counts.sum() + 1e-9) / exposures.sum()
    excess_squares = np.sum((counts - expected_counts) ** 2) - 1.5 * counts.sum()
    prior_variance = excess_squares / (np.sum(expected_counts**2) + 1e-9)
    prior_shape = 1 / np.clip(prior_variance, 1e-3, 20)
    return (counts + prior_shape) / (expected_counts + prior_shape)


def _sample_units(
    rows: np.ndarray, units: np.ndarray, row_count: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Cycle through the units of `rows` in random order. Return about `row_count` rows, and their copy indices."""
    rows = rows[np.argsort(units[rows], kind="stable")]
    _, starts, lengths = np.unique(units[rows], return_index=True, return_counts=True)
    copy_count = int(np.ceil(row_count * len(starts) / max(len(rows), 1)))
    sampled = np.resize(rng.permutation(len(starts)), copy_count)
    copy_indices = np.repeat(np.arange(copy_count), lengths[sampled])
    return rows[concatenate_ranges(starts[sampled], lengths[sampled])], copy_indices


def _sample_event_sizes(sizes: EventSizes, exposures: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each of `exposures` times the missing rate of a random event with a similar exposure."""
    event_count = len(sizes.exposures)
    order = np.lexsort((rng.random(event_count), sizes.exposures))
    sorted_exposures = sizes.exposures[order]
    margin = event_count // 8 + 1
    starts = np.maximum(np.searchsorted(sorted_exposures, exposures, "left") - margin, 0)
    stops = np.minimum(np.searchsorted(sorted_exposures, exposures, "right") + margin, event_count)
    events = order[rng.integers(starts, stops)]
    return exposures * sizes.missing_counts[events] / sizes.exposures[events]


def _sample_amounts(
    copies: Compositions, counts: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw `counts` used ingredients of each series without replacement; return their observed rows and columns."""
    series, columns = _find_distinct_pairs(copies, copies.series, ~copies.missing_mask)
    order = np.lexsort((rng.exponential(size=len(series)) / weights[columns], series))
    sampled = order[enumerate_runs(series) < counts[series]]
    sampled_keys = series[sampled] * copies.ingredient_count + columns[sampled]
    mask = np.isin(copies.encode_cell_keys(copies.series), sampled_keys) & ~copies.missing_mask
    return copies.cell_rows[mask], copies.cell_columns[mask]


def _sample_columns(
    copies: Compositions, counts: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw about `counts` columns for each series, and return the rows and columns of all their cells."""
    # Sampling with replacement needs no random number per zero of a wide table. Extra draws offset the duplicates.
    column_count = copies.ingredient_count
    draw_counts = np.where(counts > 1, -column_count * np.log1p(-np.minimum(counts / column_count, 0.9999)) - 0.5, 1)
    series = np.repeat(np.arange(len(counts)), np.round(draw_counts).astype(int))
    columns = rng.choice(column_count, len(series), p=weights / weights.sum())
    is_sampled = sparse.csr_array((np.ones(len(series), dtype=bool), (series, columns)), (len(counts), column_count))
    return is_sampled[copies.series].nonzero()


def _mask_cells(
    copies: Compositions,
    source_rows: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    missingness_type: MissingnessType,
) -> MaskedCompositions:
    """Make the cells (`rows`, `columns`) missing. They may be zeros, which `copies` does not store."""
    column_count = copies.ingredient_count
    stored_keys = copies.encode_cell_keys(np.arange(len(copies)))
    keys, positions = np.unique(np.concatenate([stored_keys, rows * column_count + columns]), return_inverse=True)
    stored_cells, masked_cells = np.split(positions, [len(stored_keys)])

    def expand_to_keys(stored_values: np.ndarray) -> np.ndarray:
        values = np.zeros(len(keys), stored_values.dtype)
        values[stored_cells] = stored_values
        return values

    fractions = expand_to_keys(copies.fractions.data.astype(float, copy=False))
    masked_cells = masked_cells[~np.isnan(fractions[masked_cells])]
    true_fractions = np.full(len(keys), np.nan)
    true_fractions[masked_cells] = fractions[masked_cells]
    fractions[masked_cells] = np.nan
    known_used_mask = expand_to_keys(copies.known_used_mask)
    known_used_mask[masked_cells] = missingness_type.implies_use
    group_wide_mask = expand_to_keys(copies.group_wide_mask)
    group_wide_mask[masked_cells] = missingness_type.is_group_wide
    row_offsets = np.searchsorted(keys, np.arange(len(copies) + 1) * column_count)
    matrix = sparse.csr_array((fractions, keys % column_count, row_offsets), copies.fractions.shape)
    masked = replace(copies, fractions=matrix, known_used_mask=known_used_mask, group_wide_mask=group_wide_mask)
    return MaskedCompositions(masked, source_rows, true_fractions)
