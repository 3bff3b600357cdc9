"""Train/test splits and cross-validation folds that never divide a group."""

import numpy as np
import pandas as pd

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter

SplitIndices = tuple[np.ndarray, np.ndarray]  # (train_indices, test_indices)

# A fold holds out at most a quarter of the groups, so that its model is nearly as accurate as one fitted to all.
_MIN_PARTITION_COUNT = 4
_MAX_PARTITION_COUNT = 50
_MIN_TEST_ROWS = 5


def split_by_group(
    groups: np.ndarray,
    test_fraction: float,
    rng: np.random.Generator,
    strata: np.ndarray | None = None,
    split_count: int = 1,
) -> list[SplitIndices]:
    """Return `split_count` pairs of (train_indices, test_indices) whose groups are disjoint.

    Test groups are drawn by systematic sampling, so each stratum contributes `test_fraction` of its groups. A group
    belongs to the lowest stratum among its rows. A positive `test_fraction` selects at least one group. With enough
    groups, the test sets are disjoint if `test_fraction * split_count <= 1`.
    """
    group_indices = pd.factorize(groups)[0]
    group_count = group_indices.max(initial=-1) + 1
    if test_fraction and group_count == 1 and len(groups) > 1:
        raise TabmendError(
            f"{format_parameter('group')}: all rows are in one group, so none can be held out. Choose another column."
        )
    if test_fraction and group_count > 1:
        test_fraction = max(test_fraction, 1 / group_count)
    group_strata = np.full(group_count, np.inf)
    np.minimum.at(group_strata, group_indices, 0 if strata is None else strata)
    ranks = np.empty(group_count)
    ranks[np.lexsort((rng.random(group_count), group_strata))] = np.arange(group_count)
    splits = []
    for offset in (np.arange(split_count) + 0.5) / split_count:
        is_test_group = np.floor((ranks + 1) * test_fraction + offset) > np.floor(ranks * test_fraction + offset)
        test_mask = is_test_group[group_indices]
        splits.append((np.flatnonzero(~test_mask), np.flatnonzero(test_mask)))
    return splits


def shuffle_group_indices(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Number the distinct `groups` from 0 in random order, and return the number of each row's group."""
    distinct_groups, group_indices = np.unique(groups, return_inverse=True)
    return rng.permutation(len(distinct_groups))[group_indices]


def create_fold_masks(
    group_indices: np.ndarray, test_group_count: int, max_fold_count: int = _MIN_PARTITION_COUNT
) -> list[np.ndarray]:
    """Return the test row mask of each fold. Together the folds test about `test_group_count` groups.

    `group_indices` comes from `shuffle_group_indices`. The groups are partitioned as in k-fold cross-validation, and
    only as many partitions as necessary become folds. With fewer than two groups, there are no folds.

    >>> [np.flatnonzero(mask).tolist() for mask in create_fold_masks(np.arange(8), test_group_count=4)]
    [[0, 4], [1, 5]]
    """
    group_count = int(group_indices.max(initial=-1)) + 1
    if group_count < 2:
        return []
    partition_count = int(np.clip(group_count // test_group_count, _MIN_PARTITION_COUNT, _MAX_PARTITION_COUNT))
    partition_count = min(partition_count, group_count)
    fold_count = min(round(test_group_count * partition_count / group_count + 0.25), partition_count, max_fold_count)
    return [group_indices % partition_count == fold_index for fold_index in range(max(fold_count, 1))]


def keep_known_groups(test_indices: np.ndarray, groups: np.ndarray, training_groups: np.ndarray) -> np.ndarray:
    """Return the `test_indices` whose group is among `training_groups`; none if they are too few for a score."""
    kept_indices = test_indices[np.isin(groups[test_indices], training_groups)]
    return kept_indices if len(kept_indices) >= max(len(test_indices) / 4, _MIN_TEST_ROWS) else kept_indices[:0]
