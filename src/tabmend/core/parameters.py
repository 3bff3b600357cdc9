"""Naming parameters in messages, in the syntax of the interface that the user is working in.

The library knows a parameter by its Python name only. An adapter, such as the command line, selects its own syntax with
`use_parameter_syntax`. Messages are formatted when they are created, so never call `format_parameter` at import time.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

NO_VALUE = sentinel("NO_VALUE")

type ParameterSyntax = Callable[[str, object], str]


def _format_keyword_argument(name: str, value: object) -> str:
    return name if value is NO_VALUE else f"{name}={value!r}"


_syntax: ContextVar[ParameterSyntax] = ContextVar("parameter_syntax", default=_format_keyword_argument)


def format_parameter(name: str, value: object = NO_VALUE) -> str:
    """Return the parameter `name`, with `value` if one is given, as the user would type it.

    Pass `value` as Python takes it: True for a switch, a list or a dict for an option that repeats on the command line,
    and a tuple for one that takes several words.

    >>> format_parameter("header_row"), format_parameter("missing", ["NA"])
    ('header_row', "missing=['NA']")
    """
    return _syntax.get()(name, value)


@contextmanager
def use_parameter_syntax(syntax: ParameterSyntax) -> Iterator[None]:
    """Make `format_parameter` call `syntax(name, value)` inside the block."""
    token = _syntax.set(syntax)
    try:
        yield
    finally:
        _syntax.reset(token)
