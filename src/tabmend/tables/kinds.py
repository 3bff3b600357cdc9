"""Column kinds, what a column's name implies about its kind, and looking up columns by name."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from enum import StrEnum

from tabmend.core.errors import ParameterError, TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_list

_ID_SUFFIX = r"[\W_]*(id|nbr|no|number)\.?"
_SUBJECT_NAME_PATTERN = re.compile(
    rf"id|(patient|subject|u?subj|person|participant|mrn)({_ID_SUFFIX})?\.?|(pat|pt|donor|animal){_ID_SUFFIX}"
)
_ENUMERATED_ENTITY_PATTERN = re.compile(
    r"^[\W_]*(index|num|number)[\W_]*$|(?<![a-z])(row|line|record|entry|serial|sample|specimen|batch|lot|run|trial|case"
    r"|experiment|formulation|recipe|compound|cas|accession|patient|subject|encounter|visit|study|article|ref|id|level)"
)
_GENOTYPE_PATTERN = re.compile(r"(([a-z])/?\2 ?)+", re.IGNORECASE)
_HETEROZYGOUS_PATTERN = re.compile(r"[A-Z]/?[a-z]")
# Element symbols that are a common compound in upper case. No and NO are omitted, since both usually mean "no".
_ELEMENT_COMPOUND_PAIRS = [
    {symbol, symbol.upper()} for symbol in ("Co", "Cs", "Cn", "Hf", "Ni", "Sc", "Sn", "Po", "Cf")
]


class ColumnKind(StrEnum):
    NUMBER = "number"
    INTEGER = "integer"
    BOOLEAN = "boolean"
    CATEGORY = "category"
    DATE = "date"
    ID = "id"
    TEXT = "text"


NUMERIC_KINDS = (ColumnKind.NUMBER, ColumnKind.INTEGER)
CATEGORICAL_KINDS = (ColumnKind.BOOLEAN, ColumnKind.CATEGORY)
PASSTHROUGH_KINDS = (ColumnKind.ID, ColumnKind.TEXT)


def normalize_text(text: str) -> str:
    """Return `text` in Unicode form NFKC, case-folded, and with whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def get_last_word(name: str) -> str:
    """Return the case-folded last word of a column name.

    >>> [get_last_word(name) for name in ("patient_nbr", "Batch No.", "sampleID")]
    ['nbr', 'no', 'id']
    """
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=I[Dd]$)", " ", name))
    return words[-1].casefold() if words else ""


def is_id_name(name: str) -> bool:
    # On its own, "NO" is nitric oxide and "No" is nobelium.
    word = get_last_word(name)
    return word in {"id", "nbr", "num", "number", "index", "key", "code"} or (word == "no" and len(name) > 2)


def is_measured_index_name(name: str) -> bool:
    """Return whether an id-like name may denote a measurement: `glycemic index`, but not `batch number` or `index`."""
    has_index_suffix = get_last_word(name) in ("index", "number", "num")
    return has_index_suffix and not _ENUMERATED_ENTITY_PATTERN.search(normalize_text(name))


def is_subject_name(name: str) -> bool:
    """Return whether `name` is like `patient_id`, `USUBJID` or `id`. Such a column is an id at any cardinality."""
    return _SUBJECT_NAME_PATTERN.fullmatch(normalize_text(name)) is not None


def is_case_significant(variants: Collection[str]) -> bool:
    """Return whether texts that differ only in letter case are distinct values: genotypes Aa and aa, or Co and CO."""
    has_heterozygote = any(_HETEROZYGOUS_PATTERN.search(text) for text in variants)
    are_genotypes = has_heterozygote and all(map(_GENOTYPE_PATTERN.fullmatch, variants))
    return are_genotypes or set(variants) in _ELEMENT_COMPOUND_PAIRS


def to_name_tuple(names: str | Sequence[str] | None) -> tuple[str, ...]:
    """Normalize a parameter that takes one column name, several, or None."""
    if names is None:
        return ()
    return (names,) if isinstance(names, str) else tuple(names)


def match_column_names(requested_names: Iterable[str], names: Sequence[str]) -> list[str | None]:
    """Return for each requested name its exact match in `names`, else its unique normalized match, else None."""
    requested_names = list(requested_names)
    available_names = set(names)
    if available_names.issuperset(requested_names):
        return list(requested_names)
    name_by_key: dict[str, str | None] = {}
    # A column that is requested by its exact name cannot also match another request: CO is not Co.
    for name in available_names.difference(requested_names):
        key = normalize_text(name)
        name_by_key[key] = None if key in name_by_key else name
    return [name if name in available_names else name_by_key.get(normalize_text(name)) for name in requested_names]


def find_column(requested_name: str, names: Sequence[str], option: str) -> str:
    """Return the match of `requested_name` in `names`, or raise an error that quotes `option` and suggests names."""
    (name,) = match_column_names([requested_name], names)
    if name is None:
        suggestions = format_list(get_close_matches(requested_name, names) or names, 8)
        raise TabmendError(f'{option}: there is no column "{requested_name}". Choose from: {suggestions}.')
    return name


def parse_column_assignments(assignments: Sequence[str] | Mapping[str, str], option: str) -> dict[str, str]:
    """Return the values by column name, from a mapping or from COL=VALUE texts. COL may contain "="."""
    if isinstance(assignments, Mapping):
        return {str(name): value for name, value in assignments.items()}
    value_by_name = {}
    for assignment in assignments:
        name, separator, value = assignment.rpartition("=")
        if not separator:
            raise TabmendError(f'{option} must have the form COL=VALUE, with an equals sign; got "{assignment}".')
        value_by_name[name] = value
    return value_by_name


def parse_declared_kinds(types: Sequence[str] | Mapping[str, str], names: Sequence[str]) -> dict[str, ColumnKind]:
    """Return the kinds that the parameter `types` declares, by their column in `names`."""
    option = format_parameter("types")
    kind_by_name = {}
    for name, kind in parse_column_assignments(types, option).items():
        if kind.lower() not in ColumnKind:
            raise ParameterError("types", kind, f"one of {', '.join(ColumnKind)} for each column")
        kind_by_name[find_column(name, names, option)] = ColumnKind(kind.lower())
    return kind_by_name
