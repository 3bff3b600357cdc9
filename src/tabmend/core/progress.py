"""Progress bars. The library always reports its progress; bars are drawn only inside `show_progress`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

_active_display: ContextVar[Progress | None] = ContextVar("progress", default=None)


@contextmanager
def show_progress(enabled: bool = True) -> Iterator[None]:
    """Draw the progress bars of the block, with the remaining time, if standard error is a terminal."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, transient=True, disable=not (enabled and console.is_terminal)) as display:
        token = _active_display.set(display)
        try:
            yield
        finally:
            _active_display.reset(token)


@contextmanager
def track_progress(label: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield `advance(increment)`, which moves the bar `label` towards `total`."""
    display = _active_display.get()
    if display is None:
        yield lambda increment: None
        return
    task_id = display.add_task(label, total=total)
    try:
        yield lambda increment: display.advance(task_id, increment)
    finally:
        display.remove_task(task_id)
