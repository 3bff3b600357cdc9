"""The options of a split. The command line builds its help from these docstrings, so imports must stay light."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from tabmend.core.errors import ParameterError
from tabmend.tables.kinds import to_name_tuple

DEFAULT_THRESHOLD = 0.7

Similarity = Literal["auto", "molecules", "sequences", "formulations", "fingerprints", "cosine", "standardized", "none"]
Method = Literal["graph", "random", "scaffold", "datasail", "subsample"]
AnchorMethod = Literal["graph", "datasail"]
Sampler = Literal["stratified", "random", "maxmin", "kmeans"]
Vote = Literal["balanced", "majority", "weighted", "closest"]


@dataclass(frozen=True)
class SimilarityConfig:
    """How rows are compared.

    Parameters
    ----------
    threshold
        Rows with a higher similarity stay in one part. 0.7 by default. For sequences, it is their identity.
    on
        A column to compare, instead of the detected one. Repeat it to split by both drug and target.
    similarity
        The similarity measure. By default it is inferred from the columns.
    group
        A column, such as a patient or an article, whose equal values stay in one part. Repeats. The default is a
        patient or subject id that repeats; none disables it.
    kmer
        The length of the k-mers that select the sequences to align. By default it is inferred from their length.
    ignore
        A column to pass through and never compare. Repeats.
    alias
        A table file in which each line lists the names of one ingredient.
    weight_column
        A column of positive numbers: each row's weight in the part sizes and the label prevalence.
    """

    threshold: float | None = None
    on: Sequence[str] = ()
    similarity: Similarity = "auto"
    group: Sequence[str] = ()
    kmer: int | None = None
    ignore: Sequence[str] = ()
    weight_column: str | None = None
    alias: str | None = None

    def __post_init__(self) -> None:
        if not 0 < self.effective_threshold < 1:
            raise ParameterError("threshold", self.threshold, "a similarity in (0, 1), such as 0.7")
        check_choice("similarity", self.similarity, Similarity)
        for parameter in ("on", "group", "ignore"):
            object.__setattr__(self, parameter, to_name_tuple(getattr(self, parameter)))

    @property
    def effective_threshold(self) -> float:
        return DEFAULT_THRESHOLD if self.threshold is None else self.threshold


@dataclass(frozen=True)
class SubsampleConfig:
    """The settings of the subsample method.

    Parameters
    ----------
    sampler
        How the anchors are sampled.
    anchors
        The fraction of rows that are anchors.
    anchor_method
        The method that splits the anchors.
    vote
        How a row's nearest anchors determine its part.
    neighbours
        The number of nearest anchors that vote.
    balance_weight
        The exponent with which the balanced vote favours parts that are below their requested size.
    """

    sampler: Sampler = "stratified"
    anchors: float = 0.25
    anchor_method: AnchorMethod = "graph"
    vote: Vote = "balanced"
    neighbours: int = 5
    balance_weight: float = 2.0

    def __post_init__(self) -> None:
        check_choice("sampler", self.sampler, Sampler)
        check_choice("anchor_method", self.anchor_method, AnchorMethod)
        check_choice("vote", self.vote, Vote)
        if not 0 < self.anchors <= 1:
            raise ParameterError("anchors", self.anchors, "a fraction in (0, 1], such as 0.25")
        if self.neighbours < 1:
            raise ParameterError("neighbours", self.neighbours, "at least 1")
        if not self.balance_weight >= 0:
            raise ParameterError("balance_weight", self.balance_weight, "at least 0")


@dataclass(frozen=True)
class Execution:
    """The seed of a split, and where its jobs run. Only the seed affects the result."""

    seed: int | None = 0
    n_jobs: int | None = None
    scheduler: str | None = None


def check_choice(parameter: str, value: str, literal_type: object) -> None:
    choices = get_args(literal_type)
    if value not in choices:
        raise ParameterError(parameter, value, f"one of {', '.join(choices)}")
