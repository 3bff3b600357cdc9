"""Bayesian regression of a numeric column on the row's composition and its other columns.

Many properties are almost linear in the fractions, which a network is slow to learn. The features are the fractions,
their square roots, the other columns, and random Fourier features, which approximate a Gaussian process.
"""

from dataclasses import dataclass, replace

import numpy as np

from tabmend.impute.columns.autoencoder import NetworkInputs
from tabmend.impute.columns.mixed_model import Design, fit_mixed_model
from tabmend.persistence.binding import stored_as

_MAX_REGRESSIONS = 6
_MAX_INGREDIENTS = 250
_MAX_LEVELS = 20
_MIN_ROWS = 20
_MAX_ROWS = 5000
_FOURIER_FEATURE_COUNT = 250
_MIN_PRIOR_VARIANCE = 1e-6


@stored_as("composition_regression")
@dataclass(frozen=True)
class CompositionRegression:
    """Predicts the z-scores of one column. The covariates of its inputs are the scaled square roots of fractions."""

    column_index: int
    ingredient_indices: np.ndarray
    level_counts: list[int]
    frequencies: np.ndarray  # (1 + inputs, Fourier features); row 0 holds the phases
    coefficients: np.ndarray  # the intercept comes first
    residual_variance: float = 1.0
    min_target: float = 0.0
    max_target: float = 0.0

    @classmethod
    def from_random_features(
        cls, column_index: int, inputs: NetworkInputs, level_counts: list[int], rng: np.random.Generator
    ) -> CompositionRegression:
        """Select the inputs and draw the Fourier features. The result has no coefficients until `fit`."""
        regression = cls(
            column_index,
            ingredient_indices=np.argsort(-inputs.covariates.var(axis=0), kind="stable")[:_MAX_INGREDIENTS],
            level_counts=[min(count, _MAX_LEVELS) for count in level_counts],
            frequencies=np.zeros(0),
            coefficients=np.zeros(0),
        )
        features = np.hstack(regression._select_features(inputs))
        # The length scales range from a third to twice the typical distance between rows.
        typical_distance = np.sqrt(features.var(axis=0).sum() + 1e-9)
        inverse_length_scales = np.exp(rng.uniform(-0.7, 1, _FOURIER_FEATURE_COUNT)) / typical_distance
        phases = rng.uniform(0, 2 * np.pi, _FOURIER_FEATURE_COUNT)
        frequencies = rng.standard_normal((features.shape[1], _FOURIER_FEATURE_COUNT)) * inverse_length_scales
        return replace(regression, frequencies=np.vstack([phases, frequencies]).astype(np.float32))

    def _select_features(self, inputs: NetworkInputs) -> tuple[np.ndarray, np.ndarray]:
        """Return the roots of the selected fractions, and the other columns with their categories one-hot encoded."""
        z_scores = np.nan_to_num(np.delete(inputs.z_scores, self.column_index, axis=1)).clip(-4, 4)
        indicators = [
            codes[:, None] == np.arange(count) for codes, count in zip(inputs.codes.T, self.level_counts, strict=True)
        ]
        return inputs.covariates[:, self.ingredient_indices], np.hstack([z_scores, *indicators])

    def _build_feature_blocks(self, inputs: NetworkInputs) -> list[np.ndarray]:
        roots, other_columns = self._select_features(inputs)
        fourier_features = np.cos(self.frequencies[0] + np.hstack([roots, other_columns]) @ self.frequencies[1:])
        return [roots, roots**2 / 3, other_columns, fourier_features]

    def fit(self, inputs: NetworkInputs, groups: np.ndarray | None) -> CompositionRegression:
        """Return a fitted copy. Each of `groups` has a random intercept, which predictions treat as noise."""
        row_indices = np.flatnonzero(~np.isnan(inputs.z_scores[:, self.column_index]))
        row_indices = row_indices[:: len(row_indices) // _MAX_ROWS + 1]
        blocks = self._build_feature_blocks(inputs.select_rows(row_indices))
        design = Design.from_blocks(blocks, np.full(len(blocks), _MIN_PRIOR_VARIANCE))
        targets = inputs.z_scores[row_indices, self.column_index, None].astype(float)
        row_groups = None if groups is None else groups[row_indices]
        posterior = fit_mixed_model(design, targets, np.arange(len(row_indices)), row_groups)
        slopes = posterior.coefficients[1:]
        intercept = posterior.coefficients[0] - posterior.feature_means @ slopes
        noise_variance = posterior.residual_sums_of_squares[0] / len(row_indices)
        return replace(
            self,
            coefficients=np.append(intercept, slopes),
            residual_variance=float(noise_variance * (1 + posterior.group_variance_ratio)),
            min_target=targets.min().item(),
            max_target=targets.max().item(),
        )

    def predict_moments(self, inputs: NetworkInputs) -> np.ndarray:
        """Return the column's moments, with the shape (2, rows)."""
        features = np.hstack(self._build_feature_blocks(inputs))
        means = (self.coefficients[0] + features @ self.coefficients[1:]).clip(self.min_target, self.max_target)
        return np.array([means, means**2 + self.residual_variance])


def fit_composition_regressions(
    inputs: NetworkInputs,
    missing_counts: np.ndarray,
    level_counts: list[int],
    groups: np.ndarray | None,
    rng: np.random.Generator,
) -> list[CompositionRegression]:
    """Fit a regression for each of the numeric columns with the largest `missing_counts`."""
    column_indices = np.flatnonzero(np.sum(~np.isnan(inputs.z_scores), axis=0) >= _MIN_ROWS)
    column_indices = column_indices[np.argsort(-missing_counts[column_indices], kind="stable")[:_MAX_REGRESSIONS]]
    if missing_counts[column_indices].any():
        column_indices = column_indices[missing_counts[column_indices] > 0]
    return [
        CompositionRegression.from_random_features(column_index, inputs, level_counts, rng).fit(inputs, groups)
        for column_index in column_indices.tolist()
    ]
