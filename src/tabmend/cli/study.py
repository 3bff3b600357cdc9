"""`tabmend study`."""

from functools import partial
from typing import Annotated

from cyclopts import Parameter

from tabmend.cli import options
from tabmend.cli.printing import run_and_print
from tabmend.core.errors import TabmendError
from tabmend.workflows.study import StudyConfig, run_study

_PART_NAMES = ("all", "dae", "knn", "baseline", "compare")
_DEFAULT_CONFIG = StudyConfig()


def study(
    part: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    table: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    /,
    *,
    config: Annotated[StudyConfig, Parameter(name="*")] = _DEFAULT_CONFIG,
    printing: options.Printing = options.DEFAULT_PRINTING,
) -> None:
    """Mask cells of a formulation table, and compare autoencoders, KNN and baselines at imputing them.

    The same command resumes an interrupted study.

    Parameters
    ----------
    part
        all, dae, knn, baseline or compare. By default all.
    table
        The table: CSV, TSV, Excel or Parquet; - for standard input. By default a simulated one.
    """
    part_name, table_path = _parse_positionals(part, table)
    run_and_print(partial(run_study, part_name, table_path, config), printing)


def _parse_positionals(first: str | None, second: str | None) -> tuple[str, str | None]:
    """Return the name of the part and the path of the table. Either may be omitted."""
    for argument in (first, second):
        if argument is not None and argument.startswith("--"):
            raise TabmendError(f"{argument}: there is no such option. See tabmend study --help.")
    if first in _PART_NAMES:
        return str(first), second
    if second is not None:
        raise TabmendError(
            f'"{first}" is not a part of the study. Pass one of {", ".join(_PART_NAMES)}, then one table.'
        )
    return "all", first
