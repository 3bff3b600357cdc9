"""Download the four MoleculeNet sets of the splitting benchmarks (Wu et al. 2018) from DeepChem, which hosts them.

    python benchmarks/split_download.py DIRECTORY        then set TABMEND_DATA=DIRECTORY

It is tested against a local server only, never against the real one.
"""

import argparse
import gzip
import io
import sys
import urllib.request
from pathlib import Path

import pandas as pd

from tabmend.core.files import stage_output

DEFAULT_BASE_URL = "https://deepchemdata.s3-us-west-1.amazonaws.com/datasets"
TOX21_LABELS = "NR-AR NR-AR-LBD NR-AhR NR-Aromatase NR-ER NR-ER-LBD NR-PPAR-gamma SR-ARE SR-ATAD5 SR-HSE SR-MMP SR-p53"
LABELS = {"bace": ["Class"], "bbbp": ["p_np"], "tox21": TOX21_LABELS.split(), "hiv": ["HIV_active"]}
FILE_NAMES = {"bace": "bace.csv", "bbbp": "BBBP.csv", "tox21": "tox21.csv.gz", "hiv": "HIV.csv"}


def download_dataset(name: str, url: str, output_directory: Path) -> None:
    with urllib.request.urlopen(url, timeout=60) as response:
        content = response.read()
    if url.endswith(".gz"):
        content = gzip.decompress(content)
    table = pd.read_csv(io.BytesIO(content), dtype=str, keep_default_na=False).rename(columns={"mol": "smiles"})
    table = table[["smiles", *LABELS[name]]]
    with stage_output(output_directory / f"{name}.csv") as temporary_path:
        table.to_csv(temporary_path, index=False)
    print(f"{name}: {len(table):,} rows")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--source", default=DEFAULT_BASE_URL, help="the base URL of a mirror")
    arguments = parser.parse_args()
    output_directory = arguments.directory / "molecules"
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, file_name in FILE_NAMES.items():
        url = f"{arguments.source}/{file_name}"
        try:
            download_dataset(name, url, output_directory)
        except (OSError, ValueError, KeyError, EOFError) as error:
            sys.exit(f"{url}: download failed, or it is not the expected table ({error}). Try --source.")


if __name__ == "__main__":
    main()
