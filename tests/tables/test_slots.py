"""Detection and imputation of the slot layout. The tables are simulated."""

import numpy as np
import pandas as pd
import pytest

import tabmend
from tabmend import TabmendError
from tabmend.tables.io.read import read_source
from tabmend.tables.layouts.detection import apply_layout, detect_layout, read_values
from tabmend.tables.layouts.options import LayoutOptions
from tabmend.tables.layouts.slots import SlotLayout

HEADERS = ["Filler", "Filler %", "Binder", "Binder %", "Lubricant", "Lubricant %"]


def create_slot_table(row_count=60):
    """Return three slots that sum to 100. The binder slot is empty in every third row."""
    rng = np.random.default_rng(0)
    binder = np.where(np.arange(row_count) % 3, rng.integers(2, 9, row_count), np.nan)
    lubricant = rng.integers(1, 4, row_count) / 2
    columns = [
        rng.choice(["Lactose", "Mannitol", "MCC"], row_count),
        100 - np.nan_to_num(binder) - lubricant,
        np.where(np.isnan(binder), None, rng.choice(["PVP", "HPC"], row_count)),
        binder,
        rng.choice(["Talc", "MgSt"], row_count),
        lubricant,
    ]
    return pd.DataFrame(dict(zip(HEADERS, columns, strict=True)))


def extract_amount_frame(table, options=None):
    amounts = detect_layout(table, options).extract_amounts(table)
    return pd.DataFrame(amounts.matrix.toarray(), columns=amounts.ingredients)


def pivot_with_pandas(table):
    long_rows = pd.concat(
        table[HEADERS[start : start + 2]].set_axis(["name", "amount"], axis=1) for start in (0, 2, 4)
    ).dropna()
    return long_rows.pivot(columns="name", values="amount").fillna(0).rename(columns=str.lower)


@pytest.mark.parametrize(
    "headers",
    [
        HEADERS,
        ["filler_name", "filler_wt_pct", "binder_name", "binder_wt_pct", "lube_name", "lube_wt_pct"],
        ["Excipient 1", "Amount 1", "Excipient 2", "Amount 2", "Excipient 3", "Amount 3"],
        ["Filler", "mg", "Binder", "mg.1", "Lubricant", "mg.2"],
        ["Type of filler", "Conc. of filler", "Type of binder", "Conc. of binder", "Glidant", "Glidant (% w/w)"],
    ],
)
@pytest.mark.parametrize("order", [[0, 1, 2, 3, 4, 5], [1, 0, 3, 2, 5, 4]])
@pytest.mark.parametrize("in_mg", [False, True])
def test_slots_are_detected_by_their_headers(headers, order, in_mg):
    table = create_slot_table()
    if in_mg:
        table[HEADERS[1::2]] = table[HEADERS[1::2]].mul(np.arange(60) + 100, axis=0)
    input_table = table.set_axis(headers, axis=1).iloc[:, order].assign(hardness=np.arange(60) % 7 + 3.5)
    assert detect_layout(input_table).total == (None if in_mg else 100)
    pd.testing.assert_frame_equal(
        extract_amount_frame(input_table), pivot_with_pandas(table), check_like=True, check_names=False
    )


def test_slots_with_german_headers_are_detected_by_their_sum():
    table = create_slot_table()
    input_table = table.set_axis(["Füllstoff", "Anteil", "Bindemittel", "Menge", "Schmiermittel", "Gehalt"], axis=1)
    pd.testing.assert_frame_equal(
        extract_amount_frame(input_table), pivot_with_pandas(table), check_like=True, check_names=False
    )


def test_slots_are_paired_by_number_when_all_names_precede_all_amounts():
    table = create_slot_table()
    input_table = table.set_axis(["Name1", "Amount1", "Name2", "Amount2", "Name3", "Amount3"], axis=1)
    amounts = extract_amount_frame(input_table.iloc[:, [0, 2, 4, 1, 3, 5]])
    pd.testing.assert_frame_equal(amounts, pivot_with_pandas(table), check_like=True, check_names=False)


def test_codes_are_scoped_by_role_and_a_fixed_ingredient_completes_the_total():
    table = create_slot_table()
    for name in HEADERS[::2]:
        table[name] = pd.factorize(table[name])[0] + 1
    drug = np.arange(60) % 5 * 5.0 + 5
    table = table.fillna(0).assign(**{"Filler %": table["Filler %"] - drug, "API %": drug, "Release %": 90 - drug})
    amounts = extract_amount_frame(table)
    assert {"filler 1", "binder 1", "lubricant 2", "api %"} < set(amounts)
    np.testing.assert_allclose(amounts.sum(axis=1), 100)


def test_balance_implies_a_total_of_100():
    layout = detect_layout(create_slot_table().assign(**{"Filler %": "q.s."}))
    assert (layout.slot_amount_columns, layout.total) == (HEADERS[1::2], 100)


def test_clinical_columns_are_not_slots_unless_declared():
    rng = np.random.default_rng(0)

    def draw_labels(*labels):
        return rng.choice(labels, 80)

    def draw_values():
        return rng.uniform(40, 90, 80).round(1)

    trial = {
        "sex": draw_labels("f", "m"),
        "weight": draw_values(),
        "arm": draw_labels("A", "B"),
        "dose mg": draw_values(),
    }
    doses = {
        "arm": draw_labels("A", "B"),
        "dose 1": draw_values(),
        "route": draw_labels("iv", "oral"),
        "dose 2": draw_values(),
    }
    counts = rng.poisson(6, (2, 80))
    flags = rng.integers(2, size=(2, 80))
    blood_counts = {"eos": counts[0], "eos %": counts[0] / 2.1, "baso": counts[1], "baso %": counts[1] / 1.9}
    drugs = {"statin": flags[0], "statin mg": flags[0] * 20, "aspirin": flags[1], "aspirin mg": flags[1] * 75}
    assert [detect_layout(pd.DataFrame(table)) for table in (trial, doses, blood_counts, drugs)] == [None] * 4
    assert not isinstance(detect_layout(create_slot_table(), LayoutOptions(slots="none")), SlotLayout)
    layout = detect_layout(pd.DataFrame(doses), LayoutOptions(slots=["arm:dose 1", "route:dose 2"]))
    assert layout.name_columns == ["arm", "route"]


def create_continued_table(style):
    """Return a table in which every fourth formulation has half of its filler, as starch, in a continuation row."""
    table = create_slot_table()
    long_rows = []
    for row_index, row in table.assign(id=[f"F{index}" for index in range(60)], hardness=np.arange(60) / 7).iterrows():
        if row_index % 4 == 0:
            row["Filler %"] /= 2
        long_rows.append(dict(row))
        if row_index % 4 == 0:
            long_rows.append(
                (dict(row) if style == "repeated" else {}) | {"Filler": "Starch", "Filler %": row["Filler %"]}
            )
    return pd.DataFrame(long_rows)


@pytest.mark.parametrize("style", ["blank", "repeated"])
@pytest.mark.parametrize("dropped_columns", [[], ["id"]])
def test_continuation_row_belongs_to_the_previous_formulation(style, dropped_columns):
    amounts = extract_amount_frame(create_continued_table(style).drop(columns=dropped_columns))
    np.testing.assert_allclose(amounts.sum(axis=1), np.full(60, 100))
    assert (amounts["starch"] > 0).tolist() == [row_index % 4 == 0 for row_index in range(60)]


def test_row_that_only_swaps_an_ingredient_is_a_separate_formulation():
    table = create_slot_table().iloc[np.arange(60) // 2].reset_index(drop=True)
    table["Filler"] = ["Lactose", "Mannitol"] * 30
    table[HEADERS[1::2]] = table[HEADERS[1::2]].mul(np.arange(60) // 2 + 100, axis=0)
    for metadata in ({}, {"article": np.arange(60) // 10}, {"hardness": np.arange(60) / 7}):
        assert len(extract_amount_frame(table.assign(**metadata))) == 60


def test_long_form_with_the_id_in_the_first_row_only_is_read_as_one_slot():
    long_rows = pivot_with_pandas(create_slot_table()).stack().loc[lambda amounts: amounts > 0].reset_index()
    long_rows = long_rows.set_axis(["Batch", "Ingredient", "% w/w"], axis=1)
    long_rows["Batch"] = ("F" + long_rows["Batch"].astype(str)).astype(object).mask(long_rows["Batch"].duplicated())
    pd.testing.assert_frame_equal(
        extract_amount_frame(long_rows), pivot_with_pandas(create_slot_table()), check_like=True, check_names=False
    )


def test_empty_slot_stays_empty_and_named_slot_is_imputed(tmp_path):
    original = create_slot_table()
    table = original.assign(**{"Binder viscosity": original["Binder"].map({"PVP": 5.5, "HPC": 75.0})})
    table.loc[[1, 2], "Binder %"] = table.loc[[2, 3], "Filler %"] = np.nan
    table.to_csv(tmp_path / "t.csv", index=False)
    source = read_source(tmp_path / "t.csv")
    imputer = tabmend.Imputer().fit(source)
    cells = imputer.complete(source).cells
    expected_cells = [[1, "Binder %"], [2, "Filler %"], [2, "Binder %"], [3, "Filler %"]]
    assert cells[["row", "column"]].to_numpy().tolist() == expected_cells
    imputer.save(tmp_path / "m.tabmend")
    model = tabmend.load(tmp_path / "m.tabmend")
    imputed = model.transform(table.head(4))
    np.testing.assert_allclose(imputed[HEADERS[1::2]].sum(axis=1), 100, atol=1e-3)
    np.testing.assert_allclose(imputed["Binder %"], original["Binder %"].head(4), atol=4)
    with pytest.raises(TabmendError, match='no ingredient "sorbitol"'):
        model.transform(table.head(4).assign(Filler="Sorbitol"))


def test_repeated_missing_value_is_imputed_equally_in_both_rows():
    table = create_continued_table("repeated")
    expected = table.loc[0, "Lubricant %"]
    table.loc[[0, 1], "Lubricant %"] = np.nan
    np.testing.assert_allclose(tabmend.Imputer().fit_transform(table).loc[[0, 1], "Lubricant %"], expected, atol=1e-3)


def test_known_ingredients_fix_the_columns_and_unseen_ingredients_are_listed():
    table = create_slot_table()
    amounts = detect_layout(table).extract_amounts(table, ["talc", "starch", "lactose"], for_imputation=False)
    np.testing.assert_array_equal(
        amounts.matrix.toarray(), pivot_with_pandas(table).assign(starch=0)[amounts.ingredients]
    )
    assert set(amounts.unseen_ingredients) == {"mannitol", "mcc", "pvp", "hpc", "mgst"}


def test_ignored_column_is_not_a_name_column(tmp_path):
    create_slot_table().to_csv(tmp_path / "t.csv", index=False)
    values = read_values(read_source(tmp_path / "t.csv"), LayoutOptions(), ignore=["Filler"])
    assert "Filler" not in values.layout.column_names


def test_without_a_total_only_an_extreme_amount_is_flagged():
    table = create_slot_table(90)
    table[HEADERS[1::2]] = table[HEADERS[1::2]].mul(np.random.default_rng(0).uniform(0.5, 5, 90).round(1), axis=0)
    assert tabmend.AnomalyDetector().fit(table).inspect(table).cells.empty
    table.loc[5, "Filler %"] *= 100
    cells = tabmend.AnomalyDetector().fit(table).inspect(table).cells
    assert cells[["row", "column"]].to_numpy().tolist() == [[5, "Filler %"]]


def test_apply_layout_reads_auxiliary_columns_to_find_continuation_rows(tmp_path):
    table = create_continued_table("repeated")
    table.loc[3] = table.loc[2].replace({"F1": "F1b", table.loc[2, "Filler"]: "Sorbitol"})
    table.to_csv(tmp_path / "t.csv", index=False)
    source = read_source(tmp_path / "t.csv")
    layout = detect_layout(source.to_frame())
    frame = apply_layout(source, source.to_frame(layout.column_names), layout, "auto").frame
    assert layout.extract_amounts(frame).formulation_indices[:5].tolist() == [0, 0, 1, 2, 3]
