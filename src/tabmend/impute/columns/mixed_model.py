"""Bayesian linear regression with a random intercept for each group.

The coefficients of each block of features share a Gaussian prior, whose variance maximizes the marginal likelihood
(empirical Bayes, by MacKay's fixed-point updates).
"""

from typing import NamedTuple

import numpy as np

from tabmend.impute.columns.group_effects import estimate_variance_ratios, sum_by_group

_ITERATION_COUNT = 5
_INTERCEPT_PENALTY = 1e-6
_INITIAL_PRIOR_VARIANCE = 0.05
_MAX_PRIOR_VARIANCE = 1e6


class Design(NamedTuple):
    features: np.ndarray  # (rows, features), each with a variance of about 1
    block_indices: np.ndarray  # each feature's block
    min_prior_variances: np.ndarray  # for each block, relative to the noise variance

    @classmethod
    def from_blocks(cls, blocks: list[np.ndarray], min_prior_variances: np.ndarray) -> Design:
        block_indices = np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks])
        return cls(np.hstack(blocks).astype(float, copy=False), block_indices, min_prior_variances)


class Posterior(NamedTuple):
    feature_means: np.ndarray
    coefficients: np.ndarray  # (1 + features, targets), for centered features; the intercept comes first
    covariance: np.ndarray  # of the coefficients, in units of the noise variance
    residual_sums_of_squares: np.ndarray  # for each target
    group_variance_ratio: float  # the variance of the random intercepts over the noise variance


def fit_mixed_model(
    design: Design, targets: np.ndarray, train_indices: np.ndarray, groups: np.ndarray | None
) -> Posterior:
    """Fit to the rows of `design` at `train_indices`. `targets` is (training rows, targets); `groups` has all rows."""
    features = design.features[train_indices]
    feature_means = features.mean(axis=0)
    inputs = np.column_stack([np.ones(len(features)), features - feature_means])
    row_count, input_count = inputs.shape
    augmented = np.hstack([inputs, targets])
    cross_products = augmented.T @ augmented
    if groups is not None:
        group_sizes = np.bincount(groups[train_indices], minlength=groups.max() + 1)
        group_sums = sum_by_group(augmented, groups[train_indices], len(group_sizes))

    prior_variances = np.maximum(design.min_prior_variances, _INITIAL_PRIOR_VARIANCE)
    block_count = len(prior_variances)
    variance_ratio = 0.0
    for _ in range(_ITERATION_COUNT):
        gram = cross_products
        if groups is not None:
            # Integrating out the random intercepts reduces the weight of each group's sum.
            intercept_variances = _compute_intercept_variances(variance_ratio, group_sizes)
            gram = cross_products - group_sums.T @ (group_sums * intercept_variances)
        penalties = np.append(_INTERCEPT_PENALTY, 1 / prior_variances[design.block_indices])
        covariance = np.linalg.inv(gram[:input_count, :input_count] + np.diag(penalties))
        target_products = gram[:input_count, input_count:]
        coefficients = covariance @ target_products
        explained_squares = np.sum(coefficients * target_products, axis=0)
        residual_squares = np.maximum(np.diag(gram)[input_count:] - explained_squares, 1e-12)

        # MacKay's update: a block's sum of squared coefficients over its effective number of parameters.
        effective_counts = np.bincount(design.block_indices, (1 - penalties * np.diag(covariance))[1:], block_count)
        coefficient_squares = np.bincount(design.block_indices, np.sum(coefficients[1:] ** 2, axis=1), block_count)
        noise_variance = residual_squares.sum() / row_count
        prior_variances = coefficient_squares / noise_variance / (effective_counts + 1e-9)
        prior_variances = np.clip(prior_variances, design.min_prior_variances, _MAX_PRIOR_VARIANCE)
        if groups is not None:
            residuals = targets - inputs @ coefficients
            variance_ratio = float(estimate_variance_ratios(residuals, groups[train_indices]).mean())
    return Posterior(feature_means, coefficients, covariance, residual_squares, variance_ratio)


def sample_linear_predictor(
    design: Design, targets: np.ndarray, train_indices: np.ndarray, groups: np.ndarray | None, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the model and draw its parameters from the posterior.

    Return the expected targets of all rows under that draw, and each target's noise standard deviation.
    """
    posterior = fit_mixed_model(design, targets, train_indices, groups)
    noise_stds = np.sqrt(posterior.residual_sums_of_squares / rng.chisquare(max(len(train_indices) - 1, 1)))
    covariance = posterior.covariance
    jitter = 1e-12 * np.trace(covariance) * np.eye(len(covariance))
    cholesky = np.linalg.cholesky((covariance + covariance.T) / 2 + jitter)
    coefficients = posterior.coefficients + cholesky @ rng.standard_normal(posterior.coefficients.shape) * noise_stds
    predictions = coefficients[0] + (design.features - posterior.feature_means) @ coefficients[1:]
    if groups is not None:
        group_sizes = np.bincount(groups[train_indices], minlength=groups.max() + 1)
        degrees_of_freedom = max(int(np.count_nonzero(group_sizes)) - 1, 3)
        variance_ratio = posterior.group_variance_ratio * (degrees_of_freedom / rng.chisquare(degrees_of_freedom))
        variances = _compute_intercept_variances(variance_ratio, group_sizes)
        residuals = targets - predictions[train_indices]
        means = variances * sum_by_group(residuals, groups[train_indices], len(group_sizes))
        intercepts = means + np.sqrt(variances) * noise_stds * rng.standard_normal(means.shape)
        predictions += intercepts[groups]
    return predictions, noise_stds


def _compute_intercept_variances(variance_ratio: float, group_sizes: np.ndarray) -> np.ndarray:
    """Return the posterior variance of each group's intercept over the noise variance, with the shape (groups, 1)."""
    return (variance_ratio / (1 + group_sizes * variance_ratio))[:, None]
