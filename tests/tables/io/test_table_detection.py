"""Detection of the range, header and records of a table, and ordinary tables that it must not change."""

import re
import shlex
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from tabmend import TabmendError, read_table
from tabmend.core.errors import ParameterError
from tabmend.tables.io.read import read_source, stream_source
from tabmend.tables.options import ReadOptions

HEADER = ["lot", "mass", "force", "loss"]
RECORDS = [
    ["L1", 201.5, 6.1, 0.52],
    ["L2", 198.0, None, 0.47],
    ["L3", 204.5, 7.3, 0.61],
    ["L4", 196.0, 5.8, 0.39],
    ["L5", 207.5, 6.6, 0.44],
    ["L6", 192.5, 7.0, 0.58],
]
EXPECTED = pd.DataFrame(RECORDS, columns=HEADER).astype({"lot": object})
TABLE = [HEADER, *RECORDS]
STABILITY_TABLE = [["lot", "month", "assay"], ["L1", 3, 99.1], ["L2", 6, 98.2]]


def create_summary(label, statistic, records=RECORDS):
    return [label, *pd.DataFrame(records).iloc[:, 1:].agg(statistic).round(2)]


def join_horizontally(left_rows, right_rows, spacing=1):
    padded_rows = [*right_rows, *[[]] * len(left_rows)]
    return [[*left, *[None] * spacing, *right] for left, right in zip(left_rows, padded_rows, strict=False)]


def read_file(path, **options):
    return read_source(path, ReadOptions(**options))


ANNOTATED_TABLES = {
    "units": [HEADER, [None, "mg", "kP", "%"], *RECORDS],
    "units in brackets": [HEADER, ["Unit", "(mg)", "[N/mm2]", "-"], *RECORDS],
    "units below an empty row": [HEADER, [], [None, "mg", "kP", "%"], *RECORDS],
    "unlabeled means": [*TABLE, create_summary(None, "mean")],
    "one unit": [HEADER, [None, "mg"], *RECORDS],
    "descriptions": [HEADER, ["Lot number", "Mass of a tablet", "Breaking force", "Loss on tumbling"], *RECORDS],
    "comments": [
        ["# balance 4", " room 2", " east", " a", " b"],
        ["# v2"],
        HEADER,
        *RECORDS[:3],
        ["# tared", " again"],
        *RECORDS[3:],
    ],
    "key-value rows above": [["Operator", "Lee"], ["Run", 17], ["Room", 4], [], *TABLE],
    "sections": [HEADER, ["Series A"], *RECORDS[:3], ["Series B"], *RECORDS[3:]],
    "named sections": [HEADER, ["Uncoated"], *RECORDS[:3], ["Coated"], *RECORDS[3:]],
    "repeated header": [["Day one"], HEADER, *RECORDS[:3], [], ["Day two"], HEADER, *RECORDS[3:]],
    "summaries": [*TABLE, create_summary("Mean", "mean"), create_summary("S.D.", "std"), create_summary("n", "count")],
    "extremes": [*TABLE, create_summary("min", "min"), create_summary("max", "max")],
    "mean with std": [*TABLE, ["Mean ± SD (n = 6)", "200 ± 5.6", "6.6 ± 0.6", "0.50 ± 0.08"]],
    "summary above": [HEADER, create_summary("Mean", "mean"), *RECORDS],
    "subtotals": [
        HEADER,
        *RECORDS[:3],
        create_summary("Subtotal A", "sum", RECORDS[:3]),
        *RECORDS[3:],
        create_summary("Subtotal B", "sum", RECORDS[3:]),
        create_summary("Grand total", "sum"),
    ],
    "group means": [
        HEADER,
        *RECORDS[:3],
        create_summary("A mean", "mean", RECORDS[:3]),
        *RECORDS[3:],
        create_summary("B mean", "mean", RECORDS[3:]),
    ],
    "table to the right": join_horizontally(TABLE, [["limit", "value"], ["max mass", 300], ["min mass", 100]]),
    "numbers to the right": join_horizontally(TABLE, [["low", "high"], [100, 300]], spacing=2),
    "lower table to the right": join_horizontally(TABLE, [[], [], [], ["limit", "value"], ["mass", 300]]),
    "note to the right": join_horizontally(TABLE, [[], [], ["weighed twice"]]),
    "table below": [*TABLE, [], ["Stability"], *STABILITY_TABLE],
    "table above": [*STABILITY_TABLE, [], [], *TABLE],
    "wider table below": [*TABLE, [], ["lot", 0, 3, 6, 12], ["L1", 100, 99, 98, 97]],
    "references below": [*TABLE, [], ["Lee", "J. Pharm. Sci. 12, 45 (2019)"], ["Rao", "a thesis of the year 2020"]],
    "spacer": [[*row[:2], None, *row[2:]] for row in TABLE],
}


@pytest.mark.parametrize("extension", ["csv", "xlsx"])
@pytest.mark.parametrize("case", ANNOTATED_TABLES)
def test_only_records_are_read_and_other_cells_are_reported(write_rows, case, extension):
    source = read_file(write_rows(ANNOTATED_TABLES[case], extension))
    pd.testing.assert_frame_equal(source.to_frame(), EXPECTED)
    assert bool(source.notes) == (case != "spacer")


ORDINARY_TABLES = {
    "samples without values": [HEADER, ["L0"], *RECORDS[:3], ["L9"], *RECORDS[3:]],
    "control without values": [HEADER, *RECORDS[:3], ["Control"], *RECORDS[3:]],
    "drug without values": [
        ["drug", "a", "b"],
        ["Aspirin"],
        ["Ibuprofen", 1, 2],
        ["Naproxen", 3, 4],
        ["Codeine", 5, 7],
    ],
    "states": [["state", "a", "b"], ["ND", 1, 9], ["NE", 4, 2], ["SD", 3, 8]],
    "elements": [["element", "a", "b"], ["C", 1, 9], ["O", 4, 2], ["N", 3, 8], ["Se", 7, 1]],
    "people": [["name", "age"], ["Ann", 30], ["Bo", 41], ["Max", 41], ["Min", 35]],
    "grades": [
        ["grade", "a", "b"],
        ["Poor", 1, 9],
        ["Average", 4, 2],
        ["Good", 3, 8],
        ["Poor", 5, 5],
        ["Average", 2, 1],
    ],
    "operations": [
        ["id", "resection", "age"],
        *([index, ("Total", "Subtotal", "None")[index % 3], 50 + index] for index in range(9)),
    ],
    "analytes": [["test", "a", "b"], ["Glucose", 5, 6], ["HDL", 1, 2], ["Total cholesterol", 4.5, 5]],
    "statistics": [["statistic", "a", "b"], ["mean", 5, 6], ["sd", 1, 2], ["n", 8, 8]],
    "hash ids": [["#", "a", "b"], ["#1", 5, 6], ["#2", 1, 2]],
    "sparse columns after a spacer": join_horizontally(
        TABLE, [["talc", "wax"], [1], [None, 2], [], [3], [], [None, 1]]
    ),
    "sample with only a remark": [[*HEADER, "remark"], *RECORDS, ["L7", None, None, None, "broke in the press"]],
    "remark below an empty row": [[*HEADER, "remark"], *RECORDS, [], ["L7", None, None, None, "broke in the press"]],
    "empty row between groups": [HEADER, *RECORDS[:3], [], *RECORDS[3:]],
}


@pytest.mark.parametrize("case", ORDINARY_TABLES)
def test_ordinary_table_keeps_all_rows_and_columns(write_rows, case):
    rows = ORDINARY_TABLES[case]
    source = read_file(write_rows(rows))
    assert source.column_names == [name for name in rows[0] if name]
    assert source.line_numbers.tolist() == [line_number for line_number, row in enumerate(rows[1:], 2) if row]


def test_long_comment_adds_no_columns_and_unlabeled_record_is_kept():
    Path("t.csv").write_text("lot,a,b\nL1,1,2\n# tared, dried, cooled, and, so, on\nL2,3,9\n,2,4\n")
    assert read_file("t.csv").to_frame().to_dict("list") == {"lot": ["L1", "L2", None], "a": [1, 3, 2], "b": [2, 9, 4]}


@pytest.mark.parametrize(("line", "last_value"), [("# lot C,5", np.nan), ("# lot C,5,6,", 6), ("# 4,5", np.nan)])
def test_short_or_padded_record_with_a_hash_label_keeps_its_values(line, last_value):
    Path("t.csv").write_text(f"lot,a,b\nL1,1,2\n{line}\n# tared in March, 2026\nL2,3,9\nL3,4,8\n")
    frame = read_file("t.csv").to_frame()
    np.testing.assert_array_equal(frame[["a", "b"]], [[1, 2], [5, last_value], [3, 9], [4, 8]])


def test_blank_header_row_above_blank_rows_raises():
    Path("t.csv").write_text("lot,a,b\n,,\n,,\n")
    with pytest.raises(TabmendError, match="no rows below the header"):
        read_file("t.csv", header_row=2)


def test_heading_is_detected_above_a_few_records_and_their_summary(write_rows):
    rows = [HEADER, ["Series A"], *RECORDS[:3], create_summary("Mean", "mean", RECORDS[:3])]
    pd.testing.assert_frame_equal(read_file(write_rows(rows)).to_frame(), EXPECTED[:3])


def test_word_in_first_record_is_an_error_and_not_a_unit(write_rows):
    with pytest.raises(TabmendError, match='line 2, column "mass": "broken"'):
        read_file(write_rows([HEADER, ["L0", "broken", "broken", None], *RECORDS], "xlsx")).to_frame()


def test_last_batch_lists_the_skipped_lines_of_all_batches(write_rows):
    records = [[f"L{index}", index, index % 7, 0.5] for index in range(95)]
    batches = list(stream_source(write_rows([HEADER, [None, "mg", "N", "%"], *records, ["Mean", 47, 3, 0.5]]), 30))
    assert sum(map(len, batches)) == 95
    skipped_lines = {row_type: lines.tolist() for row_type, lines in batches[-1].skipped_lines.items()}
    assert skipped_lines == {"unit row": [2], "summary row": [98]}
    assert len(batches[-1].notes) == 2


@pytest.mark.parametrize("extension", ["csv", "xlsx"])
def test_options_override_the_detection(write_rows, extension):
    rows = [HEADER, ["target", 200, 6, 0.5], *RECORDS, ["end", 0, 0, 0]]
    path = write_rows(join_horizontally(rows, STABILITY_TABLE, spacing=0), extension)
    pd.testing.assert_frame_equal(read_file(path, range="a1:d8", first_row=3).to_frame(), EXPECTED)
    assert read_file(path, range="E:G").to_frame().assay.tolist() == [99.1, 98.2]
    assert read_file(path, range="B3:C4", header_row=0).to_frame().iloc[:, 0].tolist() == [201.5, 198]
    path = write_rows(ANNOTATED_TABLES["table below"], extension)
    assert read_file(path, header_row=10).column_names == STABILITY_TABLE[0]
    assert len(read_file(write_rows(ANNOTATED_TABLES["summaries"], extension), all_rows=True)) == 9


@pytest.mark.parametrize("extension", ["csv", "xlsx"])
def test_invalid_position_raises_an_error_that_names_the_parameter(write_rows, extension):
    path = write_rows(TABLE, extension)
    with pytest.raises(ParameterError) as error:
        read_file(path, range="D1:A3")
    assert error.value.parameter == "range"
    with pytest.raises(TabmendError, match="range='A50:B60'"):
        read_file(path, range="A50:B60")
    with pytest.raises(TabmendError, match=r"line 99.*first_row"):
        read_file(path, first_row=99)


@pytest.mark.parametrize("extension", ["csv", "xlsx"])
@pytest.mark.parametrize("is_stacked", [True, False])
def test_tables_of_similar_size_are_listed_with_ranges_that_select_them(tabmend, write_rows, extension, is_stacked):
    second_records = [[f"M{index}", index, None if index == 2 else 90.5 + index] for index in range(6)]
    second_table = [STABILITY_TABLE[0], *second_records]
    path = write_rows([*TABLE, [], *second_table] if is_stacked else join_horizontally(TABLE, second_table), extension)
    arguments = ["impute", path, "-o", "out.csv", "--method", "mean"]
    message = tabmend(*arguments).error
    assert "it contains 2 tables" in message
    for option, header in zip(re.findall(r"--range \S+", message), (HEADER, second_table[0]), strict=True):
        assert tabmend(*arguments, *shlex.split(option)).status == 0
        imputed = pd.read_csv("out.csv")
        assert list(imputed) == header
        assert imputed.notna().all(axis=None)


def test_duplicate_names_are_disambiguated_by_units_or_as_slots(write_rows):
    rows = [["lot", "Talc", "Talc", "loss"], [None, "mg", "%", None], *RECORDS]
    assert read_file(write_rows(rows)).column_names == ["lot", "Talc mg", "Talc %", "loss"]
    rows = [["Filler", "%", "Binder", "%"], ["MCC", 90, "PVP", 10], ["Lactose", 95, "HPC", 5]]
    assert read_file(write_rows(rows)).column_names == ["Filler", "%", "Binder", "% (2)"]


def test_patched_workbook_keeps_other_tables_and_skipped_rows(tabmend, write_rows):
    main_table = [[None, *row] for row in [*ANNOTATED_TABLES["units"], create_summary("Mean", "mean")]]
    path = write_rows([[], *join_horizontally(main_table, [["limit", "value"], ["mass", 300]])], "xlsx")
    tabmend("impute", path, "-o", "out.xlsx", "--method", "mean")
    input_values = np.array(list(openpyxl.load_workbook(path).active.values))
    output_values = np.array(list(openpyxl.load_workbook("out.xlsx").active.values))
    assert np.argwhere(input_values != output_values).tolist() == [[4, 3]]
    assert output_values[4, 3] == pytest.approx(EXPECTED.force.mean())


def test_record_labeled_sum_is_skipped_only_if_the_match_is_beyond_chance():
    for last_value in (7, 3):
        Path("t.csv").write_text(f"name,a\nLee,1\nRao,2\nSum,{last_value}\n")
        assert read_table("t.csv").a.tolist() == [1, 2, last_value]
    Path("t.csv").write_text("name,a\nLee,101.25\nRao,202.51\nSum,303.76\n")
    with pytest.warns(UserWarning, match="1 total: line 4"):
        assert read_table("t.csv").a.tolist() == [101.25, 202.51]


@pytest.mark.parametrize("label", ["B4", "#4", "Sodium starch glycolate type A", "\nB4"])
def test_last_row_with_only_a_label_is_a_record(label):
    Path("t.csv").write_text(f"id,a,b\nB1,1,2\nB2,3,4\n{label},,\n")
    assert read_source("t.csv").to_frame().id.tolist() == ["B1", "B2", label.strip()]
