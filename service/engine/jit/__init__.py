"""Compiled loops, and the threads that run them."""

from service.engine.jit.compile import (
    Array,
    allocating_kernel,
    array_view,
    inlined,
    kernel,
    subroutine,
    summing_kernel,
)
from service.engine.jit.dispatch import Bound
from service.engine.jit.threads import as_ready, in_threads, thread_count

__all__ = [
    "Array", "Bound", "allocating_kernel", "array_view", "as_ready", "in_threads", "inlined", "kernel",
    "subroutine", "summing_kernel", "thread_count",
]  # fmt: skip
