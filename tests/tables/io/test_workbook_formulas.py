"""The dependency graph of a workbook's formulas."""

from pathlib import Path

import openpyxl
import pytest
from openpyxl.workbook.defined_name import DefinedName
from openpyxl.worksheet.formula import ArrayFormula
from openpyxl.worksheet.table import Table

from tabmend.tables.io.workbook.formulas import CellAddress, read_formulas


def create_workbook(formulas):
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet.title = "Batch's data"
    for row in [["id", "a", "b #", "c"], [1, 2, 3, 4], [5, 6, 7, 8]]:
        sheet.append(row)
    sheet.add_table(Table(displayName="Lots", ref="A1:D3"))
    workbook.defined_names["dose"] = DefinedName("dose", attr_text="'Batch''s data'!$B$2:$B$3")
    summary_sheet = workbook.create_sheet("Summary")
    for address, formula in formulas.items():
        summary_sheet[address] = formula
    workbook.save("t.xlsx")
    return Path("t.xlsx").read_bytes()


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("=SUM('Batch''s data'!$B$2:D2)", ["B2:D2"]),
        ('=IF(A1="B7",C3,LOG10(2))', ["A1:A1", "C3:C3"]),
        ("=SUM(DOSE)", ["B2:B3"]),
        ("=SUM(Lots[[#This Row],[a]:[c]])", ["B2:D2"]),
        ("=Lots[@a]+SUM(Lots[b '#])", ["B2:B2", "C2:C3"]),
        ("=COUNT(Lots)+ROWS(Lots[#All])", ["A2:D3", "A1:D3"]),
        ("=[1]Other!A1", []),
        ('=INDIRECT("A1")', None),
    ],
)
def test_references_are_resolved(formula, expected):
    references = read_formulas(create_workbook({"F2": formula})).references[CellAddress("Summary", 1, 5)]
    assert (references and [str(reference.cells) for reference in references]) == expected


def test_dependents_are_transitive_through_sheets_columns_and_arrays():
    formulas = {
        "A1": "=SUM('Batch''s data'!B:B)",
        "B1": ArrayFormula("B1:B2", "=A1*{1;2}"),
        "C1": "=B2",
        "D1": "=SUM('Batch''s data'!C:C)",
        "E1": "=OFFSET(D1,1,1)",
    }
    graph = read_formulas(create_workbook(formulas))
    changed_cells = [CellAddress("Batch's data", 2, 1)]
    assert {cell.column for cell in graph.find_dependents(changed_cells)} == {0, 1, 2}
    assert {cell.column for cell in graph.find_dependents(changed_cells, include_unresolved=True)} == {0, 1, 2, 4}


def test_shared_formulas_are_expanded(replace_in_workbook):
    create_workbook({"C1": "=A1+$B$1", "C2": "=0"})
    replace_in_workbook("t.xlsx", "<f>A1", '<f t="shared" si="0" ref="C1:C2">A1')
    replace_in_workbook("t.xlsx", "<f>0</f>", '<f t="shared" si="0"/>')
    assert read_formulas(Path("t.xlsx").read_bytes()).formulas[CellAddress("Summary", 1, 2)].text == "=A2+$B$1"
