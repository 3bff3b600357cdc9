"""The imputation methods that have no hyperparameter grid."""

import warnings

import numpy as np
import pandas as pd
lazy from sklearn.ensemble import ExtraTreesRegressor
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.impute import IterativeImputer

from tabmend.core.jobs import resolve_job_count
from tabmend.study.grid import check_axis_value
from tabmend.study.protocol import Case
lazy from tabmend.impute.imputer import Imputer

_MISSFOREST_TREE_COUNT = 100
_MISSFOREST_ITERATION_COUNT = 3


def baseline_impute(case: Case, method: str = "zero", device: str = "auto", n_jobs: int | None = None) -> np.ndarray:
    """Return a baseline's predictions for the masked cells, in row-major order and in the table's units.

    Parameters
    ----------
    case
        The result of `hide_cells`.
    method
        "zero", "mean", "median", "imputer" (the default `Imputer`) or "missforest".
    device, n_jobs
        The device of the `Imputer`, and the number of cores.
    """
    check_axis_value("baselines", method, parameter="method")
    # A column without any observed value counts as an unused ingredient.
    amounts = np.where(np.isnan(case.gappy).all(axis=0), 0, case.gappy)
    if method == "imputer":
        imputed = _run_default_imputer(amounts, case, device, n_jobs)
    elif method == "missforest":
        imputed = _run_missforest(amounts, case.seed, n_jobs)
    elif method == "zero":
        # The original imputes a scaled zero, which is the column's minimum.
        imputed = case.scaling.low if case.procedure.protocol == "paper" else np.zeros(1)
    elif method == "mean":
        imputed = np.nanmean(amounts, axis=0)
    else:
        imputed = np.nanmedian(amounts, axis=0)
    return np.broadcast_to(imputed, amounts.shape)[case.hidden]


def _run_default_imputer(amounts: np.ndarray, case: Case, device: str, n_jobs: int | None) -> np.ndarray:
    column_names = [f"x{index}" for index in range(amounts.shape[1])]
    frame = pd.DataFrame(amounts, columns=column_names)
    total = "none" if case.total is None else case.total
    if isinstance(total, np.ndarray):
        frame = frame.assign(total=total)
        total = "total"
    imputer = Imputer(columns=column_names, total=total, random_state=case.seed, device=device, n_jobs=n_jobs)
    return imputer.fit_transform(frame)[column_names].to_numpy(float)


def _run_missforest(amounts: np.ndarray, seed: int, n_jobs: int | None) -> np.ndarray:
    forest = ExtraTreesRegressor(_MISSFOREST_TREE_COUNT, random_state=seed, n_jobs=resolve_job_count(n_jobs))
    imputer = IterativeImputer(forest, max_iter=_MISSFOREST_ITERATION_COUNT, skip_complete=True, random_state=seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # stopping at max_iter is intended
        return imputer.fit_transform(amounts)
