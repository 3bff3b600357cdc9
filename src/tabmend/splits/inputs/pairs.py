"""The axis of a user's edge list: pairs of ids with precomputed similarities or distances."""

import re

import numpy as np
import pandas as pd

from tabmend.core.errors import CellError, TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.splits.dataset import EntityAxis
from tabmend.splits.inputs.labels import read_numbers
from tabmend.splits.inputs.shared_ids import pool_columns, read_distinct_ids
from tabmend.splits.inputs.texts import concatenate_texts, format_column_names
from tabmend.splits.similarity.precomputed import PrecomputedSpace
from tabmend.splits.similarity.space import DECIMALS, Pairs
from tabmend.tables.groups import encode_groups
from tabmend.tables.kinds import normalize_text
from tabmend.tables.source import SourceTable

_DISTANCE_NAME = re.compile(r"dist|dissim|diverg|differ|^d$")
_SIMILARITY_NAME = re.compile(r"sim|ident|tanimoto|jaccard|dice|cosine|score|overlap|corr")
_UNSCALED_NAME = re.compile(r"rmsd|(?<![a-z])[ep][\W_]?val")  # Small for close pairs, but not on a scale from 0 to 1.


def build_pair_list_axis(table: SourceTable, pairs: SourceTable, id_columns: list[str], threshold: float) -> EntityAxis:
    """Return the axis of `pairs`, whose first two columns hold ids from the table's `id_columns`.

    If `id_columns` is empty, they are detected. An optional third column holds similarities or distances.
    """
    with pairs.locate_errors():
        if len(pairs.column_names) not in (2, 3):
            raise TabmendError(
                f"{format_parameter('pairs')} needs two columns of ids, and optionally a third of similarities; "
                f"got {len(pairs.column_names)}."
            )
        endpoint_columns = pairs.column_names[:2]
        endpoint_ids = np.array(
            [[normalize_text(text) for text in pairs.get_stripped_texts(name)] for name in endpoint_columns], object
        )
    id_columns = id_columns or _detect_id_columns(table, set(endpoint_ids.flat))
    texts = concatenate_texts(table, id_columns)
    entry_items = encode_groups(texts)
    item_by_id = {normalize_text(text): item for text, item in zip(texts, entry_items, strict=True) if text}
    with pairs.locate_errors():
        if all(normalize_text(name) in item_by_id for name in endpoint_columns):
            raise TabmendError("the first line is a pair, not a header. Add a line such as: first,second,similarity")
        similarity, interpretation = _read_similarities(pairs, endpoint_ids[0] == endpoint_ids[1], threshold)
        endpoint_items = [pd.Series(ids).map(item_by_id).fillna(-1).to_numpy(np.int64) for ids in endpoint_ids]
        for name, items in zip(endpoint_columns, endpoint_items, strict=True):
            if (items < 0).any():
                row = int(items.argmin())
                reason = (
                    f'"{pairs.get_stripped_texts(name)[row]}" is not in the table\'s column '
                    f"{format_column_names(id_columns)}. "
                    f"Remove this pair, or name the column of ids with {format_parameter('on')}."
                )
                raise CellError(row, name, reason)
    first_items, second_items = endpoint_items
    return EntityAxis(
        name=" and ".join(id_columns),
        kind="pairs",
        description=f"the ids in {format_column_names(id_columns)} by the {len(pairs):,} pairs listed{interpretation}",
        space=PrecomputedSpace.from_pairs(entry_items.max() + 1, Pairs(first_items, second_items, similarity)),
        entry_items=entry_items,
        texts=texts,
        column_count=len(id_columns),
    )


def _detect_id_columns(table: SourceTable, ids: set[str]) -> list[str]:
    """Return the column that has the most of `ids`, with the columns that share its ids."""
    match_counts = {name: len(ids & read_distinct_ids(table, name)) for name in table.column_names}
    best_column = max(match_counts, key=match_counts.__getitem__)
    candidates = [name for name, count in match_counts.items() if count or name == best_column]
    return next(pool for pool in pool_columns(table, candidates) if best_column in pool)


def _read_similarities(pairs: SourceTable, is_self_pair: np.ndarray, threshold: float) -> tuple[np.ndarray, str]:
    """Return each pair's similarity, and a clause that says how the third column was interpreted."""
    if len(pairs.column_names) == 2:
        return np.ones(len(pairs)), ""
    name = pairs.column_names[2]
    values = read_numbers(pairs, name)
    is_out_of_range = ~((values >= 0) & (values <= 1))
    alternative = "list only the pairs that must stay together, without this column"
    if _UNSCALED_NAME.search(normalize_text(name)):
        raise TabmendError(f'"{name}" is not a similarity in [0, 1]. Convert it to one, or {alternative}.')
    has_zero_diagonal = is_self_pair.any() and not values[is_self_pair].any()
    is_distance = _DISTANCE_NAME.search(normalize_text(name)) or has_zero_diagonal
    if is_out_of_range.any():
        if is_distance:
            reason = f"a distance must be in [0, 1]. Rescale it, or {alternative}."
        else:
            reason = "a similarity must be in [0, 1]. Divide percentages by 100."
        raise CellError(int(is_out_of_range.argmax()), name, reason)
    if is_distance:
        return (1 - values).round(DECIMALS), f', with 1 minus the distance "{name}" as their similarity'
    if len(values) and values.max() <= threshold and not _SIMILARITY_NAME.search(normalize_text(name)):
        raise TabmendError(
            f'no value of "{name}" is above {threshold:g}, so these may be distances. '
            'Rename the column to "distance" or "similarity".'
        )
    return values, f', with "{name}" as their similarity'
