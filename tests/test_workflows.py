"""Workflows, called without the command line."""

import os
import subprocess
import sys

import pytest

from tabmend.workflows.impute import ImputeConfig, run_impute


def run_python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, **options).stdout


def test_workflow_returns_paths_and_notes_and_prints_nothing(tmp_path, capsys):
    table = tmp_path / "in.csv"
    table.write_text("a,b\n1.5,7\n,\n4.5,2\n,3\n")
    result = run_impute(table, ImputeConfig(output=tmp_path / "out.csv", method="mean"))
    assert result.written == [tmp_path / "out.csv", tmp_path / "out.cells.csv"]
    assert set(tmp_path.iterdir()) == {table, *result.written}
    assert result.notes == result.warnings == ["Left out 1 empty row: line 3."]
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("command", ["impute", "check", "split"])
def test_read_error_does_not_import_torch(tmp_path, command):
    code = f"""
import sys
from tabmend.cli import main
try:
    main(["{command}", "absent.csv", "-o", "out.csv"])
except SystemExit as error:
    print("no such file" in error.code, "torch" in sys.modules)
"""
    assert run_python(code, cwd=tmp_path) == "True False\n"


@pytest.mark.parametrize("command", [["embed"], ["train", "--target", "y"]], ids=["embed", "train"])
def test_invalid_destination_does_not_import_torch(tmp_path, command):
    code = f"""
import sys
from tabmend.cli import main
try:
    main([*{command}, "in.csv", "-o", "absent/out.csv"])
except SystemExit as error:
    print("does not exist" in error.code, "torch" in sys.modules)
"""
    assert run_python(code, cwd=tmp_path) == "True False\n"


def test_job_limit_applies_to_lazily_imported_blas():
    code = """
from threadpoolctl import threadpool_info
from tabmend.workflows.run import start_run
with start_run([], jobs=1):
    import scipy.linalg
    print(max((pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"), default=1))
"""
    assert run_python(code, env=os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}) == "1\n"
