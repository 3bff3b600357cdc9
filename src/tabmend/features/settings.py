"""The resolved and validated hyperparameters of a network."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, Self

from tabmend.core.errors import ParameterError, TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_list
from tabmend.nn.corruption import NOISE_TYPES
from tabmend.nn.layers import resolve_activations
from tabmend.nn.losses import LOSS_NAMES

MAX_WEIGHT_COUNT = 250_000_000  # 1 GB, and five times as much during training
_MIN_ROWS_FOR_VALIDATION = 50  # below this, the default fraction holds out under five rows, too few for an estimate
_MAX_VALIDATION_ROWS = 2000

# The constraints on the fields of NetworkSettings and its subclasses.
_CHOICES = {"noise": NOISE_TYPES, "loss": LOSS_NAMES, "schedule": ("one-cycle", "constant")}
_INTEGER_MINIMUMS = {"dims": 1, "batch_size": 2, "members": 1}
_POSITIVE_FIELDS = ("epochs", "learning_rate", "pretrain_learning_rate")
_EXCLUSIVE_MAXIMUMS = {"dropout": 1, "label_smoothing": 1, "weight_decay": 100, "pretrain_epochs": 1_000_000}


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    """The values of NetworkOptions, after the defaults for a table have been applied."""

    hidden: Sequence[int]
    activation: str | Sequence[str] = "gelu"
    batch_norm: bool
    dropout: float = 0.0
    noise: str = "masking"
    noise_level: float
    loss: str
    epochs: float
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.05
    schedule: str = "one-cycle"
    validation_fraction: float
    mixed_precision: bool | None = None  # None: where it is faster

    def __post_init__(self) -> None:
        max_noise_level = 100 if self.noise == "gaussian" else 1
        maximums = _EXCLUSIVE_MAXIMUMS | {"noise_level": max_noise_level, "finetune_noise": max_noise_level}
        for name, value in vars(self).items():
            if name in _CHOICES and value not in _CHOICES[name]:
                raise ParameterError(name, value, f"one of {format_list(_CHOICES[name])}")
            if name in _INTEGER_MINIMUMS and not _is_integer_at_least(value, _INTEGER_MINIMUMS[name]):
                raise ParameterError(name, value, f"an integer of at least {_INTEGER_MINIMUMS[name]}")
            if name in _POSITIVE_FIELDS and not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise ParameterError(name, value, "a positive number")
            if name in maximums and not (isinstance(value, Real) and 0 <= float(value) < maximums[name]):
                raise ParameterError(name, value, f"in [0, {maximums[name]})")
        _check_validation_fraction(self.validation_fraction)
        if isinstance(self.hidden, Real) or not all(_is_integer_at_least(width, 1) for width in self.hidden):
            raise ParameterError("hidden", self.hidden, "a list of positive integers")
        resolve_activations(self.activation, len(self.hidden))

    @property
    def encoder_widths(self) -> list[int]:
        return list(self.hidden)

    def with_overrides(self, parameters: Mapping[str, Any]) -> Self:
        """Return a copy in which each of the estimator's `parameters` that is not None replaces its field."""
        names = [field.name for field in fields(self) if parameters.get(field.name) is not None]
        return replace(self, **{name: parameters[name] for name in names})

    def check_size(self, input_width: int, output_width: int) -> None:
        """Raise TabmendError if the encoder and its mirrored decoder exceed MAX_WEIGHT_COUNT together."""
        # The weights of the first layer are counted twice.
        widths = [2 * input_width, *self.encoder_widths, *reversed(self.encoder_widths[:-1]), output_width]
        if sum(map(math.prod, pairwise(widths))) > MAX_WEIGHT_COUNT:
            raise TabmendError(
                f"The network would have over {MAX_WEIGHT_COUNT:,} weights. Reduce the widths in "
                f"{format_parameter('hidden')}."
            )

    def format_summary(self) -> str:
        layers = f"hidden layers {'-'.join(map(str, self.hidden))}" if len(self.hidden) else "no hidden layers"
        noise_level = f"{self.noise_level:.2g}" if self.noise == "gaussian" else f"{self.noise_level:.0%}"
        epochs = f"{self.epochs:g} epoch{'' if self.epochs == 1 else 's'}"
        return f"Network: {layers}, {self.noise} noise {noise_level}, {self.loss} loss, {epochs}."


def resolve_validation_fraction(requested_fraction: float | None, row_count: int) -> float:
    if requested_fraction is not None:
        _check_validation_fraction(requested_fraction)
        return requested_fraction
    return min(0.1, _MAX_VALIDATION_ROWS / row_count) if row_count >= _MIN_ROWS_FOR_VALIDATION else 0.0


def resolve_hidden_widths(parameters: Mapping[str, Any], default_widths: Sequence[int]) -> Sequence[int]:
    """Return `default_widths`; or, if `parameters` has several activations, one halving width for each of them."""
    activations = parameters.get("activation")
    if activations is None or isinstance(activations, str) or len(activations) < 2:
        return default_widths
    first_width = max(default_widths, default=512)
    return [max(first_width >> depth, 32) for depth in range(len(activations))]


def clamp(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def _check_validation_fraction(fraction: float) -> None:
    if not 0 <= fraction <= 0.5:
        raise ParameterError("validation_fraction", fraction, "in [0, 0.5]")


def _is_integer_at_least(value: object, minimum: int) -> bool:
    return isinstance(value, Integral) and int(value) >= minimum
