"""Write CSV, TSV and other delimited text."""

import csv
import gzip
import io
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from tabmend.core.errors import TabmendError
from tabmend.tables.delimited_cells import DelimitedCells, format_cells
from tabmend.tables.formula_escaping import escape_formula
from tabmend.tables.io.interfaces import Highlights
from tabmend.tables.io.streams import strip_compression_suffix
from tabmend.tables.source import SourceTable

_CELL_BATCH_SIZE = 2_000_000


def write_delimited(batches: Iterator[SourceTable], path: Path, file_name: str, highlights: Highlights) -> None:
    """Write `batches` under one header, in their input's dialect; compressed if `file_name` ends in .gz or .zip."""
    first_batch = next(batches)
    encoding = first_batch.text_format.encoding
    separator = _choose_separator(first_batch, file_name)
    header = [_format_header(first_batch, name) for name in first_batch.column_names]
    rows: Iterator[Sequence[str]] = chain.from_iterable(map(_format_rows, chain([first_batch], batches)))
    if separator == " ":  # consecutive spaces are read as one separator, so no field may be empty
        header = list(filter(None, header))
        rows = ([cell or "NA" for cell in row] for row in rows)
    try:
        with _open_compressed(path, file_name) as stream, io.TextIOWrapper(stream, encoding, newline="") as text:
            writer = csv.writer(text, delimiter=separator, lineterminator=first_batch.text_format.newline)
            writer.writerow(header)
            writer.writerows(rows)
    except UnicodeEncodeError as error:
        raise TabmendError(
            f'{file_name}: "{error.object[error.start]}" does not exist in {encoding}, the encoding of the input. '
            "Save the input as UTF-8, or write an .xlsx file."
        ) from None


def _choose_separator(source: SourceTable, file_name: str) -> str:
    """Return the separator of the input, unless the extension of `file_name` contradicts it."""
    uncompressed_name = strip_compression_suffix(file_name.lower())
    if uncompressed_name.endswith(".tsv"):
        return "\t"
    if uncompressed_name.endswith(".csv") and source.text_format.separator == " ":
        return "," if source.cell_format.decimal == "." else ";"
    return source.text_format.separator


@contextmanager
def _open_compressed(path: Path, file_name: str) -> Iterator[Any]:
    member_name = strip_compression_suffix(file_name)
    with ExitStack() as stack:
        stream: Any = stack.enter_context(path.open("wb"))
        if file_name.lower().endswith(".gz"):
            stream = stack.enter_context(gzip.GzipFile(member_name, "wb", compresslevel=4, fileobj=stream, mtime=0))
        elif file_name.lower().endswith(".zip"):
            archive = stack.enter_context(zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED))
            member_name = member_name if "." in member_name else f"{member_name}.csv"
            stream = stack.enter_context(archive.open(member_name, "w", force_zip64=True))
        yield stream


def _format_header(source: SourceTable, name: str) -> str:
    header = source.original_headers.get(name, name)
    return header if isinstance(source.columns[name], DelimitedCells) else escape_formula(header)


def _format_rows(source: SourceTable) -> Iterator[tuple[str, ...]]:
    """Yield the fields of each row. Typed cells are formatted by whole columns, so that each has one date format."""
    batch_size = _CELL_BATCH_SIZE // len(source.columns) + 1
    columns = [
        cells if isinstance(cells, DelimitedCells) else DelimitedCells.from_texts(format_cells(cells))
        for cells in source.columns.values()
    ]
    for start in range(0, len(source), batch_size):
        rows = slice(start, start + batch_size)
        yield from zip(*(cells.select_rows(rows).to_text_fields().tolist() for cells in columns), strict=True)
