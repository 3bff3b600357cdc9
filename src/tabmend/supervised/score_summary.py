"""The text that reports the scores of one target."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tabmend.core.text import format_score_interval, format_table

_INDENT = "  "


@dataclass(frozen=True)
class ScoreSummary:
    target_name: str
    result: str  # the main score, with the rows that it was measured on
    table: Sequence[Sequence[str]] = ()  # a header row, the model, and the best baseline if there is one
    details: Sequence[str] = ()
    beats_baseline: bool = True  # False if no model is significantly better than a constant prediction

    @property
    def headline(self) -> str:
        if self.beats_baseline:
            return f'"{self.target_name}": {self.result}.'
        return f'Nothing beats the mean for "{self.target_name}", so do not rely on its predictions: {self.result}.'

    def format_lines(self) -> list[str]:
        return [self.headline, *format_table(self.table, _INDENT), *(_INDENT + detail for detail in self.details)]


def format_confidence_interval(interval: tuple[float, float], digits: int = 2) -> str:
    """Return a parenthesis to append to a score, or "" if `interval` is NaN."""
    low, high = interval
    return "" if math.isnan(low) else f" (95% interval {format_score_interval(low, high, digits)})"


def format_cross_validation(is_grouped: bool, has_given_folds: bool) -> str:
    """Return the phrase that follows the number of scored rows."""
    if has_given_folds:
        return "by cross-validation on the given folds"
    return "by grouped cross-validation" if is_grouped else "by cross-validation"
