"""Cosine similarity of numeric rows, clipped to [0, 1]."""

from typing import Self

import numpy as np

from tabmend.splits.similarity.space import DECIMALS, SimilaritySpace


class CosineSpace(SimilaritySpace):
    """Vectors, shape (n, d). Two vectors at an angle of 90° or more have similarity 0."""

    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors = vectors
        norms = np.linalg.norm(vectors, axis=1, keepdims=True)
        # An extra dimension gives zero vectors similarity 1 to each other, and 0 to all other vectors.
        self.unit_vectors = np.hstack([vectors / np.where(norms, norms, 1), norms == 0])

    def __len__(self) -> int:
        return len(self.vectors)

    def select_items(self, items: np.ndarray) -> Self:
        return type(self)(self.vectors[items])

    def compute_similarities(self, other: Self) -> np.ndarray:
        cosines = self.unit_vectors @ other.unit_vectors.T
        return cosines.clip(0, 1, out=cosines).round(DECIMALS, out=cosines)

    def build_features(self) -> np.ndarray:
        return self.vectors
