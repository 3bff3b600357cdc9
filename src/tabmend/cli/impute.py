"""`tabmend impute`."""

from functools import partial
from typing import Annotated

from cyclopts import Parameter

from tabmend.cli import options
from tabmend.cli.invocation import command_line
from tabmend.cli.printing import run_and_print
from tabmend.workflows.impute import ImputeConfig, run_impute


def impute(
    table: options.Input,
    /,
    *,
    config: Annotated[ImputeConfig, Parameter(name="*")],
    printing: options.Printing = options.DEFAULT_PRINTING,
) -> None:
    """Impute a table's missing values, with prediction intervals and validation scores."""
    run_and_print(partial(run_impute, table, config, command_line.get()), printing)
