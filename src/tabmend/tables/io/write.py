"""Writing a table in the format that its file extension selects."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from tabmend.core.errors import TabmendError
from tabmend.core.files import PathLike, stage_output
from tabmend.tables.io.formats import FORMATS, TEXT_FORMAT, get_format
from tabmend.tables.io.interfaces import Highlights, Writer
from tabmend.tables.io.streams import strip_compression_suffix
from tabmend.tables.io.transposition import restore_orientation
from tabmend.tables.source import SourceTable


def get_writer(path: PathLike) -> Writer:
    """Return the writer for the extension of `path`. Only text may be compressed, or have no extension."""
    name = Path(path).name.lower()
    uncompressed_name = strip_compression_suffix(name)
    candidates = FORMATS if uncompressed_name == name else (TEXT_FORMAT,)
    for file_format in candidates:
        is_default = file_format is TEXT_FORMAT and "." not in uncompressed_name
        if file_format.write and (uncompressed_name.endswith(file_format.extensions) or is_default):
            return file_format.write
    extensions = ", ".join(file_format.extensions[0] for file_format in FORMATS if file_format.write)
    raise TabmendError(f"{path}: this format cannot be written. Use the extension {extensions}, .tsv, .csv.gz or .zip.")


def write_source(
    batches: SourceTable | Iterable[SourceTable], path: PathLike, highlights: Highlights | None = None
) -> None:
    """Write a table, or batches of one, to `path`. A workbook colors the cells in `highlights`."""
    write = get_writer(path)
    name = Path(path).name
    file_format = get_format(name)
    highlights = highlights or {}
    if isinstance(batches, SourceTable) and not file_format.has_typed_columns:
        batches, highlights = restore_orientation(batches, highlights, for_workbook=file_format is not TEXT_FORMAT)
    with stage_output(path) as temporary_path:
        write(iter([batches] if isinstance(batches, SourceTable) else batches), temporary_path, name, highlights)


def write_cell_list(frame: pd.DataFrame, path: PathLike, table: SourceTable) -> None:
    """Write a list of cells of `table` in the dialect of `table`."""
    text_format = table.text_format
    source = SourceTable({}, np.arange(len(frame)), cell_format=table.cell_format).with_columns(frame)
    texts = (text for name, cells in source.columns.items() for text in [name, *cells.distinct.texts])
    if text_format.encoding == "utf_8" and not all(map(str.isascii, texts)):
        text_format = replace(
            text_format, encoding="utf_8_sig"
        )  # without a byte-order mark, Excel decodes it as Windows-1252
    write_source(replace(source, text_format=text_format), path)
