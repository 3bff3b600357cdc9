"""Detection of the rows between a header and the first record that give units or descriptions."""

from collections.abc import Sequence

from tabmend.tables.io.detection.rows import (
    CONTEXT_ROW_COUNT,
    INGREDIENT_HEADER,
    Row,
    count_nonblank_cells,
    find_most_common_stem,
    get_cell,
    is_number,
    is_numeric_column,
    is_quantity,
    is_record_label,
    is_word,
)
from tabmend.tables.measurements import is_unit

_MAX_ANNOTATION_ROWS = 3
_QUALTRICS_HEADER_ROWS = 3
_QUALTRICS_ID_PREFIX = '{"ImportId"'  # starts each cell of the last header row


def find_annotation_rows(rows: Sequence[Row], header_index: int) -> dict[int, str]:
    """Return "unit row" or "description row" for each such row directly below `header_index`, by index."""
    row_types: dict[int, str] = {}
    start = header_index + 1
    for index in range(start, min(start + _MAX_ANNOTATION_ROWS, len(rows) - 1)):
        if index == start and not count_nonblank_cells(rows[index]):
            continue
        qualtrics_rows = rows[index : header_index + _QUALTRICS_HEADER_ROWS]
        if any(get_cell(row, 0).startswith(_QUALTRICS_ID_PREFIX) for row in qualtrics_rows):
            row_types[index] = "description row"
        elif row_type := _classify_row(rows[index], rows[header_index], rows[index + 1 :]):
            row_types[index] = row_type
        else:
            break
    return row_types


def _classify_row(row: Row, header: Row, later_rows: Sequence[Row]) -> str | None:
    """Return the type of an annotation row, or None if `row` may be a record."""
    if any(map(is_number, row)) or count_nonblank_cells(row[1:]) == 0:
        return None
    context_rows = later_rows[:CONTEXT_ROW_COUNT]
    numeric_columns = [column for column in range(len(header)) if is_numeric_column(context_rows, column)]
    cells = {column: get_cell(row, column) for column in numeric_columns}
    words = {column: cell for column, cell in cells.items() if is_word(cell)}
    if not words or any(map(is_quantity, cells.values())):
        return None
    other_rows = [later_row for later_row in later_rows if later_row != row]
    if any(get_cell(other_row, column) == word for column, word in words.items() for other_row in other_rows):
        return None
    label = get_cell(row, 0)
    if is_record_label(label, [get_cell(record, 0) for record in later_rows if any(map(is_number, record))]):
        return None
    distinct_word_count = len(set(words.values()))
    has_no_label = 0 not in numeric_columns and label.lower() in ("", "unit", "units")
    if 2 * sum(map(is_unit, words.values())) >= len(words) or (has_no_label and distinct_word_count > 1):
        return "unit row"
    # In a transposed table, a row of words is a categorical variable.
    _, series_length = find_most_common_stem(header)
    if INGREDIENT_HEADER.search(get_cell(header, 0)) or series_length >= len(header) - 2 > 0:
        return None
    return "description row" if distinct_word_count == len(numeric_columns) > 1 else None
