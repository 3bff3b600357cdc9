"""Folds that hold out dissimilar molecules. In a random fold, nearly every molecule has a close analog in training."""

import warnings

import numpy as np

from tabmend.core.errors import TabmendError
from tabmend.preprocessing.matrices import to_dense
from tabmend.stats.folds import SplitIndices
from tabmend.supervised.column_roles import ColumnRoles
from tabmend.supervised.regression.base_estimators import RegressionProblem
lazy from tabmend.splits.folds import SimilarityKFold

_FOLD_COUNT = 3
_THRESHOLDS = (0.7, 0.8, 0.9)  # a table that is mostly one chemical series can be split only at a higher threshold
_MIN_GROUP_COUNT = 10  # with an exact value, in each fold
_MAX_ROW_COUNT = 10_000
# If this fraction of the rows was already tested below this similarity, further folds are unnecessary.
_SUFFICIENT_DISSIMILAR_FRACTION = 0.4
_DISSIMILAR_THRESHOLD = 0.45


def create_dissimilar_folds(
    problem: RegressionProblem, row_indices: np.ndarray, tested_similarities: np.ndarray, rng: np.random.Generator
) -> list[SplitIndices]:
    """Return folds of `row_indices`, or none if they are unnecessary or impossible.

    `tested_similarities` are those of the rows that other folds have held out.
    """
    fingerprint_indices = ColumnRoles.from_dataset(problem.dataset).fingerprint_indices
    if not len(fingerprint_indices):
        return []
    exact_mask = ~np.isnan(problem.targets.exact_values)
    row_indices = rng.permutation(row_indices[exact_mask[row_indices].any(axis=1)])[:_MAX_ROW_COUNT]
    if np.sum(tested_similarities < _DISSIMILAR_THRESHOLD) >= _SUFFICIENT_DISSIMILAR_FRACTION * len(row_indices):
        return []

    fingerprints = np.nan_to_num(to_dense(problem.dataset[row_indices])[:, fingerprint_indices])
    seed = int(rng.integers(2**31))
    for threshold in _THRESHOLDS:
        splitter = SimilarityKFold(_FOLD_COUNT, threshold=threshold, similarity="fingerprints", random_state=seed)
        try:
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # the folds may differ in size
                splits = list(splitter.split(fingerprints, groups=problem.groups[row_indices]))
        except TabmendError:
            continue
        folds = [(row_indices[train], row_indices[test]) for train, test in splits]
        min_group_count = min(
            len(np.unique(problem.groups[test_indices[target_mask]]))
            for _, test_indices in folds
            for target_mask in exact_mask[test_indices].T
        )
        return folds if min_group_count >= _MIN_GROUP_COUNT else []
    return []
