"""Saving and loading estimators: container, migrations and converter in sequence."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

from tabmend.core.errors import TabmendError
from tabmend.core.files import PathLike
from tabmend.persistence.container import read_container, write_container
from tabmend.persistence.converter import convert_from_state, convert_to_state
from tabmend.persistence.migrations import migrate_state


class Storable(ABC):
    """An estimator whose fitted state is one instance of `state_type`, a dataclass decorated with `stored_as`."""

    state_type: ClassVar[type]

    @abstractmethod
    def to_state(self) -> Any:
        """Return the fitted state."""

    @classmethod
    @abstractmethod
    def from_state(cls, state: Any) -> Self:
        """Return the fitted estimator that `state` describes."""

    def save(self, path: PathLike) -> None:
        """Write a model file for `tabmend.load`. `describe_contents` says what it discloses of the training table.

        Parameters
        ----------
        path
            The file to write.
        """
        write_container(path, type(self).__name__, convert_to_state(self.to_state()))


def load_model(path: PathLike, get_class: Callable[[str], type[Storable]], expected_kind: str | None = None) -> Any:
    """Return the estimator in a model file of any format version. `get_class` maps its kind to its class."""
    container = read_container(path, expected_kind)
    cls = get_class(container.kind)
    try:
        state = migrate_state(container.state, container.kind, container.version)
        return cls.from_state(convert_from_state(state, cls.state_type))
    except (ValueError, LookupError, TypeError) as error:
        raise TabmendError(
            f"{path}: the contents do not match model format {container.version} ({error}). "
            "The file is damaged: copy it again, or save a new one."
        ) from error
