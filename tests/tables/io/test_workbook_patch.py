"""Changed cells in a patched workbook, and the formulas that depend on them."""

import datetime
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
import xlsxwriter

from tabmend import TabmendError, read_table
from tabmend.tables.io.read import read_source
from tabmend.tables.io.write import write_source
from tabmend.tables.options import ReadOptions

STALE = 987.5  # the cached result of each formula in the input
ROWS = [["lot", "mass", "dose"], ["L1", 10, 1], ["L2", None, 2], ["L3", 30, 4], ["L4", 40, 8]]


def write_input(formulas=(), configure_sheets=None):
    """Write in.xlsx with ROWS as the table Lots on the sheet "data", and `formulas` in column A of the sheet "calc"."""
    with xlsxwriter.Workbook("in.xlsx") as workbook:
        data_sheet = workbook.add_worksheet("data")
        columns = [{"header": name} for name in ROWS[0]]
        data_sheet.add_table("A1:C5", {"name": "Lots", "columns": columns, "data": ROWS[1:]})
        workbook.define_name("masses", "=data!$B$2:$B$5")
        workbook.define_name("doses", "=Lots[dose]")
        workbook.define_name("deleted", "=#REF!")
        calc_sheet = workbook.add_worksheet("calc")
        for row, formula in enumerate(formulas):
            calc_sheet.write_formula(row, 0, formula, None, STALE)
        if configure_sheets:
            configure_sheets(data_sheet, calc_sheet)


def write_changes(name="mass", row=1, value=20.0):
    """Write out.xlsx with one changed cell, and return its cached values."""
    source = read_source("in.xlsx", ReadOptions(sheet="data"))
    write_source(source.with_values({name: pd.Series([value], index=[row])}), "out.xlsx")
    return openpyxl.load_workbook("out.xlsx", data_only=True)


def get_values(sheet, letter):
    return [cell.value for cell in sheet[letter]]


def test_dependent_formulas_are_recalculated():
    expected = {
        "=data!B3*2": 40,
        "=A1+1": 41,
        "=SUM(masses)": 100,
        "=AVERAGE(Lots[mass])": 25,
        "=SUMPRODUCT(masses,doses)": 490,
        "=SUM(data!B:B)": 100,
        '=INDIRECT("data!B"&3)': 20,
        "=SUM(OFFSET(data!B2,0,0,2,1))": 30,
        '=VLOOKUP("L2",Lots[],2,FALSE)&" mg"': "20 mg",
        "=data!B3>15": True,
        "=IF(data!B3=20,NA(),1)": "#N/A",
        "=SUBTOTAL(9,data!B2:B5)": 100,
    }
    write_input(expected)
    assert get_values(write_changes()["calc"], "A") == list(expected.values())
    assert get_values(openpyxl.load_workbook("out.xlsx")["calc"], "A") == list(expected)


def test_independent_formulas_keep_their_results_and_dependents_use_them():
    write_input(["=data!B2*2", "=RAND()", "=MACRO(1)", "=[1]other!A1", "=A2+A3+A4+data!B3"])
    assert get_values(write_changes()["calc"], "A") == [STALE] * 4 + [3 * STALE + 20]


def test_reference_to_absent_sheet_is_no_dependency():
    write_input(["=data!B2*'Q1'!A1", "=data!B3*'Q1'!A1"])
    assert get_values(write_changes()["calc"], "A") == [STALE, None]


def test_dependents_do_not_use_placeholder_results():
    write_input(["=B1+data!B3"], lambda _, calc_sheet: calc_sheet.write_formula("B1", "=data!B2*2"))
    assert list(write_changes()["calc"].values) == [(40, 20)]


def test_nested_subtotal_is_not_counted_twice():
    write_input(["=SUBTOTAL(9,data!C2:C5)", "=data!B3", "=SUBTOTAL(9,A1:A2)"])
    assert get_values(write_changes()["calc"], "A") == [STALE, 20, 20]


@pytest.mark.parametrize("formula", ["=MACRO(data!B3)", "=data!B3+A1", "=SUM(data!B3 +* )"])
def test_formula_that_cannot_be_evaluated_has_no_result(formula):
    write_input([formula, "=IFERROR(A1,0)", "=data!B3"])
    assert get_values(write_changes()["calc"], "A") == [None, None, 20]
    assert openpyxl.load_workbook("out.xlsx")["calc"]["A1"].value == formula


def test_workbook_that_engine_rejects_has_no_stale_result():
    write_input(["=[1]other!A1+data!B3", "=data!B2"])
    assert get_values(write_changes()["calc"], "A") == [None, STALE]


def test_array_that_cannot_be_evaluated_has_no_results():
    write_input(["=C2"], lambda _, sheet: sheet.write_array_formula("C1:C4", "{=MACRO(masses)}", None, STALE))
    assert {value for row in write_changes()["calc"].values for value in row} == {None}


def test_data_table_has_no_stale_results(replace_in_workbook):
    write_input(
        configure_sheets=lambda _, sheet: (sheet.write_formula("B1", "=TABLE", None, STALE), sheet.write("B2", STALE))
    )
    replace_in_workbook("in.xlsx", "<f>TABLE</f>", '<f t="dataTable" ref="B1:B2" r1="A1"/>')
    assert get_values(write_changes()["calc"], "B") == [None, None]


def test_calculated_column_and_totals_row_are_recalculated():
    columns = [{"header": name} for name in ROWS[0]]
    columns.append({"header": "mass per dose", "formula": "=[@mass]/[@dose]", "total_function": "sum"})
    with xlsxwriter.Workbook("in.xlsx") as workbook:
        sheet = workbook.add_worksheet("data")
        sheet.add_table("A1:D6", {"name": "Lots", "columns": columns, "data": ROWS[1:], "total_row": True})
        for row, result in enumerate([10, STALE, 7.5, 5], 1):
            sheet.write_formula(row, 3, "=Lots[[#This Row],[mass]]/Lots[[#This Row],[dose]]", None, result)
    assert get_values(write_changes()["data"], "D")[1:] == [10, 10, 7.5, 5, 32.5]


def test_shared_formula_is_recalculated_and_stays_shared(replace_in_workbook):
    def configure_sheets(data_sheet, _):
        data_sheet.write("D1", "ratio")
        for row in range(2, 6):
            data_sheet.write_formula(f"D{row}", f"=B{row}/C{row}", None, STALE)

    write_input(configure_sheets=configure_sheets)
    replace_in_workbook("in.xlsx", "<f>B2/C2", '<f t="shared" ref="D2:D5" si="0">B2/C2')
    replace_in_workbook("in.xlsx", r"<f>B\d/C\d</f>", '<f t="shared" si="0"/>')
    assert get_values(write_changes()["data"], "D") == ["ratio", STALE, 10, STALE, STALE]
    with zipfile.ZipFile("out.xlsx") as archive:
        assert archive.read("xl/worksheets/sheet1.xml").count(b't="shared"') == 4


def test_arrays_are_recalculated_and_spill_range_grows():
    def configure_sheets(_, calc_sheet):
        calc_sheet.write_array_formula("C1:C4", "{=masses*2}", None, STALE)
        calc_sheet.write_dynamic_array_formula("D1:D3", "=_xlfn._xlws.FILTER(masses,masses>0)", None, STALE)
        calc_sheet.write_dynamic_array_formula("E1:E3", "=_xlfn._xlws.FILTER(Lots[lot],masses>30)", None, STALE)

    write_input(["=C2", "=D4"], configure_sheets)
    sheet = write_changes()["calc"]
    assert [get_values(sheet, letter) for letter in "ACDE"] == [
        [40, 40, None, None],
        [20, 40, 60, 80],
        [10, 20, 30, 40],
        ["L4", None, None, None],
    ]
    assert openpyxl.load_workbook("out.xlsx")["calc"]["D1"].value.ref == "D1:D4"


@pytest.mark.parametrize("formula", ["=MACRO(B3)", "=1/(B3-20)"])
def test_output_with_missing_result_is_read_back(formula):
    def configure_sheets(data_sheet, _):
        data_sheet.write_column("D1", ["ratio", 1.5, None, 2.5, 3.5])
        data_sheet.write_formula("D3", formula, None, STALE)

    write_input(configure_sheets=configure_sheets)
    write_changes()
    frame = read_source("out.xlsx", ReadOptions(sheet="data")).to_frame()
    assert frame.ratio.isna().tolist() == [False, True, False, False]


@pytest.mark.parametrize(("reference", "row"), [("D3", 1), ("D2:D5", 0), ("D2:D5", 2)])
def test_writing_into_formula_or_array_range_raises(reference, row):
    def configure_sheets(data_sheet, _):
        data_sheet.write_column("D1", ["ratio", 1.5, 2.5, 3.5, 4.5])
        if ":" in reference:
            data_sheet.write_array_formula(reference, "{=B2:B5/C2:C5}", None, STALE)
        else:
            data_sheet.write_formula(reference, "=B3/C3", None, STALE)

    write_input(configure_sheets=configure_sheets)
    with pytest.raises(TabmendError, match=f'cell D{row + 2} of sheet "data" is computed by a formula'):
        write_changes("ratio", row)
    assert not Path("out.xlsx").exists()


@pytest.mark.parametrize("text", ["1902-06-01", "1904-01-01", "1903-12-31 08:30:00", "1904-01-02", "1950-05-06"])
def test_dates_are_read_back_from_workbook_with_1904_epoch(text):
    dates = [datetime.datetime(1960, 1, 2, 3), None, datetime.datetime(1970, 3, 4)]
    with xlsxwriter.Workbook("in.xlsx", {"date_1904": True, "default_date_format": "yyyy-mm-dd"}) as workbook:
        sheet = workbook.add_worksheet("data")
        sheet.write_column("A1", ["lot", "L1", "L2", "L3"])
        sheet.write_column("B1", ["made", *dates])
    timestamp = pd.Timestamp(text)
    stored = write_changes("made", 1, timestamp)["data"]["B3"].value
    assert pd.Timestamp(stored) == timestamp
    assert isinstance(stored, str) == (text < "1904-01-02")
    assert read_table("out.xlsx").made.tolist() == [dates[0], timestamp, dates[2]]
