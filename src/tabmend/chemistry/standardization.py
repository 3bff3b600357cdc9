"""Standardize a molecule to its parent: without counter-ions and solvents, uncharged, and in the amide tautomer.

RDKit's full standardization takes many times as long as a fingerprint, so each step runs only if a cheap test shows
that it could change the molecule.
"""

import re
from functools import cache

from rdkit import Chem
from rdkit.Chem.MolStandardize import rdMolStandardize

# Organic counter-ions and solvents, uncharged. They are never the parent, even if they are the largest fragment.
_COUNTER_IONS_AND_SOLVENTS = {
    "formate": "OC=O",
    "carbonate": "OC(O)=O",
    "acetate": "CC(O)=O",
    "trifluoroacetate": "OC(=O)C(F)(F)F",
    "oxalate": "OC(=O)C(O)=O",
    "malonate": "OC(=O)CC(O)=O",
    "succinate": "OC(=O)CCC(O)=O",
    "adipate": "OC(=O)CCCCC(O)=O",
    "fumarate and maleate": "OC(=O)C=CC(O)=O",
    "malate": "OC(=O)CC(O)C(O)=O",
    "tartrate": "OC(=O)C(O)C(O)C(O)=O",
    "citrate": "OC(=O)CC(O)(CC(O)=O)C(O)=O",
    "lactate": "CC(O)C(O)=O",
    "gluconate": "OCC(O)C(O)C(O)C(O)C(O)=O",
    "stearate": "CCCCCCCCCCCCCCCCCC(O)=O",
    "benzoate": "OC(=O)c1ccccc1",
    "salicylate": "OC(=O)c1ccccc1O",
    "xinafoate": "OC(=O)c1ccc2ccccc2c1O",
    "pamoate": "OC(=O)c1cc2ccccc2c(Cc2c(O)c(C(O)=O)cc3ccccc23)c1O",
    "picrate": "Oc1c(cc(cc1[N+]([O-])=O)[N+]([O-])=O)[N+]([O-])=O",
    "mesylate": "CS(O)(=O)=O",
    "esylate": "CCS(O)(=O)=O",
    "isethionate": "OCCS(O)(=O)=O",
    "edisylate": "OS(=O)(=O)CCS(O)(=O)=O",
    "methyl sulfate": "COS(O)(=O)=O",
    "triflate": "OS(=O)(=O)C(F)(F)F",
    "bistriflimide": "FC(F)(F)S(=O)(=O)NS(=O)(=O)C(F)(F)F",
    "besylate": "OS(=O)(=O)c1ccccc1",
    "tosylate": "Cc1ccc(cc1)S(O)(=O)=O",
    "napsylate": "OS(=O)(=O)c1ccc2ccccc2c1",
    "camsylate": "CC1(C)C2CCC1(CS(O)(=O)=O)C(=O)C2",
    "tetraphenylborate": "c1ccccc1[B-](c1ccccc1)(c1ccccc1)c1ccccc1",
    "lysine": "NCCCCC(N)C(O)=O",
    "arginine": "NC(=N)NCCCC(N)C(O)=O",
    "meglumine": "CNCC(O)C(O)C(O)C(O)CO",
    "tromethamine": "NC(CO)(CO)CO",
    "choline": "C[N+](C)(C)CCO",
    "diolamine": "OCCNCCO",
    "trolamine": "OCCN(CCO)CCO",
    "triethylamine": "CCN(CC)CC",
    "dicyclohexylamine": "C1CCC(CC1)NC1CCCCC1",
    "benzathine": "c1ccccc1CNCCNCc1ccccc1",
    "tetrabutylammonium": "CCCC[N+](CCCC)(CCCC)CCCC",
    "methanol": "CO",
    "ethanol": "CCO",
    "isopropanol": "CC(C)O",
    "acetone": "CC(C)=O",
    "dimethyl sulfoxide": "CS(C)=O",
}
_SALT_METAL = re.compile(r"\[(Li|Na|K|Rb|Cs|Mg|Ca|Sr|Ba|Zn|Al|Ag)\]")
_SALT_BOND = Chem.MolFromSmarts("[Li,Na,K,Rb,Cs,Mg,Ca,Sr,Ba,Zn,Al,Ag]-[N,O,S,F,Cl,Br,I]")
_CHARGE = re.compile(r"[+-][\d:]*\]|/[pq][+-]")  # In a SMILES or an InChI.
_NITRO = re.compile(r"\[N\+\](\(=O\)\[O-\]|\(\[O-\]\)=O)")
_CARBON = Chem.MolFromSmarts("[#6]")
_IMIDIC_ACID = Chem.MolFromSmarts("[OX2H1,SX2H1]-[#6X3]=,:[#7X2+0]")


def compute_parent(molecule: Chem.Mol, text: str) -> Chem.Mol:
    """Return the parent of `molecule`, which was parsed from `text`, or the same object if no step applies."""
    parent = molecule
    if 0 < molecule.GetNumHeavyAtoms() < molecule.GetNumAtoms():  # Deuterium, or a hydrogen that marks a stereoisomer.
        parent = Chem.RemoveAllHs(parent, sanitize=False)
        parent.UpdatePropertyCache(strict=False)
    if _SALT_METAL.search(text):  # Sodium acetate is also written with a bond.
        disconnector = rdMolStandardize.MetalDisconnector()
        disconnector.SetMetalNof(_SALT_BOND)
        parent = disconnector.Disconnect(parent)
    if parent is not molecule or _CHARGE.search(_NITRO.sub("", text)):
        parent = _get_uncharger().uncharge(parent)
    if "." in text or _SALT_METAL.search(text):
        parent = _select_main_fragment(parent)
    parent = _convert_imidic_acids(parent)
    return molecule if parent is not molecule and Chem.SanitizeMol(parent, catchErrors=True) else parent


def _select_main_fragment(molecule: Chem.Mol) -> Chem.Mol:
    """Return the largest organic fragment that is no counter-ion or solvent. An inorganic salt is unchanged."""
    fragments = Chem.GetMolFrags(molecule, asMols=True, sanitizeFrags=False)
    organic = [fragment for fragment in fragments if fragment.HasSubstructMatch(_CARBON)]
    if len(organic) < 2:
        return organic[0] if organic else molecule

    def get_sort_key(fragment: Chem.Mol) -> tuple[bool, int, str]:
        smiles = Chem.MolToSmiles(fragment, isomericSmiles=False)
        return smiles not in _get_excluded_smiles(), fragment.GetNumHeavyAtoms(), smiles

    return max(organic, key=get_sort_key)


def _convert_imidic_acids(molecule: Chem.Mol) -> Chem.Mol:
    """Convert HO-C=N to O=C-NH. An InChI does not distinguish them, and RDKit parses it as the rarer imidic acid."""
    if not (matches := molecule.GetSubstructMatches(_IMIDIC_ACID)):
        return molecule
    edited = Chem.Mol(molecule)
    for oxygen, carbon, nitrogen in matches:
        donor = edited.GetAtomWithIdx(oxygen)
        acceptor = edited.GetAtomWithIdx(nitrogen)
        if donor.GetTotalNumHs() and acceptor.GetTotalDegree() == 2:  # Matches may overlap.
            edited.GetBondBetweenAtoms(oxygen, carbon).SetBondType(Chem.BondType.DOUBLE)
            if not (bond := edited.GetBondBetweenAtoms(carbon, nitrogen)).GetIsAromatic():
                bond.SetBondType(Chem.BondType.SINGLE)
            for atom, hydrogen_change in ((donor, -1), (acceptor, 1)):
                atom.SetNumExplicitHs(atom.GetTotalNumHs() + hydrogen_change)
                atom.SetNoImplicit(True)
                atom.UpdatePropertyCache(strict=False)
    return molecule if Chem.SanitizeMol(edited, catchErrors=True) else edited


@cache
def _get_uncharger() -> rdMolStandardize.Uncharger:
    # With force=True, a betaine and its hydrochloride give the same cation.
    return rdMolStandardize.Uncharger(canonicalOrder=False, force=True)


@cache
def _get_excluded_smiles() -> set[str]:
    return {Chem.CanonSmiles(smiles) for smiles in _COUNTER_IONS_AND_SOLVENTS.values()}
