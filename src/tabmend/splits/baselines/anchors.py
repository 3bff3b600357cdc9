"""Sampling the *anchors*: the representative rows that the subsample method splits first."""

import warnings

import numpy as np
lazy from sklearn.cluster import KMeans
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.metrics import pairwise_distances_argmin

from tabmend.core.seeds import create_rng
from tabmend.splits.dataset import Dataset, EntityAxis
from tabmend.splits.options import Execution, SubsampleConfig


def choose_anchors(dataset: Dataset, config: SubsampleConfig, execution: Execution) -> np.ndarray:
    """Return the row indices of the anchors, in ascending order."""
    anchor_count = max(round(config.anchors * len(dataset)), 1)
    rng = create_rng(execution.seed, "anchors")
    if config.sampler == "maxmin":
        anchors = _sample_maxmin(dataset.axes[0], anchor_count, rng)
    elif config.sampler == "kmeans":
        anchors = _sample_kmeans(dataset.axes[0], anchor_count, rng)
    else:
        # Systematic sampling of the rows sorted by label takes every combination of labels in proportion.
        strata = [label.values for label in dataset.labels] if config.sampler == "stratified" else []
        order = np.lexsort([rng.random(len(dataset)), *strata[::-1]])
        anchors = order[((np.arange(anchor_count) + rng.random()) * len(dataset) / anchor_count).astype(int)]
    # The diversity samplers return too few rows if most rows are duplicates.
    remaining_rows = rng.permutation(np.setdiff1d(np.arange(len(dataset)), anchors))
    return np.sort(np.append(anchors, remaining_rows[: anchor_count - len(anchors)]))


def _sample_maxmin(axis: EntityAxis, anchor_count: int, rng: np.random.Generator) -> np.ndarray:
    """Farthest-first traversal: each new anchor is the item least similar to its nearest anchor so far."""
    space = axis.space
    items = [int(rng.integers(len(space)))]
    nearest_similarity = np.zeros(len(space))
    while len(items) < min(anchor_count, len(space)):
        similarity = space.select_items(np.array(items[-1:])).compute_similarities(space)[0]
        np.maximum(nearest_similarity, similarity, out=nearest_similarity)
        nearest_similarity[items[-1]] = np.inf
        items.append(int(nearest_similarity.argmin()))
    return axis.first_rows[items]


def _sample_kmeans(axis: EntityAxis, anchor_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the row nearest to each k-means centroid."""
    features = axis.space.build_features()
    cluster_count = min(anchor_count, len(axis.space))
    kmeans = KMeans(cluster_count, init="random", n_init=1, max_iter=10, random_state=rng.integers(2**31))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        kmeans.fit(features)
    return axis.first_rows[np.unique(pairwise_distances_argmin(kmeans.cluster_centers_, features))]
