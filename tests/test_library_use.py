"""The library inside a host program: it accepts NumPy arguments, and leaves the state of the process unchanged."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import tabmend
from tabmend.core.extras import import_optional
from tabmend.impute.simulate import printed_formulations
from tabmend.nn.training import _AdamW
from tabmend.tables.schema import Schema

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(30, 3)), columns=list("abc")).mask(RNG.random((30, 3)) < 0.1)


def run_python(code, **environment):
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment)
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.parametrize("create_seed", [np.int64, np.random.RandomState])
def test_estimators_accept_numpy_integers_and_generators(tmp_path, create_seed):
    numpy_integer = np.int32(1)
    for model in (
        tabmend.Imputer(),
        tabmend.Embedder(dims=numpy_integer, epochs=numpy_integer),
        tabmend.StackedClassifier(members=numpy_integer, epochs=numpy_integer),
    ):
        model.set_params(random_state=create_seed(5), n_jobs=numpy_integer).fit(TABLE, np.arange(30) % 2).save(
            tmp_path / "m"
        )
        np.testing.assert_allclose(tabmend.load(tmp_path / "m").transform(TABLE), model.transform(TABLE), atol=1e-6)
    assert tabmend.AnomalyDetector(random_state=create_seed(5)).fit_predict(TABLE).shape == (30,)
    assert (
        len(list(tabmend.SimilarityKFold(np.int64(2), random_state=create_seed(5), threshold=0.99).split(TABLE))) == 2
    )


def test_transform_does_not_train_and_pickle_contains_no_data_frame(monkeypatch):
    table = printed_formulations(40)
    imputer = tabmend.Imputer().fit(table)
    monkeypatch.setattr(_AdamW, "step", None)
    table.loc[0, "Printing temperature"] = np.nan
    assert imputer.transform(table)["Printing temperature"].notna().all()
    assert b"DataFrame" not in pickle.dumps(imputer)


def test_baseline_methods_respect_bounds():
    imputed = tabmend.Imputer("zero", bounds={"a": (1, None)}).fit_transform(TABLE + 10)
    assert set(imputed["a"][TABLE["a"].isna()]) == {1}
    assert set(imputed["b"][TABLE["b"].isna()]) == {0}


def test_pool_matches_variances_by_name():
    pooled = tabmend.pool([pd.Series({"slope": 2.0, "intercept": 1.0})] * 3, [{"intercept": 9.0, "slope": 0.25}] * 3)
    assert pooled["std_error"].to_dict() == {"slope": 0.5, "intercept": 3.0}


def test_measured_index_is_imputed_and_incomplete_id_warns():
    numbers = np.where(np.arange(30) == 3, np.nan, RNG.permutation(30) + 40)
    assert tabmend.Imputer("mean").fit_transform(TABLE.assign(**{"glycemic index": numbers})).notna().all(axis=None)
    with pytest.warns(UserWarning, match='not imputed: "batch number"'):
        tabmend.Imputer("mean").fit_transform(TABLE.assign(**{"batch number": numbers}))


@pytest.mark.parametrize(
    ("values", "level_count"),
    [("AA Aa aa unknown", 4), ("Co CO Fe", 3), ("No NO no maybe", 2), ("M m F f", 2), ("PVA pva HPMC", 2)],
)
def test_levels_differ_by_letter_case_only_where_it_is_significant(values, level_count):
    assert len(Schema.infer(pd.DataFrame({"x": values.split() * 5})).columns[0].levels) == level_count


def test_describe_contents_lists_columns_with_stored_names():
    imputer = tabmend.Imputer("mean").fit(TABLE.assign(doctor=["Lee", "Rao"] * 15))
    assert 'every level of "doctor"' in imputer.describe_contents()


def test_fitting_on_the_cpu_does_not_reseed_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "manual_seed_all", None)
    assert tabmend.Embedder(epochs=1).fit_transform(TABLE).shape == (30, 1)


HOST_PROGRAM = """
import numpy, scipy.optimize, sklearn.ensemble, threadpoolctl, torch, tempfile, tabmend
def get_thread_counts():
    pools = threadpoolctl.threadpool_info()
    return torch.get_num_threads(), sorted((pool["filepath"], pool["num_threads"]) for pool in pools)
initial_counts = get_thread_counts()
table = numpy.random.default_rng(0).random((30, 3))
table[0, 0] = numpy.nan
tabmend.Imputer(n_jobs=1).fit_transform(table)
tabmend.Imputer().fit_transform(table)
tabmend.Embedder(n_jobs=1, epochs=1).fit_transform(table)
grid = tabmend.study.Grid([0.2], [1, 2], [0.01], [4], [2], baselines=["imputer"])
tabmend.study.run_study(table, tempfile.mkdtemp(), grid, parts=["dae", "baselines"])
assert get_thread_counts() == initial_counts, (initial_counts, get_thread_counts())
"""


def test_thread_pool_sizes_are_restored(tmp_path):
    run_python(HOST_PROGRAM, OMP_NUM_THREADS="2", OPENBLAS_NUM_THREADS="2", TMPDIR=str(tmp_path))


def test_kernels_run_without_a_writable_cache():
    code = "import numpy, tabmend; print(tabmend.Imputer('knn').fit_transform([[1, 2], [1, numpy.nan]])[1, 1])"
    # This locator serves notebooks only, so it finds no cache directory for a module.
    assert run_python(code, NUMBA_CACHE_LOCATOR_CLASSES="IPythonCacheLocator") == "2.0\n"


def test_distributed_training_works_in_a_directory_with_a_space(tmp_path, monkeypatch):
    (tmp_path / "my files").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "my files"))
    assert tabmend.Embedder(epochs=1, devices=2, device="cpu").fit_transform(TABLE).shape == (30, 1)


def test_weight_limit_includes_the_decoder():
    with pytest.raises(tabmend.TabmendError, match="weights"):
        tabmend.Embedder(hidden=[12_000, 12_000]).fit(TABLE)


def test_import_optional_distinguishes_broken_from_absent_modules(tmp_path, monkeypatch):
    (tmp_path / "broken_extra.py").write_text("import absent_library")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(tabmend.TabmendError, match="absent_library"):
        import_optional("broken_extra", "cluster", "scheduler")
    with pytest.raises(tabmend.TabmendError, match="pip install"):
        import_optional("absent_library", "cluster", "scheduler")
