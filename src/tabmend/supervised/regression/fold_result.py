"""The predictions for the held-out rows of one fold, which provide the stacking weights and the scores."""

from dataclasses import dataclass

import numpy as np

from tabmend.preprocessing.matrices import to_dense
from tabmend.stats.cross_fit import cross_calibrate
from tabmend.supervised.regression.base_estimators import BaseEstimators, RegressionProblem
from tabmend.supervised.regression.stacking import OutOfFoldPredictions, StackingEnsemble
from tabmend.supervised.regression.target_scaler import TargetScaler


@dataclass(frozen=True, eq=False)
class FoldResult:
    """For each target, the predictions for the held-out rows in which it has an exact value, and the fold's scaler."""

    predictions: list[OutOfFoldPredictions]
    scalers: list[TargetScaler]

    @classmethod
    def from_holdout(
        cls, estimators: BaseEstimators, problem: RegressionProblem, test_indices: np.ndarray
    ) -> FoldResult:
        rows = to_dense(problem.dataset[test_indices])
        base_predictions = estimators.predict(rows)
        similarity = estimators.regression_encoder.domain.compute_similarity(rows)
        groups = problem.groups[test_indices]
        predictions = [
            OutOfFoldPredictions(base_predictions[:, index], y_true, similarity, groups)[~np.isnan(y_true)]
            for index, y_true in enumerate(problem.targets.exact_values[test_indices].T)
        ]
        return cls(predictions, estimators.scalers)

    def predict_stacked(self, target_index: int) -> np.ndarray:
        """Predict each half of the groups with weights from the other half, so that no row affects its own weights."""
        predictions = self.predictions[target_index]

        def predict_half(row_mask: np.ndarray) -> np.ndarray:
            ensemble = StackingEnsemble.fit(predictions[~row_mask], self.scalers[target_index])
            return ensemble.predict(predictions.base_predictions[row_mask], predictions.similarity[row_mask]).predicted

        return cross_calibrate(predictions.groups, predict_half)


def pool_predictions(folds: list[FoldResult], target_index: int) -> OutOfFoldPredictions:
    return OutOfFoldPredictions.concatenate([fold.predictions[target_index] for fold in folds])
