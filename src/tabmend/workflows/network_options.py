"""Options that `embed`, `train` and `predict` share."""

from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

from tabmend.features.options import ClassifierOptions, NetworkOptions
from tabmend.tables.layouts.options import FormulationOptions

LongColumns = Annotated[
    tuple[str, ...] | None,
    Parameter(consume_multiple=True, help="ID CODE [VALUE]: the columns of a long-form table, one row per code."),
]
GroupColumn = Annotated[
    str | None, Parameter(help="The group column, such as the patient, whose rows stay in one fold; or none.")
]
LabelsFile = Annotated[Path | None, Parameter(help="A second table that holds the targets.")]
KeyColumn = Annotated[
    str | None, Parameter(help="The column that joins --labels to the table. By default, a shared one.")
]
DeviceCount = Annotated[int, Parameter(help="Train data-parallel on this many GPUs, or CPU processes.")]


Network = Annotated[
    NetworkOptions,
    Parameter(
        name="*",
        group=Group.create_ordered("Network"),
        consume_multiple=True,
        negative=None,
        negative_iterable=(),
        negative_none=(),
    ),
]
Stages = Annotated[ClassifierOptions, Parameter(name="*", group=Group.create_ordered("Pre-training and fine-tuning"))]
Ingredients = Annotated[FormulationOptions, Parameter(name="*", group=Group.create_ordered("Ingredients"))]
DEFAULT_NETWORK = NetworkOptions()
DEFAULT_STAGES = ClassifierOptions()
DEFAULT_INGREDIENTS = FormulationOptions()
