"""The workflow of `tabmend split`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count
from tabmend.splits.options import Execution, Method, SimilarityConfig, SubsampleConfig
from tabmend.workflows import options
lazy from tabmend.chemistry.formats import FORMATS_WITH_MOLECULES
lazy from tabmend.report.split_text import build_split_json, format_split_summary
lazy from tabmend.splits.parts import Parts
lazy from tabmend.splits.request import SplitRequest
lazy from tabmend.splits.splitting import split_table
lazy from tabmend.tables.io.read import read_source
lazy from tabmend.tables.io.write import write_source
lazy from tabmend.workflows.part_files import prepare_part_directory, write_parts
lazy from tabmend.workflows.run import RunResult, start_run

Similarity = Annotated[SimilarityConfig, Parameter(name="*", group=Group.create_ordered("Similarity"))]
Subsampling = Annotated[SubsampleConfig, Parameter(name="*", group=Group.create_ordered("Subsample method"))]
Ratios = Annotated[
    tuple[float, ...] | None,
    Parameter(
        consume_multiple=True, help="The sizes of train, val and test, or of train and test. By default 70 20 10."
    ),
]
PairList = Annotated[
    Path | None, Parameter(help="A table of similar pairs: two id columns, and optionally a similarity or distance.")
]
Like = Annotated[
    Path | None,
    Parameter(help="A table of deployment rows, whose similarity to the training rows the split should match."),
]
DEFAULT_SIMILARITY = SimilarityConfig()
DEFAULT_SUBSAMPLE = SubsampleConfig()


@dataclass(frozen=True, kw_only=True)
class SplitConfig:
    """The options of `run_split`.

    Parameters
    ----------
    output
        The input table with the columns split and cluster. Its extension selects the format.
    out_dir
        A directory for one file per part: train.csv, val.csv and test.csv.
    folds
        Create this many cross-validation folds of equal size instead.
    stratify
        A categorical or numeric column to balance across the parts. Repeatable.
    allow_discard
        If clusters are too large for the requested sizes, discard as few rows as the search can find, and mark them.
    nearest
        The target mean similarity of held-out rows to their nearest training row. By default, the lowest.
    time
        A date or numeric column for a temporal split: the earlier rows are the training set.
    extend
        Keep the parts in the column split, and assign the rows in which it is empty.
    method
        Only graph keeps similar rows together. The others are baselines.
    """

    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None
    out_dir: Path | None = None
    ratios: Ratios = None
    folds: int | None = None
    stratify: tuple[str, ...] = ()
    allow_discard: bool = False
    nearest: float | None = None
    like: Like = None
    time: str | None = None
    extend: bool = False
    method: Method = "graph"
    pairs: PairList = None
    seed: options.Seed = 0
    jobs: options.Jobs = None
    scheduler: options.Scheduler = None
    similarity: Similarity = DEFAULT_SIMILARITY
    subsample: Subsampling = DEFAULT_SUBSAMPLE
    reading: options.Reading = options.DEFAULT_READING


def run_split(table: Path, config: SplitConfig) -> RunResult:
    """Split `table`, and write it with its parts labelled, or one file for each part."""
    request = SplitRequest(
        ratios=config.ratios,
        folds=config.folds,
        method=config.method,
        subsample=config.subsample,
        allow_discard=config.allow_discard,
        nearest=config.nearest,
        time=config.time,
        extend=config.extend,
    )
    if config.output is None and config.out_dir is None:
        raise TabmendError(
            f"No output was specified. Pass {format_parameter('output', 'FILE')}, "
            f"{format_parameter('out_dir', 'DIRECTORY')}, or both."
        )
    with start_run([table, config.pairs, config.like], config.jobs) as run:
        if config.output:
            run.add_table(config.output)
        if config.out_dir:
            part_names = None if config.extend else Parts.from_options(config.ratios, config.folds).names
            manifest = prepare_part_directory(run, config.out_dir, part_names)
        source = read_source(table, config.reading, FORMATS_WITH_MOLECULES)
        pair_table = None if config.pairs is None else read_source(config.pairs)
        like_table = None if config.like is None else read_source(config.like, formats=FORMATS_WITH_MOLECULES)
        run.add_secondary_warnings(pair_table, like_table)
        request = replace(request, like=like_table)
        execution = Execution(config.seed, config.jobs, config.scheduler)
        assignment = split_table(source, config.similarity, config.stratify, pair_table, request, execution)
        labeled_table = assignment.append_columns(source)
        if config.output:
            write_source(labeled_table, config.output)
        if config.out_dir:
            parts = {name: labeled_table.select_rows(assignment.get_part_mask(name)) for name in assignment.sizes.part}
            write_parts(run, config.out_dir, manifest, parts)
            if unassigned_count := len(source) - sum(map(len, parts.values())):
                run.warnings.append(
                    f"Left out {format_count(unassigned_count, 'unassigned row')} from the files in {config.out_dir}."
                )
        return run.finish(
            format_split_summary(assignment), build_split_json(assignment), source.warnings, lists_written=True
        )
