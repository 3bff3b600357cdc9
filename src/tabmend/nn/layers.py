"""Fully connected layers and multilayer perceptrons."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tabmend.core.errors import ParameterError
from tabmend.core.text import format_count

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "elu": nn.ELU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "linear": nn.Identity,
}


def resolve_activations(activation: str | Sequence[str], layer_count: int) -> list[str]:
    """Return a key of `ACTIVATIONS` for each layer. `activation` is one name for all layers, or one for each.

    >>> resolve_activations("relu", 2), resolve_activations(["Sigmoid", "tanh"], 2)
    (['relu', 'relu'], ['sigmoid', 'tanh'])
    """
    names = [activation.lower()] if isinstance(activation, str) else [name.lower() for name in activation]
    for name in names:
        if name not in ACTIVATIONS:
            raise ParameterError("activation", name, f"one of {', '.join(ACTIVATIONS)}")
    if len(names) not in (1, layer_count):
        expected = f"one name for all layers or one for each ({format_count(layer_count, 'hidden layer')})"
        raise ParameterError("activation", names, expected)
    return names * layer_count if len(names) == 1 else names


class SparseRows(NamedTuple):
    """A batch in CSR format. The entries of row i start at `row_offsets[i]`."""

    column_indices: Tensor
    values: Tensor
    row_offsets: Tensor

    @classmethod
    def from_entries(
        cls,
        row_indices: np.ndarray,
        column_indices: np.ndarray,
        values: np.ndarray,
        row_count: int,
        device: torch.device,
    ) -> SparseRows:
        """Convert entries in coordinate format, which must be sorted by row."""
        return cls(
            column_indices=torch.from_numpy(column_indices.astype(np.int64)).to(device),
            values=torch.from_numpy(values.astype(np.float32)).to(device),
            row_offsets=torch.from_numpy(np.searchsorted(row_indices, np.arange(row_count))).to(device),
        )

    def multiply_matrix(self, matrix: Tensor) -> Tensor:
        """Return the matrix product `self @ matrix`."""
        return functional.embedding_bag(
            self.column_indices, matrix, self.row_offsets, mode="sum", per_sample_weights=self.values
        )


class SparseLinear(nn.Module):
    """A linear layer whose cost grows with the non-zero entries of its input, not with `in_features`."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        # A row has tens of entries at any width, so the initial weights are not scaled by `in_features`.
        self.weight = nn.Parameter(torch.empty(in_features, out_features).uniform_(-0.05, 0.05))
        self.bias = nn.Parameter(torch.zeros(out_features))

    def forward(self, rows: SparseRows) -> Tensor:
        return rows.multiply_matrix(self.weight) + self.bias


def build_hidden_layer(
    in_features: int,
    out_features: int,
    activation: str = "relu",
    batch_norm: bool = False,
    dropout: float = 0.0,
    sparse_input: bool = False,
) -> nn.Sequential:
    """Return the sequence linear, batch normalization, activation, dropout. A disabled step is `nn.Identity`."""
    linear_class = SparseLinear if sparse_input else nn.Linear
    return nn.Sequential(
        linear_class(in_features, out_features),
        nn.BatchNorm1d(out_features) if batch_norm else nn.Identity(),
        ACTIVATIONS[activation](),
        nn.Dropout(dropout) if dropout else nn.Identity(),
    )


def build_mlp(
    widths: Sequence[int],
    activation: str | Sequence[str] = "relu",
    batch_norm: bool = False,
    dropout: float = 0.0,
    sparse_input: bool = False,
) -> nn.Sequential:
    """Return a multilayer perceptron with a linear output. `widths` lists the input, hidden and output widths."""
    hidden_layers = [
        build_hidden_layer(widths[index], widths[index + 1], name, batch_norm, dropout, sparse_input and index == 0)
        for index, name in enumerate(resolve_activations(activation, len(widths) - 2))
    ]
    output_class = SparseLinear if sparse_input and not hidden_layers else nn.Linear
    return nn.Sequential(*hidden_layers, output_class(widths[-2], widths[-1]))
