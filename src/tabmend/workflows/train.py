"""The workflow of `tabmend train`."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from tabmend.core.parameters import format_parameter
from tabmend.workflows import options
from tabmend.workflows.network_options import (
    DEFAULT_INGREDIENTS,
    DEFAULT_NETWORK,
    DEFAULT_STAGES,
    DeviceCount,
    GroupColumn,
    Ingredients,
    KeyColumn,
    LabelsFile,
    LongColumns,
    Network,
    Stages,
)
lazy from tabmend.features.label_file import LabelFile
lazy from tabmend.features.training_data import load_training_data
lazy from tabmend.nn.distributed import get_torchrun_processes
lazy from tabmend.report.prediction import build_train_page
lazy from tabmend.supervised.training import TrainingResult
lazy from tabmend.tables.io.batches import BatchReader
lazy from tabmend.workflows.run import RunResult, start_run


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """The options of `run_train`.

    Parameters
    ----------
    target
        A numeric or categorical column to predict; blank where unknown. Repeatable.
    refit
        With a split column: after scoring, refit the saved model on all rows.
    """

    target: tuple[str, ...]
    output: Annotated[Path, Parameter(name=["--output", "-o"], help="The model file to write.")]
    labels: LabelsFile = None
    key: KeyColumn = None
    group: GroupColumn = None
    refit: bool = False
    report: options.Report = None
    ignore: options.Ignore = ()
    long: LongColumns = None
    ingredients: Ingredients = DEFAULT_INGREDIENTS
    network: Network = DEFAULT_NETWORK
    stages: Stages = DEFAULT_STAGES
    seed: options.Seed = 0
    device: options.Device = "auto"
    devices: DeviceCount = 1
    jobs: options.Jobs = None
    reading: options.Reading = options.DEFAULT_READING


def run_train(table: Path, config: TrainConfig) -> RunResult | None:
    """Fit a model to `table`, and save it. Under torchrun, processes other than rank 0 return None."""
    with start_run([table, config.labels], config.jobs) as run:
        run.add_files(config.output, config.report)
        # A --type for a target applies to the file that holds the target.
        label_types = [
            pair
            for pair in config.reading.type
            if config.labels is not None and pair.rpartition("=")[0] in config.target
        ]
        table_types = [pair for pair in config.reading.type if pair not in label_types]
        batches = BatchReader(table, replace(config.reading, type=table_types))
        label_file = None
        if config.labels is not None:
            label_file = LabelFile.read(config.labels, batches, config.target, config.key, label_types)
            run.add_secondary_warnings(label_file.source)
        layout = config.ingredients.to_layout_options()
        training_data = load_training_data(
            batches,
            config.target,
            format_parameter("y"),
            config.group,
            config.ignore,
            config.long,
            label_file,
            layout,
            is_supervised=True,
        )
        parameters = asdict(config.network) | asdict(config.stages) | asdict(config.ingredients)
        parameters |= {"long": training_data.table.long_columns, "refit": config.refit, "random_state": config.seed}
        parameters |= {"device": config.device, "devices": config.devices, "n_jobs": config.jobs}
        training = TrainingResult.from_training_data(training_data, parameters, is_detailed=config.report is not None)
        if get_torchrun_processes().rank != 0:
            return None
        training.model.save(config.output)
        if config.report:
            build_train_page(Path(batches.header_source.file_name).name, training).write(config.report)
        contents = training.model.describe_contents()
        lines = [*training.format_scores(), *training.format_notes(), f"Saved the model. {contents}"]
        record = training.to_json() | {"notes": batches.notes, "contents": contents}
        return run.finish(lines, record, batches.warnings, lists_written=True)
