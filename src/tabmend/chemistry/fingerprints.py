"""Morgan fingerprints, packed into 64-bit words."""

from collections.abc import Iterable

import numpy as np
from rdkit import Chem, DataStructs, rdBase
from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

from tabmend.chemistry.parsing import parse_molecule

MORGAN_RADIUS = 2
BIT_COUNT = 2048
WORD_COUNT = BIT_COUNT // 64


def compute_fingerprints(texts: list[str]) -> np.ndarray:
    """Return the fingerprint of each SMILES or InChI, without standardization. An invalid text gives zeros."""
    with rdBase.BlockLogs():
        return fingerprint_molecules(parse_molecule(text) for text in texts)


def fingerprint_molecules(molecules: Iterable[Chem.Mol | None]) -> np.ndarray:
    """Return a uint64 array of shape (molecules, WORD_COUNT). None gives zeros."""
    generator = GetMorganGenerator(radius=MORGAN_RADIUS, fpSize=BIT_COUNT)
    zeros = bytes(BIT_COUNT // 8)
    rows = [
        DataStructs.BitVectToBinaryText(generator.GetFingerprint(molecule)) if molecule else zeros
        for molecule in molecules
    ]
    return np.frombuffer(b"".join(rows), np.uint64).reshape(-1, WORD_COUNT)
