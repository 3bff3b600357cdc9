"""The parameters that belong to the command line, and to no workflow's config."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from tabmend.workflows.options import PRINTING_GROUP

Input = Annotated[
    Path,
    Parameter(
        allow_leading_hyphen=True, help="The table: CSV, TSV, Excel, Parquet, SPSS, Stata or SAS; - for standard input."
    ),
]


@dataclass(frozen=True)
class Verbosity:
    """The console output of a command.

    Parameters
    ----------
    json
        Print the summary as JSON.
    quiet
        Print only errors and warnings, such as rows that were left out.
    """

    json: bool = False
    quiet: bool = False


Printing = Annotated[Verbosity, Parameter(name="*", group=PRINTING_GROUP)]
DEFAULT_PRINTING = Verbosity()
