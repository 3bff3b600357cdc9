from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from tabmend import Imputer
from tabmend.impute.simulate import INGREDIENTS, printed_formulations


@dataclass
class ImputationCase:
    complete: pd.DataFrame
    incomplete: pd.DataFrame
    imputer: Imputer
    imputed: pd.DataFrame


def fit_case(complete, incomplete):
    imputer = Imputer().fit(incomplete)
    return ImputationCase(complete, incomplete, imputer, imputer.transform(incomplete))


@pytest.fixture(scope="session")
def formulations():
    complete = printed_formulations(400, seed=1)
    missing_mask = np.random.default_rng(1).random(complete[INGREDIENTS].shape) < 0.08
    return fit_case(complete, complete.assign(**complete[INGREDIENTS].mask(missing_mask)))


@pytest.fixture(scope="session")
def patients():
    """A simulated table in which every imputable column but `noise` depends on `age` or `ward`, or is constant."""
    rng = np.random.default_rng(0)
    row_count = 500
    age = rng.integers(20, 90, row_count)
    ward = rng.choice(["North", "South", "None"], row_count)
    complete = pd.DataFrame(
        {
            "patient_id": [f"P{index:03}" for index in range(row_count)],
            "age": pd.array(age, dtype="Int64"),
            "dose (mg, daily)": (age * 0.5 + rng.normal(0, 1, row_count)).astype(np.float32),
            "ward": pd.Categorical(ward),
            "floor": pd.Series(ward).map({"North": 1.5, "South": 4.5, "None": 9.5}) + rng.normal(0, 0.2, row_count),
            "retired": pd.array(age > 62, dtype="boolean"),
            "born": pd.Timestamp("2026-01-01") - pd.to_timedelta(age * 365, unit="D"),
            "noise": rng.normal(size=row_count),
            "site": 7.25,
            "unmeasured": np.nan,
            "note": [f"seen on visit {index}" for index in range(row_count)],
        }
    ).set_axis(np.arange(row_count) * 2 + 5)
    return fit_case(complete, complete.mask(rng.random(complete.shape) < 0.12))
