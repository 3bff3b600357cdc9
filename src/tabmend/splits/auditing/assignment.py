"""Reading each row's part from a column or from file names."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tabmend.core.errors import ParameterError, TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_list
from tabmend.splits.inputs.texts import sample_texts
from tabmend.splits.partition.separator import REMOVED
from tabmend.splits.parts import BRIDGE, DISCARDED, INVALID, MAX_FOLDS, SPLIT_COLUMN_PATTERN, TEST, TRAIN, VAL, Parts
from tabmend.tables.kinds import normalize_text
from tabmend.tables.source import SourceTable

_PART_BY_SPELLING = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev"], VAL),
    **dict.fromkeys(["test", "testing"], TEST),
    **dict.fromkeys(["", INVALID, DISCARDED, BRIDGE], ""),
}


def find_split_column(table: SourceTable) -> str | None:
    """Return the column named "split", else the one that has a part named train, else the one with a similar name."""

    def has_train_part(name: str) -> bool:
        return any(_PART_BY_SPELLING.get(normalize_text(text)) == TRAIN for text in sample_texts(table, name))

    candidates = (
        [name for name in table.column_names if normalize_text(name) == "split"]
        or [name for name in table.column_names if has_train_part(name)]
        or [name for name in table.column_names if SPLIT_COLUMN_PATTERN.fullmatch(normalize_text(name))]
    )
    if len(candidates) > 1:
        raise TabmendError(
            f"several columns could hold the split: {format_list(candidates)}. "
            f"Name one with {format_parameter('split')}."
        )
    return candidates[0] if candidates else None


def infer_parts_from_paths(paths: Sequence[Path]) -> list[str]:
    """Return each file's part: from its name if all names are unambiguous, and otherwise from its position."""
    names = []
    for path in paths:
        words = re.findall("[a-z]+", path.name.lower())
        mentioned_parts = {_PART_BY_SPELLING.get(word, "") for word in words} - {""}
        if len(mentioned_parts) == 1:
            names.append(mentioned_parts.pop())
    if len(set(names)) == len(paths) and TRAIN in names:
        return names
    if len(paths) > 3 or all("fold" in path.name.lower() for path in paths):
        return Parts.from_options(folds=len(paths)).names
    return Parts.from_options(ratios=[1] * len(paths)).names


def normalize_part_name(text: str) -> str:
    """Return the canonical name of the part that `text` spells, or "" for a row in no part."""
    return _PART_BY_SPELLING.get(normalize_text(text).rstrip("."), normalize_text(text))


def read_parts(texts: np.ndarray, ratios: Sequence[float] | None) -> tuple[np.ndarray, Parts]:
    """Return each row's part index or REMOVED, and the parts. Their fractions are NaN if no default applies."""
    codes, distinct_texts = pd.factorize(texts)
    canonical_names = [normalize_part_name(text) for text in distinct_texts]
    standard_names = [name for name in (TRAIN, VAL, TEST) if name in canonical_names]
    other_names = sorted(set(canonical_names) - {"", *standard_names}, key=lambda name: (len(name), name))
    names = standard_names + other_names
    if not 2 <= len(names) <= MAX_FOLDS:
        raise TabmendError(
            f"a split must have 2 to {MAX_FOLDS} parts; got {len(names):,}. "
            f"Name its column with {format_parameter('split')}."
        )
    default_parts = Parts.from_options()
    if ratios is not None:
        if len(ratios) != len(names) or not min(ratios) > 0:
            raise ParameterError("ratios", ratios, f"a number above 0 for each of {format_list(names)}, in that order")
        fractions = np.array(ratios) / sum(ratios)
    elif TRAIN not in names:
        fractions = np.full(len(names), 1 / len(names))
    elif names == default_parts.names:
        fractions = default_parts.fractions
    else:
        fractions = np.full(len(names), np.nan)
    part_by_code = np.array([names.index(name) if name else REMOVED for name in canonical_names])
    return part_by_code[codes], Parts(names, fractions)
