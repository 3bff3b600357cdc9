"""The names of sidecar files: files that accompany an output table, under names derived from its name."""

import re
from pathlib import Path

from tabmend.core.errors import TabmendError
from tabmend.core.manifest import MANIFEST_NAME
from tabmend.tables.io.formats import FORMATS
from tabmend.tables.io.read import NoRowsError, read_first_rows, read_text
from tabmend.tables.io.streams import COMPRESSION_SUFFIXES
from tabmend.tables.options import ReadOptions

# For each label of a cell list, the names that its last column can have.
_LAST_COLUMNS = {"cells": ("basis", "high"), "changes": ("cause", "new_value")}


def get_sidecar_path(output: Path, label: str, extension: str | None = None) -> Path:
    """Return `output` with `label` inserted before its extension, or before `extension` if that is given.

    >>> get_sidecar_path(Path("filled.csv.gz"), "draw1").name, get_sidecar_path(Path("v1.2.xlsx"), "cells", ".csv").name
    ('filled.draw1.csv.gz', 'v1.2.cells.csv')
    """
    stem, output_extension = _split_extension(output)
    return output.with_name(f"{stem}.{label}{extension or output_extension}")


def get_manifest_path(output: Path) -> Path:
    return output.with_name(f".{output.name}{MANIFEST_NAME}")


def get_stacked_path(output: Path) -> Path:
    """Return NAME.stacked.csv. Other formats keep their extension in NAME, so that no two outputs share the file."""
    name = output.stem if output.suffix == ".csv" else output.name
    return output.with_name(f"{name}.stacked.csv")


def get_cell_list_path(output: Path, label: str) -> Path:
    """Return NAME.LABEL.csv, or NAME.EXTENSION.LABEL.csv if the former belongs to NAME in another format."""
    short_path = get_sidecar_path(output, label, ".csv")
    full_path = output.with_name(f"{output.name}.{label}.csv")
    is_taken = short_path.exists() and not output.exists() and _has_table_with_same_stem(output)
    return full_path if full_path.exists() or is_taken else short_path


def find_sidecars(output: Path) -> list[Path]:
    """Return the existing files that have the name of a sidecar of `output`, whoever wrote them."""
    stem, extension = _split_extension(output)
    draw_pattern = re.compile(rf"{re.escape(stem)}\.draw\d+{re.escape(extension)}")
    draw_paths = [path for path in output.parent.glob("*.draw*") if draw_pattern.fullmatch(path.name)]
    cell_list_paths = [get_cell_list_path(output, label) for label in _LAST_COLUMNS]
    return [path for path in (*draw_paths, get_stacked_path(output), *cell_list_paths) if path.is_file()]


def is_cell_list(path: Path) -> bool:
    """Return whether `path` has the name and the header of a cell list."""
    last_columns = _LAST_COLUMNS.get(path.stem.rpartition(".")[2])
    if last_columns is None:
        return False
    names = read_header(path)
    return names[:2] == ["row", "line"] and names[-1] in last_columns


def read_header(path: Path) -> list[str]:
    """Return the column names of the file `path`, or an empty list if it is not a table."""
    try:
        return read_first_rows(path, ReadOptions(number_repeats=True)).column_names
    except NoRowsError:
        return re.split(r"[\t;,|]", read_text(path).strip())
    except TabmendError:
        return []


def _split_extension(path: Path) -> tuple[str, str]:
    suffix_count = 2 if path.suffix.lower() in COMPRESSION_SUFFIXES else 1
    extension = "".join(path.suffixes[-suffix_count:])
    return path.name.removesuffix(extension), extension


def _has_table_with_same_stem(output: Path) -> bool:
    stem = _split_extension(output)[0]
    extensions = {
        *COMPRESSION_SUFFIXES,
        *(extension for file_format in FORMATS for extension in file_format.extensions),
    }
    return any(
        _split_extension(path)[0] == stem and path.suffix.lower() in extensions for path in output.parent.iterdir()
    )
