"""Opening a workbook and loading the values of one sheet."""

import io
import warnings
import zipfile
from typing import NamedTuple

import numpy as np
from python_calamine import CalamineWorkbook

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count, format_list
from tabmend.tables.io.ranges import CellIndex
from tabmend.tables.io.workbook.dependents import MISSING_RESULT
from tabmend.tables.io.workbook.detail import SheetDetail, read_detail
from tabmend.tables.io.workbook.stray_cells import remove_stray_cells
from tabmend.tables.kinds import match_column_names
from tabmend.tables.options import MAX_UNPACKED_BYTES
from tabmend.tables.text_cells import UncalculatedFormula

_MAX_LISTED_SHEETS = 20


class Sheet(NamedTuple):
    name: str
    values: np.ndarray  # from A1, with "" for a blank
    detail: SheetDetail
    stray_addresses: list[str]  # of the cells that were removed

    @property
    def warnings(self) -> list[str]:
        messages = []
        if self.stray_addresses:
            stray_cells = format_count(len(self.stray_addresses), "stray cell")
            messages.append(f"Left out {stray_cells} far from the table: {format_list(self.stray_addresses)}.")
        if self.detail.invalidated:
            messages.append(
                f"Read {format_count(len(self.detail.invalidated), 'formula')} with no stored result as missing. "
                "To calculate the results, open the workbook in a spreadsheet and save it."
            )
        return messages


def load_sheet(content: bytes, file_name: str, requested_name: str | None) -> Sheet:
    """Load the sheet `requested_name`, or else the only sheet that has data."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about workbook features that reading does not use
            return _load_sheet(content, file_name, requested_name)
    except TabmendError, MemoryError, KeyboardInterrupt, SystemExit:
        raise
    except BaseException as error:  # the libraries raise any exception type for a corrupt file, even a Rust panic
        if "Cell limit" in str(error):
            raise TabmendError(f"{file_name}: a sheet spans more than 100 million cells. Save it as CSV.") from None
        raise TabmendError(f"{file_name}: this is not a valid workbook ({error}). Save it again.") from None


def _load_sheet(content: bytes, file_name: str, requested_name: str | None) -> Sheet:
    if zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise TabmendError(
                    f"{file_name}: more than {MAX_UNPACKED_BYTES >> 30} GiB when decompressed. Save it as CSV."
                )
    content, stray_addresses_by_sheet = remove_stray_cells(content, file_name, requested_name)
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    name = _choose_sheet(workbook, file_name, requested_name)
    rows = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
        skip_empty_area=False, preserve_errors=True
    )
    values = np.array(rows or [[""]], dtype=object)
    detail = read_detail(content, name, *values.shape)
    placeholders: dict[CellIndex, str] = dict.fromkeys(detail.invalidated, MISSING_RESULT)
    placeholders |= {index: UncalculatedFormula(text) for index, text in detail.uncalculated.items()}
    if placeholders:
        excess_shape = np.max(list(placeholders), axis=0) + 1 - values.shape
        values = np.pad(
            values, [(0, max(size, 0)) for size in excess_shape], constant_values=np.array("", dtype=object)
        )
        for index, placeholder in placeholders.items():
            values[index] = placeholder
    return Sheet(name, values, detail, stray_addresses_by_sheet.get(name, []))


def _choose_sheet(workbook: CalamineWorkbook, file_name: str, requested_name: str | None) -> str:
    names = workbook.sheet_names
    if requested_name is None:
        sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names if len(names) > 1)
        widths = {sheet.name: sheet.width for sheet in sheets if sheet.height > 1}
        names = [name for name, width in widths.items() if width > 1] or list(widths) or names[:1]
        if len(names) == 1:
            return names[0]
    elif match := match_column_names([requested_name], names)[0]:
        return match
    reason = "several sheets contain data" if requested_name is None else f'there is no sheet "{requested_name}"'
    choices = format_list(map(repr, names), _MAX_LISTED_SHEETS)
    raise TabmendError(f"{file_name}: {reason}. Pass {format_parameter('sheet')} with one of: {choices}.")
