"""A regressor that stacks a pre-trained autoencoder with other base estimators, weighted by cross-validation."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from tabmend.core.errors import TabmendError
from tabmend.core.seeds import create_rng
from tabmend.features.dataset import Dataset
from tabmend.features.estimator import NetworkState, check_length, inherit_parameter_docs
from tabmend.features.labels import as_target_frame
from tabmend.features.numeric_targets import NumericTargets
from tabmend.features.options import StageOptions
from tabmend.nn.devices import limit_cores, limit_threads_for_step
from tabmend.persistence.binding import stored_as
from tabmend.persistence.weights import Weights, get_weights
from tabmend.preprocessing.matrices import to_dense
from tabmend.supervised.estimator import SupervisedEstimator
from tabmend.supervised.network import restore_ensemble
from tabmend.supervised.regression.base_estimators import BaseEstimators, RegressionProblem, TargetEstimators
from tabmend.supervised.regression.encoder import RegressionEncoder
from tabmend.supervised.regression.fitting import fit_regression
from tabmend.supervised.regression.stacking import IntervalPrediction, StackingEnsemble
from tabmend.supervised.settings import StackSettings

_MAX_CELL_COUNT = 250_000_000  # the trees need several copies of their rows in memory
_OPERATIONS_PER_CELL = 100  # a rough cost of one step, which limits a small table to one thread
_MIN_PRINTED_WEIGHT = 0.005


@stored_as("regressor")
@dataclass(frozen=True)
class RegressorState(NetworkState):
    """The stored state of a fitted StackedRegressor."""

    settings: StackSettings
    targets: list[str]
    regression_encoder: RegressionEncoder
    target_estimators: list[TargetEstimators]
    networks: Weights
    ensembles: list[StackingEnsemble]
    similarity_threshold: float


@inherit_parameter_docs
@dataclass(kw_only=True, repr=False, eq=False)
class StackedRegressor(RegressorMixin, SupervisedEstimator, StageOptions):
    """Predicts numeric targets, with 90% prediction intervals, from a raw table of records, formulations or molecules.

    The network is stacked with a Gaussian process, a random forest, gradient boosting, a linear model and the mean. The
    weights are fitted to their errors on held-out groups. `y` has one or several columns, which may contain missing
    values and limits such as `<0.05`.

    Attributes
    ----------
    scores_
        After `fit`, the held-out score of each target. Its `describe()` returns lines of text, and `figures()` a dict.
    blends_
        The stacking ensemble of each target. Its `shares()` returns the weight of each base estimator.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(40, 2))
    >>> regressor = StackedRegressor(hidden=[8], epochs=2, pretrain_epochs=0, members=1).fit(X, X @ [3.0, 1.0])
    >>> regressor.scores_[0].figures()["r2"] > 0.9
    True
    >>> list(regressor.predict_table(X))
    ['y_predicted', 'y_low', 'y_high', 'similarity', 'outside']
    """

    state_type = RegressorState

    def fit(self, X: Any, y: Any, groups: Any = None, split: Any = None) -> Self:
        """Fit and cross-validate. `groups` and `split` have one value for each row, or are detected in `X` if None."""
        targets = y if isinstance(y, NumericTargets) else NumericTargets.infer(y)
        dataset = self._prepare_training_dataset(X, groups, targets.column_names)
        check_length("y", len(targets), len(dataset))
        groups, assignment = self._resolve_groups_and_split(X, dataset, groups, split, targets.column_names)
        targets = targets.collapse_to_records(dataset)
        records = dataset.select_rows(dataset.record_indices)
        cell_count = len(records) * records.column_count
        if cell_count > _MAX_CELL_COUNT:
            raise TabmendError(
                f"Regression runs in memory, on at most {_MAX_CELL_COUNT:,} input cells; got {cell_count:,}. "
                "Train on a sample of the rows."
            )
        problem = RegressionProblem(records, targets, groups, self.get_params(), self._run_job)
        with limit_cores(self.n_jobs), limit_threads_for_step(_OPERATIONS_PER_CELL * cell_count):
            result = fit_regression(problem, assignment, self.refit, create_rng(self.random_state, "regression"))
        self.targets_ = targets.names
        self.blends_ = result.ensembles
        self.scores_ = result.scores
        self.settings_ = result.base_fit.settings
        self.curves_ = result.base_fit.curves
        self.similarity_threshold_ = result.similarity_threshold
        self._set_base_estimators(result.base_fit.estimators)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return (rows,) predictions for one target, or (rows, targets). A row without a valid molecule gets NaN."""
        dataset = self._prepare_dataset(X)
        # Without an out-of-distribution ensemble, the similarity affects only the intervals.
        needs_similarity = any(ensemble.out_of_distribution for ensemble in self.blends_)
        similarity = self._compute_similarity(dataset) if needs_similarity else np.ones(len(dataset))
        columns = [prediction.predicted for prediction in self._predict_intervals(dataset, similarity)]
        return np.column_stack(columns) if len(columns) > 1 else columns[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² on the exact values in `y`, averaged over the targets."""
        y_true = NumericTargets.from_frame(as_target_frame(y)).exact_values
        y_pred = self.predict(X).reshape(y_true.shape)
        weights = np.ones(len(y_true)) if sample_weight is None else np.asarray(sample_weight)
        scored_mask = ~np.isnan(y_true + y_pred)
        scores = [
            r2_score(y_true[row_mask, index], y_pred[row_mask, index], sample_weight=weights[row_mask])
            for index, row_mask in enumerate(scored_mask.T)
        ]
        return float(np.mean(scores))

    def transform(self, X: Any) -> np.ndarray:
        """Return the activations of the last hidden layer of the first network."""
        batches = self._prepare_dataset(X).iter_batches()
        return np.concatenate([self.base_estimators_.compute_hidden_features(to_dense(batch)) for batch in batches])

    def describe_ensembles(self) -> list[str]:
        """Return a line with the stacking weights of each target."""
        lines = []
        for target_name, ensemble in zip(self.targets_, self.blends_, strict=True):
            weights = pd.Series(ensemble.shares()).sort_values(ascending=False, kind="stable")
            terms = [f"{name} {weight:.0%}" for name, weight in weights.items() if weight >= _MIN_PRINTED_WEIGHT]
            lines.append(f'Ensemble weights for "{target_name}": {", ".join(terms)}.')
        return lines

    def _predict_columns(self, dataset: Dataset, similarity: np.ndarray | None) -> pd.DataFrame:
        assert similarity is not None
        columns: dict[str, np.ndarray] = {}
        for name, prediction in zip(self.targets_, self._predict_intervals(dataset, similarity), strict=True):
            columns.update(zip(get_prediction_names(name), prediction, strict=True))
        return pd.DataFrame(columns)

    def _predict_intervals(self, dataset: Dataset, similarity: np.ndarray) -> list[IntervalPrediction]:
        with limit_cores(self.n_jobs):
            batches = dataset.iter_batches()
            base_predictions = np.concatenate([self.base_estimators_.predict(to_dense(batch)) for batch in batches])
        base_predictions[dataset.find_unusable_rows()] = np.nan
        similarity = np.nan_to_num(similarity)
        return [ensemble.predict(base_predictions[:, index], similarity) for index, ensemble in enumerate(self.blends_)]

    def _set_base_estimators(self, estimators: BaseEstimators) -> None:
        self.base_estimators_ = estimators
        self.table_encoder_ = estimators.table_encoder
        self.domain_ = estimators.regression_encoder.domain
        self.encoder_ = estimators.networks.get_feature_layers()

    def _create_state(self, **shared_fields: Any) -> RegressorState:
        return RegressorState(
            settings=self.settings_,
            targets=self.targets_,
            regression_encoder=self.base_estimators_.regression_encoder,
            target_estimators=self.base_estimators_.target_estimators,
            networks=get_weights(self.base_estimators_.networks),
            ensembles=self.blends_,
            similarity_threshold=self.similarity_threshold_,
            **shared_fields,
        )

    def _restore_networks(self, state: RegressorState) -> None:
        self.settings_ = state.settings
        self.targets_ = state.targets
        self.blends_ = state.ensembles
        self.similarity_threshold_ = state.similarity_threshold
        networks = restore_ensemble(state.settings, self.table_encoder_, (len(state.targets), 1), state.networks)
        self._set_base_estimators(
            BaseEstimators(state.regression_encoder, state.target_estimators, self.table_encoder_, networks)
        )


def get_prediction_names(target_name: str) -> list[str]:
    """Return the columns of `predict_table` for a target, in the order of the fields of IntervalPrediction."""
    return [f"{target_name}_{suffix}" for suffix in ("predicted", "low", "high")]
