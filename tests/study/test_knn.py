import numpy as np
import pytest
from scipy.spatial import distance
from sklearn.impute import KNNImputer
from sklearn.neighbors import NearestNeighbors

from tabmend.core.errors import ParameterError
from tabmend.study import Procedure, StudyTable, hide_cells, knn_impute
from tabmend.study.knn import impute_knn_grid


def create_random_table(row_count=40, column_count=9, missing_fraction=0.05):
    """Return a table with zeros and missing values, but without tied distances."""
    rng = np.random.default_rng(0)
    shape = (row_count, column_count)
    amounts = rng.random(shape) * (rng.random(shape) < 0.8) * 50
    amounts[rng.random(shape) < missing_fraction] = np.nan
    return StudyTable(amounts, [f"c{index}" for index in range(column_count)])


def restrict_to_shared_columns(metric, rescale):
    def compute_distance(left, right, **_):
        shared_mask = ~np.isnan(left + right)
        scale_factor = len(left) / shared_mask.sum() if rescale else 1
        return metric(left[shared_mask], right[shared_mask]) * scale_factor

    return compute_distance


REFERENCE_METRICS = {
    "euclidean": "nan_euclidean",
    "manhattan": restrict_to_shared_columns(distance.cityblock, rescale=True),
    "cosine": restrict_to_shared_columns(distance.cosine, rescale=False),
}


@pytest.mark.parametrize("metric", REFERENCE_METRICS)
def test_held_out_knn_matches_scikit_learn(metric):
    case = hide_cells(create_random_table(column_count=14), missingness=0.1, seed=3)
    for (neighbor_count, weights), y_pred in impute_knn_grid(case, [1, 4, 60], metric).items():
        reference = KNNImputer(n_neighbors=neighbor_count, weights=weights, metric=REFERENCE_METRICS[metric])
        expected = case.unscale_predictions(reference.fit_transform(case.scaling.scale(case.gappy))[case.hidden])
        np.testing.assert_allclose(y_pred, expected, atol=1e-8)


def test_search_continues_past_neighbors_that_lack_the_column():
    table = create_random_table(row_count=300, column_count=14, missing_fraction=0)
    table.amounts[20:, 0] = np.nan
    case = hide_cells(table, missingness=0.2, seed=1)
    assert case.hidden[:, 0].any()
    expected = KNNImputer(n_neighbors=8).fit_transform(case.scaling.scale(case.gappy))[case.hidden]
    np.testing.assert_allclose(knn_impute(case, 8, "uniform"), case.unscale_predictions(expected), atol=1e-8)


@pytest.mark.parametrize("metric", REFERENCE_METRICS)
def test_duplicate_row_gets_all_the_distance_weight(metric):
    amounts = create_random_table(column_count=14, missing_fraction=0).amounts
    table = StudyTable(np.vstack([amounts, amounts]), list("abcdefghijklmn"))
    case = hide_cells(table, missingness=0.05, seed=0)
    is_observed_in_duplicate = ~np.roll(case.hidden, len(amounts), axis=0)[case.hidden]
    y_pred = knn_impute(case, 5, "distance", metric)
    y_true = table.amounts[case.hidden]
    np.testing.assert_allclose(y_pred[is_observed_in_duplicate], y_true[is_observed_in_duplicate], atol=1e-6)


@pytest.mark.parametrize("metric", REFERENCE_METRICS)
def test_paper_knn_averages_noisy_neighbors_that_have_the_column(metric):
    case = hide_cells(create_random_table(missing_fraction=0), missingness=0.3, seed=3, procedure=Procedure("paper"))
    noisy_rows = case.get_base_input().astype(float)
    _, neighbor_indices = NearestNeighbors(n_neighbors=3, metric=metric).fit(noisy_rows).kneighbors(noisy_rows)
    expected = []
    for row_index, column_index in np.argwhere(case.hidden):
        donor_indices = [index for index in neighbor_indices[row_index] if not case.hidden[index, column_index]]
        expected.append(noisy_rows[donor_indices or ~case.hidden[:, column_index], column_index].mean())
    y_pred = knn_impute(case, 3, "uniform", metric)
    np.testing.assert_allclose(y_pred, case.unscale_predictions(np.array(expected)), atol=1e-8)


@pytest.mark.parametrize(("parameter", "value"), [("n_neighbors", 0), ("weights", "rank"), ("metric", "chebyshev")])
def test_invalid_argument_is_named_as_in_the_signature(parameter, value):
    case = hide_cells(create_random_table(), missingness=0.1, seed=0)
    with pytest.raises(ParameterError) as raised:
        knn_impute(case, **{parameter: value})
    assert (raised.value.parameter, raised.value.value) == (parameter, value)
