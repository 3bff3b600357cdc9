"""The scores of numeric predictions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tabmend.core.text import format_count, format_score
from tabmend.stats.bootstrap import compute_bootstrap_interval
from tabmend.stats.metrics import compute_mae, compute_r2, compute_rmse
from tabmend.supervised.regression.base_estimators import MEAN
from tabmend.supervised.regression.stacking import COVERAGE
from tabmend.supervised.regression.target_scaler import TargetScaler
from tabmend.supervised.score_summary import ScoreSummary, format_confidence_interval

MODEL = "model"


@dataclass(frozen=True, eq=False, repr=False)
class RegressionScore:
    """The exact values of one target, and their predictions. Errors are measured on the scoring scale of `scaler`."""

    name: str
    scaler: TargetScaler
    y_true: np.ndarray
    predictions: dict[str, np.ndarray]  # MODEL first, and then each baseline by name
    similarity: np.ndarray
    groups: np.ndarray
    test_set_description: str  # completes "on 300 rows"
    coverage: float | None = None  # of the prediction intervals, if they were calibrated on other rows
    within_group_r2: float | None = None  # for new rows of known groups
    out_of_distribution: RegressionScore | None = None  # for molecules that are dissimilar to all training molecules

    @property
    def baseline_names(self) -> list[str]:
        return [name for name in self.predictions if name != MODEL]

    def compute_r2(self, model_name: str = MODEL) -> float:
        return compute_r2(*self.get_scored_values(model_name))

    def compute_errors(self, model_name: str = MODEL) -> np.ndarray:
        y_true, y_pred = self.get_scored_values(model_name)
        return y_pred - y_true

    def compute_metrics(self, model_name: str = MODEL) -> dict[str, float]:
        y_true, y_pred = self.get_scored_values(model_name)
        return {
            "r2": compute_r2(y_true, y_pred),
            "rmse": compute_rmse(y_true, y_pred),
            "mae": compute_mae(y_true, y_pred),
        }

    def get_scored_values(self, model_name: str = MODEL) -> tuple[np.ndarray, np.ndarray]:
        """Return the true and the predicted values on the scoring scale."""
        return self.scaler.to_scoring_scale(self.y_true), self.scaler.to_scoring_scale(self.predictions[model_name])

    @cached_property
    def r2_interval(self) -> tuple[float, float]:
        y_true, y_pred = self.get_scored_values()
        return compute_bootstrap_interval(lambda weights: compute_r2(y_true, y_pred, weights), self.groups)

    @cached_property
    def beats_the_mean(self) -> bool:
        """Whether any model has a positive R², and a significantly lower squared error than the training mean."""
        model_names = (name for name in self.predictions if name != MEAN)
        return any(self._estimate_min_improvement(name) > 0 and self.compute_r2(name) > 0 for name in model_names)

    def figures(self) -> dict[str, Any]:
        """Return the scores under the keys that `--json` prints."""
        record = {
            "rows": len(self.y_true),
            **self.compute_metrics(),
            "r2_interval": self.r2_interval,
            "log_scale": self.scaler.is_logarithmic,
            "covered": self.coverage,
        }
        if not self.baseline_names:
            return record
        return record | {
            "r2_within_groups": self.within_group_r2,
            "r2_unlike_molecules": self.out_of_distribution and self.out_of_distribution.compute_r2(),
            "beats_the_mean": self.beats_the_mean,
            "beside": {name: self.compute_metrics(name) for name in self.baseline_names},
        }

    def describe(self) -> list[str]:
        """Return the lines that the commands print."""
        return self.summarize().format_lines()

    def summarize(self) -> ScoreSummary:
        if not len(self.y_true):
            return ScoreSummary(self.name, f"not scored, because no row {self.test_set_description} has an exact value")
        metric = "R² of log10" if self.scaler.is_logarithmic else "R²"
        r2 = format_score(self.compute_r2()) + format_confidence_interval(self.r2_interval)
        result = f"{metric} {r2} on {format_count(len(self.y_true), 'row')} {self.test_set_description}"
        table = [["model", "R²", "RMSE", "MAE"], self._format_row("ensemble", MODEL)]
        if self.baseline_names:
            best_name = min(self.baseline_names, key=lambda name: self.compute_metrics(name)["rmse"])
            table.append(self._format_row(f"{best_name} (best baseline)", best_name))
        beats_baseline = not self.baseline_names or self.beats_the_mean
        return ScoreSummary(self.name, result, table, self._format_details(), beats_baseline)

    def __repr__(self) -> str:
        metrics = ", ".join(f"{metric}={value:.3g}" for metric, value in self.compute_metrics().items())
        return f"RegressionScore({self.name!r}, {metrics}, rows={len(self.y_true)})"

    def _format_row(self, label: str, model_name: str) -> list[str]:
        metrics = self.compute_metrics(model_name)
        return [label, format_score(metrics["r2"]), f"{metrics['rmse']:.3g}", f"{metrics['mae']:.3g}"]

    def _format_details(self) -> list[str]:
        details = []
        if self.scaler.is_logarithmic:
            factor = 10 ** self.compute_metrics()["rmse"]
            details.append(
                f"The target is skewed, so it is modeled and scored as log10. The RMSE is a factor of {factor:.3g}."
            )
        if self.within_group_r2 is not None:
            details.append(f"R² on new rows of known groups: {format_score(self.within_group_r2)}.")
        if (dissimilar := self.out_of_distribution) is not None:
            similarity = f"median similarity {np.median(dissimilar.similarity):.1f}"
            details.append(f"R² on dissimilar molecules ({similarity}): {format_score(dissimilar.compute_r2())}.")
        if self.coverage is not None:
            details.append(f"The {COVERAGE:.0%} prediction intervals cover {self.coverage:.0%} of these values.")
        return details

    def _estimate_min_improvement(self, model_name: str) -> float:
        """Return the lower bootstrap bound of the model's reduction in squared error, relative to the mean."""
        improvements = np.square(self.compute_errors(MEAN)) - np.square(self.compute_errors(model_name))
        lower_bound, _ = compute_bootstrap_interval(lambda weights: float(weights @ improvements), self.groups)
        return float(improvements.sum()) if np.isnan(lower_bound) else lower_bound
