"""`tabmend train`."""

from functools import partial
from typing import Annotated

from cyclopts import Parameter

from tabmend.cli import options
from tabmend.cli.printing import run_and_print
from tabmend.workflows.train import TrainConfig, run_train
lazy from tabmend.nn.distributed import get_torchrun_processes


def train(
    table: options.Input,
    /,
    *,
    config: Annotated[TrainConfig, Parameter(name="*")],
    printing: options.Printing = options.DEFAULT_PRINTING,
) -> None:
    """Train a regressor or classifier, and score it on held-out groups."""
    run_and_print(partial(run_train, table, config), printing, is_main_process=get_torchrun_processes().rank == 0)
