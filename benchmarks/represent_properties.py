"""Numeric targets: StackedRegressor against tree ensembles with the same features and the same training rows."""

import time
import warnings

import numpy as np
import pandas as pd
from common import (
    DATA_DIRECTORY,
    PROPERTY_TABLES,
    load_property_table,
    predict_with_tree_ensembles,
    print_table,
    run_benchmarks,
)
from sklearn.ensemble import RandomForestRegressor
from sklearn.metrics import r2_score
from sklearn.model_selection import GroupKFold

import tabmend
from tabmend.features.dataset import Dataset

MOLECULE_COLUMNS = {
    "esol": ("smiles", "measured log solubility in mols per litre"),
    "chembl234": ("smiles", "pKi"),
    "expansion_logd": ("SMILES", "LogD"),
}


def compare_with_forest(X: pd.DataFrame, y: pd.Series, test_mask: np.ndarray) -> dict[str, object]:
    start = time.process_time()
    model = tabmend.StackedRegressor().fit(X[~test_mask], y[~test_mask])
    seconds = time.process_time() - start
    predictions = model.predict_table(X[test_mask])
    matrix = np.nan_to_num(Dataset.infer(X).to_matrix())
    forest = RandomForestRegressor(max_features=0.33, n_jobs=-1, random_state=0).fit(matrix[~test_mask], y[~test_mask])
    y_true = y[test_mask]
    return {
        "tabmend R²": r2_score(y_true, predictions[f"{y.name}_predicted"]),
        "forest R²": r2_score(y_true, forest.predict(matrix[test_mask])),
        "coverage": y_true.between(predictions[f"{y.name}_low"], predictions[f"{y.name}_high"]).mean(),
        "CPU seconds": seconds,
    }


def benchmark_molecules() -> None:
    """One fifth held out, at random and by `tabmend split`. The SMILES is the only input."""
    rows = []
    for name, (smiles_column, target) in MOLECULE_COLUMNS.items():
        table = pd.read_csv(next((DATA_DIRECTORY / "molecules").glob(f"{name}.csv*")))
        X = table[[smiles_column]]
        with warnings.catch_warnings(action="ignore"):
            partitions = tabmend.split(X, ratios=(80, 20))["split"].to_numpy()
        test_masks = {"random": np.random.default_rng(0).random(len(table)) < 0.2, "leak-free": partitions == "test"}
        for split_name, test_mask in test_masks.items():
            rows.append({"table": name, "split": split_name, **compare_with_forest(X, table[target], test_mask)})
    print_table(rows)


def benchmark_recipes() -> None:
    """R² by five-fold cross-validation, grouped by article."""
    rows = []
    for name in (*PROPERTY_TABLES, "release"):
        table, target, articles = load_property_table(name)
        X = table.drop(columns=target)
        y = table[target]
        fold_predictions = []
        for _, test_indices in GroupKFold(5, shuffle=True, random_state=1).split(table, groups=articles):
            test_mask = np.isin(table.index, test_indices)
            output = tabmend.StackedRegressor().fit(X[~test_mask], y[~test_mask]).predict_table(X[test_mask])
            baselines = predict_with_tree_ensembles(table, target, test_mask)
            fold_predictions.append(output.assign(tabmend=output[f"{target}_predicted"], **baselines))
        predictions = pd.concat(fold_predictions).sort_index()
        scores = {method: round(r2_score(y, predictions[method]), 3) for method in ("tabmend", *baselines)}
        coverage = y.between(predictions[f"{target}_low"], predictions[f"{target}_high"]).mean()
        rows.append({"table": name, **scores, "coverage": round(coverage, 2)})
    print_table(rows)


if __name__ == "__main__":
    run_benchmarks(benchmark_molecules, benchmark_recipes)
