"""Editing the cells of one worksheet in place. Row and column indices are zero-based."""

from collections.abc import Iterable
from typing import Any

from lxml import etree
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, to_excel

from tabmend.core.errors import TabmendError
from tabmend.tables.io.ranges import (
    CellIndex,
    Range,
    format_address,
    parse_column_index,
)
from tabmend.tables.io.workbook.package import Package
from tabmend.tables.io.workbook.values import MIN_DATE_1900, MIN_DATE_1904
from tabmend.tables.io.workbook.xml import (
    Element,
    add_child,
    create_element,
    escape_text,
    get_flag,
    get_range,
    is_array_formula,
    iterate_row_cells,
    iterate_rows,
    remove_attributes,
)
from tabmend.tables.numbers import format_number

_HAS_CELL_WITHOUT_ADDRESS = etree.XPath("boolean(*[not(@r)])")
_AFTER_LAST_COLUMN = "ZZZZ"  # the position of a row's <extLst>, which has no address
_PRESERVE_WHITESPACE = {"{http://www.w3.org/XML/1998/namespace}space": "preserve"}


class SheetEditor:
    """A worksheet of `package`. `written_cells` lists the (row, column) of each call of `write_value`."""

    def __init__(self, package: Package, name: str) -> None:
        self.package = package
        self.name = name
        self.root = package.get_sheet(name)
        self.min_date = MIN_DATE_1904 if package.uses_1904_epoch else MIN_DATE_1900
        self.written_cells: list[CellIndex] = []
        self._epoch = MAC_EPOCH if package.uses_1904_epoch else WINDOWS_EPOCH
        self._sheet_data = self.root.find("{*}sheetData")
        self._cell_tag = create_element(self.root, "c").tag
        self._value_tag = create_element(self.root, "v").tag
        self._column_style_ids: dict[int, str] = {}
        self._array_ranges_by_column: dict[int, list[Range]] = {}
        self._format_ids: dict[CellIndex, str] = {}
        self._normalized_rows: set[int] = set()
        self._rows = dict(iterate_rows(self.root))
        for row, element in self._rows.items():
            element.set("r", str(row + 1))
        formulas = self._sheet_data.iter("{*}f")
        self.array_ranges = [get_range(formula) for formula in formulas if is_array_formula(formula)]

    def get_row(self, row: int) -> Element:
        """Return the <row> element, which is created if the sheet does not store it."""
        if row not in self._rows:
            self._rows[row] = create_element(self.root, "row", r=str(row + 1))
            self._sheet_data.insert(sum(other_row < row for other_row in self._rows), self._rows[row])
        return self._rows[row]

    def get_cell(self, row: int, column: int) -> Element:
        """Return the <c> element, which is created with the row's or column's style if the sheet does not store it."""
        row_element = self.get_row(row)
        if row not in self._normalized_rows:
            self._normalize_row(row)
        # A cell's position in its row is at most its column index, and equals it in a dense row.
        cell = row_element[min(column, len(row_element) - 1)] if len(row_element) else None
        while cell is not None and (cell_column := parse_column_index(cell.get("r", _AFTER_LAST_COLUMN))) >= column:
            if cell_column == column:
                return cell
            cell = cell.getprevious()
        has_row_style = get_flag(row_element, "customFormat")
        style_id = row_element.get("s", "0") if has_row_style else self._get_column_style_id(column)
        new_cell = row_element.makeelement(self._cell_tag, r=format_address(row, column), s=style_id)
        if cell is None:
            row_element.insert(0, new_cell)
        else:
            cell.addnext(new_cell)
        return new_cell

    def get_format_id(self, row: int, column: int) -> str:
        """Return the id of a cell's number format."""
        if (row, column) not in self._format_ids:
            style_id = int(self.get_cell(row, column).get("s", 0))
            self._format_ids[row, column] = self.package.styles.get_format_id(style_id)
        return self._format_ids[row, column]

    def write_value(self, row: int, column: int, value: Any) -> Element:
        """Store a result of `to_cell_value`, and return the cell. Raise TabmendError if a formula computes the cell."""
        cell = self.get_cell(row, column)
        if (len(cell) and cell.find("{*}f") is not None) or self._is_in_array_range(row, column):
            raise TabmendError(
                f'cell {format_address(row, column)} of sheet "{self.name}" is computed by a formula, which a new '
                "value would delete. Replace the formula by its value, or write a .csv."
            )
        self.written_cells.append((row, column))
        del cell[:]
        remove_attributes(cell, "t", "cm", "vm")
        if isinstance(value, str):  # an inline string is never evaluated as a formula
            cell.set("t", "inlineStr")
            add_child(add_child(cell, "is"), "t", **_PRESERVE_WHITESPACE).text = escape_text(value)
        elif value is not None:
            if isinstance(value, bool):
                cell.set("t", "b")
            number = value if isinstance(value, float | bool) else to_excel(value, self._epoch)
            etree.SubElement(cell, self._value_tag).text = format_number(number)
        return cell

    def get_merged_ranges(self) -> list[Range]:
        return [get_range(merge) for merge in self.root.iterfind("{*}mergeCells/{*}mergeCell")]

    def replace_merged_ranges(self, replacements: dict[CellIndex, Range | None]) -> None:
        """Resize the merged ranges whose top left cells are the keys of `replacements`. None unmerges a range."""
        if not replacements:
            return
        for merges in self.root.findall("{*}mergeCells"):
            for merge in list(merges):
                area = get_range(merge)
                replacement = replacements.get((area.top, area.left), area)
                if replacement is None or replacement.cell_count == 1:
                    merges.remove(merge)
                else:
                    merge.set("ref", str(replacement))
            merges.set("count", str(len(merges)))
            if not len(merges):  # Excel reports an empty list as corruption
                self.root.remove(merges)

    def update_dimension(self, column_count: int) -> None:
        """Extend the sheet's declared size, which some readers trust, to all rows and `column_count` columns."""
        for dimension in self.root.iterchildren("{*}dimension"):
            declared_count = parse_column_index(dimension.get("ref").rpartition(":")[2]) + 1
            dimension.set("ref", str(Range(0, 0, max(self._rows) + 1, max(declared_count, column_count))))

    def _is_in_array_range(self, row: int, column: int) -> bool:
        if column not in self._array_ranges_by_column:
            areas = [area for area in self.array_ranges if area.left <= column < area.right]
            self._array_ranges_by_column[column] = areas
        return any(area.top <= row < area.bottom for area in self._array_ranges_by_column[column])

    def _normalize_row(self, row: int) -> None:
        """Give each cell its address, which is optional for a cell that follows its left neighbor."""
        self._normalized_rows.add(row)
        element = self._rows[row]
        remove_attributes(element, "spans")
        if _HAS_CELL_WITHOUT_ADDRESS(element):
            for column, cell in iterate_row_cells(element):
                cell.set("r", format_address(row, column))

    def _get_column_style_id(self, column: int) -> str:
        if column not in self._column_style_ids:
            span = self.find_column_span(column)
            self._column_style_ids[column] = "0" if span is None else span.get("style", "0")
        return self._column_style_ids[column]

    def find_column_span(self, column: int) -> Element | None:
        """Return the <col> element that holds the width and style of `column`."""
        spans = self.root.iterfind("{*}cols/{*}col")
        return next((span for span in spans if int(span.get("min")) <= column + 1 <= int(span.get("max"))), None)


def create_sheet_editors(package: Package, sheet_names: Iterable[str]) -> dict[str, SheetEditor]:
    return {name: SheetEditor(package, name) for name in set(sheet_names)}
