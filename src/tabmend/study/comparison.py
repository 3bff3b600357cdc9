"""Model selection within each method, and the comparison of methods on the masks that they share."""

import numpy as np
import pandas as pd

from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count, format_table
from tabmend.study.grid import Run
from tabmend.study.results import Results, aggregate_over_seeds

_METHOD_NAMES = {"dae": "DAE", "knn": "KNN", "imputer": "tabmend Imputer", "missforest": "MissForest"}


def get_method_name(run: Run) -> str:
    key = run.setting.name if run.part == "baselines" else run.part
    return _METHOD_NAMES.get(key, f"{key.capitalize()} fill")


def select_best_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the runs of the configuration with the highest mean R², or the lowest RMSE where R² is undefined."""
    means = runs.groupby("configuration", sort=False)[["diverged", "r2", "rmse"]].mean()
    best_configuration = means.sort_values(["diverged", "r2", "rmse"], ascending=[True, False, True]).index[0]
    return runs[runs["configuration"] == best_configuration]


def compare(results: Results) -> pd.DataFrame:
    """Return a row of scores for each missingness rate and method.

    The maximum over many settings is biased upwards. The held-out protocol therefore scores each seed with the setting
    that was best on the other seeds. `best_r2` is the highest mean R² in the grid, which is also the score under the
    paper's protocol, or with one seed.

    Parameters
    ----------
    results
        The result of `run_study` or `load_results`.
    """
    if not results.parts:
        return pd.DataFrame()
    all_runs = pd.concat([results.runs(part) for part in results.parts], ignore_index=True)
    all_runs["method"] = all_runs["run"].map(get_method_name)
    rows = []
    for missingness, rate_runs in all_runs.groupby("missingness"):
        seeds = sorted(set.intersection(*(set(runs["seed"]) for _, runs in rate_runs.groupby("method"))))
        if not seeds:
            continue
        for method, method_runs in rate_runs.groupby("method", sort=False):
            runs = method_runs[method_runs["seed"].isin(seeds)]
            best_runs = select_best_runs(runs)
            selected_runs = best_runs
            if results.procedure.protocol == "held-out" and len(seeds) > 1:
                selected_runs = pd.concat([_select_on_other_seeds(seed, runs) for seed in seeds])
            settings = dict.fromkeys(run.setting.format_values() for run in selected_runs["run"])
            rows.append(
                {
                    "missingness": missingness,
                    "method": method,
                    **aggregate_over_seeds(selected_runs),
                    "setting": "; ".join(settings),
                    "best_r2": aggregate_over_seeds(best_runs)["r2_mean"],
                    "n_settings": len(runs) // len(seeds),
                    "seeds": seeds,
                }
            )
    return pd.DataFrame(rows)


def _select_on_other_seeds(seed: int, runs: pd.DataFrame) -> pd.DataFrame:
    """Return the run of `seed` whose configuration is the best on the other seeds."""
    seed_mask = runs["seed"] == seed
    best_runs = select_best_runs(runs[~seed_mask])
    return runs[seed_mask & runs["configuration"].isin(best_runs["configuration"])]


def list_caveats(results: Results, comparison: pd.DataFrame) -> list[str]:
    """Return the limitations of `comparison`. The first one states the protocol."""
    if results.procedure.protocol == "paper":
        caveats = [
            "Training fit (paper protocol): each network was trained on the true values of the scored cells, and KNN "
            "received noisy, zero-filled rows. These scores do not estimate the accuracy on unseen cells."
        ]
    else:
        caveats = ["Held-out cells: the scored cells were used in neither training nor scaling."]
    tuned_methods = comparison[comparison["n_settings"] > 1] if len(comparison) else comparison
    if len(tuned_methods) and results.procedure.protocol == "held-out" and (tuned_methods["n_runs"] > 1).all():
        caveats.append("DAE and KNN are scored on each seed with the setting that was best on the other seeds.")
    elif len(tuned_methods):
        caveats.append("The settings of DAE and KNN were selected on the scored cells, so their scores are optimistic.")
    part_runs = [results.runs(part) for part in results.parts]
    if diverged_count := sum(int(runs["diverged"].sum()) for runs in part_runs):
        caveats.append(
            f"{format_count(diverged_count, 'run')} diverged. A configuration with such a run has no scores."
        )
    if results.unfinished_runs:
        unfinished = format_count(len(results.unfinished_runs), "unfinished run")
        caveats.append(f"Excluded {unfinished}. Run the study again to resume it.")
    rates = {rate for runs in part_runs for rate in runs["missingness"]}
    for rate in sorted(rates - set(comparison.get("missingness", ()))):
        caveats.append(
            f"No comparison at {format_percentage(rate)}% missingness: the parts have no seed in common. "
            f"Run them with the same {format_parameter('seeds')}."
        )
    return caveats


def format_percentage(fraction: float) -> str:
    """Return `fraction` in percent, without the percent sign."""
    return f"{100 * fraction:.10g}"


def format_mean_and_std(summary: pd.DataFrame, metric: str, format_spec: str) -> list[str]:
    """Return "mean ± std" of `metric` for each row of a summary or a comparison."""
    texts = []
    for mean, std, diverged_count in summary[[f"{metric}_mean", f"{metric}_std", "n_diverged"]].itertuples(index=False):
        if np.isnan(mean):
            texts.append("diverged" if diverged_count else "undefined")
        elif np.isnan(std):
            texts.append(f"{mean:{format_spec}}")
        else:
            texts.append(f"{mean:{format_spec}} ± {std:{format_spec}}")
    return texts


def format_score_columns(summary: pd.DataFrame) -> dict[str, list[str]]:
    return {
        "R²": format_mean_and_std(summary, "r2", ".3f"),
        "RMSE": format_mean_and_std(summary, "rmse", ".4f"),
        "MAE": format_mean_and_std(summary, "mae", ".4f"),
        "Seconds": format_mean_and_std(summary, "seconds", ".3f"),
    }


def format_comparison(comparison: pd.DataFrame) -> pd.DataFrame:
    """Return `comparison` as a frame of strings."""
    if comparison.empty:
        return pd.DataFrame()
    grid_maxima = [
        f"{row.best_r2:.3f} of {row.n_settings}" if row.n_settings > 1 else "" for row in comparison.itertuples()
    ]
    return pd.DataFrame(
        {
            "Hidden": [f"{format_percentage(rate)}%" for rate in comparison["missingness"]],
            "Method": comparison["method"],
            **format_score_columns(comparison),
            "Best R² in grid": grid_maxima,
            "Setting": comparison["setting"],
        }
    )


def format_frame(frame: pd.DataFrame) -> list[str]:
    """Return a frame of strings as aligned lines, with its header."""
    return format_table([list(frame.columns), *frame.to_numpy().tolist()])
