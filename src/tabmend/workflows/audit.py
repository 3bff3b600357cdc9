"""The workflow of `tabmend audit`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
lazy import numpy as np

from tabmend.core.errors import ParameterError, TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.splits.options import Execution
from tabmend.workflows import options
from tabmend.workflows.split import DEFAULT_SIMILARITY, Like, PairList, Ratios, Similarity
lazy from tabmend.chemistry.formats import FORMATS_WITH_MOLECULES
lazy from tabmend.report.audit import write_audit_report
lazy from tabmend.report.audit_text import format_audit_summary
lazy from tabmend.splits.auditing.assignment import infer_parts_from_paths
lazy from tabmend.splits.auditing.pipeline import audit_table
lazy from tabmend.tables.io.read import read_source
lazy from tabmend.tables.source import concatenate_files
lazy from tabmend.workflows.run import RunResult, start_run


@dataclass(frozen=True, kw_only=True)
class AuditConfig:
    """The options of `run_audit`.

    Parameters
    ----------
    column
        The column that holds each row's part. Detected by default.
    label
        A categorical or numeric column whose balance is checked, and which --evaluate predicts. Repeatable.
    evaluate
        Train a random forest and a linear model, on this split and on a random one.
    compare
        Run each method of tabmend split on the same rows.
    max_leakage
        Exit with status 3 if the fraction of leaking rows in any part exceeds this; 0.01 is 1%.
    """

    column: str | None = None
    label: Annotated[tuple[str, ...], Parameter(alias="--stratify")] = ()
    ratios: Ratios = None
    evaluate: bool = False
    compare: bool = False
    like: Like = None
    max_leakage: float | None = None
    report: options.Report = None
    pairs: PairList = None
    seed: options.Seed = 0
    jobs: options.Jobs = None
    scheduler: options.Scheduler = None
    similarity: Similarity = DEFAULT_SIMILARITY
    reading: options.Reading = options.DEFAULT_READING


def run_audit(tables: Sequence[Path], config: AuditConfig) -> RunResult:
    """Audit the split in `tables`: one table with a column of parts, or one table for each part."""
    if not tables or (config.column and len(tables) > 1):
        raise TabmendError(
            f"Pass one table with a column of parts, or one file for each part without {format_parameter('column')}."
        )
    if config.max_leakage is not None and not 0 <= config.max_leakage < 1:
        raise ParameterError("max_leakage", config.max_leakage, "a fraction in [0, 1), such as 0.01 for 1%")
    with start_run([*tables, config.pairs, config.like], config.jobs) as run:
        run.add_files(config.report)
        sources = [read_source(path, config.reading, FORMATS_WITH_MOLECULES) for path in tables]
        source = concatenate_files(sources)
        pair_table = None if config.pairs is None else read_source(config.pairs)
        like_table = None if config.like is None else read_source(config.like, formats=FORMATS_WITH_MOLECULES)
        run.add_secondary_warnings(pair_table, like_table)
        parts: str | np.ndarray | None = config.column
        notes = []
        if len(tables) > 1:
            names = infer_parts_from_paths(tables)
            parts = np.repeat(np.array(names, object), list(map(len, sources)))
            assignments = [f"{path} as {name}" for path, name in zip(tables, names, strict=True)]
            notes.append(f"Read {', '.join(assignments)}.")
        with source.locate_errors():
            audit_result = audit_table(
                source,
                parts,
                config.similarity,
                Execution(config.seed, config.jobs, config.scheduler),
                labels=config.label,
                pairs=pair_table,
                like=like_table,
                ratios=config.ratios,
                with_models=config.evaluate,
                with_methods=config.compare,
            )
        audit_result.notes[:0] = notes
        lines = format_audit_summary(audit_result)
        if config.report:
            write_audit_report(audit_result, ", ".join(path.name for path in tables), config.report)
            lines += ["", f"Wrote {config.report}."]
        is_leaky = config.max_leakage is not None and audit_result.max_leakage > config.max_leakage
        if is_leaky:
            limit = format_parameter("max_leakage", config.max_leakage)
            lines += ["", f"Failed: the leakage of {audit_result.max_leakage:.4g} exceeds {limit}."]
        warnings = [warning for file_source in sources for warning in file_source.warnings]
        return replace(run.finish(lines, audit_result.to_dict(), warnings), check_failed=is_leaky)
