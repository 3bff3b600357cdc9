"""A stacked denoising autoencoder with a calibrated softmax output."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.exceptions import NotFittedError
from torch import nn

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.seeds import create_rng
from tabmend.features.dataset import Dataset, get_column_names
from tabmend.features.encoding import fit_table_encoder
from tabmend.features.estimator import NetworkState, check_length, inherit_parameter_docs
from tabmend.features.labels import UNLABELED, ClassLabels, as_target_frame
from tabmend.features.options import ClassifierOptions
from tabmend.features.split_assignment import SplitAssignment
from tabmend.persistence.binding import stored_as
from tabmend.persistence.weights import Weights, get_weights, load_weights
from tabmend.preprocessing.matrices import to_dense
from tabmend.stats.calibration import ProbabilityCalibrator
from tabmend.stats.folds import SplitIndices, split_by_group
from tabmend.supervised.applicability_domain import MAX_STORED_ROWS, ApplicabilityDomain, compute_similarity_threshold
from tabmend.supervised.column_roles import ColumnRoles
from tabmend.supervised.estimator import SupervisedEstimator
from tabmend.supervised.network import (
    build_hidden_layers,
    compute_classification_loss,
    compute_log_priors,
    restore_ensemble,
)
from tabmend.supervised.settings import StackSettings, resolve_classifier_settings
from tabmend.supervised.stages import PRETRAINING_LABEL, finetune_ensemble, pretrain_layers
from tabmend.tables.schema import Column

_FIXED_BY_PRETRAINING = ("hidden", "activation", "batch_norm", "dropout", "loss", "pretrain_epochs")
_PROBABILITY_DECIMALS = 9


@stored_as("finetuned_classifier")
@dataclass(frozen=True)
class FinetunedState:
    """The part of a StackedClassifier's stored state that fine-tuning adds."""

    networks: Weights
    targets: list[Column]
    calibrators: list[ProbabilityCalibrator]
    domain: ApplicabilityDomain | None
    similarity_threshold: float


@stored_as("classifier")
@dataclass(frozen=True)
class ClassifierState(NetworkState):
    """The stored state of a StackedClassifier. `finetuned` is None after `pretrain` alone."""

    settings: StackSettings
    pretrained: Weights
    finetuned: FinetunedState | None


@inherit_parameter_docs
@dataclass(kw_only=True, repr=False, eq=False)
class StackedClassifier(ClassifierMixin, SupervisedEstimator, ClassifierOptions):
    """Pre-trains layer by layer on all rows of a raw table, then fine-tunes all layers on the labeled rows.

    `y` has one or several columns, in which a missing value is an unknown label. With several, `classes_` and
    `predict_proba` are lists, as in scikit-learn. `epochs` and `learning_rate` apply to fine-tuning. See docs/train.md.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> classifier = StackedClassifier(hidden=[32], epochs=40, members=1, learning_rate=0.01).fit(X[::2], y[::2])
    >>> classifier.score(X[1::2], y[1::2]) > 0.85
    True
    """

    state_type = ClassifierState

    def fit(self, X: Any, y: Any, groups: Any = None, split: Any = None) -> Self:
        """Pre-train and fine-tune. `groups` and `split` have one value for each row, or are detected in `X` if None."""
        labels = y if isinstance(y, ClassLabels) else ClassLabels.infer(y)
        dataset = self._prepare_training_dataset(X, groups, labels.column_names)
        check_length("y", len(labels), len(dataset))
        groups, assignment = self._resolve_groups_and_split(X, dataset, groups, split, labels.column_names)
        labels = labels.collapse_to_records(dataset)
        records = dataset.select_rows(dataset.record_indices)
        self._pretrain(records, assignment, self.pretrain_epochs)
        return self._finetune(records, labels, groups, assignment)

    def pretrain(self, X: Any) -> Self:
        """Discard any earlier fit, and train the layers without labels. After this, `transform` is available."""
        self._pretrain_without_labels(X, self._prepare_training_dataset(X), split=None, epochs=self.pretrain_epochs)
        return self

    def finetune(self, X: Any, y: Any, groups: Any = None, split: Any = None) -> Self:
        """Train on the labels, starting from the pre-trained layers, or from random weights if there are none."""
        labels = y if isinstance(y, ClassLabels) else ClassLabels.infer(y)
        if hasattr(self, "encoder_"):
            dataset = self._prepare_dataset(X)
        else:
            dataset = self._prepare_training_dataset(X, groups, labels.column_names)
            self._pretrain_without_labels(X, dataset, split, epochs=0)
        check_length("y", len(labels), len(dataset))
        if hasattr(self, "feature_names_in_") and self.long is None:
            input_names = {column.name for column in self.schema_.modeled_columns}
            if leaked_names := input_names & {*labels.column_names, *get_column_names(groups)}:
                name = min(leaked_names)
                raise TabmendError(
                    f'"{name}" was an input of pre-training. Pre-train again with {format_parameter("ignore", [name])}.'
                )
        groups, assignment = self._resolve_groups_and_split(X, dataset, groups, split, labels.column_names)
        records = dataset.select_rows(dataset.record_indices)
        return self._finetune(records, labels.collapse_to_records(dataset), groups, assignment)

    @property
    def classes_(self) -> Any:
        classes = [np.array(target.levels, dtype=_select_dtype(target.levels)) for target in self.targets_]
        return classes if len(classes) > 1 else classes[0]

    def predict_target_probabilities(self, X: Any) -> list[np.ndarray]:
        """Return the (rows, classes) calibrated probabilities of each target, as a list even for a single target."""
        if not hasattr(self, "networks_"):
            raise NotFittedError("This StackedClassifier has not been trained on labels. Call fit or finetune first.")
        logits = self._apply_network(self._prepare_dataset(X), self.networks_)
        return [
            calibrator.compute_probabilities(logits[:, index]) for index, calibrator in enumerate(self.calibrators_)
        ]

    def predict_proba(self, X: Any) -> Any:
        """Return the (rows, classes) calibrated probabilities, or a list of them if there are several targets."""
        probabilities = self.predict_target_probabilities(X)
        return probabilities if len(probabilities) > 1 else probabilities[0]

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each row: (rows,) for one target, and (rows, targets) for several."""
        codes = self._predict_codes(X)
        dtype = _select_dtype([level for target in self.targets_ for level in target.levels])
        columns = [np.array(target.levels, dtype)[codes[:, index]] for index, target in enumerate(self.targets_)]
        return np.column_stack(columns) if len(columns) > 1 else columns[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy over all labels in `y` that are not missing."""
        frame = as_target_frame(y)
        predicted_codes = self._predict_codes(X)
        weights = frame.notna().to_numpy() * (1 if sample_weight is None else np.asarray(sample_weight)[:, None])
        true_codes = ClassLabels.from_targets(self.targets_, frame).codes
        return float(np.average(true_codes == predicted_codes, weights=weights))

    def _predict_codes(self, X: Any) -> np.ndarray:
        return np.column_stack([probabilities.argmax(axis=1) for probabilities in self.predict_target_probabilities(X)])

    def _predict_columns(self, dataset: Dataset, similarity: np.ndarray | None) -> pd.DataFrame:
        columns: dict[str, Any] = {}
        for target, probabilities in zip(self.targets_, self.predict_target_probabilities(dataset), strict=True):
            columns[f"{target.name}_predicted"] = target.decode(probabilities.argmax(axis=1))
            columns.update(
                zip(get_probability_names(target), probabilities.round(_PROBABILITY_DECIMALS).T, strict=True)
            )
        return pd.DataFrame(columns)

    def _get_train_indices(self, assignment: SplitAssignment | None, record_count: int) -> np.ndarray:
        """Return the records that scaling and training may use."""
        if assignment is None or assignment.is_cross_validation or self.refit:
            return np.arange(record_count)
        return assignment.train_indices

    def _pretrain_without_labels(self, X: Any, dataset: Dataset, split: Any, epochs: float | None) -> None:
        singleton_groups = np.arange(len(dataset))  # pre-training has no validation rows, so groups are irrelevant
        _, assignment = self._resolve_groups_and_split(X, dataset, singleton_groups, split, ())
        self._pretrain(dataset.select_rows(dataset.record_indices), assignment, epochs)

    def _pretrain(self, records: Dataset, assignment: SplitAssignment | None, epochs: float | None) -> None:
        records = records.select_rows(self._get_train_indices(assignment, len(records)))
        self.table_encoder_ = fit_table_encoder(records, create_rng(self.random_state, "scaling"), is_supervised=True)
        parameters = self.get_params() | {"pretrain_epochs": epochs}
        self.settings_ = resolve_classifier_settings(parameters, len(records), self.table_encoder_)
        self.settings_.check_size(self.table_encoder_.input_width, self.table_encoder_.output_width)
        job = partial(pretrain_layers, self.settings_)
        rng = create_rng(self.random_state, "pre-training")
        self.encoder_, self.curves_ = self._run_job(job, records, self.table_encoder_, self.settings_, rng)

    def _finetune(
        self, records: Dataset, labels: ClassLabels, groups: np.ndarray, assignment: SplitAssignment | None
    ) -> Self:
        train_records = np.intersect1d(labels.labeled_indices, self._get_train_indices(assignment, len(records)))
        validation_records = np.arange(0)
        if assignment is not None and not self.refit:
            validation_records = np.intersect1d(labels.labeled_indices, assignment.validation_indices)
        if not len(train_records):
            raise TabmendError("No training row has a label. Label some rows in train.")

        # From here on, indices refer to the labeled training records, followed by the validation records.
        selected_records = np.r_[train_records, validation_records]
        dataset = records.select_rows(selected_records)
        labels = labels.select_rows(selected_records)
        train_indices = np.arange(len(train_records))
        fixed_parameters = {name: getattr(self.settings_, name) for name in _FIXED_BY_PRETRAINING}
        parameters = self.get_params() | fixed_parameters
        settings = resolve_classifier_settings(parameters, len(train_indices), self.table_encoder_)
        if len(validation_records):
            splits = [(train_indices, np.arange(len(train_indices), len(dataset)))] * settings.members
        else:
            rng = create_rng(self.random_state, "validation split")
            strata = labels.compute_strata()
            splits = split_by_group(groups[train_records], settings.validation_fraction, rng, strata, settings.members)

        class_counts = [len(target.levels) for target in labels.targets]
        log_priors = compute_log_priors(labels.select_rows(train_indices).count_classes(), class_counts)
        compute_loss = partial(compute_classification_loss, labels.codes, log_priors, settings.label_smoothing)
        job = partial(finetune_ensemble, settings, self.encoder_, log_priors.shape, compute_loss, splits)
        rng = create_rng(self.random_state, "fine-tuning")
        self.networks_, curves = self._run_job(job, dataset, self.table_encoder_, settings, rng)
        self.curves_ = [curve for curve in self.curves_ if curve.label.startswith(PRETRAINING_LABEL)] + curves
        self.settings_ = settings
        self.targets_ = labels.targets
        self.calibrators_ = self._fit_calibrators(dataset, labels, splits, log_priors)
        self._fit_domain(dataset, train_indices, splits[0])
        return self

    def _fit_calibrators(
        self, dataset: Dataset, labels: ClassLabels, splits: list[SplitIndices], log_priors: np.ndarray
    ) -> list[ProbabilityCalibrator]:
        """Calibrate each target on the logits that each network gives for its own validation rows."""
        validation_sets = [validation_indices for _, validation_indices in splits]
        logits = np.concatenate(
            [
                self._apply_network(dataset.select_rows(indices), network)
                for indices, network in zip(validation_sets, self.networks_, strict=True)
            ]
        )
        codes = labels.codes[np.concatenate(validation_sets)]
        calibrators = []
        for index, target in enumerate(labels.targets):
            labeled_mask = codes[:, index] != UNLABELED
            class_count = len(target.levels)
            target_logits = logits[labeled_mask, index, :class_count]
            y_true = codes[labeled_mask, index]
            calibrators.append(ProbabilityCalibrator.fit(target_logits, y_true, log_priors[index, :class_count]))
        return calibrators

    def _fit_domain(self, dataset: Dataset, train_indices: np.ndarray, split: SplitIndices) -> None:
        """Store formulations and molecules for comparison with candidates. Other records can be personal data."""
        self.domain_ = None
        self.similarity_threshold_ = 0.0
        if not dataset.chemistry:
            return
        rng = create_rng(self.random_state, "domain")
        roles = ColumnRoles.from_dataset(dataset)

        def fit_domain(row_indices: np.ndarray) -> ApplicabilityDomain:
            return ApplicabilityDomain.fit(to_dense(dataset[rng.permutation(row_indices)[:MAX_STORED_ROWS]]), roles)

        self.domain_ = fit_domain(train_indices)
        split_train_indices, validation_indices = split
        if len(validation_indices):
            validation_rows = to_dense(dataset[validation_indices[:MAX_STORED_ROWS]])
            similarities = fit_domain(split_train_indices).compute_similarity(validation_rows)
            self.similarity_threshold_ = compute_similarity_threshold(similarities)

    @property
    def _feature_network(self) -> nn.Module:
        return self.networks_.get_feature_layers() if hasattr(self, "networks_") else self.encoder_

    def _create_state(self, **shared_fields: Any) -> ClassifierState:
        finetuned = None
        if hasattr(self, "networks_"):
            finetuned = FinetunedState(
                networks=get_weights(self.networks_),
                targets=self.targets_,
                calibrators=self.calibrators_,
                domain=self.domain_,
                similarity_threshold=self.similarity_threshold_,
            )
        pretrained = get_weights(self.encoder_)
        return ClassifierState(settings=self.settings_, pretrained=pretrained, finetuned=finetuned, **shared_fields)

    def _restore_networks(self, state: ClassifierState) -> None:
        self.settings_ = state.settings
        self.encoder_ = build_hidden_layers(state.settings, self.table_encoder_)
        load_weights(self.encoder_, state.pretrained)
        if (finetuned := state.finetuned) is not None:
            self.targets_ = finetuned.targets
            self.calibrators_ = finetuned.calibrators
            self.domain_ = finetuned.domain
            self.similarity_threshold_ = finetuned.similarity_threshold
            output_shape = (len(self.targets_), max(len(target.levels) for target in self.targets_))
            self.networks_ = restore_ensemble(state.settings, self.table_encoder_, output_shape, finetuned.networks)


def get_probability_names(target: Column) -> list[str]:
    """Return the columns of `predict_table` that hold the probabilities of `target`."""
    return [f"{target.name}_p_{level}" for level in target.levels]


def _select_dtype(levels: list[Any]) -> Any:
    """Return object for levels of mixed types, which NumPy would convert to text, and otherwise None to infer it."""
    return None if len(set(map(type, levels))) == 1 else object
