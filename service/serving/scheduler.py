"""A pool of threads that takes the most urgent work first."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from queue import PriorityQueue
from typing import Any, TypeVar

Outcome = TypeVar("Outcome")


class Scheduler:
    def __init__(self, n_threads: int, name: str) -> None:
        self.n_threads = n_threads
        self._threads = ThreadPoolExecutor(n_threads, thread_name_prefix=name)
        self._waiting: PriorityQueue[tuple[int, int, Future[Any], Callable[[], Any]]] = PriorityQueue()
        self._arrivals = count()

    def submit(self, priority: int, work: Callable[[], Outcome]) -> asyncio.Future[Outcome]:
        """The lowest `priority` goes first. Work that is cancelled before its turn never runs."""
        future: Future[Outcome] = Future()
        self._waiting.put((priority, next(self._arrivals), future, work))
        self._threads.submit(self._run_next)
        return asyncio.wrap_future(future)

    def _run_next(self) -> None:
        *_, future, work = self._waiting.get()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
