"""A dense encoder with additional inputs, which help a classifier but would distort an embedding."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from tabmend.persistence.binding import stored_as
from tabmend.preprocessing.dense_encoder import DenseEncoder, get_observed_values
from tabmend.tables.schema import Schema

_INDICATOR_WEIGHT = 0.3  # below the scale of a value, so that the network uses missingness only on strong evidence
_MIN_MISSING_COUNT = 3  # for a column to get an indicator
_RAMP_COUNT = 4
_MAX_RAMP_COLUMN_COUNT = 255


@stored_as("enriched_encoder")
@dataclass(frozen=True, eq=False)
class EnrichedEncoder(DenseEncoder):
    """Appends missing-value indicators, and then ramps, to the inputs of DenseEncoder. Neither is reconstructed.

    The ramps are a piecewise linear encoding: each rises across one quartile of a numeric column, and is constant
    elsewhere. They let the first layer learn a threshold, as a decision tree does.
    """

    indicator_columns: Tensor
    ramp_columns: Tensor
    ramp_starts: Tensor
    ramp_ends: Tensor

    @classmethod
    def fit(cls, sample: np.ndarray, schema: Schema) -> EnrichedEncoder:
        base = DenseEncoder.fit(sample, schema)
        observed_values = get_observed_values(sample)
        numeric_indices = base.numeric_indices.tolist()

        # Two standard deviations, clamped around the robust scale. This amplifies a column that is rarely nonzero.
        numeric_values = [observed_values[index] for index in numeric_indices]
        doubled_stds = torch.tensor([2 * values.std(dtype=float) if len(values) else 0.0 for values in numeric_values])
        scale = doubled_stds.float().clamp(0.4 * base.scale, 1.5 * base.scale)
        # The mean of the log-compressed values. A masked or missing cell is then neutral, instead of meaning "absent".
        scaled_values, _ = base.encode_targets(sample)
        center = base.center + base.scale * scaled_values[:, : len(numeric_indices)].mean(dim=0)

        indicator_columns = [
            index for index, values in enumerate(observed_values) if 0 < len(values) <= len(sample) - _MIN_MISSING_COUNT
        ]
        ramp_indices = numeric_indices if len(numeric_indices) <= _MAX_RAMP_COLUMN_COUNT else []
        ramps = [
            (index, start, end)
            for index in ramp_indices
            for start, end in pairwise(_compute_knots(observed_values[index]))
        ]
        ramp_columns, ramp_starts, ramp_ends = torch.tensor(ramps, dtype=torch.float32).reshape(-1, 3).T.contiguous()
        return cls(
            **vars(base) | {"center": center, "scale": scale},
            indicator_columns=torch.tensor(indicator_columns, dtype=torch.int64),
            ramp_columns=ramp_columns.long(),
            ramp_starts=ramp_starts,
            ramp_ends=ramp_ends,
        )

    @property
    def column_indices(self) -> np.ndarray:
        return np.r_[super().column_indices, self.indicator_columns.cpu().numpy(), self.ramp_columns.cpu().numpy()]

    def _encode_cells(self, cells: Tensor) -> Tensor:
        base_inputs = super()._encode_cells(cells)
        if not len(self.indicator_columns) and not len(self.ramp_columns):
            return base_inputs
        indicators = _INDICATOR_WEIGHT * cells.index_select(1, self.indicator_columns).isnan()
        ramps = (cells.index_select(1, self.ramp_columns) - self.ramp_starts) / (self.ramp_ends - self.ramp_starts)
        return torch.cat([base_inputs, indicators, (ramps.clamp(0, 1) - 0.5).nan_to_num(0)], dim=1)


def _compute_knots(values: np.ndarray) -> list[float]:
    """Return the ends of a column's ramps. A column with few distinct values has none."""
    if len(np.unique(values)) <= _RAMP_COUNT:
        return []
    quantiles = np.quantile(values[values > values.min()], np.linspace(0.02, 0.98, _RAMP_COUNT + 1))
    return np.unique(quantiles.astype(np.float32)).tolist()
