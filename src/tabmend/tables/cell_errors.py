"""One error for several invalid cells, so that the user can correct a file in one pass."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tabmend.core.errors import CellError

MAX_LISTED_CELLS = 6


class InvalidCell(NamedTuple):
    row_index: int
    column: str
    reason: str
    remedy: str  # its first clause, up to a comma, names no cell or column


class InvalidCellsError(CellError):
    """Lists `invalid_cells`, out of `count` in all. Its own row and column are those of the first."""

    def __init__(self, invalid_cells: Sequence[InvalidCell], count: int | None = None) -> None:
        first = invalid_cells[0]
        super().__init__(first.row_index, first.column, f"{first.reason} {first.remedy}")
        self.invalid_cells = list(invalid_cells)
        self.count = count or len(invalid_cells)
        self.args = (self.invalid_cells, self.count)

    @classmethod
    def from_column_errors(cls, errors: Sequence[InvalidCellsError]) -> InvalidCellsError:
        """Merge the errors of several columns. Cells are selected round-robin by column, distinct reasons first."""
        ranked = sorted((rank, cell) for error in errors for rank, cell in enumerate(error.invalid_cells))
        cells = [cell for _, cell in ranked]
        first_by_reason = {cell.reason: cell for cell in reversed(cells)}
        cells.sort(key=lambda cell: first_by_reason[cell.reason] != cell)
        return cls(sorted(cells[:MAX_LISTED_CELLS]), sum(error.count for error in errors))

    def describe_cells(self, format_location: Callable[[int, str], str]) -> str:
        """Return the message, with `format_location(row_index, column)` for each cell and each type of remedy once."""
        sentences = []
        stated_remedies = set()
        for cell in self.invalid_cells:
            sentence = f"{format_location(cell.row_index, cell.column)}: {cell.reason}"
            first_clause = cell.remedy.partition(",")[0]
            sentences.append(sentence if first_clause in stated_remedies else f"{sentence} {cell.remedy}")
            stated_remedies.add(first_clause)
        message = " Also ".join(sentences)
        unlisted_count = self.count - len(self.invalid_cells)
        return f"{message} And {unlisted_count:,} more." if unlisted_count > 0 else message

    def __str__(self) -> str:
        return self.describe_cells(lambda row_index, column: f'row {row_index}, column "{column}"')
