"""Detection of a group column from its values, for tables in which no column name indicates one."""

from collections.abc import Container

import numpy as np
import pandas as pd

from tabmend.impute.columns.group_constants import detect_group_constants
from tabmend.tables.groups import is_publication_name, is_site_name
from tabmend.tables.kinds import ColumnKind, is_id_name, is_subject_name
from tabmend.tables.schema import Column, Schema

_MIN_KEY_COUNT = 20
_MIN_KEY_COUNT_FOR_ID_NAME = 3
_MAX_COLUMNS = 200


def is_group_name(name: str) -> bool:
    return is_publication_name(name) or is_site_name(name) or is_subject_name(name) or is_id_name(name)


def detect_group_column(frame: pd.DataFrame, schema: Schema, excluded_names: Container[str]) -> str | None:
    """Return the name of a complete column of repeated keys that determines another column, or None.

    Of several such columns, the one with the fewest keys is returned.
    """
    if len(schema.columns) > _MAX_COLUMNS:
        return None
    keys_by_name = {
        column.name: keys
        for column in schema.columns
        if column.name not in excluded_names and (keys := _encode_keys(frame[column.name], column)) is not None
    }
    if not keys_by_name:
        return None
    ordered_columns = [
        column for column in schema.modeled_columns if column.kind is not ColumnKind.CATEGORY or len(column.levels) == 2
    ]
    values = pd.DataFrame(Schema(ordered_columns).encode(frame), columns=[column.name for column in ordered_columns])
    ranks = values.rank()
    for name in sorted(keys_by_name, key=lambda name: keys_by_name[name].max()):
        keys = keys_by_name[name]
        other_names = [other_name for other_name in values if other_name != name]
        if is_id_name(name) and _identifies_records(keys, values[other_names].to_numpy()):
            return name
        if keys.max() + 1 >= _MIN_KEY_COUNT and _has_nominal_effect(keys, ranks[other_names]):
            return name
    return None


def _encode_keys(values: pd.Series, column: Column) -> np.ndarray | None:
    """Return each row's key, numbered in sorted order, or None if `values` cannot be group keys."""
    if column.kind not in (ColumnKind.INTEGER, ColumnKind.CATEGORY) or values.isna().any():
        return None
    unique_values, keys = np.unique(column.encode(values), return_inverse=True)
    # Keys are assigned consecutively, whereas measured integers are sparse in their range.
    is_dense = np.ptp(unique_values) < 2 * len(unique_values)
    min_key_count = _MIN_KEY_COUNT_FOR_ID_NAME if is_id_name(column.name) else _MIN_KEY_COUNT
    return keys if is_dense and min_key_count <= len(unique_values) <= len(values) / 2 else None


def _identifies_records(keys: np.ndarray, other_columns: np.ndarray) -> bool:
    """Return whether each key's rows are adjacent and share a value, as in an export with one row per visit."""
    is_contiguous = np.count_nonzero(np.diff(keys)) == keys.max()
    return is_contiguous and bool(detect_group_constants(other_columns, keys).any())


def _has_nominal_effect(keys: np.ndarray, other_columns: pd.DataFrame) -> bool:
    """Return whether the keys explain most of some column's variance, and consecutive keys have unrelated means.

    School 7 says nothing about school 8, whereas the effect of a measurement such as age is smooth.
    """
    grouped = other_columns.groupby(keys)
    counts = grouped.count()
    within_variance = (grouped.var() * (counts - 1)).sum() / (counts - 1).clip(lower=0).sum()
    # Half the mean squared difference between consecutive keys' means, less its expectation from sampling noise.
    sampling_variance = within_variance * (1 / counts.where(counts > 0)).mean()
    successive_variance = (grouped.mean().diff() ** 2).mean() / 2 - sampling_variance
    is_repeated = (counts > 1).sum() >= _MIN_KEY_COUNT
    half_variance = other_columns.var() / 2
    return bool((is_repeated & (successive_variance > half_variance) & (within_variance < half_variance)).any())
