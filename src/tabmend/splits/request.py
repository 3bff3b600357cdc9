"""The options that select a split method, and their validation."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tabmend.core.errors import ParameterError, TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.splits.options import Method, SubsampleConfig, check_choice
from tabmend.splits.parts import Parts
from tabmend.tables.source import SourceTable


@dataclass(frozen=True, eq=False, kw_only=True)
class SplitRequest:
    """The fields are the parameters of `tabmend.split` with the same names."""

    ratios: Sequence[float] | None = None
    folds: int | None = None
    method: Method = "graph"
    subsample: SubsampleConfig = field(default_factory=SubsampleConfig)
    allow_discard: bool = False
    nearest: float | None = None
    like: SourceTable | None = None
    time: str | None = None
    extend: bool = False

    def __post_init__(self) -> None:
        Parts.from_options(self.ratios, self.folds)
        check_choice("method", self.method, Method)
        if self.method != "subsample" and self.subsample != SubsampleConfig():
            raise TabmendError(
                f"the settings of the subsample method need {format_parameter('method', 'subsample')}. "
                "Pass it, or omit the settings."
            )
        if self.nearest is not None and not 0 <= self.nearest <= 1:
            raise ParameterError("nearest", self.nearest, "a similarity in [0, 1], such as 0.55")
        exclusive = [format_parameter(name) for name in ("nearest", "like", "time") if getattr(self, name) is not None]
        if self.extend:
            exclusive.append(format_parameter("extend"))
        if self.method != "graph":
            exclusive.append(format_parameter("method", self.method))
        if self.allow_discard and (self.extend or self.time is not None):
            exclusive.append(format_parameter("allow_discard"))
        if len(exclusive) > 1:
            raise TabmendError(f"{exclusive[0]} and {exclusive[1]} are mutually exclusive. Pass only one of them.")

    @property
    def parts(self) -> Parts:
        return Parts.from_options(self.ratios, self.folds)
