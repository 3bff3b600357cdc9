"""Shared by the benchmarks: data loading, timed commands with peak memory, baselines, and Markdown tables."""

import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
lazy from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor, RandomForestRegressor
lazy from sklearn.exceptions import ConvergenceWarning
lazy from sklearn.impute import IterativeImputer

DATA_DIRECTORY = Path(os.environ.get("TABMEND_DATA", Path(__file__).parents[2] / "shared" / "data"))
PROPERTY_TABLES = ("glass_tg", "glass_index", "alloy_strength", "tablet_disintegration")

# A child process inherits its parent's peak memory, so a small launcher starts the measured program.
_LAUNCHER_PROGRAM = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


@dataclass(frozen=True)
class CommandMeasurement:
    seconds: float
    gigabytes: float  # the peak resident memory of the largest process
    output: str


def measure_command(*command: object) -> CommandMeasurement:
    """Run `command` to completion. Requires Linux or macOS."""
    arguments = [sys.executable, "-S", "-c", _LAUNCHER_PROGRAM, *map(str, command)]
    start_time = time.perf_counter()
    process = subprocess.run(arguments, stdout=subprocess.PIPE, text=True, check=True)
    seconds = time.perf_counter() - start_time
    output, _, peak_memory = process.stdout.rstrip().rpartition("\n")
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return CommandMeasurement(seconds, int(peak_memory) * bytes_per_unit / 1e9, output)


def run_tabmend(*arguments: object) -> CommandMeasurement:
    return measure_command(sys.executable, "-m", "tabmend", *arguments)


def load_ingredients(name: str) -> pd.DataFrame:
    """Return the formulation table `name` without its metadata columns."""
    metadata = ["id", "article", "formulation_id", "api", "tablet_weight_mg", "author", "year", "chemical_analysis"]
    path = next((DATA_DIRECTORY / "formulations").glob(f"{name}.csv*"))
    return pd.read_csv(path).drop(columns=metadata, errors="ignore")


def load_property_table(name: str) -> tuple[pd.DataFrame, str, np.ndarray]:
    """Return a formulation table, the column of its measured property, and each row's article index."""
    table = pd.read_csv(DATA_DIRECTORY / "properties" / f"{name}.csv.gz")
    return table, table.columns[-1], pd.factorize(table["article"])[0]


def mask_random_cells(table: pd.DataFrame, probability: float | np.ndarray, seed: int) -> pd.DataFrame:
    return table.mask(np.random.default_rng(seed).random(table.shape) < probability)


def create_missforest(max_iter: int) -> IterativeImputer:
    """Return scikit-learn's equivalent of MissForest: 100 extra trees per column, on all cores."""
    warnings.filterwarnings("ignore", category=ConvergenceWarning)
    forest = ExtraTreesRegressor(n_jobs=-1, random_state=0)
    return IterativeImputer(forest, max_iter=max_iter, random_state=0, keep_empty_features=True)


def predict_with_tree_ensembles(table: pd.DataFrame, target: str, test_mask: np.ndarray) -> dict[str, np.ndarray]:
    """Fit three tree ensembles to the rows outside `test_mask`, and return their predictions for the rows inside."""
    features = pd.get_dummies(table.drop(columns=["article", target]))
    estimators = {
        "random forest": RandomForestRegressor(max_features=1 / 3, n_jobs=-1, random_state=0),
        "extra trees": ExtraTreesRegressor(max_features=1 / 2, n_jobs=-1, random_state=0),
        "boosting": HistGradientBoostingRegressor(random_state=0),
    }
    return {
        name: estimator.fit(features[~test_mask], table[target][~test_mask]).predict(features[test_mask])
        for name, estimator in estimators.items()
    }


def print_table(rows: list[dict[str, object]]) -> None:
    """Print `rows` as a Markdown table, with four significant digits for floats."""

    def format_cell(value: object) -> str:
        return f"{value:.4g}" if isinstance(value, float) else str(value)

    column_names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [column_names, ["---"] * len(column_names)]
    lines += [[format_cell(row.get(name, "")) for name in column_names] for row in rows]
    print("\n".join(f"| {' | '.join(line)} |" for line in lines), end="\n\n", flush=True)


def run_benchmarks(*benchmarks: Callable[[], None]) -> None:
    """Run the `benchmarks` that the command line names, without the prefix "benchmark_"; by default all."""
    benchmark_by_name = {benchmark.__name__.removeprefix("benchmark_"): benchmark for benchmark in benchmarks}
    if unknown_names := set(sys.argv[1:]) - set(benchmark_by_name):
        sys.exit(f"Unknown benchmark: {', '.join(unknown_names)}. Choose from: {', '.join(benchmark_by_name)}.")
    for name in sys.argv[1:] or benchmark_by_name:
        print(f"{name}: {benchmark_by_name[name].__doc__}\n", flush=True)
        benchmark_by_name[name]()
