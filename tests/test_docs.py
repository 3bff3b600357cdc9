import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tabmend import write_table
from tabmend.impute.simulate import printed_formulations

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXT_BY_PAGE = {page: page.read_text(encoding="utf-8") for page in PAGES}
WORKFLOW_PAGE = ROOT / "docs" / "workflow.md"  # its Python and shell blocks depend on each other
SMALL_GRID = ["--missingness", "0.1", "--seeds", "1", "--neuron-sizes", "8", "--epochs", "5"]


def extract_python_blocks(text):
    return re.findall(r"```python\n(.*?)```", text, re.DOTALL)


def extract_commands(text):
    """Return the arguments of each tabmend command in the shell blocks of `text`."""
    blocks = re.findall(r"```(?:sh|console)\n(.*?)```", text, re.DOTALL)
    lines = "".join(blocks).replace("\\\n", " ").splitlines()
    matches = [re.match(r"(?:\$ )?tabmend (.*)", line) for line in lines]
    return [shlex.split(match[1], comments=True) for match in matches if match]


def parametrize_pages_with(extract_examples):
    pages = [page for page in PAGES if page != WORKFLOW_PAGE and extract_examples(TEXT_BY_PAGE[page])]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture
def example_files(tmp_path):
    """Small simulated tables, with the file names and the columns that the examples use."""
    rng = np.random.default_rng(0)
    row_count = 80
    row_indices = np.arange(row_count)
    formulations = printed_formulations(row_count)
    formulations.loc[::9, "PVA"] = np.nan
    records = pd.DataFrame(rng.normal(size=(row_count, 12)).round(2)).add_prefix("x")
    records["patient"] = row_indices // 2
    for name in ("relapse", "arrhythmia", "outcome", "label"):
        records[name] = rng.integers(2, size=row_count)
    fragments = ["C", "N", "O", "S", "C(=O)", "C(F)", "c1ccc(cc1)", "C1CCN(CC1)", "c1cnc(nc1)"]
    molecules = pd.DataFrame({"smiles": ["".join(row) + "C" for row in rng.choice(fragments, (row_count, 8))]})
    for run_length, name in enumerate(["active", "NR-AR", "SR-p53"], 1):
        molecules[name] = row_indices // run_length % 2
    parts = np.resize(["train", "train", "val", "test"], row_count)
    table_by_file_name = {
        **dict.fromkeys(["formulations.xlsx", "tablets.csv", "glasses.csv"], formulations),
        **dict.fromkeys(["records.csv", "patients.csv", "admissions.csv", "new.csv", "mnist.csv"], records),
        **dict.fromkeys(["molecules.csv", "tox21.csv"], molecules),
        "theirs.csv": molecules.assign(split=parts),
        **{f"{name}.csv": part for name, part in molecules.groupby(parts)},
    }
    for file_name, table in table_by_file_name.items():
        write_table(table, tmp_path / file_name)


@parametrize_pages_with(extract_python_blocks)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(extract_python_blocks(TEXT_BY_PAGE[page])), {"__name__": "example"})


@parametrize_pages_with(extract_commands)
@pytest.mark.usefixtures("example_files")
def test_shell_examples_run(page, tabmend):
    for arguments in extract_commands(TEXT_BY_PAGE[page]):
        if arguments[0] == "study":
            arguments += SMALL_GRID  # the full grid takes hours
        result = tabmend(*arguments)
        assert (result.status, result.error) == (0, ""), arguments


def test_workflow_page_runs_from_imputation_to_ranked_candidates(tabmend):
    namespace = {"__name__": "example"}
    for block in re.findall(r"```(?:python|sh)\n.*?```", TEXT_BY_PAGE[WORKFLOW_PAGE], re.DOTALL):
        for code in extract_python_blocks(block):
            exec(code, namespace)
        for arguments in extract_commands(block):
            result = tabmend(*arguments)
            assert (result.status, result.error) == (0, ""), arguments
    assert (len(namespace["predicted"]), len(namespace["best"])) == (200, 5)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", TEXT_BY_PAGE[page]):
        target = (page.parent / path).resolve() if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", TEXT_BY_PAGE[target], re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
