"""A table that is read a batch at a time, and the workers that each hold a run of its rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Protocol, TypeVar

import numpy as np

from service.engine.data.frames import Cells, Table, map_columns
from service.errors import Invalid

Result = TypeVar("Result")

BATCH_CELLS = 2**21

_FEWEST_ROWS, _MOST_ROWS = 2**15, 2**17  # of a batch in memory. With fewer, a wide table is slow.


class PartitionedTable(Protocol):
    """It is pickled to reach a worker in another process."""

    @property
    def names(self) -> list[str]: ...

    @property
    def height(self) -> int: ...

    def columns(self, names: Sequence[str], start: int, stop: int) -> dict[str, Any]:
        """Return these columns of the rows from `start` to `stop`. A column has one type in any rows."""

    def batches(self, names: Sequence[str], start: int, stop: int) -> Iterator[dict[str, Any]]:
        """Yield the same in order, in parts that are small beside the memory."""


@dataclass(eq=False)
class Partition:
    """One worker's rows. It lives in the worker's process for as long as the job does."""

    table: PartitionedTable
    start: int
    stop: int
    state: dict[str, Any] = field(default_factory=dict)  # what one call leaves for the next


class Workers(Protocol):
    """The partitions are contiguous and cover the table. One may be empty."""

    @property
    def table(self) -> PartitionedTable: ...

    def run(self, function: Callable[..., Result], *arguments: Any) -> list[Result]:
        """Call `function(partition, *arguments)` on every partition, and return the results in row order.

        The function may use all of its worker's cores. If several calls raise, the first in row order wins.
        """


class SlicedFrame:
    """A frame in this process, of any kind that `Table` takes. A column is converted once, and whole."""

    def __init__(self, frame: Any, batch_rows: int | None = None) -> None:
        self._table, self._batch_rows = Table(frame), batch_rows
        self.names, self.height = self._table.names, self._table.height
        self._columns: dict[str, Cells | None] = {}

    def columns(self, names: Sequence[str], start: int, stop: int) -> dict[str, Any]:
        map_columns(self._convert, [name for name in names if name not in self._columns], self.height)
        return {name: cells[start:stop] for name in names if (cells := self._columns[name]) is not None}

    def batches(self, names: Sequence[str], start: int, stop: int) -> Iterator[dict[str, Any]]:
        size = self._batch_rows or min(max(BATCH_CELLS // len(names), _FEWEST_ROWS), _MOST_ROWS)
        return (self.columns(names, first, min(first + size, stop)) for first in range(start, stop, size))

    def _convert(self, name: str) -> None:
        self._columns[name] = None
        with suppress(Invalid):  # An ignored column may hold anything. Its batches lack it.
            if not self._table.is_sparse(name):
                self._columns[name] = self._table[name]


class LocalWorkers:
    """Workers in this process. One is the fastest, since its calls use every core."""

    def __init__(self, table: PartitionedTable, count: int = 1) -> None:
        self.table = table
        bounds = np.linspace(0, table.height, count + 1).astype(np.int64).tolist()
        self.partitions = [Partition(table, start, stop) for start, stop in pairwise(bounds)]

    def run(self, function: Callable[..., Result], *arguments: Any) -> list[Result]:
        return [function(partition, *arguments) for partition in self.partitions]
