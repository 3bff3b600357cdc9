"""Temporal splits: the rows are sorted by time and cut at the quantiles that the part sizes give."""

import re

import numpy as np
import pandas as pd

from tabmend.core.errors import CellError, TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count
from tabmend.splits.clusters import MAX_SIZE_ERROR, cluster_by_groups
from tabmend.splits.dataset import Dataset
from tabmend.splits.partition.packing import compute_part_fractions, compute_size_error
from tabmend.splits.parts import Parts, format_percentages, format_ratios_parameter
from tabmend.tables.kinds import ColumnKind
from tabmend.tables.schema import Column
from tabmend.tables.source import SourceTable

_SERIAL_ID = re.compile(r"(?P<prefix>\D+)(?P<number>\d+)")


def read_times(table: SourceTable, column_name: str) -> np.ndarray:
    """Return a sortable number for each date, number, or serial id such as CPD-0412. A missing value gives NaN."""
    texts = table.get_stripped_texts(column_name)
    distinct_texts = set(texts) - {""}
    if not distinct_texts:
        raise TabmendError(f'{format_parameter("time")}: column "{column_name}" is empty. Name another column.')
    serial_ids = {text: match for text in distinct_texts if (match := _SERIAL_ID.fullmatch(text))}
    prefixes = {match["prefix"].casefold() for match in serial_ids.values()}
    if len(serial_ids) == len(distinct_texts) and len(prefixes) == 1:
        serial_numbers = {text: float(match["number"]) for text, match in serial_ids.items()}
        return pd.Series(texts).map(serial_numbers).to_numpy(float)
    values = table.to_frame([column_name])[column_name]
    if values.dtype.kind in "fiuM":
        return Column(column_name, ColumnKind.NUMBER).encode(values)
    # Some cell is invalid. Parsing the column as the kind of its majority locates that cell.
    numeric_fraction = pd.to_numeric(pd.Series(list(distinct_texts)), errors="coerce").notna().mean()
    kind = ColumnKind.NUMBER if numeric_fraction > 0.5 else ColumnKind.DATE
    times = Column(column_name, kind).encode(table.to_frame([column_name], {column_name: kind})[column_name])
    if (is_unparsed := np.isnan(times) & (texts != "")).any():
        reason = f"{format_parameter('time')} needs a date or a number. Correct the cell."
        raise CellError(int(is_unparsed.argmax()), column_name, reason)
    return times


def split_by_time(dataset: Dataset, times: np.ndarray, parts: Parts) -> np.ndarray:
    """Return each row's part. Rows with equal times share a part, and all rows of a group take its earliest time."""
    group_times = pd.Series(times).groupby(cluster_by_groups(dataset)).transform("min")
    time_ranks = np.unique(group_times, return_inverse=True)[1]
    sizes = np.bincount(time_ranks, dataset.weights)
    time_count = len(sizes)
    has_groups = any(axis.is_group for axis in dataset.axes)
    if time_count < len(parts):
        subject = "groups start at" if has_groups else "rows have"
        raise TabmendError(
            f"{format_parameter('time')}: the {subject} {format_count(time_count, 'distinct time')}, too few for "
            f"{len(parts)} parts. Name another column."
        )
    midpoints = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
    boundaries = np.searchsorted(midpoints, np.cumsum(parts.fractions)[:-1])
    # Each part gets at least one distinct time.
    min_boundaries = np.arange(1, len(parts))
    offsets = np.maximum.accumulate(np.clip(boundaries - min_boundaries, 0, time_count - len(parts)))
    time_parts = np.searchsorted(min_boundaries + offsets, np.arange(time_count), "right")
    if compute_size_error(time_parts, sizes, parts.fractions) > max(MAX_SIZE_ERROR, 1 / len(dataset)):
        if parts.are_folds:
            remedy = f"fewer {format_parameter('folds')}"
        else:
            remedy = format_ratios_parameter(compute_part_fractions(time_parts, sizes, len(parts)))
        if has_groups:
            remedy += f", or {format_parameter('group', 'none')} to let a group span parts"
        raise TabmendError(
            f"part sizes of {format_percentages(parts.fractions)} cannot be met, because rows with the same time stay "
            f"together. Pass {remedy}."
        )
    return time_parts[time_ranks]


def describe_time_ranges(texts: np.ndarray, times: np.ndarray, row_parts: np.ndarray, parts: Parts) -> str:
    ranges = []
    for part, name in enumerate(parts.names):
        rows = np.flatnonzero(row_parts == part)
        ranges.append(f"{name} from {texts[rows[times[rows].argmin()]]} to {texts[rows[times[rows].argmax()]]}")
    return f"Time ranges: {'; '.join(ranges)}."


def describe_time_overlap(times: np.ndarray, row_parts: np.ndarray, parts: Parts) -> list[str]:
    """Return a warning if groups have put rows in a part that precedes their own time."""
    late_count = 0
    for part in range(len(parts)):
        next_start = times[row_parts > part].min(initial=np.inf)
        late_count += int(np.sum(times[row_parts == part] >= next_start))
    if not late_count:
        return []
    return [
        f"Each group is assigned by its earliest time, which leaves {format_count(late_count, 'row')} later than the "
        f"start of the next part. Pass {format_parameter('group', 'none')} to split by time alone."
    ]
