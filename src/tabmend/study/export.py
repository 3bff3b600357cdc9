"""Exporting stored runs as the result files of the paper's original code."""

import io
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tabmend.core.manifest import MANIFEST_NAME, Manifest
from tabmend.core.transaction import open_transaction
from tabmend.study.comparison import compare, format_comparison, format_frame, list_caveats
from tabmend.study.grid import Part, Run
from tabmend.study.protocol import SCORE_NAMES
from tabmend.study.results import Results
from tabmend.study.store import FORMAT_VERSION, write_file

SCALE_NOTE = "Scores are on the masked cells, with columns scaled to [0, 1], as mean ± standard deviation over seeds."
_CONFIGURATION_FILE_PATTERNS = ("*/miss*_metrics.json", "*/miss*_loss.json", "*/miss*_predictions.npz")


@open_transaction()
def export_results(results: Results, parts: Sequence[Part]) -> None:
    """Write the summaries, metrics, losses and predictions of `parts`, and the comparison table."""
    for part in parts:
        if part in results.parts:
            _export_part(results, part)
    comparison = compare(results)
    lines = [
        f"{results.table.name}: {results.procedure.label}",
        "",
        *format_frame(format_comparison(comparison)),
        "",
        *list_caveats(results, comparison),
        SCALE_NOTE,
        "",
    ]
    write_file(results.directory / "comparisons" / "comparison_table.txt", "\n".join(lines))


def remove_stale_exports(directory: Path, patterns: Iterable[str], written_paths: Sequence[Path]) -> None:
    """Record `written_paths`, and remove the unmodified exports of an earlier grid, which its runs can reproduce."""
    stale_paths = {path for pattern in patterns for path in directory.glob(pattern)} - set(written_paths)
    Manifest(directory / MANIFEST_NAME).update(written_paths, stale_paths)


def _export_part(results: Results, part: Part) -> None:
    directory = results.directory / part
    prediction_directory = directory / ("metrics" if part == "dae" else "predictions")
    header = {"format": FORMAT_VERSION, "protocol": results.procedure.protocol, "scores_are": results.procedure.label}
    run_scores = results.runs(part).set_index("configuration")[["seed", *SCORE_NAMES, "seconds", "diverged", "device"]]
    summary = {}
    written_paths: list[Path] = []
    for row in results.summary(part).to_dict("records"):
        name = row.pop("configuration")
        runs = row.pop("runs")
        summary[name] = header | row | {"runs": run_scores.loc[[name]].to_dict("records")}
        contents_by_path: dict[Path, bytes | str] = {
            directory / "metrics" / f"{name}_metrics.json": _encode_json(summary[name], indent=2),
            prediction_directory / f"{name}_predictions.npz": _encode_predictions(results, runs),
        }
        if part == "dae":
            losses_by_seed = {run.seed: results.read_losses(run).tolist() for run in runs}
            contents_by_path[directory / "metrics" / f"{name}_loss.json"] = _encode_json(losses_by_seed)
        for path, contents in contents_by_path.items():
            write_file(path, contents)
        written_paths += contents_by_path
    write_file(directory / "summary.json", _encode_json(summary, indent=2))
    remove_stale_exports(directory, _CONFIGURATION_FILE_PATTERNS, written_paths)


def _encode_predictions(results: Results, runs: list[Run]) -> bytes:
    cells = results.predictions(runs)
    coordinates = {
        name: cells[name].to_numpy(np.min_scalar_type(cells[name].max())) for name in ("seed", "row", "column")
    }
    buffer = io.BytesIO()
    np.savez(
        buffer,
        predictions=cells["predicted_scaled"].to_numpy(np.float32),
        targets=cells["truth_scaled"].to_numpy(np.float32),
        **coordinates,
    )
    return buffer.getvalue()


def _encode_json(value: Any, indent: int | None = None) -> str:
    """Return strict JSON, which has null in place of NaN and infinity."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=indent)
