"""`tabmend impute` on missingness that follows the sources, against baselines that know its type and the total."""

from collections.abc import Iterable
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import DATA_DIRECTORY, load_ingredients, print_table, run_benchmarks
from sklearn.metrics import r2_score

from tabmend import Imputer
from tabmend.impute.formulations import grouping, networks
from tabmend.impute.formulations.autoencoder import AutoencoderPredictions, CrossFittedAutoencoders
from tabmend.impute.formulations.baselines import RESIDUAL_BASELINES
from tabmend.impute.formulations.compositions import Compositions
from tabmend.impute.formulations.fraction_network import FractionNetwork
from tabmend.impute.formulations.missingness_types import MissingnessType
from tabmend.impute.formulations.series_features import compute_series_features
from tabmend.impute.formulations.series_layer import SeriesLayer
from tabmend.impute.simulate import lost_by_sources

TABLES = ("tablets", "glasses_small", "matrix_tablets", "alloys")
SEEDS = (21, 22)
# The fractions of sources that omit some amounts, all amounts, or entire columns.
RATES_BY_SCENARIO = {
    "some amounts": {"some": 0.25, "every": 0, "silent": 0},
    "all amounts": {"some": 0, "every": 0.15, "silent": 0},
    "columns": {"some": 0, "every": 0, "silent": 0.25},
    "mixed": {"some": 0.1, "every": 0.05, "silent": 0.1},
}
NEIGHBOR_COUNT = 10
ERROR_RATIO = "error ÷ best baseline"
COVERAGES = ["coverage of the R² interval", "coverage of prediction intervals"]


def predict_baselines(incomplete: pd.DataFrame, is_known_used: np.ndarray) -> dict[str, np.ndarray]:
    """Return each baseline's amounts for the missing cells, scaled to their row's residual total.

    `is_known_used` marks the rows in which every missing cell is a used ingredient.
    """
    missing_mask = incomplete.isna().to_numpy()
    amounts = incomplete.fillna(0).to_numpy()
    roots = np.sqrt(incomplete.to_numpy())
    is_listed = (amounts > 0) | missing_mask
    medians = incomplete.where(incomplete > 0).median()
    typical = np.where(is_known_used[:, None], medians.fillna(medians.median()), incomplete.mean().fillna(0))
    neighbor_means = typical.copy()
    for row in np.flatnonzero(missing_mask.any(axis=1)):
        distances = np.nansum((roots - roots[row]) ** 2, axis=1)
        if is_known_used[row]:
            distances += 3 * (is_listed != is_listed[row]).sum(axis=1)
        order = np.argsort(distances)
        for column in np.flatnonzero(missing_mask[row]):
            is_donor = amounts[order, column] > 0 if is_known_used[row] else ~missing_mask[order, column]
            if is_donor.any():
                neighbor_means[row, column] = amounts[order[is_donor][:NEIGHBOR_COUNT], column].mean()
    residual_totals = (100 - amounts.sum(axis=1, keepdims=True)).clip(0)
    predictions = {}
    for name, estimates in zip(RESIDUAL_BASELINES, (1.0, typical, neighbor_means), strict=True):
        weights = estimates * missing_mask
        predictions[name] = (weights * residual_totals / weights.sum(axis=1, keepdims=True).clip(1e-12))[missing_mask]
    return predictions


def score_mask(complete: pd.DataFrame, articles: pd.Series | None, missing_mask: np.ndarray) -> dict[str, float]:
    incomplete = complete.mask(missing_mask)
    y_true = complete.to_numpy()[missing_mask]
    table = incomplete if articles is None else pd.concat([incomplete, articles], axis=1)
    imputer = Imputer().fit(table)
    completion = imputer.complete(table)
    estimate = imputer.self_check_.ingredients.scores["dae"]
    r2 = r2_score(y_true, completion.table[complete.columns].fillna(0).to_numpy()[missing_mask])
    cells = completion.cells
    amounts = complete.to_numpy()[cells["row"], complete.columns.get_indexer(cells["column"])]
    is_covered = (cells["low"] - 1e-4 <= amounts) & (amounts <= cells["high"] + 1e-4)
    baselines = predict_baselines(incomplete, is_known_used=~(missing_mask & (complete.to_numpy() == 0)).any(axis=1))
    return {
        "tabmend": r2,
        **{name: r2_score(y_true, y_pred) for name, y_pred in baselines.items()},
        "estimated": estimate.r2,
        "coverage of the R² interval": estimate.r2_low <= r2 <= estimate.r2_high,
        "coverage of prediction intervals": is_covered[amounts > 0].mean(),
    }


def score_scenarios(scenarios: Iterable[str], has_group_column: bool = True) -> pd.DataFrame:
    scores_by_case = {}
    for name in TABLES:
        complete = load_ingredients(name)
        articles = pd.read_csv(DATA_DIRECTORY / "formulations" / f"{name}.csv")["article"]
        for scenario in scenarios:
            rates = RATES_BY_SCENARIO[scenario]
            masks = [lost_by_sources(complete.to_numpy(), articles, **rates, seed=seed) for seed in SEEDS]
            records = [score_mask(complete, articles if has_group_column else None, mask) for mask in masks]
            scores_by_case[name, scenario] = pd.DataFrame(records).mean()
    scores = pd.DataFrame(scores_by_case).T.rename_axis(["table", "missing"])
    scores[ERROR_RATIO] = (1 - scores["tabmend"]) / (1 - scores[list(RESIDUAL_BASELINES)].max(axis=1))
    return scores


def summarize_scores(scores: pd.DataFrame) -> dict[str, float]:
    return {
        ERROR_RATIO: round(np.exp(np.log(scores[ERROR_RATIO]).mean()), 2),
        "estimated minus true R²": round((scores["estimated"] - scores["tabmend"]).mean(), 2),
        **scores[COVERAGES].mean().round(2),
    }


def benchmark_accuracy() -> None:
    """R² on the missing cells, its cross-validated estimate, and the coverage of the intervals. Means of two masks."""
    scores = score_scenarios(RATES_BY_SCENARIO)
    print_table(scores.round(2).reset_index().to_dict("records"))
    print_table([summarize_scores(scores)])


def benchmark_ablation() -> None:
    """Mixed missingness, two masks of each table, with one component removed at a time."""

    def predict_zeros(_: CrossFittedAutoencoders, compositions: Compositions) -> AutoencoderPredictions:
        return AutoencoderPredictions(*np.zeros((3, *compositions.fractions.shape), np.float32))

    def assume_random_cells(compositions: Compositions, mask: np.ndarray, *_: object) -> np.ndarray:
        return np.tile(np.eye(len(MissingnessType))[MissingnessType.CELLS], (mask.sum(), 1))

    patches_by_component = {
        "nothing": [],
        "the missingness types": [patch.object(grouping, "estimate_type_probabilities", assume_random_cells)],
        "the other rows of the group": [
            patch.object(
                SeriesLayer, "forward", lambda self, hidden, probability, proportion, *_: (hidden, proportion)
            ),
            patch.object(networks, "compute_series_features", lambda rows: 0 * compute_series_features(rows)),
        ],
        "the autoencoder": [
            patch.object(CrossFittedAutoencoders, "predict", predict_zeros),
            patch.object(CrossFittedAutoencoders, "fit", lambda *_: []),
        ],
        "pretraining on simulated tables": [patch.object(FractionNetwork, "load_pretrained_weights", lambda _: None)],
        "fine-tuning the fraction network": [patch.object(FractionNetwork, "fit", lambda *_: [])],
        "the column of articles": [],
    }
    for component, patches in patches_by_component.items():
        with ExitStack() as stack:
            for patcher in patches:
                stack.enter_context(patcher)
            scores = score_scenarios(["mixed"], has_group_column=component != "the column of articles")
        print_table([{"without": component, **summarize_scores(scores)}])


if __name__ == "__main__":
    run_benchmarks(benchmark_accuracy, benchmark_ablation)
