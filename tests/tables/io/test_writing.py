"""Writing tables to new files."""

import csv
import io
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from openpyxl.utils.escape import unescape

from tabmend import TabmendError, read_table, write_table
from tabmend.tables.frames import convert_to_source
from tabmend.tables.io.read import read_source
from tabmend.tables.io.write import write_source

CELLS = ["", "0", "1.50", "007", " x ", "NA", "=1+1", 'say "hi"', "a,b;c", "two\nlines", "µ€", "1e5", "TRUE", "<0.05"]


@pytest.mark.parametrize("seed", range(20))
def test_delimited_file_is_written_back_byte_for_byte(seed):
    rng = np.random.default_rng(seed)
    rows = [[f"r{index}", *rng.choice(CELLS, 4)] for index in range(rng.integers(3, 30))]
    dialect = {"delimiter": rng.choice(list(",;\t")).item(), "lineterminator": rng.choice(["\n", "\r\n"]).item()}
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([["id", " a (µm)", "b\nc", "d", "e"], *rows])
    content = text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]).item())
    Path("in.csv").write_bytes(content)
    write_source(read_source("in.csv"), "out.csv")
    assert Path("out.csv").read_bytes() == content


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.csv.gz", "t.zip", "t.xlsx", "t.parquet"])
def test_frame_is_read_back_equal_from_every_format(name):
    frame = pd.DataFrame(
        {
            "text": pd.Series(["007", "=A1", None], dtype=object),
            "number": [0.1, np.nan, 1e-30],
            "count": [1, 2, 3],
            "flag": [True, False, True],
            "date": pd.to_datetime(["2026-01-02", None, "2026-03-04"]).as_unit("us"),
        }
    )
    write_table(frame, name)
    pd.testing.assert_frame_equal(read_table(name), frame)


def test_integer_column_accepts_a_missing_value():
    source = convert_to_source(pd.DataFrame({"n": [1, 2]})).with_values({"n": pd.Series([None], index=[1])})
    assert source.columns["n"].to_texts().tolist() == ["1", ""]


def test_text_is_never_a_formula_in_a_workbook():
    write_table(pd.DataFrame({"=SUM(A1)": ["=1+1", "#N/A", "12", "bell\a"], "n": [1.5, 2, 3, 4]}), "t.xlsx")
    sheet = openpyxl.load_workbook("t.xlsx").active
    assert [cell.data_type for cell in sheet["A"]] == ["s"] * 5
    assert [cell.value for cell in sheet["B"]] == ["n", 1.5, 2, 3, 4]


def test_new_workbook_stores_special_characters_and_highlights():
    texts = ["<a> & b", " padded ", "two\r\nlines", "bell\a", "_x0041_", "µ😀", "{0}", "true"]
    numbers = [1, 1, 2, 1, None, 1e-30, -0.5, 1e20]
    write_source(convert_to_source(pd.DataFrame({"text": texts, "n": numbers})), "t.xlsx", {"n": np.array([1, 2])})
    assert read_source("t.xlsx").columns["text"].to_texts().tolist() == texts
    sheet = openpyxl.load_workbook("t.xlsx").active
    assert [unescape(cell.value) for cell in sheet["A"]][1:4] == texts[:3]
    assert [cell.value for cell in sheet["B"]] == ["n", *numbers]
    assert [cell.row for cell in sheet["B"] if cell.fill.fill_type] == [3, 4]


@pytest.mark.parametrize("exception", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_failed_write_leaves_only_the_unchanged_old_file(tmp_path, exception):
    Path("t.csv").write_text("a\n1\n")

    def generate_batches():
        yield read_source("t.csv")
        raise exception

    with pytest.raises((KeyboardInterrupt, TabmendError)):
        write_source(generate_batches(), "t.csv")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("t.csv", "a\n1\n")]
