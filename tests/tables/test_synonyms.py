"""Suggested synonyms and declared aliases of ingredients."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import tabmend
from tabmend.tables.frames import convert_to_source
from tabmend.tables.layouts.detection import detect_layout, read_values
from tabmend.tables.layouts.options import LayoutOptions
from tabmend.tables.layouts.synonyms import find_likely_synonyms

DISJOINT_AMOUNTS = sparse.csr_array(np.eye(2))


@pytest.mark.parametrize(
    "pair",
    [
        ("Sodium saccharin", "Saccharine sodium"),
        ("PEG 400", "PEG-400"),
        ("Sodium lauryl sulphate", "sodium lauryl sulfate"),
        ("Mannitol", "Manitol"),
        ("Croscarmellose", "Croscamellose"),
        ("Methyl paraben", "Methylparaben"),
    ],
)
def test_spelling_variants_are_suggested_unless_they_occur_together(pair):
    assert find_likely_synonyms(list(pair), DISJOINT_AMOUNTS) == [pair]
    assert find_likely_synonyms(list(pair), sparse.csr_array(np.ones((2, 2)))) == []


@pytest.mark.parametrize(
    "pair",
    [
        ("PEG 400", "PEG 4000"),
        ("Sodium sulfate", "Sodium sulfite"),
        ("Methylcellulose", "Ethylcellulose"),
        ("Eudragit RL", "Eudragit RS"),
        ("PLGA 75:25", "PLGA 25:75"),
        ("Fe2O3", "Fe3O2"),
        ("Co", "CO"),
        ("Prednisone", "Prednisolone"),
    ],
)
def test_different_substances_are_not_suggested(pair):
    assert find_likely_synonyms(list(pair), DISJOINT_AMOUNTS) == []


def create_table_with_two_spellings():
    rng = np.random.default_rng(0)
    sweetener = rng.uniform(1, 9, 60).round(1)
    has_first_spelling = np.arange(60) % 2
    lactose = rng.uniform(20, 60, 60).round(1)
    columns = {"Saccharin": sweetener * has_first_spelling, "Lactose": lactose, "MCC": 100 - lactose - sweetener}
    return pd.DataFrame(columns | {"Saccharine": sweetener * (1 - has_first_spelling)}), sweetener


def test_alias_merges_block_columns_and_imputed_values_keep_their_column(tmp_path):
    table, sweetener = create_table_with_two_spellings()
    default_values = read_values(convert_to_source(table), LayoutOptions())
    assert '"Saccharin" = "Saccharine"' in default_values.notes[-1]
    assert (
        default_values.layout.extract_amounts(table).matrix[:, [0, 3]].nnz
        == 60
        > default_values.layout.extract_amounts(table).matrix[:, [0]].nnz
    )

    alias_path = tmp_path / "alias.csv"
    alias_path.write_text("name,alias\nE954,saccharine\nSACCHARIN,E954\n")
    values = read_values(convert_to_source(table), LayoutOptions(alias=str(alias_path)))
    assert not values.likely_synonyms
    assert "alias" not in values.notes[-1]
    np.testing.assert_array_equal(values.layout.extract_amounts(table).matrix.toarray()[:, 0], sweetener)

    incomplete = table.copy()
    incomplete.loc[:3, "Saccharine"] = np.nan
    tabmend.Imputer(alias=str(alias_path)).fit(incomplete).save(tmp_path / "m.tabmend")
    alias_path.unlink()
    np.testing.assert_allclose(tabmend.load(tmp_path / "m.tabmend").transform(incomplete), table, atol=1e-3)


def test_alias_merges_ingredient_names_in_long_form(tmp_path):
    table, sweetener = create_table_with_two_spellings()
    long_table = table.reset_index().melt("index").query("value > 0").sort_values("index").reset_index(drop=True)
    alias_path = tmp_path / "alias.csv"
    alias_path.write_text("Saccharin;Saccharine\n")
    amounts = detect_layout(long_table, LayoutOptions(alias=str(alias_path))).extract_amounts(long_table)
    np.testing.assert_array_equal(amounts.matrix.toarray()[:, amounts.ingredients.index("saccharin")], sweetener)
