"""The cache of loaded versions. They never change, so one is evicted only to make room.

A version grows as it answers, since it keeps the texts that it has written. So it is measured again each time
the number of its records has doubled.
"""

import asyncio
import gc
import sys
from collections import OrderedDict
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import final

import msgspec
import numpy as np
from numba.core.dispatcher import Dispatcher

from service.engine.data.column import named_fields
from service.engine.data.parsing import parse_items
from service.engine.explain.schemas import Budget
from service.engine.model import Model
from service.errors import Invalid, TooLarge
from service.serving.request import PredictRequest, Record, Result
from service.store import versions
from service.store.database import Database
from service.store.refs import Version

MAX_LEVEL_LENGTH = 1000  # A level that training never saw is repeated by each step that tests it.
_ITEM_CHARACTERS = 4
_MOST_UNMEASURED = 1_000_000  # records
# No footprint includes objects of these types, since they refer to the whole program.
_SHARED = (type, ModuleType, FunctionType, BuiltinFunctionType, Dispatcher)


@final
class Loaded:
    def __init__(self, version: Version, model: Model) -> None:
        self.version, self.model = version, model
        self.recorded = list(model.recorded)
        self._unrecorded = set(model.options.protected).difference(self.recorded)
        self.deciding = [column.name for column in named_fields(model.fields) if not column.optional]
        self._categories = [column for column in model.columns if column.type == "categorical"]
        self._item_columns = {column.name: column for column in model.fields if column.type == "items"}
        packed = model.predictor.packed
        self.routing_visits = min(len(packed.roots) * packed.most_visits, model.n_nodes)
        self.size = footprint(model)
        self.n_answered, self.measure_at = 0, 1

    def may_record(self, names: list[str]) -> list[str]:
        """Leave out each column that this version protects, unless its policy's `keep` names it."""
        return [name for name in names if name not in self._unrecorded]

    def decisive(self, record: Record) -> Record:
        """Return what a decision rests on, so that the same case is equal however its items are ordered."""
        values = {name: record.get(name) for name in self.deciding}
        for name in self._item_columns.keys() & values.keys():
            with suppress(Invalid):  # An unreadable cell is compared as it was sent.
                counts = parse_items(values[name], self._item_columns[name])
                values[name] = counts if counts is None else dict(counts)
        return values

    def n_items(self, records: list[Record]) -> int:
        """Return about how many items the records list. Those in a text are not worth counting exactly."""
        if not self._item_columns:
            return 0
        cells = [record.get(name) for name in self._item_columns for record in records]
        n_characters = sum(len(cell) for cell in cells if isinstance(cell, str))
        n_listed = sum(len(cell) for cell in cells if isinstance(cell, list | dict))
        return n_listed + n_characters // _ITEM_CHARACTERS

    def visits(self, request: PredictRequest) -> int:
        """Return the most nodes that one record's answer reads."""
        return self.model.n_nodes if request.reads_every_node else self.routing_visits

    def answer(self, records: list[Record], request: PredictRequest, budget: Budget) -> list[Result]:
        errors = self._long_values(records)
        if errors:
            records = [record for place, record in enumerate(records) if place not in errors]
        results = self.model.write(records, request, budget, str(self.version))
        for place in sorted(errors):
            results.insert(place, errors[place])
        return results

    def _long_values(self, records: list[Record]) -> dict[int, TooLarge]:
        errors = {}
        for column in self._categories:
            name = column.name
            for place, record in enumerate(records):
                value = record.get(name)
                if type(value) is str and len(value) > MAX_LEVEL_LENGTH and value not in column.indexes:
                    detail = f"`{name}` has {len(value):,} characters, and may have {MAX_LEVEL_LENGTH:,}."
                    errors[place] = TooLarge("value_too_long", detail, field=name)
        return errors


class ModelCache:
    def __init__(self, database: Database, most_bytes: int) -> None:
        self._database, self._most_bytes = database, most_bytes
        self._loaded: OrderedDict[Version, Loaded] = OrderedDict()
        self._loading: dict[Version, asyncio.Task[Loaded]] = {}
        self._measuring: dict[Loaded, asyncio.Task[None]] = {}

    async def get(self, version: Version) -> Loaded:
        if loaded := self._loaded.get(version):
            self._loaded.move_to_end(version)
            return loaded
        if version not in self._loading:
            self._loading[version] = asyncio.create_task(self._load(version))
        return await asyncio.shield(self._loading[version])

    def count_answers(self, loaded: Loaded, count: int) -> None:
        loaded.n_answered += count
        if loaded.n_answered >= loaded.measure_at and loaded not in self._measuring:
            self._measuring[loaded] = asyncio.create_task(self._measure(loaded))

    async def _load(self, version: Version) -> Loaded:
        try:
            loaded = self._loaded[version] = await asyncio.to_thread(self._read, version)
        finally:
            del self._loading[version]
        self._make_room()
        return loaded

    async def _measure(self, loaded: Loaded) -> None:
        try:
            while loaded.n_answered >= loaded.measure_at:
                loaded.measure_at = loaded.n_answered + min(loaded.n_answered, _MOST_UNMEASURED)
                # A version that has just dropped its texts will write them again.
                loaded.size = max(loaded.size, await asyncio.to_thread(footprint, loaded.model))
                self._make_room()
        finally:
            del self._measuring[loaded]

    def _make_room(self) -> None:
        size = sum(loaded.size for loaded in self._loaded.values())
        while size > self._most_bytes and len(self._loaded) > 1:
            size -= self._loaded.popitem(last=False)[1].size

    def _read(self, version: Version) -> Loaded:
        return Loaded(version, versions.load(self._database, version))


def footprint(root: object) -> int:
    """Return the bytes that an object holds, with all that it refers to. Each takes about a microsecond."""
    seen: dict[int, object] = {}  # It keeps each one alive, so that no other takes its id meanwhile.
    size, waiting = 0, [root]
    while waiting:
        item = waiting.pop()
        if id(item) in seen or isinstance(item, _SHARED):
            continue
        seen[id(item)] = item
        size += sys.getsizeof(item) + (len(item) if type(item) is msgspec.Raw else 0)
        waiting += [item.base] if type(item) is np.ndarray else gc.get_referents(item)
    return size
