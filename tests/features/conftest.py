import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

from tabmend.predictors.base import TrainingBudget
from tabmend.supervised.regression import fitting


@pytest.fixture(autouse=True)
def single_thread():
    """These networks are too small to gain from threads, and the test workers share the cores."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.fixture
def set_regression_budgets(monkeypatch):
    """Return a function that replaces the training budgets of the folds and of the final regressor."""

    def set_budgets(fold_limits, full_limits):
        monkeypatch.setattr(fitting, "FOLD_BUDGET", TrainingBudget(**fold_limits, max_network_count=1))
        monkeypatch.setattr(fitting, "FULL_BUDGET", TrainingBudget(**full_limits, max_network_count=1))

    return set_budgets


@pytest.fixture(scope="session")
def simulate_patients():
    """Simulated records with two latent factors. `sick` depends on `marker` and `ward`, and `rare` on `age`."""

    def simulate_table(row_count=400, seed=0):
        rng = np.random.default_rng(seed)
        frailty, infection = rng.normal(size=(2, row_count))
        table = pd.DataFrame({"record_id": [f"R{index:05}" for index in range(row_count)]})
        table["age"] = np.round(60 + 12 * frailty).astype(int)
        table["pressure"] = (130 + 15 * frailty + rng.normal(size=row_count)).round(1)
        table["marker"] = np.exp(infection / 2).round(3)
        table["fever"] = (37.5 + infection + 0.1 * rng.normal(size=row_count)).round(1)
        table["ward"] = np.where(frailty > 0.5, "cardio", np.where(frailty < -0.5, "day", "None"))
        table.loc[rng.random(row_count) < 0.1, "pressure"] = np.nan
        sick_probability = expit(4 * infection + 2 * (table.ward == "cardio"))
        table["sick"] = np.where(rng.random(row_count) < sick_probability, "yes", "no")
        table["rare"] = (rng.random(row_count) < expit(2 * frailty - 4)).astype(int)
        return table

    return simulate_table


@pytest.fixture
def patients(simulate_patients):
    return simulate_patients()


@pytest.fixture
def diagnoses():
    """A simulated long table: each of 150 patients has 6 of the 10 codes of their illness."""
    rng = np.random.default_rng(0)
    rows = [
        (f"P{patient:03}", f"{'ABC'[patient % 3]}{code:02}", "ABC"[patient % 3])
        for patient in range(150)
        for code in rng.choice(10, 6, replace=False)
    ]
    return pd.DataFrame(rows, columns=["patient", "code", "illness"]).sample(frac=1, random_state=0)
