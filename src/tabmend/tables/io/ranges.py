"""Rectangular cell ranges, and their A1 notation."""

import re
import sys
from collections.abc import Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

from tabmend.core.errors import ParameterError

UNBOUNDED = sys.maxsize // 2  # the `bottom` or `right` of an open-ended range
_CORNER_PATTERN = r"\$?([A-Z]{0,3})\$?([1-9]\d{0,8})?"
_A1_REFERENCE = re.compile(
    r"[A-Z]{1,3}[1-9]\d{0,6}(:[A-Z]{1,3}[1-9]\d{0,6})?|[A-Z]{1,3}:[A-Z]{1,3}|[1-9]\d{0,6}:[1-9]\d{0,6}"
)

type CellIndex = tuple[int, int]  # zero-based (row, column)


class Range(NamedTuple):
    """Zero-based row and column indices. `bottom` and `right` are exclusive."""

    top: int = 0
    left: int = 0
    bottom: int = UNBOUNDED
    right: int = UNBOUNDED

    @classmethod
    def from_option(cls, text: str) -> Range:
        """Parse the `range` option, such as `B3:F20`. Any part may be omitted, as in `B:F`, `3:20` and `B3:F`."""
        if match := re.fullmatch(f"{_CORNER_PATTERN}:{_CORNER_PATTERN}", text.upper().replace(" ", "")):
            left_letters, top_number, right_letters, bottom_number = match.groups()
            area = cls(
                top=int(top_number or 1) - 1,
                left=parse_column_letters(left_letters or "A") - 1,
                bottom=int(bottom_number or UNBOUNDED),
                right=parse_column_letters(right_letters) or UNBOUNDED,
            )
            if area.height > 0 and area.width > 0:
                return area
        raise ParameterError("range", text, "the top left and the bottom right cell, as in B3:F20")

    @classmethod
    def from_cell(cls, row: int, column: int) -> Range:
        return cls(row, column, row + 1, column + 1)

    @property
    def rows(self) -> slice:
        return slice(self.top, self.bottom)

    @property
    def columns(self) -> slice:
        return slice(self.left, self.right)

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def cell_count(self) -> int:
        return self.height * self.width

    def iterate_indices(self) -> Iterator[CellIndex]:
        """Yield the index of each cell of a bounded range, in row-major order."""
        return product(range(self.top, self.bottom), range(self.left, self.right))

    def intersects_range(self, other: Range) -> bool:
        return self.clip_to(other) is not None

    def clip_to(self, outer: Range) -> Range | None:
        """Return the intersection with `outer`, relative to the top left cell of `outer`; None if it is empty."""
        top = max(self.top, outer.top)
        left = max(self.left, outer.left)
        bottom = min(self.bottom, outer.bottom)
        right = min(self.right, outer.right)
        if top >= bottom or left >= right:
            return None
        return Range(top - outer.top, left - outer.left, bottom - outer.top, right - outer.left)

    def __str__(self) -> str:
        return f"{format_address(self.top, self.left)}:{format_address(self.bottom - 1, self.right - 1)}"


def parse_reference(text: str) -> Range | None:
    """Return the cells of a formula's A1 reference, such as `$B$2`, `D9:B2`, `B:D` or `2:9`; None for other text."""
    text = text.replace("$", "").upper()
    if not _A1_REFERENCE.fullmatch(text):
        return None
    column_numbers = list(map(parse_column_letters, re.findall("[A-Z]+", text)))
    row_numbers = list(map(int, re.findall(r"\d+", text)))
    return Range(
        top=min(row_numbers, default=1) - 1,
        left=min(column_numbers, default=1) - 1,
        bottom=max(row_numbers, default=UNBOUNDED),
        right=max(column_numbers, default=UNBOUNDED),
    )


def format_address(row: int, column: int) -> str:
    """Return the A1 address of a cell, given its zero-based indices."""
    return f"{format_column_letters(column + 1)}{row + 1}"


def parse_column_index(address: str) -> int:
    """Return the zero-based column index of an A1 address, or -1 if it has no letters."""
    return parse_column_letters(address.rstrip("0123456789")) - 1


@cache
def parse_column_letters(letters: str) -> int:
    """Return the one-based column number: 1 for A, and 27 for AA."""
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))


def format_column_letters(number: int) -> str:
    """Invert `parse_column_letters`."""
    return format_column_letters((number - 1) // 26) + chr(ord("A") + (number - 1) % 26) if number else ""
