"""Unique column names from the texts of a header."""

from collections import Counter
from collections.abc import Mapping

from tabmend.core.errors import TabmendError
from tabmend.core.parameters import format_parameter
from tabmend.core.text import format_list


def create_column_names(
    header_texts: Mapping[int, str], file_name: str, line_number: int, number_repeats: bool
) -> dict[int, str]:
    """Return a unique name with normalized whitespace for each column index in `header_texts`.

    A repeated name is an error at `line_number`, unless `number_repeats` is true.

    >>> create_column_names({0: " mass\\n(mg)", 1: "", 2: "%", 3: "%"}, "t.csv", 1, number_repeats=True)
    {0: 'mass (mg)', 1: 'column 2', 2: '%', 3: '% (2)'}
    """
    index_by_name: dict[str, int] = {}
    occurrence_counts = Counter[str]()
    duplicate_index_by_name: dict[str, int] = {}
    for index, text in header_texts.items():
        name = " ".join(text.split()) or f"column {index + 1}"
        occurrence_counts[name] += 1
        if number_repeats and occurrence_counts[name] > 1:
            name += f" ({occurrence_counts[name]})"
        if index_by_name.setdefault(name, index) != index:
            duplicate_index_by_name.setdefault(name, index)
    if not duplicate_index_by_name:
        return {index: name for name, index in index_by_name.items()}
    name, index = next(iter(duplicate_index_by_name.items()))
    message = f'{file_name}, line {line_number}, column "{name}": '
    message += f"columns {index_by_name[name] + 1} and {index + 1} have the same name. "
    if len(duplicate_index_by_name) > 1:
        message += f"The duplicate names are {format_list(f'"{name}"' for name in duplicate_index_by_name)}. "
    alternative = "" if number_repeats else f", or pass {format_parameter('number_repeats', True)}"
    raise TabmendError(f"{message}Rename one of them{alternative}.")
