"""Column-wise scaling of numeric matrices in which NaN marks a missing value."""

from dataclasses import dataclass
from types import EllipsisType
from typing import Self

import numpy as np

from tabmend.persistence.binding import stored_as

type ColumnIndices = np.ndarray | EllipsisType

_QUANTILE_COUNT = 65
_MAX_Z_SCORE = 1e3


@stored_as("standardizer")
@dataclass(frozen=True)
class Standardizer:
    """The affine map `(values - center) / scale`, with one center and one scale for each column.

    The methods take whole rows, or single cells with the `column_indices` of each.

    >>> standardizer = Standardizer.fit(np.array([[1.0, 5.0], [3.0, 5.0], [np.nan, 5.0]]))
    >>> standardizer.transform(np.array([[4.0, 6.0]])).tolist()
    [[2.0, 1.0]]
    """

    center: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, constant_scale: float = 1.0) -> Self:
        """Use each column's mean and standard deviation. A constant column gets `constant_scale`; inf maps it to 0."""
        center = np.nanmean(values, axis=0)
        std = np.nanstd(values, axis=0)
        return cls(center, np.where(std > 1e-12 * np.abs(center), std, constant_scale))

    def transform(self, values: np.ndarray, column_indices: ColumnIndices = ...) -> np.ndarray:
        return (values - self.center[column_indices]) / self.scale[column_indices]

    def inverse_transform(self, z_scores: np.ndarray, column_indices: ColumnIndices = ...) -> np.ndarray:
        scale = np.where(np.isinf(self.scale), 0, self.scale)
        return z_scores * scale[column_indices] + self.center[column_indices]


def standardize_columns(values: np.ndarray) -> np.ndarray:
    """Return the z-scores of a matrix by its own means and standard deviations. A constant column becomes 0."""
    return Standardizer.fit(values, constant_scale=np.inf).transform(values)


@stored_as("quantile_scaler")
@dataclass(frozen=True)
class QuantileScaler:
    """Maps numbers to float32 z-scores, and those to quantile ranks: the two inputs of the imputation networks."""

    standardizer: Standardizer
    quantiles: np.ndarray  # (columns, _QUANTILE_COUNT), as z-scores

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        standardizer = Standardizer.fit(values, constant_scale=np.inf)
        probabilities = np.linspace(0, 1, _QUANTILE_COUNT)
        z_scores = _round_z_scores(standardizer.transform(values))
        quantiles = [np.quantile(column[~np.isnan(column)], probabilities, method="nearest") for column in z_scores.T]
        return cls(standardizer, np.array(quantiles, np.float32).reshape(-1, _QUANTILE_COUNT))

    def transform(self, values: np.ndarray, column_indices: ColumnIndices = ...) -> np.ndarray:
        return _round_z_scores(self.standardizer.transform(values, column_indices))

    def compute_ranks(self, z_scores: np.ndarray) -> np.ndarray:
        return compute_quantile_ranks(z_scores, self.quantiles)


def compute_quantile_ranks(values: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Return the rank of each value in [0, 1], interpolated between the evenly spaced `quantiles` of its column.

    `quantiles` has the shape (columns, quantile count). Tied quantiles get the mean of their ranks.

    >>> compute_quantile_ranks(np.array([[0.0], [2.0], [9.0]]), np.array([[0.0, 0.0, 4.0]])).ravel().tolist()
    [0.25, 0.625, 1.0]
    """
    ranks = np.empty_like(values)
    for index, column_quantiles in enumerate(quantiles):
        distinct, first_indices, tie_counts = np.unique(column_quantiles, return_index=True, return_counts=True)
        mean_ranks = (first_indices + (tie_counts - 1) / 2) / (len(column_quantiles) - 1)
        ranks[:, index] = np.interp(values[:, index], distinct, mean_ranks)
    return ranks


def _round_z_scores(z_scores: np.ndarray) -> np.ndarray:
    """Round away the floating-point noise by which a table differs from the same table in other units."""
    return np.round(np.clip(z_scores, -_MAX_Z_SCORE, _MAX_Z_SCORE), 5).astype(np.float32, order="C")
