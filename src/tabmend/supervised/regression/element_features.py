"""Periodic-table features of a composition whose ingredients are chemical formulas, as in glasses and alloys.

They let a model generalize to a rare ingredient from chemically similar ones.
"""

from dataclasses import dataclass

import numpy as np

from tabmend.chemistry.elements import encode_element_family, get_element_properties
from tabmend.persistence.binding import stored_as
from tabmend.tables.layouts.formulas import parse_formula

_PROPERTY_SCALES = np.array([20, 1, 2, 0.3])  # typical differences in atomic number, period, valence electrons, radius
_MIN_FORMULA_FRACTION = 0.8
_FAMILY_WEIGHT = 4


@stored_as("element_features")
@dataclass(frozen=True, eq=False)
class ElementFeatures:
    atomic_fractions: np.ndarray  # (ingredients, elements)
    properties: np.ndarray  # (elements, properties)
    families: np.ndarray  # (elements, families), one-hot

    @classmethod
    def from_ingredients(cls, ingredients: list[str]) -> ElementFeatures | None:
        """Return None unless the names in `ingredients` are chemical formulas."""
        formulas = [parse_formula(name) or {} for name in ingredients]
        symbols = sorted({symbol for formula in formulas for symbol in formula})
        # Names such as B, C and F, or PVP and HPC, also parse as formulas, but have only one-letter symbols.
        two_letter_count = sum(len(symbol) == 2 for symbol in symbols)
        if sum(map(bool, formulas)) < _MIN_FORMULA_FRACTION * len(formulas) or two_letter_count < 2:
            return None
        atom_counts = np.array([[formula.get(symbol, 0.0) for symbol in symbols] for formula in formulas])
        return cls(
            atomic_fractions=atom_counts / atom_counts.sum(axis=1, keepdims=True).clip(1e-9),
            properties=np.array([get_element_properties(symbol) for symbol in symbols]) / _PROPERTY_SCALES,
            families=np.array([encode_element_family(symbol) for symbol in symbols], float),
        )

    def compute_features(self, ingredient_fractions: np.ndarray) -> np.ndarray:
        """Return for each row the fraction of each element family, and the mean and the std of each property."""
        element_fractions = ingredient_fractions @ self.atomic_fractions
        family_fractions = _FAMILY_WEIGHT * element_fractions @ self.families
        means = element_fractions @ self.properties
        stds = np.sqrt((element_fractions @ self.properties**2 - means**2).clip(1e-6))
        return np.hstack([family_fractions, means - self.properties.mean(axis=0), stds], dtype=np.float32)
