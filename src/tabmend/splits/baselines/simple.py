"""Random and scaffold splits."""

import numpy as np
import pandas as pd

from tabmend.chemistry.scaffolds import compute_scaffolds
from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.seeds import create_rng
from tabmend.splits.clusters import cluster_by_groups
from tabmend.splits.dataset import Dataset
from tabmend.splits.inputs.molecules import map_molecules
from tabmend.splits.options import Execution
from tabmend.splits.parts import Parts


def split_at_random(dataset: Dataset, parts: Parts, execution: Execution) -> np.ndarray:
    """Return each row's part after shuffling the rows, or their whole groups."""
    row_clusters = cluster_by_groups(dataset)
    order = create_rng(execution.seed, "random split").permutation(row_clusters.max() + 1)
    return _assign_in_order(row_clusters, order, dataset.weights, parts)


def split_by_scaffold(dataset: Dataset, parts: Parts, execution: Execution) -> np.ndarray:
    """Return each row's part, by Bemis-Murcko scaffold in descending frequency, so that test gets the rarest."""
    smiles = next((axis.texts for axis in dataset.axes if axis.kind == "molecules"), None)
    if smiles is None:
        raise TabmendError(
            f"{format_parameter('method', 'scaffold')} needs molecules. "
            f"Name their column with {format_parameter('on')}, or choose another method."
        )
    codes, distinct_smiles = pd.factorize(smiles[: len(dataset)])
    scaffolds = map_molecules(compute_scaffolds, distinct_smiles.tolist(), execution)
    row_clusters = cluster_by_groups(dataset, pd.factorize(scaffolds)[0][codes])
    sizes = np.bincount(row_clusters, dataset.weights)
    tie_breakers = create_rng(execution.seed, "scaffolds").random(len(sizes))
    return _assign_in_order(row_clusters, np.lexsort([tie_breakers, -sizes]), dataset.weights, parts)


def _assign_in_order(row_clusters: np.ndarray, order: np.ndarray, weights: np.ndarray, parts: Parts) -> np.ndarray:
    """Fill the parts one after another with the clusters in `order`, and return each row's part."""
    sizes = np.bincount(row_clusters, weights)[order]
    midpoints = (np.cumsum(sizes) - sizes / 2) / sizes.sum()
    ordered_parts = np.searchsorted(np.cumsum(parts.fractions)[:-1], midpoints)
    return ordered_parts[np.argsort(order)][row_clusters]
