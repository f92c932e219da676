"""Stages: compiled functions, bound to their arguments, that a kernel or any thread can run by address.

So Python can choose the stages of a compiled loop, and each stage is compiled by itself, on first use.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from functools import cache, partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core import cgutils
from numba.extending import intrinsic

from service.engine.jit.compile import Array, kernel
from service.engine.jit.threads import in_background, thread_count

CLOSURE_BYTES = 4096  # for the address of a function, and then its arguments

_COMPILE_SECONDS = 120  # after which the other process is given up
_WORD = ir.IntType(64)
_ENTRY_TYPES = (types.int64, types.int64)  # the address of a closure, and a task
_compiled: set[tuple[Any, ...]] = set()
_compiling = threading.Lock()


class Stage:
    """A subroutine with all its arguments but the last, which is the number of a task.
    `by_thread` has further arguments for each thread that may run it, such as working space.
    It must not run before `bind` has filled its closures."""

    def __init__(
        self, function: Callable[..., None], *shared: Any, by_thread: Sequence[tuple[Any, ...]] = ((),)
    ) -> None:
        self._function, self._arguments = function, [(*shared, *own) for own in by_thread]
        self._closures = np.zeros((len(by_thread), CLOSURE_BYTES), np.uint8)
        self.address: int = self._closures.ctypes.data

    def __call__(self, task: int = 0) -> None:
        _run_one(self.address, task)


def bind(*stages: Stage) -> list[Stage]:
    """Make the stages ready to run, for as long as they are kept. New ones are compiled side by side."""
    keys = {(stage._function, *map(type, stage._arguments[0])): stage for stage in stages}
    if not _compiled.issuperset(keys):
        with _compiling:
            _compile_side_by_side([stage for key, stage in keys.items() if key not in _compiled])
            _compiled.update(keys)
    for stage in stages:
        for closure, arguments in zip(stage._closures, stage._arguments, strict=True):
            _binder(stage._function)(closure, arguments)
    return list(stages)


def _compile_side_by_side(stages: list[Stage]) -> None:
    """numba compiles under one lock. So another process takes all but the first, and fills the disk cache.
    Whatever it fails to put there is compiled here, when it is bound."""
    calls = [(one._function, (typeof(one._closures[0]), typeof(one._arguments[0]))) for one in stages]
    missing = [call for call in calls if not _binder(call[0])._cache.holds(call[1])]
    if len(missing) < 2 or thread_count() == 1:
        return
    command = [sys.executable, "-c", f"import {__name__} as stages; stages._compile_from_input()"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "PYTHONSAFEPATH": "1"}
    start = partial(subprocess.run, command, env=environment, capture_output=True, timeout=_COMPILE_SECONDS)
    other = in_background(partial(start, input=pickle.dumps(missing[1:])))
    _binder(missing[0][0]).compile(missing[0][1])
    wait([other])


def _compile_from_input() -> None:
    for function, signature in pickle.load(sys.stdin.buffer):
        _binder(function).compile(signature)


@cache
def _binder(function: Callable[..., None]) -> Any:
    """The kernel that holds the function's code, and fills a closure for it."""

    def fill(closure: Array, arguments: tuple[Any, ...]) -> None:
        _fill_closure(closure, function, arguments)

    fill.__module__, fill.__qualname__ = function.__module__, function.__qualname__
    return kernel(fill)


def _define_fill_closure(typing: Any, closure: Any, function: Any, arguments: Any) -> Any:
    call = typing.resolve_function_type(function, (*arguments, types.int64), {})

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        layout, convention = ir.LiteralStructType([_WORD, values[2].type]), context.call_conv
        assert context.get_abi_sizeof(layout) <= CLOSURE_BYTES
        entry_type = convention.get_function_type(types.none, _ENTRY_TYPES)
        entry = ir.Function(builder.module, entry_type, f"{builder.function.name}.entry")
        entry.linkage, inside = "internal", ir.IRBuilder(entry.append_basic_block())
        address, task = convention.decode_arguments(inside, _ENTRY_TYPES, entry)
        kept = inside.extract_value(inside.load(inside.inttoptr(address, layout.as_pointer())), 1)
        passed = [*cgutils.unpack_tuple(inside, kept), task]
        if len(call.args) < len(passed):  # The function takes them as `*arguments`.
            passed = [context.make_tuple(inside, call.args[0], passed)]
        context.get_function(function, call)(inside, passed)
        convention.return_native_none(inside)
        start = context.make_array(closure)(context, builder, values[0]).data
        filled = cgutils.make_anonymous_struct(builder, [builder.ptrtoint(entry, _WORD), values[2]], layout)
        builder.store(filled, builder.bitcast(start, layout.as_pointer()))

    return types.void(closure, function, arguments), emit


def _define_run(_: Any, address: Any, task: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        convention = context.call_conv
        entry_type = convention.get_function_type(types.none, _ENTRY_TYPES)
        entry = builder.load(builder.inttoptr(values[0], entry_type.as_pointer().as_pointer()))
        status, _ = convention.call_function(builder, entry, types.none, _ENTRY_TYPES, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)

    return types.void(*_ENTRY_TYPES), emit


_fill_closure: Callable[[Array, Any, Any], None] = intrinsic(_define_fill_closure)
run: Callable[[int, int], None] = intrinsic(_define_run)  # A kernel runs a stage by its address and a task.


@kernel
def _run_one(address: int, task: int) -> None:
    run(address, task)
