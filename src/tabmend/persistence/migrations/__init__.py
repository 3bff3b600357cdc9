"""One dict-to-dict function for each step between format versions. None of them imports a model class."""

from tabmend.persistence.container import FORMAT_VERSION, State
from tabmend.persistence.migrations.format1 import migrate_format_1
from tabmend.persistence.migrations.format2 import migrate_format_2
from tabmend.persistence.migrations.format3 import migrate_format_3

_MIGRATIONS = {1: migrate_format_1, 2: migrate_format_2, 3: migrate_format_3}


def migrate_state(state: State, kind: str, version: int) -> State:
    """Return `state`, a model of `kind` in format `version`, in the current format. `state` may be modified."""
    for step in range(version, FORMAT_VERSION):
        state = _MIGRATIONS[step](state, kind)
    return state
