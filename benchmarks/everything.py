"""Time and peak memory of each feature, as a command and in Python, on simulated inputs of three sizes."""

import sys
import tempfile
import timeit
from collections.abc import Callable
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import DATA_DIRECTORY, mask_random_cells, measure_command, print_table, run_benchmarks, run_tabmend

from tabmend import Imputer, load, read_table, write_table
from tabmend.impute.simulate import INGREDIENTS, lost_by_sources, printed_formulations


class Feature(NamedTuple):
    input_name: str
    command: str
    python_code: str | None  # the same work on the variable `table`


IMPORT_SCRIPT = "import gc, os; gc.disable(); import torch, sklearn.base, pandas, numba; os._exit(0)"
STUDY_OPTIONS = (
    "--missingness 0.05 --seeds 42 50 --learning-rates 0.001 --neuron-sizes 256 --epochs 100 --baselines mean"
)
SMILES_FRAGMENTS = np.array(
    ["C", "CC", "N", "O", "C(=O)", "C(F)", "c1ccc(cc1)", "C1CCN(CC1)", "c1cnc(nc1)", "S", "C(Cl)", "c1ccc(s1)"]
)
# The order matters: some features read the output of an earlier one.
FEATURES = {
    "impute, formulations": Feature(
        "formulations",
        "impute {table} -o out.csv",
        "tabmend.write_table(tabmend.Imputer().fit_transform(table), 'out.csv')",
    ),
    "impute, and save the model": Feature(
        "formulations",
        "impute {table} -o out.csv --save-model imputer",
        "tabmend.Imputer().fit(table).save('imputer')",
    ),
    "impute, saved model": Feature(
        "formulations",
        "impute {table} -o out.csv --model imputer",
        "tabmend.write_table(tabmend.load('imputer').transform(table), 'out.csv')",
    ),
    "impute, ordinary columns": Feature(
        "records", "impute {table} -o out.csv", "tabmend.Imputer().fit_transform(table)"
    ),
    "impute, 5 draws": Feature(
        "records",
        "impute {table} -o out.csv --draws 5",
        "tabmend.Imputer().fit(table).draws(table, 5)",
    ),
    "impute, gaps by source": Feature(
        "articles", "impute {table} -o out.csv", "tabmend.Imputer().fit_transform(table)"
    ),
    "impute, slots": Feature("slots", "impute {table} -o out.csv", "tabmend.Imputer().fit_transform(table)"),
    "impute, with --group": Feature(
        "records",
        "impute {table} -o out.csv --group ward",
        "tabmend.Imputer(group='ward').fit_transform(table)",
    ),
    "impute, workbook and report": Feature(
        "formulations", "impute formulations.xlsx -o out.xlsx --report out.html", None
    ),
    "check, formulations": Feature(
        "formulations", "check {table} -o out.csv", "tabmend.AnomalyDetector().fit_predict(table)"
    ),
    "check, ordinary columns": Feature(
        "records", "check {table} -o out.csv", "tabmend.AnomalyDetector().fit_predict(table)"
    ),
    "study": Feature(
        "formulations",
        f"study {{table}} -o results {STUDY_OPTIONS}",
        "from tabmend.study import Grid, run_study; "
        "run_study(table, 'results2', Grid([0.05], [42, 50], [0.001], [256], [100], baselines=['mean']))",
    ),
    "embed": Feature("records", "embed {table} --dims 4 -o out.csv", "tabmend.Embedder(4).fit_transform(table)"),
    "train": Feature(
        "records",
        "train {table} --target outcome -o classifier",
        "tabmend.StackedClassifier().fit(table.drop(columns='outcome'), table['outcome'])",
    ),
    "train, report": Feature("records", "train {table} --target outcome -o classifier --report out.html", None),
    "predict": Feature(
        "records", "predict classifier {table} -o out.csv", "tabmend.load('classifier').predict_proba(table)"
    ),
    "train, numbers from recipes": Feature(
        "properties",
        "train {table} --target strength -o regressor",
        "tabmend.StackedRegressor().fit(table.drop(columns='strength'), table['strength'])",
    ),
    "predict, numbers": Feature(
        "properties",
        "predict regressor {table} -o out.csv",
        "tabmend.load('regressor').predict_table(table)",
    ),
    "train, SMILES": Feature(
        "molecules",
        "train {table} --target active -o molecule_classifier",
        "tabmend.StackedClassifier().fit(table[['smiles']], table['active'])",
    ),
    "split, chosen hardness": Feature(
        "molecules",
        "split {table} -o out.csv --nearest {nearest}",
        "tabmend.split(table, nearest=nearest)",
    ),
    "split": Feature("molecules", "split {table} -o parts.csv", "tabmend.split(table)"),
    "audit": Feature("parts", "audit {table}", "tabmend.audit(table)"),
    "audit, models and methods": Feature(
        "parts",
        "audit {table} --evaluate --compare",
        "tabmend.audit(table, evaluate=True, compare=True)",
    ),
}


def simulate_inputs(row_count: int, column_factor: int = 1) -> dict[str, pd.DataFrame]:
    rng = np.random.default_rng(row_count)
    formulations = printed_formulations(row_count, seed=row_count)
    latent_factors = rng.normal(size=(row_count, 3))
    feature_count = 12 * column_factor
    signals = np.tanh(latent_factors @ rng.normal(size=(3, feature_count)))
    features = pd.DataFrame(signals + rng.normal(0, 0.2, (row_count, feature_count))).add_prefix("x")
    # A wider table has several grades of each ingredient, and each study uses one grade.
    row_grades = pd.factorize(formulations["study"])[0] % column_factor
    grade_blocks = [
        formulations[INGREDIENTS].mul(row_grades == grade, axis=0).add_suffix(f" {grade}")
        for grade in range(column_factor)
    ]
    amounts = pd.concat(grade_blocks, axis=1)
    metadata = formulations.drop(columns=INGREDIENTS)
    strength = np.sqrt(amounts) @ rng.normal(size=amounts.shape[1]) + rng.normal(size=row_count)
    wards = np.array(list("ABCD"))[np.digitize(latent_factors[:, 0], [-1, 0, 1])]
    records = mask_random_cells(features.round(3).assign(ward=wards), 0.1, seed=1)
    smiles = pd.Series(["".join(fragments) + "C" for fragments in rng.choice(SMILES_FRAGMENTS, (row_count, 9))])
    is_active = smiles.str.count("N") + latent_factors[:, 2] > 2
    return {
        "formulations": metadata.join(mask_random_cells(amounts, 0.05, seed=1)),
        "articles": metadata.join(amounts.mask(lost_by_sources(amounts.to_numpy(), formulations["study"]))),
        "slots": convert_to_slots(amounts),
        "properties": metadata.join(amounts).join(strength.rename("strength")),
        "records": records.assign(outcome=latent_factors[:, 1] + rng.normal(size=row_count) > 1),
        "molecules": pd.DataFrame({"smiles": smiles, "active": is_active.astype(int)}),
    }


def convert_to_slots(amounts: pd.DataFrame) -> pd.DataFrame:
    """Return pairs of a name column and an amount column, with 5% of the amounts missing."""
    slot_count = (amounts > 0).sum(axis=1).max()
    column_indices = np.argsort(-amounts.to_numpy(), axis=1)[:, :slot_count]
    slot_amounts = np.take_along_axis(amounts.to_numpy(), column_indices, axis=1)
    masked_amounts = mask_random_cells(pd.DataFrame(slot_amounts).replace(0, np.nan), 0.05, seed=1)
    names = np.where(slot_amounts > 0, amounts.columns.to_numpy()[column_indices], None)
    columns = {}
    for index in range(slot_count):
        columns[f"Excipient {index + 1}"] = names[:, index]
        columns[f"Excipient {index + 1} %"] = masked_amounts[index]
    return pd.DataFrame(columns)


def time_features(row_count: int, column_factor: int = 1) -> None:
    nearest = 0.45 if row_count > 1000 else 0.37  # nearest-neighbor similarity grows with the size of the table
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for name, table in simulate_inputs(row_count, column_factor).items():
            table.to_csv(f"{name}.csv", index=False)
        write_table(read_table("formulations.csv"), "formulations.xlsx")
        print("| feature | command, s | GB | Python, s |\n| --- | --- | --- | --- |")
        for name, feature in FEATURES.items():
            if column_factor > 1 and feature.input_name in ("molecules", "parts"):
                continue
            path = f"{feature.input_name}.csv"
            measurement = run_tabmend(*feature.command.format(table=path, nearest=nearest).split())
            python_seconds = ""
            if feature.python_code:
                setup = f"import tabmend; table = tabmend.read_table('{path}'); nearest = {nearest}"
                script = f"{setup}; {feature.python_code}"
                python_seconds = f"{measure_command(sys.executable, '-W', 'ignore', '-c', script).seconds:.1f}"
            print(
                f"| {name} | {measurement.seconds:.1f} | {measurement.gigabytes:.2f} | {python_seconds} |", flush=True
            )


def measure_min_seconds(function: Callable[[], object], repeat_count: int = 1) -> float:
    return min(timeit.repeat(function, number=1, repeat=repeat_count))


def benchmark_usual() -> None:
    """Seconds including start-up, and peak memory, on 1,000 rows."""
    time_features(1000)


def benchmark_long() -> None:
    """The same with ten times the rows."""
    time_features(10_000)


def benchmark_wide() -> None:
    """The same with ten times the columns, without the molecules, whose table cannot be widened."""
    time_features(1000, column_factor=10)


def benchmark_tiny() -> None:
    """Seconds for the command on 40 rows, and for its imports alone: the minimum of three runs."""
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        runners = {"imports": partial(measure_command, sys.executable, "-c", IMPORT_SCRIPT)}
        for name in ("formulations", "records"):
            simulate_inputs(40)[name].to_csv(f"{name}.csv", index=False)
            runners[name] = partial(run_tabmend, "impute", f"{name}.csv", "-o", "out.csv")
        print_table([{name: round(min(runner().seconds for _ in range(3)), 1) for name, runner in runners.items()}])


def benchmark_latency() -> None:
    """Milliseconds for the help, and for imputing one row with a loaded model: the minimum of several runs."""
    rows = [{"work": "tabmend --help", "ms": round(1000 * min(run_tabmend("--help").seconds for _ in range(5)))}]
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model")
        for name in ("formulations", "records"):
            table = simulate_inputs(1000)[name]
            Imputer().fit(table).save(model_path)
            most_incomplete_row = table.loc[[table.isna().sum(axis=1).idxmax()]]
            seconds = measure_min_seconds(partial(load(model_path).transform, most_incomplete_row), repeat_count=20)
            rows.append({"work": f"impute one row of {name}", "ms": round(1000 * seconds, 1)})
    print_table(rows)


def benchmark_reading() -> None:
    """Seconds to read a CSV file of short cells, and one of long floats: the median of five interleaved runs."""
    tables = {
        "MNIST, 60,000 × 784": pd.DataFrame(np.load(DATA_DIRECTORY / "mnist.npz")["x_train"]),
        "simulated floats, 100,000 × 50": pd.DataFrame(np.random.default_rng(0).normal(size=(100_000, 50))),
    }
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        for name, table in tables.items():
            table.add_prefix("x").to_csv(path, index=False)
            readers = [partial(read_table, path), partial(pd.read_csv, path)]
            timings = [[measure_min_seconds(reader) for reader in readers] for _ in range(5)]
            tabmend_seconds, pandas_seconds = np.median(timings, axis=0).round(2)
            ratio = round(tabmend_seconds / pandas_seconds, 1)
            rows.append(
                {"table": name, "read_table": tabmend_seconds, "pandas.read_csv": pandas_seconds, "ratio": ratio}
            )
    print_table(rows)


if __name__ == "__main__":
    run_benchmarks(
        benchmark_usual, benchmark_long, benchmark_wide, benchmark_tiny, benchmark_latency, benchmark_reading
    )
