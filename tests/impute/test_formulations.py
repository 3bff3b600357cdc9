"""Imputation of ingredient blocks whose cells are missing completely at random."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.special import expit
from sklearn.impute import KNNImputer
from sklearn.metrics import r2_score

from tabmend import Imputer, TabmendError, load
from tabmend.impute.formulations.compositions import Compositions
from tabmend.impute.formulations.distributions import ProportionDistributions
from tabmend.impute.formulations.masking import MissingnessModel
from tabmend.impute.formulations.neighbors import CompositionIndex
from tabmend.impute.simulate import INGREDIENTS, printed_formulations


def get_amounts(table):
    return table[INGREDIENTS].to_numpy(float)


def build_compositions(fractions):
    return Compositions.from_matrix(sparse.csr_array(fractions))


def mask_amounts(table, rate):
    mask = np.random.default_rng(0).random((len(table), len(INGREDIENTS))) < rate
    return table.assign(**table[INGREDIENTS].mask(mask))


def test_imputer_leaves_under_a_quarter_of_the_error_of_knn(formulations):
    incomplete = get_amounts(formulations.incomplete)
    missing_mask = np.isnan(incomplete)
    y_true = get_amounts(formulations.complete)[missing_mask]
    r2 = r2_score(y_true, get_amounts(formulations.imputed)[missing_mask])
    knn_r2 = r2_score(y_true, KNNImputer().fit_transform(incomplete)[missing_mask])
    assert 1 - r2 < 0.25 * (1 - knn_r2)


def test_imputed_amounts_are_feasible_and_observed_cells_unchanged(formulations):
    incomplete = formulations.incomplete
    pd.testing.assert_frame_equal(formulations.imputed.where(incomplete.notna()), incomplete)
    imputed = get_amounts(formulations.imputed)
    assert imputed.min() == 0
    assert imputed.sum(axis=1).max() <= 100 + 1e-9
    is_closed = np.isclose(np.nansum(get_amounts(incomplete), axis=1), 100)
    np.testing.assert_array_equal(imputed[is_closed], get_amounts(formulations.complete)[is_closed])


def test_use_probabilities_and_intervals_are_calibrated(formulations):
    cells = formulations.imputer.complete(formulations.incomplete).cells
    y_true = np.array([formulations.complete.at[row, name] for row, name in zip(cells.row, cells.column, strict=True)])
    is_used = y_true > 0
    assert len(cells) == formulations.incomplete.isna().sum().sum()
    assert ((cells.low <= y_true) & (y_true <= cells.high))[is_used].mean() > 0.87
    assert cells.chance[is_used].mean() > 0.9
    assert cells.chance[~is_used].mean() < 0.02


def test_rows_below_the_total_are_not_forced_to_it():
    complete = printed_formulations(400, seed=2)
    is_below_total = complete.study.str[-1].isin(["1", "2", "3"]).to_numpy()
    complete.loc[is_below_total, INGREDIENTS] *= 0.8
    imputed = Imputer().fit_transform(mask_amounts(complete, 0.05))
    row_sums = get_amounts(imputed)[is_below_total].sum(axis=1)
    assert np.median(row_sums) == pytest.approx(80, abs=0.5)
    assert np.mean(row_sums > 95) < 0.1


def test_loaded_model_imputes_identically_and_matches_columns_by_name(formulations, tmp_path):
    formulations.imputer.save(tmp_path / "model.tabmend")
    loaded = load(tmp_path / "model.tabmend")
    incomplete = formulations.incomplete
    pd.testing.assert_frame_equal(loaded.transform(incomplete), formulations.imputed, check_exact=True)
    row = incomplete[np.nansum(get_amounts(incomplete), axis=1) < 90].head(1)
    reordered = row[row.columns[::-1]].rename(columns=str.upper)
    imputed = loaded.transform(reordered).set_axis(incomplete.columns, axis=1)
    np.testing.assert_allclose(get_amounts(imputed), get_amounts(formulations.imputed.loc[row.index]), atol=1e-3)
    assert loaded.holds_rows_


def test_unseen_ingredient_is_rejected_but_other_new_columns_pass(formulations):
    row = formulations.complete.head(1).copy()
    row[row[INGREDIENTS].idxmax(axis=1)] -= 10
    extended = row.assign(batch_id=3, speed=50)
    pd.testing.assert_frame_equal(formulations.imputer.transform(extended), extended)
    row["Aspirin"] = 10.0
    with pytest.raises(TabmendError, match=r'"Aspirin" is not in the fitted model.*ignore=\[.Aspirin.\]'):
        formulations.imputer.transform(row)


def test_ingredients_predict_an_ordinary_column_that_was_complete_at_fit(formulations):
    column = "Printing temperature"
    imputed = formulations.imputer.transform(formulations.complete.assign(**{column: np.nan, "study": None}))
    assert r2_score(formulations.complete[column], imputed[column]) > 0.8


def test_result_is_invariant_to_column_order_and_names():
    incomplete = mask_amounts(printed_formulations(60)[INGREDIENTS], 0.1)
    reordered = incomplete[INGREDIENTS[::-1]].rename(columns=lambda name: f"{name} (%, w/w)")
    expected = Imputer().fit_transform(incomplete)
    np.testing.assert_allclose(Imputer().fit_transform(reordered).to_numpy()[:, ::-1], expected, atol=1e-5)


def test_amounts_in_milligrams_are_imputed_with_missing_totals():
    percentages = printed_formulations(200, seed=3)[["study", *INGREDIENTS]]
    tablet_weights = 100.0 + 50 * (percentages.pop("study").str[6:].astype(int) % 5)
    complete = percentages.mul(tablet_weights / 100, axis=0).assign(**{"Tablet weight": tablet_weights})
    incomplete = mask_amounts(complete, 0.05)
    incomplete.loc[::10, "Tablet weight"] = np.nan
    imputer = Imputer().fit(incomplete)
    imputed = imputer.transform(incomplete)
    missing_mask = incomplete.isna().to_numpy()
    assert imputer.layout_.total == "Tablet weight"
    assert r2_score(complete.to_numpy()[missing_mask], imputed.to_numpy()[missing_mask]) > 0.95
    assert (get_amounts(imputed).sum(axis=1) <= imputed["Tablet weight"] + 1e-6).all()


def test_block_without_total_gets_exact_zeros():
    complete = printed_formulations(300, seed=4)[INGREDIENTS]
    incomplete = mask_amounts(complete, 0.05)
    missing_mask = incomplete.isna().to_numpy()
    y_true = complete.to_numpy()[missing_mask]
    y_pred = Imputer(total="none").fit_transform(incomplete).to_numpy()[missing_mask]
    assert r2_score(y_true, y_pred) > 0.8
    assert np.mean(y_pred[y_true == 0] == 0) > 0.95


def test_draws_vary_and_are_feasible(formulations):
    draws = np.array([get_amounts(draw) for draw in formulations.imputer.draws(formulations.incomplete, 5)])
    observed_mask = ~np.isnan(get_amounts(formulations.incomplete))
    assert (draws[:, observed_mask] == get_amounts(formulations.complete)[observed_mask]).all()
    assert draws.min() == 0
    assert draws.sum(axis=2).max() <= 100 + 1e-9
    assert np.mean(draws.sum(axis=2) > 99.99) > 0.95
    assert draws.std(axis=0).max() > 0.5


@pytest.mark.parametrize("group", [None, "batch"])
def test_validation_label_does_not_leak_through_imputed_ingredients(group):
    rng = np.random.default_rng(0)
    drug_names = ["a", "b", "c", "d"]
    drugs = rng.choice(drug_names, 3000)
    doses = rng.uniform(10, 40, 3000).round(1)
    table = pd.DataFrame({"drug": drugs, "batch": rng.choice(list("uvwxy"), 3000)})
    table[drug_names] = doses[:, None] * (drugs[:, None] == drug_names)
    table["filler"] = 100 - doses
    # In 60% of the rows only the label identifies the drug. With the label masked, the error rate is 0.6 × 3/4.
    table.loc[rng.random(3000) < 0.6, drug_names] = np.nan
    table.loc[0, "drug"] = None
    imputer = Imputer(columns=[*drug_names, "filler"], total=100, group=group).fit(table)
    assert imputer.self_check_.columns[0].error == pytest.approx(0.45, abs=0.13)
    has_only_label = table["a"].isna() & table["drug"].notna()
    assert (imputer.transform(table)[drug_names].idxmax(axis=1) == drugs)[has_only_label].mean() > 0.99


def test_pair_statistics_match_brute_force_and_exclude_the_query_row():
    fractions = get_amounts(printed_formulations(80)) / 100
    missing_mask = np.random.default_rng(0).random(fractions.shape) < 0.2
    queries = np.where(missing_mask, np.nan, fractions).astype(np.float32)
    self_indices = np.arange(len(fractions))
    index = CompositionIndex(build_compositions(fractions))
    neighborhood = index.find_neighbors(build_compositions(queries), self_indices, np.zeros_like(queries), 4)
    pairs = neighborhood.pairs
    assert (neighborhood.row_indices != self_indices[:, None]).all()
    for row, query in enumerate(queries):
        is_neighbor = neighborhood.row_indices[row] >= 0
        neighbors = fractions[neighborhood.row_indices[row, is_neighbor]]
        expected_hellinger = np.nansum((np.sqrt(query) - np.sqrt(neighbors)) ** 2, axis=1)
        expected_donor_fractions = neighbors[:, missing_mask[row]].sum(axis=1)
        np.testing.assert_allclose(pairs.hellinger[row, is_neighbor], expected_hellinger, atol=1e-5)
        np.testing.assert_allclose(pairs.donor_fraction[row, is_neighbor], expected_donor_fractions, atol=1e-5)
        assert (np.diff(pairs.distance[row, is_neighbor]) >= -1e-6).all()


def test_proportion_quantiles_match_the_logistic_distribution_and_invert_the_cdf():
    distributions = ProportionDistributions(
        mean=np.zeros(2),
        use_probability=np.ones(2),
        full_probability=np.array([0, 0.4]),
        location=np.array([-1, 0.5]),
        scale=np.array([0.3, 1.2]),
    )
    quantiles = distributions.compute_quantiles(0.45)
    np.testing.assert_allclose(quantiles, expit(stats.logistic.ppf([0.45, 0.75], [-1, 0.5], [0.3, 1.2])))
    np.testing.assert_allclose(distributions.compute_cdf(quantiles), 0.45)
    assert distributions.compute_quantiles(0.7)[1] == 1


def test_row_that_sets_the_nominal_total_is_never_masked(monkeypatch):
    """Without a total, amounts are divided by 1.5 times the largest row sum, which would reveal that row's amounts."""
    table = np.random.default_rng(0).uniform(1, 2, (12, 4))
    table[0] *= 10
    masked_rows = set()
    mask_for_validation = MissingnessModel.mask_for_validation

    def record_masked_rows(*arguments):
        masked = mask_for_validation(*arguments)
        masked_rows.update(masked.source_rows.tolist())
        return masked

    monkeypatch.setattr(MissingnessModel, "mask_for_validation", record_masked_rows)
    Imputer("mean", columns="x0:x3", total="none").fit(table)
    assert masked_rows == set(range(1, 12))
