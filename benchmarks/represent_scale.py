"""Memory of `embed`, `train` and `predict` on simulated tables: python benchmarks/represent_scale.py [PART ...]"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import print_table, run_benchmarks, run_tabmend


def simulate_long_table(patient_count: int, code_count: int, condition_count: int = 200) -> pd.DataFrame:
    """Each patient has three conditions, and draws ten codes from each. A condition's codes follow Zipf's law."""
    rng = np.random.default_rng(0)
    codes_per_condition = code_count // condition_count
    weights = 1 / np.arange(1, codes_per_condition + 1)
    codes = rng.choice(codes_per_condition, (patient_count, 3, 10), p=weights / weights.sum())
    codes += codes_per_condition * rng.integers(condition_count, size=(patient_count, 3, 1))
    return pd.DataFrame({"patient_id": np.arange(patient_count).repeat(30), "code": codes.ravel()})


def benchmark_sparse() -> None:
    """A simulated long table of 100,000 patients and 30,000 codes, embedded in 400 dimensions with the defaults."""
    table = simulate_long_table(100_000, 30_000)
    with TemporaryDirectory() as directory:
        table_path = Path(directory, "long.csv")
        table.to_csv(table_path, index=False)
        result = run_tabmend("embed", table_path, "--dims", 400, "-o", Path(directory, "z.csv"), "--json")
    row = {"lines": len(table), "codes": table.code.nunique(), "peak GB": result.gigabytes, "s": result.seconds}
    print_table([row | {"held-out error": json.loads(result.output)["held_out_error"]}])


def benchmark_streaming() -> None:
    """Peak GB (seconds) for one epoch on a simulated table of 50 numeric columns, and on ten times its rows."""
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(5, 50))
    rows = []
    with TemporaryDirectory() as directory:
        table_path = Path(directory, "in.csv")
        model_path = Path(directory, "m.tabmend")
        output_path = Path(directory, "out.csv")
        for row_count in (50_000, 500_000):
            factors = rng.normal(size=(row_count, 5))
            table = pd.DataFrame((factors @ loadings).round(3)).add_prefix("x").assign(y=factors[:, 0] > 0)
            table.to_csv(table_path, index=False)
            runs = {
                "embed": run_tabmend("embed", table_path, "--ignore", "y", "--epochs", 1, "-o", output_path),
                "train": run_tabmend("train", table_path, "--target", "y", "--epochs", 1, "-o", model_path),
                "predict": run_tabmend("predict", model_path, table_path, "-o", output_path),
            }
            size = {"rows": row_count, "file MB": round(table_path.stat().st_size / 1e6)}
            rows.append(size | {name: f"{run.gigabytes:.2f} ({run.seconds:.0f})" for name, run in runs.items()})
    print_table(rows)


if __name__ == "__main__":
    run_benchmarks(benchmark_sparse, benchmark_streaming)
