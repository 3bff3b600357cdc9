"""The seeding step of a seed-and-extend search, by the diagonal method of FASTA.

A sorted index lists where each k-mer occurs. A query's exact k-mer matches, its *hits*, are counted in bands of
adjacent diagonals of the dot plot. A target is a candidate if its best band has significantly more hits than a Poisson
model of unrelated sequences predicts.
"""

from typing import NamedTuple

import numpy as np

from tabmend.core.kernels import jit_kernel

_BAND_WIDTH = 16  # In diagonals. Two adjacent bands are summed, so that short indels do not scatter the hits.
_MIN_Z_SCORE = 4.0
_PADDING = "@"  # The character before A.
_ALPHABET_SIZE = 27


class Candidates(NamedTuple):
    """The targets that resemble a query. Position i of the query aligns to position i + `shifts` of the target."""

    targets: np.ndarray
    strands: np.ndarray  # 1 where the query's reverse complement matches, else 0
    shifts: np.ndarray
    hit_fractions: np.ndarray  # of the shorter sequence's k-mers


def encode_kmers(sequence: str, k: int) -> np.ndarray:
    """Return the k-mer at each position as a number in base 27. A sequence shorter than k is padded to one k-mer."""
    letters = np.frombuffer(sequence.ljust(k, _PADDING).encode(), np.uint8).astype(np.int64) - ord(_PADDING)
    return np.convolve(letters, _ALPHABET_SIZE ** np.arange(k), "valid")


class KmerIndex:
    """The occurrences of all k-mers of `sequences`. Two unrelated k-mers are equal with `match_probability`."""

    def __init__(self, sequences: np.ndarray, k: int, match_probability: float) -> None:
        self.k = k
        self.match_probability = match_probability
        codes_by_target = [encode_kmers(sequence, k) for sequence in sequences]
        self.kmer_counts = np.array([len(codes) for codes in codes_by_target])
        codes = np.concatenate(codes_by_target)
        order = np.argsort(codes, kind="stable")
        self.codes = codes[order]
        self.targets = np.repeat(np.arange(len(sequences), dtype=np.int32), self.kmer_counts)[order]
        target_offsets = np.cumsum(self.kmer_counts) - self.kmer_counts
        self.positions = (order - target_offsets[self.targets]).astype(np.int32)

    def find_candidates(self, strands: list[str], query_sorts_first: np.ndarray, target_mask: np.ndarray) -> Candidates:
        """Return the candidates among `target_mask` for a query, which is given as its one or two `strands`.

        The bands are anchored at the end of whichever sequence of a pair sorts first, which makes the result symmetric
        in query and target.
        """
        candidates_by_strand = []
        for strand_index, strand in enumerate(strands):
            codes = encode_kmers(strand, self.k)
            hit_counts, shifts = _find_best_bands(
                hit_starts=np.searchsorted(self.codes, codes, "left"),
                hit_stops=np.searchsorted(self.codes, codes, "right"),
                targets=self.targets,
                positions=self.positions,
                kmer_counts=self.kmer_counts,
                is_mirrored=np.zeros_like(query_sorts_first) if strand_index else query_sorts_first,
                target_mask=target_mask,
            )
            shorter = np.minimum(self.kmer_counts, len(codes))
            longer = np.maximum(self.kmer_counts, len(codes))
            expected_hits = self.match_probability * shorter * np.minimum(longer, 2 * _BAND_WIDTH)
            # The cap keeps an exact copy a candidate even if k is so small that random hits are as frequent.
            cutoffs = np.minimum(expected_hits + _MIN_Z_SCORE * np.sqrt(expected_hits), shorter - 1)
            targets = np.flatnonzero(hit_counts > cutoffs)
            candidates_by_strand.append(
                Candidates(
                    targets, np.full(len(targets), strand_index), shifts[targets], (hit_counts / shorter)[targets]
                )
            )
        return Candidates(*map(np.concatenate, zip(*candidates_by_strand, strict=True)))


@jit_kernel
def _find_best_bands(
    hit_starts: np.ndarray,
    hit_stops: np.ndarray,
    targets: np.ndarray,
    positions: np.ndarray,
    kmer_counts: np.ndarray,
    is_mirrored: np.ndarray,
    target_mask: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each target, the number of hits in its best two adjacent bands, and their mean diagonal.

    The query's k-mer i occurs at the entries `hit_starts[i]:hit_stops[i]` of `targets` and `positions`.
    """
    query_length = len(hit_starts)
    target_count = len(kmer_counts)
    band_offsets = np.zeros(target_count + 1, np.int64)
    for target in range(target_count):
        band_count = (query_length + kmer_counts[target]) // _BAND_WIDTH + 2
        band_offsets[target + 1] = band_offsets[target] + target_mask[target] * band_count

    band_hits = np.zeros(band_offsets[-1], np.int32)
    diagonal_sums = np.zeros(band_offsets[-1], np.int64)
    for i in range(query_length):
        for entry in range(hit_starts[i], hit_stops[i]):
            target = targets[entry]
            diagonal = positions[entry] - i
            if target_mask[target]:
                distance = kmer_counts[target] - diagonal if is_mirrored[target] else query_length + diagonal
                band = band_offsets[target] + distance // _BAND_WIDTH
                band_hits[band] += 1
                diagonal_sums[band] += diagonal

    hit_counts = np.zeros(target_count)
    shifts = np.zeros(target_count, np.int64)
    for target in range(target_count):
        max_hits = 0
        diagonal_sum = 0
        for band in range(band_offsets[target], band_offsets[target + 1] - 1):
            if band_hits[band] + band_hits[band + 1] > max_hits:
                max_hits = band_hits[band] + band_hits[band + 1]
                diagonal_sum = diagonal_sums[band] + diagonal_sums[band + 1]
        hit_counts[target] = max_hits
        shifts[target] = np.rint(diagonal_sum / max(max_hits, 1))
    return hit_counts, shifts
