"""Element operations on the XML parts of a workbook. Row and column indices are zero-based."""

import re
from collections.abc import Iterator
from typing import Any

from lxml import etree

from tabmend.tables.io.ranges import Range, parse_column_index, parse_reference

type Element = Any  # of lxml, which has no type annotations

# Characters that XML cannot hold, and the underscore of text that looks like an escape sequence.
_NEEDS_ESCAPE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def parse_xml(xml: bytes) -> Element:
    return etree.fromstring(xml, etree.XMLParser(resolve_entities=False, huge_tree=True))


def create_element(context: Element, tag: str, /, **attributes: str) -> Element:
    """Return a new element in the namespace of `context`."""
    return context.makeelement(etree.QName(etree.QName(context).namespace, tag), attributes)


def add_child(parent: Element, tag: str, /, **attributes: str) -> Element:
    """Append a new element to `parent`, and return it."""
    child = create_element(parent, tag, **attributes)
    parent.append(child)
    return child


def append_counted(parent: Element, child: Element) -> str:
    """Append `child`, update the `count` attribute of `parent`, and return the index of `child`."""
    parent.append(child)
    parent.set("count", str(len(parent)))
    return str(len(parent) - 1)


def get_flag(element: Element, attribute: str) -> bool:
    """Return the value of a boolean attribute that defaults to false."""
    return element.get(attribute) in ("1", "true")


def remove_attributes(element: Element, *attributes: str) -> None:
    for attribute in attributes:
        element.attrib.pop(attribute, None)


def escape_text(text: str) -> str:
    """Return `text` with the `_xHHHH_` escape sequences of the .xlsx format."""
    return _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def get_range(element: Element) -> Range:
    """Return the cells in the `ref` attribute of `element`, or an empty range if it has none."""
    return parse_reference(element.get("ref", "")) or Range(0, 0, 0, 0)


def is_array_formula(formula: Element) -> bool:
    """Return whether the <f> element `formula` computes a range: an array formula, a spill or a data table."""
    return formula.get("t") in ("array", "dataTable")


def iterate_rows(sheet_root: Element) -> Iterator[tuple[int, Element]]:
    """Yield the index and the <row> element of each stored row. Row numbers are optional in the XML."""
    row_number = 0
    for row in sheet_root.iterfind("{*}sheetData/{*}row"):
        row_number = int(row.get("r", row_number + 1))
        yield row_number - 1, row


def iterate_row_cells(row: Element) -> Iterator[tuple[int, Element]]:
    """Yield the column index and the <c> element of each stored cell. Addresses are optional in the XML."""
    column_index = -1
    for cell in row.iterchildren("{*}c"):
        address = cell.get("r")
        column_index = parse_column_index(address) if address else column_index + 1
        yield column_index, cell


def iterate_cells(sheet_root: Element) -> Iterator[tuple[int, int, Element]]:
    """Yield the row index, the column index and the <c> element of each stored cell."""
    for row_index, row in iterate_rows(sheet_root):
        for column_index, cell in iterate_row_cells(row):
            yield row_index, column_index, cell
