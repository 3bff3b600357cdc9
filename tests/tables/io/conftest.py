import csv
import re
import zipfile
from pathlib import Path

import openpyxl
import pytest
from odf import opendocument, table


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write_rows():
    """Return a function that writes `rows` as t.csv or t.xlsx, and returns the path. CSV rows are padded."""

    def write_file(rows, extension="csv", merges=()):
        path = Path(f"t.{extension}")
        if extension == "csv":
            width = max(map(len, rows))
            with path.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows([*row, *[None] * (width - len(row))] for row in rows)
            return path
        workbook = openpyxl.Workbook()
        for row in rows:
            workbook.active.append(row)
        for merge in merges:
            workbook.active.merge_cells(merge)
        workbook.save(path)
        return path

    return write_file


@pytest.fixture(scope="session")
def write_ods():
    """Return a function that writes one sheet. A cell is a string, a number or an odfpy element."""

    def create_cell(value):
        if isinstance(value, str):
            return table.TableCell(valuetype="string", stringvalue=value)
        return table.TableCell(valuetype="float", value=value) if isinstance(value, int | float) else value

    def write_file(path, rows, row_attributes=None, styles=()):
        document = opendocument.OpenDocumentSpreadsheet()
        for style in styles:
            document.automaticstyles.addElement(style)
        sheet = table.Table(name="Data")
        for index, values in enumerate(rows):
            row = table.TableRow(**(row_attributes or {}).get(index, {}))
            for value in values:
                row.addElement(create_cell(value))
            sheet.addElement(row)
        document.spreadsheet.addElement(sheet)
        document.save(str(path))
        return path

    return write_file


@pytest.fixture
def replace_in_workbook():
    """Return a function that substitutes a regular expression in the XML of a workbook, and may add parts."""

    def replace_pattern(path, pattern, replacement, added_parts=None):
        with zipfile.ZipFile(path) as archive:
            parts = {name: archive.read(name).decode() for name in archive.namelist()}
        assert any(re.search(pattern, text) for text in parts.values())
        parts = {name: re.sub(pattern, replacement, text) for name, text in parts.items()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, text in (parts | (added_parts or {})).items():
                archive.writestr(name, text)

    return replace_pattern
