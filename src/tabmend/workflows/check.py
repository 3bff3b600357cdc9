"""The workflow of `tabmend check`."""

from dataclasses import dataclass, replace
from pathlib import Path

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count
from tabmend.tables.options import ReadOptions
from tabmend.tables.sentinels import ALL_REAL
from tabmend.tables.source import SourceTable
from tabmend.workflows import options
lazy from tabmend.check.detector import AnomalyDetector
lazy from tabmend.check.edits import read_edits
lazy from tabmend.check.table_checker import SCORE_COLUMNS
lazy from tabmend.report.check import write_check_report
lazy from tabmend.report.check_text import format_check_summary, serialize_inspection
lazy from tabmend.tables.io.read import read_source
lazy from tabmend.tables.io.sidecars import get_cell_list_path
lazy from tabmend.tables.io.write import get_writer, write_cell_list, write_source
lazy from tabmend.workflows.run import RunResult, start_run


@dataclass(frozen=True, kw_only=True)
class CheckConfig:
    """The options of `run_check`.

    Parameters
    ----------
    cells
        Write each flagged cell, with its expected value and likely cause, to this file.
    repair
        Write a copy in which errors with a known cause are corrected. They are listed in --cells, or NAME.changes.csv.
    apply
        Skip the check, and write the table with the new values in this file: an edited list from --cells.
    false_alarms
        The false positive rate: the fraction of a clean table's rows that may get a flagged cell in ordinary columns.
    """

    output: options.Output
    cells: Path | None = None
    repair: Path | None = None
    apply: Path | None = None
    false_alarms: float = 0.01
    report: options.Report = None
    ignore: options.Ignore = ()
    seed: options.Seed = 0
    device: options.Device = "auto"
    jobs: options.Jobs = None
    ingredients: options.Ingredients = options.DEFAULT_INGREDIENTS
    reading: options.Reading = options.DEFAULT_READING


def run_check(table: Path, config: CheckConfig) -> RunResult:
    """Score the rows and cells of `table`, or apply an edited cell list to it, and write the outputs."""
    if config.apply is not None:
        if config.cells or config.repair or config.report:
            conflicting = ", ".join(map(format_parameter, ("cells", "repair", "report")))
            raise TabmendError(
                f"{format_parameter('apply')} runs no check, so it cannot be combined with {conflicting}. "
                f"It writes the table to {format_parameter('output')}."
            )
        return _apply_cell_list(table, config.apply, config.output, config.reading)
    with start_run([table, config.ingredients.alias], config.jobs) as run:
        run.add_table(config.output)
        cell_list = config.cells
        if config.repair:
            run.check_destination(config.repair)
            cell_list = config.cells or get_cell_list_path(config.repair, "changes")
            # The list of changes is meant to be edited, so it is recorded, and a rerun cannot discard the edits.
            run.add_table(config.repair, [] if config.cells else [cell_list], is_recorded=not config.cells)
        if config.cells:
            get_writer(config.cells)
        run.add_files(config.cells, config.report)
        source = _read_with_sentinels(table, config.reading).with_output(config.repair or config.output)

        source.reject_existing_columns(SCORE_COLUMNS)
        detector = AnomalyDetector(
            false_alarms=config.false_alarms,
            real=config.reading.real,
            ignore=config.ignore,
            random_state=config.seed,
            device=config.device,
            n_jobs=config.jobs,
            **vars(config.ingredients),
        )
        inspection = detector.fit_inspect(source)
        write_source(inspection.scored_source, config.output, inspection.flagged_rows)
        lines = [
            *format_check_summary(inspection),
            f"Wrote {config.output}: the input table with the columns anomaly_score and anomaly_column.",
        ]
        if cell_list:
            write_cell_list(inspection.formatted_cells, cell_list, source)
            lines.append(f"The flagged cells are listed in {cell_list}.")
        else:
            lines.append(f"To list the flagged cells, pass {format_parameter('cells', 'FILE')}.")
        if config.repair:
            write_source(inspection.repair.patched_source, config.repair, inspection.repair.changed_rows)
            changed_cells = format_count(sum(map(len, inspection.repair.changes.values())), "cell")
            lines.append(f"Wrote {config.repair}, a copy with {changed_cells} changed: those with a new_value.")
        if cell_list and len(inspection.cells):
            apply_option = format_parameter("apply", str(cell_list))
            lines.append(f"To choose the corrections yourself, edit new_value there and pass {apply_option}.")
        if config.report:
            write_check_report(inspection, config.report)
            lines.append(f"Report: {config.report}")
        return run.finish(lines, serialize_inspection(inspection), source.warnings)


def _read_with_sentinels(table: Path, reading: ReadOptions) -> SourceTable:
    """Read sentinel values such as -999 as numbers, so that they are flagged. Other commands reject them."""
    return read_source(table, replace(reading, real=[*reading.real, ALL_REAL]))


def _apply_cell_list(table: Path, cell_list: Path, output: Path, reading: ReadOptions) -> RunResult:
    with start_run([table, cell_list]) as run:
        run.add_table(output)
        source = _read_with_sentinels(table, reading).with_output(output)
        edits = read_edits(cell_list, source)
        write_source(source.with_values(edits.changes), output, edits.changed_rows)
        changed_cells = format_count(len(edits), "cell")
        lines = [*source.notes, f"Wrote {output}, a copy with {changed_cells} changed according to {cell_list}."]
        if edits.skipped_count:
            lines.append(f"Skipped {format_count(edits.skipped_count, 'listed cell')} with no new_value.")
        record = {"changed_cells": len(edits), "skipped_cells": edits.skipped_count, "notes": source.notes}
        return run.finish(lines, record, source.warnings)
