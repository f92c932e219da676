"""Lone records that arrive in one turn of the event loop are answered as one batch.

Nearly half the cost of a lone record is the same for a batch of any size, and no answer depends on its batch.
"""

import asyncio
from collections.abc import Hashable
from typing import NamedTuple

from service.engine.explain.schemas import Budget
from service.serving.cache import Loaded
from service.serving.questions import Question, Record, Result


class _Group(NamedTuple):
    loaded: Loaded
    question: Question
    records: list[Record]
    futures: list[asyncio.Future[Result]]


class Batcher:
    def __init__(self, max_steps: int) -> None:
        self._max_steps = max_steps
        self._groups: dict[Hashable, _Group] = {}

    def answer(self, loaded: Loaded, question: Question, record: Record) -> asyncio.Future[Result]:
        loop, likeness = asyncio.get_running_loop(), (loaded.version, question.manner())
        if not (group := self._groups.get(likeness)):
            group = self._groups[likeness] = _Group(loaded, question, [], [])
            loop.call_soon(lambda: self._settle(self._groups.pop(likeness)))
        group.records.append(record)
        group.futures.append(loop.create_future())
        return group.futures[-1]

    def _settle(self, group: _Group) -> None:
        loaded, question, records, futures = group
        try:
            results = loaded.answer(records, question, Budget(self._max_steps))
        except Exception as error:
            if len(records) > 1:  # The fault may be one caller's, or of all their steps together.
                for record, future in zip(records, futures, strict=True):
                    self._settle(_Group(loaded, question, [record], [future]))
            elif not futures[0].cancelled():
                futures[0].set_exception(error)
            return
        for future, result in zip(futures, results, strict=True):
            if not future.cancelled():
                future.set_result(result)
