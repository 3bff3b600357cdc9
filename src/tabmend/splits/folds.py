"""A scikit-learn cross-validator whose folds have no leakage."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from tabmend.core.errors import TabmendError
from tabmend.core.seeds import resolve_seed
from tabmend.splits.api import coerce_table, emit_warnings
from tabmend.splits.inputs.preparation import prepare_dataset
from tabmend.splits.options import Execution, Similarity, SimilarityConfig
from tabmend.splits.parts import check_fold_count
from tabmend.splits.request import SplitRequest
from tabmend.splits.splitting import split_prepared
from tabmend.tables.source import SourceTable


class SimilarityKFold(BaseCrossValidator):
    """K folds of equal size, with no pair above `threshold` in different folds. Pass it as `cv=`.

    Rows with the same value of `groups` stay in one fold.

    Parameters
    ----------
    n_splits
        The number of folds.
    compare
        What to compare, with one entry for each row of X: SMILES, sequences or a table. By default X is compared as in
        `tabmend.split`: a binary matrix by Tanimoto similarity, and other numbers by cosine similarity.
    threshold, nearest, like, similarity
        As in `tabmend.split`. The threshold is 0.7 by default.
    stratify
        Whether to balance y, which may hold classes or numbers, several columns, and missing values.
    random_state, n_jobs
        The seed, and the number of cores.

    Examples
    --------
    >>> smiles = ["CCCCCCCCO", "CCCCCCCCCO", "c1ccccc1O", "CC(=O)N"]
    >>> sorted(test.tolist() for _, test in SimilarityKFold(2).split(smiles))
    [[0, 1], [2, 3]]
    """

    __metadata_request__split: ClassVar = {"groups": True}

    def __init__(
        self,
        n_splits: int = 5,
        *,
        compare: Any = None,
        threshold: float | None = None,
        nearest: float | None = None,
        like: Any = None,
        similarity: Similarity = "auto",
        stratify: bool = True,
        random_state: int | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.n_splits = n_splits
        self.compare = compare
        self.threshold = threshold
        self.nearest = nearest
        self.like = like
        self.similarity = similarity
        self.stratify = stratify
        self.random_state = random_state
        self.n_jobs = n_jobs

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def _iter_test_indices(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[np.ndarray]:
        check_fold_count("n_splits", self.n_splits)
        table = coerce_table(X if self.compare is None else self.compare)
        row_count = np.shape(X)[0]
        if len(table) != row_count:
            raise TabmendError(
                f"compare has {len(table):,} entries, but X has {row_count:,} rows. Pass one entry for each row."
            )
        table, label_columns = _append_prefixed_columns(table, "y", y if self.stratify else None)
        table, group_columns = _append_prefixed_columns(table, "groups", groups)
        config = SimilarityConfig(self.threshold, similarity=self.similarity, group=group_columns)
        like = None if self.like is None else coerce_table(self.like)
        request = SplitRequest(folds=self.n_splits, nearest=self.nearest, like=like)
        execution = Execution(resolve_seed(self.random_state), self.n_jobs)
        prepared = prepare_dataset(table, config, label_columns, None, execution, groups_suffice=False)
        if prepared.warnings:  # scikit-learn expects every row to be in a fold.
            raise TabmendError(f"{prepared.warnings[0]} Remove such rows first.")
        result = split_prepared(table, prepared, request, execution)
        emit_warnings(result.warnings)
        for name in request.parts.names:
            yield np.flatnonzero(result.columns.split == name)


def _append_prefixed_columns(table: SourceTable, prefix: str, values: Any) -> tuple[SourceTable, list[str]]:
    """Return `table` with the columns of `values`, unless that is None, and the names of the new columns."""
    if values is None:
        return table, []
    new_columns = coerce_table(values).to_frame().infer_objects().add_prefix(f"{prefix}: ")
    return table.with_columns(new_columns), list(new_columns.columns)
