"""Missingness that follows the groups: its classification, its masking, and the validation scores."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.metrics import r2_score

from tabmend import Imputer, load
from tabmend.impute.columns.masking import ColumnMaskingPlan
from tabmend.impute.columns.model import ColumnModel
from tabmend.impute.formulations.compositions import Compositions
from tabmend.impute.formulations.grouping import infer_missingness_types
from tabmend.impute.formulations.masking import MissingnessModel
from tabmend.impute.formulations.missingness_types import MissingnessType
from tabmend.impute.formulations.neighbors import CompositionIndex
from tabmend.impute.formulations.networks import CompositionNetworks
from tabmend.impute.formulations.series_layer import compute_posterior_means
from tabmend.impute.simulate import INGREDIENTS, lost_by_sources, printed_formulations
from tabmend.stats.score_interval import compute_score_interval

TABLE = printed_formulations(1500, seed=5)
AMOUNTS = TABLE[INGREDIENTS].to_numpy(float)
STUDIES, _ = pd.factorize(TABLE.study)


def simulate_missing_mask(missingness_type):
    variates = np.random.default_rng(0).random(AMOUNTS.shape)
    seed = int(missingness_type)
    match missingness_type:
        case MissingnessType.CELLS:
            return variates < 0.03
        case MissingnessType.ROW_AMOUNTS:
            return (variates < 0.5) & (AMOUNTS > 0) & (np.arange(len(AMOUNTS)) % 5 == 0)[:, None]
        case MissingnessType.GROUP_COLUMNS:
            return lost_by_sources(AMOUNTS, TABLE.study, some=0, every=0, silent=0.2, seed=seed)
        case MissingnessType.GROUP_AMOUNTS:
            return lost_by_sources(AMOUNTS, TABLE.study, some=0.15, every=0.05, silent=0, seed=seed)


def build_annotated_compositions(missing_mask, has_group_column=True):
    compositions = Compositions.from_matrix(sparse.csr_array(np.where(missing_mask, np.nan, AMOUNTS / 100)))
    if has_group_column:
        compositions = compositions.with_groups(STUDIES)
    return infer_missingness_types(compositions, compositions.missing_mask, infer_groups=not has_group_column)


@pytest.mark.parametrize("has_group_column", [True, False])
@pytest.mark.parametrize("missingness_type", MissingnessType)
def test_each_missingness_type_is_recognized(missingness_type, has_group_column):
    compositions = build_annotated_compositions(simulate_missing_mask(missingness_type), has_group_column)
    assert np.mean(compositions.missingness_types[compositions.missing_mask] == missingness_type) > 0.85


def test_mixed_missingness_types_are_separated():
    true_types = [MissingnessType.CELLS, MissingnessType.GROUP_COLUMNS, MissingnessType.GROUP_AMOUNTS]
    masks = np.array([simulate_missing_mask(true_type) for true_type in true_types])
    missing_mask = masks.any(axis=0)
    compositions = build_annotated_compositions(missing_mask)
    inferred_types = compositions.missingness_types[compositions.missing_mask]
    has_one_type = masks.sum(axis=0)[missing_mask] == 1
    for true_type, mask in zip(true_types, masks, strict=True):
        assert np.mean(inferred_types[mask[missing_mask] & has_one_type] == true_type) > 0.7
    assert np.mean(AMOUNTS[missing_mask][compositions.is_missing_cell_used] > 0) > 0.95


@pytest.mark.parametrize("missingness_type", MissingnessType)
def test_masking_reproduces_the_missingness_on_observed_test_cells(missingness_type):
    missing_mask = simulate_missing_mask(missingness_type)
    compositions = replace(build_annotated_compositions(missing_mask), holdout_units=STUDIES)
    missingness = MissingnessModel.fit(compositions, compositions.missing_mask)
    masked = missingness.mask_for_validation(compositions, STUDIES % 2 == 0, 2000, np.random.default_rng(0))
    is_masked = ~np.isnan(masked.true_fractions)
    y_true = masked.true_fractions[is_masked]
    rows = masked.source_rows[masked.compositions.cell_rows[is_masked]]
    columns = masked.compositions.cell_columns[is_masked]
    np.testing.assert_allclose(y_true, AMOUNTS[rows, columns] / 100)
    assert (STUDIES[rows] % 2 == 0).all()
    assert not missing_mask[rows, columns].any()
    assert np.mean(y_true > 0) == pytest.approx(np.mean(AMOUNTS[missing_mask] > 0), abs=0.04)
    masked_counts = masked.compositions.count_per_row(is_masked)
    missing_counts = missing_mask.sum(axis=1)
    assert masked_counts[masked_counts > 0].mean() == pytest.approx(missing_counts[missing_counts > 0].mean(), rel=0.2)


def test_neighbors_of_a_series_exclude_its_group():
    compositions = build_annotated_compositions(simulate_missing_mask(MissingnessType.GROUP_AMOUNTS))
    rows = np.flatnonzero(compositions.in_series)
    queries = compositions.select_rows(rows)
    priors = np.zeros(queries.fractions.shape)
    neighbors = CompositionIndex(compositions).find_neighbors(queries, rows, priors, candidate_count=8).row_indices
    assert (neighbors[:, 0] >= 0).any()
    assert not ((STUDIES[neighbors] == STUDIES[rows, None]) & (neighbors >= 0)).any()


def test_cell_solved_by_subtraction_informs_other_rows():
    fractions = sparse.csr_array([[0.7, np.nan, 0], [0.5, np.nan, np.nan], [0.6, 0, 0.4]])
    compositions = Compositions.from_matrix(fractions)
    index = CompositionIndex(compositions, solves_by_subtraction=True)
    rows = np.array([1])
    neighborhood = index.find_neighbors(compositions.select_rows(rows), rows, np.array([[0, 1, 0]]), candidate_count=1)
    assert neighborhood.usage_fractions[0, 0] == pytest.approx(0.3)


def test_posterior_means_solve_the_residual_equations():
    """One row has the residual total A = 0.2, and the other A + B = 0.5. So B is 0.3."""
    residual_totals = torch.tensor([[0.2], [0.5]])
    is_used = torch.tensor([[1.0, 0.0], [1.0, 1.0]])
    proportions = compute_posterior_means(
        prior_means=is_used * 0.25 / residual_totals,
        effect_std=is_used * 0.3 / residual_totals,
        row_std=torch.zeros(2, 2),
        effect_indices=torch.tensor([[0, 1], [0, 1]]),
        effect_count=2,
    )
    np.testing.assert_allclose(proportions * residual_totals, [[0.2, 0], [0.2, 0.3]], atol=2e-3)


def test_score_interval_widens_with_fewer_events_and_fewer_groups():
    rng = np.random.default_rng(0)
    errors = np.repeat(rng.exponential(0.3, 200), 5)

    def compute_width(event_count, units):
        matches = rng.integers(len(units), size=(event_count, 100))
        unit_errors = errors[None, : len(units)]
        interval = compute_score_interval(unit_errors, np.ones(len(units)), units, matches, np.ones(matches.shape), rng)
        return np.ptp(interval)

    groups = np.arange(1000) // 5
    # A mean of n such errors has a standard deviation of 0.3 / √n, and so has the mean of n groups.
    assert compute_width(10, groups) == pytest.approx(3.29 * 0.3 * (1 / 10 + 1 / 200) ** 0.5, rel=0.25)
    assert compute_width(200, groups) == pytest.approx(3.29 * 0.3 * (2 / 200) ** 0.5, rel=0.25)
    assert compute_width(200, groups[:100]) > 1.5 * compute_width(200, groups)


@dataclass
class OmittedAmounts:
    """A table in which some studies list ingredients without their amounts."""

    incomplete: pd.DataFrame
    imputer: Imputer
    cells: pd.DataFrame
    y_true: np.ndarray


@pytest.fixture(scope="module")
def omitted():
    complete = printed_formulations(500, seed=6).drop(columns="Printing temperature")
    complete["study"] = complete.study.str[6:].astype(int)
    amounts = complete[INGREDIENTS].to_numpy()
    missing_mask = lost_by_sources(amounts, complete.study, some=0.2, every=0.1, silent=0)
    incomplete = complete.assign(**complete[INGREDIENTS].mask(missing_mask))
    imputer = Imputer().fit(incomplete)
    return OmittedAmounts(incomplete, imputer, imputer.complete(incomplete).cells, amounts[missing_mask])


def test_known_used_amounts_are_positive_and_more_accurate_than_scaled_medians(omitted):
    amounts = omitted.incomplete[INGREDIENTS]
    medians = amounts.isna() * amounts.where(amounts > 0).median()
    scaled_medians = medians.mul((100 - amounts.sum(axis=1)) / medians.sum(axis=1), axis=0).to_numpy()[amounts.isna()]
    cells = omitted.cells
    assert omitted.imputer.group_ == "study"
    assert (cells.value > 0).all()
    assert r2_score(omitted.y_true, cells.value) > r2_score(omitted.y_true, scaled_medians)
    assert np.mean((cells.low <= omitted.y_true) & (omitted.y_true <= cells.high)) > 0.8


def test_validation_interval_contains_the_score_on_the_real_missing_cells(omitted):
    validation = omitted.imputer.self_check_.ingredients
    score = validation.scores["dae"]
    assert score.r2_low <= r2_score(omitted.y_true, omitted.cells.value) <= score.r2_high < 0.99
    assert list(validation.scores) == ["dae", "equal shares", "typical amounts", "neighbours", "zero", "mean", "knn"]
    assert f"'dae': {round(score.r2, 3)}," in repr(validation)


def test_loaded_model_imputes_an_unseen_group(omitted, tmp_path):
    omitted.imputer.save(tmp_path / "model.tabmend")
    loaded = load(tmp_path / "model.tabmend")
    pd.testing.assert_frame_equal(loaded.complete(omitted.incomplete).cells, omitted.cells)
    new_rows = printed_formulations(20, seed=7).drop(columns="Printing temperature")
    new_rows["study"] = "new " + new_rows.study
    new_rows[INGREDIENTS] = new_rows[INGREDIENTS].mask(new_rows[INGREDIENTS] > 0)
    cells = loaded.complete(new_rows).cells
    assert (cells.value > 0).all()
    np.testing.assert_allclose(cells.groupby("row").value.sum(), 100, atol=1e-4)


def test_training_and_validation_groups_are_disjoint_in_every_fold(monkeypatch):
    training_groups = []
    validation_groups = []
    fit_networks = CompositionNetworks.fit
    mask_for_validation = MissingnessModel.mask_for_validation

    def record_training_groups(index, missingness, step_factor, *arguments):
        training_groups.append(set(index.compositions.groups))
        return fit_networks(index, missingness, 0.05, *arguments)

    def record_validation_groups(*arguments):
        masked = mask_for_validation(*arguments)
        validation_groups.append(set(masked.compositions.groups))
        return masked

    monkeypatch.setattr(CompositionNetworks, "fit", record_training_groups)
    monkeypatch.setattr(MissingnessModel, "mask_for_validation", record_validation_groups)
    validation = Imputer(group="study").fit(printed_formulations(150)).self_check_.ingredients
    assert len(training_groups) == validation.rounds
    for trained, validated in zip(training_groups, validation_groups, strict=True):
        assert validated
        assert trained.isdisjoint(validated)
    assert validation.new_group_scores["knn"].r2 < validation.scores["knn"].r2


@pytest.mark.parametrize("group_column", ["article", "unnamed"])
def test_column_missing_group_wide_is_validated_on_unseen_groups(monkeypatch, group_column):
    """Each group has its own setting and its own offset in y, which only the group's other rows could reveal."""
    rng = np.random.default_rng(0)
    groups = np.arange(750) // 5
    x = rng.normal(size=750)
    y = x + rng.normal(size=150)[groups]
    settings = rng.normal(size=150)[groups]
    table = pd.DataFrame({group_column: groups, "setting": settings, "x": x, "y": np.where(groups % 4, y, np.nan)})
    folds = []
    leak_counts = []
    build_queries = ColumnMaskingPlan.build_queries
    fit_uncalibrated = ColumnModel.fit_uncalibrated

    def record_fold(plan, encoded_table, fold):
        folds.append(fold)
        return build_queries(plan, encoded_table, fold)

    def count_leaked_values(training_table, full_table, *arguments):
        masked_values = full_table.matrix[folds[-1].row_indices, folds[-1].column_indices]
        leak_counts.append(np.isin(np.intersect1d(masked_values, y), training_table.matrix).sum())
        return fit_uncalibrated(training_table, full_table, *arguments)

    monkeypatch.setattr(ColumnMaskingPlan, "build_queries", record_fold)
    monkeypatch.setattr(ColumnModel, "fit_uncalibrated", count_leaked_values)
    imputer = Imputer().fit(table)
    score = next(score for score in imputer.self_check_.columns if score.column == "y")
    cells = imputer.complete(table).cells
    assert set(leak_counts) == {0}
    assert score.group_wide == 1
    assert score.score < 0.6  # x explains half of the variance
    assert np.mean((cells.low <= y[cells.row]) & (y[cells.row] <= cells.high)) > 0.8


def test_columns_that_are_missing_together_are_masked_together():
    rng = np.random.default_rng(0)
    systolic = rng.normal(size=400)
    diastolic = systolic + rng.normal(0, 0.1, 400)
    table = pd.DataFrame({"systolic": systolic, "diastolic": diastolic, "age": rng.normal(size=400)})
    table.loc[::4, ["systolic", "diastolic"]] = np.nan
    scores = Imputer().fit(table).self_check_.columns
    assert {"systolic", "diastolic"} <= {score.column for score in scores}
    assert not any(score.beats_mean for score in scores)


def test_table_with_few_rows_gets_no_score(tabmend):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 3)).round(2), columns=list("abc"))
    table.mask(np.eye(12, 3, dtype=bool)).to_csv("in.csv", index=False)
    assert "unscored: a, b, c" in tabmend("impute", "in.csv", "-o", "out.csv").out
    summary = json.loads(tabmend("impute", "in.csv", "-o", "out.csv", "--json").out)
    assert [column["score"] for column in summary["self_check"]["columns"]] == [None, None, None]
