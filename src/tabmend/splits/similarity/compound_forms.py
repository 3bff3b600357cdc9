"""Single-linkage similarity of compounds with several fingerprints, such as those of a salt and of its parent."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from tabmend.core.kernels import jit_kernel
from tabmend.splits.similarity.space import BLOCK_SIZE, Neighbors, Pairs, SimilaritySpace, insert_neighbor
from tabmend.splits.similarity.tanimoto import TanimotoSpace
from tabmend.splits.union_find import label_components

_MAX_EXTRA_NEIGHBORS = 4


class CompoundSpace(SimilaritySpace):
    """Items with one or more *forms*. The similarity of two items is the maximum over their forms.

    Form f belongs to the item `form_items[f]`. Form i is the primary form of item i, and the secondary forms follow.
    """

    def __init__(self, forms: TanimotoSpace, form_items: np.ndarray) -> None:
        self.forms = forms
        self.form_items = form_items.astype(np.int32)
        self.item_count = int(form_items.max(initial=-1)) + 1

    @classmethod
    def from_fingerprints(
        cls, raw: np.ndarray, parent: np.ndarray, compound_ids: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        """Return the space and each molecule's item index, from its `raw` and `parent` fingerprints.

        Molecules that share a compound id or a fingerprint are one item.
        """
        changed_indices = np.flatnonzero((raw != parent).any(axis=1))
        forms, form_indices = TanimotoSpace.from_fingerprints(np.concatenate([parent, raw[changed_indices]]))
        parent_forms = form_indices[: len(parent)]
        raw_forms = form_indices[len(parent) :]
        first_molecules = np.unique(compound_ids, return_index=True)[1]
        edges = [
            (parent_forms[changed_indices], raw_forms),
            (parent_forms, parent_forms[first_molecules[compound_ids]]),
        ]
        components = label_components(len(forms), edges)
        distinct_parents = np.unique(parent_forms)
        primary_forms = np.sort(distinct_parents[np.unique(components[distinct_parents], return_index=True)[1]])
        form_items = np.argsort(components[primary_forms])[components]
        order = np.concatenate([primary_forms, np.setdiff1d(np.arange(len(forms)), primary_forms)])
        return cls(forms.select_items(order), form_items[order]), form_items[parent_forms]

    def __len__(self) -> int:
        return self.item_count

    def select_items(self, items: np.ndarray) -> Self:
        secondary_forms = self.item_count + np.argsort(self.form_items[self.item_count :], kind="stable")
        starts = np.searchsorted(self.form_items[secondary_forms], items, "left")
        stops = np.searchsorted(self.form_items[secondary_forms], items, "right")
        new_items = np.repeat(np.arange(len(items)), stops - starts)
        ranks_within_item = np.arange(len(new_items)) - np.searchsorted(new_items, new_items)
        selected_forms = np.append(items, secondary_forms[starts[new_items] + ranks_within_item])
        return type(self)(self.forms.select_items(selected_forms), np.append(np.arange(len(items)), new_items))

    def compute_similarities(self, other: Self) -> np.ndarray:
        similarity = self.forms.compute_similarities(other.forms)
        self._reduce_to_primary_forms(similarity)
        other._reduce_to_primary_forms(similarity.T)
        return similarity[: self.item_count, : other.item_count]

    def build_features(self) -> Any:
        return self.forms.build_features()[: self.item_count]

    def iter_pairs(self, start: int, threshold: float) -> Iterator[Pairs]:
        # The last block of items also searches from the blocks of secondary forms after it.
        stop = len(self.forms) if start + BLOCK_SIZE >= self.item_count else start + 1
        for block_start in range(start, stop, BLOCK_SIZE):
            for form_pairs in self.forms.iter_pairs(block_start, threshold):
                first = self.form_items[form_pairs.first]
                second = self.form_items[form_pairs.second]
                pairs = Pairs(np.minimum(first, second), np.maximum(first, second), form_pairs.similarity)
                yield pairs.select_pairs(first != second)

    def find_nearest(
        self, queries: Self, k: int, min_similarity: float, query_groups: np.ndarray, item_groups: np.ndarray
    ) -> Neighbors:
        # Several of the nearest forms may belong to one item, so the search requests more than k.
        form_count = k + min(k - 1, _MAX_EXTRA_NEIGHBORS, len(self.forms) - self.item_count)
        form_neighbors = self.forms.find_nearest(
            queries.forms, form_count, min_similarity, query_groups[queries.form_items], item_groups[self.form_items]
        )
        neighbors = Neighbors.create_empty(len(queries), k, min_similarity)
        query_order = np.argsort(queries.form_items, kind="stable")
        _merge_form_neighbors(query_order, queries.form_items, self.form_items, tuple(form_neighbors), tuple(neighbors))
        return neighbors

    def _reduce_to_primary_forms(self, similarity: np.ndarray) -> None:
        """Replace the row of each primary form with the maximum over the rows of its item's forms, in place."""
        for form in range(self.item_count, len(self.forms)):
            primary_row = similarity[self.form_items[form]]
            np.maximum(primary_row, similarity[form], out=primary_row)


@jit_kernel
def _merge_form_neighbors(
    query_order: np.ndarray, form_queries: np.ndarray, form_items: np.ndarray, form_neighbors: tuple, neighbors: tuple
) -> None:
    """Convert the neighbors of forms to those of items, in which each item occurs once, at its maximum similarity."""
    neighbor_forms, form_similarities = form_neighbors
    top_items, top_scores = neighbors
    max_similarities = np.zeros(len(form_items))
    start = 0
    while start < len(query_order):
        query = form_queries[query_order[start]]
        stop = start
        while stop < len(query_order) and form_queries[query_order[stop]] == query:
            stop += 1
        for query_form in query_order[start:stop]:
            for rank in range((neighbor_forms[query_form] >= 0).sum()):
                item = form_items[neighbor_forms[query_form, rank]]
                max_similarities[item] = max(max_similarities[item], form_similarities[query_form, rank])
        for query_form in query_order[start:stop]:
            for rank in range((neighbor_forms[query_form] >= 0).sum()):
                item = form_items[neighbor_forms[query_form, rank]]
                insert_neighbor(top_items, top_scores, query, item, max_similarities[item])
                max_similarities[item] = 0
        start = stop
