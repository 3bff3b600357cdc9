"""The section of a report on categorical targets."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_curve

from tabmend.report.page import Page, create_figure, format_plot_label
from tabmend.supervised.classification_scores import NETWORK, ClassificationScore
from tabmend.supervised.classifier_evaluation import ClassifierEvaluation
from tabmend.supervised.importance import MAX_PERMUTED_COLUMNS

_METRIC_HEADINGS = {
    "rows": "Rows",
    "auc": "AUC",
    "average_precision": "Average precision",
    "accuracy": "Accuracy",
    "brier": "Brier score",
    "log_loss": "Log loss",
}
_MAX_PLOTTED_COLUMNS = 20
_POSITIVES_PER_BIN = 8
_REFERENCE_LINE_STYLE: dict[str, Any] = {"color": "0.7", "linestyle": ":", "zorder": 0}


def add_classifier_evaluation(page: Page, evaluation: ClassifierEvaluation) -> None:
    page.add_text(
        f"The classification scores are for {evaluation.test_row_count:,} test rows. The baselines were trained on the "
        f"network's inputs, for {evaluation.baseline_row_count:,} of its {evaluation.train_row_count:,} labeled rows. "
        "If a class has few test rows, a small difference is not significant."
    )
    add_classification_scores(page, evaluation.scores)
    page.add_heading("Permutation importance")
    page.add_figure(
        plot_importance(evaluation.importance),
        "The increase in the network's test loss when one column is permuted. Correlated columns divide their "
        f"importance, and importance does not show causation. At most {MAX_PERMUTED_COLUMNS} columns are tested: those "
        "with the largest covariance with the predictions.",
    )


def add_classification_scores(page: Page, scores_by_model: Mapping[str, list[ClassificationScore]]) -> None:
    scores_by_target = [
        {model_name: scores[index] for model_name, scores in scores_by_model.items()}
        for index in range(len(scores_by_model[NETWORK]))
    ]
    rows = [
        {"Target": score.target.name, "Model": model_name, **score.to_json()}
        for model_scores in scores_by_target
        for model_name, score in model_scores.items()
    ]
    page.add_heading("Classification scores")
    table = pd.DataFrame(rows)[["Target", "Model", *_METRIC_HEADINGS]]
    page.add_table(table.round(4).rename(columns=_METRIC_HEADINGS))
    for model_scores in scores_by_target:
        network_score = model_scores[NETWORK]
        if network_score.positive_classes:
            page.add_heading(network_score.target.name)
            page.add_figure(plot_score_curves(model_scores), _describe_classes(network_score))


def plot_score_curves(model_scores: Mapping[str, ClassificationScore]) -> Figure:
    """Plot the ROC, precision–recall and calibration curves of each model, for one target."""
    figure, (roc_panel, precision_panel, calibration_panel) = create_figure(3, panel_size=(3.4, 3.3))
    for model_name, score in model_scores.items():
        y_true, probabilities = score.pool_classes()
        false_positive_rates, true_positive_rates, _ = roc_curve(y_true, probabilities)
        roc_panel.plot(false_positive_rates, true_positive_rates, label=model_name)
        precisions, recalls, _ = precision_recall_curve(y_true, probabilities, drop_intermediate=True)
        precision_panel.step(recalls, precisions, where="post")
        # Quantile bins suit a rare class. With many classes, nearly all of them would be close to 0.
        strategy = "quantile" if len(score.positive_classes) == 1 else "uniform"
        bin_count = int(np.clip(y_true.sum() // _POSITIVES_PER_BIN, 3, 10))
        observed, predicted = calibration_curve(y_true, probabilities.clip(0, 1), n_bins=bin_count, strategy=strategy)
        calibration_panel.plot(predicted, observed, marker="o", markersize=3)
    roc_panel.axline((0, 0), slope=1, **_REFERENCE_LINE_STYLE)
    precision_panel.axhline(y_true.mean(), **_REFERENCE_LINE_STYLE)
    calibration_panel.axline((0, 0), slope=1, **_REFERENCE_LINE_STYLE)
    roc_panel.set(title="ROC", xlabel="False positive rate", ylabel="True positive rate")
    precision_panel.set(title="Precision–recall", xlabel="Recall", ylabel="Precision", ylim=(0, 1.03))
    calibration_panel.set(title="Calibration", xlabel="Predicted probability", ylabel="Observed frequency")
    roc_panel.legend(frameon=False, fontsize="small", loc="lower right")
    return figure


def plot_importance(importance: pd.Series) -> Figure:
    largest = importance.head(_MAX_PLOTTED_COLUMNS)[::-1]
    figure, (panel,) = create_figure(panel_size=(6.5, 0.9 + 0.22 * len(largest)))
    panel.barh(range(len(largest)), largest.to_numpy(), tick_label=[format_plot_label(name) for name in largest.index])
    panel.set(xlabel="Increase in log loss")
    return figure


def _describe_classes(score: ClassificationScore) -> str:
    counts = np.bincount(score.y_true)
    majority = f"Always predicting the most frequent class has an accuracy of {counts.max() / counts.sum():.1%}."
    if len(score.positive_classes) > 1:
        return f"One-vs-rest curves, micro-averaged over the classes. {majority}"
    (index,) = score.positive_classes
    return f'Positive class "{score.target.levels[index]}": {counts[index]:,} of {counts.sum():,} rows. {majority}'
