"""`tabmend predict`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from tabmend.cli import options
from tabmend.cli.printing import run_and_print
from tabmend.workflows.predict import PredictConfig, run_predict


def predict(
    model: Path,
    table: options.Input,
    /,
    *,
    config: Annotated[PredictConfig, Parameter(name="*")],
    printing: options.Printing = options.DEFAULT_PRINTING,
) -> None:
    """Write each row's predictions, with intervals or probabilities, and score them against any true values.

    Parameters
    ----------
    model
        A model file that train wrote.
    """
    run_and_print(partial(run_predict, model, table, config), printing)
