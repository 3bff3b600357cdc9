from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rdkit import Chem, RDConfig, rdBase
from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator


@pytest.fixture
def run_command(tabmend):
    """The command runner, under a name that does not shadow the package."""
    return tabmend


@pytest.fixture(scope="session")
def nci_smiles():
    """Real molecules in analog series, some of which RDKit cannot parse."""
    return pd.read_csv(Path(RDConfig.RDDataDir, "NCI", "first_5K.smi"), sep="\t", header=None)[0].tolist()


@pytest.fixture(scope="session")
def compute_bits():
    """Return a function that fingerprints SMILES with RDKit's standard API. An invalid SMILES gives zeros."""
    generator = GetMorganGenerator(radius=2, fpSize=2048)
    zeros = np.zeros(2048, np.uint8)

    def fingerprint_smiles(smiles):
        with rdBase.BlockLogs():
            molecules = [Chem.MolFromSmiles(text) for text in smiles]
        return np.array([generator.GetFingerprintAsNumPy(molecule) if molecule else zeros for molecule in molecules])

    return fingerprint_smiles


@pytest.fixture(scope="session")
def compute_tanimoto():
    """Return a function that computes the similarity matrix of binary rows by brute force."""

    def compute_matrix(bits):
        intersections = (bits.astype(np.float32) @ bits.T.astype(np.float32)).astype(float)
        popcounts = intersections.diagonal()
        return intersections / np.maximum(popcounts[:, None] + popcounts - intersections, 1)

    return compute_matrix


@pytest.fixture(scope="session")
def find_cross_maximum():
    """Return a function that finds the highest similarity between two rows in different parts."""

    def find_maximum(similarity, row_parts):
        row_parts = np.asarray(row_parts, dtype=str)
        is_assigned = ~np.isin(row_parts, ["invalid", "discarded"])
        return similarity[(row_parts[:, None] != row_parts) & is_assigned[:, None] & is_assigned].max()

    return find_maximum


@pytest.fixture(scope="session")
def molecules(nci_smiles):
    """1,000 valid molecules that standardization leaves unchanged, with labels that depend on their structure."""
    nonstandard_group = Chem.MolFromSmarts("[$([OH,SH][#6]=,:[#7]),$([!+0;!$([N+](=O)[O-]);!$([O-][N+]=O)])]")
    standard_smiles = (
        text
        for text in nci_smiles
        if "." not in text and not Chem.MolFromSmiles(text).HasSubstructMatch(nonstandard_group)
    )
    smiles = pd.Series(list(islice(standard_smiles, 1000)), name="smiles")
    return smiles.to_frame().assign(nitrogen=smiles.str.contains("N").astype(int), length=smiles.str.len())


@pytest.fixture(scope="session")
def similarity(molecules, compute_bits, compute_tanimoto):
    """The similarity matrix of `molecules`."""
    return compute_tanimoto(compute_bits(molecules.smiles))
