"""Mining rules that nearly all rows satisfy: one column determines another, or one date precedes another."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from tabmend.check.detections import Cause, FlaggedCell
from tabmend.tables.numbers import format_number
from tabmend.tables.schema import Column

_MAX_VIOLATION_FRACTION = 0.03  # of the rows to which a rule applies
_MIN_CONVICTION = 20  # the number of violations that are expected by chance, per observed violation
_MAX_RULES_PER_CONDITION = 3  # with violations, and as many without
_PAIR_BATCH_SIZE = 2_000_000
_MAX_DATE_COLUMNS = 40


@dataclass(frozen=True)
class Implication:
    """If the condition column holds `keys[i]`, the target column holds `values[i]`."""

    condition_index: int
    target_index: int
    keys: np.ndarray  # sorted
    values: np.ndarray
    strength: float

    def find_violations(self, matrix: np.ndarray) -> np.ndarray:
        return np.flatnonzero(np.abs(self._predict_targets(matrix) - matrix[:, self.target_index]) > 0)

    def flag_violation(self, row_index: int, matrix: np.ndarray, columns: list[Column]) -> FlaggedCell:
        condition = columns[self.condition_index]
        target = columns[self.target_index]
        expected = self._predict_targets(matrix[[row_index]])[0]
        key = _format_value(condition, matrix[row_index, self.condition_index])
        reason = f"other rows with {condition.name} {key} have {_format_value(target, expected)}"
        return FlaggedCell(row_index, target, expected, Cause.CONTRADICTION, 1 + np.log10(self.strength), reason)

    def _predict_targets(self, matrix: np.ndarray) -> np.ndarray:
        """Return NaN for the rows to which the rule does not apply."""
        conditions = matrix[:, self.condition_index]
        key_indices = np.searchsorted(self.keys, conditions).clip(max=len(self.keys) - 1)
        return np.where(self.keys[key_indices] == conditions, self.values[key_indices], np.nan)


@dataclass(frozen=True)
class DateOrder:
    """The target column is never earlier than the start column."""

    start_index: int
    target_index: int
    strength: float

    def find_violations(self, matrix: np.ndarray) -> np.ndarray:
        return np.flatnonzero(matrix[:, self.target_index] < matrix[:, self.start_index])

    def flag_violation(self, row_index: int, matrix: np.ndarray, columns: list[Column]) -> FlaggedCell:
        target = columns[self.target_index]
        reason = f"in other rows it never comes before {columns[self.start_index].name}"
        return FlaggedCell(row_index, target, np.nan, Cause.CONTRADICTION, 1 + np.log10(self.strength), reason)


type Rule = Implication | DateOrder


def find_implications(
    matrix: np.ndarray, item_columns: np.ndarray, item_values: np.ndarray, continuous_mask: np.ndarray
) -> list[Rule]:
    """Return the strongest association rules between items. Item i is `item_columns[i]` holding `item_values[i]`.

    `continuous_mask` marks the items that are point masses of a continuous column.
    """
    item_count = len(item_columns)
    present = (matrix[:, item_columns] == item_values).astype(np.float32)
    observed = (~np.isnan(matrix[:, item_columns])).astype(np.float32)
    present_counts = present.sum(axis=0)
    observed_counts = observed.sum(axis=0)
    is_complete = observed.all()
    # The more pairs are tested, the more often one has few violations by chance.
    multiplicity_penalty = 2 * np.log(item_count + 1)
    rules = list[Rule]()
    for batch in np.array_split(np.arange(item_count), item_count**2 // _PAIR_BATCH_SIZE + 1):
        joint_counts = present[:, batch].T @ present
        if is_complete:
            applicable_counts = np.broadcast_to(present_counts[batch, None], joint_counts.shape)
        else:
            applicable_counts = present[:, batch].T @ observed
        batch_indices, targets = np.nonzero(joint_counts + 1 >= (1 - _MAX_VIOLATION_FRACTION) * applicable_counts)
        conditions = batch[batch_indices]
        row_counts = applicable_counts[batch_indices, targets]
        violation_counts = row_counts - joint_counts[batch_indices, targets]
        expected_violations = row_counts * (1 - present_counts[targets] / observed_counts[targets])
        strengths = expected_violations / (_MIN_CONVICTION * np.maximum(violation_counts, 1) + multiplicity_penalty)
        # A measurement is more often erroneous than a level, so rules that flag the measurement take precedence.
        strengths = np.where(strengths >= 1, strengths * (1 + 3 * continuous_mask[targets]), 0)
        strengths[item_columns[conditions] == item_columns[targets]] = 0
        candidates = pd.DataFrame(
            {"condition": conditions, "target": targets, "strength": strengths, "is_violated": violation_counts > 0}
        )
        ascending = candidates[strengths > 0].sort_values("strength", kind="stable")
        best = ascending.groupby(["condition", "is_violated"]).tail(_MAX_RULES_PER_CONDITION)
        rules += [
            Implication(
                item_columns[condition], item_columns[target], item_values[[condition]], item_values[[target]], strength
            )
            for condition, target, strength in zip(best["condition"], best["target"], best["strength"], strict=True)
        ]
    return rules


def find_group_constants(matrix: np.ndarray, group_index: int) -> Iterator[Rule]:
    """Yield a rule for each column that is constant within the groups of `group_index`, such as a patient's sex."""
    for target_index in np.delete(np.arange(matrix.shape[1]), group_index).tolist():
        pairs = matrix[:, [group_index, target_index]]
        groups, values = pairs[~np.isnan(pairs).any(axis=1)].T
        row_count = len(values)
        distinct, value_codes, value_counts = np.unique(values, return_inverse=True, return_counts=True)
        pair_codes, pair_counts = np.unique(groups.astype(int) * len(distinct) + value_codes, return_counts=True)
        order = np.argsort(-pair_counts, kind="stable")
        group_keys, first_occurrences = np.unique(pair_codes[order] // max(len(distinct), 1), return_index=True)
        mode_indices = order[first_occurrences]  # of each group's most frequent pair
        repeat_count = row_count - len(group_keys)
        violation_count = row_count - pair_counts[mode_indices].sum()
        expected_violations = repeat_count * (1 - value_counts.max(initial=0) / max(row_count, 1))
        strength = expected_violations / (_MIN_CONVICTION * max(int(violation_count), 1))
        # A state that changes once, such as a diagnosis, also has few distinct values in each group.
        if strength >= 1 and violation_count <= _MAX_VIOLATION_FRACTION * repeat_count:
            modes = distinct[pair_codes[mode_indices] % len(distinct)]
            yield Implication(group_index, target_index, group_keys, modes, strength)


def find_date_orders(matrix: np.ndarray, date_indices: list[int]) -> Iterator[Rule]:
    """Yield a rule for each pair of date columns with a fixed order, such as admission and discharge."""
    for pair in combinations(date_indices[:_MAX_DATE_COLUMNS], 2):
        for start_index, target_index in (pair, pair[::-1]):
            lags = matrix[:, target_index] - matrix[:, start_index]
            valid_lags = lags[lags >= 0]
            violations = -lags[lags < 0]
            # If the lags merely become rare towards 0, about as many lie just below it as just above.
            expected_violations = np.sum(valid_lags <= np.median(violations)) if len(violations) else len(valid_lags)
            strength = expected_violations / (_MIN_CONVICTION * max(len(violations), 1))
            if strength >= 1 and len(violations) <= _MAX_VIOLATION_FRACTION * len(valid_lags):
                yield DateOrder(start_index, target_index, strength)


def _format_value(column: Column, encoded_value: float) -> str:
    (value,) = column.decode(np.array([encoded_value])).tolist()
    return format_number(value) if isinstance(value, float) else str(value)
