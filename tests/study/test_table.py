import numpy as np
import pandas as pd
import pytest

from tabmend import TabmendError
from tabmend.study import load_table


def test_blanks_are_zeros_and_metadata_and_process_columns_are_excluded(frame, table, tmp_path):
    sheet = frame.mask(frame.eq(0))
    for name in ("author", "operator"):
        sheet.insert(1, name, "someone")
    sheet.to_csv(tmp_path / "sheet.csv", index=False, sep=";", decimal=",")
    loaded_table = load_table(tmp_path / "sheet.csv")
    assert loaded_table.columns == table.columns == list(frame.columns[2:-1])
    assert loaded_table.fingerprint == table.fingerprint
    np.testing.assert_allclose(loaded_table.amounts, frame.iloc[:, 2:-1])


def test_long_form_is_pivoted():
    records = [
        (f"F{index}", ingredient, amount)
        for index in range(20)
        for ingredient, amount in [("PVA", 90 - index), ("Talc" if index % 2 else "PEG", 10 + index)]
    ]
    table = load_table(pd.DataFrame(records, columns=["id", "ingredient", "amount"]))
    assert (table.columns, table.total) == (["PVA", "PEG", "Talc"], 100)
    assert table.amounts[:2].tolist() == [[90, 10, 0], [89, 0, 11]]


def test_table_without_total_uses_numeric_columns_except_row_numbers():
    frame = pd.DataFrame(np.random.default_rng(0).random((20, 3)) * 7, columns=list("abc"))
    table = load_table(frame.assign(number=range(20), note="text"))
    assert (table.columns, table.total) == (list("abc"), None)
    assert any("all numeric columns" in note for note in table.notes)


def test_table_without_numeric_columns_is_refused():
    with pytest.raises(TabmendError, match="columns='FIRST:LAST'"):
        load_table(pd.DataFrame({"name": ["a", "b", "c"], "color": ["red", "blue", "red"]}))
