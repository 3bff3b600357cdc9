"""Read SMILES, SDF and FASTA files as tables."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO

import numpy as np

from tabmend.chemistry.parsing import convert_molblock_to_smiles
from tabmend.core.errors import TabmendError
from tabmend.tables.cells import Cells
from tabmend.tables.distinct_texts import CellFormat
from tabmend.tables.io.delimited.reader import decode_stream
from tabmend.tables.io.formats import FORMATS, FileFormat
from tabmend.tables.options import ReadOptions
from tabmend.tables.source import SourceTable
from tabmend.tables.text_cells import TextCells

Records = Iterator[tuple[int, dict[str, str]]]  # Each record's first line number, and its fields.


def _read_records(
    parse_records: Callable[[list[str]], Records],
    stream: IO[bytes],
    file_name: str,
    options: ReadOptions,
    batch_size: int | None,
) -> Iterator[SourceTable]:
    records = list(parse_records(re.split(r"\r\n?|\n", decode_stream(stream, file_name, options))))
    if not records:
        raise TabmendError(f"{file_name}: the file has no record of this format. Check the file and its extension.")
    cell_format = CellFormat(options.decimal or ".", options.dates, options.missing)
    columns: dict[str, Cells] = {
        name: TextCells.from_texts([fields.get(name, "") for _, fields in records], cell_format)
        for name in dict.fromkeys(name for _, fields in records for name in fields)
    }
    line_numbers = np.array([line_number for line_number, _ in records])
    yield SourceTable(columns, line_numbers, file_name, cell_format=cell_format).with_declared_kinds(options.type)


def _parse_smiles(lines: list[str]) -> Records:
    names = None
    for line_number, line in enumerate(lines, 1):
        if not line.strip() or line.startswith("#"):
            continue
        separator = "\t" if "\t" in line.strip() else None
        if names is None and "smiles" in line.split()[0].lower():
            names = line.strip().split(separator)
            continue
        names = names or ["smiles", "name"]
        yield line_number, dict(zip(names, line.strip().split(separator, max(len(names) - 1, 1)), strict=False))


def _parse_sdf(lines: list[str]) -> Records:
    ends = [index for index, line in enumerate(lines) if line.startswith("$$$$")]
    for start, end in zip([0, *(end + 1 for end in ends)], [*ends, len(lines)], strict=True):
        block = "\n".join(lines[start:end]) + "\n\n"
        if block.strip():
            fields = {"smiles": convert_molblock_to_smiles(block), "name": lines[start].strip()}
            for name, value in re.findall(r"^>[^\n<]*<([^\n]*)>[^\n]*\n((?:.*\S.*\n)*)", block, re.MULTILINE):
                fields[f"{name} (property)" if name.lower() in ("smiles", "name") else name] = value.strip()
            yield start + 1, fields


def _parse_fasta(lines: list[str]) -> Records:
    starts = [index for index, line in enumerate(lines) if line.startswith(">")]
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=False):
        sequence = "".join(line.strip() for line in lines[start + 1 : end] if not line.startswith(";"))
        yield start + 1, {"name": lines[start][1:].strip(), "sequence": sequence}


FORMATS_WITH_MOLECULES = (
    *FORMATS,
    FileFormat((".smi", ".smiles"), partial(_read_records, _parse_smiles)),
    FileFormat((".sdf", ".sd"), partial(_read_records, _parse_sdf)),
    FileFormat((".fasta", ".fa", ".faa", ".fna", ".fas"), partial(_read_records, _parse_fasta)),
)
