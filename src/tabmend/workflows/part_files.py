"""The directory to which `split` writes one file for each part."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from tabmend.core.errors import TabmendError
from tabmend.core.files import check_writable, create_directory
from tabmend.core.manifest import MANIFEST_NAME, Manifest, compute_digest
from tabmend.core.parameters import format_parameter
from tabmend.tables.io.sidecars import read_header
from tabmend.tables.io.write import write_source
from tabmend.tables.kinds import match_column_names
from tabmend.tables.source import SourceTable
from tabmend.workflows.run import Run

_PART_FILE_NAME = re.compile(r"(train|val|test|fold\d+)\.csv")


def prepare_part_directory(run: Run, directory: Path, part_names: Sequence[str] | None) -> Manifest:
    """Create and validate `directory`, and return its manifest. `part_names` is None if they depend on the table."""
    manifest = Manifest(_get_manifest_path(directory))
    create_directory(directory)
    check_writable(manifest.path)
    check_writable(directory / "train.csv")  # tests the directory even if `part_names` is None
    paths = [directory / f"{name}.csv" for name in part_names or ()]
    for path in sorted({*paths, *_find_undeclared_parts(run, directory)}):
        run.check_destination(path)
        if part_names is not None and path not in paths:
            _check_removable(manifest, path)
        # An unrecorded part is accepted later if the new part equals it. That requires a column named split.
        elif path in manifest or not any(match_column_names(["split"], read_header(path))):
            manifest.check_replaceable([path])
    return manifest


def write_parts(run: Run, directory: Path, manifest: Manifest, parts: Mapping[str, SourceTable]) -> None:
    """Write each of `parts` to NAME.csv in `directory`, and remove the other parts of an earlier split."""
    paths = []
    for name, part in parts.items():
        if not name.replace(" ", "").replace("_", "").isalnum():
            raise TabmendError(
                f'{format_parameter("out_dir")}: the part "{name}" is not a valid file name. '
                f"Rename it, or pass only {format_parameter('output')}."
            )
        path = directory / f"{name}.csv"
        run.add_files(path)
        write_source(part, path)
        if compute_digest(path) != compute_digest(run.transaction.staged[path.resolve()]):
            manifest.check_replaceable([path])
        paths.append(path)
    stale = _find_undeclared_parts(run, directory)
    for path in stale:
        _check_removable(manifest, path)
    manifest.update(paths, stale)


def _get_manifest_path(directory: Path) -> Path:
    """A new directory gets only parts, since programs iterate over it. An existing one may have a read-only parent."""
    sibling = directory.parent / f".{directory.name}{MANIFEST_NAME}"
    return sibling if sibling.exists() or not directory.exists() else directory / MANIFEST_NAME


def _find_undeclared_parts(run: Run, directory: Path) -> list[Path]:
    paths = sorted(directory.glob("*.csv"))
    return [path for path in paths if _PART_FILE_NAME.fullmatch(path.name) and not run.is_destination(path)]


def _check_removable(manifest: Manifest, path: Path) -> None:
    """A part of another split would overlap the new parts, so it cannot stay in their directory."""
    if not manifest.is_unmodified(path):
        raise TabmendError(
            f"{path}: it would be mistaken for a part of this split, and was edited or is not recorded as written by "
            "tabmend. Move or delete it, or choose another directory."
        )
