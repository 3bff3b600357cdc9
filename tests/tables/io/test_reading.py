"""Files in the variants that programs save, ambiguous files, and corrupt files."""

import csv
import gzip
import io
import zipfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from tabmend import TabmendError, read_table
from tabmend.tables.io import streams
from tabmend.tables.io.delimited import body
from tabmend.tables.io.read import read_source, stream_source
from tabmend.tables.options import ReadOptions

CLEAN_CSV = (
    "id,size (µm),grade,made,fraction\n"
    "007,1250.5,None,2026-03-14,12.5\n"
    "008,,B,2026-04-02,50.0\n"
    "009,-0.25,B,2026-12-25,\n"
    "010,3.0,Café,,7.5\n"
)
GERMAN_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")
EXPECTED = pd.DataFrame(
    {
        "id": pd.Series(["007", "008", "009", "010"], dtype=object),
        "size (µm)": [1250.5, np.nan, -0.25, 3.0],
        "grade": pd.Series(["None", "B", "B", "Café"], dtype=object),
        "made": pd.to_datetime(["2026-03-14", "2026-04-02", "2026-12-25", None]).as_unit("us"),
        "fraction": [12.5, 50.0, np.nan, 7.5],
    }
)


def reformat_dates(date_format):
    text = CLEAN_CSV
    for date in EXPECTED.made.dropna():
        text = text.replace(f"{date:%Y-%m-%d}", f'"{date.strftime(date_format)}"')
    return text


def create_zip(text):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("inner/table.csv", text)
    return buffer.getvalue()


def write_file(content, name="t.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


MISSING_MARKERS = ("NA", "n/a", "NaN", "?", "#N/A", "-")
DATE_FORMATS = ("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y")
TOTAL_LINE = "Total,1253.25,,,70\n"
VARIANTS = {
    "clean": CLEAN_CSV,
    "tabs": CLEAN_CSV.replace(",", "\t"),
    "decimal commas": GERMAN_CSV,
    "thousands points": GERMAN_CSV.replace("1250,5", "1.250,5"),
    "thousands commas": CLEAN_CSV.replace("1250.5", '"1,250.5"'),
    "sep line": "sep=;\n" + GERMAN_CSV,
    "bom": CLEAN_CSV.encode("utf-8-sig"),
    "utf-16": CLEAN_CSV.encode("utf-16"),
    "windows": CLEAN_CSV.replace("\n", "\r\n").encode("cp1252"),
    "carriage returns": CLEAN_CSV.replace("\n", "\r"),
    "titles": 'Batch record, "March"\nExported by:,QA\n\n' + CLEAN_CSV,
    "padded title": "Batch record,,,,\n,,,,\n" + CLEAN_CSV,
    "empty rows": CLEAN_CSV.replace("009", "\n,,,,\n009") + ",,,,\n\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN_CSV.splitlines()),
    "short rows": CLEAN_CSV.replace("25,\n", "25\n"),
    "total row": CLEAN_CSV + TOTAL_LINE,
    "footnotes": CLEAN_CSV + TOTAL_LINE + "\nAll sizes were measured by sieving\n* after drying\nSource: QA,,,,\n",
    "multiline header": CLEAN_CSV.replace("size (µm)", '"size\n(µm) "'),
    "spaces": CLEAN_CSV.replace(",", " , "),
    "percent": CLEAN_CSV.replace("12.5", "12.5%").replace("50.0\n", "50 %\n"),
    "minus sign": CLEAN_CSV.replace("-0.25", "−0.25"),
    **{f"missing {marker}": CLEAN_CSV.replace("008,", f"008,{marker}") for marker in MISSING_MARKERS},
    **{date_format: reformat_dates(date_format) for date_format in DATE_FORMATS},
}
VARIANTS_WITH_SKIPPED_ROWS = ("empty rows", "total row", "footnotes")


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_is_read_like_the_clean_file(variant):
    with pytest.warns(UserWarning, match=r": line \d") if variant in VARIANTS_WITH_SKIPPED_ROWS else nullcontext():
        pd.testing.assert_frame_equal(read_table(write_file(VARIANTS[variant])), EXPECTED)


def test_compressed_files_parquet_and_standard_input_are_read(monkeypatch):
    write_file(gzip.compress(CLEAN_CSV.encode()), "t.CSV.GZ")
    write_file(create_zip(CLEAN_CSV), "t.zip")
    EXPECTED.to_parquet("t.parquet")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(GERMAN_CSV.encode())))
    for path in ("t.CSV.GZ", "t.zip", "t.parquet", "-"):
        pd.testing.assert_frame_equal(read_table(path), EXPECTED)


def test_workbook_with_title_percent_format_and_error_cells_is_read_like_the_clean_file(write_rows):
    records = EXPECTED.astype(object).where(EXPECTED.notna(), None).to_numpy().tolist()
    path = write_rows([["Batch record"], [], list(EXPECTED), *records], "xlsx")
    workbook = openpyxl.load_workbook(path)
    sheet = workbook.active
    workbook.create_sheet("Notes", 0).append(["Read me"])
    workbook.save(path)
    pd.testing.assert_frame_equal(read_table(path), EXPECTED)
    sheet["E4"] = 0.125
    sheet["E4"].number_format = "0.0%"
    sheet["B5"] = "#N/A"
    workbook.save(path)
    pd.testing.assert_frame_equal(read_table(path), EXPECTED)
    sheet["B5"] = "#DIV/0!"
    workbook.save(path)
    with pytest.raises(TabmendError, match=r'line 5, column "size \(µm\)": "#DIV/0!" is not a number'):
        read_table(path)


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        ("a;b\nx;1.250\ny;2.500\n", "line 2.*decimal=','", {"decimal": ","}, 1250),
        ('a,b\nx,"1,250"\ny,7\n', r"line 2.*decimal='\.'", {"decimal": "."}, 1250),
        ("a,b\nx,03/04/2026\ny,05/04/2026\n", "line 2.*dates='dmy'", {"dates": "dmy"}, pd.Timestamp("2026-04-03")),
        ("a,a\n1,2\n3,4\n", "columns 1 and 2.*number_repeats=True", {"number_repeats": True}, 2),
        ("1.5,2\n3,4\n", "header_row=0", {"header_row": 0}, 2),
        ('a,b\n"x\ny",1\nz,2\nw,oops\n', 'line 5, column "b": "oops"', {"missing": ["oops"]}, 1),
        ("a,b\nx,1\ny,2\nz,3+\n", "types=", {"type": ["B=category"]}, "1"),
    ],
)
def test_ambiguity_error_names_the_option_that_resolves_it(text, message, options, expected):
    with pytest.raises(TabmendError, match=message):
        read_table(write_file(text))
    assert read_table("t.csv", **options).iloc[0, 1] == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "a,b\n", "no rows below the header"),
        ("t.csv", "a,b\n1,2\n3,4\n5,6,7\n8,9\n", "t.csv, line 4: more cells"),
        ("t.csv", "a,b\n" + "1,2\n" * 500 + "5,6,7\n", "t.csv, line 502: more cells"),
        ("t.csv", "a,b\n" + "1,2\n" * 500 + "5,6\x007\n", "t.csv: it contains NUL bytes"),
        ("t.csv", 'a,b\n1,"2\n3,4\n', "never closed"),
        ("t.csv", "a,b\n" + "1,2\n" * 500 + "1," + "x" * 1_000_001, "more than 1,000,000 characters"),
        ("t.csv", ",".join(map("c{}".format, range(100_001))) + "\n" + "1," * 100_000, "more than 100,000 columns"),
        ("t.csv.gz", gzip.compress(CLEAN_CSV.encode(), mtime=0)[:-20], "cannot be read"),
        ("t.xlsx", CLEAN_CSV, "not a valid workbook"),
        ("t.parquet", CLEAN_CSV, "not a valid Parquet file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_corrupt_file_raises_an_error_that_names_the_cause(name, content, message):
    with pytest.raises(TabmendError, match=message):
        read_table(write_file(content, name))


def test_file_above_the_decompressed_size_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(streams, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(TabmendError, match="when decompressed"):
        read_table(write_file(gzip.compress(b"a,b\n" + b"1,2\n" * 1000), "t.csv.gz"))


def test_single_column_of_smiles_elements_or_codes_is_text():
    assert read_table(write_file("smiles\nCCO\nc1ccccc1\n")).smiles.tolist() == ["CCO", "c1ccccc1"]
    assert read_table(write_file("metal\nNa\nK\nNA\n")).metal.tolist() == ["Na", "K", None]
    codes = ["V57", "E909", "V45", *["250.01"] * 30]
    assert read_table(write_file("diagnosis\n" + "\n".join(codes))).diagnosis.tolist() == codes


def test_empty_line_in_a_single_column_is_a_missing_value():
    np.testing.assert_array_equal(read_table(write_file("mass\n1.5\n\n2.5\n\n")).mass, [1.5, np.nan, 2.5])


@pytest.mark.parametrize("text", ["batch no\nBatch 1\nBatch 2\n", "drug name\nsodium chloride\ncitric acid\n"])
def test_space_in_a_single_column_is_not_a_separator(text):
    assert read_table(write_file(text)).iloc[:, 0].tolist() == text.splitlines()[1:]


@pytest.mark.parametrize(
    "text",
    [
        '"lot" "mass" "force"\n"L 1" 1.5 NA\n"L 2" 2.5 7\n',
        "lot   mass  force\n L1   1.5   NA\n L2   2.5   7\n",
        '"mass" "force"\n"1" 1.5 NA\n"2" 2.5 7\n',
        "mass\tforce\nL1\t1.5\tNA\nL2\t2.5\t7\n",
        "# lot,mass,force\n1,1.5,\n2,2.5,7\n",
    ],
)
def test_text_from_r_and_numpy_is_read_and_written(tabmend, text):
    tabmend("impute", write_file(text, "t.txt"), "-o", "out.txt", "--method", "mean")
    assert read_table("out.txt")[["mass", "force"]].to_numpy().tolist() == [[1.5, 7], [2.5, 7]]


@pytest.mark.parametrize("cell", ["−8.5", "±±±", "Å", "≤µ≥", "coding: cp1252 é"])
def test_utf_8_is_never_decoded_as_windows_1252(cell):
    lines = [f"B{index:03},2026-01-05,Coarse,{index}.5,{cell if index % 2 else 'x'},no\n" for index in range(40)]
    source = read_source(write_file("id,made,grade,mass,note,coated\n" + "".join(lines)))
    assert source.text_format.encoding == "utf_8"
    assert source.columns["note"].to_texts()[1] == cell


def test_assumed_encoding_is_reported_and_can_be_overridden():
    (note,) = read_source(write_file("Масса,b\n1,2\n".encode("cp1251"))).notes
    assert "Windows-1252" in note
    assert "pass encoding" in note
    assert read_source("t.csv", ReadOptions(encoding="cp1251")).column_names == ["Масса", "b"]


@pytest.mark.parametrize("negative_format", ["({})", "{}-"])
def test_accounting_negatives_raise_instead_of_making_a_text_column(negative_format):
    cells = [negative_format.format(index + 0.5) if index % 2 else str(index + 0.5) for index in range(20)]
    with pytest.raises(TabmendError, match=r'line 3, column "t": .* is not a number'):
        read_table(write_file("t\n" + "\n".join(cells)))


def test_zeros_are_a_category_among_names_but_numbers_among_excel_errors():
    assert read_table(write_file("polymer\n" + "0\n" * 30 + "NaCMC\nK4M\n")).polymer.iloc[-1] == "K4M"
    with pytest.raises(TabmendError, match="not a number"):
        read_table(write_file("polymer\n" + "0\n" * 30 + "#REF!\n#DIV/0!\n"))


def test_batches_concatenate_to_the_whole_file():
    lines = [f'"x\n{index}";{index}{",5" if index < 5 else ""}\n' for index in range(25)]
    source = read_source(write_file("Title\na;b\n" + "".join(lines)))
    batches = list(stream_source("t.csv", 10))
    assert source.line_numbers.tolist() == list(range(3, 53, 2))
    assert np.concatenate([batch.line_numbers for batch in batches]).tolist() == source.line_numbers.tolist()
    assert pd.concat([batch.to_frame() for batch in batches]).b.tolist() == source.to_frame().b.tolist()


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("batch_size", [None, 100])
def test_cells_across_chunk_boundaries_are_read_completely(monkeypatch, seed, batch_size):
    monkeypatch.setattr(body, "_CHUNK_LENGTH", 64)
    rng = np.random.default_rng(seed)
    characters = list('1aµ€,"\n' if seed % 2 else "1aµ€")
    rows = [["r", *map(str, rng.integers(10 ** (1 + seed // 2), size=5))] for _ in range(600)]
    for row_index in rng.integers(70, 600, 8):
        rows[row_index][rng.integers(1, 5)] = "".join(rng.choice(characters, rng.integers(2, 10)))
    with Path("t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([list("abcdef"), *rows])
    batches = stream_source("t.csv", batch_size, ReadOptions(decimal="."))
    texts = [np.column_stack([cells.to_texts() for cells in batch.columns.values()]) for batch in batches]
    assert np.vstack(texts).tolist() == rows


def test_error_in_a_later_chunk_names_its_line(monkeypatch):
    monkeypatch.setattr(body, "_CHUNK_LENGTH", 64)
    with pytest.raises(TabmendError, match="line 903: more cells"):
        read_table(write_file("Title\na,b\n" + "1,2\n" * 900 + "5,6,7\n"))


@pytest.mark.filterwarnings(r"ignore:.* line \d")
def test_mutated_file_returns_a_table_or_raises_tabmend_error(write_rows):
    rng = np.random.default_rng(0)
    original_contents = {
        "t.csv": CLEAN_CSV.encode(),
        "t.zip": create_zip(GERMAN_CSV),
        "t.xlsx": write_rows([["a", "b"], [1, 2]], "xlsx").read_bytes(),
    }
    result_types = set()
    for name, original_content in original_contents.items():
        for _ in range(150):
            content = bytearray(original_content)
            for index in rng.integers(len(content), size=3):
                content[index] = rng.choice([*b'",;\n\0.\r', rng.integers(256)])
            try:
                result_types.add(type(read_table(write_file(bytes(content), name))))
            except TabmendError as error:
                result_types.add(type(error))
    assert result_types == {pd.DataFrame, TabmendError}
