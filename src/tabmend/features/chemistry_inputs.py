"""The inputs that are derived from formulations and molecules."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count
from tabmend.features.composition_inputs import CompositionInputs
from tabmend.features.molecule_inputs import MoleculeInputs
from tabmend.persistence.binding import stored_as
from tabmend.tables.kinds import ColumnKind
from tabmend.tables.schema import Column, Schema


@stored_as("chemistry_inputs")
@dataclass(frozen=True)
class ChemistryInputs:
    """A dataset's matrix has the schema's columns, then the derived ingredients, then the inputs of each molecule."""

    composition: CompositionInputs | None = None
    molecules: list[MoleculeInputs] = field(default_factory=list)

    def __bool__(self) -> bool:
        return self.composition is not None or bool(self.molecules)

    @property
    def derives_ingredients(self) -> bool:
        return self.composition is not None and not self.composition.has_ingredient_columns

    @property
    def derived_columns(self) -> list[Column]:
        """The columns of the matrix that the table does not have."""
        names = [*self._derived_ingredients, *(name for molecule in self.molecules for name in molecule.input_names)]
        return [Column(name, ColumnKind.NUMBER) for name in names]

    @property
    def smiles_column_names(self) -> list[str]:
        return [molecule.column_name for molecule in self.molecules]

    @property
    def source_column_names(self) -> list[str]:
        """The table columns that these inputs are read from, whether or not the matrix has them."""
        layout_names = self.composition.layout.column_names if self.composition else []
        return [*layout_names, *self.smiles_column_names]

    @property
    def _derived_ingredients(self) -> list[str]:
        return self.composition.ingredients if self.composition and self.derives_ingredients else []

    def get_ingredient_indices(self, schema: Schema) -> np.ndarray:
        """Return the index of each ingredient among the columns of the matrix."""
        if self.composition is None:
            return np.arange(0)
        if self.derives_ingredients:
            return len(schema.modeled_columns) + np.arange(len(self.composition.ingredients))
        index_by_name = {column.name: index for index, column in enumerate(schema.modeled_columns)}
        return np.array([index_by_name[name] for name in self.composition.ingredients])

    def get_molecule_indices(self, schema: Schema) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield, for each SMILES column, the matrix column indices of its descriptors and of its fingerprint bits."""
        start = len(schema.modeled_columns) + len(self._derived_ingredients)
        for molecule in self.molecules:
            fingerprint_start = start + len(molecule.descriptor_names)
            stop = fingerprint_start + molecule.bit_count
            yield np.arange(start, fingerprint_start), np.arange(fingerprint_start, stop)
            start = stop

    def format_notes(self) -> Iterator[str]:
        if self.composition is not None:
            note = f"Found {self.composition.layout.format_description()}."
            if self.composition.blank == "unused":
                note += f" Blank amounts mean unused (override with {format_parameter('blank', 'missing')})."
            yield note
        for molecule in self.molecules:
            descriptors = format_count(len(molecule.descriptor_names), "descriptor")
            yield f'Encoded the SMILES in "{molecule.column_name}" as a fingerprint and {descriptors}.'
