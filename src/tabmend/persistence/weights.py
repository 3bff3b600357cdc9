"""The weights of a network as NumPy arrays."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

Weights = dict[str, np.ndarray]


def get_weights(network: nn.Module) -> Weights:
    """Return the state dict of `network` as arrays on the CPU."""
    return {name: tensor.detach().cpu().numpy() for name, tensor in network.state_dict().items()}


def load_weights(network: nn.Module, weights: Mapping[str, np.ndarray]) -> None:
    """Copy `weights` into `network`, which must have the same names and shapes, and set it to evaluation mode."""
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    network.eval()
