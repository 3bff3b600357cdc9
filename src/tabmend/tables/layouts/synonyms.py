"""Synonyms of ingredients: aliases that the user declares, and names that are probably spelling variants."""

import re
from collections.abc import Iterator
from itertools import combinations

from scipy import sparse

from tabmend.core.errors import ParameterError
from tabmend.tables.io.read import read_source
from tabmend.tables.kinds import normalize_text
from tabmend.tables.options import ReadOptions

# Substitutions for spellings of one substance: sulphate, ethylen, manitol, saccharine, crospovidon.
_SPELLING_RULES = [("ph", "f"), ("y", "i"), (r"([a-z])\1", r"\1"), ("e?s?$", "")]
# In a word's prefix or suffix, one letter changes the substance: methyl and ethyl, sulfate and sulfite.
_SIGNIFICANT_PREFIX_LENGTH = 2
_SIGNIFICANT_SUFFIX_LENGTH = 3
_MIN_LENGTH_FOR_TYPOS = 8


def normalize_ingredient_name(name: str) -> str:
    """Return the key by which names match. Words are case-insensitive, but formulas are not: CO is not Co."""
    is_word = len(name) > 2 and not any(character.isdigit() for character in name[:3])
    return normalize_text(name) if is_word else name.strip()


def read_aliases(path: str | None) -> dict[str, str]:
    """Map the key of each name in the file to one canonical key. Names on one line are synonyms, transitively."""
    if path is None:
        return {}
    source = read_source(path, ReadOptions(header_row=0))
    if len(source.column_names) < 2:
        raise ParameterError("alias", path, "a table with two or more names of one ingredient per line, one per cell")
    aliases: dict[str, str] = {}
    for names in zip(*map(source.get_stripped_texts, source.column_names), strict=True):
        keys = [normalize_ingredient_name(str(name)) for name in names if name]
        merged_keys = [aliases.setdefault(key, key) for key in keys]
        aliases = {key: merged_keys[0] if canonical in merged_keys else canonical for key, canonical in aliases.items()}
    return aliases


def find_likely_synonyms(ingredients: list[str], matrix: sparse.csr_array) -> list[tuple[str, str]]:
    """Return pairs of used `ingredients` that differ by a spelling variant or a typo, and never occur in one row."""
    indices_by_spelling: dict[str, list[int]] = {}
    for index, name in enumerate(ingredients):
        for spelling in set(_generate_spellings(name)):
            indices_by_spelling.setdefault(spelling, []).append(index)
    pairs = sorted({pair for indices in indices_by_spelling.values() for pair in combinations(indices, 2)})
    if not pairs:
        return []
    is_used = (matrix > 0).astype(int)
    cooccurrences = (is_used.T @ is_used).tocsr()
    return [
        (ingredients[first], ingredients[second])
        for first, second in pairs
        if cooccurrences[first, first] and cooccurrences[second, second] and not cooccurrences[first, second]
    ]


def _generate_spellings(name: str) -> Iterator[str]:
    """Yield forms of `name` that ignore punctuation, spelling variants, word order, or one letter of a long word."""
    # Skip chemical symbols, and the numbered names of an ingredient that a formulation lists twice.
    if not re.search(r"[a-z]{3}|[A-Z]{3}|[^\W\d]{3}\W*\d", name) or re.search(r"\(\d\)$", name):
        return
    tokens = re.findall(r"[^\W\d_]+|\d+(?:[.:]\d+)*", normalize_text(name))
    words = [_normalize_spelling(token) if len(token) > 4 and token.isalpha() else token for token in tokens]
    yield "".join(tokens)
    yield "".join(words)
    if sum(map(str.isdigit, words)) <= 1:  # The order of several numbers matters.
        yield " ".join(sorted(words))
    for word_index, word in enumerate(words):
        if len(word) >= _MIN_LENGTH_FOR_TYPOS and word.isalpha():
            for position in range(_SIGNIFICANT_PREFIX_LENGTH, len(word) - _SIGNIFICANT_SUFFIX_LENGTH):
                yield "".join([*words[:word_index], word[:position], word[position + 1 :], *words[word_index + 1 :]])


def _normalize_spelling(word: str) -> str:
    for pattern, replacement in _SPELLING_RULES:
        word = re.sub(pattern, replacement, word)
    return word
