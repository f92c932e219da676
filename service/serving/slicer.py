"""Requests that are too heavy for the event loop, answered so that none holds up another.

A batch is cut into slices of about ten milliseconds. The cores go to the request that has had the least of
them, so a small one overtakes a large one, and a caller who leaves takes the rest of the work away.
"""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AsyncExitStack, aclosing
from functools import partial
from itertools import count
from queue import PriorityQueue
from typing import Any, TypeVar

from service.engine.explain.json_writer import JsonAnswer
from service.engine.explain.schemas import Budget
from service.engine.jit import thread_count
from service.errors import Invalid, TooLarge
from service.serving.cache import Loaded
from service.serving.request import PredictRequest, Record, Result
from service.settings import MIB, Settings

Outcome = TypeVar("Outcome")
Disconnect = Callable[[], Awaitable[object]]  # It returns once the caller has gone.

# Work is measured in visits to a node, which take about 10 ns each.
LIGHT_VISITS = 50_000  # These take about as long as handing the work to a thread.
_SLICE_COST = 1_000_000
_RECORD_COST, _INPUT_COST, _SEARCH_COST = 200, 10, 250_000
_ROUTING_COST = 8  # A step along a path jumps about in memory, while contributions read the nodes in order.
_FEW_RECORDS, _FEW_VALUES = 16, 1000
LIGHT_ITEMS = 5_000  # Reading these takes about as long as `LIGHT_VISITS`.
_LARGE_BYTES, _LARGE_ANSWERS = 8 * MIB, 4


class Scheduler:
    """A pool of threads that takes the most urgent work first."""

    def __init__(self, n_threads: int, name: str) -> None:
        self.n_threads = n_threads
        self._threads = ThreadPoolExecutor(n_threads, thread_name_prefix=name)
        self._waiting: PriorityQueue[tuple[int, int, Future[Any], Callable[[], Any]]] = PriorityQueue()
        self._arrivals = count()

    def submit(self, priority: int, work: Callable[[], Outcome]) -> asyncio.Future[Outcome]:
        """The lowest `priority` goes first. Work that is cancelled while it waits never runs."""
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


class Slicer:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cores = Scheduler(thread_count(), "slice")
        # One search for a counterfactual can take seconds, so searches wait only for each other.
        self._searches = Scheduler(2, "search")
        self._large_slots = asyncio.Semaphore(_LARGE_ANSWERS)

    async def answer(
        self, loaded: Loaded, request: PredictRequest, records: list[Record], disconnect: Disconnect
    ) -> list[Result]:
        visits, budget = loaded.visits(request), Budget(self._settings.max_steps)
        self._check_work(len(records), visits)
        n_items = loaded.n_items(records)
        in_loops = visits + _ROUTING_COST * loaded.routing_visits + len(loaded.model.fields)
        n_values = len(loaded.deciding) + n_items // max(len(records), 1)
        in_python = _RECORD_COST + _INPUT_COST * n_values + _SEARCH_COST * request.searches
        cost, work = in_loops + in_python, partial(loaded.answer, request=request, budget=budget)
        if cost * len(records) <= _SLICE_COST and not request.searches:
            # It waits for no other request's slice.
            is_tiny = in_loops * len(records) <= LIGHT_VISITS and _has_few_values(records, n_items)
            results = work(records) if is_tiny else await asyncio.to_thread(work, records)
            self._check_size(_size_of(results))
            return results
        scheduler = self._searches if request.searches else self._cores
        # With two slices queued for each thread, none turns to another request for want of this one's next.
        # Python's share of the work gains nothing from threads, and they would keep its lock from others.
        ahead = 2 * scheduler.n_threads if in_loops > 2 * in_python else 1
        try:
            return await _until_disconnect(
                disconnect, self._gather(_slices(scheduler, work, records, cost, ahead))
            )
        finally:
            budget.exhaust()

    async def _gather(self, slices: AsyncGenerator[list[Result], None]) -> list[Result]:
        """A small request can have a large answer, so only a few of those are made at a time."""
        results, size = [], 0
        async with aclosing(slices), AsyncExitStack() as slot:
            async for part in slices:
                results += part
                before, size = size, size + _size_of(part)
                self._check_size(size)
                if before <= _LARGE_BYTES < size:
                    await slot.enter_async_context(self._large_slots)
        return results

    def _check_work(self, n_records: int, visits: int) -> None:
        most = max(self._settings.max_node_visits // visits, 1)
        if n_records > most:
            detail = (
                f"Each record takes {visits:,} visits to this version's nodes, so a batch may have {most:,} "
                "(WHYTREE_MAX_NODE_VISITS). Split it, or start a job with POST /models/{ref}/score."
            )
            raise TooLarge("too_much_work", detail, field="records")

    def _check_size(self, size: int) -> None:
        if size > (most := self._settings.max_answer_bytes):
            detail = (
                f"The answer would have over {most:,} bytes (WHYTREE_MAX_ANSWER_BYTES). Send fewer records, "
                "ask for less in `explain`, or start a job with POST /models/{ref}/score."
            )
            raise TooLarge("answer_too_large", detail, field="records")


async def _slices(
    scheduler: Scheduler,
    work: Callable[[list[Record]], list[Result]],
    records: list[Record],
    cost: int,
    ahead: int,
) -> AsyncGenerator[list[Result], None]:
    """Yield each slice's results in order. Its priority is the work that its request has had before it."""
    size = max(_SLICE_COST // cost, 1)
    queued: deque[asyncio.Future[list[Result]]] = deque()
    try:
        for start in range(0, len(records), size):
            queued.append(scheduler.submit(start * cost, partial(work, records[start : start + size])))
            if len(queued) == ahead:
                yield await queued.popleft()
        while queued:
            yield await queued.popleft()
    finally:
        for future in queued:
            future.cancel()


async def _until_disconnect(disconnect: Disconnect, work: Awaitable[list[Result]]) -> list[Result]:
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(disconnect())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise Invalid("caller_left", "The connection closed before the answer was ready.")
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


def _has_few_values(records: list[Record], n_items: int) -> bool:
    return len(records) <= _FEW_RECORDS and sum(map(len, records)) + n_items <= _FEW_VALUES


def _size_of(results: list[Result]) -> int:
    return sum([len(each.text if isinstance(each, JsonAnswer) else each.detail) for each in results])
