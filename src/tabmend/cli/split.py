"""`tabmend split`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from tabmend.cli import options
from tabmend.cli.printing import run_and_print
from tabmend.workflows.split import SplitConfig, run_split

_DEFAULT_CONFIG = SplitConfig()


def split(
    table: Annotated[Path, Parameter(allow_leading_hyphen=True)],
    /,
    *,
    config: Annotated[SplitConfig, Parameter(name="*")] = _DEFAULT_CONFIG,
    printing: options.Printing = options.DEFAULT_PRINTING,
) -> None:
    """Split a table so that no two similar rows are in different parts.

    Parameters
    ----------
    table
        CSV, TSV, Excel, Parquet, .smi, .sdf or FASTA; - for standard input.
    """
    run_and_print(partial(run_split, table, config), printing)
