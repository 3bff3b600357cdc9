"""The registry of file formats. A new format is a reader, optionally a writer, and an entry in `FORMATS`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from tabmend.tables.io.delimited.reader import read_delimited
from tabmend.tables.io.delimited.writer import write_delimited
from tabmend.tables.io.interfaces import Reader, Writer
from tabmend.tables.io.parquet import read_parquet, write_parquet
from tabmend.tables.io.statistics.reader import read_statistics
from tabmend.tables.io.statistics.spss_writer import write_spss
from tabmend.tables.io.statistics.stata_writer import write_stata
from tabmend.tables.io.workbook.reader import read_workbook, read_xlsx
from tabmend.tables.io.workbook.writer import write_xlsx


@dataclass(frozen=True)
class FileFormat:
    extensions: tuple[str, ...]
    read: Reader
    write: Writer | None = None
    supports_streaming: bool = False
    has_typed_columns: bool = False  # if so, a transposed table is written with one record per row


TEXT_FORMAT = FileFormat(
    (".csv", ".tsv", ".txt", ".tab", ".dat"), read_delimited, write_delimited, supports_streaming=True
)
FORMATS = (
    TEXT_FORMAT,
    FileFormat((".parquet",), read_parquet, write_parquet, supports_streaming=True, has_typed_columns=True),
    FileFormat((".xlsx",), read_xlsx, write_xlsx),
    FileFormat((".xlsm", ".xls", ".ods"), read_workbook),
    FileFormat((".sav",), partial(read_statistics, "sav"), write_spss, has_typed_columns=True),
    FileFormat((".dta",), partial(read_statistics, "dta"), write_stata, has_typed_columns=True),
    FileFormat((".zsav",), partial(read_statistics, "sav")),
    FileFormat((".por",), partial(read_statistics, "por")),
    FileFormat((".sas7bdat",), partial(read_statistics, "sas7bdat")),
    FileFormat((".xpt",), partial(read_statistics, "xport")),
)


def get_format(file_name: str, formats: Sequence[FileFormat] = FORMATS) -> FileFormat:
    """Return the format for the extension of `file_name`. An unknown extension is read as delimited text."""
    matches = (file_format for file_format in formats if file_name.lower().endswith(file_format.extensions))
    return next(matches, TEXT_FORMAT)
