import os
import subprocess
import sys

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from sklearn.metrics.pairwise import cosine_similarity

from tabmend.chemistry.fingerprints import compute_fingerprints
from tabmend.core.errors import ParameterError
from tabmend.splits import search
from tabmend.splits.options import Execution
from tabmend.splits.similarity.compound_forms import CompoundSpace
from tabmend.splits.similarity.cosine import CosineSpace
from tabmend.splits.similarity.overlap import CompositionSpace
from tabmend.splits.similarity.precomputed import PrecomputedSpace
from tabmend.splits.similarity.space import BLOCK_SIZE, Pairs
from tabmend.splits.similarity.tanimoto import TanimotoSpace
from tabmend.splits.union_find import label_components

ITEM_COUNT = BLOCK_SIZE + 150  # Several blocks and tiles, of which the last is incomplete.


def pack_bits(bits):
    return np.packbits(bits, axis=1, bitorder="little").view(np.uint64)


def draw_clustered_bits(rng, bit_count, density_range):
    """Return noisy copies of 60 prototypes, not sorted by popcount."""
    prototypes = rng.random((60, bit_count)) < rng.uniform(*density_range, (60, 1))
    bits = prototypes[rng.integers(60, size=ITEM_COUNT)] & (rng.random((ITEM_COUNT, bit_count)) < 0.85)
    bits[np.arange(ITEM_COUNT), rng.integers(bit_count, size=ITEM_COUNT)] = True
    return bits


@pytest.fixture(scope="module", params=["sparse", "dense", "sorted", "compounds", "cosine", "composition", "pairs"])
def space_and_matrix(request, compute_tanimoto):
    """A space, and its similarity matrix by brute force."""
    rng = np.random.default_rng(1)
    if request.param == "cosine":
        vectors = rng.normal(size=(ITEM_COUNT, 12))
        return CosineSpace(vectors), cosine_similarity(vectors).clip(0)
    if request.param == "composition":
        fractions = draw_clustered_bits(rng, 24, (0.05, 0.3)) * rng.random((ITEM_COUNT, 24))
        fractions /= fractions.sum(axis=1, keepdims=True)
        matrix = np.array([np.minimum(row, fractions).sum(axis=1) for row in fractions])
        return CompositionSpace(csr_array(fractions)), matrix
    if request.param == "pairs":
        pairs = Pairs(*rng.integers(ITEM_COUNT, size=(2, 9000)), rng.random(9000))
        matrix = np.eye(ITEM_COUNT)
        np.maximum.at(matrix, (pairs.first, pairs.second), pairs.similarity)
        return PrecomputedSpace.from_pairs(ITEM_COUNT, pairs), np.maximum(matrix, matrix.T)
    bits = draw_clustered_bits(rng, 512, (0.1, 0.99) if request.param == "dense" else (0.002, 0.1))
    if request.param == "sorted":
        bits = bits[np.argsort(bits.sum(axis=1))]
    if request.param == "compounds":
        form_items = np.append(np.arange(ITEM_COUNT), rng.integers(ITEM_COUNT, size=300))
        bits = np.concatenate([bits, draw_clustered_bits(rng, 512, (0.002, 0.1))[:150], bits[:150]])
        matrix = np.zeros((ITEM_COUNT, ITEM_COUNT))
        np.maximum.at(matrix, (form_items[:, None], form_items), compute_tanimoto(bits))
        return CompoundSpace(TanimotoSpace(pack_bits(bits)), form_items), matrix
    return TanimotoSpace(pack_bits(bits)), compute_tanimoto(bits)


@pytest.mark.parametrize("threshold", [0.5, 0.7])
def test_all_pairs_match_brute_force(space_and_matrix, threshold):
    space, matrix = space_and_matrix
    pairs = search.find_all_pairs(space, threshold, Execution())
    expected_indices = np.flatnonzero(np.triu(matrix > threshold, 1))
    assert len(expected_indices) > 100
    actual = np.zeros_like(matrix)
    np.maximum.at(actual, (pairs.first, pairs.second), pairs.similarity)
    assert np.array_equal(np.flatnonzero(actual), expected_indices)
    assert np.allclose(actual.flat[expected_indices], matrix.flat[expected_indices])
    # A pair of compounds repeats if several of their forms are similar.
    assert isinstance(space, CompoundSpace) or len(pairs.first) == len(expected_indices)


def test_spanning_pairs_give_components_at_higher_thresholds(space_and_matrix):
    space, matrix = space_and_matrix
    spanning_pairs = search.find_spanning_pairs(space, 0.65, Execution())
    for threshold in (0.65, 0.75, 0.9):
        pairs = spanning_pairs.select_pairs(spanning_pairs.similarity > threshold)
        components = label_components(ITEM_COUNT, [(pairs.first, pairs.second)])
        assert np.array_equal(components, connected_components(csr_array(matrix > threshold))[1])


def test_neighbors_in_other_groups_match_brute_force(space_and_matrix):
    space, matrix = space_and_matrix
    groups = np.arange(ITEM_COUNT) // 3
    neighbors = search.find_nearest_in_other_groups(space, groups, 4, 0.2, Execution())
    masked_matrix = np.where(groups[:, None] != groups, matrix, 0)
    assert np.allclose(neighbors.similarity, np.maximum(-np.sort(-masked_matrix)[:, :4], 0.2))
    queries, ranks = np.nonzero(neighbors.items >= 0)
    assert np.allclose(masked_matrix[queries, neighbors.items[queries, ranks]], neighbors.similarity[queries, ranks])


def test_dense_similarities_match_brute_force(space_and_matrix):
    space, matrix = space_and_matrix
    items = np.array([7, 3, 3, ITEM_COUNT - 1])
    assert np.allclose(space.select_items(items).compute_similarities(space), matrix[items])


def test_near_duplicates_have_few_spanning_pairs_and_exceed_pair_limit(monkeypatch):
    space = CosineSpace(1 + 0.01 * np.random.default_rng(0).normal(size=(1500, 5)))
    assert len(search.find_spanning_pairs(space, 0.7, Execution()).first) < 3 * len(space)
    monkeypatch.setattr(search, "MAX_PAIRS", 1000)
    with pytest.raises(ParameterError, match="threshold must be high enough that at most 1,000 pairs"):
        search.find_all_pairs(space, 0.7, Execution())


def test_fingerprints_match_rdkit(nci_smiles, compute_bits):
    explicit_hydrogens = ["[H]OC([H])([H])C", "[2H]C", "[H]/N=C(/C)O", "[H][H]"]
    other_edge_cases = ["C[C@H](N)O", "F/C=C/F", "CN(=O)=O", "*CC", "c1cccc1", "C("]
    smiles = nci_smiles[2000:3500] + explicit_hydrogens + other_edge_cases
    assert np.array_equal(compute_fingerprints(smiles), pack_bits(compute_bits(smiles)))


def test_search_is_correct_without_vector_extensions(tmp_path, compute_tanimoto):
    bits = draw_clustered_bits(np.random.default_rng(2), 256, (0.02, 0.6))
    np.save(tmp_path / "bits.npy", pack_bits(bits))
    program = """
import numpy as np
from tabmend.splits.similarity.tanimoto import TanimotoSpace
space = TanimotoSpace(np.load("bits.npy"))
print(sum(len(batch.first) for start, _ in space.iter_blocks() for batch in space.iter_pairs(start, 0.7)))"""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment)
    assert int(output) == np.triu(compute_tanimoto(bits) > 0.7, 1).sum()
