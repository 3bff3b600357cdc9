"""The base estimators of the stacking ensemble, fitted to one set of training rows."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from tabmend.core.errors import TabmendError
from tabmend.core.jobs import open_background_executor
from tabmend.core.parameters import format_parameter
from tabmend.features.dataset import Dataset
from tabmend.features.encoding import CONSTANT_INPUTS_MESSAGE
from tabmend.features.numeric_targets import NumericTargets
from tabmend.features.trainer import LearningCurve
from tabmend.persistence.binding import stored_as
from tabmend.predictors.base import FeatureBlocks, MeanPredictor, Predictor, TrainingBudget, TrainingSet
from tabmend.predictors.gaussian_process import GaussianProcess
from tabmend.predictors.ridge import RidgeRegression, estimate_censored_values
from tabmend.predictors.trees import GradientBoosting, RandomForest, TreeEnsemble
from tabmend.preprocessing.matrices import to_dense
from tabmend.preprocessing.table_encoder import TableEncoder
from tabmend.stats.weights import compute_row_weights
from tabmend.supervised.applicability_domain import MAX_STORED_ROWS, ApplicabilityDomain
from tabmend.supervised.column_roles import ColumnRoles
from tabmend.supervised.network import NetworkEnsemble
from tabmend.supervised.regression.encoder import RegressionEncoder
from tabmend.supervised.regression.network import build_network_dataset, fit_network_encoder, train_regression_networks
from tabmend.supervised.regression.target_scaler import TargetScaler
from tabmend.supervised.settings import StackSettings, resolve_regressor_settings

NETWORK = "network"
FOREST = "forest"
LINEAR = "linear model"
MEAN = "mean"
# The base estimators other than the network, which all targets share. Stored stacking weights follow this order.
PREDICTOR_CLASSES: dict[str, type[Predictor]] = {
    "Gaussian process": GaussianProcess,
    FOREST: RandomForest,
    "boosting": GradientBoosting,
    LINEAR: RidgeRegression,
    MEAN: MeanPredictor,
}
BASE_ESTIMATOR_NAMES = (NETWORK, *PREDICTOR_CLASSES)

# The models of the folds only provide scores and stacking weights. Their smaller budget makes the scores conservative.
FOLD_BUDGET = TrainingBudget(
    forest_tree_count=40, boosting_tree_count=80, kernel_step_count=25, max_kernel_rows=1500, max_network_count=1
)
FULL_BUDGET = TrainingBudget(
    forest_tree_count=160, boosting_tree_count=240, kernel_step_count=50, max_kernel_rows=4000, max_network_count=100
)


@dataclass(frozen=True, eq=False)
class RegressionProblem:
    """All records. Each fit receives the indices of those that it may use."""

    dataset: Dataset
    targets: NumericTargets
    groups: np.ndarray
    parameters: dict[str, Any]  # of the StackedRegressor
    run_job: Callable[..., Any]  # trains a network on the estimator's devices


@stored_as("target_estimators")
@dataclass(frozen=True, eq=False)
class TargetEstimators:
    """The base estimators of one target, other than the network that all targets share."""

    scaler: TargetScaler
    predictors: dict[str, Predictor]  # by the names in PREDICTOR_CLASSES


@dataclass(frozen=True, eq=False)
class BaseEstimators:
    regression_encoder: RegressionEncoder
    target_estimators: list[TargetEstimators]
    table_encoder: TableEncoder
    networks: NetworkEnsemble

    @property
    def scalers(self) -> list[TargetScaler]:
        return [estimators.scaler for estimators in self.target_estimators]

    def compute_hidden_features(self, rows: np.ndarray) -> np.ndarray:
        """Return the activations of the last hidden layer of the first network."""
        layers = self._float64_networks.get_feature_layers()
        return self._apply_network(layers, self.regression_encoder.encode(rows)).astype(np.float32)

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """Return the (rows, targets, base estimators) predictions, in the units of each target."""
        features = self.regression_encoder.encode(rows)
        network_outputs = self._apply_network(self._float64_networks, features)
        predictions = np.empty((len(rows), len(self.target_estimators), len(BASE_ESTIMATOR_NAMES)))
        for index, (scaler, predictors) in enumerate(zip(self.scalers, self._predictors, strict=True)):
            z_scores = [network_outputs[:, index, 0], *(predictor.predict(features) for predictor in predictors)]
            predictions[:, index] = scaler.inverse_transform(scaler.damp_extrapolation(np.column_stack(z_scores)))
        return predictions

    @cached_property
    def _predictors(self) -> list[list[Predictor]]:
        """For each target, its predictors in the order of PREDICTOR_CLASSES, ready to predict."""
        stored_features = self.regression_encoder.encode(self.regression_encoder.domain.rows)
        return [
            [estimators.predictors[name].with_stored_rows(stored_features) for name in PREDICTOR_CLASSES]
            for estimators in self.target_estimators
        ]

    @cached_property
    def _float64_networks(self) -> NetworkEnsemble:
        """In float32, the last digits of a prediction would depend on the other rows of its batch."""
        return copy.deepcopy(self.networks).double()

    def _apply_network(self, network: torch.nn.Module, features: FeatureBlocks) -> np.ndarray:
        matrix = build_network_dataset(features).to_matrix().astype(float)
        with torch.no_grad():
            return network(self.table_encoder.encode(matrix)).numpy()


@dataclass(frozen=True, eq=False)
class BaseFit:
    """Fitted base estimators, with the settings and the learning curves of their networks."""

    estimators: BaseEstimators
    settings: StackSettings
    curves: list[LearningCurve]


def fit_base_estimators(
    problem: RegressionProblem,
    train_indices: np.ndarray,
    budget: TrainingBudget,
    rng: np.random.Generator,
    validation_indices: np.ndarray | None = None,
) -> BaseFit:
    """Fit to the rows at `train_indices`, labeled or not. The networks stop early on `validation_indices`, if given."""
    labeled_mask = problem.targets.observed_mask.any(axis=1)
    if validation_indices is None:
        validation_indices = np.arange(0)
    # The rows are ordered as labeled, unlabeled, validation. The first are shuffled, since the domain stores a prefix.
    labeled_indices = rng.permutation(train_indices[labeled_mask[train_indices]])
    unlabeled_indices = train_indices[~labeled_mask[train_indices]]
    order = np.r_[labeled_indices, unlabeled_indices, validation_indices[labeled_mask[validation_indices]]]
    labeled_count = len(labeled_indices)
    train_count = len(train_indices)
    rows = to_dense(problem.dataset[order])
    targets = problem.targets.select_rows(order)
    groups = problem.groups[order]

    domain = ApplicabilityDomain.fit(rows[:labeled_count], ColumnRoles.from_dataset(problem.dataset))
    regression_encoder = RegressionEncoder.fit(domain, problem.dataset.columns)
    features = regression_encoder.encode(rows)
    if not any(block.shape[1] for block in vars(features).values()):
        raise TabmendError(CONSTANT_INPUTS_MESSAGE)
    scalers, z_scores = _standardize_targets(targets, features, groups, train_count, rng)
    training_sets = []
    for column in z_scores.T:
        indices = np.flatnonzero(~np.isnan(column[:labeled_count]))
        stored_indices = np.where(indices < MAX_STORED_ROWS, indices, -1)
        training_sets.append(TrainingSet(features[indices], column[indices], groups[indices], stored_indices))

    # Fitting trees releases the GIL, so it runs in the background, each with a random stream of its own.
    with open_background_executor() as submit:
        tree_futures = [
            {
                name: submit(predictor_class.fit, training_set, budget, np.random.default_rng(rng.integers(2**31)))
                for name, predictor_class in PREDICTOR_CLASSES.items()
                if issubclass(predictor_class, TreeEnsemble)
            }
            for training_set in training_sets
        ]

        pretrain_indices = np.arange(train_count)
        table_encoder = fit_network_encoder(features[pretrain_indices], groups[pretrain_indices])
        settings = resolve_regressor_settings(problem.parameters, labeled_count)
        settings = replace(settings, members=min(settings.members, budget.max_network_count))
        settings.check_size(table_encoder.input_width, table_encoder.output_width)
        split = (np.arange(labeled_count), np.arange(train_count, len(order)))
        row_weights = compute_row_weights(groups)
        job = partial(train_regression_networks, settings, z_scores, row_weights, pretrain_indices, split)
        networks, curves = problem.run_job(job, build_network_dataset(features), table_encoder, settings, rng)

        target_estimators = []
        for scaler, training_set, futures in zip(scalers, training_sets, tree_futures, strict=True):
            predictors = {
                name: predictor_class.fit(training_set, budget, rng)
                for name, predictor_class in PREDICTOR_CLASSES.items()
                if name not in futures
            }
            predictors |= {name: future.result() for name, future in futures.items()}
            target_estimators.append(TargetEstimators(scaler, predictors))
    return BaseFit(BaseEstimators(regression_encoder, target_estimators, table_encoder, networks), settings, curves)


def _standardize_targets(
    targets: NumericTargets, features: FeatureBlocks, groups: np.ndarray, train_count: int, rng: np.random.Generator
) -> tuple[list[TargetScaler], np.ndarray]:
    """Fit a scaler to the first `train_count` rows of each target, and return them with the (rows, targets) z-scores.

    A censored training value gets its expectation under a Tobit regression. A censored validation value is NaN.
    """
    scalers = []
    z_scores = np.full(targets.low.shape, np.nan)
    for target_index, name in enumerate(targets.names):
        exact_values = targets.exact_values[:, target_index]
        indices = np.flatnonzero(targets.observed_mask[:train_count, target_index])
        train_values = exact_values[indices]
        if np.isnan(train_values).all():
            raise TabmendError(
                f'{format_parameter("y")} "{name}": a training set has no exact value of it. Provide more values.'
            )
        scaler = TargetScaler.fit(train_values[~np.isnan(train_values)])
        low = scaler.transform(targets.low[indices, target_index])
        high = scaler.transform(targets.high[indices, target_index])
        train_z_scores = estimate_censored_values(features[indices], low, high, groups[indices], rng)
        z_scores[indices, target_index] = train_z_scores
        z_scores[train_count:, target_index] = scaler.transform(exact_values[train_count:])
        scalers.append(replace(scaler, min_z_score=train_z_scores.min(), max_z_score=train_z_scores.max()))
    return scalers, z_scores
