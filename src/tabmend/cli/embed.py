"""`tabmend embed`."""

from functools import partial
from typing import Annotated

from cyclopts import Parameter

from tabmend.cli import options
from tabmend.cli.printing import run_and_print
from tabmend.workflows.embed import EmbedConfig, run_embed
lazy from tabmend.nn.distributed import get_torchrun_processes


def embed(
    table: options.Input,
    /,
    *,
    config: Annotated[EmbedConfig, Parameter(name="*")],
    printing: options.Printing = options.DEFAULT_PRINTING,
) -> None:
    """Learn a low-dimensional embedding of the rows, and write it with the ids as z1, z2, ..."""
    run_and_print(partial(run_embed, table, config), printing, is_main_process=get_torchrun_processes().rank == 0)
