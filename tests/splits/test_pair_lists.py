"""Precomputed lists of pairs, and tables whose rows are pairs."""

import numpy as np
import pandas as pd
import pytest

import tabmend
from tabmend import TabmendError

ID_TABLE = pd.DataFrame({"name": [f"s{row}" for row in range(40)]})


def build_adjacent_pairs(column_name, values):
    return pd.DataFrame({"a": ID_TABLE.name[::2].tolist(), "b": ID_TABLE.name[1::2].tolist(), column_name: values})


def test_distances_are_converted_to_similarities():
    pairs = build_adjacent_pairs("Mash distance", np.repeat([0.02, 0.29, 0.3, 0.95], 5))
    clusters = tabmend.split(ID_TABLE, pairs=pairs).cluster.to_numpy()
    assert (clusters[::2] == clusters[1::2]).tolist() == [True] * 10 + [False] * 10


def test_zero_diagonal_indicates_distances():
    pairs = pd.concat([build_adjacent_pairs("value", 0.1), pd.DataFrame({"a": ["s0"], "b": ["s0"], "value": [0.0]})])
    assert tabmend.split(ID_TABLE, pairs=pairs).cluster.nunique() == 20


@pytest.mark.parametrize(
    ("column_name", "value", "message"),
    [("value", 0.1, "may be distances"), ("dist", 3.5, "a distance must"), ("E-value", 1e-9, "not a similarity")],
)
def test_ambiguous_or_unscaled_values_raise(column_name, value, message):
    with pytest.raises(TabmendError, match=message):
        tabmend.split(ID_TABLE, pairs=build_adjacent_pairs(column_name, value))


@pytest.mark.filterwarnings("ignore:Discarded", "ignore:The sizes")
@pytest.mark.parametrize(
    ("parameter", "column_names", "id_prefix"),
    [
        ("group", ["bait", "prey"], "YAL"),
        ("on", ["bait", "prey"], "YAL"),
        ("group", ["gene1", "gene2"], ""),
        ("on", ["gene1", "gene2"], "g-"),  # Under `on`, bare numbers would be measurements.
    ],
)
def test_id_of_pooled_columns_stays_in_one_part(parameter, column_names, id_prefix):
    ids = np.random.default_rng(0).integers(90, size=(150, 2))
    table = pd.DataFrame(np.char.add(id_prefix, ids.astype(str)), columns=column_names)
    result = tabmend.split(table, allow_discard=True, **{parameter: column_names})
    kept = result[result.split != "discarded"]
    assert kept.melt("split", column_names).groupby("value").split.nunique().max() == 1
    assert len(kept) > 90
    assert kept.split.nunique() == 3


def test_audit_finds_molecule_in_other_column(molecules):
    shared, *others = molecules.smiles[:100:20]
    rows = [(shared, others[0], "train"), (others[1], shared, "test"), (others[2], others[3], "test")]
    audit = tabmend.audit(pd.DataFrame(rows, columns=["first", "second", "split"]), on=["first", "second"])
    assert audit.nearest[0][0] == 1 > audit.nearest[0][1]
    assert audit.worst_pairs.loc[0, ["place", "value", "other_place"]].tolist() == ["row 1", shared, "row 0"]


def test_columns_of_sequential_ids_are_not_pooled():
    table = pd.DataFrame({"patient": np.arange(120) // 2, "site": np.arange(120) // 12})
    assert tabmend.split(table, group=["patient", "site"]).cluster.tolist() == table.site.tolist()


def test_error_suggests_groups_alone_if_they_fit():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(1 + 0.01 * rng.normal(size=(100, 10))).add_prefix("z").assign(paper=np.arange(100) // 2)
    with pytest.raises(TabmendError, match="similarity='none'"):
        tabmend.split(table, group="paper")
    assert tabmend.split(table, group="paper", similarity="none").cluster.nunique() == 50
