"""From a request to its answers: find the version, run it, and record the decisions that have a reference."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from itertools import repeat
from typing import NamedTuple

from service import jsontext
from service.engine.explain.json_writer import JsonAnswer
from service.errors import Conflict, NotFound
from service.serving.batcher import Batcher
from service.serving.cache import Loaded, ModelCache
from service.serving.recorder import Recorder
from service.serving.registry import Registry
from service.serving.request import PredictRequest, Record, Result
from service.serving.slicer import LIGHT_VISITS, Disconnect, Slicer
from service.settings import Settings
from service.store.database import Database
from service.store.decisions import Decision, Slot
from service.store.ids import new_id
from service.store.keys import Key
from service.store.refs import Ref, Version, parse_ref

_YIELD_EVERY = 128  # After this many decisions, other requests get the event loop.


class Replayed(JsonAnswer):
    """The answer that was given earlier under the same reference."""


class _Case(NamedTuple):
    slot: Slot
    record: Record
    result: Result


class InferenceService:
    def __init__(self, settings: Settings, database: Database, registry: Registry) -> None:
        self._registry = registry
        self._cache = ModelCache(database, settings.model_cache_bytes)
        self._batcher, self._slicer = Batcher(settings.max_steps), Slicer(settings)
        self._recorder = Recorder(database)

    async def load(self, ref: Ref) -> Loaded:
        return await self._cache.get(await self._registry.resolve(ref))

    async def predict(
        self, request: PredictRequest, key: Key, disconnect: Disconnect
    ) -> tuple[Version, list[Result]]:
        ref = parse_ref(request.model)
        try:
            return await self._answer(ref, request, key, disconnect)
        except NotFound as error:
            if isinstance(ref, Version) or error.code != "version_not_found":
                raise
        await self._registry.refresh()  # Another replica has just moved the alias, and deleted its version.
        return await self._answer(ref, request, key, disconnect)

    async def _answer(
        self, ref: Ref, request: PredictRequest, key: Key, disconnect: Disconnect
    ) -> tuple[Version, list[Result]]:
        records, references = request.cases()
        loaded = await self.load(ref)
        try:
            if len(records) == 1 and loaded.model.n_nodes <= LIGHT_VISITS and not request.searches:
                results = [await self._batcher.answer(loaded, request, records[0])]
            else:
                results = await self._slicer.answer(loaded, request, records, disconnect)
        finally:
            self._cache.count_answers(loaded, len(records))
        if references:
            slots = map(Slot, references, repeat(str(ref)))
            results = await self._settle(loaded, key, list(map(_Case, slots, records, results)))
        return loaded.version, results

    async def _settle(self, loaded: Loaded, key: Key, cases: list[_Case]) -> list[Result]:
        """Check only a reference's first record against the log, or one batch could try many guesses."""
        firsts: dict[Slot, _Case] = {}
        for case in cases:
            firsts.setdefault(case.slot, case)
        settled = await self._record(loaded, key, list(firsts.values()))
        return [_in_batch(loaded, case, firsts[case.slot], settled[case.slot]) for case in cases]

    async def _record(self, loaded: Loaded, key: Key, cases: list[_Case]) -> dict[Slot, Result]:
        """Record each new reference's answer, and replay the earlier answer of each known one."""
        new = {}
        async for slot, record, result in _yielding(cases):
            if isinstance(result, JsonAnswer):
                new[slot] = _decision(loaded, key, slot, record, result)
        held = await self._recorder.record(list(new.values())) if new else {}
        # A record that this version refuses may have been answered by an earlier one.
        if unanswered := [case.slot for case in cases if case.slot not in held]:
            held = held | await self._recorder.find(unanswered)
        settled = {}
        async for slot, record, result in _yielding(cases):
            if (holder := held.get(slot)) is None:
                settled[slot] = result
            elif holder == new.get(slot):
                settled[slot] = JsonAnswer(holder.answer.encode(), holder.decision)
            elif await self._registry.may_read(key, holder.key_id):
                settled[slot] = _replay(holder, record)
            else:  # To compare the inputs would tell this caller whether it has guessed them.
                settled[slot] = _reused(f"Another caller has used this reference with {holder.asked}.")
        return settled


async def _yielding(cases: list[_Case]) -> AsyncIterator[_Case]:
    for count, case in enumerate(cases, 1):
        yield case
        if count % _YIELD_EVERY == 0:
            await asyncio.sleep(0)


def _inputs(record: Record, names: Iterable[str]) -> bytes:
    return jsontext.dump({name: record.get(name) for name in names})


def _decision(loaded: Loaded, key: Key, slot: Slot, record: Record, answer: JsonAnswer) -> Decision:
    id, inputs = new_id(), _inputs(record, loaded.inputs).decode()
    text = f'{str(answer.text[:-1], "utf-8")},"decision_id":"{id}"}}'
    return Decision(id, *slot, *loaded.version, answer.decision, key.id, inputs, text)


def _replay(holder: Decision, record: Record) -> Result:
    inputs = jsontext.load(holder.inputs.encode())
    if inputs != jsontext.load(_inputs(record, inputs)):
        return _reused(f"{holder.asked} has decided this reference on other inputs.")
    return _replayed(holder.answer.encode())


def _in_batch(loaded: Loaded, case: _Case, first: _Case, settled: Result) -> Result:
    """`settled` is the result of `first`, the batch's first record with this reference."""
    if case is first:
        return settled
    own, earlier = (jsontext.load(_inputs(each.record, loaded.inputs)) for each in (case, first))
    if own != earlier:
        return _reused("An earlier record of this batch has this reference, and other inputs.")
    return _replayed(bytes(settled.text)) if type(settled) is JsonAnswer else settled


def _replayed(answer: bytes) -> Replayed:
    return Replayed(answer[:-1] + b',"replayed":true}', None)


def _reused(cause: str) -> Conflict:
    return Conflict("reference_reused", f"{cause} A new case needs a new reference.", field="reference")
