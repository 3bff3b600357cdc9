"""Salts, charge states, tautomers and other notations of one compound."""

import numpy as np
import pandas as pd
import pytest
from rdkit import Chem
from rdkit.Chem.MolStandardize import rdMolStandardize

import tabmend

SAME_COMPOUND_PAIRS = {
    "sodium salt": ("CCCC(=O)O", "CCCC(=O)[O-].[Na+]"),
    "salt with a bond": ("CCCC(=O)O", "CCCC(=O)O[K]"),
    "two anions": ("CCCC(=O)O", "CCCC(=O)[O-].CCCC(=O)[O-].[Ca+2]"),
    "hydrate of a hydrochloride": ("NCCc1ccccc1", "O.[Cl-].[NH3+]CCc1ccccc1"),
    "larger counter-ion": ("CCCN", "CCC[NH3+].Cc1ccc(cc1)S(=O)(=O)[O-]"),
    "counter-ion with double bond marks": ("CNC", "CNC.OC(=O)/C=C\\C(O)=O"),
    "zwitterion": ("NCC(=O)O", "[NH3+]CC(=O)[O-]"),
    "betaine": ("C[N+](C)(C)CC(=O)[O-]", "C[N+](C)(C)CC(=O)O.[Cl-]"),
    "protonated N-oxide": ("[O-][n+]1ccccc1", "O[n+]1ccccc1"),
    "pyridone": ("O=c1cccc[nH]1", "Oc1ccccn1"),
    "imidazole": ("Cc1c[nH]cn1", "Cc1cnc[nH]1"),
    "enol": ("CC(=O)CC(C)=O", "CC(O)=CC(C)=O"),
    "tautomer of a salt": ("Cc1cc(N)n[nH]1", "Cl.Cc1cc(N)[nH]n1"),
    "marked hydrogen": ("[H]/N=C(/C)NC", "CN=C(C)N"),
    "InChI": ("CC(=O)Nc1ccc(O)cc1", "InChI=1S/C8H9NO2/c1-6(10)9-7-2-4-8(11)5-3-7/h2-5,11H,1H3,(H,9,10)"),
    "InChI of a salt": ("CCC(=O)O", "InChI=1S/C3H6O2.Na/c1-2-3(4)5;/h2H2,1H3,(H,4,5);/q;+1/p-1"),
}
DIFFERENT_COMPOUND_PAIRS = {
    "position of a double bond": ("C=CCC", "CC=CC"),
    "position of a nitrogen": ("Cc1ccccn1", "Cc1cccnc1"),
    "oxidation": ("CC(C)O", "CC(C)=O"),
    "only the counter-ion": ("CN.Cc1ccc(cc1)S(=O)(=O)O", "c1ccncc1.OC(=O)C(F)(F)F"),
    "inorganic salts": ("[Na+].[Cl-]", "[K+].[Cl-]"),
    "acid and ester": ("CC(=O)O", "COC=O"),
}


@pytest.mark.parametrize("pair", SAME_COMPOUND_PAIRS.values(), ids=SAME_COMPOUND_PAIRS)
def test_forms_of_one_compound_have_similarity_one(pair):
    assert tabmend.audit(list(pair), ["train", "test"]).nearest[0].tolist() == [1]
    assert tabmend.split([*pair, "FS(F)(F)(F)(F)F"], ratios=(2, 1)).cluster.tolist() == [0, 0, 1]


@pytest.mark.parametrize("pair", DIFFERENT_COMPOUND_PAIRS.values(), ids=DIFFERENT_COMPOUND_PAIRS)
def test_different_compounds_do_not_leak(pair):
    assert tabmend.audit(list(pair), ["train", "test"]).max_leakage == 0


def test_tautomers_enumerated_by_rdkit_have_similarity_one(molecules):
    enumerator = rdMolStandardize.TautomerEnumerator()
    rng = np.random.default_rng(0)
    all_tautomers = {text: enumerator.Enumerate(Chem.MolFromSmiles(text)).smiles for text in molecules.smiles[:150]}
    tautomers = {text: str(rng.choice(forms)) for text, forms in all_tautomers.items() if len(forms) > 1}
    assert len(tautomers) > 40
    audit = tabmend.audit([*tautomers, *tautomers.values()], np.repeat(["train", "test"], len(tautomers)))
    assert audit.nearest[0].min() == 1


def test_split_respects_threshold_for_raw_and_standardized_smiles(
    nci_smiles, compute_bits, compute_tanimoto, find_cross_maximum
):
    acids = [text for text in nci_smiles[:1500] if text.endswith("C(O)=O") and "." not in text]
    parents = acids[::2]
    salts = [text.removesuffix("C(O)=O") + "C([O-])=O.[Na+]" for text in parents]
    other_smiles = nci_smiles[1500:1900] + acids[1::2]
    row_parts = tabmend.split(other_smiles + salts).split
    for forms in (salts, parents):
        assert find_cross_maximum(compute_tanimoto(compute_bits(other_smiles + forms)), row_parts) <= 0.7


def test_inchi_column_gives_same_clusters_as_smiles(molecules):
    amides = molecules.smiles[molecules.smiles.str.contains("NC(=O)", regex=False)][:20].tolist()
    inchi = [Chem.MolToInchi(Chem.MolFromSmiles(text), options="-WarnOnEmptyStructure") for text in amides]
    table = pd.DataFrame({"mass": np.arange(20) + 0.5, "structure": inchi})
    assert tabmend.split(table).cluster.equals(tabmend.split(amides).cluster)


def test_duplicates_with_conflicting_labels_are_reported():
    acid_and_salt = ["CCCC(=O)O", "CCCC(=O)[O-].[Na+]"]
    alkanes = ["C" * 12, "C" * 13]  # Two compounds with one fingerprint.
    pyridines = ["c1ccncc1", "n1ccccc1"]
    table = pd.DataFrame(
        {
            "smiles": [*acid_and_salt, *alkanes, *pyridines, "CI", "NI", "OI", "SI", "PI"],
            "toxic": [0, 1, 0, 1, 1, 1, 0, 0, 0, 1, 1],
            "logp": [1.0, 1.1, 2, 3, 0, 9, 4, 5, 6, 7, 8],  # 1.0 and 1.1 are within the tolerance.
        }
    )
    with pytest.warns(UserWarning, match=r'2 sets of duplicates: row 0, row 1 \("toxic" is 0, 1\)'):
        audit = tabmend.audit(table, np.resize(["train", "test"], 11), labels=["toxic", "logp"])
    assert audit.conflicts.to_numpy().tolist() == [["toxic", "row 0, row 1", "0, 1"], ["logp", "row 4, row 5", "0, 9"]]
    with pytest.warns(UserWarning, match="Labels disagree|not fully balanced") as caught:
        tabmend.split(table, stratify="toxic", ratios=(6, 5))
    assert "1 set of duplicates" in str(caught[0].message)
