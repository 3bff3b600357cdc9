"""`tabmend check`."""

from functools import partial
from typing import Annotated

from cyclopts import Parameter

from tabmend.cli import options
from tabmend.cli.printing import run_and_print
from tabmend.workflows.check import CheckConfig, run_check


def check(
    table: options.Input,
    /,
    *,
    config: Annotated[CheckConfig, Parameter(name="*")],
    printing: options.Printing = options.DEFAULT_PRINTING,
) -> None:
    """Compute an outlier score for each row, and flag erroneous cells."""
    run_and_print(partial(run_check, table, config), printing)
