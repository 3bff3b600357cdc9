"""Importing optional dependencies."""

from importlib import import_module
from types import ModuleType

from tabmend.core.errors import TabmendError


def import_optional(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, which the package extra `extra` installs. `purpose` is the subject of the error message."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        if isinstance(error, ModuleNotFoundError) and (error.name or "").partition(".")[0] == package:
            raise TabmendError(
                f'{purpose} needs the "{extra}" extra. In your clone of tabmend, run: pip install ".[{extra}]"'
            ) from None
        raise TabmendError(
            f"{purpose}: {module} is installed, but cannot be imported ({error}). Reinstall it."
        ) from error
