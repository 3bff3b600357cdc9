"""The workflow of `tabmend impute`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count
from tabmend.impute.completion import Completion
from tabmend.impute.methods import METHODS
from tabmend.impute.options import require_draw_support, validate_method
from tabmend.tables.kinds import parse_column_assignments
from tabmend.tables.layouts.options import LayoutOptions
from tabmend.tables.source import SourceTable
from tabmend.workflows import options
lazy from tabmend.impute.imputer import Imputer
lazy from tabmend.impute.mice_export import KEY_COLUMNS, iter_stacked_frames, write_stacked_csv
lazy from tabmend.models import load_estimator
lazy from tabmend.report.impute import write_report
lazy from tabmend.report.impute_text import serialize_imputation, summarize_imputation
lazy from tabmend.tables.io.read import read_source
lazy from tabmend.tables.io.sidecars import get_cell_list_path, get_sidecar_path, get_stacked_path
lazy from tabmend.tables.io.write import get_writer, write_cell_list, write_source
lazy from tabmend.workflows.run import Run, RunResult, start_run

_REPORT_DRAW_COUNT = 3


@dataclass(frozen=True, kw_only=True)
class ImputeConfig:
    """The options of `run_impute`.

    Parameters
    ----------
    cells
        The file that lists each imputed value with its probability, interval and basis. By default NAME.cells.csv.
    method
        dae, the denoising autoencoder; or a baseline: zero, mean, median or knn.
    group
        The column that identifies each row's source or patient, or none. Detected by default. Naming it adds a
        validation score for rows of a new group.
    bounds
        COL=LO:HI limits a column's imputed values to this range instead of the observed one. Repeatable.
    leave
        Use this column as a predictor, but never impute it. Repeatable.
    fill
        Impute this column even where the observed data do not support that. Repeatable.
    shift
        COL=DELTA adds DELTA to a column's imputed values and draws, for a sensitivity analysis. Repeatable.
    draws
        For multiple imputation: write this many completed tables, as NAME.draw1.csv and so on, and all of them in
        NAME.stacked.csv for R.
    """

    output: options.Output
    cells: Path | None = None
    report: options.Report = None
    method: str = "dae"
    group: str | None = None
    bounds: tuple[str, ...] = ()
    leave: tuple[str, ...] = ()
    fill: tuple[str, ...] = ()
    shift: tuple[str, ...] = ()
    draws: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=1000))] = 0
    ignore: options.Ignore = ()
    save_model: options.SaveModel = None
    model: options.Model = None
    seed: options.Seed = 0
    device: options.Device = "auto"
    jobs: options.Jobs = None
    ingredients: options.Ingredients = options.DEFAULT_INGREDIENTS
    reading: options.Reading = options.DEFAULT_READING


def run_impute(table: Path, config: ImputeConfig, command_line: str = "tabmend") -> RunResult:
    """Impute the missing values of `table`, and write the outputs. A report records `command_line`."""
    _check_options(config)
    with start_run([table, config.model, config.ingredients.alias], config.jobs) as run:
        cell_list, draw_paths = _declare_outputs(run, config)
        source = read_source(table, config.reading).with_output(config.output)
        source.reject_existing_columns(KEY_COLUMNS if config.draws else ())
        imputer = _create_imputer(config, source)
        with source.locate_errors():
            imputation = imputer.impute(source, fit=not config.model, for_other_tables=config.save_model is not None)
            lines = [
                *summarize_imputation(imputation),
                f"Wrote {config.output}, and each imputed value with its interval and basis to {cell_list}.",
            ]
        _write_completion(imputation.completion, config.output)
        write_cell_list(imputation.cells, cell_list, source)
        if config.draws:
            stacked_path = get_stacked_path(config.output)
            written_draws = map(_write_completion, imputer.iter_draws(source, config.draws), draw_paths, strict=True)
            write_stacked_csv(iter_stacked_frames(imputation.values.frame, written_draws), stacked_path)
            lines.append(f"Wrote {format_count(config.draws, 'draw')}, {draw_paths[0]} to {draw_paths[-1]}.")
            lines.append(f"Wrote the stacked draws to {stacked_path}, for mice::as.mids in R.")
        if config.save_model:
            imputer.save(config.save_model)
            lines.append(f"Saved the model to {config.save_model}. {imputer.describe_contents()}")
        if config.report:
            has_draws = METHODS[imputer.method].is_network and imputation.model.column_imputer is not None
            report_draws = list(imputer.iter_draws(source, _REPORT_DRAW_COUNT)) if has_draws else []
            write_report(imputation, config.report, command_line, config.seed, report_draws, config.draws)
            lines.append(f"Report: {config.report}")
        return run.finish(lines, serialize_imputation(imputation), source.warnings)


def _declare_outputs(run: Run, config: ImputeConfig) -> tuple[Path, list[Path]]:
    """Declare every destination, and return the paths of the cell list and of the draws."""
    run.check_destination(config.output)
    cell_list = config.cells or get_cell_list_path(config.output, "cells")
    get_writer(cell_list)
    draw_paths = [get_sidecar_path(config.output, f"draw{number}") for number in range(1, config.draws + 1)]
    sidecars = [] if config.cells else [cell_list]
    if config.draws:
        sidecars += [*draw_paths, get_stacked_path(config.output)]
    run.add_table(config.output, sidecars, is_recorded=config.draws > 0)
    run.add_files(config.cells, config.report, config.save_model)
    return cell_list, draw_paths


def _create_imputer(config: ImputeConfig, source: SourceTable) -> Imputer:
    if config.model:
        imputer = load_estimator(config.model, "Imputer").set_params(blank=config.ingredients.blank)
    else:
        imputer = Imputer(
            config.method,
            group=config.group,
            bounds=parse_column_assignments(config.bounds, format_parameter("bounds")),
            **vars(config.ingredients),
        )
    imputer.set_params(
        ignore=source.find_columns(config.ignore, format_parameter("ignore")),
        random_state=config.seed,
        device=config.device,
        n_jobs=config.jobs,
    )
    # A saved model keeps its own leave, fill and shift, unless they are given again.
    shifts = parse_column_assignments(config.shift, format_parameter("shift"))
    overrides = {"leave": config.leave, "fill": config.fill, "shift": shifts}
    imputer.set_params(**{name: value for name, value in overrides.items() if value})
    return imputer


def _write_completion(completion: Completion, path: Path) -> Completion:
    write_source(completion.patched_source, path, completion.changed_rows)
    return completion


def _check_options(config: ImputeConfig) -> None:
    validate_method(config.method)
    if config.draws:
        require_draw_support(config.method)
    if config.model and config.save_model:
        raise TabmendError(f"Pass either {format_parameter('save_model')} or {format_parameter('model')}, not both.")
    has_layout_options = vars(replace(config.ingredients, blank="auto")) != vars(LayoutOptions())
    if config.model and (config.group or config.bounds or has_layout_options or config.method != "dae"):
        raise TabmendError(
            f"{format_parameter('model')} determines the method, the group, the ingredients and the bounds. "
            "Omit the options that set them."
        )
