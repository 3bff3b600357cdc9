"""Histogram intersection of sparse compositions, sum(min(a, b)), computed through an inverted index."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csc_array, csr_array

from tabmend.core.kernels import jit_kernel
from tabmend.splits.similarity.space import DECIMALS, SimilaritySpace


class CompositionSpace(SimilaritySpace):
    """Rows of fractions that sum to 1. The similarity is the fraction that two compositions have in common."""

    def __init__(self, fractions: csr_array) -> None:
        self.fractions = fractions

    def __len__(self) -> int:
        return self.fractions.shape[0]

    def select_items(self, items: np.ndarray) -> Self:
        return type(self)(self.fractions[items])

    def compute_similarities(self, other: Self) -> np.ndarray:
        similarity = np.zeros((len(self), len(other)))
        _add_intersections(_get_buffers(self.fractions), _get_buffers(other._inverted_index), similarity)
        return similarity.round(DECIMALS, out=similarity)

    def build_features(self) -> csr_array:
        indptr, indices, values = _get_buffers(self.fractions)
        # scikit-learn accepts only 32-bit indices.
        return csr_array((values, indices.astype(np.int32), indptr.astype(np.int32)), shape=self.fractions.shape)

    @cached_property
    def _inverted_index(self) -> csc_array:
        return self.fractions.tocsc()


def _get_buffers(matrix: csr_array | csc_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return matrix.indptr, matrix.indices, matrix.data


@jit_kernel
def _add_intersections(csr_buffers: tuple, csc_buffers: tuple, similarity: np.ndarray) -> None:
    row_offsets, column_indices, row_fractions = csr_buffers
    column_offsets, row_indices, column_fractions = csc_buffers
    for i in range(len(similarity)):
        for row_entry in range(row_offsets[i], row_offsets[i + 1]):
            column = column_indices[row_entry]
            fraction = row_fractions[row_entry]
            for entry in range(np.uint64(column_offsets[column]), np.uint64(column_offsets[column + 1])):
                similarity[i, np.uint64(row_indices[entry])] += min(fraction, column_fractions[entry])
