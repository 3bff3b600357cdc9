"""The sequence of cell detectors. Each masks the cells that it flags, so that they cannot mislead the next."""

from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace
from itertools import compress, pairwise, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from tabmend.check.cells.causes import CauseFinder
from tabmend.check.cells.codes import (
    NONRESPONSE_CODE,
    LevelDomain,
    correct_misspelling,
    find_frequent_levels,
    fit_level_domain,
    has_nonresponse_code,
)
from tabmend.check.cells.conversions import (
    Conversion,
    UnitCluster,
    find_unit_cluster,
    is_clinical_table,
    list_conversions,
)
from tabmend.check.cells.fitting import find_point_masses, fit_measurement_models
from tabmend.check.cells.measurement_model import MeasurementModel
from tabmend.check.cells.rules import Rule, find_date_orders, find_group_constants, find_implications
from tabmend.check.cells.scales import RobustScale
from tabmend.check.cells.sentinels import find_sentinel_codes, is_possible_cap
from tabmend.check.cells.swaps import OrderedPair, format_swap_reason
from tabmend.check.detections import (
    CERTAIN_STRENGTH,
    POSSIBLE_SENTINEL_REASON,
    POSSIBLE_SENTINEL_STRENGTH,
    Cause,
    FlaggedCell,
)
from tabmend.tables.kinds import CATEGORICAL_KINDS, NUMERIC_KINDS, ColumnKind
from tabmend.tables.schema import Column, Schema

_MIN_ITEM_SUPPORT = 15  # rows, for a value to occur in an association rule
_MIN_CONTINUOUS_DISTINCT_COUNT = 15
_MAX_SENTINEL_ZERO_FRACTION = 0.05


class _Candidate(NamedTuple):
    """The training cells that one rare value or rule would flag."""

    column_index: int
    row_indices: np.ndarray
    strength: float


@dataclass(eq=False)
class CellChecker:
    """Integer keys are column indices in `schema`. The `_flag_*` methods set their cells to NaN in `matrix`."""

    schema: Schema
    sentinels: dict[int, np.ndarray] = field(default_factory=dict)
    possible_sentinels: dict[int, list[float]] = field(default_factory=dict)  # values that may also be real
    unit_clusters: dict[int, tuple[UnitCluster, RobustScale]] = field(default_factory=dict)
    ordered_pairs: list[OrderedPair] = field(default_factory=list)
    domains: dict[int, LevelDomain] = field(default_factory=dict)
    rules: list[Rule] = field(default_factory=list)
    models: dict[int, MeasurementModel] = field(default_factory=dict)
    # By column name, the number of rare training cells that were not flagged because of the false-alarm rate.
    unlisted_counts: Counter[str] = field(default_factory=Counter)

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        schema: Schema,
        group_column: str | None,
        false_alarm_rate: float,
        rng: np.random.Generator,
    ) -> CellChecker:
        """`schema` has modeled columns only, including `group_column`. The rate is a fraction of clean rows."""
        checker = cls(schema)
        matrix = schema.encode(frame)
        columns = schema.columns
        max_flagged_rows = false_alarm_rate * len(matrix)

        is_clinical = is_clinical_table(column.name for column in columns)
        conversions_by_column = {}
        for index, column in enumerate(columns):
            if column.kind in NUMERIC_KINDS:
                values = _drop_missing(matrix[:, index])
                conversions_by_column[index] = list_conversions(column.name, float(np.median(values)), is_clinical)
                checker._fit_sentinels_and_units(index, values, conversions_by_column[index])
        checker._fit_sentinel_zeros(matrix, max_flagged_rows)
        checker._flag_sentinels(matrix, columns)
        checker._flag_unit_clusters(matrix, columns)

        levels_by_column = {
            index: levels
            for index, column in enumerate(columns)
            if (levels := find_frequent_levels(column, _drop_missing(matrix[:, index]))) is not None
        }
        table_positions = frame.columns.get_indexer([column.name for column in columns])
        checker._fit_ordered_pairs(matrix, table_positions, levels_by_column)
        checker._flag_swaps(matrix, columns, table_positions)

        group_index = next((index for index, column in enumerate(columns) if column.name == group_column), None)
        checker._fit_domains(matrix, levels_by_column, group_index, max_flagged_rows)
        checker._flag_invalid_codes(matrix, columns)

        checker._fit_rules(matrix, levels_by_column, group_index, max_flagged_rows)
        checker._flag_rule_violations(matrix, columns)

        checker.models = fit_measurement_models(
            matrix, columns, levels_by_column, conversions_by_column, false_alarm_rate, rng
        )
        return checker

    def flag_cells(self, frame: pd.DataFrame) -> list[FlaggedCell]:
        matrix = self.schema.encode(frame)
        names = self.schema.match_modeled_names(list(frame.columns))
        columns = [replace(column, name=name) for column, name in zip(self.schema.columns, names, strict=True)]
        table_positions = frame.columns.get_indexer(names)
        return [
            *self._iter_unseen_levels(frame, matrix, columns),
            *self._flag_sentinels(matrix, columns),
            *self._flag_unit_clusters(matrix, columns),
            *self._flag_swaps(matrix, columns, table_positions),
            *self._flag_invalid_codes(matrix, columns),
            *self._flag_rule_violations(matrix, columns),
            *self._iter_outliers(matrix, CauseFinder(self.models, columns, table_positions)),
        ]

    def _fit_sentinels_and_units(self, index: int, values: np.ndarray, conversions: list[Conversion]) -> None:
        codes = find_sentinel_codes(values, len(self.schema.columns))
        values = np.sort(values[~np.isin(values, codes)])
        cap_mask = is_possible_cap(codes, values)
        self.sentinels[index] = codes[~cap_mask]
        self.possible_sentinels[index] = list(codes[cap_mask])
        if has_nonresponse_code(values):
            self.possible_sentinels[index].append(NONRESPONSE_CODE)
        if cluster := find_unit_cluster(values, conversions):
            majority = values[(values < cluster.low) | (values > cluster.high)]
            self.unit_clusters[index] = (cluster, RobustScale.fit(majority, np.zeros(0), allows_log=False))

    def _fit_sentinel_zeros(self, matrix: np.ndarray, max_flagged_rows: float) -> None:
        candidates = [
            _Candidate(index, np.flatnonzero(matrix[:, index] == 0), strength=1)
            for index in self.possible_sentinels
            if _has_isolated_zeros(_drop_missing(matrix[:, index]))
        ]
        for candidate in compress(candidates, self._select_candidates(candidates, max_flagged_rows)):
            self.possible_sentinels[candidate.column_index].append(0)

    def _fit_ordered_pairs(
        self, matrix: np.ndarray, table_positions: np.ndarray, discrete_indices: Container[int]
    ) -> None:
        for left, right in pairwise(np.argsort(table_positions).tolist()):
            are_numeric = all(self.schema.columns[index].kind in NUMERIC_KINDS for index in (left, right))
            are_adjacent = table_positions[right] - table_positions[left] == 1
            # Two discrete columns may really exchange their values, as the factors of a designed experiment do.
            if not (are_numeric and are_adjacent) or (left in discrete_indices and right in discrete_indices):
                continue
            if pair := OrderedPair.from_columns(matrix, left, right):
                self.ordered_pairs.append(pair)

    def _fit_domains(
        self,
        matrix: np.ndarray,
        levels_by_column: dict[int, np.ndarray],
        group_index: int | None,
        max_flagged_rows: float,
    ) -> None:
        codes = []
        candidates = []
        for index, levels in levels_by_column.items():
            if index == group_index:
                continue
            self.domains[index] = fit_level_domain(self.schema.columns[index], _drop_missing(matrix[:, index]), levels)
            for code, strength in self.domains[index].strength_by_invalid_code.items():
                codes.append(code)
                candidates.append(_Candidate(index, np.flatnonzero(matrix[:, index] == code), strength))
        selected_mask = self._select_candidates(candidates, max_flagged_rows)
        for code, candidate in compress(zip(codes, candidates, strict=True), ~selected_mask):
            self.domains[candidate.column_index] = self.domains[candidate.column_index].accept_code(code)

    def _fit_rules(
        self,
        matrix: np.ndarray,
        levels_by_column: dict[int, np.ndarray],
        group_index: int | None,
        max_flagged_rows: float,
    ) -> None:
        item_columns = list[int]()
        item_values = list[float]()
        for index, values in enumerate(matrix.T):
            if index == group_index:
                continue
            levels = levels_by_column[index] if index in levels_by_column else find_point_masses(_drop_missing(values))
            distinct, counts = np.unique(values[np.isin(values, levels)], return_counts=True)
            supported_values = distinct[counts >= _MIN_ITEM_SUPPORT]
            item_columns += [index] * len(supported_values)
            item_values += supported_values.tolist()
        continuous_mask = ~np.isin(item_columns, list(levels_by_column))
        rules = find_implications(matrix, np.array(item_columns, dtype=int), np.array(item_values), continuous_mask)
        if group_index is not None:
            rules += find_group_constants(matrix, group_index)
        date_indices = [index for index, column in enumerate(self.schema.columns) if column.kind is ColumnKind.DATE]
        rules += find_date_orders(matrix, date_indices)
        rules.sort(key=lambda rule: -rule.strength)
        candidates = [_Candidate(rule.target_index, rule.find_violations(matrix), rule.strength) for rule in rules]
        self.rules = list(compress(rules, self._select_candidates(candidates, max_flagged_rows)))

    def _select_candidates(self, candidates: list[_Candidate], max_flagged_rows: float) -> np.ndarray:
        """Return the mask of the candidates to flag, and add the cells of the others to `unlisted_counts`.

        Frequencies cannot distinguish a rare true value from an error, so the flagged rows are limited. A table that
        exceeds `max_flagged_rows` has rare true values by nature, and gets a third of that limit, strongest first.
        """
        selected_mask = np.ones(len(candidates), dtype=bool)
        candidate_rows = [set(candidate.row_indices.tolist()) for candidate in candidates]
        if len(set().union(*candidate_rows)) <= np.ceil(max_flagged_rows):
            return selected_mask
        flagged_rows = set[int]()
        unlisted_cells = set[tuple[int, int]]()
        for index in np.argsort([-candidate.strength for candidate in candidates], kind="stable"):
            new_rows = candidate_rows[index] - flagged_rows
            selected_mask[index] = len(flagged_rows) + len(new_rows) <= max_flagged_rows / 3
            if selected_mask[index]:
                flagged_rows |= new_rows
            else:
                unlisted_cells |= {(candidates[index].column_index, row_index) for row_index in new_rows}
        self.unlisted_counts.update(
            self.schema.columns[column_index].name for column_index, _ in sorted(unlisted_cells)
        )
        return selected_mask

    def _iter_unseen_levels(
        self, frame: pd.DataFrame, matrix: np.ndarray, columns: list[Column]
    ) -> Iterator[FlaggedCell]:
        """Yield the labels that the training table lacks, in categories with a closed domain."""
        for index, domain in self.domains.items():
            column = columns[index]
            if column.kind in CATEGORICAL_KINDS and domain.is_closed:
                unseen_mask = np.isnan(matrix[:, index]) & frame[column.name].notna().to_numpy()
                for row_index in np.flatnonzero(unseen_mask).tolist():
                    yield FlaggedCell(row_index, column, np.nan, Cause.INVALID_CODE, 1.0, domain.format_reason(column))

    def _flag_sentinels(self, matrix: np.ndarray, columns: list[Column]) -> list[FlaggedCell]:
        cells = []
        for index, codes in self.sentinels.items():
            cells += [
                FlaggedCell(row, columns[index], np.nan, Cause.SENTINEL, CERTAIN_STRENGTH, "far from all real values")
                for row in _mask_cells(matrix, index, (matrix[:, index, None] == codes).any(axis=1))
            ]
        for index, possible_codes in self.possible_sentinels.items():
            cells += [
                FlaggedCell(
                    row,
                    columns[index],
                    np.nan,
                    Cause.INVALID_CODE,
                    POSSIBLE_SENTINEL_STRENGTH,
                    POSSIBLE_SENTINEL_REASON,
                )
                for row in _mask_cells(matrix, index, (matrix[:, index, None] == possible_codes).any(axis=1))
            ]
        return cells

    def _flag_unit_clusters(self, matrix: np.ndarray, columns: list[Column]) -> list[FlaggedCell]:
        cells = []
        for index, (cluster, scale) in self.unit_clusters.items():
            values = matrix[:, index].copy()
            reason = cluster.conversion.reason
            for row in _mask_cells(matrix, index, (values >= cluster.low) & (values <= cluster.high)):
                expected = scale.round_value(cluster.conversion.convert_values(values[row]))
                cells.append(FlaggedCell(row, columns[index], expected, Cause.WRONG_UNIT, CERTAIN_STRENGTH, reason))
        return cells

    def _flag_swaps(self, matrix: np.ndarray, columns: list[Column], table_positions: np.ndarray) -> list[FlaggedCell]:
        cells = []
        for pair in self.ordered_pairs:
            left, right = sorted([pair.larger_index, pair.smaller_index], key=table_positions.__getitem__)
            reason = format_swap_reason(columns[left].name, columns[right].name)
            row_indices = pair.find_swapped_rows(matrix)
            for row, (index, adjacent_index) in product(row_indices.tolist(), [(left, right), (right, left)]):
                expected = matrix[row, adjacent_index]
                cells.append(
                    FlaggedCell(row, columns[index], expected, Cause.ADJACENT_COLUMN, CERTAIN_STRENGTH, reason)
                )
            matrix[row_indices[:, None], [left, right]] = np.nan
        return cells

    def _flag_invalid_codes(self, matrix: np.ndarray, columns: list[Column]) -> list[FlaggedCell]:
        cells = []
        for index, domain in self.domains.items():
            column = columns[index]
            is_categorical = column.kind in CATEGORICAL_KINDS
            codes = matrix[:, index].copy()
            for row in _mask_cells(matrix, index, domain.is_invalid(codes)):
                expected = correct_misspelling(column, codes[row], domain.levels) if is_categorical else np.nan
                strength = 1 + np.log10(domain.strength_by_invalid_code.get(codes[row], 1))
                reason = domain.format_reason(column)
                cells.append(FlaggedCell(row, column, expected, Cause.INVALID_CODE, strength, reason))
        return cells

    def _flag_rule_violations(self, matrix: np.ndarray, columns: list[Column]) -> list[FlaggedCell]:
        cells = []
        for rule in self.rules:
            row_indices = rule.find_violations(matrix)
            cells += [rule.flag_violation(row_index, matrix, columns) for row_index in row_indices.tolist()]
            matrix[row_indices, rule.target_index] = np.nan
        return cells

    def _iter_outliers(self, matrix: np.ndarray, cause_finder: CauseFinder) -> Iterator[FlaggedCell]:
        outlier_columns_by_row: dict[int, list[int]] = {}
        for index, model in self.models.items():
            p_values = model.compute_p_values(model.regression.compute_residuals(matrix))
            for row_index in np.flatnonzero(p_values < model.screening_level).tolist():
                outlier_columns_by_row.setdefault(row_index, []).append(index)
        for row_index, outlier_indices in outlier_columns_by_row.items():
            yield from cause_finder.flag_row(row_index, matrix[row_index], outlier_indices)


def _drop_missing(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


def _mask_cells(matrix: np.ndarray, column_index: int, row_mask: np.ndarray) -> list[int]:
    """Set the selected cells to NaN, and return their row indices."""
    matrix[row_mask, column_index] = np.nan
    return np.flatnonzero(row_mask).tolist()


def _has_isolated_zeros(values: np.ndarray) -> bool:
    """Return whether a few zeros lie below measurements that never approach 0, such as blood pressures."""
    zero_count = np.sum(values == 0)
    if not 0 < zero_count <= _MAX_SENTINEL_ZERO_FRACTION * len(values):
        return False
    positive = np.sort(values[values > 0])
    if len(np.unique(positive)) < _MIN_CONTINUOUS_DISTINCT_COUNT:
        return False
    first_percentile, median = positive[[len(positive) // 100, len(positive) // 2]]
    return bool(first_percentile > 0.5 * median and np.sum(values < 0) < zero_count)
