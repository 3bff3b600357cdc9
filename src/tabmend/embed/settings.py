"""The settings of an Embedder. Their defaults depend only on a table's size and column kinds."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tabmend.features.settings import NetworkSettings, clamp, resolve_hidden_widths, resolve_validation_fraction
from tabmend.persistence.binding import stored_as
from tabmend.preprocessing.table_encoder import TableEncoder


@stored_as("embedder_settings")
@dataclass(frozen=True, kw_only=True)
class EmbedderSettings(NetworkSettings):
    dims: int

    @property
    def encoder_widths(self) -> list[int]:
        return [*self.hidden, self.dims]


def resolve_embedder_settings(
    parameters: Mapping[str, Any], row_count: int, table_encoder: TableEncoder
) -> EmbedderSettings:
    """Return the defaults for a table, overridden by those of the estimator's `parameters` that are not None."""
    dims = parameters["dims"]
    if dims is None:
        dims = int(clamp(table_encoder.column_count // 2, 1, 10))

    input_width = table_encoder.input_width
    first_width = 512 if input_width > 256 else 256 if input_width > 32 or row_count > 10_000 else 128
    hidden = [width for width in (first_width, first_width // 2, first_width // 4) if width > 2 * dims]
    if not hidden and not table_encoder.is_sparse:  # with tens of thousands of sparse columns, it doubles the memory
        hidden = [2 * dims]

    batch_size = 1024 if table_encoder.is_sparse and row_count > 20_000 else 256 if row_count > 5000 else 64
    # A small table needs many epochs to reach enough steps, and a very large one converges in a few.
    epochs = clamp(1500 * batch_size / row_count, 1, 200) if row_count < 15_000 else clamp(1.5e6 / row_count, 2, 25)
    if table_encoder.is_sparse and input_width > 5000:  # each step is expensive, and a wide output layer learns fast
        epochs /= 5

    # The more columns each dimension summarizes, the more of them can be masked.
    compression_ratio = table_encoder.column_count / max(dims, 1)
    return EmbedderSettings(
        dims=dims,
        hidden=resolve_hidden_widths(parameters, hidden),
        batch_norm=False,
        noise_level=round(clamp(0.1 * math.log2(compression_ratio / 2), 0.05, 0.35), 2),
        loss=table_encoder.default_loss,
        epochs=math.ceil(epochs),
        batch_size=batch_size,
        learning_rate=3e-3,
        validation_fraction=resolve_validation_fraction(parameters["validation_fraction"], row_count),
    ).with_overrides(parameters)
