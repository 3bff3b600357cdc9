import json
import signal
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
import psutil
import pytest

import tabmend
from tabmend.core.errors import TabmendError
from tabmend.splits.baselines.datasail_process import is_datasail_configured

pytestmark = pytest.mark.filterwarnings("ignore:This .* split leaks", "ignore:The sizes are")

SMILES = ["CCCCO", "c1ccccc1N", "ClC(Cl)Cl", "CCCCO", "CCCCCO", "CC(=O)OC"]
DATASAIL_OPTIONS = [
    {"method": "datasail"},
    {"method": "subsample", "subsample": {"anchor_method": "datasail", "anchors": 0.6}},
]
SETUP_STEPS = r"python3\.12 -m venv .*pip install datasail.* set TABMEND_DATASAIL"
EXIT_ON_VERSION = "import sys\nif sys.argv[1:] == ['--version']: sys.exit()\n"
# Records its inputs beside the executable, and assigns the items of weight above 1 to part1, the others to part0.
SPLIT_BY_WEIGHT = """
import json, os, pathlib, shutil
shutil.copytree(".", pathlib.Path(__file__).parent, dirs_exist_ok=True)
pathlib.Path(__file__).with_name("call.json").write_text(json.dumps([sys.argv[1:], os.environ.get("PYTHONPATH")]))
items = [line.split() for line in pathlib.Path("items.tsv").read_text().splitlines()[1:]]
lines = ["ID\\tSplit", *(f"{item_id}\\tpart{int(float(weight) > 1)}" for item_id, weight in items)]
os.makedirs("output/C1e")
pathlib.Path("output/C1e/Other_items_splits.tsv").write_text("\\n".join(lines))
"""


@pytest.fixture
def temporary_directory(tmp_path, monkeypatch):
    directory = tmp_path / "temporary"
    directory.mkdir()
    monkeypatch.setenv("TMPDIR", str(directory))
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    return directory


@pytest.fixture
def install_fake_datasail(tmp_path, monkeypatch, temporary_directory):
    """Return a function that writes Python source as the only `datasail` on PATH."""
    if sys.platform == "win32":
        pytest.skip("the fake executable needs a shebang line")
    executable = tmp_path / "bin" / "datasail"
    executable.parent.mkdir()
    monkeypatch.setenv("PATH", str(executable.parent))
    monkeypatch.delenv("TABMEND_DATASAIL", raising=False)

    def write_executable(source, interpreter=sys.executable):
        executable.write_text(f"#!{interpreter}\n{source}")
        executable.chmod(0o755)
        return executable

    return write_executable


@pytest.mark.parametrize("seed", [0, 1])
def test_inputs_and_assignments_follow_the_protocol(install_fake_datasail, temporary_directory, compute_bits, seed):
    executable = install_fake_datasail(EXIT_ON_VERSION + SPLIT_BY_WEIGHT)
    table = pd.DataFrame({"smiles": SMILES, "weight": [1, 0.8, 0.6, 1, 0.4, 0.2]})
    result = tabmend.split(table, method="datasail", ratios=(1, 1), weight_column="weight", random_state=seed)

    assert result.split.tolist() == ["test", "train", "train", "test", "train", "train"]
    assert not list(temporary_directory.iterdir())
    arguments, python_path = json.loads(executable.with_name("call.json").read_text())
    assert "--techniques C1e --splits 0.5 0.5 --names part0 part1" in " ".join(arguments)
    assert python_path is None
    bits = compute_bits(dict.fromkeys(SMILES)).astype(float)
    intersections = bits @ bits.T
    expected = intersections / (bits.sum(axis=1) + bits.sum(axis=1)[:, None] - intersections)
    similarity = pd.read_csv(executable.with_name("similarity.tsv"), sep="\t", index_col="ID")
    items = pd.read_csv(executable.with_name("items.tsv"), sep="\t").sort_values("weight", ascending=False)
    assert items.weight.tolist() == pytest.approx([2, 0.8, 0.6, 0.4, 0.2])
    np.testing.assert_allclose(similarity.loc[items.ID, items.ID], expected, rtol=1e-6)


def test_environment_variable_overrides_path(install_fake_datasail, tmp_path, monkeypatch):
    install_fake_datasail(EXIT_ON_VERSION + SPLIT_BY_WEIGHT).rename(tmp_path / "bin" / "other name")
    install_fake_datasail("raise SystemExit(1)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TABMEND_DATASAIL", "bin/other name")
    assert tabmend.split(SMILES, method="datasail", ratios=(3, 1)).split.tolist().count("test") == 2


@pytest.mark.parametrize("options", DATASAIL_OPTIONS)
def test_unusable_executable_is_reported_before_any_work(install_fake_datasail, tmp_path, monkeypatch, options):
    monkeypatch.setattr(
        "tabmend.splits.splitting.prepare_dataset", lambda *_, **__: pytest.fail("the work has started")
    )

    def assert_error(message):
        with pytest.raises(TabmendError, match=f"{message}.*{SETUP_STEPS}"):
            tabmend.split(SMILES, **options)

    assert_error("not on PATH")
    install_fake_datasail("import absent_solver")
    assert_error(r"status 1 \(ModuleNotFoundError: No module named 'absent_solver'\)")
    install_fake_datasail("", interpreter=tmp_path / "deleted_python")
    assert_error("cannot be started")
    monkeypatch.setenv("TABMEND_DATASAIL", str(tmp_path))
    assert_error("is not an executable")


@pytest.mark.parametrize(
    ("source", "message"), [("sys.exit('solver failed')", r"status 1 \(solver failed\)"), ("", "found no split")]
)
def test_failed_run_raises_and_removes_temporary_files(install_fake_datasail, temporary_directory, source, message):
    install_fake_datasail(EXIT_ON_VERSION + source)
    with pytest.raises(TabmendError, match=message):
        tabmend.split(SMILES, method="datasail")
    assert not list(temporary_directory.iterdir())


def test_comparison_includes_datasail_only_when_configured(install_fake_datasail):
    table = pd.DataFrame({"smiles": SMILES, "split": ["train"] * 4 + ["test"] * 2})
    assert "datasail" not in tabmend.audit(table, compare=True).comparison.method.tolist()
    install_fake_datasail(EXIT_ON_VERSION + SPLIT_BY_WEIGHT)
    assert "datasail" in tabmend.audit(table, compare=True).comparison.method.tolist()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupt_kills_child_process(install_fake_datasail, temporary_directory, tmp_path, signal_number):
    install_fake_datasail(EXIT_ON_VERSION + "import os, time\nopen(f'{os.getpid()}.pid', 'w')\ntime.sleep(120)")
    (tmp_path / "in.smi").write_text("\n".join(SMILES))
    # A background job inherits SIGINT as ignored.
    source = "import signal, tabmend.cli; signal.signal(signal.SIGINT, signal.default_int_handler); tabmend.cli.run()"
    command = [sys.executable, "-c", source, "split", "in.smi", "-o", "out.csv", "--method", "datasail"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        while process.poll() is None and not any(temporary_directory.glob("*/*.pid")):
            time.sleep(0.05)
        child = psutil.Process(int(next(temporary_directory.glob("*/*.pid")).stem))
        process.send_signal(signal_number)
    assert process.returncode == 128 + signal_number
    child.wait(timeout=10)
    assert not list(temporary_directory.iterdir())


@pytest.mark.skipif(not is_datasail_configured(), reason="needs DataSAIL: see docs/split.md")
@pytest.mark.parametrize("options", DATASAIL_OPTIONS)
def test_real_datasail_leaks_less_than_random_split(molecules, options):
    datasail_audit = tabmend.audit(tabmend.split(molecules[:400], **options))
    random_audit = tabmend.audit(tabmend.split(molecules[:400], method="random"))
    assert datasail_audit.L < random_audit.L - 0.03
    assert datasail_audit.size_error < 0.1
