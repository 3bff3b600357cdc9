"""Monitoring a validation loss during training, with early stopping and weight averaging."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn


@dataclass
class EarlyStopping:
    """Records `compute_loss()` every `evaluation_interval` steps.

    If `max_stalled_evaluations` is set, training stops after that many evaluations without an improvement, and the
    best weights are restored.

    If `averaging_steps` is set, the weights that are evaluated and restored are an exponential moving average over
    about that many steps. The minimum often occurs at a high learning rate, when the weights of one step are noisy.
    """

    compute_loss: Callable[[], float]
    evaluation_interval: int
    max_stalled_evaluations: int | None = None
    averaging_steps: float = 0.0
    losses: dict[int, float] = field(default_factory=dict)  # by the number of completed steps
    _best_loss: float = math.inf
    _best_weights: dict[str, Tensor] = field(default_factory=dict)
    _stalled_count: int = 0
    _network_weights: list[Tensor] = field(default_factory=list)  # views of the network's tensors
    _averaged_weights: list[Tensor] = field(default_factory=list)

    def update_average(self, network: nn.Module, step: int) -> None:
        """Add the weights after `step`, counted from 1, to the moving average. Early steps decay faster."""
        if not self.averaging_steps:
            return
        if not self._network_weights:
            self._network_weights = [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
            self._averaged_weights = [tensor.clone() for tensor in self._network_weights]
            return
        update_rate = min(max(1 / self.averaging_steps, 3 / step), 1)
        for averaged, current in zip(self._averaged_weights, self._network_weights, strict=True):
            averaged.lerp_(current, update_rate)

    def evaluate_network(self, network: nn.Module, step: int) -> bool:
        """Record the validation loss after `step`, and return whether training should continue."""
        self._swap_weights()
        network.eval()
        with torch.no_grad():
            self.losses[step] = self.compute_loss()
        self._stalled_count += 1
        if self.max_stalled_evaluations is not None and self.losses[step] < self._best_loss:
            self._best_loss = self.losses[step]
            self._stalled_count = 0
            self._best_weights = {name: tensor.clone() for name, tensor in network.state_dict().items()}
        network.train()
        self._swap_weights()
        return self.max_stalled_evaluations is None or self._stalled_count < self.max_stalled_evaluations

    def restore_best_weights(self, network: nn.Module) -> None:
        if self._best_weights:
            network.load_state_dict(self._best_weights)

    def _swap_weights(self) -> None:
        for current, averaged in zip(self._network_weights, self._averaged_weights, strict=True):
            original = current.clone()
            current.copy_(averaged)
            averaged.copy_(original)
