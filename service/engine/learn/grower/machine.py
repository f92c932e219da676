"""Processor instructions that numba does not emit by itself. Each halves the time of a hot loop."""

from typing import TYPE_CHECKING, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from service.engine.jit import Array

AHEAD = 48  # entries between asking for a row and reading it
UNCACHED_FROM = 40_000  # rows; those of a smaller node stay in the cache by themselves
LANES = 4

_INT, _VECTOR = ir.IntType(32), ir.VectorType(ir.DoubleType(), LANES)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.gep(array.data, [context.cast(builder, arguments[1], signature.args[1], types.intp)])


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        address = builder.bitcast(_address(context, builder, signature, arguments), cgutils.voidptr_t)
        builder.call(function, [address, _INT(0), _INT(3), _INT(1)])  # to read, into every cache, as data

    return types.void(array, index), generate


def _add_lanes(_: Any, array: Any, index: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = _VECTOR(None)
        for lane, value in enumerate(cgutils.unpack_tuple(builder, arguments[2])):
            vector = builder.insert_element(vector, value, _INT(lane))
        address = builder.bitcast(_address(context, builder, signature, arguments), _VECTOR.as_pointer())
        builder.store(builder.fadd(builder.load(address, align=8), vector), address, align=8)

    return types.void(array, index, values), generate


def _count_ones(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, arguments: builder.ctpop(*arguments)


if TYPE_CHECKING:

    def count_ones(bits: int) -> int: ...

    def prefetch(array: Array, index: int) -> None:
        """Start to bring an element of a contiguous array into the cache."""

    def add_lanes(array: Array, index: int, values: tuple[float, ...]) -> None:
        """Add up to `LANES` values to a contiguous array, from a flat index on, in one step."""
else:
    count_ones, prefetch, add_lanes = intrinsic(_count_ones), intrinsic(_prefetch), intrinsic(_add_lanes)
