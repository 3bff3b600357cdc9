"""The workflow of `tabmend embed`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.workflows import options
from tabmend.workflows.network_options import (
    DEFAULT_INGREDIENTS,
    DEFAULT_NETWORK,
    DeviceCount,
    GroupColumn,
    Ingredients,
    LongColumns,
    Network,
)
lazy from tabmend.embed import outputs
lazy from tabmend.embed.embedder import Embedder
lazy from tabmend.embed.evaluation import evaluate_embedding
lazy from tabmend.features.estimator import NetworkEstimator
lazy from tabmend.features.training_data import TrainingData, load_training_data
lazy from tabmend.models import load
lazy from tabmend.nn.distributed import get_torchrun_processes
lazy from tabmend.report.embed import build_embed_page
lazy from tabmend.report.embed_text import format_embedding_notes, summarize_embedding
lazy from tabmend.tables.io.batches import BatchReader
lazy from tabmend.tables.io.write import write_source
lazy from tabmend.workflows.run import RunResult, start_run


@dataclass(frozen=True, kw_only=True)
class EmbedConfig:
    """The options of `run_embed`.

    Parameters
    ----------
    dims
        The dimension of the embedding. By default 10, or half the number of features if that is less.
    label
        A class column that colours the report and evaluates the embedding. It is never a feature.
    denoise
        Write the reconstructed table instead of the embedding.
    decode
        Read an embedding, and write the table that is reconstructed from it. Requires --model.
    """

    output: options.Output
    dims: int | None = None
    label: str | None = None
    denoise: bool = False
    decode: bool = False
    model: options.Model = None
    save_model: options.SaveModel = None
    report: options.Report = None
    ignore: options.Ignore = ()
    group: GroupColumn = None
    long: LongColumns = None
    ingredients: Ingredients = DEFAULT_INGREDIENTS
    network: Network = DEFAULT_NETWORK
    seed: options.Seed = 0
    device: options.Device = "auto"
    devices: DeviceCount = 1
    jobs: options.Jobs = None
    reading: options.Reading = options.DEFAULT_READING


def run_embed(table: Path, config: EmbedConfig) -> RunResult | None:
    """Embed `table`, and write the outputs. Under torchrun, processes other than rank 0 return None."""
    fit_options = {
        "dims": config.dims,
        "label": config.label,
        "group": config.group,
        "save_model": config.save_model,
        "report": config.report,
    }
    _check_mode(config.model, config.decode, config.denoise, fit_options | asdict(config.network))
    with start_run([table, config.model], config.jobs) as run:
        run.add_table(config.output)
        run.add_files(config.save_model, config.report)
        batches = BatchReader(table, config.reading)
        training_data = None
        if config.model is None:
            labels = [config.label] if config.label else []
            layout = config.ingredients.to_layout_options()
            training_data = load_training_data(
                batches, labels, format_parameter("labels"), config.group, config.ignore, config.long, layout=layout
            )
            embedder = Embedder(
                config.dims,
                long=training_data.table.long_columns,
                random_state=config.seed,
                **asdict(config.network),
                **asdict(config.ingredients),
            )
            embedder.set_params(device=config.device, devices=config.devices, n_jobs=config.jobs)
            embedder.fit(training_data.table.dataset, groups=training_data.groups)
        else:
            embedder = _load_model(config.model, needs_decoder=config.decode or config.denoise)
            embedder.set_params(device=config.device, n_jobs=config.jobs)
            embedder.long = config.long or embedder.long
        if get_torchrun_processes().rank != 0:
            return None
        if config.decode:
            output_batches = outputs.decode_batches(embedder, batches)
        elif config.denoise:
            output_batches = outputs.denoise_batches(embedder, batches)
        else:
            output_batches = outputs.encode_batches(embedder, batches)
        write_source(output_batches, config.output)
        lines = batches.notes
        record: dict[str, Any] = {}
        if training_data:
            lines, record = _evaluate_model(embedder, training_data, batches.header_source.file_name, config.report)
        if config.save_model:
            embedder.save(config.save_model)
            record["contents"] = embedder.describe_contents()
            lines = [*lines, f"Saved the model. {record['contents']}"]
        record |= {"notes": batches.notes, "dims": len(embedder.get_feature_names_out())}
        return run.finish(lines, record, batches.warnings, lists_written=True)


def _check_mode(model: Path | None, decode: bool, denoise: bool, fit_options: dict[str, Any]) -> None:
    model_option = format_parameter("model")
    if decode and (denoise or model is None):
        raise TabmendError(
            f"{format_parameter('decode')} reconstructs a table from its embedding. "
            f"Pass the {model_option} that wrote the embedding, and omit {format_parameter('denoise')}."
        )
    for name, value in fit_options.items():
        if model is not None and value is not None:
            raise TabmendError(f"{format_parameter(name)} applies only to fitting a model. Omit it, or {model_option}.")


def _load_model(path: Path, needs_decoder: bool) -> Any:
    model = load(path)
    model = getattr(model, "classifier", model)
    if not isinstance(model, Embedder if needs_decoder else NetworkEstimator):
        commands = "embed" if needs_decoder else "embed or train"
        raise TabmendError(f"{path}: the model is of type {type(model).__name__}. Pass one saved by {commands}.")
    return model


def _evaluate_model(
    model: Embedder, training_data: TrainingData, table_name: str, report: Path | None
) -> tuple[list[str], dict[str, Any]]:
    """Return the summary and the JSON record of a fitted `model`, and write `report` if it is given."""
    if training_data.labels is None and report is None:
        return summarize_embedding(model, training_data, None)

    evaluation = evaluate_embedding(model, training_data.table.dataset, training_data.labels, training_data.groups)
    if report is not None:
        notes = format_embedding_notes(model, training_data)
        build_embed_page(Path(table_name).name, model, evaluation, notes).write(report)
    return summarize_embedding(model, training_data, evaluation)
