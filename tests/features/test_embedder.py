import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import tabmend
from tabmend import Embedder, TabmendError
from tabmend.core.errors import ParameterError

TARGETS = ["sick", "rare"]


@pytest.fixture(scope="module")
def embedder(simulate_patients):
    return Embedder(2, ignore=TARGETS, epochs=60).fit(simulate_patients())


def test_inverse_transform_reconstructs_new_rows(embedder, simulate_patients):
    table = simulate_patients(200, seed=1)
    reconstruction = embedder.inverse_transform(embedder.transform(table))
    assert list(reconstruction.columns) == ["age", "pressure", "marker", "fever", "ward"]
    assert min(r2_score(table[name], reconstruction[name]) for name in ("age", "marker", "fever")) > 0.9
    assert (reconstruction.ward == table.ward).mean() > 0.9
    assert (reconstruction.age == reconstruction.age.round()).all()


def test_denoise_imputes_missing_values_and_keeps_other_columns(embedder, simulate_patients):
    table = simulate_patients(200, seed=1).set_axis(range(500, 700))
    denoised = embedder.denoise(table)
    pd.testing.assert_frame_equal(denoised[["record_id", *TARGETS]], table[["record_id", *TARGETS]])
    missing_mask = table.pressure.isna()
    assert r2_score(130 + 15 * (table.age[missing_mask] - 60) / 12, denoised.pressure[missing_mask]) > 0.8


@pytest.mark.parametrize("to_table", [np.array, lambda values: pd.DataFrame(values, columns=list("abc"))])
def test_denoise_keeps_column_that_was_empty_in_training(to_table):
    values = np.random.default_rng(0).normal(size=(40, 3))
    embedder = Embedder(1, epochs=1).fit(to_table(values * [1, np.nan, 1]))
    np.testing.assert_array_equal(np.asarray(embedder.denoise(to_table(values)))[:, 1], values[:, 1])


def test_denoise_beats_pca_on_nonlinear_manifold():
    rng = np.random.default_rng(0)
    signal = np.exp(-np.square(np.linspace(0, 1, 24) - rng.random((600, 1))) / 0.02)
    noisy = signal + 0.15 * rng.normal(size=signal.shape)
    pca = PCA(2).fit(noisy)
    pca_denoised = pca.inverse_transform(pca.transform(noisy))
    denoised = Embedder(2, epochs=60).fit(noisy).denoise(noisy)
    assert np.std(denoised - signal) < 0.5 * min(np.std(noisy - signal), np.std(pca_denoised - signal))


def test_held_out_rows_affect_neither_scaling_nor_training(patients):
    table = patients.drop(columns=["ward", *TARGETS])
    model = Embedder(2, epochs=3).fit(table)
    perturbed_table = table.copy()
    perturbed_table.loc[model.held_out_, "marker"] *= 100
    perturbed_model = Embedder(2, epochs=3).fit(perturbed_table)
    assert len(model.held_out_) == 40
    np.testing.assert_array_equal(model.transform(table), perturbed_model.transform(table))
    assert perturbed_model.reconstruction_.residual_squares.sum() > model.reconstruction_.residual_squares.sum()


def test_rows_of_one_patient_are_held_out_together(patients):
    visits = patients.assign(patient_id=np.arange(400) % 8)
    held_out_mask = visits.index.isin(Embedder(2, epochs=1, validation_fraction=0.01).fit(visits).held_out_)
    assert held_out_mask.sum() == 50
    assert set(visits.patient_id[held_out_mask]).isdisjoint(visits.patient_id[~held_out_mask])


def test_reconstruction_error_equals_one_minus_variance_weighted_r2():
    X = np.random.default_rng(0).random((300, 5))
    model = Embedder(2, epochs=10).fit(X)
    held_out = X[model.held_out_]
    scale = model.table_encoder_.scale.numpy()
    r2 = r2_score(held_out / scale, model.denoise(held_out) / scale, multioutput="variance_weighted")
    assert model.reconstruction_.error == pytest.approx(1 - r2, abs=1e-4)


def test_loaded_embedder_gives_identical_embeddings_for_every_table_type(embedder, patients, tmp_path):
    embedder.save(tmp_path / "m.tabmend")
    loaded = tabmend.load(tmp_path / "m.tabmend")
    embeddings = embedder.transform(patients)
    reformatted = patients[patients.columns[::-1]].assign(ward=patients.ward.str.upper()).rename(columns=str.title)
    for table in (patients, reformatted, pl.from_pandas(patients)):
        np.testing.assert_array_equal(loaded.transform(table), embeddings)
    np.testing.assert_allclose(loaded.transform(patients.head(1)), embeddings[:1], atol=1e-5)
    pd.testing.assert_frame_equal(loaded.inverse_transform(embeddings), embedder.inverse_transform(embeddings))


def test_unseen_levels_and_extreme_values_give_finite_embeddings(embedder, patients):
    assert np.isfinite(embedder.transform(patients.assign(ward="new", marker=1e300, fever=np.nan))).all()


def test_random_state_determines_result_and_global_state_is_unchanged(patients):
    def compute_embeddings(seed):
        return Embedder(epochs=1, random_state=seed).fit_transform(patients)

    torch_state = torch.get_rng_state()
    embeddings = compute_embeddings(0)
    np.testing.assert_array_equal(embeddings, compute_embeddings(0))
    assert not np.allclose(embeddings, compute_embeddings(1))
    assert torch.equal(torch_state, torch.get_rng_state())


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"noise": "gaussian", "loss": "rmse", "hidden": (32, 16), "activation": ("tanh", "relu")},
        {"noise": "swap", "loss": "mae", "hidden": (32,), "batch_norm": True, "dropout": 0.1},
        {"noise": "masking", "loss": "cross-entropy", "hidden": (32,), "mixed_precision": True},
        {"loss": "mse", "hidden": (), "schedule": "constant"},
    ],
)
def test_training_converges_with_every_option(options, is_sparse):
    X = np.repeat(np.eye(3), 4, axis=1)[np.arange(128) % 3]
    model = Embedder(2, epochs=80, learning_rate=0.02, **options).fit(sparse.csr_array(X) if is_sparse else X)
    assert model.reconstruction_.error < 0.1


def test_long_table_gives_one_embedding_per_id(diagnoses):
    model = Embedder(3, long=("patient", "code"), epochs=40)
    embeddings = model.fit_transform(diagnoses)
    illness = diagnoses.drop_duplicates("patient").illness
    assert embeddings.shape == (150, 3)
    assert KNeighborsClassifier().fit(embeddings[:100], illness[:100]).score(embeddings[100:], illness[100:]) == 1
    assert sparse.issparse(model.inverse_transform(embeddings))


def test_embedder_works_in_pipeline(patients):
    model = clone(Embedder(2, epochs=5, ignore=TARGETS)).set_output(transform="pandas")
    pipeline = make_pipeline(model, KNeighborsClassifier()).fit(patients[:300], patients.sick[:300])
    assert list(pipeline[-1].feature_names_in_) == ["z1", "z2"]
    assert pipeline.score(patients[300:], patients.sick[300:]) > 0.7


@pytest.mark.parametrize(
    ("parameter", "value", "expected"),
    [
        ("dims", 0, "an integer of at least 1"),
        ("noise_level", 1.0, "in [0, 1)"),
        ("loss", "huber", "mse, rmse, mae, cross-entropy"),
        ("hidden", (8, 0), "positive integers"),
        ("activation", "swish", "relu"),
        ("epochs", float("nan"), "a positive number"),
        ("validation_fraction", 0.9, "in [0, 0.5]"),
        ("devices", 0, "an integer of at least 1"),
    ],
)
def test_invalid_parameter_raises_parameter_error(patients, parameter, value, expected):
    with pytest.raises(ParameterError) as error:
        Embedder(**{parameter: value}).fit(patients)
    assert error.value.parameter == parameter
    assert expected in error.value.expected


@pytest.mark.parametrize(
    ("options", "message"),
    [({"hidden": (10**5, 10**5)}, "weights"), ({"learning_rate": 1e12, "epochs": 5}, "diverged")],
)
def test_oversized_or_diverging_network_raises_error(patients, options, message):
    with pytest.raises(TabmendError, match=message):
        Embedder(**options).fit(patients)
