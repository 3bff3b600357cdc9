"""The interface of an encoder from the rows of a table to the inputs of a network, and from its outputs back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from tabmend.nn.corruption import Noise
from tabmend.nn.layers import SparseRows
from tabmend.preprocessing.matrices import FeatureMatrix

NO_NOISE = Noise()


@dataclass(frozen=True, eq=False)
class TableEncoder(ABC):
    """A network reads `input_width` inputs, and reconstructs the first `output_width` of them.

    Every field of a subclass is a tensor.
    """

    is_sparse: ClassVar[bool]

    @property
    @abstractmethod
    def column_indices(self) -> np.ndarray:
        """For each input, the index of the table column that it is derived from."""

    @property
    @abstractmethod
    def output_width(self) -> int: ...

    @property
    @abstractmethod
    def default_loss(self) -> str: ...

    @abstractmethod
    def encode(self, batch: FeatureMatrix, noise: Noise = NO_NOISE) -> Tensor | SparseRows:
        """Return the (rows, input_width) inputs of the network, corrupted by `noise`."""

    @abstractmethod
    def encode_for_sklearn(self, batch: FeatureMatrix) -> FeatureMatrix:
        """Return the inputs without noise, as a NumPy or SciPy matrix."""

    @abstractmethod
    def encode_targets(self, batch: FeatureMatrix) -> tuple[Tensor, Tensor]:
        """Return the (rows, output_width) reconstruction targets, and the mask of those that are observed."""

    @abstractmethod
    def compute_loss(self, loss_name: str, output_layer: nn.Linear, hidden: Tensor, batch: FeatureMatrix) -> Tensor:
        """Return the mean loss of reconstructing `batch` from `hidden`, the activations of the last hidden layer."""

    @abstractmethod
    def activate_outputs(self, loss_name: str, outputs: Tensor) -> Tensor:
        """Convert the outputs of a network that was trained with `loss_name` to the units of `encode_targets`."""

    @abstractmethod
    def decode(self, reconstruction: Tensor, column_count: int) -> FeatureMatrix:
        """Return the valid table rows that are nearest to `reconstruction`, a result of `activate_outputs`."""

    @property
    def input_width(self) -> int:
        return len(self.column_indices)

    @property
    def column_count(self) -> int:
        """The number of table columns that have at least one input."""
        return len(np.unique(self.column_indices))

    @property
    def device(self) -> torch.device:
        return next(iter(vars(self).values())).device

    def to(self, device: torch.device) -> Self:
        return replace(self, **{name: tensor.to(device) for name, tensor in vars(self).items()})
