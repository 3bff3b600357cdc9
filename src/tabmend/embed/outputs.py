"""The tables that `embed` writes, batch by batch."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from tabmend.core.errors import CellError, TabmendError
from tabmend.embed.embedder import Embedder
from tabmend.features.chemistry_inputs import ChemistryInputs
from tabmend.features.dataset import create_numeric_schema
from tabmend.features.estimator import NetworkEstimator
from tabmend.features.loading import drop_input_columns, iter_model_batches
from tabmend.features.long_format import LongFormat
from tabmend.tables.io.batches import BatchReader
from tabmend.tables.kinds import ColumnKind
from tabmend.tables.source import SourceTable

_EMBEDDING_DECIMALS = 6
_CELLS_PER_LONG_ID = 1000  # an allowance for the lines of one id, which sizes the batches of a long table


def encode_batches(model: NetworkEstimator, reader: BatchReader) -> Iterator[SourceTable]:
    """Yield the columns that are not inputs, followed by the embedding columns z1, z2 and so on."""
    names = model.get_feature_names_out()
    for source, dataset in iter_model_batches(reader, model.schema_, model.chemistry_, model.long, len(names)):
        embeddings = pd.DataFrame(model.transform(dataset).astype(float).round(_EMBEDDING_DECIMALS), columns=names)
        embeddings[dataset.find_unusable_rows()] = np.nan
        yield drop_input_columns(source, model.schema_, model.long).with_columns(embeddings)


def denoise_batches(model: Embedder, reader: BatchReader) -> Iterator[SourceTable]:
    """Yield the table with its inputs reconstructed from their embeddings."""
    output_width = _get_output_width(model)
    for source, dataset in iter_model_batches(reader, model.schema_, model.chemistry_, model.long, output_width):
        embeddings = model.transform(dataset)
        if model.long is not None:
            yield _append_reconstruction(source, model, embeddings)
        else:
            names = model.schema_.match_modeled_names(source.column_names)
            frame = _reconstruct_frame(model, embeddings).set_axis(names, axis=1)
            yield source.with_values({str(name): values for name, values in frame.items() if values.count()})


def decode_batches(model: Embedder, reader: BatchReader) -> Iterator[SourceTable]:
    """Yield the columns other than the embedding columns, followed by the reconstructed inputs."""
    schema = create_numeric_schema(list(model.get_feature_names_out()))
    header = reader.header_source
    if (extra_name := f"z{len(schema.columns) + 1}") in header.column_names:
        raise TabmendError(
            f'{header.file_name}: it has a column "{extra_name}", so another model wrote it. Decode it with that model.'
        )
    for source, dataset in iter_model_batches(reader, schema, ChemistryInputs(), None, _get_output_width(model)):
        embeddings = dataset.to_matrix()
        missing_cells = np.argwhere(np.isnan(embeddings))
        if len(missing_cells):
            row_index, column_index = missing_cells[0]
            reason = "an embedding cannot have a missing value. Remove the row."
            with source.locate_errors():
                raise CellError(row_index, schema.columns[column_index].name, reason)
        yield _append_reconstruction(drop_input_columns(source, schema, None), model, embeddings)


def _get_output_width(model: Embedder) -> int:
    return len(model.schema_.columns) if model.long is None else _CELLS_PER_LONG_ID


def _append_reconstruction(source: SourceTable, model: Embedder, embeddings: np.ndarray) -> SourceTable:
    if model.long is None:
        return source.with_columns(_reconstruct_frame(model, embeddings))
    row_indices, entries = LongFormat(*model.long).expand_matrix(model.inverse_transform(embeddings), model.schema_)
    return source.select_rows(row_indices).with_columns(entries)


def _reconstruct_frame(model: Embedder, embeddings: np.ndarray) -> pd.DataFrame:
    table = model.inverse_transform(embeddings)
    frame = pd.DataFrame(table.toarray() if model.table_encoder_.is_sparse else table).infer_objects()
    columns = model.schema_.modeled_columns
    # The network computes in float32, so further digits would be noise.
    dtypes = {column.name: np.float32 for column in columns if column.kind is ColumnKind.NUMBER}
    return frame.set_axis([column.name for column in columns], axis=1).astype(dtypes)
