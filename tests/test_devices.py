"""Each estimator stays accurate in bfloat16, on a CPU and on a GPU. The tables are simulated."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import r2_score

import tabmend
from tabmend.impute.simulate import INGREDIENTS, printed_formulations
from tabmend.nn import training

RNG = np.random.default_rng(0)
LATENT_FACTOR = RNG.normal(size=240)
RECORDS = pd.DataFrame(LATENT_FACTOR[:, None] + RNG.normal(0, 0.2, (240, 4))).add_prefix("x")
NEEDS_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
def device(request, monkeypatch):
    """Force bfloat16, which a CPU without native support emulates."""
    monkeypatch.setattr(training, "supports_bfloat16", lambda device: True)
    return request.param


def test_imputer_recovers_ordinary_columns(device):
    original = RECORDS.assign(sign=np.where(LATENT_FACTOR > 0, "up", "down"))
    missing_mask = np.arange(240) % 6 == 0
    incomplete = original.assign(x0=original.x0.mask(missing_mask), sign=original.sign.mask(missing_mask))
    imputed = tabmend.Imputer(device=device).fit_transform(incomplete)
    assert r2_score(original.x0[missing_mask], imputed.x0[missing_mask]) > 0.85
    assert (imputed.sign == original.sign)[missing_mask].mean() > 0.8


def test_imputer_recovers_formulations(device):
    original = printed_formulations(300)[INGREDIENTS]
    missing_mask = (original > 0) & (np.arange(300) % 15 == 0)[:, None] & (original.cumsum(axis=1) > 40)
    imputed = tabmend.Imputer(device=device).fit_transform(original.mask(missing_mask))
    assert r2_score(original.to_numpy()[missing_mask], imputed.to_numpy()[missing_mask]) > 0.7


def test_anomaly_detector_ranks_the_outlier_first(device):
    table = RECORDS.copy()
    table.loc[5] = [2, -2, 2, -2]
    assert tabmend.AnomalyDetector(device=device).fit_inspect(table).scores.argmax() == 5


def test_embedder_reconstructs_a_rank_one_table(device):
    model = tabmend.Embedder(1, epochs=40, mixed_precision=True, device=device).fit(RECORDS)
    assert model.reconstruction_.error < 0.2


@pytest.mark.parametrize(
    ("estimator", "target"), [(tabmend.StackedClassifier, LATENT_FACTOR > 0), (tabmend.StackedRegressor, LATENT_FACTOR)]
)
def test_stacked_models_predict_held_out_rows(device, estimator, target):
    model = estimator(hidden=[16], epochs=20, members=1, mixed_precision=True, device=device)
    assert model.fit(RECORDS[:160], target[:160]).score(RECORDS[160:], target[160:]) > 0.85
