"""The demo's data: simulated formulations with masked amounts, so that the true error can be computed."""

from pathlib import Path

import numpy as np
import pandas as pd

from tabmend.impute.simulate import INGREDIENTS, lost_by_sources, printed_formulations
from tabmend.stats.metrics import compute_r2, compute_rmse
from tabmend.tables.api import write_table


def write_incomplete_table(path: Path, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Write the table with some amounts masked, and return all true amounts and the mask."""
    table = printed_formulations(seed=seed)
    true_amounts = table[INGREDIENTS].to_numpy(float)
    missing_mask = lost_by_sources(true_amounts, table["study"], seed=seed)
    write_table(table.assign(**table[INGREDIENTS].mask(missing_mask)), path)
    return true_amounts, missing_mask


def score_against_true_values(
    imputed_table: pd.DataFrame, true_amounts: np.ndarray, missing_mask: np.ndarray
) -> dict[str, float]:
    y_true = true_amounts[missing_mask]
    y_pred = imputed_table[INGREDIENTS].to_numpy(float)[missing_mask]
    is_used = y_true > 0
    return {
        "r2": compute_r2(y_true, y_pred),
        "r2_used": compute_r2(y_true[is_used], y_pred[is_used]),
        "rmse_used": compute_rmse(y_true[is_used], y_pred[is_used]),
    }
