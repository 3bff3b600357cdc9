"""Parse the lines below the header of a delimited file into columns."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from tabmend.core.jobs import resolve_job_count
from tabmend.core.parameters import format_parameter
from tabmend.tables.delimited_cells import DelimitedCells
from tabmend.tables.io.delimited.dialect import Dialect, MalformedTextError, iterate_lines, read_line
from tabmend.tables.io.detection.rows import is_number
from tabmend.tables.io.ranges import UNBOUNDED, Range
from tabmend.tables.options import MAX_CELLS, TOO_MANY_CELLS_MESSAGE
from tabmend.tables.text_cells import TextCells

_CHUNK_LENGTH = 2**23
_MAX_UNCHUNKED_BYTES = 2**29
_MIN_LINES_FOR_THREADS = 1000
_MAX_BLANK_TAIL_LENGTH = 2**16  # a longer run of empty lines at the end of a file is not parsed
# An empty line takes as much memory as a full row, so they are limited where they far outnumber the other lines.
_MAX_EMPTY_LINES = 2_000_000
_MAX_EMPTY_CELLS = 20_000_000
_MAX_EMPTY_LINES_PER_ROW = 10

_MAX_THREAD_COUNT = 4
# Blocks that fit in the CPU cache are parsed twice as fast, but each has a fixed cost per column.
_MIN_BLOCK_BYTES = 2**20
_BLOCK_BYTES_PER_COLUMN = 5000


class ParsedBatch(NamedTuple):
    columns: list[TextCells]
    line_numbers: np.ndarray


class _Chunk(NamedTuple):
    column_arrays: list[list[pa.Array]]  # the consecutive parts of each column
    line_numbers: np.ndarray

    def concatenate_columns(self) -> ParsedBatch:
        columns: list[TextCells] = [DelimitedCells(pa.concat_arrays(arrays)) for arrays in self.column_arrays]
        return ParsedBatch(columns, self.line_numbers)


def has_extra_cells(row: list[str], width: int) -> bool:
    """Return whether `row` has a non-empty cell beyond `width` columns and is not a comment."""
    return any(cell.strip() for cell in row[width:]) and not is_comment_line(row)


def is_comment_line(row: list[str]) -> bool:
    return bool(row) and row[0].lstrip().startswith(("# ", "##", "//"))


def _is_split_comment(row: list[str], width: int) -> bool:
    """Return whether `row` is a comment that contains the separator, and not a record with a label such as `# 4`."""
    if not is_comment_line(row):
        return False
    if len(row) >= width:
        return any(cell.strip() for cell in row[width:])
    return not any(is_number(cell) and not cell.startswith(" ") for cell in row[1:])  # prose has a space after a comma


def create_extra_cells_error(line_numbers: list[int]) -> MalformedTextError:
    return MalformedTextError(
        "more cells than columns. Put cells that contain the separator in quotes, "
        f"or select the table with {format_parameter('range')}.",
        line_numbers,
    )


@dataclass
class BodyParser:
    """Parses `width` columns of `text`: with Arrow where each line is one full row, and otherwise with `csv`."""

    text: IO[str]
    dialect: Dialect
    line_count: int  # the number of lines read so far
    width: int
    area: Range  # `area.top` is the next row to read

    def parse_bytes(self, content: bytes) -> ParsedBatch | None:
        """Return the columns and line numbers of the file's UTF-8 `content` without decoding it; None if irregular."""
        ends_with_row = not content.endswith((b"\n\n", b"\n\r\n", b"\r"))
        ends_with_row &= bool(content[-_MAX_BLANK_TAIL_LENGTH:].strip(self._blank_characters.encode()))
        if len(content) > _MAX_UNCHUNKED_BYTES or not ends_with_row or b"\0" in content:
            return None
        self.text.seek(0)
        header_size = sum(len(self.text.readline().encode()) for _ in range(self.line_count))
        body = memoryview(content)[header_size:]
        line_count = _count_lines(body) + (not content.endswith(b"\n"))
        excess_empty_lines = islice(self._find_empty_lines(content), self._max_empty_lines, None)
        if line_count * self.width > len(content) or any(excess_empty_lines):
            return None
        block_size = max(_MIN_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN * self.width)
        chunk = self._parse_regular(body, line_count, b'"' in content, block_size)
        return None if chunk is None else chunk.concatenate_columns()

    def parse_batches(self, batch_size: int | None) -> Iterator[ParsedBatch]:
        """Yield the columns and line numbers of at most `batch_size` rows at a time, or of all rows for None."""
        chunks = self._parse_chunks(is_whole_table=batch_size is None)
        if batch_size is None:
            if all_chunks := list(chunks):
                parts_by_column = zip(*(chunk.column_arrays for chunk in all_chunks), strict=True)
                column_arrays = [list(chain.from_iterable(parts)) for parts in parts_by_column]
                line_numbers = np.concatenate([chunk.line_numbers for chunk in all_chunks])
                yield _Chunk(column_arrays, line_numbers).concatenate_columns()
            return
        for chunk in chunks:
            columns, line_numbers = chunk.concatenate_columns()
            for start in range(0, len(line_numbers), batch_size):
                rows = slice(start, start + batch_size)
                yield ParsedBatch([cells.select_rows(rows) for cells in columns], line_numbers[rows])

    def _parse_chunks(self, is_whole_table: bool) -> Iterator[_Chunk]:
        """Yield chunks of complete lines. MAX_CELLS applies to their total if `is_whole_table`, and else to each."""
        self.text.seek(0)
        for _ in range(self.line_count):
            self.text.readline()
        total_line_count = 0
        empty_line_count = 0
        while self.area.top < self.area.bottom and (chunk := self._read_chunk()):
            content = chunk.encode()
            line_count = _count_lines(content)
            total_line_count += line_count
            if (total_line_count if is_whole_table else line_count) * self.width > MAX_CELLS:
                raise MalformedTextError(TOO_MANY_CELLS_MESSAGE)
            empty_line_count += sum(1 for _ in self._find_empty_lines(content))
            row_count = total_line_count - empty_line_count
            if empty_line_count > max(self._max_empty_lines, _MAX_EMPTY_LINES_PER_ROW * row_count):
                raise MalformedTextError(f"it has more than {self._max_empty_lines:,} empty lines. Delete them.")
            yield self._parse_regular(content, line_count, b'"' in content, len(content) + 1) or self._parse_irregular(
                chunk
            )

    @property
    def _blank_characters(self) -> str:
        return f"{self.dialect.separator} \t\r\n"

    def _read_chunk(self) -> str:
        """Return the next complete lines, without the empty lines at the end of the file."""
        chunk = read_line(self.text, _CHUNK_LENGTH)
        content_length = len(chunk.rstrip(self._blank_characters))
        if len(chunk) - content_length > _MAX_BLANK_TAIL_LENGTH and self._skip_blank_tail():
            last_line_rest = re.split(r"[\r\n]", chunk[content_length:], maxsplit=1)[0]
            return _strip_trailing_newlines(chunk[:content_length] + last_line_rest) if content_length else ""
        return _strip_trailing_newlines(chunk) if len(chunk) < _CHUNK_LENGTH else chunk

    def _skip_blank_tail(self) -> bool:
        """Move to the end of the text if only empty lines remain, and return whether that is so."""
        position = self.text.tell()
        while chunk := self.text.read(_CHUNK_LENGTH):
            if chunk.strip(self._blank_characters):
                self.text.seek(position)
                return False
        return True

    @property
    def _max_empty_lines(self) -> int:
        return min(_MAX_EMPTY_LINES, _MAX_EMPTY_CELLS // self.width)

    def _find_empty_lines(self, content: bytes) -> Iterator[re.Match[bytes]]:
        """Match each line that holds only separators, spaces and quotes."""
        newline = b"\n" if b"\n" in content else b"\r"
        blank = re.escape(f'{self._blank_characters}"'.encode().replace(newline, b""))
        return re.finditer(b"%s[%s]*+(?=%s)" % (newline, blank, newline), content)

    def _parse_regular(
        self, content: bytes | memoryview, line_count: int, has_quotes: bool, block_size: int
    ) -> _Chunk | None:
        """Parse with Arrow. Return None unless each of the `line_count` lines is one full row."""
        is_restricted = self.area != Range(top=self.area.top)
        if self.dialect.skips_spaces or not self.dialect.separator.isascii() or is_restricted:
            return None
        # Threads split the data at line breaks, which are row boundaries only if there are no quotes.
        uses_threads = not has_quotes and line_count >= _MIN_LINES_FOR_THREADS
        thread_count = min(resolve_job_count(None), _MAX_THREAD_COUNT) if uses_threads else 1
        names = [str(index) for index in range(self.width)]
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(content),
                arrow_csv.ReadOptions(
                    use_threads=thread_count > 1,
                    block_size=min(block_size, len(content) // thread_count + 1),
                    column_names=names,
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.dialect.separator, ignore_empty_lines=False, newlines_in_values=has_quotes
                ),
                arrow_csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != line_count or table.column(-1)[-1].as_py().endswith(("\n", "\r")):
            return None
        line_numbers = np.arange(line_count) + self.line_count + 1
        self.line_count += line_count
        return _Chunk([column.chunks for column in table.columns], line_numbers)

    def _parse_irregular(self, chunk: str) -> _Chunk:
        """Parse ranges, short rows and multiline cells with `csv`. The last cell may continue after `chunk`."""
        chunk_lines = io.StringIO(chunk, newline="").readlines()

        def iterate_chunk_lines() -> Iterator[str]:
            yield from chunk_lines
            yield from iterate_lines(self.text)
            raise MalformedTextError(
                "a quotation mark is never closed. Close it, or double it if it belongs to the text."
            )

        reader = self.dialect.create_reader(iterate_chunk_lines())
        rows: list[list[str]] = []
        start_lines = []
        overflow_lines = []
        while reader.line_num < len(chunk_lines) and self.area.top + len(rows) < self.area.bottom:
            start_lines.append(self.line_count + reader.line_num + 1)
            row = next(reader)[self.area.columns]
            if _is_split_comment(row, self.width):
                row = [self.dialect.separator.join(row)]
            if len(row) > self.width and self.area.right == UNBOUNDED and has_extra_cells(row, self.width):
                overflow_lines.append(start_lines[-1])
            rows.append(row[: self.width] + [""] * (self.width - len(row)))
        if overflow_lines:
            raise create_extra_cells_error(overflow_lines)
        self.line_count += reader.line_num
        self.area = self.area._replace(top=self.area.top + len(rows))
        return _Chunk([[pa.array(column, pa.string())] for column in zip(*rows, strict=True)], np.array(start_lines))


def _strip_trailing_newlines(chunk: str) -> str:
    """Reduce the line breaks at the end of `chunk` to one. Editors append them, and they are not rows."""
    body = chunk.rstrip("\r\n")
    return body and body + ("\n" if "\n" in body or "\r" not in body else "\r")


def _count_lines(content: bytes | memoryview) -> int:
    characters = np.frombuffer(content, np.uint8)  # several times faster than bytes.count
    blocks = np.array_split(characters, len(characters) // 2**18 + 1)
    return int(
        sum(np.count_nonzero(block == ord("\n")) for block in blocks) or np.count_nonzero(characters == ord("\r"))
    )
