"""A simplified copy of a workbook for the formula engine, which rejects a whole file for one unsupported feature."""

import re

import formualizer
from openpyxl.formula.tokenizer import Token, Tokenizer, TokenizerError
from openpyxl.utils import absolute_coordinate, quote_sheetname

from tabmend.tables.io.workbook.formulas import CellAddress, UnresolvedReferenceError, WorkbookFormulas
from tabmend.tables.io.workbook.package import Package
from tabmend.tables.io.workbook.sheet_editor import create_sheet_editors

# These functions skip the cells that call them, so such a cell is not equivalent to its value.
_SUBTOTAL_CALL = re.compile(r"(SUBTOTAL|AGGREGATE)\(", re.IGNORECASE)
# The engine stores no result for an unknown function, nor for the formulas that depend on it.
_UNSUPPORTED_FORMULA = "UNSUPPORTED()"


def create_engine_input(content: bytes, graph: WorkbookFormulas, dependents: set[CellAddress]) -> bytes:
    """Return the workbook `content` without Excel tables or shared formulas, for the evaluation of `dependents`.

    Other formulas are replaced by their cached results, which the engine could not reproduce for RAND or a macro.
    """
    package = Package(content)
    sheets = create_sheet_editors(package, (address.sheet for address in graph.formulas))
    for address, formula in graph.formulas.items():
        cell = sheets[address.sheet].get_cell(address.row, address.column)
        element = cell.find("{*}f")
        is_spill_anchor = "cm" in cell.attrib  # other formulas can reference its range, as in A1#
        if not (address in dependents or is_spill_anchor or _SUBTOTAL_CALL.search(formula.text)):
            cell.remove(element)
            continue
        element.attrib.clear()
        if formula.array_range:
            element.attrib.update({"t": "array", "ref": str(formula.array_range)})
        element.text = _translate_formula(formula.text, address, graph)
    if graph.tables:
        for name in package.workbook.iter("{*}definedName"):
            name.text = _translate_formula(f"={name.text}", CellAddress(graph.sheet_names[0], 0, 0), graph)
    for sheet_name in {table.sheet for table in graph.tables.values()}:
        package.remove_tables(sheet_name)
    return package.serialize()


def _translate_formula(formula: str, address: CellAddress, graph: WorkbookFormulas) -> str:
    """Return the `formula` at `address` without its "=", and with A1 references instead of structured references."""
    try:
        if graph.tables:
            formula = "=" + "".join(_translate_token(token, address, graph) for token in Tokenizer(formula).items)
        formualizer.parse(formula)
    except UnresolvedReferenceError, TokenizerError, IndexError, formualizer.ParserError, formualizer.TokenizerError:
        return _UNSUPPORTED_FORMULA
    return formula.removeprefix("=")


def _translate_token(token: Token, address: CellAddress, graph: WorkbookFormulas) -> str:
    if token.subtype != Token.RANGE or not (token.value.endswith("]") or token.value.casefold() in graph.tables):
        return token.value
    references = graph.resolve_operand(token.value, address)
    if len(references) != 1 or references[0].cells.height <= 0:
        raise UnresolvedReferenceError(token.value)
    corners = dict.fromkeys(str(references[0].cells).split(":"))  # one corner for a single cell
    return f"{quote_sheetname(references[0].sheet)}!{absolute_coordinate(':'.join(corners))}"
