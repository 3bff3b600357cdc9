"""Sequence identity: the identical positions of an alignment, divided by the length of the shorter sequence.

Aligning every pair would take hours, so the search is seed-and-extend. Shared k-mers select the candidates, the
Levenshtein distance estimates each candidate's identity, and Needleman-Wunsch alignment gives the exact value of those
whose estimate is near the threshold or above it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np
from Bio.Align import PairwiseAligner
from Bio.Seq import reverse_complement
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cpdist
from scipy.sparse import csr_array

from tabmend.splits.similarity.kmer_index import Candidates, KmerIndex, encode_kmers
from tabmend.splits.similarity.space import BLOCK_SIZE, Neighbors, Pairs, SimilaritySpace

_ESTIMATE_MARGIN = 0.08  # By how much an estimate may be below the aligned identity.
_ALWAYS_ALIGN_HIT_FRACTION = 0.2  # Pairs above this are aligned whatever their estimate, which a long insertion lowers.
_MAX_ALIGNMENT_CELLS = 10**8  # 10,000 × 10,000 letters take half a second. Larger pairs keep their estimate.
_MIN_GLOBAL_LENGTH_RATIO = 0.85
_IDENTITY_BONUS = 2.0**-20
_MAX_ALIGNED_NEIGHBORS = 5  # The other neighbors only weight the cluster graph, for which estimates suffice.
_FEATURE_COUNT = 2**15 - 19  # A prime modulus, for feature hashing of k-mers.
# The probability that two unrelated letters are equal. Uneven letter frequencies put it above 1/4 and 1/20.
_NUCLEOTIDE_MATCH_PROBABILITY = 0.26
_AMINO_ACID_MATCH_PROBABILITY = 0.06


@cache
def get_aligner(are_nucleotides: bool) -> PairwiseAligner:
    """Return a Needleman-Wunsch aligner with BLAST's scores and free end gaps, so that a fragment matches its source.

    BLAST's scores are integers, and each identical position adds _IDENTITY_BONUS. The fractional part of the score thus
    counts the identities of the best alignment, symmetrically, in a seventh of the time of a traceback.
    """
    aligner = PairwiseAligner(scoring="blastn" if are_nucleotides else "blastp", mode="global")
    aligner.end_gap_score = 0
    scores = aligner.substitution_matrix.copy()
    unknown_letter = "N" if are_nucleotides else "X"
    for letter in scores.alphabet.replace(unknown_letter, ""):
        scores[letter, letter] += _IDENTITY_BONUS
    aligner.substitution_matrix = scores
    return aligner


class _Match(NamedTuple):
    """A candidate pair, on the strands that match."""

    target: int
    estimate: float
    needs_alignment: bool
    query_sequence: str
    target_sequence: str


@dataclass(frozen=True, eq=False)
class SequenceSpace(SimilaritySpace):
    """Upper-case sequences. A pair that shares no more k-mers than unrelated sequences do has similarity 0."""

    sequences: np.ndarray
    are_nucleotides: bool
    kmer_length: int
    threshold: float
    releases_gil = False

    def __len__(self) -> int:
        return len(self.sequences)

    def select_items(self, items: np.ndarray) -> Self:
        return replace(self, sequences=self.sequences[items])

    def compute_similarities(self, other: Self) -> np.ndarray:
        """Return estimates only. The callers sum over all pairs, which are too many to align."""
        similarity = np.zeros((len(self), len(other)))
        target_mask = np.ones(len(other), bool)
        for query, sequence in enumerate(self.sequences):
            for match in reversed(other._find_matches(sequence, target_mask)):
                similarity[query, match.target] = match.estimate
        return similarity

    def build_features(self) -> csr_array:
        hashes = [np.unique(encode_kmers(sequence, self.kmer_length) % _FEATURE_COUNT) for sequence in self.sequences]
        indices = np.concatenate(hashes).astype(np.int32)
        indptr = np.cumsum([0, *map(len, hashes)], dtype=np.int32)
        return csr_array((np.ones(len(indices), np.float32), indices, indptr), shape=(len(self), _FEATURE_COUNT))

    def iter_pairs(self, start: int, threshold: float) -> Iterator[Pairs]:
        return self._iter_pairs(start, threshold, estimate_connected=False)

    def iter_connecting_pairs(self, start: int, threshold: float) -> Iterator[Pairs]:
        return self._iter_pairs(start, threshold, estimate_connected=True)

    def find_nearest(
        self, queries: Self, k: int, min_similarity: float, query_groups: np.ndarray, item_groups: np.ndarray
    ) -> Neighbors:
        neighbors = Neighbors.create_empty(len(queries), k, min_similarity)
        max_candidates = 2 * k if k > 1 else None
        for query, sequence in enumerate(queries.sequences):
            identities: dict[int, float] = {}
            has_leak = False
            for match in self._find_matches(sequence, item_groups != query_groups[query], max_candidates):
                # The remaining matches have lower estimates. They are aligned only while one could be the first leak.
                if len(identities) >= k and (k > 1 or has_leak or not match.needs_alignment):
                    continue
                is_exact = k == 1 or len(identities) < _MAX_ALIGNED_NEIGHBORS
                identity = self._compute_identity(match) if is_exact else match.estimate
                has_leak |= identity > self.threshold
                identities[match.target] = max(identity, identities.get(match.target, 0))
            targets = [target for target, identity in identities.items() if identity > min_similarity]
            targets = sorted(targets, key=lambda target: -identities[target])[:k]
            neighbors.items[query, : len(targets)] = targets
            neighbors.similarity[query, : len(targets)] = [identities[target] for target in targets]
        return neighbors

    def _iter_pairs(self, start: int, threshold: float, estimate_connected: bool) -> Iterator[Pairs]:
        """With `estimate_connected`, a pair that aligned pairs already connect is estimated instead of aligned."""
        components = np.arange(len(self))
        for query in range(start, min(start + BLOCK_SIZE, len(self))):
            identities: dict[int, float] = {}
            for match in self._find_matches(self.sequences[query], np.arange(len(self)) > query, only_alignable=True):
                is_connected = estimate_connected and components[match.target] == components[query]
                identity = match.estimate if is_connected else self._compute_identity(match)
                if identity > max(threshold, identities.get(match.target, 0)):
                    identities[match.target] = identity
                    if estimate_connected and not is_connected:
                        components[components == components[match.target]] = components[query]
            if identities:
                targets = np.array(list(identities), np.int32)
                yield Pairs(np.full_like(targets, query), targets, np.array(list(identities.values())))

    def _find_matches(
        self, query: str, target_mask: np.ndarray, max_candidates: int | None = None, only_alignable: bool = False
    ) -> list[_Match]:
        """Return the candidates among `target_mask` by descending estimate, or the `max_candidates` with most hits."""
        strands = [query, reverse_complement(query)] if self.are_nucleotides else [query]
        candidates = self._kmer_index.find_candidates(strands, query < self.sequences, target_mask)
        if not len(candidates.targets):
            return []
        if max_candidates is not None:
            selected = np.argsort(-candidates.hit_fractions, kind="stable")[:max_candidates]
            candidates = Candidates(*(field[selected] for field in candidates))
        queries = np.array(strands, object)[candidates.strands]
        targets = self.sequences[candidates.targets]
        estimates = _estimate_identities(queries, targets, self._lengths[candidates.targets], candidates.shifts)
        needs_alignment = estimates > self.threshold - _ESTIMATE_MARGIN
        needs_alignment |= candidates.hit_fractions > _ALWAYS_ALIGN_HIT_FRACTION
        order = np.argsort(-estimates, kind="stable")
        if only_alignable:
            order = order[needs_alignment[order]]
        fields = (candidates.targets, estimates, needs_alignment, queries, targets)
        return list(map(_Match, *(field[order].tolist() for field in fields), strict=True))

    def _compute_identity(self, match: _Match) -> float:
        query = match.query_sequence
        target = match.target_sequence
        if query == target:  # Unknown letters never count as identical, but copies must still have identity 1.
            return 1.0
        if not match.needs_alignment or len(query) * len(target) > _MAX_ALIGNMENT_CELLS:
            return match.estimate
        score = get_aligner(self.are_nucleotides).score(query, target)
        return round(score % 1 / _IDENTITY_BONUS) / min(len(query), len(target))

    @cached_property
    def _lengths(self) -> np.ndarray:
        return np.array([len(sequence) for sequence in self.sequences])

    @cached_property
    def _kmer_index(self) -> KmerIndex:
        probability = _NUCLEOTIDE_MATCH_PROBABILITY if self.are_nucleotides else _AMINO_ACID_MATCH_PROBABILITY
        return KmerIndex(self.sequences, self.kmer_length, probability**self.kmer_length)


def _estimate_identities(
    queries: np.ndarray, targets: np.ndarray, target_lengths: np.ndarray, shifts: np.ndarray
) -> np.ndarray:
    """Return the greater of two Levenshtein estimates for each pair. `queries` holds strands of one sequence.

    The first covers the overlap at the offset `shifts`, which suits fragments. The second covers the whole of two
    sequences of similar length, which suits pairs with many indels.
    """
    query_length = len(queries[0])
    shorter = np.minimum(query_length, target_lengths)
    longer = np.maximum(query_length, target_lengths)
    query_starts = np.maximum(-shifts, 0)
    target_starts = np.maximum(shifts, 0)
    overlaps = np.minimum(query_length - query_starts, target_lengths - target_starts)
    query_slices = _slice_sequences(queries, query_starts, overlaps)
    target_slices = _slice_sequences(targets, target_starts, overlaps)
    estimates = (overlaps - cpdist(query_slices, target_slices, scorer=Levenshtein.distance)) / shorter
    if len(indices := np.flatnonzero(shorter >= _MIN_GLOBAL_LENGTH_RATIO * longer)):
        distances = cpdist(queries[indices], targets[indices], scorer=Levenshtein.distance)
        estimates[indices] = np.maximum(estimates[indices], (longer[indices] - distances) / shorter[indices])
    return estimates


def _slice_sequences(sequences: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> list[str]:
    slices = zip(sequences, starts.tolist(), lengths.tolist(), strict=True)
    return [sequence[start : start + length] for sequence, start, length in slices]
