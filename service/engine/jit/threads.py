"""How work is spread over the cores. Kernels release the GIL, so threads run them at the same time."""

import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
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
    if len(work) < 2 or thread_count() == 1 or in_worker():
        return map(function, work)
    return _pool(os.getpid(), thread_count()).map(function, work)


def side_by_side(function: Callable[[int], None], n_threads: int) -> None:
    """Call it with each thread's number. The caller is thread 0, which spares a short job two wakings."""
    others = [_pool(os.getpid(), thread_count()).submit(function, number) for number in range(1, n_threads)]
    try:
        function(0)
    finally:
        for other in others:
            other.result()


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Keyed by process, since threads do not survive a fork."""
    return ThreadPoolExecutor(threads, thread_name_prefix="whytree")


def in_worker() -> bool:
    return threading.current_thread().name.startswith("whytree_")
