"""Updating the cached results of the formulas that depend on changed cells."""

import copy
from collections.abc import Iterable

import formualizer

from tabmend.tables.io.workbook.engine_input import create_engine_input
from tabmend.tables.io.workbook.formulas import CellAddress, WorkbookFormulas, list_cells, read_formulas
from tabmend.tables.io.workbook.package import Package
from tabmend.tables.io.workbook.sheet_editor import SheetEditor, create_sheet_editors
from tabmend.tables.io.workbook.xml import Element, get_range, is_array_formula, iterate_cells, remove_attributes


def recalculate_dependents(content: bytes, changed_cells: Iterable[CellAddress]) -> bytes:
    """Return the workbook `content` with new results for the formulas that depend on `changed_cells`.

    A formula that cannot be evaluated, or whose result is an error other than #N/A, is stored without a result.
    """
    graph = read_formulas(content)
    dependents = graph.find_dependents(changed_cells, include_unresolved=True) if graph.formulas else set()
    if not dependents:
        return content
    package = Package(content)
    sheets = create_sheet_editors(package, (address.sheet for address in graph.formulas))
    dependents |= {address for address in graph.formulas if _lacks_result(sheets[address.sheet], address)}
    while True:  # a spill range that has grown can have further dependents
        results = _evaluate_formulas(content, graph, dependents)
        output_cells = {cell for address in dependents for cell in _list_output_cells(address, results.get(address))}
        if not (further_dependents := graph.find_dependents(output_cells) - dependents):
            break
        dependents |= further_dependents
    for address in sorted(dependents):
        sheet = sheets[address.sheet]
        cell = sheet.get_cell(address.row, address.column)
        result = results.get(address)
        for output in {*_list_output_cells(address, cell), *_list_output_cells(address, result)}:
            _store_result(sheet.get_cell(output.row, output.column), results.get(output))
        if result is not None and graph.formulas[address].array_range:
            cell.find("{*}f").set("ref", result.find("{*}f").get("ref"))
            sheet.update_dimension(get_range(cell.find("{*}f")).right)
    return package.serialize()


def _lacks_result(sheet: SheetEditor, address: CellAddress) -> bool:
    """Return whether a formula was never calculated. XlsxWriter stores 0 in that case."""
    cell = sheet.get_cell(address.row, address.column)
    result = cell.findtext("{*}v")
    is_empty = result is None or (result == "" and cell.get("t") != "str")
    return is_empty or (result == "0" and sheet.package.awaits_calculation)


def _evaluate_formulas(
    content: bytes, graph: WorkbookFormulas, dependents: set[CellAddress]
) -> dict[CellAddress, Element]:
    """Return the <c> elements of a recalculated copy of the workbook, or none if the engine rejects it."""
    engine_input = create_engine_input(content, graph, dependents)
    try:
        package = Package(formualizer.recalculate_xlsx_bytes(engine_input, profile="workbook")["bytes"])
    except OSError, RuntimeError, formualizer.ExcelEvaluationError, formualizer.CalculationDeferred:
        return {}
    return {
        CellAddress(name, row, column): cell
        for name in {address.sheet for address in dependents}
        for row, column, cell in iterate_cells(package.get_sheet(name))
    }


def _list_output_cells(address: CellAddress, cell: Element | None) -> list[CellAddress]:
    """Return the cells that hold the results of the formula in `cell`."""
    formula = None if cell is None else cell.find("{*}f")
    if formula is None or not is_array_formula(formula):
        return [address]
    return list_cells(address.sheet, get_range(formula))


def _store_result(cell: Element, result: Element | None) -> None:
    """Replace the cached value of `cell` by that of `result`."""
    for value in list(cell.iterchildren("{*}v", "{*}is")):
        cell.remove(value)
    remove_attributes(cell, "t", "vm")
    formula_count = len(cell.findall("{*}f"))
    values = [] if result is None else list(result.iterchildren("{*}v", "{*}is"))
    if result is not None and values and (result.get("t") != "e" or values[0].text == "#N/A"):
        cell.set("t", result.get("t", "n"))
        cell.insert(formula_count, copy.deepcopy(values[0]))
    elif formula_count:
        cell.set("t", "str")  # the reader takes a text result without a value as missing
