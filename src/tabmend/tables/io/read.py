"""Reading a table in the format that its file extension selects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tabmend.core.errors import TabmendError
from tabmend.core.files import PathLike
from tabmend.tables.io.delimited.reader import decode_stream
from tabmend.tables.io.formats import FORMATS, FileFormat, get_format
from tabmend.tables.io.streams import get_display_name, open_decompressed
from tabmend.tables.options import ReadOptions
from tabmend.tables.sentinels import ALL_REAL, reject_sentinels
from tabmend.tables.source import SourceTable

_FIRST_ROW_COUNT = 100


class NoRowsError(TabmendError):
    """A file has a header, but no records."""


def read_source(
    path: PathLike, options: ReadOptions | None = None, formats: Sequence[FileFormat] = FORMATS
) -> SourceTable:
    """Return the whole table in the file `path`, with its cells as they were saved. `-` is standard input."""
    (source,) = stream_source(path, None, options, formats)
    return source


def stream_source(
    path: PathLike, batch_size: int | None, options: ReadOptions | None = None, formats: Sequence[FileFormat] = FORMATS
) -> Iterator[SourceTable]:
    """Yield the table in batches of about `batch_size` rows, or as one batch if its format does not stream."""
    # A caller without `options` could not resolve the error for a sentinel value such as -999.
    options = options or ReadOptions(real=[ALL_REAL])
    file_name = get_display_name(path)
    has_rows = False
    with open_decompressed(path, options.sheet) as (decompressed_name, stream):
        if (options.sheet or "").lower() == decompressed_name:  # `sheet` selected a member of a .zip file
            options = replace(options, sheet=None)
        for batch in filter(len, get_format(decompressed_name, formats).read(stream, file_name, options, batch_size)):
            reject_sentinels(batch, options.real)
            has_rows = True
            yield batch
    if not has_rows:
        raise NoRowsError(f"{file_name}: there are no rows below the header. Check that the file is complete.")


def read_first_rows(path: PathLike, options: ReadOptions) -> SourceTable:
    """Return the first rows, for their column names. They are too few to detect the decimal mark or sentinels."""
    options = replace(options, decimal=options.decimal or ".", real=[ALL_REAL])
    return next(stream_source(path, _FIRST_ROW_COUNT, options))


def read_text(path: PathLike) -> str:
    """Return the decompressed and decoded content of the file `path`."""
    with open_decompressed(path, None) as (_, stream):
        return decode_stream(stream, get_display_name(path), ReadOptions())
