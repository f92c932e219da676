"""Text for kernels: intrinsics that read several bytes at once, unchecked, and polars' own string columns.

polars holds text as Arrow's views, of 16 bytes a cell. A view has the text's length in four bytes, and then,
if it is short, the text itself, padded with zeros.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import nanoarrow
import numpy as np
import polars as pl
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from service.engine.jit import Array, inlined, kernel

WORD, RUN = 8, 64  # in bytes

_BYTE, _WORD = ir.IntType(8), ir.IntType(64)
_RUN = ir.VectorType(_BYTE, RUN)

VIEW_BYTES, TEXT_AT, SHORT = 16, 4, 12

_MOST_LEVELS = 255  # With the null, a code fits a byte.
_SLOT_BITS = 12
_MIX = np.uint64(0x9E3779B9_7F4A7C15)


@inlined
def signed(number: Any) -> int:
    """In numba, `int` keeps a number unsigned, and its sum with a signed one can turn into a float."""
    return np.int64(number)  # type: ignore[return-value]


def _address(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any) -> Any:
    start = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(start, [arguments[1]]), kind.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def load_word(_: Any, text: Any, at: Any) -> Any:
    """Load eight bytes, with the first as the lowest."""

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
    """Return a bit for each of 64 bytes, set where the byte equals `byte`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        run = builder.load(_address(context, builder, signature, arguments, _RUN), align=1)
        first = builder.insert_element(ir.Constant(_RUN, None), arguments[2], ir.IntType(32)(0))
        copies = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), RUN), None))
        return builder.bitcast(builder.icmp_unsigned("==", run, copies), _WORD)

    return types.uint64(text, types.int64, types.uint8), build


@intrinsic  # type: ignore[untyped-decorator]
def lowest_bit(_: Any, word: Any) -> Any:
    """Return the position of the lowest set bit, or 64 if none is set."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.uint64), build


class Chunk(NamedTuple):
    views: Array
    validity: Array  # a bit for each view; empty if no cell is null
    offset: int  # the chunk's first view


def chunks_of(texts: pl.Series) -> Iterator[tuple[slice, Chunk]]:
    """Yield each of the column's Arrow chunks with its rows, without a copy."""
    done = 0
    for array in nanoarrow.c_array_stream(texts) if len(texts) else ():
        validity, views = (np.frombuffer(part, np.uint8) for part in islice(array.view().buffers, 2))
        yield slice(done, done := done + len(array)), Chunk(views, validity, array.offset)


@inlined
def is_valid(validity: Array, view: int) -> int:
    return signed(validity[np.uint64(view >> 3)] >> (view & 7) & 1) if len(validity) else 1


@inlined
def length_of(views: Array, view: int) -> int:
    return signed(np.uint32(load_word(views, view * VIEW_BYTES)))


def short_levels(texts: pl.Series) -> tuple[list[str], Array, Array] | None:
    """Factorize into levels, codes (a null's is the number of levels) and each level's count.

    Return None unless the texts are few and short, as labels are. For those it is four times as fast as
    polars.
    """
    codes, slots = np.empty(len(texts), np.uint8), np.full(1 << _SLOT_BITS, _MOST_LEVELS, np.uint8)
    keys, counts = np.zeros((_MOST_LEVELS, 2), np.uint64), np.zeros(_MOST_LEVELS, np.int64)
    if not all(_encode(*chunk, codes[rows], slots, keys, counts) for rows, chunk in chunks_of(texts)):
        return None
    found = np.count_nonzero(counts)
    levels = [view[TEXT_AT : TEXT_AT + view[0]].decode() for view in map(np.ndarray.tobytes, keys[:found])]
    return levels, np.minimum(codes, int(found), out=codes), counts[:found]


@kernel
def _encode(
    views: Array, validity: Array, offset: int, codes: Array, slots: Array, keys: Array, counts: Array
) -> bool:
    """Fill `codes` (n_cells,) from a `Chunk`, and return whether every cell fits.

    `slots` is a hash table of codes. `keys` (255, 2) has each code's view, and `counts` (255,) its cells.
    """
    found = 0
    for count in counts:
        found += count > 0
    for row in range(len(codes)):
        code, at = _MOST_LEVELS, (offset + row) * VIEW_BYTES
        if is_valid(validity, offset + row):
            low, high = load_word(views, at), load_word(views, at + WORD)
            slot = signed((low * _MIX + high) * _MIX >> np.uint64(64 - _SLOT_BITS))
            code = signed(slots[slot])
            while code < found and (keys[code, 0] != low) | (keys[code, 1] != high):
                slot = (slot + 1) % len(slots)
                code = signed(slots[slot])
            if code == _MOST_LEVELS:
                if found == _MOST_LEVELS or length_of(views, offset + row) > SHORT:
                    return False
                code, found = found, found + 1
                slots[slot], keys[code, 0], keys[code, 1] = code, low, high
            counts[code] += 1
        codes[row] = code
    return True
