"""Censored values: limits, ranges, traces and balances."""

from math import inf

import numpy as np
import pandas as pd
import pytest

from tabmend import read_table
from tabmend.tables.bounds import Bounds, BoundsKind, parse_bounds
from tabmend.tables.kinds import ColumnKind
from tabmend.tables.layouts.detection import detect_layout
from tabmend.tables.schema import Schema

TEXTS_BY_BOUNDS = {
    Bounds(BoundsKind.BALANCE): ["q.s.", "QS", "q. s.", "q.s. to 100", "Ad 100", "qsp 100%", "balance", "Bal.", "BAL"],
    Bounds(BoundsKind.RANGE, 3, 5): ["3-5", "3–5", "3 to 5", "3 TO 5", "3 - 5", "3~5", "3.0-5.0%"],
    Bounds(BoundsKind.RANGE, -2, 1): ["-2 to 1", "-2-1"],
    Bounds(BoundsKind.TRACE): ["trace", "Traces", "tr."],
    Bounds(BoundsKind.UNDETECTED): ["<LOD", "< loq", "<LLOQ", "BLQ", "bdl", "n.d.", "ND", "n/d", "Not detected"],
    Bounds(BoundsKind.PRESENT): ["+", "Present"],
    Bounds(BoundsKind.LIMIT, -inf, 0.5): ["<0.5", "≤ 0.5", "<=0.5", "NMT 0.5", "max. 0.5"],
    Bounds(BoundsKind.LIMIT, 100, inf): [">100", "≥100", "min 100"],
}


@pytest.mark.parametrize(
    ("text", "expected"), [(text, bounds) for bounds, texts in TEXTS_BY_BOUNDS.items() for text in texts]
)
def test_parse_bounds_accepts_common_notations(text, expected):
    bounds = parse_bounds(text)
    assert (bounds.kind, bounds.low, bounds.high) == (expected.kind, expected.low, expected.high)


def test_bounds_without_numbers_range_from_zero_to_infinity():
    bounds = parse_bounds("trace")
    assert (bounds.low, bounds.high) == (0, inf)


@pytest.mark.parametrize("text", ["5-3", "17-1", "2026-03-14", "A-5", "ad", "to", "++", "<", "1-May", "ballast"])
def test_parse_bounds_returns_none_for_other_text(text):
    assert parse_bounds(text) is None


@pytest.mark.parametrize(
    "texts",
    [
        ["18-25", "26-35", "36-50"] * 4,
        ["0", "1", "2", "3-5", "6-10", "3-5", "6-10", "3-5", "0", "1"],
        ["0", "trace", "+", "0", "+", "trace"],
        ["ND", "SD", "MN", "ND"],
    ],
)
def test_grades_and_bins_are_inferred_as_categories(texts):
    assert Schema.infer(pd.DataFrame({"x": texts})).columns[0].kind is ColumnKind.CATEGORY


def test_bounds_with_decimal_commas_are_read_with_decimal_points(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("a;b\n1,5;x\n2,5;y\n3,5-4,5;x\n<0,5;y\n4,1;x\n")
    assert read_table(path)["a"].tolist() == [1.5, 2.5, "3.5-4.5", "<0.5", 4.1]


def test_placeholders_lie_within_their_bounds():
    frame = pd.DataFrame({"x": pd.Series([5.0, 20.0, 90.0, "<4", ">100", "<LOD", "30-40", None], dtype=object)})
    placeholders = Schema.infer(frame).encode_with_placeholders(frame)[3:, 0]
    np.testing.assert_allclose(placeholders, [4 / np.sqrt(2), 100 * np.sqrt(2), 5 / np.sqrt(2), 35, np.nan])


def test_block_is_detected_when_every_row_ends_in_balance():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(1, 9, (20, 3)).round(1), columns=["Drug", "Glycerol", "Carbomer"])
    frame.insert(0, "article", np.arange(20) // 4)
    frame = frame.assign(Water="q.s.", pH=rng.uniform(5, 7, 20))
    layout = detect_layout(frame)
    assert layout.columns == ["Drug", "Glycerol", "Carbomer", "Water"]
    assert layout.total == 100
    assert detect_layout(frame.assign(Water="ad 250")).total == 250
