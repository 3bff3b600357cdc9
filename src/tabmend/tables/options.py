"""The options and the size limits for reading a table file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

# These limits are far above real use. They make a corrupt or malicious file fail quickly, with a clear error.
MAX_COLUMNS = 100_000
MAX_CELL_LENGTH = 1_000_000
MAX_LINE_LENGTH = 20_000_000
MAX_CELLS = 1_000_000_000  # of a table that is read into memory, empty cells included
MAX_UNPACKED_BYTES = 4 * 2**30
TOO_MANY_CELLS_MESSAGE = f"it has more than {MAX_CELLS:,} cells. Delete its empty lines, or split it into parts."


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for what is otherwise detected from the file.

    Parameters
    ----------
    sheet
        The sheet of a workbook, or the file inside a .zip.
    header_row
        The line that holds the column names, from 1; 0 if there is none.
    first_row
        The line of the first record. Lines between the header and it are skipped.
    range
        The cells that hold the table and its header, such as B3:F20.
    all_rows
        Read rows that look like units, headings, totals or summaries as records.
    transposed
        Whether each column is one formulation, as in printed tables. Detected by default.
    separator
        The character between cells.
    decimal
        The decimal mark.
    dates
        Whether 03/04/2026 has the day or the month first.
    encoding
        The text encoding.
    missing
        An additional marker of a missing value. Repeats.
    real
        A number such as -999, or a word such as NA in a text column, that is not missing; all keeps every number.
        Repeats.
    type
        COL=KIND sets a column's kind: number, integer, boolean, category, date, id or text. Repeats.
    number_repeats
        Rename duplicate column names to NAME, NAME (2) and so on.
    bare
        Write a workbook with the table alone, not as a copy of the input with its other sheets and formatting.
    """

    sheet: str | None = None
    header_row: int | None = None
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    dates: Literal["dmy", "mdy"] | None = None
    encoding: str | None = None
    missing: Sequence[str] = ()
    type: Sequence[str] = ()
    number_repeats: bool = False
    bare: bool = False
    first_row: int | None = None
    range: str | None = None
    all_rows: bool = False
    real: Sequence[str] = ()
    transposed: Literal["yes", "no"] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.transposed, bool):
            object.__setattr__(self, "transposed", "yes" if self.transposed else "no")
        object.__setattr__(self, "missing", _normalize_markers(self.missing))
        object.__setattr__(self, "real", _normalize_markers(self.real))


def _normalize_markers(markers: Sequence[str | float] | str | float) -> tuple[str, ...]:
    """Python callers may pass a single marker, and numbers in place of texts."""
    if isinstance(markers, str | int | float):
        markers = [markers]
    return tuple(str(marker).strip() for marker in markers)


@dataclass(frozen=True)
class TextFileFormat:
    """The format of a delimited input file, which its outputs reuse."""

    separator: str = ","
    encoding: str = "utf_8"
    newline: str = "\n"
