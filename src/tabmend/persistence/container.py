"""The container format: JSON and arrays in one safetensors file, so that opening it never runs code."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from tabmend.core.errors import TabmendError
from tabmend.core.files import PathLike, stage_output

FORMAT_VERSION = 4
MAX_MODEL_BYTES = 4 * 2**30
_FIRST_VERSION_UNDER_CHECKSUM = 4

type State = dict[str, Any]  # JSON values and NumPy arrays, in nested dicts and lists


@dataclass(frozen=True)
class Container:
    """The contents of a file, before any migration."""

    kind: str
    version: int
    state: State


def write_container(path: PathLike, kind: str, state: State) -> None:
    """Write `state` to `path` in the current format version. `kind` names what it describes."""
    arrays: dict[str, np.ndarray] = {}

    def encode_numpy_value(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise TypeError(f"A model file cannot store a value of type {type(value).__name__}.")
        key = str(len(arrays))
        arrays[key] = np.array(value, order="C")
        return {"__array__": key}

    text = json.dumps({"kind": kind, "state": state}, default=encode_numpy_value)
    metadata = {
        "tabmend_format": str(FORMAT_VERSION),
        "model": text,
        "sha256": _compute_checksum(FORMAT_VERSION, text, arrays),
    }
    with stage_output(path) as temporary_path:
        temporary_path.write_bytes(save(arrays, metadata))


def read_container(path: PathLike, expected_kind: str | None = None) -> Container:
    """Read and verify a file of any format version. A kind other than `expected_kind`, if given, is an error."""
    if not Path(path).is_file():
        raise TabmendError(f"{path}: there is no such model file. Check the path.")
    if Path(path).stat().st_size > MAX_MODEL_BYTES:
        raise TabmendError(f"{path}: a model file has at most {MAX_MODEL_BYTES >> 30} GiB. Check the path.")
    damaged = TabmendError(f"{path}: this is not a tabmend model, or it is damaged. Copy it again, or save a new one.")
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            version = int(metadata["tabmend_format"])
            text = metadata["model"]
            arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except SafetensorError, OSError, KeyError, ValueError, TypeError:
        raise damaged from None
    if version > FORMAT_VERSION:
        raise TabmendError(
            f"{path}: model format {version} is newer than this tabmend's ({FORMAT_VERSION}). Upgrade tabmend."
        )
    if version < 1 or metadata.get("sha256") != _compute_checksum(version, text, arrays):
        raise damaged
    document = json.loads(text, object_hook=lambda item: arrays[item["__array__"]] if "__array__" in item else item)
    kind = document["kind"]
    if expected_kind not in (None, kind):
        raise TabmendError(f"{path}: expected a model of kind {expected_kind}; got {kind}. Check the path.")
    return Container(kind, version, document["state"])


def _compute_checksum(version: int, text: str, arrays: Mapping[str, np.ndarray]) -> str:
    """Return the SHA-256 digest of the version, the JSON text, and each array's key, dtype, shape and bytes."""
    prefix = f"{version}\n" if version >= _FIRST_VERSION_UNDER_CHECKSUM else ""
    digest = hashlib.sha256(f"{prefix}{text}".encode())
    for key in sorted(arrays):
        digest.update(f"{key}{arrays[key].dtype.str}{arrays[key].shape}".encode())
        digest.update(arrays[key].tobytes())
    return digest.hexdigest()
