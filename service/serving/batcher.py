"""Lone records that arrive in one turn of the event loop are answered as one batch.

Nearly half the cost of a lone record is the same for a batch of any size, and no answer depends on its batch.
"""

import asyncio
from collections.abc import Hashable
from typing import NamedTuple

from service.engine.explain.schemas import Budget
from service.serving.cache import Loaded
from service.serving.request import PredictRequest, Record, Result


class _Batch(NamedTuple):
    loaded: Loaded
    request: PredictRequest
    records: list[Record]
    futures: list[asyncio.Future[Result]]


class Batcher:
    def __init__(self, max_steps: int) -> None:
        self._max_steps = max_steps
        self._batches: dict[Hashable, _Batch] = {}

    def answer(self, loaded: Loaded, request: PredictRequest, record: Record) -> asyncio.Future[Result]:
        loop, batch_key = asyncio.get_running_loop(), (loaded.version, request.options_key())
        if not (batch := self._batches.get(batch_key)):
            batch = self._batches[batch_key] = _Batch(loaded, request, [], [])
            loop.call_soon(lambda: self._settle(self._batches.pop(batch_key)))
        batch.records.append(record)
        batch.futures.append(loop.create_future())
        return batch.futures[-1]

    def _settle(self, batch: _Batch) -> None:
        loaded, request, records, futures = batch
        try:
            results = loaded.answer(records, request, Budget(self._max_steps))
        except Exception as error:
            if len(records) > 1:  # The fault may be one caller's, or of all their steps together.
                for record, future in zip(records, futures, strict=True):
                    self._settle(_Batch(loaded, request, [record], [future]))
            elif not futures[0].cancelled():
                futures[0].set_exception(error)
            return
        for future, result in zip(futures, results, strict=True):
            if not future.cancelled():
                future.set_result(result)
