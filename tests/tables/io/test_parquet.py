"""Arrow types and pandas indices in Parquet files, checked with pyarrow's and pandas' readers."""

import datetime
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from tabmend import read_table
from tabmend.tables.io.read import read_source, stream_source
from tabmend.tables.io.write import write_source

VALUES_BY_TYPE = {
    pa.string_view(): ["a", "a string that is not inlined"],
    pa.large_string(): ["a", "b"],
    pa.binary_view(): [b"a", b"\xff"],
    pa.large_binary(): [b"a", b"\xff"],
    pa.binary(1): [b"a", b"\xff"],
    pa.dictionary(pa.int8(), pa.string()): ["a", "b"],
    pa.dictionary(pa.int32(), pa.binary()): [b"a", b"\xff"],
    pa.duration("s"): [90_000, -60],
    pa.duration("ns"): [1, -1],
    pa.time32("ms"): [1, 3_600_000],
    pa.time64("ns"): [1, 3_600_000_000_000],
    pa.date32(): [datetime.date(1500, 1, 1), datetime.date(2026, 1, 1)],
    pa.timestamp("ns", "UTC"): [1, 10**18],
    pa.decimal32(5, 2): [Decimal("1.25"), Decimal("-2.50")],
    pa.decimal128(20, 2): [Decimal("1.25"), Decimal("-2.50")],
    pa.decimal256(50, 2): [Decimal("1.25"), Decimal("-2.50")],
    pa.float16(): [np.float16(1.5), np.float16(2.25)],
    pa.uint64(): [1, 2**64 - 1],
    pa.bool_(): [True, False],
    pa.null(): [None, None],
    pa.list_(pa.string_view()): [["a"], []],
    pa.large_list(pa.int8()): [[1], [2, 3]],
    pa.list_view(pa.int8()): [[1], [2, 3]],
    pa.struct({"a": pa.string_view()}): [{"a": "b"}, {"a": None}],
    pa.map_(pa.string(), pa.int8()): [[("a", 1)], []],
    pa.uuid(): [uuid.UUID(int=1).bytes, uuid.UUID(int=2).bytes],
    pa.json_(): ["{}", "[1]"],
}


@pytest.mark.parametrize("data_type", VALUES_BY_TYPE, ids=str)
def test_arrow_type_is_preserved_and_converts_to_every_output_format(tabmend, data_type):
    first_value, second_value = VALUES_BY_TYPE[data_type]
    column = pa.array([first_value, second_value, None, first_value, second_value, first_value], data_type)
    parquet.write_table(pa.table({"mass": [1.5, None, 2.5, 3.5, 4.5, 0.5], "other": column}), "t.parquet")
    expected = parquet.read_table("t.parquet")["other"].combine_chunks()
    assert tabmend("impute", "t.parquet", "-o", "out.parquet", "--method", "mean").status == 0
    actual = parquet.read_table("out.parquet")["other"].combine_chunks()
    assert actual[:2].equals(expected[:2])
    assert actual[3:].equals(expected[3:])
    subset = read_source("t.parquet").select_rows(np.array([4, 2, 3]))
    for extension in ("parquet", "csv", "xlsx", "sav", "dta"):
        write_source(subset, f"subset.{extension}")
        assert read_source(f"subset.{extension}").to_frame(["mass"]).mass.tolist() == [4.5, 2.5, 3.5]
    actual = parquet.read_table("subset.parquet")["other"].combine_chunks()
    assert actual[:1].equals(expected[4:5])
    assert actual[1:].equals(expected[2:4])
    assert len(read_table("t.parquet")) == 6
    write_source(subset.with_values({"other": pd.Series([None], index=[0])}), "cleared.parquet")
    actual = parquet.read_table("cleared.parquet")["other"].combine_chunks()
    assert not actual[0].is_valid
    assert actual[1:].equals(expected[2:4])


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(2001, 2005, name="year"), pd.RangeIndex(4, name="mass"), pd.RangeIndex(8, 0, -2)]
)
def test_named_or_non_default_range_index_is_preserved(tabmend, index):
    frame = pd.DataFrame({"mass": [1.5, None, 2.5, 3.5], "dose": [1.0, 2.0, 4.0, 3.0]}, index=index)
    frame.to_parquet("t.parquet")
    pd.testing.assert_frame_equal(read_table("t.parquet"), frame)
    assert tabmend("impute", "t.parquet", "-o", "out.parquet", "--method", "mean").status == 0
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), frame.fillna(2.5), check_index_type=True)
    assert parquet.read_schema("out.parquet").names == ["mass", "dose"]
    write_source(read_source("t.parquet").select_rows(np.array([3, 0, 1])), "subset.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("subset.parquet"), frame.iloc[[3, 0, 1]])
    write_source(stream_source("t.parquet", 3), "out.csv")
    assert pd.read_csv("out.csv").iloc[:, -1].tolist() == list(index)


def test_default_range_index_adds_no_column():
    pd.DataFrame({"mass": [1.5, 2.5]}).to_parquet("t.parquet")
    assert read_source("t.parquet").column_names == ["mass"]
