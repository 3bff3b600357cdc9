"""The paper's denoising autoencoder, as an ordinary PyTorch module."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from tabmend.core.files import PathLike
from tabmend.core.seeds import create_rng
from tabmend.persistence.container import State, read_container
from tabmend.persistence.weights import load_weights
from tabmend.study.protocol import Case
from tabmend.study.table import Scaling

NEGATIVE_SLOPE = 0.2
MODEL_KIND = "StudyNetwork"


def create_torch_generator(seed: int, purpose: str, device: torch.device | str = "cpu") -> torch.Generator:
    """Return a private generator. Networks train on several threads at once, so none may use the global one."""
    return torch.Generator(device).manual_seed(int(create_rng(seed, purpose).integers(2**63)))


class _UninitializedLinear(nn.Linear):
    def reset_parameters(self) -> None:
        """Do nothing: `build_network` initializes the parameters from its own generator."""


def build_network(columns: int, neuron_size: int, seed: int = 0) -> nn.Sequential:
    """Return two blocks of Linear, BatchNorm and LeakyReLU, then Linear and Sigmoid, initialized as PyTorch would.

    The hidden layers have no bias, since batch normalization would cancel it.

    Parameters
    ----------
    columns
        The number of ingredients.
    neuron_size
        The width of both hidden layers.
    seed
        The seed of the initial weights.
    """
    first_layer = _UninitializedLinear(columns, neuron_size, bias=False)
    second_layer = _UninitializedLinear(neuron_size, neuron_size, bias=False)
    output_layer = _UninitializedLinear(neuron_size, columns)
    rng = create_torch_generator(seed, "study weights")
    for layer in (first_layer, second_layer, output_layer):
        bound = layer.in_features**-0.5
        for parameter in layer.parameters():
            nn.init.uniform_(parameter, -bound, bound, rng)
    network = nn.Sequential()
    for name, layer in (("first", first_layer), ("second", second_layer)):  # the names are stored in model files
        network.add_module(name, layer)
        network.add_module(f"{name}_norm", nn.BatchNorm1d(neuron_size))
        network.add_module(f"{name}_activation", nn.LeakyReLU(NEGATIVE_SLOPE))
    network.add_module("output", output_layer)
    network.add_module("sigmoid", nn.Sigmoid())
    return network


def predict(network: nn.Module, case: Case) -> np.ndarray:
    """Return a network's predictions for the masked cells, in row-major order and in the table's units.

    Parameters
    ----------
    network
        A trained network from `build_network`.
    case
        The result of `hide_cells`.
    """
    inputs = torch.from_numpy(case.get_evaluation_input()).to(next(network.parameters()).device)
    with torch.no_grad():
        reconstruction = network.eval()(inputs)
    return case.unscale_predictions(reconstruction.cpu().numpy()[case.hidden])


@dataclass(frozen=True)
class SavedNetwork:
    network: nn.Sequential  # its inputs and outputs are scaled rows
    columns: list[str]
    scaling: Scaling


def serialize_network(weights: Mapping[str, Tensor], columns: list[str], scaling: Scaling) -> State:
    """Return the contents of a model file."""
    arrays = {name: tensor.numpy() for name, tensor in weights.items()}
    return {"weights": arrays, "columns": columns, "scaling": scaling.to_state()}


def load_network(path: PathLike) -> SavedNetwork:
    """Load a network from a study's dae/models directory, with its column names and its scaling.

    Parameters
    ----------
    path
        A .safetensors file. Loading it executes no code.
    """
    state = read_container(path, MODEL_KIND).state
    network = build_network(len(state["columns"]), len(state["weights"]["first.weight"]))
    load_weights(network, state["weights"])
    return SavedNetwork(network, state["columns"], Scaling.from_state(state["scaling"]))
