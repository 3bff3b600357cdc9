"""Find and run the `datasail` executable, which needs an older Python and so has its own environment."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tabmend.core.errors import TabmendError
from tabmend.core.jobs import resolve_job_count

EXECUTABLE_VARIABLE = "TABMEND_DATASAIL"
_SETUP_STEPS = (
    "To install DataSAIL, run `python3.12 -m venv datasail-env` and `datasail-env/bin/pip install datasail`, "
    f"then set {EXECUTABLE_VARIABLE} to the path of datasail-env/bin/datasail (on Windows, Scripts replaces bin)."
)


def is_datasail_configured() -> bool:
    """Return whether `TABMEND_DATASAIL` is set or `datasail` is on PATH."""
    return bool(os.environ.get(EXECUTABLE_VARIABLE) or shutil.which("datasail"))


def check_datasail() -> None:
    """Raise `TabmendError` unless the executable exists and starts."""
    run_datasail(["--version"])


def run_datasail(arguments: Sequence[str], directory: Path | None = None, n_jobs: int | None = None) -> None:
    """Run DataSAIL in the working `directory`, on at most `n_jobs` threads. An interrupt kills the child process."""
    executable = _find_executable()
    # These variables describe this interpreter, whose packages DataSAIL's interpreter cannot import.
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
    environment |= {"MPLBACKEND": "agg", "PYTHONHASHSEED": "0", "OMP_NUM_THREADS": str(resolve_job_count(n_jobs))}
    try:
        process = subprocess.run(
            [executable, *arguments],
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise TabmendError(f'DataSAIL at "{executable}" cannot be started: {error.strerror}. {_SETUP_STEPS}') from error
    if process.returncode:
        output = process.stderr.strip() or process.stdout.strip() or "no output"
        raise TabmendError(
            f'DataSAIL at "{executable}" exited with status {process.returncode} ({output.splitlines()[-1]}). '
            f"Use the default method, or reinstall it. {_SETUP_STEPS}"
        )


def _find_executable() -> Path:
    configured_path = os.environ.get(EXECUTABLE_VARIABLE)
    if executable := shutil.which(configured_path or "datasail"):
        return Path(executable).absolute()
    if configured_path:
        raise TabmendError(f'{EXECUTABLE_VARIABLE} is "{configured_path}", which is not an executable. {_SETUP_STEPS}')
    raise TabmendError(f"`datasail` is not on PATH, and {EXECUTABLE_VARIABLE} is not set. {_SETUP_STEPS}")
