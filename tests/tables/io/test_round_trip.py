"""In each format, the cells that a command does not change keep their value and their type."""

import datetime
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xlsxwriter
from openpyxl.utils.datetime import MAC_EPOCH
from pyarrow import parquet

from tabmend import Imputer, read_table, write_table
from tabmend.tables.io.read import read_source
from tabmend.tables.io.write import write_source

ROW_COUNT = 40
MISSING_COUNT = 4  # per column
UNIMPUTED_COLUMNS = ["time", "list"]
BATCH_HEADER = ["lot", "mass", "fraction", "made", "grade", "double"]


def create_arrow_table(seed):
    """Return one column of each type, each with its own missing cells."""
    rng = np.random.default_rng(seed)
    nanoseconds = 1_700_000_000 * 10**9 + rng.integers(10**15, size=ROW_COUNT)
    columns = {
        "zoned": pa.array(nanoseconds, pa.timestamp("ns", "Asia/Kolkata")),
        "subsecond": pa.array(1_700_000_000_000 + 100 * np.arange(ROW_COUNT), pa.timestamp("ms")),
        "early date": pa.array(rng.integers(-60_000, -20_000, ROW_COUNT, dtype=np.int32), pa.date32()),
        "price": pa.array(
            [Decimal(int(digits)).scaleb(-3) for digits in rng.integers(10**6, size=ROW_COUNT)], pa.decimal128(12, 3)
        ),
        "single": pa.array(rng.normal(size=ROW_COUNT).astype(np.float32)),
        "double": pa.array(rng.normal(size=ROW_COUNT)),
        "long": pa.array(2**60 + rng.integers(10**9, size=ROW_COUNT)),
        "small": pa.array(rng.integers(100, size=ROW_COUNT, dtype=np.int8)),
        "flag": pa.array(rng.random(ROW_COUNT) < 0.5),
        "country": pa.array(rng.choice(["NA", "ZA", "BW"], ROW_COUNT)),
        "grade": pa.array(rng.choice(["low", "high"], ROW_COUNT)).dictionary_encode(),
        "code": pa.array(rng.choice(["038.9", "250.10", "2E3"], ROW_COUNT)),
        "time": pa.array(rng.integers(86_400 * 10**6, size=ROW_COUNT), pa.time64("us")),
        "list": pa.array([[index] for index in range(ROW_COUNT)]),
    }
    for name, array in columns.items():
        missing_mask = rng.permutation(ROW_COUNT) < MISSING_COUNT
        columns[name] = array.take(pa.array(np.arange(ROW_COUNT), mask=missing_mask))
    return pa.table(columns)


def create_pandas_frame(seed):
    nullable_dtypes = {pa.int64(): pd.Int64Dtype(), pa.int8(): pd.Int8Dtype(), pa.bool_(): pd.BooleanDtype()}
    return create_arrow_table(seed).drop_columns(UNIMPUTED_COLUMNS).to_pandas(types_mapper=nullable_dtypes.get)


def assert_only_missing_cells_changed(original, imputed):
    assert imputed.schema.equals(original.schema)
    for name in original.column_names:
        observed_mask = original[name].is_valid()
        assert imputed[name].filter(observed_mask).to_pylist() == original[name].filter(observed_mask).to_pylist(), name
        assert imputed[name].null_count == (MISSING_COUNT if name in UNIMPUTED_COLUMNS else 0), name


@pytest.mark.parametrize("seed", range(3))
def test_parquet_file_keeps_types_values_and_metadata(tabmend, seed):
    parquet.write_table(create_arrow_table(seed).replace_schema_metadata({"made by": "the lab"}), "in.parquet")
    assert tabmend("impute", "in.parquet", "-o", "out.parquet", "--method", "mean").status == 0
    imputed = parquet.read_table("out.parquet")
    assert_only_missing_cells_changed(parquet.read_table("in.parquet"), imputed)
    assert imputed.schema.metadata == {b"made by": b"the lab"}


@pytest.mark.parametrize("seed", range(3))
def test_polars_frame_keeps_types_and_values(seed):
    frame = pl.from_arrow(create_arrow_table(seed))
    imputed = Imputer("mean").fit_transform(frame)
    assert imputed.schema == frame.schema
    assert_only_missing_cells_changed(frame.to_arrow(), imputed.to_arrow())


@pytest.mark.parametrize("seed", range(3))
def test_pandas_frame_keeps_dtypes_and_values_and_is_not_mutated(seed):
    frame = create_pandas_frame(seed).set_axis(np.arange(ROW_COUNT)[::-1])
    imputed = Imputer("mean").fit_transform(frame)
    assert imputed.notna().all(axis=None)
    assert imputed.dtypes.equals(frame.dtypes)
    for name, values in frame.items():
        pd.testing.assert_series_equal(imputed[name][values.notna()], values.dropna(), check_exact=True)
    pd.testing.assert_frame_equal(frame, create_pandas_frame(seed).set_axis(frame.index))


def test_frame_is_read_back_equal_from_parquet():
    frame = create_pandas_frame(0)
    write_table(frame, "t.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("t.parquet"), frame, check_exact=True)
    names = ["zoned", "single", "long", "grade", "price"]
    pd.testing.assert_frame_equal(read_table("t.parquet")[names], frame[names], check_exact=True)


@pytest.mark.parametrize("extension", ["csv", "xlsx"])
def test_values_are_preserved_in_a_format_that_lacks_their_type(extension):
    frame = create_pandas_frame(0)
    write_table(frame, f"t.{extension}")
    actual = read_table(f"t.{extension}")
    assert actual["zoned"].tolist() == frame["zoned"].dt.tz_convert(None).tolist()
    for name in ("subsecond", "double", "code"):
        assert actual[name].dropna().tolist() == frame[name].dropna().tolist()
    assert actual["early date"].dropna().dt.date.tolist() == frame["early date"].dropna().tolist()
    assert actual["long"].dropna().tolist() == [str(number) for number in frame["long"].dropna()]


def test_stored_index_is_preserved_and_is_not_a_feature(tabmend):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"noise": rng.normal(size=60), "y": np.arange(60) // 30}, index=np.arange(60) ** 2)
    frame.to_parquet("in.parquet")
    result = tabmend("train", "in.parquet", "--target", "y", "-o", "m", "--epochs", "1", "--members", "1")
    assert "1 numeric and 0 categorical" in result.out
    pd.testing.assert_frame_equal(read_table("in.parquet"), frame)
    tabmend("impute", "in.parquet", "-o", "out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), frame)


def test_codes_that_resemble_numbers_stay_text(tabmend):
    Path("in.csv").write_text("icd,well,mass\n038.9,1E2,1.5\n250.10,2E3,\n401.9,1E4,2.5\n")
    expected = [["038.9", "1E2", 1.5], ["250.10", "2E3", 2], ["401.9", "1E4", 2.5]]
    tabmend("impute", "in.csv", "-o", "out.xlsx", "--method", "mean")
    assert pd.read_excel("out.xlsx", dtype=object, engine="openpyxl").to_numpy().tolist() == expected
    tabmend("impute", "in.csv", "-o", "out.parquet", "--method", "mean")
    assert pd.read_parquet("out.parquet").to_numpy().tolist() == expected


def write_batch_workbook(seed, **options):
    """Write in.xlsx with a title, formats, formulas, a comment and a chart. Return the missing cells' addresses."""
    rng = np.random.default_rng(seed)
    missing_addresses = set()
    with xlsxwriter.Workbook("in.xlsx", options) as workbook:
        sheet = workbook.add_worksheet("Batches")
        key_sheet = workbook.add_worksheet("Key")
        formats = {
            "C": workbook.add_format({"num_format": "0.0%", "bold": True}),
            "D": workbook.add_format({"num_format": "d.m.yyyy"}),
        }
        key_sheet.write("A1", "Read me")
        sheet.merge_range("A1:C1", "Batch record", workbook.add_format({"italic": True}))
        sheet.write_row("A3", BATCH_HEADER)
        for row in range(4, 34):
            values = {
                "B": float(rng.normal(250, 5)),
                "C": rng.random(),
                "D": datetime.date(2026, 1, 1) + datetime.timedelta(row),
                "E": rng.choice(["=A", "B"]),
            }
            sheet.write_string(f"A{row}", f"{row:03}.9")
            sheet.write_formula(f"F{row}", f"=2*B{row}", None, 2 * values["B"])
            for letter, value in values.items():
                if rng.random() < 0.12:
                    missing_addresses.add(f"{letter}{row}")
                elif letter == "E":
                    sheet.write_string(f"E{row}", value)
                else:
                    sheet.write(f"{letter}{row}", value, formats.get(letter))
        sheet.write_comment("A4", "weighed twice")
        key_sheet.write_url("A2", "https://example.org/")
        chart = workbook.add_chart({"type": "line"})
        chart.add_series({"values": "=Batches!$B$4:$B$33"})
        key_sheet.insert_chart("C3", chart)
    return missing_addresses


@pytest.mark.parametrize(("seed", "options"), [(0, {}), (1, {}), (2, {"date_1904": True})])
def test_patched_workbook_differs_only_in_its_highlighted_imputed_cells(tabmend, seed, options):
    missing_addresses = write_batch_workbook(seed, **options)
    assert tabmend("impute", "in.xlsx", "-o", "out.xlsx", "--method", "mean").status == 0
    with zipfile.ZipFile("in.xlsx") as input_archive, zipfile.ZipFile("out.xlsx") as output_archive:
        part_names = input_archive.namelist()
        assert output_archive.namelist() == part_names
        changed_parts = {name for name in part_names if input_archive.read(name) != output_archive.read(name)}
    assert changed_parts <= {"xl/worksheets/sheet1.xml", "xl/styles.xml", "xl/workbook.xml"}
    for data_only in (False, True):
        input_sheet = openpyxl.load_workbook("in.xlsx", data_only=data_only)["Batches"]
        output_sheet = openpyxl.load_workbook("out.xlsx", data_only=data_only)["Batches"]
        assert output_sheet.merged_cells.ranges == input_sheet.merged_cells.ranges
        input_cells = [cell for row in input_sheet for cell in row if cell.coordinate not in missing_addresses]
        for input_cell in input_cells:
            output_cell = output_sheet[input_cell.coordinate]
            mass_address = f"B{input_cell.row}"
            if data_only and input_cell.coordinate.startswith("F") and mass_address in missing_addresses:
                assert output_cell.value == pytest.approx(2 * output_sheet[mass_address].value)
                continue
            for attribute in ("value", "data_type", "style_id", "comment"):
                assert getattr(output_cell, attribute) == getattr(input_cell, attribute)
    assert {cell.coordinate for row in output_sheet for cell in row if cell.fill.fill_type} == missing_addresses
    assert {cell.number_format for cell in output_sheet["C"][3:]} == {"0.0%"}
    assert {cell.number_format for cell in output_sheet["D"][3:]} == {"d.m.yyyy"}
    observed_fractions = [cell.value for cell in input_sheet["C"][3:] if cell.value]
    assert np.mean([cell.value for cell in output_sheet["C"][3:]]) == pytest.approx(np.mean(observed_fractions))
    assert {cell.value.year for cell in output_sheet["D"][3:]} == {2026}
    assert {(cell.value, cell.data_type) for cell in output_sheet["E"][3:]} == {("=A", "s"), ("B", "s")}


@pytest.mark.parametrize("options", [["-o", "out.xlsx"], ["-o", "out.xlsx", "--bare"], ["-o", "out.csv"]], ids=str)
def test_dates_of_a_1904_workbook_are_unchanged_and_imputed_in_its_epoch(tabmend, options):
    dates = [datetime.datetime(2026, 1, day) for day in (10, 20, 30)]
    with xlsxwriter.Workbook("in.xlsx", {"date_1904": True, "default_date_format": "yyyy-mm-dd"}) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column("A1", ["lot", "L1", "L2", "L3"])
        sheet.write_column("B1", ["made", dates[0], None, dates[2]])
    assert tabmend("impute", "in.xlsx", "--method", "mean", *options).status == 0
    assert read_table(options[1]).made.tolist() == dates
    if options[1] == "out.xlsx":
        output_workbook = openpyxl.load_workbook("out.xlsx")
        assert (output_workbook.epoch == MAC_EPOCH) == ("--bare" not in options)
        assert [cell.value for cell in output_workbook.active["B"][1:]] == dates


def test_bare_option_writes_only_the_table(tabmend):
    write_batch_workbook(0)
    tabmend("impute", "in.xlsx", "-o", "out.xlsx", "--method", "mean", "--bare")
    frames = pd.read_excel("out.xlsx", sheet_name=None, engine="openpyxl")
    assert {name: list(frame) for name, frame in frames.items()} == {"table": BATCH_HEADER}


def test_new_columns_are_written_to_the_right_of_the_table(tabmend):
    write_batch_workbook(0)
    tabmend("split", "in.xlsx", "-o", "out.xlsx", "--group", "lot")
    sheet = openpyxl.load_workbook("out.xlsx")["Batches"]
    assert [sheet[address].value for address in ("A1", "G3", "H3")] == ["Batch record", "split", "cluster"]
    assert {cell.value for cell in sheet["G"][3:]} == {"train", "val", "test"}


def test_shared_formula_with_a_missing_result_is_kept(tabmend, write_rows, replace_in_workbook):
    path = write_rows([("a", "b"), (1, "x"), (2, "x"), (3, "x")], "xlsx")
    anchor_cell = '<c r="B2" t="e"><f t="shared" ref="B2:B4" si="0">IF(A2=1,NA(),A2)</f><v>#N/A</v></c>'
    replace_in_workbook(path, '<c r="B2".*?</c>', anchor_cell)
    for row in (3, 4):
        replace_in_workbook(path, f'<c r="B{row}".*?</c>', f'<c r="B{row}"><f t="shared" si="0"/><v>{row - 1}</v></c>')
    tabmend("impute", path, "-o", "out.xlsx", "--method", "mean", "--type", "b=number")
    column = [cell.value for cell in openpyxl.load_workbook("out.xlsx").active["B"]]
    assert column == ["b", "=IF(A2=1,NA(),A2)", "=IF(A3=1,NA(),A3)", "=IF(A4=1,NA(),A4)"]


def test_mixed_column_keeps_the_type_of_each_cell(write_rows):
    rows = [("lot", "time"), (12, datetime.time(9, 30)), ("A7", datetime.time(10)), ("007", "later"), (1.5, None)]
    write_source(read_source(write_rows([*rows, ("B2", None), ("C3", None)], "xlsx")), "out.xlsx")
    assert list(openpyxl.load_workbook("out.xlsx").active.values)[:5] == rows
