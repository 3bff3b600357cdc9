"""Example molecules for `tabmend demo split`."""

from pathlib import Path

import pandas as pd
from rdkit import Chem, RDConfig, rdBase
from rdkit.Chem import rdMolDescriptors


def load_example_molecules() -> pd.DataFrame:
    """Return the open compounds of the US National Cancer Institute that RDKit ships, with a computed label."""
    path = Path(RDConfig.RDDataDir, "NCI", "first_5K.smi")
    table = pd.read_csv(path, sep="\t", names=["smiles", "nci_number"])
    with rdBase.BlockLogs():
        molecules = [Chem.MolFromSmiles(smiles) for smiles in table.smiles]
    labels = [
        int(rdMolDescriptors.CalcCrippenDescriptors(molecule)[0] > 3) if molecule else None for molecule in molecules
    ]
    return table.assign(lipophilic=pd.array(labels, "Int64"))
