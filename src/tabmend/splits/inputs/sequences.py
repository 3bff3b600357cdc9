"""Normalizing protein and nucleotide sequences, and choosing their k-mer length."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from Bio.Seq import reverse_complement

from tabmend.core.errors import ParameterError
from tabmend.splits.similarity.identity import SequenceSpace

_MAX_KMER_LENGTH = 13  # The most digits in base 27 that fit in an int64.
_SHORT_SEQUENCE_LENGTH = 40  # Shorter sequences can be similar and yet share no k-mer of the default length.
_MIN_DISTINCT_KMERS_PER_LETTER = 4
_SAMPLE_SEQUENCE_COUNT = 500
_SAMPLE_PREFIX_LENGTH = 200
_MIN_NUCLEOTIDE_FRACTION = 0.9
_NUCLEOTIDE = re.compile("[ACGTUN]")
_NON_IUPAC_NUCLEOTIDE = re.compile("[^ACGTSWRYKMBVHDN]")


def normalize_sequence(text: str) -> str:
    """Return `text` in upper case without spaces, alignment gaps or stop symbols, or "" if it is not a sequence."""
    letters = re.sub(r"[\s*.-]", "", text).upper()
    return letters if letters.isascii() and letters.isalpha() else ""


def are_nucleotides(texts: Sequence[str]) -> bool:
    step = len(texts) // _SAMPLE_SEQUENCE_COUNT + 1
    sample = "".join(normalize_sequence(text[:_SAMPLE_PREFIX_LENGTH]) for text in texts[::step])
    return len(_NUCLEOTIDE.findall(sample)) > _MIN_NUCLEOTIDE_FRACTION * len(sample)


def choose_kmer_length(sequences: Sequence[str], is_nucleotide: bool) -> int:
    """Return 3 for proteins and 6 for nucleotides; less for short sequences, more if they would have all k-mers."""
    median_length = np.median([len(sequence) for sequence in sequences])
    if median_length < _SHORT_SEQUENCE_LENGTH:
        return 4 if is_nucleotide else 2
    alphabet_size = 4 if is_nucleotide else 20
    kmer_length = 6 if is_nucleotide else 3
    while (
        alphabet_size**kmer_length < _MIN_DISTINCT_KMERS_PER_LETTER * median_length and kmer_length < _MAX_KMER_LENGTH
    ):
        kmer_length += 1
    return kmer_length


def build_sequence_space(
    texts: Sequence[str], kmer_length: int | None, threshold: float
) -> tuple[SequenceSpace, np.ndarray]:
    """Return the space of the distinct sequences, and each text's item index or -1. Two strands of DNA are one item."""
    if kmer_length is not None and not 1 <= kmer_length <= _MAX_KMER_LENGTH:
        raise ParameterError("kmer", kmer_length, f"from 1 to {_MAX_KMER_LENGTH}")
    sequences = [normalize_sequence(text) for text in texts]
    keys = sequences
    is_nucleotide = are_nucleotides(texts)
    if is_nucleotide:
        sequences = [_NON_IUPAC_NUCLEOTIDE.sub("N", sequence.replace("U", "T")) for sequence in sequences]
        keys = [min(sequence, reverse_complement(sequence)) for sequence in sequences]
    text_items = pd.factorize(np.array([key or None for key in keys], dtype=object))[0]
    items, first_texts = np.unique(text_items, return_index=True)
    distinct_sequences = np.array(sequences, dtype=object)[first_texts[items >= 0]]
    kmer_length = kmer_length or choose_kmer_length(distinct_sequences.tolist() or [""], is_nucleotide)
    return SequenceSpace(distinct_sequences, is_nucleotide, kmer_length, threshold), text_items
