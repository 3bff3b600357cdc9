"""Parsing single cells: units, uncertainties, missing-value markers, sentinels, codes and citations."""

import re
import shlex

import numpy as np
import openpyxl
import pandas as pd
import pytest

from tabmend import Imputer, TabmendError, read_table
from tabmend.tables.frames import convert_to_source
from tabmend.tables.io.read import read_source
from tabmend.tables.kinds import PASSTHROUGH_KINDS
from tabmend.tables.options import ReadOptions
from tabmend.tables.schema import Schema
from tabmend.tables.sentinels import find_sentinels

MEASUREMENTS = np.random.default_rng(0).normal(20, 3, 30).round(1).tolist()
UNCERTAINTY_TEMPLATES = ["{} ± 0.1", "{}±0.1", "{} +/- 0.1", "{}+-0.1", "{} (0.1)", "{} ± 0.1ab", "{} ± 0.1 (n=3)"]
UNIT_TEMPLATES = ["{} mg", "{}mg", "{} mg/mL", "{} µm", "{} °C", "{} g/cm³", "{} % w/w"]
OTHER_TEMPLATES = ["{} ± 0.1 kP", "({} ± 0.1) mg", "{} mg ± 2%", "{}*", "~{}"]


def write_column(directory, texts, separator=","):
    """Write a CSV file with an id column and `texts` as the column x, and return its path."""
    path = directory / "table.csv"
    table = pd.DataFrame({"lot": [f"L{index}" for index in range(len(texts))], "x": texts})
    table.to_csv(path, index=False, sep=separator)
    return path


@pytest.mark.parametrize("template", [*UNCERTAINTY_TEMPLATES, *UNIT_TEMPLATES, *OTHER_TEMPLATES])
@pytest.mark.parametrize("decimal", ".,")
def test_number_with_uncertainty_or_unit_is_read_as_number(tmp_path, template, decimal):
    texts = [template.format(number).replace(".", decimal) for number in (6.5, 7.25, -1.5)]
    path = write_column(tmp_path, [*texts, None], ";")
    np.testing.assert_array_equal(read_table(path).x, [6.5, 7.25, -1.5, np.nan])


@pytest.mark.parametrize(
    "labels",
    [
        ["1st", "2nd", "3rd"],
        ["1a", "1b", "1d", "2a"],
        ["5K", "10K", "4M"],
        ["18-25 years", "26-35 years"],
        ["3T3", "4T1"],
    ],
)
def test_labels_that_start_with_digit_stay_text(tmp_path, labels):
    assert read_table(write_column(tmp_path, labels)).x.tolist() == labels


@pytest.mark.parametrize(
    ("texts", "imputed_text"), [(["6 ± 0.1", "8 ± 0.2"], "7"), (["6 mg", "8 mg"], "7 mg"), (["6mg", "8"], "7")]
)
def test_measurement_text_is_preserved_in_every_format(tabmend, tmp_path, texts, imputed_text):
    expected = [*texts, imputed_text]
    for extension in ("csv", "xlsx", "parquet"):
        tabmend("impute", write_column(tmp_path, [*texts, None]), "-o", f"out.{extension}", "--method", "mean")
        assert read_source(f"out.{extension}").get_stripped_texts("x").tolist() == expected
    pd.DataFrame({"lot": list("abc"), "x": [*texts, None]}).to_excel("in.xlsx", index=False)
    tabmend("impute", "in.xlsx", "-o", "patched.xlsx", "--method", "mean")
    assert [str(cell.value) for cell in openpyxl.load_workbook("patched.xlsx").active["B"][1:]] == expected
    assert Imputer("mean").fit_transform(pd.DataFrame({"x": [*texts, None]})).x.tolist() == expected


def test_unit_aliases_are_accepted_on_numbers_and_bounds(tmp_path):
    assert read_table(write_column(tmp_path, ["1 day", "2 days", "3 d"])).x.tolist() == [1, 2, 3]
    assert read_table(write_column(tmp_path, ["1.5 µg", "2 ug", "<0.5 mcg"])).x.tolist() == [1.5, 2, "<0.5"]


@pytest.mark.parametrize("text", ["0.5 g", "5%"])
def test_mixed_units_raise_error_whose_remedy_works(tabmend, tmp_path, text):
    path = write_column(tmp_path, ["5 mg", "5 mg", text, None])
    with pytest.raises(TabmendError, match=f'line 4, column "x": "{text}" has another unit than the cells in mg'):
        read_table(path)
    arguments = ["impute", path, "-o", "out.csv", "--method", "mean"]
    remedy = shlex.split(re.search(r"--type x=\w+", tabmend(*arguments).error)[0])
    assert tabmend(*arguments, *remedy).status == 0


def test_workbook_with_decimal_commas_is_written_with_one_decimal_mark(tabmend):
    pd.DataFrame({"lot": list("abcd"), "x": ["1,5", "2,25", 0.75, None]}).to_excel("in.xlsx", index=False)
    tabmend("impute", "in.xlsx", "-o", "out.csv", "--method", "mean")
    assert pd.read_csv("out.csv").x.tolist() == ["1,5", "2,25", "0,75", "1,5"]


def test_powers_of_ten_are_read_as_numbers(tmp_path):
    path = write_column(tmp_path, ["2.5×10⁻³", "3 x 10^4", "1.5·10⁵ Pa"])
    assert read_table(path).x.tolist() == [0.0025, 30_000, 150_000]


def test_instrument_error_codes_among_measurements_raise_error(tmp_path):
    with pytest.raises(TabmendError, match='"ERR1" is not a number'):
        read_table(write_column(tmp_path, ["0.054", "ERR1", "ERR3", "0.179", "ERR2", "0.163", "ERR3"]))


def test_dot_is_missing_among_numbers_only(tmp_path):
    assert read_table(write_column(tmp_path, ["1", ".", ".", ".", "-", "2"])).x.isna().sum() == 4
    assert read_table(write_column(tmp_path, ["comma", ".", "colon"])).x.tolist() == ["comma", ".", "colon"]


def test_many_words_among_measurements_raise_error(tmp_path):
    texts = [*(f"{index}.5" for index in range(9)), "broke", "soft", "lost", "broke", None]
    with pytest.raises(TabmendError, match='"broke" is not a number'):
        read_table(write_column(tmp_path, texts))


def test_all_invalid_cells_are_reported_in_one_line_with_one_remedy(tmp_path):
    rows = [[f"{index}.5", f"{index}", f"2026-01-{index + 1:02}"] for index in range(20)]
    table = pd.DataFrame(rows, columns=list("abc"))
    table.loc[[1, 5], "a"] = ["1..5", "five"]
    table.loc[3, "b"] = "3O"
    table.loc[9, "c"] = "2026-13-45"
    table.to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(TabmendError) as error:
        read_table(tmp_path / "table.csv")
    message = str(error.value)
    assert re.findall(r'line (\d+), column "(.)"', message) == [("3", "a"), ("5", "b"), ("7", "a"), ("11", "c")]
    assert re.findall(r"missing=\S+", message) == ["missing=['1..5']"]
    assert "\n" not in message


@pytest.mark.parametrize(
    "sentinels", [[-999, -999], [9999, 9999], [-99, -99, 999, 999], [-9, -9], [-999, -998] * 2, [-1000] * 2]
)
@pytest.mark.parametrize("extension", ["csv", "xlsx", "parquet"])
def test_sentinel_raises_error_whose_two_remedies_work(tabmend, sentinels, extension):
    table = pd.DataFrame({"n": np.arange(31 + len(sentinels)) % 5, "x": [*MEASUREMENTS, *sentinels, None]})
    path = f"table.{extension}"
    {"csv": table.to_csv, "xlsx": table.to_excel, "parquet": table.to_parquet}[extension](path, index=False)
    with pytest.raises(TabmendError, match=r"far from all other values.*missing=\[.*real=\["):
        read_table(path)
    arguments = ["impute", path, "-o", "out.csv", "--method", "mean"]
    message = tabmend(*arguments).error
    for flag, expected_mean in (("--missing", np.mean(MEASUREMENTS)), ("--real", table.x.mean())):
        remedy = " ".join(re.findall(rf"{flag} -?\d+", message)).split()
        assert tabmend(*arguments, *remedy).status == 0
        assert pd.read_csv("out.csv").x.iloc[-1] == pytest.approx(expected_mean, rel=1e-4)
    assert Imputer("mean").fit_transform(table).x.iloc[-1] == pytest.approx(table.x.mean(), rel=1e-4)


@pytest.mark.parametrize(
    "values",
    [
        [*MEASUREMENTS, -999],
        [*range(0, 1200, 7), 999, 999],
        [*range(40, 95), 99, 99],
        [*[0] * 30, 0.5, 1, 2, 99, 99],
        [*MEASUREMENTS, 0, 0, 0],
        [1, 2, 5, 10, 20, 1000, 1000],
        [-12, -9, -9, -3, 0, 4],
    ],
)
def test_values_that_are_not_isolated_or_not_repeated_are_not_sentinels(values):
    assert find_sentinels(convert_to_source(pd.DataFrame({"x": values}))) == []


def test_sentinel_is_detected_when_it_repeats_across_columns():
    frame = pd.DataFrame({"a": [-999, *MEASUREMENTS], "b": [*MEASUREMENTS, -999]})
    sentinels = find_sentinels(convert_to_source(frame))
    actual = [(sentinel.column, sentinel.value, sentinel.row_indices.tolist()) for sentinel in sentinels]
    assert actual == [("a", -999, [0]), ("b", -999, [30])]


def test_sentinel_and_invalid_cell_are_reported_in_one_message(tmp_path):
    table = pd.DataFrame({"a": [*MEASUREMENTS, -999, -999], "b": [*MEASUREMENTS, 1, "oops"]})
    table.to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(TabmendError, match=re.escape("""real=['-999']. Also line 33, column "b": "oops\"""")):
        read_source(tmp_path / "table.csv", ReadOptions())


def test_na_among_codes_is_level_unless_declared_missing(tabmend, tmp_path):
    path = write_column(tmp_path, ["ZA", "NA", "BW", "ZA", None])
    assert "--missing NA" in tabmend("impute", path, "-o", "out.csv", "--method", "mean").out
    assert pd.read_csv("out.csv", keep_default_na=False).x.tolist() == ["ZA", "NA", "BW", "ZA", "ZA"]
    assert read_table(path, missing="NA").x.isna().sum() == 2
    assert read_table(write_column(tmp_path, ["male", "NA", "female"])).x.isna().sum() == 1
    path.write_text("response,country,size\nCR,ZA,1\nNA,NA,NA\nPD,BW,3\n")
    assert read_table(path).isna().sum().tolist() == [1, 0, 1]


def test_multiple_choice_answers_are_distinguished_from_decimal_commas(tmp_path):
    choices = ["1", "1,2", "3", "2,3", "2"]
    assert read_table(write_column(tmp_path, choices)).x.tolist() == choices
    assert read_table(write_column(tmp_path, choices), decimal=",").x.tolist() == [1, 1.2, 3, 2.3, 2]
    assert read_table(write_column(tmp_path, [*choices, "1,2,3"], ";")).x.tolist() == [*choices, "1,2,3"]
    assert read_table(write_column(tmp_path, ["1,5", "2,5", "3"])).x.tolist() == [1.5, 2.5, 3]
    assert read_table(write_column(tmp_path, ["1,2", "3,1", "3"])).x.tolist() == [1.2, 3.1, 3]


def test_date_column_accepts_cells_with_and_without_time(tmp_path):
    texts = [f"{day}.07.2025" for day in range(13, 30)]
    dates = read_table(write_column(tmp_path, [*texts, "30.07.2025 12:30:00", "31.07.2025 08:15"])).x
    expected = pd.to_datetime(["2025-07-13 00:00", "2025-07-30 12:30", "2025-07-31 08:15"])
    assert dates.iloc[[0, -2, -1]].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("name", "values", "is_passthrough"),
    [
        ("REFERENCE: doi", ["a", "b"], True),
        ("link", ["10.1016/j.x.2014.07", "https://doi.org/10.1021/y"], True),
        ("Title", ["Effects of Al on some alloys", "A study of five new glasses"], True),
        ("from", ["Lee et al.", "Rao (2019)"], True),
        ("Reference", ["Lee 2019", "Rao and Kim, 2021"], True),
        ("Publication year", [2014, 2019], True),
        ("Title", ["Mr", "Dr"], False),
        ("Reference", [1.5, 2.5], False),
        ("Carbon source", ["glucose", "corn steep liquor"], False),
        ("year", [2014, 2019], False),
    ],
)
def test_only_citation_columns_pass_through(name, values, is_passthrough):
    (column,) = Schema.infer(pd.DataFrame({name: [*values * 10, None]})).columns
    assert (column.kind in PASSTHROUGH_KINDS) == is_passthrough


@pytest.mark.parametrize("sentinel", ["-999", "-9999", "9999"])
@pytest.mark.parametrize("time", ["", " 10:30"])
def test_numeric_sentinel_among_iso_dates_is_not_read_as_year(tmp_path, sentinel, time):
    texts = [f"2024-01-02{time}", "2024-03-04", sentinel, "2024-05-06", "2024-07-08"]
    path = write_column(tmp_path, texts)
    with pytest.raises(TabmendError, match=f'line 4, column "x": "{sentinel}" is not a date'):
        read_table(path)
    assert read_table(path, missing=sentinel).x.isna().tolist() == [False, False, True, False, False]


def test_date_declared_as_missing_marker_is_missing(tmp_path):
    path = write_column(tmp_path, ["2024-01-02", "1900-01-01", "2024-05-06"])
    assert read_table(path, missing="1900-01-01").x.isna().tolist() == [False, True, False]
