"""The search for a header of one or more rows among titles, comments and blank lines."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_low

from tabmend.tables.io.detection.rows import (
    CONTEXT_ROW_COUNT,
    Row,
    count_nonblank_cells,
    get_cell,
    get_row_width,
    has_comment_prefix,
    has_word_in_numeric_column,
    is_text_row,
)
from tabmend.tables.io.ranges import Range

_MIN_HEADER_DENSITY = 0.8  # non-blank cells, relative to the row with the most


@dataclass(frozen=True)
class HeaderSearch:
    """The first `rows` of a table, and the merged ranges in them. Row indices refer to `rows`."""

    rows: Sequence[Row]
    merges: Sequence[Range]

    def find_header_rows(self, header_index: int | None, data_index: int | None) -> tuple[int, int]:
        """Return the first and last row of the header, given one of its rows and the first record, if known."""
        first_index = self._find_first_dense_row(data_index) if header_index is None else header_index
        last_index = first_index
        stop_index = len(self.rows) - 1 if data_index is None else data_index
        while last_index + 1 < stop_index and self._continues_below(first_index, last_index):
            last_index += 1
        while (
            first_index
            and (header_index is None or self._has_duplicate_names(first_index, last_index))
            and self._continues_above(first_index, last_index)
        ):
            first_index -= 1
        return first_index, last_index

    def join_rows(self, first_index: int, last_index: int) -> list[str]:
        """Return the text of each column in the rows from `first_index` to `last_index`, joined with spaces."""
        if first_index == last_index:
            return self._expand_merges(first_index)
        rows = [self._expand_merges(index) for index in range(first_index, last_index + 1)]
        width = max(map(len, rows))
        rows = [[get_cell(row, column) for column in range(width)] for row in rows]
        for offset in reversed(range(len(rows) - 1)):
            if not self._get_group_headers(first_index + offset):
                rows[offset] = _forward_fill(rows[offset], rows[offset + 1])
        return [" ".join(dict.fromkeys(filter(None, texts))) for texts in zip(*rows, strict=True)]

    def _find_first_dense_row(self, data_index: int | None) -> int:
        """Return the first row that has nearly as many non-blank cells as any other, or is completed by the next."""
        rows = [self._expand_merges(index, horizontally=False) for index in range(len(self.rows))]
        widths = list(map(get_row_width, rows))
        # The mode, not the maximum: one row with a stray cell must not disqualify the header.
        lower_half = range(len(rows) // 2, len(rows))
        width_counts = Counter(
            widths[index] for index in lower_half if widths[index] and not has_comment_prefix(rows[index])
        )
        table_width = max(width_counts, key=lambda width: (width_counts[width], width), default=1)
        candidates = [index for index, width in enumerate(widths) if width and not self._is_comment(index, table_width)]
        candidates = candidates or [0]
        if width_counts[table_width] == 1 and len(candidates) > 2:  # without a mode, the widest row is likely malformed
            table_width = median_low(widths[index] for index in candidates)
        max_cell_count = max(count_nonblank_cells(rows[index][:table_width]) for index in candidates)
        for index in candidates:
            cell_count = count_nonblank_cells(rows[index])
            is_dense = cell_count >= _MIN_HEADER_DENSITY * max_cell_count > 0
            lacks_one_name = cell_count == widths[index] - 1 >= max(table_width - 1, 1)
            if is_dense or lacks_one_name or self._has_subheaders(index):
                if data_index is None or index < data_index:
                    return index
                return max((candidate for candidate in candidates if candidate < data_index), default=index)
        return candidates[0]

    def _is_comment(self, index: int, table_width: int) -> bool:
        """Return whether a row is a comment. `# id,mass` above numbers is a header, and so is `#,name`."""
        row = self.rows[index]
        if not has_comment_prefix(row):
            return False
        width = get_row_width(row)
        later_rows = list(filter(count_nonblank_cells, self.rows[index + 1 :]))
        next_row = later_rows[0] if later_rows else []
        is_full = count_nonblank_cells(row) == width == table_width > 1
        # Such a row is a record, even if its numbers are missing.
        is_next_row_partial = 0 < count_nonblank_cells(next_row) < table_width and not has_comment_prefix(next_row)
        if is_full and (" " not in row[0].strip() or is_next_row_partial):
            return False
        if has_comment_prefix(next_row) and is_text_row(row) and is_text_row(next_row):
            return table_width > 1 or " " in row[0]
        precedes_header = len(later_rows) > 1 and is_text_row(next_row) and not is_text_row(later_rows[1])
        return precedes_header or (width < table_width and len(later_rows) > 1) or width > table_width

    def _continues_below(self, first_index: int, last_index: int) -> bool:
        if self._is_merged_with_next(last_index) or self._has_subheaders(last_index):
            return True
        # The next row, of names or of units, may disambiguate duplicate names.
        return (
            self._has_duplicate_names(first_index, last_index)
            and count_nonblank_cells(self.rows[last_index + 1]) > 1
            and self._is_text_above_numbers(last_index + 1)
        )

    def _continues_above(self, first_index: int, last_index: int) -> bool:
        if self._is_merged_with_next(first_index - 1):
            return True
        upper_row = self.rows[first_index - 1]
        if _is_key_value_row(upper_row) or has_comment_prefix(upper_row):
            return False
        group_headers = self._get_group_headers(first_index - 1)
        if count_nonblank_cells(upper_row) > 1:
            return bool(group_headers) or self._has_duplicate_names(first_index, last_index)
        # A single merged cell that starts in the first column is a title.
        return any(count_nonblank_cells(self.rows[last_index][: merge.left]) for merge in group_headers)

    def _has_subheaders(self, index: int) -> bool:
        """Return whether the next row names the columns under this row's group headers, and is blank elsewhere."""
        upper_row = self.rows[index]
        if index + 2 >= len(self.rows) or count_nonblank_cells(upper_row) < 2 or _is_key_value_row(upper_row):
            return False
        columns = [column for column, cell in enumerate(self.rows[index + 1]) if cell.strip()]
        if len(columns) < 2 or not is_text_row(upper_row):
            return False
        if not count_nonblank_cells(upper_row[: columns[0]]) or not get_cell(upper_row, columns[0]):
            return False
        group_headers = self._get_group_headers(index)
        if all(any(merge.left <= column < merge.right for merge in group_headers) for column in columns):
            return True
        return any(not get_cell(upper_row, column) for column in columns) and self._is_text_above_numbers(index + 1)

    def _is_text_above_numbers(self, index: int) -> bool:
        rows_below = self.rows[index + 1 : index + 1 + CONTEXT_ROW_COUNT]
        return is_text_row(self.rows[index]) and has_word_in_numeric_column(self.rows[index], rows_below)

    def _has_duplicate_names(self, first_index: int, last_index: int) -> bool:
        names = [name.strip() for name in self.join_rows(first_index, last_index) if name.strip()]
        return len(set(names)) < len(names)

    def _is_merged_with_next(self, index: int) -> bool:
        return any(merge.top <= index < merge.bottom - 1 for merge in self.merges)

    def _get_group_headers(self, index: int) -> list[Range]:
        """Return the merged ranges that end in the row `index` and span several columns."""
        return [merge for merge in self.merges if merge.bottom == index + 1 and merge.width > 1]

    def _expand_merges(self, index: int, horizontally: bool = True) -> list[str]:
        """Return a row with the text of each merged range in all of its columns, or else only in its first."""
        row = list(self.rows[index])
        for merge in self.merges:
            if merge.top <= index < merge.bottom:
                right = merge.right if horizontally else merge.left + 1
                for column in range(merge.left, min(right, len(row))):
                    row[column] = self.rows[merge.top][merge.left]
        return row


def _is_key_value_row(row: Row) -> bool:
    """Return whether `row` is metadata such as `Operator: | Lee`."""
    return any(cell.strip().endswith(":") for cell in row)


def _forward_fill(group_headers: list[str], subheaders: list[str]) -> list[str]:
    """Repeat each group header above its adjacent subheaders. A text export keeps it only in the first column."""
    filled_headers = []
    current_header = ""
    for group_header, subheader in zip(group_headers, subheaders, strict=True):
        current_header = (group_header or current_header) if subheader else ""
        filled_headers.append(group_header or current_header)
    return filled_headers
