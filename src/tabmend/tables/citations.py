"""Detecting bibliographic columns. They are never imputed, since an imputed value would be a false citation."""

import re
from collections.abc import Sequence

from tabmend.tables.kinds import normalize_text

_CITATION_NAME_PATTERN = re.compile(
    r"(?<![a-z])(dois?|pmc?ids?|pubmed|arxiv|isbn|issn|urls?|bibtex|citation(?!s|.?count)"
    r"|(reference|publication|pub)\W*_?year|year.of.publication)(?![a-z])"
)
_AMBIGUOUS_NAME_PATTERN = re.compile(
    r"(?<![a-z])(title|ref|reference|citation|paper|article|publication|literature|source|author|journal)s?(?![a-z])"
)
_CITATION_PATTERN = re.compile(
    r"\b10\.\d{4,9}/\S|https?://|www\.|\bet al\b|\((19|20)\d\d[a-z]?\)|\b(19|20)\d\d; ?\d+|\bpmid\b", re.IGNORECASE
)
_AUTHOR_YEAR_PATTERN = re.compile(r"[^\W\d].*[^\W\d],? (19|20)\d\d[a-z]?\b")
_MAX_AUTHOR_YEAR_LENGTH = 200
_MIN_TITLE_WORDS = 5
_MAX_SEARCHED_TEXTS = 200


def is_citation_name(name: str) -> bool:
    """Return whether the column name alone marks citations, as `DOI`, `PubMed ID` and `Publication year` do."""
    return _CITATION_NAME_PATTERN.search(normalize_text(name)) is not None


def contains_citations(name: str, texts: Sequence[str]) -> bool:
    """Return whether most distinct `texts` are DOIs, URLs, references or, if `name` suggests it, titles."""
    texts = texts[:_MAX_SEARCHED_TEXTS]
    may_hold_titles = _AMBIGUOUS_NAME_PATTERN.search(normalize_text(name)) is not None
    citation_count = sum(
        bool(_CITATION_PATTERN.search(text)) or (may_hold_titles and _is_title_or_author_year(text)) for text in texts
    )
    return 2 * citation_count > len(texts)


def _is_title_or_author_year(text: str) -> bool:
    return len(text.split()) >= _MIN_TITLE_WORDS or bool(_AUTHOR_YEAR_PATTERN.match(text[:_MAX_AUTHOR_YEAR_LENGTH]))
