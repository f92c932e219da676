"""From a request to its answers: find the version, run it, and record the decisions that have a reference."""

import asyncio
from collections.abc import Iterable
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
from service.serving.slicer import LIGHT_ITEMS, LIGHT_VISITS, Disconnect, Slicer
from service.settings import Settings
from service.store.database import Database
from service.store.decisions import Decision, Slot
from service.store.ids import new_id
from service.store.keys import Key
from service.store.refs import Ref, Version, parse_ref

_YIELD_EVERY = 128  # After this many decisions, other requests get the event loop.
_Recorded = dict[Loaded, list[str]]  # the fields to record with each version's decisions


class Replayed(JsonAnswer):
    """The answer that was given earlier under the same reference."""


class _Case(NamedTuple):
    slot: Slot
    record: Record
    result: Result
    loaded: Loaded  # the version that answered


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
        champion = await self._registry.resolve(ref)
        challenger = self._registry.challenger(ref) if references else None
        loaded = await self._cache.get(champion)
        if not references:
            return champion, await self._run(loaded, request, records, disconnect)
        answerers, recorded = [loaded] * len(records), {loaded: loaded.recorded}
        if challenger:
            other = await self._cache.get(challenger.version)
            answerers = [other if challenger.takes(reference) else loaded for reference in references]
            # With the fields of both on record, either can later be run over the other's cases.
            both = list(dict.fromkeys(loaded.recorded + other.recorded))
            recorded = {own: own.may_record(both) for own in (loaded, other)}
            results = await self._run_each(answerers, request, records, disconnect)
        else:
            results = await self._run(loaded, request, records, disconnect)
        slots = map(Slot, references, repeat(str(ref)))
        return champion, await self._settle(
            key, list(map(_Case, slots, records, results, answerers)), recorded
        )

    async def _run(
        self, loaded: Loaded, request: PredictRequest, records: list[Record], disconnect: Disconnect
    ) -> list[Result]:
        try:
            is_light = len(records) == 1 and loaded.model.n_nodes <= LIGHT_VISITS and not request.searches
            if is_light and loaded.n_items(records) <= LIGHT_ITEMS:
                return [await self._batcher.answer(loaded, request, records[0])]
            return await self._slicer.answer(loaded, request, records, disconnect)
        finally:
            self._cache.count_answers(loaded, len(records))

    async def _run_each(
        self, answerers: list[Loaded], request: PredictRequest, records: list[Record], disconnect: Disconnect
    ) -> list[Result]:
        """Have each record answered by its own version."""
        results = {}
        for loaded in dict.fromkeys(answerers):
            own = [record for record, answerer in zip(records, answerers, strict=True) if answerer is loaded]
            results[loaded] = iter(await self._run(loaded, request, own, disconnect))
        return [next(results[loaded]) for loaded in answerers]

    async def _settle(self, key: Key, cases: list[_Case], recorded: _Recorded) -> list[Result]:
        """Check only a reference's first record against the log, or one batch could try many guesses."""
        firsts: dict[Slot, _Case] = {}
        for case in cases:
            firsts.setdefault(case.slot, case)
        settled = await self._record(key, list(firsts.values()), recorded)
        return [_in_batch(case, firsts[case.slot], settled[case.slot]) for case in cases]

    async def _record(self, key: Key, cases: list[_Case], recorded: _Recorded) -> dict[Slot, Result]:
        """Record each new reference's answer, and replay the earlier answer of each known one."""
        new = {}
        for count, (slot, record, result, loaded) in enumerate(cases, 1):
            if isinstance(result, JsonAnswer):
                new[slot] = _decision(loaded.version, key, slot, _inputs(record, recorded[loaded]), result)
            if count % _YIELD_EVERY == 0:
                await asyncio.sleep(0)
        held = await self._recorder.record(list(new.values())) if new else {}
        # A record that this version refuses may have been answered by an earlier one.
        if unanswered := [case.slot for case in cases if case.slot not in held]:
            held = held | await self._recorder.find(unanswered)
        settled = {}
        for count, (slot, record, result, _) in enumerate(cases, 1):
            if (holder := held.get(slot)) is None:
                settled[slot] = result
            elif holder == new.get(slot):
                settled[slot] = JsonAnswer(holder.answer.encode(), holder.decision)
            elif await self._registry.may_read(key, holder.key_id):
                settled[slot] = await self._replay(holder, record)
            else:  # To compare the inputs would tell this caller whether it has guessed them.
                settled[slot] = _reused(f"Another caller has used this reference with {holder.asked}.")
            if count % _YIELD_EVERY == 0:
                await asyncio.sleep(0)
        return settled

    async def _replay(self, holder: Decision, record: Record) -> Result:
        """Match the fields that the decision rested on. Those that were only recorded may differ."""
        inputs = jsontext.load(holder.inputs.encode())
        if not _are_alike(inputs, record, inputs):
            decider = await self._cache.get(Version(holder.name, holder.number))
            if not _is_same_case(inputs, record, decider):
                return _reused(f"{holder.asked} has decided this reference on other inputs.")
        return _replayed(holder.answer.encode())


def _inputs(record: Record, names: Iterable[str]) -> bytes:
    return jsontext.dump({name: record.get(name) for name in names})


def _are_alike(first: Record, second: Record, names: Iterable[str]) -> bool:
    return bool(jsontext.load(_inputs(first, names)) == jsontext.load(_inputs(second, names)))


def _is_same_case(first: Record, second: Record, decider: Loaded) -> bool:
    return _are_alike(decider.decisive(first), decider.decisive(second), decider.deciding)


def _decision(version: Version, key: Key, slot: Slot, inputs: bytes, answer: JsonAnswer) -> Decision:
    id = new_id()
    text = f'{str(answer.text[:-1], "utf-8")},"decision_id":"{id}"}}'
    return Decision(id, *slot, *version, answer.decision, key.id, inputs.decode(), text)


def _in_batch(case: _Case, first: _Case, settled: Result) -> Result:
    """`settled` is the result of `first`, the batch's first record with this reference."""
    if case is first:
        return settled
    if not _is_same_case(case.record, first.record, case.loaded):
        return _reused("An earlier record of this batch has this reference, and other inputs.")
    return _replayed(bytes(settled.text)) if type(settled) is JsonAnswer else settled


def _replayed(answer: bytes) -> Replayed:
    return Replayed(answer[:-1] + b',"replayed":true}', None)


def _reused(cause: str) -> Conflict:
    return Conflict("reference_reused", f"{cause} A new case needs a new reference.", field="reference")
