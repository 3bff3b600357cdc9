"""Label conflicts: copies of one compound or sequence with different labels, which no model can all predict."""

import numpy as np
import pandas as pd

from tabmend.core.text import format_count, format_list
from tabmend.splits.dataset import Dataset
from tabmend.tables.source import SourceTable

_REPLICATE_TOLERANCE = 0.5  # In standard deviations of the label. Closer measurements count as equal.
_MAX_MEAN_COPIES = 3  # With more rows per entity, the rows differ in something else, such as the target or the dose.
_EXAMPLE_COUNT = 3
_COLUMNS = ["label", "places", "values"]


def find_label_conflicts(table: SourceTable, dataset: Dataset) -> pd.DataFrame:
    """Return one row for each label and set of duplicates that disagree on it. Duplicates are equal on every axis."""
    if not dataset.labels or all(axis.entity_ids is None for axis in dataset.axes):
        return pd.DataFrame([], columns=_COLUMNS)
    keys = [
        (axis.entry_items if axis.entity_ids is None else axis.entity_ids).reshape(axis.column_count, -1)
        for axis in dataset.axes
    ]
    set_ids = np.unique(np.concatenate(keys), axis=1, return_inverse=True)[1].ravel()
    set_sizes = np.bincount(set_ids)
    if len(set_sizes) < len(dataset) / _MAX_MEAN_COPIES:
        return pd.DataFrame([], columns=_COLUMNS)

    duplicate_rows = np.flatnonzero(set_sizes[set_ids] > 1)
    conflicts = []
    for label in dataset.labels:
        values = pd.Series(label.values[duplicate_rows], duplicate_rows).dropna()
        values_by_set = values.groupby(set_ids[values.index])
        tolerance = 0 if label.classes else _REPLICATE_TOLERANCE * pd.Series(label.values).std()
        conflicting = values[values_by_set.transform("max") - values_by_set.transform("min") > tolerance]
        for _, duplicates in conflicting.groupby(set_ids[conflicting.index], sort=False):
            locations = map(table.format_row_location, dataset.row_indices[duplicates.index])
            texts = [label.classes[int(value)] if label.classes else f"{value:.6g}" for value in duplicates]
            conflicts.append((label.name, format_list(locations), format_list(texts)))
    return pd.DataFrame(conflicts, columns=_COLUMNS)


def describe_conflicts(conflicts: pd.DataFrame) -> list[str]:
    """Return a warning with the first few `conflicts`, if there are any."""
    if conflicts.empty:
        return []
    examples = "; ".join(
        f'{locations} ("{label}" is {values})' for label, locations, values in conflicts.head(_EXAMPLE_COUNT).to_numpy()
    )
    warning = f"Labels disagree within {format_count(conflicts.places.nunique(), 'set')} of duplicates: {examples}."
    if len(conflicts) > _EXAMPLE_COUNT:
        warning += " The report of an audit lists more."
    return [warning]
