"""The tail probabilities of a column's standardized residuals.

The largest residuals on each side follow a generalized Pareto distribution, contaminated by erroneous cells.
Probabilities are averaged over the posterior of its shape and scale on a grid, so a short column is judged cautiously.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

# From an exponential tail to a Cauchy one. A normal tail is lighter still, so its probabilities are conservative.
_SHAPES = np.array([0.001, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 1.0])[:, None, None]
# By whether the scale is logarithmic. There an exponential tail is already a power law, and heavier ones are rare.
_SHAPE_HYPERPRIORS = {False: softmax(-2.5 * _SHAPES.ravel()), True: softmax(-16 * _SHAPES.ravel())}
_HYPERPRIOR_WEIGHT = 10  # in columns
_EM_ITERATION_COUNT = 150
_SCALES = np.geomspace(0.4, 3, 16)[:, None]
_SCALE_PRIOR = softmax(-((np.log(_SCALES.ravel() / 0.6) / 0.5) ** 2) / 2)  # a normal tail has a scale of about 0.6
_CONTAMINATIONS = np.array([0.001, 0.05, 0.3])  # the fraction of a tail that is erroneous
_CONTAMINATION_PRIOR = np.array([0.9, 0.08, 0.02])
# The residual of an erroneous cell is log-uniform from 4 to 1,600 standard deviations.
_MIN_ERROR_RESIDUAL = 4.0
_ERROR_LOG_RANGE = 6.0
# A tail has a fifth of the residuals, clipped to these limits, and at least a tenth.
_MIN_TAIL_COUNT = 3
_MAX_TAIL_COUNT = 20


class ResidualSample(NamedTuple):
    residuals: np.ndarray
    conversion_densities: np.ndarray  # of each residual under known errors, such as a decimal shift
    is_logarithmic: bool = False

    def drop_missing(self) -> ResidualSample:
        observed_mask = ~np.isnan(self.residuals)
        return ResidualSample(
            self.residuals[observed_mask], self.conversion_densities[observed_mask], self.is_logarithmic
        )


@dataclass(frozen=True)
class ParetoTail:
    """The upper tail of a distribution of standardized residuals."""

    threshold: float
    mass: float  # the fraction of the residuals above `threshold`
    posterior: np.ndarray  # (shapes, scales)

    def compute_survival(self, residuals: np.ndarray) -> np.ndarray:
        excesses = np.maximum(residuals - self.threshold, 0)
        return self.mass * np.tensordot(self.posterior, (1 + _SHAPES * excesses / _SCALES) ** (-1 / _SHAPES))

    def compute_density(self, residuals: np.ndarray) -> np.ndarray:
        """Below `threshold`, the density is standard normal."""
        excesses = np.maximum(residuals - self.threshold, 0)
        tail_densities = self.mass * np.tensordot(self.posterior, _compute_pareto_densities(excesses))
        return np.where(residuals > self.threshold, tail_densities, compute_normal_density(residuals))


class ResidualDistribution(NamedTuple):
    lower_tail: ParetoTail  # of the negated residuals
    upper_tail: ParetoTail

    def compute_p_values(self, residuals: np.ndarray) -> np.ndarray:
        """Return the two-sided tail probability of each residual."""
        lower_survival = self.lower_tail.compute_survival(-residuals)
        return 2 * np.where(residuals < 0, lower_survival, self.upper_tail.compute_survival(residuals))

    def compute_density(self, residuals: np.ndarray) -> np.ndarray:
        lower_density = self.lower_tail.compute_density(-residuals)
        return np.where(residuals < 0, lower_density, self.upper_tail.compute_density(residuals))


class _TailLikelihood(NamedTuple):
    threshold: float
    mass: float
    weights: np.ndarray  # (shapes, scales): the likelihood times the scale prior

    def apply_prior(self, shape_prior: np.ndarray) -> ParetoTail:
        posterior = shape_prior[:, None] * self.weights
        return ParetoTail(self.threshold, self.mass, posterior / posterior.sum())


def compute_normal_density(z_scores: np.ndarray) -> np.ndarray:
    return np.exp(-(z_scores**2) / 2) / np.sqrt(2 * np.pi)


def fit_residual_distributions(samples: Sequence[ResidualSample]) -> list[ResidualDistribution]:
    """Fit one distribution to each column's sample. The columns share the priors of their shapes."""
    return list(map(ResidualDistribution, _fit_tails(samples, sign=-1), _fit_tails(samples, sign=1), strict=True))


def _fit_tails(samples: Sequence[ResidualSample], sign: int) -> list[ParetoTail]:
    likelihoods = [_compute_likelihood(sign * sample.residuals, sample.conversion_densities) for sample in samples]
    pairs = list(zip(samples, likelihoods, strict=True))
    shape_priors = {}
    for is_logarithmic, hyperprior in _SHAPE_HYPERPRIORS.items():
        pooled = [likelihood for sample, likelihood in pairs if sample.is_logarithmic == is_logarithmic]
        shape_priors[is_logarithmic] = _estimate_shape_prior(pooled, hyperprior)
    return [likelihood.apply_prior(shape_priors[sample.is_logarithmic]) for sample, likelihood in pairs]


def _estimate_shape_prior(likelihoods: list[_TailLikelihood], hyperprior: np.ndarray) -> np.ndarray:
    """Return the empirical-Bayes prior of the shapes, by expectation-maximization over the columns."""
    marginals = np.array([likelihood.weights.sum(axis=1) for likelihood in likelihoods]).reshape(-1, len(_SHAPES))
    prior = hyperprior
    for _ in range(_EM_ITERATION_COUNT):
        posteriors = prior * marginals / (marginals @ prior)[:, None]
        prior = (posteriors.sum(axis=0) + _HYPERPRIOR_WEIGHT * hyperprior) / (len(likelihoods) + _HYPERPRIOR_WEIGHT)
    return prior


def _compute_pareto_densities(excesses: np.ndarray) -> np.ndarray:
    """Return an array of the shape (shapes, scales, excesses)."""
    return (1 + _SHAPES * excesses / _SCALES) ** (-1 / _SHAPES - 1) / _SCALES


def _compute_likelihood(residuals: np.ndarray, conversion_densities: np.ndarray) -> _TailLikelihood:
    tail_count = max(int(np.clip(len(residuals) // 5, _MIN_TAIL_COUNT, _MAX_TAIL_COUNT)), len(residuals) // 10)
    top_indices = np.argsort(residuals)[-tail_count - 1 :]
    threshold = residuals[top_indices[0]]
    tail_residuals = residuals[top_indices[1:]]
    correct_densities = _compute_pareto_densities(tail_residuals - threshold)
    log_uniform_densities = 1 / (_ERROR_LOG_RANGE * np.maximum(tail_residuals, 1))
    error_densities = log_uniform_densities + conversion_densities[top_indices[1:]]
    error_densities *= tail_residuals > _MIN_ERROR_RESIDUAL
    log_likelihoods = np.array(
        [
            np.log((1 - contamination) * correct_densities + contamination * error_densities + 1e-300).sum(axis=-1)
            for contamination in _CONTAMINATIONS
        ]
    )
    likelihoods = np.tensordot(_CONTAMINATION_PRIOR, np.exp(log_likelihoods - log_likelihoods.max()), 1)
    return _TailLikelihood(threshold, tail_count / len(residuals), _SCALE_PRIOR * likelihoods)
