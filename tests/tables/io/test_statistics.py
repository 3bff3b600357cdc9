"""SPSS, Stata and SAS files, checked with pyreadstat's own reading."""

import datetime
import struct
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

from tabmend import TabmendError, read_table, write_table
from tabmend.tables.io.read import read_source
from tabmend.tables.io.write import write_source

DAYS = [datetime.date(2026, 1, day) for day in range(1, 7)]
STORED_VALUES = {
    "smokes": [1, 2, 2, None, 9, 2],
    "pain": [0, 3, 10, 4, 5, 2],
    "mass": [60.5, 70.5, 999, 80.5, None, 70.5],
    "site": ["Ulm", "Ulm", "", "Linz", "Ulm", "Ulm"],
    "seen": DAYS,
}
LABELS = {"smokes": {1: "yes", 2: "never", 9: "refused"}, "pain": {0: "none", 10: "worst"}}


def write_trial_file(extension):
    frame = pd.DataFrame(STORED_VALUES)
    metadata = {"column_labels": {"mass": "Mass (kg)"}, "file_label": "Trial"}
    if extension == "sav":
        missing_codes = {"smokes": [9], "mass": [{"lo": 900, "hi": 999}]}
        pyreadstat.write_sav(frame, "t.sav", variable_value_labels=LABELS, missing_ranges=missing_codes, **metadata)
    else:
        frame = frame.assign(
            smokes=pd.Series([1, 2, 2, None, "a", 2]), mass=frame.mass.astype(object).replace(999, "b")
        )
        labels = LABELS | {"smokes": {1: "yes", 2: "never", "a": "refused"}}
        missing_codes = {"smokes": ["a"], "mass": ["b"]}
        pyreadstat.write_dta(
            frame, "t.dta", variable_value_labels=labels, missing_user_values=missing_codes, **metadata
        )
    return f"t.{extension}"


@pytest.mark.parametrize("extension", ["sav", "dta"])
def test_labels_are_categories_and_missing_codes_are_missing_values(extension):
    frame = read_table(write_trial_file(extension))
    assert frame.smokes.dropna().tolist() == ["yes", "never", "never", "never"]
    assert frame.smokes.cat.categories.tolist() == ["yes", "never"]
    assert frame.pain.tolist() == STORED_VALUES["pain"]
    assert frame.isna().sum().tolist() == [2, 0, 2, 1, 0]
    assert frame.seen.dt.date.tolist() == DAYS


@pytest.mark.parametrize("input_extension", ["sav", "dta"])
@pytest.mark.parametrize("output_extension", ["sav", "dta"])
def test_imputed_values_are_written_as_codes_and_the_labels_stay(tabmend, input_extension, output_extension):
    path = write_trial_file(input_extension)
    assert tabmend("impute", path, "-o", f"out.{output_extension}", "--method", "mean").status == 0
    frame, metadata = getattr(pyreadstat, f"read_{output_extension}")(f"out.{output_extension}", user_missing=True)
    assert frame.smokes.tolist() == [1, 2, 2, 2, 2, 2]
    assert frame.mass.tolist() == [60.5, 70.5, 70.5, 80.5, 70.5, 70.5]
    assert frame.site.tolist() == ["Ulm", "Ulm", "Ulm", "Linz", "Ulm", "Ulm"]
    assert pd.to_datetime(frame.seen).dt.date.tolist() == DAYS
    assert metadata.variable_value_labels["smokes"][2] == "never"
    assert metadata.variable_value_labels["pain"] == LABELS["pain"]
    assert metadata.column_names_to_labels["mass"] == "Mass (kg)"
    assert metadata.file_label == "Trial"


@pytest.mark.parametrize("extension", ["sav", "dta"])
def test_unchanged_cell_keeps_its_missing_code(tabmend, extension):
    assert tabmend("split", write_trial_file(extension), "-o", f"out.{extension}", "--group", "pain").status == 0
    read_file = getattr(pyreadstat, f"read_{extension}")
    input_frame, input_metadata = read_file(f"t.{extension}", user_missing=True)
    output_frame, output_metadata = read_file(f"out.{extension}", user_missing=True)
    pd.testing.assert_frame_equal(output_frame[list(STORED_VALUES)], input_frame)
    for attribute in ("missing_ranges", "missing_user_values", "variable_value_labels"):
        assert getattr(output_metadata, attribute) == getattr(input_metadata, attribute)


@pytest.mark.parametrize("extension", ["sav", "dta"])
def test_invalid_variable_names_are_kept_as_labels(extension):
    frame = pd.DataFrame({"mass (mg)": [1.5, None], "mass [mg]": [1, 2], "1 h": ["µ", None], "in": [True, False]})
    write_table(frame, f"t.{extension}")
    actual, metadata = getattr(pyreadstat, f"read_{extension}")(f"t.{extension}")
    assert metadata.column_labels == list(frame)
    assert actual.iloc[0].tolist() == [1.5, 1, "µ", 1]


def test_sas_transport_file_is_read():
    pyreadstat.write_xport(pd.DataFrame({"mass": [1.5, None], "site": ["Ulm", ""]}), "t.xpt")
    frame = read_table("t.xpt")
    np.testing.assert_array_equal(frame.mass, [1.5, np.nan])
    assert frame.site.tolist() == ["Ulm", None]


def test_sas_labels_come_from_the_catalog_in_the_same_directory(monkeypatch):
    """No library writes a catalog, so this mock has the structure that pyreadstat returns."""
    pyreadstat.write_xport(pd.DataFrame({"SEX": [1, 2, 1]}), "t.xpt", variable_format={"SEX": "SEXES6."})
    Path("formats.sas7bcat").touch()
    catalog = SimpleNamespace(value_labels={"SEXES.": {1.0: "male", 2.0: "female"}})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda path: (None, catalog))
    assert read_table("t.xpt")["SEX"].tolist() == ["male", "female", "male"]


@pytest.mark.parametrize("extension", ["zsav", "por"])
def test_compressed_and_portable_spss_files_are_read(extension):
    write_file = pyreadstat.write_por if extension == "por" else partial(pyreadstat.write_sav, compress=True)
    frame = pd.DataFrame({"MASS": [60.5, None, 70.25], "SITE": ["Ulm", "Linz", "Ulm"]})
    write_file(frame, f"t.{extension}")
    pd.testing.assert_frame_equal(read_table(f"t.{extension}"), frame, check_dtype=False)


def test_corrupt_file_and_missing_extra_raise_errors_that_name_the_cause(monkeypatch):
    Path("t.sav").write_text("a,b\n1,2\n")
    with pytest.raises(TabmendError, match="not a valid data set"):
        read_table("t.sav")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(TabmendError, match=r"pip install .*\[statistics]"):
        read_table("t.sav")


SECONDS = [3600.0, 90_000.0, 200_000.5, -60.0]


def write_durations(display_format):
    frame = pd.DataFrame({"ELAPSED": SECONDS, "DOSE": [1.0, None, 3.0, 5.0]})
    path = "t.xpt" if display_format.endswith(".") else "t.sav"
    write_file = pyreadstat.write_xport if path == "t.xpt" else pyreadstat.write_sav
    write_file(frame, path, variable_format={"ELAPSED": display_format})
    return path


@pytest.mark.parametrize("display_format", ["TIME10", "DTIME14", "MTIME9", "TIME8.", "HHMM5.", "MMSS7."])
def test_durations_over_24_hours_and_below_zero_are_unchanged_in_every_output_format(display_format):
    source = read_source(write_durations(display_format))
    for extension in ("sav", "dta", "csv", "parquet", "xlsx"):
        write_source(source, f"out.{extension}")
    stored, metadata = pyreadstat.read_sav("out.sav", disable_datetime_conversion=True)
    assert stored.ELAPSED.tolist() == SECONDS
    assert metadata.original_variable_types["ELAPSED"] == ("TIME12.2" if "." in display_format else display_format)
    assert pd.read_stata("out.dta").ELAPSED.tolist() == SECONDS
    assert pd.read_csv("out.csv").ELAPSED.tolist() == ["01:00:00", "25:00:00", "55:33:20.5", "-00:01:00"]
    assert pd.read_parquet("out.parquet").ELAPSED.dt.total_seconds().tolist() == SECONDS
    assert [cell.value.total_seconds() for cell in openpyxl.load_workbook("out.xlsx").active["A"][1:]] == SECONDS


def test_missing_duration_is_imputed_in_seconds(tabmend):
    frame = pd.DataFrame({"elapsed": [90_000.0, None, 100_000.0], "dose": [1.5, 2.5, 3.5]})
    pyreadstat.write_sav(frame, "t.sav", variable_format={"elapsed": "TIME10"})
    assert tabmend("impute", "t.sav", "-o", "out.csv", "--method", "mean").status == 0
    assert pd.read_csv("out.csv").elapsed.tolist() == ["25:00:00", "26:23:20", "27:46:40"]


def test_date_column_keeps_its_missing_code_unless_the_cell_changes():
    first_day = (datetime.date(2020, 1, 1) - datetime.date(1582, 10, 14)).days * 86_400.0
    frame = pd.DataFrame({"visit": [first_day, 0.0, 0.0]})
    pyreadstat.write_sav(frame, "t.sav", variable_format={"visit": "DATE11"}, missing_ranges={"visit": [0.0]})
    source = read_source("t.sav")
    assert source.to_frame().visit.tolist() == [pd.Timestamp("2020-01-01"), pd.NaT, pd.NaT]
    source = source.with_values({"visit": pd.Series(pd.to_datetime(["2020-01-03"]), index=[2])})
    write_source(source, "out.sav")
    stored, metadata = pyreadstat.read_sav("out.sav", disable_datetime_conversion=True, user_missing=True)
    assert stored.visit.tolist() == [first_day, 0, first_day + 2 * 86_400]
    assert metadata.missing_ranges == {"visit": [{"lo": 0, "hi": 0}]}
    write_source(source, "out.dta")
    assert pd.read_stata("out.dta").visit.tolist() == [pd.Timestamp("2020-01-01"), pd.NaT, pd.Timestamp("2020-01-03")]


def read_raw_stata(path):
    with pd.read_stata(path, iterator=True, convert_dates=False, convert_categoricals=False) as reader:
        frame = reader.read(convert_missing=True)
        return frame.map(str), reader._dtyplist, reader._fmtlist, reader.value_labels(), reader.variable_labels()


def write_typed_stata():
    """Write each storage type, with `.b` in the last row of the numeric columns."""
    dates = pd.to_datetime(["2020-01-01", "1955-06-01", "2021-03-01"])
    frame = pd.DataFrame({dtype: np.array([1, 2, 77], dtype) for dtype in ("int8", "int16", "int32")})
    frame = frame.assign(float32=np.float32([0.1, 0.2, 77]), float64=[0.1, 0.2, 77], note=["x" * 3000, "µ", ""])
    frame = frame.assign(tm=dates, tq=dates, td=dates, tc=dates + pd.Timedelta("1.234s"))
    frame.to_stata(
        "t.dta",
        version=118,
        byteorder="little",
        write_index=False,
        convert_dates={name: name for name in ("tm", "tq", "td", "tc")},
        variable_labels={"int8": "Größe"},
        value_labels={"int16": {1: "low", 2_147_483_623: "refused"}},
    )
    content = Path("t.dta").read_bytes()
    missing_values = struct.pack("<bhiIQ", 103, 32_743, 2_147_483_623, 0x7F001000, 0x7FE0020000000000)
    Path("t.dta").write_bytes(content.replace(struct.pack("<bhifd", *[77] * 5), missing_values))


def test_stata_output_is_release_118_with_the_types_formats_labels_and_missing_values_of_the_input():
    write_typed_stata()
    write_source(read_source("t.dta"), "out.dta")
    assert b"<release>118</release>" in Path("out.dta").read_bytes()[:60]
    actual = read_raw_stata("out.dta")
    expected = read_raw_stata("t.dta")
    assert expected[0].iloc[2, :5].tolist() == [".b"] * 5
    pd.testing.assert_frame_equal(actual[0], expected[0])
    assert actual[1:] == expected[1:]
    pd.testing.assert_frame_equal(*(pyreadstat.read_dta(path, user_missing=True)[0] for path in ("out.dta", "t.dta")))


@pytest.mark.parametrize(
    ("value", "expected_type"), [(100, "int8"), (101, "int16"), (40_000, "int32"), (1.1, "double")]
)
def test_stata_storage_type_is_widened_only_as_far_as_an_imputed_value_needs(value, expected_type):
    write_typed_stata()
    write_source(read_source("t.dta").with_values({"int8": pd.Series([value], index=[0])}), "out.dta")
    stored, metadata = pyreadstat.read_dta("out.dta", user_missing=True)
    assert stored["int8"].tolist() == [value, 2, "b"]
    assert metadata.readstat_variable_types["int8"] == expected_type


def test_stata_variable_names_that_pandas_reserves_are_unchanged():
    write_table(pd.DataFrame({"case": [1, 2], "class": ["a", "b"]}), "t.dta")
    assert list(pd.read_stata("t.dta")) == ["case", "class"]


@pytest.mark.parametrize("extension", ["sav", "dta"])
def test_cleared_cells_of_every_type_are_written_as_missing(extension):
    source = read_source(write_trial_file(extension))
    write_source(source.with_values(dict.fromkeys(STORED_VALUES, pd.Series([None], index=[0]))), f"out.{extension}")
    frame = read_table(f"out.{extension}")
    assert frame.iloc[0].isna().all()
    assert frame.iloc[1].tolist() == ["never", 3, 70.5, "Ulm", pd.Timestamp(DAYS[1])]


@pytest.mark.parametrize("output_path", ["out.sav", "out.dta"])
def test_new_level_without_a_code_raises_instead_of_being_written_as_missing(output_path):
    source = read_source(write_trial_file("sav")).with_values({"smokes": pd.Series(["former"], index=[3])})
    with pytest.raises(TabmendError, match=r'line 4, column "smokes": "former" has no code.*"yes", "never"'):
        write_source(source, output_path)
    assert not Path(output_path).exists()
