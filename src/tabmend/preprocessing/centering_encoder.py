"""An encoder for matrices that are already scaled and have no missing values."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from tabmend.nn.corruption import Noise
from tabmend.nn.losses import compute_row_losses
from tabmend.persistence.binding import stored_as
from tabmend.preprocessing.matrices import FeatureMatrix
from tabmend.preprocessing.table_encoder import NO_NOISE, TableEncoder


@stored_as("centering_encoder")
@dataclass(frozen=True, eq=False)
class CenteringEncoder(TableEncoder):
    """Only subtracts `center`, so that encoding adds almost no time to a training step."""

    is_sparse = False

    center: Tensor
    jitter_std: Tensor  # of Gaussian noise on the first len(jitter_std) inputs, added whenever other noise is

    @property
    def column_indices(self) -> np.ndarray:
        return np.arange(self.output_width)

    @property
    def output_width(self) -> int:
        return len(self.center)

    @property
    def default_loss(self) -> str:
        return "mse"

    def encode(self, batch: FeatureMatrix, noise: Noise = NO_NOISE) -> Tensor:
        centered = torch.from_numpy(batch).to(self.device) - self.center
        if noise.level and (jitter_count := len(self.jitter_std)):
            centered[:, :jitter_count] += self.jitter_std * torch.randn(len(centered), jitter_count, device=self.device)
        return noise(centered)

    def encode_for_sklearn(self, batch: FeatureMatrix) -> np.ndarray:
        return self.encode(batch).cpu().numpy()

    def encode_targets(self, batch: FeatureMatrix) -> tuple[Tensor, Tensor]:
        targets = self.encode(batch)
        return targets, torch.ones_like(targets, dtype=torch.bool)

    def compute_loss(self, loss_name: str, output_layer: nn.Linear, hidden: Tensor, batch: FeatureMatrix) -> Tensor:
        if loss_name == "cross-entropy":  # it needs targets in [0, 1]
            loss_name = "mse"
        return compute_row_losses(loss_name, output_layer(hidden), self.encode(batch)).mean()

    def activate_outputs(self, loss_name: str, outputs: Tensor) -> Tensor:
        return outputs

    def decode(self, reconstruction: Tensor, column_count: int) -> np.ndarray:
        return (reconstruction + self.center).cpu().numpy()
