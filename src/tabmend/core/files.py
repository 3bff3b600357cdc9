"""Validating output paths, and writing to them atomically."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tabmend.core.errors import TabmendError
from tabmend.core.transaction import create_temporary_name, defer_signals, open_transaction, translate_write_errors

PathLike = str | os.PathLike[str]

_LOCK_FILE_NAMES = {"Excel": "~${}", "LibreOffice": ".~lock.{}#"}


@contextmanager
def stage_output(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` when the block, or the enclosing transaction, succeeds."""
    with open_transaction() as transaction, transaction.stage_file(Path(path)) as temporary:
        yield temporary


def create_directory(path: PathLike) -> Path:
    """Create `path` and its parents. If the enclosing transaction fails, the new directories are removed."""
    directory = Path(path)
    with open_transaction() as transaction:
        ancestors = (*directory.parents[::-1], directory)
        transaction.created_directories += [ancestor for ancestor in ancestors if not ancestor.exists()]
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise TabmendError(
                f"{path}: this directory cannot be created ({error.strerror}). Choose another path."
            ) from None
    return directory


def check_writable(path: Path) -> None:
    """Raise TabmendError unless `path` can be created or replaced.

    This performs the operations, because `os.access` ignores ACLs, locks and limits on the length of a name.
    """
    destination = path.resolve()
    if destination.exists() and not destination.is_file():
        raise TabmendError(f"{path}: this is a directory or a device. Give a file name.")
    if not destination.parent.is_dir():
        raise TabmendError(f'{path}: the directory "{path.parent}" does not exist. Create it, or choose another path.')
    for program, template in _LOCK_FILE_NAMES.items():
        if (lock_file := destination.with_name(template.format(destination.name))).exists():
            raise TabmendError(
                f"{path}: this file is open in {program}. Close it; if it is not open, delete {lock_file}."
            )
    with translate_write_errors(path), defer_signals():
        with suppress(FileNotFoundError):
            destination.open("r+b").close()
        probe = create_temporary_name(destination)
        probe.touch(exist_ok=False)
        probe.unlink()


def is_same_file(path: Path, others: Iterable[Path]) -> bool:
    """Return whether `path` exists and is one of `others`, under any name."""
    return path.exists() and any(other.exists() and path.samefile(other) for other in others)
