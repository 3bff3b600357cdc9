"""The inputs that are derived from a SMILES column. RDKit is imported only for tables that have text columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tabmend.persistence.binding import stored_as
from tabmend.tables.source import SourceTable
lazy from tabmend.chemistry.descriptors import DESCRIPTOR_NAMES, compute_descriptors_and_bits
lazy from tabmend.chemistry.fingerprints import BIT_COUNT
lazy from tabmend.splits.inputs.molecules import map_molecules
lazy from tabmend.splits.inputs.texts import detect_text_kind, sample_texts
lazy from tabmend.splits.options import Execution


@stored_as("molecule_inputs")
@dataclass(frozen=True)
class MoleculeInputs:
    """The inputs are the molecular descriptors, followed by the bits of a Morgan fingerprint."""

    column_name: str
    descriptor_names: list[str]
    bit_count: int

    @property
    def input_names(self) -> list[str]:
        bit_names = [f"bit {index}" for index in range(self.bit_count)]
        return [f"{self.column_name}: {name}" for name in (*self.descriptor_names, *bit_names)]

    def compute_inputs(self, smiles: np.ndarray) -> np.ndarray:
        """Return a (rows, inputs) matrix, in which a blank or invalid SMILES has a row of NaN."""
        codes, distinct_smiles = pd.factorize(smiles)
        return map_molecules(compute_descriptors_and_bits, distinct_smiles.tolist() or [""], Execution())[codes]


def find_molecule_inputs(source: SourceTable, text_column_names: Sequence[str]) -> list[MoleculeInputs]:
    """Return the inputs of those text columns that contain SMILES."""
    return [
        MoleculeInputs(name, list(DESCRIPTOR_NAMES), BIT_COUNT)
        for name in text_column_names
        if detect_text_kind(name, sample_texts(source, name), False) == "molecules"
    ]
