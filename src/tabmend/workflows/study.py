"""The workflow of `tabmend study`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

from tabmend.core.errors import TabmendError
from tabmend.core.files import create_directory
from tabmend.core.manifest import MANIFEST_NAME
from tabmend.workflows import options
lazy from tabmend.core.jobs import limit_jobs
lazy from tabmend.impute.simulate import printed_formulations
lazy from tabmend.report.study import write_report
lazy from tabmend.report.study_text import summarize_study
lazy from tabmend.study import Grid, Procedure, load_table
lazy from tabmend.study.export import export_results
lazy from tabmend.study.grid import QUICK_TEST_GRID, Part
lazy from tabmend.study.results import open_finished_results
lazy from tabmend.study.run import run_unfinished
lazy from tabmend.tables.io.read import read_source
lazy from tabmend.workflows.run import RunResult, start_run

_EXPORT_PATTERNS = ("comparisons/*", "*/summary.json", "*/metrics/*", "*/predictions/*", "*/plots/*")
_MULTIPLE = Parameter(consume_multiple=True)
Floats = Annotated[list[float] | None, _MULTIPLE]
Integers = Annotated[list[int] | None, _MULTIPLE]
Strings = Annotated[list[str] | None, _MULTIPLE]


@dataclass(frozen=True)
class GridOptions:
    """The axes of the grid.

    Parameters
    ----------
    missingness
        The fractions of the cells to mask. By default 0.01 0.05 0.1.
    seeds
        Each gives one mask and one run of every setting. By default 42 50 100.
    learning_rates
        Adam's learning rates. By default 0.1 0.001 0.00001.
    neuron_sizes
        Widths of the hidden layers. By default 256 512 1024.
    epochs
        The numbers of full-batch training steps. By default 100 500 1000 1200.
    k_neighbors
        The numbers of neighbours of KNN. By default 3 5 10 20 50.
    weights
        KNN's weightings. By default uniform distance.
    metrics
        KNN's distance metrics. By default euclidean manhattan cosine.
    baselines
        By default zero mean median imputer. Add missforest to include it; it is slow.
    """

    missingness: Floats = None
    seeds: Integers = None
    learning_rates: Floats = None
    neuron_sizes: Integers = None
    epochs: Integers = None
    k_neighbors: Integers = None
    weights: Strings = None
    metrics: Strings = None
    baselines: Strings = None


@dataclass(frozen=True)
class ProcedureOptions:
    """The settings that all runs in one directory share.

    Parameters
    ----------
    protocol
        held-out, the default, withholds scored cells from every method. paper trains on them, as the original does.
    noise_std
        The standard deviation of the noise on a network's scaled input. By default 0.1.
    precision
        auto, the default, uses bfloat16 where the hardware supports it.
    """

    protocol: Literal["held-out", "paper"] | None = None
    noise_std: float | None = None
    precision: Literal["auto", "float32"] | None = None


@dataclass(frozen=True)
class SkipOptions:
    """The parts to skip.

    Parameters
    ----------
    skip_dae
        Skip the networks.
    skip_knn
        Skip KNN.
    skip_baseline
        Skip the baselines.
    skip_training
        Only regenerate the tables and figures from the stored runs.
    comparison_only
        The same as the part compare.
    """

    skip_dae: bool = False
    skip_knn: bool = False
    skip_baseline: bool = False
    skip_training: bool = False
    comparison_only: bool = False

    def select_parts(self, name: str) -> list[Part]:
        is_skipped: dict[Part, bool] = {"dae": self.skip_dae, "knn": self.skip_knn, "baselines": self.skip_baseline}
        selects_all = name in ("all", "compare")
        return [part for part in is_skipped if not is_skipped[part] and (selects_all or part.startswith(name))]


_DEFAULT_AXES = GridOptions()
_DEFAULT_PROCEDURE = ProcedureOptions()
_DEFAULT_SKIPS = SkipOptions()


@dataclass(frozen=True, kw_only=True)
class StudyConfig:
    """The options of `run_study`.

    Parameters
    ----------
    output
        The directory for the results.
    report
        The path of the HTML report. By default report.html in that directory.
    quick_test
        Run a small subset of the grid.
    no_parallel
        The same as --jobs 1.
    """

    output: Annotated[Path, Parameter(name=["--output", "-o"])] = Path("results")
    report: Path | None = None
    quick_test: bool = False
    axes: Annotated[GridOptions, Parameter(name="*", group=Group.create_ordered("Grid"))] = _DEFAULT_AXES
    procedure: Annotated[ProcedureOptions, Parameter(name="*", group=Group.create_ordered("Procedure"))] = (
        _DEFAULT_PROCEDURE
    )
    skips: Annotated[SkipOptions, Parameter(name="*", group=Group.create_ordered("Skipping"))] = _DEFAULT_SKIPS
    device: options.Device = "auto"
    jobs: options.Jobs = None
    no_parallel: bool = False
    scheduler: options.Scheduler = None
    ignore: options.Ignore = ()
    ingredients: options.Ingredients = options.DEFAULT_INGREDIENTS
    reading: options.Reading = options.DEFAULT_READING


def run_study(part_name: str, table_path: str | None, config: StudyConfig) -> RunResult:
    """Run or resume a study, and write its exports. A `table_path` of None selects a simulated table."""
    parts = config.skips.select_parts(part_name)
    is_export_only = part_name == "compare" or config.skips.comparison_only or config.skips.skip_training
    if not is_export_only and not parts:
        raise TabmendError("Every part is skipped, so there is nothing to run. Skip fewer parts, or use compare.")
    grid = replace(QUICK_TEST_GRID if config.quick_test else Grid(), **_get_set_fields(config.axes))
    procedure = Procedure(**_get_set_fields(config.procedure))
    inputs = [table_path, config.ingredients.alias]
    report_path = config.report or config.output / "report.html"
    _check_destinations(inputs, config.output, report_path)
    study_table = None
    warnings = []
    if table_path is not None:
        source = read_source(table_path, config.reading)
        warnings = source.warnings
        study_table = load_table(source, config.ingredients, ignore=config.ignore)
    elif not is_export_only:
        study_table = load_table(
            printed_formulations(), config.ingredients, ignore=config.ignore, name="the simulated demo table"
        )
    if is_export_only:
        results = open_finished_results(
            config.output, study_table, _get_set_fields(config.procedure), _get_set_fields(config.axes)
        )
    else:
        # Outside the transaction: each finished run is stored at once, so that an interrupted study can resume.
        with limit_jobs(config.jobs):
            n_jobs = 1 if config.no_parallel else config.jobs
            results = run_unfinished(
                study_table,
                config.output,
                grid,
                procedure,
                parts=parts,
                device=config.device,
                n_jobs=n_jobs,
                scheduler=config.scheduler,
            )
    with start_run(inputs, config.jobs) as run:
        run.add_files(report_path)
        export_results(results, results.parts if is_export_only else parts)
        write_report(results, report_path)
        lines, record = summarize_study(results, study_table.notes if study_table else (), report_path)
        return run.finish(lines, record, warnings)


def _check_destinations(inputs: list[str | None], output_directory: Path, report: Path) -> None:
    """Test the report, the directory and the existing exports for being writable, and leave no new directory."""
    with start_run(inputs) as run:
        create_directory(output_directory)
        exports = [path for pattern in _EXPORT_PATTERNS for path in output_directory.glob(pattern) if path.is_file()]
        for path in (report, output_directory / MANIFEST_NAME, *exports):
            run.check_destination(path)
        run.transaction.clean_up()


def _get_set_fields(group: GridOptions | ProcedureOptions) -> dict[str, Any]:
    return {name: value for name, value in vars(group).items() if value is not None}
