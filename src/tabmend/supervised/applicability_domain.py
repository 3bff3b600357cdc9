"""The applicability domain of a model: its training rows, and how far a new row is from them."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from tabmend.features.dataset import Dataset
from tabmend.persistence.binding import stored_as
from tabmend.preprocessing.matrices import to_dense
from tabmend.stats.tanimoto import compute_tanimoto
from tabmend.supervised.column_roles import ColumnRoles
lazy from tabmend.stats.neighbors import compute_neighbor_means

MAX_STORED_ROWS = 20_000
_PAIRS_PER_BATCH = 2**22
_NEIGHBOR_COUNT = 10
_THRESHOLD_QUANTILE = 0.02
_THRESHOLD_TOLERANCE = 1e-4
_TYPICAL_QUANTILE = 0.99  # of the training rows; a new row beyond it is flagged
_TOTAL_TOLERANCE = 0.02  # the further relative deviation from the total that rounding can explain


def compute_similarity_threshold(similarities: np.ndarray) -> float:
    """Return the similarity that nearly all held-out rows reach. Below it, the model's error is hardly measured."""
    return float(np.quantile(similarities, _THRESHOLD_QUANTILE))


class _SimilarityFeatures(NamedTuple):
    fractions: np.ndarray
    fingerprints: np.ndarray
    numeric: np.ndarray  # scaled to the training range


@stored_as("applicability_domain")
@dataclass(frozen=True, eq=False)
class ApplicabilityDomain:
    roles: ColumnRoles
    stored_rows: sparse.csr_array
    minimum: np.ndarray  # of each column, over all training rows; NaN if it had no values
    maximum: np.ndarray

    @classmethod
    def fit(cls, rows: np.ndarray, roles: ColumnRoles) -> ApplicabilityDomain:
        """Only the first MAX_STORED_ROWS are stored, so `rows` should be in random order."""
        return cls(roles, sparse.csr_array(rows[:MAX_STORED_ROWS]), np.fmin.reduce(rows), np.fmax.reduce(rows))

    @cached_property
    def rows(self) -> np.ndarray:
        return self.stored_rows.toarray()

    def compute_similarity(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's similarity to the nearest training row, in [0, 1], as the product of these factors.

        - Molecules: the Tanimoto similarity of the fingerprints.
        - Formulations: the sum over ingredients of the smaller fraction.
        - Other columns: the Gower similarity, which is 1 minus the mean difference relative to each column's range.
        """
        batch_count = len(rows) * len(self.rows) // _PAIRS_PER_BATCH + 1
        maxima = [self._compute_pairwise_similarity(batch).max(axis=1) for batch in np.array_split(rows, batch_count)]
        return np.concatenate(maxima).clip(0, 1).astype(float)

    def impute(self, rows: np.ndarray) -> np.ndarray:
        """Impute numeric values as the mean of the nearest training rows, and scale imputed amounts to the total."""
        continuous_indices = self.roles.continuous_indices
        ingredient_indices = self.roles.ingredient_indices
        missing_mask = np.isnan(rows[:, continuous_indices])
        if not missing_mask.any():
            return rows

        # All ingredients have the same scale, so that a trace of one counts less than a large amount of another.
        scales = self._ranges.copy()
        scales[ingredient_indices] = scales[ingredient_indices].max(initial=0)
        references = sparse.csr_array(self.rows[:, continuous_indices] / scales[continuous_indices])
        queries = sparse.csr_array(rows[:, continuous_indices] / scales[continuous_indices])
        row_indices, query_columns = np.nonzero(missing_mask)
        column_indices = continuous_indices[query_columns]
        ((unweighted_means, _),) = compute_neighbor_means(
            references, queries, (row_indices, query_columns), [_NEIGHBOR_COUNT]
        )
        means = unweighted_means * scales[column_indices]
        imputed = rows.copy()
        imputed[row_indices, column_indices] = np.where(np.isnan(means), self._medians[column_indices], means)

        missing_amount_mask = missing_mask[:, len(self.roles.numeric_indices) :]
        residual_totals = (self.roles.get_totals(rows) - np.nansum(rows[:, ingredient_indices], axis=1)).clip(0)
        amounts = imputed[:, ingredient_indices]
        # The small offset divides the residual total equally if no neighbor uses any of the missing ingredients.
        weights = missing_amount_mask * (amounts.clip(0) + 1e-4 * scales[ingredient_indices])
        allocated = residual_totals[:, None] * weights / weights.sum(axis=1, keepdims=True).clip(1e-30)
        imputed[:, ingredient_indices] = np.where(missing_amount_mask & ~np.isnan(allocated), allocated, amounts)
        return imputed

    def flag_rows(self, dataset: Dataset, similarity: np.ndarray, similarity_threshold: float) -> list[str]:
        """Return for each row the reasons why it is outside the domain, or "" if it is inside."""
        reasons = [list(dataset.unseen_values.get(index, ())) for index in dataset.matrix_indices.tolist()]
        checks = [
            *self._check_rows(to_dense(dataset.to_matrix()), [column.name for column in dataset.columns]),
            (similarity < similarity_threshold - _THRESHOLD_TOLERANCE, "unlike any training row"),
        ]
        for row_mask, reason in checks:
            for row_index in np.flatnonzero(row_mask):
                reasons[row_index].append(reason)
        return ["; ".join(row_reasons) for row_reasons in reasons]

    def _check_rows(self, rows: np.ndarray, column_names: list[str]) -> Iterator[tuple[np.ndarray, str]]:
        """Yield the mask of the rows that fail each check, with the reason. The reasons appear in the output table."""
        continuous_indices = self.roles.continuous_indices
        for index in continuous_indices:
            values = rows[:, index]
            name = column_names[index]
            if index in self.roles.ingredient_indices and not self.maximum[index] > 0:
                yield values > 0, f"new ingredient {name}"
            else:
                yield values > self.maximum[index], f"{name} above the training range"
                yield values < self.minimum[index], f"{name} below the training range"
        if len(continuous_indices):
            max_missing = np.quantile(np.isnan(self.rows[:, continuous_indices]).mean(axis=1), _TYPICAL_QUANTILE)
            yield np.isnan(rows[:, continuous_indices]).mean(axis=1) > max_missing, "more gaps than the training rows"
        if len(self.roles.ingredient_indices):
            deviations = self._compute_total_deviations(self.rows)
            deviations = deviations[~np.isnan(deviations)]
            max_deviation = (np.quantile(deviations, _TYPICAL_QUANTILE) if len(deviations) else 0.0) + _TOTAL_TOLERANCE
            yield self._compute_total_deviations(rows) > max_deviation, "amounts do not add up to the total"

    def _compute_total_deviations(self, rows: np.ndarray) -> np.ndarray:
        return np.abs(rows[:, self.roles.ingredient_indices].sum(axis=1) / self.roles.get_totals(rows) - 1)

    def _compute_pairwise_similarity(self, rows: np.ndarray) -> np.ndarray:
        """Return the (rows, stored rows) similarities."""
        roles = self.roles
        stored = self._stored_features
        queries = self._compute_features(rows)
        similarity = np.ones((len(rows), len(self.rows)), np.float32)
        if len(roles.ingredient_indices):  # min(a, b) = (a + b - |a - b|) / 2
            sums = queries.fractions.sum(axis=1)[:, None] + stored.fractions.sum(axis=1)
            similarity *= (sums - _compute_manhattan_distances(queries.fractions, stored.fractions)) / 2
        if len(roles.fingerprint_indices):
            similarity *= compute_tanimoto(queries.fingerprints, stored.fingerprints)
        if column_count := len(roles.numeric_indices) + len(roles.categorical_indices):
            distances = _compute_manhattan_distances(queries.numeric, stored.numeric)
            for index in roles.categorical_indices:
                distances += np.nan_to_num(rows[:, index, None], nan=-1) != np.nan_to_num(self.rows[:, index], nan=-1)
            similarity *= (1 - distances / column_count).clip(0)
        return similarity

    def _compute_features(self, rows: np.ndarray) -> _SimilarityFeatures:
        rows = self.impute(rows)
        indices = self.roles.numeric_indices
        return _SimilarityFeatures(
            fractions=self.roles.compute_fractions(rows),
            fingerprints=np.nan_to_num(rows[:, self.roles.fingerprint_indices]),
            numeric=np.nan_to_num((rows[:, indices] - self.minimum[indices]) / self._ranges[indices]),
        )

    @cached_property
    def _stored_features(self) -> _SimilarityFeatures:
        return self._compute_features(self.rows)

    @cached_property
    def _ranges(self) -> np.ndarray:
        return np.where(self.maximum > self.minimum, self.maximum - self.minimum, 1)

    @cached_property
    def _medians(self) -> np.ndarray:
        indices = self.roles.continuous_indices
        medians = np.zeros(len(self.minimum), np.float32)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # for a column without values
            medians[indices] = np.nan_to_num(np.nanmedian(self.rows[:, indices], axis=0))
        return medians


def _compute_manhattan_distances(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    query_tensor = torch.from_numpy(np.ascontiguousarray(queries))
    reference_tensor = torch.from_numpy(np.ascontiguousarray(references))
    return torch.cdist(query_tensor, reference_tensor, p=1).numpy()
