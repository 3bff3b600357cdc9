"""The command line's syntax for the parameters that the library names in its messages."""

import re
from collections.abc import Mapping

from tabmend.core.parameters import NO_VALUE

# Every other flag is its parameter's name with hyphens.
_FLAG_BY_PARAMETER = {
    "random_state": "--seed",
    "n_jobs": "--jobs",
    "types": "--type",
    "y": "--target",
    "labels": "--label",
    "labels_file": "--labels",
    "output": "-o",
    "split": "--column",
}
_NEEDS_NO_QUOTES = re.compile(r"[\w.:=/+-]+")


def format_flag(name: str, value: object) -> str:
    """Return the flag for the Python parameter `name`, with `value` as shell words.

    >>> format_flag("all_rows", True), format_flag("missing", ["-999", "n. d."])
    ('--all-rows', '--missing -999 --missing "n. d."')
    >>> format_flag("types", {"dose": "category"}), format_flag("long", ("id", "code"))
    ('--type dose=category', '--long id code')
    """
    flag = _FLAG_BY_PARAMETER.get(name, f"--{name.replace('_', '-')}")
    if value is NO_VALUE or value is True:
        return flag
    if isinstance(value, Mapping):
        value = [f"{key}={item}" for key, item in value.items()]
    if isinstance(value, list):
        return " ".join(format_flag(name, item) for item in value)
    words = map(str, value if isinstance(value, tuple) else [value])
    return " ".join([flag, *(word if _NEEDS_NO_QUOTES.fullmatch(word) else f'"{word}"' for word in words)])
