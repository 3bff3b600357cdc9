"""Loading table files as datasets, without holding a large file in memory."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tabmend.core.parameters import format_parameter
from tabmend.core.progress import track_progress
from tabmend.core.text import format_count, format_list
from tabmend.features.chemistry_inputs import ChemistryInputs
from tabmend.features.dataset import Dataset, match_smiles_columns
from tabmend.features.disk_matrix import DiskMatrix
from tabmend.features.input_selection import find_holdout_group_column, select_inputs
from tabmend.features.long_format import LongFormat
from tabmend.features.split_assignment import find_split_columns
from tabmend.tables.groups import is_publication_name
from tabmend.tables.io.batches import BatchReader, TableScan
from tabmend.tables.kinds import CATEGORICAL_KINDS, PASSTHROUGH_KINDS, ColumnKind, match_column_names
from tabmend.tables.layouts.detection import mask_invalid_results
from tabmend.tables.layouts.options import LayoutOptions
from tabmend.tables.schema import Schema, is_row_counter
from tabmend.tables.source import SourceTable, concatenate_batches

_OUTPUT_CELLS_PER_BATCH = 1_000_000
_MIN_OUTPUT_BATCH_SIZE = 100
_MAX_QUOTED_LENGTH = 60


@dataclass(frozen=True)
class LoadedTable:
    dataset: Dataset
    metadata: SourceTable  # the requested columns, and the group, split and SMILES columns
    group_column: str | None  # detected, not requested
    split_column: str | None
    long_columns: list[str] | None
    notes: list[str]


def load_table(
    reader: BatchReader,
    metadata_names: Sequence[str],
    ignore: Sequence[str],
    long: Sequence[str] | None,
    layout: LayoutOptions | None = None,
) -> LoadedTable:
    """Infer the schema of a file, and encode its inputs. Columns in `metadata_names` and `ignore` are not inputs."""
    reader.transform_workbook(lambda source: mask_invalid_results(source, layout or LayoutOptions(), ignore))
    scan = reader.scan
    sample = scan.sample
    excluded_names = [*metadata_names, *sample.find_columns(ignore, format_parameter("ignore"))]
    split_column, _ = find_split_columns(sample, excluded_names)
    excluded_names += filter(None, find_split_columns(sample))
    input_names = [name for name in sample.column_names if name not in excluded_names]
    with sample.locate_errors():
        long_format = LongFormat.from_names(long, sample.column_names) if long else None
        if long_format is None and not reader.options.type:
            long_format = LongFormat.detect(sample, input_names)
    if long_format is not None:
        return _load_long_table(reader.read_all(), long_format, metadata_names, input_names, split_column)

    schema, chemistry = _select_sample_inputs(scan, input_names, layout)
    group_column = find_holdout_group_column(sample, [*metadata_names, *chemistry.source_column_names])
    metadata_names = [*metadata_names, *filter(None, [group_column, split_column]), *chemistry.smiles_column_names]
    is_fully_sampled = len(sample) == scan.row_count
    # Derived ingredients need the whole table: a sample can miss an ingredient, and a batch can cut a formulation.
    if chemistry.derives_ingredients or is_fully_sampled:
        source = reader.read_all()
        if not is_fully_sampled:
            schema, chemistry = select_inputs(source.select_columns(input_names), layout=layout)
        dataset = Dataset.from_source(source, schema, chemistry)
        metadata = source.select_columns(metadata_names)
    else:
        dataset, metadata = _stream_to_disk(reader, schema, chemistry, metadata_names)
    return LoadedTable(
        dataset=dataset,
        metadata=metadata,
        group_column=group_column,
        split_column=split_column,
        long_columns=None,
        notes=[*reader.notes, *_describe_inputs(dataset), *describe_invalid_smiles(metadata, dataset)],
    )


def iter_model_batches(
    reader: BatchReader,
    schema: Schema,
    chemistry: ChemistryInputs,
    long: Sequence[str] | None,
    output_width: int,
    required_names: Sequence[str] = (),
) -> Iterator[tuple[SourceTable, Dataset]]:
    """Yield the rows of a file with their encoding for a fitted model, in batches sized for `output_width` outputs.

    A long table is collapsed to one row for each id, which must have one value in each column of `required_names`.
    """
    batch_size = max(_OUTPUT_CELLS_PER_BATCH // output_width, _MIN_OUTPUT_BATCH_SIZE)
    composition = chemistry.composition
    has_multirow_formulations = composition is not None and not composition.layout.has_one_row_per_formulation
    sources = [reader.read_all()] if long is not None or has_multirow_formulations else reader
    for source in sources:
        if long is None:
            dataset = Dataset.from_source(source, schema, chemistry)
        else:
            with source.locate_errors():
                long_format = LongFormat.from_names(long, source.column_names)
                collapsed = long_format.collapse_by_id(source, required_names)
                frame = source.to_frame(long_format.column_names, long_format.column_kinds)
                dataset = long_format.build_dataset(frame, schema)
            source = collapsed
        if len(source) <= batch_size:
            yield source, dataset
            continue
        for row_indices in np.array_split(np.arange(len(source)), math.ceil(len(source) / batch_size)):
            yield source.select_rows(row_indices), dataset.select_rows(row_indices)


def describe_invalid_smiles(source: SourceTable, dataset: Dataset) -> Iterator[str]:
    """Yield a warning for each column with invalid SMILES. It quotes the first, and lists the lines of the others."""
    names = match_smiles_columns(source, dataset.chemistry)
    for name, missing_mask in zip(names, dataset.find_missing_molecules().T, strict=True):
        texts = source.get_stripped_texts(name)
        invalid_indices = np.flatnonzero(missing_mask & (texts != ""))
        if not len(invalid_indices):
            continue
        first_line, *other_lines = source.line_numbers[invalid_indices]
        first_text = texts[invalid_indices[0]][:_MAX_QUOTED_LENGTH]
        others = f", nor are those at line {format_list(other_lines)}" if other_lines else ""
        yield (
            f'{source.file_name}, line {first_line}, column "{name}": "{first_text}" is not a SMILES that RDKit can '
            f"parse{others}. Correct it; until then its row is skipped."
        )


def drop_input_columns(source: SourceTable, schema: Schema, long: Sequence[str] | None) -> SourceTable:
    """Return the ids, the targets and the other columns that the model does not read."""
    if long is not None:  # the schema's columns are codes, and collapsing the table has dropped their column
        return source
    input_names = set(match_column_names([column.name for column in schema.modeled_columns], source.column_names))
    return source.select_columns([name for name in source.column_names if name not in input_names])


def _select_sample_inputs(
    scan: TableScan, names: Sequence[str], layout: LayoutOptions | None
) -> tuple[Schema, ChemistryInputs]:
    sample = scan.sample.select_columns(names)
    kinds = {name: kind for name, kind in sample.declared_kinds.items() if name in names}
    if len(sample) < scan.row_count:
        # A row counter can be detected only in consecutive rows, which the head of the file has and the sample lacks.
        for name in names:
            texts = scan.head.columns[name].distinct
            if is_row_counter(texts.numbers[texts.codes]):
                kinds.setdefault(name, ColumnKind.ID)
    return select_inputs(replace(sample, declared_kinds=kinds), layout=layout)


def _stream_to_disk(
    reader: BatchReader, schema: Schema, chemistry: ChemistryInputs, metadata_names: Sequence[str]
) -> tuple[Dataset, SourceTable]:
    """Encode the file batch by batch into a DiskMatrix. Only the columns in `metadata_names` stay in memory."""
    metadata_batches: list[SourceTable] = []

    def encode_batches() -> Iterator[np.ndarray]:
        with track_progress("Encoding", reader.scan.row_count) as advance:
            for source in reader:
                metadata_batches.append(source.select_columns(metadata_names))
                yield Dataset.from_source(source, schema, chemistry).to_matrix()
                advance(len(source))

    matrix = DiskMatrix(encode_batches(), len(schema.modeled_columns) + len(chemistry.derived_columns))
    return Dataset(schema, matrix, chemistry=chemistry), concatenate_batches(metadata_batches)


def _load_long_table(
    source: SourceTable,
    long_format: LongFormat,
    metadata_names: Sequence[str],
    input_names: Sequence[str],
    split_column: str | None,
) -> LoadedTable:
    with source.locate_errors():
        dataset = long_format.build_dataset(source.to_frame(long_format.column_names, long_format.column_kinds))
        metadata = long_format.collapse_by_id(source, [*metadata_names, *filter(None, [split_column])])
    notes = [
        *source.notes,
        f'Read a long table: {format_count(len(dataset), "id")} in "{long_format.id_column}", and '
        f'{format_count(dataset.column_count, "code")} in "{long_format.code_column}".',
    ]
    if unused_names := [name for name in input_names if name not in long_format.column_names]:
        notes.append(f"Not used as inputs: {format_list(unused_names)}.")
    return LoadedTable(
        dataset=dataset,
        metadata=metadata,
        group_column=None,
        split_column=split_column,
        long_columns=long_format.column_names,
        notes=notes,
    )


def _describe_inputs(dataset: Dataset) -> Iterator[str]:
    categorical_count = sum(column.kind in CATEGORICAL_KINDS for column in dataset.columns)
    numeric_count = dataset.column_count - categorical_count
    rows = format_count(len(dataset), "row")
    yield f"Read {rows}. Inputs: {numeric_count:,} numeric and {categorical_count:,} categorical."
    yield from dataset.chemistry.format_notes()
    unused_names = [
        column.name
        for column in dataset.schema.columns
        if column.kind in PASSTHROUGH_KINDS
        and column.name not in dataset.chemistry.source_column_names
        and not is_publication_name(column.name)
    ]
    if unused_names:
        yield (
            f"Not used as inputs (ids, free text or empty): {format_list(unused_names)}. "
            f"Override with {format_parameter('types', {'COL': 'category'})}."
        )
