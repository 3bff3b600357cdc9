"""What commands print. Users' text is printed as text, never as markup or terminal control sequences."""

import json
import math
import sys
from collections.abc import Callable, Mapping
from typing import Any

lazy from tabmend.cli.options import Verbosity
lazy from tabmend.core.progress import show_progress
lazy from tabmend.workflows.run import RunResult


def escape_unprintable(line: str) -> str:
    """Return `line` with control characters, and characters that standard output cannot encode, escaped."""
    escaped = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)
    encoding = sys.stdout.encoding or "utf-8"
    return escaped.encode(encoding, "backslashreplace").decode(encoding)


def run_and_print(
    workflow: Callable[[], RunResult | None], verbosity: Verbosity, is_main_process: bool = True
) -> RunResult | None:
    """Call `workflow` with progress bars, and print its result. Under torchrun, only the main process prints."""
    with show_progress(is_main_process and not verbosity.quiet):
        result = workflow()
    if result:
        _print_result(result, verbosity)
    return result


def _print_result(result: RunResult, verbosity: Verbosity) -> None:
    """Print the summary of `result`, or its record as JSON. With `quiet`, print its warnings to standard error."""
    if verbosity.quiet:
        for warning in result.warnings:
            print(f"tabmend: {escape_unprintable(warning)}", file=sys.stderr)
    if verbosity.json:
        print(json.dumps(_to_json_value(result.record), indent=2, default=str))
    elif not verbosity.quiet:
        for line in result.summary:
            print(escape_unprintable(line))


def _to_json_value(value: Any) -> Any:
    """Convert arrays to lists, keys to strings and non-finite numbers to None, recursively."""
    if isinstance(value, Mapping):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json_value(item) for item in value]
    if hasattr(value, "tolist"):
        return _to_json_value(value.tolist())
    return None if isinstance(value, float) and not math.isfinite(value) else value
