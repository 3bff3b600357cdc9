from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import tabmend
from tabmend import TabmendError

READERS = {"csv": pd.read_csv, "xlsx": partial(pd.read_excel, engine="openpyxl"), "parquet": pd.read_parquet}


@pytest.mark.filterwarnings("ignore:Marked")
def test_existing_rows_keep_parts_and_new_rows_do_not_leak(molecules, similarity, find_cross_maximum):
    is_existing = np.arange(1000) % 4 > 0
    existing = tabmend.split(molecules[is_existing], stratify="nitrogen")
    table = pd.concat([existing, molecules[~is_existing]])
    result = tabmend.split(table, extend=True, stratify="nitrogen").sort_index()
    assert result.split[is_existing].tolist() == existing.split.tolist()
    kept = result[result.split != "bridge"]
    assert find_cross_maximum(similarity[np.ix_(kept.index, kept.index)], kept.split) <= 0.7
    assert len(kept) > 990
    assert kept.split.value_counts(normalize=True).tolist() == pytest.approx([0.7, 0.2, 0.1], abs=0.005)
    assert (kept.groupby("split").nitrogen.mean() - kept.nitrogen.mean()).abs().max() <= 0.015
    assert kept.cluster.notna().all()


def test_row_that_connects_two_parts_is_marked_as_bridge():
    table = pd.DataFrame({"name": list("abcdefgh"), "split": ["Training", "Test", *[None] * 6]})
    pairs = pd.DataFrame(map(list, ["ac", "bc", "ad", "de", "ef", "fb", "bg"]), columns=["first", "second"])
    with pytest.warns(UserWarning, match="Marked 2 new rows|The sizes"):
        result = tabmend.split(table, extend=True, pairs=pairs)
    part_by_name = dict(zip(result.name, result.split, strict=True))
    assert [part_by_name[name] for name in "abcg"] == ["Training", "Test", "bridge", "Test"]
    assert [part_by_name[name] for name in "def"].count("bridge") == 1
    assert tabmend.audit(result, pairs=pairs).max_leakage == 0


@pytest.mark.parametrize("extension", READERS)
def test_command_extends_file(run_command, molecules, extension):
    table = pd.concat([tabmend.split(molecules[:200], folds=4), molecules[900:920]], ignore_index=True)
    tabmend.write_table(table, f"in.{extension}")
    assert "--extend" in run_command("split", f"in.{extension}", "-o", "out.csv").error
    outcome = run_command("split", f"in.{extension}", "-o", f"out.{extension}", "--out-dir", "parts", "--extend")
    assert "Kept the parts of 200 rows, and assigned 20 new rows." in outcome.out
    result = READERS[extension](f"out.{extension}")
    assert list(result) == list(table)
    assert result.split[:200].tolist() == table.split[:200].tolist()
    assert result.cluster[:200].tolist() == table.cluster[:200].tolist()
    assert result.cluster.notna().all()
    assert [len(pd.read_csv(path)) for path in Path("parts").iterdir()] == pytest.approx([55] * 4, abs=1)
    polars_table = pl.DataFrame(table.astype(object).where(table.notna(), None).to_dict("list"))
    assert tabmend.split(polars_table, extend=True)["split"].to_list() == result.split.tolist()


def test_new_row_joins_its_group_and_existing_leakage_warns():
    table = pd.DataFrame({"patient_id": list("aabbccddeeab"), "split": [*np.repeat(["train", "test"], 5), None, None]})
    with pytest.warns(UserWarning, match="existing rows leak|The sizes") as caught:
        assert tabmend.split(table, extend=True).split[10:].tolist() == ["train", "train"]
    assert "existing rows leak: they divide 1 cluster" in str(caught[0].message)
    with pytest.raises(TabmendError, match='needs the column "split"'):
        tabmend.split(table.drop(columns="split"), extend=True)
