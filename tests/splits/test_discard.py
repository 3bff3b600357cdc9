"""Clusters that are too large for the parts: the error, its remedies, and discarding."""

import ast
import re
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest

import tabmend
from tabmend import TabmendError

pytestmark = pytest.mark.filterwarnings("ignore:Discarded")


def build_connected_cliques():
    """Return a table and pairs: cliques of 70, 20 and 10 rows, and two more rows that each connect two of them."""
    cliques = [range(70), range(70, 90), range(90, 100)]
    pairs = [(first, second, 0.95) for clique in cliques for first, second in combinations(clique, 2)]
    pairs += [(100, row, 0.78) for row in range(60, 80)] + [(101, row, 0.78) for row in range(85, 95)]
    return pd.DataFrame({"id": range(102)}), pairs


def test_error_gives_cluster_size_and_feasible_threshold():
    table, pairs = build_connected_cliques()
    with pytest.raises(TabmendError, match=r"102 of 102 rows \(100.0%\).*threshold=0.8,.*allow_discard=True"):
        tabmend.split(table, pairs=pairs)
    assert tabmend.split(table, pairs=pairs, threshold=0.8).split.nunique() == 3


def test_error_suggests_feasible_ratios_and_folds():
    table = pd.DataFrame({"site": ["big"] * 850 + [f"s{row}" for row in range(150)]})
    with pytest.raises(TabmendError, match="850 of 1,000 rows") as error:
        tabmend.split(table, group="site")
    ratios = ast.literal_eval(re.search(r"ratios=(\(.*?\))", str(error.value))[1])
    assert ratios == (85, 10, 5)
    assert (tabmend.split(table, group="site", ratios=ratios).split[:850] == "train").all()
    with pytest.raises(TabmendError, match="folds=3"):
        tabmend.split(table[780:], group="site", folds=5)


def test_only_separator_rows_are_discarded():
    table, pairs = build_connected_cliques()
    with pytest.warns(UserWarning, match="Discarded 2 of 102 rows"):
        result = tabmend.split(table, pairs=pairs, allow_discard=True)
    assert result.split.tolist() == ["train"] * 70 + ["val"] * 20 + ["test"] * 10 + ["discarded"] * 2


def test_grid_graph_is_separated_across_its_short_side():
    grid = np.arange(41 * 5).reshape(41, 5)
    pairs = [*zip(grid[1:].flat, grid[:-1].flat, strict=True), *zip(grid[:, 1:].flat, grid[:, :-1].flat, strict=True)]
    row_parts = tabmend.split(pd.DataFrame({"id": grid.ravel()}), pairs=pairs, folds=2, allow_discard=True).split
    assert row_parts.value_counts().to_dict() == {"fold1": 100, "fold2": 100, "discarded": 5}
    assert not any({row_parts[first], row_parts[second]} == {"fold1", "fold2"} for first, second in pairs)


def test_large_set_of_duplicates_is_downsampled(molecules):
    result = tabmend.split(["FC(F)(F)P"] * 5000 + molecules.smiles[:60].tolist(), allow_discard=True)
    assert result.split.value_counts().to_dict() == {"discarded": 4860, "train": 140, "val": 40, "test": 20}


def test_nothing_is_discarded_if_clusters_fit(molecules):
    assert tabmend.split(molecules[:100], allow_discard=True).equals(tabmend.split(molecules[:100]))


def test_table_of_one_compound_cannot_be_split():
    with pytest.raises(TabmendError, match="Discarding rows does not help"):
        tabmend.split(["CCCCO", "OCCCC"] * 20, allow_discard=True)


@pytest.fixture
def interactions(molecules):
    """All pairs of 50 drugs and 60 simulated proteins."""
    rng = np.random.default_rng(0)
    proteins = ["".join(rng.choice(list("ACDEFGHIKLMNPQRSTVWY"), 60)) for _ in range(60)]
    return pd.DataFrame(product(molecules.smiles[:800:16], proteins), columns=["drug", "target"])


@pytest.mark.parametrize(("on", "split_axis", "other_axis"), [((), "drug", "target"), ("target", "target", "drug")])
def test_interactions_split_by_either_axis(interactions, on, split_axis, other_axis):
    result = tabmend.split(interactions, on=on)
    assert result.groupby(split_axis).split.nunique().max() == 1
    assert result.groupby(other_axis).split.nunique().min() == 3


def test_dense_two_axis_split_keeps_nearly_optimal_row_count(interactions):
    result = tabmend.split(interactions, on=["drug", "target"], allow_discard=True)
    kept = result[result.split != "discarded"]
    fractions = pd.Series({"train": 0.7, "val": 0.2, "test": 0.1})
    assert kept.groupby("drug").split.nunique().max() == kept.groupby("target").split.nunique().max() == 1
    assert (kept.split.value_counts(normalize=True) - fractions).abs().max() <= 0.005
    max_kept_fraction = 1 / np.sqrt(fractions).sum() ** 2  # By the Cauchy-Schwarz inequality.
    assert len(kept) / len(result) >= 0.95 * max_kept_fraction


def test_sparse_two_axis_split_discards_only_connecting_rows(interactions):
    drugs, targets = np.divmod(interactions.index, 60)
    is_in_block = drugs // 5 == targets // 6
    is_connecting = (drugs % 5 == 0) & (targets == (drugs // 5 + 1) % 10 * 6)  # They join the ten blocks into a cycle.
    result = tabmend.split(interactions[is_in_block | is_connecting], on=["drug", "target"], allow_discard=True)
    assert (result.split == "discarded").sum() == 3
