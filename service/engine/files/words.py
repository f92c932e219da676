"""Several bytes of a text at once, which numba cannot say by itself. No index is checked."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from service.engine.jit import inlined

WORD, RUN = 8, 64  # in bytes

_BYTE, _WORD = ir.IntType(8), ir.IntType(64)
_RUN = ir.VectorType(_BYTE, RUN)


@inlined
def signed(number: Any) -> int:
    """In numba, `int` keeps a number unsigned, and its sum with a signed one can turn into a float."""
    return np.int64(number)  # type: ignore[return-value]


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(start, [arguments[1]]), kind.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def load_word(_: Any, text: Any, at: Any) -> Any:
    """Eight bytes, with the first as the lowest."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, _WORD), align=1)

    return types.uint64(text, types.int64), build


@intrinsic  # type: ignore[untyped-decorator]
def store_word(_: Any, text: Any, at: Any, word: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments, _WORD), align=1)

    return types.void(text, types.int64, types.uint64), build


@intrinsic  # type: ignore[untyped-decorator]
def matches(_: Any, text: Any, at: Any, byte: Any) -> Any:
    """A bit for each of 64 bytes, set where it equals `byte`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        run = builder.load(_address(context, builder, signature, arguments, _RUN), align=1)
        first = builder.insert_element(ir.Constant(_RUN, None), arguments[2], ir.IntType(32)(0))
        copies = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), RUN), None))
        return builder.bitcast(builder.icmp_unsigned("==", run, copies), _WORD)

    return types.uint64(text, types.int64, types.uint8), build


@intrinsic  # type: ignore[untyped-decorator]
def lowest_bit(_: Any, word: Any) -> Any:
    """Its position, or 64 if no bit is set."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.uint64), build
