"""The baseline of the benchmarks of `tabmend check`: a cell is flagged if its robust z-score exceeds 3.5."""

import numpy as np
import pandas as pd


def flag_by_robust_z(numbers: pd.DataFrame) -> set[tuple[int, str]]:
    """Return (row index, column) of each flagged cell. A column whose MAD is 0 uses its mean absolute deviation."""
    deviations = (numbers - numbers.median()).abs()
    stds = (1.4826 * deviations.median()).where(deviations.median() > 0, 1.2533 * deviations.mean())
    locations = np.argwhere((deviations / stds > 3.5).to_numpy()).tolist()
    return {(row_index, numbers.columns[column_index]) for row_index, column_index in locations}
