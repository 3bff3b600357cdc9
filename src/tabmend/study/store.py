"""A study's directory. Each finished run is one atomically written file, and the exports are derived from those.

study.json              the format version, the table's fingerprint and the procedure
masks/MASK              the masked cells and their true values
PART/grid.json          the most recently requested grid
PART/runs/RUN           a run's predictions and scores
dae/models/RUN          its network

The keys in this module belong to study format 1, and cannot change without a migration.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tabmend.core.errors import TabmendError
from tabmend.core.files import PathLike, create_directory, stage_output
from tabmend.core.parameters import format_parameter
from tabmend.persistence.container import State, read_container, write_container
from tabmend.study.grid import PARTS, Grid, Part, Run
from tabmend.study.network import MODEL_KIND
from tabmend.study.protocol import SCORE_NAMES, GroundTruth, Procedure
from tabmend.study.table import Scaling, StudyTable
from tabmend.study.tasks import RunOutput

FORMAT_VERSION = 1


def write_file(path: Path, contents: bytes | str) -> None:
    """Write `contents` atomically, and create the parent directory if necessary."""
    create_directory(path.parent)
    with stage_output(path) as temporary_path:
        temporary_path.write_bytes(contents.encode() if isinstance(contents, str) else contents)


def _write_state(path: Path, kind: str, state: State) -> None:
    create_directory(path.parent)
    write_container(path, kind, state)


@contextmanager
def _parse_json(path: Path) -> Iterator[Any]:
    """Yield the JSON value in `path`. An error in the block means that the file is damaged."""
    try:
        yield json.loads(path.read_bytes())
    except OSError, ValueError, LookupError, TypeError, AttributeError:
        raise TabmendError(f"{path}: this file is damaged. Restore it, or use a new output directory.") from None


@dataclass(frozen=True)
class TableMetadata:
    name: str
    row_count: int
    columns: list[str]
    fingerprint: str


class Store:
    """The directory of an existing study."""

    def __init__(self, directory: PathLike) -> None:
        self.directory = Path(directory)
        path = self.directory / "study.json"
        if not path.is_file():
            raise TabmendError(
                f"{directory}: there is no study in this directory. Run one first, or pass its output directory."
            )
        with _parse_json(path) as metadata:
            is_newer_format = metadata["format"] > FORMAT_VERSION
            if not is_newer_format:
                table = metadata["table"]
                self.table = TableMetadata(table["name"], table["rows"], table["columns"], table["fingerprint"])
                self.procedure = Procedure(**metadata["procedure"])
        if is_newer_format:
            raise TabmendError(
                f"{directory}: study format {metadata['format']} is newer than the supported format {FORMAT_VERSION}. "
                "Upgrade tabmend."
            )

    @classmethod
    def open_or_create(cls, directory: PathLike, table: StudyTable, procedure: Procedure) -> Store:
        """Create a study in `directory`, or open the existing one if it has the same `table` and `procedure`."""
        path = Path(directory, "study.json")
        if not path.exists():
            for name in (*PARTS, "masks", "comparisons", "report.html"):
                if Path(directory, name).exists():
                    raise TabmendError(
                        f'{directory}: "{name}" exists, and is not from a tabmend study. Use another output directory.'
                    )
            metadata = {
                "format": FORMAT_VERSION,
                "procedure": asdict(procedure),
                "table": {
                    "name": table.name,
                    "rows": len(table.amounts),
                    "columns": table.columns,
                    "fingerprint": table.fingerprint,
                },
            }
            write_file(path, json.dumps(metadata, indent=2))
        store = cls(directory)
        store.check_compatible(table, **asdict(procedure))
        return store

    def check_compatible(self, table: StudyTable | None = None, **procedure_fields: object) -> None:
        """Raise TabmendError if `table` or one of `procedure_fields` differs from the stored one."""
        if table is not None and table.fingerprint != self.table.fingerprint:
            raise TabmendError(
                f'{self.directory}: the stored study was run on different data ("{self.table.name}" at that time, '
                f"{self.table.row_count:,} × {len(self.table.columns):,}). Use another output directory."
            )
        for name, value in procedure_fields.items():
            stored_value = getattr(self.procedure, name)
            if value != stored_value:
                raise TabmendError(
                    f"{self.directory}: the stored study has {format_parameter(name, stored_value)}; got {value}. "
                    "Pass the stored value, or use another output directory."
                )

    def read_grid(self, part: Part) -> Grid | None:
        path = self.directory / part / "grid.json"
        if not path.exists():
            return None
        with _parse_json(path) as axes:
            return Grid(**axes)

    def start_part(self, part: Part, grid: Grid) -> None:
        """Record `grid`, and remove the temporary files of a process that was killed."""
        for temporary_path in (self.directory / part).glob("*/.*.part"):
            temporary_path.unlink(missing_ok=True)
        write_file(self.directory / part / "grid.json", json.dumps(asdict(grid)))

    def read_ground_truth(self, missingness: float, seed: int) -> GroundTruth:
        state = read_container(self._get_mask_path(missingness, seed), "StudyMask").state
        return GroundTruth(state["rows"], state["columns"], state["truth"], Scaling.from_state(state["scaling"]))

    def write_ground_truth(self, missingness: float, seed: int, ground_truth: GroundTruth) -> None:
        state = {
            "rows": ground_truth.row_indices,
            "columns": ground_truth.column_indices,
            "truth": ground_truth.y_true,
            "scaling": ground_truth.scaling.to_state(),
        }
        _write_state(self._get_mask_path(missingness, seed), "StudyMask", state)

    def read_run(self, run: Run) -> State | None:
        """Return the state that `write_run` stored, or None if `run` is unfinished or its file is damaged."""
        try:
            return read_container(self._get_run_path(run), "StudyRun").state
        except TabmendError:
            return None

    def write_run(self, output: RunOutput, ground_truth: GroundTruth) -> None:
        """Score and store a run. Its network is written first, so that every finished run has one."""
        arrays = [output.y_pred] if output.losses is None else [output.y_pred, output.losses]
        has_diverged = not all(np.isfinite(array).all() for array in arrays)
        if output.model_state is not None and not has_diverged:
            model_path = self.directory / "dae" / "models" / f"{output.run.name}.safetensors"
            _write_state(model_path, MODEL_KIND, output.model_state)
        scores = dict.fromkeys(SCORE_NAMES, np.nan) if has_diverged else ground_truth.score(output.y_pred)
        state = {
            "facts": scores | {"seconds": output.seconds, "diverged": has_diverged, "device": output.device},
            "predicted": output.y_pred.astype(np.float32),
            "losses": output.losses,
        }
        _write_state(self._get_run_path(output.run), "StudyRun", state)

    def _get_run_path(self, run: Run) -> Path:
        return self.directory / run.part / "runs" / f"{run.name}.safetensors"

    def _get_mask_path(self, missingness: float, seed: int) -> Path:
        return self.directory / "masks" / f"miss{missingness}_seed{seed}.safetensors"
