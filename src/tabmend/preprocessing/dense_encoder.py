"""Robust scaling of numeric columns, and one-hot encoding of categorical ones."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tabmend.nn.corruption import Noise
from tabmend.nn.losses import compute_row_losses
from tabmend.persistence.binding import stored_as
from tabmend.preprocessing.matrices import FeatureMatrix, to_dense
from tabmend.preprocessing.table_encoder import NO_NOISE, TableEncoder
from tabmend.tables.kinds import CATEGORICAL_KINDS
from tabmend.tables.schema import Schema

_LINEAR_LIMIT = 2.0  # beyond this many scales from the center, a scaled value grows logarithmically
_MAX_LEVEL_COUNT = 2000
_POINT_MASS_FRACTION = 0.1  # a column with a larger fraction of rows at its minimum is centered there
_SCALE_QUANTILE = 0.9


@stored_as("dense_encoder")
@dataclass(frozen=True, eq=False)
class DenseEncoder(TableEncoder):
    """The inputs are the scaled numeric columns, then one for each frequent level of each categorical column.

    A missing value is encoded as 0, like a masked cell.
    """

    is_sparse = False

    numeric_indices: Tensor
    center: Tensor
    scale: Tensor  # 0 for a constant column
    minimum: Tensor
    maximum: Tensor
    one_hot_columns: Tensor  # for each one-hot input, the index of its column
    one_hot_levels: Tensor  # and the code of its level

    @classmethod
    def fit(cls, sample: np.ndarray, schema: Schema) -> DenseEncoder:
        categorical_mask = np.array([column.kind in CATEGORICAL_KINDS for column in schema.modeled_columns], bool)
        numeric_indices = np.flatnonzero(~categorical_mask)
        observed_values = get_observed_values(sample)
        scalings = [_fit_scaling(observed_values[index]) for index in numeric_indices]
        center, scale, minimum, maximum = np.array(scalings, np.float32).reshape(-1, len(_Scaling._fields)).T
        column_level_pairs = [
            (index, level)
            for index in np.flatnonzero(categorical_mask)
            for level in _find_frequent_levels(observed_values[index])
        ]
        one_hot_columns, one_hot_levels = np.array(column_level_pairs, int).reshape(-1, 2).T
        return cls(
            numeric_indices=torch.tensor(numeric_indices),
            center=torch.tensor(center),
            scale=torch.tensor(scale),
            minimum=torch.tensor(minimum),
            maximum=torch.tensor(maximum),
            one_hot_columns=torch.tensor(one_hot_columns),
            one_hot_levels=torch.tensor(one_hot_levels),
        )

    @property
    def column_indices(self) -> np.ndarray:
        return torch.cat([self.numeric_indices, self.one_hot_columns]).cpu().numpy()

    @property
    def output_width(self) -> int:
        return len(self.numeric_indices) + len(self.one_hot_columns)

    @property
    def default_loss(self) -> str:
        return "mse"

    def encode(self, batch: FeatureMatrix, noise: Noise = NO_NOISE) -> Tensor:
        cells = self._to_tensor(batch)
        if noise.kind == "swap":  # applied before the one-hot encoding, so that each category keeps exactly one level
            return self._encode_cells(noise(cells))
        return noise(self._encode_cells(cells))

    def encode_for_sklearn(self, batch: FeatureMatrix) -> np.ndarray:
        return self.encode(batch).cpu().numpy()

    def encode_targets(self, batch: FeatureMatrix) -> tuple[Tensor, Tensor]:
        cells = self._to_tensor(batch)
        cell_mask = ~cells.isnan()
        observed_mask = torch.cat([self._select_numeric(cell_mask), cell_mask[:, self.one_hot_columns]], 1)
        return self._scale_and_one_hot_encode(cells), observed_mask

    def compute_loss(self, loss_name: str, output_layer: nn.Linear, hidden: Tensor, batch: FeatureMatrix) -> Tensor:
        """`loss_name` applies to the numeric columns.

        One-hot outputs use cross-entropy at half weight, because a wrong level is an error in two of them.
        """
        numeric_count = len(self.numeric_indices)
        outputs = output_layer(hidden)
        targets, observed_mask = self.encode_targets(batch)
        numeric_targets = targets[:, :numeric_count]
        if loss_name == "cross-entropy":
            low = self._scale_values(self.minimum)
            high = self._scale_values(self.maximum)
            numeric_targets = ((numeric_targets - low) / (high - low).clamp(min=1e-6)).clamp(0, 1)
        numeric_losses = compute_row_losses(
            loss_name, outputs[:, :numeric_count], numeric_targets, observed_mask[:, :numeric_count]
        )
        losses = numeric_losses * numeric_count
        if one_hot_count := len(self.one_hot_columns):
            one_hot = np.s_[:, numeric_count:]
            level_losses = compute_row_losses(
                "cross-entropy", outputs[one_hot], targets[one_hot], observed_mask[one_hot]
            )
            losses = losses + level_losses * one_hot_count / 2
        return losses.mean() / self.output_width

    def activate_outputs(self, loss_name: str, outputs: Tensor) -> Tensor:
        numeric_count = len(self.numeric_indices)
        numeric = outputs[:, :numeric_count]
        low = self._scale_values(self.minimum)
        high = self._scale_values(self.maximum)
        numeric = low + (high - low) * numeric.sigmoid() if loss_name == "cross-entropy" else numeric.clamp(low, high)
        return torch.cat([numeric, outputs[:, numeric_count:].sigmoid()], dim=1)

    def decode(self, reconstruction: Tensor, column_count: int) -> np.ndarray:
        cells = torch.full((len(reconstruction), column_count), torch.nan, device=self.device)
        scaled, probabilities = reconstruction.split([len(self.numeric_indices), len(self.one_hot_columns)], dim=1)
        clamped = scaled.clamp(-_LINEAR_LIMIT, _LINEAR_LIMIT)
        z_scores = clamped + (scaled - clamped).abs().expm1().copysign(scaled)
        cells[:, self.numeric_indices] = (self.center + self.scale * z_scores).clamp(self.minimum, self.maximum)
        for column_index in self.one_hot_columns.unique().tolist():
            level_mask = self.one_hot_columns == column_index
            cells[:, column_index] = self.one_hot_levels[level_mask][probabilities[:, level_mask].argmax(dim=1)]
        return cells.cpu().numpy()

    def _to_tensor(self, batch: FeatureMatrix) -> Tensor:
        return torch.from_numpy(to_dense(batch)).to(self.device)

    def _select_numeric(self, cells: Tensor) -> Tensor:
        return cells if len(self.numeric_indices) == cells.shape[1] else cells.index_select(1, self.numeric_indices)

    def _scale_values(self, values: Tensor) -> Tensor:
        """Return z = (values - center) / scale, in which the excess of |z| over _LINEAR_LIMIT becomes its log1p."""
        z_scores = (values - self.center).div_(self.scale).nan_to_num_(0, 0, 0)
        clamped = z_scores.clamp(-_LINEAR_LIMIT, _LINEAR_LIMIT)
        return z_scores.sub_(clamped).abs_().log1p_().copysign_(clamped).add_(clamped)

    def _encode_cells(self, cells: Tensor) -> Tensor:
        """Return all inputs. A subclass appends those that are not reconstructed."""
        return self._scale_and_one_hot_encode(cells)

    def _scale_and_one_hot_encode(self, cells: Tensor) -> Tensor:
        scaled = self._scale_values(self._select_numeric(cells))
        if not len(self.one_hot_columns):
            return scaled
        return torch.cat([scaled, cells.index_select(1, self.one_hot_columns) == self.one_hot_levels], dim=1)


def get_observed_values(sample: np.ndarray) -> list[np.ndarray]:
    """Return each column of `sample` without its missing values."""
    return [values[~np.isnan(values)] for values in sample.T.copy()]


class _Scaling(NamedTuple):
    center: float
    scale: float
    minimum: float
    maximum: float


def _fit_scaling(values: np.ndarray) -> _Scaling:
    """Center a column on its median, or on its minimum if it has a point mass there, as counts, flags and pixels do.

    The scale is a quantile of the nonzero distances from the center. With the standard deviation, a column that is
    rarely nonzero would dominate the embedding.
    """
    if not len(values):
        return _Scaling(center=0, scale=0, minimum=np.nan, maximum=np.nan)
    minimum = values.min()
    maximum = values.max()
    center = minimum if (values == minimum).mean() > _POINT_MASS_FRACTION else np.median(values)
    scale = np.quantile(np.abs(values[values != center] - center), _SCALE_QUANTILE) if maximum > minimum else 0.0
    return _Scaling(center, scale, minimum, maximum)


def _find_frequent_levels(codes: np.ndarray) -> np.ndarray:
    """Return the codes that occur often enough to learn from. The most frequent one is always included."""
    counts = np.bincount(codes.astype(int))
    min_count = min(max(2, len(codes) / _MAX_LEVEL_COUNT), int(counts.max(initial=1)))
    return np.flatnonzero(counts >= min_count)
