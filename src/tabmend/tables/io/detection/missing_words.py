"""Whether a word such as NA or null in a text column is a missing value or one of the column's levels."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import pyarrow as pa
import pyarrow.compute as pc

from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_list
from tabmend.tables.kinds import ColumnKind
from tabmend.tables.numbers import MISSING_MARKERS, is_missing_marker
from tabmend.tables.source import SourceTable
from tabmend.tables.text_cells import TextCells

_AMBIGUOUS_WORDS = pa.array(sorted(MISSING_MARKERS - {"", "#n/a", "<na>"}))
_WORD_BYTES = re.compile(rb"[?]|[nN][aAuU/.]")  # every ambiguous word contains these
_TEXT_KINDS = (ColumnKind.CATEGORY, ColumnKind.ID, ColumnKind.TEXT)
_NOT_APPLICABLE = {"n/a", "n.a."}  # a plausible level of any column
_EXPORT_MARKERS = {"NA", "NaN", "NULL", "?"}  # as R, pandas, SQL and ARFF write a missing value
_ABBREVIATION = re.compile(r"(?!(NO|YES|OK|[IVX]+)$)(\d-)?[A-Z]{2,4}")
# For a word that is a level in some fields: the column names, and the other levels, that indicate such a field.
_DOMAINS = {
    "na": (
        re.compile(r"countr|nation|iso|continent|region|origin|market|land|pays|analyte|transmitter|amine", re.I),
        {"da", "5-ht", "5ht", "ha", "eu", "emea", "apac", "za"},
    ),
    "null": (
        re.compile(r"geno|allele|gst[mt]|mutant|mutation|variant|hypothes", re.I),
        {"present", "non-null", "wt", "wild", "wildtype", "wild-type", "wild type", "het", "alternative"},
    ),
}


def resolve_missing_words(batches: Iterable[SourceTable], real_markers: Collection[str]) -> Iterator[SourceTable]:
    """Yield `batches` with the words that are not certain to be missing kept as text, and notes that say so.

    The words in `real_markers` are always kept in text columns.
    The first batch that has a word in a column decides for all later ones.
    """
    resolver = _Resolver(real_markers)
    return map(resolver.resolve_batch, batches)


class _Interpretation(Enum):
    MISSING = auto()
    LEVEL = auto()
    AMBIGUOUS = auto()  # kept as a level, with a warning


@dataclass
class _Resolver:
    real_markers: Collection[str]
    numeric_markers: set[str] = field(default_factory=set)  # of missing numbers, dates and booleans; "" for a blank
    interpretations: dict[tuple[str, str], _Interpretation] = field(default_factory=dict)  # by column name and word
    has_blanks: bool = False

    def resolve_batch(self, batch: SourceTable) -> SourceTable:
        columns = {name: cells for name, cells in batch.columns.items() if isinstance(cells, TextCells)}
        words = {name: column_words for name, cells in columns.items() if (column_words := _find_words(cells))}
        text_columns = [name for name in words if self._is_text_column(batch, name)]
        self.has_blanks = self.has_blanks or any(not cells.get_byte_lengths().all() for cells in columns.values())
        if text_columns:
            for name, cells in columns.items():
                is_text = name in text_columns or batch.declared_kinds.get(name) in _TEXT_KINDS
                if not is_text and (name in words or not cells.get_byte_lengths().all()):
                    self._collect_markers(name, cells, words.get(name, []))
        for name in text_columns:
            for word in words[name]:
                if (name, word) not in self.interpretations:
                    self.interpretations[name, word] = self._interpret_word(word, name, columns[name], words[name])
        for (name, word), interpretation in self.interpretations.items():
            if interpretation is not _Interpretation.MISSING and word in words.get(name, ()):
                cell_format = columns[name].cell_format
                columns[name] = replace(
                    columns[name], cell_format=replace(cell_format, real_markers=cell_format.real_markers | {word})
                )
        return replace(
            batch,
            columns={**batch.columns, **columns},
            assumptions=[
                *batch.assumptions,
                *self._format_notes(_Interpretation.MISSING),
                *self._format_notes(_Interpretation.LEVEL),
            ],
            read_warnings=[*batch.read_warnings, *self._format_notes(_Interpretation.AMBIGUOUS)],
        )

    def _is_text_column(self, batch: SourceTable, name: str) -> bool:
        """Return whether a word may be a level of the column. Among numbers it is missing by default."""
        cells = batch.columns[name]
        assert isinstance(cells, TextCells)
        declared_kind = batch.declared_kinds.get(name)
        if declared_kind is not None and declared_kind not in _TEXT_KINDS:
            return False
        has_no_values = cells.get_missing_mask().all()
        words = _find_words(cells)
        if (declared_kind or has_no_values) and any(word in self.real_markers for word in words):
            return True
        if has_no_values:
            return len(words) > 1 or words == ["null"] or _is_domain_level(words[0], name, [])
        return cells.infer_kind(name) is ColumnKind.TEXT

    def _collect_markers(self, name: str, cells: TextCells, words: list[str]) -> None:
        if not cells.get_missing_mask().all() and cells.infer_kind(name) is not ColumnKind.TEXT:
            self.numeric_markers.update(words, [] if cells.get_byte_lengths().all() else [""])

    def _interpret_word(self, word: str, name: str, cells: TextCells, column_words: list[str]) -> _Interpretation:
        levels = cells.distinct.stripped[~cells.distinct.missing_mask].tolist()
        if word in self.real_markers or _is_domain_level(word, name, levels):
            return _Interpretation.LEVEL
        # Another marker of missing values, in this column or among the numbers, means that the word may be a level.
        has_other_marker = len(column_words) > 1 or bool(cells.get_blank_mask().any())
        if word.lower() in _NOT_APPLICABLE:
            is_missing = False
        elif word in self.numeric_markers:
            is_missing = word == "?" or not (has_other_marker or "" in self.numeric_markers)
        else:
            is_only_marker = not (has_other_marker or self.numeric_markers or self.has_blanks)
            is_among_abbreviations = word == "NA" and any(map(_ABBREVIATION.fullmatch, levels))
            is_missing = is_only_marker and word in _EXPORT_MARKERS and not is_among_abbreviations
        return _Interpretation.MISSING if is_missing else _Interpretation.AMBIGUOUS

    def _format_notes(self, interpretation: _Interpretation) -> Iterator[str]:
        quoted_names: dict[str, list[str]] = {}
        for (name, word), word_interpretation in self.interpretations.items():
            if word_interpretation is interpretation and word not in self.real_markers:
                quoted_names.setdefault(word, []).append(f'"{name}"')
        for word, names in quoted_names.items():
            if interpretation is _Interpretation.MISSING:
                yield (
                    f"Read {word} in {format_list(names)} as missing (override with "
                    f"{format_parameter('real', [word])})."
                )
            else:
                yield (
                    f"Kept {word} in {format_list(names)} as a value (override with "
                    f"{format_parameter('missing', [word])})."
                )


def _find_words(cells: TextCells) -> list[str]:
    """Return the distinct ambiguous words in `cells`, except those that the `missing` option names."""
    if not _WORD_BYTES.search(cells.to_bytes()):
        return []
    texts = pc.utf8_trim_whitespace(cells.strings)
    words = pc.unique(texts.filter(pc.is_in(pc.ascii_lower(texts), _AMBIGUOUS_WORDS))).to_pylist()
    return [word for word in words if is_missing_marker(word) and word not in cells.cell_format.missing_markers]


def _is_domain_level(word: str, column_name: str, levels: list[str]) -> bool:
    """Return whether the column's name or `levels` indicate a field in which `word` has a meaning."""
    if word.lower() not in _DOMAINS:
        return False
    name_pattern, related_levels = _DOMAINS[word.lower()]
    # NA is Namibia among ZA and BW, but not among Zambia and Botswana.
    fits_levels = word.lower() != "na" or not levels or any(map(_ABBREVIATION.fullmatch, levels))
    is_named = fits_levels and name_pattern.search(column_name) is not None
    return is_named or not related_levels.isdisjoint(map(str.lower, levels))
