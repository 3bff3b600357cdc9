"""Random forests and gradient boosting. scikit-learn fits the trees, which are kept as arrays for model files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

from tabmend.persistence.binding import stored_as
from tabmend.predictors.base import FeatureBlocks, Predictor, TrainingBudget, TrainingSet
from tabmend.stats.bootstrap import draw_bootstrap_weights
from tabmend.stats.weights import compute_row_weights

_MAX_SPLIT_FEATURES = 100  # More would be slow among thousands of fingerprint bits, and gain little.
_MAX_LEAF_COUNT = 4000
_ROW_BATCH_SIZE = 2000
_LEAF = -1


@dataclass(frozen=True, eq=False)
class TreeEnsemble(Predictor):
    """The nodes of all trees. A prediction is `offset` plus the value of the leaf that a row reaches in each tree."""

    roots: np.ndarray
    children: np.ndarray  # (nodes, 2): left and right, or _LEAF
    feature_indices: np.ndarray
    thresholds: np.ndarray
    values: np.ndarray
    offset: float

    @classmethod
    def from_estimators(cls, estimators: Sequence[Any], weight: float, offset: float = 0.0) -> Self:
        """Copy fitted scikit-learn trees, and multiply their leaf values by `weight`."""
        trees = [estimator.tree_ for estimator in estimators]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        children = []
        for tree, root in zip(trees, roots, strict=True):
            local_children = np.column_stack([tree.children_left, tree.children_right])
            children.append(np.where(local_children < 0, _LEAF, local_children + root))
        return cls(
            roots=roots,
            children=np.concatenate(children, dtype=np.int32),
            feature_indices=np.concatenate([tree.feature for tree in trees], dtype=np.int32),
            thresholds=np.concatenate([tree.threshold for tree in trees]),
            values=np.concatenate([weight * tree.value.ravel() for tree in trees], dtype=np.float32),
            offset=offset,
        )

    def predict(self, features: FeatureBlocks) -> np.ndarray:
        matrix = _build_design_matrix(features)
        batches = np.array_split(matrix, len(matrix) // _ROW_BATCH_SIZE + 1)
        return np.concatenate([self.predict_matrix(batch) for batch in batches])

    def predict_matrix(self, matrix: np.ndarray) -> np.ndarray:
        """Traverse every tree for every row of `matrix` at once, one level in each iteration."""
        nodes = np.tile(self.roots, len(matrix))
        row_indices = np.repeat(np.arange(len(matrix)), len(self.roots))
        active = np.flatnonzero(self.children[nodes, 0] != _LEAF)
        while len(active):
            parents = nodes[active]
            goes_right = matrix[row_indices[active], self.feature_indices[parents]] > self.thresholds[parents]
            nodes[active] = self.children[parents, goes_right.astype(np.intp)]
            active = active[self.children[nodes[active], 0] != _LEAF]
        return self.offset + self.values[nodes].reshape(len(matrix), len(self.roots)).sum(axis=1, dtype=float)


@stored_as("random_forest")
@dataclass(frozen=True, eq=False)
class RandomForest(TreeEnsemble):
    """Extremely randomised trees, alternating with trees on a bootstrap sample of whole groups.

    A bootstrap sample of rows would show every tree nearly the same data of a large group.
    """

    @classmethod
    def fit(cls, training_set: TrainingSet, budget: TrainingBudget, rng: np.random.Generator) -> Self:
        matrix = np.asfortranarray(_build_design_matrix(training_set.features))
        row_weights = compute_row_weights(training_set.groups)
        _, group_indices = np.unique(training_set.groups, return_inverse=True)
        trees = []
        for tree_index in range(budget.forest_tree_count):
            is_bootstrapped = tree_index % 2 == 1
            bootstrap_weights = draw_bootstrap_weights(group_indices, rng)
            tree = (DecisionTreeRegressor if is_bootstrapped else ExtraTreeRegressor)(
                max_features=_count_split_features(matrix, 0.25 if is_bootstrapped else 0.4),
                min_samples_leaf=len(matrix) // _MAX_LEAF_COUNT + 1,
                random_state=int(rng.integers(2**31)),
            )
            weights = row_weights * bootstrap_weights if is_bootstrapped else row_weights
            trees.append(tree.fit(matrix, training_set.y, weights, check_input=False))
        return cls.from_estimators(trees, 1 / len(trees))


@stored_as("gradient_boosting")
@dataclass(frozen=True, eq=False)
class GradientBoosting(TreeEnsemble):
    """Boosted trees whose learning rate is inversely proportional to their number, so budgets fit equally far."""

    @classmethod
    def fit(cls, training_set: TrainingSet, budget: TrainingBudget, rng: np.random.Generator) -> Self:
        matrix = np.asfortranarray(_build_design_matrix(training_set.features))
        row_count = len(matrix)
        model = GradientBoostingRegressor(
            n_estimators=budget.boosting_tree_count,
            learning_rate=min(12 / budget.boosting_tree_count, 0.3),
            max_depth=6 if row_count > 300 else 3,
            min_samples_leaf=int(np.clip(row_count // 40, 1, 5)),
            max_features=_count_split_features(matrix, 0.2),
            subsample=min(0.6, 10_000 / row_count) if row_count > 10 else 1.0,
            random_state=int(rng.integers(2**31)),
        )
        model.fit(matrix, training_set.y, compute_row_weights(training_set.groups))
        return cls.from_estimators(model.estimators_[:, 0], model.learning_rate, float(model.init_.constant_.item()))


def _build_design_matrix(features: FeatureBlocks) -> np.ndarray:
    """Trees are invariant to monotonic transforms, so they do not need the ranks."""
    return np.hstack(
        [features.numeric, features.indicators, features.fractions, features.element_properties, features.fingerprints]
    )


def _count_split_features(matrix: np.ndarray, fraction: float) -> int:
    feature_count = matrix.shape[1]
    return min(max(round(fraction * feature_count), 3), _MAX_SPLIT_FEATURES, feature_count)
