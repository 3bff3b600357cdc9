"""Pooling the analyses of multiple imputations by Rubin's rules."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from tabmend.core.errors import ParameterError, TabmendError
from tabmend.core.text import format_list


def pool(estimates: Any, variances: Any, df: float = np.inf, level: float = 0.95) -> pd.DataFrame:
    """Combine the estimates from several imputed tables, with standard errors that include the imputation variance.

    Parameters
    ----------
    estimates, variances
        One entry for each imputed table: a number, or a row of numbers. Rows are matched by name if both have names.
        The variances are squared standard errors.
    df
        The degrees of freedom of the analysis on complete data, such as n - 2 for a simple regression. The pooled
        degrees of freedom are Barnard and Rubin's.
    level
        The confidence level of the intervals.

    Returns
    -------
    pandas.DataFrame
        One row for each quantity, with `estimate`, `std_error`, `df`, the confidence interval `low` to `high`,
        `p_value`, and `variance_from_gaps`: the fraction of the total variance that the missing values cause.

    Examples
    --------
    >>> pool([1.0, 1.2, 0.8], [0.04, 0.04, 0.04]).round(3).loc[0, ["estimate", "std_error", "df"]].tolist()
    [1.0, 0.306, 6.125]
    """
    estimate_table = pd.DataFrame(estimates)
    values = estimate_table.to_numpy(float)
    within_variances = _align_variances(pd.DataFrame(variances), estimate_table.columns).to_numpy(float)
    _validate_inputs(values, within_variances, df, level)

    draw_count = len(values)
    estimate = values.mean(axis=0)
    imputation_variance = (1 + 1 / draw_count) * values.var(axis=0, ddof=1)
    total_variance = within_variances.mean(axis=0) + imputation_variance
    std_error = np.sqrt(total_variance)
    with np.errstate(divide="ignore", invalid="ignore"):
        missing_fraction = np.where(total_variance > 0, imputation_variance / total_variance, 0)
        observed_df = df * (df + 1) / (df + 3) * (1 - missing_fraction) if np.isfinite(df) else np.inf
        pooled_df = 1 / (missing_fraction**2 / (draw_count - 1) + 1 / observed_df)
        p_value = 2 * special.stdtr(pooled_df, -np.abs(estimate) / std_error)
    half_width = special.stdtrit(pooled_df, (1 + level) / 2) * std_error
    results = {
        "estimate": estimate,
        "std_error": std_error,
        "df": pooled_df,
        "low": estimate - half_width,
        "high": estimate + half_width,
        "p_value": p_value,
        "variance_from_gaps": missing_fraction,
    }
    return pd.DataFrame(results, index=estimate_table.columns)


def _align_variances(variances: pd.DataFrame, names: pd.Index) -> pd.DataFrame:
    """Return `variances` in the order of the estimates' `names`, if both have names for several quantities."""
    if isinstance(names, pd.RangeIndex) or isinstance(variances.columns, pd.RangeIndex) or len(names) <= 1:
        return variances
    if set(names) != set(variances.columns):
        raise TabmendError(
            f"variances must have the same names as estimates ({format_list(names)}); "
            f"got {format_list(variances.columns)}."
        )
    return variances[names]


def _validate_inputs(estimates: np.ndarray, variances: np.ndarray, df: float, level: float) -> None:
    if len(estimates) < 2:
        raise ParameterError("estimates", len(estimates), "given for at least two imputed tables")
    if variances.shape != estimates.shape:
        raise ParameterError("variances", variances.shape, f"of the same shape as estimates, {estimates.shape}")
    if not np.isfinite(estimates).all():
        raise ParameterError("estimates", estimates[~np.isfinite(estimates)][0], "finite")
    if not (variances >= 0).all():
        raise ParameterError("variances", variances.min(), "at least 0")
    if not df > 0:
        raise ParameterError("df", df, "positive")
    if not 0 < level < 1:
        raise ParameterError("level", level, "in (0, 1)")
