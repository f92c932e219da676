"""A table that is read a batch at a time, and the workers that each hold a run of its rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, Protocol, TypeVar

import numpy as np
import polars as pl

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

    def batches(self, names: Sequence[str], start: int, stop: int) -> Iterator[Any]:
        """Yield these columns of the rows from `start` to `stop`, in order, as frames that are small
        beside the memory. A column has the same type in every frame."""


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
        self._columns: dict[str, Cells] = {}

    def batches(self, names: Sequence[str], start: int, stop: int) -> Iterator[Any]:
        map_columns(self._convert, [name for name in names if name not in self._columns], self.height)
        size = self._batch_rows or min(max(BATCH_CELLS // len(names), _FEWEST_ROWS), _MOST_ROWS)
        for first in range(start, stop, size):
            rows = slice(first, min(first + size, stop))
            yield {name: self._columns[name][rows] for name in names if name in self._columns}

    def _convert(self, name: str) -> None:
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


def gathered(workers: Workers) -> Any:
    """Return the whole table as one frame. It must be small."""
    batches = [batch for own in workers.run(_all_batches) for batch in own]
    return pl.concat(map(pl.DataFrame, batches)) if batches else dict.fromkeys(workers.table.names, ())


def _all_batches(partition: Partition) -> list[Any]:
    return list(partition.table.batches(partition.table.names, partition.start, partition.stop))
