"""Formula escaping, encodings and empty lines in delimited files."""

import csv
import gzip
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from tabmend import read_table, write_table
from tabmend.tables.io.delimited import reader
from tabmend.tables.io.read import read_source, stream_source
from tabmend.tables.io.write import write_source

FORMULAS = ["=1+1", "+A1", "-ve", "@SUM(A1)", " =1", "\t=1", "-1+2", "-5-3", "--A1", '=T("a")', "-(A1)"]
NON_FORMULAS = [
    "-",
    "+",
    "=",
    "++",
    "-/-",
    "+/+",
    "+/- KO",
    "-1.5",
    "+2",
    "-1e-3",
    "-5%",
    "-20 °C",
    "-1.5 ± 0.2",
    "a=b",
]


def read_fields(path):
    return list(csv.reader(Path(path).read_text("utf-8-sig").splitlines()))


@pytest.mark.parametrize("extension", ["xlsx", "parquet", "sav", "dta", None])
def test_only_formulas_are_escaped_and_they_read_back_unescaped(extension):
    texts = [*FORMULAS, *NON_FORMULAS]
    frame = pd.DataFrame({"mass": [index - 3.5 for index in range(len(texts))], "note": texts})
    if extension:
        write_table(frame, f"t.{extension}")
        write_source(read_source(f"t.{extension}"), "out.csv")
    else:
        write_table(frame, "out.csv")
    masses, notes = zip(*read_fields("out.csv")[1:], strict=True)
    assert list(notes) == [*(f"'{text}" for text in FORMULAS), *NON_FORMULAS]
    assert list(map(float, masses)) == frame.mass.tolist()
    assert read_table("out.csv", types={"note": "text"}).note.tolist() == [text.strip() for text in texts]
    write_source(read_source("out.csv"), "copy.csv")
    assert Path("copy.csv").read_bytes() == Path("out.csv").read_bytes()
    write_source(read_source("out.csv").with_declared_kinds(["note=text"]), "out.parquet")
    assert pd.read_parquet("out.parquet").note.tolist() == texts


def test_new_cells_and_names_are_escaped_but_untouched_csv_cells_are_not():
    Path("t.csv").write_text("mass,=result\n1.5,-ve\n2.5,\n3.5,=1+1\n")
    source = read_source("t.csv").with_values({"=result": pd.Series(["-ve"], index=[1])})
    write_source(source.with_columns(pd.DataFrame({"=result_flag": ["=result", None, "x"]})), "out.csv")
    assert Path("out.csv").read_text() == "mass,=result,'=result_flag\n1.5,-ve,'=result\n2.5,'-ve,\n3.5,=1+1,x\n"
    assert read_table("out.csv")["=result"].tolist() == ["-ve", "-ve", "=1+1"]
    source = read_source("out.csv")
    assert source.column_names == ["mass", "=result", "=result_flag"]
    write_source(source, "copy.csv")
    assert Path("copy.csv").read_bytes() == Path("out.csv").read_bytes()


def test_joined_batches_of_a_csv_file_stay_verbatim():
    text = "mass,note\n" + "".join(f"{index}.5,=A{index}\n" for index in range(25))
    Path("t.csv").write_text(text)
    write_source(stream_source("t.csv", 10), "out.csv")
    assert Path("out.csv").read_text() == text


def test_transposed_table_is_escaped_only_if_it_comes_from_a_workbook(write_rows):
    rows = [["Ingredient", "F1", "F2", "F3"], ["=API", 10, 20, 30], ["Lactose", 90, 80, 70], ["Test", "-ve", "a", "b"]]
    workbook = openpyxl.load_workbook(write_rows(rows, "xlsx"))
    workbook.active["A2"].data_type = "s"
    workbook.save("t.xlsx")
    write_rows(rows)
    for path, prefix in {"t.xlsx": "'", "t.csv": ""}.items():
        source = read_source(path)
        assert source.transposition
        write_source(source.with_columns(pd.DataFrame({"=new": ["=1", "a", "b"]})), "out.csv")
        fields = read_fields("out.csv")
        assert [fields[1][0], fields[3][1], *fields[4][:2]] == [f"{prefix}=API", f"{prefix}-ve", "'=new", "'=1"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("sample_size", range(200, 220, 2))
def test_streamed_file_keeps_its_encoding_wherever_the_sample_ends(monkeypatch, encoding, sample_size):
    monkeypatch.setattr(reader, "_STREAM_SAMPLE_BYTES", sample_size)
    note = "µ€é" if encoding == "cp1252" else "µ€😀"
    content = ("mass,note\n" + f"1.5,{note}\n" * 100).encode(encoding)
    Path("t.csv").write_bytes(content)
    write_source(stream_source("t.csv", 30), "out.csv")
    assert Path("out.csv").read_bytes() == content


READ_WITH_MEMORY_LIMIT = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
from tabmend import TabmendError, read_table
for path in sys.argv[1:]:
    try:
        print(read_table(path).to_numpy().tolist())
    except TabmendError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
def test_millions_of_empty_lines_are_skipped_or_rejected_within_1_gib(tmp_path):
    rows = b"a,b\n1,2\n3,4\n"
    expected = {}
    for index, line in enumerate([b"\n", b",\n", b"  \r\n"]):
        empty_lines = gzip.compress(line * 10**6) * 30
        (tmp_path / f"tail{index}.csv.gz").write_bytes(gzip.compress(rows) + empty_lines)
        expected[f"tail{index}.csv.gz"] = "[[1, 2], [3, 4]]"
        (tmp_path / f"inner{index}.csv.gz").write_bytes(gzip.compress(rows) + empty_lines + gzip.compress(b"5,6\n"))
        expected[f"inner{index}.csv.gz"] = f"inner{index}.csv.gz: it has more than 2,000,000 empty lines. Delete them."
    with zipfile.ZipFile(tmp_path / "tail.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("t.csv", rows + b"\n" * 30_000_000)
    expected["tail.zip"] = "[[1, 2], [3, 4]]"
    (tmp_path / "huge.csv.gz").write_bytes(gzip.compress(rows) + gzip.compress(b",\n" * 10**6) * 1000)
    expected["huge.csv.gz"] = "huge.csv.gz: it has more than 128 MiB of empty lines. Delete them."
    result = subprocess.run(
        [sys.executable, "-c", READ_WITH_MEMORY_LIMIT, *expected],
        capture_output=True,
        text=True,
        cwd=tmp_path,
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        check=False,
    )
    assert result.stdout.splitlines() == list(expected.values()), result.stderr
