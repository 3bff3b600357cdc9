"""The formulas of a workbook, and the cells that they reference. Row and column indices are zero-based."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from openpyxl.formula.tokenizer import Token, Tokenizer, TokenizerError
from openpyxl.formula.translate import Translator, TranslatorError

from tabmend.tables.io.ranges import Range, parse_reference
from tabmend.tables.io.workbook.package import Package
from tabmend.tables.io.workbook.xml import Element, is_array_formula, iterate_cells, parse_xml

_FORMULA_TAG = re.compile(rb"<(?:\w+:)?f[ >/]")
_TABLE_SPECIFIER = re.compile(r"\[@?((?:'.|[^\[\]'])*)\]")
_DYNAMIC_FUNCTIONS = ("INDIRECT(", "OFFSET(")
_UNRESOLVED_FORMULA = "=UNKNOWN(INDIRECT())"  # a placeholder that can be neither resolved nor evaluated
_MAX_NAME_DEPTH = 10
_MAX_INDEXED_RANGE_SIZE = 32


class CellAddress(NamedTuple):
    sheet: str
    row: int
    column: int


class Reference(NamedTuple):
    sheet: str
    cells: Range


class CellFormula(NamedTuple):
    text: str  # starts with "="
    array_range: Range | None = None  # the output cells of an array formula, a spill or a data table


class TableDefinition(NamedTuple):
    sheet: str
    cells: Range  # includes the header and totals rows
    column_names: list[str]  # case-folded
    header_row_count: int
    totals_row_count: int


class UnresolvedReferenceError(Exception):
    """The cells that a formula references cannot be determined without evaluating it."""


@dataclass
class WorkbookFormulas:
    """The dependency graph of a workbook. The keys of `defined_names` and `tables` are case-folded."""

    sheet_names: list[str] = field(default_factory=list)
    formulas: dict[CellAddress, CellFormula] = field(default_factory=dict)
    defined_names: dict[tuple[str | None, str], str] = field(default_factory=dict)  # by (scope sheet or None, name)
    tables: dict[str, TableDefinition] = field(default_factory=dict)

    @cached_property
    def references(self) -> dict[CellAddress, list[Reference] | None]:
        """The direct precedents of each formula, or None if they cannot be determined, as with INDIRECT."""
        references: dict[CellAddress, list[Reference] | None] = {}
        for address, formula in self.formulas.items():
            try:
                references[address] = self._find_references(formula.text, address, 0)
            except UnresolvedReferenceError, TokenizerError, IndexError:
                references[address] = None
        return references

    def find_dependents(self, cells: Iterable[CellAddress], include_unresolved: bool = False) -> set[CellAddress]:
        """Return the formulas that depend on `cells`, directly or transitively. An array formula is its first cell.

        With `include_unresolved`, a formula whose references are unknown counts as a dependent.
        """
        dependents_by_cell: dict[tuple[str, int, int], list[CellAddress]] = defaultdict(list)
        dependents_by_range: dict[Reference, list[CellAddress]] = defaultdict(list)
        for address, references in self.references.items():
            for sheet, area in references or ():
                if area.cell_count > _MAX_INDEXED_RANGE_SIZE:
                    dependents_by_range[Reference(sheet, area)].append(address)
                    continue
                for cell in list_cells(sheet, area):
                    dependents_by_cell[cell].append(address)
        frontier = list(cells)
        pending = [address for cell in frontier for address in dependents_by_cell.pop(cell, ())]
        if include_unresolved:
            pending += [address for address, references in self.references.items() if references is None]
        dependents: set[CellAddress] = set()
        while frontier or pending:
            while pending:
                if (address := pending.pop()) in dependents:
                    continue
                dependents.add(address)
                array_range = self.formulas[address].array_range
                output_cells = list_cells(address.sheet, array_range) if array_range else [address]
                for cell in output_cells:
                    frontier.append(cell)
                    pending += dependents_by_cell.pop(cell, ())
            for reference in _select_intersecting(list(dependents_by_range), frontier):
                pending += dependents_by_range.pop(reference)
            frontier = []
        return dependents

    def resolve_operand(self, operand: str, address: CellAddress, depth: int = 0) -> list[Reference]:
        """Return the cells of a RANGE token of the formula at `address`, or raise UnresolvedReferenceError."""
        if operand.startswith(("_xlpm.", "[", "'[")) and (operand.startswith("_") or "!" in operand):
            return []  # a LET variable, or another workbook
        if operand.endswith("]"):
            return [self._resolve_structured_reference(operand, address)]
        prefix, _, name = operand.rpartition("!")
        sheets = self._resolve_sheets(prefix) if prefix else [address.sheet]
        if area := parse_reference(name):
            return [Reference(sheet, area) for sheet in sheets]
        if name.casefold() in self.tables:
            return [self._resolve_structured_reference(f"{name}[]", address)]
        definition = self.defined_names.get(
            (sheets[0], name.casefold()), self.defined_names.get((None, name.casefold()))
        )
        if definition is None or depth > _MAX_NAME_DEPTH:
            raise UnresolvedReferenceError(operand)
        return self._find_references(f"={definition}", address, depth + 1)

    def _find_references(self, text: str, address: CellAddress, depth: int) -> list[Reference]:
        references = []
        for token in Tokenizer(text).items:
            is_function = token.type == Token.FUNC
            if is_function and (token.value.upper().endswith(_DYNAMIC_FUNCTIONS) or ":" in token.value):
                raise UnresolvedReferenceError(token.value)
            if token.type == Token.OPERAND and token.subtype == Token.RANGE:
                references += self.resolve_operand(token.value, address, depth)
        return references

    def _resolve_sheets(self, prefix: str) -> list[str]:
        """Return the sheets of a prefix such as `'Batch 1'` or `Jan:Mar`."""
        names = prefix.removeprefix("'").removesuffix("'").replace("''", "'").casefold().split(":")
        indices = [index for index, name in enumerate(self.sheet_names) if name.casefold() in names]
        if len(names) == 1 and not indices:
            return []  # a sheet that does not exist has no cells that could change
        if len(indices) != len(set(names)):
            raise UnresolvedReferenceError(prefix)
        return self.sheet_names[indices[0] : indices[-1] + 1]

    def _resolve_structured_reference(self, operand: str, address: CellAddress) -> Reference:
        name, bracket, specifiers = operand.partition("[")
        table = self.tables.get(name.rpartition("!")[2].casefold())
        if not name:
            formula_cell = Range.from_cell(address.row, address.column)
            tables = (table for table in self.tables.values() if table.sheet == address.sheet)
            table = next((table for table in tables if formula_cell.intersects_range(table.cells)), None)
        if table is None:
            raise UnresolvedReferenceError(operand)
        top, left, bottom, right = table.cells
        data_top = top + table.header_row_count
        data_bottom = bottom - table.totals_row_count
        row_spans = {
            "#all": (top, bottom),
            "#data": (data_top, data_bottom),
            "#headers": (top, data_top),
            "#totals": (data_bottom, bottom),
            "#this row": (address.row, address.row + 1),
        }
        rows = list(row_spans["#this row"]) if specifiers.startswith("@") else []
        columns = []
        for specifier in filter(None, _TABLE_SPECIFIER.findall((bracket + specifiers).casefold())):
            column_name = re.sub("'(.)", r"\1", specifier)
            if specifier in row_spans:
                rows += row_spans[specifier]
            elif column_name in table.column_names:
                index = left + table.column_names.index(column_name)
                columns += [index, index + 1]
            else:
                raise UnresolvedReferenceError(operand)
        rows = rows or [data_top, data_bottom]
        columns = columns or [left, right]
        return Reference(table.sheet, Range(min(rows), min(columns), max(rows), max(columns)))


def list_cells(sheet: str, area: Range) -> list[CellAddress]:
    """Return the addresses in a bounded `area`, row by row."""
    return [CellAddress(sheet, row, column) for row, column in area.iterate_indices()]


def _select_intersecting(references: list[Reference], cells: list[CellAddress]) -> list[Reference]:
    """Return the `references` that contain at least one of `cells`."""
    if not references:
        return []
    rows_by_column = defaultdict(list)
    for sheet, row, column in cells:
        rows_by_column[sheet, column].append(row)
    sheets = np.array([reference.sheet for reference in references])
    top, left, bottom, right = np.array([reference.cells for reference in references]).T
    intersects = np.zeros(len(references), dtype=bool)
    for (sheet, column), rows in rows_by_column.items():
        rows.sort()
        contains_row = np.searchsorted(rows, top) < np.searchsorted(rows, bottom)
        intersects |= contains_row & (sheets == sheet) & (left <= column) & (column < right)
    return [references[index] for index in np.flatnonzero(intersects)]


def read_formulas(content: bytes) -> WorkbookFormulas:
    """Read the formulas of all sheets of an .xlsx or .xlsm file, with shared formulas expanded."""
    package = Package(content)
    graph = WorkbookFormulas(package.sheet_names)
    for sheet, path in package.sheet_paths.items():
        if has_formulas(xml := package.read_sheet_xml(sheet)):
            graph.formulas.update(_iterate_formulas(parse_xml(xml), sheet))
        for table in map(package.get_part, package.get_related_paths(path, "table").values()):
            graph.tables[table.get("displayName", "").casefold()] = TableDefinition(
                sheet=sheet,
                cells=parse_reference(table.get("ref")) or Range(),
                column_names=[
                    column.get("name").replace("_x000a_", "\n").casefold() for column in table.iter("{*}tableColumn")
                ],
                header_row_count=int(table.get("headerRowCount", 1)),
                totals_row_count=int(table.get("totalsRowCount", 0)),
            )
    scopes: Mapping[str, str] = {str(index): sheet for index, sheet in enumerate(graph.sheet_names)}
    for name in package.workbook.iter("{*}definedName"):
        graph.defined_names[scopes.get(name.get("localSheetId")), name.get("name").casefold()] = name.text or ""
    return graph


def has_formulas(sheet_xml: bytes) -> bool:
    return _FORMULA_TAG.search(sheet_xml) is not None


def _iterate_formulas(sheet_root: Element, sheet: str) -> Iterator[tuple[CellAddress, CellFormula]]:
    translators: dict[str, tuple[Translator, int, int]] = {}
    for row, column, cell in iterate_cells(sheet_root):
        if (element := cell.find("{*}f")) is None:
            continue
        text = f"={element.text or ''}"
        formula_type = element.get("t")
        if formula_type == "dataTable":  # a what-if table has no formula text
            text = _UNRESOLVED_FORMULA
        try:
            if formula_type == "shared" and element.text:
                translators[element.get("si")] = Translator(text, "A1"), row, column
            elif formula_type == "shared":
                translator, origin_row, origin_column = translators[element.get("si")]
                text = translator.translate_formula(row_delta=row - origin_row, col_delta=column - origin_column)
        except KeyError, IndexError, TokenizerError, TranslatorError:
            text = _UNRESOLVED_FORMULA
        array_range = parse_reference(element.get("ref", "")) if is_array_formula(element) else None
        yield CellAddress(sheet, row, column), CellFormula(text, array_range)
