"""False positives and false negatives of ingredient block detection.

python benchmarks/layout_blocks.py [false_blocks] [missed_blocks]
"""

from collections import Counter
from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd
from common import DATA_DIRECTORY, load_ingredients, print_table, run_benchmarks
from numpy.random import Generator

from tabmend.tables.layouts.detection import detect_layout

TABLES_PER_CASE = 30
MEASUREMENT_TABLES = [
    "tables/ionosphere",
    "tables/spambase",
    "tables/letter",
    "anomaly/arrhythmia",
    "anomaly/satimage-2",
]
FORMULATION_TABLES = ["tablets", "matrix_tablets", "surfactants", "glasses_small", "alloys"]


@cache
def load_measurements(name: str) -> pd.DataFrame:
    return pd.read_csv(DATA_DIRECTORY / f"{name}.csv").select_dtypes("number")


@cache
def load_formulations(name: str) -> pd.DataFrame:
    return load_ingredients(name)


def sample_measurements(rng: Generator, shape: tuple[int, int]) -> np.ndarray:
    """Return random rows and columns of a real table without formulations, each column in a random unit."""
    row_count, max_column_count = shape
    values = load_measurements(rng.choice(MEASUREMENT_TABLES)).to_numpy(float)
    values = values[rng.choice(len(values), row_count, replace=row_count > len(values))]
    values = values[:, rng.permutation(values.shape[1])[:max_column_count]]
    return values * 10.0 ** rng.integers(-1, 2, values.shape[1])


def sample_formulations(rng: Generator, row_count: int, prefix: str) -> pd.DataFrame:
    """Return random rows of a real formulation table, with the ingredients that they use."""
    table = load_formulations(rng.choice(FORMULATION_TABLES))
    table = table.iloc[rng.permutation(len(table))[:row_count]].reset_index(drop=True)
    return table.loc[:, (table > 0).any()].add_prefix(prefix)


def detect_blocks_after_masking(table: pd.DataFrame, rng: Generator) -> list[set[str]]:
    """Mask 0%, 2% or 10% of the cells, and return the columns of each detected block."""
    layout = detect_layout(table.mask(rng.random(table.shape) < rng.choice([0, 0.02, 0.1])))
    return [set(block.amount_columns) for block in layout.block_layouts] if layout else []


NEGATIVE_SAMPLERS: dict[str, Callable[[Generator, tuple[int, int]], np.ndarray]] = {
    "real measurements": sample_measurements,
    "simulated log intensities": lambda rng, shape: rng.normal(
        rng.normal(25, 2, shape[1]), rng.uniform(0.05, 0.5), shape
    ),
    "simulated concentrations": lambda rng, shape: rng.lognormal(rng.normal(1, 1.5, shape[1]), 0.3, shape).round(1),
    "simulated ratings": lambda rng, shape: rng.integers(1, 6, shape),
    "simulated sparse counts": lambda rng, shape: rng.poisson(rng.lognormal(-1, 1.5, shape[1]), shape),
    "simulated absorbances": lambda rng, shape: rng.random(shape[1]) * rng.normal(0.2, 0.002, shape),
}


def benchmark_false_blocks() -> None:
    """Tables without formulations, of 6 to 200 rows, in which a block is detected."""
    results = []
    for case, sample_values in NEGATIVE_SAMPLERS.items():
        result: dict[str, object] = {"table": case}
        for column_count in (10, 500):
            false_positive_count = 0
            for seed in range(TABLES_PER_CASE):
                rng = np.random.default_rng([1, column_count, seed])
                shape = rng.choice([6, 15, 60, 200]), column_count
                table = pd.DataFrame(sample_values(rng, shape)).add_prefix("x")
                false_positive_count += bool(detect_blocks_after_masking(table, rng))
            result[f"up to {column_count} columns"] = f"{false_positive_count} of {TABLES_PER_CASE}"
        results.append(result)
    print_table(results)


def create_positive_table(case: str, rng: Generator) -> tuple[pd.DataFrame, list[pd.DataFrame]]:
    """Return a table of formulations and measurements, and its true blocks."""
    row_count = int(rng.choice([8, 30, 120]))
    prefixes = ["a ", "b "] if case == "two blocks" else ["a "]
    blocks = [sample_formulations(rng, row_count, prefix) for prefix in prefixes]
    shape = row_count, 200 if case == "after many columns" else 6
    measurements = pd.DataFrame(sample_measurements(rng, shape)).add_prefix("x")
    table = pd.concat([measurements.iloc[:, 4:], *blocks, measurements.iloc[:, 2:4]], axis=1).copy()
    if case == "two columns inside":
        for name in measurements.columns[:2]:
            table.insert(rng.integers(3, 2 + blocks[0].shape[1]), name, measurements[name])
    return table, blocks


def classify_detection(true_columns: set[str], detected_blocks: list[set[str]], column_sums: pd.Series) -> str:
    true_mass = column_sums[list(true_columns)].sum()
    if any(column_sums[list(columns ^ true_columns)].sum() / true_mass < 0.01 for columns in detected_blocks):
        return "right"
    return "wrong columns" if any(columns & true_columns for columns in detected_blocks) else "missed"


def benchmark_missed_blocks() -> None:
    """Real formulations, of 8 to 120 rows, among real measurements. Right: under 1% of their mass is misassigned."""
    results = []
    for case in ("one block", "after many columns", "two columns inside", "two blocks"):
        outcomes = Counter[str]()
        for seed in range(TABLES_PER_CASE):
            rng = np.random.default_rng([2, seed])
            table, true_blocks = create_positive_table(case, rng)
            detected_blocks = detect_blocks_after_masking(table, rng)
            outcomes.update(classify_detection(set(block), detected_blocks, table.abs().sum()) for block in true_blocks)
        results.append({"table": case} | {name: outcomes[name] for name in ("right", "wrong columns", "missed")})
    print_table(results)


if __name__ == "__main__":
    run_benchmarks(benchmark_false_blocks, benchmark_missed_blocks)
