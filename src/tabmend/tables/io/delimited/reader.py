"""Read CSV, TSV and other delimited text."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, zip_longest
from typing import IO, override

import numpy as np
from charset_normalizer import from_bytes

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_list
from tabmend.tables.formula_escaping import unescape_formula
from tabmend.tables.io.delimited.body import BodyParser, create_extra_cells_error, has_extra_cells, is_comment_line
from tabmend.tables.io.delimited.dialect import (
    Dialect,
    MalformedTextError,
    detect_dialect,
    has_row_names,
    iterate_lines,
)
from tabmend.tables.io.detection.header import HEADER_SEARCH_ROW_COUNT, find_header, get_search_row_count
from tabmend.tables.io.detection.rows import has_comment_prefix, is_text_row
from tabmend.tables.io.detection.table_range import TableSelection, select_table
from tabmend.tables.io.grid import Grid, create_sources
from tabmend.tables.io.ranges import UNBOUNDED, Range
from tabmend.tables.io.streams import read_all_bytes
from tabmend.tables.options import ReadOptions, TextFileFormat
from tabmend.tables.source import SourceTable

_STREAM_SAMPLE_BYTES = 8 * 2**20  # decide the encoding of a streamed file
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_DIALECT_SAMPLE_LINES = 4 * HEADER_SEARCH_ROW_COUNT
# A larger file is not searched for several tables.
_MAX_TABLE_SEARCH_BYTES = 2 * 2**20
_MAX_TABLE_SEARCH_CELLS = 4 * _MAX_TABLE_SEARCH_BYTES


class _DelimitedGrid(Grid):
    @override
    def get_column_names(self, file_name: str, options: ReadOptions) -> dict[int, str]:
        """Unescape the column names, unless that makes two of them equal."""
        names = super().get_column_names(file_name, options)
        unescaped_names = {index: unescape_formula(name) for index, name in names.items()}
        return unescaped_names if len(set(unescaped_names.values())) == len(names) else names


def read_delimited(
    stream: IO[bytes], file_name: str, options: ReadOptions, batch_size: int | None
) -> Iterator[SourceTable]:
    if batch_size is None:
        sample = read_all_bytes(stream, file_name)
        stream = io.BytesIO(sample)
    else:
        sample = stream.read(_STREAM_SAMPLE_BYTES)
        # End the sample at a character boundary: after two ASCII bytes, at an even offset.
        while len(sample) > _STREAM_SAMPLE_BYTES // 2 and not sample[-2:].isascii():
            sample = sample[:-2]
        stream.seek(0)
    try:
        with _open_text(stream, sample, file_name, options) as text:
            yield from create_sources(_read_grids(text, file_name, options, batch_size, sample), file_name, options)
    except MalformedTextError as error:
        location = f"{file_name}, line {format_list(error.line_numbers)}" if error.line_numbers else file_name
        raise TabmendError(f"{location}: {error.reason}") from None
    except csv.Error as error:
        raise TabmendError(f"{file_name}: {error}. Look for a quotation mark that is never closed.") from None


def decode_stream(stream: IO[bytes], file_name: str, options: ReadOptions) -> str:
    """Return all text of `stream`, in `options.encoding` or else the detected encoding."""
    content = read_all_bytes(stream, file_name)
    with _open_text(io.BytesIO(content), content, file_name, options) as text:
        return text.read()


def _detect_encoding(sample: bytes, file_name: str) -> str:
    # chunk_size=0 disables the scoring of prose, which prefers "âˆ’8" to "−8". The first codec that decodes wins.
    match = from_bytes(sample, steps=1, chunk_size=0, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    if match is None:
        raise TabmendError(
            f"{file_name}: this is not text in UTF-8, UTF-16 or Windows-1252. "
            f"Save it as UTF-8, or pass {format_parameter('encoding')}."
        )
    return "utf_8_sig" if match.bom and match.encoding == "utf_8" else match.encoding


@contextmanager
def _open_text(stream: IO[bytes], sample: bytes, file_name: str, options: ReadOptions) -> Iterator[io.TextIOWrapper]:
    encoding = options.encoding or _detect_encoding(sample, file_name)
    encoding_error = TabmendError(
        f"{file_name}: this is not {encoding} text. Specify its encoding with {format_parameter('encoding')}."
    )
    try:
        text = io.TextIOWrapper(stream, encoding, newline="")
    except LookupError:
        raise encoding_error from None
    try:
        with text:
            yield text
    except UnicodeError:
        raise encoding_error from None


def _read_grids(
    text: io.TextIOWrapper, file_name: str, options: ReadOptions, batch_size: int | None, sample: bytes
) -> Iterator[Grid]:
    """Yield the batches of `text`. `sample` is its first bytes, or all of them if `batch_size` is None."""
    first_lines = list(islice(iterate_lines(text), _DIALECT_SAMPLE_LINES))
    dialect = detect_dialect(first_lines, options.separator, file_name)
    area, warnings = _select_text_table(text, dialect, file_name, options, len(sample))
    search_bottom = min(area.top + get_search_row_count(options, area.top), area.bottom)
    parsed_rows = list(islice(dialect.iterate_rows(text), area.top, search_bottom))
    rows = [row.cells[area.columns] for row in parsed_rows]
    if area == Range() and has_row_names(rows):
        rows[0].insert(0, "")
    header = find_header(rows, options, file_name, area.top)
    data_index = header.first_data_row - area.top
    data_rows = {parsed_rows[index].line_number: rows[index] for index in range(data_index, len(rows))}
    if not data_rows:
        return
    width = max(map(len, [header.texts, *(row for row in data_rows.values() if not is_comment_line(row))]))
    max_width = width if area.right < UNBOUNDED else len(header.texts)
    if overflow_lines := [line_number for line_number, row in data_rows.items() if has_extra_cells(row, max_width)]:
        raise create_extra_cells_error(overflow_lines)
    newline = "\r\n" if first_lines[-1].endswith("\r\n") or first_lines[0].endswith("\r\n") else "\n"
    text_format = TextFileFormat(dialect.separator, text.encoding, newline)
    if options.encoding is None and text.encoding == "cp1252":
        header.notes.append(
            "The file is not UTF-8, and was decoded as Windows-1252. "
            f"If characters look wrong, pass {format_parameter('encoding')}."
        )
    body_area = area._replace(top=header.first_data_row)
    parser = BodyParser(text, dialect, line_count=min(data_rows) - 1, width=width, area=body_area)
    is_validated_utf_8 = batch_size is None and text.encoding == "utf_8" and not options.encoding
    whole_body = parser.parse_bytes(sample) if is_validated_utf_8 else None
    batches = [whole_body] if whole_body else parser.parse_batches(batch_size)
    for columns, line_numbers in batches:
        yield _DelimitedGrid(header, columns, line_numbers, text_format, warnings, column_offset=area.left)


def _select_text_table(
    text: IO[str], dialect: Dialect, file_name: str, options: ReadOptions, byte_count: int
) -> TableSelection:
    rows: list[list[str]] = []
    if byte_count < _MAX_TABLE_SEARCH_BYTES and not options.range and _has_empty_row_or_column(text, dialect):
        rows = [[] if has_comment_prefix(row) and is_text_row(row) else row for row, _ in dialect.iterate_rows(text)]
    width = max(map(len, rows), default=0)
    if len(rows) * width > _MAX_TABLE_SEARCH_CELLS:
        return TableSelection(Range(), [])
    nonblank_mask = np.zeros((len(rows), width), dtype=bool)
    for row_mask, row in zip(nonblank_mask, rows, strict=True):
        row_mask[: len(row)] = [bool(cell.strip()) for cell in row]
    return select_table(
        nonblank_mask, lambda index: rows[index] + [""] * (width - len(rows[index])), options, file_name
    )


def _has_empty_row_or_column(text: IO[str], dialect: Dialect) -> bool:
    text.seek(0)
    if re.search(rf"\n[{re.escape(dialect.separator)} \r]*\n", text.read().rstrip()):
        return True
    first_rows = [row.cells for row in islice(dialect.iterate_rows(text), HEADER_SEARCH_ROW_COUNT)]
    return not all(map(any, zip_longest(*first_rows)))
