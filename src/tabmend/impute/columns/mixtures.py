"""Ensembles of Gaussian mixtures, fitted by expectation-maximization (EM) to rows with missing values."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from tabmend.core.jobs import map_jobs
from tabmend.impute.columns.mixture_kernels import accumulate_conditional_moments
from tabmend.impute.columns.moments import MEAN
from tabmend.persistence.binding import stored_as

MAX_MIXTURE_COLUMNS = 128
_MAX_ROWS = 20_000
_MAX_COMPONENTS = 128
_MAX_OPERATIONS = 4e8  # rows × columns² × components, in one EM iteration
_MIN_COMPONENT_ROWS = 2.5  # a smaller component would be a copy of a training row
_MIN_ROWS_FOR_THREADS = 100
_GAUSSIAN_ITERATION_COUNT = 12
_MIXTURE_ITERATION_COUNT = 5
_REFINEMENT_ITERATION_COUNT = 2


class MixtureConfig(NamedTuple):
    rows_per_component: float
    pooled_row_count: float  # the weight, in rows, of the pooled covariance in each component's covariance
    variance_floor: float  # added to each variance
    inverse_temperature: float  # of the responsibilities; below 1, more components contribute to a prediction
    member_count: int  # of the ensemble


# From a single Gaussian to many small components. Each is one base estimator, since the best depends on the column.
MIXTURE_CONFIGS = (
    MixtureConfig(np.inf, pooled_row_count=0, variance_floor=1e-5, inverse_temperature=1.0, member_count=1),
    MixtureConfig(60, pooled_row_count=5, variance_floor=3e-3, inverse_temperature=0.7, member_count=4),
    MixtureConfig(15, pooled_row_count=1.5, variance_floor=3e-4, inverse_temperature=0.6, member_count=6),
    MixtureConfig(15, pooled_row_count=1, variance_floor=0.15, inverse_temperature=0.6, member_count=3),
)


@stored_as("gaussian_mixture")
@dataclass(frozen=True)
class GaussianMixture:
    config_index: int  # into MIXTURE_CONFIGS
    means: np.ndarray  # (columns, components)
    precisions: np.ndarray  # (columns, columns, components)
    log_priors: np.ndarray  # each includes half of its precision's log determinant

    @classmethod
    def from_sufficient_statistics(cls, config_index: int, statistics: np.ndarray) -> GaussianMixture:
        """Run the M step. `statistics` holds each component's weighted outer products of the rows with a 1 appended."""
        config = MIXTURE_CONFIGS[config_index]
        row_counts = statistics[:, -1, -1]
        statistics = statistics[row_counts >= min(_MIN_COMPONENT_ROWS, row_counts.max())]
        row_counts = statistics[:, -1, -1, None, None]
        column_count = statistics.shape[1] - 1
        means = statistics[:, -1:, :-1] / row_counts
        scatter = statistics[:, :-1, :-1] - row_counts * means * means.transpose(0, 2, 1)
        pooled_scatter = config.pooled_row_count * scatter.sum(0) / row_counts.sum()
        covariances = (scatter + pooled_scatter) / (row_counts + config.pooled_row_count)
        # With few rows per column the covariance is nearly singular, and needs more regularization.
        variance_floor = config.variance_floor + min((3 * column_count / row_counts.sum()) ** 4, 0.3)
        covariances = covariances + variance_floor * np.eye(column_count)
        log_priors = np.log(row_counts.ravel()) - np.linalg.slogdet(covariances).logabsdet / 2
        return cls(
            config_index,
            means=means[:, 0].T.astype(np.float32, order="C"),
            precisions=np.linalg.inv(covariances).transpose(1, 2, 0).astype(np.float32, order="C"),
            log_priors=log_priors.astype(np.float32),
        )

    def run_em(self, z_scores: np.ndarray, iteration_count: int) -> GaussianMixture:
        mixture = self
        unused_moments = np.zeros((2, *z_scores.shape), np.float32)
        augmented_size = z_scores.shape[1] + 1
        for _ in range(iteration_count):
            statistics = np.zeros((len(mixture.log_priors), augmented_size, augmented_size))
            accumulate_conditional_moments(
                z_scores, mixture.means, mixture.precisions, mixture.log_priors, 1.0, unused_moments, statistics
            )
            mixture = GaussianMixture.from_sufficient_statistics(self.config_index, statistics)
        return mixture

    def sample_posterior(self, row_count: float, rng: np.random.Generator) -> GaussianMixture:
        """Draw the parameters of a single Gaussian, fitted to `row_count` rows, from their normal-Wishart posterior."""
        column_count = len(self.means)
        sample_count = int(np.clip(row_count, 2 * column_count + 10, _MAX_ROWS))
        cholesky = np.linalg.cholesky(self.precisions[..., 0].astype(float))
        samples = rng.standard_normal((sample_count, column_count)) @ cholesky.T
        precision = samples.T @ samples / sample_count
        deviation = np.linalg.solve(np.linalg.cholesky(precision).T, rng.standard_normal((column_count, 1)))
        means = self.means + deviation / np.sqrt(sample_count)
        return replace(self, means=means.astype(np.float32), precisions=precision[..., None].astype(np.float32))

    def predict_moments(self, z_scores: np.ndarray) -> np.ndarray:
        """Return the conditional moments of the missing cells, with the shape (2, rows, columns) and 0 elsewhere."""
        moments = np.zeros((2, *z_scores.shape), np.float32)
        inverse_temperature = MIXTURE_CONFIGS[self.config_index].inverse_temperature
        no_statistics = np.zeros((0, 0, 0))
        accumulate_conditional_moments(
            z_scores, self.means, self.precisions, self.log_priors, inverse_temperature, moments, no_statistics
        )
        return moments


def fit_mixtures(z_scores: np.ndarray, rng: np.random.Generator, is_fast: bool) -> list[GaussianMixture]:
    """Return the members of every config, or one of each if `is_fast`. The single Gaussian comes first.

    The list is empty for a single column, and for a table that is too wide for full covariance matrices.
    """
    if not 2 <= z_scores.shape[1] <= MAX_MIXTURE_COLUMNS:
        return []
    gaussian = _fit_member((0, rng), z_scores, None)
    config_indices = []
    for config_index, config in enumerate(MIXTURE_CONFIGS[1:], 1):
        config_indices += [config_index] * (1 if is_fast else config.member_count)
    jobs = zip(config_indices, rng.spawn(len(config_indices)), strict=True)
    with threadpool_limits(1, "blas"):  # Each member has a thread already.
        return [gaussian, *map_jobs(_fit_member, jobs, z_scores, gaussian, use_threads=True)]


def refine_mixtures(
    mixtures: list[GaussianMixture], z_scores: np.ndarray, rng: np.random.Generator
) -> list[GaussianMixture]:
    """Return `mixtures` after a few more EM iterations on `z_scores`."""
    jobs = zip(mixtures, rng.spawn(len(mixtures)), strict=True)
    with threadpool_limits(1, "blas"):
        return list(map_jobs(_refine_member, jobs, z_scores, use_threads=True))


def predict_moments_by_config(mixtures: list[GaussianMixture], z_scores: np.ndarray) -> list[np.ndarray]:
    """Return, for each config, the mean of its members' `predict_moments`."""
    n_jobs = None if len(z_scores) > _MIN_ROWS_FOR_THREADS else 1
    member_moments = map_jobs(GaussianMixture.predict_moments, mixtures, z_scores, n_jobs=n_jobs, use_threads=True)
    moments_by_config: dict[int, list[np.ndarray]] = {}
    for mixture, moments in zip(mixtures, member_moments, strict=True):
        moments_by_config.setdefault(mixture.config_index, []).append(moments)
    return [np.mean(moments_by_config[config_index], 0) for config_index in sorted(moments_by_config)]


def _fit_member(
    job: tuple[int, np.random.Generator], z_scores: np.ndarray, gaussian: GaussianMixture | None
) -> GaussianMixture:
    """Fit one mixture. It is initialized from the rows nearest to random centers, with `gaussian` imputing them."""
    config_index, rng = job
    z_scores = _subsample_rows(z_scores, rng)
    row_count, column_count = z_scores.shape
    initial_values = 0 if gaussian is None else gaussian.predict_moments(z_scores)[MEAN]
    completed = np.nan_to_num(z_scores).astype(float) + initial_values
    max_components = min(_MAX_COMPONENTS, _MAX_OPERATIONS / (row_count * column_count**2))
    component_count = int(max(min(row_count / MIXTURE_CONFIGS[config_index].rows_per_component, max_components), 1))
    # Random column weights make the members partition the rows differently.
    weighted = completed * np.sqrt(rng.gamma(2, 0.5, column_count))
    centers = weighted[rng.choice(row_count, component_count, replace=False)]
    assignments = ((centers**2).sum(axis=1) - 2 * weighted @ centers.T).argmin(axis=1)
    augmented = np.column_stack([completed, np.ones(row_count)])
    component_rows = (augmented[assignments == index] for index in range(component_count))
    statistics = np.array([rows.T @ rows for rows in component_rows])
    iteration_count = _GAUSSIAN_ITERATION_COUNT if gaussian is None else _MIXTURE_ITERATION_COUNT
    return GaussianMixture.from_sufficient_statistics(config_index, statistics).run_em(z_scores, iteration_count)


def _refine_member(job: tuple[GaussianMixture, np.random.Generator], z_scores: np.ndarray) -> GaussianMixture:
    mixture, rng = job
    return mixture.run_em(_subsample_rows(z_scores, rng), _REFINEMENT_ITERATION_COUNT)


def _subsample_rows(z_scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return z_scores if len(z_scores) <= _MAX_ROWS else z_scores[rng.choice(len(z_scores), _MAX_ROWS, replace=False)]
