"""Binding dataclasses to the stored types of `schema.STORED_KEYS`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields

from tabmend.persistence.schema import STORED_KEYS

NOT_STORED = {"stored": False}  # metadata of a dataclass field that model files omit


class SchemaError(ValueError):
    """A stored state, or a class, does not match `STORED_KEYS`."""


@dataclass(frozen=True)
class Binding:
    tag: str
    key_by_field: Mapping[str, str]


BINDINGS: dict[type, Binding] = {}


def stored_as[Class: type](tag: str, **key_by_field: str) -> Callable[[Class], Class]:
    """Return a decorator that binds a dataclass to the entry `tag` of `STORED_KEYS`.

    Each field is stored under its own name, unless `key_by_field` gives its key. So a renamed field keeps the format
    with `new_name="stored_key"`; without that, the class definition raises SchemaError.

    A field whose type is a `torch.nn.Module` is stored as its weights. Its class then defines the classmethod
    `from_stored_fields`, which receives those weights in the field's place and builds the network.
    """

    def bind_class(cls: Class) -> Class:
        names = [field.name for field in fields(cls) if field.init and field.metadata.get("stored", True)]
        binding = Binding(tag, {name: key_by_field.get(name, name) for name in names})
        check_keys(tag, set(binding.key_by_field.values()))
        BINDINGS[cls] = binding
        return cls

    return bind_class


def check_keys(tag: str, keys: set[str]) -> None:
    """Raise SchemaError unless `keys` are exactly those of the stored type `tag`."""
    expected_keys = STORED_KEYS[tag]
    if unknown_keys := keys - expected_keys:
        raise SchemaError(f'unknown key "{min(unknown_keys)}" in "{tag}"')
    if missing_keys := expected_keys - keys:
        raise SchemaError(f'missing key "{min(missing_keys)}" in "{tag}"')
