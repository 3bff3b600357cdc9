"""Keys that the salts, charge states, tautomers and stereoisomers of one compound share, in order of their cost."""

import re
from typing import cast

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import rdMolDescriptors, rdMolHash
from rdkit.Chem.MolStandardize import rdMolStandardize

from tabmend.chemistry.fingerprints import WORD_COUNT, fingerprint_molecules
from tabmend.chemistry.parsing import parse_molecule
from tabmend.chemistry.standardization import compute_parent

MAX_TAUTOMERS = 200  # Enumerating more would take seconds per molecule.
MAX_ADJACENCY_ATOMS = 500  # The adjacency matrix needs memory quadratic in the atom count.
_HYDROGEN_AND_CHARGE = re.compile(r"H(?![a-z])\d*|[+-]\d*")
_RECORD = np.dtype([("raw", np.uint64, WORD_COUNT), ("parent", np.uint64, WORD_COUNT), ("coarse_key", object)])


def compute_compound_records(texts: list[str]) -> np.ndarray:
    """Return a record for each SMILES or InChI: its `raw` and `parent` fingerprints, and its parent's `coarse_key`."""
    records = np.zeros(len(texts), _RECORD)
    changed_indices = []
    changed_parents = []
    coarse_keys = []

    def parse_and_record_parent(index: int, text: str) -> Chem.Mol | None:
        molecule = parse_molecule(text)
        parent = molecule and compute_parent(molecule, text)
        coarse_keys.append(parent and _compute_coarse_key(parent))
        if parent is not molecule:
            changed_indices.append(index)
            changed_parents.append(parent)
        return molecule

    with rdBase.BlockLogs():
        records["raw"] = fingerprint_molecules(parse_and_record_parent(*entry) for entry in enumerate(texts))
        records["parent"] = records["raw"]
        records["parent"][changed_indices] = fingerprint_molecules(changed_parents)
    records["coarse_key"] = coarse_keys
    return records


def compute_skeleton_and_protomer_keys(texts: list[str]) -> np.ndarray:
    """Return two hashes for each text: of its element graph, and one invariant to the protonation of heteroatoms."""
    functions = [rdMolHash.HashFunction.ElementGraph, rdMolHash.HashFunction.HetAtomProtomer]
    with rdBase.BlockLogs():
        parents = map(_parse_parent_without_stereochemistry, texts)
        return np.array([[rdMolHash.MolHash(parent, function) for function in functions] for parent in parents], object)


def enumerate_tautomers(texts: list[str]) -> np.ndarray:
    """Return a list of tautomer SMILES for each text. RDKit's canonical tautomer is no key: it depends on the input."""
    enumerator = rdMolStandardize.TautomerEnumerator()
    enumerator.SetMaxTautomers(MAX_TAUTOMERS)
    enumerator.SetReassignStereo(False)
    tautomers = np.empty(len(texts), object)
    with rdBase.BlockLogs():
        for index, text in enumerate(texts):
            try:
                tautomers[index] = [text, *enumerator.Enumerate(_parse_parent_without_stereochemistry(text)).smiles]
            except RuntimeError, ValueError:  # Some tautomers of unusual rings cannot be kekulized.
                tautomers[index] = [text]
    return tautomers


def _compute_coarse_key(molecule: Chem.Mol) -> str:
    """Return a key that is invariant to moving, adding or removing protons: the formula and a count of graph walks."""
    heavy_atom_formula = _HYDROGEN_AND_CHARGE.sub("", rdMolDescriptors.CalcMolFormula(molecule))
    neutral_atom_count = molecule.GetNumAtoms(onlyExplicit=False) - Chem.GetFormalCharge(molecule)
    walk_count = 0
    if molecule.GetNumAtoms() <= MAX_ADJACENCY_ATOMS:
        adjacency = Chem.GetAdjacencyMatrix(molecule)
        walks_per_atom = adjacency.dot(adjacency.dot(adjacency.dot(adjacency.sum(axis=1)) ** 2))
        walk_count = walks_per_atom.dot(walks_per_atom)
    return f"{heavy_atom_formula} {neutral_atom_count} {walk_count}"


def _parse_parent_without_stereochemistry(text: str) -> Chem.Mol:
    parent = compute_parent(cast(Chem.Mol, parse_molecule(text)), text)
    Chem.RemoveStereochemistry(parent)
    return parent
