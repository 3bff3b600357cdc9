"""The `tabmend` command. Each module parses its options, calls a workflow and prints."""

import gc
import os
import shlex
import signal
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from tabmend.cli.flags import format_flag
from tabmend.cli.invocation import command_line
from tabmend.cli.printing import escape_unprintable
from tabmend.cli.process import shorten_spinning
from tabmend.core.errors import TabmendError, is_out_of_memory
from tabmend.core.parameters import use_parameter_syntax

app = App(
    name="tabmend",
    help="Impute, check, embed and split scientific tables.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
demo = App(name="demo", help="Run tabmend on example data.")

# Commands are named by import path, so that each loads only the libraries that it needs.
app.command("tabmend.cli.impute:impute", help="Impute missing values, with prediction intervals and validation scores.")
demo.command("tabmend.cli.demos:run_impute_demo", name="impute", help="Impute simulated formulations (the default).")
app.command("tabmend.cli.check:check", help="Detect outlier rows and erroneous cells.")
app.command("tabmend.cli.split:split", help="Split a table so that similar rows are never in different parts.")
app.command("tabmend.cli.audit:audit", help="Measure the leakage, sizes and label balance of any split.")
demo.command("tabmend.cli.demos:run_split_demo", name="split", help="Split and audit molecules that RDKit ships.")
app.command("tabmend.cli.study:study", help="Compare autoencoders, KNN and baselines on masked cells of a table.")
app.command("tabmend.cli.embed:embed", help="Learn a low-dimensional embedding of the rows.")
app.command("tabmend.cli.train:train", help="Train a regressor or classifier, and score it on held-out groups.")
app.command("tabmend.cli.predict:predict", help="Predict with a trained model, and flag out-of-distribution rows.")
demo.command("tabmend.cli.demos:run_embed_demo", name="embed", help="Embed handwritten digits that scikit-learn ships.")
demo.command("tabmend.cli.demos:run_train_demo", name="train", help="Classify biopsies that scikit-learn ships.")
app.command(demo)


@demo.default
def _run_default_demo() -> None:
    demo(["impute"])


def run() -> None:
    """Configure the process and run `main`. This is the entry point of the installed command."""
    # Importing PyTorch creates a million long-lived objects. Garbage collection over them costs half a second.
    gc.set_threshold(200_000)
    signal.signal(signal.SIGTERM, _exit_on_signal)
    shorten_spinning()
    main()
    gc.freeze()


def _exit_on_signal(number: int, _: object) -> None:
    """Unwind the stack, so that an open transaction removes its temporary files."""
    raise SystemExit(128 + number)


@use_parameter_syntax(format_flag)
def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command that `arguments` name, and exit with its status if that is not zero."""
    command_line.set(shlex.join(["tabmend", *(sys.argv[1:] if arguments is None else arguments)]))
    try:
        if status := app(arguments, exit_on_error=False, print_error=False):
            sys.exit(status)
    except (TabmendError, CycloptsError) as error:
        sys.exit(f"tabmend: {escape_unprintable(str(error))}")
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        sys.exit("tabmend: out of memory. Close other programs, use fewer rows or columns, or pass --device cpu.")
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        sys.exit(130)
