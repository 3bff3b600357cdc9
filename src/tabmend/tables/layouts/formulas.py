"""The formula layout: a composition of elements in one cell, such as `Al0.25 Co1 Fe1 Ni1`. It is never imputed."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy import sparse

from tabmend.core.errors import ParameterError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count, format_list
from tabmend.persistence.binding import stored_as
from tabmend.tables.kinds import find_column
from tabmend.tables.layouts.base import AmountMatrix, Layout, index_ingredients
from tabmend.tables.layouts.candidates import subsample_rows
from tabmend.tables.layouts.options import LayoutOptions, is_none_keyword
from tabmend.tables.layouts.totals import Total

_SYMBOLS = (
    "H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu Zn Ga Ge As Se Br Kr Rb Sr Y Zr Nb "
    "Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu Gd Tb Dy Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au "
    "Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk Cf Es Fm Md No Lr"
)
_ELEMENTS = frozenset(_SYMBOLS.split())
_NUMBER = r"\d+(?:\.\d+)?|\.\d+"
_TOKEN_PATTERN = re.compile(rf"(?:(?P<open>[(\[{{])|(?:(?P<element>[A-Z][a-z]?)|[)\]}}])_?(?P<count>{_NUMBER})?)")
_COMPONENT_PATTERN = re.compile(rf"(?P<coefficient>{_NUMBER})?(?P<compound>.+)")
_ALLOY_PATTERN = re.compile(rf"[A-Z][a-z]?(-({_NUMBER})[A-Z][a-z]?)+")
_FORMULA_NAME_PATTERN = re.compile(r"formula(?!t)|composition|stoichiom|alloy", re.IGNORECASE)
_MAX_FORMULA_LENGTH = 300
_MAX_SAMPLED_TEXTS = 200
_MIN_PARSED_FRACTION = 0.8


def parse_formula(text: str) -> dict[str, float] | None:
    """Return the count of each element in `text`, or None if it is not a chemical formula.

    >>> parse_formula("Al0.25 Co1 Fe"), parse_formula("Ca(OH)₂"), parse_formula("Ti-6Al-4V")
    ({'Al': 0.25, 'Co': 1.0, 'Fe': 1.0}, {'Ca': 1.0, 'O': 2.0, 'H': 2.0}, {'Ti': 90.0, 'Al': 6.0, 'V': 4.0})
    """
    text = re.sub(r"(?<=\d),(?=\d)", ".", unicodedata.normalize("NFKC", text))
    text = re.sub(r"[\s,;]", "", text).replace("–", "-")
    if not text or len(text) > _MAX_FORMULA_LENGTH:
        return None
    counts: dict[str, float] = {}
    for component in re.split(r"[-·•∙⋅*]", text):
        match = _COMPONENT_PATTERN.fullmatch(component)
        if not match or (compound_counts := _parse_compound(match["compound"])) is None:
            return None
        _add_counts(counts, compound_counts, match["coefficient"])
    # In an alloy name such as Ti-6Al-4V, the first element is the balance to 100.
    if _ALLOY_PATTERN.fullmatch(text):
        base_element = text.partition("-")[0]
        counts[base_element] += 100 - sum(counts.values())
    return counts if min(counts.values()) >= 0 and sum(counts.values()) > 0 else None


def _parse_compound(text: str) -> dict[str, float] | None:
    stack: list[dict[str, float]] = [{}]  # the counts of the compound, and of each open bracket
    position = 0
    while position < len(text):
        token = _TOKEN_PATTERN.match(text, position)
        if token is None:
            return None
        if token["open"]:
            stack.append({})
        elif token["element"] in _ELEMENTS:
            _add_counts(stack[-1], {token["element"]: 1.0}, token["count"])
        elif token["element"] is None and len(stack) > 1:
            bracket_counts = stack.pop()
            _add_counts(stack[-1], bracket_counts, token["count"])
        else:
            return None
        position = token.end()
    return stack[0] if len(stack) == 1 and stack[0] else None


def _add_counts(counts: dict[str, float], added_counts: dict[str, float], multiplier: str | None) -> None:
    for element, count in added_counts.items():
        counts[element] = counts.get(element, 0.0) + count * float(multiplier or 1)


@stored_as("formula_layout")
@dataclass(frozen=True)
class FormulaLayout(Layout):
    formula_column: str
    total: Total = 1.0
    has_cells_for_unused: ClassVar = False

    @property
    def amount_columns(self) -> list[str]:
        return []

    @property
    def key_columns(self) -> list[str]:
        return [self.formula_column]

    def format_description(self) -> str:
        return f'chemical formulas in "{self.formula_column}", which are read as fractions of their elements'

    def rename_columns(self, new_names: dict[str, str]) -> FormulaLayout:
        return FormulaLayout(new_names[self.formula_column])

    def arrange_amounts(
        self, frame: pd.DataFrame, raw_amounts: AmountMatrix, known_ingredients: list[str] | None, for_imputation: bool
    ) -> AmountMatrix:
        """A cell that is not a formula gives a row of zeros with no total."""
        codes, texts = pd.factorize(frame[self.formula_column], use_na_sentinel=False)
        formulas = [(parse_formula(text) or {}) if isinstance(text, str) else {} for text in texts]
        formula_indices = np.repeat(np.arange(len(formulas)), [len(formula) for formula in formulas])
        fractions = np.array([count / sum(formula.values()) for formula in formulas for count in formula.values()])
        symbols = [element for formula in formulas for element in formula]
        element_indices, elements, unseen_elements = index_ingredients(symbols, known_ingredients, reject_unseen=False)
        entry_mask = (element_indices >= 0) & (fractions > 0)
        coordinates = formula_indices[entry_mask], element_indices[entry_mask]
        matrix = sparse.csr_array((fractions[entry_mask], coordinates), (len(formulas), len(elements)))[codes]
        row_indices = np.repeat(np.arange(len(frame)), np.diff(matrix.indptr))
        is_parsed = np.array([bool(formula) for formula in formulas])
        return replace(
            raw_amounts,
            matrix=matrix,
            ingredients=elements,
            totals=np.where(is_parsed[codes], 1.0, np.nan),
            amount_columns=[self.formula_column],
            cell_positions=sparse.csr_array((row_indices + 1, matrix.indices, matrix.indptr), matrix.shape),
            unseen_ingredients=unseen_elements,
        )

    def format_notes(self, frame: pd.DataFrame) -> list[str]:
        column = frame[self.formula_column]
        invalid_texts = [text for text in column.dropna().unique() if parse_formula(str(text)) is None]
        row_count = int((column.isna() | column.isin(invalid_texts)).sum())
        if not row_count:
            return []
        note = f'"{self.formula_column}" is never imputed, and has no valid formula in {format_count(row_count, "row")}'
        examples = format_list((f'"{text}"' for text in invalid_texts), 3)
        return [f"{note} ({examples})." if examples else f"{note}."]


def detect_formulas(frame: pd.DataFrame, options: LayoutOptions, exclude: Collection[str] = ()) -> FormulaLayout | None:
    """Return the layout for the column `options.formula`, or else for the first column that holds mostly formulas."""
    if is_none_keyword(options.formula):
        return None
    if options.formula is not None:
        name = find_column(options.formula, list(frame.columns), format_parameter("formula"))
        if not any(parse_formula(str(text)) for text in frame[name].dropna().unique()):
            raise ParameterError("formula", name, "a column of chemical formulas such as Fe2O3 or Al0.5 Co1")
        return FormulaLayout(name)
    text_columns = [name for name, dtype in frame.dtypes.items() if dtype.kind == "O"]
    text_columns.sort(key=lambda name: not _FORMULA_NAME_PATTERN.search(name))
    sample = subsample_rows(frame)
    return next((FormulaLayout(name) for name in text_columns if _is_formula_column(name, sample[name])), None)


def _is_smiles_or_sequence(text: str) -> bool:
    """Both can parse as formulas, but they are all capitals, or repeat a symbol without a count."""
    symbol_counts = Counter(re.findall(r"[A-Z][a-z]?+(?![\d.])", text))
    return (text.isalpha() and text.isupper()) or max(symbol_counts.values(), default=0) > 2


def _is_formula_column(name: str, column: pd.Series) -> bool:
    texts = [str(text) for text in column.dropna().unique()[:_MAX_SAMPLED_TEXTS]]
    formulas = {text: formula for text in texts if (formula := parse_formula(text))}
    if column.count() < len(column) / 2 or len(formulas) < max(_MIN_PARSED_FRACTION * len(texts), 3):
        return False
    # Texts with a single element, such as F1 and B2, are labels.
    compound_count = sum(len(formula) > 1 and not _is_smiles_or_sequence(text) for text, formula in formulas.items())
    if compound_count < len(formulas) / 2:
        return False
    # Codes such as H1N1 and P2S4 use few symbols, all of one letter. A few distinct salts are a categorical column.
    elements = {element for formula in formulas.values() for element in formula}
    is_diverse = len(elements) >= 3 and any(len(element) == 2 for element in elements) and len(formulas) >= 8
    return is_diverse or _FORMULA_NAME_PATTERN.search(name) is not None
