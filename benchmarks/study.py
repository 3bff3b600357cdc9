"""`tabmend study` against a plain PyTorch loop and scikit-learn, on tablets.csv.

    python benchmarks/study.py [cpu] [cpu_float32] [knn] [quick] [gpu] [protocols] [precision]

The last three run the full grid, so they need a GPU.
"""

import tempfile
import time
from itertools import product

import numpy as np
import pandas as pd
import torch
from common import DATA_DIRECTORY, print_table, run_benchmarks, run_tabmend
from sklearn.impute import KNNImputer
from study_plain import train_reference_network

from tabmend.nn.devices import select_device, supports_bfloat16
from tabmend.study import Grid, Procedure, compare, evaluate, hide_cells, load_results, load_table, run_study
from tabmend.study.comparison import format_comparison, format_mean_and_std
from tabmend.study.knn import compile_kernels

TABLETS_PATH = DATA_DIRECTORY / "formulations" / "tablets.csv"


def time_call(function, *arguments, **options):
    """Return the result of the call, and its duration in seconds."""
    start_time = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start_time


def time_study_part(grid=None, procedure=None, part="dae", **options):
    """Return the runs of `part`, and their duration including the writing of all files."""
    table = load_table(TABLETS_PATH)
    with tempfile.TemporaryDirectory() as output_directory:
        results, seconds = time_call(run_study, table, output_directory, grid, procedure, parts=[part], **options)
        return results.runs(part), seconds


def compare_on_cpu(precision, neuron_size):
    table = load_table(TABLETS_PATH)
    procedure = Procedure(precision=precision)
    grid = Grid(missingness=[0.05], seeds=[42, 50], learning_rates=[1e-3], neuron_sizes=[neuron_size])
    warm_up_case = hide_cells(table, missingness=0.05, seed=42)
    train_reference_network(warm_up_case, learning_rate=1e-3, neuron_size=256, epochs=2, device="cpu")
    reference_scores = []
    reference_seconds = 0.0
    for run in grid.runs("dae"):
        case = hide_cells(table, run.missingness, run.seed, procedure)
        y_pred, seconds = time_call(train_reference_network, case, *run.setting, "cpu")
        reference_scores.append(evaluate(table, case, y_pred)["r2"])
        reference_seconds += seconds
    runs, study_seconds = time_study_part(grid, procedure, device="cpu")
    row = {
        "tabmend runs in": runs["device"].iloc[0],
        "threads": torch.get_num_threads(),
        "plain s": reference_seconds,
        "tabmend s": study_seconds,
        "speed-up": reference_seconds / study_seconds,
        "plain R²": np.mean(reference_scores),
        "tabmend R²": runs["r2"].mean(),
    }
    print_table([row])


def benchmark_cpu():
    """8 runs of the grid: 5% missingness, learning rate 0.001, 512 neurons, all four epoch settings, two seeds."""
    compare_on_cpu("auto", neuron_size=512)


def benchmark_cpu_float32():
    """The same at 256 neurons, as on a processor without bfloat16."""
    compare_on_cpu("float32", neuron_size=256)


def benchmark_knn():
    """The KNN grid for one seed (90 runs), against one KNNImputer fit for each run.

    KNNImputer has only a Euclidean metric built in, and a Python callable would be far slower. So its 30 Euclidean
    fits are timed, and counted three times.
    """
    compile_kernels()
    table = load_table(TABLETS_PATH)
    grid = Grid(seeds=[42])
    runs, study_seconds = time_study_part(grid, part="knn")
    reference_scores = []
    reference_seconds = 0.0
    for missingness, neighbor_count, weights in product(grid.missingness, grid.k_neighbors, grid.weights):
        case = hide_cells(table, missingness, seed=42)
        imputer = KNNImputer(n_neighbors=neighbor_count, weights=weights, keep_empty_features=True)
        imputed, seconds = time_call(imputer.fit_transform, case.scaling.scale(case.gappy))
        reference_scores.append(evaluate(table, case, case.unscale_predictions(imputed[case.hidden]))["r2"])
        reference_seconds += len(grid.metrics) * seconds
    row = {
        "scikit-learn s": reference_seconds,
        "tabmend s, files included": study_seconds,
        "speed-up": reference_seconds / study_seconds,
        "scikit-learn R²": np.mean(reference_scores),
        "tabmend R²": runs["r2"][runs["metric"] == "euclidean"].mean(),
    }
    print_table([row])


def benchmark_quick():
    """The whole command with --quick-test."""
    rows = []
    for name, table_arguments in {"the demo table": [], "tablets.csv": [TABLETS_PATH]}.items():
        with tempfile.TemporaryDirectory() as output_directory:
            measurement = run_tabmend(
                "study", *table_arguments, "--quick-test", "--device", "cpu", "-o", output_directory
            )
        rows.append({"table": name, "seconds": measurement.seconds, "peak GB": measurement.gigabytes})
    print_table(rows)


def benchmark_gpu():
    """The 324 runs, from a cold GPU to the last file, against the plain loop.

    The plain loop's time depends on width and epochs alone, so 12 of its runs are timed, and counted 27 times.
    """
    device = select_device("cuda")
    _, study_seconds = time_study_part(device="cuda")
    with tempfile.TemporaryDirectory() as output_directory:
        command_seconds = run_tabmend("study", "dae", TABLETS_PATH, "-o", output_directory).seconds
    case = hide_cells(load_table(TABLETS_PATH), missingness=0.05, seed=42)
    grid = Grid()
    train_reference_network(case, learning_rate=1e-3, neuron_size=256, epochs=20, device=device)  # warm-up
    repeat_count = len(grid.missingness) * len(grid.seeds) * len(grid.learning_rates)
    reference_seconds = 0.0
    for neuron_size, epochs in product(grid.neuron_sizes, grid.epochs):
        _, seconds = time_call(train_reference_network, case, 1e-3, neuron_size, epochs, device)
        reference_seconds += repeat_count * seconds
    row = {
        "GPU": torch.cuda.get_device_name(),
        "plain s": reference_seconds,
        "run_study s": study_seconds,
        "speed-up": reference_seconds / study_seconds,
        "whole command s, with imports and figures": command_seconds,
    }
    print_table([row])


def benchmark_protocols():
    """The full grids under both protocols, then R² at 1,200 epochs by learning rate and width."""
    for protocol in ("held-out", "paper"):
        with tempfile.TemporaryDirectory() as output_directory:
            options = ["--protocol", protocol, "--baselines", "zero", "mean", "median"]
            run_tabmend("study", TABLETS_PATH, *options, "-o", output_directory)
            results = load_results(output_directory)
            print(f"Scores: {results.procedure.label}\n")
            print_table(format_comparison(compare(results)).to_dict("records"))
            summary = results.summary("dae").query("epochs == 1200")
        summary = summary.assign(r2=format_mean_and_std(summary, "r2", ".3f"))
        r2_table = summary.pivot(index=["learning_rate", "neuron_size"], columns="missingness", values="r2")
        print_table(r2_table.rename(columns="{:.0%}".format).reset_index().to_dict("records"))


def benchmark_precision():
    """The change in each configuration's mean R² with bfloat16, against its variation over seeds in float32."""
    assert supports_bfloat16(select_device()), "This benchmark needs hardware that supports bfloat16."
    bfloat16_runs, _ = time_study_part(procedure=Procedure(precision="auto"))
    float32_runs, _ = time_study_part(procedure=Procedure(precision="float32"))
    bfloat16_r2 = bfloat16_runs.groupby(["learning_rate", "configuration"])["r2"]
    float32_r2 = float32_runs.groupby(["learning_rate", "configuration"])["r2"]
    statistics = pd.DataFrame(
        {
            "difference": (bfloat16_r2.mean() - float32_r2.mean()).abs(),
            "std": float32_r2.std(),
            "range": float32_r2.max() - float32_r2.min(),
        }
    )
    rows = [
        {
            "learning rate": learning_rate,
            "configurations": len(group),
            "difference within one sd": (group["difference"] <= group["std"]).sum(),
            "difference within the seeds' range": (group["difference"] <= group["range"]).sum(),
            "median difference": group["difference"].median(),
            "largest difference": group["difference"].max(),
            "median sd": group["std"].median(),
        }
        for learning_rate, group in statistics.groupby("learning_rate")
    ]
    print_table(rows)


if __name__ == "__main__":
    run_benchmarks(
        benchmark_cpu,
        benchmark_cpu_float32,
        benchmark_knn,
        benchmark_quick,
        benchmark_gpu,
        benchmark_protocols,
        benchmark_precision,
    )
