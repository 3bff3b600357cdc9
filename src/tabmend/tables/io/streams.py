"""Open a file or standard input as a byte stream, and decompress .gz and .zip files."""

import gzip
import io
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from tabmend.core.errors import TabmendError
from tabmend.core.files import PathLike
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_list
from tabmend.tables.options import MAX_UNPACKED_BYTES

COMPRESSION_SUFFIXES = (".gz", ".zip")
_NONBLANK_BYTE = re.compile(rb'[^\0\t\n\r ,;|"]')


def strip_compression_suffix(file_name: str) -> str:
    return file_name.rpartition(".")[0] if file_name.lower().endswith(COMPRESSION_SUFFIXES) else file_name


def get_display_name(path: PathLike) -> str:
    return "standard input" if str(path) == "-" else str(path)


@contextmanager
def open_decompressed(path: PathLike, member: str | None) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the lowercase name and the byte stream of the decompressed file. `member` selects a file in a .zip."""
    name = Path(path).name.lower()
    file_name = get_display_name(path)
    try:
        with io.BytesIO(sys.stdin.buffer.read()) if name == "-" else Path(path).open("rb") as raw_stream:
            stream = raw_stream if raw_stream.seekable() else io.BytesIO(raw_stream.read())
            if name.endswith(".gz"):
                with gzip.open(stream) as gzip_stream:
                    yield name.removesuffix(".gz"), cast(IO[bytes], gzip_stream)
            elif name.endswith(".zip"):
                with (
                    zipfile.ZipFile(stream) as archive,
                    archive.open(_select_member(archive, file_name, member)) as member_stream,
                ):
                    yield member_stream.name.lower(), member_stream
            else:
                yield name, stream
    except FileNotFoundError:
        raise TabmendError(f"{file_name}: there is no such file. Check the name and the directory.") from None
    except (OSError, EOFError, zipfile.BadZipFile, zlib.error, RuntimeError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise TabmendError(f"{file_name}: cannot be read ({reason}). Check the file, or save it again.") from None


def read_all_bytes(stream: IO[bytes], file_name: str) -> bytes:
    """Return all bytes of `stream`, unless they exceed MAX_UNPACKED_BYTES or are mostly empty lines."""
    probe_size = MAX_UNPACKED_BYTES // 16
    if len(content := stream.read(probe_size)) < probe_size:
        return content
    max_blank_size = probe_size // 2
    if not _NONBLANK_BYTE.search(content, probe_size - max_blank_size):  # a slice would copy the bytes
        raise TabmendError(f"{file_name}: it has more than {max_blank_size >> 20} MiB of empty lines. Delete them.")
    del content  # measure the size by seeking, which keeps no data in memory
    stream.seek(MAX_UNPACKED_BYTES)
    if stream.read(1):
        raise TabmendError(
            f"{file_name}: more than {MAX_UNPACKED_BYTES >> 30} GiB when decompressed. Split it into parts."
        )
    stream.seek(0)
    return stream.read()


def _select_member(archive: zipfile.ZipFile, file_name: str, requested_name: str | None) -> str:
    members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if requested_name in members:
        return requested_name
    if len(members) != 1:
        raise TabmendError(
            f"{file_name}: it contains {len(members)} files. "
            f"Pass {format_parameter('sheet')} with one of: {format_list(members)}."
        )
    return members[0]
