"""Parsing, detection and use of chemical formulas. The tables are simulated."""

import numpy as np
import pandas as pd
import pytest

import tabmend
from tabmend.tables.layouts.detection import detect_layout
from tabmend.tables.layouts.formulas import FormulaLayout, parse_formula
from tabmend.tables.layouts.options import LayoutOptions


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Al0.5CoCrFeNi", {"Al": 0.5, "Co": 1, "Cr": 1, "Fe": 1, "Ni": 1}),
        ("Al0,5 Co1", {"Al": 0.5, "Co": 1}),
        ("(FeCo)45Al10", {"Fe": 45, "Co": 45, "Al": 10}),
        ("K4[Fe(CN)6]", {"K": 4, "Fe": 1, "C": 6, "N": 6}),
        ("CuSO₄·5H₂O", {"Cu": 1, "S": 1, "O": 9, "H": 10}),
        ("70SiO2-30Na2O", {"Si": 70, "O": 170, "Na": 60}),
        ("Fe-18Cr-8Ni", {"Fe": 74, "Cr": 18, "Ni": 8}),
        ("CO", {"C": 1, "O": 1}),
        *((text, None) for text in ("Lactose", "Xx2", "Fe(OH", "Fe)", "12", "", "()", "Fe0", "Fe-", "c1ccccc1")),
    ],
)
def test_parse_formula_counts_elements(text, expected):
    assert parse_formula(text) == expected


def create_alloys(row_count=150):
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 20, (row_count, 4)) / 10
    formulas = ["Al{} Co{} Fe{} Ni{}".format(*row) for row in counts]
    return pd.DataFrame({"material": formulas, "hardness": 100 + 900 * counts[:, 0] / counts.sum(axis=1)})


def test_labels_smiles_and_sequences_are_not_detected_as_formulas():
    columns = {
        "batch": [f"F{index}" for index in range(12)],
        "well": [f"P{index % 3}B{index}" for index in range(12)],
        "strain": [f"H{index}N{index % 4}" for index in range(1, 13)],
        "smiles": [f"{'C' * (index + 3)}{suffix}" for index in range(4) for suffix in ("Cl", "Br", "(Cl)O")],
        "peptide": ["HIPS", "SKIN", "CHIP", "WINK", "FISH", "SPIN", "SINK", "PICK", "WISH", "SHIP", "NICK", "KISS"],
        "salt": ["NaCl", "KCl", "CaCl2"] * 4,
    }
    assert detect_layout(pd.DataFrame(columns)) is None
    assert detect_layout(pd.DataFrame(columns), LayoutOptions(formula="salt")) == FormulaLayout("salt")
    assert detect_layout(create_alloys(), LayoutOptions(formula="none")) is None


def test_formulas_are_predictors_and_are_never_imputed(tmp_path):
    original = create_alloys()
    table = original.copy()
    table.loc[:19, "hardness"] = np.nan
    table.loc[30, "material"] = None
    tabmend.Imputer().fit(table).save(tmp_path / "m.tabmend")
    imputer = tabmend.load(tmp_path / "m.tabmend")
    imputed = imputer.transform(table)
    assert (imputed["hardness"] - original["hardness"])[:20].abs().mean() < 0.3 * original["hardness"].std()
    assert pd.isna(imputed.loc[30, "material"])
    assert imputer.transform(table.head(1).assign(material="Al1 Co1 Fe1 Ni1 Ti0.1"))["hardness"].notna().all()


def test_outlier_formula_is_flagged_without_a_correction():
    table = create_alloys()
    table.loc[9, "material"] = "Au5 Pt1"
    table.loc[30, "material"] = None
    inspection = tabmend.AnomalyDetector().fit(table).inspect(table)
    assert (inspection.scores.argmax(), inspection.anomaly_columns[9]) == (9, "material")
    assert "material" not in set(inspection.cells["column"])
