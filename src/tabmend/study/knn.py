"""Nearest-neighbor imputation. One search for each mask and metric serves every k and both weightings."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import sparse

from tabmend.stats.neighbors import compute_neighbor_means
from tabmend.study.grid import WEIGHTS, check_axis_value
from tabmend.study.protocol import Case, hide_cells
from tabmend.study.table import StudyTable


def impute_knn_grid(case: Case, k_neighbors: Sequence[int], metric: str) -> dict[tuple[int, str], np.ndarray]:
    """Return the predictions for the masked cells, in the table's units, for each (k, weights).

    The held-out protocol is scikit-learn's KNNImputer with more metrics: distances use the columns that both rows
    have, and a cell averages the k nearest rows that have its column. The paper's protocol compares noisy, zero-filled
    rows, and a cell averages those of the k nearest rows, including its own, that have its column.
    """
    is_paper_protocol = case.procedure.protocol == "paper"
    neighbor_counts = np.unique(k_neighbors).tolist()
    features = case.get_base_input().astype(float) if is_paper_protocol else case.scaling.scale(case.gappy)
    donor_values = np.where(np.isnan(case.gappy), np.nan, features)
    row_indices, column_indices = np.nonzero(case.hidden)
    sparse_features = sparse.csr_array(features)
    neighbor_means = compute_neighbor_means(
        sparse_features,
        sparse_features,
        (row_indices, column_indices),
        neighbor_counts,
        metric,
        donor_values=sparse.csr_array(donor_values) if is_paper_protocol else None,
        n_jobs=1,
    )
    column_means = np.nansum(donor_values, axis=0) / np.maximum((~np.isnan(donor_values)).sum(axis=0), 1)
    y_pred = case.unscale_predictions(np.where(np.isnan(neighbor_means), column_means[column_indices], neighbor_means))
    return {
        (neighbor_count, weights): y_pred[count_index, weights_index]
        for count_index, neighbor_count in enumerate(neighbor_counts)
        for weights_index, weights in enumerate(WEIGHTS)
    }


def knn_impute(case: Case, n_neighbors: int = 5, weights: str = "distance", metric: str = "euclidean") -> np.ndarray:
    """Return the KNN predictions for the masked cells, in row-major order and in the table's units.

    Parameters
    ----------
    case
        The result of `hide_cells`.
    n_neighbors
        The number of rows to average.
    weights
        "uniform", or "distance" for inverse-distance weighting.
    metric
        "euclidean", "manhattan" or "cosine".
    """
    check_axis_value("k_neighbors", n_neighbors, parameter="n_neighbors")
    check_axis_value("weights", weights)
    check_axis_value("metrics", metric, parameter="metric")
    return impute_knn_grid(case, [n_neighbors], metric)[n_neighbors, weights]


@cache
def compile_kernels() -> None:
    """Compile or load the Numba kernels now, so that no run's time includes that."""
    knn_impute(hide_cells(StudyTable(np.eye(8), list("abcdefgh")), missingness=0.5, seed=0))
