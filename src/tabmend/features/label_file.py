"""Targets that are stored in a separate file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tabmend.core.errors import CellError, TabmendError
from tabmend.core.files import PathLike
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_count
from tabmend.tables.io.batches import BatchReader
from tabmend.tables.io.read import read_source
from tabmend.tables.kinds import ColumnKind, match_column_names
from tabmend.tables.schema import Column
from tabmend.tables.source import SourceTable


@dataclass(frozen=True)
class LabelFile:
    """A table of targets. It is joined to the main table on the column `key`, or by position if `key` is None."""

    source: SourceTable
    key: str | None

    @classmethod
    def read(
        cls, path: PathLike, reader: BatchReader, targets: Sequence[str], key: str | None, types: Sequence[str] = ()
    ) -> LabelFile:
        """Read `path` with the format options of the main table's `reader`. By default, `key` is a shared column."""
        has_header = reader.options.header_row != 0
        # The options that locate the table within its file do not apply to another file.
        options = replace(
            reader.options,
            sheet=None,
            range=None,
            first_row=None,
            transposed=None,
            header_row=None if has_header else 0,
            type=types,
        )
        source = read_source(path, options)
        if key is not None:
            reader.header_source.find_column(key, format_parameter("key"))
            return cls(source, source.find_column(key, format_parameter("key")))
        if not has_header:
            return cls(source, None)

        target_names = match_column_names(targets, source.column_names)
        candidates = [name for name in source.column_names if name not in target_names]
        matches = match_column_names(candidates, reader.header_source.column_names)
        shared_names = [name for name, match in zip(candidates, matches, strict=True) if match]
        # The column with the most distinct values identifies rows best: a visit id rather than a patient id.
        return cls(source, max(shared_names, key=lambda name: len(source.columns[name].distinct.texts), default=None))

    def join_columns(
        self, table: SourceTable, names: Sequence[str], kinds: Mapping[str, ColumnKind]
    ) -> tuple[pd.DataFrame, str]:
        """Left-join the columns `names` to the rows of `table`. Return them, and a note that describes the join."""
        labels = self.source.to_frame(names, kinds)
        file_name = self.source.file_name
        if self.key is None:
            if len(labels) != len(table):
                raise TabmendError(
                    f"{file_name}: it has {format_count(len(labels), 'row')} and the table has {len(table):,}. Give "
                    "both an id column of the same name, or give one line for each row, with NA for a missing label."
                )
            return labels, f"Joined {file_name} by row position."

        key_option = format_parameter("key")
        label_keys = self.source.to_frame([self.key])[self.key]
        table_key = table.find_column(self.key, key_option)
        if (invalid_mask := label_keys.duplicated() | label_keys.isna()).any():
            reason = f"the key is missing or repeated. Correct it, or pass another {key_option}."
            with self.source.locate_errors():
                raise CellError(int(invalid_mask.argmax()), self.key, reason)
        key_column = Column(table_key, ColumnKind.CATEGORY, label_keys.tolist())
        label_indices = key_column.encode(table.to_frame([table_key])[table_key])
        match_count = np.count_nonzero(~np.isnan(label_indices))
        if not match_count:
            raise TabmendError(
                f'{file_name}: no value of "{self.key}" occurs in the table. Check the files, or pass another '
                f"{key_option}."
            )
        joined = labels.reindex(np.nan_to_num(label_indices, nan=-1).astype(int)).reset_index(drop=True)
        rows = format_count(len(table), "row")
        return joined, f'Joined {file_name} on "{self.key}": {match_count:,} of {rows} matched.'
