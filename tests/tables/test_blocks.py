"""Detection and imputation of ingredient blocks. The tables are simulated."""

import numpy as np
import pandas as pd
import pytest

import tabmend
from tabmend import TabmendError, read_table
from tabmend.cli.flags import format_flag
from tabmend.core.parameters import use_parameter_syntax
from tabmend.tables.layouts.block import BlockLayout
from tabmend.tables.layouts.detection import detect_layout
from tabmend.tables.layouts.multi_block import MultiBlockLayout
from tabmend.tables.layouts.options import LayoutOptions

ROW_INDICES = np.arange(120)


def create_block(prefix, column_count, used_count, row_count=120, total=100.0):
    rng = np.random.default_rng([0, column_count])
    amounts = np.zeros((row_count, column_count))
    for row in amounts:
        values = np.round(rng.dirichlet(np.full(used_count, 3.0)) * total, 2)
        row[rng.choice(column_count, used_count, replace=False)] = values
    return pd.DataFrame(amounts).add_prefix(prefix)


def create_measurements(prefix, column_count):
    return pd.DataFrame(np.random.default_rng(1).normal(40, 9, (120, column_count)).round(1)).add_prefix(prefix)


@pytest.mark.parametrize("used_count", [3, 8])
@pytest.mark.parametrize("inner_column", [30 + ROW_INDICES % 17, 180.0 + ROW_INDICES, 25, ROW_INDICES % 3 / 9])
def test_block_excludes_unrelated_inner_columns(used_count, inner_column):
    table = create_block("a", 8, used_count)
    expected = BlockLayout(list(table), 100.0)
    table.insert(3, "x", inner_column)
    table.insert(7, "mixer", ["V", "drum", "bin"] * 40)
    assert detect_layout(table) == expected


def test_block_includes_constant_ingredient_and_excludes_constant_setting():
    table = create_block("a", 5, 5, total=98.0)
    table.insert(2, "lubricant", 2.0)
    expected = BlockLayout(list(table), 100.0)
    table.insert(4, "x", 25.0)
    assert detect_layout(table) == expected


def test_block_is_detected_after_hundreds_of_other_columns():
    block = create_block("a", 12, 4)
    table = pd.concat([create_measurements("d", 700), block, create_measurements("e", 50)], axis=1)
    assert detect_layout(table) == BlockLayout(list(block), 100.0)


def test_blocks_are_detected_with_different_totals():
    core = create_block("core", 9, 4)
    coating = create_block("coat", 5, 3, total=1.0)
    coating = coating.div(coating.sum(axis=1), axis=0)
    ink_weights = ROW_INDICES + 50.0
    ink = create_block("ink", 4, 3).mul(ink_weights / 100, axis=0)
    table = pd.concat([core, coating, create_measurements("d", 2), ink], axis=1).assign(ink_weight=ink_weights)
    expected = MultiBlockLayout([list(core), list(coating), list(ink)], [100.0, 1.0, "ink_weight"], synonyms=[])
    assert detect_layout(table) == expected


def test_declared_ranges_are_separate_blocks_or_one_block_according_to_their_sums():
    core = create_block("core", 6, 4)
    coating = create_block("coat", 4, 3)
    table = pd.concat([core, coating], axis=1)
    two_blocks = MultiBlockLayout([list(core), list(coating)], [100.0, 100.0], synonyms=[])
    assert detect_layout(table, LayoutOptions(columns=["core0:core5", "coat0:coat3"])) == two_blocks
    assert detect_layout(table, LayoutOptions(columns=[list(core), list(coating)])) == two_blocks
    assert detect_layout(table, LayoutOptions(columns=["core0:core2", "core3:core5"])) == BlockLayout(list(core), 100.0)
    with pytest.raises(TabmendError, match='"core3" is named twice'):
        detect_layout(table, LayoutOptions(columns=["core0:core3", "core3:core5"]))


@pytest.mark.parametrize("seed", range(5))
def test_low_variance_columns_of_a_wide_table_are_not_a_block(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(rng.normal(25, 2, 400), 0.2, (30, 400))).add_prefix("p")
    assert detect_layout(table.mask(rng.random(table.shape) < 0.1)) is None


def test_repeated_descriptors_indicators_and_complementary_pairs_are_not_a_block():
    rng = np.random.default_rng(0)
    drugs = rng.uniform(5, 60, (4, 5))[rng.choice(4, 200, p=[0.7, 0.1, 0.1, 0.1])]
    descriptors = pd.DataFrame(np.column_stack([drugs, rng.random(200) / 10])).add_prefix("d")
    indicators = pd.get_dummies(pd.DataFrame(rng.integers(4, size=(200, 3))).astype(str), dtype=float)
    ages = rng.integers(20, 80, 200)
    patients = pd.DataFrame({"age": ages, "born": 2020 - ages, "pulse": rng.integers(50, 110, 200)})
    assert [detect_layout(table) for table in (descriptors, indicators, patients)] == [None] * 3


def test_block_is_detected_in_four_rows():
    table = pd.DataFrame({"drug": [10, 20, 10, 30], "lactose": [60, 55, 45, 40], "mcc": [29, 23, 44, 28]})
    assert detect_layout(table.assign(talc=[1, 2, 1, 2])) == BlockLayout(["drug", "lactose", "mcc", "talc"], 100.0)


def test_each_block_is_imputed_to_its_total_also_by_a_loaded_model(tmp_path):
    expected = pd.concat([create_block("core", 6, 4), create_block("coat", 4, 3)], axis=1)
    expected.iloc[100:, 6:] = 0  # uncoated
    table = expected.assign(hardness=expected["core0"] + expected["coat0"])
    table.loc[:9, ["core1", "coat2"]] = np.nan
    table.loc[20:24, "hardness"] = np.nan
    imputer = tabmend.Imputer().fit(table)
    imputed = imputer.transform(table)
    np.testing.assert_allclose(imputed[expected.columns], expected, atol=0.05)
    assert imputed.notna().all(axis=None)
    imputer.save(tmp_path / "model.tabmend")
    reordered = table.iloc[:, ::-1].rename(columns=str.upper)
    imputed_after_loading = tabmend.load(tmp_path / "model.tabmend").transform(reordered).rename(columns=str.lower)
    np.testing.assert_allclose(imputed_after_loading[table.columns], imputed)


def test_error_in_the_second_block_is_corrected_from_that_block():
    original = pd.concat([create_block("core", 6, 6), create_block("coat", 4, 4)], axis=1)
    table = original.copy()
    table.loc[7, "coat1"] *= 10
    cells = tabmend.AnomalyDetector().fit(table).inspect(table).cells
    assert cells[["row", "column"]].to_numpy().tolist() == [[7, "coat1"]]
    assert cells["expected"][0] == pytest.approx(original.loc[7, "coat1"])


def test_approximate_total_raises_and_both_suggested_options_work(tmp_path):
    path = tmp_path / "table.csv"
    analyses = create_block("oxide", 12, 3).mul(np.random.default_rng(0).normal(93, 2.5, 120) / 100, axis=0)
    analyses.replace(0, np.nan).assign(density=create_measurements("d", 1)).to_csv(path, index=False)
    with pytest.raises(TabmendError, match="mostly blank and add up to about 9") as error:
        read_table(path)
    assert "pass columns=['oxide0:oxide11'] blank='unused'." in str(error.value)
    with use_parameter_syntax(format_flag), pytest.raises(TabmendError) as error:
        read_table(path)
    assert "pass --columns oxide0:oxide11 --blank unused." in str(error.value)
    table = read_table(path, columns=["oxide0:oxide11"], blank="unused")
    np.testing.assert_allclose(table[analyses.columns], analyses)
    assert read_table(path, blank="missing").isna().sum().sum() == 120 * 9


def test_mostly_blank_measurements_are_read_as_missing(tmp_path):
    path = tmp_path / "table.csv"
    rng = np.random.default_rng(0)
    lab_results = create_measurements("lab", 10).mask(rng.random((120, 10)) < 0.7)
    is_unanswered = create_block("a", 10, 3).to_numpy() == 0  # Each respondent answers three of ten questions.
    answers = pd.DataFrame(rng.integers(1, 8, (120, 10))).mask(is_unanswered).add_prefix("q")
    for table in (lab_results, answers):
        table.assign(id=range(120)).to_csv(path, index=False)
        assert read_table(path).isna().sum().sum() == table.isna().sum().sum()


def test_blanks_of_a_small_table_mean_unused_only_if_their_rows_reach_the_total(tmp_path):
    path = tmp_path / "table.csv"
    text = "Drug,Lactose,MCC,MgSt\n10,89,,1\n20,,78,2\n30,44,25,1\n15,?,,2\n25,20,54,1\n40,30,28,2\n"
    path.write_text(text)
    assert read_table(path)["MCC"].tolist() == [0, 78, 25, 0, 54, 28]
    path.write_text(text.replace("89", "60"))
    assert read_table(path)["MCC"].isna().sum() == 2


def test_block_with_a_constant_partial_sum_includes_its_balance_column():
    table = create_block("surfactant", 3, 3, total=20.0).assign(water="q.s.")
    assert detect_layout(table) == BlockLayout(list(table), 100.0)


def test_block_is_detected_from_three_complete_rows():
    table = create_block("a", 10, 10, row_count=60)
    table.iloc[3:] = table.iloc[3:].mask(np.arange(57)[:, None] % 5 == np.arange(10) % 5)
    assert detect_layout(table) == BlockLayout(list(table), 100.0)
