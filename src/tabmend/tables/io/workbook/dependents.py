"""The formula cells of a table: they are read-only, and their cached results are invalid if an input is missing."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tabmend.core.text import format_list
from tabmend.tables.io.ranges import Range
from tabmend.tables.io.workbook.formulas import CellAddress, CellFormula, Reference, WorkbookFormulas, list_cells
from tabmend.tables.source import CellLines, SourceTable, describe_invalid_results
from tabmend.tables.text_cells import TextCells

MISSING_RESULT = "#N/A"


@dataclass(frozen=True, eq=False)
class TableFormulas:
    """A workbook's formulas in terms of a table's column names and lines."""

    workbook: WorkbookFormulas
    sheet: str
    used_area: Range
    field_indices: Mapping[str, int]  # each column's index on the sheet; its row index if `is_transposed`
    is_transposed: bool

    @cached_property
    def anchors(self) -> dict[CellAddress, CellAddress]:
        """For each computed cell, the cell that stores its formula. They differ inside an array range."""
        anchors = {address: address for address in self.workbook.formulas}
        for address, formula in self.workbook.formulas.items():
            if address.sheet == self.sheet and formula.array_range:
                area = formula.array_range.clip_to(self.used_area)
                anchors.update(dict.fromkeys(list_cells(self.sheet, area) if area else (), address))
        return anchors

    def find_dependents(self, cells: CellLines) -> CellLines:
        """Return the computed cells that depend on `cells`."""
        addresses = [
            self._get_address(self.field_indices[name], line)
            for name in cells.keys() & self.field_indices.keys()
            for line in cells[name].tolist()
        ]
        return self.group_by_column(self._record_graph.find_dependents(addresses) if addresses else ())

    def group_by_column(self, addresses: Iterable[CellAddress]) -> CellLines:
        lines = defaultdict(list)
        for sheet, row, column in addresses:
            if sheet == self.sheet:
                lines[row if self.is_transposed else column].append((column if self.is_transposed else row) + 1)
        return {name: np.sort(lines[index]) for name, index in self.field_indices.items() if index in lines}

    def describe_arrays(self, lines: np.ndarray) -> list[str]:
        """Return a note that names the array formulas of several cells that start in the records at `lines`."""
        records = set((lines - 1).tolist())
        areas = [
            area
            for address, (_, area) in self.workbook.formulas.items()
            if area
            and address.sheet == self.sheet
            and (address.column if self.is_transposed else address.row) in records
            and area.cell_count > 1
        ]
        return [f"Array formulas compute the cells {format_list(map(str, areas))}."] if areas else []

    def _get_address(self, index: int, line: int) -> CellAddress:
        if self.is_transposed:
            return CellAddress(self.sheet, row=index, column=line - 1)
        return CellAddress(self.sheet, row=line - 1, column=index)

    @cached_property
    def _record_graph(self) -> WorkbookFormulas:
        """The graph in which a range over several records is narrowed to the formula's own record.

        So an array formula is element-wise, and one missing cell does not invalidate a column of `=B2/MAX(B:B)`.
        """
        graph = WorkbookFormulas(formulas=dict.fromkeys(self.anchors, CellFormula("=")))
        graph.references = {
            address: [
                narrowed_reference
                for reference in self.workbook.references[anchor] or ()
                if (narrowed_reference := self._narrow_to_record(reference, address))
            ]
            for address, anchor in self.anchors.items()
        }
        return graph

    def _narrow_to_record(self, reference: Reference, address: CellAddress) -> Reference | None:
        area = reference.cells
        records = area.columns if self.is_transposed else area.rows
        if reference.sheet != self.sheet or records.stop - records.start == 1:
            return reference
        record = address.column if self.is_transposed else address.row
        if address.sheet != self.sheet or not records.start <= record < records.stop:
            return None
        if self.is_transposed:
            return Reference(self.sheet, area._replace(left=record, right=record + 1))
        return Reference(self.sheet, area._replace(top=record, bottom=record + 1))


def attach_formulas(source: SourceTable, formulas: TableFormulas) -> SourceTable:
    """Return `source` with its computed cells read-only, and missing where an input is marked as missing.

    A blank input may mean an unused ingredient, so here it only explains an error such as #DIV/0!. The detection
    of the layout decides the other cases.
    """
    source = replace(source, read_only=formulas.group_by_column(formulas.anchors))
    if not source.read_only:
        return source
    source = replace(source, assumptions=[*source.assumptions, *formulas.describe_arrays(source.line_numbers)])
    columns = source.columns.items()
    marked_dependents = formulas.find_dependents(
        {name: source.line_numbers[cells.get_missing_mask() & ~cells.get_blank_mask()] for name, cells in columns}
    )
    missing_dependents = formulas.find_dependents(
        {name: source.line_numbers[cells.get_missing_mask()] for name, cells in columns}
    )
    invalid_rows = {}
    for name, lines in missing_dependents.items():
        cells = source.columns[name]
        is_error = np.array([text.startswith("#") for text in cells.to_texts()])
        has_marked_input = np.isin(source.line_numbers, marked_dependents.get(name, []))
        has_missing_input = np.isin(source.line_numbers, lines)
        is_invalid = (has_marked_input | (is_error & has_missing_input)) & ~cells.get_missing_mask()
        if is_invalid.any():
            invalid_rows[name] = np.flatnonzero(is_invalid)
    warnings = [describe_invalid_results(name, source.line_numbers[rows]) for name, rows in invalid_rows.items()]
    source = replace(
        _set_missing(source, invalid_rows), formulas=formulas, read_warnings=[*source.read_warnings, *warnings]
    )
    if transposition := source.transposition:
        # The writer finds the changed cells by comparison with the original table.
        original_rows = defaultdict(list)
        for name, rows in invalid_rows.items():
            for row in rows:
                original_rows[transposition.record_columns[row]].append(transposition.row_index_by_column[name])
        original = _set_missing(transposition.original, {name: np.array(rows) for name, rows in original_rows.items()})
        source = replace(source, transposition=replace(transposition, original=original))
    return source


def _set_missing(source: SourceTable, rows_by_column: Mapping[str, np.ndarray]) -> SourceTable:
    columns = dict(source.columns)
    for name, rows in rows_by_column.items():
        cells = columns[name]
        assert isinstance(cells, TextCells)
        assert cells.workbook_values is not None
        texts = cells.to_texts()
        values = cells.workbook_values.copy()
        texts[rows] = MISSING_RESULT
        values[rows] = MISSING_RESULT
        columns[name] = replace(cells, strings=TextCells.from_texts(texts).strings, workbook_values=values)
    return replace(source, columns=columns)
