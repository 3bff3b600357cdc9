"""The options of the imputer, and of the other estimators that detect a table's ingredients."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from tabmend.core.errors import ParameterError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_list
from tabmend.impute.methods import METHODS
from tabmend.tables.layouts.options import LayoutOptions


@dataclass(frozen=True)
class ComputeOptions:
    seed: int | None = 0
    device: str = "auto"
    n_jobs: int | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class TableOptions(LayoutOptions):
    """The parameters of every estimator that detects a table's ingredients. `Imputer` documents them."""

    types: Mapping[str, str] | None = None
    ignore: Sequence[str] = ()
    random_state: Any = 0
    device: str = "auto"
    n_jobs: int | None = None

    @property
    def compute_options(self) -> ComputeOptions:
        return ComputeOptions(self.random_state, self.device, self.n_jobs)


@dataclass(eq=False, repr=False)
class ImputeOptions(TableOptions):
    method: str = "dae"
    _: KW_ONLY
    bounds: Mapping[str, str | Sequence[float | None]] | None = None
    group: str | None = None  # None to detect the column, "none" for no groups
    leave: Sequence[str] = ()
    fill: Sequence[str] = ()
    shift: Mapping[str, str | float] | None = None


def validate_method(method: str) -> None:
    if method not in METHODS:
        raise ParameterError("method", method, f"one of {format_list(METHODS)}")


def require_draw_support(method: str) -> None:
    if not METHODS[method].is_network:
        raise ParameterError(
            "method", method, f'"dae" for {format_parameter("draws")}, since a baseline is deterministic'
        )
