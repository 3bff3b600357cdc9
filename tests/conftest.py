import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from tabmend.cli import main

# Avoid oversubscription: by default, each xdist worker would start one thread per core.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def real_data():
    directory = Path(os.environ.get("TABMEND_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("needs the real tables: set TABMEND_DATA to their folder")
    return directory


@dataclass
class CommandResult:
    status: int
    out: str
    error: str


@pytest.fixture
def tabmend(capsys, tmp_path, monkeypatch):
    """Return a function that runs the command in this process, in an empty working directory."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        exit_code = None
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as error:
            exit_code = error.code
        captured = capsys.readouterr()
        if isinstance(exit_code, str):
            return CommandResult(1, captured.out, exit_code)
        return CommandResult(exit_code or 0, captured.out, captured.err)

    return run_command


@pytest.fixture
def start_dask_cluster():
    """Return a function that starts a scheduler and `worker_count` worker processes, on loopback only."""
    from distributed import LocalCluster

    with ExitStack() as clusters:

        def start_cluster(worker_count, **options):
            cluster = LocalCluster(
                n_workers=worker_count,
                threads_per_worker=1,
                processes=True,
                host="127.0.0.1",
                scheduler_port=0,
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address="127.0.0.1:0",
                **options,
            )
            return clusters.enter_context(cluster)

        yield start_cluster


@pytest.fixture
def dask_cluster(start_dask_cluster):
    return start_dask_cluster(2)
