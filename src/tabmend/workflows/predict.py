"""The workflow of `tabmend predict`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabmend.core.errors import TabmendError
from tabmend.core.progress import track_progress
from tabmend.core.text import format_list
from tabmend.workflows import options
from tabmend.workflows.network_options import KeyColumn, LabelsFile, LongColumns
lazy from tabmend.features.label_file import LabelFile
lazy from tabmend.models import load
lazy from tabmend.report.prediction import build_predict_page
lazy from tabmend.supervised.batch_prediction import BatchPredictor, get_target_names, restore_empty_rows
lazy from tabmend.supervised.mixed import SupervisedModel, get_estimators
lazy from tabmend.tables.io.batches import BatchReader
lazy from tabmend.tables.io.write import write_source
lazy from tabmend.workflows.run import RunResult, start_run


@dataclass(frozen=True, kw_only=True)
class PredictConfig:
    """The options of `run_predict`."""

    output: options.Output
    labels: LabelsFile = None
    key: KeyColumn = None
    report: options.Report = None
    long: LongColumns = None
    device: options.Device = "auto"
    jobs: options.Jobs = None
    reading: options.Reading = options.DEFAULT_READING


def run_predict(model: Path, table: Path, config: PredictConfig) -> RunResult:
    """Write the predictions of the saved `model` for `table`, and score them if the true values are present."""
    with start_run([model, table, config.labels], config.jobs) as run:
        run.add_table(config.output)
        run.add_files(config.report)
        estimator = _load_model(model, config.device, config.jobs, config.long)
        batches = BatchReader(table, config.reading)
        targets = get_target_names(estimator)
        label_file = None if config.labels is None else LabelFile.read(config.labels, batches, targets, config.key)
        run.add_secondary_warnings(label_file.source if label_file else None)
        predictor = BatchPredictor(estimator, batches, label_file)
        if not predictor.has_true_values and (config.report or config.labels):
            raise TabmendError(
                f"{config.labels or table}: scoring requires the true values. "
                f"Add one of these columns: {format_list(targets)}."
            )
        with track_progress("Predicting", None):
            output = restore_empty_rows(iter(predictor), config.output) if predictor.preserves_rows else predictor
            write_source(output, config.output)
        evaluation = predictor.compute_scores()
        notes = [*batches.notes, *predictor.notes]
        lines = [*evaluation.format_scores(), *evaluation.notes, *notes]
        if config.report:
            build_predict_page(Path(batches.header_source.file_name).name, evaluation, notes).write(config.report)
        scores = {score.target.name: score.to_json() for score in evaluation.classification}
        scores |= {score.name: score.figures() for score in evaluation.regression}
        record = {"scores": scores, "notes": notes, "outside": predictor.flagged_count}
        return run.finish(lines, record, batches.warnings, lists_written=True)


def _load_model(path: Path, device: str, jobs: int | None, long: tuple[str, ...] | None) -> Any:
    model = load(path)
    if not isinstance(model, SupervisedModel):
        raise TabmendError(f"{path}: the model is of type {type(model).__name__}. Pass one saved by train.")
    for estimator in filter(None, get_estimators(model)):
        if not hasattr(estimator, "targets_"):
            raise TabmendError(f"{path}: the model is only pre-trained. Fine-tune it, or use it with embed.")
        estimator.set_params(device=device, n_jobs=jobs, long=long or estimator.long)
    return model
