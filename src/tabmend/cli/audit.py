"""`tabmend audit`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from tabmend.cli import options
from tabmend.cli.printing import run_and_print
from tabmend.workflows.audit import AuditConfig, run_audit

LEAKAGE_EXIT_STATUS = 3  # Errors exit with 1, so that a script can distinguish the two.
_DEFAULT_CONFIG = AuditConfig()


def audit(
    *tables: Annotated[Path, Parameter(allow_leading_hyphen=True)],
    config: Annotated[AuditConfig, Parameter(name="*")] = _DEFAULT_CONFIG,
    printing: options.Printing = options.DEFAULT_PRINTING,
) -> int:
    """Measure the leakage, the part sizes and the label balance of a split from any tool.

    Parameters
    ----------
    tables
        One table with a column of parts, or one file for each part.
    """
    result = run_and_print(partial(run_audit, tables, config), printing)
    return LEAKAGE_EXIT_STATUS if result and result.check_failed else 0
