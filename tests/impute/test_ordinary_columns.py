"""Imputation of numbers, dates and categories outside the ingredients. All tables are simulated."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.metrics import r2_score

from tabmend import Imputer, load
from tabmend.core.errors import ParameterError
from tabmend.impute.columns.mixtures import GaussianMixture

DOSE = "dose (mg, daily)"


def create_correlated_tables(row_count=150, missing_fraction=0.15):
    """Return a complete table of four correlated columns, and a copy with values missing completely at random."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(row_count, 1)) + 0.3 * rng.normal(size=(row_count, 4))
    complete = pd.DataFrame(values, columns=list("abcd"))
    return complete, complete.mask(rng.random(complete.shape) < missing_fraction)


def test_transform_preserves_dtypes_and_observed_values(patients):
    imputed = patients.imputed
    pd.testing.assert_frame_equal(imputed.where(patients.incomplete.notna()), patients.incomplete)
    assert imputed.dtypes.equals(patients.incomplete.dtypes)
    assert imputed.columns[imputed.isna().any()].tolist() == ["patient_id", "unmeasured", "note"]
    assert (imputed.site == 7.25).all()
    assert (imputed.born == imputed.born.dt.normalize()).all()


def test_each_column_type_is_predicted_from_other_columns(patients):
    def select_missing(name):
        is_missing = patients.incomplete[name].isna()
        return patients.complete[name][is_missing], patients.imputed[name][is_missing]

    for name in ("age", DOSE):
        assert r2_score(*select_missing(name)) > 0.95
    assert r2_score(*select_missing("floor")) > 0.7
    for name in ("ward", "retired"):
        y_true, y_pred = select_missing(name)
        assert (y_true == y_pred).mean() > 0.85
    y_true, y_pred = select_missing("born")
    assert (y_true - y_pred).abs().median() < pd.Timedelta(days=365)


def test_validation_identifies_unpredictable_column(patients):
    scores = {score.column: score for score in patients.imputer.self_check_.columns}
    assert scores["age"].score > 0.9
    assert scores["ward"].beats_mean
    assert not scores["noise"].beats_mean


def test_prediction_intervals_have_nominal_coverage(patients):
    cells = patients.imputer.complete(patients.incomplete).cells
    cells = cells[cells.column.isin([DOSE, "floor", "noise"])]
    y_true = np.array([patients.complete[name].iloc[row] for row, name in zip(cells.row, cells.column, strict=True)])
    assert 0.83 < ((cells.low <= y_true) & (y_true <= cells.high)).mean() < 0.97


def test_loaded_model_imputes_single_row_with_unseen_level(patients, tmp_path):
    patients.imputer.save(tmp_path / "model.tabmend")
    loaded = load(tmp_path / "model.tabmend")
    pd.testing.assert_frame_equal(loaded.transform(patients.incomplete), patients.imputed, check_exact=True)
    row = pd.DataFrame([dict.fromkeys(patients.complete, np.nan) | {"age": 80, "ward": "East"}])
    imputed = loaded.transform(row).iloc[0]
    assert (imputed["ward"], imputed["retired"]) == ("East", True)
    assert imputed[DOSE] == pytest.approx(40, abs=3)


def test_saved_model_contains_no_training_rows(patients, tmp_path):
    model_path = tmp_path / "model.tabmend"
    patients.imputer.save(model_path)
    column_imputer = load(model_path).to_state().model.column_imputer
    names = [column.name for column in column_imputer.schema.columns]
    column_indices = [names.index("noise"), names.index("floor")]
    z_means = np.concatenate([mixture.means for mixture in column_imputer.model.mixtures], axis=1)[column_indices].T
    component_means = column_imputer.model.scaler.standardizer.inverse_transform(z_means, column_indices)
    training_rows = patients.incomplete[["noise", "floor"]].dropna().to_numpy()
    assert np.abs(component_means[:, None] - training_rows).max(axis=2).min() > 1e-5

    content = model_path.read_bytes()
    noise_values = patients.incomplete.noise.dropna().to_numpy()
    assert sum(value.tobytes() in content for value in noise_values) <= 2  # the minimum and the maximum
    assert b"P001" not in content
    assert not patients.imputer.holds_rows_


def test_result_is_invariant_to_units_order_and_names_of_columns():
    _, incomplete = create_correlated_tables()
    rescaled = incomplete.assign(a=incomplete.a * 1e12, b=incomplete.b * 1e-12)
    variant = rescaled[["d", "b", "c", "a"]].rename(columns={"c": "PEG 400 (%, w/w)"})
    imputed = Imputer().fit_transform(variant).rename(columns={"PEG 400 (%, w/w)": "c"})
    restored = imputed.assign(a=imputed.a / 1e12, b=imputed.b * 1e12)[list("abcd")]
    np.testing.assert_allclose(restored, Imputer().fit_transform(incomplete), atol=1e-4)


def test_collinear_column_is_imputed_almost_exactly():
    complete, _ = create_correlated_tables(300)
    complete["collinear"] = 2 * complete.a + 1
    incomplete = complete.assign(collinear=complete.collinear.mask(complete.index % 5 == 0))
    assert np.abs(Imputer().fit_transform(incomplete).collinear - complete.collinear).mean() < 0.005


def test_values_leave_observed_range_only_with_bounds_or_censoring():
    x = np.linspace(1, 10, 120) + np.random.default_rng(0).normal(0, 0.01, 120)
    truncated = np.where(x < 8, x, np.nan)
    table = pd.DataFrame({"x": x, "unbounded": truncated, "bounded": truncated, "censored": x.astype(object)})
    table.loc[[0, 1, 60], "censored"] = "<1.2"
    table.loc[119, "censored"] = ">9.9"
    imputed = Imputer(bounds={"bounded": (0, 20)}).fit_transform(table)
    assert imputed.unbounded.max() == table.unbounded.max()
    assert imputed.bounded.max() > table.bounded.max() + 0.2
    assert imputed.censored[[0, 1, 60]].between(0, 1.2, inclusive="neither").all()
    assert imputed.censored[119] > 9.9


@pytest.mark.parametrize("bounds", [(3, 1), "3:1", "1", "low:2", "100:"])
def test_invalid_bounds_are_rejected(bounds):
    _, incomplete = create_correlated_tables()
    with pytest.raises(ParameterError, match='LOW <= HIGH for column "a"') as error:
        Imputer(bounds={"a": bounds}).fit(incomplete)
    assert (error.value.parameter, error.value.value) == ("bounds", bounds)


def test_draws_preserve_correlation_and_residual_variance():
    complete, incomplete = create_correlated_tables(400, missing_fraction=0.3)
    is_mostly_missing = (incomplete.isna().sum(axis=1) >= 3).to_numpy()
    draws = Imputer().fit(incomplete).draws(incomplete, 10)
    drawn_rows = pd.concat([draw[is_mostly_missing] for draw in draws])
    assert drawn_rows.a.corr(drawn_rows.b) == pytest.approx(complete.a.corr(complete.b), abs=0.08)
    expected_std = (complete.a - complete.b).std()
    assert np.mean([(draw.a - draw.b).std() for draw in draws]) == pytest.approx(expected_std, rel=0.12)


@pytest.mark.parametrize(
    ("method", "reference"),
    [
        ("zero", SimpleImputer(strategy="constant")),
        ("mean", SimpleImputer(strategy="mean")),
        ("median", SimpleImputer(strategy="median")),
        ("knn", KNNImputer()),
    ],
)
@pytest.mark.parametrize("is_block", [False, True])
def test_baseline_matches_scikit_learn(method, reference, is_block):
    rng = np.random.default_rng(0)
    table = rng.dirichlet(np.ones(6), 120) * 100
    table[rng.random(table.shape) < 0.1] = np.nan
    if not is_block:
        table *= 3
        table[8:, 0] = np.nan  # so few donors that the nearest rows include none
    scales = np.nanstd(table, axis=0) if method == "knn" and not is_block else 1
    expected = reference.fit_transform(table / scales) * scales
    np.testing.assert_allclose(Imputer(method).fit_transform(table), expected, atol=1e-5)


def test_polars_input_returns_polars_with_same_schema():
    table = pl.DataFrame(
        {"n": [1, None, 3, 5], "x": [0.5, 1.5, None, 1.0], "c": ["a", "a", None, "b"], "b": [True, None, True, False]}
    )
    imputed = Imputer("median").fit_transform(table)
    assert imputed.schema == table.schema
    assert imputed.to_dict(as_series=False) == {
        "n": [1, 3, 3, 5],
        "x": [0.5, 1.5, 1.0, 1.0],
        "c": list("aaab"),
        "b": [True, True, True, False],
    }


def test_mixture_moments_match_gaussian_conditioning_formula():
    rng = np.random.default_rng(0)
    means = rng.normal(size=(2, 4)) / 2
    factors = rng.normal(size=(2, 4, 4))
    covariances = factors @ factors.transpose(0, 2, 1) + np.eye(4)
    row = np.array([0.3, np.nan, -0.5, np.nan])
    observed = [0, 2]
    missing = [1, 3]
    mixture = GaussianMixture(
        config_index=0,
        means=means.T.astype(np.float32, order="C"),
        precisions=np.linalg.inv(covariances).transpose(1, 2, 0).astype(np.float32, order="C"),
        log_priors=(-np.linalg.slogdet(covariances).logabsdet / 2).astype(np.float32),
    )
    moments = mixture.predict_moments(row[None].astype(np.float32))

    component_moments = []
    densities = []
    for mean, covariance in zip(means, covariances, strict=True):
        observed_covariance = covariance[np.ix_(observed, observed)]
        slopes = covariance[np.ix_(missing, observed)] @ np.linalg.inv(observed_covariance)
        conditional_mean = mean[missing] + slopes @ (row[observed] - mean[observed])
        variances = np.diag(covariance[np.ix_(missing, missing)] - slopes @ covariance[np.ix_(observed, missing)])
        component_moments.append([conditional_mean, conditional_mean**2 + variances])
        densities.append(stats.multivariate_normal(mean[observed], observed_covariance).pdf(row[observed]))
    expected = np.average(component_moments, axis=0, weights=densities)
    np.testing.assert_allclose(moments[:, 0, missing], expected, rtol=1e-4)


def test_dates_outside_nanosecond_range_are_imputed():
    dates = pd.Series(np.array(["1600-01-01", "NaT", "9999-12-31", "9999-12-31"], "M8[us]"))
    assert Imputer("median").fit_transform(dates.to_frame("until")).until[1] == dates[2]


def test_number_whose_square_overflows_is_rejected():
    with pytest.raises(ValueError, match=r'row 1, column "x": .*1e\+300'):
        Imputer("mean").fit(pd.DataFrame({"x": [1.5, 1e300, None, 2]}))
