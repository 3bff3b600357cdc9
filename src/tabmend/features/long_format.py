"""Tables in long format, which have one line for each pair of an id and a code, such as a patient and a diagnosis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from tabmend.core.errors import CellError, ParameterError
from tabmend.core.parameters import format_parameter
from tabmend.features.dataset import Dataset, create_numeric_schema
from tabmend.features.input_selection import check_has_inputs
from tabmend.tables.groups import encode_groups
from tabmend.tables.kinds import ColumnKind, find_column, is_id_name
from tabmend.tables.schema import Column, Schema
from tabmend.tables.source import SourceTable

_MAX_CATEGORY_LEVELS = 20  # a column with more levels is taken for a column of codes


@dataclass(frozen=True)
class LongFormat:
    """The columns of a long table, which is pivoted to a sparse matrix with a row for each id.

    Without a `value_column`, an entry is 1 if the id has the code. With one, it is the sum of the pair's values.
    """

    id_column: str
    code_column: str
    value_column: str | None = None

    @classmethod
    def from_names(cls, requested_names: Sequence[str], column_names: Sequence[str]) -> LongFormat:
        if isinstance(requested_names, str) or len(requested_names) not in (2, 3):
            raise ParameterError("long", requested_names, "an id column, a code column and an optional value column")
        return cls(*(find_column(name, column_names, format_parameter("long")) for name in requested_names))

    @classmethod
    def detect(cls, source: SourceTable, input_names: Sequence[str]) -> LongFormat | None:
        """Return the format of a table whose only inputs are a repeated id and a code, or None for any other table."""
        if len(input_names) != 2 or len(source.columns[input_names[0]].distinct.texts) == len(source):
            return None
        id_column, code_column = Schema.infer(source.to_frame(input_names)).columns
        has_codes = (
            is_id_name(code_column.name)
            or code_column.kind is ColumnKind.TEXT
            or len(code_column.levels) > _MAX_CATEGORY_LEVELS
        )
        return cls(*input_names) if id_column.kind is ColumnKind.ID and has_codes else None

    @property
    def column_names(self) -> list[str]:
        return [name for name in (self.id_column, self.code_column, self.value_column) if name is not None]

    @property
    def column_kinds(self) -> dict[str, ColumnKind]:
        """Ids and codes are read as text, so that 250.10 and 250.1 are two codes."""
        return dict(zip(self.column_names, [ColumnKind.TEXT, ColumnKind.TEXT, ColumnKind.NUMBER], strict=False))

    def compute_row_indices(self, ids: pd.Series) -> np.ndarray:
        """Return the matrix row of each line. Ids are numbered in order of first appearance."""
        row_indices, _ = pd.factorize(ids)
        if (row_indices < 0).any():
            raise CellError(int(row_indices.argmin()), self.id_column, "the id is missing. Fill it in.")
        return row_indices

    def build_dataset(self, frame: pd.DataFrame, schema: Schema | None = None) -> Dataset:
        """Pivot `frame` to a sparse dataset. Codes that `schema` lacks are dropped; by default it has every code."""
        row_indices = self.compute_row_indices(frame[self.id_column])
        codes = frame[self.code_column]
        if schema is None:
            (code_column,) = Schema.infer(codes.to_frame(), {self.code_column: ColumnKind.CATEGORY}).columns
            schema = check_has_inputs(create_numeric_schema(sorted(map(str, code_column.levels))))
        known_codes = [column.name for column in schema.columns]
        column_indices = Column(self.code_column, ColumnKind.CATEGORY, known_codes).encode(codes)
        known_mask = ~np.isnan(column_indices)

        values = np.ones(len(frame))
        if self.value_column is not None:
            values = Column(self.value_column, ColumnKind.NUMBER).encode(frame[self.value_column])
            if (missing_mask := np.isnan(values) & known_mask).any():
                reason = "the value of this code is missing. Fill it in."
                raise CellError(int(missing_mask.argmax()), self.value_column, reason)
        coordinates = (row_indices[known_mask], column_indices[known_mask].astype(int))
        shape = (row_indices.max(initial=-1) + 1, len(known_codes))
        matrix = sparse.csr_array((values[known_mask], coordinates), shape)
        return Dataset.from_schema(schema, matrix.sign() if self.value_column is None else matrix)

    def collapse_by_id(self, source: SourceTable, required_names: Sequence[str] = ()) -> SourceTable:
        """Return one row for each id, with the columns that are constant within ids, apart from missing values.

        Raise CellError if a column of `required_names` is not constant.
        """
        row_indices = self.compute_row_indices(
            source.columns[self.id_column].to_series(self.id_column, ColumnKind.TEXT)
        )
        _, first_lines = np.unique(row_indices, return_index=True)
        constant_columns = {}
        for name, cells in source.columns.items():
            if name in (self.code_column, self.value_column):
                continue
            value_codes = encode_groups(source.get_stripped_texts(name))
            observed_lines = np.flatnonzero(~cells.get_missing_mask())
            observed_rows, first_positions = np.unique(row_indices[observed_lines], return_index=True)
            selected_lines = first_lines.copy()
            selected_lines[observed_rows] = observed_lines[first_positions]
            conflict_mask = value_codes[observed_lines] != value_codes[selected_lines[row_indices[observed_lines]]]
            if not conflict_mask.any():
                constant_columns[name] = cells.select_rows(selected_lines)
            elif name in required_names:
                reason = f'this differs from an earlier line with the same "{self.id_column}". Give each id one value.'
                raise CellError(int(observed_lines[conflict_mask.argmax()]), name, reason)
        return replace(source, columns=constant_columns, line_numbers=source.line_numbers[first_lines])

    def expand_matrix(self, matrix: sparse.csr_array, schema: Schema) -> tuple[np.ndarray, pd.DataFrame]:
        """Return the row index of each entry of `matrix`, and a frame with its code and its value."""
        entries = matrix.tocoo()
        codes = np.array([column.name for column in schema.columns], dtype=object)[entries.col]
        columns = {self.code_column: codes}
        if self.value_column is not None:
            columns[self.value_column] = entries.data
        return entries.row, pd.DataFrame(columns)
