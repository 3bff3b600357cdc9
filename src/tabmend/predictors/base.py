"""The interface of a predictor, and the data that it is given."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from tabmend.persistence.binding import stored_as


@dataclass(frozen=True, eq=False)
class FeatureBlocks:
    """Encoded rows, in blocks that predictors weight differently. Each is (rows, features), with no missing values."""

    numeric: np.ndarray  # on a common scale
    ranks: np.ndarray  # of the same columns, in [-1, 1]; they linearise skewed ones
    indicators: np.ndarray  # one-hot categories and missing-value indicators
    fractions: np.ndarray  # of the ingredients
    element_properties: np.ndarray  # of the composition, if its ingredients are chemical formulas
    fingerprints: np.ndarray

    def __len__(self) -> int:
        return len(self.numeric)

    def __getitem__(self, row_indices: np.ndarray) -> FeatureBlocks:
        return FeatureBlocks(*(getattr(self, field.name)[row_indices] for field in fields(self)))


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The rows in which one target is observed, in random order."""

    features: FeatureBlocks
    y: np.ndarray  # standardised
    groups: np.ndarray
    stored_indices: np.ndarray  # of each row among the training rows that the model stores; -1 if it is not stored


@dataclass(frozen=True, kw_only=True)
class TrainingBudget:
    """Limits on the cost of fitting each predictor."""

    forest_tree_count: int
    boosting_tree_count: int
    kernel_step_count: int
    max_kernel_rows: int  # the time to solve grows with its cube
    max_network_count: int


class Predictor(ABC):
    """A fitted regression model of one standardised target. Subclasses are dataclasses with `stored_as`."""

    @classmethod
    @abstractmethod
    def fit(cls, training_set: TrainingSet, budget: TrainingBudget, rng: np.random.Generator) -> Self:
        """Return a predictor that is fitted to `training_set`."""

    @abstractmethod
    def predict(self, features: FeatureBlocks) -> np.ndarray:
        """Return the predicted mean of each row."""

    def with_stored_rows(self, stored_features: FeatureBlocks) -> Self:
        """Return a predictor that is ready to predict. Kernel methods look up their training rows here."""
        return self


@stored_as("mean_predictor")
@dataclass(frozen=True)
class MeanPredictor(Predictor):
    """Predicts the training mean, which is 0 for a standardised target."""

    @classmethod
    def fit(cls, training_set: TrainingSet, budget: TrainingBudget, rng: np.random.Generator) -> Self:
        return cls()

    def predict(self, features: FeatureBlocks) -> np.ndarray:
        return np.zeros(len(features))
