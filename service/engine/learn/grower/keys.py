"""Integers that sort as floats do, with an index in their low half."""

import numpy as np

from service.engine.compiled import Array, inlined, kernel

INDEX = 2**32 - 1
_MAGNITUDE = 2**63 - 1


@inlined
def ordered_bits(value: float) -> int:
    """Both zeros give 0, and a round number keeps its low bits clear whatever its sign."""
    bits = np.float64(value).view(np.int64)
    return int(-(bits & _MAGNITUDE) if bits < 0 else bits)


@kernel
def sort_keys(keys: Array) -> None:
    """Shell sort: in place, so kernels can use it without allocating, and quick on the usual few keys."""
    gap = 1
    while gap * 4 < len(keys):
        gap = gap * 9 // 4 + 1
    while gap > 0:
        for i in range(gap, len(keys)):
            key, hole = keys[i], i
            while hole >= gap and keys[hole - gap] > key:
                keys[hole] = keys[hole - gap]
                hole -= gap
            keys[hole] = key
        gap = (gap * 4 - 1) // 9
