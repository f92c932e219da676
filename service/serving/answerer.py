"""A question to its answers: find the version, run it, and record what was asked to be recorded."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from itertools import repeat
from typing import NamedTuple

from service import jsontext
from service.engine.explain.json_writer import JsonAnswer
from service.errors import Conflict, NotFound
from service.serving.batcher import Batcher
from service.serving.cache import Loaded, ModelCache
from service.serving.directory import Directory
from service.serving.questions import Question, Record, Result
from service.serving.recorder import Recorder
from service.serving.slicer import LIGHT_VISITS, Departure, Slicer
from service.settings import Settings
from service.store.database import Database
from service.store.decisions import Decision, Slot
from service.store.ids import new_id
from service.store.keys import Key
from service.store.refs import Ref, Version, parse_ref

_TURN = 128  # Decisions made ready before other requests get a turn.


class Replayed(JsonAnswer):
    """The answer that was given earlier under the same reference."""


class _Case(NamedTuple):
    slot: Slot
    record: Record
    result: Result


class Answerer:
    def __init__(self, settings: Settings, database: Database, directory: Directory) -> None:
        self._directory = directory
        self._cache = ModelCache(database, settings.model_cache_bytes)
        self._batcher, self._slicer = Batcher(settings.max_steps), Slicer(settings)
        self._recorder = Recorder(database)

    async def load(self, ref: Ref) -> Loaded:
        return await self._cache.get(await self._directory.resolve(ref))

    async def answer(
        self, question: Question, key: Key, departure: Departure
    ) -> tuple[Version, list[Result]]:
        ref = parse_ref(question.model)
        try:
            return await self._answer(ref, question, key, departure)
        except NotFound as error:
            if isinstance(ref, Version) or error.code != "version_not_found":
                raise
        await self._directory.refresh()  # Another replica has just moved the alias, and deleted its version.
        return await self._answer(ref, question, key, departure)

    async def _answer(
        self, ref: Ref, question: Question, key: Key, departure: Departure
    ) -> tuple[Version, list[Result]]:
        records, references = question.cases()
        loaded = await self.load(ref)
        try:
            if len(records) == 1 and loaded.model.n_nodes <= LIGHT_VISITS and not question.searches:
                results = [await self._batcher.answer(loaded, question, records[0])]
            else:
                results = await self._slicer.answer(loaded, question, records, departure)
        finally:
            self._cache.count_answers(loaded, len(records))
        if references:
            slots = map(Slot, references, repeat(str(ref)))
            results = await self._settle(loaded, key, list(map(_Case, slots, records, results)))
        return loaded.version, results

    async def _settle(self, loaded: Loaded, key: Key, cases: list[_Case]) -> list[Result]:
        """Only a reference's first record meets the log, or one batch could try thousands of guesses."""
        firsts: dict[Slot, _Case] = {}
        for case in cases:
            firsts.setdefault(case.slot, case)
        settled = await self._record(loaded, key, list(firsts.values()))
        return [_in_batch(loaded, case, firsts[case.slot], settled[case.slot]) for case in cases]

    async def _record(self, loaded: Loaded, key: Key, cases: list[_Case]) -> dict[Slot, Result]:
        """The first answer under a reference is the only one."""
        new = {}
        async for slot, record, result in _politely(cases):
            if isinstance(result, JsonAnswer):
                new[slot] = _decision(loaded, key, slot, record, result)
        held = await self._recorder.record(list(new.values())) if new else {}
        # A record that this version refuses may have been answered by an earlier one.
        if unanswered := [case.slot for case in cases if case.slot not in held]:
            held = held | await self._recorder.find(unanswered)
        settled = {}
        async for slot, record, result in _politely(cases):
            if (holder := held.get(slot)) is None:
                settled[slot] = result
            elif holder == new.get(slot):
                settled[slot] = JsonAnswer(holder.answer.encode(), holder.decision)
            elif await self._directory.may_read(key, holder.key_id):
                settled[slot] = _replay(holder, record)
            else:  # To compare the inputs would tell this caller whether it has guessed them.
                settled[slot] = _reused(f"Another caller has used this reference with {holder.asked}.")
        return settled


async def _politely(cases: list[_Case]) -> AsyncIterator[_Case]:
    for count, case in enumerate(cases, 1):
        yield case
        if count % _TURN == 0:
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
