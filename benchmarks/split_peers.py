"""The peers of the splitting benchmarks, and RDKit alone, each as a program: `split_peers.py PEER INPUT OUTPUT`.

This file imports nothing from tabmend, so that the peers can have an environment of their own:

    python3.12 -m venv peers && peers/bin/pip install datasail hestia-good networkx FPSim2
    export TABMEND_PEERS=peers/bin/python

Python 3.12 has no lazy imports, so each function imports its peer.
"""

import logging
import multiprocessing
import os
import sys
import tempfile
import time

import numpy as np
from rdkit import Chem, RDLogger
from rdkit.Chem.rdFingerprintGenerator import GetMorganGenerator

PEER_SCRIPT = __file__
PEER_COMMAND = (os.environ.get("TABMEND_PEERS", sys.executable), PEER_SCRIPT)
CORE_COUNT = os.cpu_count()
BATCH_SIZE = 500
RDLogger.DisableLog("rdApp.*")


def read_table(path: str):
    import pandas as pd  # The fingerprinting workers import this module, and do not need pandas.

    return pd.read_csv(path)


def run_datasail(input_path: str, output_path: str) -> None:
    """Run its cluster-based split of molecules, with its own fingerprints and 10 clusters."""
    from datasail.sail import datasail

    logging.disable()  # Its solver logs every step.
    table = read_table(input_path)
    part_names = ["train", "val", "test"]
    splits, _, _ = datasail(
        techniques=["C1e"],
        splits=[0.7, 0.2, 0.1],
        names=part_names,
        e_type="M",
        e_data={str(row): smiles for row, smiles in enumerate(table.smiles)},
        e_clusters=10,
        threads=CORE_COUNT,
        verbose="C",
    )
    row_parts = [splits["C1e"][0].get(str(row)) for row in range(len(table))]
    table.assign(split=[part if part in part_names else "" for part in row_parts]).to_csv(output_path, index=False)


def run_hestia(input_path: str, output_path: str) -> None:
    """Run its connected-components split at 0.4, on the same fingerprints as tabmend's."""
    from hestia.partition import ccpart
    from hestia.similarity import molecular_similarity

    table = read_table(input_path)
    similarities = molecular_similarity(
        table, fingerprint="ecfp", bits=2048, radius=2, sim_function="tanimoto", threshold=0.4, verbose=0
    )
    _, test, val, _ = ccpart(table, similarities, field_name="smiles", test_size=0.1, valid_size=0.2, threshold=0.4)
    row_parts = np.full(len(table), "train")
    row_parts[test] = "test"
    row_parts[val] = "val"
    table.assign(split=row_parts).to_csv(output_path, index=False)


def run_fpsim2(input_path: str, output_path: str, thread_count: str) -> None:
    """Save the pairs of rows at 0.7 or more, and print the seconds of the search alone."""
    os.environ["TQDM_DISABLE"] = "1"
    from FPSim2 import FPSim2Engine
    from FPSim2.io import create_db_file

    with tempfile.TemporaryDirectory() as directory:
        molecules = [[smiles, row] for row, smiles in enumerate(read_table(input_path).smiles)]
        create_db_file(molecules, f"{directory}/db.h5", "smiles", "Morgan", {"radius": 2, "fpSize": 2048})
        engine = FPSim2Engine(f"{directory}/db.h5")
    start_time = time.perf_counter()
    matrix = engine.symmetric_distance_matrix(0.7, n_workers=int(thread_count))
    print(time.perf_counter() - start_time)
    pairs = engine.fps[:, 0][np.column_stack(matrix.tocoo().coords)]
    np.save(output_path, pairs[pairs[:, 0] < pairs[:, 1]])


def compute_packed_fingerprints(smiles: list[str]) -> np.ndarray:
    generator = GetMorganGenerator(radius=2, fpSize=2048)
    zeros = np.zeros(2048, np.uint8)
    molecules = map(Chem.MolFromSmiles, smiles)
    return np.packbits([generator.GetFingerprintAsNumPy(molecule) if molecule else zeros for molecule in molecules], 1)


def run_rdkit(input_path: str, output_path: str) -> None:
    """Save packed fingerprints, and print the seconds of parsing and fingerprinting alone, on all cores."""
    smiles = read_table(input_path).smiles.tolist()
    batches = [smiles[start : start + BATCH_SIZE] for start in range(0, len(smiles), BATCH_SIZE)]
    with multiprocessing.get_context("spawn").Pool(CORE_COUNT) as pool:
        pool.map(compute_packed_fingerprints, batches[:1] * 4 * CORE_COUNT, chunksize=1)  # Warm-up, which is not timed.
        start_time = time.perf_counter()
        packed_batches = pool.map(compute_packed_fingerprints, batches, chunksize=1)
        print(time.perf_counter() - start_time)
    np.save(output_path, np.concatenate(packed_batches))


if __name__ == "__main__":
    runners = {"datasail": run_datasail, "hestia": run_hestia, "fpsim2": run_fpsim2, "rdkit": run_rdkit}
    runners[sys.argv[1]](*sys.argv[2:])
