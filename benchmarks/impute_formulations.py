"""`tabmend impute` on real formulation tables, compared with scikit-learn's imputers in the same run."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import (
    DATA_DIRECTORY,
    create_missforest,
    load_ingredients,
    mask_random_cells,
    print_table,
    run_benchmarks,
    run_tabmend,
)
from sklearn.impute import KNNImputer
from sklearn.metrics import r2_score

from tabmend import Imputer

TABLES = ("tablets", "glasses_small", "matrix_tablets", "surfactants")
SEEDS = (1, 2, 3)
MIN_ERROR_RATIO = 0.1  # keeps one easy case from dominating the geometric mean


def rescale_to_total(imputed: np.ndarray, incomplete: pd.DataFrame) -> np.ndarray:
    """Rescale a baseline's imputed amounts so that each row sums to 100, and clip them to each column's maximum."""
    amounts = np.where(incomplete.isna(), imputed.clip(0), 0)
    residual_totals = (100 - incomplete.sum(axis=1).to_numpy()).clip(0)
    amounts *= (residual_totals / np.maximum(amounts.sum(axis=1), 1e-9))[:, None]
    return np.where(incomplete.isna(), amounts.clip(max=incomplete.max().fillna(0).to_numpy()), incomplete)


def score_methods(
    complete: pd.DataFrame, incomplete: pd.DataFrame, training: pd.DataFrame, with_missforest: bool = False
) -> pd.DataFrame:
    """Return each method's R² on the masked cells: `unscaled`, and `scaled` with each column divided by its maximum."""
    missing_mask = incomplete.isna().to_numpy()
    baselines = {"KNN": KNNImputer(keep_empty_features=True)}
    if with_missforest:
        baselines["MissForest"] = create_missforest(3)
    imputed_by_method = {"tabmend": Imputer().fit(training).transform(incomplete).fillna(0).to_numpy()}
    for name, baseline in baselines.items():
        if training is incomplete:
            imputed = baseline.fit_transform(incomplete)
        else:
            imputed = baseline.fit(training).transform(incomplete)
        imputed_by_method[name] = imputed
        imputed_by_method[f"{name}, given the total"] = rescale_to_total(imputed, incomplete)

    def compute_scores(scale: np.ndarray | float) -> dict[str, float]:
        y_true = (complete.to_numpy() / scale)[missing_mask]
        return {name: r2_score(y_true, (imputed / scale)[missing_mask]) for name, imputed in imputed_by_method.items()}

    column_maxima = complete.max().replace(0, 1).to_numpy()
    return pd.DataFrame({"unscaled": compute_scores(1), "scaled": compute_scores(column_maxima)})


def average_records(records: list[dict[str, float]]) -> dict[str, float]:
    return pd.DataFrame(records).mean().round(3).to_dict()


def benchmark_accuracy() -> None:
    """R² (and scaled R²) on cells masked at random, with one mask per case. MissForest makes this slow."""
    records = []
    error_ratios = []
    for name in TABLES:
        complete = load_ingredients(name)
        for rate, seed in zip((0.01, 0.05, 0.1), SEEDS, strict=True):
            incomplete = mask_random_cells(complete, rate, seed)
            scores = score_methods(complete, incomplete, incomplete, with_missforest=True)
            texts = {method: f"{r2.unscaled:.3f} ({r2.scaled:.2f})" for method, r2 in scores.iterrows()}
            records.append({"table": name, "masked": f"{rate:.0%}", **texts})
            errors = (1 - scores).clip(lower=1e-4)
            ratios = errors.loc["tabmend"] / errors.loc[["KNN", "MissForest"]].min()
            min_rescaled_error = errors.unscaled[scores.index.str.contains("total")].min()
            error_ratios.append(
                {
                    "unexplained variance ÷ the best baseline's": ratios.unscaled,
                    "scaled": ratios.scaled,
                    "÷ that of baselines given the total": errors.unscaled["tabmend"] / min_rescaled_error,
                }
            )
    print_table(records)
    log_ratios = np.log(pd.DataFrame(error_ratios).clip(lower=MIN_ERROR_RATIO))
    print_table([np.exp(log_ratios.mean()).round(2).to_dict()])


def benchmark_generalization() -> None:
    """R² on articles unseen in training (5% masked), and with 10% of used and 0.1% of unused cells masked."""
    records = []
    for name in TABLES[:2]:
        complete = load_ingredients(name)
        articles = pd.read_csv(DATA_DIRECTORY / "formulations" / f"{name}.csv")["article"]
        unseen_scores = []
        used_cell_scores = []
        for seed in SEEDS:
            is_test = articles.isin(articles.drop_duplicates().sample(frac=0.2, random_state=seed))
            incomplete = mask_random_cells(complete, 0.05, seed)
            unseen_scores.append(score_methods(complete[is_test], incomplete[is_test], incomplete[~is_test]).unscaled)
            incomplete = mask_random_cells(complete, np.where(complete > 0, 0.1, 0.001), seed)
            used_cell_scores.append(score_methods(complete, incomplete, incomplete).unscaled)
        records.append({"table": name, "case": "unseen articles", **average_records(unseen_scores)})
        records.append({"table": name, "case": "mostly used cells masked", **average_records(used_cell_scores)})
    print_table(records)


def compute_interval_score(y_true: np.ndarray, low: np.ndarray | float, high: np.ndarray) -> float:
    """Return the summed Winkler score of 90% intervals; lower is better."""
    return np.sum(high - low + 20 * np.maximum(low - y_true, 0) + 20 * np.maximum(y_true - high, 0))


def score_calibration(complete: pd.DataFrame, seed: int) -> dict[str, float]:
    incomplete = mask_random_cells(complete, 0.05, seed)
    imputer = Imputer().fit(incomplete)
    cells = imputer.complete(incomplete).cells
    estimate = imputer.self_check_.ingredients.scores["dae"]
    y_true = complete.to_numpy()[cells["row"], complete.columns.get_indexer(cells["column"])]
    r2 = r2_score(y_true, cells["value"])
    used_cells = cells[y_true > 0]
    used_amounts = y_true[y_true > 0]
    low = used_cells["low"].to_numpy()
    high = used_cells["high"].to_numpy()
    residual_totals = (100 - incomplete.sum(axis=1)).clip(lower=0).to_numpy()[used_cells["row"]]
    reference_score = compute_interval_score(used_amounts, 0, residual_totals)
    return {
        "true R²": r2,
        "estimated R²": estimate.r2,
        "coverage of the R² interval": estimate.r2_low <= r2 <= estimate.r2_high,
        "coverage of prediction intervals": np.mean((low <= used_amounts) & (used_amounts <= high)),
        "interval score ÷ that of [0, residual total]": compute_interval_score(used_amounts, low, high)
        / reference_score,
    }


def benchmark_calibration() -> None:
    """Over 20 masks of 5%: the estimated and the true R², and the 90% intervals on masked, used ingredients."""
    records = []
    for name in TABLES[:2]:
        complete = load_ingredients(name)
        records.append({"table": name, **average_records([score_calibration(complete, seed) for seed in range(1, 21)])})
    print_table(records)


def time_command(incomplete: pd.DataFrame, complete: pd.DataFrame) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as directory:
        input_path = Path(directory, "in.csv")
        output_path = Path(directory, "out.csv")
        incomplete.to_csv(input_path, index=False, na_rep="NA")
        run = run_tabmend("impute", input_path, "-o", output_path)
        imputed = pd.read_csv(output_path, usecols=complete.columns, keep_default_na=False).to_numpy(float)
    is_masked = (incomplete[complete.columns].isna() & complete.notna()).to_numpy()
    r2 = r2_score(complete.to_numpy()[is_masked], imputed[is_masked])
    return {"seconds": round(run.seconds, 1), "GB": round(run.gigabytes, 2), "R²": round(r2, 3)}


def time_against_baseline(name: str, baseline_name: str, baseline: object) -> dict[str, object]:
    complete = load_ingredients(name)
    incomplete = mask_random_cells(complete, 0.05, 1)
    record = time_command(incomplete, complete)
    start = time.perf_counter()
    imputed = baseline.fit_transform(incomplete)
    seconds = time.perf_counter() - start
    is_masked = (incomplete.isna() & complete.notna()).to_numpy()
    return {
        "table": name,
        **record,
        "baseline": baseline_name,
        "its seconds": round(seconds),
        "its R²": round(r2_score(complete.to_numpy()[is_masked], imputed[is_masked]), 3),
        "speed-up": round(seconds / record["seconds"], 1),
    }


def benchmark_speed() -> None:
    """The whole command on tablets, 5% masked, compared with MissForest's fit alone."""
    print_table([time_against_baseline("tablets", "MissForest", create_missforest(3))])


def benchmark_scaling() -> None:
    """The whole command on the large tables, 5% masked, compared with KNNImputer's fit alone."""
    wide_record = time_against_baseline("glasses", "KNNImputer", KNNImputer())
    long_table = pd.read_csv(DATA_DIRECTORY / "formulations" / "glasses_long.csv.gz", keep_default_na=False)
    complete = long_table[["mol_percent"]].apply(pd.to_numeric)
    long_record = time_command(long_table.assign(**mask_random_cells(complete, 0.05, 1)), complete)
    print_table([wide_record, {"table": "glasses_long", **long_record}])


if __name__ == "__main__":
    run_benchmarks(
        benchmark_accuracy, benchmark_generalization, benchmark_calibration, benchmark_speed, benchmark_scaling
    )
