"""The block layout: one column per ingredient, and amounts that sum to a total."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from tabmend.persistence.binding import stored_as
from tabmend.tables.layouts.base import AmountMatrix, Layout
from tabmend.tables.layouts.candidates import extract_amount_columns, find_column_runs, is_indicator, subsample_rows
from tabmend.tables.layouts.totals import Total

_MIN_SPARSE_RUN_LENGTH = 5


@stored_as("block_layout")
@dataclass(frozen=True)
class BlockLayout(Layout):
    columns: list[str]
    total: Total
    has_cells_for_unused: ClassVar = True

    @property
    def amount_columns(self) -> list[str]:
        return self.columns

    def format_description(self) -> str:
        span = f'{len(self.columns):,} ingredient columns, "{self.columns[0]}" to "{self.columns[-1]}"'
        return f"{span}, {self.format_total()}"

    def rename_columns(self, new_names: dict[str, str]) -> BlockLayout:
        return BlockLayout([new_names[name] for name in self.columns], self.rename_total(new_names))

    def arrange_amounts(
        self, frame: pd.DataFrame, raw_amounts: AmountMatrix, known_ingredients: list[str] | None, for_imputation: bool
    ) -> AmountMatrix:
        return raw_amounts


def find_sparse_run(frame: pd.DataFrame, column_names: list[str]) -> list[str]:
    """Return the longest run of `column_names` that resemble amounts without a total: non-negative and mostly 0."""
    amounts = extract_amount_columns(subsample_rows(frame)[column_names])
    eligible_columns = {
        name
        for name, values in amounts.items()
        if not (values < 0).any() and not (is_indicator(values) and np.sum(values > 0) > 10)
    }
    run = max(find_column_runs(list(frame.columns), eligible_columns), key=len, default=[])
    return run if len(run) >= _MIN_SPARSE_RUN_LENGTH and np.mean([amounts[name] == 0 for name in run]) > 0.5 else []
