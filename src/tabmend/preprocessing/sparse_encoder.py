"""An encoder for sparse matrices, which stay sparse in the first layer and in the loss."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from tabmend.nn.corruption import Noise, draw_bernoulli_mask
from tabmend.nn.layers import SparseRows
from tabmend.nn.losses import compute_row_losses
from tabmend.persistence.binding import stored_as
from tabmend.preprocessing.matrices import FeatureMatrix
from tabmend.preprocessing.table_encoder import NO_NOISE, TableEncoder

_NEGATIVE_SAMPLE_SIZE = 1024


@stored_as("sparse_encoder")
@dataclass(frozen=True, eq=False)
class SparseEncoder(TableEncoder):
    """Divides each column by its largest absolute value, so that zeros stay zeros."""

    is_sparse = True

    max_magnitude: Tensor  # 0 for a column without entries
    min_value: Tensor  # among the entries
    density: Tensor  # the fraction of rows with an entry

    @classmethod
    def fit(cls, matrix: sparse.csr_array) -> SparseEncoder:
        row_count, column_count = matrix.shape
        max_magnitude = np.zeros(column_count, np.float32)
        np.maximum.at(max_magnitude, matrix.indices, np.abs(matrix.data))
        min_value = np.full(column_count, np.inf, np.float32)
        np.minimum.at(min_value, matrix.indices, matrix.data)
        density = np.bincount(matrix.indices, minlength=column_count) / row_count
        return cls(torch.tensor(max_magnitude), torch.tensor(min_value), torch.tensor(density, dtype=torch.float32))

    @property
    def column_indices(self) -> np.ndarray:
        return np.arange(self.output_width)

    @property
    def output_width(self) -> int:
        return len(self.max_magnitude)

    @property
    def default_loss(self) -> str:
        return "cross-entropy" if self.min_value.min() > 0 else "mse"

    def encode(self, batch: FeatureMatrix, noise: Noise = NO_NOISE) -> SparseRows:
        """`noise` affects only the stored entries: it zeroes them, perturbs them, or swaps them with other entries."""
        entries, row_indices = self._scale_entries(batch)
        if noise.kind == "gaussian":
            return entries._replace(values=noise(entries.values))
        if not noise.level or not len(entries.values):
            return entries
        row_probabilities = noise.draw_row_probabilities(batch.shape[0], self.device)
        noise_mask = draw_bernoulli_mask(entries.values, row_probabilities[row_indices])
        if noise.kind == "masking":
            return entries._replace(values=entries.values * ~noise_mask)
        entry_count = len(row_indices)
        donor_indices = torch.where(
            noise_mask, torch.randint_like(row_indices, entry_count), torch.arange(entry_count, device=self.device)
        )
        return SparseRows(entries.column_indices[donor_indices], entries.values[donor_indices], entries.row_offsets)

    def encode_for_sklearn(self, batch: FeatureMatrix) -> sparse.csr_array:
        entries, row_indices = self._scale_entries(batch)
        coordinates = (row_indices.int().cpu().numpy(), entries.column_indices.int().cpu().numpy())
        return sparse.csr_array((entries.values.cpu().numpy(), coordinates), batch.shape)

    def encode_targets(self, batch: FeatureMatrix) -> tuple[Tensor, Tensor]:
        targets = torch.from_numpy(self.encode_for_sklearn(batch).toarray()).to(self.device)
        return targets, torch.ones_like(targets, dtype=torch.bool)

    def compute_loss(self, loss_name: str, output_layer: nn.Linear, hidden: Tensor, batch: FeatureMatrix) -> Tensor:
        """Estimate the loss by negative sampling: on the columns that `batch` uses and a weighted sample of others."""
        entries, row_indices = self._scale_entries(batch)
        used_columns, target_columns = entries.column_indices.unique(return_inverse=True)
        unused_columns = torch.ones_like(self.max_magnitude).index_fill_(0, used_columns, 0).nonzero()[:, 0]
        # The total is rounded up to a few fixed sizes, because each new shape needs a new kernel and fragments memory.
        sample_size = _NEGATIVE_SAMPLE_SIZE + -len(used_columns) % _NEGATIVE_SAMPLE_SIZE
        sampled_columns = unused_columns[torch.randperm(len(unused_columns), device=self.device)[:sample_size]]
        loss_columns = torch.cat([used_columns, sampled_columns])

        weights = torch.full((len(loss_columns),), len(loss_columns) / self.output_width, device=self.device)
        weights[len(used_columns) :] *= len(unused_columns) / max(len(sampled_columns), 1)
        targets = torch.zeros(batch.shape[0], len(loss_columns), device=self.device)
        targets.index_put_((row_indices, target_columns), entries.values)
        bias = output_layer.bias[loss_columns]
        if loss_name == "cross-entropy":
            bias = bias + self._prior_logits[loss_columns]
            targets.clamp_(0, 1)
        outputs = functional.linear(hidden, output_layer.weight.index_select(0, loss_columns), bias)
        # A sum over the columns, because the gradients of their mean would be smaller than the optimizer's epsilon.
        return compute_row_losses(loss_name, outputs, targets, weights).mean() * self.output_width

    def activate_outputs(self, loss_name: str, outputs: Tensor) -> Tensor:
        return (outputs + self._prior_logits).sigmoid() if loss_name == "cross-entropy" else outputs

    def decode(self, reconstruction: Tensor, column_count: int) -> sparse.csr_array:
        """Keep an entry if it is nearer to its column's training values than to zero."""
        values = reconstruction * self.max_magnitude
        positive_mask = self.min_value > 0
        thresholds = torch.where(positive_mask, self.min_value / 2, self.max_magnitude / 20)
        entry_mask = torch.where(positive_mask, values, values.abs()) > thresholds
        clamped = values.clamp(self.min_value, self.max_magnitude)
        return sparse.csr_array(torch.where(entry_mask, clamped, 0).cpu().numpy())

    @property
    def _prior_logits(self) -> Tensor:
        """An offset that starts each output at its column's frequency, which takes thousands of steps to learn."""
        return self.density.logit(eps=1e-6)

    def _scale_entries(self, batch: FeatureMatrix) -> tuple[SparseRows, Tensor]:
        """Return the scaled entries of `batch`, and the row index of each."""
        matrix = sparse.csr_array(np.nan_to_num(batch)) if isinstance(batch, np.ndarray) else batch
        row_indices = self._to_index_tensor(np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr)))
        column_indices = self._to_index_tensor(matrix.indices)
        values = torch.tensor(matrix.data, device=self.device) / self.max_magnitude[column_indices]
        row_offsets = self._to_index_tensor(matrix.indptr[:-1])
        return SparseRows(column_indices, values.nan_to_num_(0, 0, 0), row_offsets), row_indices

    def _to_index_tensor(self, indices: np.ndarray) -> Tensor:
        return torch.tensor(indices, dtype=torch.int64, device=self.device)
