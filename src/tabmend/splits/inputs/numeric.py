"""The axes of numeric columns: formulations, fingerprints, embeddings and measurements."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from tabmend.core.errors import CellError, TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count, format_list
from tabmend.splits.dataset import INVALID_ITEM, EntityAxis
from tabmend.splits.similarity.cosine import CosineSpace
from tabmend.splits.similarity.overlap import CompositionSpace
from tabmend.splits.similarity.tanimoto import TanimotoSpace
from tabmend.tables.kinds import NUMERIC_KINDS, ColumnKind
from tabmend.tables.layouts.block import BlockLayout
from tabmend.tables.layouts.detection import detect_layout
from tabmend.tables.layouts.long_form import LongFormLayout
from tabmend.tables.layouts.options import LayoutOptions
from tabmend.tables.schema import Column, Schema
from tabmend.tables.source import SourceTable

MEAN_IMPUTATION_CLAUSE = ", with missing values at the column's mean"
_MIN_FINGERPRINT_BITS = 64  # Fewer binary columns are ordinary flags.
_MAX_FINGERPRINT_BITS = 32_768  # More would overflow the counters of the bit-sliced kernels.
_MIN_EMBEDDING_COLUMNS = 8
_MIN_EMBEDDING_FRACTION = 0.8  # Of the numeric columns.
_MAX_EMBEDDING_STD_RATIO = 5  # Of the largest standard deviation of a column to the median one.


def build_formulation_axis(
    table: SourceTable, names: Sequence[str], group_columns: Sequence[str], all_are_ingredients: bool, alias: str | None
) -> EntityAxis | None:
    """Return the axis of the ingredient columns among `names`, or None if there are none.

    `group_columns` hold no amounts, but one of them may be the id column of a table in long form.
    """
    frame = table.to_frame([*group_columns, *names])
    layout = detect_layout(frame, LayoutOptions(alias=alias), exclude=group_columns)
    if all_are_ingredients and alias is None and (layout is None or layout.has_cells_for_unused):
        layout = BlockLayout(list(names), None)
    if layout is None:
        return None
    amount_frame = table.to_frame(layout.amount_columns, dict.fromkeys(layout.amount_columns, ColumnKind.NUMBER))
    amounts = layout.extract_amounts(frame.drop(columns=layout.amount_columns).join(amount_frame), for_imputation=False)
    matrix = amounts.matrix
    matrix.data = np.nan_to_num(matrix.data)
    if len(negative_cells := np.transpose((matrix < 0).nonzero())):
        raise CellError(*amounts.locate_cell(*negative_cells[0]), "an amount must not be negative. Correct the cell.")
    row_items = amounts.formulation_indices
    if not isinstance(layout, LongFormLayout):  # Long form may have too many ingredients for a dense matrix.
        distinct_rows, formulation_items = _find_distinct_rows(matrix.toarray())
        matrix = csr_array(distinct_rows)
        row_items = formulation_items[row_items]
    totals = matrix.sum(axis=1)
    return EntityAxis(
        name="ingredients",
        kind="formulations",
        description=(
            f"the formulations ({format_count(matrix.shape[1], 'ingredient')}) by the fraction of their composition "
            "that they have in common"
        ),
        space=CompositionSpace(csr_array(matrix / np.where(totals, totals, 1)[:, None])),
        entry_items=np.where(totals[row_items] > 0, row_items, INVALID_ITEM),
    )


def build_vector_axis(
    table: SourceTable, names: Sequence[str], is_explicit: bool, similarity: str
) -> EntityAxis | None:
    """Return the axis of the numeric columns among `names`, or None. With `is_explicit`, all must be numeric."""
    frame = table.to_frame(names, dict.fromkeys(names, ColumnKind.NUMBER) if is_explicit else None)
    if not is_explicit:
        declared_kinds = {name: kind for name, kind in table.declared_kinds.items() if name in names}
        columns = Schema.infer(frame, declared_kinds).columns
        names = [column.name for column in columns if column.kind in NUMERIC_KINDS or frame[column.name].dtype == bool]
        if similarity != "standardized":
            names = _find_embedding_columns(names) or names
    if not names:
        return None
    numbers = Schema([Column(name, ColumnKind.NUMBER) for name in names]).encode(frame[list(names)])
    if similarity == "auto":
        similarity = _infer_similarity(numbers, list(names))
    subject = f"{format_count(len(names), 'column')} ({format_list(names, 3)})"
    if similarity == "fingerprints":
        return _build_fingerprint_axis(numbers, subject)

    vectors = pd.DataFrame(numbers)
    if similarity == "standardized":
        vectors = (vectors - vectors.mean()) / vectors.std(ddof=0).replace(0, 1)
        subject += ", standardized,"
    distinct_vectors, row_items = _find_distinct_rows(vectors.fillna(vectors.mean()).fillna(0).to_numpy())
    missing_mask = np.isnan(numbers)
    return EntityAxis(
        name="numbers",
        kind=similarity,
        description=f"{subject} by cosine similarity{MEAN_IMPUTATION_CLAUSE if missing_mask.any() else ''}",
        space=CosineSpace(distinct_vectors),
        entry_items=np.where(missing_mask.all(axis=1), INVALID_ITEM, row_items),
        numbers=numbers,
    )


def _infer_similarity(numbers: np.ndarray, names: list[str]) -> str:
    if _MIN_FINGERPRINT_BITS <= len(names) <= _MAX_FINGERPRINT_BITS and np.isin(numbers, (0, 1)).all():
        return "fingerprints"
    stds = pd.DataFrame(numbers).std()
    is_embedding = names == _find_embedding_columns(names) and stds.max() <= _MAX_EMBEDDING_STD_RATIO * stds.median()
    return "cosine" if is_embedding else "standardized"


def _build_fingerprint_axis(numbers: np.ndarray, subject: str) -> EntityAxis:
    if numbers.shape[1] > _MAX_FINGERPRINT_BITS or not np.isin(numbers, (0, 1)).all():
        raise TabmendError(
            f"fingerprints must be at most {_MAX_FINGERPRINT_BITS:,} columns of 0 and 1. "
            f"Pass {format_parameter('ignore')} for any other column."
        )
    # An extra bit gives empty fingerprints similarity 1 to each other, and 0 to all others.
    bits = np.column_stack([numbers > 0, ~numbers.any(axis=1)])
    bits = np.pad(bits, ((0, 0), (0, -bits.shape[1] % 64)))
    packed = np.ascontiguousarray(np.packbits(bits, axis=1, bitorder="little")).view(np.uint64)
    space, row_items = TanimotoSpace.from_fingerprints(packed)
    description = f"{subject} by Tanimoto similarity"
    return EntityAxis(
        name="fingerprints", kind="fingerprints", description=description, space=space, entry_items=row_items
    )


def _find_embedding_columns(names: Sequence[str]) -> list[str]:
    """Return the numbered columns with a common prefix, such as z1, z2, ..., if they are nearly all of `names`."""
    prefixes = pd.Series([match[1] if (match := re.fullmatch(r"(.*?)\d+", name)) else None for name in names])
    if prefixes.isna().all():
        return []
    has_common_prefix = prefixes == prefixes.mode()[0]
    columns = [name for name, is_match in zip(names, has_common_prefix, strict=True) if is_match]
    return columns if len(columns) >= max(_MIN_EMBEDDING_COLUMNS, _MIN_EMBEDDING_FRACTION * len(names)) else []


def _find_distinct_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of `matrix`, and the index of each row among them."""
    matrix = np.ascontiguousarray(matrix)
    row_bytes = matrix.view(f"V{matrix[0].nbytes}")[:, 0]
    _, first_rows, inverse = np.unique(row_bytes, return_index=True, return_inverse=True)
    return matrix[first_rows], inverse
