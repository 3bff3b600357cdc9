import subprocess
import sys

import pytest

from tabmend.cli.printing import escape_unprintable


def test_help_imports_no_heavy_library():
    code = "import sys; from tabmend.cli import main; main(['--help']); print(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, encoding="utf-8", check=True).stdout
    assert "impute" in output
    assert not {"torch", "rdkit", "pandas", "sklearn"} & set(output.split())


def test_user_error_is_one_line_without_traceback(tmp_path):
    command = [sys.executable, "-m", "tabmend", "impute", "absent.csv", "-o", "out.csv"]
    process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=False)
    assert (process.returncode, process.stdout) == (1, "")
    assert process.stderr == "tabmend: absent.csv: there is no such file. Check the name and the directory.\n"


def test_terminal_control_sequences_are_escaped():
    assert escape_unprintable("[red]a\x1b[2J\nb") == r"[red]a\x1b[2J\nb"


@pytest.mark.parametrize(
    ("option", "expected"),
    [("--threshold", "--threshold must be a similarity in (0, 1)"), ("--thresh", "Unknown option: --thresh.")],
)
def test_invalid_or_unknown_option_is_one_line_with_status_1(tabmend, option, expected):
    outcome = tabmend("split", "table.csv", "-o", "out.csv", option, 70)
    assert outcome.status == 1
    assert outcome.error.startswith(f"tabmend: {expected}")
    assert "\n" not in outcome.error
