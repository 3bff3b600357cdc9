"""The header of a table: its column names, and the line of its first record."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.tables.io.detection.annotation_rows import find_annotation_rows
from tabmend.tables.io.detection.header_search import HeaderSearch
from tabmend.tables.io.detection.rows import (
    INGREDIENT_HEADER,
    Row,
    count_nonblank_cells,
    get_cell,
    get_row_width,
    is_number,
)
from tabmend.tables.io.ranges import Range
from tabmend.tables.numbers import is_missing_marker
from tabmend.tables.options import MAX_COLUMNS, ReadOptions

HEADER_SEARCH_ROW_COUNT = 60


@dataclass(frozen=True)
class Header:
    """Lines are one-based and rows are zero-based, both from the top of the sheet."""

    texts: list[str]
    last_line: int  # 0 if the table has no header
    first_data_row: int
    notes: list[str] = field(default_factory=list)
    is_joined: bool = False  # whether `texts` joins several rows
    skipped_lines: dict[str, list[int]] = field(default_factory=dict)  # between header and records, by row type


def get_search_row_count(options: ReadOptions, row_offset: int) -> int:
    """Return the number of rows that `find_header` needs, of a table that starts at the sheet row `row_offset`."""
    return max(options.header_row or 0, options.first_row or 0, row_offset) - row_offset + HEADER_SEARCH_ROW_COUNT


def find_header(
    rows: Sequence[Row], options: ReadOptions, file_name: str, row_offset: int, merges: Sequence[Range] = ()
) -> Header:
    """Return the header in `rows`, the first rows of a table. They and `merges` start at the sheet row `row_offset`."""
    width = max(map(get_row_width, rows), default=0)
    _validate_table_size(width, len(rows), options, file_name, row_offset)
    first_line = row_offset + 1
    data_index = options.first_row - first_line if options.first_row else None
    if options.header_row == 0 or (data_index == 0 and options.header_row is None):
        texts = [f"column {index + 1}" for index in range(width)]
        return Header(texts, last_line=0, first_data_row=row_offset + (data_index or 0))
    nonblank_merges = [merge for merge in merges if merge.top < len(rows) and get_cell(rows[merge.top], merge.left)]
    search = HeaderSearch(rows, nonblank_merges)
    header_index = None if options.header_row is None else options.header_row - first_line
    first_index, last_index = search.find_header_rows(header_index, data_index)
    last_line = first_line + last_index
    is_joined = first_index < last_index
    if data_index is not None and data_index <= last_index:
        raise TabmendError(
            f"{file_name}: the header is on line {last_line}. Pass a larger {format_parameter('first_row')}."
        )
    if not is_joined and header_index is None and data_index is None and _is_data_row(rows[last_index]):
        raise TabmendError(
            f"{file_name}, line {last_line}: these look like values, not column names. "
            f"Pass {format_parameter('header_row', 0)} if there is no header, "
            f"or {format_parameter('header_row', last_line)} if they are names."
        )
    if data_index is not None:
        row_types = dict.fromkeys(range(last_index + 1, data_index), "skipped row")
    else:
        row_types = {} if options.all_rows else find_annotation_rows(rows, last_index)
    skipped_lines: dict[str, list[int]] = {}
    for index, row_type in row_types.items():
        skipped_lines.setdefault(row_type, []).append(first_line + index)
    has_title = any(map(count_nonblank_cells, rows[:first_index]))
    return Header(
        texts=search.join_rows(first_index, last_index),
        last_line=last_line,
        first_data_row=row_offset + max(row_types, default=last_index) + 1,
        notes=_describe_header(first_line + first_index, last_line, has_title),
        is_joined=is_joined,
        skipped_lines=skipped_lines,
    )


def _validate_table_size(width: int, row_count: int, options: ReadOptions, file_name: str, row_offset: int) -> None:
    if not width and options.range:
        raise TabmendError(f"{file_name}: the range is empty. Correct {format_parameter('range', options.range)}.")
    if not width:
        raise TabmendError(f"{file_name}: the file is empty. Check the file name, and that the file was saved.")
    if width > MAX_COLUMNS:
        raise TabmendError(
            f"{file_name}: more than {MAX_COLUMNS:,} columns. Use long form, or check {format_parameter('separator')}."
        )
    for parameter, line in {"header_row": options.header_row, "first_row": options.first_row}.items():
        if line and not 0 < line - row_offset <= row_count:
            raise TabmendError(f"{file_name}: the table has no line {line}. Correct {format_parameter(parameter)}.")


def _describe_header(first_line: int, last_line: int, has_title: bool) -> list[str]:
    if first_line == last_line and not has_title:
        return []
    lines = f"line {last_line}" if first_line == last_line else f"lines {first_line} to {last_line}"
    return [f"Read {lines} as the header{', and left out the lines above' if has_title else ''}."]


def _is_data_row(row: Row) -> bool:
    """Return whether at least half of `row` is numbers, unless they number the columns or the formulations."""
    cells = [cell.strip() for cell in row if not is_missing_marker(cell.strip())]
    if not cells or 2 * sum(map(is_number, cells)) < len(cells):
        return False
    enumerations = [list(map(str, range(start, start + len(cells)))) for start in (0, 1)]
    is_enumeration = len(cells) > 2 and cells in enumerations
    has_ingredient_header = INGREDIENT_HEADER.match(cells[0]) and not any(map(str.isdecimal, cells[0]))
    return not (is_enumeration or has_ingredient_header)
