"""Selecting the input columns of a table, and inferring their kinds."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.features.chemistry_inputs import ChemistryInputs
from tabmend.features.composition_inputs import CompositionInputs
from tabmend.features.molecule_inputs import find_molecule_inputs
from tabmend.features.split_assignment import find_split_columns
from tabmend.tables.groups import find_group_column, is_publication_name, list_group_names
from tabmend.tables.kinds import NUMERIC_KINDS, ColumnKind
from tabmend.tables.layouts.detection import TableValues, read_values
from tabmend.tables.layouts.options import LayoutOptions
from tabmend.tables.schema import Column, Schema
from tabmend.tables.source import SourceTable

MIN_GROUP_COUNT = 5  # one for each cross-validation fold


def select_inputs(
    source: SourceTable, ignore: Collection[str] = (), layout: LayoutOptions | None = None, keep_empty: bool = False
) -> tuple[Schema, ChemistryInputs]:
    """Return the schema of `source`, and its derived inputs. These columns are passed through, and are not inputs:

    - Ids, free text, and the columns in `ignore`.
    - A column without values, unless `keep_empty` is set. Not even its kind can be inferred.
    - A column of publications. Its values do not generalize to the rows of a new publication.
    - The split column and the cluster column.
    - A column that varies between the rows of one formulation.
    """
    ignore = [*ignore, *filter(None, find_split_columns(source))]
    candidate_names = [name for name in source.column_names if name not in ignore]
    kinds = {name: kind for name, kind in source.declared_kinds.items() if name in candidate_names}
    candidates = replace(source.select_columns(candidate_names), declared_kinds=kinds)
    layout = layout or LayoutOptions()
    values = read_values(candidates, layout) if len(source) else TableValues(candidates, candidates.to_frame(), None)
    frame = values.frame

    composition = CompositionInputs.from_values(values, layout.blank)
    layout_names = composition.layout.column_names if composition else []
    text_names = [
        name for name, dtype in frame.dtypes.items() if dtype.kind == "O" and name not in [*kinds, *layout_names]
    ]
    chemistry = ChemistryInputs(composition, find_molecule_inputs(source, text_names))
    passthrough_names = set(chemistry.smiles_column_names)
    if not keep_empty:
        passthrough_names.update(frame.columns[frame.isna().all()])
    with source.locate_errors():
        group_column = find_holdout_group_column(source, [*ignore, *source.declared_kinds, *layout_names])
        if group_column and is_publication_name(group_column):
            passthrough_names.add(group_column)
        if composition is not None and composition.has_ingredient_columns:
            ingredients = composition.ingredients
            kinds |= {name: ColumnKind.NUMBER for name in ingredients if kinds.get(name) not in NUMERIC_KINDS}
            passthrough_names.difference_update(ingredients)
        elif composition is not None:
            passthrough_names.update(name for name in layout_names if name not in composition.layout.total_columns)
            amounts = composition.layout.extract_amounts(frame, for_imputation=False)
            passthrough_names.update(_find_varying_columns(frame, amounts.formulation_indices))
        inferred_schema = Schema.infer(frame, kinds).with_passthrough(passthrough_names)
        column_by_name = {column.name: column for column in inferred_schema.columns}
        schema = Schema([column_by_name.get(name) or Column(name, ColumnKind.TEXT) for name in source.column_names])
        return schema if chemistry else check_has_inputs(schema), chemistry


def find_holdout_group_column(source: SourceTable, exclude: Collection[str]) -> str | None:
    """Detect the column whose groups are held out together. The fallback is the cluster column of a split."""
    if name := find_group_column(source, exclude=exclude, for_holdout=True):
        return name
    name = find_group_column(source, exclude=exclude)
    if name and is_publication_name(name):
        publications = list_group_names(pd.Series(source.get_stripped_texts(name)))
        if len(publications) >= MIN_GROUP_COUNT:
            return name
    _, cluster_column = find_split_columns(source, exclude)
    return cluster_column


def check_has_inputs(schema: Schema) -> Schema:
    """Return `schema`, or raise TabmendError if it has no modeled column."""
    if not schema.modeled_columns:
        raise TabmendError(
            "There is no input column: all are ids, free text, targets, empty or ignored. Set a kind with "
            f"{format_parameter('types', {'COL': 'category'})}, or pass {format_parameter('long')} if each line holds "
            "one code."
        )
    return schema


def _find_varying_columns(frame: pd.DataFrame, formulation_indices: np.ndarray) -> list[str]:
    """Return the columns that have several distinct values within one formulation."""
    if formulation_indices.max() + 1 == len(frame):
        return []
    return list(frame.columns[frame.groupby(formulation_indices).nunique().max() > 1])
