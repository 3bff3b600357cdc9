"""The benchmarks' download script, tested against a loopback server. Its real source is never contacted."""

import gzip
import os
import runpy
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "split_download.py"))


@pytest.fixture
def run_download(tmp_path, monkeypatch):
    server_root = tmp_path / "served"
    server_root.mkdir()
    (server_root / "bace.csv").write_text("mol,CID,Class\nCCO,BACE_1,1\n")
    (server_root / "BBBP.csv").write_text("num,name,p_np,smiles\n1,water,1,O\n")
    (server_root / "HIV.csv").write_text("smiles,activity,HIV_active\nCC,CI,0\n")
    (server_root / "tox21.csv.gz").write_bytes(
        gzip.compress(f"{','.join(SCRIPT['LABELS']['tox21'])},smiles\n1{',' * 12}N\n".encode())
    )
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=server_root)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        source = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(sys, "argv", ["download", str(tmp_path), "--source", source])
        yield SCRIPT["main"]
        server.shutdown()


def test_all_datasets_are_saved_with_smiles_and_labels(run_download, tmp_path):
    run_download()
    rows = {path.stem: path.read_text().split()[1] for path in (tmp_path / "molecules").iterdir()}
    assert rows == {"bace": "CCO,1", "bbbp": "O,1", "hiv": "CC,0", "tox21": "N,1" + "," * 11}


def test_unexpected_response_is_reported_and_not_saved(run_download, tmp_path):
    (tmp_path / "served" / "bace.csv").write_text("<html>Moved</html>\n")
    with pytest.raises(SystemExit, match=r"bace\.csv: download failed"):
        run_download()
    assert not list((tmp_path / "molecules").iterdir())
