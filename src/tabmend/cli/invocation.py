"""The command as it was typed, for a report to record."""

from contextvars import ContextVar

command_line: ContextVar[str] = ContextVar("command_line", default="tabmend")
