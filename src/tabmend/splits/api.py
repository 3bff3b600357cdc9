"""`tabmend.split` and `tabmend.audit`."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tabmend.core.errors import TabmendError
from tabmend.core.seeds import resolve_seed
from tabmend.splits.auditing.pipeline import audit_table
from tabmend.splits.auditing.result import Audit
from tabmend.splits.options import Execution, Method, SimilarityConfig, SubsampleConfig
from tabmend.splits.request import SplitRequest
from tabmend.splits.splitting import split_table
from tabmend.tables.frames import convert_to_frame, convert_to_original, convert_to_source, has_column_names
from tabmend.tables.kinds import to_name_tuple
from tabmend.tables.source import SourceTable


def split(
    table: Any,
    *,
    ratios: Sequence[float] | None = None,
    folds: int | None = None,
    stratify: str | Sequence[str] = (),
    allow_discard: bool = False,
    nearest: float | None = None,
    like: Any = None,
    time: str | None = None,
    extend: bool = False,
    method: Method = "graph",
    subsample: dict[str, Any] | None = None,
    pairs: Any = None,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    scheduler: str | None = None,
    **similarity_options: Any,
) -> Any:
    """Return `table` with the columns `split` and `cluster`, such that no two similar rows are in different parts.

    Invalid or discarded rows, missed part sizes, and unbalanced or conflicting labels emit a `UserWarning`.

    Parameters
    ----------
    table
        A pandas or polars frame, a matrix, or a list of SMILES, InChI or sequences. The result is a polars frame for
        polars input, and a pandas frame otherwise.
    ratios
        The relative sizes of train, val and test, or of train and test. (70, 20, 10) by default.
    folds
        The number of folds of equal size, instead of `ratios`.
    stratify
        Columns of classes or numbers to balance across the parts.
    allow_discard
        If the clusters are too large for the parts, mark as few rows as possible as discarded.
    nearest
        The target mean similarity of held-out rows to their nearest training row.
    like
        A table of the rows that the model will be applied to. Held-out rows get the same distribution of similarity to
        the training rows as these rows have to `table`.
    time
        A column of dates or numbers. The earliest rows go to train, and the latest to test.
    extend
        Keep the parts in the column `split`, and assign the rows in which it is empty.
    method, subsample
        A baseline to use instead of the default method, and a dict of the settings of the subsample method.
    pairs
        A table of precomputed similar pairs: two columns of ids, and optionally a similarity or a distance.
    random_state, n_jobs, scheduler
        The seed, the number of cores, and the address of a Dask scheduler. Only the seed affects the result.
    **similarity_options
        `threshold`, `on`, `similarity`, `group`, `kmer`, `ignore`, `alias` and `weight_column`, as in `tabmend split`.

    Examples
    --------
    >>> rows = split(["CCCCCCCCO", "CCCCCCCCCO", "c1ccccc1O", "CC(=O)N"], ratios=(50, 50))
    >>> rows.cluster.tolist(), rows.split[0] == rows.split[1]
    ([0, 0, 1, 2], True)
    """
    source = coerce_table(table)
    execution = Execution(resolve_seed(random_state), n_jobs, scheduler)
    pair_table = None if pairs is None else coerce_table(pairs)
    request = SplitRequest(
        ratios=ratios,
        folds=folds,
        method=method,
        subsample=SubsampleConfig(**subsample or {}),
        allow_discard=allow_discard,
        nearest=nearest,
        like=None if like is None else coerce_table(like),
        time=time,
        extend=extend,
    )
    config = SimilarityConfig(**similarity_options)
    result = split_table(source, config, to_name_tuple(stratify), pair_table, request, execution)
    emit_warnings(result.warnings)
    return convert_to_original(result.append_columns(source))


def audit(
    table: Any,
    split: Any = None,
    *,
    labels: str | Sequence[str] = (),
    ratios: Sequence[float] | None = None,
    evaluate: bool = False,
    compare: bool = False,
    like: Any = None,
    pairs: Any = None,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    scheduler: str | None = None,
    **similarity_options: Any,
) -> Audit:
    """Measure the leakage, the part sizes and the label balance of any split.

    Parameters
    ----------
    table
        As in `split`.
    split
        The name of the column that holds each row's part, or a list of the parts. By default the column is detected.
    labels
        Columns of classes or numbers whose balance is measured, and which `evaluate` predicts.
    ratios
        The intended relative sizes of the parts.
    evaluate
        Score a random forest and a linear model, on this split and on a random one.
    compare
        Run each method of `split` on the same rows.
    like
        A table of the rows that the model will be applied to, to tell whether the held-out rows are easier or harder.
    pairs, random_state, n_jobs, scheduler, **similarity_options
        As in `split`.

    Examples
    --------
    >>> audit(["CCCCCCCCO", "CCCCCCCCCO", "c1ccccc1O"], ["train", "test", "test"]).max_leakage
    0.5
    """
    source = coerce_table(table)
    if split is not None and not isinstance(split, str):
        part_table = coerce_table(np.asarray(split, dtype=object))
        if len(part_table) != len(source):
            raise TabmendError(
                f"split has {len(part_table):,} entries for {len(source):,} rows. Pass one entry for each row."
            )
        split = part_table.get_stripped_texts(part_table.column_names[0])
    result = audit_table(
        source,
        split,
        SimilarityConfig(**similarity_options),
        Execution(resolve_seed(random_state), n_jobs, scheduler),
        labels=to_name_tuple(labels),
        pairs=None if pairs is None else coerce_table(pairs),
        like=None if like is None else coerce_table(like),
        ratios=ratios,
        with_models=evaluate,
        with_methods=compare,
    )
    emit_warnings(result.warnings)
    return result


def coerce_table(table: Any) -> SourceTable:
    """Convert a frame, a dense or sparse matrix, or a list of SMILES or sequences."""
    if has_column_names(table):
        return convert_to_source(table)
    values = table.toarray() if hasattr(table, "toarray") else table
    if np.ndim(values) != 1:
        return convert_to_source(convert_to_frame(values))
    column_name = getattr(table, "name", None) or "item"
    index = table.index if isinstance(table, pd.Series) else None
    return convert_to_source(pd.DataFrame({column_name: np.array(values, dtype=object)}, index))


def emit_warnings(messages: list[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)
