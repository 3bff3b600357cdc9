"""Detecting text columns, and building the axes of molecules, sequences and groups."""

import re

import numpy as np
import pandas as pd

from tabmend.chemistry.fingerprints import BIT_COUNT, MORGAN_RADIUS, compute_fingerprints
from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.splits.dataset import INVALID_ITEM, EntityAxis
from tabmend.splits.options import Execution
from tabmend.splits.similarity.compound_forms import CompoundSpace
from tabmend.splits.similarity.space import Pairs
from tabmend.tables.groups import encode_groups
from tabmend.tables.source import SourceTable
from tabmend.tables.text_cells import TextCells
lazy from tabmend.splits.inputs.compounds import read_compounds
lazy from tabmend.splits.inputs.sequences import build_sequence_space
lazy from tabmend.splits.similarity.precomputed import PrecomputedSpace

_SAMPLE_SIZE = 60
_SEQUENCE = re.compile(r"[A-Z*-]+|[a-z*-]+")
_SEQUENCE_COLUMN_NAME = re.compile(r"(?<![a-z])seq(uence)?s?(?![a-z])|peptide")
# Of the median text, unless the column's name or the user indicates the kind. Codes such as CI and N are valid SMILES.
_MIN_SMILES_LENGTH = 4
_MIN_SEQUENCE_LENGTH = 20
_MIN_MOLECULE_FRACTION = 0.5
_MIN_MOLECULE_FRACTION_IF_NAMED = 0.01
_MIN_SEQUENCE_FRACTION = 0.8


def sample_texts(table: SourceTable, name: str) -> list[str]:
    """Return an evenly spaced sample of a column's distinct texts. It is empty for a numeric column."""
    cells = table.columns[name]
    if isinstance(cells, TextCells):
        is_numeric = cells.bare_numbers is not None
    else:
        is_numeric = cells.to_series(name).dtype.kind in "fiub"
    if is_numeric:
        return []
    texts = cells.distinct.texts
    return [text.strip() for text in texts[:: len(texts) // _SAMPLE_SIZE + 1] if text.strip()]


def detect_text_kind(name: str, sample: list[str], is_explicit: bool) -> str | None:
    """Return "molecules", "sequences" or None. Less evidence suffices if `is_explicit`, or if `name` says the kind."""
    if not sample:
        return None
    median_length = np.median([len(text) for text in sample])
    has_molecule_name = "smiles" in name.lower() or name.lower() == "inchi"
    has_sequence_name = not has_molecule_name and _SEQUENCE_COLUMN_NAME.search(name.lower())
    is_indicated = has_molecule_name or is_explicit
    has_letters = re.search("[A-Za-z]", "".join(sample))
    if not has_sequence_name and has_letters and (is_indicated or median_length >= _MIN_SMILES_LENGTH):
        # RDKit would parse "N of 1" as ammonia with a title. A space may only precede a CXSMILES extension.
        texts = [text if is_indicated or " " not in text.split(" |")[0] else "" for text in sample]
        min_fraction = _MIN_MOLECULE_FRACTION_IF_NAMED if has_molecule_name else _MIN_MOLECULE_FRACTION
        if compute_fingerprints(texts).any(axis=1).mean() >= min_fraction:
            return "molecules"
    sequence_fraction = np.mean([_SEQUENCE.fullmatch(text) is not None for text in sample])
    is_plausible = has_sequence_name or is_explicit or median_length >= _MIN_SEQUENCE_LENGTH
    return "sequences" if is_plausible and sequence_fraction >= _MIN_SEQUENCE_FRACTION else None


def build_molecule_axis(table: SourceTable, names: list[str], execution: Execution) -> EntityAxis:
    for name in names:
        if len(name) > 2 and " " not in name and compute_fingerprints([name]).any():
            raise TabmendError(
                f'the column name "{name}" is itself a molecule. '
                f"If the file has no header, pass {format_parameter('header_row', 0)}."
            )
    texts = concatenate_texts(table, names)
    codes, distinct_texts = pd.factorize(texts)
    raw, parent, compound_ids = read_compounds(distinct_texts.tolist(), execution)
    space, items = CompoundSpace.from_fingerprints(raw, parent, compound_ids)
    return EntityAxis(
        name=" and ".join(names),
        kind="molecules",
        description=(
            f"the molecules in {format_column_names(names)} by Tanimoto similarity of Morgan fingerprints (radius "
            f"{MORGAN_RADIUS}, {BIT_COUNT:,} bits), with salts, charge states and tautomers as one compound"
        ),
        space=space,
        entry_items=np.where(raw.any(axis=1), items, INVALID_ITEM)[codes],
        texts=texts,
        entity_ids=compound_ids[codes],
        column_count=len(names),
    )


def build_sequence_axis(table: SourceTable, names: list[str], kmer_length: int | None, threshold: float) -> EntityAxis:
    texts = concatenate_texts(table, names)
    codes, distinct_texts = pd.factorize(texts)
    space, items = build_sequence_space(distinct_texts.tolist(), kmer_length, threshold)
    if not len(space):
        raise TabmendError(
            f"column {format_column_names(names)} holds no sequences. Name another with {format_parameter('on')}."
        )
    description = f"the sequences in {format_column_names(names)} by alignment identity over the shorter of each pair"
    if space.are_nucleotides:
        description += ", on both strands"
    return EntityAxis(
        name=" and ".join(names),
        kind="sequences",
        description=description,
        space=space,
        entry_items=items[codes],
        texts=texts,
        entity_ids=items[codes],
        column_count=len(names),
    )


def build_group_axis(table: SourceTable, names: list[str]) -> EntityAxis:
    texts = concatenate_texts(table, names)
    entry_items = encode_groups(texts)
    return EntityAxis(
        name=" and ".join(names),
        kind="group",
        description=f"the groups in {format_column_names(names)}",
        space=PrecomputedSpace.from_pairs(entry_items.max() + 1, Pairs.concatenate([])),
        entry_items=entry_items,
        texts=texts,
        column_count=len(names),
    )


def concatenate_texts(table: SourceTable, names: list[str]) -> np.ndarray:
    """Return the text of each entry of an axis of the columns `names`."""
    return np.concatenate([table.get_stripped_texts(name) for name in names])


def format_column_names(names: list[str]) -> str:
    return " and ".join(f'"{name}"' for name in names)
