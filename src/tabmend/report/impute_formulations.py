"""The report section that compares the most uncertain formulations with their nearest neighbors."""

import numpy as np
import pandas as pd

from tabmend.impute.formulations.imputed import ImputedCompositions
from tabmend.impute.imputation import Imputation
from tabmend.report.page import Page

_FORMULATION_COUNT = 5
_NEIGHBOR_COUNT = 3


def add_formulation_tables(page: Page, imputation: Imputation, uncertain_cells: pd.DataFrame) -> None:
    """Add the formulations of the first `uncertain_cells`: one for each group, since a group's rows are similar."""
    imputed = imputation.completion.compositions
    if imputed is None or imputed.nearest is None:
        return
    ordinary_names = [column.name for column in imputation.model.schema.columns]
    ingredient_cells = uncertain_cells[~uncertain_cells["column"].isin(ordinary_names)]
    block_index_by_column = {
        name: block_index
        for block_index, block in enumerate(imputed.layout.block_layouts)
        for name in block.column_names
    }
    block_indices = np.array([block_index_by_column.get(name, 0) for name in ingredient_cells["column"]], dtype=int)
    row_indices = imputed.amounts.matrix_rows_by_block[block_indices, ingredient_cells["row"].to_numpy() - 1]
    is_repeated_group = pd.Series(imputed.compositions.groups[row_indices]).duplicated().to_numpy()
    row_indices = row_indices[~is_repeated_group][:_FORMULATION_COUNT]
    if len(row_indices):
        page.add_heading("The most uncertain formulations and their nearest neighbours")
        page.add_text("Imputed amounts have 90% prediction intervals. The neighbours are scaled to the same total.")
    line_numbers = imputation.source.line_numbers
    for row_index in row_indices:
        page.add_text(f"Line {line_numbers[imputed.amounts.first_table_rows[row_index]]}")
        page.add_table(_tabulate_formulation(imputed, int(row_index), line_numbers))


def _format_amount(amount: float) -> str:
    if np.isnan(amount):
        return "?"
    return f"{amount:.4g}" if amount else ""


def _tabulate_formulation(imputed: ImputedCompositions, row_index: int, line_numbers: np.ndarray) -> pd.DataFrame:
    """Return a row for each ingredient of the formulation or of its neighbors, in descending order of amount."""
    assert imputed.nearest is not None
    total = imputed.totals[row_index]
    amounts = imputed.get_completed_fractions()[[row_index]].toarray()[0] * total
    neighbor_indices = imputed.nearest.matches[0][row_index, :_NEIGHBOR_COUNT]
    neighbor_indices = neighbor_indices[neighbor_indices >= 0]
    neighbor_matrix = imputed.nearest.index.compositions.fractions[neighbor_indices].toarray() * total

    amount_texts = [_format_amount(amount) for amount in amounts]
    missing_rows, missing_columns = imputed.compositions.missing_cells
    low_fractions, high_fractions = imputed.intervals
    for cell_index in np.flatnonzero(missing_rows == row_index):
        column_index = missing_columns[cell_index]
        amount = amounts[column_index]
        interval = f"{low_fractions[cell_index] * total:.3g} to {high_fractions[cell_index] * total:.3g}"
        amount_texts[column_index] = f"{amount:.3g} (imputed: {interval})" if amount else "0 (imputed)"
    columns = {"ingredient": imputed.amounts.ingredients, "this formulation": amount_texts}
    table_row_indices = imputed.nearest.table_row_indices
    for neighbor_index, neighbor_amounts in zip(neighbor_indices, neighbor_matrix, strict=True):
        if table_row_indices is None:
            header = f"training row {neighbor_index + 1}"
        else:
            header = f"line {line_numbers[table_row_indices[neighbor_index]]}"
        columns[header] = [_format_amount(amount) for amount in neighbor_amounts]
    used_indices = np.flatnonzero((amounts > 0) | (neighbor_matrix > 0).any(axis=0))
    return pd.DataFrame(columns).iloc[used_indices[np.argsort(-amounts[used_indices], kind="stable")]]
