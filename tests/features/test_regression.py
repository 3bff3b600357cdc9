"""Numeric targets. All tables here are simulated."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.metrics import r2_score

import tabmend as library
from tabmend import StackedRegressor, TabmendError
from tabmend.features.numeric_targets import is_numeric_target
from tabmend.predictors.trees import RandomForest
from tabmend.tables.frames import convert_to_source

INGREDIENTS = ["PLA", "PEG", "Talc", "Starch", "Drug"]
SMALL_NETWORK = {"epochs": 5, "pretrain_epochs": 1, "members": 1, "hidden": (16, 8)}
SMALL_NETWORK_FLAGS = "--epochs 5 --pretrain-epochs 1 --members 1 --hidden 16 8"


@pytest.fixture(autouse=True)
def small_budgets(set_regression_budgets):
    limits = {"forest_tree_count": 10, "boosting_tree_count": 20, "kernel_step_count": 6, "max_kernel_rows": 500}
    set_regression_budgets(limits, limits)


@pytest.fixture
def run(tabmend):
    def run_command(command):
        result = tabmend(*command.split(), *(SMALL_NETWORK_FLAGS.split() if command.startswith("train") else ()))
        assert result.status == 0, result.error
        return result.out

    return run_command


def simulate_formulations(article_count=30, seed=0, offset_std=2.0):
    """Five formulations for each article. Each article adds a random offset to `strength`."""
    rng = np.random.default_rng(seed)
    row_count = 5 * article_count
    used_mask = (rng.random((row_count, 5)) < 0.6) | (np.arange(5) < 2)
    amounts = used_mask * rng.uniform(0.2, 1, (row_count, 5))
    table = pd.DataFrame((100 * amounts / amounts.sum(axis=1, keepdims=True)).round(2), columns=INGREDIENTS)
    table.insert(0, "article", [f"paper {index // 5}" for index in range(row_count)])
    table["temperature"] = rng.uniform(150, 220, row_count).round()
    strength = 0.6 * table.PLA - 0.3 * table.Talc + 0.1 * table.temperature + rng.normal(size=row_count)
    return table.assign(strength=(strength + offset_std * rng.normal(size=article_count).repeat(5)).round(2))


def simulate_molecules(row_count=90):
    rng = np.random.default_rng(0)
    fragments = rng.choice(["C", "CC", "C(O)", "C(F)", "c1ccc(cc1)", "C(=O)N"], (row_count, 5))
    smiles = pd.Series(["".join(row) + "C" for row in fragments])
    return pd.DataFrame({"smiles": smiles, "logs": smiles.str.count("O") - 0.3 * smiles.str.count("[Cc]") + 0.01})


def test_intervals_and_reported_r2_hold_on_new_groups():
    table = simulate_formulations(80)
    test_table = simulate_formulations(400, seed=1)
    model = StackedRegressor(**SMALL_NETWORK).fit(table, table.strength)
    predicted = model.predict_table(test_table)
    figures = model.scores_[0].figures()
    assert 0.85 < test_table.strength.between(predicted.strength_low, predicted.strength_high).mean() < 0.96
    assert model.score(test_table, test_table.strength) == pytest.approx(
        r2_score(test_table.strength, predicted.strength_predicted)
    )
    assert model.score(test_table, test_table.strength) == pytest.approx(figures["r2"], abs=0.03)
    assert figures["r2_interval"][0] < figures["r2"] < figures["r2_interval"][1]
    assert figures["r2"] > 0.9


def test_commands_match_estimator(run):
    simulate_formulations().to_csv("in.csv", index=False)
    summary = run("train in.csv --target strength -o m --report train.html")
    scores = json.loads(run("predict m in.csv -o out.csv --json --report predict.html"))["scores"]
    table = library.read_table("in.csv")
    written = pd.read_csv("out.csv")
    model = StackedRegressor(**SMALL_NETWORK).fit(table, table.strength)
    expected = model.predict_table(table).drop(columns="outside")
    assert list(written.columns) == [*table.columns, *expected.columns, "outside"]
    np.testing.assert_allclose(written[expected.columns], expected, rtol=1e-5)
    np.testing.assert_allclose(library.load("m").transform(table), model.transform(table), atol=1e-6)
    assert scores["strength"]["r2"] == pytest.approx(r2_score(table.strength, written.strength_predicted), abs=1e-5)
    assert summary.startswith("\n".join(model.scores_[0].describe()))
    assert 'Numeric target "strength": 150 values' in summary
    assert "holds the inputs of 150 training rows" in summary
    assert [Path(page).read_text(encoding="utf-8").count("<img") for page in ("train.html", "predict.html")] == [1, 1]


def test_random_group_level_target_does_not_beat_mean(run):
    rng = np.random.default_rng(0)
    table = simulate_formulations(40)
    table[INGREDIENTS] = table.groupby("article")[INGREDIENTS].transform("first")
    table.assign(strength=rng.normal(size=40).repeat(5).round(3)).to_csv("in.csv", index=False)
    summary = run("train in.csv --target strength -o m")
    assert summary.startswith('Nothing beats the mean for "strength"')
    assert float(re.search(r"R² on new rows of known groups: (.*)\.", summary)[1]) > 0.6


def test_target_value_does_not_leak_into_out_of_fold_prediction():
    table = simulate_formulations()
    perturbed = table.assign(strength=table.strength.mask(table.article == "paper 3", 99.0))
    (score,) = StackedRegressor(**SMALL_NETWORK).fit(table, table.strength).scores_
    (perturbed_score,) = StackedRegressor(**SMALL_NETWORK).fit(perturbed, perturbed.strength).scores_
    perturbed_mask = perturbed_score.y_true == 99
    assert perturbed_mask.sum() == 5
    y_pred = score.predictions["model"]
    perturbed_y_pred = perturbed_score.predictions["model"]
    np.testing.assert_array_equal(y_pred[perturbed_mask], perturbed_y_pred[perturbed_mask])
    assert not np.allclose(y_pred[~perturbed_mask], perturbed_y_pred[~perturbed_mask])


@pytest.mark.parametrize("target", ["strength", "strong"])
def test_test_partition_does_not_affect_model_unless_refitted(run, target):
    table = simulate_formulations().assign(
        split=np.repeat(["Train", "val", "test"], [95, 30, 25]), cluster=np.arange(150) // 5
    )
    strength = table.pop("strength")
    table[target] = strength if target == "strength" else strength > 35
    perturbed = table.copy()
    test_mask = table.split == "test"
    perturbed.loc[test_mask, "temperature"] = 987
    perturbed.loc[test_mask, target] = table[target][test_mask].to_numpy()[::-1]
    table.to_csv("a.csv", index=False)
    perturbed.to_csv("b.csv", index=False)
    summary = run(f"train a.csv --target {target} -o a")
    assert "trained on 95 rows in train, validated on 30 in val, scored on 25 in test" in summary
    run(f"train b.csv --target {target} -o b")
    assert "refitted on all rows" in run(f"train b.csv --target {target} -o c --refit")
    expected = library.load("a").predict_table(table)
    pd.testing.assert_frame_equal(library.load("b").predict_table(table), expected)
    assert not library.load("c").predict_table(table).equals(expected)
    assert [column.name for column in library.load("a").schema_.modeled_columns] == [*INGREDIENTS, "temperature"]
    assert json.loads(run("predict a a.csv -o out.csv --json"))["scores"][target]["rows"] == 25
    estimator_class = StackedRegressor if target == "strength" else library.StackedClassifier
    pd.testing.assert_frame_equal(
        estimator_class(**SMALL_NETWORK).fit(perturbed, perturbed[target]).predict_table(table), expected
    )


def test_folds_in_split_column_are_used_for_cross_validation(run):
    simulate_formulations().assign(split=[f"fold{index // 50 + 1}" for index in range(150)]).to_csv(
        "in.csv", index=False
    )
    assert 'Cross-validated on the 3 folds in "split"' in run("train in.csv --target strength -o m")


def test_train_accepts_mixed_skewed_sparse_and_censored_targets(run):
    table = simulate_formulations(40)
    y_true = table.strength
    viscosity = np.exp(table.strength / 5)
    table = table.assign(
        grade=np.where(y_true > 35, "hard", "soft"),
        viscosity=viscosity.round(2).mask(table.index % 3 == 0),
        strength=y_true.astype(object).mask(y_true > 42, ">42"),
    )
    table.to_csv("in.csv", index=False)
    record = json.loads(run("train in.csv --target grade --target strength --target viscosity -o m --json"))
    run("predict m in.csv -o out.csv --report out.html")
    run("embed in.csv --model m -o z.csv")
    written = pd.read_csv("out.csv")
    assert record["kinds"] == {"grade": "category", "strength": "number", "viscosity": "number"}
    assert [scores["log_scale"] for scores in record["numbers"].values()] == [False, True]
    assert record["numbers"]["strength"]["rows"] == (y_true <= 42).sum()
    assert written.strength_predicted[y_true > 48].mean() == pytest.approx(y_true[y_true > 48].mean(), rel=0.1)
    assert r2_score(np.log(viscosity), np.log(written.viscosity_predicted)) > 0.9
    assert (written.viscosity_low > 0).all()
    assert written.grade_p_hard.between(0, 1).all()


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("weight loss", [*range(53)] * 3, True),
        ("digit", [*range(10)] * 5, False),
        ("class", [*range(26)] * 5, False),
        ("dose", [0.5, 1.0] * 9, False),
        ("hardness", [3, 8, 4, 9, 12, 7, 5], True),
        ("impurity", ["<0.05", "0.1", "0.25", "0.3"] * 4, True),
        ("stage", ["1", "2", "2b", "3"] * 4, False),
    ],
)
def test_target_kind_is_inferred_unless_declared(name, values, expected):
    source = convert_to_source(pd.DataFrame({name: values}))
    assert is_numeric_target(source, name) == expected
    assert is_numeric_target(source.with_declared_kinds({name: "category" if expected else "number"}), name) != expected


def test_layouts_of_same_formulations_give_same_predictions(run):
    table = simulate_formulations().rename_axis("formulation_id").reset_index()
    table.to_csv("zeros.csv", index=False)
    table.assign(**table[INGREDIENTS].replace(0, np.nan)).to_csv("blanks.csv", index=False)
    lines = table.melt([name for name in table if name not in INGREDIENTS], var_name="ingredient", value_name="amount")
    lines = lines.query("amount > 0").sort_values("formulation_id", kind="stable")
    lines.to_csv("long.csv", index=False)
    results = {}
    for name in ("zeros", "blanks", "long"):
        assert "on 150 rows" in run(f"train {name}.csv --target strength -o m")
        run(f"predict m {name}.csv -o out.csv")
        results[name] = pd.read_csv("out.csv")
    assert len(results["long"]) == len(lines)
    np.testing.assert_array_equal(results["blanks"].strength_predicted, results["zeros"].strength_predicted)
    by_id = results["long"].groupby("formulation_id").strength_predicted
    assert (by_id.nunique() == 1).all()
    assert r2_score(results["zeros"].strength_predicted, by_id.first()) > 0.98
    lines.replace("Talc", "Kaolin").to_csv("new.csv", index=False)
    run("predict m new.csv -o out.csv")
    flagged_mask = pd.read_csv("out.csv").fillna("").outside.str.contains("new ingredient Kaolin")
    assert flagged_mask.tolist() == (table.Talc[lines.formulation_id] > 0).tolist()
    run("embed long.csv --ignore strength --epochs 2 -o z.csv")
    assert (pd.read_csv("z.csv").groupby("formulation_id").z1.nunique() == 1).all()


def test_predict_keeps_every_row_and_adds_similarity_and_flags(run):
    table = (
        simulate_formulations()
        .drop(columns="temperature")
        .assign(Wax=0.0)[["article", *INGREDIENTS, "Wax", "strength"]]
    )
    table.to_csv("in.csv", index=False)
    run("train in.csv --target strength --columns PLA:Wax -o m")
    Path("new.csv").write_text(
        "name,PLA,PEG,Talc,Wax\nusual,40,35,25,\n,,,,\nwaxy,40,35,5,20\nhigh,95,5,,\ngap,40,?,25,\nshort,40,25,0,0\n"
    )
    run("predict m new.csv -o out.csv")
    written = pd.read_csv("out.csv").fillna({"outside": "", "name": ""}).set_index("name")
    assert written.index.tolist() == ["usual", "", "waxy", "high", "gap", "short"]
    expected_similarity = np.minimum(table[INGREDIENTS].to_numpy(), [40, 35, 25, 0, 0]).sum(axis=1).max() / 100
    assert written.similarity["usual"] == pytest.approx(expected_similarity, abs=1e-3)
    assert written.outside["usual"] == ""
    assert "new ingredient Wax" in written.outside["waxy"]
    assert "PLA above the training range" in written.outside["high"]
    assert "do not add up" in written.outside["short"]
    assert written.strength_predicted["gap"] == pytest.approx(written.strength_predicted["usual"], abs=0.01)


def test_imputed_amounts_sum_to_residual_total():
    table = simulate_formulations()
    model = StackedRegressor(**SMALL_NETWORK).fit(table, table.strength)
    rows = np.array([[50, np.nan, np.nan, 10, 0, np.nan]], np.float32)
    (imputed,) = model.domain_.impute(rows)
    assert imputed[:5].sum() == pytest.approx(100)
    assert 150 < imputed[5] < 220


def test_intervals_cover_new_chemical_series():
    """Simulated: each series has a core, and a random offset that is unrelated to its structure."""
    rng = np.random.default_rng(0)
    fragments = [
        "N",
        "O",
        "S",
        "C(=O)",
        "C(F)",
        "C(Cl)",
        "c1ccc(cc1)",
        "C1CCN(CC1)",
        "c1cnc(nc1)",
        "c1ccc(s1)",
        "C(C#N)",
    ]
    cores = ["".join(f"C{fragment}" for fragment in row) for row in rng.choice(fragments, (135, 9))]
    tails = ["C", "CC", "CCC", "CCCC", "CCO", "CCN"]
    table = pd.DataFrame({"smiles": [core + tail for core in cores for tail in tails]})
    potency = pd.Series(rng.normal(size=135).repeat(6) + rng.normal(0, 0.05, 810), name="potency")
    model = StackedRegressor(epochs=5).fit(table[:210], potency[:210])
    predicted = model.predict_table(table[210:])
    assert potency[210:].between(predicted.potency_low, predicted.potency_high).mean() > 0.75
    np.testing.assert_allclose(model.predict(table[210:]), predicted.potency_predicted)
    figures = model.scores_[0].figures()
    assert figures["r2"] > 0.8 > 0.3 > figures["r2_unlike_molecules"]
    assert "R² on dissimilar molecules" in "".join(model.scores_[0].describe())


def test_smiles_are_inputs_and_invalid_smiles_keeps_its_row(run):
    table = simulate_molecules()
    table.loc[7, "smiles"] = "C1CC(("
    table.to_csv("in.csv", index=False)
    warning = 'in.csv, line 9, column "smiles": "C1CC((" is not a SMILES'
    summary = run("train in.csv --target logs -o m")
    assert warning in summary
    assert float(summary.split("R² ")[1].split()[0]) > 0.8
    summary = run("predict m in.csv -o out.csv")
    assert summary.startswith('"logs": R² ')
    assert warning in summary
    assert "optimistic: 89 of the 89 scored rows" in summary
    written = pd.read_csv("out.csv")
    assert written.smiles.tolist() == table.smiles.tolist()
    assert np.flatnonzero(written.logs_predicted.isna()).tolist() == [7]
    assert written.outside[7] == "no readable SMILES"
    assert (written.similarity.drop(7) == 1).all()
    assert "no whole rows" in run(
        "embed in.csv --ignore logs --dims 2 --epochs 2 -o z.csv --save-model e --report e.html"
    )
    run("embed in.csv --model e -o again.csv")
    assert Path("again.csv").read_text() == Path("z.csv").read_text()
    assert np.flatnonzero(pd.read_csv("z.csv").z1.isna()).tolist() == [7]
    table.assign(logs=table.logs > table.logs.median()).to_csv("classes.csv", index=False)
    run("train classes.csv --target logs -o m")
    run("predict m classes.csv -o out.csv")
    assert np.flatnonzero(pd.read_csv("out.csv").logs_predicted.isna()).tolist() == [7]


def test_stored_forest_matches_sklearn():
    rng = np.random.default_rng(0)
    X, X_test = rng.normal(size=(2, 60, 4)).astype(np.float32)
    forest = ExtraTreesRegressor(7, random_state=0).fit(X, X[:, 0] * X[:, 1])
    np.testing.assert_allclose(
        RandomForest.from_estimators(forest.estimators_, 1 / 7).predict_matrix(X_test),
        forest.predict(X_test),
        atol=1e-6,
    )


@pytest.mark.parametrize(
    ("columns", "flags", "message"),
    [
        ({"strength": ["brittle", *np.arange(149) / 7]}, "", 'in.csv, line 2, column "strength": "brittle" is not a'),
        ({"strength": ["brittle", 1.5, 2.5] * 30 + [*np.arange(60) / 7]}, "", 'line 2, column "strength": "brittle"'),
        ({"strength": 5.5}, "", '--target "strength": every value is 5.5'),
        ({"article": list("abc") * 50}, "--group article", "measured in 3 groups, and cross-validation needs 5"),
        (
            {"split": ["train", "test"] * 74 + ["tset", "val"]},
            "",
            'line 150, column "split": "tset" is not a partition',
        ),
    ],
)
def test_invalid_target_or_split_gives_one_line_error(tabmend, columns, flags, message):
    simulate_formulations().assign(**columns).to_csv("in.csv", index=False)
    result = tabmend(*f"train in.csv --target strength -o m {flags}".split())
    assert message in result.error
    assert "\n" not in result.error
    assert not Path("m").exists()


def test_fit_rejects_target_with_fewer_values_than_folds():
    with pytest.raises(TabmendError, match="measured in 4 samples"):
        StackedRegressor().fit(np.eye(8), [1, 2, 3, 4, *[np.nan] * 4])


@pytest.mark.parametrize("layout", ["slots", "formulas", "two blocks"])
def test_slot_formula_and_block_layouts_become_inputs(run, layout):
    table = simulate_formulations()
    rng = np.random.default_rng(0)
    if layout == "slots":
        filler = np.where(table.Talc > table.Starch, "Talc", "Starch")
        filler_amount = (100 - table.PLA - table.PEG).round(2)
        inputs = {"Polymer": "PLA", "Polymer %": table.PLA, "Plasticiser": rng.choice(["PEG", "TEC"], 150)}
        inputs |= {"Plasticiser %": table.PEG, "Filler": filler, "Filler %": filler_amount}
    elif layout == "formulas":
        metals = table[INGREDIENTS].set_axis(["Fe", "Co", "Ni", "Cr", "Al"], axis=1)
        rows = metals.to_dict("records")
        inputs = {
            "formula": ["".join(f"{symbol}{amount:g}" for symbol, amount in row.items() if amount) for row in rows]
        }
    else:
        inputs = dict(table[[*INGREDIENTS, "temperature"]]) | dict(
            simulate_formulations(seed=1)[INGREDIENTS].add_prefix("coat ")
        )
    pd.DataFrame({"article": table.article, **inputs, "strength": table.strength}).to_csv("in.csv", index=False)
    record = json.loads(run("train in.csv --target strength -o m --json"))
    run("predict m in.csv -o out.csv")
    assert len(library.load("m").chemistry_.composition.ingredients) == (10 if layout == "two blocks" else 5)
    assert record["numbers"]["strength"]["r2"] > 0.6
    assert (pd.read_csv("out.csv").similarity == 1).all()


def test_train_reports_unpredictable_class_target_first(run):
    rng = np.random.default_rng(0)
    table = simulate_formulations(40)
    table[INGREDIENTS] = table.groupby("article")[INGREDIENTS].transform("first")
    table = table.assign(strength=table.PLA > 35, coin=rng.integers(2, size=40).repeat(5))
    table.to_csv("in.csv", index=False)
    lines = run("train in.csv --target strength --target coin -o m").splitlines()
    headline, header, network_row, baseline_row, within_group_line, next_headline = lines[:6]
    assert headline.startswith('Nothing beats the mean for "coin"')
    assert "95% interval" in headline
    assert header.split()[:2] == ["model", "AUC"]
    assert f"AUC {network_row.split()[1]} " in headline
    assert "(best baseline)" in baseline_row
    assert "known groups" in within_group_line
    assert next_headline.startswith('"strength": AUC')
    assert next_headline.endswith("on 200 rows by grouped cross-validation.")
