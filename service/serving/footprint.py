"""The memory that an object holds, with all that it refers to."""

import gc
import sys
from types import BuiltinFunctionType, FunctionType, ModuleType

import msgspec
import numpy as np
from numba.core.dispatcher import Dispatcher

_SHARED = (type, ModuleType, FunctionType, BuiltinFunctionType, Dispatcher)  # They lead to the whole program.


def footprint(root: object) -> int:
    """In bytes. It takes about a microsecond for each object."""
    seen: dict[int, object] = {}  # It keeps each one alive, so that no other takes its id meanwhile.
    size, waiting = 0, [root]
    while waiting:
        item = waiting.pop()
        if id(item) in seen or isinstance(item, _SHARED):
            continue
        seen[id(item)] = item
        size += sys.getsizeof(item) + (len(item) if type(item) is msgspec.Raw else 0)
        waiting += [item.base] if type(item) is np.ndarray else gc.get_referents(item)
    return size
