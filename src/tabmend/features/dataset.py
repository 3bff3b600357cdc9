"""A table as a numeric matrix with its schema."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tabmend.core.errors import CellError, TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.features.chemistry_inputs import ChemistryInputs
from tabmend.features.disk_matrix import DiskMatrix
from tabmend.features.input_selection import select_inputs
from tabmend.preprocessing.matrices import FeatureMatrix
from tabmend.tables.frames import convert_to_frame, convert_to_source, has_column_names
from tabmend.tables.kinds import CATEGORICAL_KINDS, ColumnKind
from tabmend.tables.layouts.options import LayoutOptions
from tabmend.tables.schema import Column, Schema
from tabmend.tables.source import SourceTable

_CELLS_PER_BATCH = 2**22
_MIN_BATCH_SIZE = 64
_MAX_BATCH_SIZE = 8192
_MAX_MAGNITUDE = 1e37  # within the range of float32


@dataclass(frozen=True, eq=False)
class Dataset:
    """A float32 matrix of the modeled columns of `schema`, then the derived columns of `chemistry`. NaN is missing.

    `row_indices` maps the dataset's rows to rows of `matrix`, so that selecting rows copies no data. The table rows of
    one formulation all map to the same matrix row, which is called a record.
    """

    schema: Schema
    matrix: FeatureMatrix | DiskMatrix
    row_indices: np.ndarray | None = None
    chemistry: ChemistryInputs = field(default_factory=ChemistryInputs)
    # By matrix row, a description of each level and ingredient that has no input.
    unseen_values: Mapping[int, list[str]] = field(default_factory=dict)

    @classmethod
    def infer(
        cls,
        table: Any,
        types: Sequence[str] | Mapping[str, str] = (),
        ignore: Sequence[str] = (),
        layout: LayoutOptions | None = None,
    ) -> Dataset:
        """Infer the schema of a pandas, polars, NumPy or SciPy table, and encode the table with it."""
        if sparse.issparse(table):
            return cls.from_schema(create_numeric_schema([f"x{index}" for index in range(table.shape[1])]), table)
        source = convert_to_source(table).with_declared_kinds(types)
        ignored_names = source.find_columns(ignore, format_parameter("ignore"))
        # An array keeps its empty columns, so that the columns of a reconstruction have the same indices.
        schema, chemistry = select_inputs(source, ignored_names, layout, keep_empty=not has_column_names(table))
        return cls.from_source(source, schema, chemistry) if chemistry else cls.from_schema(schema, source.to_frame())

    @classmethod
    def from_source(cls, source: SourceTable, schema: Schema, chemistry: ChemistryInputs) -> Dataset:
        """Encode a table that has the columns of a model's training table."""
        composition = chemistry.composition
        with source.locate_errors():
            if composition is not None:
                source = composition.add_unused_ingredients(source)
            names = schema.match_modeled_names(source.column_names)
            reading_kinds = schema.reading_kinds
            kinds = {
                name: reading_kinds[column.name]
                for name, column in zip(names, schema.modeled_columns, strict=True)
                if column.name in reading_kinds
            }
            frame = source.to_frame(names, kinds)
            matrix = _to_float32(schema.encode_with_placeholders(frame))
            smiles_names = match_smiles_columns(source, chemistry)
            formulations = None if composition is None else composition.encode(source)
        unseen_values = _describe_unseen_levels(frame, matrix, schema)
        molecule_matrices = [
            molecule.compute_inputs(source.get_stripped_texts(name))
            for molecule, name in zip(chemistry.molecules, smiles_names, strict=True)
        ]
        if molecule_matrices:
            matrix = np.hstack([matrix, *molecule_matrices])
        if formulations is None:
            return cls(schema, matrix, chemistry=chemistry, unseen_values=unseen_values)

        row_indices = None
        if len(formulations.amounts) < len(source):
            row_indices = formulations.formulation_indices
            matrix = pd.DataFrame(matrix).groupby(row_indices).first().to_numpy(np.float32, copy=True)
            unseen_values = {int(row_indices[index]): descriptions for index, descriptions in unseen_values.items()}
        if chemistry.derives_ingredients:
            matrix = np.hstack([matrix[:, : len(names)], formulations.amounts, matrix[:, len(names) :]])
        else:
            matrix[:, chemistry.get_ingredient_indices(schema)] = formulations.amounts
        for index, ingredients in formulations.unseen_ingredients.items():
            unseen_values.setdefault(index, []).extend(f"new ingredient {name}" for name in ingredients)
        return cls(schema, matrix, row_indices, chemistry, unseen_values)

    @classmethod
    def from_schema(cls, schema: Schema, table: Any, model_name: str = "the model") -> Dataset:
        """Encode a table with the columns of `schema`, matched by name if it has names, and otherwise by position."""
        if has_column_names(table):
            return cls(schema, _to_float32(schema.encode_with_placeholders(convert_to_frame(table))))
        table = sparse.csr_array(table) if sparse.issparse(table) else convert_to_frame(table)
        if table.shape[1] != len(schema.columns):  # scikit-learn's estimator checks require this wording
            raise TabmendError(
                f"X has {table.shape[1]} features, but {model_name} is expecting {len(schema.columns)} features "
                "as input."
            )
        if isinstance(table, pd.DataFrame):
            return cls.from_schema(schema, table.set_axis([column.name for column in schema.columns], axis=1))
        if not np.isfinite(table.data).all():
            raise TabmendError("A sparse X must not contain NaN or inf. Drop those entries, or pass a dense array.")
        matrix = table.astype(np.float32)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        if len(schema.modeled_columns) < len(schema.columns):
            return cls.from_schema(schema, matrix.toarray())
        return cls(schema, matrix)

    def __len__(self) -> int:
        return self.matrix.shape[0] if self.row_indices is None else len(self.row_indices)

    def __getitem__(self, indices: np.ndarray) -> FeatureMatrix:
        return self.matrix[indices if self.row_indices is None else self.row_indices[indices]]

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.matrix)

    @property
    def columns(self) -> list[Column]:
        """The columns of `matrix`."""
        return [*self.schema.modeled_columns, *self.chemistry.derived_columns]

    @property
    def column_count(self) -> int:
        return self.matrix.shape[1]

    @property
    def matrix_indices(self) -> np.ndarray:
        """For each row, its index in `matrix`."""
        return np.arange(len(self)) if self.row_indices is None else self.row_indices

    @property
    def record_indices(self) -> np.ndarray:
        """The first row of each record, in ascending order. Models are trained on these rows."""
        _, first_indices = np.unique(self.matrix_indices, return_index=True)
        return np.sort(first_indices)

    def collapse_to_records(self, values: np.ndarray, column_names: Sequence[str]) -> np.ndarray:
        """Reduce (rows, columns) `values` to (records, columns). A record's value may be on any one of its rows."""
        record_values = pd.DataFrame(values).groupby(self.matrix_indices).transform("first").to_numpy()
        conflicts = np.argwhere((record_values != values) & ~np.isnan(values))
        if len(conflicts):
            row_index, column_index = conflicts[0]
            reason = "this differs from an earlier row of the same formulation. Give each formulation one value."
            raise CellError(int(row_index), column_names[column_index], reason)
        return record_values[self.record_indices]

    def find_missing_molecules(self) -> np.ndarray:
        """Return a (rows, SMILES columns) mask of the blank or invalid SMILES."""
        first_bit_indices = [bit_indices[0] for _, bit_indices in self.chemistry.get_molecule_indices(self.schema)]
        if not first_bit_indices:
            return np.zeros((len(self), 0), bool)
        return np.concatenate([np.isnan(batch[:, first_bit_indices]) for batch in self.iter_batches()])

    def find_unusable_rows(self) -> np.ndarray:
        """Return a mask of the rows in which every SMILES is blank or invalid. It is all False without molecules."""
        missing_mask = self.find_missing_molecules()
        return missing_mask.sum(axis=1) >= max(missing_mask.shape[1], 1)

    def select_rows(self, indices: np.ndarray) -> Dataset:
        return replace(self, row_indices=indices if self.row_indices is None else self.row_indices[indices])

    def sample_rows(self, max_count: int, rng: np.random.Generator) -> Dataset:
        """Return at most `max_count` random rows, in their original order."""
        if len(self) <= max_count:
            return self
        return self.select_rows(np.sort(rng.choice(len(self), max_count, replace=False)))

    def to_matrix(self) -> FeatureMatrix:
        return self[np.arange(len(self))]

    def iter_batches(self, row_width: int | None = None) -> Iterator[FeatureMatrix]:
        """Yield all rows, in batches sized for `row_width` values a row. An empty dataset yields one empty batch."""
        batch_size = compute_batch_size(row_width or self.column_count)
        for start in range(0, max(len(self), 1), batch_size):
            yield self[np.arange(start, min(start + batch_size, len(self)))]


def compute_batch_size(row_width: int) -> int:
    return min(max(_CELLS_PER_BATCH // row_width, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)


def get_column_names(values: Any) -> list[str]:
    """Return the column names of a table, or the name of a series. An array has none."""
    if has_column_names(values):
        return [str(name) for name in values.columns]
    return [] if getattr(values, "name", None) in (None, "") else [str(values.name)]


def create_numeric_schema(names: Sequence[str]) -> Schema:
    return Schema([Column(name, ColumnKind.NUMBER) for name in names])


def match_smiles_columns(source: SourceTable, chemistry: ChemistryInputs) -> list[str]:
    """Return the names that the SMILES columns have in `source`. Raise TabmendError if one is absent."""
    return create_numeric_schema(chemistry.smiles_column_names).match_modeled_names(source.column_names)


def _describe_unseen_levels(frame: pd.DataFrame, matrix: np.ndarray, schema: Schema) -> dict[int, list[str]]:
    descriptions: dict[int, list[str]] = {}
    for column_index, column in enumerate(schema.modeled_columns):
        if column.kind in CATEGORICAL_KINDS:
            values = frame.iloc[:, column_index]
            unseen_mask = np.isnan(matrix[:, column_index]) & values.notna().to_numpy()
            for row_index in np.flatnonzero(unseen_mask).tolist():
                descriptions.setdefault(row_index, []).append(f"new {column.name}: {values.iloc[row_index]}")
    return descriptions


def _to_float32(matrix: np.ndarray) -> np.ndarray:
    return np.clip(matrix, -_MAX_MAGNITUDE, _MAX_MAGNITUDE, out=matrix).astype(np.float32, order="C")
