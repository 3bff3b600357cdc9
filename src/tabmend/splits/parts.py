"""The parts of a split: their names, their target fractions, and which are held out from which."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tabmend.core.errors import ParameterError, TabmendError
from tabmend.core.parameters import format_parameter

SPLIT_COLUMN_PATTERN = re.compile(r"(.*[ _-])?(split|fold|partition|subset|set)")
OUTPUT_COLUMNS = ("split", "cluster")
TRAIN = "train"
VAL = "val"
TEST = "test"
INVALID = "invalid"
DISCARDED = "discarded"
BRIDGE = "bridge"
DEFAULT_RATIOS = (70, 20, 10)
MAX_FOLDS = 100

# The cost of similarity between a held-out part and another part. The test score is the one that gets published.
_LEAKAGE_WEIGHTS = {(TEST, TRAIN): 2.0, (VAL, TRAIN): 1.0, (TEST, VAL): 0.25}


@dataclass(frozen=True, eq=False)
class Parts:
    names: list[str]
    fractions: np.ndarray

    @classmethod
    def from_options(cls, ratios: Sequence[float] | None = None, folds: int | None = None) -> Parts:
        """Two `ratios` are train and test, and three are train, val and test. They are normalized to sum to 1."""
        if folds is not None:
            if ratios is not None:
                raise TabmendError(
                    f"{format_parameter('ratios')} and {format_parameter('folds')} are mutually exclusive, because "
                    "folds are of equal size. Pass only one of them."
                )
            check_fold_count("folds", folds)
            return cls([f"fold{fold + 1}" for fold in range(folds)], np.full(folds, 1 / folds))
        sizes = np.array(DEFAULT_RATIOS if ratios is None else ratios, float)
        is_valid = len(sizes) in (2, 3) and np.isfinite(sizes).all() and sizes.min() >= 0 and 0 < sizes[0] < sizes.sum()
        if not is_valid:
            expected = "the sizes of train and test, such as 80/20, or of train, val and test, such as 70/20/10"
            raise ParameterError("ratios", ratios, expected)
        names = np.array([TRAIN, VAL, TEST] if len(sizes) == 3 else [TRAIN, TEST])
        return cls(names[sizes > 0].tolist(), sizes[sizes > 0] / sizes.sum())

    def __len__(self) -> int:
        return len(self.names)

    @property
    def are_folds(self) -> bool:
        return TRAIN not in self.names

    @property
    def training_mask(self) -> np.ndarray:
        """Shape (parts, parts). Element [p, q] is True if part q trains the model that is evaluated on part p."""
        is_train = np.array(self.names) == TRAIN
        return ~np.eye(len(self), dtype=bool) if self.are_folds else np.outer(~is_train, is_train)

    @property
    def leakage_weights(self) -> np.ndarray:
        """Shape (parts, parts). Element [p, q] is the cost of a held-out row of part p with a similar row in part q."""
        if self.are_folds:
            return 1 - np.eye(len(self))
        return np.array([[_LEAKAGE_WEIGHTS.get((name, other), 0.0) for other in self.names] for name in self.names])

    def iter_evaluations(self, row_parts: np.ndarray) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Yield (name, row indices, training row indices) for each held-out part."""
        for part, is_training_part in enumerate(self.training_mask):
            if is_training_part.any():
                yield self.names[part], np.flatnonzero(row_parts == part), np.flatnonzero(is_training_part[row_parts])


def check_fold_count(parameter: str, fold_count: int) -> None:
    if not 2 <= fold_count <= MAX_FOLDS:
        raise ParameterError(parameter, fold_count, f"from 2 to {MAX_FOLDS}")


def format_percentages(fractions: np.ndarray) -> str:
    """Return `fractions` as percentages with one decimal, or with more where that would give 0.

    >>> format_percentages(np.array([0.7, 0.2049, 0.0951]))
    '70/20.5/9.5'
    """
    return "/".join(f"{round(100 * fraction, 1) or 100 * fraction:.3g}" for fraction in fractions)


def format_ratios_parameter(fractions: np.ndarray) -> str:
    """Return the argument that requests `fractions`.

    >>> format_ratios_parameter(np.array([0.7, 0.2049, 0.0951]))
    'ratios=(70, 20.5, 9.5)'
    """
    percentages = map(float, format_percentages(fractions).split("/"))
    return format_parameter("ratios", tuple(int(value) if value.is_integer() else value for value in percentages))
