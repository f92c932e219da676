"""A question to its answers: find the version, run it, and record what was asked to be recorded."""

import asyncio
from typing import Any

from service import jsontext
from service.errors import Conflict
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


class Answerer:
    def __init__(self, settings: Settings, database: Database, directory: Directory) -> None:
        self._settings, self._directory = settings, directory
        self._cache = ModelCache(database, settings.model_cache_bytes)
        self._batcher = Batcher(settings.max_steps)
        self._recorder = Recorder(database)

    async def load(self, ref: Ref) -> Loaded:
        return await self._cache.get(await self._directory.resolve(ref))

    async def answer(self, question: Question, key: Key) -> tuple[Version, list[Result]]:
        records, references = question.cases()
        ref = parse_ref(question.model)
        loaded = await self.load(ref)
        if len(records) == 1 and _is_light(loaded, question):
            results = [await self._batcher.answer(loaded, question, records[0])]
        else:
            results = await asyncio.to_thread(loaded.answer, records, question, self._settings.max_steps)
        if references:
            slots = [Slot(reference, str(ref)) for reference in references]
            results = await self._record(loaded, key, list(zip(slots, records, results, strict=True)))
        return loaded.version, results

    async def _record(
        self, loaded: Loaded, key: Key, cases: list[tuple[Slot, Record, Result]]
    ) -> list[Result]:
        new = []
        for slot, record, result in cases:
            if isinstance(result, dict):
                new.append(_decision(loaded, key, slot, record, result))
                if len(new) % _SLICE == 0:
                    await asyncio.sleep(0)
        held = await self._recorder.record(new) if new else {}
        # A record that this version refuses may have been answered by an earlier one.
        if unanswered := [slot for slot, _, _ in cases if slot not in held]:
            held = held | await self._recorder.find(unanswered)
        return [_settled(held.get(slot), record, result) for slot, record, result in cases]


def _is_light(loaded: Loaded, question: Question) -> bool:
    """Whether one record can be answered on the event loop. A counterfactual is a search, so it cannot."""
    searches = isinstance(question.explain, list) and "counterfactual" in question.explain
    return loaded.model.n_nodes <= _LIGHT_NODES and not searches


def _decision(loaded: Loaded, key: Key, slot: Slot, record: Record, answer: dict[str, Any]) -> Decision:
    id = answer["decision_id"] = new_id()
    inputs = jsontext.dump({column.name: record.get(column.name) for column in loaded.model.columns})
    answered = jsontext.dump(answer)
    return Decision(
        id, *slot, *loaded.version, answer.get("decision"), key.id, inputs.decode(), answered.decode()
    )


def _settled(holder: Decision | None, record: Record, result: Result) -> Result:
    """The first answer under a reference is the only one."""
    if holder is None or (isinstance(result, dict) and result["decision_id"] == holder.id):
        return result
    inputs = jsontext.load(holder.inputs.encode())
    if inputs != jsontext.load(jsontext.dump({name: record.get(name) for name in inputs})):
        detail = (
            f"{holder.asked} has decided this reference on other inputs. A new case needs a new reference."
        )
        return Conflict("reference_reused", detail, field="reference")
    return {**jsontext.load(holder.answer.encode()), "replayed": True}
