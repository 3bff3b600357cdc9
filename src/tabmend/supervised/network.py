"""The stacked hidden layers, the output head, and the classification loss."""

from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from tabmend.features.labels import UNLABELED
from tabmend.features.settings import NetworkSettings
from tabmend.nn.layers import SparseRows, build_mlp
from tabmend.persistence.weights import Weights, load_weights
from tabmend.preprocessing.table_encoder import TableEncoder
from tabmend.supervised.settings import StackSettings

_PADDING_LOG_PRIOR = -1e4
_PRIOR_PSEUDOCOUNT = 0.5


def build_hidden_layers(settings: NetworkSettings, table_encoder: TableEncoder) -> nn.Sequential:
    widths = [table_encoder.input_width, *settings.hidden, 1]
    *layers, _ = build_mlp(widths, settings.activation, settings.batch_norm, settings.dropout, table_encoder.is_sparse)
    return nn.Sequential(*layers)


def compute_log_priors(row_counts: np.ndarray, class_counts: Sequence[int]) -> np.ndarray:
    """Return the log frequencies of (targets, classes) `row_counts`. Those beyond `class_counts` are padding."""
    class_mask = np.arange(row_counts.shape[1]) < np.array(class_counts)[:, None]
    smoothed_counts = row_counts + _PRIOR_PSEUDOCOUNT
    frequencies = smoothed_counts / (smoothed_counts * class_mask).sum(axis=1, keepdims=True)
    return np.where(class_mask, np.log(frequencies), _PADDING_LOG_PRIOR)


class MultiTargetNetwork(nn.Module):
    """One network for all targets. Its output is (rows, targets, classes), or (rows, targets, 1) for regression.

    For classes, the outputs are logits that are added to the log priors. They start at zero, so a rare class starts at
    its base rate and needs no reweighting, which would miscalibrate the probabilities.
    """

    def __init__(self, layers: nn.Sequential, hidden_width: int, output_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.layers = layers
        self.head = nn.Linear(hidden_width, output_shape[0] * output_shape[1])
        self.output_shape = output_shape
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, inputs: Tensor | SparseRows) -> Tensor:
        return self.head(self.layers(inputs)).float().unflatten(1, self.output_shape)


class NetworkEnsemble(nn.ModuleList):
    """Averages the outputs of several MultiTargetNetworks."""

    def forward(self, inputs: Tensor | SparseRows) -> Tensor:
        return torch.stack([network(inputs) for network in self]).mean(dim=0)

    def get_feature_layers(self) -> nn.Sequential:
        """Return the hidden layers of the first network, whose output is the result of `transform`."""
        return cast(MultiTargetNetwork, self[0]).layers


def restore_ensemble(
    settings: StackSettings, table_encoder: TableEncoder, output_shape: tuple[int, int], weights: Weights
) -> NetworkEnsemble:
    """Build the ensemble that `settings` describes, and load its stored `weights`."""
    ensemble = NetworkEnsemble(
        MultiTargetNetwork(build_hidden_layers(settings, table_encoder), settings.hidden[-1], output_shape)
        for _ in range(settings.members)
    )
    load_weights(ensemble, weights)
    return ensemble


def compute_classification_loss(
    label_codes: np.ndarray, log_priors: np.ndarray, smoothing: float, logits: Tensor, row_indices: np.ndarray
) -> Tensor:
    """Return the mean cross-entropy of `logits` for the rows at `row_indices`.

    Labels are smoothed toward the priors, because uniform smoothing would outweigh a rare class.
    """
    log_prior_tensor = torch.tensor(log_priors, dtype=torch.float32, device=logits.device)
    codes = torch.from_numpy(label_codes[row_indices]).to(logits.device)
    log_probabilities = (logits + log_prior_tensor).log_softmax(dim=2)
    one_hot = codes[:, :, None] == torch.arange(logits.shape[2], device=logits.device)
    soft_targets = one_hot * (1 - smoothing) + smoothing * log_prior_tensor.exp()
    return -((soft_targets * log_probabilities).sum(dim=2) * (codes != UNLABELED)).mean()
