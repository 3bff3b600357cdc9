"""Encoding rows as the features of the base estimators. The encoder is fitted to the training rows only."""

from dataclasses import dataclass

import numpy as np

from tabmend.persistence.binding import stored_as
from tabmend.predictors.base import FeatureBlocks
from tabmend.preprocessing.dense_encoder import DenseEncoder
from tabmend.preprocessing.scaling import compute_quantile_ranks
from tabmend.supervised.applicability_domain import ApplicabilityDomain
from tabmend.supervised.regression.element_features import ElementFeatures
from tabmend.tables.schema import Column, Schema

_QUANTILE_COUNT = 33
_MIN_MISSING_COUNT = 3  # for a column to get a missing-value indicator
_MIN_MOLECULES_PER_BIT = 3


@stored_as("regression_encoder")
@dataclass(frozen=True, eq=False)
class RegressionEncoder:
    domain: ApplicabilityDomain
    column_indices: np.ndarray  # of the numeric, descriptor and categorical columns, which `dense_encoder` encodes
    dense_encoder: DenseEncoder
    quantiles: np.ndarray  # (numeric inputs, _QUANTILE_COUNT), evenly spaced
    indicator_columns: np.ndarray
    used_ingredient_indices: np.ndarray  # among the ingredients
    element_features: ElementFeatures | None
    common_bit_indices: np.ndarray

    @classmethod
    def fit(cls, domain: ApplicabilityDomain, columns: list[Column]) -> RegressionEncoder:
        roles = domain.roles
        rows = domain.impute(domain.rows)
        column_indices = np.r_[roles.numeric_indices, roles.descriptor_indices, roles.categorical_indices]
        dense_encoder = DenseEncoder.fit(rows[:, column_indices], Schema([columns[index] for index in column_indices]))
        numeric = dense_encoder.encode_for_sklearn(rows[:, column_indices])[:, : len(dense_encoder.numeric_indices)]
        missing_counts = np.isnan(domain.rows[:, roles.numeric_indices]).sum(axis=0)
        bit_counts = np.nansum(rows[:, roles.fingerprint_indices], axis=0)
        ingredient_names = [columns[index].name for index in roles.ingredient_indices]
        return cls(
            domain=domain,
            column_indices=column_indices,
            dense_encoder=dense_encoder,
            quantiles=np.quantile(numeric, np.linspace(0, 1, _QUANTILE_COUNT), axis=0).T,
            indicator_columns=roles.numeric_indices[missing_counts >= _MIN_MISSING_COUNT],
            used_ingredient_indices=np.flatnonzero(domain.maximum[roles.ingredient_indices] > 0),
            element_features=ElementFeatures.from_ingredients(ingredient_names),
            common_bit_indices=roles.fingerprint_indices[bit_counts >= _MIN_MOLECULES_PER_BIT],
        )

    def encode(self, rows: np.ndarray) -> FeatureBlocks:
        imputed = self.domain.impute(rows)
        encoded = self.dense_encoder.encode_for_sklearn(imputed[:, self.column_indices])
        numeric, one_hot = np.hsplit(encoded, [len(self.quantiles)])
        fractions = self.domain.roles.compute_fractions(imputed)
        element_properties = fractions[:, :0]
        if self.element_features is not None:
            element_properties = self.element_features.compute_features(fractions)
        return FeatureBlocks(
            numeric=numeric,
            ranks=2 * compute_quantile_ranks(numeric, self.quantiles) - 1,
            indicators=np.hstack([one_hot, np.isnan(rows[:, self.indicator_columns])]),
            fractions=fractions[:, self.used_ingredient_indices],
            element_properties=element_properties,
            fingerprints=np.nan_to_num(rows[:, self.common_bit_indices]),
        )
