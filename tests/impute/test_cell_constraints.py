"""Cells that constrain a missing amount: bounds, traces and balances; and integer amounts."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tabmend import Embedder, Imputer

INGREDIENTS = ["Drug", "Filler", "Binder", "Lubricant"]


def simulate_tablets(row_count=30):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"Drug": rng.uniform(10, 30, row_count), "Binder": rng.uniform(2, 8, row_count)}).round(1)
    table["Lubricant"] = rng.uniform(0.5, 1.5, row_count).round(1)
    return table.assign(Filler=(100 - table.sum(axis=1)).round(1))[INGREDIENTS]


@dataclass
class ConstrainedTable:
    complete: pd.DataFrame
    incomplete: pd.DataFrame
    imputer: Imputer


@pytest.fixture(scope="module")
def constrained():
    complete = simulate_tablets()
    incomplete = complete.astype(object)
    incomplete.loc[0, "Filler"] = "Q.S."
    incomplete.loc[1, ["Filler", "Binder"]] = ["ad 100", "3 to 5"]
    incomplete.loc[2, ["Filler", "Lubricant"]] = [None, "trace"]
    incomplete.loc[3, ["Drug", "Lubricant"]] = [None, "<0.2"]
    incomplete.loc[4, ["Filler", "Lubricant"]] = [None, "n.d."]
    incomplete.loc[5, ["Filler", "Binder"]] = [complete.Filler[5] + complete.Binder[5], "+"]
    incomplete.loc[6, ["Drug", "Filler"]] = [">40", None]
    return ConstrainedTable(complete, incomplete, Imputer().fit(incomplete))


def test_point_estimates_and_draws_satisfy_bounds_and_total(constrained):
    imputer = constrained.imputer
    detection_limit = constrained.complete.Lubricant.drop([2, 3, 4]).min()
    for imputed in [imputer.transform(constrained.incomplete), *imputer.draws(constrained.incomplete, 5)]:
        assert imputed.Filler[0] == pytest.approx(constrained.complete.Filler[0], abs=1e-6)
        assert 3 <= imputed.Binder[1] <= 5
        assert 0 < imputed.Lubricant[2] <= detection_limit
        assert 0 < imputed.Lubricant[3] < 0.2
        assert 0 <= imputed.Lubricant[4] <= detection_limit
        assert imputed.Binder[5] > 0
        assert imputed.Drug[6] > 40
        np.testing.assert_allclose(imputed.sum(axis=1), 100, atol=0.002)


def test_cell_list_gives_the_basis_and_interval_of_each_value(constrained):
    cells = constrained.imputer.complete(constrained.incomplete).cells.set_index(["row", "column"])
    assert cells.basis[0, "Filler"] == "by subtraction"
    assert cells.basis[1, "Filler"] == "the balance of its row"
    assert cells.loc[(1, "Binder"), ["basis", "low", "high"]].tolist() == ["within its bounds", 3, 5]
    assert cells.basis[2, "Filler"].startswith("like row")
    assert ((cells.low <= cells.value) & (cells.value <= cells.high)).all()


@pytest.mark.parametrize("method", ["dae", "mean"])
def test_column_of_balances_is_imputed_by_subtraction(tabmend, method):
    complete = simulate_tablets(12)
    complete.assign(Filler="q.s.").to_csv("in.csv", index=False)
    assert tabmend("impute", "in.csv", "-o", "out.csv", "--method", method).status == 0
    np.testing.assert_allclose(pd.read_csv("out.csv"), complete, atol=1e-6)


@pytest.mark.parametrize("cells", [{"Drug": ">60", "Filler": "50-70"}, {"Drug": 99.0, "Filler": "q.s."}])
def test_infeasible_bounds_are_rejected_with_their_line(tabmend, cells):
    table = simulate_tablets().astype(object)
    table.loc[3, list(cells)] = list(cells.values())
    table.to_csv("in.csv", index=False)
    error = tabmend("impute", "in.csv", "-o", "out.csv").error
    assert "in.csv, line 5" in error
    assert "above its total of 100" in error
    assert "--total" in error
    assert [path.name for path in Path().iterdir()] == ["in.csv"]


def test_ordinary_column_is_imputed_within_its_bounds():
    x = np.linspace(5, 20, 40).round(2)
    table = pd.DataFrame({"x": x, "y": pd.Series(x + 0.5, dtype=object)})
    table.loc[[10, 20, 30], "y"] = ["<LOD", "BLQ", "6–7"]
    imputed = Imputer().fit_transform(table).y
    assert imputed[[10, 20]].between(0, 5.5, inclusive="left").all()
    assert 6 <= imputed[30] <= 7


def test_imputed_counts_are_integers_that_sum_to_the_total():
    rng = np.random.default_rng(0)
    totals = rng.integers(10, 40, 40)
    counts = [rng.multinomial(total, [0.2, 0.3, 0.5]) for total in totals]
    table = pd.DataFrame(counts, columns=list("abc"), dtype=float)
    table.loc[::5] = np.nan
    table.loc[1::5, ["b", "c"]] = np.nan
    table["N"] = totals
    imputer = Imputer(total="N").fit(table)
    for imputed in [imputer.transform(table), *imputer.draws(table, 2)]:
        assert (imputed == imputed.round()).all().all()
        assert imputed[list("abc")].sum(axis=1).tolist() == totals.tolist()


def test_entirely_missing_row_reaches_the_total():
    table = simulate_tablets(40)
    table.loc[:7] = np.nan
    np.testing.assert_allclose(Imputer(total=100).fit_transform(table).sum(axis=1), 100, atol=1e-4)


def test_long_form_row_without_amount_is_a_used_ingredient(tabmend):
    long_table = simulate_tablets().rename_axis("id").reset_index().melt("id", INGREDIENTS, "ingredient", "amount")
    long_table.loc[(long_table.id < 6) & (long_table.ingredient != "Drug"), "amount"] = np.nan
    long_table.loc[len(long_table)] = [0, "Flavour", np.nan]
    long_table.to_csv("in.csv", index=False)
    assert tabmend("impute", "in.csv", "-o", "out.csv").status == 0
    assert (pd.read_csv("out.csv").amount > 0).all()


def test_sparse_amounts_without_total_get_a_working_suggestion(tabmend):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(5, 300, (40, 8)) * (rng.random((40, 8)) < 0.3), columns=list("ABCDEFGH"))
    table.mask(rng.random(table.shape) < 0.05).to_csv("in.csv", index=False)
    suggestion = "--columns A:H --total none"
    assert suggestion in tabmend("impute", "in.csv", "-o", "out.csv", "--method", "mean").out.replace('"', "")
    output = tabmend("impute", "in.csv", "-o", "block.csv", "--method", "mean", *suggestion.split(), "--json").out
    assert json.loads(output)["ingredients"]["columns"] == list("ABCDEFGH")


def test_embedding_distinguishes_lower_from_upper_limits():
    x = np.linspace(5, 95, 60)
    embedder = Embedder(dims=1).fit(pd.DataFrame({"x": x, "y": x[::-1] % 7}))
    low, below, high, above = embedder.transform(pd.DataFrame({"x": [5, "<4", 95, ">100"], "y": 3.0}))[:, 0]
    assert abs(below - low) < abs(below - high)
    assert abs(above - high) < abs(above - low)
