"""A table's columns, a block of rows at a time. A copy of the whole table would take longer than trees do.

The columns are read by their addresses, since a kernel can take no list of arrays of several layouts.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from service.engine.data.frames import map_columns
from service.engine.jit import Array, inlined, kernel

_ADDRESS, _STRIDE, _IS_REQUIRED, _PLACE = range(4)  # a source's row in a plan


class Blocks:
    def __init__(self, sources: Sequence[Array], required: Sequence[bool], wanted: Array) -> None:
        """The sources are of one length. A block has a row for each of those that are `wanted`."""
        self._sources = map_columns(_floats, sources, len(sources[0]))  # They must outlive their addresses.
        places, self._n_wanted = np.full(len(sources), len(wanted)), len(wanted)
        places[wanted] = np.arange(len(wanted))
        addresses = [source.ctypes.data for source in self._sources]
        strides = [source.strides[0] for source in self._sources]
        plan = np.array([addresses, strides, required, places], np.int64).T
        is_dense = plan[:, _STRIDE] == 8
        self._dense, self._strided = plan[is_dense].copy(), plan[~is_dense].copy()

    def read(self, part: slice) -> Array | None:
        """None if a cell is infinite, or is null and required, even in a source that is not wanted."""
        start, stop, _ = part.indices(len(self._sources[0]))
        block = np.empty((self._n_wanted + 1, stop - start))
        return block[:-1] if _copy(self._dense, self._strided, start, block) else None


def _floats(source: Array) -> Array:
    return np.asarray(source, np.float64) if source.flags.aligned else source.astype(np.float64)


def _pointer(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float64)(types.int64), emit


_floats_at: Callable[[int], Array] = intrinsic(_pointer)


@kernel
def _copy(dense: Array, strided: Array, first_row: int, block: Array) -> bool:
    is_faulty = False
    for k in range(len(dense)):
        source, cells = _floats_at(dense[k, _ADDRESS] + 8 * first_row), block[dense[k, _PLACE]]
        is_required = dense[k, _IS_REQUIRED] > 0
        for i in range(len(cells)):
            cells[i] = value = source[i]
            is_faulty |= _is_faulty(value, is_required)
    # Strided sources are most often the columns of one matrix, which this reads in the order of its memory.
    for i in range(block.shape[1]):
        for k in range(len(strided)):
            value = _floats_at(strided[k, _ADDRESS] + (first_row + i) * strided[k, _STRIDE])[0]
            block[np.uint64(strided[k, _PLACE]), i] = value
            is_faulty |= _is_faulty(value, strided[k, _IS_REQUIRED] > 0)
    return not is_faulty


@inlined
def _is_faulty(value: float, is_required: bool) -> bool:
    return (abs(value) == np.inf) | (is_required & (value != value))
