"""Connected components of a stream of edges, by union-find with path halving."""

import numpy as np
import pandas as pd

from tabmend.core.kernels import jit_inline, jit_kernel

type Edges = tuple[np.ndarray, np.ndarray]  # The first and the second node of each edge.


def link_equal_keys(nodes: np.ndarray, keys: np.ndarray) -> Edges:
    """Return an edge from each of `nodes` to the first one that has the same key."""
    codes = pd.factorize(keys)[0]
    return nodes, nodes[np.unique(codes, return_index=True)[1]][codes]


def label_components(node_count: int, edge_lists: list[Edges]) -> np.ndarray:
    """Return each node's component index. The components are numbered in the order of their lowest node."""
    parents = np.arange(node_count, dtype=np.int32)[None]
    for first, second in edge_lists:
        merge_pairs(parents, np.zeros(1), first.astype(np.int32), second.astype(np.int32), np.ones(len(first)))
    roots = parents[0]
    while not np.array_equal(roots, roots[roots]):
        roots = roots[roots]
    return (np.cumsum(roots == np.arange(node_count)) - 1)[roots]


@jit_inline
def _find_root(parents: np.ndarray, level: int, node: int) -> int:
    while parents[level, node] != node:
        parents[level, node] = parents[level, parents[level, node]]
        node = parents[level, node]
    return node


@jit_kernel
def merge_pairs(
    parents: np.ndarray, thresholds: np.ndarray, first: np.ndarray, second: np.ndarray, similarity: np.ndarray
) -> np.ndarray:
    """Union each pair in the forest of every threshold that it exceeds, and return a mask of those that merged sets.

    `parents` has shape (thresholds, nodes), and `thresholds` is ascending. The root of a set is its lowest node.
    """
    is_spanning = np.zeros(len(first), np.bool_)
    for pair in range(len(first)):
        for level in range(len(thresholds) - 1, -1, -1):
            if similarity[pair] > thresholds[level]:
                first_root = _find_root(parents, level, first[pair])
                second_root = _find_root(parents, level, second[pair])
                if first_root == second_root:  # Then they are connected at every lower threshold too.
                    break
                parents[level, max(first_root, second_root)] = min(first_root, second_root)
                is_spanning[pair] = True
    return is_spanning
