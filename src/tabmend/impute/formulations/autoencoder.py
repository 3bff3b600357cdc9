"""Denoising autoencoders that predict which ingredients were masked in a row, and their fractions.

Each network is a two-layer residual MLP. Its input is the sum of embeddings of the visible ingredients, the known-used
ingredients and the binned covariates, and a radial basis expansion of the residual total. It has two heads: a softmax
over the masked ingredient, trained by cross-entropy, and a Laplace distribution for each ingredient's log fraction,
trained by maximum likelihood.

The predictions are features of the fraction network, which must learn how reliable they are on unseen rows. So they are
cross-fitted: network k is not trained on the rows with `holdout_unit % AUTOENCODER_FOLD_COUNT == k`, and predicts them.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tabmend.impute.formulations.compositions import Compositions
from tabmend.impute.formulations.masking import MissingnessModel
from tabmend.nn.layers import SparseRows
from tabmend.nn.training import TrainingSchedule, run_training_loop

AUTOENCODER_FOLD_COUNT = 3
_BATCH_SIZE = 128
_MIN_ROWS_FOR_FOLDS = 11  # with fewer rows, every network trains on all of them
_COVARIATE_DROPOUT = 0.3
_RADIAL_BASIS_COUNT = 16
_CODES_PER_COVARIATE = 128
_RANK_BIN_COUNT = 12
_IMPOSSIBLE_LOGIT = -30
_LOG_FRACTION_OFFSET = -3  # the prediction of an untrained network
_LOG_SCALE_RANGE = (-3, 2)


class AutoencoderPredictions(NamedTuple):
    """Arrays of shape (rows, ingredients)."""

    log_probability: np.ndarray  # softmax over the row's missing cells
    log_fraction: np.ndarray
    log_scale: np.ndarray  # of the Laplace distribution of `log_fraction`


class _Inputs(NamedTuple):
    """One equally long block of rows per network. Each network has its own range of the sparse columns."""

    amounts: SparseRows  # two columns per ingredient: an indicator of use, and 2 * sqrt(fraction)
    known_used: SparseRows
    residual_totals: Tensor
    covariates: Tensor


class _Batch(NamedTuple):
    inputs: _Inputs
    logit_offsets: Tensor  # (rows, ingredients): excludes the stored cells that were not masked from the softmax
    # One entry per masked amount:
    target_rows: Tensor
    target_columns: Tensor
    target_log_fractions: Tensor


class CrossFittedAutoencoders(nn.Module):
    """One network per fold, evaluated as one batch. Only the logits cost time for ingredients that a row lacks."""

    def __init__(self, ingredient_count: int, covariate_count: int, hidden_size: int) -> None:
        super().__init__()
        self.ingredient_count = ingredient_count
        embedding_count = AUTOENCODER_FOLD_COUNT * ingredient_count
        code_count = AUTOENCODER_FOLD_COUNT * covariate_count * _CODES_PER_COVARIATE
        output_std = 0.1 * hidden_size**-0.5
        self.amount_embeddings = nn.Parameter(0.2 * torch.randn(2 * embedding_count, hidden_size))
        self.known_used_embeddings = nn.Parameter(torch.zeros(embedding_count, hidden_size))
        self.covariate_embeddings = nn.Parameter(torch.zeros(code_count, hidden_size))
        self.weights = nn.ParameterList(
            [
                torch.randn(AUTOENCODER_FOLD_COUNT, _RADIAL_BASIS_COUNT, hidden_size) * 0.2,
                torch.randn(AUTOENCODER_FOLD_COUNT, hidden_size, hidden_size) * hidden_size**-0.5,
                torch.randn(AUTOENCODER_FOLD_COUNT, hidden_size, ingredient_count) * output_std,
            ]
        )
        self.biases = nn.ParameterList(torch.zeros_like(weights[:, :1]) for weights in self.weights)
        # Two outputs per network and ingredient: the location and the log scale of its log fraction.
        self.amount_head_weights = nn.Parameter(output_std * torch.randn(embedding_count, 2, hidden_size))
        self.amount_head_biases = nn.Parameter(torch.zeros(embedding_count, 2))

    @property
    def flops_per_step(self) -> float:
        return 6.0 * _BATCH_SIZE * sum(weights.numel() for weights in self.weights)

    def forward(self, inputs: _Inputs) -> tuple[Tensor, Tensor]:
        """Return the last hidden layer (folds, rows, hidden size) and the logits (folds, rows, ingredients)."""
        embedded = inputs.amounts.multiply_matrix(self.amount_embeddings)
        if len(inputs.known_used.column_indices):
            embedded = embedded + inputs.known_used.multiply_matrix(self.known_used_embeddings)
        if inputs.covariates.shape[-1]:
            embedded = embedded + self._embed_covariates(inputs.covariates)
        hidden = self._apply_layer(0, _expand_radial_basis(inputs.residual_totals))
        hidden = functional.silu(hidden + embedded.view_as(hidden))
        hidden = hidden + functional.silu(self._apply_layer(1, hidden))
        return hidden.float(), self._apply_layer(2, hidden).float()

    def _apply_layer(self, layer_index: int, activations: Tensor) -> Tensor:
        return torch.baddbmm(self.biases[layer_index], activations, self.weights[layer_index])

    def _embed_covariates(self, covariates: Tensor) -> Tensor:
        """Sum an embedding of each category or rank bin. Code 0 is a missing value or a category beyond the limit."""
        covariate_count = covariates.shape[-1]
        covariates = covariates.view(AUTOENCODER_FOLD_COUNT, -1, covariate_count)
        codes = torch.where(covariates > 1, covariates, 1 + (covariates * _RANK_BIN_COUNT).floor()).nan_to_num(0).long()
        codes = codes.masked_fill(codes >= _CODES_PER_COVARIATE, 0)
        offsets = torch.arange(0, len(self.covariate_embeddings), _CODES_PER_COVARIATE, device=codes.device)
        indices = (codes + offsets.view(AUTOENCODER_FOLD_COUNT, 1, -1)).flatten(0, 1)
        return functional.embedding_bag(indices, self.covariate_embeddings, mode="sum") / covariate_count**0.5

    def _build_inputs(
        self, compositions: Compositions, visible_mask: np.ndarray, known_used_mask: np.ndarray, covariates: np.ndarray
    ) -> _Inputs:
        device = self.amount_embeddings.device
        row_count = len(compositions)
        rows = compositions.cell_rows
        folds = rows * AUTOENCODER_FOLD_COUNT // row_count
        columns = compositions.cell_columns + self.ingredient_count * folds
        fractions = np.where(visible_mask, compositions.fractions.data, 0)
        values = np.column_stack([visible_mask | known_used_mask, 2 * np.sqrt(fractions)]).ravel()
        entries = np.flatnonzero(values)
        cells, channels = np.divmod(entries, 2)
        return _Inputs(
            amounts=SparseRows.from_entries(
                rows[cells], 2 * columns[cells] + channels, values[entries], row_count, device
            ),
            known_used=SparseRows.from_entries(
                rows[known_used_mask], columns[known_used_mask], np.ones(known_used_mask.sum()), row_count, device
            ),
            residual_totals=torch.from_numpy(1 - np.bincount(rows, fractions, row_count)).float().to(device),
            covariates=torch.from_numpy(covariates).to(device),
        )

    def fit(
        self, compositions: Compositions, missingness: MissingnessModel, step_count: int, rng: np.random.Generator
    ) -> list[float]:
        """Train on observed amounts, with a new mask from `missingness` at each step, and return each step's loss."""
        schedule = TrainingSchedule(step_count, 1.5e-2, weight_decay=0.1, mixed_precision=True)
        self.known_used_embeddings.requires_grad_(missingness.has_known_used_cells)
        batches = self._iter_batches(compositions, missingness, rng)
        return run_training_loop(self, batches, self._compute_loss, schedule, "Training the autoencoder")

    def _iter_batches(
        self, compositions: Compositions, missingness: MissingnessModel, rng: np.random.Generator
    ) -> Iterator[_Batch]:
        usable_rows = np.flatnonzero(compositions.used_counts)
        folds = compositions.holdout_units[usable_rows] % AUTOENCODER_FOLD_COUNT
        rows_by_network = []
        for fold in range(AUTOENCODER_FOLD_COUNT):
            training_rows = usable_rows[folds != fold]
            can_hold_out = len(usable_rows) >= _MIN_ROWS_FOR_FOLDS and len(training_rows) > 0
            rows_by_network.append(training_rows if can_hold_out else usable_rows)
        batch_size = min(_BATCH_SIZE, 2 * len(usable_rows))
        while True:
            batch_rows = np.concatenate([rng.choice(rows, batch_size) for rows in rows_by_network])
            yield self._mask_batch(compositions.select_rows(batch_rows), missingness, rng)

    def _mask_batch(self, batch: Compositions, missingness: MissingnessModel, rng: np.random.Generator) -> _Batch:
        rows = batch.cell_rows
        masking_rates, implies_use = missingness.sample_masking_rates(len(batch), rng)
        # The smallest variate of each row is always masked, so that every row has a target.
        variates = np.where(batch.missing_mask, 2, rng.random(len(rows)))
        min_variates = np.minimum.reduceat(variates, batch.fractions.indptr[:-1])
        target_mask = (variates < masking_rates[rows]) | (variates == min_variates[rows])
        known_used_mask = batch.known_used_mask | (target_mask & implies_use[rows])
        known_used_mask &= self.known_used_embeddings.requires_grad
        covariates = np.where(rng.random(batch.covariates.shape) < _COVARIATE_DROPOUT, np.nan, batch.covariates)

        def to_device(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(self.amount_embeddings.device)

        return _Batch(
            inputs=self._build_inputs(batch, ~target_mask & ~batch.missing_mask, known_used_mask, covariates),
            logit_offsets=to_device(batch.to_dense(np.where(target_mask, 0, _IMPOSSIBLE_LOGIT).astype(np.float32))),
            target_rows=to_device(rows[target_mask]),
            target_columns=to_device(batch.cell_columns[target_mask].astype(np.int64)),
            target_log_fractions=to_device(np.log(batch.fractions.data[target_mask], dtype=np.float32)),
        )

    def _compute_loss(self, batch: _Batch) -> Tensor:
        hidden, logits = self(batch.inputs)
        log_probabilities = (logits.flatten(0, 1) + batch.logit_offsets).log_softmax(-1)
        folds = batch.target_rows // hidden.shape[1]
        head_indices = batch.target_columns + self.ingredient_count * folds
        # Unlike that of indexing, the gradient of `embedding` is deterministic on a GPU.
        weights = functional.embedding(head_indices, self.amount_head_weights.flatten(1)).view(len(head_indices), 2, -1)
        products = weights * functional.embedding(batch.target_rows, hidden.flatten(0, 1))[:, None]
        locations, log_scales = (products.sum(-1) + functional.embedding(head_indices, self.amount_head_biases)).unbind(
            -1
        )
        log_scales = log_scales.clamp(*_LOG_SCALE_RANGE)
        absolute_errors = (locations + _LOG_FRACTION_OFFSET - batch.target_log_fractions).abs()
        laplace_loss = absolute_errors * torch.exp(-log_scales) + log_scales
        target_indices = batch.target_rows * self.ingredient_count + batch.target_columns
        return (0.5 * laplace_loss - log_probabilities.take(target_indices)).mean()

    @torch.no_grad()
    def predict(self, compositions: Compositions) -> AutoencoderPredictions:
        """Predict each row with the network that was not trained on it, and a new row with the mean of all."""
        copies = Compositions.concatenate([compositions] * AUTOENCODER_FOLD_COUNT)
        # Embeddings that are still 0 were never trained.
        known_used_mask = copies.known_used_mask & bool(self.known_used_embeddings.any())
        hidden, logits = self(self._build_inputs(copies, ~copies.missing_mask, known_used_mask, copies.covariates))
        weights = self.amount_head_weights.view(AUTOENCODER_FOLD_COUNT, 2 * self.ingredient_count, -1)
        biases = self.amount_head_biases.view(AUTOENCODER_FOLD_COUNT, 1, -1)
        locations, log_scales = torch.baddbmm(biases, hidden, weights.mT).unflatten(2, (-1, 2)).unbind(-1)
        is_observed = torch.from_numpy(compositions.to_dense(~compositions.missing_mask))
        log_probabilities = logits.masked_fill(is_observed, _IMPOSSIBLE_LOGIT).log_softmax(-1)

        outputs = [log_probabilities, locations + _LOG_FRACTION_OFFSET, log_scales.clamp(*_LOG_SCALE_RANGE)]
        outputs_by_fold = torch.stack(outputs).numpy()
        folds = compositions.holdout_units % AUTOENCODER_FOLD_COUNT
        is_new = compositions.holdout_units < 0
        selected = outputs_by_fold[:, folds, np.arange(len(compositions))]
        selected[:, is_new] = outputs_by_fold[:, :, is_new].mean(axis=1)
        return AutoencoderPredictions(*selected)


def _expand_radial_basis(residual_totals: Tensor) -> Tensor:
    """Return (folds, rows, bases): Gaussian bumps on an even grid over the square root of the residual total."""
    roots = residual_totals.view(AUTOENCODER_FOLD_COUNT, -1, 1).clamp(0, 1).sqrt()
    centers = torch.arange(_RADIAL_BASIS_COUNT, device=roots.device)
    return torch.exp(-(roots * (_RADIAL_BASIS_COUNT - 1) - centers).square().clamp(max=30))
