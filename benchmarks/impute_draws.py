"""Pooled analyses of draws in samples of a real cohort, compared with R's mice. Needs `Rscript` and mice."""

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import DATA_DIRECTORY, print_table, run_benchmarks
from scipy.special import expit

from tabmend import Imputer, pool

SAMPLE_COUNT = 40
ROW_COUNT = 500
DRAW_COUNT = 20
COLUMNS = ["Male", "Age", "CigsPerDay", "PrevalentHyp", "SysBP", "BMI", "Glucose", "TenYearCHD"]
# Each quantity is the slope of the first predictor in a linear regression, or a mean if there is none.
QUANTITIES = {
    "pressure on BMI": ("SysBP", ["BMI", "Age", "Male"]),
    "pressure on age": ("SysBP", ["Age", "BMI", "Male"]),
    "pressure on hypertension": ("SysBP", ["PrevalentHyp", "Age"]),
    "disease on cigarettes": ("TenYearCHD", ["CigsPerDay", "Age", "Male"]),
    "cigarettes on sex": ("CigsPerDay", ["Male", "Age"]),
    "mean glucose": ("Glucose", []),
    "fraction of smokers": ("Smoker", []),
    "fraction with hypertension": ("PrevalentHyp", []),
}
PREDICTOR_BY_MASKED_COLUMN = {
    "BMI": "SysBP",
    "PrevalentHyp": "Age",
    "Glucose": "Age",
    "CigsPerDay": "TenYearCHD",
    "Male": "SysBP",
}
MICE_SCRIPT = f"""
suppressMessages(library(mice))
for (path in commandArgs(TRUE)) {{
  table <- read.csv(path)
  table[c("Male", "PrevalentHyp")] <- lapply(table[c("Male", "PrevalentHyp")], factor)
  write.csv(complete(mice(table, m = {DRAW_COUNT}, seed = 1, printFlag = FALSE), "long"), path, row.names = FALSE)
}}
"""


class Analysis(NamedTuple):
    """One entry for each of QUANTITIES."""

    estimates: np.ndarray
    variances: np.ndarray


def analyze_table(table: pd.DataFrame) -> Analysis:
    """Return the least-squares estimates, with their sandwich variances."""
    table = table.astype(float).assign(Smoker=(table["CigsPerDay"] > 0).astype(float), intercept=1.0)
    estimates = []
    variances = []
    for outcome, predictors in QUANTITIES.values():
        design = table[[*predictors, "intercept"]].to_numpy()
        pseudoinverse = np.linalg.pinv(design)
        coefficients = pseudoinverse @ table[outcome]
        residuals = table[outcome] - design @ coefficients
        estimates.append(coefficients[0])
        variances.append(np.sum((pseudoinverse[0] * residuals) ** 2))
    return Analysis(np.array(estimates), np.array(variances))


def pool_draws(draws: list[pd.DataFrame]) -> pd.DataFrame:
    analyses = [analyze_table(draw) for draw in draws]
    estimates = np.array([analysis.estimates for analysis in analyses])
    variances = np.array([analysis.variances for analysis in analyses])
    return pool(estimates, variances, df=ROW_COUNT - 4)


def mask_cells(complete: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Mask about a quarter of five columns, each with a probability that is logistic in another column."""
    z_scores = (complete - complete.mean()) / complete.std()
    incomplete = complete.copy()
    for name, predictor in PREDICTOR_BY_MASKED_COLUMN.items():
        probabilities = expit(0.8 * z_scores[predictor] - 1.2)
        incomplete[name] = complete[name].mask(rng.random(len(complete)) < probabilities)
    return incomplete


def draw_with_mice(tables: list[pd.DataFrame]) -> list[list[pd.DataFrame]]:
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.csv") for index in range(len(tables))]
        for table, path in zip(tables, paths, strict=True):
            table.to_csv(path, index=False)
        script_path = Path(directory, "draw.R")
        script_path.write_text(MICE_SCRIPT)
        subprocess.run(["Rscript", script_path, *paths], check=True)
        return [[draw[COLUMNS] for _, draw in pd.read_csv(path).groupby(".imp")] for path in paths]


def benchmark_cohort() -> None:
    """Coverage is of the whole cohort's values. Bias and RMSE are relative to each sample's values before masking."""
    rng = np.random.default_rng(2027)
    cohort = pd.read_csv(DATA_DIRECTORY / "clinical" / "framingham.csv.gz")[COLUMNS].dropna()
    true_values = analyze_table(cohort).estimates
    samples = [cohort.sample(ROW_COUNT, replace=True, random_state=rng, ignore_index=True) for _ in range(SAMPLE_COUNT)]
    complete_estimates = np.array([analyze_table(sample).estimates for sample in samples])
    masked_samples = [mask_cells(sample, rng) for sample in samples]
    draws_by_method = {
        "mice": draw_with_mice(masked_samples),
        "tabmend": [Imputer().fit(sample).draws(sample, DRAW_COUNT) for sample in masked_samples],
    }
    records = []
    rmse_by_method = {}
    for method, sample_draws in draws_by_method.items():
        results = [pool_draws(draws) for draws in sample_draws]
        pooled = {name: np.array([result[name] for result in results]) for name in results[0]}
        coverage = ((pooled["low"] <= true_values) & (true_values <= pooled["high"])).mean(axis=0)
        errors = pooled["estimate"] - complete_estimates
        rmse_by_method[method] = np.sqrt(np.mean(errors**2, axis=0))
        statistics = {
            "lowest 95% coverage": coverage.min(),
            "mean coverage": coverage.mean(),
            "largest bias, in standard errors": np.abs(errors.mean(axis=0) / pooled["std_error"].mean(axis=0)).max(),
            "RMSE ÷ mice's": np.exp(np.log(rmse_by_method[method] / rmse_by_method["mice"]).mean()),
        }
        records.append({"method": method, **{name: round(value, 2) for name, value in statistics.items()}})
    print_table(records)


if __name__ == "__main__":
    run_benchmarks(benchmark_cohort)
