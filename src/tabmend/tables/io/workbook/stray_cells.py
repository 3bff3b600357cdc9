"""Bounding the memory that a sheet needs.

Calamine allocates the whole rectangle from A1 to the last used cell. So a few cells far from all others are removed
from the copy of the file that it reads, and a sheet that is still almost empty is rejected.
"""

import io
import re
import zipfile
from typing import Any

import numpy as np
from lxml import etree

from tabmend.core.errors import TabmendError
from tabmend.tables.io.ranges import Range, format_address, parse_column_letters
from tabmend.tables.io.workbook import ods
from tabmend.tables.io.workbook.detail import open_xls
from tabmend.tables.io.workbook.package import WORKBOOK_PATH, Package
from tabmend.tables.io.workbook.xml import Element, iterate_cells, parse_xml
from tabmend.tables.kinds import match_column_names

_ALWAYS_ALLOWED_AREA = 1_000_000
_MAX_AREA_PER_STORED_CELL = 200
_MAX_STRAY_COUNT = 100
_MIN_STRAY_DISTANCE = 50  # rows or columns


def remove_stray_cells(content: bytes, file_name: str, sheet_name: str | None) -> tuple[bytes, dict[str, list[str]]]:
    """Return the workbook without its stray cells, and their addresses by sheet.

    Of an .xlsx file, only `sheet_name` is examined if it exists. Calamine loads all sheets of the other formats.
    """
    if workbook := open_xls(content):
        _reject_sparse_xls(workbook, file_name)
        return content, {}
    addresses = {}
    new_parts = {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if ods.CONTENT_PART in archive.namelist():
            root = parse_xml(archive.read(ods.CONTENT_PART))
            for name, sheet in ods.get_sheets(root).items():
                blocks = ods.iterate_cell_blocks(sheet)
                cells = [(area, cell) for area, cell in blocks if _has_ods_value(cell)]
                addresses[name] = _clear_strays(cells, file_name, name)
            if any(addresses.values()):
                new_parts[ods.CONTENT_PART] = etree.tostring(root)
        elif WORKBOOK_PATH in archive.namelist():
            paths = Package(content).sheet_paths
            requested_names = list(filter(None, match_column_names([sheet_name] if sheet_name else [], list(paths))))
            for name in requested_names or paths:
                if _may_be_sparse(xml := archive.read(paths[name])):
                    root = parse_xml(xml)
                    cells = [
                        (Range.from_cell(row, column), cell) for row, column, cell in iterate_cells(root) if len(cell)
                    ]
                    addresses[name] = _clear_strays(cells, file_name, name)
                    new_parts[paths[name]] = etree.tostring(root)
        if not any(addresses.values()):
            return content, {}
        with zipfile.ZipFile(stream := io.BytesIO(), "w") as output_archive:
            for part in dict.fromkeys(archive.namelist()):
                output_archive.writestr(part, new_parts.get(part) or archive.read(part))
    return stream.getvalue(), addresses


def _has_ods_value(cell: Element) -> bool:
    return len(cell) > 0 or f"{ods.OFFICE}value-type" in cell.attrib or f"{ods.TABLE}formula" in cell.attrib


def _get_max_area(cell_count: int) -> int:
    return max(_ALWAYS_ALLOWED_AREA, _MAX_AREA_PER_STORED_CELL * cell_count)


def _may_be_sparse(xml: bytes) -> bool:
    """Return whether the sheet needs to be parsed. A text search is several times faster."""
    row_numbers = re.findall(rb"""row\s[^>]*?\br=["'](\d+)""", xml)
    letters = set(re.findall(rb"""r=["']([A-Z]{1,3})\d""", xml))
    if not row_numbers or not letters:
        return True
    area = max(map(int, row_numbers)) * max(parse_column_letters(text.decode()) for text in letters)
    return area > _get_max_area(xml.count(b"</c>"))


def _clear_strays(cells: list[tuple[Range, Element]], file_name: str, sheet_name: str) -> list[str]:
    """Empty the stray elements among `cells`, and return their addresses. An .ods element may repeat."""
    corners = [(area.bottom, area.right) for area, _ in cells]
    sizes = np.array([area.cell_count for area, _ in cells], dtype=float)
    positions = np.array(corners, dtype=float).reshape(-1, 2)
    is_kept = np.ones(len(cells), dtype=bool)
    while positions[is_kept].max(axis=0, initial=0).prod() > _get_max_area(len(cells)):
        is_kept &= _mask_before_last_gap(positions, is_kept)
        if sizes[~is_kept].sum() > min(_MAX_STRAY_COUNT, np.count_nonzero(is_kept)):
            raise _create_sparse_sheet_error(file_name, sheet_name, corners)
    addresses = []
    for index in np.flatnonzero(~is_kept):
        area, element = cells[index]
        addresses.append(format_address(area.bottom - 1, area.right - 1))
        position = {key: value for key, value in element.items() if key == "r" or key.endswith("-repeated")}
        element.clear()
        element.attrib.update(position)
    return addresses


def _mask_before_last_gap(positions: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    """Return the mask of cells before the last run of empty rows or columns, whichever shrinks the sheet more."""
    best_mask = np.zeros(len(positions), dtype=bool)
    best_ratio = 1.0
    for axis in positions.T:
        used_positions = np.unique(axis[is_kept])
        gap_starts = used_positions[:-1][np.diff(used_positions) > _MIN_STRAY_DISTANCE]
        if len(gap_starts) and gap_starts[-1] / used_positions[-1] < best_ratio:
            best_ratio = gap_starts[-1] / used_positions[-1]
            best_mask = axis <= gap_starts[-1]
    return best_mask


def _reject_sparse_xls(workbook: Any, file_name: str) -> None:
    for name in workbook.sheet_names():
        sheet = workbook.sheet_by_name(name)
        cells = [
            (row + 1, column + 1)
            for row in range(sheet.nrows)
            for column, value in enumerate(sheet.row_values(row))
            if value != ""
        ]
        if cells and np.max(cells, axis=0).prod() > _get_max_area(len(cells)):
            raise _create_sparse_sheet_error(file_name, name, cells)
        workbook.unload_sheet(name)


def _create_sparse_sheet_error(file_name: str, sheet_name: str, cells: list[tuple[int, int]]) -> TabmendError:
    """`cells` are the one-based row and column numbers of the stored cells."""
    extremes = [max(cells), max(cells, key=lambda cell: cell[::-1])]
    addresses = " and ".join(dict.fromkeys(format_address(row - 1, column - 1) for row, column in extremes))
    return TabmendError(
        f'{file_name}: sheet "{sheet_name}" extends to {addresses}, far beyond its {len(cells):,} stored cells. '
        "Delete the cells far from the table, or copy the table to A1 of a new workbook."
    )
