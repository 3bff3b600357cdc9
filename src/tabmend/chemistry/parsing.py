"""Parse SMILES, InChI and molblocks."""

from rdkit import Chem, rdBase

MAX_SMILES_LENGTH = 10_000  # RDKit's ring perception can take hours on longer strings.


def parse_molecule(text: str) -> Chem.Mol | None:
    """Parse a SMILES or an InChI, or return None if `text` is invalid.

    Stereocentre perception is skipped: it takes a sixth of the time and changes no fingerprint bit.
    """
    # RDKit would silently stop parsing at a non-ASCII character.
    if len(text) > MAX_SMILES_LENGTH or not text.isascii():
        return None
    if text.startswith("InChI="):
        return Chem.MolFromInchi(text)
    molecule = Chem.MolFromSmiles(text, sanitize=False)
    if molecule is None:
        return None
    if molecule.GetNumHeavyAtoms() < molecule.GetNumAtoms():  # Only the full parser removes explicit hydrogens.
        return Chem.MolFromSmiles(text)
    return None if Chem.SanitizeMol(molecule, catchErrors=True) else molecule


def convert_molblock_to_smiles(molblock: str) -> str:
    """Return the SMILES of one SDF record, or an empty string if `molblock` is invalid."""
    with rdBase.BlockLogs():
        molecule = Chem.MolFromMolBlock(molblock)
        return Chem.MolToSmiles(molecule) if molecule else ""
