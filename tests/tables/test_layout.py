"""Layout detection, its options, and the interpretation of blank cells. The tables are simulated."""

import numpy as np
import pandas as pd
import pytest

from tabmend import TabmendError, read_table
from tabmend.core.errors import ParameterError
from tabmend.tables.layouts.block import BlockLayout
from tabmend.tables.layouts.block_detection import detect_blocks
from tabmend.tables.layouts.detection import detect_layout
from tabmend.tables.layouts.long_form import LongFormLayout
from tabmend.tables.layouts.options import LayoutOptions
from tabmend.tables.schema import Schema


def create_printing_table(total=100.0, row_count=300, ingredient_count=60):
    """Return a table of metadata, sparse ingredients and process settings, and the names of its ingredients."""
    rng = np.random.default_rng(0)
    amounts = np.zeros((row_count, ingredient_count))
    for row in amounts:
        row[rng.choice(ingredient_count, 4, replace=False)] = np.round(rng.dirichlet(np.ones(4)) * total, 4)
    metadata = {
        "id": range(row_count),
        "article": rng.integers(40, size=row_count),
        "author": "A",
        "name": "x",
        "year": 2020,
        "n": 1,
    }
    process = {
        "layer height": rng.choice([0.1, 0.2], row_count) * total / 100,  # within the tolerance of the total
        "speed": rng.integers(10, 90, row_count),
    }
    block = pd.DataFrame(amounts, columns=[f"PLGA 50:{index}" for index in range(ingredient_count)]).mask(
        rng.random(amounts.shape) < 0.1
    )
    return pd.concat([pd.DataFrame(metadata), block, pd.DataFrame(process)], axis=1), block.columns.tolist()


@pytest.mark.parametrize("total", [100.0, 1.0])
def test_block_is_detected_between_metadata_and_process_columns(total):
    table, ingredients = create_printing_table(total)
    assert detect_layout(table) == BlockLayout(ingredients, total)


def test_options_override_detection():
    table, ingredients = create_printing_table(250.0)
    assert detect_layout(table) == BlockLayout(ingredients, 250.0)
    assert detect_blocks(table, LayoutOptions(total="250")) == BlockLayout(ingredients, 250.0)
    assert detect_blocks(table, LayoutOptions(metadata_cols=6, total=250)) == BlockLayout(ingredients, 250.0)
    assert detect_blocks(table, LayoutOptions(columns="plga 50:0:PLGA 50:59")) == BlockLayout(ingredients, 250.0)
    assert detect_blocks(table, LayoutOptions(columns=ingredients[:30])) == BlockLayout(ingredients[:30], None)
    assert detect_layout(table, LayoutOptions(columns="none")) is None
    assert detect_blocks(table, LayoutOptions(total="none")) == BlockLayout(ingredients, None)
    assert detect_blocks(table.assign(batch=250), LayoutOptions(total="batch")) == BlockLayout(ingredients, "batch")
    with pytest.raises(TabmendError, match="columns='FIRST:LAST'"):
        detect_blocks(table, LayoutOptions(total=777))


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("total", -5),
        ("total", "author"),
        ("metadata_cols", 67),
        ("columns", "speed:year"),
        ("slots", "author"),
        ("slots", ["author:n", "name:n"]),
        ("formula", "author"),
    ],
)
def test_invalid_option_raises_parameter_error(parameter, value):
    table, _ = create_printing_table()
    with pytest.raises(ParameterError) as error:
        detect_layout(table, LayoutOptions(**{parameter: value}))
    assert (error.value.parameter, error.value.value) == (parameter, value)


def test_constant_sums_that_are_not_mixtures_are_not_detected():
    rng = np.random.default_rng(0)
    one_hot = pd.get_dummies(rng.integers(4, size=200), dtype=float).rename(columns=str)
    lattice = pd.DataFrame(rng.binomial(15, 0.45, (2000, 8)) / 15).rename(columns=str)
    assay = pd.DataFrame({"assay": rng.normal(100, 1.5, 200), "impurity": rng.random(200) / 10})
    low_variance = pd.DataFrame(rng.normal([20, 9, 71], 0.1, (200, 3)), columns=["temperature", "pH", "speed"])
    costs = rng.uniform(20, 70, (200, 2))
    accounts = pd.DataFrame({"staff": costs[:, 0], "goods": costs[:, 1], "profit": 100 - costs.sum(axis=1)})
    noise = rng.exponential(0.09, 200)
    voice = pd.DataFrame({"harmonic share": 1 / (1 + noise), "noise ratio": noise})
    assert [detect_layout(table) for table in (one_hot, lattice, assay, low_variance, accounts, voice)] == [None] * 6


def test_block_excludes_a_comment_column_and_includes_a_column_of_limits(tmp_path):
    table, ingredients = create_printing_table()
    table = table[ingredients].assign(lead=["<0.01", *[None] * 299], remarks=[None, "cracked", *[None] * 298])
    assert detect_layout(table) == BlockLayout([*ingredients, "lead"], 100.0)
    table.to_csv(tmp_path / "t.csv", index=False)
    assert read_table(tmp_path / "t.csv")["remarks"][1] == "cracked"


def test_long_form_is_detected_and_a_duplicate_row_raises():
    table, ingredients = create_printing_table()
    long_table = (
        table.melt(["article", "id"], ingredients, "ingredient", "amount").query("amount != 0").reset_index(drop=True)
    )
    layout = detect_layout(long_table)
    assert layout == LongFormLayout("id", "ingredient", "amount", 100.0)
    with pytest.raises(TabmendError, match="occurs twice"):
        layout.extract_amounts(pd.concat([long_table, long_table.head(1)]))


def test_blanks_are_missing_in_a_dense_block_and_unused_in_a_sparse_block(tmp_path):
    rng = np.random.default_rng(0)
    dense = pd.DataFrame(rng.dirichlet(np.ones(5), 200) * 100, columns=list("abcde"))
    dense.mask(rng.random(dense.shape) < 0.2).to_csv(tmp_path / "dense.csv", index=False)
    assert read_table(tmp_path / "dense.csv").isna().mean().mean() > 0.15
    table, ingredients = create_printing_table()
    table[ingredients].astype(object).fillna("?").replace(0, "").to_csv(tmp_path / "sparse.csv", index=False)
    np.testing.assert_allclose(read_table(tmp_path / "sparse.csv"), table[ingredients])


def test_empty_column_does_not_turn_missing_values_into_unused_ingredients(tmp_path):
    rng = np.random.default_rng(0)
    dense = pd.DataFrame(rng.dirichlet(np.ones(5), 200) * 100, columns=list("abcde")).mask(rng.random((200, 5)) < 0.1)
    dense.assign(notes=np.nan).to_csv(tmp_path / "t.csv", index=False)
    np.testing.assert_allclose(read_table(tmp_path / "t.csv")[dense.columns], dense)


def test_text_in_a_rare_ingredient_raises_and_does_not_end_the_block(tmp_path):
    table, ingredients = create_printing_table()
    text_table = table[ingredients].astype(object).fillna("?").replace(0, "")
    text_table.insert(30, "rare", ["", "some", *[""] * 298])
    text_table.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(TabmendError, match='line 3, column "rare": "some"'):
        read_table(tmp_path / "t.csv")


@pytest.mark.parametrize("name", ["id", "subject", "USUBJID", "Pat. No.", "animal_id"])
@pytest.mark.parametrize("last_id", ["207", "207a"])
def test_subject_column_with_repeated_values_is_an_id(tmp_path, name, last_id):
    pd.DataFrame({name: [*map(str, range(101, 112)), last_id] * 10, "donor": [1, 2, 3] * 40}).to_csv(
        tmp_path / "t.csv", index=False
    )
    assert [column.kind for column in Schema.infer(read_table(tmp_path / "t.csv")).columns] == ["id", "integer"]


def test_schema_infers_column_kinds_and_levels():
    row_indices = np.arange(120)
    table = pd.DataFrame(
        {
            "sample no": row_indices * 7,
            "patient_id": row_indices // 5,
            "ward_id": row_indices % 4,
            "visits": row_indices % 9,
            "dose": row_indices / 7,
            "smoker": ["Yes", "no", "YES"] * 40,
            "genotype": ["AA", "Aa", "aa"] * 40,
            "grade": ["Fine", "fine ", "Coarse"] * 40,
            "remark": [f"word {row}" for row in row_indices],
        }
    )
    columns = Schema.infer(table).columns
    assert " ".join(column.kind for column in columns) == "id id category integer number boolean category category text"
    assert [column.levels for column in columns[5:8]] == [["YES", "no"], ["AA", "Aa", "aa"], ["Fine", "Coarse"]]
