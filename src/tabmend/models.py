"""Loading a saved model of any kind."""

from collections.abc import Callable
from typing import Any

from tabmend.core.errors import TabmendError
from tabmend.core.files import PathLike
from tabmend.persistence.model_file import Storable, load_model
lazy from tabmend.embed.embedder import Embedder
lazy from tabmend.impute.imputer import Imputer
lazy from tabmend.supervised.classifier import StackedClassifier
lazy from tabmend.supervised.mixed import MixedModel
lazy from tabmend.supervised.regressor import StackedRegressor

# Functions, so that only the requested class is imported.
_CLASS_GETTERS: dict[str, Callable[[], type[Storable]]] = {
    "Imputer": lambda: Imputer,
    "Embedder": lambda: Embedder,
    "StackedClassifier": lambda: StackedClassifier,
    "StackedRegressor": lambda: StackedRegressor,
    "MixedModel": lambda: MixedModel,
}


def load(path: PathLike) -> Any:
    """Return the estimator that `save`, `--save-model` or `train` wrote. No code in the file is run.

    Parameters
    ----------
    path
        The model file.
    """
    return load_estimator(path)


def load_estimator(path: PathLike, expected_kind: str | None = None) -> Any:
    """Return the estimator in `path`. A class name other than `expected_kind`, if given, is an error."""

    def get_class(kind: str) -> type[Storable]:
        if kind not in _CLASS_GETTERS:
            raise TabmendError(f"{path}: this file stores a {kind}, which tabmend.load does not open. See docs/api.md.")
        return _CLASS_GETTERS[kind]()

    return load_model(path, get_class, expected_kind)
