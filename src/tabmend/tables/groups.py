"""Detecting and encoding the group column, which identifies the rows of one article, patient, site or batch."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count
from tabmend.tables.kinds import NUMERIC_KINDS, ColumnKind, is_id_name, is_subject_name, normalize_text
from tabmend.tables.numbers import format_number
from tabmend.tables.schema import Schema
from tabmend.tables.source import SourceTable

NO_GROUP = "none"
_ID_SUFFIX = r"([\W_]*(id|nbr|no|nr|num|number|key|code|name|title)\.?| ?#)?"
_PUBLICATION_NAME_PATTERN = re.compile(
    r"(article|paper|publication|citation|ref\.?|reference|(data[\W_]*|literature[\W_]*)?source|literature|study|patent"
    rf"|doi|pmid)s?{_ID_SUFFIX}"
)
_SITE_NAME_PATTERN = re.compile(
    rf"((first[\W_]*)?authors?|site|cent(er|re)|hospital|school|lab|laboratory|batch|lot){_ID_SUFFIX}"
)
_MIN_GROUP_COUNT = 3
_MAX_GROUPS_PER_ROW = 0.9
# Holding out a tenth or a fifth of the rows takes this many groups. An id needs fewer, since it is certain to leak.
_MIN_HOLDOUT_GROUP_COUNT = 10
_MIN_HOLDOUT_ID_COUNT = 5


def is_publication_name(name: str) -> bool:
    return _PUBLICATION_NAME_PATTERN.fullmatch(normalize_text(name)) is not None


def is_site_name(name: str) -> bool:
    """Return whether a column name denotes where rows were produced: a site, laboratory, author or batch."""
    return _SITE_NAME_PATTERN.fullmatch(normalize_text(name)) is not None


def find_group_column(
    source: SourceTable, requested_name: str | None = None, exclude: Collection[str] = (), for_holdout: bool = False
) -> str | None:
    """Return the column `requested_name`, or else detect one: of publications, subjects, other ids or sites, in order.

    A detected column has repeated values, and never separates the rows of one subject. With `for_holdout`, it also has
    enough groups to hold some out.
    """
    if requested_name is not None:
        return _resolve_group_column(source, requested_name)
    names = [
        name
        for name in source.column_names
        if name not in exclude and source.declared_kinds.get(name) not in NUMERIC_KINDS
    ]
    subject_column = find_subject_column(source, exclude)
    min_group_count = _MIN_HOLDOUT_GROUP_COUNT if for_holdout else _MIN_GROUP_COUNT
    min_subject_count = _MIN_HOLDOUT_ID_COUNT if for_holdout else _MIN_GROUP_COUNT
    for name in filter(is_publication_name, names):
        labels = _read_labels(source, name)
        if not _has_group_labels(labels, min_group_count):
            continue
        if subject_column is None or _is_nested(_read_labels(source, subject_column), labels):
            return name
    if subject_column is not None and _count_groups(source, subject_column) >= min_subject_count:
        return subject_column
    if (id_column := _find_coarsest_id_column(source, names, _MIN_HOLDOUT_ID_COUNT)) is not None:
        return id_column
    site_names = filter(is_site_name, names)
    return next((name for name in site_names if _has_group_labels(_read_labels(source, name), min_group_count)), None)


def find_subject_column(source: SourceTable, exclude: Collection[str] = ()) -> str | None:
    """Return the coarsest column of patient or subject ids in which an id repeats, or None."""
    names = [name for name in source.column_names if name not in exclude and is_subject_name(name)]
    return _find_coarsest_id_column(source, names, _MIN_GROUP_COUNT)


def is_grouping_disabled(requested_name: str, source: SourceTable) -> bool:
    return requested_name.lower() == NO_GROUP and requested_name not in source.columns


def describe_group_column(name: str, blank_mask: np.ndarray) -> str:
    """Return the note that a command prints about its group column."""
    overrides = f"{format_parameter('group', 'COL')} or {format_parameter('group', NO_GROUP)}"
    note = f'Rows are grouped by "{name}" (override with {overrides}).'
    if blank_mask.any():
        note += f" Each row without a value there is its own group: {format_count(int(blank_mask.sum()), 'row')}."
    return note


def list_group_names(values: pd.Series) -> list[str]:
    """Return the distinct group names, with letter case and whitespace normalized."""
    _, names = _factorize_names(values)
    return [name for name in dict.fromkeys(names) if name]


def encode_groups(values: pd.Series | np.ndarray, known_names: Sequence[str] = ()) -> np.ndarray:
    """Return each row's group index. `known_names` get the first indices, and each blank row is its own group.

    >>> encode_groups(pd.Series(["Lee 2019", None, "LEE  2019", "Rao", None])).tolist()
    [0, 2, 0, 1, 3]
    """
    codes, names = _factorize_names(values)
    index_by_name = {name: index for index, name in enumerate(dict.fromkeys([*known_names, *filter(None, names)]))}
    group_indices = np.array([*(index_by_name.get(name, -1) for name in names), -1])[codes]
    blank_mask = group_indices < 0
    group_indices[blank_mask] = len(index_by_name) + np.arange(blank_mask.sum())
    return group_indices


def _resolve_group_column(source: SourceTable, requested_name: str) -> str | None:
    if is_grouping_disabled(requested_name, source):
        return None
    parameter = format_parameter("group")
    name = source.find_column(requested_name, parameter)
    if _count_groups(source, name) < 2:
        raise TabmendError(f'{parameter}: the column "{name}" has one value only. Name a column with several.')
    return name


def _read_labels(source: SourceTable, name: str) -> pd.Series:
    return source.to_frame([name], {name: ColumnKind.TEXT})[name]


def _count_groups(source: SourceTable, name: str) -> int:
    return len(list_group_names(_read_labels(source, name)))


def _find_coarsest_id_column(source: SourceTable, names: Sequence[str], min_group_count: int) -> str | None:
    """Return the id column with the fewest groups, among those with a repeated id and at least `min_group_count`."""
    group_counts = {}
    for name in names:
        kind = source.declared_kinds.get(name)
        if kind is None and (is_id_name(name) or is_subject_name(name)):
            kind = Schema.infer(source.to_frame([name])).columns[0].kind
        if kind is ColumnKind.ID:
            group_count = _count_groups(source, name)
            if min_group_count <= group_count < _read_labels(source, name).count():
                group_counts[name] = group_count
    return min(group_counts, key=group_counts.__getitem__, default=None)


def _has_group_labels(values: pd.Series, min_group_count: int) -> bool:
    observed = values.dropna()
    numbers = pd.to_numeric(pd.Series(observed.unique(), dtype=object), errors="coerce")
    if numbers.notna().all() and (numbers != numbers.round()).any():  # fractional numbers are measurements
        return False
    return min_group_count <= len(list_group_names(observed)) <= _MAX_GROUPS_PER_ROW * len(observed)


def _is_nested(inner_labels: pd.Series, outer_labels: pd.Series) -> bool:
    """Return whether each inner group lies within one outer group."""
    return bool(pd.Series(encode_groups(outer_labels)).groupby(encode_groups(inner_labels)).nunique().max() == 1)


def _factorize_names(values: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return each row's code, -1 if it is missing, and the normalized name of each code."""
    codes, distinct = pd.factorize(values)
    texts = (format_number(value) if isinstance(value, float) else str(value) for value in distinct.tolist())
    return codes, [normalize_text(text) for text in texts]
