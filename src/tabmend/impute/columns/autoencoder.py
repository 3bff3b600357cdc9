"""The denoising autoencoder for ordinary columns: a residual MLP that is trained to reconstruct masked cells.

A numeric column enters as its observed flag, its soft-clipped z-score, its rank, and a piecewise linear encoding of the
rank. It leaves as a histogram over rank bins, plus a correction to that histogram's mean. A categorical column enters
through an embedding, and leaves as a softmax over its levels.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tabmend.nn.devices import limit_torch_threads
from tabmend.nn.layers import build_mlp
from tabmend.nn.training import TrainingSchedule, run_training_loop

_SCALAR_FEATURE_COUNT = 3  # of a numeric column: observed flag, z-score and rank
# Totals over all numeric columns. A wide table gets fewer knots and bins per column, so that the network stays small.
_TOTAL_KNOT_COUNT = 400
_TOTAL_BIN_COUNT = 600
_MAX_KNOT_COUNT = 12
_Z_SCORE_LIMIT = 3
_MEAN_CORRECTION_SCALE = 0.3  # small, so that the histogram determines most of the mean
_MAX_ROWS_FOR_BIN_MOMENTS = 20_000
_MIN_OBSERVED_VALUES = 10
_MIN_MASKING_RATE = 0.1
_MASKING_RATE_RANGE = 0.35
_PATTERN_MASKING_RATE = 0.3  # the fraction of training rows that also get another row's missingness pattern


class NetworkInputs(NamedTuple):
    """An encoded table as float32 arrays. Missing values are NaN."""

    z_scores: np.ndarray  # (rows, numeric columns)
    ranks: np.ndarray  # (rows, numeric columns), in [0, 1]
    codes: np.ndarray  # (rows, categorical columns)
    covariates: np.ndarray  # complete columns, which are inputs only

    def select_rows(self, row_indices: np.ndarray) -> NetworkInputs:
        return NetworkInputs(*(array[row_indices] for array in self))


class NetworkOutputs(NamedTuple):
    mean_corrections: Tensor  # (rows, numeric columns)
    bin_logits: Tensor  # (rows, numeric columns, bins)
    log_probabilities: Tensor  # (rows, levels of all categorical columns)


class ColumnAutoencoder(nn.Module):
    bin_means: Tensor  # (numeric columns, bins): the mean z-score in each bin
    bin_second_moments: Tensor
    level_membership: Tensor  # (levels, categorical columns): 1 where the level belongs to the column
    level_offsets: Tensor  # the index of each categorical column's first level

    def __init__(
        self,
        numeric_count: int,
        level_counts: list[int],
        covariate_count: int,
        hidden_size: int,
        block_count: int,
        max_bin_count: int,
    ) -> None:
        super().__init__()
        self.knot_count = int(np.clip(_TOTAL_KNOT_COUNT / max(numeric_count, 1), 2, _MAX_KNOT_COUNT))
        self.bin_count = int(np.clip(_TOTAL_BIN_COUNT / max(numeric_count, 1), 2, max_bin_count))
        input_size = numeric_count * (_SCALAR_FEATURE_COUNT + self.knot_count) + covariate_count + 1
        output_size = numeric_count * (1 + self.bin_count) + sum(level_counts)
        self.input_layer = nn.Linear(input_size, hidden_size)
        # Row 0 is the padding entry, which a missing value selects.
        self.level_embedding = nn.Parameter(torch.randn(sum(level_counts) + 1, hidden_size) * 0.05)
        self.residual_blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(hidden_size), build_mlp([hidden_size] * 3, "silu")) for _ in range(block_count)
        )
        self.output_layers = nn.Sequential(nn.LayerNorm(hidden_size), nn.SiLU(), nn.Linear(hidden_size, output_size))
        self.register_buffer("bin_means", torch.zeros(numeric_count, self.bin_count))
        self.register_buffer("bin_second_moments", torch.zeros(numeric_count, self.bin_count))
        membership = np.repeat(np.eye(len(level_counts)), level_counts, 0)
        self.register_buffer("level_membership", torch.tensor(membership).float(), persistent=False)
        self.register_buffer("level_offsets", torch.tensor(np.cumsum([0, *level_counts])[:-1]), persistent=False)

    def forward(self, z_scores: Tensor, ranks: Tensor, codes: Tensor, covariates: Tensor) -> NetworkOutputs:
        is_observed = z_scores.isnan().logical_not_().float()
        z_scores = z_scores.nan_to_num(0)
        ranks = ranks.nan_to_num(0.5)
        features = [
            is_observed,
            z_scores * torch.rsqrt(1 + z_scores * z_scores / _Z_SCORE_LIMIT**2),  # soft clipping
            3 * ranks - 1.5,
            self._encode_ranks(ranks, is_observed),
            covariates.nan_to_num(0),
            covariates.new_ones(len(covariates), 1),
        ]
        hidden = self.input_layer(torch.cat(features, 1))
        if len(self.level_offsets):
            level_indices = (codes + self.level_offsets + 1).nan_to_num(0).long()
            hidden = hidden + functional.embedding_bag(level_indices, self.level_embedding, mode="sum", padding_idx=0)
        for block in self.residual_blocks:
            hidden = hidden + block(hidden)
        output_sizes = [len(self.bin_means), self.bin_means.numel(), len(self.level_membership)]
        corrections, bin_logits, level_logits = self.output_layers(hidden).float().split(output_sizes, 1)
        level_logits = level_logits.clamp(-20, 20)
        # A log-softmax within each column. Unlike indexed sums, matrix products are deterministic on a GPU.
        with torch.autocast(level_logits.device.type, enabled=False):
            log_normalizers = (level_logits.exp() @ self.level_membership).log()
            log_probabilities = level_logits - log_normalizers @ self.level_membership.T
        return NetworkOutputs(
            _MEAN_CORRECTION_SCALE * corrections, bin_logits.unflatten(1, self.bin_means.shape), log_probabilities
        )

    def _encode_ranks(self, ranks: Tensor, is_observed: Tensor) -> Tensor:
        """Return the linear B-spline basis of the ranks: each observed rank is split between its two nearest knots."""
        positions = ranks[..., None] * (self.knot_count - 1)
        lower_knots = positions.floor().clamp_(max=self.knot_count - 2)
        upper_weights = (positions - lower_knots) * is_observed[..., None]
        basis = ranks.new_zeros(*ranks.shape, self.knot_count)
        basis.scatter_(2, lower_knots.long(), is_observed[..., None] - upper_weights)
        return basis.scatter_(2, lower_knots.long() + 1, upper_weights).flatten(1)

    def _compute_bin_weights(self, ranks: Tensor) -> Tensor:
        """Return the Gaussian soft assignment of `ranks` to bins, with the shape (bins, cells).

        The bins come first because sums over a short last axis would not use vector instructions.
        """
        distances = ranks * (self.bin_count - 1) - torch.arange(self.bin_count, device=ranks.device)[:, None]
        return torch.softmax(distances.square_().clamp_(max=30).neg_(), 0)

    @limit_torch_threads(1)  # The rounding of these reductions depends on the thread count, and training amplifies it.
    def fit_bin_moments(self, inputs: NetworkInputs) -> None:
        """Set the mean and the second moment of the z-scores in each bin."""
        for column_index, (z_scores, ranks) in enumerate(zip(inputs.z_scores.T, inputs.ranks.T, strict=True)):
            row_indices = np.flatnonzero(~np.isnan(z_scores))[:: len(z_scores) // _MAX_ROWS_FOR_BIN_MOMENTS + 1]
            weights = self._compute_bin_weights(torch.from_numpy(ranks[row_indices]))
            values = torch.from_numpy(z_scores[row_indices])
            weight_sums = weights.sum(1) + 1e-6
            self.bin_means[column_index] = weights @ values / weight_sums
            self.bin_second_moments[column_index] = weights @ values**2 / weight_sums

    def fit(self, inputs: NetworkInputs, schedule: TrainingSchedule, batch_size: int, label: str) -> list[float]:
        """Train on observed cells that are masked at random or in another row's pattern. Return each step's loss."""
        device = self.bin_means.device
        tensors = [torch.from_numpy(array).to(device) for array in inputs]
        missing_mask = torch.from_numpy(np.isnan(np.hstack([inputs.z_scores, inputs.codes]))).to(device)
        row_count, column_count = missing_mask.shape
        # A column with very few values only identifies its rows, which the network would memorize.
        is_disabled = (~missing_mask).sum(0) < min(_MIN_OBSERVED_VALUES, row_count / 3)
        self._disable_inputs(is_disabled)

        def iter_batches() -> Iterator[tuple[Tensor, ...]]:
            while True:
                row_indices, pattern_indices = torch.randint(row_count, (2, batch_size), device=device)
                uniforms = torch.rand(batch_size, column_count + 2, device=device)
                rate_uniforms, pattern_uniforms, cell_uniforms = uniforms.split([1, 1, column_count], 1)
                random_mask = cell_uniforms < _MIN_MASKING_RATE + _MASKING_RATE_RANGE * rate_uniforms
                pattern_mask = missing_mask[pattern_indices] & (pattern_uniforms < _PATTERN_MASKING_RATE)
                target_mask = (random_mask | pattern_mask | is_disabled) & ~missing_mask[row_indices]
                yield *(tensor.index_select(0, row_indices) for tensor in tensors), target_mask

        return run_training_loop(self, iter_batches(), self._compute_loss, schedule, label)

    @torch.no_grad()
    def _disable_inputs(self, column_mask: Tensor) -> None:
        """Zero the input weights of the columns in `column_mask`. They get no gradient while the columns are masked."""
        numeric_mask, categorical_mask = column_mask.split([len(self.bin_means), len(self.level_offsets)])
        feature_mask = torch.cat(
            [numeric_mask.repeat(_SCALAR_FEATURE_COUNT), numeric_mask.repeat_interleave(self.knot_count)]
        )
        self.input_layer.weight[:, : len(feature_mask)].masked_fill_(feature_mask, 0)
        self.level_embedding[1:].masked_fill_(self.level_membership @ categorical_mask.float()[:, None] > 0, 0)

    def _compute_loss(self, batch: tuple[Tensor, ...]) -> Tensor:
        """Return the mean over masked cells of the cross-entropy, plus the Huber loss of each numeric mean."""
        z_scores, ranks, codes, covariates, target_mask = batch
        numeric_mask, categorical_mask = target_mask.split([z_scores.shape[1], codes.shape[1]], 1)
        outputs = self(
            z_scores.masked_fill(numeric_mask, torch.nan),
            ranks.masked_fill(numeric_mask, torch.nan),
            codes.masked_fill(categorical_mask, torch.nan),
            covariates,
        )
        # Only about a quarter of the cells are masked, so selecting them first saves most of the work.
        cell_indices = numeric_mask.flatten().nonzero()[:, 0]
        bin_log_probabilities = outputs.bin_logits.flatten(0, 1).index_select(0, cell_indices).T.log_softmax(0)
        bin_means = self.bin_means.index_select(0, cell_indices % max(len(self.bin_means), 1)).T
        histogram_means = (bin_log_probabilities.exp() * bin_means).sum(0)
        means = histogram_means + outputs.mean_corrections.flatten().index_select(0, cell_indices)
        huber_loss = functional.huber_loss(means, z_scores.take(cell_indices), reduction="sum", delta=2.0)
        bin_targets = self._compute_bin_weights(ranks.take(cell_indices))
        numeric_loss = 2 * huber_loss - (bin_log_probabilities * bin_targets).sum()
        level_indices = codes.nan_to_num(0).long() + self.level_offsets
        categorical_loss = -(outputs.log_probabilities.gather(1, level_indices) * categorical_mask).sum()
        return (numeric_loss + categorical_loss) / target_mask.sum().clamp(min=1)

    @torch.no_grad()
    def predict(self, inputs: NetworkInputs) -> tuple[np.ndarray, np.ndarray]:
        """Return the moments (2, rows, numeric columns) and the log probabilities (rows, levels)."""
        outputs = self(*(torch.from_numpy(array) for array in inputs))
        bin_probabilities = outputs.bin_logits.softmax(-1)
        histogram_means = (bin_probabilities * self.bin_means).sum(-1)
        variances = (bin_probabilities * self.bin_second_moments).sum(-1) - histogram_means**2
        means = histogram_means + outputs.mean_corrections
        moments = torch.stack([means, variances.clamp(min=0) + means**2])
        return moments.numpy(), outputs.log_probabilities.numpy()
