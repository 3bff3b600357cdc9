"""Flagged cells in ordinary columns: errors injected into real tables, false alarms on clean ones, and wide tables.

`wide` runs the whole command. The other parts run only the cell detectors, without the row scores.
"""

import resource
import tempfile
from collections import defaultdict
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import DATA_DIRECTORY, print_table, run_benchmarks, run_tabmend
from robust_z import flag_by_robust_z

from tabmend.check.cells.checker import CellChecker
from tabmend.check.detections import FlaggedCell
from tabmend.tables.kinds import ColumnKind
from tabmend.tables.schema import Schema

MAX_ROW_COUNT = 2000
ERRORS_PER_TYPE = 4

# Maps a row to its erroneous values by column, or to None if the error cannot occur in that row.
type Corruption = Callable[[pd.Series], dict[str, object] | None]


class InjectedError(NamedTuple):
    error_type: str
    column_names: list[str]


def multiply_cell(name: str, factor: float, decimals: int = 6) -> Corruption:
    return lambda row: {name: round(row[name] * factor, decimals)} if abs(row[name]) > 0 else None


def replace_cell(name: str, value: object, condition: Callable[[pd.Series], bool] = lambda row: True) -> Corruption:
    return lambda row: {name: value} if pd.notna(row[name]) and condition(row) else None


def swap_cells(left: str, right: str) -> Corruption:
    return lambda row: {left: row[right], right: row[left]} if abs(row[left] - row[right]) > 0 else None


GROUP_COLUMN_BY_TABLE = {"clinical/pbcseq.csv.gz": "id"}
# One corruption for each error type that is plausible in the table.
CORRUPTIONS_BY_TABLE = {
    "clinical/boys.csv": {
        "decimal": multiply_cell("wgt", 10),
        "unit": multiply_cell("hgt", 1 / 2.54, decimals=1),
        "swap": swap_cells("bmi", "hc"),
        "sentinel": replace_cell("age", 999),
        "code": replace_cell("reg", "soutth"),
    },
    "clinical/pbc.csv": {
        "decimal": multiply_cell("protime", 10),
        "unit": multiply_cell("chol", 1 / 38.67, decimals=1),
        "swap": swap_cells("albumin", "copper"),
        "sentinel": replace_cell("platelet", -99),
        "code": replace_cell("hepato", 2),
    },
    "clinical/pbcseq.csv.gz": {
        "decimal": multiply_cell("age", 0.1),
        "unit": multiply_cell("albumin", 10),
        "swap": swap_cells("platelet", "protime"),
        "sentinel": replace_cell("ast", -9),
        "code": replace_cell("stage", 7),
        "contradiction": replace_cell("sex", "m", lambda row: row["sex"] == "f"),
    },
    "clinical/myocardial_infarction.csv": {
        "decimal": multiply_cell("NA_BLOOD", 0.1),
        "swap": swap_cells("S_AD_ORIT", "D_AD_ORIT"),
        "sentinel": replace_cell("ROE", 999),
        "code": replace_cell("SEX", 2),
        "contradiction": replace_cell("DLIT_AG", 7, lambda row: row["GB"] == 0),
    },
    "tables/adult.csv": {
        "decimal": multiply_cell("hours_per_week", 10),
        "unit": multiply_cell("age", 12),
        "sentinel": replace_cell("fnlwgt", -1),
        "swap": swap_cells("capital_loss", "hours_per_week"),
        "code": replace_cell("sex", "U"),
        "contradiction": replace_cell("sex", "Female", lambda row: row["relationship"] == "Husband"),
    },
    "tables/concrete.csv": {
        "decimal": multiply_cell("water", 10),
        "swap": swap_cells("fine_aggregate", "age"),
        "sentinel": replace_cell("strength", -999),
    },
    "tables/california.csv": {
        "decimal": multiply_cell("AveRooms", 10),
        "swap": swap_cells("Latitude", "Longitude"),
        "sentinel": replace_cell("HouseAge", 999),
    },
}
# Each transforms a matrix of correlated standard normal values.
TRANSFORM_BY_DISTRIBUTION = {
    "normal": lambda normal, rng: 10 + 3 * normal,
    "log-normal": lambda normal, rng: np.exp(1.5 * normal),
    "t, 3 degrees": lambda normal, rng: normal / np.sqrt(rng.chisquare(3, normal.shape) / 3),
    "100 + 3 t": lambda normal, rng: 100 + 3 * normal / np.sqrt(rng.chisquare(3, normal.shape) / 3),
    "Cauchy": lambda normal, rng: normal / np.abs(rng.normal(size=normal.shape)),
    "counts": lambda normal, rng: rng.poisson(np.exp(normal + rng.uniform(-3, 5, normal.shape[1]))),
    "yes or no": lambda normal, rng: (normal > rng.uniform(0, 2, normal.shape[1])).astype(int),
}


def flag_cells(table: pd.DataFrame, group_column: str | None = None) -> list[FlaggedCell]:
    schema = Schema.infer(table, {group_column: ColumnKind.CATEGORY} if group_column else {})
    schema = Schema([column for column in schema.modeled_columns if table[column.name].nunique() > 1])
    checker = CellChecker.fit(table, schema, group_column, false_alarm_rate=0.01, rng=np.random.default_rng(0))
    return checker.flag_cells(table)


def count_flagged_rows(cells: list[FlaggedCell]) -> int:
    return len({cell.row_index for cell in cells})


def count_repaired_cells(cells: list[FlaggedCell]) -> int:
    return sum(cell.cause.is_repairable for cell in cells)


def inject_errors(
    clean: pd.DataFrame, corruptions: dict[str, Corruption], seed: int
) -> tuple[pd.DataFrame, dict[int, InjectedError]]:
    """Return the table with `ERRORS_PER_TYPE` errors of each type, in distinct rows, and the errors by row index."""
    table = clean.astype(dict.fromkeys(clean.select_dtypes("number"), float))
    errors = {}
    row_indices = iter(np.random.default_rng(seed).permutation(len(clean)).tolist())
    for error_type, corrupt_row in corruptions.items():
        candidates = ((index, values) for index in row_indices if (values := corrupt_row(clean.iloc[index])))
        for row_index, values in islice(candidates, ERRORS_PER_TYPE):
            table.loc[row_index, list(values)] = list(values.values())
            errors[row_index] = InjectedError(error_type, list(values))
    return table, errors


def is_correct_repair(cell: FlaggedCell, clean: pd.DataFrame, error_type: str) -> bool:
    """A sentinel must become missing, and any other error a value within 2% of the original."""
    relative_error = abs(cell.expected / clean.loc[cell.row_index, cell.column.name] - 1)
    return np.isnan(cell.expected) == (error_type == "sentinel") and not relative_error > 0.02


def benchmark_planted() -> None:
    """Four errors per type in up to 2,000 rows, three times. An error is found if any of its cells is flagged."""
    outcomes = []
    table_results = []
    for path, corruptions in CORRUPTIONS_BY_TABLE.items():
        clean = pd.read_csv(DATA_DIRECTORY / path, na_values="?", nrows=MAX_ROW_COUNT)
        samples = defaultdict(list)
        for seed in (21, 22, 23):
            table, errors = inject_errors(clean, corruptions, seed)
            cells = flag_cells(table, GROUP_COLUMN_BY_TABLE.get(path))
            flagged = {(cell.row_index, cell.column.name): cell for cell in cells}
            baseline_flags = flag_by_robust_z(table.select_dtypes("number"))
            error_locations = set()
            for row_index, error in errors.items():
                locations = {(row_index, name) for name in error.column_names}
                error_locations |= locations
                hits = [flagged[location] for location in locations & flagged.keys()]
                is_correct = [
                    is_correct_repair(hit, clean, error.error_type) for hit in hits if hit.cause.is_repairable
                ]
                outcomes.append(
                    {
                        "error": error.error_type,
                        "found": bool(hits),
                        "repaired rightly": any(is_correct),
                        "repaired wrongly": not all(is_correct),
                        "found by robust z > 3.5": bool(locations & baseline_flags),
                    }
                )
                samples["found"].append(bool(hits))
            other_cells = [flagged[location] for location in flagged.keys() - error_locations]
            samples["other cells listed"].append(len(other_cells))
            samples["other cells rewritten"].append(count_repaired_cells(other_cells))
            samples["other cells with robust z > 3.5"].append(len(baseline_flags - error_locations))
        means = {name: round(np.mean(values), 2) for name, values in samples.items()}
        table_results.append({"table": Path(path).name.split(".")[0], **means})
    frame = pd.DataFrame(outcomes)
    print_table(
        [
            {"error": error_type, "planted": len(rows), **rows.drop(columns="error").mean().round(2)}
            for error_type, rows in [*frame.groupby("error", sort=False), ("all", frame)]
        ]
    )
    print_table(table_results)


def simulate_table(distribution: str, row_count: int, column_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return clean columns that share five latent factors."""
    shared = rng.normal(size=(row_count, 5)) @ rng.normal(size=(5, column_count)) / 5**0.5
    normal = (shared + rng.normal(size=(row_count, column_count))) / 2**0.5
    return pd.DataFrame(TRANSFORM_BY_DISTRIBUTION[distribution](normal, rng).round(3)).add_prefix("x")


def benchmark_clean() -> None:
    """Simulated clean tables: the percentage of rows with a flagged cell, and the number of repaired cells."""
    results = []
    for distribution in TRANSFORM_BY_DISTRIBUTION:
        result = {"columns": distribution}
        repaired_count = 0
        for row_count, column_count, repeat_count in ((30, 10, 40), (1000, 10, 4), (500, 200, 2), (100, 2000, 2)):
            flagged_row_counts = []
            for seed in range(repeat_count):
                cells = flag_cells(simulate_table(distribution, row_count, column_count, np.random.default_rng(seed)))
                flagged_row_counts.append(count_flagged_rows(cells))
                repaired_count += count_repaired_cells(cells)
            result[f"{row_count} × {column_count}"] = round(100 * np.mean(flagged_row_counts) / row_count, 2)
        results.append(result | {"cells rewritten": repaired_count})
    print_table(results)


def benchmark_real() -> None:
    """Real tables as published, up to 20,000 rows of each. They may contain true errors."""
    results = []
    paths = [path for directory in ("clinical", "tables", "anomaly") for path in (DATA_DIRECTORY / directory).iterdir()]
    for path in sorted(paths):
        table = pd.read_csv(path, na_values="?", nrows=20_000, low_memory=False)
        cells = flag_cells(table, GROUP_COLUMN_BY_TABLE.get(path.relative_to(DATA_DIRECTORY).as_posix()))
        results.append(
            {
                "table": path.name.split(".")[0],
                "% of rows flagged": round(100 * count_flagged_rows(cells) / len(table), 2),
                "cells rewritten": count_repaired_cells(cells),
            }
        )
    print_table(results)


def get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def benchmark_wide() -> None:
    """`tabmend check` on 100 simulated log-normal rows with a tenth of the values missing."""
    results = []
    for column_count in (2500, 10_000):
        rng = np.random.default_rng(0)
        table = simulate_table("log-normal", 100, column_count, rng)
        with tempfile.TemporaryDirectory() as directory:
            input_path = Path(directory, "wide.csv")
            table.mask(rng.random(table.shape) < 0.1).to_csv(input_path, index=False)
            start_seconds = get_child_cpu_seconds()
            run = run_tabmend("check", input_path, "-o", Path(directory, "out.csv"))
            seconds = get_child_cpu_seconds() - start_seconds
        results.append({"columns": column_count, "CPU seconds": round(seconds, 1), "GB": round(run.gigabytes, 2)})
    print_table(results)


if __name__ == "__main__":
    run_benchmarks(benchmark_planted, benchmark_clean, benchmark_real, benchmark_wide)
