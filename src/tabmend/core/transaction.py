"""Output transactions: files are staged under temporary names, then published together or not at all."""

import os
import shutil
import signal
import sys
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from tabmend.core.errors import TabmendError


@dataclass
class Transaction:
    """The pending file changes of one run. Use `open_transaction` to create and commit one."""

    staged: dict[Path, Path] = field(default_factory=dict)  # resolved destination -> complete temporary file
    removals: list[Path] = field(default_factory=list)
    permission_sources: dict[Path, Path] = field(default_factory=dict)  # resolved destination -> file to copy them from
    temporary_files: list[Path] = field(default_factory=list)
    created_directories: list[Path] = field(default_factory=list)  # parents first
    warnings: list[str] = field(default_factory=list)

    @contextmanager
    def stage_file(self, path: Path) -> Iterator[Path]:
        """Yield a temporary path. If the block succeeds, `commit` renames it to `path`."""
        destination = path.resolve()
        temporary = create_temporary_name(destination)
        self.temporary_files.append(temporary)
        candidates = (self.permission_sources.get(destination, destination), destination)
        permission_source = next(filter(Path.exists, candidates), None)
        with translate_write_errors(path):
            # Owner-only until the final mode is set, so that private data is never readable by others.
            temporary.touch(0o600 if permission_source else 0o666, exist_ok=False)
            yield temporary
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            if permission_source:
                _copy_permissions(permission_source, temporary)
        self.staged[destination] = temporary

    def commit(self) -> None:
        """Publish the staged files and apply the removals. If a rename fails, undo the earlier renames."""
        # One rename is atomic. With several, all old files move first, so that not even SIGKILL mixes old and new.
        affected = [*self.removals, *self.staged] if self.removals or len(self.staged) > 1 else []
        backups = {path: create_temporary_name(path, ".old") for path in affected if path.is_file()}
        with ExitStack() as rollback:
            for path, backup in backups.items():
                with translate_write_errors(path):
                    path.replace(backup)
                rollback.callback(_restore_backup, backup, path)
            for path, temporary in self.staged.items():
                with translate_write_errors(path):
                    temporary.replace(path)
                rollback.callback(_remove_if_possible, path)
            rollback.pop_all()
        self.temporary_files += backups.values()
        self.created_directories.clear()

    def clean_up(self) -> None:
        """Remove the temporary files and, unless the transaction was committed, the directories that it created."""
        for path in self.temporary_files:
            _remove_if_possible(path)
        for directory in reversed(self.created_directories):
            with suppress(OSError):
                directory.rmdir()


_active_transaction: ContextVar[Transaction | None] = ContextVar("transaction", default=None)


@contextmanager
def open_transaction() -> Iterator[Transaction]:
    """Yield the active transaction, or a new one that is committed if the block succeeds."""
    if active := _active_transaction.get():
        yield active
        return
    transaction = Transaction()
    token = _active_transaction.set(transaction)
    try:
        yield transaction
        with defer_signals():
            transaction.commit()
            transaction.clean_up()
    except BaseException:
        with defer_signals():
            transaction.clean_up()
        raise
    finally:
        _active_transaction.reset(token)


@contextmanager
def defer_signals() -> Iterator[None]:
    """Deliver SIGINT and SIGTERM after the block. Python runs signal handlers in the main thread only."""
    received: set[int] = set()
    is_main_thread = threading.current_thread() is threading.main_thread()
    try:
        with ExitStack() as handlers:
            for number in (signal.SIGINT, signal.SIGTERM):
                # None is a handler installed outside Python, which could not be restored.
                if is_main_thread and (handler := signal.getsignal(number)) is not None:
                    handlers.callback(signal.signal, number, handler)
                    signal.signal(number, lambda signal_number, _: received.add(signal_number))
            yield
    finally:
        for signal_number in received:
            signal.raise_signal(signal_number)


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an OSError in the block to a TabmendError that names `path`."""
    try:
        yield
    except OSError as error:
        raise TabmendError(
            f"{path}: cannot be written ({error.strerror or error}). "
            "Close it if it is open in another program, free disk space, or choose another path."
        ) from error


def create_temporary_name(path: Path, suffix: str = ".part") -> Path:
    """Return a unique hidden name in the directory of `path`. SIGKILL can leave it, so it resembles no result."""
    return path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:8]}{suffix}")


def _copy_permissions(source: Path, destination: Path) -> None:
    if sys.platform != "win32":
        with suppress(OSError):  # only members of a group can assign it
            os.chown(destination, -1, source.stat().st_gid)
    shutil.copymode(source, destination)


def _restore_backup(backup: Path, path: Path) -> None:
    try:
        backup.replace(path)
    except OSError as error:
        raise TabmendError(f"{path}: cannot be restored ({error.strerror}). Rename {backup} to it.") from error


def _remove_if_possible(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
