"""Accuracy and speed of `tabmend impute` on ordinary columns, with MissForest as the reference in the same run."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import (
    DATA_DIRECTORY,
    PROPERTY_TABLES,
    create_missforest,
    load_ingredients,
    load_property_table,
    mask_random_cells,
    predict_with_tree_ensembles,
    print_table,
    run_benchmarks,
    run_tabmend,
)
from scipy import stats
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.impute import KNNImputer
lazy import torch

from tabmend import Imputer, pool, read_table

TABLE_NAMES = ("airfoil", "california", "concrete", "ionosphere", "letter")
TRUE_SLOPE = 0.5


def load_scaled_table(name: str, max_row_count: int) -> pd.DataFrame:
    """Return a sample of the table's numeric columns, each scaled to [0, 1]."""
    table = pd.read_csv(DATA_DIRECTORY / "tables" / f"{name}.csv").select_dtypes("number")
    table = table.sample(min(max_row_count, len(table)), random_state=1, ignore_index=True)
    return (table - table.min()) / (table.max() - table.min()).clip(lower=1e-9)


def compute_masking_probabilities(table: pd.DataFrame, mechanism: str) -> np.ndarray | float:
    """Return each cell's probability of being masked. Its mean is 0.2 in every column that is masked."""
    ranks = table.rank(pct=True).to_numpy()
    if mechanism == "MNAR":
        return 0.4 * ranks
    if mechanism == "MAR":
        return np.where(np.arange(table.shape[1]) == 0, 0, 0.4 * ranks[:, :1])
    return 0.2


def compute_masked_rmse(complete: pd.DataFrame, incomplete: pd.DataFrame, imputed: pd.DataFrame | np.ndarray) -> float:
    errors = (np.asarray(imputed) - complete.to_numpy())[incomplete.isna().to_numpy()]
    return np.sqrt(np.mean(errors**2))


def compute_coverage(cells: pd.DataFrame, y_true: np.ndarray) -> float:
    return np.mean((cells["low"] <= y_true) & (y_true <= cells["high"]))


def run_impute_command(table: pd.DataFrame, directory: str):
    """Impute `table` in a new process, into out.csv in `directory`, and return the time and the peak memory."""
    table.to_csv(Path(directory, "in.csv"), index=False)
    return run_tabmend("impute", Path(directory, "in.csv"), "-o", Path(directory, "out.csv"))


def benchmark_mechanisms() -> None:
    """RMSE on columns scaled to [0, 1], and coverage of the 90% prediction intervals; up to 2,000 rows, 20% masked."""
    records = []
    for name in TABLE_NAMES:
        complete = load_scaled_table(name, 2000)
        for mechanism in ("MCAR", "MAR", "MNAR"):
            incomplete = mask_random_cells(complete, compute_masking_probabilities(complete, mechanism), 1)
            completion = Imputer().fit(incomplete).complete(incomplete)
            imputed_by_method = {
                "tabmend": completion.table,
                "MissForest": create_missforest(5).fit_transform(incomplete),
                "KNN": KNNImputer().fit_transform(incomplete),
            }
            record = {"table": name, "mechanism": mechanism}
            for method, imputed in imputed_by_method.items():
                record[method] = round(compute_masked_rmse(complete, incomplete, imputed), 3)
            coverage = compute_coverage(completion.cells, complete.to_numpy()[incomplete.isna().to_numpy()])
            records.append(record | {"coverage": f"{coverage:.1%}"})
    print_table(records)


def score_unreported_property(table: pd.DataFrame, target: str, articles: np.ndarray, seed: int) -> dict[str, float]:
    article_count = articles.max() + 1
    masked_articles = np.random.default_rng(seed).choice(article_count, article_count // 4, replace=False)
    is_masked = np.isin(articles, masked_articles)
    y_true = table[target][is_masked].to_numpy()
    incomplete = table.assign(**{target: table[target].mask(is_masked)})
    imputer = Imputer().fit(incomplete)
    cells = imputer.complete(incomplete).cells.query("column == @target")
    predictions = {"tabmend": cells["value"].to_numpy(float), **predict_with_tree_ensembles(table, target, is_masked)}
    baseline_mse = np.mean((y_true - incomplete[target].mean()) ** 2)
    scores = {method: 1 - np.mean((y_true - y_pred) ** 2) / baseline_mse for method, y_pred in predictions.items()}
    scores["tabmend's estimate"] = next(score.score for score in imputer.self_check_.columns if score.column == target)
    return scores | {"coverage": compute_coverage(cells, y_true)}


def benchmark_unreported() -> None:
    """1 - MSE / MSE of the mean, for a property that a quarter of the articles omit; the mean of three masks."""
    records = []
    for name in PROPERTY_TABLES:
        table, target, articles = load_property_table(name)
        scores = pd.DataFrame([score_unreported_property(table, target, articles, seed) for seed in (11, 12, 13)])
        records.append({"table": name, **scores.mean().round(3)})
    print_table(records)


def impute_with_mixed_missforest(incomplete: pd.DataFrame, iteration_count: int = 4) -> pd.DataFrame:
    """Run MissForest with a classifier for each categorical column, which scikit-learn's IterativeImputer lacks."""
    categorical_names = incomplete.columns[incomplete.dtypes == np.dtype(object)]
    imputed = incomplete.fillna(
        {name: values.mode()[0] if name in categorical_names else values.mean() for name, values in incomplete.items()}
    )
    for _ in range(iteration_count):
        for name, is_missing in incomplete.isna().items():
            features = pd.get_dummies(imputed.drop(columns=name)).to_numpy(np.float32)
            forest_class = ExtraTreesClassifier if name in categorical_names else ExtraTreesRegressor
            forest = forest_class(max_features="sqrt", n_jobs=-1, random_state=0)
            forest.fit(features[~is_missing], imputed.loc[~is_missing, name])
            imputed.loc[is_missing, name] = forest.predict(features[is_missing])
    return imputed


def benchmark_categories() -> None:
    """Accuracy on the masked categorical cells of 10,000 rows of adult.csv, 20% masked."""
    complete = read_table(DATA_DIRECTORY / "tables" / "adult.csv").sample(10_000, random_state=1, ignore_index=True)
    incomplete = mask_random_cells(complete, 0.2, 1)
    categorical_names = complete.columns[complete.dtypes == np.dtype(object)]
    scored_mask = (incomplete.isna() & complete.notna())[categorical_names].to_numpy()
    imputed_by_method = {
        "tabmend": Imputer().fit_transform(incomplete),
        "MissForest": impute_with_mixed_missforest(incomplete),
        "mode": Imputer("mean").fit_transform(incomplete),
    }
    record = {}
    for method, imputed in imputed_by_method.items():
        is_correct = (imputed[categorical_names] == complete[categorical_names]).to_numpy()
        record[method] = f"{is_correct[scored_mask].mean():.1%}"
    print_table([record])


def benchmark_pooling(repeat_count: int = 200, row_count: int = 300) -> None:
    """Simulated: y = 0.5 x + noise, and z depends on both. x is 30% missing depending on y; y and z 15% at random."""
    pooled_results = []
    single_results = []
    for seed in range(repeat_count):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=row_count)
        y = TRUE_SLOPE * x + rng.normal(size=row_count)
        complete = pd.DataFrame({"x": x, "y": y, "z": 0.5 * x + 0.3 * y + rng.normal(size=row_count)})
        incomplete = complete.assign(**mask_random_cells(complete[["y", "z"]], 0.15, seed + repeat_count))
        masking_probabilities = (0.6 * incomplete["y"].rank(pct=True)).fillna(0.3)
        incomplete["x"] = incomplete["x"].mask(rng.random(row_count) < masking_probabilities)
        imputer = Imputer(random_state=seed).fit(incomplete)

        fits = [stats.linregress(draw["x"], draw["y"]) for draw in imputer.draws(incomplete, 20)]
        pooled = pool([fit.slope for fit in fits], [fit.stderr**2 for fit in fits], df=row_count - 2)
        pooled_results.append(pooled.iloc[0])
        imputed = imputer.transform(incomplete)
        fit = stats.linregress(imputed["x"], imputed["y"])
        half_width = stats.t.ppf(0.975, row_count - 2) * fit.stderr
        single_results.append({"estimate": fit.slope, "low": fit.slope - half_width, "high": fit.slope + half_width})
    print_table(
        [
            {"analysis": "20 draws, pooled", **summarize_slopes(pd.DataFrame(pooled_results))},
            {"analysis": "single imputation", **summarize_slopes(pd.DataFrame(single_results))},
        ]
    )


def summarize_slopes(results: pd.DataFrame) -> dict[str, object]:
    coverage = ((results.low < TRUE_SLOPE) & (results.high > TRUE_SLOPE)).mean()
    return {f"mean slope (true {TRUE_SLOPE})": round(results.estimate.mean(), 3), "95% coverage": f"{coverage:.1%}"}


def benchmark_speed() -> None:
    """The whole command on 5,000 rows of letter.csv, 20% masked, and ten iterations of MissForest."""
    incomplete = mask_random_cells(load_scaled_table("letter", 5000), 0.2, 1)
    with tempfile.TemporaryDirectory() as directory:
        seconds = run_impute_command(incomplete, directory).seconds
    start_time = time.perf_counter()
    create_missforest(10).fit_transform(incomplete)
    reference_seconds = time.perf_counter() - start_time
    speedup = round(reference_seconds / seconds, 1)
    print_table([{"seconds": round(seconds, 1), "MissForest": round(reference_seconds), "speed-up": speedup}])


def benchmark_scale() -> None:
    """The whole command on diabetes130, with its own missing values."""
    table = pd.read_csv(DATA_DIRECTORY / "clinical" / "diabetes130.csv.gz", dtype=str, keep_default_na=False)
    records = []
    with tempfile.TemporaryDirectory() as directory:
        for row_count in (len(table) // 10, len(table)):
            run = run_impute_command(table.head(row_count), directory)
            records.append({"rows": row_count, "seconds": round(run.seconds, 1), "GB": round(run.gigabytes, 2)})
    print_table(records)


def benchmark_wide() -> None:
    """The whole command on 100 simulated rows of ten factors and unit noise, 10% masked."""
    rng = np.random.default_rng(0)
    records = []
    with tempfile.TemporaryDirectory() as directory:
        for column_count in (2000, 10_000):
            signal = (rng.normal(size=(100, 10)) * np.linspace(0.75, 0.15, 10)) @ rng.normal(size=(10, column_count))
            complete = pd.DataFrame(signal + rng.normal(size=signal.shape)).round(3).add_prefix("gene")
            incomplete = mask_random_cells(complete, 0.1, 1)
            run = run_impute_command(incomplete, directory)
            record = {
                "columns": column_count,
                "seconds": round(run.seconds, 1),
                "GB": round(run.gigabytes, 2),
                "RMSE": compute_masked_rmse(complete, incomplete, pd.read_csv(Path(directory, "out.csv"))),
                "KNN": compute_masked_rmse(complete, incomplete, KNNImputer().fit_transform(incomplete)),
            }
            records.append(record)
    print_table(records)


def benchmark_devices() -> None:
    """Seconds to fit and impute on each device, 5% masked, and whether a second run gives identical values."""
    tables = {
        "tablets": mask_random_cells(load_ingredients("tablets"), 0.05, 1),
        "glasses": mask_random_cells(load_ingredients("glasses"), 0.05, 1),
        "diabetes130": read_table(DATA_DIRECTORY / "clinical" / "diabetes130.csv.gz"),
    }
    devices = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    records = []
    for name, incomplete in tables.items():
        record = {"table": name}
        for device in devices:
            first_result = Imputer(device=device).fit_transform(incomplete)
            start_time = time.perf_counter()
            second_result = Imputer(device=device).fit_transform(incomplete)
            record[device] = round(time.perf_counter() - start_time, 1)
            record[f"{device} reproducible"] = second_result.equals(first_result)
        records.append(record)
    print_table(records)


if __name__ == "__main__":
    run_benchmarks(
        benchmark_mechanisms,
        benchmark_unreported,
        benchmark_categories,
        benchmark_pooling,
        benchmark_speed,
        benchmark_scale,
        benchmark_wide,
        benchmark_devices,
    )
