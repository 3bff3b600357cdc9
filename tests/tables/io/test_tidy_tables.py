"""No row and no typed value of a tidy table is lost, and real summary rows are still skipped."""

import numpy as np
import pandas as pd
import pytest

from tabmend import Imputer, read_table
from tabmend.tables.io.detection.match_probability import Moments, compute_match_probability
from tabmend.tables.io.read import read_source, stream_source
from tabmend.tables.options import ReadOptions
from tabmend.tables.source import concatenate_batches

STATISTIC_LABELS = ["SD", "SE", "S", "n", "N", "Mean", "Total", "Max", "Min", "CV", "Median", "Average", "Sum", "Range"]
OTHER_LABELS = [
    "null",
    "NA",
    "NaN",
    "n/a",
    "None",
    "?",
    "Total protein",
    "Control",
    "PR",
    "# 4 red",
    "* b c",
    "Group B",
]


def generate_tidy_rows(seed):
    """Return a header and records with one label column. Missing cells are blank, and at least one is."""
    rng = np.random.default_rng(seed)
    row_count = rng.choice([4, 6, 10, 30, 200])
    levels = rng.choice(STATISTIC_LABELS + OTHER_LABELS, rng.integers(2, 12), replace=False)
    labels = rng.choice(levels, row_count, replace=row_count > len(levels))
    columns = [np.sort(labels) if rng.random() < 0.5 else labels]
    for _ in range(rng.integers(1, 6)):
        if rng.random() < 0.5:
            values = rng.integers(0, rng.choice([3, 10, 50]), row_count)
        else:
            values = rng.lognormal(rng.uniform(0, 4), rng.uniform(0.1, 1), row_count).round(rng.integers(1, 3))
        values = np.sort(values) if rng.random() < 0.2 else values
        columns.append(np.where(rng.random(row_count) < rng.choice([0, 0.1, 0.3]), "", values.astype(str)))
    columns[-1][rng.integers(row_count)] = ""
    header = ["label", "age", "dose", "mass", "size", "time"][: len(columns)]
    return [header, *np.column_stack(columns).tolist()]


@pytest.mark.parametrize("seed", range(60))
def test_tidy_table_keeps_every_row_and_label(write_rows, seed):
    rows = generate_tidy_rows(seed)
    source = read_source(write_rows(rows), ReadOptions(real="all"))
    assert source.column_names == rows[0]
    assert source.to_frame().label.tolist() == [row[0] for row in rows[1:]]


def generate_records(seed, row_count):
    rng = np.random.default_rng(seed)
    numbers = rng.normal([250, 7, 0.5], [8, 0.5, 0.1], (row_count, 3)).round(2)
    return pd.DataFrame(numbers, [f"L{seed}-{index}" for index in range(row_count)], ["mass", "force", "loss"])


def format_rows(frame):
    return [[label, *("" if np.isnan(value) else value for value in row)] for label, row in frame.iterrows()]


def summarize_records(records):
    return records.agg(["mean", "std", "count", "min", "max"]).round(2).set_axis(["Mean", "SD", "n", "Min", "Max"])


HEADER = ["lot", "mass", "force", "loss"]


@pytest.mark.parametrize("row_count", [3, 8, 40, 500])
def test_footer_is_skipped_and_record_labeled_sd_is_kept(write_rows, row_count):
    records = generate_records(row_count, row_count)
    records = records.rename(index={records.index[-1]: "SD"})
    records.iloc[1, 1] = np.nan
    rows = [HEADER, *format_rows(records), *format_rows(summarize_records(records))]
    source = read_source(write_rows(rows), ReadOptions())
    assert source.to_frame().lot.tolist() == records.index.tolist()


@pytest.mark.parametrize("batch_size", [None, 30])
def test_group_summaries_and_grand_total_are_skipped_across_batches(write_rows, batch_size):
    groups = [generate_records(seed, 6) for seed in range(12)]
    rows = [row for group in groups for row in format_rows(pd.concat([group, summarize_records(group)]))]
    records = pd.concat(groups)
    path = write_rows([HEADER, *rows, ["Grand total", *records.sum().round(2)]])
    assert concatenate_batches(list(stream_source(path, batch_size))).to_frame().lot.tolist() == records.index.tolist()


def test_stale_summaries_are_kept_and_named_in_a_warning(write_rows):
    rows = [HEADER, *format_rows(generate_records(0, 6)), [], ["Average:", 190, 6, 0.1], ["%RSD", 9, 19, 45]]
    with pytest.warns(UserWarning, match="empty row"), pytest.warns(UserWarning, match="Kept line 9.* 10 .*pass range"):
        assert len(read_table(write_rows(rows))) == 8


TIDY_TABLES = {
    "sum inside a panel": "test,low,high\nAlbumin,35,50\nGlobulin,20,35\nTotal protein,55,85\nSodium,135,145",
    "sum of two analytes": "test,low,high\nDirect,0.11,0.32\nIndirect,0.23,0.84\nTotal bilirubin,0.34,1.16",
    "plateau": "level,force,hardness\nLow,8.1,55.2\nMedium,12.4,80.3\nHigh,16.2,99.5\nMaximum,16.2,99.5",
    "row index": "element,index,mass\nH,0,\nB,1,10.8\nC,2,12.0\nN,3,",
    "control first": "id,a,b\nControl,,\nS1,1,2\nS2,3,5\nS3,4,4",
    "names without values": "drug,a,b\nAspirin,,\nCodeine,1,2\nNaproxen,3,5\nMorphine,,\nHeparin,4,4\nInsulin,6,1",
    "marked ids": "id,a,b\n* red one,1,2\nplain,3,5\n# lot A,4,4\nother,2,7\n# lot B,,\nlast,1,1\n* blue one,,",
    "hash header": "#,name,a\n#1,Ann,\n#2,Bo,4\n3,Cy,5\n4,Di,7",
    "unit-like level": "id,grade,a\nS1,M,\nS2,1,4\nS3,2,5\nS4,2,7",
}


@pytest.mark.parametrize("name", TIDY_TABLES)
def test_record_that_resembles_another_row_type_is_kept(write_rows, name):
    rows = [line.split(",") for line in TIDY_TABLES[name].splitlines()]
    source = read_source(write_rows(rows), ReadOptions())
    assert source.get_stripped_texts(rows[0][0]).tolist() == [row[0] for row in rows[1:]]


def test_match_probability_bounds_the_simulated_match_rate():
    rng = np.random.default_rng(0)
    records = rng.normal(50, 10, (20, 1)).round()
    mean = records.mean(axis=0)
    match_rate = np.mean(rng.normal(50, 10, 100_000).round() == mean.round())
    assert match_rate / 2 < compute_match_probability(mean.round(), "mean", records) < 4 * match_rate


def test_merged_moments_equal_numpy():
    matrix = np.random.default_rng(0).normal(1e6, 1, (30, 2))
    matrix[:10, 0] = np.nan
    moments = Moments.from_matrix(matrix[:10]).merge_with(Moments.from_matrix(matrix[10:]))
    np.testing.assert_allclose(moments.std, np.nanstd(matrix, axis=0, ddof=1))
    np.testing.assert_array_equal(moments.minimum, np.nanmin(matrix, axis=0))


@pytest.mark.parametrize("extension", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("levels", "word", "numeric_marker", "is_kept"),
    [
        (["present", "present"], "null", 3, True),
        (["present", "present"], "null", "null", True),
        (["DA", "5-HT"], "NA", "NA", True),
        (["CR", "PD"], "NA", 3, True),
        (["red", "blue"], "NA", None, True),
        (["red", "blue"], "N/A", "N/A", True),
        (["red", "blue"], "?", "NA", True),
        (["red", "blue"], "NA", 3, False),
        (["CR", "PD"], "NA", "NA", False),
        (["red", "blue"], "NULL", "NULL", False),
    ],
)
def test_word_has_default_reading_and_option_for_the_other(
    write_rows, extension, levels, word, numeric_marker, is_kept
):
    rows = [["level", "size"], [levels[0], 1], [word, 2], [levels[1], numeric_marker]]
    source = read_source(write_rows(rows, extension), ReadOptions())
    assert source.to_frame().level.notna().tolist() == [True, is_kept, True]
    assert f"{'missing' if is_kept else 'real'}=[{word!r}]" in source.notes[0]
    path = write_rows(rows, extension)
    assert read_table(path, missing=word).level.isna().tolist() == [False, True, False]
    frame = read_table(path, real=word)
    assert frame.level.tolist() == [levels[0], word, levels[1]]
    assert frame["size"].count() == 2 + (numeric_marker == 3)


def test_marker_among_numeric_codes_is_missing_unless_declared_real(write_rows):
    path = write_rows([["code", "size"], [1, 5], ["NA", 6], [2, None]])
    assert read_table(path, types={"code": "category"}).code.isna().sum() == 1
    assert read_table(path, types={"code": "category"}, real="NA").code.tolist() == ["1", "NA", "2"]


def test_word_has_one_reading_in_all_batches(write_rows):
    labels = ["red", "null"] * 30 + ["null"] * 60 + ["red"] * 60
    path = write_rows([["label", "size"], *([label, index] for index, label in enumerate(labels))])
    batches = list(stream_source(path, 30))
    assert len(batches) > 3
    assert [label for batch in batches for label in batch.to_frame().label] == labels
    assert concatenate_batches(batches).to_frame().label.tolist() == labels


def test_saved_model_keeps_null_in_a_file_without_other_levels(write_rows, tabmend):
    rows = [["GSTM1", "age"], *([("present", "present", "null")[index % 3], 30 + index] for index in range(30))]
    path = write_rows([*rows, ["null", None]])
    assert tabmend("impute", path, "-o", "first.csv", "--method", "mean", "--save-model", "m.tabmend").status == 0
    path = write_rows([rows[0], ["null", 41], ["null", None]])
    assert tabmend("impute", path, "-o", "second.csv", "--model", "m.tabmend").status == 0
    assert pd.read_csv("second.csv", keep_default_na=False).GSTM1.tolist() == ["null", "null"]


def test_text_in_a_frame_is_never_missing():
    frame = pd.DataFrame({"label": ["null", "NA", "red", "red", "?", None], "size": [1, 2, 3, 4, 5, 6.5]})
    imputed = Imputer(method="mean").fit_transform(frame)
    assert imputed.label.tolist() == ["null", "NA", "red", "red", "?", "red"]


def test_check_command_keeps_a_word_declared_real(write_rows, tabmend):
    path = write_rows([["color", "size"], *([("red", "NA")[index % 2], index] for index in range(60))])
    result = tabmend("check", path, "--real", "NA", "-o", "out.csv")
    assert result.status == 0
    assert "Read NA" not in result.out
