"""A column of a delimited file, whose strings are the fields as the file stores them."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tabmend.tables.cells import Cells
from tabmend.tables.distinct_texts import DistinctTexts
from tabmend.tables.formula_escaping import ESCAPED_FORMULA, escape_formula
from tabmend.tables.kinds import ColumnKind
from tabmend.tables.text_cells import TextCells


class DelimitedCells(TextCells):
    """Fields are written back verbatim. The field `'=1+1` has the value `=1+1`, and new values are escaped."""

    @cached_property
    def _unescaped(self) -> TextCells:
        strings = self.strings
        if b"'" in self.to_bytes():
            strings = pc.replace_substring_regex(strings, ESCAPED_FORMULA, r"\1")
        return TextCells(strings, self.cell_format, self.workbook_values)

    @cached_property
    def distinct(self) -> DistinctTexts:
        return self._unescaped.distinct

    def to_texts(self) -> np.ndarray:
        return self._unescaped.to_texts()

    def with_values(self, row_indices: np.ndarray, new_values: pd.Series) -> TextCells:
        patched = super().with_values(row_indices, new_values)
        if new_values.dtype.kind in "fiubM":
            return patched
        changed_mask = np.isin(np.arange(len(self)), row_indices)
        escaped = _escape_formulas(patched.strings.filter(changed_mask))
        return replace(patched, strings=pc.replace_with_mask(patched.strings, changed_mask, escaped))

    def to_text_fields(self) -> np.ndarray:
        return self.strings.to_numpy(zero_copy_only=False)

    def to_arrow(self, name: str, kind: ColumnKind | None) -> pa.Array:
        if self._unescaped.strings is self.strings:
            return super().to_arrow(name, kind)
        return self._unescaped.to_arrow(name, kind)


def format_cells(cells: Cells) -> np.ndarray:
    """Return the fields to write to a delimited file. Formulas are escaped, except in cells read from such a file."""
    if isinstance(cells, DelimitedCells):
        return cells.to_text_fields()
    return _escape_formulas(pa.array(cells.to_text_fields(), pa.string())).to_numpy(zero_copy_only=False)


def _escape_formulas(strings: pa.Array) -> pa.Array:
    # Only strings that start with neither a letter nor a number can need it, which Arrow finds quickly.
    candidate_mask = pc.invert(pc.match_substring_regex(strings, r"^(\w|-?\d+([.,]\d+)?$|$)"))
    escaped = pa.array(map(escape_formula, strings.filter(candidate_mask).to_pylist()), pa.string())
    return pc.replace_with_mask(strings, candidate_mask, escaped)
