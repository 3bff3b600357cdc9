"""The fraction network, which distributes a row's residual total over its candidate cells.

It is a permutation-equivariant set model, whose weights are shared by all ingredients:

1. Multi-head attention over the neighbors gives weighted statistics of each candidate's amount.
2. An MLP combines these with the cell features, and estimates each candidate independently.
3. `SeriesLayer` couples the rows of a series.
4. A pooling layer shows each candidate the other candidates of its row.
5. A softmax over the candidates and one extra class, the unassigned remainder, gives the expected proportions.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import Tensor, nn
from torch.nn import functional

from tabmend.impute.formulations.distributions import FULL_PROPORTION
from tabmend.impute.formulations.features import (
    CELL_FEATURE_COUNT,
    DISTANCE_FEATURE_COUNT,
    LOG_MAX_RATIO_INDEX,
    PAIR_FEATURE_COUNT,
    RELATIVE_DISTANCE_INDEX,
    NetworkInputs,
)
from tabmend.impute.formulations.indexing import concatenate_ranges
from tabmend.impute.formulations.series_layer import SeriesLayer
from tabmend.nn.training import TrainingSchedule, run_training_loop
from tabmend.persistence.weights import load_weights

# Pretrained on simulated tables, since a table of a few dozen groups is too small to train from a random start.
PRETRAINED_WEIGHTS_PATH = Path(__file__).with_suffix(".safetensors")
_HEAD_COUNT = 4
_STATISTICS_PER_HEAD = 8
_ATTENTION_HIDDEN_SIZE = 24
_HIDDEN_SIZE = 48
_ROW_FEATURE_COUNT = 5
_BATCH_SIZE = 192
_CERTAIN_LOGIT = 30.0


class NetworkOutputs(NamedTuple):
    """Tensors of shape (rows, candidates): the parameters of ProportionDistributions, with logits for probabilities."""

    mean: Tensor  # a row's means may sum to less than 1
    use_logits: Tensor
    full_logits: Tensor
    location: Tensor
    scale: Tensor


class _Batch(NamedTuple):
    inputs: NetworkInputs[Tensor]
    y_true: Tensor
    row_weights: Tensor


class FractionNetwork(nn.Module):
    def __init__(self, covariate_count: int) -> None:
        super().__init__()
        self.covariate_count = covariate_count
        self.attention_mlp = _build_mlp(PAIR_FEATURE_COUNT + covariate_count, _ATTENTION_HIDDEN_SIZE, _HEAD_COUNT)
        self.cell_projection = nn.Linear(CELL_FEATURE_COUNT, _HIDDEN_SIZE)
        self.neighbor_projection = nn.Linear(_STATISTICS_PER_HEAD * _HEAD_COUNT, _HIDDEN_SIZE, bias=False)
        self.residual_mlp = _build_mlp(_HIDDEN_SIZE, 2 * _HIDDEN_SIZE, _HIDDEN_SIZE)
        self.initial_head = nn.Linear(_HIDDEN_SIZE, 4)
        self.series_layer = SeriesLayer(_HIDDEN_SIZE)
        self.self_projection = nn.Linear(_HIDDEN_SIZE + _ROW_FEATURE_COUNT, _HIDDEN_SIZE)
        self.others_projection = nn.Linear(_HIDDEN_SIZE, _HIDDEN_SIZE, bias=False)
        self.output_head = _build_mlp(_HIDDEN_SIZE, _HIDDEN_SIZE, 6)
        with torch.no_grad():
            self.initial_head.weight *= 0.3
            self.initial_head.bias[-1] = 0.7  # the initial `prior_weight`

    def load_pretrained_weights(self) -> None:
        """The simulated tables had no covariates, so the weights of the covariate similarities start at 0."""
        weights = load_file(PRETRAINED_WEIGHTS_PATH)
        key = "attention_mlp.0.weight"
        weights[key] = np.insert(weights[key], [DISTANCE_FEATURE_COUNT] * self.covariate_count, 0, axis=1)
        load_weights(self, weights)

    def forward(self, inputs: NetworkInputs[Tensor]) -> NetworkOutputs:
        # Makes the use of a known-used cell certain, and that of padding impossible.
        logit_offsets = _CERTAIN_LOGIT * (inputs.known_used_mask.float() - (inputs.candidate_columns < 0).float())
        neighbor_statistics, neighbor_log_proportions = self._attend_to_neighbors(inputs)
        hidden = self.cell_projection(inputs.cell_features) + self.neighbor_projection(neighbor_statistics)
        hidden = functional.silu(hidden)
        hidden = hidden + self.residual_mlp(hidden)

        initial_logits, log_correction, uncertainty_logits, prior_weight = self.initial_head(hidden).unbind(-1)
        use_probability = torch.sigmoid(initial_logits + logit_offsets)
        log_proportion = torch.lerp(neighbor_log_proportions, inputs.prior_log_proportions, prior_weight)
        proportion = (log_correction + log_proportion).clamp(max=1).exp()
        hidden, proportion = self.series_layer(
            hidden, use_probability, proportion, inputs.candidate_columns, inputs.series, inputs.residual_totals
        )
        hidden = self._pool_over_row(hidden, use_probability, proportion, uncertainty_logits)

        outputs = self.output_head(hidden)
        use_update, size_update, remainder_scores, full_update, location_update, raw_scale = outputs.unbind(-1)
        use_logits = initial_logits + use_update + logit_offsets
        candidate_logits = functional.logsigmoid(use_logits) + 2 * size_update + proportion.log()
        remainder_logit = (remainder_scores * torch.softmax(use_logits, 1)).sum(1, keepdim=True) * 2 - 3
        mean = torch.softmax(torch.cat([candidate_logits, remainder_logit], 1), 1)[:, :-1]
        logit_if_used = (mean / (torch.sigmoid(use_logits) + 1e-4)).detach().logit(0.002)
        return NetworkOutputs(
            mean=mean,
            use_logits=use_logits,
            full_logits=logit_if_used + 2 * full_update - 2,
            location=logit_if_used.clamp(max=2) + location_update,
            scale=functional.softplus(raw_scale) + 0.02,
        )

    def _attend_to_neighbors(self, inputs: NetworkInputs[Tensor]) -> tuple[Tensor, Tensor]:
        """Return each head's statistics of each candidate, and the first head's mean log proportion.

        The attention weights are normalized per candidate, over the neighbors that observe or use it.
        """
        relative_distances = inputs.pair_features[..., RELATIVE_DISTANCE_INDEX, None]
        weights = torch.exp((2 * self.attention_mlp(inputs.pair_features) - 2 * relative_distances).clamp(max=8))
        is_observed = ~inputs.neighbor_proportions.isnan()
        proportions = inputs.neighbor_proportions.nan_to_num(0)
        is_used = proportions.sign()
        log_proportions = proportions.clamp(1e-4, 400).log()
        residuals = inputs.neighbor_residuals[..., None]
        neighbor_totals = proportions.sum(-1, keepdim=True) + residuals + 1e-3
        moment_terms = [is_observed, is_used, is_used * log_proportions, is_used * log_proportions**2]
        matches_residual = (proportions - 1).abs() < 0.005
        mean_terms = [matches_residual, proportions / neighbor_totals, is_observed * (residuals / neighbor_totals)]
        terms = torch.stack([*moment_terms, *mean_terms], 2)
        # (terms, rows, candidates, heads)
        sums = torch.bmm(weights.transpose(1, 2), terms.flatten(2)).unflatten(2, terms.shape[2:]).permute(2, 0, 3, 1)
        observed_sums, used_sums, log_sums, squared_log_sums = sums[: len(moment_terms)]

        observed_weight = observed_sums + 0.01
        used_weight = used_sums + 1e-3
        log_mean = log_sums / used_weight
        log_std = ((squared_log_sums + 1e-3) / used_weight - log_mean**2).clamp(min=0).add(1e-3).sqrt()
        statistics = [
            observed_weight.log() / 3,
            (used_weight / observed_weight).log() / 3,
            used_weight / observed_weight,
            log_mean / 2,
            log_std,
            *(sums[len(moment_terms) :] / observed_weight),
        ]
        return torch.cat(statistics, -1), log_mean[..., 0]

    def _pool_over_row(
        self, hidden: Tensor, use_probability: Tensor, proportion: Tensor, uncertainty_logits: Tensor
    ) -> Tensor:
        """Update each candidate's `hidden` with leave-one-out sums over the other candidates of its row."""
        expectations = [
            use_probability,
            use_probability * proportion,
            use_probability * proportion * torch.sigmoid(uncertainty_logits),
        ]
        stacked = torch.stack(expectations, -1)
        other_count, other_proportion, other_variance = (stacked.sum(1, keepdim=True) - stacked).unbind(-1)
        remainder = 1 - other_proportion
        row_features = [
            proportion,
            remainder,
            (remainder - proportion).abs(),
            other_count,
            (other_variance + 1e-3).sqrt(),
        ]
        stacked_features = torch.stack(row_features, -1)
        weighted = use_probability[..., None] * hidden
        pooled = self.others_projection(weighted.sum(1, keepdim=True) - weighted) / (other_count[..., None] + 1)
        return hidden + functional.silu(self.self_projection(torch.cat([hidden, stacked_features], -1)) + pooled)

    def fit(
        self,
        inputs: NetworkInputs[np.ndarray],
        y_true: np.ndarray,
        schedule: TrainingSchedule,
        rng: np.random.Generator,
    ) -> list[float]:
        """Train on the proportions in `y_true` (rows, candidates) that are not NaN, and return each step's loss.

        The rows of a series must be contiguous, and are always in the same batch.
        """
        row_weights = 0.25 + inputs.residual_totals / inputs.residual_totals.mean()
        starts = find_series_starts(inputs.series)
        lengths = np.diff(starts, append=len(y_true))
        series_per_batch = min(round(_BATCH_SIZE / lengths.mean()), len(starts))

        def iter_batches() -> Iterator[_Batch]:
            while True:
                sampled = rng.choice(len(starts), series_per_batch, replace=False)
                rows = concatenate_ranges(starts[sampled], lengths[sampled])
                yield _Batch(
                    inputs=NetworkInputs(*(_select_rows(array, rows) for array in inputs)),
                    y_true=_select_rows(y_true, rows),
                    row_weights=_select_rows(row_weights[:, None], rows),
                )

        return run_training_loop(self, iter_batches(), self._compute_loss, schedule, "Training the fraction network")

    def _compute_loss(self, batch: _Batch) -> Tensor:
        outputs: NetworkOutputs = self(batch.inputs)
        is_scored = ~batch.y_true.isnan()
        y_true = batch.y_true.nan_to_num(0)
        is_used = y_true.sign()
        is_full = (y_true > FULL_PROPORTION).float()
        compute_cross_entropy = partial(functional.binary_cross_entropy_with_logits, reduction="none")

        squared_error = (outputs.mean - y_true) ** 2
        mean_cross_entropy = functional.binary_cross_entropy(
            outputs.mean.clamp(1e-6, 1 - 1e-6), y_true, reduction="none"
        )
        # A trace ingredient must also be accurate on its own scale, although it hardly affects the row's error.
        trace_weight = torch.exp(-2 * batch.inputs.cell_features[..., LOG_MAX_RATIO_INDEX]).clamp(max=30)
        log_if_used = (outputs.mean + 1e-7).log() - functional.logsigmoid(outputs.use_logits).detach().clamp(min=-4)
        log_ratio_loss = functional.smooth_l1_loss(log_if_used, (y_true + 1e-7).log(), reduction="none", beta=0.3)
        z = ((y_true.logit(1e-5) - outputs.location) / outputs.scale).abs()
        logistic_loss = z + 2 * functional.softplus(-z) + outputs.scale.log()
        distribution_loss = compute_cross_entropy(outputs.full_logits, is_full) + (1 - is_full) * logistic_loss

        weighted_loss = batch.row_weights * (mean_cross_entropy + 4 * squared_error)
        unweighted_loss = trace_weight * squared_error + compute_cross_entropy(outputs.use_logits, is_used)
        cell_losses = (
            weighted_loss + 0.5 * unweighted_loss + is_used * (0.2 * log_ratio_loss + 0.15 * distribution_loss)
        )
        return (cell_losses * is_scored).sum() / len(y_true)


def find_series_starts(series: np.ndarray) -> np.ndarray:
    """Return the first index of each run in `series`, where each -1 is a run of its own."""
    return np.flatnonzero((series < 0) | (np.diff(series, prepend=-1) != 0))


def _build_mlp(input_size: int, hidden_size: int, output_size: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(input_size, hidden_size), nn.SiLU(), nn.Linear(hidden_size, output_size))


def _select_rows(array: np.ndarray, rows: np.ndarray) -> Tensor:
    return torch.from_numpy(array).index_select(0, torch.from_numpy(rows))
