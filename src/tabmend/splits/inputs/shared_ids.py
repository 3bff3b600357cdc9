"""Detecting columns that hold ids of the same entities, such as the two proteins of an interaction."""

import re

from tabmend.tables.kinds import normalize_text
from tabmend.tables.source import SourceTable

_MIN_SHARED_FRACTION = 0.1  # Of the column with fewer ids, unless the names show that the two columns are a pair.
_PAIR_ROLE = re.compile(r"\d+|(?<![a-z])([abijxy]|first|second|left|right|source|target|from|to)(?![a-z])")


def pool_columns(table: SourceTable, names: list[str]) -> list[list[str]]:
    """Partition the columns `names` into pools, within each of which equal ids denote the same entity."""
    if len(names) < 2:
        return [[name] for name in names]
    ids_by_column = {name: read_distinct_ids(table, name) - {""} for name in names}
    pools: list[list[str]] = []
    for name in names:
        linked_pools = [pool for pool in pools if any(_have_shared_ids(name, other, ids_by_column) for other in pool)]
        pools = [pool for pool in pools if pool not in linked_pools]
        pools.append([*(other for pool in linked_pools for other in pool), name])
    return pools


def read_distinct_ids(table: SourceTable, name: str) -> set[str]:
    return {normalize_text(text) for text in set(table.get_stripped_texts(name))}


def _have_shared_ids(first: str, second: str, ids_by_column: dict[str, set[str]]) -> bool:
    shared_ids = ids_by_column[first] & ids_by_column[second]
    if not shared_ids:
        return False
    if _strip_pair_role(first) == _strip_pair_role(second):
        return True
    min_id_count = min(len(ids_by_column[first]), len(ids_by_column[second]))
    return len(shared_ids) >= _MIN_SHARED_FRACTION * min_id_count and not _are_sequential_ids(shared_ids)


def _strip_pair_role(name: str) -> str:
    """Return the stem of a column name.

    >>> {_strip_pair_role(name) for name in ("protein_a", "proteinB", "Protein 2")}
    {'protein'}
    """
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return re.sub(r"[\W_]", "", _PAIR_ROLE.sub("", words))


def _are_sequential_ids(ids: set[str]) -> bool:
    """Small integers and single letters coincide in unrelated columns: patient 3 is not site 3."""
    max_number = max(10 * len(ids), 1000)
    return all(len(text) == 1 or (text.isdecimal() and int(text) <= max_number) for text in ids)
