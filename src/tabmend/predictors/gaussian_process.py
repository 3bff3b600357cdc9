"""A Gaussian process for compositions, molecules and ordinary columns.

The kernel is the sum of a linear kernel, a Matérn 3/2 kernel with a length scale for each feature and, for molecules,
the Tanimoto kernel. Each group also has a random offset and a random smooth function, so that an effect within one
group is not extrapolated to others.
"""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from tabmend.nn.training import TrainingSchedule, run_training_loop
from tabmend.persistence.binding import NOT_STORED, stored_as
from tabmend.predictors.base import FeatureBlocks, Predictor, TrainingBudget, TrainingSet
from tabmend.stats.tanimoto import compute_tanimoto

_TRAINING_BATCH_SIZE = 300
_PREDICTION_BATCH_SIZE = 1000
_LEARNING_RATE = 0.25
_MIN_NOISE_VARIANCE = 2e-3
# The step size of one feature's length scale relative to that of its block, for which there is more evidence.
_FEATURE_STEP_SIZE = 0.5


class _Variances[Value](NamedTuple):
    """The variance of each term of the kernel."""

    matern: Value
    linear: Value
    tanimoto: Value
    matern_times_tanimoto: Value
    group_offset: Value
    group_matern: Value
    noise: Value


_INITIAL_VARIANCES = _Variances(0.5, 0.2, 0.3, 0.2, 0.1, 0.1, 0.05)


class _KernelParameters(nn.Module):
    """The logarithms of factors on the initial variances and inverse length scales."""

    def __init__(self, blocks: list[np.ndarray]) -> None:
        super().__init__()
        self.block_indices = torch.repeat_interleave(torch.tensor([block.shape[1] for block in blocks]))
        # At first each block contributes equally, and a typical pair of rows is one length scale apart.
        block_variances = [float(block.var(axis=0).sum()) for block in blocks]
        block_count = sum(variance > 0 for variance in block_variances) or 1
        block_scales = [1 / math.sqrt(2 * block_count * max(variance, 0.05)) for variance in block_variances]
        self.initial_scales = torch.tensor(block_scales)[self.block_indices]
        self.log_variances = nn.Parameter(torch.zeros(len(_INITIAL_VARIANCES)))
        self.log_block_scales = nn.Parameter(torch.zeros(2, len(blocks)))
        self.log_feature_scales = nn.Parameter(torch.zeros(len(self.block_indices)))

    def forward(self) -> tuple[Tensor, Tensor]:
        """Return the variances, and the (2, features) inverse length scales of the Matérn and the linear kernel."""
        log_scales = self.log_block_scales[:, self.block_indices] + _FEATURE_STEP_SIZE * self.log_feature_scales
        return torch.tensor(_INITIAL_VARIANCES) * self.log_variances.exp(), self.initial_scales * log_scales.exp()


@stored_as("gaussian_process")
@dataclass(frozen=True, eq=False)
class GaussianProcess(Predictor):
    """The posterior mean, with kernel parameters that maximise the marginal likelihood of random batches."""

    stored_indices: np.ndarray  # of its training rows
    center: Tensor
    variances: Tensor
    inverse_length_scales: Tensor
    dual_coefficients: Tensor
    training_features: FeatureBlocks | None = field(default=None, metadata=NOT_STORED)

    @classmethod
    def fit(cls, training_set: TrainingSet, budget: TrainingBudget, rng: np.random.Generator) -> Self:
        row_indices = _select_rows(training_set, budget.max_kernel_rows)
        features = training_set.features[row_indices]
        y = torch.tensor(training_set.y[row_indices]).float().double()
        groups = torch.tensor(training_set.groups[row_indices])
        blocks = _get_continuous_blocks(features)
        points = torch.from_numpy(np.hstack(blocks))
        center = points.mean(dim=0)
        points = points - center
        tanimoto = _compute_tanimoto_kernel(features, features)
        parameters = _KernelParameters(blocks)

        def compute_training_covariance(batch: np.ndarray | slice) -> Tensor:
            variance_vector, scales = parameters()
            variances = _Variances(*variance_vector)
            batch_tanimoto = None if tanimoto is None else tanimoto[batch][:, batch]
            covariance, matern = _compute_covariance(points[batch], points[batch], batch_tanimoto, variances, scales)
            is_same_group = groups[batch, None] == groups[batch]
            within_groups = is_same_group * (variances.group_offset + variances.group_matern * matern)
            return covariance + within_groups + (variances.noise + _MIN_NOISE_VARIANCE) * torch.eye(len(covariance))

        def compute_surrogate_loss(batch: np.ndarray) -> Tensor:
            """Its gradient is that of the negative log likelihood, without differentiating through the inverse."""
            covariance = compute_training_covariance(batch)
            precision = torch.cholesky_inverse(_compute_cholesky(covariance.detach()))
            dual = precision @ y[batch]
            return ((precision - dual.outer(dual)).float() * covariance).sum() / (2 * len(batch))

        batches = (rng.permutation(len(y))[:_TRAINING_BATCH_SIZE] for _ in range(budget.kernel_step_count))
        schedule = TrainingSchedule(budget.kernel_step_count, _LEARNING_RATE, weight_decay=0.05)
        run_training_loop(parameters, batches, compute_surrogate_loss, schedule, "Gaussian process")
        with torch.no_grad():
            cholesky_factor = _compute_cholesky(compute_training_covariance(slice(None)))
            variance_vector, scales = parameters()
            return cls(
                stored_indices=training_set.stored_indices[row_indices],
                center=center,
                variances=variance_vector,
                inverse_length_scales=scales,
                dual_coefficients=torch.cholesky_solve(y[:, None], cholesky_factor)[:, 0],
            )

    def with_stored_rows(self, stored_features: FeatureBlocks) -> Self:
        return replace(self, training_features=stored_features[self.stored_indices])

    def predict(self, features: FeatureBlocks) -> np.ndarray:
        assert self.training_features is not None, "call with_stored_rows first"
        training_points = self._compute_points(self.training_features)
        variances = _Variances(*self.variances.double())
        scales = self.inverse_length_scales.double()
        means = []
        for row_indices in np.array_split(np.arange(len(features)), len(features) // _PREDICTION_BATCH_SIZE + 1):
            batch = features[row_indices]
            tanimoto = _compute_tanimoto_kernel(batch, self.training_features)
            covariance, _ = _compute_covariance(
                self._compute_points(batch), training_points, tanimoto, variances, scales
            )
            means.append((covariance @ self.dual_coefficients).numpy())
        return np.concatenate(means)

    def _compute_points(self, features: FeatureBlocks) -> Tensor:
        return torch.from_numpy(np.hstack(_get_continuous_blocks(features))).double() - self.center


def _select_rows(training_set: TrainingSet, max_rows: int) -> np.ndarray:
    """Return the indices of at most `max_rows` stored rows. The largest groups are subsampled first."""
    candidates = np.flatnonzero(training_set.stored_indices >= 0)
    index_in_group = pd.Series(candidates).groupby(training_set.groups[candidates]).cumcount().to_numpy()
    return candidates[np.argsort(index_in_group, kind="stable")[:max_rows]]


def _get_continuous_blocks(features: FeatureBlocks) -> list[np.ndarray]:
    """The square roots of the fractions resolve small amounts, such as those of a lubricant or a dopant."""
    return [
        features.numeric,
        features.ranks,
        features.indicators,
        features.fractions,
        np.sqrt(features.fractions),
        features.element_properties,
    ]


def _compute_tanimoto_kernel(first: FeatureBlocks, second: FeatureBlocks) -> Tensor | None:
    if not first.fingerprints.shape[1]:
        return None
    return torch.from_numpy(compute_tanimoto(first.fingerprints, second.fingerprints))


def _compute_covariance(
    first: Tensor, second: Tensor, tanimoto: Tensor | None, variances: _Variances[Tensor], scales: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the covariance between rows of different groups, and its Matérn correlation."""
    matern_scales, linear_scales = scales
    left = first * matern_scales
    right = second * matern_scales
    squared_distances = left.square().sum(dim=1)[:, None] + right.square().sum(dim=1) - 2 * left @ right.T
    distances = (3 * squared_distances.clamp(min=1e-8)).sqrt()
    matern = (1 + distances) * (-distances).exp()
    covariance = variances.matern * matern + (first * (variances.linear * linear_scales.square())) @ second.T + 1
    if tanimoto is not None:
        covariance = covariance + tanimoto * (variances.tanimoto + variances.matern_times_tanimoto * matern)
    return covariance, matern


def _compute_cholesky(matrix: Tensor) -> Tensor:
    """Return the lower factor in float64, with jitter on the diagonal if float32 rounding left `matrix` indefinite."""
    matrix = matrix.double()
    jitter = _MIN_NOISE_VARIANCE
    while (result := torch.linalg.cholesky_ex(matrix)).info and jitter < 1e6:
        matrix.diagonal().add_(jitter)
        jitter *= 10
    return result.L
