"""The steps that all workflows share: validating destinations, limiting jobs, and committing the outputs together."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from tabmend.core.errors import TabmendError
from tabmend.core.files import PathLike, check_writable, is_same_file
from tabmend.core.jobs import limit_jobs
from tabmend.core.manifest import Manifest
from tabmend.core.text import format_list
from tabmend.core.transaction import Transaction, open_transaction
from tabmend.tables.io.sidecars import find_sidecars, get_manifest_path, is_cell_list
from tabmend.tables.io.write import get_writer
from tabmend.tables.source import SourceTable


@dataclass(frozen=True)
class RunResult:
    """What a workflow did. Its files are published by the time that the caller receives this."""

    summary: list[str]  # the printed lines
    record: dict[str, Any]  # the JSON summary
    warnings: list[str]  # the notes that no adapter may hide, such as rows that were left out
    written: list[Path]
    removed: list[Path]
    check_failed: bool = False  # a limit that the config sets, such as `max_leakage`, was exceeded

    @property
    def notes(self) -> list[str]:
        return self.record["notes"]


@dataclass(frozen=True)
class _OutputTable:
    path: Path
    sidecars: Sequence[Path]
    is_recorded: bool


@dataclass
class Run:
    """One run of a workflow. Declare each destination before the work, write to it, and return `finish(...)`."""

    transaction: Transaction
    inputs: list[Path]
    destinations: list[Path] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _tables: list[_OutputTable] = field(default_factory=list)

    def check_destination(self, path: Path) -> None:
        """Raise TabmendError if `path` is an input or cannot be written."""
        if is_same_file(path, self.inputs):
            raise TabmendError(f"{path}: this is an input, and inputs are never overwritten. Choose another name.")
        check_writable(path)

    def is_destination(self, path: Path) -> bool:
        return path.resolve() in self.transaction.permission_sources

    def add_files(self, *paths: Path | None) -> None:
        """Declare destinations, skipping None. A new file gets the permissions of the run's first destination."""
        for path in filter(None, paths):
            if self.is_destination(path):
                raise TabmendError(f"{path}: named for two outputs. Use a different path for each.")
            self.check_destination(path)
            self.destinations.append(path)
            self.transaction.permission_sources[path.resolve()] = path if path.exists() else self.destinations[0]

    def add_table(self, path: Path, sidecars: Sequence[Path] = (), is_recorded: bool = False) -> None:
        """Declare an output table, and the `sidecars` that this run writes with it. Its other sidecars are stale.

        With `is_recorded`, a manifest records the sidecars, so that a later run can replace or remove them.
        """
        self.add_files(path)
        get_writer(path)
        self.add_files(*sidecars)
        table = _OutputTable(path, sidecars, is_recorded)
        self._tables.append(table)
        manifest = _verify_sidecars(table)
        if is_recorded or manifest.path.exists():
            check_writable(manifest.path)
        for stale in self._find_stale_sidecars(table):
            if manifest.is_unmodified(stale):
                check_writable(stale)
        self.transaction.permission_sources |= {sidecar.resolve(): path for sidecar in (*sidecars, manifest.path)}

    def add_secondary_warnings(self, *sources: SourceTable | None) -> None:
        """Report what reading left out of the inputs other than the main table, each with its file name."""
        self.warnings += [
            f"{source.file_name}: {warning}" for source in filter(None, sources) for warning in source.warnings
        ]

    def finish(
        self, summary: Iterable[str], record: Mapping[str, Any], warnings: Iterable[str], lists_written: bool = False
    ) -> RunResult:
        """Schedule stale sidecars for removal, and build the result.

        `warnings` are those of the main table. With `lists_written`, the summary and the record list the destinations.
        """
        for table in self._tables:
            if table.path.resolve() in self.transaction.staged:
                manifest = _verify_sidecars(table)  # again, because the user can edit a file during the work
                manifest.update(table.sidecars if table.is_recorded else (), self._find_stale_sidecars(table))
        lines = list(summary)
        record = dict(record)
        all_warnings = [*warnings, *self.warnings, *self.transaction.warnings]
        lines += [warning for warning in all_warnings if warning not in lines]
        notes = list(record.get("notes", ()))
        record["notes"] = notes + [warning for warning in all_warnings if warning not in notes]
        removed = [path for path in self.transaction.removals if not path.name.startswith(".")]
        if removed:
            lines.append(f"Removed {format_list(removed)}, which an earlier run wrote.")
        if lists_written:
            lines.append(f"Wrote {', '.join(map(str, self.destinations))}.")
            record["written"] = list(map(str, self.destinations))
        return RunResult(lines, record, all_warnings, self.destinations, removed)

    def _find_stale_sidecars(self, table: _OutputTable) -> list[Path]:
        sidecars = find_sidecars(table.path)
        return [path for path in sidecars if not self.is_destination(path) and not is_same_file(path, self.inputs)]


def _verify_sidecars(table: _OutputTable) -> Manifest:
    """Return the manifest of `table`. Raise TabmendError if a sidecar would overwrite a file of the user's."""
    manifest = Manifest(get_manifest_path(table.path))
    # A run that writes only a table and its cell list leaves no manifest, so such a list is recognised by its header.
    manifest.check_replaceable(path for path in table.sidecars if path in manifest or not is_cell_list(path))
    return manifest


@contextmanager
def start_run(inputs: Iterable[PathLike | None], jobs: int | None = None) -> Iterator[Run]:
    """Yield a run that uses at most `jobs` cores, and whose outputs are published only if the block succeeds."""
    if jobs:
        import_module("scipy.linalg")  # SciPy has its own BLAS, and the limit applies only to loaded libraries
    with limit_jobs(jobs), open_transaction() as transaction:
        yield Run(transaction, [Path(path) for path in inputs if path is not None])
