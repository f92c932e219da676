"""Compiled loops, and the threads that run them."""

from service.engine.jit.compile import Array, allocating_kernel, inlined, kernel, subroutine, summing_kernel
from service.engine.jit.dispatch import Bound
from service.engine.jit.threads import as_ready, in_threads, in_worker, side_by_side, thread_count

__all__ = [
    "Array", "Bound", "allocating_kernel", "as_ready", "in_threads", "in_worker", "inlined", "kernel",
    "side_by_side", "subroutine", "summing_kernel", "thread_count",
]  # fmt: skip
