"""Tables with one formulation per column."""

import csv
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from tabmend import TabmendError, read_table
from tabmend.tables.io.read import read_source
from tabmend.tables.options import ReadOptions

TRANSPOSED_CSV = """Ingredient,F1,F2,F3,F4,F5,F6
Drug,10,20,15,25,30,10
Mannitol,60,?,50,45,35,70
Starch,28,24,35,27,34,20
Talc,2,1,-,3,1,-
Total,100,100,100,100,100,100
"""
NAMED_CSV = TRANSPOSED_CSV.replace("F1,F2,F3,F4,F5,F6", "Control,Low,Mid,High,Top,Placebo")
LINES = TRANSPOSED_CSV.splitlines(keepends=True)
ROLES = ["Role", "API", "filler", "filler", "glidant", ""]
RESULT_LINES = """Results,,,,,,
Method,wet,dry,wet,dry,wet,dry
Hardness,4.1 ± 0.2,5.0 ± 0.1,4.4 ± 0.3,6.2 ± 0.1,3.9 ± 0.2,5.5 ± 0.4
"""
VARIANTS = {
    "default": TRANSPOSED_CSV,
    "no total": "".join(LINES[:-1]),
    "no label header": TRANSPOSED_CSV.replace("Ingredient", ""),
    "label header names the records": TRANSPOSED_CSV.replace("Ingredient", "Batch code"),
    "numbered": TRANSPOSED_CSV.replace("F", ""),
    "named": NAMED_CSV,
    "named, no label header": NAMED_CSV.replace("Ingredient", ""),
    "serial numbers": "".join(f"{index or 'S.No'},{line}" for index, line in enumerate(LINES)),
    "roles": "".join(line.replace(",", f",{role},", 1) for role, line in zip(ROLES, LINES, strict=True)),
    "sections and results": TRANSPOSED_CSV.replace("Drug", "Core,,,,,,\nDrug") + RESULT_LINES,
}


def parse_rows(text):
    return [[int(cell) if cell.isdigit() else cell or None for cell in row] for row in csv.reader(text.splitlines())]


def read_sheet_rows(path):
    return [list(row) for row in openpyxl.load_workbook(path).active.values]


def format_rows(rows):
    return [["" if cell is None else str(cell) for cell in row] for row in rows]


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_column_is_read_as_a_formulation(variant):
    Path("t.csv").write_text(VARIANTS[variant], encoding="utf-8")
    with pytest.warns(UserWarning, match="as one formulation"):
        frame = read_table("t.csv")
    assert frame.Drug.tolist() == [10, 20, 15, 25, 30, 10]
    assert frame.Talc.tolist() == [2, 1, 0, 3, 1, 0]


@pytest.mark.parametrize("variant", ["default", "roles", "sections and results"])
@pytest.mark.parametrize("input_path", ["t.csv", "t.xlsx"])
def test_output_has_the_orientation_of_the_input(tabmend, write_rows, variant, input_path):
    Path("t.csv").write_text(VARIANTS[variant], encoding="utf-8")
    write_rows(parse_rows(VARIANTS[variant]), "xlsx")
    expected = VARIANTS[variant].replace("?", "55")
    assert tabmend("impute", input_path, "-o", "out.csv").status == 0
    assert Path("out.csv").read_text(encoding="utf-8") == expected
    assert tabmend("impute", input_path, "-o", "out.xlsx").status == 0
    assert format_rows(read_sheet_rows("out.xlsx")) == list(csv.reader(expected.splitlines()))
    cells = (cell for row in openpyxl.load_workbook("out.xlsx").active for cell in row)
    assert [cell.value for cell in cells if cell.fill.fill_type] == [55]


def test_new_columns_are_written_as_rows(tabmend, write_rows):
    path = write_rows(parse_rows(TRANSPOSED_CSV), "xlsx")
    assert tabmend("split", path, "-o", "out.xlsx", "--group", "Formulation", "--similarity", "none").status == 0
    rows = read_sheet_rows("out.xlsx")
    assert rows[:6] == parse_rows(TRANSPOSED_CSV)
    assert rows[6][0] == "split"
    assert read_source("out.xlsx").get_stripped_texts("split").tolist() == rows[6][1:]


def test_typed_format_has_one_formulation_per_row(tabmend, write_rows):
    tabmend("impute", write_rows(parse_rows(TRANSPOSED_CSV), "xlsx"), "-o", "out.parquet")
    assert pd.read_parquet("out.parquet").set_index("Formulation").Mannitol["F2"] == 55


def test_oxide_analysis_is_detected_without_an_exact_total():
    Path("t.csv").write_text("Sample,basalt,dacite\nSiO2,50.1,66\nAl2O3,19,17\nFeOt,14,6.5\nCaO,12,5\nRb,9,80\n")
    assert read_source("t.csv").to_frame().SiO2.tolist() == [50.1, 66]


def test_invalid_cell_is_reported_at_its_position_in_the_file():
    Path("t.csv").write_text(TRANSPOSED_CSV.replace("27", "2T"))
    with pytest.raises(TabmendError, match='line 4, column "F4": "2T" is not a number'):
        read_source("t.csv").to_frame()


@pytest.mark.parametrize(
    "text",
    [
        "Excipient,d10,d50,d90\nMCC,20,100,250\nLactose,15,80,170\nTalc,2,9,30\n",
        "Excipient,density,pH,loss\nMCC,1.5,6,4\nLactose,1.5,5,0.5\nTalc,2.7,8,0.2\n",
        "gene,S1,S2,S3\nTP53,5,9,2\nBRCA,1,0,7\nEGFR,8,3,3\n",
        "Batch,F1,F2,F3\nB1,5,9,2\nB2,1,0,7\nB3,8,3,3\n",
        "region,Q1,Q2,Q3\nNorth,5,9,2\nSouth,1,1,7\nTotal,6,10,9\n",
        "Ingredient,mg,%\nDrug,50,25\nLactose,150,75\n",
    ],
)
def test_ordinary_table_is_transposed_only_on_request(text):
    Path("t.csv").write_text(text)
    names = text.partition("\n")[0].split(",")
    assert read_source("t.csv").column_names == names
    assert read_source("t.csv", ReadOptions(transposed=True)).get_stripped_texts("Formulation").tolist() == names[1:]


def test_suggested_option_disables_the_transposition(tabmend):
    Path("t.csv").write_text(TRANSPOSED_CSV)
    arguments = ["impute", "t.csv", "-o", "out.csv", "--method", "mean"]
    assert "--transposed no" in tabmend(*arguments).out
    assert "4 rows and 7" in tabmend(*arguments, "--transposed", "no").out
