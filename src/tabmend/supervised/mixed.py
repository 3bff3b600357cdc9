"""A model with both categorical and numeric targets."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from tabmend.persistence.binding import stored_as
from tabmend.persistence.model_file import Storable
from tabmend.supervised.classifier import ClassifierState, StackedClassifier
from tabmend.supervised.regressor import RegressorState, StackedRegressor


@stored_as("mixed_model")
@dataclass(frozen=True)
class MixedState:
    """The stored state of a MixedModel."""

    classifier: ClassifierState
    regressor: RegressorState


@dataclass(frozen=True)
class MixedModel(Storable):
    """The model that `train` saves when some targets are categorical and some are numeric.

    Parameters
    ----------
    classifier
        The fitted model of the categorical targets.
    regressor
        The fitted model of the numeric targets, with the same inputs.
    """

    classifier: StackedClassifier
    regressor: StackedRegressor

    state_type = MixedState

    def predict_table(self, X: Any) -> pd.DataFrame:
        """Return the columns that the command `predict` adds. The similarity and the flags are the regressor's."""
        table = pd.concat([self.classifier.predict_table(X), self.regressor.predict_table(X)], axis=1)
        return table.loc[:, ~table.columns.duplicated(keep="last")]

    def describe_contents(self) -> str:
        return self.regressor.describe_contents()

    def to_state(self) -> MixedState:
        return MixedState(self.classifier.to_state(), self.regressor.to_state())

    @classmethod
    def from_state(cls, state: MixedState) -> MixedModel:
        return cls(StackedClassifier.from_state(state.classifier), StackedRegressor.from_state(state.regressor))


SupervisedModel = StackedClassifier | StackedRegressor | MixedModel


def get_estimators(model: SupervisedModel) -> tuple[StackedClassifier | None, StackedRegressor | None]:
    """Return the classifier and the regressor of `model`, with None for the one that it lacks."""
    if isinstance(model, MixedModel):
        return model.classifier, model.regressor
    return (model, None) if isinstance(model, StackedClassifier) else (None, model)
