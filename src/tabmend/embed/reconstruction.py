"""The error of reconstructing a table from its embeddings."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from tabmend.features.dataset import Dataset
from tabmend.persistence.binding import stored_as
from tabmend.preprocessing.table_encoder import TableEncoder


@stored_as("reconstruction_error")
@dataclass(frozen=True, repr=False)
class ReconstructionScore:
    """Sums of squares for each column, over the observed cells of `row_count` rows, in the units of the network."""

    row_count: int
    residual_squares: np.ndarray
    total_squares: np.ndarray  # around the mean of these rows

    @property
    def error(self) -> float:
        """The fraction of variance unexplained: 0 is perfect, and 1 is no better than the column means."""
        total = self.total_squares.sum()
        return float(self.residual_squares.sum() / total) if total > 0 else math.nan

    def __repr__(self) -> str:
        return f"ReconstructionScore(error={self.error:.3g}, row_count={self.row_count})"


def compute_reconstruction_error(
    dataset: Dataset, table_encoder: TableEncoder, reconstruct: Callable[[Dataset], Tensor]
) -> ReconstructionScore:
    """Score `reconstruct`, which returns its estimate of `table_encoder.encode_targets` for a batch of `dataset`."""
    residual_squares, target_squares, target_sums, counts = np.zeros((4, table_encoder.output_width))
    if len(dataset):
        for batch in dataset.iter_batches(table_encoder.input_width):
            targets, observed_mask = table_encoder.encode_targets(batch)
            targets = targets.double()
            residuals = (reconstruct(Dataset(dataset.schema, batch)) - targets) * observed_mask
            residual_squares += residuals.square().sum(dim=0).numpy()
            target_squares += targets.square().sum(dim=0).numpy()
            target_sums += targets.sum(dim=0).numpy()
            counts += observed_mask.sum(dim=0).numpy()
    total_squares = np.maximum(target_squares - target_sums**2 / np.maximum(counts, 1), 0)
    column_indices = table_encoder.column_indices[: table_encoder.output_width]
    return ReconstructionScore(
        row_count=len(dataset),
        residual_squares=np.bincount(column_indices, residual_squares, dataset.column_count),
        total_squares=np.bincount(column_indices, total_squares, dataset.column_count),
    )
