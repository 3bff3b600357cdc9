"""The parts of an .xlsx file. A part that is never parsed is copied byte for byte."""

import io
import posixpath
import zipfile
from functools import cached_property

from lxml import etree
lazy import openpyxl

from tabmend.tables.io.workbook.styles import Styles
from tabmend.tables.io.workbook.xml import Element, add_child, create_element, get_flag, parse_xml

WORKBOOK_PATH = "xl/workbook.xml"
_STYLES_PATH = "xl/styles.xml"
_CONTENT_TYPES_PATH = "[Content_Types].xml"
_TAGS_AFTER_CALCULATION_PROPERTIES = {
    "oleSize",
    "customWorkbookViews",
    "pivotCaches",
    "smartTagPr",
    "smartTagTypes",
    "webPublishing",
    "fileRecoveryPr",
    "webPublishObjects",
    "extLst",
}


class Package:
    """An .xlsx archive. `serialize` includes all edits to the elements that the other methods return."""

    def __init__(self, content: bytes) -> None:
        self._archive = zipfile.ZipFile(io.BytesIO(content))
        self._parsed_parts: dict[str, Element] = {}
        self._removed_paths: set[str] = set()

    def get_part(self, path: str) -> Element:
        if path not in self._parsed_parts:
            self._parsed_parts[path] = parse_xml(self._archive.read(path))
        return self._parsed_parts[path]

    def get_related_paths(self, path: str, relationship_type: str) -> dict[str, str]:
        """Return the paths of the parts of one type, such as "table", that `path` links to, by relationship id."""
        if (relationships_path := _get_relationships_path(path)) not in self._archive.namelist():
            return {}
        directory = posixpath.dirname(path)
        return {
            entry.get("Id"): posixpath.normpath(posixpath.join("/", directory, entry.get("Target"))).lstrip("/")
            for entry in parse_xml(self._archive.read(relationships_path))
            if entry.get("Type", "").endswith(f"/{relationship_type}")
        }

    @property
    def workbook(self) -> Element:
        return self.get_part(WORKBOOK_PATH)

    @property
    def sheet_names(self) -> list[str]:
        return [entry.get("name") for entry in self.workbook.iterfind("{*}sheets/{*}sheet")]

    @cached_property
    def sheet_paths(self) -> dict[str, str]:
        """The path of each worksheet, by name. Chart sheets are omitted."""
        paths = self.get_related_paths(WORKBOOK_PATH, "worksheet")
        return {
            entry.get("name"): paths[value]
            for entry in self.workbook.iterfind("{*}sheets/{*}sheet")
            for attribute, value in entry.items()
            if attribute.endswith("}id") and value in paths
        }

    def get_sheet(self, name: str) -> Element:
        return self.get_part(self.sheet_paths[name])

    def read_sheet_xml(self, name: str) -> bytes:
        return self._archive.read(self.sheet_paths[name])

    def get_number_formats(self) -> list[str]:
        """Return the number format of each cell style: its code, or the id of a built-in format."""
        if (root := self._find_styles()) is None:
            return []
        codes = {entry.get("numFmtId"): entry.get("formatCode", "") for entry in root.iterfind("{*}numFmts/{*}numFmt")}
        format_ids = (style.get("numFmtId", "0") for style in root.iterfind("{*}cellXfs/{*}xf"))
        return [codes.get(format_id, format_id) for format_id in format_ids]

    @cached_property
    def awaits_calculation(self) -> bool:
        """Whether the workbook was last saved by a library that does not calculate formulas."""
        settings = self.workbook.find("{*}calcPr")
        return settings is not None and (settings.get("calcId"), settings.get("fullCalcOnLoad")) == ("124519", "1")

    @property
    def uses_1904_epoch(self) -> bool:
        return any(get_flag(settings, "date1904") for settings in self.workbook.iter("{*}workbookPr"))

    @cached_property
    def styles(self) -> Styles:
        root = self._find_styles()
        return Styles(self._add_default_styles() if root is None else root)

    def _find_styles(self) -> Element | None:
        return next(map(self.get_part, self.get_related_paths(WORKBOOK_PATH, "styles").values()), None)

    def _add_default_styles(self) -> Element:
        """Add the styles part, which some programs omit, and return its root."""
        template = io.BytesIO()
        openpyxl.Workbook().save(template)
        self._parsed_parts[_STYLES_PATH] = Package(template.getvalue()).get_part(_STYLES_PATH)
        relationships = self.get_part(_get_relationships_path(WORKBOOK_PATH))
        sheet_type = next(entry.get("Type") for entry in relationships if entry.get("Type").endswith("/worksheet"))
        styles_type = sheet_type.replace("worksheet", "styles")
        add_child(relationships, "Relationship", Id="styles", Type=styles_type, Target="styles.xml")
        content_type = "application/vnd.openxmlformats-officedocument.spreadsheetml.styles+xml"
        add_child(self.get_part(_CONTENT_TYPES_PATH), "Override", PartName=f"/{_STYLES_PATH}", ContentType=content_type)
        return self._parsed_parts[_STYLES_PATH]

    def request_calculation_on_load(self) -> None:
        """Make Excel recalculate all formulas when it opens the file."""
        if (settings := self.workbook.find("{*}calcPr")) is None:
            tags = [str(child.tag).rpartition("}")[2] for child in self.workbook]
            later_indices = [index for index, tag in enumerate(tags) if tag in _TAGS_AFTER_CALCULATION_PROPERTIES]
            settings = create_element(self.workbook, "calcPr")
            self.workbook.insert(min(later_indices, default=len(tags)), settings)
        settings.set("fullCalcOnLoad", "1")

    def remove_tables(self, sheet_name: str) -> None:
        """Remove the Excel tables of a sheet. Their cells stay."""
        self._removed_paths.update(self.get_related_paths(self.sheet_paths[sheet_name], "table").values())
        content_types = self.get_part(_CONTENT_TYPES_PATH)
        content_types[:] = [
            entry for entry in content_types if entry.get("PartName", "").lstrip("/") not in self._removed_paths
        ]
        etree.strip_elements(self.get_sheet(sheet_name), "{*}tableParts")
        relationships = self.get_part(_get_relationships_path(self.sheet_paths[sheet_name]))
        relationships[:] = [entry for entry in relationships if not entry.get("Type", "").endswith("/table")]

    def serialize(self) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=2) as archive:
            for path in dict.fromkeys([*self._archive.namelist(), *self._parsed_parts]):
                if path in self._removed_paths:
                    continue
                if path in self._parsed_parts:
                    tree = self._parsed_parts[path].getroottree()
                    content = etree.tostring(tree, xml_declaration=True, encoding="UTF-8", standalone=True)
                else:
                    content = self._archive.read(path)
                archive.writestr(path, content)
        return buffer.getvalue()


def _get_relationships_path(path: str) -> str:
    directory, name = posixpath.split(path)
    return f"{directory}/_rels/{name}.rels"
