"""Splits with a target *nearest similarity*: the similarity of each held-out row to its nearest training row.

Hill climbing starts from the split of lowest similarity and raises it one swap at a time. Held-out rows thus still form
whole series with a few members in training, as the later rows of a real project do.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.seeds import create_rng
from tabmend.splits.cluster_assignment import (
    MIN_EDGE_FRACTION,
    assign_clusters,
    build_constraints,
    find_external_neighbors,
)
from tabmend.splits.clusters import Clustering, can_fit_clusters
from tabmend.splits.dataset import Dataset, EntityAxis
from tabmend.splits.options import Execution
from tabmend.splits.partition.similarity_matching import (
    MAX_LEVEL,
    NeighborGraph,
    SimilarityMatcher,
    quantize_similarity,
)
from tabmend.splits.parts import Parts
from tabmend.splits.search import find_nearest_entries

MEAN_TOLERANCE = 0.02
KS_TOLERANCE = 0.1
_RAISED_THRESHOLDS = (0.8, 0.9, 0.95, 0.999)  # Tried after the default. Each must be in `search.THRESHOLD_LEVELS`.
_MAX_ROUNDS = 4  # Of hill climbing on the neighbor graph, each followed by an exact search that corrects the graph.
_THRESHOLD_MARGIN = 0.03  # The mean nearest similarity never comes closer to the threshold than this.
_MIN_NEIGHBOR_TARGET_RATIO = 0.6  # The neighbor graph extends down to at least this fraction of the target mean.
# An item with no listed neighbor in training is assumed to have one at this fraction of its k-th similarity.
_FALLBACK_RATIO = 0.85


def compute_ks_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the Kolmogorov-Smirnov distance: the maximum difference between the CDFs of two samples.

    >>> compute_ks_distance(np.array([1, 2, 3, 4]), np.array([3, 4, 5, 6]))
    0.5
    """
    values = np.concatenate([first, second])
    first_cdf = np.searchsorted(np.sort(first), values, "right") / len(first)
    second_cdf = np.searchsorted(np.sort(second), values, "right") / len(second)
    return float(abs(first_cdf - second_cdf).max())


@dataclass(frozen=True, eq=False)
class SimilarityTarget:
    """The requested nearest similarities: the distribution of a sample, or with `mean_only` just its mean."""

    similarities: np.ndarray
    mean_only: bool

    @classmethod
    def from_mean(cls, mean: float) -> SimilarityTarget:
        return cls(np.array([mean]), mean_only=True)

    @property
    def mean(self) -> float:
        return float(self.similarities.mean())

    @property
    def tolerance(self) -> float:
        return MEAN_TOLERANCE if self.mean_only else KS_TOLERANCE

    @property
    def cdf(self) -> np.ndarray:
        histogram = np.bincount(quantize_similarity(self.similarities), minlength=MAX_LEVEL + 1)
        return histogram.cumsum() / len(self.similarities)

    def compute_distance(self, similarities: np.ndarray) -> float:
        if self.mean_only:
            return abs(similarities.mean() - self.mean)
        return compute_ks_distance(similarities, self.similarities)

    def is_plausible_at(self, threshold: float) -> bool:
        """Return whether a split with no pair above `threshold` across parts could come close to the target."""
        if self.mean_only:
            return self.mean <= threshold - _THRESHOLD_MARGIN
        return bool((self.similarities > threshold).mean() <= KS_TOLERANCE / 3)


class TargetedSplit(NamedTuple):
    row_parts: np.ndarray
    row_clusters: np.ndarray
    threshold: float  # Rows above this similarity are still in one part.
    mean_nearest: dict[str, float]  # by the name of each held-out part
    distance: float  # The largest distance of any held-out part from the target.


def get_compared_axis(dataset: Dataset, parameter: str) -> EntityAxis:
    """Return the one axis on which nearest similarity is measured. `parameter` is named in the error otherwise."""
    axes = dataset.similarity_axes
    if len(axes) != 1 or axes[0].column_count > 1:
        raise TabmendError(
            f"{format_parameter(parameter)} needs the rows to be compared in exactly one way. "
            f"Select it with {format_parameter('on')} or {format_parameter('similarity')}."
        )
    return axes[0]


def list_feasible_thresholds(clustering: Clustering, parts: Parts, may_raise: bool) -> list[float]:
    """Return the permitted thresholds at which the clusters fit in the parts, in ascending order."""
    thresholds = [clustering.threshold]
    if may_raise:
        thresholds += [threshold for threshold in _RAISED_THRESHOLDS if threshold > clustering.threshold]
    return [
        threshold
        for threshold in thresholds
        if can_fit_clusters(clustering.label_rows(threshold), clustering.dataset.weights, parts.fractions)
    ]


def split_to_target(
    clustering: Clustering, parts: Parts, target: SimilarityTarget, thresholds: list[float], execution: Execution
) -> TargetedSplit:
    """Return the split at the lowest of `thresholds` that meets `target`, or raise with the feasible range."""
    plausible_thresholds = [threshold for threshold in thresholds if target.is_plausible_at(threshold)]
    best_distance = np.inf
    for threshold in plausible_thresholds or thresholds[-1:]:
        split = _optimize_split(clustering, threshold, parts, target, execution)
        if split.distance <= target.tolerance:
            return split
        best_distance = min(best_distance, split.distance)
        if min(split.mean_nearest.values()) > target.mean + MEAN_TOLERANCE:  # A higher threshold cannot lower it.
            break
    raise TabmendError(_describe_unreachable_target(clustering, parts, target, thresholds, best_distance, execution))


def _optimize_split(
    clustering: Clustering, threshold: float, parts: Parts, target: SimilarityTarget, execution: Execution
) -> TargetedSplit:
    dataset = clustering.dataset
    rng = create_rng(execution.seed, "hardness")
    # The spanning pairs of higher thresholds may be estimates, whereas the guarantee needs exact similarities.
    exact_clustering = clustering if threshold == clustering.threshold else Clustering(dataset, threshold, execution)
    row_clusters = exact_clustering.label_rows()
    (axis,) = dataset.similarity_axes
    min_similarity = min(MIN_EDGE_FRACTION * clustering.threshold, _MIN_NEIGHBOR_TARGET_RATIO * target.mean)
    neighbors = find_external_neighbors(axis, row_clusters, min_similarity, execution)
    row_parts = assign_clusters(dataset, row_clusters, parts, clustering.threshold, execution, [neighbors])
    cluster_parts = np.empty(row_clusters.max() + 1, np.int64)
    cluster_parts[row_clusters] = row_parts

    item_clusters = row_clusters[axis.first_rows].astype(np.int32)
    graph = NeighborGraph(
        item_nodes=item_clusters,
        item_weights=np.bincount(axis.entry_items).astype(float),
        neighbor_nodes=np.where(neighbors.items >= 0, item_clusters[neighbors.items], -1),
        neighbor_levels=quantize_similarity(neighbors.similarity),
        fallback_levels=quantize_similarity(_FALLBACK_RATIO * neighbors.similarity[:, -1]),
    )
    matcher = SimilarityMatcher(graph, build_constraints(dataset, row_clusters, parts), parts.training_mask)
    splits = []
    previous_distance = np.inf
    for _ in range(_MAX_ROUNDS):
        cluster_parts = matcher.optimize_partition(
            cluster_parts, target.cdf, target.mean_only, target.tolerance / 4, rng
        )
        row_parts = cluster_parts[row_clusters]
        mean_nearest = {}
        distance = 0.0
        for name, held_out_rows, training_rows in parts.iter_evaluations(row_parts):
            similarity = find_nearest_entries(axis, held_out_rows, training_rows, execution).similarity
            mean_nearest[name] = float(similarity.mean())
            distance = max(distance, target.compute_distance(similarity))
            items = axis.entry_items[held_out_rows]
            graph.fallback_levels[items] = np.minimum(quantize_similarity(similarity), graph.neighbor_levels[items, -1])
        splits.append(TargetedSplit(row_parts, row_clusters, threshold, mean_nearest, distance))
        has_stalled = distance > previous_distance - target.tolerance / 10
        if distance <= target.tolerance / 2 or has_stalled:
            break
        previous_distance = distance
    return min(splits, key=lambda split: split.distance)


def _describe_unreachable_target(
    clustering: Clustering,
    parts: Parts,
    target: SimilarityTarget,
    thresholds: list[float],
    distance: float,
    execution: Execution,
) -> str:
    hardest = _optimize_split(clustering, thresholds[0], parts, SimilarityTarget.from_mean(0), execution)
    easiest = _optimize_split(clustering, thresholds[-1], parts, SimilarityTarget.from_mean(1), execution)
    hardest_mean = math.ceil(100 * max(hardest.mean_nearest.values())) / 100
    easiest_mean = math.floor(100 * min(easiest.mean_nearest.values())) / 100
    low, high = sorted([hardest_mean, easiest_mean])
    remedy = (
        f"At these part sizes, the mean nearest similarity can range from {low:.2f} to {high:.2f}. "
        f"Pass {format_parameter('nearest')} in that range"
    )
    if thresholds[-1] < _RAISED_THRESHOLDS[-1] and target.mean > high:
        remedy += f", or omit {format_parameter('threshold', thresholds[-1])}, which limits it"
    if target.mean_only:
        return f"{format_parameter('nearest', target.mean)} cannot be reached. {remedy}."
    return (
        f"{format_parameter('like')} cannot be matched: its rows have a mean nearest similarity of {target.mean:.2f}, "
        f"and the best split has a Kolmogorov-Smirnov distance of {distance:.2f} to them, above {KS_TOLERANCE}. "
        f"{remedy}."
    )


def describe_nearest_similarity(split: TargetedSplit, target: SimilarityTarget) -> str:
    means = ", ".join(f"{name} {mean:.2f}" for name, mean in split.mean_nearest.items())
    sentence = f"Mean similarity to the nearest training row: {means}."
    if target.mean_only:
        return sentence
    return (
        f"{sentence} The {len(target.similarities):,} rows of {format_parameter('like')} have {target.mean:.2f}, and "
        f"the Kolmogorov-Smirnov distance to them is at most {split.distance:.2f}."
    )
