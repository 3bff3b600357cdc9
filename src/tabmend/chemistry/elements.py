"""Periodic table data. A saved model depends on the order of the families and of the properties."""

lazy from rdkit import Chem  # Every regressor imports this module, and few need RDKit.

ELEMENT_FAMILIES = (
    "O", "F", "Cl Br I", "S Se Te", "H C N", "B Si P Ge", "Li Na K Rb Cs", "Be Mg Ca Sr Ba", "Al Ga In Sn Zn Cd",
    "Tl Pb Bi As Sb", "Sc Y La Ce Pr Nd Sm Eu Gd Tb Dy Ho Er Tm Yb Lu Th U", "Ti Zr Hf V Nb Ta", "Cr Mo W Re",
    "Mn Fe Co Ni", "Cu Ag Au Ru Rh Pd Os Ir Pt",
)  # fmt: skip


def encode_element_family(symbol: str) -> list[bool]:
    """Return a one-hot encoding over `ELEMENT_FAMILIES`. It is all False for an element in none of them."""
    return [symbol in family.split() for family in ELEMENT_FAMILIES]


def get_element_properties(symbol: str) -> tuple[int, int, int, float]:
    """Return the atomic number, period, outer electron count and covalent radius, or zeros for an unknown `symbol`.

    >>> get_element_properties("Na")
    (11, 3, 1, 1.66)
    """
    table = Chem.GetPeriodicTable()
    atomic_numbers = {table.GetElementSymbol(number): number for number in range(1, 119)}
    if (number := atomic_numbers.get(symbol)) is None:
        return 0, 0, 0, 0.0
    return number, table.GetRow(number), table.GetNOuterElecs(number), table.GetRcovalent(number)
