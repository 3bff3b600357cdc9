"""Conversion between dataclasses and the tagged dicts that `schema.STORED_KEYS` describes."""

from dataclasses import is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, get_args, get_type_hints

import numpy as np
import torch
from cattrs import Converter
from cattrs.strategies import configure_union_passthrough
from scipy import sparse
from torch import Tensor, nn

from tabmend.persistence.binding import BINDINGS, SchemaError, check_keys
from tabmend.persistence.container import State
from tabmend.persistence.schema import TYPE_KEY
from tabmend.persistence.weights import get_weights


def convert_to_state(record: Any) -> State:
    """Return the tagged dict of an instance of a class that is decorated with `stored_as`."""
    if (binding := BINDINGS.get(type(record))) is None:
        raise SchemaError(f"{type(record).__name__} has no stored_as decorator")
    state = {key: _CONVERTER.unstructure(getattr(record, name)) for name, key in binding.key_by_field.items()}
    return {TYPE_KEY: binding.tag} | state


def convert_from_state(state: State, expected_type: Any) -> Any:
    """Return the instance that `state` describes. Its tag selects a subclass or union member of `expected_type`."""
    tag = state.get(TYPE_KEY)
    matches = [cls for cls, binding in BINDINGS.items() if binding.tag == tag and issubclass(cls, expected_type)]
    if not matches:
        raise SchemaError(f'unexpected type tag "{tag}"')
    cls = matches[-1]
    binding = BINDINGS[cls]
    check_keys(binding.tag, state.keys() - {TYPE_KEY})
    field_types = _get_field_types(cls)
    values = {name: _CONVERTER.structure(state[key], field_types[name]) for name, key in binding.key_by_field.items()}
    return getattr(cls, "from_stored_fields", cls)(**values)


_get_field_types = cache(get_type_hints)


def _is_record_type(annotation: Any) -> bool:
    """Return whether `annotation` is a stored class, a base class of one, or a union of several."""
    if isinstance(annotation, UnionType):
        return all(_is_record_type(member) for member in get_args(annotation) if member is not NoneType)
    is_class = isinstance(annotation, type) and annotation not in (Any, object)
    return is_class and any(annotation in cls.__mro__ for cls in BINDINGS)


def _structure_record(state: State | None, expected_type: Any) -> Any:
    if state is None and NoneType in get_args(expected_type):
        return None
    if not isinstance(state, dict):
        raise SchemaError(f"expected a record; got {type(state).__name__}")
    return convert_from_state(state, expected_type)


def _unstructure_sparse_matrix(matrix: sparse.csr_array) -> State:
    return {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr, "shape": matrix.shape}


def _structure_sparse_matrix(state: State, _: type) -> sparse.csr_array:
    matrix = sparse.csr_array((state["data"], state["indices"], state["indptr"]), shape=tuple(state["shape"]))
    matrix.check_format()  # Compiled kernels do not check the indices.
    return matrix


def _create_converter() -> Converter:
    converter = Converter(detailed_validation=False)
    configure_union_passthrough(str | bool | int | float | None, converter)
    converter.register_unstructure_hook_func(is_dataclass, convert_to_state)
    converter.register_structure_hook_func(_is_record_type, _structure_record)
    converter.register_structure_hook(np.ndarray, lambda array, _: array)
    converter.register_unstructure_hook(Tensor, Tensor.numpy)
    converter.register_structure_hook(Tensor, lambda array, _: torch.tensor(array))
    converter.register_unstructure_hook(nn.Module, get_weights)
    converter.register_structure_hook(nn.Module, lambda weights, _: weights)
    converter.register_unstructure_hook(sparse.csr_array, _unstructure_sparse_matrix)
    converter.register_structure_hook(sparse.csr_array, _structure_sparse_matrix)
    return converter


_CONVERTER = _create_converter()
