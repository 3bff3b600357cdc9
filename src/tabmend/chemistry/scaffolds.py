"""Bemis-Murcko scaffolds."""

import numpy as np
from rdkit import rdBase
lazy from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles  # Slow to import, and rarely needed.

from tabmend.chemistry.parsing import parse_molecule


def compute_scaffolds(texts: list[str]) -> np.ndarray:
    """Return the scaffold SMILES of each valid SMILES or InChI. An acyclic molecule gives an empty string."""
    with rdBase.BlockLogs():
        return np.array([MurckoScaffoldSmiles(mol=parse_molecule(text)) for text in texts], dtype=object)
