"""Batched training of many networks of one width.

Each tensor has an axis that indexes the networks, and no reduction runs along that axis. Each network therefore learns
what it would learn alone, and one that diverges affects no other.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.adam import adam

from tabmend.study.network import NEGATIVE_SLOPE

_MAX_GRADIENT_NORM = 1.0
_ALIGNMENT = 8  # the fastest GPU matrix kernels require sizes that are multiples of this
_WEIGHT_MATRIX_NAMES = ("first.weight", "second.weight", "output.weight")
_COLUMN_AXIS_BY_PARAMETER = {"first.weight": 2, "output.weight": 1, "output.bias": 1}


def pad_to_alignment(tensor: Tensor, axis: int = -1) -> Tensor:
    """Return `tensor` with zeros appended along `axis`, up to a multiple of _ALIGNMENT."""
    trailing_axis_count = tensor.ndim - 1 - axis % tensor.ndim
    return functional.pad(tensor, [0, 0] * trailing_axis_count + [0, -tensor.shape[axis] % _ALIGNMENT])


def _multiply_batched(left: Tensor, right: Tensor, rows_first: bool = False) -> Tensor:
    """Return one product for each network. With `rows_first`, its memory layout is (rows, networks, units)."""
    if len(left) == 1:
        return (left[0] @ right[0])[None]
    if not rows_first:
        return left @ right
    output = left.new_empty(left.shape[1], len(left), right.shape[2]).transpose(0, 1)
    return torch.bmm(left, right, out=output)


class _BatchedLinear(torch.autograd.Function):
    """Maps (rows, networks, inputs) to (rows, networks, outputs), without autograd's copy into batch norm's layout."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _multiply_batched(inputs.transpose(0, 1), weight.mT, rows_first=True).transpose(0, 1).detach()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor]:
        inputs, weight = context.saved_tensors
        output_gradient = gradients[0].transpose(0, 1)
        input_gradient = None
        if context.needs_input_grad[0]:
            input_gradient = _multiply_batched(output_gradient, weight, rows_first=True).transpose(0, 1)
        return input_gradient, _multiply_batched(output_gradient.mT, inputs.transpose(0, 1))


@dataclass(frozen=True)
class _OptimizerGroup:
    """Consecutive networks with one learning rate. Fused Adam takes a single rate, so it runs once for each group."""

    learning_rate: float
    network_slice: slice
    step_counts: list[Tensor]

    def slice_tensors(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        return [tensor[self.network_slice] for tensor in tensors]


class NetworkStack:
    """Inputs are (rows, networks, columns), padded by `pad_to_alignment`. Matrix products run in `dtype`."""

    def __init__(
        self, networks: Sequence[nn.Module], learning_rates: Sequence[float], device: torch.device, dtype: torch.dtype
    ) -> None:
        states = [network.state_dict() for network in networks]
        self.dtype = dtype
        self.column_count = len(states[0]["output.bias"])
        self.state = {name: torch.stack([state[name].to(device) for state in states]) for name in states[0]}
        for name, axis in _COLUMN_AXIS_BY_PARAMETER.items():
            self.state[name] = pad_to_alignment(self.state[name], axis)
        self.parameters = {name: self.state[name] for name, _ in networks[0].named_parameters()}
        self.first_moments = [torch.zeros_like(parameter) for parameter in self.parameters.values()]
        self.second_moments = [torch.zeros_like(parameter) for parameter in self.parameters.values()]
        self.optimizer_groups = []
        start = 0
        for learning_rate, equal_rates in groupby(learning_rates):
            stop = start + len(list(equal_rates))
            step_counts = [torch.zeros((), device=device) for _ in self.parameters]
            self.optimizer_groups.append(_OptimizerGroup(learning_rate, slice(start, stop), step_counts))
            start = stop

    def step(self, inputs: Tensor, targets: Tensor, loss_weights: Tensor) -> Tensor:
        """Take one full-batch Adam step on the weighted squared error, and return each network's loss."""
        leaf_parameters = {
            name: parameter.to(self.dtype if name in _WEIGHT_MATRIX_NAMES else parameter.dtype)
            .detach()
            .requires_grad_()
            for name, parameter in self.parameters.items()
        }
        with torch.enable_grad():
            outputs = self._forward(inputs, leaf_parameters, training=True)
        errors = outputs.detach() - targets
        weighted_errors = errors * loss_weights
        gradients = torch.autograd.grad(outputs, list(leaf_parameters.values()), 2 * weighted_errors)
        self._apply_adam(_clip_gradients(gradients))
        return (errors * weighted_errors).sum(0).sum(1)

    def predict(self, inputs: Tensor) -> Tensor:
        """Evaluate in float32, so that a saved network reproduces the scored predictions."""
        return self._forward(inputs, self.parameters, training=False)[..., : self.column_count]

    def copy_state_dicts(self) -> list[dict[str, Tensor]]:
        """Return each network's state dict, without the padding and on the CPU."""
        unpadded = {
            name: self.state[name].narrow(axis, 0, self.column_count)
            for name, axis in _COLUMN_AXIS_BY_PARAMETER.items()
        }
        copies = [tensor.to("cpu", copy=True) for tensor in (self.state | unpadded).values()]
        return [dict(zip(self.state, tensors, strict=True)) for tensors in zip(*copies, strict=True)]

    def _forward(self, inputs: Tensor, parameters: dict[str, Tensor], training: bool) -> Tensor:
        activations = inputs.to(parameters["first.weight"].dtype)
        for layer in ("first", "second"):
            preactivations = _BatchedLinear.apply(activations, parameters[f"{layer}.weight"])
            normalized = functional.batch_norm(
                preactivations.flatten(1),
                running_mean=self.state[f"{layer}_norm.running_mean"].view(-1),
                running_var=self.state[f"{layer}_norm.running_var"].view(-1),
                weight=parameters[f"{layer}_norm.weight"].view(-1),
                bias=parameters[f"{layer}_norm.bias"].view(-1),
                training=training,
            )
            activations = functional.leaky_relu_(normalized, NEGATIVE_SLOPE).view_as(preactivations)
        logits = _BatchedLinear.apply(activations, parameters["output.weight"]) + parameters["output.bias"]
        return torch.sigmoid_(logits)

    def _apply_adam(self, gradients: list[Tensor]) -> None:
        for group in self.optimizer_groups:
            adam(
                params=group.slice_tensors(self.parameters.values()),
                grads=group.slice_tensors(gradients),
                exp_avgs=group.slice_tensors(self.first_moments),
                exp_avg_sqs=group.slice_tensors(self.second_moments),
                max_exp_avg_sqs=[],
                state_steps=group.step_counts,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=group.learning_rate,
                weight_decay=0,
                eps=1e-8,
                maximize=False,
            )


def _clip_gradients(gradients: Sequence[Tensor]) -> list[Tensor]:
    """Return `gradients` in float32, with each network's total norm clipped at _MAX_GRADIENT_NORM."""
    flat_gradients = [gradient.flatten(1).float() for gradient in gradients]
    norms = torch.stack([torch.linalg.vector_norm(gradient, dim=1) for gradient in flat_gradients]).norm(dim=0)
    scale_factors = (_MAX_GRADIENT_NORM / (norms + 1e-6)).clamp(max=1)[:, None]
    return [
        flat_gradient.mul_(scale_factors).view(gradient.shape)
        for flat_gradient, gradient in zip(flat_gradients, gradients, strict=True)
    ]
