"""Selecting and fitting the TableEncoder of a dataset."""

import numpy as np

from tabmend.core.errors import TabmendError
from tabmend.features.dataset import Dataset
from tabmend.preprocessing.dense_encoder import DenseEncoder
from tabmend.preprocessing.enriched_encoder import EnrichedEncoder
from tabmend.preprocessing.sparse_encoder import SparseEncoder
from tabmend.preprocessing.table_encoder import TableEncoder
from tabmend.tables.schema import Schema

CONSTANT_INPUTS_MESSAGE = "Every input column is constant, so there is nothing to learn. Check the columns."
_MIN_SAMPLE_ROWS = 1000
_MAX_SAMPLE_ROWS = 20_000
_MAX_SAMPLE_CELLS = 2**23


def fit_table_encoder(dataset: Dataset, rng: np.random.Generator, is_supervised: bool) -> TableEncoder:
    """Fit the scales and the frequent levels to `dataset`, which must contain only training rows."""
    if dataset.is_sparse:
        return SparseEncoder.fit(dataset.to_matrix())
    sample_size = min(_MAX_SAMPLE_ROWS, max(_MAX_SAMPLE_CELLS // dataset.column_count, _MIN_SAMPLE_ROWS))
    encoder_class = EnrichedEncoder if is_supervised else DenseEncoder
    encoder = encoder_class.fit(dataset.sample_rows(sample_size, rng).to_matrix(), Schema(dataset.columns))
    if not len(encoder.one_hot_columns) and not encoder.scale.any():
        raise TabmendError(CONSTANT_INPUTS_MESSAGE)
    return encoder
