"""Which split best predicts the score on a real project's later compounds, and the CPU time of splitting.

python benchmarks/split_hardness.py [prospective] [cost]
"""

import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import DATA_DIRECTORY, print_table, run_benchmarks
from rdkit import Chem, rdBase
from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator
from scipy.sparse import csr_array
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import r2_score, root_mean_squared_error

import tabmend
from tabmend.cli import main

SEEDS = (0, 1, 2)
CUTOFFS = ((0.8, 1.0), (0.64, 0.8), (0.48, 0.6))  # The fractions at which the known rows and the later rows end.
FINGERPRINT_GENERATOR = GetMorganGenerator(radius=2, fpSize=2048)


def benchmark_prospective() -> None:
    """expansion_logd by compound number. A forest's R² and RMSE on 80/20 splits of the known rows, over three seeds."""
    table = pd.read_csv(DATA_DIRECTORY / "molecules/expansion_logd.csv.gz")
    molecules = map(Chem.MolFromSmiles, table.SMILES)
    bits = csr_array(np.array([FINGERPRINT_GENERATOR.GetFingerprintAsNumPy(molecule) for molecule in molecules]))

    def score_forest(train: np.ndarray, test: np.ndarray, seed: int) -> dict[str, float]:
        forest = RandomForestRegressor(50, max_features="sqrt", random_state=seed).fit(bits[train], table.LogD[train])
        y_pred = forest.predict(bits[test])
        return {"R²": r2_score(table.LogD[test], y_pred), "RMSE": root_mean_squared_error(table.LogD[test], y_pred)}

    def score_split(rows: np.ndarray, seed: int, options: dict) -> dict[str, float]:
        row_parts = tabmend.split(table.SMILES[rows], ratios=(80, 20), random_state=seed, **options).split
        return score_forest(rows[row_parts == "train"], rows[row_parts == "test"], seed)

    records = []
    for known_end, later_end in CUTOFFS:
        known_rows, later_rows = np.split(np.arange(int(later_end * len(table))), [int(known_end * len(table))])
        options_by_method = {
            "--like": {"like": table.SMILES[later_rows]},
            "random": {"method": "random"},
            "scaffold": {"method": "scaffold"},
            "default": {},
        }
        scores = {"later rows": pd.DataFrame(score_forest(known_rows, later_rows, seed) for seed in SEEDS)}
        for method, options in options_by_method.items():
            scores[method] = pd.DataFrame(score_split(known_rows, seed, options) for seed in SEEDS)
        for metric in ("R²", "RMSE"):
            cells = {method: f"{runs[metric].mean():.2f} ± {runs[metric].std():.2f}" for method, runs in scores.items()}
            records.append({"known, later": f"{known_end:.0%}, to {later_end:.0%}", "": metric, **cells})
    print_table(records)


def benchmark_cost() -> None:
    """CPU seconds of the command on hiv, on one core and after imports, beside RDKit's fingerprints alone."""
    path = DATA_DIRECTORY / "molecules/hiv.csv"
    time_split(DATA_DIRECTORY / "molecules/bbbp.csv", "--nearest", 0.5)  # Loads the kernels.
    start_time = time.process_time()
    with rdBase.BlockLogs():
        for molecule in filter(None, map(Chem.MolFromSmiles, pd.read_csv(path).smiles)):
            FINGERPRINT_GENERATOR.GetFingerprint(molecule)
    fingerprint_seconds = time.process_time() - start_time
    durations = {
        "fingerprints": fingerprint_seconds,
        "split": time_split(path, "--stratify", "HIV_active"),
        "--nearest": time_split(path, "--stratify", "HIV_active", "--nearest", 0.55),
    }
    print_table(
        [
            {"": name, "s": seconds, "× fingerprints": seconds / fingerprint_seconds}
            for name, seconds in durations.items()
        ]
    )


def time_split(*arguments: object) -> float:
    with tempfile.TemporaryDirectory() as directory:
        start_time = time.process_time()
        main(["split", *map(str, arguments), "-o", str(Path(directory, "out.csv")), "--jobs", "1", "--quiet"])
        return time.process_time() - start_time


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)  # The baselines warn that they leak.
    run_benchmarks(benchmark_prospective, benchmark_cost)
