"""`tabmend check` on errors injected into real formulation tables, and on public anomaly data sets."""

import numpy as np
import pandas as pd
from common import DATA_DIRECTORY, load_ingredients, print_table, run_benchmarks
from robust_z import flag_by_robust_z
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

from tabmend import AnomalyDetector

ERROR_TYPES = ("decimal", "neighbour", "total")

type CellLocation = tuple[int, str]  # a row index and a column name


def inject_errors(clean: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, dict[CellLocation, str]]:
    """Return the table with one error in 2% of its rows, cycling through the types, and each changed cell's type."""
    rng = np.random.default_rng(seed)
    matrix = clean.to_numpy(float, copy=True)
    error_types = {}
    for error_index, row_index in enumerate(rng.choice(len(matrix), round(0.02 * len(matrix)), replace=False)):
        error_type = ERROR_TYPES[error_index % len(ERROR_TYPES)]
        amounts = matrix[row_index]
        used_indices = np.flatnonzero(amounts)
        column_index = rng.choice(used_indices)
        if error_type == "decimal":
            amounts[column_index] *= rng.choice([10, 0.1])
        elif error_type == "neighbour":
            moves = [
                (origin, destination)
                for origin in used_indices
                for destination in (origin - 1, origin + 1)
                if 0 <= destination < len(amounts) and not amounts[destination]
            ]
            column_index, destination = moves[rng.integers(len(moves))]
            amounts[destination] = amounts[column_index]
            amounts[column_index] = 0
            error_types[row_index, clean.columns[destination]] = error_type
        else:  # a mistyped amount, which puts the row 5 to 30 points off its total
            change = round(rng.uniform(5, 30), 1)
            amounts[column_index] += change * (rng.choice([-1, 1]) if amounts[column_index] > change else 1)
        error_types[row_index, clean.columns[column_index]] = error_type
    return pd.DataFrame(matrix, columns=clean.columns), error_types


def flag_by_tabmend(table: pd.DataFrame) -> set[CellLocation]:
    cells = AnomalyDetector().fit_inspect(table).cells
    return set(zip(cells["row"], cells["column"], strict=True))


def flag_nonzero_by_robust_z(table: pd.DataFrame) -> set[CellLocation]:
    """Zeros are excluded, since they would make every amount an outlier."""
    return flag_by_robust_z(table.where(table > 0))


def benchmark_planted() -> None:
    """Precision and recall over three injections. Cells that are also flagged in the clean table count separately."""
    results = []
    for name in ("tablets", "glasses_small", "alloys"):
        clean = load_ingredients(name)
        for method, flag_cells in (("tabmend", flag_by_tabmend), ("robust z > 3.5", flag_nonzero_by_robust_z)):
            clean_flags = flag_cells(clean)
            is_true_positive = []
            is_detected_by_type = {error_type: [] for error_type in ERROR_TYPES}
            for seed in (11, 12, 13):
                table, error_types = inject_errors(clean, seed)
                flags = flag_cells(table)
                is_true_positive += [location in error_types for location in flags - clean_flags]
                for location, error_type in error_types.items():
                    is_detected_by_type[error_type].append(location in flags)
            result = {"table": name, "method": method, "precision": round(np.mean(is_true_positive), 2)}
            result["recall"] = round(np.mean(np.concatenate(list(is_detected_by_type.values()))), 2)
            for error_type, is_detected in is_detected_by_type.items():
                result[f"recall, {error_type}"] = round(np.mean(is_detected), 2)
            results.append(result | {"flags when clean": len(clean_flags)})
    print_table(results)


def benchmark_anomalies() -> None:
    """ROC AUC of the row scores. The detectors do not see the labels."""
    results = []
    for path in sorted((DATA_DIRECTORY / "anomaly").glob("*.csv")):
        table = pd.read_csv(path)
        y_true = table.pop("outlier")
        result = {"table": path.stem}
        for name, detector in (("tabmend", AnomalyDetector()), ("isolation forest", IsolationForest(random_state=0))):
            result[name] = round(roc_auc_score(y_true, -detector.fit(table).score_samples(table)), 3)
        results.append(result)
    print_table(results)


if __name__ == "__main__":
    run_benchmarks(benchmark_planted, benchmark_anomalies)
