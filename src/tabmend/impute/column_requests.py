"""The options `leave`, `fill` and `shift`, which apply to single columns and do not change the fitted model."""

import math
from dataclasses import dataclass, field

from tabmend.core.errors import ParameterError, TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.impute.options import ImputeOptions
from tabmend.tables.kinds import NUMERIC_KINDS, find_column, match_column_names, parse_column_assignments, to_name_tuple
from tabmend.tables.numbers import parse_number
from tabmend.tables.schema import Column


@dataclass(frozen=True)
class ColumnRequests:
    """The validated options, with each column named as in the table that is being imputed."""

    leave: tuple[str, ...] = ()
    fill: tuple[str, ...] = ()
    shift: dict[str, float] = field(default_factory=dict)

    @classmethod
    def from_options(
        cls,
        options: ImputeOptions,
        table_names: list[str],
        ordinary_columns: list[Column],
        imputable_columns: list[Column],
    ) -> ColumnRequests:
        leave_option = format_parameter("leave")
        fill_option = format_parameter("fill")
        shift_option = format_parameter("shift")
        leave = tuple(find_column(name, table_names, leave_option) for name in to_name_tuple(options.leave))
        fill = tuple(find_column(name, table_names, fill_option) for name in to_name_tuple(options.fill))
        imputable_names = set(match_column_names([column.name for column in imputable_columns], table_names))
        for name in fill:
            if name in leave:
                raise TabmendError(f'Column "{name}" is in both {fill_option} and {leave_option}. Remove it from one.')
            if name not in imputable_names:
                raise TabmendError(
                    f'{fill_option}: column "{name}" is empty, ignored, the group column, an id or text, and is never '
                    f"imputed. If it is a measurement or a category, pass {format_parameter('types', {name: 'number'})}"
                    f" or {format_parameter('types', {name: 'category'})}."
                )

        ordinary_names = match_column_names([column.name for column in ordinary_columns], table_names)
        columns_by_name = dict(zip(ordinary_names, ordinary_columns, strict=True))
        assignments = parse_column_assignments(options.shift or {}, shift_option)  # type: ignore[arg-type]
        shift = {}
        for requested_name, value in assignments.items():
            name = find_column(requested_name, table_names, shift_option)
            shift[name] = _parse_shift(name, value, columns_by_name.get(name))
        return cls(leave, fill, shift)


def _parse_shift(name: str, value: str | float, column: Column | None) -> float:
    if column is None or column.kind not in NUMERIC_KINDS:
        raise ParameterError("shift", name, "given for a numeric column outside the ingredients")
    shift = parse_number(value.strip()) if isinstance(value, str) else float(value)
    if not math.isfinite(shift):
        raise ParameterError("shift", value, f'a finite number for column "{name}"')
    if column.step and shift % column.step:
        declaration = format_parameter("types", {name: "number"})
        raise ParameterError("shift", value, f'an integer for the integer column "{name}", unless {declaration} is set')
    return shift
