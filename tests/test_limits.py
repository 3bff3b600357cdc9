"""The command in a subprocess with limits on memory, CPU time and file size."""

import gzip
import os
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")

# The memory limit applies to growth after importing PyTorch, whose size differs between its CPU and CUDA builds.
RUN_WITH_LIMITS = """
import resource, sys
import psutil, torch
memory_limit = psutil.Process().memory_info().data + 600 * 2**20
for name, limit in {"DATA": memory_limit, "CPU": 60, "FSIZE": int(sys.argv.pop(1))}.items():
    resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (limit, limit))
from tabmend.cli import run
run()
"""


def run_with_limits(directory, *arguments, max_file_size=2**30):
    command = [sys.executable, "-B", "-c", RUN_WITH_LIMITS, str(max_file_size), *arguments]
    # Each thread's stack counts as memory.
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "LOKY_MAX_CPU_COUNT": "2"}
    return subprocess.run(command, capture_output=True, text=True, cwd=directory, env=environment, check=False)


def write_gzip(prefix, block, repeat_count, path):
    """Write `prefix` and `repeat_count` copies of `block`. Each is a gzip member, so it is compressed only once."""
    path.write_bytes(gzip.compress(prefix) + gzip.compress(block) * repeat_count)


def write_workbook(addresses, path):
    workbook = openpyxl.Workbook()
    for address in addresses:
        workbook.active[address] = "a"
    workbook.save(path)


def write_long_parquet(path):
    row_group = pa.table({"a": pa.nulls(2**25)})
    with parquet.ParquetWriter(path, row_group.schema) as writer:
        for _ in range(30):
            writer.write_table(row_group)


SMALL_TABLE = b"a,b\n" + b"1,2\n" * 300
WIDE_TABLE = b",".join(b"c%d" % index for index in range(20_000)) + b"\n" + b"1," * 19_999
DISTANT_ADDRESSES = [f"XFD{1_048_576 - 100 * index}" for index in range(101)]
OVERSIZED_FILES = {
    "columns.csv.gz": (partial(write_gzip, b"", b"a," * 10**5, 2), "more than 100,000 columns"),
    "cell.csv.gz": (partial(write_gzip, SMALL_TABLE + b"1,", b"x" * 10**6, 2), "more than 1,000,000 characters"),
    "line.csv.gz": (partial(write_gzip, SMALL_TABLE, b"," * 10**6, 100), "more than 20,000,000 characters"),
    "empty lines.csv.gz": (partial(write_gzip, WIDE_TABLE, b"\n" * 10**6 + b"1", 1), "more than 1,000,000,000 cells"),
    "decompressed.csv.gz": (partial(write_gzip, b"a,b\n", b"1,2\n" * 2**22, 260), "more than 4 GiB when decompressed"),
    "sparse.xlsx": (partial(write_workbook, ["A1", "A2", *DISTANT_ADDRESSES]), "extends to XFD1048576"),
    "stray.xlsx": (partial(write_workbook, ["A1", "XFD1048576"]), "only stray cells far from it: XFD1048576"),
    "rows.parquet": (write_long_parquet, "more than 1,000,000,000 cells"),
}


@pytest.mark.parametrize("name", OVERSIZED_FILES)
def test_oversized_table_is_rejected_within_the_resource_limits(tmp_path, name):
    write_file, message = OVERSIZED_FILES[name]
    write_file(tmp_path / name)
    result = run_with_limits(tmp_path, "impute", name, "-o", "out.csv")
    assert result.returncode == 1
    (error_line,) = result.stderr.splitlines()
    assert error_line.startswith(f"tabmend: {name}")
    assert message in error_line


def test_oversized_model_is_rejected_within_the_resource_limits(tmp_path):
    (tmp_path / "t.csv").write_text("a,b\n1,2\n3,\n")
    with (tmp_path / "huge.tabmend").open("wb") as file:
        file.truncate(5 * 2**30)
    result = run_with_limits(tmp_path, "impute", "t.csv", "-o", "out.csv", "--model", "huge.tabmend")
    (error_line,) = result.stderr.splitlines()
    assert error_line.startswith("tabmend: huge.tabmend: ")
    assert "a model file has at most 4 GiB" in error_line


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.zip", "out.xlsx", "out.parquet"])
def test_full_disk_prints_one_error_line_and_keeps_the_old_file(tmp_path, name):
    np.savetxt(tmp_path / "t.csv", np.random.default_rng(0).random((2000, 2)), delimiter=",", header="a,b", comments="")
    (tmp_path / name).write_text("old")
    result = run_with_limits(tmp_path, "impute", "t.csv", "-o", name, max_file_size=10_000)
    assert result.returncode == 1
    (error_line,) = result.stderr.splitlines()
    assert f"{name}: cannot be written" in error_line
    assert (tmp_path / name).read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"t.csv", name}


RUN_WITH_BLOCKING_WRITER = """
import signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
from tabmend.cli import run
from tabmend.tables.io import write
def write_and_block(batches, temporary_path, *_):
    temporary_path.write_text("incomplete")
    time.sleep(600)
write.get_writer = lambda path: write_and_block
run()
"""


@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_signal_during_a_write_keeps_the_old_file(tmp_path, signal_name):
    signal_number = getattr(signal, signal_name)
    (tmp_path / "t.csv").write_text("a,b\n1,2\n3,4\n")
    (tmp_path / "out.csv").write_text("old")
    command = [sys.executable, "-c", RUN_WITH_BLOCKING_WRITER, "impute", "t.csv", "-o", "out.csv"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not any(tmp_path.glob("*.part")):
            time.sleep(0.02)
        process.send_signal(signal_number)
        assert process.stderr.read() == ""
    assert process.returncode in (128 + signal_number, -signal.SIGKILL)
    assert (tmp_path / "out.csv").read_text() == "old"
    remaining_suffixes = {path.suffix for path in tmp_path.iterdir() if path.name not in ("t.csv", "out.csv")}
    assert remaining_suffixes == ({".part"} if signal_name == "SIGKILL" else set())
