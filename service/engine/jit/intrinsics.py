"""Processor instructions that numba does not emit by itself: prefetches, pointers, atomics and short vectors.

numba vectorises long loops only. A histogram's bin, and the points of a Shapley value's quadrature, are a few
numbers each, where a loop's set-up costs more than its work. Each lane rounds as a plain number does.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from service.engine.jit.compile import Array

LANES = 8
AHEAD = 48  # elements between a prefetch and the read that it serves

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_LANES = _LanesType("Lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, kind: Array, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [index], source_etype=_VECTOR)


def _load(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, array, *arguments), align=8, typ=_VECTOR)

    return _LANES(array, types.intp), emit


def _store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, array, *arguments[:2]), align=8)

    return types.none(array, types.intp, _LANES), emit


def _spread(_: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), arguments[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))

    return _LANES(types.float64), emit


load: Callable[[Array, int], Any] = intrinsic(_load)  # a row of a C-ordered (n, LANES) array
store: Callable[[Array, int, Any], None] = intrinsic(_store)
spread: Callable[[float], Any] = intrinsic(_spread)  # one number in every lane


def _define(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    type_callable(operation)(lambda _: lambda left, right: _LANES if left == right == _LANES else None)
    lower_builtin(operation, _LANES, _LANES)(
        lambda context, builder, signature, arguments: getattr(builder, instruction)(*arguments)
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


def _element(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The address that a call's first two arguments name: a contiguous array, and a flat index."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [context.cast(builder, arguments[1], signature.args[1], types.intp)])


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        number = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        address = builder.bitcast(_element(context, builder, signature, arguments), cgutils.voidptr_t)
        builder.call(function, [address, number(0), number(3), number(1)])  # to read, in every cache, as data

    return types.void(array, index), emit


def _add_vector(_: Any, array: Any, index: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.VectorType(context.get_value_type(array.dtype), len(values))
        vector, add = kind(None), builder.fadd if array.dtype == types.float64 else builder.add
        for lane, value in enumerate(cgutils.unpack_tuple(builder, arguments[2])):
            vector = builder.insert_element(vector, value, ir.IntType(32)(lane))
        address = builder.bitcast(_element(context, builder, signature, arguments), kind.as_pointer())
        builder.store(add(builder.load(address, align=8), vector), address, align=8)

    return types.void(array, index, values), emit


def _compare_and_swap(_: Any, array: Any, index: Any, old: Any, new: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _element(context, builder, signature, arguments)
        return builder.extract_value(builder.cmpxchg(address, *arguments[2:], "seq_cst"), 1)

    return types.boolean(array, index, types.int64, types.int64), emit


def _count_ones(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, arguments: builder.ctpop(*arguments)


def _floats_at(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float64)(types.int64), emit


floats_at: Callable[[int], Array] = intrinsic(_floats_at)  # a pointer, which is indexed with no check
count_ones: Callable[[int], int] = intrinsic(_count_ones)
prefetch: Callable[[Array, Any], None] = intrinsic(_prefetch)
add_vector: Callable[[Array, Any, tuple[Any, ...]], None] = intrinsic(_add_vector)  # from a flat index on
compare_and_swap: Callable[[Array, int, int, int], bool] = intrinsic(_compare_and_swap)
