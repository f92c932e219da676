"""Loaded versions. They never change, so the least recently used only make room."""

import asyncio
from collections import OrderedDict
from typing import NamedTuple

from service.engine.model import Model
from service.serving.questions import Question, Record, Result
from service.store import versions
from service.store.database import Database
from service.store.refs import Version


class Loaded(NamedTuple):
    version: Version
    model: Model
    size: int  # of its file
    inputs: list[str]

    def answer(self, records: list[Record], question: Question, max_steps: int) -> list[Result]:
        return self.model.write(records, question, max_steps, str(self.version))


class ModelCache:
    def __init__(self, database: Database, most_bytes: int) -> None:
        self._database, self._most_bytes = database, most_bytes
        self._loaded: OrderedDict[Version, Loaded] = OrderedDict()
        self._loading: dict[Version, asyncio.Task[Loaded]] = {}
        self._bytes = 0

    async def get(self, version: Version) -> Loaded:
        if loaded := self._loaded.get(version):
            self._loaded.move_to_end(version)
            return loaded
        if version not in self._loading:
            self._loading[version] = asyncio.create_task(self._load(version))
        return await asyncio.shield(self._loading[version])

    async def _load(self, version: Version) -> Loaded:
        try:
            loaded = self._loaded[version] = await asyncio.to_thread(self._read, version)
        finally:
            del self._loading[version]
        self._bytes += loaded.size
        while self._bytes > self._most_bytes and len(self._loaded) > 1:
            self._bytes -= self._loaded.popitem(last=False)[1].size
        return loaded

    def _read(self, version: Version) -> Loaded:
        file = versions.read_file(self._database, version)
        model = Model.from_json(file)
        return Loaded(version, model, len(file), [column.name for column in model.columns])
