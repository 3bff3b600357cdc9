"""Training and prediction for one ensemble member: cross-fitted autoencoders, followed by a fraction network."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch

from tabmend.core.jobs import map_jobs
from tabmend.core.progress import track_progress
from tabmend.impute.formulations.autoencoder import CrossFittedAutoencoders
from tabmend.impute.formulations.compositions import Compositions
from tabmend.impute.formulations.distributions import ProportionDistributions
from tabmend.impute.formulations.features import NetworkInputs, build_network_inputs, concatenate_inputs
from tabmend.impute.formulations.fraction_network import FractionNetwork, NetworkOutputs, find_series_starts
from tabmend.impute.formulations.masking import MissingnessModel
from tabmend.impute.formulations.neighbors import CompositionIndex
from tabmend.impute.formulations.series_features import compute_series_features
from tabmend.impute.options import ComputeOptions
from tabmend.nn.devices import CPU, limit_threads_for_step, limit_torch_threads, seed_torch, select_device
from tabmend.nn.training import TrainingSchedule
from tabmend.persistence.binding import NOT_STORED, stored_as
from tabmend.persistence.weights import Weights, load_weights

_ROW_BATCH_SIZE = 512
_MIN_CANDIDATE_COUNT = 8
_MAX_AUTOENCODER_STEPS = 4000
_MIN_FINETUNING_STEPS = 10
_MAX_FINETUNING_STEPS = 1200
_SMALL_TABLE_STEPS_PER_ROW = 0.6
_MAX_SMALL_TABLE_STEPS = 60
_MASKED_ROWS_PER_STEP = 60
_MAX_MASKED_ROWS = 45_000


@stored_as("composition_networks")
@dataclass(eq=False)
class CompositionNetworks:
    shape: dict[str, int]  # the numbers of "ingredients", of covariates ("context") and of "hidden" units
    candidate_count: int  # per row in training; prediction uses twice as many
    autoencoders: CrossFittedAutoencoders
    fraction_network: FractionNetwork
    loss_curves: dict[str, list[float]] = field(default_factory=dict, metadata=NOT_STORED)

    @classmethod
    def _initialize(cls, shape: dict[str, int], candidate_count: int, seed: int) -> CompositionNetworks:
        with seed_torch(seed, CPU):
            autoencoders = CrossFittedAutoencoders(shape["ingredients"], shape["context"], shape["hidden"])
            return cls(shape, candidate_count, autoencoders, FractionNetwork(shape["context"]))

    @classmethod
    def from_stored_fields(
        cls, shape: dict[str, int], candidate_count: int, autoencoders: Weights, fraction_network: Weights
    ) -> CompositionNetworks:
        networks = cls._initialize(shape, candidate_count, seed=0)
        load_weights(networks.autoencoders, autoencoders)
        load_weights(networks.fraction_network, fraction_network)
        return networks

    @classmethod
    def fit(
        cls,
        index: CompositionIndex,
        missingness: MissingnessModel,
        step_factor: float,
        rng: np.random.Generator,
        compute_options: ComputeOptions,
    ) -> CompositionNetworks:
        """Train the autoencoders and fine-tune the fraction network. `step_factor` (up to 1) scales the steps."""
        compositions = index.compositions
        networks = cls.fit_autoencoders(compositions, missingness, step_factor, rng, compute_options)
        networks.fraction_network.load_pretrained_weights()
        step_count = int(step_factor * _count_finetuning_steps(compositions, missingness))
        if step_count < _MIN_FINETUNING_STEPS:
            return networks
        candidate_count = networks.candidate_count
        known_used_counts = compositions.count_per_row(compositions.known_used_mask)
        if known_used_counts.any():
            candidate_count = max(candidate_count, int(np.quantile(known_used_counts[known_used_counts > 0], 0.95)))
        row_count = min(_MASKED_ROWS_PER_STEP * step_count, _MAX_MASKED_ROWS)
        with limit_torch_threads(1):  # the search has its own threads, and the fraction network is too small for more
            inputs, y_true = networks.build_training_set(index, missingness, row_count, candidate_count, rng)
            schedule = TrainingSchedule(step_count, 2e-3)
            networks.loss_curves["fraction network"] = networks.fraction_network.fit(inputs, y_true, schedule, rng)
        return networks

    @classmethod
    def fit_autoencoders(
        cls,
        compositions: Compositions,
        missingness: MissingnessModel,
        step_factor: float,
        rng: np.random.Generator,
        compute_options: ComputeOptions,
    ) -> CompositionNetworks:
        """Return networks whose autoencoders are trained, and whose fraction network has random weights."""
        ingredient_count = compositions.ingredient_count
        amount_count = int(compositions.used_counts.sum())
        shape = {
            "ingredients": ingredient_count,
            "context": compositions.covariates.shape[1],
            "hidden": 128 if amount_count < 50_000 else 256,
        }
        candidate_count = max(_MIN_CANDIDATE_COUNT, 0.8 * np.quantile(compositions.used_counts, 0.95))
        networks = cls._initialize(shape, int(min(candidate_count, ingredient_count)), int(rng.integers(2**62)))

        # Steps are cheap for a table with few ingredients, so it gets more of them.
        min_step_count = min(50_000 / ingredient_count, 450)
        full_step_count = min(
            np.clip(4 * amount_count**0.5, min_step_count, _MAX_AUTOENCODER_STEPS), 100 + amount_count
        )
        step_count = int(step_factor * full_step_count)
        autoencoders = networks.autoencoders
        with limit_threads_for_step(autoencoders.flops_per_step):
            autoencoders.to(select_device(compute_options.device, full_step_count * autoencoders.flops_per_step))
            networks.loss_curves["autoencoder"] = autoencoders.fit(compositions, missingness, step_count, rng)
            autoencoders.cpu()
        return networks

    def build_training_set(
        self,
        index: CompositionIndex,
        missingness: MissingnessModel,
        row_count: int,
        candidate_count: int,
        rng: np.random.Generator,
    ) -> tuple[NetworkInputs[np.ndarray], np.ndarray]:
        """Return the inputs for about `row_count` masked rows, and each candidate's true proportion or NaN.

        A row's originally missing cells remain candidates, without a target. The network cannot distinguish them from
        masked cells, so what it learns applies to both. Rows that do not reach their total teach it not to enforce it.
        """
        masked = missingness.mask_for_training(index.compositions, row_count, rng)
        batches = list(self._iter_inputs(masked.compositions, masked.source_rows, index, candidate_count))
        rows = np.concatenate([batch_rows for batch_rows, _ in batches])
        inputs = concatenate_inputs([batch_inputs for _, batch_inputs in batches])
        is_candidate = inputs.candidate_columns >= 0
        cells = masked.compositions.get_missing_indices(rows[:, None], inputs.candidate_columns) * is_candidate
        proportions = np.minimum(masked.y_true[cells] / inputs.residual_totals[:, None], 1)
        return inputs, np.where(is_candidate, proportions, np.nan).astype(np.float32)

    def _iter_inputs(
        self, compositions: Compositions, self_indices: np.ndarray, index: CompositionIndex, candidate_count: int
    ) -> Iterator[tuple[np.ndarray, NetworkInputs[np.ndarray]]]:
        """Yield the row indices and the network inputs of each batch of open rows."""
        batches = _split_into_batches(compositions)
        series_features = compute_series_features(compositions)
        missing_index_by_cell = np.cumsum(compositions.missing_mask) - 1

        def build_batch_inputs(rows: np.ndarray) -> NetworkInputs[np.ndarray]:
            cells = compositions.get_cell_indices(rows)
            features = series_features[missing_index_by_cell[cells[compositions.missing_mask[cells]]]]
            queries = compositions.select_rows(rows)
            return build_network_inputs(
                queries, self_indices[rows], features, self.autoencoders, index, candidate_count
            )

        with track_progress("Finding neighbors", len(batches)) as advance:
            for rows, inputs in zip(batches, map_jobs(build_batch_inputs, batches, use_threads=True), strict=True):
                advance(1)
                yield rows, inputs

    @limit_torch_threads(1)
    def predict(
        self, compositions: Compositions, self_indices: np.ndarray, index: CompositionIndex
    ) -> ProportionDistributions:
        """Return the distribution of each missing cell. Cells that are not candidates get the prior."""
        distributions = ProportionDistributions.from_prior(compositions.is_missing_cell_used)
        max_known_used_count = int(compositions.count_per_row(compositions.known_used_mask).max(initial=0))
        candidate_count = max(2 * self.candidate_count, max_known_used_count)
        for rows, inputs in self._iter_inputs(compositions, self_indices, index, candidate_count):
            with torch.no_grad():
                outputs: NetworkOutputs = self.fraction_network(NetworkInputs(*map(torch.from_numpy, inputs)))
            is_candidate = inputs.candidate_columns >= 0
            cells = compositions.get_missing_indices(rows[:, None], inputs.candidate_columns)[is_candidate]
            distributions.mean[cells] = outputs.mean.numpy()[is_candidate]
            distributions.use_probability[cells] = outputs.use_logits.sigmoid().numpy()[is_candidate]
            distributions.full_probability[cells] = outputs.full_logits.sigmoid().numpy()[is_candidate]
            distributions.location[cells] = outputs.location.numpy()[is_candidate]
            distributions.scale[cells] = outputs.scale.numpy()[is_candidate]
        return distributions


def _count_finetuning_steps(compositions: Compositions, missingness: MissingnessModel) -> float:
    """Return a step count that follows the number of independent missingness events."""
    sample_size = compositions.holdout_unit_count if missingness.is_group_wide else len(compositions) / 3
    step_count = min(sample_size / 3, 4 * sample_size**0.5, _MAX_FINETUNING_STEPS)
    if missingness.is_group_wide:  # a few dozen groups would be overfitted
        return step_count
    # Each row can be masked in many ways, so even a small table supports fine-tuning.
    return max(step_count, min(_SMALL_TABLE_STEPS_PER_ROW * len(compositions), _MAX_SMALL_TABLE_STEPS))


def _split_into_batches(compositions: Compositions) -> list[np.ndarray]:
    """Return the indices of the open rows, in batches of about `_ROW_BATCH_SIZE` that split no series."""
    if not len(compositions.open_rows):
        return []
    series = np.where(compositions.in_series, compositions.series, -1)
    rows = compositions.open_rows[np.argsort(series[compositions.open_rows], kind="stable")]
    starts = find_series_starts(series[rows])
    return np.split(rows, starts[np.flatnonzero(np.diff(starts // _ROW_BATCH_SIZE)) + 1])
