"""The speed of `tabmend split`, beside its peers in the same run. split_peers.py says how to install them.

python benchmarks/split_speed.py [peers] [pairs] [scale] [copies] [moses_full]
"""

import json
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from subprocess import CalledProcessError

import numpy as np
import pandas as pd
from common import DATA_DIRECTORY, CommandMeasurement, measure_command, print_table, run_benchmarks, run_tabmend
from scipy.sparse import csr_array
from split_download import LABELS
from split_peers import CORE_COUNT, PEER_COMMAND, PEER_SCRIPT

from tabmend.chemistry.fingerprints import compute_fingerprints
from tabmend.splits.options import Execution
from tabmend.splits.search import find_all_pairs
from tabmend.splits.similarity.tanimoto import TanimotoSpace

_temporary_directory = tempfile.TemporaryDirectory()
WORK_DIRECTORY = Path(_temporary_directory.name)
SPLIT_PATH = WORK_DIRECTORY / "split.csv"
FINGERPRINT_PATH = WORK_DIRECTORY / "fingerprints.npy"
BLOCK_SIZE = 1000


def find_dataset(name: str) -> Path:
    return next((DATA_DIRECTORY / "molecules").glob(f"{name}.csv*"))


def run_split(name: str, *options: object) -> CommandMeasurement:
    stratify_arguments = [argument for label in LABELS.get(name, []) for argument in ("--stratify", label)]
    return run_tabmend("split", find_dataset(name), "-o", SPLIT_PATH, *stratify_arguments, *options)


def time_rdkit_fingerprints(name: str) -> float:
    """Write FINGERPRINT_PATH with RDKit alone, and return the seconds that this takes."""
    return float(measure_command(sys.executable, PEER_SCRIPT, "rdkit", find_dataset(name), FINGERPRINT_PATH).output)


def benchmark_peers() -> None:
    """Whole commands on tox21, with its 12 labels balanced by tabmend. Each program has a warm-up run on bace."""
    peers = ("datasail", "hestia")
    run_split("bace")
    for peer in peers:
        measure_command(*PEER_COMMAND, peer, find_dataset("bace"), SPLIT_PATH)
    results = {"tabmend": run_split("tox21")}
    results |= {peer: measure_command(*PEER_COMMAND, peer, find_dataset("tox21"), SPLIT_PATH) for peer in peers}
    tabmend_seconds = results["tabmend"].seconds
    print_table(
        [
            {"": name, "s": result.seconds, "GB": result.gigabytes, "× tabmend": result.seconds / tabmend_seconds}
            for name, result in results.items()
        ]
    )


def benchmark_pairs() -> None:
    """All pairs of hiv at 0.7 or more, from precomputed fingerprints. Our time includes sorting and indexing them."""
    packed = compute_fingerprints(pd.read_csv(find_dataset("hiv")).smiles.tolist())
    find_all_pairs(TanimotoSpace(packed[:100]), 0.7, Execution())  # Loads the kernels.
    start_time = time.perf_counter()
    order = np.argsort(np.bitwise_count(packed).sum(axis=1))
    pairs = find_all_pairs(TanimotoSpace(packed[order]), 0.7 - 1e-9, Execution())
    seconds = time.perf_counter() - start_time
    peer_output_path = WORK_DIRECTORY / "pairs.npy"
    peer_results = []
    # FPSim2 0.7.4 occasionally crashes on several threads. Its fastest run counts.
    for thread_count in (1, CORE_COUNT, CORE_COUNT):
        with suppress(CalledProcessError):
            peer_results.append(
                measure_command(*PEER_COMMAND, "fpsim2", find_dataset("hiv"), peer_output_path, thread_count)
            )
    peer_seconds = min(float(result.output.split()[-1]) for result in peer_results)
    row_pairs = set(map(frozenset, zip(order[pairs.first].tolist(), order[pairs.second].tolist(), strict=True)))
    peer_row_pairs = set(map(frozenset, np.load(peer_output_path).tolist()))
    record = {
        "tabmend s": seconds,
        "FPSim2 s": peer_seconds,
        "speed-up": peer_seconds / seconds,
        "pairs": len(row_pairs),
        "found by only one": len(row_pairs ^ peer_row_pairs),
    }
    print_table([record])


def benchmark_scale() -> None:
    """The whole command beside RDKit's parsing and fingerprinting alone, both on all cores."""
    run_split("bace")
    records = []
    for name in ("hiv", "moses_250k"):
        result = run_split(name)
        rdkit_seconds = time_rdkit_fingerprints(name)
        durations = {"s": result.seconds, "fingerprints s": rdkit_seconds, "ratio": result.seconds / rdkit_seconds}
        records.append({"": name, **durations, "GB": result.gigabytes})
    print_table(records)


def benchmark_copies() -> None:
    """40,000 rows of hiv, beside 20,000 of them with 20,000 copies of one molecule."""
    smiles = pd.read_csv(find_dataset("hiv")).smiles[:40_000]
    columns = {"distinct": smiles, "copies": smiles.where(smiles.index % 2 == 0, "CC(=O)Nc1ccccc1")}
    input_path = WORK_DIRECTORY / "rows.csv"
    records = []
    for name, column in columns.items():
        column.to_csv(input_path, index=False)
        result = run_tabmend("split", input_path, "-o", SPLIT_PATH)
        records.append({"": name, "s": result.seconds, "GB": result.gigabytes})
    print_table(records)


def benchmark_moses_full() -> None:
    """1.9 million molecules, with 2,000 test rows checked by brute force. It takes a quarter of an hour."""
    result = run_split("moses_full", "--json")
    print(*json.loads(result.output)["notes"], sep="\n", end="\n\n", flush=True)
    row_parts = pd.read_csv(SPLIT_PATH).split.to_numpy()
    time_rdkit_fingerprints("moses_full")
    packed = np.load(FINGERPRINT_PATH)
    sample = np.random.default_rng(0).choice(np.flatnonzero(row_parts == "test"), 2000, replace=False)
    nearest_in_train = find_nearest_by_brute_force(packed[sample], packed[row_parts == "train"])
    nearest = np.maximum(nearest_in_train, find_nearest_by_brute_force(packed[sample], packed[row_parts == "val"]))
    record = {
        "s": result.seconds,
        "GB": result.gigabytes,
        "sizes": "/".join(f"{100 * np.mean(row_parts == name):.1f}" for name in ("train", "val", "test")),
        "of 2,000 test rows, leaking": int((nearest > 0.7).sum()),
        "highest": nearest.max(),
        "mean nearest in train": nearest_in_train.mean(),
    }
    print_table([record])


def find_nearest_by_brute_force(queries: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return each query's highest Tanimoto similarity, by a matrix product that shares no code with tabmend."""
    query_bits = np.unpackbits(queries, axis=1).T.astype(np.int16, order="C")
    query_popcounts = query_bits.sum(axis=0)
    nearest = np.zeros(len(queries))
    for start in range(0, len(references), BLOCK_SIZE):
        block = csr_array(np.unpackbits(references[start : start + BLOCK_SIZE], axis=1))
        intersections = block @ query_bits
        unions = np.diff(block.indptr)[:, None] + query_popcounts - intersections
        nearest = np.maximum(nearest, (intersections / unions).max(axis=0))
    return nearest


if __name__ == "__main__":
    run_benchmarks(benchmark_peers, benchmark_pairs, benchmark_scale, benchmark_copies, benchmark_moses_full)
