"""The hyperparameter grid of a study, and the names of its runs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from itertools import product
from numbers import Integral
from typing import Any, Literal, NamedTuple

from tabmend.core.errors import ParameterError

Part = Literal["dae", "knn", "baselines"]
PARTS: tuple[Part, ...] = ("dae", "knn", "baselines")
WEIGHTS = ("uniform", "distance")
METRICS = ("euclidean", "manhattan", "cosine")
_DEFAULT_BASELINES = ("zero", "mean", "median", "imputer")


class DaeSetting(NamedTuple):
    learning_rate: float
    neuron_size: int
    epochs: int

    @property
    def name(self) -> str:
        return f"lr{self.learning_rate}_n{self.neuron_size}_ep{self.epochs}"

    def format_values(self) -> str:
        return f"lr {self.learning_rate:g}, {self.neuron_size} neurons, {self.epochs} epochs"


class KnnSetting(NamedTuple):
    n_neighbors: int
    weights: str
    metric: str

    @property
    def name(self) -> str:
        return f"k{self.n_neighbors}_{self.weights}_{self.metric}"

    def format_values(self) -> str:
        return f"k {self.n_neighbors}, {self.weights}, {self.metric}"


class BaselineSetting(NamedTuple):
    baseline: str

    @property
    def name(self) -> str:
        return self.baseline

    def format_values(self) -> str:
        return ""


Setting = DaeSetting | KnnSetting | BaselineSetting  # the field names are exported columns


class Run(NamedTuple):
    """One setting of one method on one mask."""

    part: Part
    missingness: float
    setting: Setting
    seed: int

    @property
    def configuration(self) -> str:
        """The name that is shared by the runs that differ only in their seed."""
        return f"miss{self.missingness}_{self.setting.name}"

    @property
    def name(self) -> str:
        return f"{self.configuration}_seed{self.seed}"


@dataclass(frozen=True)
class _Constraint:
    value_type: type
    is_valid: Callable[[Any], bool]
    expected: str  # completes "must be"

    @classmethod
    def from_range(cls, minimum: int, maximum: int) -> _Constraint:
        return cls(
            int,
            lambda value: isinstance(value, Integral) and minimum <= int(value) <= maximum,
            f"an integer from {minimum} to {maximum:,}",
        )

    @classmethod
    def from_choices(cls, choices: Sequence[str]) -> _Constraint:
        return cls(str, lambda value: value in choices, f"one of {', '.join(choices)}")


_CONSTRAINT_BY_AXIS = {
    "missingness": _Constraint(float, lambda rate: 0 < rate < 1, "in (0, 1), such as 0.05 for 5%"),
    "seeds": _Constraint.from_range(0, 2**32 - 1),
    "learning_rates": _Constraint(float, lambda rate: 0 < rate < math.inf, "positive and finite"),
    "neuron_sizes": _Constraint.from_range(1, 16_384),
    "epochs": _Constraint.from_range(1, 1_000_000),
    "k_neighbors": _Constraint.from_range(1, 10_000),
    "weights": _Constraint.from_choices(WEIGHTS),
    "metrics": _Constraint.from_choices(METRICS),
    "baselines": _Constraint.from_choices([*_DEFAULT_BASELINES, "missforest"]),
}


def check_axis_value(axis: str, value: object, parameter: str | None = None) -> None:
    """Raise ParameterError if `value` is invalid on the grid's `axis`. It names `parameter`, by default `axis`."""
    constraint = _CONSTRAINT_BY_AXIS[axis]
    if not constraint.is_valid(value):
        raise ParameterError(parameter or axis, value, constraint.expected)


@dataclass(frozen=True)
class Grid:
    """The values whose Cartesian product a study runs. The defaults are the paper's, with three more baselines.

    Parameters
    ----------
    missingness
        The fractions of the cells to mask.
    seeds
        Each seed gives one mask, and one run of every setting.
    learning_rates, neuron_sizes, epochs
        The hyperparameters of the networks.
    k_neighbors, weights, metrics
        The hyperparameters of KNN: the number of neighbors; "uniform" or "distance"; and "euclidean", "manhattan" or
        "cosine".
    baselines
        Any of "zero", "mean", "median", "imputer" and "missforest".

    Examples
    --------
    >>> [len(Grid().runs(part)) for part in PARTS]
    [324, 270, 36]
    """

    missingness: Sequence[float] = (0.01, 0.05, 0.1)
    seeds: Sequence[int] = (42, 50, 100)
    learning_rates: Sequence[float] = (1e-1, 1e-3, 1e-5)
    neuron_sizes: Sequence[int] = (256, 512, 1024)
    epochs: Sequence[int] = (100, 500, 1000, 1200)
    k_neighbors: Sequence[int] = (3, 5, 10, 20, 50)
    weights: Sequence[str] = WEIGHTS
    metrics: Sequence[str] = METRICS
    baselines: Sequence[str] = _DEFAULT_BASELINES

    def __post_init__(self) -> None:
        for axis in fields(self):
            values = list(getattr(self, axis.name))
            if not values:
                raise ParameterError(axis.name, values, "at least one value")
            for value in values:
                check_axis_value(axis.name, value)
            value_type = _CONSTRAINT_BY_AXIS[axis.name].value_type
            unique_values = list(dict.fromkeys(map(value_type, values)))
            object.__setattr__(self, axis.name, tuple(unique_values if value_type is str else sorted(unique_values)))

    def list_settings(self, part: Part) -> Sequence[Setting]:
        if part == "dae":
            return [DaeSetting(*values) for values in product(self.learning_rates, self.neuron_sizes, self.epochs)]
        if part == "knn":
            return [KnnSetting(*values) for values in product(self.k_neighbors, self.weights, self.metrics)]
        return [BaselineSetting(name) for name in self.baselines]

    def runs(self, part: Part) -> list[Run]:
        return [Run(part, *values) for values in product(self.missingness, self.list_settings(part), self.seeds)]


# A subset of the default grid, so that a later full study reuses its runs.
QUICK_TEST_GRID = Grid(
    missingness=[0.01],
    seeds=[42, 50],
    learning_rates=[1e-3],
    neuron_sizes=[256],
    epochs=[100, 500],
    k_neighbors=[3, 5, 10],
    metrics=["euclidean"],
)
