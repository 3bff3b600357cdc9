"""The settings of a stacked autoencoder. Their defaults depend only on a table's size and column kinds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tabmend.core.errors import ParameterError
from tabmend.features.settings import NetworkSettings, clamp, resolve_hidden_widths, resolve_validation_fraction
from tabmend.persistence.binding import stored_as
from tabmend.preprocessing.table_encoder import TableEncoder

_MIN_LARGE_TABLE_ROWS = 10_000


@stored_as("stack_settings")
@dataclass(frozen=True, kw_only=True)
class StackSettings(NetworkSettings):
    """`epochs` and `learning_rate` are those of fine-tuning."""

    pretrain_epochs: float
    pretrain_learning_rate: float = 3e-3
    finetune_noise: float
    label_smoothing: float = 0.0
    members: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if not len(self.hidden):
            raise ParameterError("hidden", self.hidden, "a list of at least one width")

    def format_summary(self) -> str:
        return super().format_summary() + (f" {self.members} networks are averaged." if self.members > 1 else "")


def resolve_classifier_settings(
    parameters: Mapping[str, Any], row_count: int, table_encoder: TableEncoder
) -> StackSettings:
    """Return the defaults for pre-training or fine-tuning on `row_count` rows, overridden by `parameters`."""
    column_count = table_encoder.column_count
    is_small = row_count < _MIN_LARGE_TABLE_ROWS
    has_validation = parameters["validation_fraction"] != 0
    batch_size = 96 if is_small else 1024 if table_encoder.is_sparse else 256
    # Wide tables are redundant, so they tolerate more noise. Small ones need it as regularization.
    default_noise_level = clamp(0.005 * column_count, 0.02, 0.4 if is_small and column_count < 256 else 0.3)
    noise_level = default_noise_level if parameters["noise_level"] is None else parameters["noise_level"]
    # Reconstructing thousands of fingerprint bits dominates the run time, and a small table gains nothing from more.
    pretrain_step_count = 60 if is_small and column_count > 1000 else 150
    epochs = clamp(400 * batch_size / row_count, 30, 200) if is_small else clamp(1.8e6 / row_count, 2, 30)
    return StackSettings(
        hidden=resolve_hidden_widths(parameters, (512, 256, 128) if 256 <= column_count < 5000 else (256, 128)),
        batch_norm=True,
        dropout=default_noise_level if is_small else 0.0,
        noise_level=noise_level,
        finetune_noise=noise_level,
        loss=table_encoder.default_loss,
        pretrain_epochs=clamp(pretrain_step_count * batch_size / row_count, 1, 50),
        epochs=math.ceil(epochs),
        weight_decay=1.0 if is_small else 0.2,
        batch_size=batch_size,
        learning_rate=3e-3,
        label_smoothing=0.1 if has_validation else 0.0,  # calibration undoes it, which needs validation rows
        validation_fraction=0.2 if is_small else max(resolve_validation_fraction(None, row_count), 0.01),
        members=5 if is_small and has_validation else 1,
    ).with_overrides(parameters)


def resolve_regressor_settings(parameters: Mapping[str, Any], row_count: int) -> StackSettings:
    """Return the defaults for training on `row_count` rows, overridden by `parameters`."""
    batch_size = 128 if row_count < 5000 else 256
    return StackSettings(
        hidden=resolve_hidden_widths(parameters, (128, 64)),
        activation="silu",
        batch_norm=False,
        dropout=0.1,
        noise_level=0.1,
        finetune_noise=0.02,  # regression needs nearly exact inputs
        loss="mse",
        pretrain_epochs=clamp(25 * batch_size / row_count, 0.5, 25),
        epochs=math.ceil(clamp(300 * batch_size / row_count, 10, 150)),
        weight_decay=0.2,
        batch_size=batch_size,
        learning_rate=6e-3,
        validation_fraction=0.0,  # cross-validation replaces the validation rows
        members=3,
        mixed_precision=False,
    ).with_overrides(parameters)
