"""A 512-bit SIMD vector type for Numba kernels, and the bit-counting intrinsics that Numba lacks.

Each bit of a vector is one *lane*. LLVM lowers the type to the CPU's registers: one of AVX-512, two of AVX2, or four of
NEON or SSE2.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.extending import lower_builtin, models, register_model, type_callable

WORD_COUNT = 8  # 64-bit words in a vector
LANE_COUNT = 64 * WORD_COUNT
_CACHE_LINE_BYTES = 64
_LLVM_VECTOR = ir.VectorType(ir.IntType(64), WORD_COUNT)

# Numba's annotation includes the typing context, which callers never pass.
intrinsic: Any = extending.intrinsic


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("BitVector512")
register_model(_VectorType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _LLVM_VECTOR))


def _register_binary_operator(operation: Callable, instruction: str) -> None:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args)

    type_callable(operation)(lambda _: lambda left, right: _VECTOR if left == right == _VECTOR else None)
    lower_builtin(operation, _VectorType, _VectorType)(generate_code)


_register_binary_operator(operator.and_, "and_")
_register_binary_operator(operator.or_, "or_")
_register_binary_operator(operator.xor, "xor")


def allocate_vectors(count: int) -> np.ndarray:
    """Return zeros of shape (count, WORD_COUNT), aligned to cache lines. A misaligned vector would cost two reads."""
    buffer = np.zeros((count + 1) * WORD_COUNT, np.uint64)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES // buffer.itemsize
    return buffer[start : start + count * WORD_COUNT].reshape(count, WORD_COUNT)


def _get_row_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array_pointer = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(builder.bitcast(array_pointer, _LLVM_VECTOR.as_pointer()), [args[1]])


@intrinsic
def load_vector(_: Any, array: Any, row: Any) -> Any:
    """Return the vector in `row` of an array from `allocate_vectors`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_row_pointer(context, builder, signature, args), align=8)

    return _VECTOR(array, types.intp), generate_code


@intrinsic
def store_vector(_: Any, array: Any, row: Any, vector: Any) -> Any:
    """Write `vector` to `row` of an array from `allocate_vectors`."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _get_row_pointer(context, builder, signature, args), align=8)

    return types.void(array, types.intp, _VECTOR), generate_code


@intrinsic
def broadcast_bit(_: Any, bit: Any) -> Any:
    """Return a vector with `bit`, 0 or 1, in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = builder.insert_element(_LLVM_VECTOR(None), builder.neg(args[0]), ir.IntType(32)(0))
        return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), WORD_COUNT)(None))

    return _VECTOR(types.int64), generate_code


@intrinsic
def is_any_lane_set(_: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = builder.bitcast(builder.icmp_unsigned("!=", args[0], _LLVM_VECTOR(None)), ir.IntType(WORD_COUNT))
        return builder.icmp_unsigned("!=", mask, mask.type(0))

    return types.boolean(_VECTOR), generate_code


@intrinsic
def count_set_bits(_: Any, word: Any) -> Any:
    """Return the population count of a uint64."""
    return types.int64(types.uint64), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def count_trailing_zeros(_: Any, word: Any) -> Any:
    """Return the position of the lowest set bit of a uint64."""
    return types.int64(types.uint64), lambda _, builder, __, args: builder.cttz(args[0], ir.IntType(1)(0))
