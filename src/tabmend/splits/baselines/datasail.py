"""DataSAIL's cluster-based split (Joeres, Blumenthal and Kalinina), computed from tabmend's similarity matrix."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.seeds import create_rng
from tabmend.splits.baselines.datasail_process import run_datasail
from tabmend.splits.dataset import Dataset
from tabmend.splits.options import Execution
from tabmend.splits.parts import Parts

MAX_ITEMS = 15_000  # DataSAIL holds several copies of the similarity matrix, each at least 1.8 GB at this size.
MIN_CLUSTERS = 10


def split_by_datasail(dataset: Dataset, parts: Parts, execution: Execution) -> np.ndarray:
    """Return each row's part index."""
    (axis,) = dataset.axes
    item_count = len(axis.space)
    if item_count > MAX_ITEMS:
        raise TabmendError(
            f"DataSAIL would need too much memory for {item_count:,} distinct rows; the limit is {MAX_ITEMS:,}. "
            f"Use the default method, or {format_parameter('method', 'subsample')} with "
            f"{format_parameter('anchor_method', 'datasail')} and fewer {format_parameter('anchors')}."
        )
    # DataSAIL's own seed is fixed, so execution.seed acts through the order of the items.
    order = create_rng(execution.seed, "datasail").permutation(item_count)
    space = axis.space.select_items(order)
    item_ids = np.array([f"item{index}" for index in range(item_count)])
    part_ids = [f"part{index}" for index in range(len(parts))]
    weights = np.bincount(axis.entry_items, dataset.weights)
    with TemporaryDirectory(prefix="tabmend-datasail-") as directory_name:
        directory = Path(directory_name)
        _write_inputs(directory, item_ids[order].tolist(), weights[order], space.compute_similarities(space))
        run_datasail(_build_arguments(part_ids, parts.fractions), directory, execution.n_jobs)
        assignments = _read_assignments(directory)
    part_indices = pd.Index(part_ids).get_indexer([assignments.get(item_id) for item_id in item_ids])
    if (part_indices < 0).any():
        raise TabmendError(
            f"DataSAIL found no split of these sizes. Try another {format_parameter('random_state')}, "
            "or the default method."
        )
    return part_indices[axis.entry_items]


def _write_inputs(directory: Path, item_ids: list[str], weights: np.ndarray, similarity: np.ndarray) -> None:
    pd.DataFrame({"ID": item_ids, "weight": weights}).to_csv(directory / "items.tsv", sep="\t", index=False)
    row_format = "%s" + "\t%.9g" * len(item_ids) + "\n"  # Nine significant digits preserve a float32.
    with (directory / "similarity.tsv").open("w") as file:
        file.write("\t".join(["ID", *item_ids]) + "\n")
        for item_id, row in zip(item_ids, similarity, strict=True):
            file.write(row_format % (item_id, *row.tolist()))


def _build_arguments(part_ids: list[str], fractions: np.ndarray) -> list[str]:
    return [
        *("--output", "output"),
        *("--techniques", "C1e"),
        *("--splits", *map(str, fractions.tolist())),
        *("--names", *part_ids),
        *("--e-type", "O"),
        *("--e-data", "items.tsv"),
        *("--e-weights", "items.tsv"),
        *("--e-sim", "similarity.tsv"),
        *("--e-num-classes", str(max(MIN_CLUSTERS, 3 * len(part_ids)))),
    ]


def _read_assignments(directory: Path) -> dict[str, str]:
    """Return the part id of each item id. DataSAIL writes no file if the problem is infeasible."""
    path = directory / "output" / "C1e" / "Other_items_splits.tsv"
    return dict(pd.read_csv(path, sep="\t").to_numpy().tolist()) if path.exists() else {}
