"""Manifests: the SHA-256 digests of files that tabmend wrote under names that the user did not choose."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from tabmend.core.errors import TabmendError
from tabmend.core.text import format_list
from tabmend.core.transaction import open_transaction

MANIFEST_NAME = ".tabmend.json"


class Manifest:
    """The only accepted proof that a file may be deleted.

    Callers supply every path. A name in the manifest is only a lookup key, so it cannot cause a deletion.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._digests: dict[str, str] = {**json.loads(path.read_bytes())["sha256"]} if path.exists() else {}
        except OSError, ValueError, LookupError, TypeError:
            raise TabmendError(f"{path}: this manifest of earlier outputs cannot be read. Delete it.") from None

    def __contains__(self, path: Path) -> bool:
        return self._get_key(path) in self._digests

    def is_unmodified(self, path: Path) -> bool:
        """Return whether `path` is a regular file with the contents that were recorded for it."""
        if path not in self or path.is_symlink():
            return False
        return compute_digest(path) == self._digests[self._get_key(path)]

    def check_replaceable(self, paths: Iterable[Path]) -> None:
        """Raise TabmendError if one of `paths` exists and is not an unmodified output of an earlier run."""
        if unverified := [
            path for path in paths if path.exists(follow_symlinks=False) and not self.is_unmodified(path)
        ]:
            raise TabmendError(
                f"{format_list(unverified)}: would be overwritten, "
                "but was edited or is not recorded as written by tabmend. "
                "Move or delete it, or choose another output."
            )

    def update(self, written: Iterable[Path], stale: Iterable[Path]) -> None:
        """In the active transaction, record the staged files `written` and remove the unmodified `stale` files."""
        stale = sorted(stale)
        removed = [path for path in stale if self.is_unmodified(path)]
        with open_transaction() as transaction:
            # An edited file keeps its entry, which is the evidence that it was edited.
            digests = {}
            for key, digest in self._digests.items():
                path = self.path.parent / key
                if path.exists() and path not in removed and path.resolve() not in transaction.staged:
                    digests[key] = digest
            transaction.removals += removed
            if preserved := [path for path in stale if path not in removed]:
                transaction.warnings.append(
                    f"Kept {format_list(preserved)}: not from this run, "
                    "and edited or not recorded as written by tabmend."
                )
            for path in written:
                digests[self._get_key(path)] = compute_digest(transaction.staged[path.resolve()])
            if digests:
                with transaction.stage_file(self.path) as temporary:
                    temporary.write_text(json.dumps({"sha256": digests}, indent=2), encoding="utf-8")
            elif self.path.exists():
                transaction.removals.append(self.path)

    def _get_key(self, path: Path) -> str:
        return path.relative_to(self.path.parent).as_posix()


def compute_digest(path: Path) -> str:
    """Return the SHA-256 digest of the file `path`, or an empty string if it cannot be read."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""
