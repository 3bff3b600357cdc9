"""Physical and topological descriptors of molecules, as the inputs of a model."""

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem import rdMolDescriptors

from tabmend.chemistry.fingerprints import compute_fingerprints

# A saved model reads its inputs by position, so these lists are part of the model format.
_PROPERTIES = (
    "amw", "CrippenClogP", "CrippenMR", "tpsa", "labuteASA", "NumHeavyAtoms", "NumHeteroatoms", "NumHBD", "NumHBA",
    "lipinskiHBD", "lipinskiHBA", "NumRotatableBonds", "NumAmideBonds", "FractionCSP3", "NumRings", "NumAromaticRings",
    "NumAliphaticRings", "NumSaturatedRings", "NumHeterocycles", "NumAromaticHeterocycles", "NumSaturatedHeterocycles",
    "NumBridgeheadAtoms", "chi0v", "chi1v", "hallKierAlpha", "kappa1", "kappa2",
)  # fmt: skip
# The surface area that falls into each bin of lipophilicity, refractivity and partial charge.
_SURFACE_BIN_COUNTS = {"SlogP_VSA": 12, "SMR_VSA": 10, "PEOE_VSA": 14}
# The groups that are charged in water, and others that fingerprints show but do not count.
_FUNCTIONAL_GROUPS = {
    "acids": "[$([CX3,SX4,PX4](=O)[OX2H,OX1-]),$(c1nn[nH]n1),$(c1n[nH]nn1)]",
    "basic amines": "[NX3;!$(N-[a,N,O,S,P]);!$(N-C=[O,N,S,C])]",
    "aromatic nitrogens": "[nX2]",
    "hydroxyls": "[OX2H]",
    "fluorines": "[F]",
    "heavier halogens": "[Cl,Br,I]",
    "sulfurs": "[#16]",
}
DESCRIPTOR_NAMES = (
    *_PROPERTIES,
    *(f"{name}{index + 1}" for name, bin_count in _SURFACE_BIN_COUNTS.items() for index in range(bin_count)),
    *_FUNCTIONAL_GROUPS,
)


def compute_descriptors_and_bits(smiles: list[str]) -> np.ndarray:
    """Return a row for each SMILES: `DESCRIPTOR_NAMES`, then the fingerprint bits. An invalid SMILES gives NaN."""
    bits = np.unpackbits(compute_fingerprints(smiles).view(np.uint8), axis=1, bitorder="little")
    properties = rdMolDescriptors.Properties(list(_PROPERTIES))
    groups = [Chem.MolFromSmarts(pattern) for pattern in _FUNCTIONAL_GROUPS.values()]
    matrix = np.full((len(smiles), len(DESCRIPTOR_NAMES) + bits.shape[1]), np.nan, np.float32)
    with rdBase.BlockLogs():
        for row in np.flatnonzero(bits.any(axis=1)):
            matrix[row, len(DESCRIPTOR_NAMES) :] = bits[row]
            if (molecule := Chem.MolFromSmiles(smiles[row])) is not None:
                matrix[row, : len(DESCRIPTOR_NAMES)] = [
                    *properties.ComputeProperties(molecule),
                    *(area for name in _SURFACE_BIN_COUNTS for area in getattr(rdMolDescriptors, f"{name}_")(molecule)),
                    *(len(molecule.GetSubstructMatches(group)) for group in groups),
                ]
    return np.where(np.isinf(matrix), np.nan, matrix)
