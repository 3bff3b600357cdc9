"""Imputed values and draws of binary, ordinal, skewed, zero-inflated and censored columns. All tables are simulated."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.impute import KNNImputer

from tabmend import Imputer, load, pool
from tabmend.impute.columns.chained_equations import ChainedEquations
from tabmend.impute.columns.encoded_table import EncodedTable
from tabmend.impute.columns.mean_matching import sample_truncated_normal
from tabmend.impute.columns.missing_cells import MissingCells


class Cohort(NamedTuple):
    complete: pd.DataFrame
    incomplete: pd.DataFrame
    imputer: Imputer
    cells: pd.DataFrame


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(0)
    row_count = 400
    risk = rng.normal(size=row_count)
    complete = pd.DataFrame(
        {
            "risk": risk,
            "ill": (risk + rng.normal(0, 0.5, row_count) > 0.6).astype(float),
            "grade": np.digitize(risk + rng.normal(0, 0.5, row_count), [0, 1]) / 2,
            "cigarettes": (rng.random(row_count) < 0.4) * rng.choice([5.0, 10, 15, 20, 25, 30, 40, 60], row_count),
            "titer": np.exp(3 * risk + rng.normal(0, 0.5, row_count)),
            "lead": 5 + risk + rng.normal(0, 0.5, row_count),
        }
    )
    incomplete = complete.mask((rng.random(complete.shape) < 0.3) & (complete.columns != "risk"))
    incomplete["lead"] = incomplete.lead.astype(object).mask(incomplete.lead < 4.5, "<4.5")
    imputer = Imputer().fit(incomplete)
    return Cohort(complete, incomplete, imputer, imputer.complete(incomplete).cells)


@pytest.mark.parametrize("row_count", [400, 90], ids=["chained equations", "stored model"])
def test_draws_follow_marginal_distributions(cohort, tmp_path, row_count):
    cohort.imputer.save(tmp_path / "model.tabmend")
    incomplete = cohort.incomplete[:row_count]
    draws = load(tmp_path / "model.tabmend").draws(incomplete, 8)
    drawn = pd.concat(draw.where(incomplete.isna()) for draw in draws).astype(float)
    assert set(drawn.ill.dropna()) == {0, 1}
    assert set(drawn.grade.dropna()) == {0, 0.5, 1}
    assert set(drawn.cigarettes.dropna()) <= set(cohort.complete.cigarettes)
    assert (drawn.cigarettes.dropna() == 0).mean() == pytest.approx(0.6, abs=0.1)
    assert (drawn.titer.dropna() == incomplete.titer.min()).mean() < 0.03
    # The difference of two independent errors with a standard deviation of 0.5 would give 0.71.
    assert np.log(drawn.titer / cohort.complete.titer[drawn.index]).std() < 1.1


def test_skewed_column_is_imputed_within_one_order_of_magnitude(cohort):
    cells = cohort.cells[cohort.cells.column == "titer"]
    y_true = cohort.complete.titer[cells.row].to_numpy()
    assert np.abs(np.log10(cells.value.astype(float) / y_true)).max() < 1
    assert 0.8 < np.mean((cells.low <= y_true) & (y_true <= cells.high)) < 0.99
    assert [score.column for score in cohort.imputer.self_check_.columns if score.on_logs] == ["titer"]


def test_binary_column_has_calibrated_probabilities(cohort):
    cells = cohort.cells[cohort.cells.column == "ill"]
    is_correct = cells.value.to_numpy() == cohort.complete.ill[cells.row].to_numpy()
    assert cells.chance.mean() == pytest.approx(is_correct.mean(), abs=0.07)
    assert is_correct[cells.chance > 0.9].mean() > is_correct[cells.chance < 0.8].mean()


def test_censored_values_inform_draws_of_missing_values(cohort):
    drawn = np.array([draw.lead.astype(float) for draw in cohort.imputer.draws(cohort.incomplete, 5)])
    y_true = cohort.complete.lead
    is_missing = cohort.incomplete.lead.isna().to_numpy()
    is_censored = (cohort.incomplete.lead == "<4.5").to_numpy()
    assert drawn[:, is_censored].max() < 4.5
    assert drawn[:, is_censored].mean() == pytest.approx(y_true[is_censored].mean(), abs=0.15)
    assert np.mean(drawn[:, is_missing] < 4.5) == pytest.approx(np.mean(y_true[is_missing] < 4.5), abs=0.08)


@pytest.mark.parametrize("bounds", [(-1, 2), (8, 9), (-30, -20)])
def test_truncated_normal_samples_match_scipy(bounds):
    samples = sample_truncated_normal(np.zeros(2000), 1.0, np.tile(bounds, (2000, 1)).T, np.random.default_rng(0))
    assert stats.kstest(samples, stats.truncnorm(*bounds).cdf).pvalue > 0.01


def test_pooled_intervals_cover_fraction_of_zeros_at_high_missing_rate():
    """Draws that ignored the parameter uncertainty would have a coverage of about 75%."""
    rng = np.random.default_rng(0)
    row_count = 150
    column_ranges = np.array([[-9, 0], [9, 9]])
    is_covered = []
    for _ in range(60):
        x = rng.normal(size=row_count)
        matrix = np.column_stack([x, np.maximum(0.5 * x + rng.normal(size=row_count), 0)])
        row_indices = np.flatnonzero(rng.random(row_count) < 1 / (1 + np.exp(-0.7 - 0.5 * x)))
        column_indices = np.ones_like(row_indices)
        missing = MissingCells.from_indices(row_indices, column_indices, column_ranges, np.arange(row_count))
        equations = ChainedEquations(missing, groups=None, group_constant_indices=[])
        table = EncodedTable(matrix, codes=matrix[:, :0], covariates=matrix[:, :0])
        initial_table = table.replace_cells(row_indices, column_indices, 1.0)
        zero_fractions = []
        for _ in range(6):
            draw = table.replace_cells(row_indices, column_indices, equations.draw_values(initial_table, rng))
            zero_fractions.append(np.mean(draw.numbers[:, 1] == 0))
        variances = [fraction * (1 - fraction) / row_count for fraction in zero_fractions]
        pooled = pool(zero_fractions, variances).iloc[0]
        is_covered.append(pooled["low"] <= 0.5 <= pooled["high"])
    assert np.mean(is_covered) >= 0.88


def test_wide_table_has_lower_error_than_knn(tmp_path):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(60, 4))
    complete = factors @ rng.normal(size=(4, 520)) + rng.normal(size=(60, 520))
    missing_mask = rng.random(complete.shape) < 0.1
    y_true = complete[missing_mask]
    labels = pd.Series(np.where(factors[:, 0] > 0, "high", "low"))
    genes = pd.DataFrame(complete).mask(missing_mask).add_prefix("gene")
    table = genes.assign(kind=labels.mask(labels.index % 4 == 0))
    Imputer().fit(table).save(tmp_path / "model.tabmend")
    imputer = load(tmp_path / "model.tabmend")
    completion = imputer.complete(table)

    y_pred = completion.table[genes.columns].to_numpy()[missing_mask]
    y_knn = KNNImputer().fit_transform(genes)[missing_mask]
    assert np.mean((y_pred - y_true) ** 2) < 0.9 * np.mean((y_knn - y_true) ** 2)
    assert (completion.table.kind == labels)[::4].mean() > 0.65
    gene_cells = completion.cells[completion.cells.column != "kind"]
    assert np.mean((gene_cells.low <= y_true) & (y_true <= gene_cells.high)) == pytest.approx(0.9, abs=0.03)
    assert not imputer.draws(table, 1)[0].isna().any().any()
