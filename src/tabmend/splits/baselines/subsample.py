"""The method of the thesis "Scaling DataSAIL to Large Datasets".

It splits a sample of anchor rows, and assigns every other row by a k-nearest-neighbor vote of the anchors.
"""

import numpy as np

from tabmend.core.kernels import jit_kernel
from tabmend.splits.baselines.datasail import split_by_datasail
from tabmend.splits.cluster_assignment import assign_clusters
from tabmend.splits.clusters import Clustering
from tabmend.splits.dataset import Dataset
from tabmend.splits.options import Execution, SubsampleConfig
from tabmend.splits.parts import Parts
from tabmend.splits.search import find_nearest_items

_EPSILON = 1e-9


def split_by_subsample(
    dataset: Dataset, anchors: np.ndarray, parts: Parts, threshold: float, config: SubsampleConfig, execution: Execution
) -> np.ndarray:
    """Return each row's part."""
    sample = dataset.select_rows(anchors)
    if config.anchor_method == "datasail":
        anchor_parts = split_by_datasail(sample, parts, execution)
    else:
        anchor_clusters = Clustering(sample, threshold, execution).label_rows()
        anchor_parts = assign_clusters(sample, anchor_clusters, parts, threshold, execution)
    return assign_by_anchor_vote(dataset, anchors, anchor_parts, parts, config, execution)


def assign_by_anchor_vote(
    dataset: Dataset,
    anchors: np.ndarray,
    anchor_parts: np.ndarray,
    parts: Parts,
    config: SubsampleConfig,
    execution: Execution,
) -> np.ndarray:
    """Return each row's part, by the vote of its nearest anchors."""
    (axis,) = dataset.axes
    anchor_space = axis.space.select_items(axis.entry_items[anchors])
    neighbors = find_nearest_items(anchor_space, axis.space, min(config.neighbours, len(anchors)), execution)
    other_rows = np.setdiff1d(np.arange(len(dataset)), anchors)
    nearest_anchors = neighbors.items[axis.entry_items[other_rows]]
    similarity = neighbors.similarity[axis.entry_items[other_rows]]
    # Shape (rows, k, parts): the one-hot part of each neighbor.
    votes = (anchor_parts[nearest_anchors][..., None] == np.arange(len(parts))) & (nearest_anchors >= 0)[..., None]

    def sum_votes(vote_weights: np.ndarray) -> np.ndarray:
        return np.einsum("rk,rkp->rp", np.broadcast_to(vote_weights, similarity.shape), votes)

    row_parts = np.empty(len(dataset), np.int64)
    row_parts[anchors] = anchor_parts
    if config.vote == "balanced":
        row_parts[other_rows] = _run_balanced_vote(
            mean_similarities=sum_votes(similarity) / np.maximum(votes.sum(axis=1), 1),
            weights=dataset.weights[other_rows],
            part_sizes=np.bincount(anchor_parts, dataset.weights[anchors], len(parts)),
            fractions=parts.fractions,
            exponent=float(config.balance_weight),
        )
    else:
        ranks = np.arange(similarity.shape[1])
        weights_by_vote = {
            "majority": 1 + 0.1 * 0.5**ranks,  # The small term breaks a tie in favor of the nearest anchor.
            "weighted": 1 / (1 - similarity + _EPSILON),
            "closest": (ranks == 0).astype(float),
        }
        row_parts[other_rows] = sum_votes(weights_by_vote[config.vote]).argmax(axis=1)
    return row_parts


@jit_kernel
def _run_balanced_vote(
    mean_similarities: np.ndarray, weights: np.ndarray, part_sizes: np.ndarray, fractions: np.ndarray, exponent: float
) -> np.ndarray:
    """Assign each row in turn to the part that maximizes mean similarity × (target ÷ current fraction) ** exponent."""
    row_parts = np.empty(len(mean_similarities), np.int64)
    total_size = part_sizes.sum()
    for row in range(len(mean_similarities)):
        best_score = (-1.0, -1.0)
        for part in range(len(fractions)):
            deficit_ratio = fractions[part] / max(part_sizes[part] / total_size, _EPSILON)
            # With no similar anchor, the second element selects the most undersized part.
            score = (mean_similarities[row, part] * deficit_ratio**exponent, deficit_ratio)
            if score > best_score:
                best_score = score
                row_parts[row] = part
        part_sizes[row_parts[row]] += weights[row]
        total_size += weights[row]
    return row_parts
