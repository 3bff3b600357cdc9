"""The reports of `train` and `predict`."""

from collections.abc import Sequence

from tabmend.report.classification import add_classification_scores, add_classifier_evaluation
from tabmend.report.learning_curves import plot_learning_curves
from tabmend.report.page import Page
from tabmend.report.regression import add_regression_scores
from tabmend.supervised.batch_prediction import PredictionScores
from tabmend.supervised.classification_scores import NETWORK
from tabmend.supervised.mixed import get_estimators
from tabmend.supervised.score_summary import ScoreSummary
from tabmend.supervised.training import TrainingResult


def build_train_page(table_name: str, result: TrainingResult) -> Page:
    page = Page(f"Model of {table_name}")
    _add_summaries(page, result.summarize_targets())
    page.add_text(*result.format_verdict(), *result.format_notes())
    add_regression_scores(page, result.regression_scores)
    if result.evaluation is not None:
        add_classifier_evaluation(page, result.evaluation)
    classifier, _ = get_estimators(result.model)
    if classifier is not None:
        page.add_heading("Training of the saved classifier")
        caption = "Fine-tuning keeps the weights with the lowest validation loss."
        page.add_figure(plot_learning_curves(classifier.curves_, "validation"), caption)
    return page


def build_predict_page(table_name: str, scores: PredictionScores, notes: Sequence[str]) -> Page:
    page = Page(f"Predictions for {table_name}")
    _add_summaries(page, scores.summarize_targets())
    page.add_text(*scores.notes, *notes)
    page.add_text("These scores are valid only if the model was trained on none of these rows or their groups.")
    add_regression_scores(page, scores.regression)
    if scores.classification:
        add_classification_scores(page, {NETWORK: scores.classification})
    return page


def _add_summaries(page: Page, summaries: Sequence[ScoreSummary]) -> None:
    """Add the sentences of each summary. Later sections have the tables, with all baselines."""
    for summary in summaries:
        page.add_text(summary.headline, important=True)
        page.add_text(*summary.details)
