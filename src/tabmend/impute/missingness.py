"""Descriptive statistics of a table's missing values: counts, patterns, and dependence on other columns."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from tabmend.core.text import format_list
from tabmend.impute.columns.group_effects import sum_by_group
from tabmend.tables.kinds import CATEGORICAL_KINDS
from tabmend.tables.schema import Schema

_MAX_TESTED_COLUMNS = 40
_MAX_PREDICTOR_COLUMNS = 200
_MAX_LEVELS = 10
_MAX_REPORTED_PREDICTORS = 3
_FAMILY_WISE_ERROR_RATE = 0.05
_MIN_GROUPS_FOR_ROBUST_VARIANCE = 30


class _Condition(NamedTuple):
    column_name: str
    description: str
    indicator: np.ndarray  # for each row: 1, 0, or NaN if the column is missing


class _Association(NamedTuple):
    z_score: float
    description: str
    missing_rate: float  # in the rows that meet the condition
    other_missing_rate: float


def count_missing_by_column(missing_mask: pd.DataFrame) -> pd.DataFrame:
    """Return the count and the fraction of missing values in each incomplete column, in decreasing order."""
    counts = missing_mask.sum().sort_values(ascending=False, kind="stable")
    counts = counts[counts > 0]
    fractions = counts.to_numpy() / len(missing_mask)
    return pd.DataFrame({"column": counts.index, "missing values": counts.to_numpy(), "fraction": fractions})


def count_missingness_patterns(missing_mask: pd.DataFrame, max_pattern_count: int = 10) -> pd.DataFrame:
    """Return the most frequent sets of columns that are missing in one row, with their row counts."""
    mask = missing_mask.to_numpy(bool)
    pattern_codes, _ = pd.factorize(np.array([row.tobytes() for row in np.packbits(mask, axis=1)], dtype=object))
    _, first_rows, counts = np.unique(pattern_codes, return_index=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")[:max_pattern_count]
    patterns = [format_list(missing_mask.columns[mask[row_index]], 12) or "none" for row_index in first_rows[order]]
    return pd.DataFrame({"missing columns": patterns, "rows": counts[order], "fraction": counts[order] / len(mask)})


def find_missingness_predictors(
    frame: pd.DataFrame, schema: Schema, missing_mask: pd.DataFrame, groups: np.ndarray
) -> pd.DataFrame:
    """Return, for each incomplete column, the conditions on other columns that its missingness depends on.

    Each condition gets a two-sided score test with a Bonferroni correction. A column's strongest condition is reported.
    """
    conditions = list(_iter_conditions(frame, Schema(schema.modeled_columns[:_MAX_PREDICTOR_COLUMNS])))
    tested_names = count_missing_by_column(missing_mask)["column"][:_MAX_TESTED_COLUMNS]
    critical_z_score = -special.ndtri(_FAMILY_WISE_ERROR_RATE / 2 / max(len(conditions) * len(tested_names), 1))
    records = []
    for name in tested_names:
        is_missing = missing_mask[name].to_numpy(float)
        strongest_by_column: dict[str, _Association] = {}
        for column_name, description, indicator in conditions:
            if column_name == name:
                continue
            is_observed = ~np.isnan(indicator)
            z_score = _compute_score_statistic(is_missing[is_observed], indicator[is_observed], groups[is_observed])
            strongest = strongest_by_column.get(column_name)
            if z_score > (critical_z_score if strongest is None else strongest.z_score):
                strongest_by_column[column_name] = _Association(
                    z_score, description, is_missing[indicator == 1].mean(), is_missing[indicator == 0].mean()
                )
        for association in sorted(strongest_by_column.values(), reverse=True)[:_MAX_REPORTED_PREDICTORS]:
            records.append((name, association.description, association.missing_rate, association.other_missing_rate))
    return pd.DataFrame(
        records, columns=["column", "condition", "fraction missing if true", "fraction missing if false"]
    )


def _iter_conditions(frame: pd.DataFrame, schema: Schema) -> Iterator[_Condition]:
    """Yield a condition for each level of a categorical column, and for each quartile of any other."""
    names = schema.match_modeled_names(list(frame.columns))
    for name, column, values in zip(names, schema.columns, schema.encode(frame).T, strict=True):
        is_missing = np.isnan(values)
        if is_missing.all():
            continue
        masks_by_description = {}
        if column.kind in CATEGORICAL_KINDS:
            for code, level in enumerate(column.levels[:_MAX_LEVELS]):
                masks_by_description[f"{name} is {level}"] = values == code
        else:
            quartiles = np.unique(np.nanquantile(values, [0.25, 0.5, 0.75], method="lower"))
            for quartile, decoded in zip(quartiles, column.decode(quartiles), strict=True):
                text = f"{decoded:.6g}" if isinstance(decoded, float) else decoded
                masks_by_description[f"{name} is above {text}"] = values > quartile
        for description, row_mask in masks_by_description.items():
            yield _Condition(name, description, np.where(is_missing, np.nan, row_mask))


def _compute_score_statistic(is_missing: np.ndarray, indicator: np.ndarray, groups: np.ndarray) -> float:
    """Return the absolute covariance of two indicators in standard errors, or 0 if the sample is too small.

    With many `groups`, the variance is at least its cluster-robust estimate.
    """
    variance = len(is_missing) * is_missing.var() * indicator.var()
    if variance < 1:
        return 0.0
    products = (is_missing - is_missing.mean()) * (indicator - indicator.mean())
    if _MIN_GROUPS_FOR_ROBUST_VARIANCE <= len(np.unique(groups)) < len(groups):
        variance = max(variance, np.sum(sum_by_group(products, groups, groups.max() + 1) ** 2))
    return float(abs(products.sum()) / np.sqrt(variance))
