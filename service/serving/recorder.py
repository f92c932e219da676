"""Group commit: the decisions that arrive during one write share the next."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from service.errors import NotFound
from service.store import decisions
from service.store.database import Database
from service.store.decisions import Decision, Slot

Held = dict[Slot, Decision]


class _Request(NamedTuple):
    new: list[Decision]
    done: asyncio.Future[Held]


class Recorder:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="recorder")
        self._waiting: list[_Request] = []
        self._writer: asyncio.Task[None] | None = None

    def record(self, new: list[Decision]) -> asyncio.Future[Held]:
        """The future gives the decision that holds each of their slots, once that is durable."""
        request = _Request(new, asyncio.get_running_loop().create_future())
        self._waiting.append(request)
        self._writer = self._writer or asyncio.create_task(self._write_all())
        return request.done

    async def find(self, slots: list[Slot]) -> Held:
        return await asyncio.to_thread(self._find, slots)

    async def _write_all(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting, []
            await self._write(group)
        self._writer = None

    async def _write(self, group: list[_Request]) -> None:
        new = [decision for request in group for decision in request.new]
        outcome = asyncio.wrap_future(self._thread.submit(decisions.record, self._database, new))
        await asyncio.wait([outcome])
        error = outcome.exception()
        for request in group:
            if isinstance(error, NotFound) and len(group) > 1:
                await self._write([request])  # One request's deleted version must not fail the others.
            elif request.done.cancelled():
                continue
            elif error:
                request.done.set_exception(error)
            else:
                request.done.set_result(outcome.result())

    def _find(self, slots: list[Slot]) -> Held:
        with self._database.read() as connection:
            return decisions.find(connection, slots)
