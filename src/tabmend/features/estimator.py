"""The base class of Embedder and the supervised estimators: options, input conversion, execution and persistence."""

import copy
import inspect
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import nn

from tabmend.core.errors import ParameterError, TabmendError
from tabmend.core.jobs import resolve_job_count
from tabmend.core.parameters import format_parameter
from tabmend.core.seeds import resolve_seed
from tabmend.core.text import format_count
from tabmend.features.chemistry_inputs import ChemistryInputs
from tabmend.features.dataset import Dataset, get_column_names
from tabmend.features.input_selection import find_holdout_group_column
from tabmend.features.long_format import LongFormat
from tabmend.features.options import NetworkOptions
from tabmend.features.settings import NetworkSettings
from tabmend.features.trainer import TRAINING_OPERATIONS_PER_WEIGHT, LearningCurve, Trainer, count_weights
from tabmend.nn.devices import limit_torch_threads, seed_torch, select_device
from tabmend.nn.distributed import ProcessGroup, get_torchrun_processes, run_on_processes
from tabmend.persistence.model_file import Storable
from tabmend.preprocessing.table_encoder import TableEncoder
from tabmend.tables.frames import convert_to_frame, convert_to_source, has_column_names
from tabmend.tables.groups import encode_groups, is_grouping_disabled
from tabmend.tables.kinds import to_name_tuple
from tabmend.tables.layouts.options import FormulationOptions
from tabmend.tables.schema import Schema

_HARDWARE_PARAMETERS = ("device", "devices", "n_jobs")  # not stored in a model file
_MIN_ROW_COUNT = 4
_SPARSE_ROW_WIDTH = 1024  # the values per row that size a batch of sparse rows, which are never expanded
_PARAMETERS_HEADING = "Parameters\n----------\n"
_SECTION_BOUNDARY = re.compile(r"\n\n(?=\w+\n-{3,}\n)")


def inherit_parameter_docs[Class: type](cls: Class) -> Class:
    """Extend the Parameters section of a class's docstring with those of its bases, so that each is written once."""
    parameter_docs = [
        section.removeprefix(_PARAMETERS_HEADING)
        for base in cls.__mro__
        if is_dataclass(base)
        for section in _split_docstring(base)
        if section.startswith(_PARAMETERS_HEADING)
    ]
    summary, *sections = _split_docstring(cls)
    other_sections = [section for section in sections if not section.startswith(_PARAMETERS_HEADING)]
    cls.__doc__ = "\n\n".join([summary, _PARAMETERS_HEADING + "\n".join(parameter_docs), *other_sections])
    return cls


def _split_docstring(cls: type) -> list[str]:
    return _SECTION_BOUNDARY.split(inspect.cleandoc(cls.__doc__ or ""))


@dataclass(frozen=True)
class NetworkState:
    """The stored state of every fitted NetworkEstimator. Each estimator adds its networks in a subclass."""

    parameters: dict[str, Any]
    has_feature_names: bool
    schema: Schema
    chemistry: ChemistryInputs
    table_encoder: TableEncoder
    curves: list[LearningCurve]


@dataclass(kw_only=True, repr=False, eq=False)
class NetworkEstimator(TransformerMixin, BaseEstimator, NetworkOptions, FormulationOptions, Storable):
    """An option that is None gets a default for the table's size. `settings_` holds the values that were used.

    Parameters
    ----------
    ignore
        Columns that are never inputs.
    group
        The column with each row's source or patient, or "none". By default it is detected. It is never an input.
    types
        The kinds of some columns, as "COL=KIND" or a mapping.
    long
        The id column, the code column and the optional value column of a table with one line for each code.
    device
        The device of the networks: auto, cpu, cuda or mps.
    devices
        The number of GPUs, or CPU processes, for data-parallel training.
    n_jobs
        The number of cores to use. All by default.
    random_state
        The same seed gives the same result on the same device.
    """

    ignore: Sequence[str] = ()
    group: str | None = None
    types: Sequence[str] | Mapping[str, str] = ()
    long: Sequence[str] | None = None
    device: str = "auto"
    devices: int = 1
    n_jobs: int | None = None
    random_state: Any = 0

    if TYPE_CHECKING:  # fitted attributes, which must not become dataclass fields
        settings_: Any = field(init=False)
        table_encoder_: TableEncoder = field(init=False)
        curves_: list[LearningCurve] = field(init=False)
        encoder_: nn.Sequential = field(init=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "encoder_")

    def transform(self, X: Any) -> np.ndarray:
        """Return the (rows, features) learned features of `X`."""
        return self._apply_network(self._prepare_dataset(X), self._feature_network)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the columns of `transform`: z1, z2 and so on."""
        check_is_fitted(self)
        return np.array([f"z{index + 1}" for index in range(self._feature_count)], dtype=object)

    def describe_contents(self) -> str:
        """Return a sentence on what a model file discloses of the training table."""
        return self.schema_.describe_contents()

    def to_state(self) -> Any:
        check_is_fitted(self)
        parameters = {name: value for name, value in self.get_params().items() if name not in _HARDWARE_PARAMETERS}
        return self._create_state(
            parameters=parameters | {"random_state": resolve_seed(self.random_state)},
            has_feature_names=hasattr(self, "feature_names_in_"),
            schema=self.schema_,
            chemistry=self.chemistry_,
            table_encoder=self.table_encoder_,
            curves=self.curves_,
        )

    @classmethod
    def from_state(cls, state: NetworkState) -> Self:
        model = cls(**state.parameters)
        model._set_inputs(state.schema, state.chemistry, state.has_feature_names)
        model.table_encoder_ = state.table_encoder
        model.curves_ = state.curves
        with seed_torch(0, torch.device("cpu")):  # building layers must not advance the caller's random state
            model._restore_networks(state)
        return model

    @property
    def _feature_network(self) -> nn.Module:
        return self.encoder_

    @property
    @abstractmethod
    def _feature_count(self) -> int: ...

    @abstractmethod
    def _create_state(self, **shared_fields: Any) -> NetworkState:
        """Return an instance of `state_type`, given the fields of NetworkState."""

    @abstractmethod
    def _restore_networks(self, state: Any) -> None:
        """Set the fitted attributes that the subclass of NetworkState adds."""

    def _prepare_training_dataset(self, X: Any, groups: Any = None, target_names: Sequence[str] = ()) -> Dataset:
        """Discard any earlier fit, and infer the schema of `X`. Its group and target columns are not inputs."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        if isinstance(X, Dataset):
            dataset = X
        elif self.long is not None:
            dataset = self._build_long_dataset(X, schema=None)
        else:
            excluded_names = [
                name for name in (*target_names, *get_column_names(groups)) if name in get_column_names(X)
            ]
            if group_column := self._find_requested_group_column(X):
                excluded_names.append(group_column)
            ignore = [*to_name_tuple(self.ignore), *excluded_names]
            dataset = Dataset.infer(X, self.types, ignore, self.to_layout_options())
        if len(dataset) < _MIN_ROW_COUNT:
            raise TabmendError(
                f"There are too few rows for training: {format_count(len(dataset), 'sample')}. "
                f"Provide at least {_MIN_ROW_COUNT}."
            )
        self._set_inputs(dataset.schema, dataset.chemistry, has_column_names(X) or isinstance(X, Dataset))
        return dataset

    def _set_inputs(self, schema: Schema, chemistry: ChemistryInputs, has_feature_names: bool) -> None:
        self.schema_ = schema
        self.chemistry_ = chemistry
        self.n_features_in_ = len(schema.columns)
        if has_feature_names:
            self.feature_names_in_ = np.array([column.name for column in schema.columns], dtype=object)

    def _prepare_dataset(self, X: Any) -> Dataset:
        """Encode `X` with the fitted schema."""
        check_is_fitted(self)
        if isinstance(X, Dataset):
            return X
        if self.long is not None and has_column_names(X):
            return self._build_long_dataset(X, self.schema_)
        # `from_source` also lists unseen levels. That is slow for a single row, and only a model with a domain uses it.
        if has_column_names(X) and (self.chemistry_ or getattr(self, "domain_", None)):
            return Dataset.from_source(convert_to_source(X), self.schema_, self.chemistry_)
        if not self.chemistry_ or np.shape(X)[1:] != (self.n_features_in_,):
            return Dataset.from_schema(self.schema_, X, type(self).__name__)
        frame = convert_to_frame(X.toarray() if sparse.issparse(X) else X)
        return self._prepare_dataset(frame.set_axis([column.name for column in self.schema_.columns], axis=1))

    def _resolve_groups(self, X: Any, groups: Any, row_count: int, target_names: Sequence[str] = ()) -> np.ndarray:
        """Return the group code of each row, from `groups`, or else the parameter `group`, or a detected column."""
        if groups is None and self.group is not None:
            name = self._find_requested_group_column(X)
            groups = None if name is None else convert_to_source(X).get_stripped_texts(name)
        elif groups is None and has_column_names(X) and self.long is None:
            source = convert_to_source(X).with_declared_kinds(self.types)
            name = find_holdout_group_column(source, [*target_names, *self.chemistry_.source_column_names])
            groups = None if name is None else source.get_stripped_texts(name)
        codes = np.arange(row_count) if groups is None else encode_groups(np.asarray(groups).ravel())
        check_length("groups", len(codes), row_count)
        return codes

    def _find_requested_group_column(self, X: Any) -> str | None:
        if self.group is None:
            return None
        source = convert_to_source(X)
        if is_grouping_disabled(self.group, source):
            return None
        if self.long is not None:
            raise TabmendError(
                f"{format_parameter('group')} cannot be combined with {format_parameter('long')}. Pass the group of "
                "each id to fit, as groups."
            )
        return source.find_column(self.group, format_parameter("group"))

    def _build_long_dataset(self, X: Any, schema: Schema | None) -> Dataset:
        frame = convert_to_frame(X)
        return LongFormat.from_names(self.long or (), list(frame.columns)).build_dataset(frame, schema)

    def _run_job[Result](
        self,
        job: Callable[[Trainer], Result],
        dataset: Dataset,
        table_encoder: TableEncoder,
        settings: NetworkSettings,
        rng: np.random.Generator,
    ) -> Result:
        """Call `job` with a Trainer in each of `self.devices` processes, and return its result."""
        if self.devices < 1:
            raise ParameterError("devices", self.devices, "an integer of at least 1")
        if self.random_state is None and get_torchrun_processes().world_size > 1:
            raise ParameterError(
                "random_state", None, "an integer under torchrun, so that all processes draw the same rows"
            )
        weight_count = table_encoder.input_width * max(settings.hidden, default=256)
        operation_count = TRAINING_OPERATIONS_PER_WEIGHT * len(dataset) * settings.epochs * weight_count
        thread_count = self.n_jobs if self.devices == 1 else max(resolve_job_count(self.n_jobs) // self.devices, 1)
        run_in_process = partial(_run_in_process, job, dataset, table_encoder, settings, rng, thread_count)
        return run_on_processes(run_in_process, self.devices, select_device(self.device, operation_count))

    def _apply_network(self, dataset: Dataset, network: nn.Module) -> np.ndarray:
        """Return the outputs of `network` for all rows of `dataset`."""
        device = select_device(self.device, 2 * len(dataset) * count_weights(network))
        table_encoder = self.table_encoder_.to(device)
        if device.type != "cpu":
            network = copy.deepcopy(network).to(device)
        stays_sparse = dataset.is_sparse and table_encoder.is_sparse
        batches = dataset.iter_batches(_SPARSE_ROW_WIDTH if stays_sparse else table_encoder.input_width)
        with limit_torch_threads(self.n_jobs), torch.no_grad():
            return np.concatenate([network(table_encoder.encode(batch)).cpu().numpy() for batch in batches])


def check_length(argument_name: str, length: int, row_count: int) -> None:
    """Raise TabmendError unless an argument of `fit` has one value for each row of X."""
    if length != row_count:
        raise TabmendError(
            f"{argument_name} has {format_count(length, 'value')} for {format_count(row_count, 'row')} of X. "
            "Provide one for each row, with NaN where it is missing."
        )


def _run_in_process[Result](
    job: Callable[[Trainer], Result],
    dataset: Dataset,
    table_encoder: TableEncoder,
    settings: NetworkSettings,
    rng: np.random.Generator,
    thread_count: int | None,
    processes: ProcessGroup,
    device: torch.device,
) -> Result:
    # All processes receive the initial weights of rank 0, so their distinct seeds affect only the noise.
    with limit_torch_threads(thread_count), seed_torch(int(rng.integers(2**62)) + processes.rank, device):
        return job(Trainer(dataset, table_encoder.to(device), settings, rng, processes))
