import numpy as np
import pytest
from Bio.Align import PairwiseAligner
from scipy.sparse.csgraph import connected_components

import tabmend
from tabmend.splits.similarity import identity

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
NUCLEOTIDES = "ACGT"


def draw_sequence(rng, alphabet, length):
    return "".join(rng.choice(list(alphabet), length))


def mutate_sequence(rng, sequence, alphabet, fraction):
    """Substitute exactly `fraction` of the letters."""
    letters = list(sequence)
    for position in sorted(rng.choice(len(sequence), round(fraction * len(sequence)), replace=False)):
        letters[position] = rng.choice(list(alphabet.replace(letters[position], "")))
    return "".join(letters)


def compute_reverse_complement(sequence):
    return sequence.translate(str.maketrans("ACGT", "TGCA"))[::-1]


def compute_nearest_identity(train, test, **options):
    row_parts = ["train"] * len(train) + ["test"] * len(test)
    return tabmend.audit([*train, *test], row_parts, similarity="sequences", **options).nearest[0]


@pytest.mark.parametrize(("alphabet", "length"), [(AMINO_ACIDS, 200), (AMINO_ACIDS, 20), (NUCLEOTIDES, 300)])
@pytest.mark.parametrize("mutated_fraction", [0.1, 0.25])
def test_similarity_equals_fraction_of_unchanged_letters(alphabet, length, mutated_fraction):
    rng = np.random.default_rng(0)
    train = [draw_sequence(rng, alphabet, length) for _ in range(30)]
    mutants = [mutate_sequence(rng, sequence, alphabet, mutated_fraction) for sequence in train]
    identities = compute_nearest_identity(train, mutants)
    assert np.median(identities) == pytest.approx(1 - mutated_fraction, abs=0.01)
    assert identities.min() > 0.7
    unrelated = [draw_sequence(rng, alphabet, length) for _ in range(30)]
    assert compute_nearest_identity(train, unrelated).max() < 0.62


def test_reverse_complement_matches_its_sequence():
    rng = np.random.default_rng(1)
    train = [draw_sequence(rng, NUCLEOTIDES, 150) for _ in range(20)]
    complements = [compute_reverse_complement(sequence) for sequence in train]
    assert compute_nearest_identity(train, [sequence.lower() for sequence in complements]).min() == 1
    mutants = [compute_reverse_complement(mutate_sequence(rng, sequence, NUCLEOTIDES, 0.1)) for sequence in train]
    assert compute_nearest_identity(train, mutants) == pytest.approx(0.9, abs=0.02)
    assert tabmend.split(train + complements).cluster.tolist() == 2 * list(range(20))


@pytest.mark.parametrize("alphabet", [AMINO_ACIDS, NUCLEOTIDES])
def test_fragment_and_isoform_match_their_source(alphabet):
    source = draw_sequence(np.random.default_rng(2), alphabet, 600)
    fragment = source[200:300]
    isoform = source[:250] + source[370:]
    assert compute_nearest_identity([source], [fragment, isoform]) == pytest.approx(1, abs=0.01)


def test_long_sequences_are_estimated_without_alignment(monkeypatch):
    rng = np.random.default_rng(3)
    genome = draw_sequence(rng, NUCLEOTIDES, 20_000)
    mutant = mutate_sequence(rng, genome, NUCLEOTIDES, 0.15)
    monkeypatch.setattr(identity, "get_aligner", None)
    assert compute_nearest_identity([genome], [mutant]) == pytest.approx(0.85, abs=0.01)


def test_clusters_match_all_pairs_alignment():
    rng = np.random.default_rng(4)
    sequences = []
    for _ in range(12):
        ancestor = draw_sequence(rng, AMINO_ACIDS, rng.integers(60, 120))
        for _ in range(4):
            mutant = mutate_sequence(rng, ancestor, AMINO_ACIDS, rng.uniform(0, 0.35))
            deletion_start = rng.integers(10, 50)
            sequences.append(mutant[rng.integers(8) : deletion_start] + mutant[deletion_start + rng.integers(5) :])
    aligner = PairwiseAligner(scoring="blastp", mode="global", end_gap_score=0)

    def compute_identity(first, second):
        return aligner.align(first, second)[0].counts().identities / min(len(first), len(second))

    identities = np.array([[compute_identity(first, second) for first in sequences] for second in sequences])
    expected_clusters = connected_components(identities > 0.7)[1]
    assert 12 < expected_clusters.max() < 40
    result = tabmend.split(sequences, ratios=(1, 1))
    assert result.cluster.tolist() == expected_clusters.tolist()
    assert tabmend.audit(result).max_leakage == 0


@pytest.mark.parametrize("kmer", [None, 1])
def test_duplicate_has_identity_one_for_any_letters_and_kmer(kmer):
    sequences = ["ACGTTGCA" + "N" * 30, "ACG", "GATTACAGATTTACA"]
    assert compute_nearest_identity(sequences, sequences, kmer=kmer).tolist() == [1, 1, 1]
