"""The recall of the sequence search, against a full alignment of every pair.

python benchmarks/split_identity.py [simulated] [real]
"""

from itertools import combinations

import numpy as np
import pandas as pd
from Bio import SeqIO
from Bio.Align import PairwiseAligner
from Bio.Seq import reverse_complement
from common import DATA_DIRECTORY, print_table, run_benchmarks

from tabmend.splits.inputs.sequences import build_sequence_space
from tabmend.splits.options import Execution
from tabmend.splits.search import find_all_pairs

PROTEIN_THRESHOLDS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
NUCLEOTIDE_THRESHOLDS = (0.6, 0.7, 0.8, 0.9)
AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
NUCLEOTIDES = "ACGT"
PAIR_COUNT = 100
SIMULATIONS = (("peptides", AMINO_ACIDS, 20), ("proteins", AMINO_ACIDS, 250), ("DNA", NUCLEOTIDES, 250))


def compute_identity(first: str, second: str, is_nucleotide: bool) -> float:
    """Return the identity over the shorter sequence, on the strand that scores higher."""
    aligner = PairwiseAligner(scoring="blastn" if is_nucleotide else "blastp", mode="global", end_gap_score=0)
    if is_nucleotide:
        second = max([second, reverse_complement(second)], key=lambda strand: aligner.score(first, strand))
    return aligner.align(first, second)[0].counts().identities / min(len(first), len(second))


def search_pairs(sequences: list[str], threshold: float) -> set[tuple[int, int]]:
    space, items = build_sequence_space(sequences, None, threshold)
    assert items.tolist() == list(range(len(sequences)))
    pairs = find_all_pairs(space, threshold, Execution())
    return set(zip(pairs.first.tolist(), pairs.second.tolist(), strict=True))


def benchmark_simulated() -> None:
    """Recall, in %, of simulated pairs up to 10 points above the threshold. One mutation in ten is an indel."""
    rng = np.random.default_rng(0)
    records = []
    for name, alphabet, length in SIMULATIONS:
        is_nucleotide = alphabet == NUCLEOTIDES
        thresholds = NUCLEOTIDE_THRESHOLDS if is_nucleotide else PROTEIN_THRESHOLDS
        record: dict[str, object] = {"": f"{name}, {length} letters"}
        for threshold in thresholds:
            sequences: list[str] = []
            while len(sequences) < 2 * PAIR_COUNT:
                original = "".join(rng.choice(list(alphabet), length))
                mutant = mutate_sequence(original, alphabet, 1 - threshold - rng.uniform(0, 0.1), rng)
                is_substring = original in mutant or mutant in original
                if (
                    not is_substring
                    and threshold < compute_identity(original, mutant, is_nucleotide) <= threshold + 0.1
                ):
                    sequences += [original, mutant]
            pairs = search_pairs(sequences, threshold)
            record[f"{threshold}"] = sum((index, index + 1) in pairs for index in range(0, len(sequences), 2))
        records.append(record)
    print_table(records)


def mutate_sequence(sequence: str, alphabet: str, mutation_rate: float, rng: np.random.Generator) -> str:
    """Of the mutations, 5% delete and 5% insert 1 to 5 letters, and the others substitute one."""
    segments = list(sequence)
    for position in np.flatnonzero(rng.random(len(sequence)) < mutation_rate):
        draw = rng.random()
        indel_length = rng.integers(1, 6)
        if draw < 0.05:
            deleted = slice(position, position + indel_length)
            segments[deleted] = [""] * len(segments[deleted])
        elif draw < 0.1:
            segments[position] += "".join(rng.choice(list(alphabet), indel_length))
        elif segments[position]:
            segments[position] = rng.choice(list(alphabet.replace(sequence[position], "")))
    return "".join(segments)


def benchmark_real() -> None:
    """Pairs found, of those above each threshold: 60 kinases of Davis up to 450 letters, and 130 RNAs of Rfam."""
    kinases = pd.read_csv(DATA_DIRECTORY / "molecules/davis.csv.gz").sequence.drop_duplicates()
    rnas = [str(record.seq) for record in SeqIO.parse(DATA_DIRECTORY / "molecules/rfam_6320.fasta", "fasta")]
    records = []
    for name, texts, sample_size in (("kinases", kinases[kinases.str.len() <= 450].tolist(), 60), ("RNA", rnas, 130)):
        space, _ = build_sequence_space(texts, None, 0.7)
        sequences = np.random.default_rng(0).permutation(space.sequences)[:sample_size].tolist()
        identities = {
            (i, j): compute_identity(sequences[i], sequences[j], space.are_nucleotides)
            for i, j in combinations(range(sample_size), 2)
        }
        thresholds = NUCLEOTIDE_THRESHOLDS if space.are_nucleotides else PROTEIN_THRESHOLDS
        record = {"": name}
        for threshold in thresholds:
            expected = {pair for pair, identity in identities.items() if identity > threshold}
            actual = search_pairs(sequences, threshold)
            record[f"{threshold}"] = f"{len(expected & actual)} of {len(expected)}, {len(actual - expected)} more"
        records.append(record)
    print_table(records)


if __name__ == "__main__":
    run_benchmarks(benchmark_simulated, benchmark_real)
