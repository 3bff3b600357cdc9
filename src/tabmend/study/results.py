"""A study's results as data frames, read from its directory."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tabmend.core.errors import TabmendError
from tabmend.core.files import PathLike
from tabmend.core.text import format_count
from tabmend.persistence.container import State
from tabmend.study.grid import PARTS, Grid, Part, Run
from tabmend.study.protocol import SCORE_NAMES
from tabmend.study.store import Store
from tabmend.study.table import StudyTable


class Results:
    """The runs of each part's most recent grid. A configuration is included once all its seeds have finished.

    Parameters
    ----------
    store
        The study's directory. `load_results` and `run_study` open it.
    fresh_runs
        The number of runs that were computed by this call, and not read from the directory.
    **axes
        Axes that replace those of the stored grids, to select other runs in the directory.
    """

    def __init__(self, store: Store, fresh_runs: int = 0, **axes: Any) -> None:
        self.store = store
        self.procedure = store.procedure
        self.table = store.table
        self.directory = store.directory
        self.fresh_runs = fresh_runs
        self.grids: dict[Part, Grid] = {
            part: replace(grid, **axes) for part in PARTS if (grid := store.read_grid(part))
        }
        planned_runs = [run for part, grid in self.grids.items() for run in grid.runs(part)]
        metrics_by_run = {run: state["facts"] for run in planned_runs if (state := store.read_run(run))}
        self.unfinished_runs = [run for run in planned_runs if run not in metrics_by_run]
        incomplete_configurations = {run.configuration for run in self.unfinished_runs}
        self._metrics_by_run = {
            run: metrics
            for run, metrics in metrics_by_run.items()
            if run.configuration not in incomplete_configurations
        }
        self.parts = [part for part in PARTS if any(run.part == part for run in self._metrics_by_run)]

    def __repr__(self) -> str:
        run_count = format_count(len(self._metrics_by_run), "run")
        return f"<Results in {self.directory}: {run_count} of {self.parts}, {self.procedure.protocol} protocol>"

    def runs(self, part: Part) -> pd.DataFrame:
        """Return a row for each run of `part`: its setting, scores, seconds and device, and whether it diverged."""
        return pd.DataFrame(
            _serialize_configuration(run) | {"seed": run.seed, **metrics, "run": run}
            for run, metrics in self._metrics_by_run.items()
            if run.part == part
        )

    def summary(self, part: Part) -> pd.DataFrame:
        """Return a row for each configuration of `part`, with means and standard deviations over its seeds."""
        if part not in self.parts:
            return pd.DataFrame()
        return pd.DataFrame(
            _serialize_configuration(runs["run"].iloc[0]) | aggregate_over_seeds(runs) | {"runs": list(runs["run"])}
            for _, runs in self.runs(part).groupby("configuration", sort=False)
        )

    def predictions(self, runs: Sequence[Run]) -> pd.DataFrame:
        """Return a row for each masked cell of `runs`: its indices, and its true and predicted value, also scaled."""
        frames = []
        for run in runs:
            ground_truth = self.store.read_ground_truth(run.missingness, run.seed)
            y_pred = self._read_finished_run(run)["predicted"]
            columns = {
                "seed": run.seed,
                "row": ground_truth.row_indices,
                "column": ground_truth.column_indices,
                "truth": ground_truth.y_true,
                "predicted": y_pred,
                "truth_scaled": ground_truth.scale_values(ground_truth.y_true),
                "predicted_scaled": ground_truth.scale_values(y_pred),
            }
            frames.append(pd.DataFrame(columns))
        return pd.concat(frames, ignore_index=True)

    def read_losses(self, run: Run) -> np.ndarray:
        """Return a network's training loss at each epoch."""
        return self._read_finished_run(run)["losses"]

    def _read_finished_run(self, run: Run) -> State:
        if (state := self.store.read_run(run)) is None:
            raise KeyError(run.name)
        return state


def _serialize_configuration(run: Run) -> dict[str, Any]:
    return {"configuration": run.configuration, "missingness": run.missingness, **run.setting._asdict()}


def aggregate_over_seeds(runs: pd.DataFrame) -> dict[str, Any]:
    """Return the mean and the sample standard deviation of each score, and of the time.

    The scores are NaN if any run diverged, since the mean of the other runs would be biased upwards.
    """
    diverged_count = int(runs["diverged"].sum())
    statistics: dict[str, Any] = {"n_runs": len(runs), "n_diverged": diverged_count}
    for name in (*SCORE_NAMES, "seconds"):
        is_undefined = diverged_count > 0 and name != "seconds"
        statistics[f"{name}_mean"] = np.nan if is_undefined else float(runs[name].mean())
        statistics[f"{name}_std"] = np.nan if is_undefined else float(runs[name].std())
    return statistics


def load_results(folder: PathLike = "results") -> Results:
    """Return the results of a stored study, whether or not it has finished.

    Parameters
    ----------
    folder
        The directory that `run_study` or the command wrote.
    """
    return Results(Store(folder))


def open_finished_results(
    directory: PathLike, table: StudyTable | None, procedure_fields: dict[str, Any], axes: dict[str, Any]
) -> Results:
    """Return the stored runs. Raise TabmendError if there are none, or if they are of another table or procedure."""
    store = Store(directory)
    store.check_compatible(table, **procedure_fields)
    results = Results(store, **axes)
    if not results.parts:
        raise TabmendError(f"{directory}: no configuration has finished all its seeds. Run the study first.")
    return results
