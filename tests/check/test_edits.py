"""Automatic repairs, and applying a cell list that the user has edited."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

from tabmend import AnomalyDetector, write_table

TABLE_CSV = """id,Größe,=dose,seen,grade,share
007,1.250,5,2024-03-04,+ve,10%
008,171.5,-999,2024-03-25,neg,999%
009,0.123456789012,7,2024-05-06,neg,30%
"""
LIST_HEADER = "row,line,column,value,expected,cause,reason,new_value\n"
READER_BY_EXTENSION = {
    "csv": pd.read_csv,
    "xlsx": partial(pd.read_excel, engine="openpyxl"),
    "parquet": pd.read_parquet,
}


def apply_cell_list(tabmend, content, *options, encoding="utf-8"):
    Path("in.csv").write_text(TABLE_CSV, encoding="utf-8")
    Path("list.csv").write_text(content, encoding=encoding)
    return tabmend("check", "in.csv", "--apply", "list.csv", "-o", "out.csv", *options)


def simulate_table_with_errors():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"pH µ": rng.normal(7, 0.1, 60).round(2), "+count": rng.integers(400, 500, 60)})
    table.loc[3, "pH µ"] = 70.3  # a decimal shift
    table.loc[5, "+count"] = -999  # a sentinel
    table.loc[8, "pH µ"] = 21.5  # no known cause
    return table


@pytest.mark.parametrize("extension", READER_BY_EXTENSION)
def test_repair_and_unedited_list_both_keep_cell_without_cause(tabmend, extension):
    input_path = f"in.{extension}"
    write_table(simulate_table_with_errors(), input_path)
    result = tabmend(
        "check", input_path, "-o", f"out.{extension}", "--repair", f"fixed.{extension}", "--report", "r.html"
    )
    assert "2 cells changed" in result.out
    result = tabmend("check", input_path, "--apply", "fixed.changes.csv", "-o", f"applied.{extension}", "--json")
    summary = json.loads(result.out)
    assert (summary["changed_cells"], summary["skipped_cells"]) == (2, 1)
    expected = simulate_table_with_errors().replace({70.3: 7.03, -999: np.nan})
    if extension == "csv":  # write_table escapes a header that a spreadsheet would evaluate
        expected = expected.rename(columns={"+count": "'+count"})
    for stem in ("fixed", "applied"):
        actual = READER_BY_EXTENSION[extension](f"{stem}.{extension}")
        pd.testing.assert_frame_equal(actual, expected, check_dtype=False)


def test_inspection_apply_makes_only_listed_changes():
    table = simulate_table_with_errors()
    inspection = AnomalyDetector().fit_inspect(pl.from_pandas(table))
    assert inspection.repaired["+count"].null_count() == 1
    cells = inspection.cells.query("row == 8").assign(new_value=7.15)
    assert inspection.apply(cells).equals(pl.from_pandas(table.replace(21.5, 7.15)))
    assert inspection.apply(inspection.cells).equals(inspection.repaired)


ORIGINAL_LIST = LIST_HEADER + (
    "1,2,Größe,1.250,,,,125.5\n2,3,'=dose,-999,,,,(empty)\n3,4,Größe,0.123456789012,170,,,\n"
    "2,3,seen,2024-03-25,,,,2024-03-05\n1,2,grade,'+ve,,,,'-ve\n2,3,share,999%,,,,(empty)\n"
)
GERMAN_EXCEL_LIST = LIST_HEADER.replace(",", ";") + (
    "1;2;Größe;1,25;;;;125,5\n2;3;'=dose;-999;;;;(Empty)\n;;;;;;;\n3;4;Größe;0,123456789;170;;;\n"
    "2;3;seen;25.03.2024;;;;05.03.2024\n1;2;grade;'+ve;;;;'-ve\n2;3;share;999%;;;;(empty)\n"
)
US_EXCEL_LIST = (
    ORIGINAL_LIST.replace("2024-03-25", "3/25/2024").replace("2024-03-05", "3/5/2024").replace("1.250", "1.25")
)
EDITED_TABLE_CSV = """id,Größe,=dose,seen,grade,share
007,125.5,5,2024-03-04,'-ve,10%
008,171.5,,2024-03-05,neg,
009,0.123456789012,7,2024-05-06,neg,30%
"""


@pytest.mark.parametrize(
    ("content", "encoding"), [(ORIGINAL_LIST, "utf-8-sig"), (GERMAN_EXCEL_LIST, "cp1252"), (US_EXCEL_LIST, "utf-8-sig")]
)
def test_cell_list_gives_same_table_in_each_spreadsheet_locale(tabmend, content, encoding):
    assert apply_cell_list(tabmend, content, encoding=encoding).error == ""
    assert Path("out.csv").read_text(encoding="utf-8") == EDITED_TABLE_CSV


def test_workbook_cell_list_changes_unflagged_cells(tabmend):
    Path("in.csv").write_text(TABLE_CSV, encoding="utf-8")
    workbook = openpyxl.Workbook()
    for row in (["Line", "Column", "New_Value"], [2, "größe", 1.375], [4, "seen", pd.Timestamp("2024-06-05")]):
        workbook.active.append(row)
    workbook.save("list.xlsx")
    assert tabmend("check", "in.csv", "--apply", "list.xlsx", "-o", "out.csv").error == ""
    assert Path("out.csv").read_text(encoding="utf-8") == TABLE_CSV.replace("1.250", "1.375").replace("05-06", "06-05")


def test_new_value_gets_unit_of_its_column(tabmend):
    Path("in.csv").write_text("batch,dose\nA,50 mg\nB,510 mg\nC,4.9 mg\n")
    Path("list.csv").write_text(LIST_HEADER + "2,3,dose,510 mg,,,,51 mg\n3,4,dose,4.9 mg,,,,49\n")
    tabmend("check", "in.csv", "--apply", "list.csv", "-o", "out.csv")
    assert Path("out.csv").read_text() == "batch,dose\nA,50 mg\nB,51 mg\nC,49 mg\n"


def test_empty_cell_list_changes_nothing(tabmend):
    assert json.loads(apply_cell_list(tabmend, LIST_HEADER, "--json").out)["changed_cells"] == 0
    assert Path("out.csv").read_text(encoding="utf-8") == TABLE_CSV


@pytest.mark.parametrize(
    ("entries", "expected_message"),
    [
        ("2,3,Größe,180,,,,18", 'line 3 of the table holds "171.5" in "Größe", not "180"'),
        ("2,3,seen,2024-03-26,,,,2024-03-27", 'holds "2024-03-25"'),
        ("2,5,Größe,171.5,,,,18", "row 2 is on line 3, not 5"),
        ("9,10,Größe,171.5,,,,18", 'no row "9"'),
        ("2,3,height,171.5,,,,18", 'no column "height"'),
        ("2,3,Größe,171.5,,,,check this", '"check this" is not a number'),
        ("2,3,Größe,171.5,,,,1.7 m", "not in the unit"),
        ("2,3,Größe,171.5,,,,18\n2,3,Größe,171.5,,,,19", "listed twice"),
        ("1,2,seen,2024-03-04,,,,5/6/2024", '"5/6/2024" is not an unambiguous date'),
    ],
)
def test_cell_list_with_invalid_entry_is_rejected_entirely(tabmend, entries, expected_message):
    message = apply_cell_list(tabmend, LIST_HEADER + "3,4,grade,neg,,,,pos\n" + entries + "\n").error
    assert expected_message in message
    assert "list.csv, line" in message
    assert not Path("out.csv").exists()


def test_check_lists_sentinels_that_block_other_commands_unless_declared_real(tabmend):
    table = simulate_table_with_errors().drop([3, 8]).assign(dose=np.resize([1.5, 2, 3, 4, 5], 58))
    table.loc[[10, 11], "+count"] = -999
    table.loc[[20, 21], "dose"] = -500
    table.to_csv("in.csv", index=False)
    assert "--missing" in tabmend("impute", "in.csv", "-o", "out.csv").error
    tabmend("check", "in.csv", "-o", "out.csv", "--cells", "cells.csv")
    cells = pd.read_csv("cells.csv", keep_default_na=False)
    assert sorted(zip(cells.value, cells.new_value, strict=True)) == [(-999, "(empty)")] * 3 + [(-500, "")] * 2
    tabmend("check", "in.csv", "-o", "out.csv", "--cells", "cells.csv", "--real", "-999")
    assert pd.read_csv("cells.csv").value.tolist() == [-500, -500]
