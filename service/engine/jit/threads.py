"""How work is spread over the cores. Kernels release the GIL, so threads run them at the same time."""

import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numba

from service.engine.container import cpu_quota

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    """The cores that this process may use, or NUMBA_NUM_THREADS."""
    return math.ceil(min(int(numba.config.NUMBA_NUM_THREADS), _core_limit()))


@cache
def _core_limit() -> float:
    """numba counts all the machine's cores, though a container may have the time of only a few."""
    return math.inf if "NUMBA_NUM_THREADS" in os.environ else cpu_quota()


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` over the cores. Inside one of its own threads it is a plain loop, so work never nests."""
    return list(as_ready(function, items))


def as_ready(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """As `in_threads`, but each result can be used and let go while later ones are being made."""
    work = list(items)
    if len(work) < 2 or free_threads() == 1:
        return map(function, work)
    return _pool(os.getpid(), thread_count(), "whytree").map(function, work)


def in_background(function: Callable[[], Result]) -> Future[Result]:
    """It runs in a pool apart, so that a long job holds up no `in_threads`."""
    return _pool(os.getpid(), thread_count(), "whytree-background").submit(function)


@cache
def _pool(process: int, threads: int, name: str) -> ThreadPoolExecutor:
    """A pool is keyed by process, since threads do not survive a fork."""
    return ThreadPoolExecutor(threads, thread_name_prefix=name)


def free_threads() -> int:
    """The threads that the caller may spread its work over: just its own, if it is one of the pool's."""
    return 1 if threading.current_thread().name.startswith("whytree_") else thread_count()
