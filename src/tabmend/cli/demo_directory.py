"""The directory to which the demos write."""

import shutil
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tabmend.core.files import check_writable, create_directory, stage_output
from tabmend.core.transaction import open_transaction

_DEMO_DIRECTORY = Path("tabmend-demo")


@contextmanager
def stage_demo_files(*names: str) -> Iterator[list[Path]]:
    """Yield the relative paths of the files `names`, and publish them together if the block succeeds.

    Each step of a demo reads the output of the previous one, so the block runs in a temporary working directory.
    """
    paths = [_DEMO_DIRECTORY / name for name in names]
    for path in paths if _DEMO_DIRECTORY.exists() else [_DEMO_DIRECTORY]:
        check_writable(path)
    with TemporaryDirectory(prefix="tabmend-", ignore_cleanup_errors=True) as working_directory:
        with chdir(working_directory):
            create_directory(_DEMO_DIRECTORY)
            yield paths
        with open_transaction():
            create_directory(_DEMO_DIRECTORY)
            for path in paths:
                with stage_output(path) as temporary:
                    shutil.copyfile(working_directory / path, temporary)
