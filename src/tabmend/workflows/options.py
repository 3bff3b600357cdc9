"""Config field types that all workflows share. Their metadata gives the flags and the help text."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Group, Parameter

from tabmend.tables.layouts.options import LayoutOptions
from tabmend.tables.options import ReadOptions

Output = Annotated[Path, Parameter(name=["--output", "-o"], help="The output file. Its extension selects the format.")]
Reading = Annotated[ReadOptions, Parameter(name="*", group=Group.create_ordered("Input format"))]
Ingredients = Annotated[LayoutOptions, Parameter(name="*", group=Group.create_ordered("Ingredients"))]
PRINTING_GROUP = Group.create_ordered("Console output")  # the help lists groups in the order of their creation
Seed = Annotated[int, Parameter(help="The random seed. Results are reproducible on the same device.")]
Device = Annotated[Literal["auto", "cpu", "cuda", "mps"], Parameter(help="The device on which neural networks run.")]
Jobs = Annotated[int | None, Parameter(help="The number of CPU cores. All by default.")]
Scheduler = Annotated[str | None, Parameter(help="The address of a Dask scheduler, to run on its cluster.")]
Report = Annotated[Path | None, Parameter(help="Write an HTML report to this file.")]
Ignore = Annotated[tuple[str, ...], Parameter(help="A column to pass through and never use as a feature. Repeatable.")]
SaveModel = Annotated[Path | None, Parameter(help="Save the fitted model to this file.")]
Model = Annotated[Path | None, Parameter(help="Use this saved model instead of fitting one.")]

DEFAULT_READING = ReadOptions()
DEFAULT_INGREDIENTS = LayoutOptions()
