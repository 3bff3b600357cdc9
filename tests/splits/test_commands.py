import gzip
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rdkit import Chem

from tabmend.chemistry.examples import load_example_molecules


@pytest.fixture
def table(molecules, tmp_path):
    """The content of in.csv."""
    molecules[:200].to_csv(tmp_path / "in.csv", index=False)
    return molecules[:200]


def test_split_preserves_cell_text_and_reports_line_of_invalid_smiles(run_command, molecules):
    rows = [f"{row:03};{smiles};1,50;12..5" for row, smiles in enumerate(molecules.smiles[:100])]
    rows[7] = "007;C1CC;2,0;3"
    Path("in.csv").write_text("Screen of µM hits\n\nid;Structure;dose;odd\n" + "\n".join(rows), "cp1252")
    outcome = run_command("split", "in.csv", "-o", "out.csv", "--ratios", 80, 20)
    assert "1 invalid row, with no SMILES that can be parsed: line 11." in outcome.out
    lines = Path("out.csv").read_text("cp1252").splitlines()
    assert lines[0] == "id;Structure;dose;odd;split;cluster"
    assert [line.rsplit(";", 2)[0] for line in lines[1:]] == rows
    assert lines[8].endswith(";invalid;")
    assert {line.split(";")[-2] for line in lines[1:]} == {"train", "test", "invalid"}


def test_audit_of_part_files_equals_audit_of_column(run_command, table):
    assert run_command("split", "in.csv", "-o", "out.csv", "--out-dir", "parts", "--quiet").out == ""
    result = pd.read_csv("out.csv")
    for part in ("train", "val", "test"):
        assert pd.read_csv(f"parts/{part}.csv").equals(result[result.split == part].reset_index(drop=True))
    file_audit = json.loads(run_command("audit", "parts/test.csv", "parts/train.csv", "parts/val.csv", "--json").out)
    column_audit = json.loads(run_command("audit", "out.csv", "--json").out)
    assert file_audit["max_leakage"] == column_audit["max_leakage"] == 0
    assert file_audit["L"] == pytest.approx(column_audit["L"])
    assert file_audit["sizes"] == column_audit["sizes"]
    assert "Removed parts/val.csv" in run_command("split", "in.csv", "--out-dir", "parts", "--ratios", 8, 2).out


def test_max_leakage_sets_exit_status(run_command, table):
    summary = json.loads(run_command("split", "in.csv", "-o", "out.csv", "--method", "random", "--json").out)
    assert summary["rows"] == {"train": 140, "val": 40, "test": 20}
    leakage = json.loads(run_command("audit", "out.csv", "--json").out)["max_leakage"]
    assert leakage > 0
    assert [run_command("audit", "out.csv", "--max-leakage", limit).status for limit in (0, leakage, 5)] == [3, 0, 1]


def test_audit_without_split_names_column_flag(run_command, table):
    assert "Name it with --column, or pass --compare." in run_command("audit", "in.csv").error


def test_smi_file_gives_same_split_as_csv(run_command, table):
    Path("in.smi.gz").write_bytes(gzip.compress("".join(f"{text} my name\r\n" for text in table.smiles).encode()))
    run_command("split", "in.csv", "-o", "expected.tsv")
    run_command("split", "in.smi.gz", "-o", "actual.tsv")
    actual = pd.read_csv("actual.tsv", sep="\t")
    assert actual.split.equals(pd.read_csv("expected.tsv", sep="\t").split)
    assert set(actual.name) == {"my name"}


def test_sdf_file_keeps_properties_and_reports_invalid_record(run_command, molecules):
    smiles = molecules.smiles[:100]
    molblocks = ["broken\n", *(Chem.MolToMolBlock(Chem.MolFromSmiles(text)) for text in smiles)]
    Path("in.sdf").write_text(
        "".join(f"{block}>  <SMILES>\nC\n\n> <note>\ntwo\nlines\n\n$$$$\n" for block in molblocks)
    )
    assert "parsed: line 1." in run_command("split", "in.sdf", "-o", "out.csv").out
    result = pd.read_csv("out.csv")
    assert result.smiles[1:].tolist() == [Chem.CanonSmiles(text) for text in smiles]
    assert set(result.note) == {"two\nlines"}


def test_fasta_homologs_share_cluster(run_command):
    rng = np.random.default_rng(0)
    sequences = ["".join(rng.choice(list("ACGT"), 120)) for _ in range(50)]
    records = []
    for index, sequence in enumerate(sequences):
        records.append(f">a {index}\n{sequence[:60]}\n{sequence[60:]}\n")
        records.append(f">b {index}\n{sequence[2:].lower().replace('t', 'u')}\n")
    Path("in.fasta").write_text("".join(records))
    assert "alignment identity" in run_command("split", "in.fasta", "-o", "out.csv").out
    result = pd.read_csv("out.csv")
    assert result.cluster.tolist() == [row // 2 for row in range(100)]
    assert result.sequence[::2].tolist() == sequences


def test_pair_file_defines_clusters_and_unknown_id_is_located(run_command):
    pd.DataFrame({"dose": 1, "id": [f"{row:03}" for row in range(100)]}).to_csv("in.csv", index=False)
    arguments = ("split", "in.csv", "-o", "out.csv", "--pairs", "pairs.csv")
    Path("pairs.csv").write_text("a,b,score\n000,007,0.9\n007,099,0.71\n001,002,0.7\n")
    assert run_command(*arguments).status == 0
    clusters = pd.read_csv("out.csv").cluster
    assert clusters[0] == clusters[7] == clusters[99]
    assert clusters.nunique() == 98
    Path("pairs.csv").write_text("a,b\n000,007\n001,seven\n")
    assert 'pairs.csv, line 3, column "b"' in run_command(*arguments).error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in.csv"], "--out-dir"),
        (["in.csv", "-o", "in.csv"], "never overwritten"),
        (["in.csv", "-o", "out.sdf"], "out.sdf: "),
        (["already_split.csv", "-o", "out.csv"], 'already_split.csv: the table already has a column "split"'),
        (["headerless.csv", "-o", "out.csv"], "--header-row 0"),
        (["empty.fasta", "-o", "out.csv"], "no record of this format"),
        (["absent.sdf", "-o", "out.csv"], "absent.sdf: "),
        (["in.csv", "-o", "out.csv", "--weight-column", "smiles"], 'in.csv, line 2, column "smiles"'),
        (["in.csv", "-o", "out.csv", "--threshold", 0.1], "cannot be met"),
        (["in.csv", "-o", "out.csv", "--nearest", 0.5, "--method", "random"], "--nearest and --method random"),
    ],
)
def test_failed_split_writes_nothing(run_command, table, arguments, message):
    table.assign(split="train").to_csv("already_split.csv", index=False)
    table.smiles.to_csv("headerless.csv", index=False, header=False)
    Path("empty.fasta").write_text("no header\n")
    outcome = run_command("split", *arguments)
    assert outcome.status == 1
    assert message in outcome.error
    assert not list(Path().glob("out.*"))


def test_invalid_threshold_error_names_flag_range_and_value(run_command, table):
    outcome = run_command("split", "in.csv", "-o", "out.csv", "--threshold", 70)
    assert outcome.status != 0
    assert "--threshold must be a similarity in (0, 1), such as 0.7; got 70.0." in outcome.error


def test_report_escapes_user_text(run_command, table):
    markup = "<script>$\\oops$"
    table = table.rename(columns={"nitrogen": markup}).assign(part=np.resize(["train", "train", markup], 200))
    table.to_csv("markup.csv", index=False)
    assert run_command("audit", "markup.csv", "--evaluate", "--compare", "--report", "page.html").status == 0
    page = Path("page.html").read_text("utf-8")
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert page.count("data:image/png") == 4


def test_demo_splits_and_audits(run_command, monkeypatch):
    sample = load_example_molecules()[:200]
    monkeypatch.setattr("tabmend.cli.demos.load_example_molecules", lambda: sample)
    assert "No leakage" in run_command("demo", "split").out
    assert Path("tabmend-demo/molecules_audit.html").is_file()


def test_second_run_compiles_nothing_and_imports_no_heavy_module(run_command, table):
    run_command("split", "in.csv", "-o", "out.csv")
    program = """
import sys
from numba.core import event
from tabmend.cli import main
with event.install_recorder("numba:compile") as compilations:
    main(["split", "in.csv", "-o", "out.csv", "--quiet"])
print(len(compilations.buffer), *{"torch", "sklearn", "matplotlib", "scipy.sparse", "Bio"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["0"]
