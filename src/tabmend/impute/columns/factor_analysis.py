"""Factor analysis with missing values, fitted by expectation-maximization (EM).

It replaces the Gaussian mixtures in tables that are too wide for full covariance matrices: its cost is linear in the
number of columns.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
lazy from sklearn.utils.extmath import randomized_svd

from tabmend.persistence.binding import stored_as

_RANKS = (6, 32)
_EM_ITERATION_COUNT = 6
_MAX_ROWS = 4000
_MIN_INITIAL_NOISE_VARIANCE = 0.1
_MIN_NOISE_VARIANCE = 1e-3


class FactorPosterior(NamedTuple):
    means: np.ndarray  # (rows, rank)
    covariances: np.ndarray  # (rows, rank, rank)


@stored_as("factor_model")
@dataclass(frozen=True)
class FactorModel:
    """A row's z-scores are `means + loadings @ factors + noise`, where the factors are standard normal."""

    means: np.ndarray
    loadings: np.ndarray  # (columns, rank)
    noise_variances: np.ndarray

    @classmethod
    def from_svd(cls, z_scores: np.ndarray, rank: int, rng: np.random.Generator) -> FactorModel:
        """Initialize the model from the truncated SVD of the mean-imputed `z_scores`."""
        seed = int(rng.integers(2**31))
        _, singular_values, components = randomized_svd(np.nan_to_num(z_scores), rank, n_iter=3, random_state=seed)
        loadings = components.T * singular_values / np.sqrt(len(z_scores))
        noise_variances = np.maximum(1 - np.sum(loadings**2, axis=1), _MIN_INITIAL_NOISE_VARIANCE)
        return cls(np.zeros(len(loadings), np.float32), loadings.astype(np.float32), noise_variances.astype(np.float32))

    @property
    def rank(self) -> int:
        return self.loadings.shape[1]

    def compute_posterior(self, z_scores: np.ndarray) -> FactorPosterior:
        """Return the distribution of each row's factors, given its observed cells."""
        weighted_loadings = self.loadings / self.noise_variances[:, None]
        is_observed = (~np.isnan(z_scores)).astype(np.float32)
        precisions = is_observed @ _compute_outer_products(weighted_loadings, self.loadings)
        covariances = np.linalg.inv(precisions.reshape(-1, self.rank, self.rank).astype(float) + np.eye(self.rank))
        means = np.einsum("rab,rb->ra", covariances, np.nan_to_num(z_scores - self.means) @ weighted_loadings)
        return FactorPosterior(means.astype(np.float32), covariances.astype(np.float32))

    def run_em(self, z_scores: np.ndarray, iteration_count: int) -> FactorModel:
        z_scores = _subsample_rows(z_scores)
        model = self
        for _ in range(iteration_count):
            model = model._run_em_step(z_scores)
        return model

    def _run_em_step(self, z_scores: np.ndarray) -> FactorModel:
        is_observed = (~np.isnan(z_scores)).astype(np.float32)
        observed_counts = np.maximum(is_observed.sum(axis=0), 1)
        factors, covariances = self.compute_posterior(z_scores)
        centered = np.nan_to_num(z_scores - self.means)
        second_moments = _compute_outer_products(factors, factors) + covariances.reshape(len(z_scores), -1)
        gram_matrices = (is_observed.T @ second_moments).reshape(-1, self.rank, self.rank)
        # Automatic relevance determination: each factor has its own prior variance, so a redundant one shrinks to 0.
        penalties = self.noise_variances[:, None] / (np.mean(self.loadings**2, axis=0) + 1e-6)
        gram_matrices[:, np.arange(self.rank), np.arange(self.rank)] += penalties
        cross_products = centered.T @ factors
        loadings = np.linalg.solve(gram_matrices, cross_products[..., None])[..., 0]
        residual_squares = np.sum(centered**2, axis=0) - np.sum(loadings * cross_products, axis=1)
        noise_variances = (residual_squares + self.noise_variances.mean()) / observed_counts
        means = self.means + np.sum(is_observed * (centered - factors @ loadings.T), axis=0) / observed_counts
        return FactorModel(means, loadings, np.maximum(noise_variances, _MIN_NOISE_VARIANCE))

    def predict_moments(self, z_scores: np.ndarray) -> np.ndarray:
        """Return the moments of every cell, with the shape (2, rows, columns)."""
        factors, covariances = self.compute_posterior(z_scores)
        means = self.means + factors @ self.loadings.T
        loading_products = _compute_outer_products(self.loadings, self.loadings)
        factor_variances = covariances.reshape(len(z_scores), self.rank**2) @ loading_products.T
        return np.array([means, means**2 + self.noise_variances + factor_variances])


def fit_factor_models(z_scores: np.ndarray, rng: np.random.Generator) -> list[FactorModel]:
    """Fit a low-rank and a high-rank model. A rank is at most a third of the row count, so no row can be recovered."""
    sample = _subsample_rows(z_scores)
    ranks = [max(min(rank, len(z_scores) // 3), 1) for rank in _RANKS]
    return [FactorModel.from_svd(sample, rank, rng).run_em(z_scores, _EM_ITERATION_COUNT) for rank in ranks]


def _subsample_rows(z_scores: np.ndarray) -> np.ndarray:
    return z_scores[:: len(z_scores) // _MAX_ROWS + 1]


def _compute_outer_products(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the flattened outer product of each row of `left` with the same row of `right`."""
    return (left[:, :, None] * right[:, None, :]).reshape(len(left), left.shape[1] * right.shape[1])
