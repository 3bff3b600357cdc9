"""The XML of an OpenDocument spreadsheet, which stores equal adjacent rows and cells once, with a repeat count."""

import re
from collections.abc import Iterable, Iterator

from tabmend.tables.io.ranges import Range
from tabmend.tables.io.workbook.xml import Element

CONTENT_PART = "content.xml"
TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_REFERENCE = re.compile(r"\[\$?('[^']*'|[^.\]]*)\.([$\w]+)(?::[^.\]]*\.([$\w]+))?\]")


def get_sheets(root: Element) -> dict[str, Element]:
    """Return the <table> element of each sheet, by name."""
    return {sheet.get(f"{TABLE}name"): sheet for sheet in root.iterfind(f".//{OFFICE}spreadsheet/{TABLE}table")}


def iterate_repeats(elements: Iterable[Element], axis: str) -> Iterator[tuple[range, Element]]:
    """Yield the indices that each element represents along `axis`, "rows" or "columns", and the element."""
    start = 0
    for element in elements:
        count = int(element.get(f"{TABLE}number-{axis}-repeated", 1))
        yield range(start, start + count), element
        start += count


def iterate_cell_blocks(sheet: Element) -> Iterator[tuple[Range, Element]]:
    """Yield the cells that each cell element represents, and the element."""
    for rows, row in iterate_repeats(sheet.iter(f"{TABLE}table-row"), "rows"):
        for columns, cell in iterate_repeats(row, "columns"):
            yield Range(rows.start, columns.start, rows.stop, columns.stop), cell


def convert_formula(formula: str) -> str:
    """Return an OpenFormula such as `of:=SUM([.B2:.D2])` with its references in Excel's syntax."""

    def convert_reference(match: re.Match[str]) -> str:
        sheet, first, last = match.groups()
        return (f"{sheet}!" if sheet else "") + first + (f":{last}" if last else "")

    return "=" + _REFERENCE.sub(convert_reference, formula.partition("=")[2]).replace(";", ",")
