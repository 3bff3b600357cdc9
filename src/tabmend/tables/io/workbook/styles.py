"""The cell styles of an .xlsx file."""

import copy
from functools import cached_property

from tabmend.tables.io.workbook.values import HIGHLIGHT_COLOR
from tabmend.tables.io.workbook.xml import Element, add_child, append_counted, create_element

_FIRST_CUSTOM_FORMAT_ID = 164  # lower ids are Excel's built-in number formats


class Styles:
    """Adds styles that differ from the workbook's own only in number format and fill color."""

    def __init__(self, root: Element) -> None:
        self._root = root
        self._cell_styles = root.find("{*}cellXfs")
        self._original_styles = list(self._cell_styles.iterchildren("{*}xf"))
        self._derived_style_ids: dict[tuple[int, str | None, bool], str] = {}
        self._format_ids = {"General": "0"}

    def get_format_id(self, style_id: int) -> str:
        return self._cell_styles[style_id].get("numFmtId", "0")

    def register_format(self, format_code: str) -> str:
        """Return the id of the number format `format_code`, which is added on first use."""
        if format_code not in self._format_ids:
            if (formats := self._root.find("{*}numFmts")) is None:
                formats = create_element(self._root, "numFmts")
                self._root.insert(0, formats)
            format_id = max([_FIRST_CUSTOM_FORMAT_ID, *(int(entry.get("numFmtId")) + 1 for entry in formats)])
            append_counted(formats, create_element(formats, "numFmt", numFmtId=str(format_id), formatCode=format_code))
            self._format_ids[format_code] = str(format_id)
        return self._format_ids[format_code]

    def derive_style(self, style_id: int, format_id: str | None, is_highlighted: bool) -> str:
        """Return the id of a copy of `style_id`. If `format_id` is None, the copy keeps the number format."""
        key = (style_id, format_id, is_highlighted)
        if key not in self._derived_style_ids:
            style = copy.deepcopy(self._original_styles[style_id])
            if format_id is not None:
                style.attrib.update({"numFmtId": format_id, "applyNumberFormat": "1"})
            if is_highlighted:
                style.attrib.update({"fillId": self._highlight_fill_id, "applyFill": "1"})
            self._derived_style_ids[key] = append_counted(self._cell_styles, style)
        return self._derived_style_ids[key]

    @cached_property
    def _highlight_fill_id(self) -> str:
        fill = create_element(self._root, "fill")
        add_child(add_child(fill, "patternFill", patternType="solid"), "fgColor", rgb=f"FF{HIGHLIGHT_COLOR}")
        return append_counted(self._root.find("{*}fills"), fill)
