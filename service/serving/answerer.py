"""A question to its answers: find the version, run it, and record what was asked to be recorded."""

import asyncio

from service import jsontext
from service.engine.explain.writer import Written
from service.errors import Conflict, NotFound
from service.serving.batcher import Batcher
from service.serving.cache import Loaded, ModelCache
from service.serving.directory import Directory
from service.serving.questions import Question, Record, Result
from service.serving.recorder import Recorder
from service.settings import Settings
from service.store.database import Database
from service.store.decisions import Decision, Slot
from service.store.ids import new_id
from service.store.keys import Key
from service.store.refs import Ref, Version, parse_ref

_SLICE = 128  # Decisions made ready before other requests get a turn.
_LIGHT_NODES = 50_000  # A model up to this size answers about as soon as a thread could be handed the work.


class Replayed(Written):
    """The answer that was given earlier under the same reference."""


class Answerer:
    def __init__(self, settings: Settings, database: Database, directory: Directory) -> None:
        self._settings, self._directory = settings, directory
        self._cache = ModelCache(database, settings.model_cache_bytes)
        self._batcher = Batcher(settings.max_steps)
        self._recorder = Recorder(database)

    async def load(self, ref: Ref) -> Loaded:
        return await self._cache.get(await self._directory.resolve(ref))

    async def answer(self, question: Question, key: Key) -> tuple[Version, list[Result]]:
        ref = parse_ref(question.model)
        try:
            return await self._answer(ref, question, key)
        except NotFound as error:
            if isinstance(ref, Version) or error.code != "version_not_found":
                raise
        await self._directory.refresh()  # Another replica has just moved the alias, and deleted its version.
        return await self._answer(ref, question, key)

    async def _answer(self, ref: Ref, question: Question, key: Key) -> tuple[Version, list[Result]]:
        records, references = question.cases()
        loaded = await self.load(ref)
        if len(records) == 1 and _is_light(loaded, question):
            results = [await self._batcher.answer(loaded, question, records[0])]
        else:
            results = await asyncio.to_thread(loaded.answer, records, question, self._settings.max_steps)
        if references:
            asked = str(ref)
            results = await self._record(
                loaded, key, [Slot(each, asked) for each in references], records, results
            )
        return loaded.version, results

    async def _record(
        self, loaded: Loaded, key: Key, slots: list[Slot], records: list[Record], results: list[Result]
    ) -> list[Result]:
        own = []
        for slot, record, result in zip(slots, records, results, strict=True):
            own.append(_decision(loaded, key, slot, record, result) if isinstance(result, Written) else None)
            if len(own) % _SLICE == 0:
                await asyncio.sleep(0)
        held = await self._recorder.record(new) if (new := list(filter(None, own))) else {}
        # A record that this version refuses may have been answered by an earlier one.
        if unanswered := [slot for slot in slots if slot not in held]:
            held = held | await self._recorder.find(unanswered)
        return list(map(_settled, map(held.get, slots), own, records, results))


def _is_light(loaded: Loaded, question: Question) -> bool:
    """Whether one record can be answered on the event loop. A counterfactual is a search, so it cannot."""
    searches = isinstance(question.explain, list) and "counterfactual" in question.explain
    return loaded.model.n_nodes <= _LIGHT_NODES and not searches


def _decision(loaded: Loaded, key: Key, slot: Slot, record: Record, answer: Written) -> Decision:
    id, inputs = new_id(), jsontext.dump({name: record.get(name) for name in loaded.inputs}).decode()
    text = f'{str(answer.text[:-1], "utf-8")},"decision_id":"{id}"}}'
    return Decision(id, *slot, *loaded.version, answer.decision, key.id, inputs, text)


def _settled(holder: Decision | None, own: Decision | None, record: Record, result: Result) -> Result:
    """The first answer under a reference is the only one."""
    if holder is None:
        return result
    if own and own.id == holder.id:
        return Written(own.answer.encode(), own.decision)
    inputs = jsontext.load(holder.inputs.encode())
    if inputs != jsontext.load(jsontext.dump({name: record.get(name) for name in inputs})):
        detail = (
            f"{holder.asked} has decided this reference on other inputs. A new case needs a new reference."
        )
        return Conflict("reference_reused", detail, field="reference")
    return Replayed(holder.answer.encode()[:-1] + b',"replayed":true}', None)
