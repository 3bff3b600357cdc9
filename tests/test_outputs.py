"""The state of the output directory after a run: sidecars, stale files, failures and warnings."""

import errno
import hashlib
import json
import os
import shutil
import signal
import stat
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tabmend.core.files import stage_output
from tabmend.core.transaction import open_transaction
from tabmend.report.page import Page

requires_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions and signals")

DRAWS = ("impute", "in.csv", "-o", "q.csv", "--draws")
IMPUTE = ("impute", "in.csv", "-o", "q.csv", "--method", "mean")
SPLIT = ("split", "groups.csv", "--group", "site", "--out-dir", "parts")
QUICK_NETWORK = ("--epochs", "0.1", "--pretrain-epochs", "0")
QUICK_STUDY = ("study", "baseline", "--baselines", "mean", "--missingness", "0.2", "--seeds", "1")
MANIFEST = ".q.csv.tabmend.json"


def read_files(directory="."):
    """Return the contents of every file below `directory`, hidden ones included. A directory maps to None."""
    paths = Path(directory).rglob("*")
    return {path.relative_to(directory).as_posix(): path.read_bytes() if path.is_file() else None for path in paths}


def write_inputs():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(20, 2)).round(2), columns=["=1+1", "size (µm)"])
    table.mask(np.eye(20, 2, dtype=bool)).to_csv("in.csv", index=False)
    groups = pd.DataFrame(rng.uniform(1, 9, size=(60, 3)).round(2), columns=["a", "b", "c"])
    groups.assign(site=[f"s{index // 3}" for index in range(60)], y=["yes", "no"] * 30).to_csv(
        "groups.csv", index=False
    )


@pytest.fixture(autouse=True)
def inputs(tabmend):
    write_inputs()


@pytest.fixture
def earlier_draws(tabmend):
    assert tabmend(*DRAWS, 2).status == 0


def test_simple_run_writes_no_manifest(tabmend):
    assert [tabmend(*IMPUTE).status for _ in range(2)] == [0, 0]
    assert read_files().keys() == {"in.csv", "groups.csv", "q.csv", "q.cells.csv"}


def test_rerun_with_fewer_or_no_draws_removes_earlier_ones(tabmend, earlier_draws):
    assert "Removed q.draw2.csv" in tabmend(*DRAWS, 1).out
    expected = {"in.csv", "groups.csv", "q.csv", "q.cells.csv"}
    assert read_files().keys() == expected | {"q.draw1.csv", "q.stacked.csv", MANIFEST}
    tabmend(*IMPUTE)
    assert read_files().keys() == expected


def test_copied_and_edited_draws_are_kept_and_named(tabmend, earlier_draws):
    shutil.copy("q.draw1.csv", "q.draw9.csv")
    Path("q.draw2.csv").write_bytes(Path("q.draw2.csv").read_bytes() + b"1,2\n")
    before = read_files()
    assert tabmend(*DRAWS, 2).error.startswith("tabmend: q.draw2.csv: would be overwritten")
    assert read_files() == before
    assert "Kept q.draw2.csv, q.draw9.csv" in tabmend(*IMPUTE, "--quiet").error
    assert {name: contents for name, contents in read_files().items() if "draw" in name} == {
        name: before[name] for name in ("q.draw2.csv", "q.draw9.csv")
    }


def test_draw_that_is_the_input_is_kept(tabmend, earlier_draws):
    assert tabmend("impute", "q.draw1.csv", "-o", "q.csv", "--method", "mean").status == 0
    assert [path.name for path in Path().glob("q.draw*")] == ["q.draw1.csv"]


@pytest.mark.parametrize("name", ["q.draw1.csv", "q.stacked.csv", "q.cells.csv"])
def test_unrecorded_file_with_sidecar_name_is_refused_before_reading(tabmend, name):
    shutil.move("in.csv", name)
    before = read_files()
    assert tabmend(*DRAWS, 1).error.startswith(f"tabmend: {name}: would be overwritten")
    assert read_files() == before


def test_manifest_cannot_remove_other_names(tabmend):
    digest = hashlib.sha256(Path("groups.csv").read_bytes()).hexdigest()
    Path(MANIFEST).write_text(json.dumps({"sha256": {"groups.csv": digest, str(Path("groups.csv").resolve()): digest}}))
    assert tabmend(*IMPUTE).status == 0
    assert Path("groups.csv").exists()


def test_damaged_manifest_is_named(tabmend):
    Path(MANIFEST).write_text("[1")
    assert tabmend(*IMPUTE).error.startswith(f"tabmend: {MANIFEST}: ")


def test_edited_change_list_is_not_overwritten(tabmend):
    command = ("check", "in.csv", "-o", "q.csv", "--repair", "fixed.csv")
    assert tabmend(*command).status == 0
    changes = Path("fixed.changes.csv")
    changes.write_bytes(changes.read_bytes() + b"1,2\n")
    before = read_files()
    assert tabmend(*command).error.startswith("tabmend: fixed.changes.csv: would be overwritten")
    assert read_files() == before


def test_split_removes_its_earlier_parts_only(tabmend):
    tabmend(*SPLIT)
    Path("parts/notes.csv").write_text("user notes")
    assert tabmend(*SPLIT, "--folds", 2).status == 0
    assert read_files("parts").keys() == {"fold1.csv", "fold2.csv", "notes.csv"}
    for name in ("train.csv", "fold1.csv"):  # one would be overwritten, the other would overlap the new parts
        Path("parts", name).write_text("a,b\n1,2\n")
        before = read_files()
        assert tabmend(*SPLIT).error.startswith(f"tabmend: {Path('parts', name)}: ")
        assert read_files() == before


def test_unrecorded_parts_are_replaced_only_by_identical_ones(tabmend):
    tabmend(*SPLIT)
    parts = read_files("parts")
    Path(".parts.tabmend.json").unlink()
    before = read_files()
    assert "would be overwritten" in tabmend(*SPLIT, "--ratios", 2, 1, 1).error
    assert read_files() == before
    assert tabmend(*SPLIT).status == 0
    assert read_files("parts").items() > parts.items()
    assert tabmend(*SPLIT, "--ratios", 2, 1, 1).status == 0  # they are recorded now


def test_failed_split_leaves_no_directory(tabmend):
    before = read_files()
    assert tabmend("split", "absent.csv", "--out-dir", "new/parts").status == 1
    assert read_files() == before


def test_failure_of_any_rename_restores_every_file(tabmend, monkeypatch):
    tabmend(*SPLIT, "-o", "q.csv")
    before = read_files()
    replace = os.replace

    def replace_or_fail(source, destination):
        if next(call_indices) == failing_index:
            raise PermissionError(errno.EACCES, "Permission denied")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", replace_or_fail)
    for failing_index in range(9):  # five old files move away, and four new files move in
        call_indices = count()
        assert "cannot be written" in tabmend(*SPLIT, "-o", "q.csv", "--folds", 2).error, failing_index
        assert read_files() == before


@requires_posix
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_during_commit_is_delivered_after_it(monkeypatch, request, signal_number):
    previous_handler = signal.signal(signal_number, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal_number, previous_handler))
    names = list(read_files())
    replace = os.replace
    monkeypatch.setattr(os, "replace", lambda *paths: (replace(*paths), signal.raise_signal(signal_number)))

    def write_files():
        with open_transaction():
            for name in names:
                with stage_output(name) as temporary:
                    temporary.write_text("new")

    with pytest.raises(KeyboardInterrupt):
        write_files()
    assert read_files() == dict.fromkeys(names, b"new")


def fail_reports(monkeypatch, failure):
    """Raise `failure` while the report is written, which every command does last."""

    def write_partially(page, path):
        with stage_output(path) as temporary:
            temporary.write_text("half")
            raise failure

    monkeypatch.setattr(Page, "write", write_partially)


@pytest.mark.parametrize(
    "command",
    [
        (*DRAWS, 1, "--save-model", "new.tabmend"),
        ("check", "groups.csv", "-o", "q.csv", "--repair", "fixed.csv"),
        ("embed", "groups.csv", "-o", "q.csv", "--save-model", "new.tabmend", "--epochs", "0.1"),
        ("train", "groups.csv", "--target", "y", "-o", "new.tabmend", *QUICK_NETWORK),
    ],
    ids=lambda command: command[0],
)
def test_interrupt_in_last_write_leaves_all_old_files(tabmend, monkeypatch, command):
    Path("q.csv").write_text("old")
    before = read_files()
    fail_reports(monkeypatch, KeyboardInterrupt())
    assert tabmend(*command, "--report", "r.html").status == 130
    assert read_files() == before


def test_failed_study_report_keeps_old_exports_and_new_runs(tabmend, monkeypatch):
    tabmend(*QUICK_STUDY, "-o", "results")
    before = read_files()
    fail_reports(monkeypatch, OSError(errno.ENOSPC, "No space left on device"))
    assert "No space left" in tabmend(*QUICK_STUDY, "2", "-o", "results").error
    changed = {name for name, contents in read_files().items() if contents != before.get(name)}
    assert changed - {"results/masks/miss0.2_seed1.safetensors"} == {  # the store rewrites its masks
        "results/baselines/grid.json",
        "results/baselines/runs/miss0.2_mean_seed2.safetensors",
        "results/masks/miss0.2_seed2.safetensors",
    }


def test_interrupted_demo_writes_nothing(tabmend, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("tabmend.embed.embedder.Embedder.fit", interrupt)
    before = read_files()
    assert tabmend("demo", "embed").status == 130
    assert read_files() == before


@requires_posix
def test_sidecars_have_output_permissions_from_first_byte(tabmend, monkeypatch):
    tabmend(*IMPUTE)
    Path("q.csv").chmod(0o600)
    modes_while_written = set()
    monkeypatch.setattr(os, "fsync", lambda file: modes_while_written.add(stat.S_IMODE(os.fstat(file).st_mode)))
    tabmend(*DRAWS, 1, "--save-model", "q.tabmend")
    names = ["q.csv", "q.cells.csv", "q.draw1.csv", "q.stacked.csv", "q.tabmend", MANIFEST]
    assert {stat.S_IMODE(Path(name).stat().st_mode) for name in names} == modes_while_written == {0o600}


@pytest.mark.parametrize(
    ("lock_file", "expected"),
    [
        ("~$q.xlsx", "q.xlsx: this file is open in Excel"),
        ("~$q.draw1.xlsx", "q.draw1.xlsx: this file is open in Excel"),
        (".~lock.q.cells.csv#", "q.cells.csv: this file is open in LibreOffice"),
    ],
)
def test_locked_destination_is_refused_before_reading(tabmend, lock_file, expected):
    Path(lock_file).touch()
    before = read_files()
    assert tabmend("impute", "absent.csv", "-o", "q.xlsx", "--draws", 1).error.startswith(f"tabmend: {expected}")
    assert read_files() == before


def test_file_that_cannot_be_opened_for_writing_is_refused_before_reading(tabmend, monkeypatch):
    open_path = Path.open

    def open_unless_locked(path, mode="r", *arguments, **options):
        if path.name == "q.cells.csv" and "+" in mode:
            raise PermissionError(errno.EACCES, "Permission denied")
        return open_path(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_unless_locked)
    assert tabmend("impute", "absent.csv", "-o", "q.csv").error.startswith("tabmend: q.cells.csv: cannot be written")


@requires_posix
def test_too_long_sidecar_name_is_refused_before_reading(tabmend):
    stem = "q" * (os.pathconf(".", "PC_NAME_MAX") - len(".csv"))
    before = read_files()
    assert f"{stem}.cells.csv: cannot be written" in tabmend("impute", "absent.csv", "-o", f"{stem}.csv").error
    assert read_files() == before


def test_outputs_that_differ_in_format_have_separate_cell_lists(tabmend):
    for _ in range(2):
        assert "to q.cells.csv" in tabmend(*IMPUTE).out
        assert "to q.xlsx.cells.csv" in tabmend("impute", "in.csv", "-o", "q.xlsx", "--method", "mean").out


def test_empty_cell_list_is_replaced(tabmend):
    Path("in.csv").write_text("a,b\n1,2\n3,4\n")
    assert [tabmend("impute", "in.csv", "-o", "q.csv").status for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("name", ["x.json", "x.xlsx.gz", "x.xls", "x.parquet.zip"])
def test_unwritable_format_is_refused(tabmend, name):
    assert f"{name}: this format cannot be written" in tabmend("impute", "in.csv", "-o", name).error
    assert not Path(name).exists()


def test_cell_list_escapes_formulas_and_has_byte_order_mark(tabmend):
    tabmend(*IMPUTE)
    assert Path("q.cells.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert pd.read_csv("q.cells.csv")["column"].tolist() == ["'=1+1", "size (µm)"]


def test_every_command_reports_left_out_rows_when_quiet(tabmend):
    lines = Path("groups.csv").read_text().splitlines()
    Path("t.csv").write_text("\n".join([*lines[:10], ",,,,", *lines[10:]]))
    commands = [
        ("impute", "t.csv", "-o", "i.csv", "--method", "mean"),
        ("check", "t.csv", "-o", "c.csv", "--cells", "cells.csv"),
        ("check", "t.csv", "-o", "a.csv", "--apply", "cells.csv"),
        ("split", "t.csv", "-o", "s.csv", "--group", "site"),
        ("audit", "t.csv", "--group", "site", "--column", "y"),
        ("train", "t.csv", "--target", "y", "-o", "m", *QUICK_NETWORK),
        ("predict", "m", "t.csv", "-o", "p.csv"),
        ("embed", "t.csv", "--model", "m", "-o", "e.csv"),
        (*QUICK_STUDY[:2], "t.csv", *QUICK_STUDY[2:]),
    ]
    expected = "Left out 1 empty row: line 11."
    for command in commands:
        result = tabmend(*command, "--quiet", "--json")
        assert result.error == f"tabmend: {expected}\n", command
        assert json.loads(result.out)["notes"].count(expected) == 1, command
    Path("y.csv").write_text("y,rater\n" + "yes,A\n" * 9 + ",\n" + "no,B\n" * 51)
    result = tabmend("predict", "m", "groups.csv", "-o", "p.csv", "--labels", "y.csv", "--quiet")
    assert result.error == f"tabmend: y.csv: {expected}\n"


def test_left_out_rows_of_later_batches_are_reported(tabmend):
    lines = [f"r{index},{index % 7},{index % 5},{index % 2}" for index in range(10_050)]
    total = f"Total,{sum(index % 7 for index in range(10_050))},{sum(index % 5 for index in range(10_050))},"
    Path("in.csv").write_text("\n".join(["name,a,b,y", *lines[:500], ",,,", *lines[500:], total]))
    commands = [
        ("train", "in.csv", "--target", "y", "-o", "m", *QUICK_NETWORK),
        ("predict", "m", "in.csv", "-o", "p.csv"),
        ("embed", "in.csv", "--model", "m", "-o", "e.csv"),
        ("impute", "in.csv", "-o", "i.csv"),
    ]
    for command in commands:
        notes = json.loads(tabmend(*command, "--json").out)["notes"]
        assert notes == ["Left out 1 empty row: line 502.", "Left out 1 total: line 10053."]
